"""Choosing a page's maps, fitting them into its size, and writing it."""

import base64
import io
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.resources import files
from typing import Any

import numpy as np

from fastchan._files import PathLike, replacing
from fastchan._text import printable
from fastchan._threads import side_by_side
from fastchan.maps.analysis.acceptance import Acceptance, check_coverage
from fastchan.maps.analysis.classes import NO_SERVICE_COLOR, OUTLINE_COLOR
from fastchan.maps.analysis.comparison import Comparison
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.analysis.diagnosis.diagnosis import Diagnosis, diagnoses_for
from fastchan.maps.analysis.statistics import validated
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.database.tiles import SIDE
from fastchan.maps.logs.log import Log
from fastchan.maps.output.background import Background
from fastchan.maps.output.page.causes import verdict_data
from fastchan.maps.output.page.streets import streets_of
from fastchan.maps.output.page.views import Data, View, comparison_view, coverage_view

MOST_BYTES = 10_000_000
_MAPS_BYTES, _BACKGROUND_BYTES = 7_500_000, 1_500_000  # as text; the rest is for the script and the lists
_BYTES_A_CELL = 1.5  # about the least that a cell takes
_MOST_VIEWS = 30
_MOST_DOTS = 150_000  # of all views' routes
_MOST_OTHER_ROWS = 400_000  # that are fitted for the quantities which were not asked for


def _choice(coverage: Coverage) -> dict[str, str]:
    return {"Network": str(coverage.key.network), "Floor": coverage.key.floor, "Quantity": coverage.name or "level"}


def _other_maps(database: ChannelDatabase, first: Coverage, notes: list[str]) -> Iterator[Coverage]:
    """Every network and floor, in the chosen quantity and the database's own, and in others while they are cheap."""
    shown, quantities = {(first.key, first.name)}, list(dict.fromkeys([first.quantity, None, *database.measured]))
    extra = [own for own in quantities[1:] if own is not None and not database._holds_as_level(own)]
    affordable = min(_MOST_OTHER_ROWS // len(database.records), math.ceil(_MOST_VIEWS / len(database.maps)))

    def fitted(quantity: str | None) -> ChannelDatabase | str:
        if quantity in extra[affordable:]:
            return f"{quantity} is left out of this page for its size: ask for it with --quantity"
        try:
            return database if quantity is None else database.of_quantity(quantity)
        except ValueError as error:
            return f"{quantity} is left out: {error}"

    for source in side_by_side(fitted, quantities):
        if isinstance(source, str):
            notes.append(source)
            continue
        for key in source.maps:
            name = source.quantities.get(key.network, "")
            if (key, name) not in shown and len(source.maps[key].served.tiles.keys):
                if len(shown) >= _MOST_VIEWS:
                    notes.append(f"the page holds {_MOST_VIEWS} maps, and leaves out some {name or 'levels'}")
                    break
                shown.add((key, name))
                own = Coverage._of_map(source, key, None)
                is_alike = name == first.name and own._usual.threshold == first._usual.threshold
                yield replace(own, threshold_db=first.threshold_db, is_median=first.is_median) if is_alike else own


def _thin(steps: list[int], sizes: list[float], size_at: Callable[[int], float]) -> None:
    """Doubles `steps` until the maps fit: the largest maps first, and the first map last."""
    while sum(sizes) > _MAPS_BYTES:
        weights = [
            size * (step < SIDE) / (1 if place else len(steps) ** 0.5 * 2)
            for place, (size, step) in enumerate(zip(sizes, steps, strict=True))
        ]
        if not any(weights):
            raise ValueError(
                f"these maps do not fit a page of {MOST_BYTES // 10**6} MB: filter them, or use a coarser resolution"
            )
        steps[place := int(np.argmax(weights))] *= 2
        sizes[place] = size_at(place)


def _packed(views: list[View]) -> list[Data]:
    """At full detail if that fits. Trials on a few tiles spare most of the packing that would be thrown away."""
    dots, cells, places = _MOST_DOTS // max(len(views), 3), [view.cells for view in views], range(len(views))
    steps = [min(SIDE, 2 ** math.ceil(math.log2(max(1, _BYTES_A_CELL * count / _MAPS_BYTES)) / 2)) for count in cells]
    packs: dict[int, Data] = {}

    def tried(place: int) -> float:
        return views[place].likely_size(steps[place])

    def made(place: int) -> float:
        packs[place] = views[place].pack(steps[place], dots)
        return len(json.dumps(packs[place]))

    for size_at in tried, made:
        _thin(steps, list(side_by_side(size_at, places)), size_at)
    return [packs[place] for place in places]


def _background(background: Background, view: View) -> Data:
    from PIL import Image

    (west, south), (east, north) = view.data["bounds"]
    margin, crs = max(east - west, north - south) / 10, view.sheet.crs
    extent = west - margin, east + margin, south - margin, north + margin
    image = Image.fromarray(background._pixels(extent, crs, crs and "EPSG:3857"))
    if image.getchannel("A").getextrema() == (0, 0):
        raise ValueError(f"{background.path} lies nowhere near the map")
    while True:
        image.save(content := io.BytesIO(), "WEBP", quality=80, method=2)
        if len(text := base64.b64encode(content.getvalue()).decode()) <= _BACKGROUND_BYTES:
            return {"url": f"data:image/webp;base64,{text}", "bounds": [extent[::2], extent[1::2]]}
        image = image.reduce(2)


def _write(
    path: PathLike,
    views: list[View],
    title: str,
    background: Background | None,
    streets: Data,
    notes: list[str],
    log: Log | None,
) -> None:
    """Of the log, only counts: its notes name files and the places of dropped fixes, and a page is passed on."""
    import jinja2

    import fastchan

    folder = files(__package__)
    data = {
        "onEarth": views[0].sheet.crs is not None,
        "colors": {"noService": NO_SERVICE_COLOR, "outline": OUTLINE_COLOR},
        "background": background and _background(background, views[0]),
        "streets": streets,
        "views": _packed(views),
    }
    # A browser's tools would ask for the source map that Leaflet names.
    sources = {
        name: folder.joinpath(name).read_text(encoding="utf-8").partition("//# sourceMappingURL")[0]
        for name in _SOURCES
    }
    dropped = {reason: count for reason, count in log.dropped.items() if count} if log else None
    context: dict[str, Any] = {"title": printable(title), "data": data, "sources": sources, "dropped": dropped}
    context |= {
        "kept": len(log.rows) if log else 0,
        "notes": [printable(note) for note in notes],
    }
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"allow_nan": False, "separators": (",", ":")}
    template = environment.from_string(folder.joinpath("report.html").read_text(encoding="utf-8"))
    with replacing(path) as temporary:
        temporary.write_text(template.render(context, version=fastchan.__version__), encoding="utf-8")


