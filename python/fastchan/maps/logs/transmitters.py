"""Who sent each record: technology, operator, carrier, and an id that names one transmitter."""

from __future__ import annotations

import pandas as pd

from .cells import labels, relabel
from .columns import ALIASES, Column, alias, squash
from .tables import Table

CELLULAR = ("GSM", "UMTS", "CDMA", "LTE", "NR")
_TECHNOLOGIES = {spelling: name for name, known in ALIASES["technologies"].items() for spelling in known}


def identify(table: Table, given: bool, used: dict[str, str], notes: list[str]) -> pd.DataFrame:
    """Technology, operator and carrier ("" where unknown), and cell_id if the log has one.

    `given` says that the caller chose the id columns. The columns that were read are added to `used`.
    """
    who = pd.DataFrame({"technology": _technology(table, used), "operator": _operator(table, used)})
    who["carrier"], _ = _first(table, "carrier", used)
    if given:
        columns = table.roles["cell_id"]
        parts = [labels(table.cells[column.index]) for column in columns]
        ids = parts[-1]
        for part in reversed(parts[:-1]):
            ids = _prefix(part, ids, "-")
        used["cell_id"] = " + ".join(column.name for column in columns)
    else:
        ids, columns = _first(table, "cell_id", used)
    if not columns:
        return who

    for column in columns:
        if implied := ALIASES["implied_technology"].get(alias(column.name)):
            unsaid = (who["technology"] == "") & (labels(table.cells[column.index]) != "")
            who["technology"] = who["technology"].mask(unsaid, implied)
    if not given and columns[0].is_a("local_id"):
        node, node_columns = _first(table, "node", {})
        area, area_columns = _first(table, "area", {})
        # An LTE or NR cell keeps its identity when it moves to another tracking area.
        area = area.mask(who["technology"].isin(["LTE", "NR"]), "")
        ids = _prefix(area, _prefix(node, ids, "-"), "-")
        scopes = (area_columns if (area != "").any() else []) + node_columns
        used["cell_id"] = " + ".join([*(column.name for column in scopes), used["cell_id"]])
    if not given and columns[0].is_a("reused_id"):
        ids = _prefix(who["carrier"], ids, "-")
        notes.append(
            f"transmitters are told apart by {columns[0].name!r}, which distant cells can share; "
            "give --cell-id if a column identifies them better"
        )

    # Qualified always, not only on a clash, so that an id does not depend on what else is in the file.
    qualified = qualify(ids, who)
    if columns[0].is_a("global_id"):
        qualified = qualified.mask(who["technology"].isin(["", "WiFi", "LoRa"]), ids)
    who["cell_id"] = qualified
    return who


def technology_name(spelling: str) -> str:
    """The name that logs are given for a spelling such as "4g"."""
    return _TECHNOLOGIES.get(squash(spelling), spelling.upper())


def qualify(ids: pd.Series, who: pd.DataFrame) -> pd.Series:
    """technology/operator/id, without the parts that are unknown."""
    return _prefix(who["technology"], _prefix(who["operator"], ids, "/"), "/")


def _prefix(scope: pd.Series, ids: pd.Series, joint: str) -> pd.Series:
    both = (scope != "") & (ids != "")
    return ids.mask(both, scope + joint + ids) if both.any() else ids


def _first(table: Table, role: str, used: dict[str, str]) -> tuple[pd.Series, list[Column]]:
    """The labels of the best rank that has any. Its columns fill each other's gaps, as eci and nci do."""
    merged = pd.Series("", index=table.cells.index, dtype="string[pyarrow]")
    read: list[Column] = []
    for column in table.roles.get(role, []):
        if read and column.rank > read[0].rank:
            break
        found = labels(table.cells[column.index])
        fills = (merged == "") & (found != "")
        if fills.any():
            merged = merged.mask(fills, found)
            read.append(column)
    if read:
        used[role] = ", ".join(column.name for column in read)
    return merged, read


def _technology(table: Table, used: dict[str, str]) -> pd.Series:
    found, columns = _first(table, "technology", used)
    known = dict(_TECHNOLOGIES)
    if columns and alias(columns[0].name) == "system":
        known |= ALIASES["generations"]
    found = relabel(found, lambda name: known.get(squash(name), name.upper()))
    if columns and columns[0].is_a("maybe_technology") and not found.isin(list(known.values())).any():
        del used["technology"]
        return relabel(found, lambda _: "")
    return found


def _operator(table: Table, used: dict[str, str]) -> pd.Series:
    """MCC and MNC as one code where the log has them, with the zeros that a spreadsheet strips."""
    named, _ = _first(table, "operator", used)
    named = relabel(named, lambda name: name.zfill(5) if name.isdecimal() and len(name) > 2 else name)
    (mcc, mcc_columns), (mnc, mnc_columns) = _first(table, "mcc", {}), _first(table, "mnc", {})
    if not (mcc_columns and mnc_columns):
        return named
    used["operator"] = f"{mcc_columns[0].name} + {mnc_columns[0].name}"
    code = relabel(mcc, lambda name: name.zfill(3)) + relabel(mnc, lambda name: name.zfill(2))
    return named.mask((mcc != "") & (mnc != ""), code)
