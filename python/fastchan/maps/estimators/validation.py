"""Held-out error, at random and by spatial blocks. On routes a random split flatters: its gaps are tiny."""

from __future__ import annotations

from collections.abc import Iterator
from inspect import signature
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.model_selection import BaseCrossValidator, KFold

from fastchan._backend import backend_for
from fastchan._checks import one_of, positive, whole_number
from fastchan.maps.kriging.shadowing import Z90
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.squares import block_folds

_LEAST_PARTS = 5


class BlockFolds(BaseCrossValidator):
    """A scikit-learn splitter that holds out whole squares of ground, dealt to folds at random.

    Args:
        n_splits: The number of folds.
        block_m: The side of a square, in metres. By default a tenth of the samples' longer side, halved until every
            fold has a square.
        seed: Of the dealing.
    """

    def __init__(self, n_splits: int = 5, block_m: float | None = None, seed: int = 0) -> None:
        self.n_splits, self.block_m, self.seed = n_splits, block_m, seed

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def fold_of(self, xy: ArrayLike) -> NDArray[np.int64]:
        """The fold [n] of each position of `xy` [n, 2]. With fewer blocks than folds, the last folds are empty."""
        n_splits = whole_number("n_splits", self.n_splits, 2)
        with backend_for(xy) as backend:
            points = inputs.positions(backend, xy)
            inputs.bounds(backend, points)
            points = backend.to_host(points)
        block_m = None if self.block_m is None else positive("block_m", self.block_m)
        return block_folds(points, n_splits, block_m, self.seed)

    def _iter_test_masks(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[NDArray[np.bool_]]:
        folds = self.fold_of(X)
        if folds.max() + 1 < self.n_splits:
            mend = "use fewer folds" + " or a smaller block_m" * (self.block_m is not None)
            raise ValueError(f"the samples fill {folds.max() + 1} blocks, too few for {self.n_splits} folds: {mend}")
        return (folds == fold for fold in range(self.n_splits))


class Score(NamedTuple):
    rmse_db: float
    coverage_90: float | None  # the share of held-out values inside the 90% intervals; None without a std
    samples: int


def validate(
    model: Any,
    xy: ArrayLike,
    value_db: ArrayLike,
    split: str = "blocks",
    folds: int = 5,
    seed: int = 0,
    sample_weight: ArrayLike | None = None,
) -> Score:
    """Refit copies of a model without a part of the samples, and score them on that part.

    Args:
        model: Any of the estimators.
        xy: Positions [n, 2] in metres, x east and y north.
        value_db: Levels [n], in dB or dBm.
        split: "blocks" holds out squares of ground, and "random" single rows, which flatters on routes.
        folds: How many parts to score. There are at least five, so fewer folds save time without thinning the samples.
        seed: Of the split.
        sample_weight: Weights [n]. Rows of weight 0 are neither fitted nor scored.

    Returns:
        The RMSE in dB, the share of values inside the 90% intervals (None for a model without them), and the count.

    Raises:
        ValueError: The samples are not valid, or fill too few blocks.
    """
    with backend_for(xy, value_db) as backend:
        points, values, weights = inputs.weighted(backend, *inputs.records(backend, xy, value_db), sample_weight)
        points, values = backend.to_host(points), backend.to_host(values)
        weights = None if weights is None else backend.to_host(weights)
    blocks = one_of("split", split, ("blocks", "random")) == "blocks"
    parts = max(whole_number("folds", folds, 1), _LEAST_PARTS)
    splitter = BlockFolds(parts, seed=seed) if blocks else KFold(parts, shuffle=True, random_state=seed)
    has_std = "return_std" in signature(model.predict).parameters
    errors, inside = [], []
    for train, test in islice(splitter.split(points), folds):
        weighted = {} if weights is None else {"sample_weight": weights[train]}
        fitted = clone(model).fit(points[train], values[train], **weighted)
        mean, std = fitted.predict(points[test], return_std=True) if has_std else (fitted.predict(points[test]), 0)
        errors.append(mean - values[test])
        inside.append(np.abs(errors[-1]) <= Z90 * std)
    error = np.concatenate(errors)
    return Score(
        float(np.sqrt(np.mean(error**2))), float(np.concatenate(inside).mean()) if has_std else None, len(error)
    )
