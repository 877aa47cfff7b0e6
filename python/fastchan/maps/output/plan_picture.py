"""A plan, or the change between two, as a picture over the hills. Predicted ground is hatched."""

from collections import defaultdict
from os.path import commonprefix
from typing import Any

import numpy as np
from matplotlib.colors import LightSource
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke

from fastchan._text import printable
from fastchan.maps.analysis.classes import (
    NO_SERVICE_COLOR,
    OUTLINE_COLOR,
    PROBABILITY_CLASSES,
    Classes,
    number_text,
    rgba,
    server_colors,
)
from fastchan.maps.analysis.comparison import VERDICTS
from fastchan.maps.analysis.planning.change import PlanChange
from fastchan.maps.analysis.planning.plan import Plan
from fastchan.maps.analysis.planning.sheet import MEASURED, PlannedSheet
from fastchan.maps.analysis.sheet import Window
from fastchan.maps.output.background import Background
from fastchan.maps.output.fonts import add_fallback_fonts
from fastchan.maps.output.picture import _draw_panel, _keys, _Panel, draw_scale_bar, short_id

_MOST_PIXELS, _MOST_NAMES, _MOST_CANDIDATES = 1200, 30, 10
_STRIPES, _STRIPE_PIXELS = 90, 8  # across a panel
_HALO: Any = [withStroke(linewidth=2.5, foreground="white")]
# By what becomes of a site: its marker and colour.
_MARKS = {"site": ("^", "white"), "new or changed": ("^", "#ff3b30"), "off, or moved away": ("X", "#555555")}


def _classed(title: str, classes: Classes, values: Any, others: tuple[Any, ...] = ()) -> _Panel:
    return _Panel(title, classes.pixels(values), [*_keys(classes), *others], classes.unit)


def _plan_panels(plan: Plan, planes: Any) -> list[_Panel]:
    limit = f"{number_text(plan.threshold_db)} {plan.unit}"
    edge = Line2D([], [], color=OUTLINE_COLOR, label=f"edge of above {number_text(plan.threshold_db)}")
    panels = [
        _classed(f"Strongest {plan.name or 'level'}", plan.classes, planes[..., 0], (edge,)),
        _classed(f"Chance of above {limit}", PROBABILITY_CLASSES, 100 * plan.probability_of(planes)),
        _classed("Uncertainty (standard deviation)", plan.spread_classes, planes[..., 1]),
    ]
    if len(plan.cell_ids) > 1:
        colors, ranked = server_colors(plan.server_ranks)
        keys = [Patch(color=colors[own], label=short_id(plan.cell_ids[own], plan.key.network)) for own in ranked]
        servers = np.where(planes[..., 0] > plan.threshold_db, planes[..., 2], -1).astype(int)
        panels.append(_Panel("Likeliest server of covered ground", rgba([*colors, "none"])[servers], keys))
    return panels


def _change_panels(change: PlanChange, planes: Any) -> list[_Panel]:
    verdicts = rgba([*VERDICTS.values(), "none"])[np.nan_to_num(planes[..., 2], nan=-1).astype(int)]
    lost = (Patch(color=NO_SERVICE_COLOR, label="no site left in reach"),) * bool((planes[..., 0] == -np.inf).any())
    return [
        _classed(
            f"Predicted change in {change.name or 'level'}, after less before", change.classes, planes[..., 0], lost
        ),
        _Panel(
            "Beyond its uncertainty", verdicts, [Patch(color=color, label=name) for name, color in VERDICTS.items()]
        ),
        _classed("Uncertainty (standard deviation)", change.spread_classes, planes[..., 1]),
    ]


def _hatched(pixels: Any, predicted: Any, stripes: int) -> Any:
    """With stripes, pale on dark colours and grey on light ones, drawn on pixels fine enough for them."""
    zoom = -(-stripes * _STRIPE_PIXELS // max(predicted.shape))
    pixels, predicted = (own.repeat(zoom, axis=0).repeat(zoom, axis=1) for own in (pixels, predicted))
    rows, columns = np.indices(predicted.shape, sparse=True)
    striped = predicted & ((rows - columns) * stripes / max(predicted.shape) % 1 < 0.2)
    colors = pixels[striped, :3]
    pixels[striped, :3] = colors // 2 + np.where(colors[:, :2].min(axis=1, keepdims=True) > 190, 80, 128).astype(
        np.uint8
    )
    return pixels


def _relief(plan: Plan, window: Window) -> Any:
    """RGBA, north first: white, and grey on the slopes that face away from the north-west."""
    if (surface := plan.scene.propagation.surface) is None or surface.terrain is None:
        return None
    grid = window.grid
    if min(grid.shape) < 2:
        return None
    heights = surface.ground_m(grid.centers()).reshape(grid.shape)[::-1]
    light = LightSource().hillshade(heights, 2, grid.resolution, grid.resolution)
    grey = 255 * (light / max(np.median(light), 1e-3)).clip(0, 1) if np.ptp(heights) else 255 + 0 * light
    return np.dstack([grey, grey, grey, 255 * ~np.isnan(window.planes[::-1, :, 0])]).astype(np.uint8)


