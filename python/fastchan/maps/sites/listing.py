"""A list of sites, and which transmitter each row is."""

from __future__ import annotations

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan.maps.logs.cells import id_name, labels, metres, numbers, text, ungroup
from fastchan.maps.logs.columns import Column, Options
from fastchan.maps.logs.files import read_tables
from fastchan.maps.logs.headings import alias
from fastchan.maps.logs.names import squash
from fastchan.maps.logs.records import find_positions
from fastchan.maps.logs.tables import Table
from fastchan.maps.logs.technologies import SPELLINGS
from fastchan.maps.logs.transmitters import is_unnamed, prefix, short_ids
from fastchan.maps.spatial import projection
from fastchan.maps.spatial.sites import Site

Listed = Sequence[tuple[str, Site]]  # with the id as it was typed

MOST_DISTANCE_M = 100_000.0  # from a site to the middle of its samples
MAST_M = 30.0  # antennas closer than this are on one mast
_LIMITS = {"height": (0, 1000), "azimuth": (-360, 360), "tilt": (-90, 90), "mhz": (20, 1e5)}
_SECTOR_DBI, _OMNI_DBI, _DIPOLE_DBI = 17.0, 3.0, 2.15
_DBM_OF = {"dbm": 0, "dbw": 30, "mw": 0, "kw": 60, "w": 30, "watt": 30, "watts": 30}  # of 0 dB, or of one unit
_POWER_UNIT = f"({'|'.join(_DBM_OF)})$"
# No column need hold a level, and those that would in a log are still read: here "power" and "gain" are the antenna's.
_ANY_TABLE: Options = {"mapped": []}


class Entry(NamedTuple):
    """A row of a list. What it does not name is empty."""

    name: str
    site: Site
    technology: str = ""


def _spellings(name: str) -> set[str]:
    """An id without its case, separators and leading zeros; and for a node and sector, also as LTE's whole id."""
    name = id_name(name.strip()).casefold()
    if re.fullmatch(r"([0-9a-f]{2}[:-]){5}[0-9a-f]{2}", name):
        return {re.sub("[:-]", "", name)}
    if re.fullmatch("0x[0-9a-f]+", name):
        return {name, str(int(name, 16))}
    name = re.sub(r"^(\d{3})[\s_:./-](\d{2,3})(?=[\s_:./-])", r"\1\2", name)  # MCC and MNC
    parts = [str(int(part)) if part.isdecimal() else part for part in re.split(r"[\s_:./-]+", name)]
    is_pair = len(parts) == 2 and all(map(str.isdecimal, parts)) and int(parts[1]) < 256
    return {"-".join(parts), name, *([str(256 * int(parts[0]) + int(parts[1]))] if is_pair else [])} - {""}


