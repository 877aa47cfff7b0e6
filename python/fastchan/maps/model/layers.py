"""The models of one transmitter's own level."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastchan._arrays import Rows, Vector, group_means
from fastchan.maps.kriging.pass_mmse import PassMMSE
from fastchan.maps.model.changes import find_changes
from fastchan.maps.model.joint import JointModel
from fastchan.maps.model.model import RegionModel
from fastchan.maps.model.passes import UNSEEN_PASS_DB
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.model.samples import pass_samples, reach_of, scatter_db, survey_size
from fastchan.maps.model.selection import stack
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.spatial.squares import square_keys, square_numbers
from fastchan.maps.survey.records import RETIRED, is_driven

MIN_CELLS = 5  # for a layer of a transmitter without a site
_FEW_CELLS = 40  # with fewer, `Auto` has no choice of models, and the network's covariance is surer than its own
_SITED_CELLS = 2**24  # of all layers with a site together


class Field(NamedTuple):
    """A model, ready to be rendered within `reach_m` of `ground`."""

    ground: Vector
    reach_m: float
    planes: Callable[[Vector, Vector], Sequence[Vector]]  # of cells, from their centres and their gaps to the ground
    description: dict[str, Any]


class Estimator:
    """The recipe's estimator, on one sample a cell, so that a receiver standing still counts once."""

    def __init__(self, name: str, rows: pd.DataFrame, recipe: Recipe, device: str | None) -> None:
        table = rows[["x", "y", "value_db", "weight"]].to_numpy()
        cells: Rows = pd.factorize(square_keys(recipe.cells_of(table[:, :2]), 1), sort=True)[0]
        means, _ = group_means(cells, table.T[:3], table[:, 3])
        np.maximum.at(newest := np.zeros(len(means)), cells, table[:, 3])
        self._fit = recipe.estimator(name, device).fit(means[:, :2], means[:, 2], None if newest.min() == 1 else newest)
        # It knows nothing of passes: on a drive, it takes the error of one for a feature of the ground.
        scatter = scatter_db(table[:, 2], means[:, 2], cells, table[:, 3])
        self._added_db = math.hypot(scatter, UNSEEN_PASS_DB * is_driven(rows))
        self.description: dict[str, Any] = {
            "choice": getattr(self._fit, "choice_", {"exponential": 1.0}),
            "shadowing": asdict(self._fit.shadowing_),
            "trend": asdict(self._fit.trend_) | {"transmitter": self._fit.trend_.transmitter or ()},
            "reach_m": reach_of(survey_size(means[:, :2]), self._fit.shadowing_.distance_m, recipe.resolution),
        }

    def predict(self, xy: Vector) -> tuple[Vector, Vector]:
        """The level, and the standard deviation of a new row."""
        mean, std = self._fit.predict(xy, return_std=True)
        return mean, np.hypot(std, self._added_db)


class Transmitter:
    """One transmitter's records in one region. It can be sent to another process, and fitted there."""

    def __init__(
        self, name: str, rows: pd.DataFrame, model: RegionModel, recipe: Recipe, device: str | None, is_lone: bool
    ) -> None:
        self._name, self._rows, self._model, self._recipe, self._device = name, rows, model, recipe, device
        cells = len(pd.unique(square_keys(recipe.cells_of(rows[["x", "y"]].to_numpy()), 1)))
        is_apt = not is_driven(rows) and (is_lone or cells >= _FEW_CELLS)
        self.uses_estimator = cells >= MIN_CELLS and (is_apt or recipe.asks_for_estimator(name))
        self._estimator: Estimator | None = None

    @property
    def rows(self) -> pd.DataFrame:
        """As they would read now. A neighbour can change while the served level does not."""
        changes = find_changes(self._rows, self._recipe)
        values = self._rows["value_db"] + changes.shifts_db(self._model.change_m)
        rows = self._rows.assign(value_db=values, weight=np.minimum(self._rows["weight"], changes.weights))
        return rows[rows["weight"] >= min(RETIRED, rows["weight"].max())]

    @property
    def estimator(self) -> Estimator:
        if self._estimator is None:
            self._estimator = Estimator(self._name, self.rows, self._recipe, self._device)
        return self._estimator

    def field(self) -> Field:
        rows, model = self.rows, self._model
        if self.uses_estimator:
            predict, description = self.estimator.predict, self.estimator.description
        else:
            samples, _ = pass_samples(rows, np.zeros(len(rows), np.intp), self._recipe, model.side_m)
            passes, description = PassMMSE(samples, model.shadowing, model.step_m, self._device), model.description

        def planes(xy: Vector, gaps: Vector) -> Sequence[Vector]:
            if self.uses_estimator:
                return *predict(xy), gaps
            found = passes.predict(xy)
            return found.mean, model.std_db(found.variance, gaps), gaps

        xy, reach_m = rows[["x", "y"]].to_numpy(), description["reach_m"]
        if not self.uses_estimator and not is_driven(rows):  # its own spots may lie further apart than the network's
            reach_m = max(reach_m, reach_of(survey_size(xy), model.shadowing.distance_m, self._recipe.resolution))
        return Field(xy, reach_m, planes, description)

    def sited_field(self, joint: JointModel) -> Field:
        """From the network's joint model. An estimator may add fringes or a direction that this cannot see."""
        rows, recipe, description, share = self.rows, self._recipe, joint.description, 0.0
        xy, values = rows[["x", "y"]].to_numpy(), rows["value_db"].to_numpy()
        near_m = reach_of(survey_size(xy), description["wide_shadowing"]["length_m"], recipe.resolution)
        # It knows only what was heard, and would fill in the shadows that missed packets show.
        is_apt = self.uses_estimator and self._name not in joint.sensitivity_db
        if is_apt and 0 < (held := joint.in_trial(xy)).sum() < len(xy) - _FEW_CELLS:
            first = joint.trial.predict(xy[held], self._name)[0]
            other = Estimator(self._name, rows[~held], recipe, self._device).predict(xy[held])[0]
            share = stack(values[held] - first, other - first)
        if share:
            choice = {name: round((1 - share) * part, 3) for name, part in description["choice"].items()}
            description, estimator = description | {"choice": choice | {"estimator": share}}, self.estimator
        if self._name in joint.sensitivity_db:
            description |= {"sensitivity_db": joint.sensitivity_db[self._name]}
        gaps_to = NearestSampleDistance(recipe.centers(recipe.cells_of(xy)))

        def planes(centers: Vector, _: Vector) -> Sequence[Vector]:
            (mean, std), gaps = joint.predict(centers, self._name), gaps_to(centers)
            if (used := (weight := share * (2 - 2 * gaps / near_m).clip(0, 1)) > 0).any():
                for own, other in zip((mean, std), estimator.predict(centers[used]), strict=True):
                    own[used] += weight[used] * (other - own[used])
            return mean, std, gaps

        # A site speaks for all the surveyed ground, or for as much around its samples as memory allows.
        most_m2 = _SITED_CELLS / sum(site is not None for site in joint.sites) * recipe.resolution**2
        reach_m = min(max(joint.diagonal_m / 10, 1.5 * recipe.resolution), math.sqrt(most_m2) / 8)
        squares = square_numbers(joint.surveyed, reach_m)
        gaps = pd.Series(gaps_to(joint.surveyed)).groupby(squares).min()
        nearest = gaps.index[(gaps == 0) | (gaps.rank(method="first") <= most_m2 / (2 * reach_m) ** 2)]
        return Field(joint.surveyed[np.isin(squares, nearest)], reach_m, planes, description | {"reach_m": reach_m})
