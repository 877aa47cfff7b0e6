"""Regrouping decided rows by place: counting them in squares, cutting the ground into blocks, and gathering rows."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastchan._arrays import Mask, Vector
from fastchan.distributed.served import spool
from fastchan.maps.database.tiles import SIDE, Cells
from fastchan.maps.logs.groups import group_numbers, run_sizes, run_starts
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.model.samples import MOST_ROWS_A_SAMPLE
from fastchan.maps.spatial.kdtree import sorted_rows
from fastchan.maps.spatial.squares import lottery, square_keys
from fastchan.maps.survey.records import MEASURED

Keys = NDArray[np.int64]

SQUARE_M = 250.0
MOST_BLOCK_CELLS = 2**23
_AXIS_BITS, _ZERO = 31, 2**30
_PATCH_SQUARES, _LEAST_PATCHES = 4, 16  # a side; a patch holds the blocks that are left out to calibrate a spread
_SPOT_M = 10.0  # a crowded block keeps as many rows in each spot
_TURN_BITS = 16


def place_keys(xy: Vector) -> Keys:
    """Of the squares, row by row."""
    column, row = (np.floor(axis / SQUARE_M).astype(np.int64) + _ZERO for axis in xy.T)
    return row << _AXIS_BITS | column


def _corners(keys: Keys) -> Vector:
    return (np.column_stack([keys & 2**_AXIS_BITS - 1, keys >> _AXIS_BITS]) - _ZERO) * SQUARE_M


def census_of(rows: pd.DataFrame, keys: Keys, labels: list[str], quantities: Sequence[str]) -> pd.DataFrame:
    """For each `square` and combination of `labels`, its `rows`, and how many of them measured each quantity."""
    rows = rows.assign(square=keys)
    numbers = group_numbers(rows, ["square", *labels])
    census = rows[["square", *labels]].iloc[run_starts(np.maximum.accumulate(numbers))]
    for name in quantities:
        has = rows[MEASURED + name].notna() if MEASURED + name in rows else False
        census = census.assign(**{MEASURED + name: np.bincount(numbers, has | (rows["quantity"] == name))})
    return census.assign(rows=np.bincount(numbers))


def _drawn(keys: Keys, bits: int) -> Keys:
    return (lottery(keys) * 2**bits).astype(np.int64)


def with_turns(rows: pd.DataFrame, passes: Keys) -> pd.DataFrame:
    """With each row's `spot`, and its `turn` there: whole passes in a drawn order, and the rest of a stop last.

    A turn says nothing of a row's level, technology or service, so that thinning moves no mean and no vote.
    """
    spots = square_keys(rows[["x", "y"]].to_numpy(), _SPOT_M)
    visits, drawn = pd.factorize(spots * 1_000_003 + passes)[0], _drawn(np.arange(len(rows)), 2 * _TURN_BITS)
    starts, ranks = run_starts(visits[order := sorted_rows(visits, drawn)]), np.empty(len(rows), np.int64)
    ranks[order] = np.arange(len(rows)) - starts.repeat(run_sizes(starts, len(rows)))
    of_pass = np.where(rows["pass"] < 0, drawn >> _TURN_BITS, _drawn(passes, _TURN_BITS))
    turns = (ranks // MOST_ROWS_A_SAMPLE << _TURN_BITS | of_pass) << _TURN_BITS
    return rows.assign(spot=spots, turn=turns | drawn >> _TURN_BITS)


def _thinned(table: pa.Table, most: int) -> pa.Table:
    """Only the fullest spots lose rows."""
    if len(table) <= most:
        return table
    spots = pd.factorize(table["spot"].to_numpy())[0]
    order = sorted_rows(spots, turns := table["turn"].to_numpy())
    starts, kept = run_starts(spots[order]), np.zeros(len(table), bool)
    ranks = np.arange(len(table)) - starts.repeat(run_sizes(starts, len(table)))
    kept[order[sorted_rows(ranks, turns[order])[:most]]] = True
    return table.filter(kept)


class Reach(NamedTuple):
    """The rows that a task takes."""

    squares: Keys  # in order
    box: Sequence[float] = (-np.inf, -np.inf, np.inf, np.inf)
    labels: Sequence[tuple[str, str]] = ()  # columns, and the value that each must have

    def overlaps(self, box: Sequence[float]) -> bool:
        return self.box[0] <= box[2] and self.box[1] <= box[3] and self.box[2] >= box[0] and self.box[3] >= box[1]


def gather(paths: Sequence[Path], reach: Reach, most: int) -> tuple[pd.DataFrame, int]:
    """At most that many rows, in a survey's order; and how many there were."""
    starts = run_starts(reach.squares - np.arange(len(reach.squares)))
    firsts, parts, held, total = reach.squares[starts], [], 0, 0
    for path in paths:
        table = spool.read(path, firsts, firsts + run_sizes(starts, len(reach.squares)))
        x, y = table["x"].to_numpy(), table["y"].to_numpy()
        kept = (x >= reach.box[0]) & (y >= reach.box[1]) & (x <= reach.box[2]) & (y <= reach.box[3])
        for name, value in reach.labels:
            kept &= pc.equal(table[name], value).to_numpy()
        parts.append(table if kept.all() else table.filter(kept))
        held, total = held + len(parts[-1]), total + len(parts[-1])
        if held > 1.5 * most:
            parts = [_thinned(spool.joined(parts), most)]
            held = len(parts[0])
    table = _thinned(spool.joined(parts), most).drop_columns(["spot", "turn"])
    del parts
    table = table.drop_columns("clock").take(np.argsort(table["clock"].to_numpy(), kind="stable"))
    rows = spool.frame_of(table)
    del table
    spool.release()
    rows["pass"] = pd.factorize(rows["pass"].mask(rows["pass"] < 0))[0].astype(np.int32)
    return rows, total


