"""The power of a slot over delay, and the noise floor under it. Nothing is assumed about where the paths are."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan import _jobs as jobs
from fastchan._arrays import Vector
from fastchan._backend import Array, Resident, array_module, backend_for, scipy_module
from fastchan.phy.srs.tones import Layout
from fastchan.phy.synthesis.paths import per_row

_LEAST_NOISE = 1e-6  # of a slot's power: the taper's leakage and float32 show no less
_KAISER_BETA = 8.0  # a path then covers about five bins
_FALSE_ALARM = 1e-5  # for one bin
LEAST_ROOM, LEAST_BINS = 0.3, 8  # the share and number of the bins that a floor must have to itself
_TROUGHS = 0.05  # the share of the bins of white noise that lie under the level of a trough, ripple aside
_SPURS = 2e-5  # of a slot's power: what stands less far above the floor is the receiver's doing
_MOST_LOOKS = 2048  # more would sharpen the floor's tests past a real receiver's ripple
_RIPPLE = 2.0  # a real receiver's floor is flat only to about this factor


class Floor(NamedTuple):
    level: Vector  # [row]
    paths: NDArray[np.bool_]  # [row, bin]: what stands above it
    is_white: NDArray[np.bool_]  # [row]: it is wide and flat enough to be the noise


class Noise(NamedTuple):
    """Each is [slot], for one sample of y."""

    power: Vector  # signal and noise
    variance: Vector  # with one symbol and no white floor, only a guess
    between_symbols: Vector  # the variance that their differences show; infinite with one symbol


class DelaySpectrum:
    """Tapered periodograms over a layout's tones, averaged over its runs without a gap."""

    def __init__(self, layout: Layout) -> None:
        steps = np.diff(layout.offsets_hz)
        self.step_hz = float(steps.min())
        edges = np.r_[0, np.flatnonzero(steps > 1.001 * self.step_hz) + 1, len(steps) + 1]
        runs = np.diff(edges)
        self.size = int(runs[2 * runs >= runs.max()].min())
        starts = [
            start
            for first, run in zip(edges, runs, strict=False)
            for start in np.linspace(first, first + run - self.size, round(run / self.size) * (run >= self.size))
        ]
        self._segments = None if len(runs) == 1 else np.round(starts).astype(int)[:, None] + np.arange(self.size)
        taper = np.kaiser(self.size + 2, _KAISER_BETA)[1:-1] if self.size < 16 else np.kaiser(self.size, _KAISER_BETA)
        self.taper = (taper / np.linalg.norm(taper)).astype(np.complex64)
        self._count = len(starts)

    def looks(self, y: NDArray[Any]) -> int:
        """How many periodograms a slot's spectrum averages."""
        return self._count * math.prod(y.shape[1:-1])

    def transform(self, y: NDArray[np.complex64], shifts: Vector | None = None) -> NDArray[np.complex64]:
        """[slot, look, bin] from [slot, ..., tone], moved earlier by `shifts` of the whole span of delays."""
        parts = (y if self._segments is None else y[..., self._segments]).reshape(len(y), self.looks(y), self.size)
        taper = (xp := array_module(y)).asarray(self.taper)
        if shifts is not None:
            turns = (2 * np.pi * shifts[:, None, None]).astype(np.float32) * xp.arange(self.size, dtype=np.float32)
            taper = taper * np.stack([np.cos(turns), np.sin(turns)], axis=-1).view(np.complex64)[..., 0]
        return scipy_module("fft", y).ifft(parts * taper, norm="forward", overwrite_x=True)

    def __call__(self, y: NDArray[np.complex64], shifts: Vector | None = None) -> NDArray[np.float32]:
        """[slot, bin]: the mean power of `transform`. White noise of variance 1 reads 1."""
        return mean_power(self.transform(y, shifts))


