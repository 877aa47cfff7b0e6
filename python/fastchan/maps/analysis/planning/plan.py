"""The coverage to expect of a list of sites."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely
from numpy.typing import ArrayLike
from scipy import special

from fastchan._arrays import Rows, Vector
from fastchan._files import PathLike
from fastchan._progress import Bar
from fastchan.maps.analysis.line import corners_of, steps_of
from fastchan.maps.analysis.planning.antennas import Sites, names_of, positions_of, table_of
from fastchan.maps.analysis.planning.candidates import gains
from fastchan.maps.analysis.planning.ground import inside
from fastchan.maps.analysis.planning.planner import Options, Planner, Scene, prepare
from fastchan.maps.analysis.planning.propagation import Antenna, Places
from fastchan.maps.analysis.planning.sheet import GROUNDS, MEASURED, PlannedSheet
from fastchan.maps.analysis.sheet import Band
from fastchan.maps.database.answer import positions_of as query_positions
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.database.tiles import SIDE, Planes
from fastchan.maps.logs.log import Log
from fastchan.maps.logs.technologies import defaults_of
from fastchan.maps.sites.listing import Entry
from fastchan.maps.spatial.sites import DIFFRACTION, DISTANCE, KNOWN

if TYPE_CHECKING:
    from fastchan.maps.analysis.classes import Classes

LEVEL, SPREAD, SERVER = range(3)


@dataclass(frozen=True, eq=False)
class Plan(PlannedSheet):
    """What `plan` found. The writers of pictures, GeoTIFFs and GIS layers take it, and so does `compare`.

    Attributes:
        sites: A table of the antennas as they were planned, with each one's `state` against the survey ("new",
            "as logged", "not heard" or what changed) and the ground that it serves. `with_sites` takes it back.
        candidates: A table of the candidates, the best first; None without any.
        notes: What the reader should be told, such as what was assumed.
    """

    notes: list[str]
    planner: Planner
    entries: list[Entry]
    antennas: list[Antenna]
    scene: Scene
    candidates: pd.DataFrame | None = None
    candidates_xy: Vector | None = None
    route: Vector | None = None  # its corners

    @property
    def cell_ids(self) -> list[str]:
        return names_of(self.entries)

    @property
    def basis(self) -> str:
        return "calibrated by a survey" if self.planner.measurements else "from priors, with no survey"

    def with_sites(self, sites: Sites) -> Plan:
        """The plan for other `sites`, a file or a table, with the same calibration and settings."""
        return _planned(self.planner, *self.planner.read(sites))

    def query(
        self, xy: ArrayLike | None = None, *, lat: ArrayLike | None = None, lon: ArrayLike | None = None
    ) -> pd.DataFrame:
        """The cells at `xy` [n, 2] in the plan's metres, or at `lat` and `lon`.

        Returns:
            `value_db`, `std_db`, `cell_id`, `probability` of passing the threshold, and whether the ground is
            `measured`. Beyond the plan the numbers are NaN.
        """
        planes = self.tiles.at(np.atleast_2d(np.asarray(query_positions(xy, lat, lon, self.crs), float)))
        servers = np.array([*self.cell_ids, ""])[np.nan_to_num(planes[:, SERVER], nan=-1).astype(int)]
        columns = {"value_db": planes[:, LEVEL], "std_db": planes[:, SPREAD], "cell_id": servers}
        return pd.DataFrame(
            columns | {"probability": self.probability_of(planes), "measured": planes[:, MEASURED] == 1}
        )

    def probability_of(self, planes: Planes) -> Any:
        return special.ndtr((planes[..., LEVEL] - np.float32(self.threshold_db)) / planes[..., SPREAD])

    @cached_property
    def classes(self) -> Classes:
        from fastchan.maps.analysis.classes import value_classes

        usual = defaults_of(self.key.network.technology, self.name, self.unit)
        return value_classes(
            usual.classes if usual.unit == self.unit else (), self.unit, self.tiles.flat[:, 0], "higher"
        )

    def _bands(self, planes: Planes) -> list[Band]:
        return [
            Band("value_db", self.unit, planes[..., LEVEL]),
            Band("std_db", "dB", planes[..., SPREAD]),
            Band("best_server", "", planes[..., SERVER]),
            Band("probability_above_threshold", "", _rounded(self.probability_of(planes), 1024)),
            *self._ground_bands(planes),
        ]

    @property
    def tags(self) -> dict[str, Any]:
        return super().tags | {"cell_ids": json.dumps(self.cell_ids)}

    @cached_property
    def _covered_km2(self) -> Vector:
        """[antenna, ground]: the area to expect above the threshold where each is the likeliest server."""
        sums = np.zeros(2 * len(self.antennas))
        for planes in np.array_split(self.tiles.flat, len(self.tiles.flat) // 2**16 + 1):
            planes = planes[planes[:, SERVER] >= 0]
            kinds = (2 * planes[:, SERVER] + planes[:, MEASURED]).astype(int)
            sums += np.bincount(kinds, self.probability_of(planes), len(sums))
        return sums.reshape(-1, 2) * self.tiles.recipe.resolution**2 / 1e6

    @property
    def sites(self) -> pd.DataFrame:
        planned = [entry._replace(site=own.site) for entry, own in zip(self.entries, self.antennas, strict=True)]
        states = [own.state for own in self.antennas]
        return table_of(planned, self.crs).assign(state=states, covered_km2=self._covered_km2.sum(axis=1).round(6))

    @cached_property
    def server_ranks(self) -> Rows:
        """For each antenna, its place by the area that it covers, from 0."""
        return np.argsort(np.argsort(-self._covered_km2.sum(axis=1), kind="stable"))

    def _route_summary(self) -> dict[str, Any] | None:
        if self.route is None:
            return None
        steps = steps_of(self.route, self.tiles.recipe.resolution)
        planes, km = self.tiles.at(steps.xy), steps.length_m / 1000
        found: dict[str, Any] = {
            "length_km": round(km.sum(), 6),
            "beyond_km": round(km[np.isnan(planes[:, 0])].sum(), 6),
        }
        for flag, name in enumerate(GROUNDS):
            rows = planes[:, MEASURED] == flag
            covered = km[rows] @ self.probability_of(planes[rows])
            found[name] = {"length_km": round(km[rows].sum(), 6), "covered_km": round(covered, 6)}
        return found

    def summary(self) -> dict[str, Any]:
        """Plain data for JSON. `covered_km2` sums each cell's chance of passing the threshold."""
        planner, cell_km2, grounds = self.planner, self.tiles.recipe.resolution**2 / 1e6, {}
        for flag, name in enumerate(GROUNDS):
            spreads = self.tiles.flat[self.tiles.flat[:, MEASURED] == flag, SPREAD]
            grounds[name] = {
                "area_km2": round(len(spreads) * cell_km2, 6),
                "covered_km2": round(float(self._covered_km2[:, flag].sum()), 6),
                "median_std_db": round(float(np.median(spreads)), 1) if len(spreads) else None,
            }
        terms = {"level_at_100_m_db": KNOWN, "exponent": DISTANCE, "diffraction_weight": DIFFRACTION}
        means, stds = planner.path_loss.coefficients, np.sqrt(planner.path_loss.covariance.diagonal())
        return {
            "network": str(self.key.network),
            "quantity": self.name or None,
            "unit": self.unit,
            "threshold_db": self.threshold_db,
            "crs": self.crs,
            "resolution_m": self.tiles.recipe.resolution,
            "radius_m": planner.radius_m,
            "heights": list(surface.rasters) if (surface := self.scene.propagation.surface) else [],
            "logged_sites": len(planner.measurements.heard) if planner.measurements else 0,
            "path_loss": {name: [round(means[at], 2), round(stds[at], 2)] for name, at in terms.items()},
            **grounds,
            "route": self._route_summary(),
            "sites": _records(self.sites),
            "candidates": None if self.candidates is None else _records(self.candidates),
            "notes": self.notes,
        }


