"""Who sent each record: technology, operator, carrier, and an id that names one transmitter."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from enum import IntEnum

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Rows

from .bands import bands_of
from .cells import blanks, flags, id_name, labels, relabel, text
from .columns import Column
from .headings import alias
from .names import ALIASES, squash
from .states import says_no_service
from .tables import Table
from .technologies import CELLULAR, SPELLINGS

_PLACEHOLDERS = ("65535", "268435455", "2147483647", "68719476735", "9223372036854775807")  # all ones, in 16 to 63 bits
_WIGLE_CELL = r"(\d{5,6})_(\d+)_(\d+)"  # operator, area and cell


class Scan(IntEnum):
    """What an option or the log's columns say about whether a receiver logged every transmitter that it heard."""

    UNSAID = 0
    NO = 1
    YES = 2
    BEAMS = 3  # and each in a row for each of its beams


def identify(
    table: Table, given: bool, times: pd.Series | None, used: dict[str, str], notes: list[str]
) -> pd.DataFrame:
    """Technology, operator and carrier ("" where unknown), and any cell_id, pci, serving and scan.

    `given` says that the caller chose the id columns. The columns that were read are added to `used`.
    """
    who = pd.DataFrame({"technology": logged_technology(table, used), "operator": _operator(table, used)})
    who["carrier"], _ = _first(table, "carrier", used)
    if (serving := _serving(table, used)) is not None:
        who["serving"] = serving
    if table.known is not None:
        who = who.assign(**dict(table.known.items()))
    if _first(table, "beam", used)[1]:
        who["scan"] = Scan.BEAMS.value
    ids, columns = _given_ids(table, used) if given else _found_ids(table, who, used, notes)
    for column in columns:
        if implied := _implied_technology(table, column):
            # A gateway that gives no id is of the same network, while a phone's columns of ids take turns.
            unsaid = (who["technology"] == "") & ((labels(table.cells[column.index]) != "") | column.is_a("gateway_id"))
            who["technology"] = who["technology"].mask(unsaid, implied)
    who = who.assign(**_other_labels(table, who, used))
    if not columns:
        return who
    codes = [column for column in table.roles["cell_id"] if column.is_a("reused_id") and column not in columns]
    if codes:
        who["pci"] = labels(table.cells[codes[0].index])
    if "serving" in who:
        ids = _adopt_neighbors(who, ids, times, table.drives)

    # Qualified always, not only on a clash, so that an id does not depend on what else is in the file.
    qualified = qualify(ids, who)
    if columns[0].is_a("global_id"):
        qualified = qualified.mask(who["technology"].isin(["", "WiFi", "LoRa"]), ids)
        who["scan"] = np.where(who["technology"].isin(CELLULAR), who.get("scan", Scan.UNSAID), Scan.YES)
    who["cell_id"] = qualified
    return who


def _implied_technology(table: Table, ids: Column) -> str:
    if ids.is_a("gateway_id") and any(alias(own.name) == "snr" for own in table.roles.get("measured", [])):
        return "LoRa"
    return (
        "WiFi"
        if ids.is_a("global_id") and "ssid" in table.roles and alias(ids.name) != "from"
        else ALIASES["implied_technology"].get(alias(ids.name), "")
    )


def _other_labels(table: Table, who: pd.DataFrame, used: dict[str, str]) -> dict[str, pd.Series]:
    """What filters can choose by."""
    found = {"band": _first(table, "band", used)[0]}
    for column in table.roles.get("ssid", [])[:1]:
        found["ssid"] = text(table.cells[column.index])
    for column in _operator_columns(table):
        found["operator_name"] = relabel(
            labels(table.cells[column.index]), lambda name: "" if says_no_service(name) else name
        )
    for column in [*table.roles.get("mhz", []), *table.roles.get("carrier", [])]:
        is_frequency = alias(column.name).startswith("freq")
        if is_frequency and (wifi := who["technology"].isin(["WiFi", ""]) & (found["band"] == "")).any():
            bands = relabel(labels(table.cells[column.index]), lambda mhz: "".join(bands_of("WiFi", mhz)))
            found["band"] = found["band"].mask(wifi, bands)
    return {name: own for name, own in found.items() if (own != "").any()}


def _given_ids(table: Table, used: dict[str, str]) -> tuple[pd.Series, list[Column]]:
    columns = table.roles["cell_id"]
    parts = [_real(labels(table.cells[column.index])) for column in columns]
    ids = parts[-1]
    for part in reversed(parts[:-1]):
        ids = prefix(part, ids, "-")
    used["cell_id"] = " + ".join(column.name for column in columns)
    return ids.mask(ids.str.fullmatch("0(-0)+"), ""), columns


