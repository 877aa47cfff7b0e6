"""The KD-tree, and the targets that are looked up in it."""

from typing import Any, NamedTuple

import numpy as np

from fastchan._backend import Array, Backend
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.grid import Grid

_NO_GRID = (0.0, 0.0, 1.0, 0, 0)


def _spatial_sort(backend: Backend, xy: Array, box: inputs.Box) -> tuple[Array, Array]:
    keys, order = backend.xp.empty(len(xy), np.uint64), backend.xp.empty(len(xy), np.int32)
    backend.run("MortonKeys", xy, len(xy), *box, keys)
    backend.run("SortKeys", keys, len(xy), order)
    return keys, order


class Targets(NamedTuple):
    """Where to estimate: the shape of the result, and the kernels' description of the places."""

    shape: tuple[int, ...]
    fields: tuple[Any, ...]

    @classmethod
    def at(cls, backend: Backend, xy: Array) -> "Targets":
        """Points [n, 2], which are checked here and visited in spatial order."""
        box = inputs.bounds(backend, xy)
        order = _spatial_sort(backend, xy, box)[1] if len(xy) > 16 else None
        return cls((len(xy),), (xy, order, len(xy), *_NO_GRID))

    @classmethod
    def on(cls, grid: Grid) -> "Targets":
        return cls(grid.shape, (None, None, 0, *grid.fields))


class KDTree:
    """A copy of points [n, 2] in spatial order, and the nodes over them. Building it checks the points."""

    def __init__(self, backend: Backend, xy: Array) -> None:
        xp, native = backend.xp, backend.native
        self.size = len(xy)
        self.box = inputs.bounds(backend, xy)
        keys, order = _spatial_sort(backend, xy, self.box)
        self.points = backend.allocate(self.size * native.POINT_BYTES)
        backend.run("GatherPoints", xy, order, self.size, self.points)

        levels, count = [], 1
        spans = xp.asarray([0, self.size, 0], np.int32).view(np.uint8)
        while count:
            splits = xp.empty(count, np.int32)
            backend.run("SplitSpans", keys, spans, count, splits)
            ranks = splits.cumsum(dtype=np.int32)
            levels.append((spans, ranks, count))
            count = 2 * int(ranks[-1])
            spans = backend.allocate(count * native.SPAN_BYTES)
            backend.run("ChildSpans", *levels[-1], spans)

        first = sum(level[2] for level in levels)
        self.nodes = backend.allocate(first * native.NODE_BYTES)
        for level in reversed(levels):
            first -= level[2]
            backend.run("BoundNodes", *level, self.points, first, self.nodes)

    @property
    def fields(self) -> tuple[Array, Array]:
        return self.nodes, self.points

    def neighbors(self, backend: Backend, xy: Array, k: int) -> Array:
        """The rows [n, k] of the points nearest each of `xy`, nearest first; ties go in index order."""
        k = min(k, self.size)
        indices = backend.xp.empty((len(xy), k), np.int32)
        backend.run("FindNeighbors", *self.fields, *Targets.at(backend, xy).fields, k, indices)
        return indices

    def repeats(self, backend: Backend) -> Array | None:
        """For each point, the first row at the same position; None if all positions differ."""
        xp = backend.xp
        table = self.points.view(np.float64).reshape(self.size, 3)
        same = (table[1:, 0] == table[:-1, 0]) & (table[1:, 1] == table[:-1, 1])
        if not same.any():
            return None
        rows = self.points.view(np.int64).reshape(self.size, 3)[:, 2]
        starts = xp.concatenate([xp.ones(1, bool), ~same])
        first_rows = xp.empty(self.size, np.int64)
        first_rows[rows] = rows[starts][starts.cumsum() - 1]
        return first_rows
