"""What changed between two surveys, and whether by more than their uncertainty."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
import pandas as pd

from fastchan._arrays import Mask, Vector
from fastchan.maps.analysis.areas import Area, describe_area, find_areas
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.analysis.sheet import Band, Sheet
from fastchan.maps.database.choosing import CellIds, Floor
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.database.tiles import Planes, Tiles
from fastchan.maps.logs.log import Log
from fastchan.maps.logs.quantities import unit_of_differences
from fastchan.maps.model.phones import CELL_DB
from fastchan.maps.spatial.passes import PassCount
from fastchan.maps.spatial.projection import project, unproject
from fastchan.maps.spatial.squares import square_numbers

if TYPE_CHECKING:
    from fastchan.maps.analysis.classes import Classes
    from fastchan.maps.analysis.planning.change import PlanChange
    from fastchan.maps.analysis.planning.plan import Plan


VERDICTS = {
    "no clear change": "#c9c9c9",
    "better": "#92c5de",
    "worse": "#f4a582",
    "hole closed": "#2166ac",
    "hole opened": "#b2182b",
}
SAME, BETTER, WORSE, CLOSED, OPENED = range(len(VERDICTS))
Z99 = 2.576  # a map has many independent patches, so at 90% a tenth of an unchanged one would light up
_NEAR_SQUARES = 3
_CLEARLY = 0.75
_BATCH_TILES = 64
_MOST_LISTED = 20


class Side(NamedTuple):
    """What one map says of some places, to be set against another."""

    value: Any  # in its unit
    doubt: Any  # the variance of that
    bent: Any  # on the scale where it is Gaussian, and more is better
    variance: Any
    confirmed: Mask  # by more than one pass

    @classmethod
    def of(cls, coverage: Coverage, planes: Planes, passes: Vector, alone: Mask) -> Side:
        # Of the spread of a new pass about n others' mean, one part in n + 1 is the mean's own.
        share, scale, (value, std) = 1 / (passes + 1), coverage.scale, coverage._values_of(planes)
        bent = np.sign(scale.factor) * (planes[:, 0] / scale.factor + scale.offset)
        return cls(value, share * std**2, bent, share * (planes[:, 1] / scale.factor) ** 2, ~alone)


def passes_of(coverage: Coverage) -> PassCount:
    """How many passes each place's level rests on."""
    rows, reach_m = coverage.rows, _NEAR_SQUARES * max(coverage.tiles.recipe.resolution, coverage.step_m)
    squares = square_numbers(rows[["x", "y"]].to_numpy(), reach_m / 2)
    means = rows.groupby([squares, rows["pass"].to_numpy()])[["x", "y", "pass"]].mean()
    return PassCount(means[["x", "y"]].to_numpy(), means["pass"].to_numpy(), reach_m)


@dataclass(frozen=True, eq=False)
class Comparison(Sheet):
    """What `compare` found, on the first survey's grid, where both maps know the ground.

    The planes of `tiles` are the change (after less before; -inf or inf where service went or came), its standard
    deviation, the verdict's place in `VERDICTS`, and the change in standard deviations.

    Attributes:
        before: The first survey's `Coverage`.
        after: The second's.
        notes: What the reader should be told, such as that the phones differ.
    """

    before: Coverage
    after: Coverage
    notes: list[str]

    @cached_property
    def classes(self) -> Classes:
        from fastchan.maps.analysis.classes import change_classes

        return change_classes(self.unit, self.tiles.flat[:, 0], self.better)

    @property
    def heading(self) -> str:
        return ", against ".join(dict.fromkeys([self.before.heading, self.after.heading]))

    def _bands(self, planes: Planes) -> list[Band]:
        names, unit = ("change", "change_std", "verdict", "change_over_std"), unit_of_differences(self.unit)
        return [Band(name, unit * (plane < 2), planes[..., plane]) for plane, name in enumerate(names)]

    @property
    def tags(self) -> dict[str, Any]:
        return super().tags | {"verdicts": ", ".join(f"{number} {name}" for number, name in enumerate(VERDICTS))}

    def _areas(self, verdict: int) -> list[Area]:
        return find_areas(
            self,
            lambda planes: np.where(planes[..., 2] == verdict, -abs(np.nan_to_num(planes[..., 3])), 1),
            self.after.rows[["x", "y"]].to_numpy() if self.after.crs == self.crs else np.empty((0, 2)),
        )

    def summary(self) -> dict[str, Any]:
        """Plain data for JSON. Shares are of the area that both maps know."""
        planes = self.tiles.flat[~np.isnan(self.tiles.flat[:, 2])]
        changes, shares = (
            planes[np.isfinite(planes[:, 0]), 0],
            np.bincount(planes[:, 2].astype(int), minlength=len(VERDICTS)) / len(planes),
        )
        return {
            "network": str(self.key.network),
            "floor": self.key.floor or None,
            "quantity": self.name or None,
            "unit": self.unit,
            "better": self.better,
            "threshold_db": self.threshold_db,
            "compared_km2": len(planes) * self.tiles.recipe.resolution**2 / 1e6,
            "mean_change": round(float(changes.mean(dtype=float)), 3) if len(changes) else None,
            "shares": {name: round(share, 4) for name, share in zip(VERDICTS, shares.tolist(), strict=True)},
            "service_lost_share": round(float(np.mean(planes[:, 0] == -np.inf)), 4),
            "service_gained_share": round(float(np.mean(planes[:, 0] == np.inf)), 4),
            "holes_opened": [describe_area(area, self.crs) for area in self._areas(OPENED)[:_MOST_LISTED]],
            "holes_closed": [describe_area(area, self.crs) for area in self._areas(CLOSED)[:_MOST_LISTED]],
            "notes": self.notes,
        }