_SOURCES = (
    "leaflet/LICENSE",
    "leaflet/leaflet.css",
    "leaflet/leaflet.min.js",
    "report.css",
    "raster.js",
    "text.js",
    "ranking.js",
    "plan.js",
    "causes.js",
    "report.js",
)


def _usual_verdict(coverage: Coverage) -> Acceptance | None:
    """None where the threshold may only be the log's median, or the map is not of what a phone is served."""
    return check_coverage(coverage) if coverage.is_served and coverage._usual.threshold is not None else None


def write_page(
    database: ChannelDatabase,
    path: PathLike,
    coverage: Coverage | None = None,
    *,
    title: str = "Coverage report",
    background: Background | None = None,
    log: Log | None = None,
    held_out: Data | bool | None = True,
    diagnosis: Diagnosis | None = None,
    acceptance: Acceptance | None = None,
    tiles: str | None = None,
    tiles_credit: str = "",
) -> None:
    """Write the report: one HTML file with the database's maps, which needs no network.

    Args:
        database: The database to show.
        path: The .html file.
        coverage: The map to start on; by default the database's first.
        title: The heading.
        background: A picture to lie under the map.
        log: The log that was read, to show how many rows were dropped and why.
        held_out: True to measure the first map's accuracy, False not to, or the figures that `summarize` gave.
        diagnosis: From `diagnose`, to show for its network in place of one at the maps' own thresholds.
        acceptance: From `check`, to head its network's maps in place of a verdict on each one's threshold in 95%.
        tiles: The address of street tiles, with {z}, {x} and {y}, in place of OpenStreetMap's.
        tiles_credit: The credit that their provider asks for.

    Raises:
        ValueError: The maps do not fit 10 MB, or the background lies nowhere near them.
        OSError: The file cannot be written.
    """
    streets, first, notes = streets_of(tiles, tiles_credit), coverage or Coverage.of(database), list[str]()
    score = validated(database, first) if held_out is True else held_out or None
    coverages = [first, *(_other_maps(database, first, notes) if first.is_served else ())]
    diagnoses = {diagnosis.key: diagnosis} if diagnosis else {}
    diagnoses |= diagnoses_for(database, [own for own in coverages if own.key not in diagnoses])

    def view_of(own: Coverage) -> View:
        view = coverage_view(own, _choice(own), score if own is first else None, diagnoses.get(own.key))
        if found := acceptance if acceptance and acceptance.network == own.heading else _usual_verdict(own):
            view.data["verdict"] = verdict_data(found, view.frame, own.tiles.recipe.resolution)
        return view

    _write(path, list(side_by_side(view_of, coverages)), title, background, streets, notes, log)


def write_comparison_page(
    comparison: Comparison,
    path: PathLike,
    *,
    title: str = "Before and after",
    background: Background | None = None,
    tiles: str | None = None,
    tiles_credit: str = "",
) -> None:
    """Write one HTML file with a change, and the two maps behind it.

    Args:
        comparison: From `compare`.
        path: The .html file.
        title: The heading.
        background: A picture to lie under the map.
        tiles: The address of street tiles, with {z}, {x} and {y}, in place of OpenStreetMap's.
        tiles_credit: The credit that their provider asks for.

    Raises:
        OSError: The file cannot be written.
    """
    views = [comparison_view(comparison, {"Map": "Change"})]
    views += [
        coverage_view(own, {"Map": name}) for name, own in (("Before", comparison.before), ("After", comparison.after))
    ]
    _write(
        path,
        views,
        " · ".join(filter(None, [title, comparison.heading])),
        background,
        streets_of(tiles, tiles_credit),
        list(comparison.notes),
        None,
    )
