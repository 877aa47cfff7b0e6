"""Filling a grid from the k nearest samples."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan import _jobs as jobs
from fastchan._backend import Array, Backend, backend_for
from fastchan._checks import one_of, whole_number
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.kdtree import KDTree, Targets

MAX_NEIGHBORS = 1024

# Scanning beats the tree while k samples lie within about this many cells.
_SCAN_CELLS = 900
_MAX_REACH = 40
_WIDEST_SCAN = 32  # cells that the kernel may read past the end of a row


def check_options(k: Any, weights: Any) -> tuple[int, bool]:
    """k, and whether to weigh by distance."""
    by_distance = one_of("weights", weights, ("distance", "uniform")) == "distance"
    return whole_number("k", k, 1, MAX_NEIGHBORS), by_distance


@lru_cache(maxsize=32)
def _offsets(reach: int, stride: int, by_distance: bool) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """The cells within `reach`, by distance and then by index, with their weights. Symmetry makes
    their number a multiple of four, as the kernel needs."""
    dy, dx = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
    squared = dy**2 + dx**2
    order = np.argsort(squared, kind="stable")[1 : np.count_nonzero(squared <= reach**2)]
    weights = squared[order] ** (-0.5 if by_distance else 0.0)
    return (dy * stride + dx)[order].astype(np.int32), weights.astype(np.float32)


def _scan(backend: Backend, values: Array, k: int, by_distance: bool) -> tuple[Array, bool]:
    """The grid filled where samples are close, and whether that was everywhere."""
    xp = backend.xp
    height, width = values.shape
    # A glance at the grid only plans the work: the scan and the tree choose the same neighbours.
    glance = backend.to_host(values.ravel()[:: values.size // 1000 | 1])
    glance = glance[np.abs(glance) <= inputs.MAX_VALUE_DB]
    expected = k * min(values.size, 1000) / max(len(glance), 1e-9)
    if expected > _SCAN_CELLS or min(height, width) < 4:
        return values.copy(), False
    reach = min(_MAX_REACH, math.ceil(math.sqrt(expected * (4 + 60 / k) / math.pi)) + 2)
    stride, center = width + 2 * reach + _WIDEST_SCAN, round(float(glance[0]))
    frame = jobs.Frame(height=height, width=width, margin=reach, stride=stride, center=center)

    framed, tallies = xp.empty((height + 2 * reach, stride), np.float32), xp.zeros(2, np.int64)
    backend.run(jobs.FrameGrid(values=values, frame=frame, limit=inputs.MAX_VALUE_DB, framed=framed, bad=tallies[:1]))
    out = xp.empty(values.shape)
    offsets, weights = (xp.asarray(table) for table in _offsets(reach, stride, by_distance))
    backend.run(
        jobs.KnnScan(
            values=values,
            framed=framed,
            frame=frame,
            offsets=offsets,
            weights=weights,
            k=k,
            out=out,
            unfinished=tallies[1:],
        )
    )
    bad, unfinished = tallies.tolist()
    if bad:
        inputs.refuse_grid(backend, values)
    return out, not unfinished


def average(
    backend: Backend, tree: KDTree, values: Array, targets: Targets, k: int, by_distance: bool, out: Array
) -> None:
    """Write the mean of each target's neighbours to `out`; on a grid, only where that holds NaN."""
    backend.run(
        jobs.KnnSearch(
            tree=tree.struct,
            targets=targets.struct,
            k=min(k, tree.size),
            by_distance=by_distance,
            values=values,
            out=out,
        )
    )


def _search(backend: Backend, values: Array, k: int, by_distance: bool, out: Array) -> None:
    """Fill the cells of `out` that are NaN."""
    xp = backend.xp
    cells = xp.flatnonzero(~xp.isnan(values))
    samples = values.ravel()[cells]
    if len(cells) == 0 or abs(samples).max() > inputs.MAX_VALUE_DB:
        inputs.refuse_grid(backend, values)
    xy = xp.empty((len(cells), 2))
    xy[:, 1] = rows = cells // values.shape[1]
    xy[:, 0] = cells - rows * values.shape[1]
    average(backend, KDTree(backend, xy), samples, Targets.on(Grid(0, 0, 1, values.shape)), k, by_distance, out)


def knn_fill(values: ArrayLike, k: int = 3, weights: str = "distance", *, device: str | None = None) -> Array:
    """Fill the empty cells of a grid with the mean of their nearest samples.

    With fewer than `k` samples, all are used. Equally distant samples are taken in row-major order.

    Args:
        values: Levels [y, x] in dB or dBm, NaN where empty.
        k: How many samples to average, up to 1,024.
        weights: "distance" for inverse distance, or "uniform".
        device: "cpu", "cuda" or "cuda:N". By default, where the input is.

    Returns:
        The filled grid [y, x]. Known cells keep their values.

    Raises:
        ValueError: The grid is all NaN or holds an infinite value, or an option is out of range.

    Examples:
        >>> maps.knn_fill([[-80, np.nan, -90]], k=2)
        array([[-80., -85., -90.]])
    """
    k, by_distance = check_options(k, weights)
    with backend_for(values, device=device) as backend:
        grid = inputs.value_grid(backend, values)
        out, complete = _scan(backend, grid, k, by_distance)
        if not complete:
            _search(backend, grid, k, by_distance, out)
        return inputs.like_input(backend, out, values)
