"""Choosing a cell size from the samples."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan._backend import backend_for
from fastchan.maps.spatial.kdtree import KDTree

_MAX_LATTICE_CELLS = 2**26


class Gaps:
    """Measures the distance from targets to the nearest of some samples, or to a later one by `rank`."""

    def __init__(self, samples: NDArray[Any]) -> None:
        with backend_for() as backend:
            self._samples = backend.array(samples).copy()
            self._tree = KDTree(backend, self._samples)

    def __call__(self, targets: NDArray[Any], rank: int = 0) -> NDArray[np.float64]:
        with backend_for() as backend:
            rows = self._tree.neighbors(backend, backend.array(targets), rank + 1)[:, -1]
        offsets = self._samples.take(rows, axis=0) - targets
        return np.sqrt(np.einsum("ij,ij->i", offsets, offsets))


def distinct(xy: NDArray[np.float64]) -> NDArray[np.float64]:
    with backend_for() as backend:
        first_rows = KDTree(backend, backend.array(xy)).repeats(backend)
    return xy if first_rows is None else xy[first_rows == np.arange(len(xy))]


def spacing(xy: NDArray[np.float64]) -> float:
    """The median distance between neighbouring distinct positions; 0 if there is only one."""
    xy = distinct(xy)
    return float(np.median(Gaps(xy)(xy[:: len(xy) // 2000 + 1], rank=1)))


def round_length(metres: float) -> float:
    """The least of 1, 2, 5, 10, ... (and their tenths) that is at least `metres`."""
    decade = 10.0 ** math.floor(math.log10(metres))
    return next(float(f"{step * decade:g}") for step in (1, 2, 5, 10) if step * decade >= metres * (1 - 1e-9))


def lattice_step(xy: NDArray[np.float64]) -> float | None:
    """The step of the square lattice that the samples lie on and fill at least 1% of, if there is one."""
    offsets = xy - xy.min(axis=0)
    span = float(offsets.max())
    steps = np.concatenate([np.diff(np.unique(axis)) for axis in offsets.T])
    steps = steps[steps > 1e-6 * span]
    if len(steps) == 0:
        return None
    step = span / round(span / float(np.median(steps[steps < 1.5 * steps.min()])))
    cells = np.prod(offsets.max(axis=0) / step + 1)
    if cells > min(100 * len(xy), _MAX_LATTICE_CELLS) or np.abs(offsets / step - np.round(offsets / step)).max() > 0.02:
        return None
    return float(f"{step:.9g}")


def choose_resolution(xy: NDArray[np.float64]) -> float:
    """The samples' own lattice, or else a round length near their spacing that gives 40 to 800 cells a side."""
    side = float(np.ptp(xy, axis=0).max())
    if side == 0:
        return 1.0
    return lattice_step(xy) or round_length(float(np.clip(spacing(xy), side / 800, side / 100)))
