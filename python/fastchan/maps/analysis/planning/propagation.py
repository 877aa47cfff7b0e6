"""The level of one antenna, whether it is new, logged or changed; and that of a network of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.analysis.planning.antennas import differences
from fastchan.maps.analysis.planning.levels import NOTHING_DB, Level, strongest
from fastchan.maps.analysis.planning.measurements import HOLE, UNKNOWN, Logged, Measurements, Surveyed
from fastchan.maps.analysis.planning.priors import HEIGHT_GAIN_STD, LOCAL_ERROR, Usual, height_gain_db, kept_share
from fastchan.maps.model.path_loss import PathLoss
from fastchan.maps.spatial.inputs import corners
from fastchan.maps.spatial.sites import HORIZONTAL, Site
from fastchan.maps.spatial.surface import Surface


class Antenna(NamedTuple):
    site: Site
    mast: int
    logged: Logged | None = None

    @property
    def is_as_logged(self) -> bool:
        return self.logged is not None and not differences(self.logged.entry.site, self.site)

    @property
    def state(self) -> str:
        if self.logged is None:
            return "new"
        return ", ".join(differences(self.logged.entry.site, self.site)) or (
            "as logged" if self.logged.joint else "not heard"
        )


class Places:
    """A batch of them. Memory goes with a batch, never with the number of antennas."""

    def __init__(self, xy: Vector, surveyed: Surveyed | None) -> None:
        self.xy, self.surveyed, self._corners = xy, surveyed, corners(xy)

    def near(self, site: Site, radius_m: float) -> Rows:
        if np.hypot(*(np.clip(site[:2], *self._corners) - site[:2])) > radius_m:
            return np.empty(0, np.intp)
        return np.flatnonzero((self.xy[:, 0] - site.x) ** 2 + (self.xy[:, 1] - site.y) ** 2 <= radius_m**2)


class Altered(NamedTuple):
    """A level after a change. Its own part is that before times `kept`, and two new ones."""

    mean: Vector
    kept: float
    fresh: float  # shadowing
    error: Vector  # of the modelled change


@dataclass(frozen=True, eq=False)
class Propagation:
    path_loss: PathLoss
    usual: Usual
    measurements: Measurements | None
    surface: Surface | None
    radius_m: float

    def places(self, xy: Vector) -> Places:
        return Places(xy, self.measurements.at(xy) if self.measurements else None)

    @property
    def _own_variance(self) -> float:
        """Of a new site, less what belongs to the place."""
        return self.path_loss.site_std_db**2 + self.path_loss.shadowing_std_db**2 - self.path_loss.shared_std_db**2

    def _typical_db(self, site: Site, features: Vector) -> Vector:
        return self.path_loss.mean_db(features) + self.usual.gain_db(site)

    def _new(self, site: Site, features: Vector) -> Level:
        """The regression's error is mostly in its level and exponent, so it counts as common to all masts."""
        common = np.sqrt(self.path_loss.std_db(features) ** 2 - self._own_variance)
        return Level(self._typical_db(site, features), common, np.full(len(common), self._own_variance**0.5))

    def altered(self, level: Level, old: Site, new: Site, xy: Vector, features: Vector | None = None) -> Altered:
        """From the `level` of an antenna at `old`, with its `features` if they are at hand."""
        before = old.features(xy, self.surface) if features is None else features
        is_alike = old._replace(eirp_dbm=0, mast="") == new._replace(eirp_dbm=0, mast="")
        after, kept = before if is_alike else new.features(xy, self.surface), kept_share(old, new)
        # What was measured beyond the regression stays as far as it belongs to the place, or the antenna stays.
        lost = (1 - kept) * self._own_variance / (self._own_variance + self.path_loss.shared_std_db**2)
        mean = self._typical_db(new, after) + (1 - lost) * (level.mean - self._typical_db(old, before))
        step = after - before
        error = np.vecdot(step @ self.path_loss.covariance, step)
        error += (HEIGHT_GAIN_STD * height_gain_db(old.height_m, new.height_m)) ** 2
        # A fresh shadowing already holds the local errors of a new site.
        error += (kept * LOCAL_ERROR) ** 2 * ((step * self.path_loss.coefficients)[:, HORIZONTAL:] ** 2).sum(axis=1)
        return Altered(mean, kept, np.sqrt((1 - kept**2) * self._own_variance), np.sqrt(error))

    def level(self, antenna: Antenna, places: Places, rows: Rows) -> Level:
        xy, logged = places.xy.take(rows, axis=0), antenna.logged
        site = logged.entry.site if logged else antenna.site
        level = self._new(site, features := site.features(xy, self.surface))
        if not (self.measurements and places.surveyed):
            return level
        if not logged:
            return level._replace(mean=level.mean + self.measurements.place_db(xy, places.surveyed.weight[rows]))
        level = self.measurements.level(logged, xy, places.surveyed.take(rows), features, level)
        if antenna.is_as_logged:
            return level
        mean, kept, fresh, error = self.altered(level, site, antenna.site, xy, features)
        return Level(mean, level.common, np.sqrt((kept * level.own) ** 2 + fresh**2 + error**2))

    def network(self, antennas: Sequence[Antenna], places: Places) -> tuple[Level, Rows]:
        """The strongest level, and the place in `antennas` of the likeliest server, or -1."""
        count, masts = len(places.xy), defaultdict(list)
        best, server, highest = Level.nothing(count), np.full(count, -1), np.full(count, NOTHING_DB, np.float32)
        for number, antenna in enumerate(antennas):
            masts[antenna.mast].append(number)
        for _, (first, *others) in sorted(masts.items()):
            if not len(rows := places.near(antennas[first].site, self.radius_m)):
                continue
            level, numbers = self.level(antennas[first], places, rows), np.full(len(rows), first)
            for number in others:  # a mast's sectors share their shadowing, so the highest mean is the strongest
                other = self.level(antennas[number], places, rows)
                numbers[wins := other.mean > level.mean] = number
                level.put(wins, other.take(wins))
            level, own = Level(*(part.astype(np.float32) for part in level)), rows if len(rows) < count else slice(None)
            server[own] = np.where(level.mean > highest[own], numbers, server[own])
            highest[own] = np.maximum(level.mean, highest[own])
            best.put(own, strongest(best.take(own), level))
        return best, server

    def is_measured(self, antennas: Sequence[Antenna], places: Places, server: Rows) -> Mask:
        """Where the survey's own map reaches, and both its server and the plan's are as they were logged."""
        if self.measurements is None or places.surveyed is None:
            return np.zeros(len(server), bool)
        kept = [own.is_as_logged for own in antennas]
        ids = {own.logged.cell_id for own in compress(antennas, kept) if own.logged}
        holds = np.array([*(name in ids for name in self.measurements.coverage.cell_ids), False, False])
        holds[[HOLE, UNKNOWN]] = True, False
        return holds[places.surveyed.server] & np.array([*kept, False])[server]
