"""The ground's heights around a survey, with its voids, its sea and what the files leave out."""

from __future__ import annotations

import re
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._files import PathLike
from fastchan.maps.sites.buildings import read_buildings
from fastchan.maps.sites.rasters import find_tiles, grid_over, least_cell_m, read_tiles
from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.inputs import Box
from fastchan.maps.spatial.projection import unproject
from fastchan.maps.spatial.surface import Raster, Surface

_MARGIN_M = 300.0  # a map reaches this far beyond its samples
_DEEPEST_M, _HIGHEST_M = -11_100.0, 8_900.0
_SHORE_M, _SHORE_SHARE = 5.0, 0.1  # a gap is the sea if this share of its rim is so low
_POLDER_M = -10.0  # land is no lower, but for these basins (south, north, west, east, in degrees):
_BASINS = {
    "Jordan Rift": (30.3, 33.2, 35.1, 35.8),
    "Caspian": (36.4, 50.5, 44.5, 58.5),
    "Qattara and Faiyum": (28.5, 30.6, 24.0, 31.2),
    "Chotts": (33.5, 34.7, 5.7, 8.5),
    "Danakil": (12.8, 14.7, 39.8, 41.1),
    "Assal": (11.5, 11.8, 42.2, 42.5),
    "Turpan": (42.3, 43.1, 88.3, 90.1),
    "Death Valley": (35.8, 36.8, -117.3, -116.5),
    "Salton": (32.4, 33.9, -116.4, -115.1),
    "Enriquillo": (18.2, 18.7, -72.0, -71.3),
    "Lake Eyre": (-29.6, -27.7, 136.6, 138.1),
}


def _in_basin(grid: Grid, crs: str, cells: NDArray[np.int_]) -> NDArray[np.bool_]:
    lat, lon = unproject(np.column_stack([grid.x[cells[:, 1]], grid.y[cells[:, 0]]]), crs)
    south, north, west, east = np.array(list(_BASINS.values())).T[..., None]
    return ((south <= lat) & (lat <= north) & (west <= lon) & (lon <= east)).any(axis=0)


def _sea_floor(heights: NDArray[np.float32], grid: Grid, crs: str | None) -> NDArray[np.bool_]:
    """The hollows that go deeper than land does there."""
    if crs is None or not (deep := heights < _POLDER_M).any():
        return np.zeros(grid.shape, bool)
    from scipy import ndimage

    hollows = ndimage.label(heights < 0)[0]
    names, first = np.unique(hollows[deep], return_index=True)
    return np.isin(hollows, names[~_in_basin(grid, crs, np.argwhere(deep)[first])])


