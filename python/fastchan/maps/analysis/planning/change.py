"""What changes from one plan to another. Both are drawn with the same shadowing, so what they share cancels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import special

from fastchan._arrays import Mask, Vector
from fastchan._checks import number
from fastchan.maps.analysis.comparison import BETTER, CLOSED, OPENED, SAME, VERDICTS, WORSE
from fastchan.maps.analysis.planning.antennas import differences, mast_numbers, names_of, pair, positions_of
from fastchan.maps.analysis.planning.levels import NOTHING_DB
from fastchan.maps.analysis.planning.plan import Plan, _planned
from fastchan.maps.analysis.planning.propagation import Antenna, Places, Propagation
from fastchan.maps.analysis.planning.sheet import GROUNDS, MEASURED, PlannedSheet
from fastchan.maps.analysis.sheet import Band
from fastchan.maps.database.tiles import Planes
from fastchan.maps.sites.listing import Entry

if TYPE_CHECKING:
    from fastchan.maps.analysis.classes import Classes

CHANGE, SPREAD, VERDICT = range(3)
_DRAWS = 128
_CHUNK = 2048  # cells, whose draws stay in the cache
_CLEARLY = 0.95  # of the draws
_LEAST_DB = 0.1


class Step(NamedTuple):
    """One antenna that is not in both plans alike. It is None in that which lacks it."""

    name: str
    old: Antenna | None
    new: Antenna | None

    @property
    def text(self) -> str:
        if self.old and self.new:
            return ", ".join(differences(self.old.site, self.new.site))
        return "added" if self.new else "switched off"


class _Term(NamedTuple):
    """An antenna's level in the cells `rows`: its `parts` [row, 5] weigh 1 and four of the variables."""

    is_after: bool
    rows: Any
    parts: Any
    variables: list[int]


@dataclass(frozen=True, eq=False)
class PlanChange(PlannedSheet):
    """What `compare` found for two plans, within the radius of the antennas that differ.

    Ground is "measured" where the first plan's is. The change itself is always a prediction.

    Attributes:
        before: The first `Plan`.
        after: The second.
        notes: What the reader should be told.
    """

    before: Plan
    after: Plan
    notes: list[str]
    steps: list[Step]
    crossings_km2: Vector  # [ground, 2]: the areas to expect to come into coverage, and to go out of it

    @cached_property
    def classes(self) -> Classes:
        from fastchan.maps.analysis.classes import change_classes

        return change_classes(self.unit, self.tiles.flat[:, CHANGE], "higher")

    def _bands(self, planes: Planes) -> list[Band]:
        names = {"change": "dB", "change_std": "dB", "verdict": ""}
        return [Band(*own, planes[..., at]) for at, own in enumerate(names.items())] + self._ground_bands(planes)

    @property
    def tags(self) -> dict[str, Any]:
        return super().tags | {"verdicts": ", ".join(f"{at} {name}" for at, name in enumerate(VERDICTS))}

    def summary(self) -> dict[str, Any]:
        """Plain data for JSON. The mean and the spread are over the cells that change by 1 dB or more."""
        grounds, cell_km2 = {}, self.tiles.recipe.resolution**2 / 1e6
        for flag, name in enumerate(GROUNDS):
            planes = self.tiles.flat[self.tiles.flat[:, MEASURED] == flag]
            moved = planes[np.isfinite(planes[:, CHANGE]) & (abs(planes[:, CHANGE]) >= 1)]
            areas = cell_km2 * np.bincount(planes[:, VERDICT].astype(int), minlength=len(VERDICTS))
            grounds[name] = {
                "area_km2": round(len(planes) * cell_km2, 6),
                "changed_km2": round(len(moved) * cell_km2, 6),
                "mean_change_db": round(float(moved[:, CHANGE].mean()), 1) if len(moved) else None,
                "median_std_db": round(float(np.median(moved[:, SPREAD])), 1) if len(moved) else None,
                **dict(zip(("gained_km2", "lost_km2"), self.crossings_km2[flag].round(6).tolist(), strict=True)),
                "verdicts_km2": dict(zip(VERDICTS, areas.round(6).tolist(), strict=True)),
            }
        return {
            "network": str(self.key.network),
            "quantity": self.name or None,
            "unit": self.unit,
            "threshold_db": self.threshold_db,
            "changes": [{"cell_id": step.name, "change": step.text} for step in self.steps],
            **grounds,
            "notes": self.notes,
        }


