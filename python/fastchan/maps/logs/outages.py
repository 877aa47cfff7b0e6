"""Rows that say there was no service, as against rows that merely lack a level."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Mask, Rows

from .cells import labels, numbers, text
from .names import ALIASES, squash
from .tables import Table
from .tracks import group_numbers, rows_by_group, run_starts, seconds_of

LOWEST_DBM = -156  # that a phone can report: TS 38.133, clause 10.1.6
_LEAST_RUN = (5, 3.0)  # rows and seconds
_LEAST_SLOW_RUN = (3, 10.0)
_START_UP_ROWS = 30  # an app logs positions before its first level
_FALSE_RUNS = 0.02  # that scattered blanks may make by chance, in a log
_USUAL_EVENT_SHARE = 0.05
_LONGEST_TUNNEL = (5000.0, 1800.0)  # metres and seconds
_METRES_PER_DEGREE = 111_000


def says(cell: str, kind: str) -> bool:
    """Whether a cell holds one of the phrases of that kind in the table of aliases."""
    return any(phrase in squash(cell) for phrase in ALIASES["no_service"][kind])


def says_no_service(cell: str) -> bool:
    return says(cell, "certain") or says(cell, "likely") or cell.casefold() == "-inf"


def marked_rows(table: Table, kind: str | None = None) -> Mask:
    """The rows in which a column spells out a `kind` of state; by default, any lack of service."""
    marked = np.zeros(len(table.cells), bool)
    for role in "value", "technology", "operator", "cell_id", "status", "event":
        for column in table.roles.get(role, []):
            codes, distinct = pd.factorize(table.cells[column.index], use_na_sentinel=False)
            words = text(pd.Series(distinct))
            words = words[words.str.contains("[A-Za-z]{3}")]
            found = [code for code, cell in words.items() if (says(cell, kind) if kind else says_no_service(cell))]
            marked |= np.isin(codes, found)
    return marked


def _event_rows(table: Table, measured: Mask) -> Mask:
    """The rows of another kind than those that carry levels, such as signalling messages."""
    other = np.zeros(len(measured), bool)
    for column in table.roles.get("event", []):
        kinds = labels(table.cells[column.index])
        shares = kinds[measured].value_counts(normalize=True)
        other |= ~kinds.isin(["", *shares.index[shares >= _USUAL_EVENT_SHARE]]).to_numpy(bool)
    return other


def sustained(flagged: Mask, seconds: NDArray[np.float64], places: Rows) -> Mask:
    """Of rows in the order of travel, the `flagged` ones in runs that are long, and not the logger's own rhythm."""
    starts = run_starts(flagged)
    sizes = np.diff(np.r_[starts, len(flagged)])
    ends, gaps = starts + sizes - 1, abs(np.diff(seconds))
    duration = abs(seconds[ends] - seconds[starts])
    if not ((gaps > 0) & (gaps < _LEAST_SLOW_RUN[1])).any():  # times to the minute say nothing of a short run
        duration[:] = np.nan
    long = (sizes >= _LEAST_RUN[0]) & ~(duration < _LEAST_RUN[1])
    long |= (sizes >= _LEAST_SLOW_RUN[0]) & (duration >= _LEAST_SLOW_RUN[1])
    between = np.diff(np.flatnonzero(~flagged)) - 1
    if len(between) >= 3 and (runs := np.count_nonzero(between)):
        # A logger that writes a level only now and then leaves blanks after most of its levels.
        usual = np.quantile(between, 0.9, method="lower")
        by_chance = math.log(_FALSE_RUNS / runs) / math.log(min(runs / len(between), 0.5))
        long &= sizes > max(4 * usual + 3 * (usual > 0), by_chance)
    return flagged & np.repeat(long & (places[starts] != places[ends]), sizes)


def _receivers(rows: pd.DataFrame, among: Mask, columns: list[str]) -> Iterator[Rows]:
    """The rows of each group in the order of travel: as listed, unless their times are shuffled."""
    chosen, seconds = np.flatnonzero(among), seconds_of(rows)
    for own in (chosen[part] for part in rows_by_group(group_numbers(rows, ["device", *columns])[chosen])):
        steps = np.diff(seconds[own])
        shuffled = min((steps < 0).sum(), (steps > 0).sum()) > 0.02 * len(own) + 2
        yield own[np.argsort(seconds[own], kind="stable")] if shuffled else own


