"""All that a plan rests on but its list of sites, so that the same can serve another list."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely

from fastchan._arrays import Rows, Vector
from fastchan._checks import number, one_of, positive
from fastchan._files import PathLike
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.analysis.planning.antennas import Sites, mast_numbers, pair, positions_of, read_antennas
from fastchan.maps.analysis.planning.ground import Heights, box_around, inside, tiles_around
from fastchan.maps.analysis.planning.measurements import Measurements
from fastchan.maps.analysis.planning.priors import Usual, prior_path_loss
from fastchan.maps.analysis.planning.propagation import Antenna, Places, Propagation
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.database.tiles import Planes, Tiles
from fastchan.maps.logs.log import Log
from fastchan.maps.logs.names import TECHNOLOGY_TABLE
from fastchan.maps.logs.shapes import area_of
from fastchan.maps.logs.technologies import technology_name
from fastchan.maps.model.path_loss import PathLoss
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.sites.listing import Entry, match_sites, matching
from fastchan.maps.spatial.projection import is_metric
from fastchan.maps.spatial.resolution import round_length
from fastchan.maps.spatial.sites import DISTANCE, KNOWN
from fastchan.maps.survey.keys import MapKey, Network
from fastchan.maps.survey.records import heard_rows

MOST_RADIUS_M = 200_000.0
_DEFAULT_RADIUS_M = (100.0, 30_000.0)
_CELLS_ACROSS = 800  # at most, by default
_BATCH_TILES, _HELD_TILES = 32, 256
_ASSUMED = "LTE"


class Options(NamedTuple):
    """As `plan` takes them."""

    terrain: PathLike | None = None
    buildings: PathLike | None = None
    logged_sites: Sites | None = None
    technology: str | None = None
    operator: str | None = None
    threshold_db: float | None = None
    radius_m: float | None = None
    resolution: float | None = None
    within: Any = None
    crs: str | None = None


class Scene(NamedTuple):
    """The ground around some antennas."""

    propagation: Propagation
    land: Any  # a shapely shape: the ground that has terrain
    area: Any  # the part of that within the plan's bounds

    def batches(self, tiles: Tiles, layers: int = 1) -> Iterator[tuple[Places, Planes, Rows]]:
        """Those of the cells that lie in the area; and the planes, of which they are these rows.

        They are fewer if the caller holds many `layers` of them at once.
        """
        for centers, planes in tiles.batches(int(np.clip(_HELD_TILES // layers, 1, _BATCH_TILES))):
            if len(rows := np.flatnonzero(inside(self.area, centers))):
                yield self.propagation.places(centers.take(rows, axis=0)), planes, rows


@dataclass(frozen=True, eq=False)
class Planner:
    source: Any  # the log or database that it was calibrated by
    key: MapKey
    heights: Heights
    path_loss: PathLoss
    usual: Usual
    measurements: Measurements | None
    threshold_db: float
    unit: str = "dBm"
    name: str = ""
    heard: pd.DataFrame | None = None  # the survey's rows of all networks
    notes: list[str] = field(default_factory=list)
    radius_m: float = 0.0
    recipe: Recipe = field(default_factory=lambda: Recipe(1.0))
    within: Any = None

    @property
    def crs(self) -> str | None:
        return self.heights.crs

    def read(self, sites: Sites) -> tuple[list[Entry], list[str]]:
        return _of_network(read_antennas(sites, self.crs, self.heard)[0], self.key.network, self.heard)

    def antennas(self, entries: Sequence[Entry]) -> list[Antenna]:
        """A blank is as it was logged, or else as is usual."""
        logged = self.measurements.logged if self.measurements else []
        pairs, found = pair([own.entry for own in logged], entries), []
        for place, mast in enumerate(mast_numbers(entries, self.crs)):
            known = logged[pairs[place]] if place in pairs else None
            found.append(Antenna(self.usual.filled(entries[place].site, known and known.entry.site), mast, known))
        return found

    def scene(self, xy: Vector) -> Scene:
        """For antennas at `xy`."""
        land = self.heights.outline(box_around(xy, self.radius_m))
        if (area := land if self.within is None else land.intersection(self.within)).is_empty:
            raise ValueError(f"no ground with terrain lies within {self.radius_m:,.0f} m of a site, and in the area")
        # A survey was fitted on the terrain's own cells, and coarser ones would round its ridges off.
        cell_m = 0.0 if self.measurements else self.recipe.resolution
        xy = xy[shapely.dwithin(area, shapely.points(xy), self.radius_m)]  # a stray site would coarsen the terrain
        surface = self.heights.read(box_around(np.vstack([np.reshape(area.bounds, (2, 2)), xy])), cell_m)
        return Scene(Propagation(self.path_loss, self.usual, self.measurements, surface, self.radius_m), land, area)

    def tiles(self, scene: Scene, xy: Vector) -> Tiles:
        return tiles_around(self.recipe, xy, self.radius_m, scene.area)


def _of_network(entries: list[Entry], network: Network, heard: pd.DataFrame | None) -> tuple[list[Entry], list[str]]:
    """Without those that the list or the survey puts in another; and a note of them."""
    others = {
        place for place, own in enumerate(entries) if network.technology and own.technology not in ("", network[0])
    }
    if heard is not None:
        listed, is_own = [own[:2] for own in entries], (heard[["technology", "operator"]] == list(network)).all(axis=1)
        ours, theirs = (set(match_sites(listed, heard[rows]).values()) for rows in (is_own, ~is_own))
        others |= theirs - ours
    if len(others) == len(entries):
        raise ValueError(f"none of the sites is in the network {network}: name another technology or operator")
    notes = [f"{len(others):,} of the sites are in other networks than {network}, and are left out"] * bool(others)
    return [own for place, own in enumerate(entries) if place not in others], notes


def _from_priors(sites: Sites, options: Options) -> tuple[Planner, list[Entry], list[str]]:
    if options.operator or options.logged_sites is not None:
        raise ValueError("an operator and logged sites belong to a survey: give that too")
    if options.crs is not None and not is_metric(options.crs):
        raise ValueError(f"crs {options.crs!r} does not count in metres; give one such as EPSG:32633, or none")
    entries, crs = read_antennas(sites, options.crs, choose_crs=options.crs is None)
    named = pd.Series([own.technology for own in entries if own.technology], dtype=str).mode()
    technology = options.technology and one_of("technology", technology_name(options.technology), TECHNOLOGY_TABLE)
    notes = [f"no technology is named, so {_ASSUMED} is assumed"] * (not technology and named.empty)
    key = MapKey(Network(technology := technology or next(iter(named), _ASSUMED), ""), "")
    entries, left_out = _of_network(entries, key.network, None)
    usual, fields = Usual.among([own.site for own in entries], technology), TECHNOLOGY_TABLE[technology]
    about = prior_path_loss(usual, technology), usual, None, float(fields["threshold"])
    heights = Heights(options.terrain, options.buildings, crs)
    return Planner(None, key, heights, *about, name=fields["level"], notes=notes), entries, left_out


def _built(
    database: ChannelDatabase, key: MapKey, entries: list[Entry], logged_sites: Sites | None, heard: pd.DataFrame
) -> list[Entry]:
    """The antennas that were on during the survey, as they were then."""
    rows, built = heard_rows(database._survey.records_of(key)), [Entry(*own) for own in database.recipe.sites]
    if logged_sites is not None:
        built = read_antennas(logged_sites, database.crs, heard)[0]
    source = "the list of logged sites" if built else "the list of sites"
    listed = matching([(own.name, own.site) for own in built or entries], rows, source)
    if not built:  # a mast that was never heard may be a new one
        masts = mast_numbers(entries, database.crs)
        known = {masts[place] for place in match_sites(listed, rows).values()}
        return [own for own, mast in zip(entries, masts, strict=True) if mast in known]
    built = _of_network(built, key.network, heard)[0]
    for place, old in pair(built, entries).items():  # a map needs no powers, so its list often has none
        if (site := built[old].site).eirp_dbm is None:
            built[old] = built[old]._replace(site=site._replace(eirp_dbm=entries[place].site.eirp_dbm))
    return built


def _from_survey(
    sites: Sites, survey: Log | ChannelDatabase, options: Options
) -> tuple[Planner, list[Entry], list[str]]:
    database = survey if isinstance(survey, ChannelDatabase) else ChannelDatabase.build(survey)
    if name := database.recipe.scale.name:
        raise ValueError(f"a plan predicts levels, and this survey is of {name}")
    if options.crs not in (None, crs := database.crs):
        raise ValueError(f"a plan takes its survey's CRS, {crs or 'local metres'}: give crs when reading the log")
    coverage = Coverage.of(database, technology=options.technology, operator=options.operator)
    heard, network = heard_rows(database.records), coverage.key.network
    entries, left_out = _of_network(read_antennas(sites, crs, heard)[0], network, heard)
    built = _built(database, coverage.key, entries, options.logged_sites, heard)
    heights = Heights(options.terrain, options.buildings, crs, database.recipe.heights)
    found = Measurements(database, coverage, built, heights)
    about = found.path_loss, Usual.among([own.entry.site for own in found.heard]), found, found.threshold_db
    if options.terrain is None and "terrain" in heights.stored:
        left_out.append(
            "the terrain is the database's, which fills in what its file lacked: give the file to end there"
        )
    return Planner(survey, coverage.key, heights, *about, coverage.unit, coverage.name, heard), entries, left_out


def _radius_m(planner: Planner, entries: Sequence[Entry]) -> float:
    """At which the strongest antenna's level, on open ground, is two spreads of shadowing under the threshold."""
    gain_db = max(planner.usual.gain_db(own.site) for own in planner.antennas(entries))
    level_db, exponent = planner.path_loss.coefficients[[KNOWN, DISTANCE]]
    margin_db = level_db + gain_db + 2 * planner.path_loss.shadowing_std_db - planner.threshold_db
    return float(f"{np.clip(100 * 10 ** min(margin_db / (10 * max(exponent, 2)), 9), *_DEFAULT_RADIUS_M):.2g}")