class Ground(NamedTuple):
    """The squares that hold the rows of one operator and floor, in order."""

    squares: Keys
    rows: Keys
    is_mapped: Mask  # it may hold rows that vote in the map
    is_served: Mask  # it holds rows that give the map a value

    def patches(self, most: int) -> Keys:
        """Whole patches of squares, drawn from all over the map, with about that many rows."""
        patches, keys = pd.factorize(square_keys(_corners(self.squares), _PATCH_SQUARES * SQUARE_M))
        useful = np.bincount(patches, self.is_served if self.is_served.any() else self.is_mapped) > 0
        order = np.flatnonzero(useful)[np.argsort(lottery(keys[useful]))]
        sizes = np.bincount(patches, self.rows)[order].clip(max=most / _LEAST_PATCHES)
        return self.squares[np.isin(patches, order[sizes.cumsum() <= most])]

    def blocks(
        self, recipe: Recipe, box: Cells, reach_m: float, halo_m: float, most: float
    ) -> Iterator[tuple[Cells, Reach]]:
        """Halves of a `box` of tiles (the first column and row, and their ends), until each is one task's work."""
        corners, side_m = _corners(self.squares), SIDE * recipe.resolution
        edges = recipe.centers(SIDE * box.reshape(2, 2) - 0.5)

        def within(margin_m: float) -> Any:
            return ((corners + SQUARE_M >= edges[0] - margin_m) & (corners <= edges[1] + margin_m)).all(axis=1)

        # A cell is on the map by the distance between its centre and that of a sample's cell.
        if not (mapped := self.is_mapped & within(reach_m + recipe.resolution)).any():
            return
        near, sides = within(halo_m), box[2:] - box[:2]
        shares = np.minimum(corners + SQUARE_M, edges[1] + halo_m) - np.maximum(corners, edges[0] - halo_m)
        rows = self.rows @ (shares.clip(0) / SQUARE_M).prod(axis=1)
        area_m2 = min(math.prod((side_m * sides).tolist()), mapped.sum() * (SQUARE_M + 2 * reach_m) ** 2)
        # A block that is narrower than its halo would shed few rows.
        is_crowded = rows > most and sides.max() * side_m > halo_m
        if sides.max() == 1 or not (is_crowded or area_m2 / recipe.resolution**2 > MOST_BLOCK_CELLS):
            yield box, Reach(self.squares[near], [*(edges[0] - halo_m).tolist(), *(edges[1] + halo_m).tolist()])
            return
        axis, ground = int(sides.argmax()), Ground(*(part[near] for part in self))
        for moved in axis + 2, axis:
            half = box.copy()
            half[moved] = box[axis] + sides[axis] // 2
            yield from ground.blocks(recipe, half, reach_m, halo_m, most)