def _places_by_spelling(names: Iterable[str]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, name in enumerate(names):
        for spelling in _spellings(name):
            places[spelling].append(place)
    return places


def same_ids(first: Sequence[str], second: Sequence[str]) -> NDArray[np.bool_]:
    """[first, second]: which are spellings of one id."""
    same, places = np.zeros((len(first), len(second)), bool), _places_by_spelling(second)
    for row, name in enumerate(first):
        same[row, [place for key in _spellings(name) for place in places.get(key, ())]] = True
    return same


def match_sites(listed: Listed, rows: pd.DataFrame) -> dict[str, int]:
    """For each transmitter of `rows`, its place in the list. Of several with its id, the nearest is taken."""
    places, found = _places_by_spelling(name for name, _ in listed), {}
    for name, x, y in rows.groupby("cell_id")[["x", "y"]].median().itertuples():
        own = {place for short in short_ids(name) for key in _spellings(short) for place in places.get(key, ())}
        if name and is_unnamed(name) and len(listed) == 1:
            own = {0}
        near = sorted((np.hypot(listed[place][1].x - x, listed[place][1].y - y), place) for place in own)
        if near and near[0][0] <= MOST_DISTANCE_M:
            found[name] = near[0][1]
    return found


def _large_numbers(table: Table, cells: pd.Series, name: str) -> NDArray[np.float64]:
    """The positions show whether "1,500" has a decimal comma."""
    positions = [table.cells[other.index] for role in ("lat", "x") for other in table.roles.get(role, [])]
    return numbers(ungroup(cells, name, positions))


def _values(table: Table, role: str) -> tuple[Column | None, NDArray[np.float64]]:
    """A property's column, and its values in metres, degrees or MHz."""
    columns = table.roles.get(role, [])
    if role == "mhz":
        columns = columns or [own for own in table.roles.get("carrier", []) if re.search("(?i)freq|hz", own.name)]
    elif role == "height":
        columns = columns or table.roles.get("height_ft", [])
    elif role == "tilt" and not columns and (parts := table.roles.get("tilt_part")):
        tilts = pd.DataFrame([numbers(table.cells[own.index]) for own in parts])
        return parts[0], tilts.sum(min_count=1).to_numpy()
    if not columns:
        return None, np.full(len(table.cells), np.nan)
    column, cells = columns[0], table.cells[columns[0].index]
    if role == "height":
        return column, metres(cells, squash(column.name))
    if role == "mhz":
        return column, _large_numbers(table, cells, column.name) * (1e3 if "ghz" in squash(column.name) else 1)
    return column, numbers(cells)


def _numbers(table: Table, role: str) -> list[float | None]:
    (column, values), (low, high) = _values(table, role), _LIMITS[role]
    if column and (bad := (values < low) | (values > high)).any():
        raise ValueError(f"column {column.name!r} holds {values[bad][0]:g}, which is not from {low:g} to {high:g}")
    return [None if np.isnan(value) else float(value) for value in values]


def _column(table: Table, role: str, term: str = "") -> Column | None:
    """The first that has the role; or else one that starts with `term`, which in a log would be a level."""
    bare = [own for own in table.roles.get("value", []) if alias(own.name) == term == squash(own.name)[: len(term)]]
    return next(iter([*table.roles.get(role, []), *bare]), None)


def _dbm(table: Table, column: Column | None) -> NDArray[np.float64]:
    """Powers, which are in dBm unless they or their heading name another unit."""
    if column is None:
        return np.full(len(table.cells), np.nan)
    spelled, headed = text(table.cells[column.index]).str.lower(), re.search(_POWER_UNIT, squash(column.name))
    units = spelled.str.extract(_POWER_UNIT)[0].fillna(headed[1] if headed else "dbm")
    values = _large_numbers(table, text(spelled.str.replace(_POWER_UNIT, "", regex=True)), column.name)
    in_db = np.where(units.str.startswith("db"), values, 10 * np.log10(values.clip(1e-30)))
    return in_db + units.map(_DBM_OF).to_numpy(float)


def _eirps(table: Table) -> list[float | None]:
    """An EIRP or an ERP; or else the power into the antenna, and its gain or a usual one."""
    radiated, fed, gain = (_column(table, *own) for own in (["eirp"], ["tx_power", "power"], ["antenna_gain", "gain"]))
    gains = np.where(np.isnan(_values(table, "azimuth")[1]), _OMNI_DBI, _SECTOR_DBI)
    if gain:
        stated = numbers(text(table.cells[gain.index]).str.replace("(?i)dbi$", "", regex=True))
        gains = np.where(np.isnan(stated), gains, stated + _DIPOLE_DBI * squash(gain.name).endswith("dbd"))
    eirps = _dbm(table, radiated) + _DIPOLE_DBI * bool(radiated and alias(radiated.name).startswith("erp"))
    return [None if np.isnan(own) else float(own) for own in np.where(np.isnan(eirps), _dbm(table, fed) + gains, eirps)]


def masts_of(xy: NDArray[np.float64], crs: str | None) -> NDArray[np.int32]:
    """For each antenna, a number that those beside it share."""
    from scipy import sparse, spatial

    tree = spatial.KDTree(xy)
    near = tree.sparse_distance_matrix(tree, MAST_M if crs else 1.0, output_type="coo_matrix")
    near.data[:] = 1
    return sparse.csgraph.connected_components(near, directed=False)[1]


def _id_columns(table: Table) -> Iterator[pd.Series]:
    columns = {
        role: [labels(table.cells[own.index]) for own in table.roles.get(role, [])]
        for role in ("node", "cell_id", "site_id", "mast")
    }
    yield from (prefix(node, ids, "-") for node in columns["node"] for ids in columns["cell_id"] + columns["site_id"])
    yield from (*columns["cell_id"], *columns["site_id"], *columns["mast"])


def _sites(table: Table, crs: str | None) -> list[Site | None]:
    position, no_fix, impossible = find_positions(table, crs, {})
    if "lat" in position and crs is None:
        raise ValueError("the sites are in degrees and the log in local metres: give the sites x and y")
    xy, usable = np.column_stack(list(position.values())), ~(no_fix | impossible)
    if "lat" in position and crs is not None:
        xy[usable] = projection.project(xy[usable, 0], xy[usable, 1], crs)
    usable &= np.isfinite(xy).all(axis=1)
    if not usable.all() and (lost := int((table.cells[~usable].apply(labels) != "").any(axis=1).sum())):
        warnings.warn(f"{lost:,} of the sites have no position, and are left out", stacklevel=2)
    masts = np.full(len(xy), "", object)
    masts[usable] = masts_of(xy[usable], crs).astype(str)
    for column in table.roles.get("mast", [])[:1]:
        named = labels(table.cells[column.index]).to_numpy(object)
        masts = np.where(named == "", "#" + masts, named)
    rows = zip(usable, xy.tolist(), masts, *(_numbers(table, role) for role in _LIMITS), _eirps(table), strict=True)
    return [Site(place[0], place[1], *rest) if known else None for known, place, *rest in rows]


def _named(table: Table, crs: str | None, rows: pd.DataFrame | None) -> Iterator[Entry]:
    """By the column that matches most of `rows`' ids; and failing that, by the one that tells most rows apart."""
    sites, columns = _sites(table, crs), list(_id_columns(table)) or [pd.Series("", table.cells.index)]

    def merit(ids: pd.Series) -> tuple[int, int]:
        listed = [(str(name), site) for name, site in zip(ids, sites, strict=True) if site]
        matched = 0 if rows is None else len(match_sites(listed, rows))
        return matched, 0 if matched else ids.nunique()

    column = _column(table, "technology")
    kinds = text(table.cells[column.index]) if column else [""] * len(sites)
    for name, site, kind in zip(max(columns, key=merit) if len(columns) > 1 else columns[0], sites, kinds, strict=True):
        if site:
            yield Entry(str(name), site, SPELLINGS.get(squash(kind), ""))


def _crs_for(table: Table) -> str | None:
    position, no_fix, impossible = find_positions(table, None, {})
    usable = ~(no_fix | impossible)
    return projection.choose_crs(position["lat"][usable], position["lon"][usable]) if "lat" in position else None


def read_entries(
    path: str | os.PathLike[str], crs: str | None, rows: pd.DataFrame | None = None, choose_crs: bool = False
) -> tuple[list[Entry], str | None]:
    """The sites in a file of any kind that `read_log` opens; and their CRS, which `choose_crs` finds for degrees."""
    try:
        tables = [table for _, table in read_tables(Path(path), _ANY_TABLE, [])]
        crs = _crs_for(tables[0]) if choose_crs else crs
        return [entry for table in tables for entry in _named(table, crs, rows)], crs
    except ValueError as error:
        raise ValueError(f"the sites cannot be read: {error}") from None


def is_survey(path: Path) -> bool:
    """Whether it is a database, a folder, or a file of readings, which would pass for a list of sites."""
    if path.is_dir() or path.suffix.lower() == ".nc":
        return True
    return any("measured" in table.roles for _, table in read_tables(path, _ANY_TABLE, []))


def read_sites(path: str | os.PathLike[str], crs: str | None, rows: pd.DataFrame) -> list[tuple[str, Site]]:
    """Those of a log's transmitters, and any others in their list."""
    return matching([(entry.name, entry.site) for entry in read_entries(path, crs, rows)[0]], rows, path)


def matching(listed: list[tuple[str, Site]], rows: pd.DataFrame, path: object) -> list[tuple[str, Site]]:
    """The list, unless it has none of the transmitters of `rows`."""
    if not match_sites(listed, rows):
        typed, logged = (
            ", ".join(map(repr, list(own)[:3])) for own in ((name for name, _ in listed), rows["cell_id"].unique())
        )
        raise ValueError(
            f"{path} lists no transmitter of the log within {MOST_DISTANCE_M / 1000:g} km of its samples: "
            f"its ids are such as {typed or 'none'}, and the log's such as {logged}; "
            "check those, and that latitude and longitude are not swapped"
        )
    return listed
