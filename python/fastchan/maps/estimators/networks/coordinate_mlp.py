"""A fully connected network from coordinates to the level: the baseline that the two-step method beats."""

from __future__ import annotations

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor

from fastchan.maps.estimators.gridded import ArrayRegressor

_MIN_SAMPLES = 50


class CoordinateMLP(ArrayRegressor):
    """The paper's baseline: a small network from position to level. A scikit-learn regressor.

    It is trained with Adam and stopped on a tenth of the samples. Positions outside the samples' box are answered as at
    its edge.

    Args:
        hidden: The units in each layer.
        seed: Of the weights and the validation samples.
    """

    def __init__(self, hidden: tuple[int, ...] = (10, 10), seed: int = 0) -> None:
        self.hidden, self.seed = hidden, seed

    def _scaled(self, xy: NDArray[np.float64]) -> NDArray[np.float64]:
        return (4 * (xy - self._corner) / self._size - 2).clip(-2, 2)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from samples.

        Args:
            X: Positions [n, 2] in metres, x east and y north.
            y: Levels [n], in dB or dBm.

        Returns:
            This estimator.

        Raises:
            ValueError: The shapes differ, a number is not finite, or an option is out of range.
        """
        points, values = self._host_records(X, y)
        if len(points) < _MIN_SAMPLES:
            raise ValueError(
                f"{len(points)} samples are too few to train on; {_MIN_SAMPLES} are needed: use maps.MMSE()"
            )
        self._corner, self._size = points.min(axis=0), np.ptp(points, axis=0) + 1e-9
        self._level, self._spread = values.mean(), values.std() + 1e-9
        self._network = MLPRegressor(
            hidden_layer_sizes=self.hidden,
            learning_rate_init=0.01,
            early_stopping=True,
            n_iter_no_change=20,
            random_state=self.seed,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self._network.fit(self._scaled(points), (values - self._level) / self._spread)
        self.device_ = "cpu"
        return self

    def _estimate(self, xy: NDArray[np.float64]) -> NDArray[np.float64]:
        return self._level + self._spread * self._network.predict(self._scaled(xy)) if len(xy) else np.empty(0)
