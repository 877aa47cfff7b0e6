"""What a survey says of its network: the path loss, and each logged antenna's own level."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastchan._arrays import Rows, Vector
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.analysis.planning.antennas import positions_of
from fastchan.maps.analysis.planning.ground import Heights, box_around
from fastchan.maps.analysis.planning.levels import Level, below
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.database.tile_map import LEVEL, SERVER
from fastchan.maps.model.joint import JointModel
from fastchan.maps.model.path_loss import PathLoss
from fastchan.maps.model.region import Region, regions_of
from fastchan.maps.sites.listing import Entry, Listed, match_sites
from fastchan.maps.spatial.nearest import NearestSampleDistance

_FADE_SHARE = 1 / 8  # of a survey's diagonal: its shadowing holds so far from its samples, and is gone twice as far
_WEAKEST = 0.01  # the quantile of the logged levels under which a receiver has no service
UNKNOWN, HOLE = -2, -1


class Logged(NamedTuple):
    """An antenna as it was during the survey. One that was never heard has no id there, and no model."""

    entry: Entry
    cell_id: str = ""
    joint: JointModel | None = None


class Surveyed(NamedTuple):
    """Of some places."""

    weight: Vector  # of the survey's own shadowing, from 1 beside its samples to 0 far from them
    server: Rows  # in the survey's map, or HOLE; UNKNOWN where that names none
    limit_db: Vector  # the server's level, or in a hole the weakest that gives service; NaN beyond that map

    def take(self, rows: Rows) -> "Surveyed":
        return Surveyed(self.weight[rows], self.server[rows], self.limit_db[rows])


class Measurements:
    """Fitted to one network of a database, whose antennas `entries` list."""

    def __init__(self, database: ChannelDatabase, coverage: Coverage, entries: Sequence[Entry], heights: Heights):
        self.coverage, self._gaps = coverage, NearestSampleDistance(coverage.route)
        self.logged, self._fade_m = [Logged(own) for own in entries], 0.0
        listed, model = tuple((own.name, own.site) for own in entries), coverage.model
        records = database._survey.records_of(coverage.key)
        regions = regions_of(records, replace(database.recipe, sites=listed), model.phones, None)
        for region, fitted in zip(regions, model.regions, strict=True):
            if not (names := {place: name for place, name in _ids(listed, region) if not self.logged[place].joint}):
                continue
            box = box_around(region.records[["x", "y"]].to_numpy())
            self._fade_m = self._fade_m or max(_FADE_SHARE * box.diagonal, fitted.reach_m)
            ends = np.reshape(box, (2, 2)) + 2 * self._fade_m * np.array([[-1], [1]])
            paths = box_around(np.vstack([ends, positions_of([entries[place] for place in names])]))
            region.recipe = replace(region.recipe, surface=heights.read(paths))
            joint = region.with_model(fitted).joint
            self._joint: JointModel = self._joint if self.heard else joint
            for place, name in names.items():
                self.logged[place] = Logged(entries[place], name, joint)
        self._box = box_around(coverage.route, 2 * self._fade_m)
        levels = coverage.rows["value_db"][coverage.rows["value_db"] > -np.inf]
        # The usual threshold is that of the slowest spreading factor, and the survey may have used a faster one.
        sensitivities = list(self._joint.sensitivity_db.values()) or [-np.inf]
        self.threshold_db = max(coverage.threshold_db, float(np.round(np.median(sensitivities))))
        self._floor_db = min(float(levels.quantile(_WEAKEST)), self.threshold_db)

    @property
    def path_loss(self) -> PathLoss:
        return self._joint.path_loss

    @property
    def heard(self) -> list[Logged]:
        return [own for own in self.logged if own.joint]

    def at(self, xy: Vector) -> Surveyed:
        found = Surveyed(np.zeros(len(xy)), np.full(len(xy), UNKNOWN), np.full(len(xy), np.nan))
        if len(rows := np.flatnonzero(((self._box[:2] <= xy) & (xy <= self._box[2:])).all(axis=1))):
            found.weight[rows] = (2 - self._gaps(xy[rows]) / self._fade_m).clip(0, 1)
            level, server = self.coverage.tiles.at(xy[rows]).T[[LEVEL, SERVER]]
            found.server[rows] = np.select([level == -np.inf, server >= 0], [HOLE, server], UNKNOWN)
            found.limit_db[rows] = np.where(level == -np.inf, self._floor_db, level)
        return found

    def place_db(self, xy: Vector, weight: Vector) -> Vector:
        """What the logged masts all gain or lose at a place, which a new one will too."""
        found = np.zeros(len(xy))
        if len(rows := np.flatnonzero(weight)):
            found[rows] = weight[rows] * self._joint.place_db(xy[rows])
        return found

    def level(self, logged: Logged, xy: Vector, surveyed: Surveyed, features: Vector, typical: Level) -> Level:
        """Of a reading of a logged antenna, from the `typical` one of a new site like it."""
        mean, std, capped = typical.mean.copy(), typical.std, ~np.isnan(surveyed.limit_db)
        if (joint := logged.joint) is not None:
            path_loss, (offset, offset_std) = joint.path_loss, joint.offset_db(logged.cell_id)
            mean, capped = path_loss.mean_db(features) + offset, surveyed.server == HOLE
            std = np.sqrt(path_loss.std_db(features) ** 2 - path_loss.site_std_db**2 + offset_std**2)
            if len(rows := np.flatnonzero(surveyed.weight)):
                for far, near in zip((mean, std), joint.predict(xy[rows], logged.cell_id), strict=True):
                    far[rows] += surveyed.weight[rows] * (near - far[rows])
        mean[capped], std[capped] = below(mean[capped], std[capped], surveyed.limit_db[capped])
        # Measuring a level explains the same share of its common part as of the whole.
        common = typical.common * (std / typical.std).clip(max=1) ** 2
        return Level(mean, common, np.sqrt(std**2 - common**2))


def _ids(listed: Listed, region: Region) -> list[tuple[int, str]]:
    """The region's transmitters that are listed, with their places. An antenna's most frequent id comes last."""
    matches, counts = match_sites(listed, region.heard), region.heard.groupby("cell_id").size()
    return [(matches[name], name) for name in counts.sort_values(kind="stable").index if name in matches]
