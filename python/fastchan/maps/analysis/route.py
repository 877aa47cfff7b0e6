"""What a new pass along a line will get, and the chance and length of its outages."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fastchan._arrays import Mask, Rows, Vector
from fastchan._checks import positive
from fastchan.maps.analysis.chances import DRAWS, NewPasses, server_chances, service_in_holes
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.analysis.line import Steps, corners_of, steps_of
from fastchan.maps.database.answer import Answer
from fastchan.maps.database.choosing import Floor
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.database.replay import Replay
from fastchan.maps.database.tile_map import LEVEL, SERVER, SERVICE, SPREAD, TileMap
from fastchan.maps.database.tiles import Planes
from fastchan.maps.logs.groups import run_sizes, run_starts
from fastchan.maps.logs.transmitters import is_unnamed
from fastchan.maps.model.passes import UNSEEN_PASS_DB
from fastchan.maps.spatial.projection import project, unproject
from fastchan.maps.survey.keys import MapKey
from fastchan.maps.survey.records import MEASURED
from fastchan.maps.survey.scans import Role

AT_RISK = 0.1  # the chance of an outage from which a place is listed
_BRIDGED_STEPS = 10  # places at risk that lie this close are one stretch
_COARSE_SIDES = 3  # of a sample's square; a longer step passes over what the map shows
_LENGTHS_M = (10, 30, 100, 300, 1000, 3000)


def chance_text(chance: float) -> str:
    """No pass is certain."""
    return "-" if chance != chance else "<1%" if chance < 0.005 else ">99%" if chance > 0.995 else f"{chance:.0%}"


def length_text(metres: float) -> str:
    return f"{round(metres / 1000, 2):,g} km" if metres >= 1000 else f"{metres:.3g} m"


@dataclass(frozen=True, eq=False)
class Route:
    """What a new pass along a line will get. Make one with `route`.

    An outage is a run of steps without service, or no better than the threshold. Unknown ground is in no figure.

    Attributes:
        table: A row for each step, at its middle: distance_m, segment, x and y, on the Earth lat and lon, state
            ("served", "no service" or "unknown"), value with low_90 and high_90 (in `unit`), where it was measured
            throughput_kbps with its own two, cell_id, cell_chance and outage_chance.
        outages: A row for each stretch at risk: from_m, to_m, the chance of an outage in it, the length_m that is then
            lost with low_90_m and high_90_m, the no_service_m of the map, and its weakest place.
        total_m: For each of 1,000 drawn passes, the length of all its outages.
        longest_m: Likewise, that of its longest.
        threshold_db: The value that counts as covered, in `unit`.
        unit: That of the values, such as "dBm".
    """

    table: pd.DataFrame = field(repr=False)
    outages: pd.DataFrame = field(repr=False)
    total_m: Vector = field(repr=False)
    longest_m: Vector = field(repr=False)
    threshold_db: float
    unit: str
    steps: Steps = field(repr=False)
    coverage: Coverage = field(repr=False)

    def chance_of_outage(self, longer_than_m: float = 0.0) -> float:
        """That a pass has at least one outage `longer_than_m`; NaN if nothing is known of the line."""
        return float(np.mean(self.longest_m > longer_than_m)) if self.known_m else np.nan

    @property
    def known_m(self) -> float:
        """The length that lies on the map."""
        return float(self.steps.length_m @ (self.table["state"] != "unknown"))

    @property
    def outlook(self) -> str:
        """The chance and length of outages, in a line or two."""
        if not self.known_m:
            return "Nothing is known of this line"
        side = "below" if self.coverage.better == "higher" else "above"
        limit = f"{self.coverage.name or 'level'} at or {side} {self.threshold_db:,g} {self.unit}".strip()
        where = f" on the known {length_text(self.known_m)}" * bool((self.table["state"] == "unknown").any())
        lacks = "no service, " + "only 2G or 3G, " * self.coverage.falls_back
        text = f"Chance of an outage{where} ({lacks}or {limit}): {chance_text(self.chance_of_outage())}"
        for name, draws in ("\nLost in all:", self.total_m), ("; in the longest outage:", self.longest_m):
            middle, low, high = np.quantile(draws, [0.5, 0.05, 0.95])
            text += f"{name} {middle:,.0f} m (90%: {low:,.0f} to {high:,.0f})" * bool(high)
        return text

    def summary(self) -> dict[str, Any]:
        """Plain data: the lengths, the unknown stretches, and the outages' figures, which are None off the map."""
        length_m, is_known = float(self.steps.length_m.sum()), bool(self.known_m)
        first, last = _stretches(self.table["state"].to_numpy() == "unknown", self.steps.segment, 1)
        limits = [0, *(own for own in _LENGTHS_M if self.steps.length_m.max() < own < self.known_m)]

        def spread(draws: Vector) -> dict[str, float] | None:
            figures = np.r_[draws.mean(), np.quantile(draws, [0.5, 0.05, 0.95])].round(1).tolist()
            return dict(zip(("mean", "median", "low_90", "high_90"), figures, strict=True)) if is_known else None

        return {
            "network": self.coverage.heading,
            "quantity": self.coverage.name,
            "unit": self.unit,
            "threshold_db": self.threshold_db,
            "length_m": round(length_m, 1),
            "segments": int(self.steps.segment[-1]),
            "unknown_m": round(length_m - self.known_m, 1) + 0.0,
            "unknown": _spans(self.steps, first, last).round(1).to_dict("records"),
            "outage_chances": [{"longer_than_m": own, "chance": self.chance_of_outage(own)} for own in limits]
            * is_known,
            "total_outage_m": spread(self.total_m),
            "longest_outage_m": spread(self.longest_m),
        }


