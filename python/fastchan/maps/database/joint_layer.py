"""The layers that come from a network's joint model: those with a known site, and those with few samples."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Vector
from fastchan.maps.database.driven import reach_of, survey_size
from fastchan.maps.database.joint import JointModel
from fastchan.maps.database.layer import FittedLayer
from fastchan.maps.database.own_layer import CellMeans
from fastchan.maps.database.recipe import Recipe
from fastchan.maps.database.records import is_driven
from fastchan.maps.database.tiles import Tiles
from fastchan.maps.spatial.nearest import NearestSampleDistance, distinct
from fastchan.maps.spatial.squares import square_numbers

FEW_CELLS = 40  # with fewer, `Auto` has no choice of models, and its one fit is uncertain
_TRIAL_CELLS, _TRIAL_SHARE = 300, 0.15
_SITED_CELLS = 2**24  # of all layers with a site together
_LEAST_GAIN = 0.02  # in RMSE, for an estimator to be worth its time


class JointLayers:
    """`records` are the whole network's."""

    def __init__(self, joint: JointModel, records: pd.DataFrame, recipe: Recipe, device: str | None) -> None:
        self._joint, self._records, self._recipe, self._device = joint, records, recipe, device
        self._surveyed = distinct(recipe.centers(recipe.cells_of(records[["x", "y"]].to_numpy())))
        self._reach_m = max(joint.diagonal_m / 10, 1.5 * recipe.resolution)
        self._trial: tuple[NDArray[np.bool_], JointModel] | None = None

    def _ground(self, own: Vector) -> tuple[Vector, float]:
        """The surveyed cells that a layer with a site covers, and its reach from them: all, or else the nearest."""
        most_m2 = _SITED_CELLS / sum(site is not None for site in self._joint.sites) * self._recipe.resolution**2
        reach_m = min(self._reach_m, math.sqrt(most_m2) / 8)
        squares = square_numbers(self._surveyed, reach_m)
        gaps = pd.Series(NearestSampleDistance(own)(self._surveyed)).groupby(squares).min()
        nearest = gaps.index[(gaps == 0) | (gaps.rank(method="first") <= most_m2 / (2 * reach_m) ** 2)]
        return self._surveyed[np.isin(squares, nearest)], reach_m

    def _estimator_share(self, cell_id: str, rows: pd.DataFrame) -> float:
        """By held-out cells.

        Where samples are dense, an estimator may see fringes or a direction that the network's model cannot.
        """
        if self._trial is None:
            cells = square_numbers(self._recipe.cells_of(self._records[["x", "y"]].to_numpy()), 1)
            held = (np.random.default_rng(0).random(cells.max() + 1) < _TRIAL_SHARE)[cells]
            self._trial = held, self._joint.refitted(self._records[~held])
        held = self._trial[0][self._records.index.get_indexer(rows.index)]
        given, tested = (CellMeans.of(rows[mask], self._recipe) for mask in (~held, held))
        estimator = self._recipe.estimator(cell_id, self._device).fit(given.xy, given.values, given.weights)
        errors = tested.values - (joint := self._trial[1].predict(tested.xy, cell_id)[0])
        change = estimator.predict(tested.xy) - joint
        share = float(np.clip(change @ errors / (change @ change + 1e-12), 0, 1))
        return (
            round(share, 2)
            if np.linalg.norm(errors - share * change) < (1 - _LEAST_GAIN) * np.linalg.norm(errors)
            else 0.0
        )

    def fit(self, cell_id: str, rows: pd.DataFrame) -> FittedLayer:
        joint, recipe, means = self._joint, self._recipe, CellMeans.of(rows, self._recipe)
        own, description, share = recipe.centers(means.cells), joint.description, 0.0
        near_m = reach_of(survey_size(means.xy), description["wide_shadowing"]["length_m"], recipe.resolution)
        if joint.sites[joint.names.index(cell_id)] is None:
            ground, reach_m = own, near_m
        else:
            ground, reach_m = self._ground(own)
            if len(own) >= _TRIAL_CELLS and not is_driven(rows) and (share := self._estimator_share(cell_id, rows)):
                estimator = recipe.estimator(cell_id, self._device).fit(means.xy, means.values, means.weights)
                description["choice"] = {
                    name: round((1 - share) * part, 3) for name, part in description["choice"].items()
                } | {"estimator": share}
        gaps_to = NearestSampleDistance(own)

        def evaluate(xy: Vector, _: Vector) -> tuple[Vector, ...]:
            (mean, std), gaps = joint.predict(xy, cell_id), gaps_to(xy)
            if (used := (weight := share * (2 - 2 * gaps / near_m).clip(0, 1)) > 0).any():
                other, other_std = estimator.predict(xy[used], return_std=True)
                mean[used] += weight[used] * (other - mean[used])
                std[used] += weight[used] * (np.hypot(other_std, means.scatter_db) - std[used])
            return mean, std, gaps, np.zeros(len(xy))

        return means.layer(Tiles.around(recipe, ground, reach_m, evaluate), description | {"reach_m": reach_m})
