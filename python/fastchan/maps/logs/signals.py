"""Rows that hold several signals in columns of their own, to a row for each: LTE and NR, neighbours, and beams."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastchan._arrays import Mask

from .cells import labels, numbers, text
from .columns import Column, Options, ambiguity
from .headings import SIGNAL_ROLES
from .quantities import split_unit
from .tables import Table
from .transmitters import Scan, logged_technology

_OWN_ROLES = (*SIGNAL_ROLES, "measured")
_RECEIVER = re.compile(r"(?i)(?<![a-z])(sim|ms|ue|phone|modem|device|operator|plmn|mnc)[ _-]?2(?!\d)")
_Term = tuple[str, str]  # with its unit


class _Signal(NamedTuple):
    """What the headings of one set of columns share."""

    technology: str
    is_neighbor: bool
    number: int | None

    @classmethod
    def of(cls, column: Column) -> _Signal:
        return cls(column.heading.technology, column.heading.is_neighbor, column.heading.number)


def _levels(table: Table) -> dict[_Signal, Column]:
    """Each signal's best column of levels, with those that may serve first. RSSI sums many signals, so it is none."""
    columns = (
        table.roles.get("value") or [own for role in ("mapped", "measured") for own in table.roles.get(role, [])][:1]
    )
    if len(set(map(_Signal.of, columns))) > 1:
        columns = [own for own in columns if _is_filled(table, own).any()] or columns
    if better := [own for own in columns if not own.is_a("rssi") or own.heading.technology == "GSM"]:
        columns = better
    best = {_Signal.of(own): own for own in reversed(columns)}
    order = sorted(
        best, key=lambda own: (own.is_neighbor, best[own].rank, own.number is not None, own.number, own.technology)
    )
    return {own: best[own] for own in order}


def _is_filled(table: Table, column: Column) -> Mask:
    return abs(numbers(table.cells[column.index])) < 2**31 - 1


def _servers(levels: dict[_Signal, Column], logged: pd.Series) -> list[_Signal]:
    """The first signal of each technology. The first of all also gets the columns that name none."""
    first = {own.technology: own for own in reversed([own for own in levels if not own.is_neighbor] or levels)}
    servers = [own for own in levels if own in first.values()]
    if (general := first.get("")) is not None:
        servers.remove(general)
        is_elsewhere = not logged.isin(["", *first]).all()
        if is_elsewhere or levels[general].rank <= min((levels[own].rank for own in servers), default=np.inf):
            servers.insert(0, general)  # or else it is a lesser level of the others'
    return servers


def _technologies(table: Table, levels: dict[_Signal, Column]) -> pd.Series:
    """As logged; but where a phone on "5G" has one RSRP for NR and another beside it, that is its LTE anchor's."""
    logged, own = logged_technology(table, {}), {signal.technology: levels[signal] for signal in reversed(levels)}
    if {"", "NR"} <= own.keys() and own[""].heading.term == own["NR"].heading.term:
        difference = numbers(table.cells[own[""].index]) - numbers(table.cells[own["NR"].index])
        logged = logged.mask((logged == "NR") & (abs(difference) > 0) & (abs(difference) < 200), "LTE")
    return logged


def _columns_of(table: Table, signal: _Signal, servers: list[_Signal], given: Options) -> dict[str, list[Column]]:
    def fits(role: str, own: _Signal) -> bool:
        if role in given:
            return signal == servers[0]
        is_server, is_first = signal in servers, signal == servers[0]
        if own.technology:
            is_alike = own.technology == signal.technology or (is_first and not signal.technology)
        else:
            is_alike = is_first or not is_server
        is_general = is_server and not own.is_neighbor and own.number is None
        return is_alike and (is_general or own[1:] == signal[1:])

    found = {role: [own for own in table.roles.get(role, []) if fits(role, _Signal.of(own))] for role in _OWN_ROLES}
    return {role: columns for role, columns in found.items() if columns}


