"""Tables with a column for each access point, as in Wi-Fi fingerprinting, to a row for each level."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..cells import numbers, text
from ..columns import Column, Options
from ..tables import Table
from .limits import check_rows
from .sheets import Sheet, find_roles, role_of, wanted_columns

_NOT_HEARD = 100
_LOWEST_DBM = -200
_NUMBERED = re.compile(r"(?i)(?:rssi?[ _-]?)?((?:w?ap|mac|beacon)[ _-]?\d+)(?:[ _-]?rssi?)?(?: ?\(dbm\))?")
_MAC = re.compile(r"(?i)(?<![0-9a-f])(?:[0-9a-f]{2}[:-]){5}[0-9a-f]{2}(?![0-9a-f])|^[0-9a-f]{12}$")


def access_point(name: str) -> str:
    """The id of the access point that a column is named for; "" if none."""
    if mac := _MAC.search(name):
        return ":".join(re.findall("[0-9a-f]{2}", mac[0].lower()))
    return numbered[1] if (numbered := _NUMBERED.fullmatch(name)) else ""


def _others(header: Sequence[str]) -> list[str]:
    return ["" if access_point(name) else name for name in header]


def is_wide(header: Sequence[str], options: Options) -> bool:
    return "value" not in options and "value" not in map(role_of, _others(header)) and any(map(access_point, header))


def blank_unheard(table: Table) -> None:
    """For an access point's column that --value picked."""
    for column in table.roles.get("value", []):
        if access_point(column.name):
            cells = table.cells[column.index]
            table.cells = table.cells.copy(deep=False)
            table.cells[column.index] = cells.mask(numbers(cells) == _NOT_HEARD)


def long_table(sheet: Sheet, options: Options) -> Table:
    points = {i: name for i, name in enumerate(map(access_point, sheet.header)) if name}
    # The new columns go last, so that options can still count the file's own.
    level_at, id_at = len(sheet.header), len(sheet.header) + 1
    is_beacon = any(name.lower().startswith("beacon") for name in points.values())
    roles = find_roles([*_others(sheet.header), "rssi", "mac" if is_beacon else "bssid"], options)
    if "cell_id" not in options:
        roles["cell_id"] = [column for column in roles["cell_id"] if column.index == id_at]
    own = [i for i in wanted_columns(roles) if i < level_at]
    cells, overlong = sheet.load(sorted({*own, *points}))

    scans, levels = [], []
    for i in points:
        values = numbers(cells[i])
        scans.append(np.flatnonzero((values < 0) & (values > _LOWEST_DBM)))
        levels.append(values[scans[-1]])
    scan, level = np.concatenate(scans), np.concatenate(levels)
    point = np.repeat(np.arange(len(points)), list(map(len, scans)))
    if len(cells) and not len(level):
        raise ValueError("the access points' columns hold no level below 0 dBm; name a column with --value")
    heard = ~_filler(level, len(cells) * len(points), sheet.notes)
    # A scan that heard nothing keeps one blank row, to be counted or to become a hole.
    silent = np.setdiff1d(np.arange(len(cells)), scan[heard])
    scan = np.r_[scan[heard], silent]
    check_rows(len(scan))
    order = np.argsort(scan, kind="stable")
    long = cells[own].take(scan[order]).reset_index(drop=True)
    if 0 in points:  # a spreadsheet's #N/A for one access point would make the whole scan a comment
        long[0] = text(long[0]).str.replace(r"^#[A-Z/0]+[!?]?$", "", regex=True)
    long[level_at] = np.r_[level[heard], np.full(len(silent), np.nan)][order]
    ids = pd.array([*points.values(), ""], dtype="string[pyarrow]")
    long[id_at] = ids.take(np.r_[point[heard], np.full(len(silent), len(points))][order])
    if not options.keys() & {"lat", "lon"}:
        _metres_named_as_degrees(roles, cells, sheet.notes)
    return Table(roles, long, overlong, _others(sheet.header))


def _filler(level: NDArray[np.float64], cell_count: int, notes: list[str]) -> NDArray[np.bool_]:
    """Some tables write a floor such as -110 for "not heard". No real level is both the lowest and the usual one."""
    lowest = level == level.min(initial=0)
    if lowest.all() or 2 * lowest.sum() <= cell_count:
        return np.zeros(len(level), bool)
    notes.append(f"{level.min():g} fills most cells, and is taken to mean that an access point was not heard")
    return lowest


def _metres_named_as_degrees(roles: dict[str, list[Column]], cells: pd.DataFrame, notes: list[str]) -> None:
    """UJIIndoorLoc, and the data sets that copy its layout, keep metres under LONGITUDE and LATITUDE."""
    if "x" in roles or not {"lat", "lon"} <= roles.keys():
        return
    if 2 * (np.abs(numbers(cells[roles["lat"][0].index])) > 90).sum() > len(cells):
        roles["x"], roles["y"] = roles.pop("lon"), roles.pop("lat")
        notes.append(
            f"{roles['x'][0].name!r} and {roles['y'][0].name!r} hold no degrees, and are read as x and y; "
            "--crs places them on the Earth"
        )
