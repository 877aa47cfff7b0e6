"""Located sites as a picture, over the survey's route."""

from typing import Any

import numpy as np
import pandas as pd
import shapely
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from fastchan._text import printable
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.output.fonts import add_fallback_fonts
from fastchan.maps.output.picture import draw_scale_bar
from fastchan.maps.output.site_layers import site_layers
from fastchan.maps.spatial.squares import square_keys
from fastchan.maps.survey.records import heard_rows

_BLUE, _RED, _GREY = "#1f63b0", "#d1261c", "#b4b4b4"
_MOST_NAMES = 40
_WIDE = 0.05  # of the picture's side; wider circles would hide the rest


def _outlines(layer: pd.DataFrame) -> list[Any]:
    return [shapely.get_coordinates(shape) for shape in layer["geometry"]]


def draw_sites(database: ChannelDatabase, sites: pd.DataFrame, title: str = "") -> Figure:
    """`sites` is from `locate_sites`."""
    layers, rows = site_layers(sites, database.crs), heard_rows(database.records)
    route = rows.loc[rows["cell_id"].isin(sites["cell_id"]), ["x", "y"]].to_numpy()
    masts = layers["sites"].drop_duplicates("mast").sort_values("radius_m", kind="stable")
    xy = shapely.get_coordinates(masts["geometry"])
    offsets = layers.get("site_offsets", pd.DataFrame(columns=["geometry", "contradiction"]))
    listed, is_wrong = np.reshape(_outlines(offsets), (-1, 2, 2)), (offsets["contradiction"] != "").to_numpy(bool)
    side_m = max(np.ptp(route, axis=0).max(), 4 * masts["radius_m"].min())
    is_sure = (masts["radius_m"] <= max(_WIDE * side_m, masts["radius_m"].iloc[:3].max())).to_numpy()
    circles, beams = (
        layers[name][layers[name]["mast"].isin(masts["mast"][is_sure])] for name in ("site_radii", "site_azimuths")
    )

    figure = Figure(figsize=(13, 10), layout="constrained")
    axes: Any = figure.add_subplot(xticks=[], yticks=[])
    dots = route[np.unique(square_keys(route, side_m / 500), return_index=True)[1]]
    axes.scatter(*dots.T, 4, _GREY, linewidths=0, rasterized=True, label="measured")
    axes.add_collection(
        PolyCollection(_outlines(circles), facecolor=(_BLUE, 0.08), edgecolor=_BLUE, label="90% radius")
    )
    if len(beams):
        axes.add_collection(PolyCollection(_outlines(beams), facecolor=(_BLUE, 0.45), label="azimuth, to its margin"))
    axes.scatter(*xy[is_sure].T, 45, _BLUE, marker="^", edgecolors="white", zorder=3, label="mast")
    if not is_sure.all():
        label = f"mast, not known to {masts['radius_m'][is_sure].max():,.0f} m"
        axes.scatter(*xy[~is_sure].T, 35, "none", marker="^", edgecolors=_BLUE, label=label)
    for own, color, label in (~is_wrong, "black", "listed"), (is_wrong, _RED, "listed, and contradicted"):
        if own.any():
            axes.add_collection(LineCollection(list(listed[own]), colors=color, linewidths=0.8))
            axes.scatter(*listed[own, 0].T, 45, color, marker="x", zorder=4, label=label)
    halo = [withStroke(linewidth=2.5, foreground="white")]
    for name, place in zip(masts["mast"][is_sure].iloc[:_MOST_NAMES], xy, strict=False):
        options: dict[str, Any] = {"fontsize": 8, "parse_math": False, "path_effects": halo, "zorder": 5}
        axes.annotate(printable(name)[-28:], place, (5, 5), textcoords="offset points", **options)
    axes.set_aspect("equal")
    axes.autoscale_view()
    draw_scale_bar(axes, float(np.ptp(axes.get_xlim())))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    axes.set_title(printable(" · ".join(filter(None, [title, "Sites located from the log"]))), parse_math=False)
    add_fallback_fonts(figure)
    return figure
