"""The style file that QGIS looks for beside a raster."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from fastchan._files import replacing
from fastchan._text import printable
from fastchan.maps.analysis.classes import NO_SERVICE_COLOR, Classes

_MARK = b"<!-- Written by fastchan, and replaced with the raster unless QGIS has saved over it. -->\n"
NO_SERVICE_LEVEL = -1e30  # QGIS draws no infinity


def is_users(style: Path) -> bool:
    return style.exists() and not style.read_bytes().startswith(_MARK)


def write_style(raster: Path, classes: Classes, has_outages: bool, opacity_band: int = -1) -> None:
    """Band 1 in its classes. A style that the user made is left alone."""
    if is_users(path := raster.with_suffix(".qml")):
        return
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    ends = {"classificationMin": str(classes.breaks[0]), "classificationMax": str(classes.breaks[-1])}
    ends["alphaBand"] = str(opacity_band)
    renderer = SubElement(
        SubElement(root, "pipe"), "rasterrenderer", ends, type="singlebandpseudocolor", band="1", opacity="0.85"
    )
    shader = SubElement(SubElement(renderer, "rastershader"), "colorrampshader", colorRampType="DISCRETE", clip="0")
    items = [(NO_SERVICE_LEVEL / 2, NO_SERVICE_COLOR, "no service")] * has_outages
    labels = (f"{label} {classes.unit}".strip() for label in classes.labels)
    for top, color, label in *items, *zip([*classes.breaks, "inf"], classes.colors, labels, strict=True):
        SubElement(shader, "item", value=str(top), color=color, alpha="255", label=printable(label))
    with replacing(path) as temporary:
        temporary.write_bytes(_MARK + tostring(root, "utf-8"))