def _stretches(marked: Mask, parts: Rows, bridged: int) -> tuple[Rows, Rows]:
    """The first and last of each group of marked steps that lie in one part, at most `bridged` apart."""
    rows = np.flatnonzero(marked)
    starts = run_starts(parts[rows], (np.diff(rows, prepend=0) > bridged).cumsum())
    return rows[starts], rows[starts + run_sizes(starts, len(rows)) - 1]


def _spans(steps: Steps, first: Rows, last: Rows) -> pd.DataFrame:
    along = np.r_[0, steps.length_m.cumsum()]
    return pd.DataFrame({"from_m": along[first], "to_m": along[last + 1]})


def _margins(coverage: Coverage, replay: Replay, xy: Vector, planes: Planes) -> Vector:
    """How far each step lies above the threshold, over its spread.

    A hole has no level, but some passes may have had service there, and their samples stand in.
    """
    planes, holes = planes.astype(float), planes[:, LEVEL] == -np.inf
    around = replay.index.around(xy[holes])
    planes[holes, LEVEL] = np.vecdot(around.weights, around.values) / around.weights.sum(axis=1)
    planes[holes, SPREAD] = UNSEEN_PASS_DB
    return coverage._margins_of(planes) / np.maximum(planes[:, SPREAD], 1e-9)


def _drawn_lengths(
    passes: NewPasses, steps: Steps, margins: Vector, service: Vector, first: Rows, last: Rows
) -> Vector:
    """[draw, 2 + stretch]: the length of all outages, of the longest, and of those in each stretch."""
    if not len(known := np.flatnonzero(~np.isnan(service))):
        return np.full((DRAWS, 2), np.nan)
    follows = (np.diff(known, prepend=-2) == 1) & (steps.segment[known] == steps.segment[known - 1])
    first, last, parts = np.searchsorted(known, first), np.searchsorted(known, last), []
    for failed in passes.outages(margins[known], service[known], steps.length_m.cumsum()[known]):
        lost = np.pad((failed * steps.length_m[known]).cumsum(axis=1), [(0, 0), (1, 0)])
        # What had been lost where the present outage began.
        before = np.maximum.accumulate(lost[:, :-1] * ~(follows & np.roll(failed, 1, axis=1)), axis=1)
        longest = (lost[:, 1:] - before).max(axis=1)
        parts.append(np.column_stack([lost[:, -1], longest, lost[:, last + 1] - lost[:, first]]))
    return np.concatenate(parts).round(6)


def _outages(table: pd.DataFrame, steps: Steps, margins: Vector, first: Rows, last: Rows, lost: Vector) -> pd.DataFrame:
    lengths: Any = (
        np.nanquantile(np.where(lost > 0, lost, np.nan), [0.5, 0.05, 0.95], axis=0) if lost.size else [[]] * 3
    )
    dead = np.r_[0, (steps.length_m * (table["state"] == "no service").to_numpy()).cumsum()]
    weakest = [start + margins[start : end + 1].argmin() for start, end in zip(first, last, strict=True)]
    figures = dict(zip(("length_m", "low_90_m", "high_90_m"), lengths, strict=True))
    found = _spans(steps, first, last).assign(chance=(lost > 0).mean(axis=0), **figures)
    places = table.filter(["x", "y", "lat", "lon", "cell_id"]).iloc[weakest].reset_index(drop=True)
    return found.assign(no_service_m=dead[last + 1] - dead[first]).join(places)


def _interval(answer: Answer, *names: str) -> dict[str, Vector]:
    """NaN without service, which the state tells."""
    parts = answer.value_db, *answer.interval()
    return {
        name: np.where(answer.value_db > -np.inf, own, np.nan).astype(float)
        for name, own in zip(names, parts, strict=True)
    }


def _warn_off_map(coverage: Coverage, lat: Any, lon: Any) -> None:
    is_swapped = False
    if coverage.crs and (abs(lon) <= 90).all():
        is_swapped = not np.isnan(coverage.tiles.at(np.nan_to_num(project(lon, lat, coverage.crs), posinf=0))).all()
    warnings.warn(
        "no part of the line is on the map" + ": latitude and longitude look swapped" * is_swapped, stacklevel=3
    )


