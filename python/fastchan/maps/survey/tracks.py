"""Which rows one receiver took, in what order, and where one pass over the ground ends and the next begins.

With times, a track follows from the times and positions alone. Without them, it is a file's rows as they are listed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fastchan import _jobs as jobs
from fastchan._arrays import Mask, Rows, Vector
from fastchan._backend import backend_for
from fastchan.maps.logs.groups import group_numbers, run_sizes, run_starts, seconds_of, sort_order
from fastchan.maps.spatial.kdtree import sorted_rows
from fastchan.maps.spatial.projection import scale_factors, unproject
from fastchan.maps.spatial.squares import square_keys, square_numbers

_CHORD_M = (10.0, 25.0)  # above the jitter of GPS; the shorter ones are for a walk round a building
_CHORDS_ACROSS = 20
_CHORD_JITTERS, _LONGEST_CHORD_M = 8, 100.0  # a poorer fix needs longer ones: an hour of it then never spans one
_JITTER_FIXES = 50_000
_LEAST_ONWARD = 3  # more chords that go on than turn back; of rows in random order, three in four turn back
_LISTED_SHARE = 0.5
_GAP_STEPS = 10  # a step that takes or spans this many of those around it is a gap in the log
_LEAST_GAP_S, _LEAST_GAP_CHORDS = 60.0, 3
_LAP_CHORDS = 10  # ground that was left this long ago is driven anew
_TURN_M = 150.0  # or a few steps: within this, networks that take turns in a log were both measured all the way
_SCALE_SQUARE_M = 5000.0  # a projection's scale is constant over this


def clock_of(table: pd.DataFrame) -> Vector:
    """Each row's seconds; NaN without a time, and in a file whose dates or whole minutes cannot order its rows."""
    seconds = seconds_of(table)
    if np.isnan(seconds).all():
        return seconds
    drives = group_numbers(table, ["drive", "device"])
    coarse = np.bincount(drives, np.rint(np.nan_to_num(seconds) / 60) * 60 != np.nan_to_num(seconds)) == 0
    if (rows := coarse[drives] & ~np.isnan(seconds)).any():
        fixes = table.loc[rows, ["time", "x", "y"]].assign(drive=drives[rows]).drop_duplicates()
        counts = fixes.groupby("drive")["time"].agg(["size", "nunique"])
        seconds[np.isin(drives, counts.index[counts["size"] > 1.5 * counts["nunique"]])] = np.nan
    return seconds


def steps_of(xy: Vector) -> Vector:
    return np.sqrt(np.diff(xy[:, 0]) ** 2 + np.diff(xy[:, 1]) ** 2)


def _stands_out(steps: Vector, least: Vector | float) -> Mask:
    """The steps over `least` that are many times the usual one around them. Steps of 0 do not count."""
    found, moving = steps > least, steps > 0
    own, places = steps[moving], moving.cumsum()[found] - 1
    # Over the median is over four of the seven.
    found[found] = sum(steps[found] > _GAP_STEPS * own.take(places + shift, mode="clip") for shift in range(-3, 4)) >= 4
    return found


