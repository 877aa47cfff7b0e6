"""The KD-tree, and the targets that are looked up in it."""

from typing import NamedTuple

import numpy as np

from fastchan import _jobs as jobs
from fastchan._backend import Array, Backend, backend_for
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.grid import Grid

_NO_GRID = jobs.Grid(x_min=0, y_min=0, resolution=1, height=0, width=0)


def _spatial_sort(backend: Backend, xy: Array, box: inputs.Box) -> tuple[Array, Array]:
    keys, order = backend.xp.empty(len(xy), np.uint64), backend.xp.empty(len(xy), np.int32)
    bounds = jobs.Box(x_min=box.x_min, y_min=box.y_min, x_max=box.x_max, y_max=box.y_max)
    backend.run(jobs.MortonKeys(xy=xy, count=len(xy), box=bounds, keys=keys))
    backend.run(jobs.SortKeys(keys=keys, count=len(xy), order=order))
    return keys, order


def sorted_rows(*columns: Array) -> Array:
    """The stable order by the first of these host columns, then the next. They hold whole numbers from 0."""
    bits = [int(column.max(initial=0)).bit_length() for column in columns]
    if sum(bits) > 63 or len(columns[0]) == 0:
        return np.lexsort(columns[::-1])
    keys, order = np.zeros(len(columns[0]), np.int64), np.empty(len(columns[0]), np.int32)
    for column, width in zip(columns, bits, strict=True):
        keys <<= width
        keys |= column
    with backend_for() as backend:  # ten times as fast as lexsort
        backend.run(jobs.SortKeys(keys=keys.view(np.uint64), count=len(keys), order=order))
    return order.astype(np.intp)


class Targets(NamedTuple):
    """Where to estimate: the shape of the result, the kernels' description of the places, and the box around them."""

    shape: tuple[int, ...]
    struct: jobs.Targets
    box: inputs.Box

    @classmethod
    def at(cls, backend: Backend, xy: Array) -> "Targets":
        """Points [n, 2], which are checked here and visited in spatial order."""
        box = inputs.bounds(backend, xy)
        order = _spatial_sort(backend, xy, box)[1] if len(xy) > 16 else None
        return cls((len(xy),), jobs.Targets(xy=xy, order=order, count=len(xy), grid=_NO_GRID), box)

    @classmethod
    def on(cls, grid: Grid) -> "Targets":
        x_max, y_max = (edge - grid.resolution / 2 for edge in grid.extent[1::2])
        return cls(
            grid.shape, jobs.Targets(count=0, grid=grid._struct), inputs.Box(grid.x_min, grid.y_min, x_max, y_max)
        )


class KDTree:
    """A copy of points [n, 2] in spatial order, and the nodes over them. Building it checks the points."""

    def __init__(self, backend: Backend, xy: Array) -> None:
        xp, native = backend.xp, backend.native
        self.size = len(xy)
        self.box = inputs.bounds(backend, xy)
        keys, order = _spatial_sort(backend, xy, self.box)
        points = backend.allocate(self.size * native.POINT_BYTES)
        backend.run(jobs.GatherPoints(xy=xy, order=order, count=self.size, points=points))

        levels, count = [], 1
        spans = xp.asarray([0, self.size, 0], np.int32).view(np.uint8)
        while count:
            splits = xp.empty(count, np.int32)
            backend.run(jobs.SplitSpans(keys=keys, spans=spans, count=count, splits=splits))
            ranks = splits.cumsum(dtype=np.int32)
            levels.append((spans, ranks, count))
            num_children = 2 * int(ranks[-1])
            children = backend.allocate(num_children * native.SPAN_BYTES)
            backend.run(jobs.ChildSpans(spans=spans, ranks=ranks, count=count, children=children))
            spans, count = children, num_children

        first = sum(level[2] for level in levels)
        nodes = backend.allocate(first * native.NODE_BYTES)
        for spans, ranks, count in reversed(levels):
            first -= count
            backend.run(jobs.BoundNodes(spans=spans, ranks=ranks, count=count, points=points, first=first, nodes=nodes))
        self.struct = jobs.Tree(nodes=nodes, points=points)

    def neighbors(self, backend: Backend, xy: Array, k: int) -> Array:
        """The rows [n, k] of the points nearest each of `xy`, nearest first; ties go in index order."""
        k = min(k, self.size)
        indices = backend.xp.empty((len(xy), k), np.int32)
        backend.run(jobs.FindNeighbors(tree=self.struct, targets=Targets.at(backend, xy).struct, k=k, indices=indices))
        return indices

    def repeats(self, backend: Backend) -> Array | None:
        """For each point, the first row at the same position; None if all positions differ."""
        xp = backend.xp
        table = self.struct.points.view(np.float64).reshape(self.size, 3)
        same = (table[1:, 0] == table[:-1, 0]) & (table[1:, 1] == table[:-1, 1])
        if not same.any():
            return None
        rows = self.struct.points.view(np.int64).reshape(self.size, 3)[:, 2]
        starts = xp.concatenate([xp.ones(1, bool), ~same])
        first_rows = xp.empty(self.size, np.int64)
        first_rows[rows] = rows[starts][starts.cumsum() - 1]
        return first_rows
