"""Held-out error, at random and by spatial blocks. On routes a random split flatters: its gaps are tiny."""

from collections.abc import Iterator
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.model_selection import BaseCrossValidator, KFold

from fastchan._backend import backend_for
from fastchan._checks import one_of, positive, whole_number
from fastchan.maps.kriging.shadowing import Z90
from fastchan.maps.spatial import inputs


class BlockFolds(BaseCrossValidator):
    """A scikit-learn splitter that holds out whole squares of side `block_m`, dealt to folds at random.

    By default a square is a tenth of the samples' longer side.
    """

    def __init__(self, n_splits: int = 5, block_m: float | None = None, seed: int = 0) -> None:
        self.n_splits, self.block_m, self.seed = n_splits, block_m, seed

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def fold_of(self, xy: ArrayLike) -> NDArray[np.int64]:
        """The fold of each row. With fewer blocks than folds, the last folds are empty."""
        xy = np.asarray(xy, float)
        side = np.ptp(xy, axis=0).max() / 9.999 or 1 if self.block_m is None else positive("block_m", self.block_m)
        column, row = ((xy - xy.min(axis=0)) // side).T
        blocks, which = np.unique(row * (column.max() + 1) + column, return_inverse=True)
        return np.random.default_rng(self.seed).permutation(len(blocks))[which] % whole_number(
            "n_splits", self.n_splits, 2
        )

    def _iter_test_masks(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[NDArray[np.bool_]]:
        folds = self.fold_of(X)
        if folds.max() + 1 < self.n_splits:
            raise ValueError(f"the samples fill {folds.max() + 1} blocks, too few for {self.n_splits} folds")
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
    """Refit copies of `model` without a fifth of the samples, `folds` times, and score them on that fifth.

    `split` is "blocks" or "random".
    """
    with backend_for(xy, value_db) as backend:
        points, values = map(backend.to_host, inputs.records(backend, xy, value_db))
    blocks = one_of("split", split, ("blocks", "random")) == "blocks"
    splitter = BlockFolds(5, seed=seed) if blocks else KFold(5, shuffle=True, random_state=seed)
    has_std = "return_std" in signature(model.predict).parameters
    errors, inside = [], []
    for train, test in list(splitter.split(points))[: whole_number("folds", folds, 1, 5)]:
        weighted = {} if sample_weight is None else {"sample_weight": np.asarray(sample_weight)[train]}
        fitted = clone(model).fit(points[train], values[train], **weighted)
        mean, std = fitted.predict(points[test], return_std=True) if has_std else (fitted.predict(points[test]), 0)
        errors.append(mean - values[test])
        inside.append(np.abs(errors[-1]) <= Z90 * std)
    error = np.concatenate(errors)
    return Score(
        float(np.sqrt(np.mean(error**2))), float(np.concatenate(inside).mean()) if has_std else None, len(error)
    )
