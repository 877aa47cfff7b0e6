"""One map as the page's data: its planes, its layers and what is listed under it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastchan._text import printable
from fastchan.maps.analysis.areas import Area
from fastchan.maps.analysis.classes import PROBABILITY_CLASSES, Classes, server_colors
from fastchan.maps.analysis.comparison import CLOSED, OPENED, VERDICTS, Comparison
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.analysis.diagnosis.diagnosis import Diagnosis
from fastchan.maps.analysis.shares import cell_table, shares_passing
from fastchan.maps.analysis.sheet import Sheet
from fastchan.maps.analysis.statistics import places_to_measure
from fastchan.maps.database.tiles import SIDE, Planes
from fastchan.maps.kriging.shadowing import Z90
from fastchan.maps.output.page.causes import causes_data
from fastchan.maps.output.page.packing import Frame, in_steps, packed, to_digits

Data = dict[str, Any]

_MOST_HOLES, _MOST_TRANSMITTERS = 30, 500
_DB_STEP = 1 / 16
_THRESHOLDS = 100
_TRIED_TILES = 11  # one in so many


def _classes(classes: Classes) -> Data:
    return {"breaks": classes.breaks, "colors": classes.colors, "labels": classes.labels, "unit": classes.unit}


def _thresholds(coverage: Coverage) -> list[float]:
    """Round steps over the values and past the classes, with the chosen one among them."""
    values, breaks = coverage.rows["value_db"].to_numpy(), coverage.classes.breaks
    ends = (
        [*np.quantile(values[np.isfinite(values)], [0, 1]), breaks[0], breaks[-1]]
        if np.isfinite(values).any()
        else breaks
    )
    if coverage.scale.quantity.scale in ("root", "log"):
        steps = np.array([float(f"{own:.2g}") for own in np.geomspace(breaks[0] / 10 or 1, max(ends) + 1, _THRESHOLDS)])
    else:
        step = 10.0 ** np.ceil(np.log10((max(ends) - min(ends) + 1e-6) / (2 * _THRESHOLDS)))
        step = 1.0 if coverage.unit in ("dB", "dBm") else step
        steps = (step * np.arange(np.floor(min(ends) / step) - 1, np.ceil(max(ends) / step) + 1)).round(9)
    return sorted({*steps.tolist(), coverage.threshold_db})


def _areas(areas: list[Area], frame: Frame, sheet: Sheet) -> list[Data]:
    resolution = sheet.tiles.recipe.resolution

    def worst(area: Area) -> float | None:
        value = float(sheet._bands(sheet.tiles.at(np.array([area.place])))[0].values[0])
        return value if np.isfinite(value) else None

    return [
        {
            "area": own.area_m2,
            "samples": own.samples,
            "outline": frame.outline(own.shape, resolution),
            "at": frame.places(own.place)[0].tolist(),
            "worst": worst(own),
            "noService": own.no_service_m2,
        }
        for own in areas[:_MOST_HOLES]
    ]


class View:
    """`data` is all but the planes and the route, which `pack` makes at a chosen coarseness."""

    def __init__(self, sheet: Sheet, choice: dict[str, str], planes: Callable[[Planes], dict[str, Any]]) -> None:
        tiles, recipe = sheet.tiles, sheet.tiles.recipe
        corners = recipe.centers(np.concatenate([tiles.corners, tiles.corners + SIDE]))
        self.sheet, self.frame, self._planes = sheet, Frame(sheet.crs, corners), planes
        low, high = (recipe.centers(end) for end in sheet.regions[0])
        self.data: Data = {
            "choice": {name: printable(text) for name, text in choice.items()},
            "name": printable(sheet.name or "level"),
            "unit": printable(sheet.unit),
            "better": sheet.better,
            "frame": self.frame.as_data(),
            "origin": recipe.origin,
            "resolution": recipe.resolution,
            "bounds": self.frame.places([low - recipe.resolution, high + recipe.resolution]).tolist(),
            "regions": [self.frame.places(recipe.centers(np.array(box))).tolist() for box in sheet.regions[:12]],
            "classes": _classes(sheet.classes),
            "verdict": None,  # or from `verdict_data`
        }

    @property
    def cells(self) -> int:
        return int((~np.isnan(self.sheet.tiles.flat[:, self.sheet.tiles.known_plane])).sum())

    def likely_size(self, step: int) -> float:
        """Of the planes as `pack` gives them, from some of the tiles."""
        some = (tiles := self.sheet.tiles.planes)[::_TRIED_TILES, step // 2 :: step, step // 2 :: step]
        return sum(len(packed(values)) for values in self._planes(some).values()) * len(tiles) / max(len(some), 1)

    def pack(self, step: int, dots: int) -> Data:
        """With the middle cell of each `step` by `step`, and at most `dots` places of the route."""
        tiles = self.sheet.tiles
        planes = self._planes(tiles.planes[:, step // 2 :: step, step // 2 :: step])
        arrays = {name: packed(values) for name, values in planes.items()} | {
            "tiles": packed((tiles.corners // SIDE).T.astype("<i4"))
        }
        if isinstance(self.sheet, Coverage):
            xy, values = self.sheet.measured(dots)
            east, north = ((self.frame.places(xy) - self.frame.middle) / self.frame.size).T.astype(np.float32)
            arrays |= {"east": packed(east), "north": packed(north), "logged": packed(to_digits(values))}
        return self.data | {"step": step, "arrays": arrays}


def _other_holes(coverage: Coverage, diagnosis: Diagnosis | None) -> list[Area]:
    """Those that are not already among the bad areas."""
    import shapely

    if diagnosis is None or not coverage.holes or (coverage.name or "level") not in diagnosis.thresholds:
        return coverage.holes
    areas = diagnosis.areas
    if not coverage.scale.name:  # interference nearby does not explain a hole in the level
        areas = areas[~(areas["served_db"] > coverage.threshold_db) | (areas["no_service_share"] > 0.25)]
    listed = set(shapely.STRtree(areas["geometry"]).query([own.shape for own in coverage.holes], "intersects")[0])
    return [own for place, own in enumerate(coverage.holes) if place not in listed]


def coverage_view(
    coverage: Coverage, choice: dict[str, str], held_out: Data | None = None, diagnosis: Diagnosis | None = None
) -> View:
    scale = coverage.scale

    def planes(own: Planes) -> dict[str, Any]:
        mean, spread = in_steps(own[..., 0], _DB_STEP), in_steps(own[..., 1], _DB_STEP)
        found = {
            "mean": mean,
            "spread": spread,
            "server": in_steps(own[..., 2], 1),
            "service": in_steps(own[..., 3], 1 / 64),
        }
        if scale.name:
            ends = [scale.inverse(own[..., 0] + side * Z90 * own[..., 1]) for side in (-1, 1)]
            low, high = np.fmin(*ends), np.maximum(*ends)
            found |= {
                name: to_digits(values)
                for name, values in zip(
                    ("value", "std", "low", "high"), (*coverage._values_of(own), low, high), strict=True
                )
            }
        return found

    view, thresholds = View(coverage, choice, planes), np.array(_thresholds(coverage))
    shares, frame, recipe = shares_passing(coverage, thresholds), view.frame, coverage.tiles.recipe
    (colors, largest), table = server_colors(coverage.server_ranks), cell_table(coverage)
    holes = _other_holes(coverage, diagnosis)
    view.data |= {
        "kind": "coverage",
        "spreadClasses": _classes(coverage.spread_classes),
        "probabilityClasses": _classes(PROBABILITY_CLASSES),
        "servers": [printable(name) for name in coverage.cell_ids],
        "serverColors": colors,
        "largestServers": largest,
        "thresholds": thresholds.tolist(),
        "mappedThresholds": np.asarray(scale.forward(thresholds)).tolist(),
        "threshold": coverage.threshold_db,
        "shares": {
            name: None if shares[name] is None else shares[name].round(4).tolist()
            for name in ("samples", "distance", "area")
        },
        "samples": len(coverage.rows),
        "drivenKm": shares["driven_km"],
        "area": view.cells * recipe.resolution**2,
        "phone": printable(coverage.phone),
        "dates": coverage.dates,
        "isClipped": recipe.area is not None,
        "fallsBack": coverage.falls_back,
        "cells": [row | {"cell_id": printable(row["cell_id"])} for row in table[:_MOST_TRANSMITTERS]],
        "numCells": len(table),
        "holes": _areas(holes, frame, coverage),
        "numHoles": len(holes),
        "hasListedHoles": len(holes) < len(coverage.holes),
        "causes": diagnosis and causes_data(diagnosis, frame, recipe.resolution),
        "sites": [
            {"name": printable(name), "at": frame.places(site[:2])[0].tolist(), "azimuth": site.azimuth_deg}
            for name, site in coverage.sites.items()
        ],
        "next": [
            {"at": frame.places([own["x"], own["y"]])[0].tolist(), "gap": own["gap_m"]}
            for own in places_to_measure(coverage)
        ],
        "heldOut": held_out,
    }
    return view


def comparison_view(comparison: Comparison, choice: dict[str, str]) -> View:
    def planes(own: Planes) -> dict[str, Any]:
        is_db = comparison.unit in ("dB", "dBm")
        change, std = (in_steps(own[..., plane], _DB_STEP) if is_db else to_digits(own[..., plane]) for plane in (0, 1))
        return {"value": change, "std": std, "verdict": in_steps(own[..., 2], 1)}

    view = View(comparison, choice, planes)
    view.data |= {
        "kind": "comparison",
        "verdicts": list(VERDICTS.items()),
        "summary": {
            name: part
            for name, part in comparison.summary().items()
            if name in ("shares", "mean_change", "compared_km2", "service_lost_share")
        },
        "dates": ", against ".join(filter(None, [comparison.before.dates, comparison.after.dates])),
        "threshold": comparison.threshold_db,
        "opened": _areas(comparison._areas(OPENED), view.frame, comparison),
        "closed": _areas(comparison._areas(CLOSED), view.frame, comparison),
    }
    return view
