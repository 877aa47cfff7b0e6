"""The ground's heights around a survey, with its voids, its sea and what the files leave out."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._files import PathLike
from fastchan.maps.sites.buildings import read_buildings
from fastchan.maps.sites.rasters import find_tiles, grid_over, read_tiles
from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.inputs import Box
from fastchan.maps.spatial.projection import unproject
from fastchan.maps.spatial.surface import Raster, Surface

_MARGIN_M = 300.0  # a map reaches this far beyond its samples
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


def _filled(heights: NDArray[np.float32], covered: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Voids are interpolated from their rims, and the ground beyond the files keeps the height of their edge."""
    from rasterio.fill import fillnodata
    from scipy import ndimage

    if (np.isnan(heights) & covered).any():
        heights = np.where(covered, fillnodata(heights.copy(), ~np.isnan(heights), max(heights.shape)), np.nan)
    return heights[
        tuple(ndimage.distance_transform_edt(np.isnan(heights), return_distances=False, return_indices=True))
    ]


def read_terrain(path: Path, crs: str | None, box: Box, resolution_m: float, sites: ArrayLike) -> Raster:
    tiles = find_tiles(path, crs, wider := _widened(box))
    grid = grid_over(wider, max(tiles[0].cell_m, resolution_m), tiles[0].center)
    heights, covered = read_tiles(find_tiles(path, crs, _box_of(grid)), crs, grid, "bilinear")
    # The margin is a courtesy, so what it lacks is not worth a note.
    asked = np.ix_(
        *(
            abs(own - own.clip(low, high)) <= grid.resolution / 2
            for own, low, high in zip((grid.y, grid.x), box[1::-1], box[:1:-1], strict=True)
        )
    )
    if np.isnan(heights[asked]).all():
        raise ValueError(f"{path} does not cover the survey")
    notes = []
    if (floor := _sea_floor(heights, grid, crs)).any():
        heights[floor] = 0
        notes += [f"{_share(floor[asked])} lies below the sea, and is taken at its surface"] * bool(floor[asked].any())
    if (gaps := np.isnan(heights) & covered).any():
        heights[sea := _open_sea(heights, gaps)] = 0
        for cells, cure in (sea, "is taken as sea"), (gaps & ~sea, "is filled in from around it"):
            notes += [f"{_share(cells[asked])} has no heights, and {cure}"] * bool(cells[asked].any())
    if not covered[asked].all():
        off = int((~covered.ravel()[grid.locate(np.reshape(sites, (-1, 2)))]).sum())
        with_sites = f", with {off} of the sites," * bool(off)
        notes += [f"{_share(~covered[asked])}{with_sites} lies off it, and is taken as level with its nearest edge"]
    for note in notes:
        warnings.warn(f"{path.name}: {note}", stacklevel=2)
    return Raster(_filled(heights, covered) if np.isnan(heights).any() else heights, grid)


def _share(cells: NDArray[np.bool_]) -> str:
    return f"{cells.mean():.0%} of the area" if cells.mean() >= 0.01 else "under 1% of the area"


def _box_of(grid: Grid) -> Box:
    west, east, south, north = grid.extent
    return Box(west, south, east, north)


def _widened(box: Box) -> Box:
    return Box(*np.add(box, _MARGIN_M * np.array([-1, -1, 1, 1])).tolist())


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
        None if buildings is None else read_buildings(_local(buildings), crs, _widened(box)),
    )


def _local(path: PathLike) -> Path:
    return Path(path).resolve(strict=True)  # GDAL would fetch a URL
