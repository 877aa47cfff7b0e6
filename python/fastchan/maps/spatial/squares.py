"""Sorting positions into squares: numbering them, taking patches of a large survey, and dealing blocks to folds."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.spatial.inputs import corners, longer_side

_BLOCKS_ACROSS = 9.999  # not 10, which would give the far edge a row of blocks to itself
_MOST_HALVINGS = 20  # past a ten-millionth of the survey, positions count as one place
_PROBED_ROWS = 20_000  # enough to count the squares that a survey fills
# From a square's key to that of the one above it. With a power of two, pandas' hash table is five times slower.
_NORTH = 0x1_9E37_79B1


def square_keys(xy: NDArray[Any], side_m: float) -> NDArray[np.int64]:
    """Equal for the positions of one square. Squares over 2^32 apart may share one."""
    column, row = (np.floor(axis / side_m).astype(np.int64) for axis in xy.T)
    return row * _NORTH + column


def square_numbers(xy: NDArray[Any], side_m: float) -> Rows:
    """A number for each occupied square, in order of first appearance."""
    return pd.factorize(square_keys(xy, side_m), size_hint=len(xy) // 16)[0]


def lottery(keys: NDArray[Any]) -> Vector:
    """A draw from 0 to 1 for each whole number. Unlike a shuffle, it does not depend on what else is drawn for."""
    return pd.util.hash_array(keys.astype(np.int64) + 1) / 2.0**64


def near(xy: Vector, others: Vector, distance_m: float) -> Mask:
    """The rows of `xy` within that distance of any of `others`, and some up to three times as far."""
    keys = pd.unique(square_keys(others, distance_m))[:, None] + [
        x + y * _NORTH for x in (-1, 0, 1) for y in (-1, 0, 1)
    ]
    return pd.Series(square_keys(xy, distance_m)).isin(keys.ravel()).to_numpy()


def some_patches(xy: Vector, most: int, count: int) -> Mask:
    """About `most` rows, in `count` or more whole squares spread over the survey. Thinning would widen its gaps."""
    if len(xy) <= most:
        return np.ones(len(xy), bool)
    every, probes = len(xy) / most, xy[:: len(xy) // _PROBED_ROWS + 1]
    side_m = (longer_side(probes) or 1.0) / math.sqrt(count * every)
    for _ in range(_MOST_HALVINGS):  # a route fills few of the squares that it spans
        if len(pd.unique(square_keys(probes, side_m))) >= min(count * every, len(probes)) / 2:
            break
        side_m /= 2
    squares, keys = pd.factorize(square_keys(xy, side_m))
    order = np.argsort(lottery(keys))
    sizes, kept = np.bincount(squares)[order], np.zeros(len(order), bool)
    kept[order] = sizes.cumsum() - sizes < most
    return kept[squares]


def default_block_m(xy: Vector) -> float:
    """A tenth of the longer side."""
    return longer_side(xy) / _BLOCKS_ACROSS or 1.0


def block_folds(xy: Vector, folds: int, block_m: float | None = None, seed: int = 0) -> NDArray[np.int64]:
    """The fold of each row, by squares dealt at random. By default they are halved until every fold has one."""
    offsets = xy - corners(xy)[0]
    for side in [block_m] if block_m else default_block_m(xy) / 2 ** np.arange(_MOST_HALVINGS + 1):
        which, blocks = pd.factorize(square_keys(offsets, side), sort=True)
        if len(blocks) >= folds:
            break
    return np.random.default_rng(seed).permutation(len(blocks))[which] % folds
