"""Choosing a database's cells."""

import numpy as np
import pandas as pd

from fastchan._checks import positive
from fastchan.maps.database.records import is_driven
from fastchan.maps.spatial.lattice import find_lattice
from fastchan.maps.spatial.regions import find_regions
from fastchan.maps.spatial.resolution import round_length, round_resolution, spacing
from fastchan.maps.spatial.squares import square_numbers

_FINEST_GPS_M = 2.0
_COARSEST_DRIVEN_M = 10.0  # the level changes by a dB or so over this
_TOTAL_CELLS = 2_500_000  # over the sampled extents of all layers, which `Auto` fills slowly
_TOTAL_DRIVEN_CELLS = 16_000_000
_ROUTE_WIDTH_M = 400.0
_TYPICAL_TRANSMITTERS = 9  # the largest, whose median sets the size


def choose_cells(records: pd.DataFrame, resolution: float | None, by_gps: bool) -> tuple[float, tuple[float, float]]:
    """The resolution and the origin. Samples on a lattice keep it; otherwise cells suit a typical transmitter.

    Only the widest region sets the size, so that distant surveys do not coarsen one another.
    """
    xy, driven = records[["x", "y"]].to_numpy(), is_driven(records)
    apart = spacing(xy)
    region = find_regions(xy, apart)
    ids, widest = pd.factorize(records["cell_id"], sort=True)[0], xy[region == 0] if region.any() else xy
    lattice = None if driven else find_lattice(widest, apart)
    if lattice is not None and resolution in (None, lattice.step):
        return lattice
    if resolution is None:
        own_ids = ids[region == 0]
        numbers = np.argsort(-np.bincount(own_ids), kind="stable")[:_TYPICAL_TRANSMITTERS]
        largest = (widest[rows] for number in numbers if len(rows := np.flatnonzero(own_ids == number)))
        sizes = [round_resolution(own, spacing(own)) for own in largest if np.ptp(own, axis=0).any()]
        typical = min([float(np.median(sizes or [np.inf])), round_resolution(widest, apart)])
        if driven:
            typical = min(typical, _COARSEST_DRIVEN_M)
            squares = len(pd.unique(square_numbers(xy, _ROUTE_WIDTH_M) * (ids.max() + 1) + ids))
            affordable = _ROUTE_WIDTH_M * (2 * squares / _TOTAL_DRIVEN_CELLS) ** 0.5
        else:
            groups = records[["x", "y"]].groupby(region * (ids.max() + 1) + ids)
            affordable = float((groups.max() - groups.min()).prod(axis=1).sum() / _TOTAL_CELLS) ** 0.5
        resolution = round_length(max(typical, by_gps * _FINEST_GPS_M, affordable))
    return positive("resolution", resolution), (0.0, 0.0)
