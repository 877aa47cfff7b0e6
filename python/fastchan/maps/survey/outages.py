"""Rows that had no service, as against rows that merely lack a level."""

import numpy as np
import pandas as pd

from fastchan._arrays import Mask, Rows
from fastchan.maps.logs.groups import group_numbers, rows_by_group, run_sizes, run_starts
from fastchan.maps.logs.states import BLANK, STATED
from fastchan.maps.survey.tracks import Tracks, logged_order

_LEAST_SILENCE_S = 5.0  # between two levels; a handover or a missed report takes less
_LEAST_UNTIMED_ROWS = 5
_FRINGE_DBM = -105  # from here, one fade takes a level below what a phone can decode
FALSE_RUNS = 0.02  # that scattered blanks may make by chance, on a track
_RHYTHM = 0.75  # a logger that leaves blanks after more of its levels than this writes a level only now and then
_START_UP = 30  # seconds, or rows without times: an app logs positions before its first level
_DECODED = ["SINR", "RSRQ", "Ec/No", "CQI"]  # these change only while a cell is heard
LONGEST_TUNNEL = (5000.0, 1800.0)  # metres and seconds


def with_tunnels(table: pd.DataFrame) -> pd.DataFrame:
    """With silent rows whose fix is lost or stale placed between the good fixes around them."""
    columns, (order, groups, seconds) = (
        table.columns.intersection(["x", "y", "lat", "lon"]).sort_values(),
        logged_order(table),
    )
    points, silent = table[columns].to_numpy(copy=True), table["silence"].to_numpy() > 0
    for part in rows_by_group(groups):
        rows = order[part]
        own, clock = points[rows], np.arange(len(rows)) if np.isnan(seconds[part[0]]) else seconds[part]
        lost = silent[rows] & (np.isnan(own[:, -1]) | np.r_[False, (own[1:] == own[:-1]).all(axis=1)])
        good, turn = np.flatnonzero(~lost), np.flatnonzero(lost)
        turn = turn[(turn > good.min(initial=len(rows))) & (turn < good.max(initial=0))]
        before, after = good[np.searchsorted(good, turn) - 1], good[np.searchsorted(good, turn)]
        leap, wait = own[after] - own[before], clock[after] - clock[before]
        near = (np.hypot(*leap[:, -2:].T) <= LONGEST_TUNNEL[0]) & (wait <= LONGEST_TUNNEL[1]) & (wait > 0)
        share = (clock[turn] - clock[before])[near] / wait[near]
        points[rows[turn[near]]] = own[before[near]] + leap[near] * share[:, None]
    return table.assign(**dict(zip(columns, points.T, strict=True)))


def _operators(rows: pd.DataFrame, tracks: Tracks) -> pd.Series:
    """With those of silent rows that name none taken from their track. `rows` are in its order."""
    known = rows["operator"].where(rows["silence"] == 0)
    if not len(names := known.dropna().unique()):
        return rows["operator"]
    around = known.groupby(tracks.numbers).ffill().groupby(tracks.numbers).bfill()
    if len(names) > 1:  # where modems take turns, the silent one is that whose levels are missing there
        turns, heard = pd.Series(np.arange(len(rows)), rows.index), known.dropna()
        taking_turns = (heard != heard.shift()).groupby(tracks.numbers[known.notna()]).mean() > 0.3
        last = {name: turns.where(known.isin([name])).groupby(tracks.numbers).ffill() for name in names}
        longest = pd.DataFrame(last).fillna(np.inf).idxmin(axis=1)
        around = around.mask(np.isin(tracks.numbers, taking_turns.index[taking_turns]), longest)
    return rows["operator"].mask((rows["silence"] > 0) & ~rows["operator"].isin(names), around.fillna(rows["operator"]))