def prepare(
    sites: Sites, survey: Log | ChannelDatabase | None, options: Options
) -> tuple[Planner, list[Entry], list[str]]:
    """With the entries of `sites`, and notes about them."""
    threshold_db = None if options.threshold_db is None else number("threshold", options.threshold_db)
    radius_m = None if options.radius_m is None else number("radius_m", options.radius_m, 1, MOST_RADIUS_M)
    resolution = None if options.resolution is None else positive("resolution", options.resolution)
    planner, entries, notes = _from_priors(sites, options) if survey is None else _from_survey(sites, survey, options)
    planner = planner if threshold_db is None else replace(planner, threshold_db=threshold_db)
    radius_m = radius_m or _radius_m(planner, entries)
    within = None if options.within is None else area_of(options.within, planner.crs)
    if resolution is None:
        area = planner.heights.outline(box_around(positions_of(entries), radius_m))
        sides = np.diff(np.reshape((area if within is None else area.intersection(within)).bounds, (2, 2)), axis=0)
        resolution = round_length(float(np.fmin(sides.max(), 4 * radius_m)) / _CELLS_ACROSS)
    recipe = Recipe(resolution, crs=planner.crs, unit=planner.unit)
    return replace(planner, radius_m=radius_m, recipe=recipe, within=within), entries, notes
