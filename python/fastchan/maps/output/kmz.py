"""A coverage map for Google Earth."""

import html
import io
import math
import zipfile
from typing import Any
from xml.etree import ElementTree

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.patches import Patch

from fastchan._files import PathLike, replacing
from fastchan._text import printable
from fastchan.maps.analysis.classes import NO_SERVICE_COLOR, OUTLINE_COLOR
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.database.tiles import Cells, Planes
from fastchan.maps.spatial.projection import project, unproject

_OVERLAY_PIXELS = 2048
_MOST_DOTS, _MOST_HOLES = 4000, 200  # Google Earth slows down with more


def _add(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag)
    for name, text in children.items():
        ElementTree.SubElement(element, name).text = printable(text)
    return element


def _overlay(coverage: Coverage, low: Cells, high: Cells, crs: str) -> tuple[dict[str, float], Planes]:
    """The box in degrees around the cells from `low` to `high`, and the values over it, north first."""
    (west, south), (east, north) = coverage.tiles.recipe.centers([low - 0.5, high + 0.5])
    outline = np.stack(np.meshgrid(np.linspace(west, east, 21), np.linspace(south, north, 21)), axis=-1)
    lat, lon = unproject(outline.reshape(-1, 2), crs)
    lon = (lon - lon[0] + 180) % 360 - 180 + lon[0]  # continuous across the 180th meridian
    box = {"north": lat.max(), "south": lat.min(), "east": lon.max(), "west": lon.min()}
    sizes = high - low + 1
    columns, rows = (min(_OVERLAY_PIXELS, math.ceil(size * max(2, 512 / sizes.max()))) for size in sizes)
    lons, lats = np.meshgrid(
        np.linspace(box["west"], box["east"], 2 * columns + 1)[1::2],
        np.linspace(box["north"], box["south"], 2 * rows + 1)[1::2],
    )
    return box, coverage._values_of(coverage.tiles.at(project(lats.ravel(), lons.ravel(), crs)))[0].reshape(
        rows, columns
    )


def _png(pixels: Any) -> bytes:
    imsave(image := io.BytesIO(), pixels, format="png")
    return image.getvalue()


def _legend(coverage: Coverage, heading: str) -> bytes:
    classes, figure = coverage.classes, Figure()
    colors, labels = [*classes.colors[::-1], NO_SERVICE_COLOR], [*classes.labels[::-1], "no service"]
    legend = figure.legend([Patch(color=color) for color in colors], labels, title=printable(heading), framealpha=1)
    legend.get_title().set_parse_math(False)
    figure.savefig(image := io.BytesIO(), format="png", bbox_inches="tight", pad_inches=0.03)
    return image.getvalue()


def _kml_color(color: str) -> str:
    return f"ff{color[5:7]}{color[3:5]}{color[1:3]}"


def _coordinates(xy: Any, crs: str) -> list[str]:
    return [f"{lon:.7f},{lat:.7f}" for lat, lon in zip(*unproject(xy, crs), strict=True)]


def _placemark(folder: ElementTree.Element, text: str, style: str, **children: str) -> ElementTree.Element:
    # Balloons are HTML.
    return _add(folder, "Placemark", **children, description=html.escape(text), styleUrl=f"#{style}")


def _add_placemarks(document: ElementTree.Element, coverage: Coverage, crs: str) -> None:
    for number, color in enumerate([*coverage.classes.colors, NO_SERVICE_COLOR, "#ffffff"]):
        style = ElementTree.SubElement(document, "Style", id=f"dot{number}")
        _add(_add(style, "IconStyle", color=_kml_color(color), scale=0.4), "Icon", href="dot.png")
    style = ElementTree.SubElement(document, "Style", id="hole")
    _add(style, "LineStyle", color=_kml_color(OUTLINE_COLOR), width=2)
    _add(style, "PolyStyle", color="01ffffff")  # all but clear, and still to be clicked

    folder = _add(document, "Folder", name="Holes")
    for rank, hole in enumerate(coverage.holes[:_MOST_HOLES], 1):
        mark = _placemark(folder, f"{hole.area_m2:,.0f} m², with {hole.samples:,} samples", "hole", name=f"Hole {rank}")
        shape, polygon = hole.shape.simplify(coverage.tiles.recipe.resolution), _add(mark, "Polygon")
        for kind, ring in ("outer", shape.exterior), *(("inner", ring) for ring in shape.interiors):
            _add(_add(polygon, f"{kind}BoundaryIs"), "LinearRing", coordinates=" ".join(_coordinates(ring.coords, crs)))

    folder, (xy, values) = _add(document, "Folder", name="Measured"), coverage.measured(_MOST_DOTS)
    planes = coverage.tiles.at(xy)
    rows = zip(
        _coordinates(xy, crs),
        values,
        coverage.classes.of(values),
        *coverage._values_of(planes),
        planes[:, 2],
        strict=True,
    )
    for place, value, number, mapped, std, server in rows:
        text = "No service" if value == -np.inf else f"Measured {value:.1f} {coverage.unit}"
        text += f". The map has {mapped:.1f} ± {std:.1f}" if np.isfinite(mapped) else ""
        text += f", from {coverage.cell_ids[int(server)]}" if server >= 0 else ""
        _add(_placemark(folder, text, f"dot{number}"), "Point", coordinates=place)

    if coverage.sites:
        folder, places = _add(document, "Folder", name="Sites"), [site[:2] for site in coverage.sites.values()]
        for name, place in zip(coverage.sites, _coordinates(places, crs), strict=True):
            mark = _placemark(folder, name, f"dot{len(coverage.classes.colors) + 1}", name=html.escape(name))
            _add(mark, "Point", coordinates=place)


def write_kmz(coverage: Coverage, path: PathLike, title: str = "fastchan") -> None:
    """Write a map for Google Earth: an overlay for each region, the legend, and the holes, samples and sites to click.

    Args:
        coverage: The map.
        path: The .kmz file.
        title: The heading.

    Raises:
        ValueError: The map is in local metres, and has no place on the Earth.
        OSError: The file cannot be written.
    """
    if coverage.crs is None:
        raise ValueError("a KMZ needs positions on the Earth, and these are local metres: give their crs")
    heading, radius = (
        ", ".join(filter(None, [coverage.name or "Level", coverage.unit])),
        np.hypot(*np.mgrid[-16:17, -16:17]),
    )
    dot = np.dstack([*[radius < 13] * 3, radius < 16]).astype(float)
    images = {"legend.png": _legend(coverage, heading), "dot.png": _png(dot)}
    root = ElementTree.Element("kml", xmlns="http://www.opengis.net/kml/2.2")
    document = _add(root, "Document", name=title)
    _add_placemarks(document, coverage, coverage.crs)
    for number, (low, high) in enumerate(coverage.regions):
        (box, values), name = _overlay(coverage, low, high, coverage.crs), f"level{number or ''}.png"
        images[name] = _png(coverage.classes.pixels(values))
        ground = _add(document, "GroundOverlay", name=heading, color="ccffffff")
        _add(ground, "Icon", href=name)
        _add(ground, "LatLonBox", **box)
    screen = _add(document, "ScreenOverlay", name="Legend")
    _add(screen, "Icon", href="legend.png")
    for tag, y in ("overlayXY", "0"), ("screenXY", "0.05"):
        ElementTree.SubElement(screen, tag, x="0", y=y, xunits="fraction", yunits="fraction")
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("doc.kml", ElementTree.tostring(root, "utf-8", xml_declaration=True))
        for name, image in images.items():
            archive.writestr(name, image)