def route(
    database: ChannelDatabase,
    line: str | os.PathLike[str] | ArrayLike | pd.DataFrame | None = None,
    threshold_db: float | None = None,
    *,
    lat: ArrayLike | None = None,
    lon: ArrayLike | None = None,
    technology: str | None = None,
    operator: str | None = None,
    floor: Floor = None,
    quantity: str | None = None,
    step_m: float | None = None,
) -> Route:
    """Forecast a new pass along a line: the level, throughput and server by distance, and the outages.

    Args:
        database: The database to look up.
        line: A GPX or GIS file of lines; a file or DataFrame that lists the corners, as lat and lon or x and y; or
            corners [n, 2] in the database's metres. NaN ends a segment.
        threshold_db: The value that counts as covered, in the map's unit. By default that of `Coverage.of`.
        lat: The corners' latitudes [n] in degrees, with `lon` in place of `line`.
        lon: Their longitudes [n].
        technology: Another network than the default, such as "LTE".
        operator: Another operator, by name or by MCC and MNC.
        floor: Another floor, or a height in metres.
        quantity: Judge by this rather than the level, such as "sinr", in its own unit.
        step_m: The longest step. By default it is as fine as the map's samples, mostly 10 m.

    Returns:
        The steps and the outages.

    Raises:
        ValueError: The line cannot be read, has no length or over 200,000 steps, or a choice matches nothing.

    Examples:
        >>> table = pd.DataFrame({"x": range(0, 2000, 10), "y": 0.0, "value_db": [-80.0] * 150 + [-130.0] * 50})
        >>> found = maps.route(maps.ChannelDatabase.build(maps.Log(table)), [[0, 0], [1990, 0]], -110)
        >>> found.chance_of_outage(longer_than_m=300)
        1.0
    """
    corners = corners_of(line, lat, lon, database.crs)
    judged = database if quantity is None else database.of_quantity(quantity)
    key = judged.choose(None, technology, operator, floor)[0]
    served, side_m = judged.maps[key].served, judged.maps[key].model.regions[0].side_m
    steps = steps_of(corners, side_m if step_m is None else positive("step_m", step_m))
    if (longest_m := steps.length_m.max()) > _COARSE_SIDES * side_m:
        warnings.warn(
            f"only the middle of each step of {length_text(longest_m)} is judged, so shorter outages can be missed; "
            f"the map has detail down to {length_text(side_m)}",
            stacklevel=2,
        )
    coverage, answer = Coverage._of_map(judged, key, threshold_db), served.query(steps.xy)
    planes, replay = served.tiles.at(steps.xy), judged._replay(key)
    is_known, is_served = ~np.isnan(planes[:, LEVEL]), planes[:, LEVEL] > -np.inf

    table = pd.DataFrame({"distance_m": steps.length_m.cumsum() - steps.length_m / 2, "segment": steps.segment})
    table[["x", "y"]] = steps.xy
    if database.crs:
        table["lat"], table["lon"] = unproject(steps.xy, database.crs)
    if not is_known.any():
        _warn_off_map(coverage, table.get("lat"), table.get("lon"))
    table["state"] = np.select([is_served, is_known], ["served", "no service"], "unknown")
    table = table.assign(**_interval(answer, "value", "low_90", "high_90"))
    if coverage.name != "throughput" and (rates := _throughput_map(database, key)) is not None:
        names = "throughput_kbps", "throughput_low_90_kbps", "throughput_high_90_kbps"
        table = table.assign(
            **{name: np.where(is_served, own, np.nan) for name, own in _interval(rates.query(steps.xy), *names).items()}
        )
    named = np.isin(planes[:, SERVER], [number for number, own in enumerate(served.servers) if not is_unnamed(own)])
    table["cell_id"], table["cell_chance"] = pd.Series(answer.cell_id, dtype=object), np.nan
    table.loc[~named, "cell_id"] = None
    table.loc[named, "cell_chance"] = server_chances(replay, steps.xy[named], planes[named, SERVER].astype(np.intp))
    passes, service = NewPasses(replay, coverage.rows), planes[:, SERVICE].astype(float)
    holes, road_m = is_known & ~is_served, judged.recipe.road_m(side_m)
    service[holes] = service_in_holes(coverage.rows, steps.xy[holes], service[holes], road_m)
    margins = _margins(coverage, replay, steps.xy, planes)
    table["outage_chance"] = chances = passes.chances(margins, service)

    first, last = _stretches(chances >= AT_RISK, steps.segment + (~is_known).cumsum(), _BRIDGED_STEPS)
    lost = _drawn_lengths(passes, steps, margins, service, first, last)
    outages = _outages(table, steps, coverage._margins_of(planes), first, last, lost[:, 2:])
    return Route(table, outages, lost[:, 0], lost[:, 1], coverage.threshold_db, coverage.unit, steps, coverage)


def _throughput_map(database: ChannelDatabase, key: MapKey) -> TileMap | None:
    """Of the same network and floor, if its serving rows measured any."""
    rows = database._survey.records_of(key)
    if (
        MEASURED + "throughput" not in rows
        or rows.loc[rows["role"] == Role.SERVING, MEASURED + "throughput"].isna().all()
    ):
        return None
    return own.served if (own := database.of_quantity("throughput").maps.get(key)) else None
