"""The order in which rows were travelled, and where one pass over the ground ends and the next begins."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Rows, Vector
from fastchan.maps.spatial.inputs import longer_side
from fastchan.maps.spatial.squares import square_numbers

_LEAST_SQUARES = 6  # fewer cannot show that rows follow a route
_MOST_STEP_SHARE = 0.2  # of the distance between two rows picked at random; shuffled rows have 1
_PAUSE_S = 120.0
_LEAP_STEPS = 10
_SQUARE_M = (10.0, 25.0)  # for noticing a return: above GPS jitter, and as wide as a road
_JITTER_SQUARES = 8  # a receiver that stands still wanders over no more squares than these


class Track(NamedTuple):
    """One receiver's rows, in the order of travel. `step_m` is the usual distance between fixes on the move."""

    rows: Rows
    xy: Vector
    seconds: Vector  # NaN where unknown
    step_m: float


def seconds_of(table: pd.DataFrame) -> Vector:
    if "time" not in table:
        return np.full(len(table), np.nan)
    times = table["time"].to_numpy("datetime64[ms]")
    return np.where(np.isnat(times), np.nan, times.astype(np.int64) / 1e3)


def group_numbers(table: pd.DataFrame, columns: list[str]) -> Rows:
    """A number for each combination of those `columns` that the table has, in order of first appearance."""
    numbers = np.zeros(len(table), np.intp)
    for column in (table[name] for name in columns if name in table and not _is_constant(table[name])):
        own, distinct = pd.factorize(column, use_na_sentinel=False)
        numbers = pd.factorize(numbers * len(distinct) + own)[0] if numbers.any() else own
        if len(distinct) == len(table):
            break
    return numbers


def _is_constant(column: pd.Series) -> bool:
    """Most labels are, and comparing is several times as fast as numbering."""
    return column.empty or bool(
        (column.isna() if pd.isna(first := column.iloc[0]) else (column == first).fillna(False)).all()
    )


def count_labels(table: pd.DataFrame, columns: list[str]) -> dict[tuple[Any, ...], int]:
    """How many rows have each combination of the `columns`, in order of first appearance."""
    numbers = group_numbers(table, columns)
    first = table[columns].iloc[run_starts(np.maximum.accumulate(numbers))]
    return dict(zip(first.itertuples(index=False, name=None), np.bincount(numbers).tolist(), strict=True))


def rows_by_group(numbers: Rows) -> list[Rows]:
    """The rows of each number that occurs, from the least."""
    if not numbers.any():
        return [np.arange(len(numbers))] if len(numbers) else []
    order = np.argsort(numbers, kind="stable")
    return np.split(order, run_starts(numbers[order])[1:])


def run_starts(*columns: NDArray[np.generic]) -> Rows:
    """The rows at which any of the columns differs from the row before, and the first row."""
    changes = np.zeros(len(columns[0]), bool)
    changes[:1] = True
    for column in columns:
        changes[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(changes)


def steps_of(xy: Vector) -> Vector:
    return np.sqrt(np.diff(xy[:, 0]) ** 2 + np.diff(xy[:, 1]) ** 2)


def _moving_step(xy: Vector) -> float:
    """The usual step onto new ground, which standing still does not shorten; infinite if the rows are no route."""
    steps = steps_of(xy)
    if not steps.any():
        return np.inf
    squares = square_numbers(xy, 3 * float(np.median(steps[steps > 0])))
    entries = run_starts(np.maximum.accumulate(squares))[1:]
    if len(entries) < _LEAST_SQUARES:
        return np.inf
    step = float(np.median(steps[entries - 1]))
    at_random = np.median(steps_of(xy[np.random.default_rng(0).choice(entries, 500)]))
    return step if step <= _MOST_STEP_SHARE * at_random else np.inf


def find_tracks(table: pd.DataFrame) -> Iterator[Track]:
    """The rows of each file, device and operator, if they follow a route as listed or once sorted by time."""
    xy, seconds = table[["x", "y"]].to_numpy(), seconds_of(table)
    for rows in rows_by_group(group_numbers(table, ["drive", "device", "operator"])):
        step = _moving_step(own := xy if len(rows) == len(xy) else xy[rows])
        if (np.diff(seconds[rows]) < 0).any():
            by_time = rows[np.argsort(seconds[rows], kind="stable")]
            # Phones that ran together and were saved one after the other are in order as they stand.
            if (timed_step := _moving_step(xy[by_time])) < 0.8 * step:
                rows, own, step = by_time, xy[by_time], timed_step
        if step < np.inf:
            yield Track(rows, own, seconds[rows], step)


def find_passes(track: Track, by_gps: bool) -> Rows:
    """The pass of each row, from 0. One ends at a pause, at a leap, and on coming back to ground that it covered."""
    least, most = _SQUARE_M
    side = max(track.step_m, float(np.clip(longer_side(track.xy) / 100, least * by_gps, most)))
    gaps = abs(np.diff(track.seconds))
    pause = max(_PAUSE_S, _LEAP_STEPS * np.median(gaps[gaps > 0])) if (gaps > 0).any() else np.inf
    breaks = np.r_[False, (steps_of(track.xy) > max(_LEAP_STEPS * track.step_m, 3 * side)) | (gaps > pause)]
    squares = square_numbers(track.xy, side)
    visits = run_starts(squares, breaks.cumsum())
    entered: dict[int, int] = {}  # this pass's squares, and how many it had before each
    for row, square, broken in zip(visits.tolist(), squares[visits].tolist(), breaks[visits].tolist(), strict=True):
        if broken or len(entered) - entered.get(square, len(entered)) > _JITTER_SQUARES + 1:
            breaks[row], entered = True, {}
        entered.setdefault(square, len(entered))
    return breaks.cumsum()