def _found_ids(
    table: Table, who: pd.DataFrame, used: dict[str, str], notes: list[str]
) -> tuple[pd.Series, list[Column]]:
    node, node_columns = _first(table, "node", {})
    whole = [column for column in table.roles.get("cell_id", []) if column.is_a("whole_id")]
    if not node_columns and any((labels(table.cells[column.index]) != "").any() for column in whole):
        # Beside a whole id, CellID is the sector's number, which every site repeats.
        table = replace(table, roles=table.roles | {"cell_id": whole})
    ids, columns = _first(table, "cell_id", used)
    if not columns:
        return ids, columns
    ids = _real(ids, zero_too=columns[0].is_a("whole_id"))
    modern = who["technology"].isin(["LTE", "NR"])  # these keep their identity in another tracking area
    if columns[0].is_a("local_id"):
        area, area_columns = _first(table, "area", {})
        node, area = _real(node, zero_too=True), _real(area, zero_too=True)
        if node_columns:
            ids = ids.mask((node == "") & ((ids == "0") | (modern & ids.str.fullmatch(r"\d{1,2}"))), "")
        elif area_columns:
            ids = ids.mask((area == "") & (ids == "0"), "")
        area = area.mask(modern, "")
        ids = prefix(area, prefix(node, ids, "-"), "-")
        scopes = (area_columns if (area != "").any() else []) + node_columns
        used["cell_id"] = " + ".join([*(column.name for column in scopes), used["cell_id"]])
    elif columns[0].is_a("reused_id"):
        ids = prefix(who["carrier"], ids, "-")
        notes.append(
            f"transmitters are told apart by {columns[0].name!r}, which distant cells can share; "
            "give --cell-id if a column identifies them better"
        )
    elif (packed := who["technology"].isin(CELLULAR)).any() and (
        packed := packed & ids.str.fullmatch(_WIGLE_CELL)
    ).any():
        operator, area, cell = (part for _, part in ids[packed].str.extract(_WIGLE_CELL).items())
        who.loc[packed, "operator"] = operator
        ids = ids.mask(packed, prefix(area.mask(modern[packed], ""), _real(cell), "-"))
    return ids, columns


def _real(ids: pd.Series, zero_too: bool = False) -> pd.Series:
    return ids.mask(ids.isin([*_PLACEHOLDERS, *["0"] * zero_too]), "")


def _serving(table: Table, used: dict[str, str]) -> NDArray[np.bool_] | None:
    """False for the rows that the log marks as neighbours; None if it marks none."""
    for role, mark in ("serving", 0), ("neighbor", 1):
        for column in table.roles.get(role, []):
            found = flags(table.cells[column.index])
            # "Serving cell" may also head a column of ids, and a log with no serving row at all is a scan.
            if (found == mark).any() and not (found == mark).all() and np.isfinite(found).mean() > 0.5:
                used["serving"] = column.name
                return found != mark
    for column in table.roles.get("status", []):
        if (
            neighbor := text(table.cells[column.index]).str.match("(?i)neighbou?r").to_numpy(bool)
        ).any() and not neighbor.all():
            used["serving"] = column.name
            return ~neighbor
    return None


def _adopt_neighbors(who: pd.DataFrame, ids: pd.Series, times: pd.Series | None, drives: Rows) -> pd.Series:
    """Give neighbours their server's network, and return the ids without those that only copy the server's."""
    serving = who["serving"]
    named = who.drop(columns="serving").assign(id=ids)
    order = slice(None) if times is None else np.lexsort((~serving, times, drives))
    files = drives[order]
    server = named.where(serving, axis=0).iloc[order].groupby(files).ffill().groupby(files).bfill().reindex(who.index)
    copied = ~serving & (ids == server["id"])
    ids = ids.mask(copied & (who["pci"] != server["pci"]) if "pci" in who else copied, "")
    who["technology"] = who["technology"].mask(~serving & (who["technology"] == ""), server["technology"])
    who["operator"] = who["operator"].mask(~serving & ((ids == "") | (who["operator"] == "")), server["operator"])
    return ids


def is_unnamed(cell_id: str) -> bool:
    """Whether this stands for whichever transmitter it was: the row, or its whole log, has no id."""
    return cell_id.rpartition("/")[2] in ("", "all")


def short_ids(cell_id: str) -> list[str]:
    """The id, and what is left of it without its technology, and without its operator too."""
    parts = cell_id.split("/")
    return ["/".join(parts[first:]) for first in range(len(parts))]


def ids_ending_in(name: str, cell_ids: Iterable[str]) -> list[str]:
    """Those that `name` stands for, in any case."""
    return [full for full in cell_ids if name.casefold() in short_ids(full.casefold())]


