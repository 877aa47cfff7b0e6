"""Where a drop's sites stand (TR 38.901 7.2). A place on the ground is the complex number x + jy, in metres."""

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.complex128]

HEXAGONAL_SITES, OFFICE_SITES = (1, 7, 19), (1, 12)
SECTOR_BEARINGS_DEG = (30.0, 150.0, 270.0)
OFFICE_M = 120 + 50j
_SIXTHS = np.exp(2j * np.pi * np.arange(6) / 6)


def standard_sites(count: int, spacing_m: float) -> tuple[Places, Places]:
    """The sites, and the shifts at which the layout repeats so that it has no edge; the first of those is 0."""
    if count == OFFICE_SITES[-1]:
        return spacing_m * np.add.outer([-0.5j, 0.5j], np.arange(6) - 2.5).ravel(), np.zeros(1, complex)
    sites = np.concatenate([[0], _SIXTHS, 2 * _SIXTHS, (1 + _SIXTHS[1]) * _SIXTHS])[:count]
    rings = HEXAGONAL_SITES.index(count)
    shifts = (rings + 1 + rings * _SIXTHS[1]) * _SIXTHS if rings else []
    return spacing_m * sites, spacing_m * np.append(0j, shifts)


def in_sector(along: NDArray[np.float64], out: NDArray[np.float64], spacing_m: float, least_m: float) -> Places:
    """Places all over the third of a site's hexagon that faces +x, from two uniform numbers each.

    The first chooses a point of the rim, and the second how far out towards it, by area, from `least_m` on.
    """
    side = 2 * along - 1
    rim = (1 - abs(side) / 2 + 0.75**0.5 * 1j * side) * (spacing_m / 3**0.5)
    hole = (least_m / abs(rim)) ** 2
    return rim * np.sqrt(hole + (1 - hole) * out)
