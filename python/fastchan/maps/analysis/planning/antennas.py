"""The antennas of a plan, and which of two lists' are one antenna."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fastchan._arrays import Vector
from fastchan._files import PathLike
from fastchan.maps.analysis.areas import place_of
from fastchan.maps.sites.listing import MAST_M, Entry, masts_of, read_entries, same_ids
from fastchan.maps.spatial.sites import Site

Sites: TypeAlias = PathLike | pd.DataFrame

PROPERTIES = ("height_m", "azimuth_deg", "tilt_deg", "frequency_mhz", "eirp_dbm")
MOST_ANTENNAS = 5000
_EIRP_DBM = (-40, 100)
_SAME_PLACE_M = 0.2  # six decimals of a degree
_BARRED = 1e12


def read_antennas(
    sites: Sites, crs: str | None, rows: pd.DataFrame | None = None, choose_crs: bool = False
) -> tuple[list[Entry], str | None]:
    """As `read_entries`, also from a table, and checked for planning."""
    if isinstance(sites, pd.DataFrame):
        with tempfile.TemporaryDirectory() as folder:
            sites.to_csv(path := Path(folder, "sites.csv"), index=False)
            return read_antennas(path, crs, rows, choose_crs)
    entries, crs = read_entries(sites, crs, rows, choose_crs)
    if not 0 < len(entries) <= MOST_ANTENNAS:
        raise ValueError(f"{sites} has {len(entries):,} sites with a position; a plan takes 1 to {MOST_ANTENNAS:,}")
    for name, (_, site, _) in zip(names_of(entries), entries, strict=True):
        if site.eirp_dbm is not None and not _EIRP_DBM[0] <= site.eirp_dbm <= _EIRP_DBM[1]:
            raise ValueError(
                f"site {name} has an EIRP of {site.eirp_dbm:.0f} dBm, which is not from {_EIRP_DBM[0]} to "
                f"{_EIRP_DBM[1]}: head a column of watts as 'Power (W)', and leave out a site that is off"
            )
    return entries, crs


def names_of(entries: Sequence[Entry]) -> list[str]:
    return [entry.name or f"#{row}" for row, entry in enumerate(entries, 1)]


def positions_of(entries: Sequence[Entry]) -> Vector:
    return np.reshape([entry.site[:2] for entry in entries], (-1, 2))


def mast_numbers(entries: Sequence[Entry], crs: str | None) -> list[int]:
    """From west to east, so that the order of a list's rows changes nothing."""
    xy = positions_of(entries)
    masts, order = masts_of(xy, crs), np.lexsort(xy.T[::-1])
    masts[order] = pd.factorize(masts[order])[0]
    return masts.tolist()


def distance_m(first: Site, second: Site) -> float:
    return float(np.hypot(first.x - second.x, first.y - second.y))


def differences(old: Site, new: Site) -> list[str]:
    """In words; none for an antenna that is as it was."""
    found = [f"moved {moved_m:,.0f} m"] if (moved_m := distance_m(old, new)) > _SAME_PLACE_M else []
    for field in PROPERTIES:
        ends = [getattr(site, field) for site in (old, new)]
        if len(set(texts := ["none" if own is None else f"{round(own, 2):g}" for own in ends])) > 1:
            found.append(f"{field} {' to '.join(texts)}")
    return found


def _unlikeness(old: Entry, new: Entry) -> float:
    turn = abs(((old.site.azimuth_deg or 0) - (new.site.azimuth_deg or 0) + 180) % 360 - 180)
    return distance_m(old.site, new.site) + turn + len(differences(old.site, new.site))


def pair(old: Sequence[Entry], new: Sequence[Entry]) -> dict[int, int]:
    """For each of `new` that was among `old`, its place there: that with its id, or else the likest on its mast."""
    from scipy import optimize, spatial

    if not (old and new):
        return {}
    same_id = same_ids([own.name for own in new], [own.name for own in old])
    costs = np.full(same_id.shape, _BARRED)
    for row, column in np.argwhere(same_id | (spatial.distance.cdist(*map(positions_of, (new, old))) <= MAST_M)):
        costs[row, column] = _unlikeness(old[column], new[row]) + (0 if same_id[row, column] else _BARRED**0.75)
    pairs = zip(*optimize.linear_sum_assignment(costs), strict=True)
    return {int(row): int(column) for row, column in pairs if costs[row, column] < _BARRED}


def table_of(entries: Sequence[Entry], crs: str | None) -> pd.DataFrame:
    """A list that can be read again."""
    rows: list[dict[str, Any]] = [
        {"cell_id": name}
        | dict(list(place_of(site[:2], crs).items())[-2:])
        | {field: getattr(site, field) for field in PROPERTIES}
        for name, (_, site, _) in zip(names_of(entries), entries, strict=True)
    ]
    return pd.DataFrame(rows).astype(dict.fromkeys(PROPERTIES, float))