def _steps(before: Plan, entries: list[Entry]) -> tuple[list[Antenna], list[Step]]:
    """The antennas that both plans have, and the others; all on one numbering of the masts."""
    masts, count = mast_numbers([*before.entries, *entries], before.crs), len(before.entries)
    old = [own._replace(mast=mast) for own, mast in zip(before.antennas, masts, strict=False)]
    new = [own._replace(mast=mast) for own, mast in zip(before.planner.antennas(entries), masts[count:], strict=True)]
    pairs = pair(before.entries, entries)
    steps = [Step(name, old[pairs[at]] if at in pairs else None, new[at]) for at, name in enumerate(names_of(entries))]
    steps += [Step(before.cell_ids[at], old[at], None) for at in sorted(set(range(count)) - set(pairs.values()))]
    return [own.old for own in steps if own.old and not own.text], [own for own in steps if own.text]


def _variables(count: int) -> Any:
    """[1 + count, draw]: ones, and standard normal variables in an even design, with each draw's opposite."""
    from scipy.stats import qmc

    half = special.ndtri(qmc.Sobol(count, seed=0).random(_DRAWS // 2)).T
    return np.vstack([np.ones(_DRAWS), np.hstack([half, -half]) / np.sqrt((half**2).mean(axis=1))[:, None]], dtype="f4")


class _Draws:
    """The variables are 1, the common one, the untouched masts' own as one, and three for each touched mast."""

    def __init__(self, propagation: Propagation, kept: list[Antenna], steps: list[Step], threshold_db: float) -> None:
        self._propagation, self._threshold_db = propagation, threshold_db
        touched = sorted({own.mast for step in steps for own in step[1:] if isinstance(own, Antenna)})
        self._variable_of = {mast: 3 + 3 * at for at, mast in enumerate(touched)}
        self._variables = _variables(2 + 3 * len(touched))
        self._others = [own for own in kept if own.mast not in touched]
        self._steps = steps + [Step("", own, own) for own in kept if own.mast in touched]

    def _terms(self, step: Step, places: Places) -> list[_Term]:
        propagation, (_, old, new) = self._propagation, step
        reached = [places.near(own.site, propagation.radius_m) if own else np.empty(0, int) for own in (old, new)]
        first = old or new
        if not (first and len(rows := np.union1d(*reached))):
            return []
        level, own = propagation.level(first, places, rows), self._variable_of[first.mast]
        sides = [np.column_stack([*level, np.zeros((len(rows), 2))])] * 2
        if old and new and old is not new:
            mean, kept, fresh, error = propagation.altered(level, old.site, new.site, places.xy[rows])
            if old.logged and not old.is_as_logged:  # what the first plan's change lost of the survey may come back
                mean = propagation.level(new, places, rows).mean
            # The strongest of several gains from a wider spread, so an error on one side alone would favour that side.
            sides[0][:, -1] = -error / 2
            sides[1] = np.column_stack([mean, level.common, kept * level.own, 0 * mean + fresh, error / 2])
        later = self._variable_of[(new or first).mast]
        variables = [0, 1, own, later + 1, later + 2]
        return [
            _Term(bool(side), near, sides[side][rows.searchsorted(near)].astype(np.float32), variables)
            for side, near in enumerate(reached)
        ]

    def __call__(self, places: Places) -> tuple[Planes, Mask]:
        """[n, 5]: the change, its spread, the verdict, and the chances of coming into coverage and of leaving it."""
        terms = [term for step in self._steps for term in self._terms(step, places)]
        touched, found = np.zeros(len(places.xy), bool), np.zeros((len(places.xy), 5), np.float32)
        for term in terms:
            touched[term.rows] = True
        others = np.column_stack(self._propagation.network(self._others, places)[0])
        for first in range(0, len(others), _CHUNK):
            if touched[part := slice(first, first + _CHUNK)].any():
                sides = np.stack([others[part] @ self._variables[:3]] * 2)
                for is_after, rows, parts, variables in terms:
                    own = slice(*rows.searchsorted([first, first + _CHUNK]))
                    side, cells = sides[int(is_after)], rows[own] - first
                    side[cells] = np.maximum(side[cells], parts[own] @ self._variables[variables])
                found[part] = _judged(sides[0], sides[1], self._threshold_db)
        return found, touched


def _judged(before: Any, after: Any, threshold_db: float) -> Any:
    """From draws [cell, draw]."""
    change, (was, now) = after - before, (own > threshold_db for own in (before, after))
    rises, falls = ((sign * change > _LEAST_DB).mean(axis=1) >= _CLEARLY for sign in (1, -1))
    was_covered, is_covered = was.mean(axis=1) > 0.5, now.mean(axis=1) > 0.5
    # Where only one plan has a site in reach, the change has no size, and matters only if that covers the ground.
    lacked, lacks = before[:, 0] < NOTHING_DB / 2, after[:, 0] < NOTHING_DB / 2
    cases = [rises & is_covered & ~was_covered, falls & was_covered & ~is_covered, lacked | lacks, rises, falls]
    verdict = np.select(cases, [CLOSED, OPENED, SAME, BETTER, WORSE], SAME)
    mean = np.select(
        [lacked & is_covered, lacks & was_covered, lacked | lacks], [np.inf, -np.inf, 0], change.mean(axis=1)
    )
    std = np.where(lacked | lacks, np.nan, change.std(axis=1))
    return np.column_stack([mean, std, verdict, (now & ~was).mean(axis=1), (was & ~now).mean(axis=1)])


def compare_plans(before: Plan, after: Plan, threshold_db: float | None) -> PlanChange:
    if not (isinstance(before, Plan) and isinstance(after, Plan)):
        raise ValueError("compare takes two plans, or two logs or databases")
    planner, other = before.planner, after.planner
    if other.source is not planner.source or (other.heights, other.key) != (planner.heights, planner.key):
        raise ValueError("the plans differ in their survey, terrain or network: make the second with `with_sites`")
    if other is not planner:
        after = _planned(planner, after.entries, [])
    threshold_db = before.threshold_db if threshold_db is None else number("threshold", threshold_db)
    kept, steps = _steps(before, after.entries)
    if not steps:
        raise ValueError("the two plans have the same sites")
    scene = planner.scene(positions_of([*before.entries, *after.entries]))
    xy = np.array([own.site[:2] for step in steps for own in (step.old, step.new) if own])
    tiles, draws = planner.tiles(scene, xy), _Draws(scene.propagation, kept, steps, threshold_db)
    crossings = np.zeros((len(GROUNDS), 2))
    for places, planes, rows in scene.batches(tiles, len(steps)):
        found, touched = draws(places)
        measured = before.tiles.at(places.xy)[:, MEASURED] == 1
        planes[rows[touched]] = np.column_stack([found[:, :3], measured])[touched]
        crossings += [found[touched & (measured == flag), 3:].sum(axis=0) for flag in (False, True)]
    if not len((tiles := tiles.trimmed()).keys):
        raise ValueError("the sites that differ reach none of the plan's ground")
    # A server that the second plan lacks is one of the changes, and needs no note.
    notes = list(dict.fromkeys([*before.notes, *(own for own in after.notes if "switched off" not in own)]))
    about = before.key, before.crs, before.unit, before.name, threshold_db
    return PlanChange(tiles, *about, before, after, notes, steps, crossings * tiles.recipe.resolution**2 / 1e6)