def _records(table: pd.DataFrame) -> list[Any]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _off_terrain(scene: Scene, xy: Vector, what: str) -> Iterator[str]:
    if off := int((~inside(scene.land, xy)).sum()):
        yield f"{off:,} of the {what} lie off the terrain, and the ground there is taken as level with its edge"


def _assumptions(planner: Planner, entries: list[Entry], antennas: list[Antenna], scene: Scene) -> Iterator[str]:
    for name, usual in planner.usual._asdict().items():
        blanks = sum(
            getattr(entry.site, name) is None and not own.logged for entry, own in zip(entries, antennas, strict=True)
        )
        if blanks and usual is not None:
            yield f"{blanks:,} of the sites have no {name}, and take {usual:.4g}"
        elif usual is None and name != "height_m" and any(getattr(own.site, name) is not None for own in antennas):
            yield f"the logged sites give no {name}, so a new site's is taken to be as theirs"
    if (surface := scene.propagation.surface) is None or surface.terrain is None:
        yield "there is no terrain, so the ground is taken as flat"
    else:
        xy = positions_of(entries)
        yield from _off_terrain(scene, xy, "sites")
        wanted = shapely.union_all(shapely.buffer(shapely.points(xy), 0.999 * planner.radius_m))
        if not scene.land.covers(wanted if planner.within is None else wanted.intersection(planner.within)):
            yield "the plan ends where the terrain does, within the sites' radius"
    if (exponent := planner.path_loss.coefficients[DISTANCE]) < 2:
        yield f"the survey's exponent of {exponent:.1f} is under that of free space, which overrates distant ground"
    if planner.measurements is not None:
        listed = {own.logged.cell_id for own in antennas if own.logged}
        if absent := sorted(set(planner.measurements.coverage.cell_ids) - listed):
            some = ", ".join(absent[:3]) + ", ..." * (len(absent) > 3)
            yield f"{len(absent):,} of the survey's servers are not in the list, and count as switched off: {some}"


