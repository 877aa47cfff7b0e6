"""Finding the square lattice that a survey was planned on, despite jitter and a few samples off it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastchan._arrays import Vector
from fastchan.maps.spatial.inputs import corners

_MOST_NODES = 2**26
_LEAST_FILL = 0.01
_LEAST_COHERENCE = 0.3  # which Gaussian jitter of a quarter of the step leaves
_MOST_POINTS = 20_000
_MOST_BINS = 2**20


class Lattice(NamedTuple):
    step: float
    origin: tuple[float, float]  # the node nearest the samples' south-west corner


def _exact_step(offsets: Vector) -> float | None:
    span = float(offsets.max())
    steps = np.concatenate([np.diff(np.unique(axis)) for axis in offsets.T])
    steps = steps[steps > 1e-6 * span]
    step = span / round(span / float(np.median(steps[steps < 1.5 * steps.min()])))
    return step if np.abs(offsets / step - np.round(offsets / step)).max() <= 0.02 else None


def _phasors(offsets: Vector, step: float) -> NDArray[np.complex128]:
    """For each axis: the size says how closely the samples keep to the lattice, and the angle where its nodes are."""
    return np.exp(2j * np.pi * offsets / step).mean(axis=0)


def _periodic_step(offsets: Vector, spacing: float) -> float | None:
    """The longest period that both coordinates share, from the spectra of their histograms."""
    # Neighbours on a lattice that is 1% full are about five steps apart; jitter brings them under one.
    shortest, longest = spacing / 6, min(2 * spacing, float(offsets.max(axis=0).min()) / 1.5)
    width = shortest / 8
    size = 2 ** math.ceil(math.log2(8 * (offsets.max() / width + 1)))
    if size > _MOST_BINS or longest <= shortest:
        return None
    spectra = [abs(np.fft.rfft(np.bincount((axis / width).astype(np.int64)), size)) for axis in offsets.T]
    frequencies = np.fft.rfftfreq(size, width)
    coherence = np.minimum(*spectra) / len(offsets) * ((frequencies >= 1 / longest) & (frequencies <= 1 / shortest))
    # Random positions reach about 2 / sqrt(n) somewhere in the band.
    if coherence.max() < np.clip(4 / math.sqrt(len(offsets)), _LEAST_COHERENCE, 0.9):
        return None
    first = int(np.argmax(coherence >= 0.8 * coherence.max()))  # harmonics are as strong
    step = 1 / float(frequencies[first + np.argmax(coherence[first : first + 16])])
    for _ in range(2):
        nodes = np.round(offsets / step - np.angle(_phasors(offsets, step)) / (2 * np.pi))
        nodes -= nodes.mean(axis=0)
        step = float((nodes * offsets).sum() / (nodes**2).sum())
    # Planned steps are round: take the shortest decimal that drifts by under 5% of a step over the survey.
    rounded = (float(f"{step:.{digits}g}") for digits in range(1, 18))
    return next(short for short in rounded if abs(short - step) * offsets.max() <= 0.05 * step**2)


def find_lattice(xy: Vector, spacing: float) -> Lattice | None:
    """The lattice that the samples fill at least 1% of, if any. `spacing` is their usual distance apart."""
    if spacing == 0 or len(xy) < 4:
        return None
    origin, far_corner = corners(xy)
    offsets = xy - origin

    def is_filled(step: float) -> bool:
        return bool(np.prod((far_corner - corners(xy)[0]) / step + 1) <= min(len(xy) / _LEAST_FILL, _MOST_NODES))

    step = _exact_step(offsets)
    if step is None or not is_filled(step):
        some = np.random.default_rng(0).choice(offsets, _MOST_POINTS) if len(xy) > _MOST_POINTS else offsets
        # One position a spot: a receiver that stood still would otherwise keep to any lattice.
        some = some[np.unique((some // (spacing / 2)) @ [1, 2**26], return_index=True)[1]]
        if (step := _periodic_step(some, spacing)) is None or not is_filled(step):
            return None
        origin = origin + step * np.angle(_phasors(some, step)) / (2 * np.pi)
    x, y = origin.tolist()
    return Lattice(float(f"{step:.9g}"), (x, y))
