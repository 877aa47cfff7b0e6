"""A route as a chart by distance."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from fastchan._text import printable
from fastchan.maps.analysis.classes import NO_SERVICE_COLOR, OUTLINE_COLOR, UNKNOWN_COLOR, number_text, server_colors
from fastchan.maps.analysis.route import Route
from fastchan.maps.logs.groups import run_sizes, run_starts
from fastchan.maps.output.fonts import add_fallback_fonts
from fastchan.maps.output.picture import short_id

_LINE_COLOR = "#1f4e8c"
_MOST_LABELS = 6


def _shade(axes: Any, edges: Any, marked: Any, **style: Any) -> None:
    starts = run_starts(marked)
    spans = np.column_stack([edges[starts], edges[starts + run_sizes(starts, len(marked))] - edges[starts]])
    axes.broken_barh(spans[marked[starts]], (0, 1), transform=axes.get_xaxis_transform(), linewidth=0, **style)


def _band(axes: Any, along: Any, values: pd.DataFrame, label: str) -> None:
    middle, low, high = values.to_numpy().T
    axes.fill_between(along, low, high, color=_LINE_COLOR, alpha=0.22, linewidth=0, label="90% of passes")
    axes.plot(along, middle, color=_LINE_COLOR, linewidth=1.2, label="expected")
    axes.set_ylabel(printable(label), parse_math=False)


def _servers(axes: Any, route: Route, edges: Any) -> None:
    numbers, names = pd.factorize(route.table["cell_id"])
    colors, largest = server_colors(np.argsort(np.argsort(-np.bincount(numbers[numbers >= 0]), kind="stable")))
    for color in dict.fromkeys(colors):
        own = np.isin(numbers, np.flatnonzero(np.array(colors) == color))
        axes.stairs(route.table["cell_chance"].where(own, 0), edges, fill=True, color=color, linewidth=0)
    keys = [Patch(color=colors[own], label=short_id(names[own], route.coverage.key.network)) for own in sorted(largest)]
    keys += [Patch(color="none", label=f"colours repeat\nfor {len(names) - len(keys):,} more")] * (
        len(names) > len(keys)
    )
    _legend(axes, keys, ncols=1 + (len(keys) > 7), columnspacing=0.8)
    axes.set(ylabel="Likeliest server,\nand its chance", ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _outages(axes: Any, route: Route, edges: Any, metres: float) -> None:
    axes.stairs(route.table["outage_chance"].fillna(0), edges, fill=True, color=OUTLINE_COLOR, linewidth=0)
    stretches, taken = route.outages, list[float]()
    axes.hlines(stretches["chance"], stretches["from_m"] / metres, stretches["to_m"] / metres, "black", linewidth=2)
    for own in stretches.loc[(stretches["chance"] * stretches["length_m"]).nlargest(_MOST_LABELS).index].itertuples():
        middle = np.clip((own.from_m + own.to_m) / 2 / metres, 0.03 * edges[-1], 0.97 * edges[-1])
        if all(abs(middle - other) > edges[-1] / 16 for other in taken):
            taken.append(middle)
            axes.annotate(
                f"{own.length_m:,.0f} m",
                (middle, own.chance),
                (0, 3),
                textcoords="offset points",
                ha="center",
                fontsize=9,
            )
    keys = [Patch(color=OUTLINE_COLOR, label="at this place")]
    _legend(
        axes,
        keys + axes.plot([], [], color="black", linewidth=2, label="anywhere in the stretch,\nwith the usual length"),
    )
    axes.set(ylabel="Chance of\nan outage", ylim=(0, 1.17), yticks=[0, 0.5, 1])
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _legend(axes: Any, keys: list[Any], **options: Any) -> None:
    legend = axes.legend(handles=keys, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9, **options)
    for text in legend.get_texts():
        text.set_parse_math(False)


def draw_route(route: Route, title: str = "") -> Figure:
    """Draw the level, any throughput, the chance of an outage and the server, by distance.

    Args:
        route: From `maps.route`.
        title: The heading.

    Returns:
        A Matplotlib figure.
    """
    table, edges = route.table, np.r_[0, route.steps.length_m.cumsum()]
    metres, unit = (1000, "km") if edges[-1] >= 2000 else (1, "m")
    along, edges, rates = table["distance_m"] / metres, edges / metres, table.filter(like="throughput") / 1000
    has_rates, has_servers = bool(rates.notna().any(axis=None)), table["cell_id"].nunique() > 0
    heights = [3, *[1.8] * has_rates, 1.6, *[1.6] * has_servers]
    figure = Figure(figsize=(13, sum(heights) + 1), layout="constrained")
    panels = figure.subplots(len(heights), sharex=True, height_ratios=heights)

    name = route.coverage.name or "level"
    label = name[0].upper() + name[1:] + f" ({route.unit})" * bool(route.unit and route.unit not in name)
    _band(panels[0], along, table[["value", "low_90", "high_90"]], label)
    panels[0].axhline(route.threshold_db, color=OUTLINE_COLOR, label=f"threshold, {number_text(route.threshold_db)}")
    if has_rates:
        _band(panels[1], along, rates, "Throughput (Mbit/s)")
        panels[1].set_ylim(bottom=0)
    _outages(panels[1 + has_rates], route, edges, metres)
    if has_servers:
        _servers(panels[-1], route, edges)
    states = {"unknown": {"facecolor": UNKNOWN_COLOR, "hatch": "//", "edgecolor": "#cccccc"}}
    states["no service"] = {"facecolor": NO_SERVICE_COLOR + "55"}
    for axes in panels:
        for state, style in states.items():
            if (marked := table["state"].to_numpy() == state).any():
                _shade(axes, edges, marked, label=state, zorder=0, **style)
        for number, edge in enumerate(edges[run_starts(route.steps.segment)[1:]]):
            axes.axvline(edge, color="black", linestyle=":", linewidth=1, label="gap in the line" * (not number))
        axes.grid(alpha=0.25)
    _legend(panels[0], panels[0].get_legend_handles_labels()[0])
    panels[-1].set(xlabel=f"Distance along the line ({unit})", xlim=(0, edges[-1]))
    figure.align_ylabels(panels)
    heading = " · ".join(filter(None, [title, route.coverage.heading, route.coverage.dates]))
    figure.suptitle(
        "\n".join(map(printable, filter(None, [heading, *route.outlook.split("\n")]))), parse_math=False, fontsize=11
    )
    add_fallback_fonts(figure)
    return figure
