"""A coverage map as GIS layers: cloud-optimised GeoTIFF and KMZ."""

import io
import json
import math
import zipfile
from xml.etree import ElementTree

import numpy as np

from fastchan._files import PathLike, replacing
from fastchan._text import printable
from fastchan.maps.estimators.gridded import look_up
from fastchan.maps.output.coverage import Coverage
from fastchan.maps.spatial.projection import project, unproject

_OVERLAY_PIXELS = 2048


def write_geotiff(coverage: Coverage, path: PathLike) -> None:
    """Four float32 bands, NaN where nothing is known. The tag `cell_ids` lists the names that band 3 counts, from 0."""
    from rasterio import Affine, MemoryFile

    grid = coverage.grid
    bands = {
        "value_db": (coverage.value_db, coverage.unit),
        "std_db": (coverage.std_db, "dB"),
        "best_server": (np.where(coverage.best < 0, np.float32("nan"), coverage.best.astype(np.float32)), ""),
        "probability_above_threshold": (coverage.probability, ""),
    }
    west, _, _, north = grid.extent
    profile = {"height": grid.shape[0], "width": grid.shape[1], "count": 4, "dtype": "float32", "nodata": np.nan}
    place = {"crs": coverage.crs, "transform": Affine(grid.resolution, 0, west, 0, -grid.resolution, north)}
    # Overviews pick cells rather than average them, since server numbers do not average.
    layout = {"driver": "COG", "compress": "deflate", "level": 1, "predictor": "yes", "overview_resampling": "nearest"}
    with MemoryFile() as memory:
        with memory.open(**profile, **place, **layout) as raster:
            for band, (values, _) in enumerate(bands.values(), 1):
                raster.write(values[::-1], band)
            raster.descriptions = tuple(bands)
            raster.units = tuple(unit for _, unit in bands.values())
            raster.update_tags(cell_ids=json.dumps(coverage.cell_ids), threshold_db=coverage.threshold_db)
        with replacing(path) as temporary:
            temporary.write_bytes(memory.getbuffer())


def _add(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag)
    for name, text in children.items():
        ElementTree.SubElement(element, name).text = printable(text)
    return element


def write_kmz(coverage: Coverage, path: PathLike, title: str = "fastchan") -> None:
    """The level as a ground overlay for Google Earth, with a legend."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize
    from matplotlib.figure import Figure
    from matplotlib.image import imsave

    from fastchan.maps.output.picture import LEVEL_COLORS, color_range

    if coverage.crs is None:
        raise ValueError("a KMZ needs positions on the Earth, and these are local metres: give their crs")
    grid, crs = coverage.grid, coverage.crs
    west, east, south, north = grid.extent
    outline = np.stack(np.meshgrid(np.linspace(west, east, 21), np.linspace(south, north, 21)), axis=-1)
    lat, lon = unproject(outline.reshape(-1, 2), crs)
    lon = (lon - lon[0] + 180) % 360 - 180 + lon[0]  # continuous across the 180th meridian
    box = {"north": lat.max(), "south": lat.min(), "east": lon.max(), "west": lon.min()}
    rows, columns = (min(_OVERLAY_PIXELS, math.ceil(size * max(2, 512 / max(grid.shape)))) for size in grid.shape)
    lons, lats = np.meshgrid(
        np.linspace(box["west"], box["east"], 2 * columns + 1)[1::2],
        np.linspace(box["north"], box["south"], 2 * rows + 1)[1::2],
    )
    values = look_up(coverage.value_db, grid, project(lats.ravel(), lons.ravel(), crs)).reshape(rows, columns)

    colors = ScalarMappable(Normalize(*color_range(coverage.value_db)), LEVEL_COLORS)
    overlay, legend, figure = io.BytesIO(), io.BytesIO(), Figure(figsize=(3.5, 0.7), layout="constrained")
    imsave(overlay, colors.to_rgba(values, bytes=True), format="png")
    figure.colorbar(colors, figure.add_subplot(), orientation="horizontal", label=coverage.unit)
    figure.savefig(legend, format="png")

    root = ElementTree.Element("kml", xmlns="http://www.opengis.net/kml/2.2")
    document = _add(root, "Document", name=title)
    ground = _add(document, "GroundOverlay", name=f"Level, {coverage.unit}", color="ccffffff")
    _add(ground, "Icon", href="level.png")
    _add(ground, "LatLonBox", **box)
    screen = _add(document, "ScreenOverlay", name="Legend")
    _add(screen, "Icon", href="legend.png")
    for tag, y in ("overlayXY", "0"), ("screenXY", "0.05"):
        ElementTree.SubElement(screen, tag, x="0", y=y, xunits="fraction", yunits="fraction")
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr("doc.kml", ElementTree.tostring(root, "utf-8", xml_declaration=True))
        archive.writestr("level.png", overlay.getvalue())
        archive.writestr("legend.png", legend.getvalue())
