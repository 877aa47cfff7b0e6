"""Choosing a database's cells."""

import numpy as np
import pandas as pd

from fastchan._arrays import Rows, Vector
from fastchan._checks import positive
from fastchan.maps.spatial.inputs import longer_side
from fastchan.maps.spatial.lattice import find_lattice
from fastchan.maps.spatial.regions import find_regions
from fastchan.maps.spatial.resolution import round_length, round_resolution, spacing
from fastchan.maps.spatial.squares import square_numbers
from fastchan.maps.survey.records import is_driven
from fastchan.maps.survey.survey import REGION_GAP_M

_FINEST_GPS_M = 2.0
_DRIVEN_M = 5.0  # whatever the survey's size, so that adding to it leaves its cells
_TOTAL_CELLS = 2_500_000  # over the sampled extents of all layers, which `Auto` fills slowly
_TOTAL_DRIVEN_CELLS = 16_000_000
_ROUTE_WIDTH_M = 400.0
_TYPICAL_TRANSMITTERS = 9  # the largest, whose median sets the size


def _affordable_m(xy: Vector, ids: Rows) -> float:
    """The finest cells on which a map for each id, along its routes, keeps to the budget."""
    squares = len(pd.unique(square_numbers(xy, _ROUTE_WIDTH_M) * (ids.max() + 1) + ids))
    return float(_ROUTE_WIDTH_M * (2 * squares / _TOTAL_DRIVEN_CELLS) ** 0.5)


def coarser_layers(records: pd.DataFrame, resolution: float) -> float | None:
    """The layers' resolution, if they are too many for the one that `choose_cells` gave."""
    if resolution < 2 * _DRIVEN_M or not is_driven(records):
        return None
    least = round_length(_affordable_m(records[["x", "y"]].to_numpy(), pd.factorize(records["cell_id"])[0]))
    return least if least > resolution else None


def choose_cells(records: pd.DataFrame, resolution: float | None, by_gps: bool) -> tuple[float, tuple[float, float]]:
    """The served map's resolution and origin. Samples on a lattice keep it; else cells suit a typical transmitter.

    Only the region with most records sets the size, so that distant surveys do not coarsen one another.
    """
    region, ids = records["region"].to_numpy(), pd.factorize(records["cell_id"], sort=True)[0]
    xy, is_main = records[["x", "y"]].to_numpy(), region == np.bincount(region).argmax()
    main, driven = xy if is_main.all() else xy[is_main], is_driven(records[["pass"]][is_main])
    lattice = None if driven else find_lattice(main, apart := spacing(main))
    if lattice is not None and resolution in (None, lattice.step):
        return lattice
    if resolution is None:
        if driven:
            typical = min(longer_side(main) / 100, _DRIVEN_M)
            # The layers' cost coarsens the served map only as far as loses a town nothing.
            affordable = max(_affordable_m(xy, 0 * ids), min(2 * _affordable_m(xy, ids), 2 * _DRIVEN_M))
        else:
            own_ids = ids[is_main]
            numbers = np.argsort(-np.bincount(own_ids), kind="stable")[:_TYPICAL_TRANSMITTERS]
            largest = (main[rows] for number in numbers if len(rows := np.flatnonzero(own_ids == number)))
            sizes = [round_resolution(own, spacing(own)) for own in largest if np.ptp(own, axis=0).any()]
            typical = min([float(np.median(sizes or [np.inf])), round_resolution(main, apart)])
            groups = records[["x", "y"]].groupby([find_regions(xy, max(REGION_GAP_M, 30 * apart)), ids])
            affordable = float((groups.max() - groups.min()).prod(axis=1).sum() / _TOTAL_CELLS) ** 0.5
        resolution = round_length(max(typical, by_gps * _FINEST_GPS_M, affordable))
    return positive("resolution", resolution), (0.0, 0.0)
