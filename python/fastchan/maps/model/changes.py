"""How new measurements supersede old ones, so that a map is for the next pass.

Each square of ground has a series of visits. Its older visits are superseded if ageing has left them little weight, or
if all visits since some day clearly differ from them, in their level or in having service. A change is as smooth as
the field, so the old records around such squares are moved by it, and keep their detail.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastchan._arrays import Mask, Rows, Vector, group_means
from fastchan._backend import backend_for
from fastchan.maps.logs.groups import group_numbers, run_sizes, run_starts, seconds_of
from fastchan.maps.logs.times import dated
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.spatial.kdtree import KDTree, sorted_rows
from fastchan.maps.spatial.resolution import spacing
from fastchan.maps.spatial.squares import square_keys
from fastchan.maps.survey.records import RETIRED
from fastchan.maps.survey.scans import Role

_SUPERSEDED = 0.1  # of the newest visit's weight
_LASTING_S = 3000.0  # from the first visit since a change to the last: one bad outing, there and back, is none
_CLEAR_Z, _OWN_Z = 3.0, 2.0  # of the squares around a change on average, and of each of its own
_SQUARES_AROUND = 16
_DAY_SHARE = 0.5  # of a visit's variance; the passes of one day share their phone, its band and the weather
_DAYS_A_CHANGE = 100  # how seldom a place is expected to get another server for good
_LEAST_SCATTER_DB = 1.5
_SERVICE_SCATTER = 0.25  # as if one pass in fifteen dropped out by itself


@dataclass(frozen=True)
class Changes:
    """`weights` are each record's, against the newest around it."""

    weights: Vector
    # The records that are older than a change nearby; that change, and how far off it ends.
    rows: Rows = field(default_factory=lambda: np.empty(0, np.intp))
    change_db: Vector = field(default_factory=lambda: np.empty(0))
    gaps_m: Vector = field(default_factory=lambda: np.empty(0))

    @property
    def any(self) -> bool:
        return bool(len(self.rows))

    def shifts_db(self, distance_m: float) -> Vector:
        """What to add to each record's level, if a change fades over twice the correlation distance."""
        shifts = np.zeros(len(self.weights))
        shifts[self.rows] = self.change_db * (1 - self.gaps_m / (2 * distance_m)).clip(0, 1)
        return shifts


class _Series(NamedTuple):
    """Of each record. An age is in days, but a record of less weight is the older whatever its date."""

    xy: Vector
    squares: Rows  # [2, record]: on two grids, so that no road's lanes are parted by the edge of a square in both
    ages: Vector
    weights: Vector
    passes: Rows
    servers: Rows
    seconds: Vector

    def visits(self, values: Vector, among: Mask) -> pd.DataFrame:
        """The means of each pass, or of each day off any route, in squares that have several; the oldest first."""
        rows = np.flatnonzero(among & np.isfinite(self.ages))
        passes, ages = self.passes[rows], self.ages[rows]
        epochs = group_numbers(pd.DataFrame({"pass": passes, "age": (passes < 0) * ages.round()}), ["pass", "age"])
        ranks = np.argsort(np.lexsort(group_means(epochs, [np.nan_to_num(self.seconds[rows]), -ages.round(3)])[0].T))[
            epochs
        ]
        order = sorted_rows(squares := self.squares[:, rows].ravel(), ranks := np.tile(ranks, 2))
        starts, rows = run_starts(squares[order], ranks[order]), np.tile(rows, 2)[order]
        columns = {"x": self.xy[:, 0], "y": self.xy[:, 1], "value": values, "age": self.ages, "weight": self.weights}
        columns["seconds"] = self.seconds
        means = {
            name: np.add.reduceat(own[rows], starts) / run_sizes(starts, len(rows)) for name, own in columns.items()
        }
        visits = pd.DataFrame(means | {"square": squares[order[starts]], "server": self.servers[rows[starts]]})
        # A square that holds only some lanes of a road gives way to the other grid's, which holds them all.
        counts = np.bincount(square := visits["square"].to_numpy(), minlength=self.squares.max() + 1)
        is_fullest = counts[square] >= counts[self.squares[:, rows[starts]]].max(axis=0).clip(2)
        return visits[np.bincount(square, is_fullest)[square] > 0]


def _nearest(xy: Vector, targets: Vector, count: int) -> Rows:
    with backend_for() as backend:
        return KDTree(backend, backend.array(xy)).neighbors(backend, backend.array(targets), count)


