"""Heights from a raster file or a folder of tiles, in any CRS, on a grid in a survey's own."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.inputs import Box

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
FINEST_M, _MOST_CELLS_A_SIDE = 2.0, 4096
# What Copernicus, ASTER and ALOS ship beside their heights, and macOS beside any file.
_NOT_HEIGHTS = re.compile(r"(?i)^\.|_(edm|flm|hem|wbm|acm|num|msk|stk|ql\w*)\.tif$")
_VOIDS = (-32768, -32767, -9999, 32767, 65535)  # which files often fail to declare
_MOST_M = 12_000.0  # no height or depth on Earth is greater
_UNITS_M = {"^(m|met(er|re)s?)$": 1.0, "f(oo|ee)?t": 0.3048, "^(cm|centim)": 0.01, "^(dm|decim)": 0.1}
_LOCAL = "EPSG:3857"  # in local metres nothing is projected, so any one CRS will do for both sides


class Tile(NamedTuple):
    """The part of a file that lies in a box."""

    cell_m: float  # the longer side of a pixel
    path: Path
    window: Any
    center: tuple[float, float]  # of one pixel, in the survey's metres


def driver_of(path: Path) -> str | None:
    return next((driver for suffix, driver in DRIVERS.items() if path.name.lower().endswith(suffix)), None)


def transform_of(grid: Grid) -> Any:
    """For an array of `grid`'s shape whose first row is the northmost."""
    from rasterio import Affine

    west, _, _, north = grid.extent
    return Affine(grid.resolution, 0, west, 0, -grid.resolution, north)


def grid_over(box: Box, cell_m: float, center: tuple[float, float] = (0.0, 0.0)) -> Grid:
    """With cells of `cell_m`, or larger if they would be too many, of which one would lie at `center`."""
    cell_m = max(cell_m, FINEST_M, max(box.x_max - box.x_min, box.y_max - box.y_min) / _MOST_CELLS_A_SIDE)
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
            rasterio.open(path, driver=driver, OVERVIEW_LEVEL="NONE") as raster,  # an overview may be a VRT
        ):
            yield raster
    except rasterio.errors.RasterioError as error:
        hint = "; it must keep its name, such as N49E016.hgt, and its whole length" * (driver == "SRTMHGT")
        raise ValueError(f"{path} cannot be read as a raster: {error.__cause__ or error}{hint}") from None


def _matrix(raster: Any) -> NDArray[np.float64]:
    """From (column, row, 1) to (x, y, 1). The releases of `affine` disagree on how to write a product."""
    return np.reshape(tuple(raster.transform), (3, 3))


