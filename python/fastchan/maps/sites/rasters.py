"""Heights from a raster file or a folder of tiles, in any CRS, on a grid in a survey's own."""

from __future__ import annotations

import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.inputs import Box
from fastchan.maps.spatial.projection import transform

# Each is opened by its own driver alone: others, such as VRT's, would fetch what a file names.
DRIVERS = {
    ".tif": "GTiff",
    ".tiff": "GTiff",
    ".hgt": "SRTMHGT",
    ".hgt.zip": "SRTMHGT",
    ".asc": "AAIGrid",
    ".img": "HFA",
    ".jp2": "JP2OpenJPEG",
}
_FINEST_M, _MOST_CELLS_A_SIDE = 2.0, 4096
# What Copernicus, ASTER and ALOS ship beside their heights, and macOS beside any file.
_NOT_HEIGHTS = re.compile(r"(?i)^\.|_(edm|flm|hem|wbm|acm|num|msk|stk|ql\w*)\.tif$")
_VOIDS = (-32768, -32767, -9999, 9999, 32767, 65535)  # which files often fail to declare
_MOST_NUMBER = 1e8  # and so are the ends of wider types
_UNITS_M = {r"^(m\b|met[er])": 1.0, r"f(oo|ee)?t": 0.3048, r"^(cm|centim)": 0.01, r"^(dm|decim)": 0.1}
_LOCAL = "EPSG:3857"  # in local metres nothing is projected, so any one CRS will do for both sides


class Tile(NamedTuple):
    """The part of a file that lies in a box, and what its header says."""

    cell_m: float  # the longer side of a pixel
    path: Path
    window: tuple[int, int, int, int]  # the first column and row, and how many of each
    center: tuple[float, float]  # of one pixel, in the survey's metres
    crs: Any
    place: NDArray[np.float64]  # from (column, row, 1) to (x, y, 1) in its CRS
    nodata: float | None
    scale: float  # with `offset_m`, from its numbers to metres
    offset_m: float
    doubt: str  # about its unit


def driver_of(path: Path) -> str | None:
    return next((driver for suffix, driver in DRIVERS.items() if path.name.lower().endswith(suffix)), None)


def transform_of(grid: Grid) -> Any:
    """For an array of `grid`'s shape whose first row is the northmost."""
    from rasterio import Affine

    west, _, _, north = grid.extent
    return Affine(grid.resolution, 0, west, 0, -grid.resolution, north)


def least_cell_m(box: Box) -> float:
    return max(_FINEST_M, max(box.x_max - box.x_min, box.y_max - box.y_min) / _MOST_CELLS_A_SIDE)


def grid_over(box: Box, cell_m: float, center: tuple[float, float] = (0.0, 0.0)) -> Grid:
    """Of cells in line with one at `center`, so that a file in the survey's own CRS is not blurred."""
    low, high = (np.reshape(box, (2, 2)) - center) / cell_m
    columns, rows = (np.ceil(high) - np.floor(low) + 1).astype(int).tolist()
    x_min, y_min = (center + cell_m * np.floor(low)).tolist()
    return Grid(x_min, y_min, cell_m, (rows, columns))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import rasterio

    if (driver := driver_of(path)) is None:
        raise ValueError(f"{path} is not a raster of heights: give one of {', '.join(DRIVERS)}, or a folder of them")
    try:
        with (
            warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
            rasterio.open(path, driver=driver, OVERVIEW_LEVEL="NONE") as raster,  # an overview may be any file or URL
        ):
            yield raster
    except (rasterio.errors.RasterioError, OSError) as error:
        hint = "; it must keep its name, such as N49E016.hgt, and its whole length" * (driver == "SRTMHGT")
        raise ValueError(f"{path} cannot be read as a raster: {error.__cause__ or error}{hint}") from None