def _splits(visits: pd.DataFrame, least_scatter: float) -> pd.DataFrame:
    """Each square's likeliest `change`, the age of its `end`, and its `z`, which is infinite if ageing decides."""
    from scipy import special

    square, value, age, weight = (visits[name].to_numpy() for name in ("square", "value", "age", "weight"))
    starts = run_starts(square)
    sizes = run_sizes(starts, len(square))
    last = starts + sizes - 1

    def around(values: Vector) -> tuple[Vector, Vector]:
        """The sums up to each visit of its square, and after it."""
        sums = values.cumsum()
        before = sums - (sums[starts] - values[starts]).repeat(sizes)
        return before, before[last].repeat(sizes) - before

    ends_day = np.diff(age, append=0) <= -0.99
    ends_day[last] = True
    (older, newer), (old_sum, new_sum), days = (around(own) for own in (np.ones(len(age)), value, 1.0 * ends_day))
    # A pass keeps its server, or its silence, for long, so however far the levels differ, that is one toss a pass.
    # The odds of a change are then the ways to order the passes, times the chance of one in the days between them.
    server = visits["server"].to_numpy()
    keeps_server = around(1.0 * (server == server[last].repeat(sizes)))[0] > older / 2
    odds = special.binom(older + newer, newer).clip(max=1e9) * -np.diff(age, append=0) / _DAYS_A_CHANGE
    seconds = visits["seconds"].to_numpy()
    lasts = (newer >= 2) & (seconds[last].repeat(sizes) - np.roll(seconds, -1) >= _LASTING_S)
    allowed = (newer > 0) & ends_day
    with np.errstate(invalid="ignore", divide="ignore"):
        change = new_sum / newer - old_sum / older
        within = np.where(allowed, sum(around(value**2)) - old_sum**2 / older - new_sum**2 / newer, np.inf).clip(0)
        # The scatter of visits is what the likeliest change leaves, in this square or in the usual one.
        usual = np.minimum.reduceat(within, starts) / special.chdtri(sizes - 2, 0.5)
        scatter = max(least_scatter**2, np.median(usual[np.isfinite(usual)]) if np.isfinite(usual).any() else 0)
        shares = (1 - _DAY_SHARE) * (1 / older + 1 / newer) + _DAY_SHARE * (1 / days[0] + 1 / days[1])
        z = np.where(allowed, change / np.sqrt(np.fmax(within / (older + newer - 2), scatter) * shares), 0)
    aged = weight < _SUPERSEDED * weight[last].repeat(sizes)
    z[aged & ~np.r_[aged[1:], False]] = np.inf
    best = np.flatnonzero((z != 0) & (abs(z) == np.maximum.reduceat(abs(z), starts).repeat(sizes)))
    z *= np.where(np.isinf(z) | (lasts & (keeps_server | (odds > 1))), 1, 0)
    return visits.iloc[best].assign(z=z[best], change=change[best], end=(age[best] + age[best + 1]) / 2)


def _changed_squares(visits: pd.DataFrame, least_scatter: float) -> pd.DataFrame:
    """The `_splits` that ageing made, or that the squares around them bear out."""
    if visits.empty:
        return visits.assign(z=0.0, change=0.0, end=0.0)
    splits = _splits(visits, least_scatter)
    z, places = splits["z"].to_numpy(), splits[["x", "y"]].to_numpy()
    changed: Mask = np.isinf(z)
    if len(tested := np.flatnonzero(~changed & (abs(z) > _OWN_Z))):
        around = z[~changed][_nearest(places[~changed], places[tested], _SQUARES_AROUND)].mean(axis=1)
        changed[tested] = np.sign(z[tested]) * around > _CLEAR_Z
    return splits[changed]


def _ends(series: _Series, splits: pd.DataFrame) -> Vector:
    """For each record, the age at which its own square changed; infinite if it did not."""
    ends = np.full(series.squares.max() + 1, np.inf)
    ends[splits["square"]] = splits["end"]
    return ends[series.squares].min(axis=0)


def find_changes(records: pd.DataFrame, recipe: Recipe) -> Changes:
    """Of one region's records, with their levels as one phone would read them."""
    weights, days = (
        records["weight"].to_numpy().clip(1e-300),
        np.floor((seconds := seconds_of(dated(records["time"]).to_frame())) / 86400),
    )
    if not (is_aged := np.ptp(weights) > 0) and not np.fmax.reduce(days) > np.fmin.reduce(days):
        return Changes(np.ones(len(records)))
    ages = -np.nan_to_num(days, nan=0 if is_aged else np.nan) - 1e4 * np.log2(weights)
    xy, levels, roles = records[["x", "y"]].to_numpy(), records["value_db"].to_numpy(), records["role"].to_numpy()
    side = recipe.road_m(
        max(recipe.resolution, spacing(xy) if is_aged else 0, spacing(xy[weights >= weights.max() / 2]))
    )
    squares = pd.factorize(np.r_[2 * square_keys(xy, side), 2 * square_keys(xy + side / 2, side) + 1])[0].reshape(2, -1)
    servers = np.where(roles == Role.NO_SERVICE, -1, pd.factorize(records["cell_id"])[0])
    series = _Series(xy, squares, ages, weights, records["pass"].to_numpy(), servers, seconds)
    top, least_age = np.zeros(squares.max() + 1), np.full(squares.max() + 1, np.inf)
    for own in squares:
        np.maximum.at(top, own, weights)
        np.fmin.at(least_age, own, ages)
    weights, served, silent = weights / top[squares].max(axis=0), roles == Role.SERVING, roles == Role.NO_SERVICE

    if silent.any():
        splits = _changed_squares(series.visits(1.0 * served, served | silent), _SERVICE_SCATTER)
        for was, sign in (~silent, -1), (silent, 1):
            clear = splits[np.isfinite(splits["z"]) & (sign * splits["change"] > 0)]
            weights[was & (ages > _ends(series, clear))] = RETIRED / 2
    if not served.any() or (splits := _changed_squares(series.visits(levels, served), _LEAST_SCATTER_DB)).empty:
        return Changes(weights)
    weights[ages > _ends(series, splits)] = RETIRED / 2
    near = _nearest(places := splits[["x", "y"]].to_numpy(), xy, 1)[:, 0]
    # One square's own change holds the new passes' noise, which the old records would then seem to confirm.
    smooth = splits["change"].to_numpy()[_nearest(places, places, _SQUARES_AROUND)].mean(axis=1)
    ends = splits["end"].to_numpy()[near]
    confirmed = (least_age[squares].min(axis=0) < ends) & np.isinf(_ends(series, splits))  # driven since, and the same
    rows = np.flatnonzero((ages > ends) & ~confirmed)
    gaps = np.hypot(*(places[near[rows]] - xy[rows]).T) - side
    return Changes(weights, rows, smooth[near[rows]], gaps)