def _operators(rows: pd.DataFrame, measured: Mask) -> pd.Series:
    """With those of rows that have no level, and name none that has any, taken from the rows around them."""
    known = rows["operator"].where(measured)
    turns = group_numbers(rows, ["device"])
    if not turns.any() and (count := known.nunique()) > 1:
        earlier = known.shift(count)
        if (known == earlier).sum() > 2 * (known == known.shift()).sum():  # the modems take turns
            turns = np.arange(len(rows)) % count
    around = known.groupby(turns).ffill().groupby(turns).bfill().fillna(rows["operator"])
    return rows["operator"].mask(~measured & ~rows["operator"].isin(known.dropna().unique()), around)


def _bridge(rows: pd.DataFrame, order: Rows, silent: Mask, located: Mask) -> Rows:
    """Place silent rows whose fix is lost or stale, as in a tunnel, between the good fixes around them."""
    columns, scale = (["lat", "lon"], _METRES_PER_DEGREE) if "lat" in rows else (["x", "y"], 1)
    points, seconds, turn = rows[columns].to_numpy()[order], seconds_of(rows)[order], np.arange(len(order))
    lost = silent[order] & (~located[order] | np.r_[False, (points[1:] == points[:-1]).all(axis=1)])
    good = turn[located[order] & ~lost]
    if not (lost.any() and len(good) > 1):
        return order[:0]
    turn = turn[lost & (turn > good[0]) & (turn < good[-1])]
    before, after = good[np.searchsorted(good, turn) - 1], good[np.searchsorted(good, turn)]
    leap = points[after] - points[before]
    near = scale * np.hypot(*leap.T) <= _LONGEST_TUNNEL[0]
    near &= ~(abs(seconds[after] - seconds[before]) > _LONGEST_TUNNEL[1])
    placed = points[before] + leap * ((turn - before) / (after - before))[:, None]
    rows.iloc[order[turn[near]], rows.columns.get_indexer(columns)] = placed[near]
    return order[turn[near]]


def mark_outages(table: Table, rows: pd.DataFrame, filler: Mask, has_position: Mask, poor: Mask) -> Mask:
    """Find the rows with no service, and give them a level of -inf and no cell.

    Their technology is blank if the receiver had none at all.
    """
    value = rows["value_db"].to_numpy()
    no_level, too_low = np.isnan(value) | filler, filler & (value < LOWEST_DBM)
    # "Searching" beside a level is about something else, such as the GPS.
    marked = marked_rows(table, "certain") | (marked_rows(table) & no_level if no_level.any() else False)
    if not (no_level.any() or marked.any()):
        return marked
    measured, own = ~(no_level | marked), rows["serving"].to_numpy(bool) if "serving" in rows else np.True_
    # A phone that moves on to another cell, or gives a level in another column, has service.
    attached = filler & (value > LOWEST_DBM) & (value < 0)
    if "cell_id" in rows:
        ids = rows["cell_id"]
        attached |= ((ids != "") & ~ids.isin(ids[measured & np.r_[~measured[1:], False]].unique())).to_numpy(bool)
    for column in table.roles.get("value", []):
        other = numbers(table.cells[column.index])
        attached |= (other > LOWEST_DBM) & (other < 0)
    blank = no_level & ~attached & has_position
    silent = own & (marked | ((blank | too_low) & ~_event_rows(table, measured) & ~marked_rows(table, "off")))

    rows["operator"], located = _operators(rows, measured), has_position & ~poor
    for order in _receivers(rows, silent | (own & measured), ["operator"]):
        located[_bridge(rows, order, silent, located)] = True
    seconds, places = seconds_of(rows), group_numbers(rows, ["lat", "lon", "x", "y"])

    def runs(among: Mask, columns: list[str]) -> Mask:
        found = np.zeros(len(rows), bool)
        for order in _receivers(rows, located & (silent | (own & measured)) & among, columns):
            found[order] = sustained(silent[order], seconds[order], places[order])
            if (first := int(np.argmin(silent[order]))) < _START_UP_ROWS:
                found[order[:first]] &= (marked | too_low)[order[:first]]
        return found

    everywhere = runs(located, ["operator"])
    outage = everywhere | runs((rows["technology"] != "").to_numpy(bool), ["operator", "technology"])
    outage |= marked & own & located
    rows.loc[everywhere, "technology"] = ""
    rows.loc[outage, "value_db"] = -np.inf
    rows.loc[outage, rows.columns.intersection(["cell_id", "pci"])] = ""
    return outage
