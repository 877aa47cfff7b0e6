"""Rows that the route itself shows to be wrong: a fix that leapt away or froze, and a reading that froze."""

import numpy as np
import pandas as pd

from fastchan._arrays import Mask
from fastchan.maps.logs.groups import group_numbers, run_sizes, run_starts
from fastchan.maps.survey.tracks import Tracks, logged_order, steps_of

_SOON_S = 10.0
_SPIKE_M, _MOST_SPIKES = 100.0, 0.05  # more of the fixes than that are a second receiver's
_LEAST_FROZEN_ROWS = 8
_CATCH_UP = (4, 30.0)  # a receiver that moved on unseen reappears this many usual steps, and metres, away
_DRIFT_DB = (6.0, 15.0)  # the change of level that shows movement, with a leap after it and without
_STALE = (5, 500.0)  # fixes and metres; shadowing changes a level by several dB over a tenth of that
_CLIPPED_DBM = (-113, -51)  # modems report all beyond such limits as the limit: TS 27.007, clause 8.5


def find_spikes(table: pd.DataFrame) -> Mask:
    """The rows of a fix that lies far from the two just before and after it, which lie together."""
    xy, (order, receivers, seconds) = table[["x", "y"]].to_numpy(), logged_order(table)
    fixes = order[starts := run_starts(receivers, *xy[order].T)]
    xy, receivers, seconds = xy[fixes], receivers[starts], seconds[starts]
    away, found = np.minimum((steps := steps_of(xy))[:-1], steps[1:]), np.zeros(len(fixes), bool)
    found[1:-1] = (away > _SPIKE_M) & (np.hypot(*(xy[2:] - xy[:-2]).T) < away / 2)
    found[1:-1] &= ~(seconds[2:] - seconds[:-2] > _SOON_S) & (receivers[2:] == receivers[:-2])
    found &= (np.bincount(receivers, found) <= 1 + _MOST_SPIKES * np.bincount(receivers))[receivers]
    # A listing shows what came before only if nearly all its steps are short.
    leaps = np.bincount(receivers, np.r_[0, steps > _SPIKE_M]) > 2 + _MOST_SPIKES * np.bincount(receivers)
    found &= ~(np.isnan(seconds) & leaps[receivers])
    spike = np.zeros(len(table), bool)
    spike[order] = found.repeat(run_sizes(starts, len(order)))
    return spike


def _levels(table: pd.DataFrame, tracks: Tracks) -> np.ndarray:
    """Along the tracks; NaN for rows that the log flags as neighbours."""
    return table["value_db"].where(table.get("serving", np.ones(len(table), bool))).to_numpy()[tracks.rows]


def find_frozen(table: pd.DataFrame, tracks: Tracks) -> Mask:
    """Standing still ends with a usual step and keeps its level; a frozen fix does not."""
    starts = run_starts(tracks.numbers, *tracks.xy.T)
    sizes, numbers = np.add.reduceat(tracks.ticks, starts), tracks.numbers[starts]
    frozen, ends, ticks = np.zeros(len(table), bool), np.r_[starts[1:], len(table)], tracks.ticks.cumsum()
    if sizes.max(initial=0) < _LEAST_FROZEN_ROWS:
        return frozen
    # Many loggers update the position less often than the level; that is their pace, and no fault.
    usual = pd.DataFrame({"hold": sizes.clip(1), "step": tracks.steps_m[starts]}).groupby(numbers).median().to_numpy()
    on_route, levels = tracks.on_route[starts], _levels(table, tracks)
    networks = group_numbers(table, ["technology", "operator"])[tracks.rows]
    for run in np.flatnonzero((sizes >= np.maximum(_LEAST_FROZEN_ROWS, 2 * usual[numbers, 0])) & on_route):
        start, end, hold = starts[run], ends[run], int(usual[numbers[run], 0])
        leaps = end < len(levels) and tracks.steps_m[end] > max(_CATCH_UP[0] * usual[numbers[run], 1], _CATCH_UP[1])
        own = levels[start:end][(networks[start:end] == networks[start]) & tracks.ticks[start:end]]
        drift = 0.0
        if len(own := own[np.isfinite(own)]) >= max(_LEAST_FROZEN_ROWS, 3 * hold):
            drift = abs(np.median(own[-len(own) // 3 :]) - np.median(own[: max(hold, 3)]))
        soon = leaps and tracks.seconds[end] - tracks.seconds[end - 1] <= _SOON_S
        frozen[start:end] = (ticks[start:end] >= ticks[start] + hold) & (soon or drift > _DRIFT_DB[0 if leaps else 1])
    return tracks.by_row(frozen)


def find_stale(table: pd.DataFrame, tracks: Tracks) -> Mask:
    """The repeats of one cell's level over a long way, on a track whose level otherwise changes all the time."""
    levels, stale = _levels(table, tracks), np.zeros(len(table), bool)
    if not len(rows := np.flatnonzero(np.isfinite(levels))):
        return stale
    starts = run_starts(tracks.numbers[rows], levels[rows])
    sizes = run_sizes(starts, len(rows))
    first, last = rows[starts], rows[starts + sizes - 1]
    found = (sizes >= _STALE[0]) & (levels[first] > _CLIPPED_DBM[0]) & (levels[first] < _CLIPPED_DBM[1])
    steps = tracks.steps_m.cumsum()  # no shorter than the way, and far quicker to find
    if not (found & (steps[last] - steps[first] >= _STALE[1])).any():
        return stale
    travelled, moves = tracks.metres.cumsum(), ((tracks.metres > 0) & tracks.ticks).cumsum()
    metres, fixes = travelled[last] - travelled[first], moves[last] - moves[first] + 1
    numbers = tracks.numbers[first]
    found &= (metres >= _STALE[1]) & (fixes >= _STALE[0])
    changes, moving = np.bincount(numbers, ~found), np.bincount(numbers, fixes * ~found)
    # A run this long must be far less likely than one in all of the track's, by how often its level repeats.
    repeating = (1 - changes / np.maximum(moving, 1)).clip(0.2, 1)[numbers]
    found &= repeating ** (fixes - 1) * changes[numbers] < 1e-3
    # A level goes up and down, unless the rows were sorted by it.
    turns = np.bincount(numbers, np.r_[False, np.diff(np.diff(levels[first]) > 0), False][: len(first)])
    stale[rows] = (found & (turns > np.maximum(_STALE[0], changes / 4))[numbers]).repeat(sizes)
    stale[first] = False
    return tracks.by_row(stale)