def _database(source: Log | ChannelDatabase, like: ChannelDatabase | None = None) -> ChannelDatabase:
    if isinstance(source, ChannelDatabase):
        return source
    if like is None or getattr(source, "crs", None) != like.crs:
        return ChannelDatabase.build(source)
    return ChannelDatabase.build(source, like.resolution, origin=like.recipe.origin)


def _beside(before: Coverage, after: Coverage, xy: Vector) -> tuple[Vector, Planes]:
    """The first survey's positions in the second's metres, and the second's planes there."""
    if before.crs and after.crs and after.crs != before.crs:
        xy = project(*unproject(xy, before.crs), after.crs)
    return xy, after.tiles.at(np.nan_to_num(xy, posinf=0))


def _phone_offset(before: Coverage, after: Coverage) -> tuple[float, str]:
    """How much higher the second map's phone reads than the first's, and how that is known; "" if it cannot be."""
    if before.scale.name:
        return 0.0, ""
    old, new = before.model.phones.known_offsets_db, after.model.phones.known_offsets_db
    if bridges := sorted(old.keys() & new.keys()):
        offset_db = float(np.mean([old[name] - new[name] for name in bridges]))
        return offset_db, f"from {' and '.join(bridges)}, which both surveys can be levelled to"
    planes = before.tiles.at(before.route)
    with np.errstate(invalid="ignore"):
        changes = _beside(before, after, before.route)[1][:, 0] - planes[:, 0]
    known = np.isfinite(changes) & (planes[:, 2] >= 0)
    by_server = pd.Series(changes[known], dtype=float).groupby(planes[known, 2]).median()
    if (agreeing := int((abs(by_server - by_server.median()) <= 1.5 * CELL_DB).sum())) >= max(3, len(by_server) * 0.6):
        reason = f"from the change that {agreeing} of {len(by_server)} transmitters share, which would hide one of all"
        return float(by_server.median()), reason
    return 0.0, ""


def _planes(
    before: Coverage, after: Coverage, passes: list[PassCount], offset_db: float, xy: Vector, old: Planes
) -> Planes:
    (there, new), out = _beside(before, after, xy), np.full(old.shape, np.nan, np.float32)
    new[:, 0] -= offset_db
    both = ~np.isnan(old[:, 0]) & ~np.isnan(new[:, 0])
    if not both.any():
        return out
    sides = Side.of(before, old[both], *passes[0](xy[both])), Side.of(after, new[both], *passes[1](there[both]))
    values, doubts, bent, variances, confirmed = zip(*sides, strict=True)
    holes = [before._margins_of(old[both]) <= 0, after._margins_of(new[both]) <= 0]
    served = [own > -np.inf for own in values]
    with np.errstate(invalid="ignore"):
        change, z = values[1] - values[0], (bent[1] - bent[0]) / np.sqrt(variances[0] + variances[1] + 1e-12)
    verdict = np.select(
        [z > Z99, z < -Z99],
        [np.where(holes[0] & ~holes[1], CLOSED, BETTER), np.where(holes[1] & ~holes[0], OPENED, WORSE)],
        SAME,
    )
    # Service comes or goes where most passes of the other survey had it, whatever its level. That is clear only if
    # several passes show the hole: after a failed handover, a modem can stay silent for minutes under a strong cell.
    lost = served[0] & ~served[1] & (old[both, 3] > _CLEARLY)
    gained = served[1] & ~served[0] & (new[both, 3] > _CLEARLY)
    verdict = np.select(
        [lost & confirmed[1], gained & confirmed[0], served[0] & served[1]],
        [OPENED, np.where(holes[1], BETTER, CLOSED), verdict],
        SAME,
    )
    change = np.select([lost, gained, served[0] & served[1]], [-np.inf, np.inf, change], np.nan)
    out[both] = np.column_stack([change, np.sqrt(doubts[0] + doubts[1]), verdict, z])
    return out


