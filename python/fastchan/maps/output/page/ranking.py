"""A ranking as a page: the map of the best, and each one's own."""

from typing import Any

from fastchan._files import PathLike
from fastchan.maps.analysis.ranking import BEST, CLEAR, LEAD, Ranking
from fastchan.maps.database.tiles import Planes
from fastchan.maps.output.background import Background
from fastchan.maps.output.page.packing import to_digits
from fastchan.maps.output.page.page import _write
from fastchan.maps.output.page.streets import streets_of
from fastchan.maps.output.page.views import View, _classes, coverage_view


def _view(ranking: Ranking) -> View:
    def planes(own: Planes) -> dict[str, Any]:
        return {"value": own[..., BEST], "lead": to_digits(own[..., LEAD]), "clear": own[..., CLEAR]}

    view = View(ranking, {"Map": f"Best {ranking.by}"}, planes)
    view.data |= {
        "kind": "ranking",
        "summary": ranking.summary(),
        "paleColors": ranking.classes.pale_colors,
        "leadClasses": _classes(ranking.lead_classes),
    }
    return view


def write_ranking_page(
    ranking: Ranking,
    path: PathLike,
    *,
    title: str = "Ranking",
    background: Background | None = None,
    tiles: str | None = None,
    tiles_credit: str = "",
) -> None:
    """Write one HTML file with a ranking, its differences, the map of the best and each one's own map.

    Args:
        ranking: From `rank`.
        path: The .html file.
        title: The heading.
        background: A picture to lie under the map.
        tiles: The address of street tiles, with {z}, {x} and {y}, in place of OpenStreetMap's.
        tiles_credit: The credit that their provider asks for.

    Raises:
        OSError: The file cannot be written.
    """
    streets = streets_of(tiles, tiles_credit)
    views = [_view(ranking), *(coverage_view(own, {"Map": name}) for name, own in ranking.coverages.items())]
    _write(path, views, " · ".join(filter(None, [title, ranking.heading])), background, streets, ranking.notes, None)