def _unit(raster: Any) -> tuple[float, str]:
    """In metres, by the band, the vertical CRS or else the horizontal one; and any doubt about it."""
    unit, crs = (raster.units[0] or "").strip().lower(), raster.crs
    if found := [factor for pattern, factor in _UNITS_M.items() if re.search(pattern, unit)]:
        return found[0], ""
    if crs and (vertical := re.search(r'VERT_CS.*?UNIT\["[^"]*",([\d.]+)', crs.to_wkt())):
        return float(vertical[1]), ""
    if crs and crs.is_projected and crs.linear_units_factor[1] != 1:
        name, factor = crs.linear_units_factor
        return factor, f"its heights have no unit, and are taken in that of its positions ({name})"
    return 1.0, f"its unit {unit!r} is not one of length, and is taken as metres" * bool(unit)


def _tile(raster: Any, path: Path, crs: str | None, box: Box) -> Tile | None:
    # A matrix, since the releases of `affine` disagree on how to write a product.
    own, place, shape = raster.crs, np.reshape(tuple(raster.transform), (3, 3)), raster.shape[::-1]
    if crs is not None and not (own and (own.is_geographic or own.is_projected)):
        raise ValueError(f"{path} does not say which CRS it is in; save it with one")
    if crs is None and own and own.is_geographic:
        raise ValueError(f"{path} is in degrees and the log in local metres: name the log's CRS with --crs")
    if raster.colorinterp[0].name == "red" and raster.dtypes[0] == "uint8":
        raise ValueError(f"{path} is a picture in colour: give a raster of heights")
    x, y = (part.ravel() for part in np.meshgrid(*np.linspace(box[:2], box[2:], 17).T))
    if crs is not None:
        x, y = transform(crs, wkt := own.to_wkt(), x, y)
    if not (reached := np.isfinite(x) & np.isfinite(y)).any():
        return None
    x, y = x[reached], y[reached]
    if own and own.is_geographic:  # the box may lie across 180 degrees, and the tile may count to 360
        x = np.unwrap(x, period=360)
        place[0, 2] += 360 * np.round((x[0] - place[0] @ [shape[0] / 2, shape[1] / 2, 1]) / 360)
    pixels = np.linalg.solve(place[:2, :2], [x, y] - place[:2, 2:])
    low, high = np.floor([pixels.min(axis=1) - 2, pixels.max(axis=1) + 3]).clip(0, shape).astype(int)
    if not (high - low).all():
        return None
    x, y = place[:2] @ (np.append((low + high) // 2 + 0.5, 1) + np.eye(3, k=-1)).T  # a pixel and two beside it
    if crs is not None:
        x, y = transform(wkt, crs, x, y)
    if not np.isfinite(cell_m := float(f"{np.hypot(x[1:] - x[0], y[1:] - y[0]).max():.3g}")):
        return None
    window, (unit_m, doubt) = (*low.tolist(), *(high - low).tolist()), _unit(raster)
    numbers = raster.nodata, raster.scales[0] * unit_m, raster.offsets[0] * unit_m
    return Tile(cell_m, path, window, (x[0], y[0]), own, place, *numbers, doubt)


def find_tiles(path: Path, crs: str | None, box: Box) -> list[Tile]:
    """Those that reach into `box`, the finest first. Only their headers are read."""
    import rasterio

    paths, tiles = [path], list[Tile]()
    if path.is_dir():
        paths = [
            own for own in path.rglob("*") if driver_of(own) and own.is_file() and not _NOT_HEIGHTS.search(own.name)
        ]
        if not paths:
            raise ValueError(f"{path} holds no raster of heights: none of its files ends in {', '.join(DRIVERS)}")
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"):  # or each tile would list the whole folder
        for own in paths:
            with _opened(own) as raster:
                tiles += filter(None, [_tile(raster, own, crs, box)])
    if not tiles:
        raise ValueError(f"{path} does not cover the survey")
    return sorted(tiles, key=lambda tile: tile[:2])


def _heights(tile: Tile, shape: tuple[int, int]) -> NDArray[np.float32]:
    """In metres, with NaN for no data, thinned to `shape`."""
    from rasterio.windows import Window

    with _opened(tile.path) as raster:
        stored = raster.read(1, window=Window(*tile.window), out_shape=shape, masked=True)
    with np.errstate(over="ignore", invalid="ignore"):
        numbers = stored.data.astype(np.float32)
        unknown = np.ma.getmaskarray(stored) | ~(abs(numbers) < _MOST_NUMBER)
        for void in np.array([*_VOIDS, tile.nodata], np.float32):
            unknown |= numbers == void
    numbers[unknown] = np.nan
    return numbers * tile.scale + tile.offset_m


def _lattice(tile: Tile) -> tuple[Any, ...]:
    """Equal for tiles whose pixels are in line."""
    phase = np.linalg.solve(tile.place[:2, :2], tile.place[:2, 2]).round(2) % 1
    return tile.crs and tile.crs.to_wkt(), *(f"{own:.8g}" for own in tile.place[:2, :2].flat), *phase.round(2)


def _mosaic(tiles: list[Tile], cell_m: float) -> tuple[NDArray[np.float32], NDArray[np.uint8], Any]:
    """Tiles of one lattice as one array, so that they have no seams, with no more pixels than cells of `cell_m` need.

    Also which of its pixels a tile lies over, and its transform.
    """
    from rasterio import Affine

    first = tiles[0]
    starts = np.linalg.solve(first.place, np.transpose([own.place @ [*own.window[:2], 1] for own in tiles]))[
        :2
    ].T.round()
    ends, low = starts + np.array([own.window[2:] for own in tiles]), starts.min(axis=0)
    size = np.ceil((span := ends.max(axis=0) - low) / max(1, math.floor(cell_m / first.cell_m))).astype(int)
    heights, covered, step = np.full(size[::-1], np.nan, np.float32), np.zeros(size[::-1], np.uint8), span / size
    for tile, start, end in zip(tiles, *((np.array([starts, ends]) - low) / step).round().astype(int), strict=True):
        if (part := heights[where := np.s_[start[1] : end[1], start[0] : end[0]]]).size:
            np.copyto(part, _heights(tile, part.shape), where=np.isnan(part))
            covered[where] = 1
    return heights, covered, Affine(*(first.place @ [[step[0], 0, low[0]], [0, step[1], low[1]], [0, 0, 1]]).flat[:6])


def read_tiles(
    tiles: list[Tile], crs: str | None, grid: Grid, resampling: str
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Heights [y, x] in metres, with NaN where there are none; and the cells that some tile lies over."""
    import rasterio
    from rasterio.warp import Resampling, reproject

    for tile in [tile for tile in tiles if tile.doubt][:1]:
        warnings.warn(f"{tile.path.name}: {tile.doubt}", stacklevel=2)
    heights, covered = np.full(grid.shape, np.nan, np.float32), np.zeros(grid.shape, np.uint8)
    groups = defaultdict(list)
    for tile in tiles:
        groups[_lattice(tile)].append(tile)
    # The scales keep GDAL from smoothing the ridges away where the grid is coarser than the file.
    onto = {"dst_transform": transform_of(grid), "dst_crs": crs or _LOCAL, "XSCALE": 1, "YSCALE": 1}
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"):  # a mask beside a file may be a VRT
        for group in reversed(groups.values()):  # so that the finest is on top
            own, own_covered, place = _mosaic(group, grid.resolution)
            how = onto | {"src_transform": place, "src_crs": group[0].crs if crs else _LOCAL, "init_dest_nodata": False}
            if np.isnan(own).any():
                reproject(own_covered, covered, src_nodata=0, **how)
                how["src_nodata"] = np.nan
            reproject(own, heights, resampling=Resampling[resampling], **how)
    return heights[::-1].copy(), (covered.view(bool) | ~np.isnan(heights))[::-1]
