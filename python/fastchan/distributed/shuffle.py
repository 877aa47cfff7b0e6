"""Sending rows to their tiles in two rounds of plain tasks, each about the size of one partition.

The pieces are NumPy arrays that workers can spill to disk and recompute. Dask's DataFrame shuffles held
too much outside its memory accounting for small workers.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import dask
import numpy as np
from numpy.typing import NDArray

Table = NDArray[np.float64]  # its last column is the tile


def _split(table: Table, edges: list[int]) -> tuple[Table, ...]:
    order = np.argsort(table[:, -1], kind="stable")
    cuts = np.searchsorted(table[order, -1], edges)
    return tuple(table.take(order[start:stop], axis=0) for start, stop in itertools.pairwise(cuts))


def _address_and_split(address: Callable[..., Table], edges: list[int], *arguments: Any) -> tuple[Table, ...]:
    return _split(address(*arguments), edges)


def _join_and_split(edges: list[int], *pieces: Table) -> tuple[Table, ...]:
    return _split(np.concatenate(pieces), edges)


def shuffle(address: Callable[..., Table], arguments: list[tuple[Any, ...]], num_tiles: int) -> list[list[Any]]:
    """For each tile, the delayed pieces of its rows, from the tables `address(*each of arguments)`."""
    fan = math.isqrt(num_tiles - 1) + 1
    edges = [*range(0, num_tiles, fan), num_tiles]
    split_in_bands = dask.delayed(_address_and_split, nout=len(edges) - 1)
    bands = [list(split_in_bands(address, edges, *each)) for each in arguments]
    tiles: list[list[Any]] = [[] for _ in range(num_tiles)]
    for start in range(0, len(bands), len(edges) - 1):
        batch = zip(*bands[start : start + len(edges) - 1], strict=True)
        for (first, stop), pieces in zip(itertools.pairwise(edges), batch, strict=True):
            split_in_tiles = dask.delayed(_join_and_split, nout=stop - first)
            for tile, piece in enumerate(split_in_tiles(list(range(first, stop + 1)), *pieces), first):
                tiles[tile].append(piece)
    return tiles