def _tile(path: Path, crs: str | None, box: Box) -> Tile | None:
    from rasterio.windows import Window

    from fastchan.maps.spatial.projection import transform

    with _opened(path) as raster:
        own, place, (height, width), bands = raster.crs, _matrix(raster), raster.shape, raster.count
    if crs is not None and own is None:
        raise ValueError(f"{path} does not say which CRS it is in; save it with one")
    if crs is None and own is not None and own.is_geographic:
        raise ValueError(f"{path} is in degrees and the log in local metres: name the log's CRS with --crs")
    if bands >= 3:
        raise ValueError(f"{path} has {bands} bands, so it looks like a picture: give a raster of heights")
    x, y = (part.ravel() for part in np.meshgrid(*np.linspace(box[:2], box[2:], 17).T))
    if crs is not None:
        x, y = transform(crs, own.to_wkt(), x, y)
        if own.is_geographic:  # to the same turn as the tile, which may lie across 180 degrees or count to 360
            middle = place[0] @ [width / 2, height / 2, 1]
            x = (x - middle + 180) % 360 + middle - 180
    if not (reached := np.isfinite(x + y)).any():
        return None
    pixels = np.linalg.solve(place[:2, :2], [x[reached], y[reached]] - place[:2, 2:])
    low, high = np.maximum(np.floor(pixels.min(axis=1)) - 2, 0), np.minimum(pixels.max(axis=1) + 3, (width, height))
    if ((size := np.floor(high - low)) <= 0).any():
        return None
    x, y = place[:2] @ (np.append(low + size // 2 + 0.5, 1) + np.eye(3, k=-1)).T
    if crs is not None:
        x, y = transform(own.to_wkt(), crs, x, y)
    cell_m = float(f"{np.hypot(x[1:] - x[0], y[1:] - y[0]).max():.3g}")
    return Tile(cell_m, path, Window(*low.astype(int).tolist(), *size.astype(int).tolist()), (x[0], y[0]))


def find_tiles(path: Path, crs: str | None, box: Box) -> list[Tile]:
    """Those that reach into `box`, the finest first. Only their headers are read."""
    paths = [path]
    if path.is_dir():
        paths = [own for own in path.rglob("*") if driver_of(own) and not _NOT_HEIGHTS.search(own.name)]
        if not paths:
            raise ValueError(f"{path} holds no raster of heights: none of its files ends in {', '.join(DRIVERS)}")
    if not (tiles := [tile for own in paths if (tile := _tile(own, crs, box))]):
        raise ValueError(f"{path} does not cover the survey")
    return sorted(tiles, key=lambda tile: tile[:2])


def _metres_per_unit(raster: Any) -> float | None:
    """As the band or its vertical CRS states it."""
    if unit := (raster.units[0] or "").strip().lower():
        if found := [factor for pattern, factor in _UNITS_M.items() if re.search(pattern, unit)]:
            return found[0]
        raise ValueError(f"{raster.name} holds {unit!r}, which is no unit of height: give metres or feet")
    if raster.crs and (vertical := re.search(r'VERT_CS.*?UNIT\["[^"]*",([\d.]+)', raster.crs.to_wkt())):
        return float(vertical[1])
    return None


def _heights(tile: Tile, cell_m: float) -> tuple[NDArray[np.float32], Any, Any, bool]:
    """In metres, with NaN for no data; their transform and CRS; and whether feet are a guess."""
    from rasterio import Affine

    window, step = tile.window, max(1, math.floor(cell_m / tile.cell_m))
    rows, columns = math.ceil(window.height / step), math.ceil(window.width / step)
    with _opened(tile.path) as raster:
        masked = not any(tile.path.with_name(tile.path.name + own).exists() for own in (".msk", ".MSK"))  # or a VRT
        stored = raster.read(1, window=window, out_shape=(rows, columns), masked=masked)
        unknown = np.ma.getmaskarray(stored) | np.isin(
            stored := np.ma.getdata(stored), (*_VOIDS, raster.nodata or -9999)
        )
        if is_guess := (factor := _metres_per_unit(raster)) is None:
            factor = raster.crs.linear_units_factor[1] if raster.crs and raster.crs.is_projected else 1.0
        with np.errstate(over="ignore", invalid="ignore"):
            heights = (stored.astype(np.float32) * raster.scales[0] + raster.offsets[0]) * factor
        heights[unknown | ~(abs(heights) < 100 * _MOST_M)] = np.nan
        if (abs(heights) > _MOST_M).any():
            raise ValueError(
                f"{tile.path} holds heights of {np.nanmax(abs(heights)):,.0f} m: state its unit or its nodata"
            )
        part = [[window.width / columns, 0, window.col_off], [0, window.height / rows, window.row_off], [0, 0, 1]]
        return heights, Affine(*(_matrix(raster) @ part).flat[:6]), raster.crs, is_guess and factor != 1


def read_tiles(
    tiles: list[Tile], crs: str | None, grid: Grid, resampling: str
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Heights [y, x] in metres, with NaN where there are none; and the cells that some tile lies over."""
    from rasterio.warp import Resampling, reproject

    heights, covered, guesses = np.full(grid.shape, np.nan, np.float32), np.zeros(grid.shape, np.uint8), []
    for tile in reversed(tiles):  # so that the finest is on top
        own, place, own_crs, is_guess = _heights(tile, grid.resolution)
        guesses += [tile.path] * is_guess
        how = {"src_transform": place, "src_crs": own_crs if crs else _LOCAL, "init_dest_nodata": False}
        how |= {"dst_transform": transform_of(grid), "dst_crs": crs or _LOCAL, "XSCALE": 1, "YSCALE": 1}
        if has_voids := np.isnan(own).any():
            reproject(np.ones(own.shape, np.uint8), covered, **how)
        reproject(own, heights, src_nodata=np.nan if has_voids else None, resampling=Resampling[resampling], **how)
    if guesses:
        warnings.warn(
            f"{guesses[0]} states no unit for its heights; they are taken as feet, as its positions are", stacklevel=2
        )
    return heights[::-1].copy(), (covered.view(bool) | ~np.isnan(heights))[::-1]
