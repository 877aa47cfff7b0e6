"""What a query takes and returns."""

from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._checks import number
from fastchan.maps.database.tiles import Tiles
from fastchan.maps.kriging.truncation import if_heard
from fastchan.maps.model.scale import Scale
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.projection import project

Values = NDArray[np.float32]


class Answer(NamedTuple):
    """For each position: the value to expect, the spread of a new measurement, and the likeliest server.

    Where nothing is known the numbers are NaN. Where there is no service the value is -inf and the spread NaN.
    `cell_id` is None in both, and where the log names no server.

    Attributes:
        value_db: The values [n], in the database's unit.
        std_db: The standard deviations [n].
        cell_id: The servers [n].
    """

    value_db: Values
    std_db: Values
    cell_id: NDArray[np.object_]

    def interval(self, share: float = 0.9) -> tuple[Values, Values]:
        """The ends between which that `share` of new measurements lie."""
        reach = NormalDist().inv_cdf((1 + number("share", share, 0, 0.999999)) / 2) * self.std_db
        return self.value_db - reach, self.value_db + reach

    def if_heard(self, sensitivity_db: float) -> "Answer":
        """What a gateway with that `sensitivity_db` will log, from a level that counts its missed packets too."""
        mean, variance = if_heard(self.value_db, self.std_db**2, number("sensitivity_db", sensitivity_db))
        value = np.where(np.isfinite(self.value_db), mean, self.value_db)
        return Answer(value.astype(np.float32), np.sqrt(variance, dtype=np.float32), self.cell_id)


class ScaledAnswer(Answer):
    """Of a quantity that is no level, in its own unit. The intervals of rates and delays are lopsided."""

    _scale: Scale
    _mapped: Answer

    def __new__(cls, scale: Scale, mean: Values, std: Values, cell_id: NDArray[np.object_]) -> Self:
        answer = super().__new__(cls, *scale.moments(mean, std), cell_id)
        answer._scale, answer._mapped = scale, Answer(mean, std, cell_id)
        return answer

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self._scale, *self._mapped

    def interval(self, share: float = 0.9) -> tuple[Values, Values]:
        low, high = np.sort([self._scale.inverse(end) for end in self._mapped.interval(share)], axis=0)
        return low, high


def answer_of(scale: Scale, value: Values, std: Values, cell_id: NDArray[np.object_]) -> Answer:
    return ScaledAnswer(scale, value, std, cell_id) if scale.name else Answer(value, std, cell_id)


def positions_of(xy: ArrayLike | None, lat: ArrayLike | None, lon: ArrayLike | None, crs: str | None) -> ArrayLike:
    if xy is not None and lat is None and lon is None:
        return xy
    if xy is not None or lat is None or lon is None:
        raise ValueError("give either xy, or lat and lon")
    if crs is None:
        raise ValueError("this database is in local metres and has no CRS: query it by xy")
    points = project(lat, lon, crs)
    points[np.isinf(points)] = inputs.MAX_POSITION_M  # beyond the projection's reach, so unknown
    return points


def check_metres(xy: ArrayLike | None, value: Values, tiles: Tiles) -> None:
    """Refuse degrees given as `xy`, which are unknown everywhere on the map."""
    if xy is not None and len(value) and value[0] != value[0] and len(tiles.keys):
        asked = inputs.Box(*np.concatenate(inputs.corners(np.asarray(xy, float).reshape(-1, 2))))
        inputs.refuse_degrees(tiles.extent, asked, "give degrees as lat and lon" if tiles.recipe.crs else None)
