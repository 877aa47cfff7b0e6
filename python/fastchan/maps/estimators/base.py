"""What the estimators share."""

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError

from fastchan._backend import Array, Backend
from fastchan.maps.spatial import inputs


class MapRegressor(RegressorMixin, BaseEstimator):
    """What the map estimators share: positions are [n, 2] in metres, and values [n] in dB."""

    n_features_in_ = 2
    device_: str

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "device_")

    def _fitted_device(self) -> str:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit(xy, value_db) first")
        return self.device_

    @staticmethod
    def _checked(backend: Backend, xy: ArrayLike, value_db: ArrayLike) -> tuple[Array, Array]:
        xy, values = inputs.records(backend, xy, value_db)
        inputs.check_values(backend, xy, values)
        inputs.warn_if_degrees(inputs.bounds(backend, xy))
        return xy, values