@overload
def compare(before: Plan, after: Plan, threshold_db: float | None = None) -> PlanChange: ...


@overload
def compare(
    before: Log | ChannelDatabase,
    after: Log | ChannelDatabase,
    threshold_db: float | None = None,
    *,
    cell_ids: CellIds = None,
    technology: str | None = None,
    operator: str | None = None,
    floor: Floor = None,
    quantity: str | None = None,
) -> Comparison: ...


def compare(
    before: Any,
    after: Any,
    threshold_db: float | None = None,
    *,
    cell_ids: CellIds = None,
    technology: str | None = None,
    operator: str | None = None,
    floor: Floor = None,
    quantity: str | None = None,
) -> Comparison | PlanChange:
    """Find what changed between two surveys of one network, or two plans, by more than their uncertainty.

    A change is clear if it is over 2.6 times its standard deviation, which allows for the passes behind each map. A
    hole is ground without service or not past the threshold, and opens or closes only by a clear change. Two plans are
    compared under the first one's calibration and settings, and their change is clear if its sign is 95% certain.

    Args:
        before: The earlier survey, or a plan.
        after: The later one.
        threshold_db: The value that counts as covered, in the map's unit. By default a usual one for the technology
            and quantity, and else the records' median.
        cell_ids: Use the best of these transmitters' own layers, rather than the served level. An id may lack its
            leading technology and operator.
        technology: Another network than the default, such as "LTE".
        operator: Another operator, by name or by MCC and MNC.
        floor: Another floor, or a height in metres.
        quantity: Another quantity than the level, such as "sinr", in its own unit.

    Returns:
        The change, for `summary()` and the writers.

    Raises:
        ValueError: The surveys share no ground or network, or measure different things.
    """
    if isinstance(before, Sheet) or isinstance(after, Sheet):
        from fastchan.maps.analysis.planning.change import compare_plans

        if any(own is not None for own in (cell_ids, technology, operator, floor, quantity)):
            raise ValueError("plans are compared as they were made: choose the network in `plan`")
        return compare_plans(before, after, threshold_db)
    first = _database(before)
    second = _database(after, first)
    if (first.crs is None) != (second.crs is None):
        raise ValueError("one survey is in local metres and the other on the Earth: map the first with --crs")
    ours, theirs = ((own.of_quantity(quantity) if quantity else own).networks for own in (first, second))
    if not (technology or operator or cell_ids) and (shared := [own for own in ours if own in theirs]):
        technology, operator = shared[0]
    old = Coverage.of(first, threshold_db, cell_ids, technology, operator, floor, quantity)
    if old.key.network in theirs or len(theirs) > 1:
        (technology, operator), floor = old.key.network, old.key.floor or floor
    new = Coverage.of(second, old.threshold_db, cell_ids, technology, operator, floor, quantity)
    if old.unit != new.unit or (old.name and new.name and old.name != new.name):
        raise ValueError(
            f"{old.name or 'levels'} in {old.unit} and {new.name or 'levels'} in {new.unit} do not compare"
        )
    notes = [f"the networks differ: {old.key.network} before, and {new.key.network} after"] * (
        old.key.network != new.key.network
    )
    if others := [str(own) for own in ours if own in theirs and own != old.key.network]:
        notes.append(f"both also have {'; '.join(others)}: choose a technology or operator to compare that")
    offset_db = 0.0
    if old.phone and new.phone and old.phone != new.phone:
        offset_db, reason = _phone_offset(old, new)
        notes.append(
            f"{new.phone} reads {offset_db:+z.1f} dB against {old.phone}, and that is taken out; it is known {reason}"
            if reason
            else f"the maps stand for different phones, {old.phone} and {new.phone}, whose offset is part of the change"
        )
    tiles, passes = Tiles.blank(old.tiles.recipe, old.tiles.keys), [passes_of(old), passes_of(new)]
    for (centers, planes), (_, known) in zip(tiles.batches(_BATCH_TILES), old.tiles.batches(_BATCH_TILES), strict=True):
        planes[:] = _planes(old, new, passes, offset_db, centers, known)
    if not (used := ~np.isnan(tiles.planes[..., 2]).all(axis=(1, 2))).any():
        raise ValueError("the two surveys share no ground")
    tiles = replace(tiles, keys=tiles.keys[used], planes=tiles.planes[used], known_plane=2)
    if (np.isinf(tiles.flat[:, 0]) & (tiles.flat[:, 2] == SAME)).any():
        notes.append("where only one pass lacked service, the change is not clear: it may be the receiver's own fault")
    return Comparison(tiles, old.key, old.crs, old.unit, old.name or new.name, old.threshold_db, old, new, notes)
