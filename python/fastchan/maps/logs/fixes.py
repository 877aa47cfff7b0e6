"""Positions that the route itself shows to be wrong: a fix that froze, and one that leapt away and back."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Mask

from .scans import serving_rows
from .tracks import Track, find_tracks, run_starts, steps_of

_LEAST_FROZEN_ROWS = 8
_CATCH_UP = (4, 30.0)  # a receiver that moved on unseen reappears this many usual steps, and metres, away
_SOON_S = 10.0
_DRIFT_DB = (6.0, 15.0)  # the change of level that shows movement, with a leap after it and without
_SPIKE = (4, 100.0)  # usual steps, and metres


def find_bad_fixes(table: pd.DataFrame) -> tuple[Mask, Mask]:
    """The rows with a frozen fix, and those at a spike."""
    frozen, spike = np.zeros((2, len(table)), bool)
    serving = cache(lambda: serving_rows(table))
    for track in find_tracks(table):
        starts = run_starts(*track.xy.T)
        sizes = np.diff(np.r_[starts, len(track.rows)])
        # Many loggers update the position less often than the level; that is their pace, and no fault.
        hold = int(np.median(sizes))
        spike[track.rows] = np.repeat(_spikes(track, starts) & (sizes <= 3 * hold), sizes)
        for run in np.flatnonzero(sizes >= max(_LEAST_FROZEN_ROWS, 2 * hold)):
            start, end = starts[run], starts[run] + sizes[run]
            if _moved_unseen(table, track, start, end, hold, serving):
                frozen[track.rows[start + hold : end]] = True
    return frozen, spike


def _spikes(track: Track, starts: NDArray[np.intp]) -> Mask:
    xy, seconds = track.xy.T.take(starts, axis=1).T, track.seconds[starts]
    steps = steps_of(xy)
    away = np.minimum(steps[:-1], steps[1:])
    back = sum((axis[2:] - axis[:-2]) ** 2 for axis in xy.T) < (away / 2) ** 2
    far = away > max(_SPIKE[0] * track.step_m, _SPIKE[1])
    return np.r_[False, back & far & (abs(seconds[2:] - seconds[:-2]) <= _SOON_S), False]


def _moved_unseen(
    table: pd.DataFrame, track: Track, start: int, end: int, hold: int, serving: Callable[[], Mask]
) -> bool:
    """Standing still ends with a usual step and keeps its level; a frozen fix does not."""
    leaps = False
    if end < len(track.rows):
        leaps = steps_of(track.xy[end - 1 : end + 1])[0] > max(_CATCH_UP[0] * track.step_m, _CATCH_UP[1])
        if leaps and abs(track.seconds[end] - track.seconds[end - 1]) <= _SOON_S:
            return True
    before = min(start, 2 * hold)
    rows = track.rows[start - before : end]
    values = table["value_db"].to_numpy()[rows]
    levels = values[values > -np.inf]
    if end - start < 3 * hold or not len(levels) or np.ptp(levels) <= _DRIFT_DB[0]:
        return False
    run = table.iloc[rows]
    kept = serving()[rows]
    if "technology" in run:  # levels compare within one technology only
        kept &= (run["technology"] == run["technology"].iloc[before]).to_numpy(bool)
    arriving, staying = values[: before + hold][kept[: before + hold]], values[before + hold :][kept[before + hold :]]
    if not len(arriving) or len(staying) < _LEAST_FROZEN_ROWS:
        return False
    drift = abs(np.median(staying[-len(staying) // 3 :]) - np.median(arriving[-3:]))
    return bool(drift > _DRIFT_DB[0 if leaps else 1])
