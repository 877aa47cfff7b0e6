"""A map as many GeoTIFFs, and the virtual raster that a GIS opens them by."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import pandas as pd

from fastchan.maps.analysis.classes import Classes
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.analysis.sheet import Band
from fastchan.maps.database.tile_folder import file_name
from fastchan.maps.database.tile_map import LEVEL, SERVICE, SPREAD
from fastchan.maps.database.tiles import SIDE, Cells, Planes, Tiles
from fastchan.maps.logs.groups import rows_by_group
from fastchan.maps.model.model import NetworkModel
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.output.qgis_style import NO_SERVICE_LEVEL, write_style
from fastchan.maps.output.raster import write_geotiff
from fastchan.maps.spatial.squares import square_numbers
from fastchan.maps.survey.keys import MapKey

_FILE_CELLS = _OVERVIEW_CELLS = 2048  # a side, at most


class Look(NamedTuple):
    """What all tiles of a map are drawn with."""

    key: MapKey
    name: str
    threshold: float
    classes: Classes


class Frame(NamedTuple):
    """The cells that a map spans. Its overview holds every `step`-th."""

    low: Cells
    shape: tuple[int, int]  # of the overview: columns and rows
    step: int

    @classmethod
    def around(cls, box: Cells) -> "Frame":
        """A box of tiles."""
        sides = SIDE * (box[2:] - box[:2])
        step = math.ceil(sides.max() / _OVERVIEW_CELLS)
        return cls(SIDE * box[:2], tuple((-(-sides // step)).tolist()), step)


class Written(NamedTuple):
    """Of one file."""

    box: list[int]  # its first and last column and row
    cells: tuple[int, int, float]  # that are mapped, have no service, and are expected to pass the threshold
    picked: Cells  # of the overview
    planes: Planes  # [picked, 4]


@dataclass(frozen=True, eq=False)
class _Tile(Coverage):
    look: Any = None

    @classmethod
    def drawn(cls, tiles: Tiles, look: Look, model: NetworkModel) -> "_Tile":
        about = tiles.recipe.crs, tiles.recipe.unit, look.name, look.threshold
        return cls(tiles, look.key, *about, [], True, pd.DataFrame(), model, {}, None, look=look)

    @property
    def classes(self) -> Classes:
        return self.look.classes

    @property
    def tags(self) -> dict[str, Any]:
        return {"threshold_db": self.threshold_db}

    def _bands(self, planes: Planes) -> list[Band]:
        """A quantity's intervals are lopsided, so its planes are kept as they were mapped too."""
        mapped = [Band("mapped_mean", "", planes[..., LEVEL]), Band("mapped_std", "", planes[..., SPREAD])]
        service = Band("service_share", "", planes[..., SERVICE])
        return [*super()._bands(planes), service, *mapped * bool(self.scale.name)]


