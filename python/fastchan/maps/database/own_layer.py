"""One transmitter's layer from its own records alone: a level and a spread in every cell they say something about."""

import json
import math
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Vector, group_means
from fastchan.maps.database.driven import UNSEEN_PASS_DB, PassModel, pass_samples, reach_of, scatter_db, survey_size
from fastchan.maps.database.layer import FittedLayer
from fastchan.maps.database.recipe import Recipe
from fastchan.maps.database.records import is_driven
from fastchan.maps.database.tiles import Tiles
from fastchan.maps.logs.tracks import run_starts

MIN_CELLS = 5


class CellMeans(NamedTuple):
    """One sample a cell, at its records' centroid, so that a receiver standing still counts once."""

    cells: NDArray[np.int64]
    xy: Vector
    values: Vector
    weights: Vector | None  # that of each cell's newest record; None if all are equal
    counts: NDArray[np.int64]
    scatter_db: float  # of records about the mean of their cell

    @classmethod
    def of(cls, records: pd.DataFrame, recipe: Recipe) -> "CellMeans":
        """The records' order does not matter."""
        rows = records[["x", "y", "value_db", "weight"]].to_numpy()
        cells = recipe.cells_of(rows[:, :2])
        order = np.lexsort((*rows.T, *cells.T))
        rows, cells = rows[order], cells[order]
        starts, weights = run_starts(*cells.T), rows[:, 3]
        counts = np.diff(np.r_[starts, len(rows)])
        means, _ = group_means(which := np.repeat(np.arange(len(starts)), counts), rows.T[:3], weights)
        scatter = scatter_db(rows[:, 2], means[:, 2], which, weights)
        newest = np.maximum.reduceat(weights, starts)
        return cls(cells[starts], means[:, :2], means[:, 2], None if (newest == 1).all() else newest, counts, scatter)

    def layer(self, tiles: Tiles, description: dict[str, Any]) -> FittedLayer:
        """With the counts of those of these cells that clipping left."""
        rows = tiles.locate(self.cells)
        rows[rows >= 0] = np.where(np.isnan(tiles.flat[rows[rows >= 0], 0]), -1, rows[rows >= 0])
        tiles.flat[rows[rows >= 0], 3] = self.counts[rows >= 0]
        return FittedLayer(tiles, json.loads(json.dumps(description)))


def uses_passes(cell_id: str, records: pd.DataFrame, recipe: Recipe) -> bool:
    return is_driven(records) and not recipe.asks_for_estimator(cell_id)


def fit_layer(
    cell_id: str, records: pd.DataFrame, recipe: Recipe, network: PassModel | None, device: str | None = None
) -> FittedLayer:
    """Drives take the covariance of their `network`, and other surveys the recipe's estimator."""
    means = CellMeans.of(records, recipe)
    if network is not None and uses_passes(cell_id, records, recipe):
        samples, _ = pass_samples(records, np.zeros(len(records), np.intp), recipe, network.side_m)
        predictor, description = network.predictor(samples, device), network.description

        def evaluate(xy: Vector, gaps: Vector) -> tuple[Vector, ...]:
            found = predictor.predict(xy)
            return found.mean, network.std_db(found.variance, gaps), gaps, np.zeros(len(xy))
    else:
        model = recipe.estimator(cell_id, device).fit(means.xy, means.values, means.weights)
        # The estimators know nothing of passes: on a drive, they take the error of one for a feature of the ground.
        added = math.hypot(means.scatter_db, UNSEEN_PASS_DB * is_driven(records))
        description = {
            "choice": getattr(model, "choice_", {"exponential": 1.0}),
            "shadowing": asdict(model.shadowing_),
            "trend": asdict(model.trend_) | {"transmitter": model.trend_.transmitter or ()},
            "reach_m": reach_of(survey_size(means.xy), model.shadowing_.distance_m, recipe.resolution),
        }

        def evaluate(xy: Vector, gaps: Vector) -> tuple[Vector, ...]:
            mean, std = model.predict(xy, return_std=True)
            return mean, np.hypot(std, added), gaps, np.zeros(len(xy))

    return means.layer(Tiles.around(recipe, recipe.centers(means.cells), description["reach_m"], evaluate), description)
