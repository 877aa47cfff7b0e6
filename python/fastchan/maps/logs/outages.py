"""Rows that say there was no service, as against rows that merely lack a level."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .cells import labels, text
from .columns import ALIASES, squash
from .tables import Table
from .tracks import group_numbers, run_starts, seconds_of

Mask = NDArray[np.bool_]

_LEAST_ROWS = 5
_LEAST_S = 3.0
_USUAL_EVENT_SHARE = 0.05


def says_no_service(cell: str) -> bool:
    return squash(cell) in ALIASES["no_service"]["marks"] or cell.casefold() == "-inf"


def marked_rows(table: Table) -> Mask:
    """The rows in which a column spells it out."""
    marked = np.zeros(len(table.cells), bool)
    for role in "value", "technology", "operator", "cell_id", "status", "event":
        for column in table.roles.get(role, []):
            codes, distinct = pd.factorize(table.cells[column.index], use_na_sentinel=False)
            marked |= np.array([says_no_service(cell) for cell in text(pd.Series(distinct))])[codes]
    return marked


def event_rows(table: Table, measured: Mask) -> Mask:
    """The rows of another kind than those that carry levels, such as signalling messages."""
    other = np.zeros(len(measured), bool)
    for column in table.roles.get("event", []):
        kinds = labels(table.cells[column.index])
        shares = kinds[measured].value_counts(normalize=True)
        other |= ~kinds.isin(["", *shares.index[shares >= _USUAL_EVENT_SHARE]]).to_numpy(bool)
    return other


def sustained(flagged: Mask, seconds: NDArray[np.float64], places: NDArray[np.intp]) -> Mask:
    """Of rows in the order of travel, the `flagged` ones in runs that are long, and not the logger's own rhythm."""
    starts = run_starts(flagged)
    sizes = np.diff(np.r_[starts, len(flagged)])
    ends = starts + sizes - 1
    # A logger that writes a level only now and then leaves blanks after most of its levels.
    between = np.diff(np.flatnonzero(~flagged)) - 1
    usual = np.quantile(between, 0.9, method="lower") if len(between) >= 3 else 0
    long = (sizes >= max(_LEAST_ROWS, 4 * (usual + 1))) & ~(abs(seconds[ends] - seconds[starts]) < _LEAST_S)
    return flagged & np.repeat(long & (places[starts] != places[ends]), sizes)


def find_outages(rows: pd.DataFrame, served: Mask, silent: Mask) -> Mask:
    """The sustained runs of `silent` rows among the `served` ones, for each operator and for each network."""
    found, seconds = np.zeros(len(rows), bool), seconds_of(rows)
    if not silent.any():
        return found
    order = np.argsort(seconds, kind="stable") if np.isfinite(seconds).all() else np.arange(len(rows))
    places = group_numbers(rows, ["lat", "lon", "x", "y"])
    named = (rows["technology"] != "").to_numpy(bool)
    for columns, among in (["operator"], served | silent), (["operator", "technology"], (served | silent) & named):
        chosen = order[among[order]]
        groups = pd.Series(group_numbers(rows, columns)[chosen])
        for own in (chosen[part] for part in groups.groupby(groups).indices.values()):
            found[own] |= sustained(silent[own], seconds[own], places[own])
    return found
