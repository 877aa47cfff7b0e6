"""A list of sites, and which transmitter each row is."""

from __future__ import annotations

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan.maps.logs.cells import id_name, labels, metres, numbers, ungroup
from fastchan.maps.logs.columns import Column
from fastchan.maps.logs.files import read_tables
from fastchan.maps.logs.names import squash
from fastchan.maps.logs.records import find_positions
from fastchan.maps.logs.tables import Table
from fastchan.maps.logs.transmitters import is_unnamed, prefix, short_ids
from fastchan.maps.spatial import projection
from fastchan.maps.spatial.sites import Site

Listed = Sequence[tuple[str, Site]]  # with the id as it was typed

MOST_DISTANCE_M = 100_000.0  # from a site to the middle of its samples
_MAST_M = 30.0  # antennas closer than this are on one mast
_LIMITS = {"height": (0, 1000), "azimuth": (-360, 360), "tilt": (-90, 90), "mhz": (20, 1e5)}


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


def match_sites(listed: Listed, rows: pd.DataFrame) -> dict[str, int]:
    """For each transmitter of `rows`, its place in the list. Of several with its id, the nearest is taken."""
    places = defaultdict(list)
    for place, (name, _) in enumerate(listed):
        for spelling in _spellings(name):
            places[spelling].append(place)
    found = {}
    for name, x, y in rows.groupby("cell_id")[["x", "y"]].median().itertuples():
        own = {place for short in short_ids(name) for key in _spellings(short) for place in places.get(key, ())}
        if name and is_unnamed(name) and len(listed) == 1:
            own = {0}
        near = sorted((np.hypot(listed[place][1].x - x, listed[place][1].y - y), place) for place in own)
        if near and near[0][0] <= MOST_DISTANCE_M:
            found[name] = near[0][1]
    return found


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
        positions = [table.cells[other.index] for name in ("lat", "x") for other in table.roles.get(name, [])]
        return column, numbers(ungroup(cells, column.name, positions)) * (1e3 if "ghz" in squash(column.name) else 1)
    return column, numbers(cells)


def _numbers(table: Table, role: str) -> list[float | None]:
    (column, values), (low, high) = _values(table, role), _LIMITS[role]
    if column and (bad := (values < low) | (values > high)).any():
        raise ValueError(f"column {column.name!r} holds {values[bad][0]:g}, which is not from {low:g} to {high:g}")
    return [None if np.isnan(value) else float(value) for value in values]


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
    if lost := int((~usable & (table.cells.apply(labels) != "").any(axis=1).to_numpy(bool)).sum()):
        warnings.warn(f"{lost:,} of the sites have no position, and are left out", stacklevel=2)
    from scipy import sparse, spatial

    masts, tree = np.full(len(xy), "", object), spatial.KDTree(xy[usable])
    near = tree.sparse_distance_matrix(tree, _MAST_M if crs else 1.0, output_type="coo_matrix")
    near.data[:] = 1
    masts[usable] = sparse.csgraph.connected_components(near, directed=False)[1].astype(str)
    for column in table.roles.get("mast", [])[:1]:
        named = labels(table.cells[column.index]).to_numpy(object)
        masts = np.where(named == "", "#" + masts, named)
    rows = zip(usable, xy.tolist(), masts, *(_numbers(table, role) for role in _LIMITS), strict=True)
    return [Site(place[0], place[1], *rest) if known else None for known, place, *rest in rows]


def read_sites(path: str | os.PathLike[str], crs: str | None, rows: pd.DataFrame) -> list[tuple[str, Site]]:
    """The sites in a file of any kind that `read_log` opens, named by the column that matches most of `rows`' ids."""
    listed: list[tuple[str, Site]] = []
    try:
        for _, table in read_tables(Path(path), {"value": []}, []):
            sites = _sites(table, crs)
            options = [
                [(str(name), site) for name, site in zip(ids, sites, strict=True) if site] for ids in _id_columns(table)
            ]
            options = options or [[("", site) for site in sites if site]]
            listed += options[int(np.argmax([len(match_sites(own, rows)) for own in options]))]
    except ValueError as error:
        raise ValueError(f"the sites cannot be read: {error}") from None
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