def _rounded(values: Any, steps: int = 64) -> Any:
    """Further digits would say nothing, and double the size of a GeoTIFF."""
    return np.rint(values * steps) / steps


def _planned(planner: Planner, entries: list[Entry], notes: list[str]) -> Plan:
    antennas, scene = planner.antennas(entries), planner.scene(xy := positions_of(entries))
    tiles, propagation, done = planner.tiles(scene, xy), scene.propagation, 0
    with Bar("Planning") as bar:
        for places, planes, rows in scene.batches(tiles):
            level, server = propagation.network(antennas, places)
            measured, served = propagation.is_measured(antennas, places, server), server >= 0
            for plane, values in enumerate([_rounded(level.mean), _rounded(level.std), server, measured]):
                planes[:, plane][rows[served]] = values[served]
            bar((done := done + len(planes)) / len(tiles.flat))
    if not len((tiles := tiles.trimmed()).keys):
        raise ValueError(
            f"no cell of {planner.recipe.resolution:g} m lies within {planner.radius_m:,.0f} m of a site, on the "
            "terrain and in the area: check the sites' positions, or give a finer resolution"
        )
    notes = [*planner.notes, *notes, *_assumptions(planner, entries, antennas, scene)]
    about = planner.key, planner.crs, planner.unit, planner.name, planner.threshold_db
    return Plan(tiles, *about, notes, planner, entries, antennas, scene)


