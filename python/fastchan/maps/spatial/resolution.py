"""Choosing a cell size from the samples."""

import math

import numpy as np
from numpy.typing import NDArray

from fastchan._checks import positive
from fastchan.maps.spatial.inputs import Box, corners, longer_side
from fastchan.maps.spatial.lattice import find_lattice
from fastchan.maps.spatial.nearest import NearestSampleDistance

_PROBES = 2000  # positions whose neighbours are measured; their median is then right to 2%
_PATCHES = 100  # along the longer side


def spacing(xy: NDArray[np.float64], by_area: bool = True) -> float:
    """The median distance between neighbouring distinct positions; 0 if there is only one.

    `by_area` gives each patch of ground one say, however long a receiver stood in it; otherwise each position has one.
    """
    if (first_rows := (gaps := NearestSampleDistance(xy)).repeats()) is not None:
        gaps = NearestSampleDistance(xy := xy.compress(first_rows == np.arange(len(xy)), axis=0))
    if len(xy) == 1:
        return 0.0
    rows = np.arange(len(xy))
    if by_area:
        scale, last = _PATCHES / longer_side(xy), np.full((_PATCHES + 1) ** 2, -1)
        column, row = (((axis - axis.min()) * scale).astype(np.int64) for axis in xy.T)
        last[row * (_PATCHES + 1) + column] = rows
        rows = last[last >= 0]
    return float(np.median(gaps(xy[rows[:: len(rows) // _PROBES + 1]], rank=1)))


def round_length(metres: float) -> float:
    """The least of 1, 2, 5, 10, ... (and their tenths) that is at least `metres`."""
    decade = 10.0 ** math.floor(math.log10(metres))
    return next(float(f"{step * decade:g}") for step in (1, 2, 5, 10) if step * decade >= metres * (1 - 1e-9))


def round_resolution(xy: NDArray[np.float64], apart: float) -> float:
    """A round length near the samples' spacing, `apart`, that gives 40 to 800 cells a side."""
    side = longer_side(xy)
    return round_length(float(np.clip(apart, side / 800, side / 100))) if side else 1.0


def choose_cells(xy: NDArray[np.float64], resolution: float | None = None) -> tuple[float, Box]:
    """The cell size, and a box around the samples that starts at a cell's centre. Samples on a lattice keep it."""
    apart, box = spacing(xy), Box(*np.concatenate(corners(xy)).tolist())
    lattice = find_lattice(xy, apart)
    if lattice is not None and resolution in (None, lattice.step):
        return lattice.step, Box(*lattice.origin, box.x_max, box.y_max)
    return round_resolution(xy, apart) if resolution is None else positive("resolution", resolution), box