def write_tiles(tiles: Tiles, look: Look, model: NetworkModel, frame: Frame, folder: Path) -> list[Written]:
    written = []
    for own in rows_by_group(square_numbers(tiles.corners - tiles.corners.min(0, initial=2**40), _FILE_CELLS)):
        sheet = _Tile.drawn(part := Tiles(tiles.recipe, tiles.keys[own], tiles.planes[own]), look, model)
        low, high = part.box
        write_geotiff(sheet, folder / file_name(box := [*low.tolist(), *high.tolist()]))
        known = part.flat[~np.isnan(part.flat[:, LEVEL])]
        cells = len(known), int((known[:, LEVEL] == -np.inf).sum()), float(sheet.probability_of(known).sum(dtype=float))
        first, last = -((frame.low + frame.step // 2 - low) // frame.step), (high - frame.low) // frame.step
        picked = np.mgrid[first[0] : last[0] + 1, first[1] : last[1] + 1].reshape(2, -1).T
        rows = part.locate(frame.low + frame.step * picked + frame.step // 2)
        shown = (rows >= 0) & ~np.isnan(part.flat[rows, LEVEL]) & (frame.step > 1)
        written.append(Written(box, cells, picked[shown], part.flat[rows[shown]]))
    return written


def _placing(recipe: Recipe, frame: Frame, step: int) -> list[float]:
    """GDAL's transform, for pixels of `step` cells."""
    west, north = recipe.centers(frame.low - 0.5 + [0, frame.step * frame.shape[1]]).tolist()
    return [west, step * recipe.resolution, 0, north, 0, -step * recipe.resolution]


def _write_overview(path: Path, sheet: _Tile, frame: Frame, written: Sequence[Written]) -> None:
    import rasterio

    planes = np.full((*frame.shape[::-1], 4), np.nan, np.float32)
    for own in written:
        planes[own.picked[:, 1], own.picked[:, 0]] = own.planes
    bands, transform = sheet._bands(planes[::-1]), _placing(sheet.tiles.recipe, frame, frame.step)
    place = {"crs": sheet.crs, "transform": rasterio.Affine.from_gdal(*transform)}
    layout = {"dtype": "float32", "nodata": np.nan, "tiled": True, "compress": "deflate", "interleave": "band"}
    with rasterio.open(path, "w", "GTiff", *frame.shape, len(bands), **place, **layout) as raster:
        for number, band in enumerate(bands, 1):
            raster.write(band.values.clip(NO_SERVICE_LEVEL, -NO_SERVICE_LEVEL), number)


def write_mosaic(
    folder: Path,
    recipe: Recipe,
    look: Look,
    model: NetworkModel,
    servers: list[str],
    frame: Frame,
    written: Sequence[Written],
) -> None:
    """Beside the `folder` of a map's tiles, its .vrt and the style for QGIS."""
    from rasterio.crs import CRS

    sheet = _Tile.drawn(Tiles.blank(recipe, np.empty(0, np.int64)), look, model)
    width, height = (frame.step * side for side in frame.shape)
    root = Element("VRTDataset", rasterXSize=str(width), rasterYSize=str(height))
    if recipe.crs:
        SubElement(root, "SRS").text = CRS.from_user_input(recipe.crs).to_wkt()
    SubElement(root, "GeoTransform").text = ", ".join(map(repr, _placing(recipe, frame, 1)))
    tags = SubElement(root, "Metadata")
    for key, text in {"threshold_db": str(look.threshold), "cell_ids": json.dumps(servers)}.items():
        SubElement(tags, "MDI", key=key).text = text
    if frame.step > 1:
        _write_overview(folder / "overview.tif", sheet, frame, written)

    def source(parent: Element, kind: str, name: str, band: int) -> Element:
        SubElement(
            found := SubElement(parent, kind), "SourceFilename", relativeToVRT="1"
        ).text = f"{folder.name}/{name}"
        SubElement(found, "SourceBand").text = str(band)
        return found

    for number, (name, unit, _) in enumerate(sheet._bands(sheet.tiles.flat), 1):
        band = SubElement(root, "VRTRasterBand", dataType="Float32", band=str(number))
        for tag, text in {"Description": name, "UnitType": unit, "NoDataValue": "nan"}.items():
            SubElement(band, tag).text = text
        for left, bottom, right, top in (own.box for own in written):
            tile = source(band, "SimpleSource", file_name([left, bottom]), number)
            size = {"xSize": str(right - left + 1), "ySize": str(top - bottom + 1)}
            SubElement(tile, "SrcRect", size, xOff="0", yOff="0")
            SubElement(tile, "DstRect", size, xOff=str(left - frame.low[0]), yOff=str(frame.low[1] + height - 1 - top))
        if frame.step > 1:
            source(band, "Overview", "overview.tif", number)
    (path := folder.with_name(f"{folder.name}.vrt")).write_bytes(tostring(root, "utf-8"))
    write_style(path, look.classes, any(own.cells[1] for own in written))
