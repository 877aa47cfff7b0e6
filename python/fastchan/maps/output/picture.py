"""A coverage map or a comparison as a picture: one large panel, and small ones beside it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from PIL import Image

from fastchan._files import PathLike, replacing
from fastchan._text import printable
from fastchan.maps.analysis.areas import place_of
from fastchan.maps.analysis.classes import (
    NO_SERVICE_COLOR,
    OUTLINE_COLOR,
    UNKNOWN_COLOR,
    Classes,
    number_text,
    rgba,
    server_colors,
)
from fastchan.maps.analysis.comparison import VERDICTS, Comparison
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.analysis.planning.sheet import PlannedSheet
from fastchan.maps.analysis.ranking import Ranking, amount
from fastchan.maps.analysis.sheet import Window
from fastchan.maps.output.background import Background
from fastchan.maps.output.fonts import add_fallback_fonts
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.spatial.resolution import round_length
from fastchan.maps.spatial.squares import near

PICTURES = (".png", ".pdf", ".svg")
_DPI = 130
_SMALL_PIXELS = 500  # across a small panel
_MOST_DOTS = 20_000
_MOST_PIXELS = 2000
_MOST_REGIONS = 4
_LEAST_BAND = 0.012  # of a panel's side
_MOST_NAME = 28  # characters of an id in a legend
_BACKGROUND = 0.45  # its opacity; a dark picture at full strength would hide the colours


class _Panel(NamedTuple):
    title: str
    pixels: Any
    keys: list[Any]
    unit: str = ""


def _keys(classes: Classes) -> list[Any]:
    return [Patch(color=color, label=label) for color, label in zip(classes.colors, classes.labels, strict=True)][::-1]


def _route(coverage: Coverage, window: Window) -> tuple[Any, Any]:
    """The dots and their values; none if they fill the area, and would hide the map that they made."""
    xy, values = coverage.measured(_MOST_DOTS)
    inside = window.grid.locate(xy) >= 0
    inside &= len(coverage.route) < 0.25 * np.count_nonzero(~np.isnan(coverage.tiles.flat[:, 0]))
    return xy[inside], values[inside]


def _widened(sheet: Coverage | Comparison | Ranking, window: Window) -> Window:
    """The map of a long drive is narrower than a pixel, so what it has on the route is drawn as a band."""
    grid, coverage = window.grid, sheet.before if isinstance(sheet, Comparison) else sheet
    coverage = next(iter(coverage.coverages.values())) if isinstance(coverage, Ranking) else coverage
    if (half_m := _LEAST_BAND * max(grid.shape) * grid.resolution / 2) <= coverage.model.regions[0].reach_m:
        return window
    centers, planes, route = grid.centers(), window.planes.reshape(-1, 4).copy(), coverage.route
    rows = np.flatnonzero(
        near(centers, route, half_m) & np.isnan(planes[:, sheet.tiles.known_plane]) & sheet.tiles.recipe.inside(centers)
    )
    nearest = route[NearestSampleDistance(route).nearest(centers[rows])]
    within = np.hypot(*(nearest - centers[rows]).T) <= half_m
    planes[rows[within]] = sheet.tiles.at(nearest[within])
    return Window(grid, planes.reshape(window.planes.shape))


def _coverage_panels(coverage: Coverage, window: Window, has_route: bool) -> list[_Panel]:
    (value, std), server = coverage._values_of(window.planes), window.planes[..., 2]
    side, name = "above" if coverage.better == "higher" else "below", coverage.name or "level"
    keys = [
        *_keys(coverage.classes),
        Patch(color=NO_SERVICE_COLOR, label="no service" + ", or\nonly 2G or 3G" * coverage.falls_back),
        Patch(color=UNKNOWN_COLOR, label="unknown"),
    ]
    keys.append(Line2D([], [], color=OUTLINE_COLOR, label=f"edge of {side} {number_text(coverage.threshold_db)}"))
    if has_route:
        keys.append(Line2D([], [], marker="o", color="none", markeredgecolor="black", markersize=4, label="measured"))
    if coverage.sites:
        keys.append(
            Line2D([], [], marker="^", color="none", markerfacecolor="white", markeredgecolor="black", label="site")
        )
    panels = [
        _Panel(
            f"Served {name}" if coverage.is_served else name[0].upper() + name[1:],
            coverage.classes.pixels(value),
            keys,
            coverage.unit,
        ),
        _Panel(
            "Uncertainty (standard deviation)",
            coverage.spread_classes.pixels(std),
            _keys(coverage.spread_classes),
            coverage.spread_classes.unit,
        ),
    ]
    if (count := len(coverage.cell_ids)) > 1:
        own_colors, ranked = server_colors(coverage.server_ranks)
        colors = rgba([*own_colors, "none"])
        keys = [
            Patch(color=own_colors[own], label=short_id(coverage.cell_ids[own], coverage.key.network)) for own in ranked
        ]
        if count > len(keys):
            keys.append(Patch(color="none", label=f"colours repeat for\n{count - len(keys):,} smaller ones"))
        title = f"{'Likeliest' if coverage.is_served else 'Best'} of {count} servers"
        panels.append(_Panel(title, colors[np.nan_to_num(server, nan=-1).astype(int)], keys))
    return panels


def short_id(cell_id: str, network: tuple[str, str]) -> str:
    """Without the network, which the title gives."""
    name = printable(cell_id.removeprefix(f"{network[0]}/").removeprefix(f"{network[1]}/"))
    return name if len(name) <= _MOST_NAME else "…" + name[1 - _MOST_NAME :]


def _comparison_panels(comparison: Comparison, window: Window) -> list[_Panel]:
    change, _, verdict, _ = np.moveaxis(window.planes, -1, 0)
    colors = rgba([*VERDICTS.values(), "none"])[np.nan_to_num(verdict, nan=-1).astype(int)]
    best, *others = _keys(comparison.classes)
    if (change == np.inf).any():
        best.set_label(f"{best.get_label()}, or\nservice gained")
    keys = [
        best,
        *others,
        Patch(color=NO_SERVICE_COLOR, label="service lost"),
        Patch(color=UNKNOWN_COLOR, label="not compared"),
    ]
    return [
        _Panel(
            f"Change in {comparison.name or 'level'}, after less before",
            comparison.classes.pixels(change),
            keys,
            comparison.classes.unit,
        ),
        _Panel("Beyond its uncertainty", colors, [Patch(color=color, label=name) for name, color in VERDICTS.items()]),
    ]


def _ranking_panels(ranking: Ranking, window: Window) -> list[_Panel]:
    (best, lead, clear, _), named = np.moveaxis(window.planes, -1, 0), ranking.classes
    pale = named._replace(colors=named.pale_colors).pixels(best)
    keys = [
        Patch(
            color=color,
            label=f"{row.rank}. {short_id(row.name, ('', ''))}\nmean {amount(row.mean)} {printable(ranking.unit)}",
        )
        for color, row in zip(named.colors, ranking.table.itertuples(), strict=True)
    ]
    keys.append(Patch(color="none", label="pale where the lead\nis not clear"))
    keys += [Patch(color=NO_SERVICE_COLOR, label="none has service"), Patch(color=UNKNOWN_COLOR, label="not compared")]
    leads = ranking.lead_classes
    return [
        _Panel(ranking.sentence, np.where(clear[..., None] == 1, named.pixels(best), pale), keys, f"Best {ranking.by}"),
        _Panel("Lead over the next", leads.pixels(lead), _keys(leads), leads.unit),
    ]


def draw(
    coverage: Coverage | Comparison | Ranking | PlannedSheet, title: str = "", background: Background | None = None
) -> Figure:
    """Draw a map with its route, threshold and scale bar, and beside it the uncertainty and the servers.

    Regions that lie far apart are drawn one below the other.

    Args:
        coverage: A map, a comparison, a ranking or a plan.
        title: The heading.
        background: A picture to lie under the map.

    Returns:
        A Matplotlib figure.

    Raises:
        ValueError: The background lies nowhere near the map.
    """
    if isinstance(coverage, PlannedSheet):
        from fastchan.maps.output.plan_picture import draw_plan

        return draw_plan(coverage, title, background)
    windows = [_widened(coverage, coverage._window(*box, _MOST_PIXELS)) for box in coverage.regions[:_MOST_REGIONS]]
    aspects = [float(np.clip(grid.shape[0] / grid.shape[1], 0.3, 1.1)) for grid, _ in windows]
    heights = [8 * aspect + 0.8 if aspect >= 0.5 else 10 * aspect + 3.6 for aspect in aspects]
    figure = Figure(figsize=(15, sum(heights) + 0.5), layout="constrained")
    rows = figure.add_gridspec(len(windows), 1, height_ratios=heights)
    unders = [
        background._pixels(own.grid.extent, coverage.crs, coverage.crs) if background else None for own in windows
    ]
    if background and not any(under is not None and under[..., 3].any() for under in unders):
        raise ValueError(f"{background.path} lies nowhere near the map")
    for number, (window, aspect) in enumerate(zip(windows, aspects, strict=True)):
        row = rows[number]
        if isinstance(coverage, Coverage):
            route = _route(coverage, window)
            main, *small = _coverage_panels(coverage, window, len(route[0]) > 0)
        elif isinstance(coverage, Ranking):
            main, *small = _ranking_panels(coverage, window)
        else:
            main, *small = _comparison_panels(coverage, window)
        if aspect >= 0.5:
            cells = row.subgridspec(len(small), 2, width_ratios=[2.3, 1])
            places = [cells[:, 0], *(cells[i, 1] for i in range(len(small)))]
        else:
            cells = row.subgridspec(2, len(small), height_ratios=[2.2, 1])
            places = [cells[0, :], *(cells[1, i] for i in range(len(small)))]
        if len(windows) > 1:
            middle = list(place_of(np.reshape(window.grid.extent, (2, 2)).mean(axis=1), coverage.crs).values())[-2:]
            main = main._replace(title=f"{main.title}, around {middle[0]:.7g}, {middle[1]:.7g}")
        for place, panel in zip(places, (main, *map(_reduced, small)), strict=True):
            _draw_panel(axes := figure.add_subplot(place), window, panel, unders[number] if panel is main else None)
            if panel is main:
                draw_scale_bar(axes, window.grid.extent[1] - window.grid.extent[0])
                if isinstance(coverage, Coverage):
                    _draw_marks(axes, coverage, window, *route)
    hidden = len(coverage.regions) - len(windows)
    notes = [
        title,
        coverage.heading,
        coverage.dates if isinstance(coverage, Coverage) else "",
        coverage.crs,
        f"{coverage.tiles.recipe.resolution:g} m cells",
    ]
    notes += [f"{hidden} smaller regions are not shown"] * (hidden > 0)
    figure.suptitle(printable(" · ".join(filter(None, notes))), parse_math=False, fontsize=13)
    add_fallback_fonts(figure)
    return figure


def _reduced(panel: _Panel) -> _Panel:
    """Pillow averages pixels ten times as fast as Matplotlib."""
    image = Image.fromarray(panel.pixels)
    image.thumbnail((_SMALL_PIXELS, _SMALL_PIXELS), Image.Resampling.BOX)
    return panel._replace(pixels=np.asarray(image))


def _draw_panel(axes: Any, window: Window, panel: _Panel, under: Any) -> None:
    extent = window.grid.extent
    if under is not None:
        axes.imshow(under, extent=extent, alpha=_BACKGROUND)
    axes.imshow(panel.pixels, origin="lower", extent=extent, interpolation="auto")
    if under is not None:  # as a shade, so that white ground leaves the colours those of the legend
        darkness = (255 - under[..., :3].mean(axis=2)) * under[..., 3] / 255
        axes.imshow(np.dstack([0 * under[..., :3], (_BACKGROUND * darkness).astype(np.uint8)]), extent=extent)
    axes.set_title(printable(panel.title), parse_math=False, fontsize=11)
    axes.set(facecolor=UNKNOWN_COLOR, xticks=[], yticks=[], xlim=extent[:2], ylim=extent[2:])
    legend = axes.legend(
        handles=panel.keys,
        title=printable(panel.unit),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize=9,
        alignment="left",
    )
    for text in *legend.get_texts(), legend.get_title():
        text.set_parse_math(False)


def draw_scale_bar(axes: Any, width_m: float) -> None:
    length_m = round_length(width_m / 10)
    label = f"{length_m / 1000:g} km" if length_m >= 1000 else f"{length_m:g} m"
    axes.add_artist(AnchoredSizeBar(axes.transData, length_m, label, "lower left", pad=0.4, borderpad=0.5, sep=3))


def _draw_marks(axes: Any, coverage: Coverage, window: Window, xy: Any, values: Any) -> None:
    grid, margins = window.grid, coverage._margins_of(window.planes)
    if min(grid.shape) > 1 and (margins > 0).any() and (margins <= 0).any():
        axes.contour(grid.x, grid.y, margins.clip(-5, 5), [0], colors=OUTLINE_COLOR, linewidths=1.2, linestyles="solid")
    # Thin rims, all drawn first, so that the dots of a dense route merge into one line of their own colours.
    size = float(np.clip(16_000 / (len(xy) + 1), 6, 16))
    axes.scatter(*xy.T, (size**0.5 + 0.7) ** 2, "#222222", linewidths=0, rasterized=True, zorder=3)
    axes.scatter(*xy.T, size, coverage.classes.pixels(values) / 255, linewidths=0, rasterized=True, zorder=3)
    if sites := [site[:2] for site in coverage.sites.values()]:
        halo: Sequence[Any] = [withStroke(linewidth=2, foreground="black")]
        axes.scatter(*np.transpose(sites), 70, "white", marker="^", path_effects=halo, zorder=4)


def write_picture(
    coverage: Coverage | Comparison | Ranking | PlannedSheet,
    path: PathLike,
    title: str = "",
    background: Background | None = None,
) -> None:
    """Write what `draw` draws.

    Args:
        coverage: A map, a comparison, a ranking or a plan.
        path: A PDF or an SVG if the name says so, and otherwise a PNG.
        title: The heading.
        background: A picture to lie under the map.

    Raises:
        OSError: The file cannot be written.
    """
    save_figure(draw(coverage, title, background), path)


def save_figure(figure: Figure, path: PathLike) -> None:
    suffix = Path(path).suffix.lower()
    kind = suffix[1:] if suffix in PICTURES else "png"
    # Laid out and measured here, since savefig would draw everything twice to do that.
    figure.set_dpi(_DPI)
    FigureCanvasAgg(figure)
    if (layout := figure.get_layout_engine()) is not None:
        layout.execute(figure)
    figure.set_layout_engine(None)
    options: dict[str, Any] = {"pil_kwargs": {"compress_level": 2}} if kind == "png" else {}
    with replacing(path) as temporary:
        figure.savefig(temporary, format=kind, dpi=_DPI, bbox_inches=figure.get_tightbbox().padded(0.1), **options)