def _marks(sheet: Plan | PlanChange) -> dict[str, list[tuple[str, Any]]]:
    """The names and sites of each kind in `_MARKS`."""
    if isinstance(sheet, Plan):
        named = list(zip(sheet.cell_ids, sheet.antennas, strict=True))
        is_new = [sheet.planner.measurements is not None and not own.is_as_logged for own in sheet.antennas]
        parts = [
            [(name, own.site) for (name, own), new in zip(named, is_new, strict=True) if new == flag] for flag in (0, 1)
        ]
        return dict(zip(_MARKS, parts, strict=False))
    stay = [("", own.site) for own in sheet.after.antennas]
    here = {site[:2] for _, site in stay}
    gone = [
        (own.name, own.old.site) for own in sheet.steps if own.old and (not own.new or own.old.site[:2] not in here)
    ]
    return dict(zip(_MARKS, [stay, [(own.name, own.new.site) for own in sheet.steps if own.new], gone], strict=True))


def _draw_marks(axes: Any, sheet: Plan | PlanChange) -> list[Any]:
    """Returns their keys."""
    keys, names = [], defaultdict[Any, list[str]](list)
    for kind, marks in _marks(sheet).items():
        if marks:
            (marker, color), xy = _MARKS[kind], np.array([site[:2] for _, site in marks])
            keys.append(axes.scatter(*xy.T, 70, color, marker=marker, edgecolors="black", zorder=4, label=kind))
            for name, site in marks:
                names[site[:2]] += [name] * bool(name)
    for place, own in names.items() if sum(map(bool, names.values())) <= _MOST_NAMES else ():
        name = commonprefix(own).rstrip(" -_") or "".join(own[:1])  # noqa: RUF071 - ids of a mast's sectors
        options: dict[str, Any] = {"fontsize": 9, "parse_math": False, "path_effects": _HALO, "zorder": 6}
        axes.annotate(short_id(name, sheet.key.network), place, (6, 5), textcoords="offset points", **options)
    if isinstance(sheet, Plan) and sheet.route is not None:
        keys += axes.plot(*sheet.route.T, "--", color="black", linewidth=1.2, path_effects=_HALO, label="route")
    if isinstance(sheet, Plan) and sheet.candidates_xy is not None:
        xy = sheet.candidates_xy[:_MOST_CANDIDATES]
        keys.append(axes.scatter(*xy.T, 170, "white", edgecolors="#ff3b30", zorder=5, label="candidate, by rank"))
        for rank, place in reversed(list(enumerate(xy, 1))):
            axes.annotate(rank, place, ha="center", va="center_baseline", fontsize=8, zorder=6)
    return keys


def draw_plan(sheet: PlannedSheet, title: str, background: Background | None) -> Figure:
    assert isinstance(sheet, Plan | PlanChange)
    ends = np.array(sheet.tiles.box)
    if isinstance(sheet, Plan) and sheet.candidates_xy is not None:
        ends = np.vstack([ends, sheet.tiles.recipe.cells_of(sheet.candidates_xy[:_MOST_CANDIDATES])])
    window = sheet._window(ends.min(axis=0), ends.max(axis=0), _MOST_PIXELS)
    grid, planes = window
    plan, (main, *small) = (
        (sheet, _plan_panels(sheet, planes))
        if isinstance(sheet, Plan)
        else (sheet.after, _change_panels(sheet, planes))
    )
    under = background._pixels(grid.extent, sheet.crs, sheet.crs) if background else _relief(plan, window)
    if background and not under[..., 3].any():
        raise ValueError(f"{background.path} lies nowhere near the map")
    figure = Figure(figsize=(15, 9.3), layout="constrained")
    cells = figure.add_gridspec(len(small), 2, width_ratios=[len(small) + 0.2, 1])
    axes: Any = figure.add_subplot(cells[:, 0])
    predicted = planes[..., MEASURED] == 0
    keys = [*main.keys, Patch(facecolor="#888888", edgecolor="white", hatch="///", label="predicted ground")]
    keys += [Patch(facecolor="#888888", edgecolor="black", label="measured ground")] * sheet.has_measured
    keys += _draw_marks(axes, sheet)
    if min(grid.shape) > 1:
        if sheet.has_measured:
            axes.contour(grid.x, grid.y, planes[..., MEASURED] == 1, [0.5], colors="black", linewidths=0.6)
        if sheet is plan and np.nanmin(planes[..., 0]) < plan.threshold_db < np.nanmax(planes[..., 0]):
            style = {"colors": OUTLINE_COLOR, "linewidths": 0.8, "linestyles": "solid"}
            axes.contour(grid.x, grid.y, planes[..., 0], [plan.threshold_db], **style)
    _draw_panel(axes, window, main._replace(pixels=_hatched(main.pixels, predicted, _STRIPES), keys=keys), under)
    draw_scale_bar(axes, grid.extent[1] - grid.extent[0])
    for row, panel in enumerate(small):
        panel = panel._replace(pixels=_hatched(panel.pixels, predicted, _STRIPES // len(small)))
        _draw_panel(figure.add_subplot(cells[row, 1]), window, panel, None)
    notes = [title, sheet.heading, plan.basis, sheet.crs, f"{sheet.tiles.recipe.resolution:g} m cells"]
    figure.suptitle(printable(" · ".join(filter(None, notes))), parse_math=False, fontsize=13)
    add_fallback_fonts(figure)
    return figure