def _with_candidates(plan: Plan, entries: list[Entry]) -> Plan:
    planner, xy = plan.planner, positions_of(entries)
    candidates = [Antenna(planner.usual.filled(own.site), -1) for own in entries]
    scene = planner.scene(np.vstack([xy, positions_of(plan.entries)]))
    batches: Iterator[tuple[Places, Vector]]
    if plan.route is None:
        cell_km2, unit = planner.recipe.resolution**2 / 1e6, "km2"
        batches = ((own, np.full(len(rows), cell_km2)) for own, _, rows in scene.batches(planner.tiles(scene, xy)))
    else:
        steps, unit = steps_of(plan.route, planner.recipe.resolution), "km"
        rows = np.flatnonzero(inside(scene.area, steps.xy))
        parts = (rows[first : first + 32 * SIDE**2] for first in range(0, len(rows), 32 * SIDE**2))
        batches = ((scene.propagation.places(steps.xy[own]), steps.length_m[own] / 1000) for own in parts)
    found = gains(scene.propagation, plan.antennas, candidates, batches, plan.threshold_db)
    table = table_of([entry._replace(site=own.site) for entry, own in zip(entries, candidates, strict=True)], plan.crs)
    table = table.join(found.round(6).add_suffix(f"_{unit}")).iloc[np.argsort(-found["gain"], kind="stable")]
    table.insert(0, "rank", np.arange(1, len(table) + 1))
    notes = [*plan.notes, *_off_terrain(scene, xy, "candidates")]
    return replace(plan, notes=notes, candidates=table.reset_index(drop=True), candidates_xy=xy[table.index])


def plan(
    sites: Sites,
    terrain: PathLike | None = None,
    survey: Log | ChannelDatabase | None = None,
    *,
    buildings: PathLike | None = None,
    logged_sites: Sites | None = None,
    candidates: Sites | None = None,
    route: Any = None,
    technology: str | None = None,
    operator: str | None = None,
    threshold_db: float | None = None,
    radius_m: float | None = None,
    resolution: float | None = None,
    within: Any = None,
    crs: str | None = None,
) -> Plan:
    """Predict the strongest level of a list of sites over a region, with its spread.

    Args:
        sites: A file or a table with a row for each antenna that is on: its position, and if known its id, height,
            azimuth, tilt, frequency and power.
        terrain: A raster of the ground's heights, or a folder of tiles. By default the database's, or flat ground.
        survey: A log or a database to calibrate by. Without one, the technology's priors stand in, with a wide spread.
        buildings: A raster of heights above the ground, or a file of footprints.
        logged_sites: The antennas as they were during the survey. By default the database's own, or else `sites`.
        candidates: A list like `sites`, of places for one more antenna. Each is ranked by what it alone would add.
        route: A line as `maps.route` takes it, to count coverage along, and to rank the candidates by.
        technology: Such as "LoRa". By default the survey's or the list's, or else LTE.
        operator: Another of the survey's operators, by name or by MCC and MNC.
        threshold_db: The level that counts as covered; by default the technology's usual one, or the sensitivity
            that a survey of packets shows if that is higher.
        radius_m: How far each site is followed. By default as far as it may cover, up to 30 km.
        resolution: The side of a cell, in metres; chosen if None.
        within: Plan only inside these polygons: a GIS file, WKT in longitude and latitude, or a shapely shape.
        crs: That of the sites' x and y, or the one to project into, where there is no survey.

    Returns:
        The plan, for `summary()`, `query`, `compare` and the writers.

    Raises:
        ValueError: A list cannot be read, matches nothing in the survey or lies off the terrain; or the cells are too
            many.

    Examples:
        >>> sites = pd.DataFrame({"id": ["A"], "lat": 47.0, "lon": 11.0, "height_m": 30, "eirp_dbm": 16})
        >>> found = maps.plan(sites, technology="LoRa", radius_m=2000, resolution=100)
        >>> found.query(lat=47.01, lon=11.0).round(0)[["value_db", "std_db", "measured"]].values.tolist()
        [[-94.0, 13.0, False]]
    """
    options = Options(
        terrain, buildings, logged_sites, technology, operator, threshold_db, radius_m, resolution, within, crs
    )
    planner, entries, notes = prepare(sites, survey, options)
    line = None if route is None else corners_of(route, None, None, planner.crs)
    others = None if candidates is None else planner.read(candidates)[0]
    found = replace(_planned(planner, entries, notes), route=line)
    return found if others is None else _with_candidates(found, others)