def one_signal_a_row(table: Table, given: Options) -> Table:
    """Without the columns of other signals; or, if they can be used, with rows for those too."""
    if not (levels := _levels(table)):
        return table
    numbered = [levels[own] for own in levels if own.number is not None and not own.is_neighbor]
    if len(numbered) > 1 and any(map(_RECEIVER.search, table.header)):  # these number receivers, and not cells
        raise ValueError(ambiguity("value", numbered))
    servers = _servers(levels, logged := _technologies(table, levels))
    shared = {role: columns for role, columns in table.roles.items() if role not in _OWN_ROLES}
    columns, first, rows = {own: _columns_of(table, own, servers, given) for own in levels}, servers[0], {}
    for signal in (own for own in levels if own != first):
        heard = _is_filled(table, levels[signal])
        if signal in servers and not first.technology:  # a phone on NR alone writes that level to the plain columns too
            heard &= (logged != signal.technology).to_numpy(bool)
        is_listed = (signal.is_neighbor or signal.number is not None) and "cell_id" in columns[signal]
        if (signal in servers or is_listed) and heard.any():
            rows[signal] = heard
    if not rows:
        known = pd.DataFrame({"technology": logged.mask(logged == "", first.technology)}) if first.technology else None
        return replace(table, roles=shared | columns[first], known=known)

    # Rows without any level stay with the first signal, to be counted or to become a hole.
    others, is_own = [rows[own] for own in servers if own in rows], _is_filled(table, levels[first])
    rows = {first: is_own | ~np.any(others, axis=0)} | rows
    own_technology = logged.mask((is_own if others else logged == "") & bool(first.technology), first.technology)
    parts, terms = [], dict[_Term, dict[str, Column]]()
    for signal, heard in rows.items():
        server, own = next((own for own in servers if own.technology == signal.technology), first), columns[signal]
        if signal != server:  # on its server's carrier unless it says, and with its level in the same column
            level = replace(levels[server], index=levels[signal].index)
            own = {"carrier": columns[server].get("carrier", [])} | own | {"value": [level]}
            if (codes := columns[server].get("cell_id")) and codes[0].is_a("reused_id"):
                own["cell_id"] = [replace(codes[0], index=own["cell_id"][-1].index)]
        technology = signal.technology if signal != first and signal.technology else own_technology
        part = _cells(table, own, terms, logged, {own.technology for own in servers if own != server})
        parts.append(part.assign(technology=technology, serving=signal == server, row=np.arange(len(heard)))[heard])
    used = {column.name for signal in rows for own in columns[signal].values() for column in own}
    table = replace(table, roles=shared, header=[own for own in table.header if own not in used])
    return _stacked(table, pd.concat(parts, ignore_index=True), list(terms.values()), is_scan=first.is_neighbor)


def _cells(
    table: Table,
    columns: dict[str, list[Column]],
    terms: dict[_Term, dict[str, Column]],
    logged: pd.Series,
    others: set[str],
) -> pd.DataFrame:
    """One signal's, by the place of their term in `terms`, which gains the first column of each role that has it.

    A column of the `others`' technologies counts only in the rows that are `logged` as that.
    """
    cells: dict[_Term, pd.Series] = {}
    for role, column in ((role, column) for role, own in columns.items() for column in own):
        term = column.heading.term or column.name, "" if column.is_level else split_unit(column.name)[1]
        found = text(table.cells[column.index])
        if column.heading.technology and column.heading.technology in others:
            found = found.where(logged == column.heading.technology, "")
        cells[term] = cells[term].mask(cells[term] == "", found) if term in cells else found
        terms.setdefault(term, {}).setdefault(role, column)
    return pd.DataFrame({place: cells[term] for place, term in enumerate(terms) if term in cells})


def _stacked(table: Table, long: pd.DataFrame, terms: list[dict[str, Column]], is_scan: bool) -> Table:
    """The table's shared columns, beside the `long` table of its signals. Of a scan, the strongest will serve."""
    long = long.sort_values("row", kind="stable", ignore_index=True)
    places = {role: [place for place, own in enumerate(terms) if role in own] for role in _OWN_ROLES}
    long = long.fillna(dict.fromkeys(range(len(terms)), ""))
    long, start = long[~_repeats(long, places)], max(table.cells.columns) + 1
    roles = {
        role: sorted((replace(terms[place][role], index=start + place) for place in own), key=lambda one: one.rank)
        for role, own in places.items()
        if own and role != "beam"
    }
    kept = sorted({0, *(column.index for own in table.roles.values() for column in own)})
    cells = table.cells[kept].take(long["row"]).set_axis(long.index)
    cells = cells.join(long[list(range(len(terms)))].rename(columns=lambda place: start + place))
    known = long[["technology"]].astype("string[pyarrow]")
    if is_scan:
        known["scan"] = Scan.YES.value
    elif not long["serving"].all():
        known["serving"] = long["serving"]
    return replace(table, roles=table.roles | roles, cells=cells, known=known)


def _repeats(long: pd.DataFrame, places: dict[str, list[int]]) -> Mask:
    """The further beams of a cell that a row has listed already."""
    found = np.zeros(len(long), bool)
    for place in places["cell_id"]:
        ids = long[["row", "technology", *places["carrier"]]].assign(id=labels(long[place]))
        found |= (ids.duplicated() & (ids["id"] != "")).to_numpy(bool)
    return found & ~long["serving"].to_numpy(bool)