def mean_power(delays: NDArray[np.complex64]) -> NDArray[np.float32]:
    parts = array_module(delays).ascontiguousarray(delays).view(np.float32)
    squares = np.einsum("nlb,nlb->nb", parts, parts)
    return (squares[:, ::2] + squares[:, 1::2]) / np.float32(delays.shape[1])


delay_spectrum = lru_cache(maxsize=16)(DelaySpectrum)


@lru_cache(maxsize=64)
def _factors(looks: int, pooled: bool = False) -> Resident[Vector]:
    """As the kernel takes them, for bins that average so many periodograms; `pooled`, for each multiple of them."""
    total = np.arange(_MOST_LOOKS // looks + 2) * looks if pooled else np.array([looks])
    total = total.clip(1, max(looks, _MOST_LOOKS))
    quartile, trough, path = special.gammaincinv(total, [[0.25], [_TROUGHS], [1 - _FALSE_ALARM]]) / total
    return Resident(np.column_stack([quartile, path, np.maximum(path, _RIPPLE), trough / _RIPPLE, 2 / np.sqrt(total)]))


def chance_nepers(samples: int) -> float:
    """How far the noise of a slot of so many samples may be misread: four standard errors of its log."""
    return 4 * math.sqrt(2.5 / samples)


def _limits(factors: Array, size: int) -> jobs.FloorLimits:
    return jobs.FloorLimits(
        factors=per_row(factors),
        spurs=_SPURS,
        least_level=_LEAST_NOISE,
        least_room=max(LEAST_ROOM * size, LEAST_BINS),
        most_troughs=1.2 * _TROUGHS,
    )


def floor_of(spectra: Array, looks: int, slots: Array | None = None) -> Floor:
    """The mean of the bins that hold no path, in spectra [row, bin] that average `looks` for each of `slots` [row]."""
    with backend_for(spectra) as backend:
        xp, (count, size), factors = backend.xp, spectra.shape, _factors(looks, slots is not None).on(backend)
        floor = Floor(xp.empty(count), xp.empty(spectra.shape, bool), xp.empty(count, bool))
        backend.run(
            jobs.NoiseFloor(
                spectra=backend.array(spectra, np.float32),
                count=count,
                size=size,
                limits=_limits(factors if slots is None else factors[slots.clip(0, len(factors) - 1)], size),
                level=floor.level,
                paths=floor.paths,
                is_white=floor.is_white,
            )
        )
        return floor


def noise_of(y: Array, layout: Layout, delays: Array | None = None) -> Noise:
    """The floor of each slot's delay spectrum, or what differs between its symbols.

    Weak paths raise the first and movement the second, so if they disagree the lesser is taken. Only the second
    holds for estimates that were smoothed over tones. `delays` is the slots' `transform`, if it is at hand.
    """
    rows = array_module(y).ascontiguousarray(y[:, :, :, : layout.symbols_together])
    delays = delay_spectrum(layout).transform(rows) if delays is None else delays
    count, rx, ports, symbols, tones = rows.shape
    with backend_for(y) as backend:
        out, (_, looks, size) = backend.xp.empty((3, count)), delays.shape
        backend.run(
            jobs.SlotNoise(
                y=rows.view(np.float32),
                count=count,
                links=rx * ports,
                symbols=symbols,
                tones=tones,
                delays=backend.xp.ascontiguousarray(delays).view(np.float32),
                looks=looks,
                size=size,
                limits=_limits(_factors(looks).on(backend), size),
                out=out,
            )
        )
    noise = Noise(*out)
    if (copied := noise.between_symbols < 1.01 * _LEAST_NOISE * noise.power).any():
        copied &= (rows == rows[:, :, :, :1]).all(axis=(1, 2, 3, 4))
        # A receiver that logs the mean of its symbols for each leaves one look, with a share of their noise.
        noise.variance[copied] = symbols * noise_of(rows[copied, :, :, :1], layout).variance
        noise.between_symbols[copied] = np.inf
    return noise
