"""A plan as a page; or the change between two, with both."""

from typing import Any

import numpy as np

from fastchan._files import PathLike
from fastchan._text import printable
from fastchan.maps.analysis.classes import PROBABILITY_CLASSES, server_colors
from fastchan.maps.analysis.comparison import VERDICTS
from fastchan.maps.analysis.planning.change import PlanChange
from fastchan.maps.analysis.planning.plan import Plan
from fastchan.maps.analysis.planning.sheet import MEASURED
from fastchan.maps.database.tiles import Planes
from fastchan.maps.output.background import Background
from fastchan.maps.output.page.packing import in_steps
from fastchan.maps.output.page.page import _write
from fastchan.maps.output.page.streets import streets_of
from fastchan.maps.output.page.views import View, _classes

_DB_STEP = 1 / 4
_MOST_MARKED = 20


def _planes(planes: Planes) -> dict[str, Any]:
    value, std = (in_steps(planes[..., plane], _DB_STEP) for plane in (0, 1))
    return {"value": value, "std": std, "number": planes[..., 2], "measured": planes[..., MEASURED]}


def _view(sheet: Plan | PlanChange, name: str) -> View:
    view, plan = View(sheet, {"Map": name}, _planes), sheet if isinstance(sheet, Plan) else sheet.after
    colors, largest = server_colors(plan.server_ranks)
    marked = np.empty((0, 2)) if plan.candidates_xy is None else plan.candidates_xy[:_MOST_MARKED]
    view.data |= {
        "kind": "plan",
        "dates": plan.basis,  # which the page puts under its title
        "verdicts": None if sheet is plan else list(VERDICTS.items()),
        "summary": sheet.summary(),
        "spreadClasses": _classes(sheet.spread_classes),
        "probabilityClasses": _classes(PROBABILITY_CLASSES),
        "servers": [printable(own) for own in plan.cell_ids],
        "serverColors": colors,
        "largestServers": largest,
        "sites": [
            {"name": printable(own), "at": view.frame.places(site[:2])[0].tolist(), "azimuth": site.azimuth_deg}
            for own, (site, *_) in zip(plan.cell_ids, plan.antennas, strict=True)
        ],
        "candidates": [view.frame.places(own)[0].tolist() for own in marked],
    }
    return view


def write_plan_page(
    plan: Plan | PlanChange,
    path: PathLike,
    *,
    title: str = "Plan",
    background: Background | None = None,
    tiles: str | None = None,
    tiles_credit: str = "",
) -> None:
    """Write one HTML file with a plan, its sites and its candidates; or with a change, and the two plans behind it.

    Args:
        plan: From `plan`, or from `compare` for two plans.
        path: The .html file.
        title: The heading.
        background: A picture to lie under the map.
        tiles: The address of street tiles, with {z}, {x} and {y}, in place of OpenStreetMap's.
        tiles_credit: The credit that their provider asks for.

    Raises:
        OSError: The file cannot be written.
    """
    streets = streets_of(tiles, tiles_credit)
    sheets: dict[str, Plan | PlanChange]
    sheets = {"": plan} if isinstance(plan, Plan) else {"Change": plan, "Before": plan.before, "After": plan.after}
    views = [_view(own, name) for name, own in sheets.items()]
    _write(path, views, " · ".join(filter(None, [title, plan.heading])), background, streets, plan.notes, None)