def _open_sea(heights: NDArray[np.float32], gaps: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Those of the `gaps` whose rim comes down to the sea's level."""
    from scipy import ndimage

    names, count = ndimage.label(gaps)
    beside, known = ndimage.maximum_filter(names, 3), ~np.isnan(heights)
    rims, shores = (np.bincount(beside[own], minlength=count + 1) for own in (known, abs(heights) <= _SHORE_M))
    return gaps & (shores > _SHORE_SHARE * rims)[names]


def _filled(heights: NDArray[np.float32]) -> NDArray[np.float32]:
    """From the next known cell in each of four directions, by inverse distance.

    That carries a slope across a void, and an edge's height outwards.
    """
    while np.isnan(heights).any():  # twice, for the corners
        sums, weights = np.zeros((2, *heights.shape), np.float32)
        for own, own_sums, own_weights in (heights, sums, weights), (heights.T, sums.T, weights.T):
            rows = np.pad(own, [(0, 0), (1, 1)], constant_values=np.inf).ravel()  # which ends each row
            gaps, (before, last) = np.isnan(own), np.flatnonzero(np.diff(np.isnan(rows))).reshape(-1, 2).T
            places, lengths = np.flatnonzero(np.isnan(rows)), last - before
            near = [
                np.isfinite(rows[end]).repeat(lengths) / abs(places - end.repeat(lengths)) for end in (before, last + 1)
            ]
            sides = [np.nan_to_num(rows[end], posinf=0).repeat(lengths) for end in (before, last + 1)]
            own_sums[gaps] += near[0] * sides[0] + near[1] * sides[1]
            own_weights[gaps] += near[0] + near[1]
        np.divide(sums, weights, out=heights, where=weights > 0)
    return heights


def _mended(
    heights: NDArray[np.float32], covered: NDArray[np.bool_], grid: Grid, crs: str | None
) -> tuple[NDArray[np.float32], dict[str, NDArray[np.bool_]]]:
    """With a height in every cell; and the cells that were changed, by what to say of them."""
    heights[floor := _sea_floor(heights, grid, crs)] = 0
    changes = {"lies below the sea, and is taken at its surface": floor}
    if (gaps := np.isnan(heights) & covered).any():
        heights[sea := _open_sea(heights, gaps)] = 0
        changes["has no heights, and is taken as sea"] = sea
        changes["has no heights, and is filled in from around it"] = gaps & ~sea
    return _filled(heights), changes


def read_terrain(path: Path, crs: str | None, box: Box, resolution_m: float, sites: ArrayLike) -> Raster:
    least_m = max(resolution_m, least_cell_m(wider := _widened(box, _MARGIN_M)))
    tiles = find_tiles(path, crs, _widened(wider, 2 * least_m))
    grid = grid_over(wider, max(tiles[0].cell_m, least_m), tiles[0].center)
    heights, covered = read_tiles(tiles, crs, grid, "bilinear")
    # What only the margin lacks is not worth a note.
    rows, columns = np.divmod(grid.locate(np.reshape(box, (2, 2))), grid.shape[1])
    asked = slice(rows[0], rows[1] + 1), slice(columns[0], columns[1] + 1)
    if np.isnan(heights[asked]).all():
        raise ValueError(f"{path} does not cover the survey")
    if (odd := (heights < _DEEPEST_M) | (heights > _HIGHEST_M)).any():
        raise ValueError(
            f"{path} holds a height of {heights[odd][0]:,.0f} m, which no ground has: "
            "state its unit or its value for no data, as with gdal_edit -units ft or -a_nodata"
        )
    heights, changes = _mended(heights, covered, grid, crs)
    sites_off = np.count_nonzero(~covered.ravel()[grid.locate(np.reshape(sites, (-1, 2)))])
    with_sites = f", with {sites_off} of the sites" * bool(sites_off)
    changes[f"lies off it{with_sites}, and is taken as level with its edge"] = ~covered
    for what, cells in changes.items():
        if share := cells[asked].mean():
            amount = f"{share:.0%}" if share >= 0.01 else "under 1%"
            warnings.warn(f"{path.name}: {amount} of the area {what}", stacklevel=2)
    return Raster(heights, grid)


def _widened(box: Box, margin_m: float) -> Box:
    return Box(*np.add(box, margin_m * np.array([-1, -1, 1, 1])).tolist())


def read_surface(
    terrain: PathLike | None,
    buildings: PathLike | None,
    crs: str | None,
    box: Box,
    *,
    resolution_m: float = 0.0,
    sites: ArrayLike = (),
) -> Surface:
    """Over `box`, which holds every path. What the terrain lacks there is filled in, with a warning.

    The terrain keeps its own cells, or those of `resolution_m` if they are larger. Those of `sites` [n, 2] that lie
    off it are counted in the warning.
    """
    return Surface(
        None if terrain is None else read_terrain(_local(terrain), crs, box, resolution_m, sites),
        None if buildings is None else read_buildings(_local(buildings), crs, _widened(box, _MARGIN_M)),
    )


def _local(path: PathLike) -> Path:
    if not Path(path).exists():  # GDAL would fetch a URL
        hint = "; fastchan downloads nothing, so save the heights first" * bool(re.match(r"\w\w+:/|/vsi", str(path)))
        raise FileNotFoundError(f"there is no file or folder {path}{hint}")
    return Path(path).resolve()
