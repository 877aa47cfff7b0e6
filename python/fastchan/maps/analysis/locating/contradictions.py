"""The entries of a list of sites that a log contradicts."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastchan.maps.analysis.locating.masts import Cell, Mast
from fastchan.maps.analysis.locating.posterior import Estimate, estimate, rounded, turn_deg
from fastchan.maps.spatial.sites import Site

_RADII, _MARGINS = 2.0, 2.0  # a list has hundreds of entries, so an error at the edge of the 90% range is no finding
_LEAST_DEG = 30.0  # streets can turn a beam this far
_WINDS = ("north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west")


class Contradiction(NamedTuple):
    kind: str  # "position", "azimuth" or "swapped"
    sentence: str


def _is_another(cell: Cell, site: Site) -> bool:
    """Whether the entry is for the other transmitter that has this cell's id."""
    here, there = (np.hypot(*(cell.ground.samples[rows, :2] - site[:2]).T) for rows in (cell.rows, cell.elsewhere))
    return bool(there.min(initial=np.inf) < here.min())


def _wrong_azimuths(
    mast: Mast, sites: Mapping[str, Site], found: Estimate, north_deg: float
) -> dict[str, Contradiction]:
    names, wrong = mast.cell_ids, {}
    listed = np.array([sites[name].azimuth_deg if name in sites else None for name in names], float)
    azimuths = found.azimuths_deg - north_deg
    errors = np.abs(turn_deg(azimuths[:, None] - listed))  # [cell, entry]
    limits = np.maximum(_MARGINS * found.margins_deg, _LEAST_DEG)
    is_off = np.diag(errors) > limits
    for cell in np.flatnonzero(is_off):
        sentence = (
            f"{names[cell]} points to {round(azimuths[cell]) % 360}° ± {found.margins_deg[cell]:.0f}°, "
            f"not to the listed {listed[cell] % 360:.0f}°"
        )
        # The other sector must be astray too, and not in the way of this one.
        is_astray = (np.diag(errors) > limits / _MARGINS) & (np.abs(turn_deg(azimuths - azimuths[cell])) > _LEAST_DEG)
        if not len(others := np.flatnonzero(is_astray & (errors[cell] < limits[cell]))):
            wrong[names[cell]] = Contradiction("azimuth", sentence + ".")
            continue
        other = others[errors[others, cell].argmin()]
        sentence += f". That is where {names[other]} should point, which points to {round(azimuths[other]) % 360}°"
        wrong[names[cell]] = Contradiction("swapped", sentence + ": the sectors look swapped.")
    return wrong


def contradictions(
    mast: Mast, listed: Mapping[str, Site], found: Estimate, north_deg: float
) -> dict[str, Contradiction]:
    """By `cell_id`. `north_deg` is the bearing of true north, from the y axis."""
    entries = ((cell, listed.get(cell.cell_id)) for cell in mast.members)
    sites = {cell.cell_id: site for cell, site in entries if site and not _is_another(cell, site)}
    if not sites:
        return {}
    place = np.mean([site[:2] for site in sites.values()], axis=0)
    if (distance_m := math.dist(found.xy, place)) > _RADII * found.radius_m:
        wind = _WINDS[round((math.degrees(math.atan2(*(found.xy - place))) - north_deg) / 45) % 8]
        sentence = (
            f"The log puts {', '.join(sites)} about {rounded(distance_m):,g} m {wind} of the listed position, "
            f"to within {rounded(found.radius_m):,g} m."
        )
        return dict.fromkeys(sites, Contradiction("position", sentence))
    if all(site.azimuth_deg is None for site in sites.values()):
        return {}
    # Azimuths are far surer once the position is given.
    return _wrong_azimuths(mast, sites, estimate(mast, place), north_deg)
