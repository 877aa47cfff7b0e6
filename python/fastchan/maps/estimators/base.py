"""What the estimators share."""

from __future__ import annotations

import warnings

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.utils.validation import validate_data

from fastchan._backend import Array, Backend
from fastchan.maps.spatial import inputs


class MapRegressor(RegressorMixin, BaseEstimator):
    """What the map estimators share: positions `X` are [n, 2] in metres, and values `y` are [n] in dB."""

    device_: str
    _box = inputs.Box(0, 0, 0, 0)  # of the samples; at the origin, it refuses no query

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "device_")

    def _fitted_device(self) -> str:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit(X, y) first")
        return self.device_

    def _samples_to_fit(
        self, backend: Backend, X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None = None
    ) -> tuple[Array, Array, Array | None]:
        """The checked positions, values and weights of the rows that count. Notes their column names and box."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        values = backend.array(y, name="value_db")
        if values.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected: give it the shape [n]"
            warnings.warn(message, DataConversionWarning, stacklevel=4)
            values = values[:, 0]
        points, values = inputs.records(backend, X, values)
        inputs.check_values(backend, points, values)
        box, count = inputs.bounds(backend, points), len(points)
        points, values, weights = inputs.weighted(backend, points, values, sample_weight)
        # scikit-learn's own array check would copy device arrays to the host.
        validate_data(self, X, skip_check_array=True)
        self._box = box if len(points) == count else inputs.bounds(backend, points)
        inputs.warn_if_degrees(self._box)
        return points, values, weights

    def _positions(self, backend: Backend, X: ArrayLike) -> Array:
        """The positions to predict at. Names are compared only if both sides have them: arrays draw no warning."""
        if hasattr(X, "columns") and hasattr(self, "feature_names_in_"):
            validate_data(self, X, reset=False, skip_check_array=True)
        return inputs.positions(backend, X)

    def _check_asked(self, box: inputs.Box) -> None:
        inputs.refuse_degrees(self._box, box)