def _sustained(rows: pd.DataFrame, tracks: Tracks, among: Rows, columns: list[str]) -> Mask:
    """Of the `rows` along the tracks, those `among` them that are in a silent run which only a hole explains."""
    found, groups = np.zeros(len(rows), bool), group_numbers(rows, ["track", *columns])
    among = among[np.argsort(groups[among], kind="stable")]
    own, groups, seconds = rows.iloc[among], groups[among], tracks.seconds[among]
    if not (silent := own["silence"].to_numpy() > 0).any():
        return found
    first = run_starts(groups, silent)
    sizes, group, is_run = run_sizes(first, len(own)), groups[first], silent[first]
    last, counts = first + sizes - 1, sizes
    ticks = np.r_[True, np.diff(seconds) != 0]
    ticks[first] = True
    sizes = np.add.reduceat(ticks, first)
    # The rows with a level on either side of a run; at a track's end, the run's own.
    before, after = first - np.r_[False, np.diff(group) == 0], last + np.r_[np.diff(group) == 0, False]
    lasting = np.where(np.isnan(seconds[first]), sizes >= _LEAST_UNTIMED_ROWS, False)
    lasting |= seconds[after] - seconds[before] >= _LEAST_SILENCE_S
    # A receiver that stands still says nothing of the ground, and a file sorted by cell lists far-flung rows together.
    xy, steps = tracks.xy[among], pd.Series(tracks.steps_m[among])
    away = np.maximum.reduceat(np.hypot(*(xy - xy[before].repeat(counts, axis=0)).T), first)
    moved = np.maximum(away, np.hypot(*(xy[after] - xy[before]).T)) > tracks.chord_m[among[first]]
    usual_step = steps.where(steps > 0).groupby(groups).transform("median").to_numpy()[first]
    moved &= ~np.isnan(seconds[first]) | (np.add.reduceat(steps.to_numpy(), first) <= 5 * sizes * usual_step)

    runs, levels = np.bincount(group, is_run)[group], np.bincount(groups, ~silent & ticks)[group]
    chance = (runs / np.maximum(levels, 1)).clip(1e-9, _RHYTHM)
    rhythm = pd.Series(sizes).where(is_run).groupby(group).transform("median") * ((chance == _RHYTHM) & (runs >= 3))
    unlikely = ((runs - 1) * chance**sizes < FALSE_RUNS) | (levels == 0)
    level = own["value_db"].to_numpy()
    at_fringe = np.fmin(level[before], level[after]) <= _FRINGE_DBM
    decoded = own.filter(_DECODED).diff().fillna(0).to_numpy().any(axis=1)
    is_blank = np.maximum.reduceat(own["silence"].to_numpy(), first) == BLANK
    excused = np.add.reduceat(decoded, first) >= np.maximum(sizes / 4, 2)
    excused |= (before == first) & (
        np.where(np.isnan(seconds[first]), sizes, seconds[after] - seconds[first]) < _START_UP
    )
    is_hole = is_run & lasting & moved & (unlikely | at_fringe) & (sizes > 1 + 4 * rhythm.to_numpy())
    found[among] = (is_hole & ~(is_blank & excused & (levels > 0))).repeat(counts)
    return found


def find_outages(table: pd.DataFrame, tracks: Tracks, blanks_are_outages: bool | None) -> pd.DataFrame:
    """With a level of -inf and no cell for the rows without service, and no technology if the receiver had none."""
    rows = table.iloc[tracks.rows].assign(track=tracks.numbers)
    silence, is_own = rows["silence"].to_numpy(), rows.get("serving", np.ones(len(rows), bool))
    rows["operator"], is_level = _operators(rows, tracks), (rows["value_db"].notna() & is_own).to_numpy()
    if "cell_id" in rows:  # a phone that moves on to another cell has service
        ids = rows["cell_id"].fillna("")
        last = ids.where(is_level).groupby([rows["track"], rows["operator"], rows["technology"]]).ffill().fillna(ids)
        silence = silence * ~((silence == BLANK) & (ids != "") & (ids != last)).to_numpy(bool)
    among = is_level | (silence > 0)
    everywhere = _sustained(rows, tracks, np.flatnonzero(among), ["operator"])
    named = np.flatnonzero(among & (rows["technology"] != "").to_numpy(bool))
    outage = everywhere | _sustained(rows, tracks, named, ["operator", "technology"])
    if blanks_are_outages is not None:
        outage = (rows["silence"] > 0).to_numpy() & blanks_are_outages
    outage |= silence == STATED
    rows.loc[everywhere & outage, "technology"] = ""
    rows.loc[outage, "value_db"] = -np.inf
    rows.loc[outage, rows.columns.intersection(["cell_id", "pci"])] = ""
    return rows.drop(columns="track").sort_index()