def operator_code(name: str) -> str:
    """MCC and MNC as one number, with the zeros that a spreadsheet strips. A name stays as it is."""
    if parts := re.fullmatch(r"(\d{3})[ _./-](\d{1,3})", name):
        return parts[1] + parts[2].zfill(2)
    return name.zfill(5) if name.isdecimal() and len(name) > 2 else name


def renamed(table: pd.DataFrame, column: str, names: Mapping[str, str]) -> pd.DataFrame:
    """With other `names` for some technologies or operators, in the ids too."""
    if not (rows := table[column].isin(list(names))).any():
        return table
    found = {column: table[column].mask(rows, table[column].map(names))}
    if "cell_id" in table:

        def rename(cell_id: str) -> str:
            *scopes, own = cell_id.split("/")
            return "/".join(filter(None, [*(names.get(scope, scope) for scope in scopes), own]))

        found["cell_id"] = table["cell_id"].mask(rows & table["cell_id"].notna(), relabel(table["cell_id"], rename))
    return table.assign(**found)


def with_one_spelling(table: pd.DataFrame, preferred: Iterable[str] = ()) -> pd.DataFrame:
    """Of each operator whose name comes in several letter cases."""
    names = sorted(table["operator"].dropna().unique())
    chosen = {name.casefold(): name for name in (*names, *preferred)}
    return renamed(table, "operator", {name: own for name in names if (own := chosen[name.casefold()]) != name})


def is_operator(wanted: str, *known: str) -> bool:
    """Whether a user means the operator that is `known` by these numbers or names."""
    return squash(operator_code(wanted.strip())) in {squash(operator_code(name)) for name in known if name}


def qualify(ids: pd.Series, who: pd.DataFrame) -> pd.Series:
    """technology/operator/id, without the parts that are unknown."""
    return prefix(who["technology"], prefix(who["operator"], ids, "/"), "/")


def prefix(scope: pd.Series, ids: pd.Series, joint: str) -> pd.Series:
    both = (scope != "") & (ids != "")
    if not both.any():
        return ids
    return scope + joint + ids if both.all() else ids.mask(both, scope + joint + ids)


def _first(table: Table, role: str, used: dict[str, str]) -> tuple[pd.Series, list[Column]]:
    """The labels of the best rank that has any. Its columns fill each other's gaps, as eci and nci do."""
    merged = blanks(table.cells.index)
    read: list[Column] = []
    for column in table.roles.get(role, []):
        if read and column.rank > read[0].rank:
            break
        found = relabel(table.cells[column.index], lambda name: "" if says_no_service(name) else id_name(name))
        fills = (merged == "") & (found != "")
        if fills.any():
            merged = merged.mask(fills, found) if read else found
            read.append(column)
    if read:
        used[role] = ", ".join(column.name for column in read)
    return merged, read


def logged_technology(table: Table, used: dict[str, str]) -> pd.Series:
    found, columns = _first(table, "technology", used)
    if not columns:
        return found
    known = dict(SPELLINGS)
    if alias(columns[0].name) == "system":
        known |= ALIASES["generations"]
    found = relabel(found, lambda name: known.get(squash(name), name.upper()))
    if columns[0].is_a("maybe_technology") and not found.isin(list(known.values())).any():
        del used["technology"]
        return relabel(found, lambda _: "")
    return found


def _operator_columns(table: Table) -> list[Column]:
    def is_of_position(column: Column) -> bool:
        return bool(text(table.cells[column.index]).str.lower().isin(ALIASES["position"]["providers"]).any())

    return [own for own in table.roles.get("operator", []) if alias(own.name) != "provider" or not is_of_position(own)]


def _operator(table: Table, used: dict[str, str]) -> pd.Series:
    """MCC and MNC as one code where the log has them, with the zeros that a spreadsheet strips."""
    named, columns = _first(replace(table, roles={"operator": _operator_columns(table)}), "operator", used)
    named = relabel(named, operator_code) if columns else named
    (mcc, mcc_columns), (mnc, mnc_columns) = _first(table, "mcc", {}), _first(table, "mnc", {})
    if not (mcc_columns and mnc_columns):
        return named
    used["operator"] = f"{mcc_columns[0].name} + {mnc_columns[0].name}"
    code = relabel(mcc, lambda name: name.zfill(3)) + relabel(mnc, lambda name: name.zfill(2))
    return named.mask((mcc != "") & (mnc != ""), code)


def node_of(cell_id: str) -> str | None:
    """Of an id that is a node and a sector, as "5001-11" is, or LTE's one number for the two."""
    name = cell_id.rpartition("/")[2]
    if name.isdecimal():
        return str(int(name) >> 8) if int(name) > 0xFFFF else None
    parts = re.fullmatch(r"(.+)[-_ ](\d{1,3})", name)
    return parts[1] if parts and int(parts[2]) < 256 else None
