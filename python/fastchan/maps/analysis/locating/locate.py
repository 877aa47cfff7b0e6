"""The table of located sites."""

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastchan._blas import one_blas_thread
from fastchan._files import PathLike
from fastchan._progress import Bar
from fastchan.maps.analysis.areas import place_of
from fastchan.maps.analysis.locating.contradictions import contradictions
from fastchan.maps.analysis.locating.masts import Cell, Mast, cells_of, masts_of
from fastchan.maps.analysis.locating.posterior import estimate, rounded
from fastchan.maps.database.choosing import CellIds
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.logs.transmitters import ids_ending_in, is_unnamed
from fastchan.maps.sites.listing import match_sites, read_sites
from fastchan.maps.spatial.projection import north_deg
from fastchan.maps.spatial.sites import Site
from fastchan.maps.survey.records import heard_rows


def _place(xy: Any, crs: str | None, prefix: str = "") -> dict[str, float]:
    """Lat and lon, or else x and y."""
    return {prefix + name: value for name, value in list(place_of(xy, crs).items())[-2:]}


def _rows(mast: Mast, listed: Mapping[str, Site], crs: str | None) -> Iterator[dict[str, Any]]:
    found = estimate(mast)
    north, place = north_deg(found.xy, crs), _place(found.xy, crs)
    wrong = contradictions(mast, listed, found, north)
    for cell, azimuth, margin in zip(mast.members, found.azimuths_deg, found.margins_deg, strict=True):
        row = {"cell_id": cell.cell_id, "mast": mast.name, **place, "radius_m": rounded(found.radius_m)}
        row |= {"azimuth_deg": np.round(azimuth - north) % 360, "azimuth_margin_deg": np.ceil(margin)}
        row |= {"places": len(cell.rows), "places_elsewhere": len(cell.elsewhere)}
        if listed:
            site = listed.get(cell.cell_id)
            row |= _place(site[:2], crs, "listed_") if site else {f"listed_{name}": math.nan for name in place}
            row["listed_distance_m"] = round(math.dist(site[:2], found.xy), 1) if site else math.nan
            row["listed_azimuth_deg"] = site.azimuth_deg % 360 if site and site.azimuth_deg is not None else math.nan
            row["contradiction"], row["finding"] = wrong.get(cell.cell_id, ("", ""))
        yield row


def _chosen(
    database: ChannelDatabase,
    cells: Mapping[str, Cell],
    cell_ids: CellIds,
    technology: str | None,
    operator: str | None,
) -> set[str]:
    names = set(cells)
    if technology or operator:
        network = database.choose(None, technology, operator)[0].network
        names = {name for name in names if cells[name].ground.key.network == network}
    if cell_ids is None:
        return names
    found = {own: ids_ending_in(str(own), names) for own in ([cell_ids] if isinstance(cell_ids, str) else cell_ids)}
    if unknown := [own for own, full in found.items() if not full]:
        raise ValueError(
            f"the log has no transmitter {unknown[0]!r}; its ids are such as {', '.join(sorted(names)[:3])}"
        )
    return set().union(*found.values())


def locate_sites(
    database: ChannelDatabase,
    sites: PathLike | None = None,
    *,
    cell_ids: CellIds = None,
    technology: str | None = None,
    operator: str | None = None,
) -> pd.DataFrame:
    """Find each mast's position and each sector's azimuth from the levels, and check a list of sites against them.

    Cells share a position if their ids show one eNB or gNB, or the list puts them on one mast. The list has no other
    say in the positions and azimuths.

    Args:
        database: Of a log that names its transmitters, or that is of one beacon.
        sites: A file that lists the antennas; by default the database's own list, if it has one.
        cell_ids: Only these transmitters. An id may lack its leading technology and operator.
        technology: Only the network of this technology, such as "LTE". By default, all networks.
        operator: Only this operator's network, by name or by MCC and MNC.

    Returns:
        A row for each transmitter: `cell_id`, `mast`, `lat` and `lon` (or `x` and `y` in local metres), `radius_m`,
        `azimuth_deg` clockwise from north, and `azimuth_margin_deg`. The radius and the margin hold the truth with a
        chance of 90%. The azimuth is NaN where the antenna may be omnidirectional, or the log cannot show it. `places`
        counts the squares, of 20 m or less, in which it was heard, and `places_elsewhere` those left out as another
        transmitter's with the same id. With a list there are also `listed_lat` and `listed_lon` (or x and y),
        `listed_distance_m`, `listed_azimuth_deg`, `contradiction` ("position", "azimuth", "swapped" or "") and
        `finding`, which says it in a sentence.

    Raises:
        ValueError: The log holds no levels or no ids, or the list or a choice matches nothing.

    Examples:
        >>> x, y = np.mgrid[0:500:25, 0:500:25].reshape(2, -1)
        >>> level = -30 * np.log10(np.hypot(x - 310, y - 190))
        >>> table = pd.DataFrame({"x": x, "y": y, "value_db": level, "cell_id": "beacon"})
        >>> maps.locate_sites(maps.ChannelDatabase.build(maps.Log(table)))[["x", "y"]].round(-2)
               x      y
        0  300.0  200.0
    """
    if not isinstance(database, ChannelDatabase):
        raise ValueError(f"expected a database from maps.ChannelDatabase.build, not {type(database).__name__}")
    if name := database.recipe.scale.name:
        raise ValueError(f"sites are located from levels, and these records are of {name}")
    if not (cells := cells_of(database)):
        raise ValueError(
            "the log does not say which transmitter each row is from: name the column of ids with --cell-id"
        )
    if any(map(is_unnamed, cells)):
        warnings.warn("the log names no transmitter, so all its rows are taken to be from one", stacklevel=2)
    listed = {}
    if sites is not None or database.recipe.sites:
        heard = heard_rows(database.records)
        entries = database.recipe.sites if sites is None else read_sites(sites, database.crs, heard)
        listed = {name: entries[place][1] for name, place in match_sites(entries, heard).items()}
        if (names := {site.mast for _, site in entries}) == set(map(str, range(len(names)))):  # the list names none
            listed = {name: site._replace(mast="#" + site.mast) for name, site in listed.items()}
    chosen, rows = _chosen(database, cells, cell_ids, technology, operator), list[dict[str, Any]]()
    if not (masts := [own for own in masts_of(cells, listed) if chosen.intersection(own.cell_ids)]):
        raise ValueError("the choice leaves no transmitter that has an id")
    with Bar("Locating sites") as bar, one_blas_thread():
        for done, mast in enumerate(masts, 1):
            rows += (row for row in _rows(mast, listed, database.crs) if row["cell_id"] in chosen)
            bar(done / len(masts))
    return pd.DataFrame(rows).sort_values(["mast", "cell_id"], ignore_index=True)