@dataclass(frozen=True, eq=False)
class Tracks:
    """A table's rows, track by track in the order of travel. Every array is in that order."""

    rows: Rows
    numbers: Rows  # of the track, from 0
    xy: Vector
    seconds: Vector  # NaN without a clock
    crs: str | None

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """In the table's order."""
        out = np.empty_like(values)
        out[self.rows] = values
        return out

    @cached_property
    def ticks(self) -> Mask:
        """One row for each moment, so that a count of these is the same for a log with many rows at once."""
        return np.r_[True, (np.diff(self.numbers) != 0) | (np.diff(self.seconds) != 0)][: len(self.rows)]

    @cached_property
    def chord_m(self) -> Vector:
        """How far a receiver must get to have moved."""
        starts = run_starts(self.numbers)
        spans = (np.maximum.reduceat(axis, starts) - np.minimum.reduceat(axis, starts) for axis in self.xy.T)
        chords = np.clip((sizes := np.hypot(*spans)) / _CHORDS_ACROSS, _CHORD_M[0] if self.crs else 1e-3, _CHORD_M[1])
        # White jitter of 1 m on each axis bends a track by a median of 2.9 m from one fix to the next.
        rows = np.flatnonzero(self.ticks & (self.steps_m > 0) & ~np.isnan(self.seconds))
        middle = np.arange(1, len(rows) - 1, len(rows) // _JITTER_FIXES + 1)
        bends = np.hypot(*(self.xy[rows[middle - 1]] - 2 * self.xy[rows[middle]] + self.xy[rows[middle + 1]]).T)
        jitters = pd.Series(bends / 2.9).groupby(self.numbers[rows[middle]]).median().reindex(range(len(starts)))
        return np.fmax(
            chords, np.minimum(_CHORD_JITTERS * jitters.to_numpy(), np.minimum(sizes / 8, _LONGEST_CHORD_M))
        )[self.numbers]

    @cached_property
    def steps_m(self) -> Vector:
        """From the row before; 0 for a track's first."""
        return np.r_[0, steps_of(self.xy) * (np.diff(self.numbers) == 0)]

    @cached_property
    def gaps(self) -> Mask:
        """The rows that start a track, or follow a stretch of it that was not logged."""
        first = np.diff(self.numbers, prepend=-1) != 0
        waits = np.nan_to_num(np.r_[0, np.diff(self.seconds)]) * ~first
        return first | _stands_out(waits, _LEAST_GAP_S) | _stands_out(self.steps_m, _LEAST_GAP_CHORDS * self.chord_m)

    @cached_property
    def metres(self) -> Vector:
        """Travelled since the row before, in the map's metres; 0 across a gap, and on a track that is no route."""
        # Rows with one time have no order among themselves, so the first stands for them.
        rows, legs = np.flatnonzero(self.ticks), self.gaps.cumsum()
        own, turns = np.empty((2, len(rows)))
        with backend_for() as backend:
            xy, chord_m = self.xy.take(rows, axis=0), self.chord_m[rows]
            backend.run(
                jobs.Odometer(xy=xy, chord_m=chord_m, tracks=legs[rows], count=len(rows), metres=own, turns=turns)
            )
        # A mere listing must go on at most turns: spots are often measured in a handy order.
        onward = np.bincount(self.numbers[rows], turns - np.isnan(self.seconds[rows]) * _LISTED_SHARE * abs(turns))
        sizes = run_sizes(rows, len(self.rows))
        return (own / sizes).repeat(sizes) * (onward >= _LEAST_ONWARD)[self.numbers]

    @property
    def on_route(self) -> Mask:
        return (np.bincount(self.numbers, self.metres) > 0)[self.numbers]

    @property
    def ground_metres(self) -> Vector:
        """`metres`, as they are on the ground."""
        if self.crs is None or not self.metres.any():
            return self.metres
        squares = square_numbers(self.xy, _SCALE_SQUARE_M)
        places = self.xy[run_starts(np.maximum.accumulate(squares))]
        return self.metres / scale_factors(*unproject(places, self.crs), self.crs).mean(axis=0)[squares]

    def shared_out(self, metres: Vector, series: Rows) -> Vector:
        """For each row, the `metres` since the last of its `series`, or its own moment's if that was far back."""
        moments = self.ticks.cumsum() - 1
        own = np.bincount(moments, metres)
        order = np.argsort(series, kind="stable")
        starts = run_starts(series[order], moments[order])
        rows, sizes = order[starts], run_sizes(starts, len(order))
        since = np.diff(own.cumsum()[moments[rows]], prepend=0)
        follows = (np.diff(series[rows], prepend=-1) == 0) & (np.diff(self.numbers[rows], prepend=-1) == 0)
        follows &= since <= max(_TURN_M, 2.5 * np.median(own[own > 0]))
        shares = np.empty(len(order))
        shares[order] = (np.where(follows, since, own[moments[rows]]) / sizes).repeat(sizes)
        return shares

    @property
    def passes(self) -> Rows:
        """Each row's pass, or -1 off any route. A pass ends at a gap, and on coming back to ground that it covered."""
        breaks, travelled = self.gaps.copy(), self.metres.cumsum()
        if not self.metres.any():
            return np.full(len(breaks), -1)
        squares, legs = pd.factorize(square_keys(self.xy / self.chord_m[:, None], 1))[0], breaks.cumsum()
        visits = run_starts(squares, legs)
        order = visits[sorted_rows(squares[visits])]
        left, back = order[:-1], order[1:]
        returns = (squares[left] == squares[back]) & (legs[left] == legs[back])
        returns &= travelled[back] - travelled[left] > _LAP_CHORDS * self.chord_m[back]
        # For a pass that starts at each row, the first row that returns to its ground.
        ends = np.full(len(breaks) + 1, len(breaks))
        ends[left[returns]] = back[returns]
        ends = np.minimum.accumulate(ends[::-1])[::-1]
        for start in np.flatnonzero(breaks).tolist():
            leg = legs[start]
            while (start := ends[start]) < len(breaks) and legs[start] == leg:
                breaks[start] = True
        passes = breaks.cumsum() - 1
        return np.where(np.bincount(passes, self.metres)[passes] > self.chord_m, passes, -1)


def logged_order(table: pd.DataFrame) -> tuple[Rows, Rows, Vector]:
    """The rows by device and time, or without a clock by file and line; and in that order, their groups and seconds."""
    seconds = clock_of(table)
    listed = np.isnan(seconds)
    groups = group_numbers(table, ["device"])
    if listed.any():
        groups = np.where(listed, groups.max() + 1 + group_numbers(table, ["drive", "device", "region"]), groups)
    ties = table["x"].to_numpy(), table["y"].to_numpy(), -table["value_db"].to_numpy()
    order = np.arange(len(table)) if listed.all() else sort_order(seconds, *ties)
    order = order[np.argsort(groups[order], kind="stable")] if groups.any() else order
    return order, groups[order], seconds[order]


def find_tracks(table: pd.DataFrame, crs: str | None) -> Tracks:
    order, labels, seconds = logged_order(table)
    xy, timed = table[["x", "y"]].to_numpy(float).take(order, axis=0), int(np.count_nonzero(~np.isnan(seconds)))
    if timed:  # these come first
        fixes = run_starts(labels[:timed], seconds[:timed], *xy[:timed].T)
        linked, own = np.empty(len(fixes), np.int64), xy.take(fixes, axis=0)
        with backend_for() as backend:
            groups = labels[fixes]
            backend.run(jobs.LinkFixes(xy=own, seconds=seconds[fixes], groups=groups, count=len(own), tracks=linked))
        labels = np.r_[linked.repeat(run_sizes(fixes, timed)), timed + labels[timed:]]
    if (np.diff(labels) < 0).any():
        moved = sorted_rows(labels)
        order, labels, xy, seconds = order[moved], labels[moved], xy.take(moved, axis=0), seconds[moved]
    return Tracks(order, np.r_[0, np.diff(labels) != 0][: len(order)].cumsum(), xy, seconds, crs)
