"""The nearest of some samples, and the samples that share a position."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan._backend import backend_for
from fastchan.maps.spatial.kdtree import KDTree


class NearestSampleDistance:
    """Measures the distance from targets to the nearest of some samples, or to a later one by `rank`.

    Samples, targets and results are on one device.
    """

    def __init__(self, samples: NDArray[Any]) -> None:
        with backend_for(samples) as backend:
            self._samples = backend.array(samples).copy()
            self._tree = KDTree(backend, self._samples)

    def nearest(self, targets: NDArray[Any], rank: int = 0) -> NDArray[np.int32]:
        """The samples' rows."""
        with backend_for(self._samples) as backend:
            return self._tree.neighbors(backend, backend.array(targets), rank + 1)[:, -1]

    def __call__(self, targets: NDArray[Any], rank: int = 0) -> NDArray[np.float64]:
        offsets = self._samples.take(self.nearest(targets, rank), axis=0) - targets
        return np.sqrt(np.einsum("ij,ij->i", offsets, offsets))

    def repeats(self) -> NDArray[np.int64] | None:
        """For each sample, the first at its position; None if all positions differ."""
        with backend_for(self._samples) as backend:
            return self._tree.repeats(backend)


def place_numbers(xy: NDArray[np.float64]) -> NDArray[np.int64]:
    """For each position, the first row that has it."""
    return np.arange(len(xy)) if (first_rows := NearestSampleDistance(xy).repeats()) is None else first_rows


def distinct(xy: NDArray[np.float64]) -> NDArray[np.float64]:
    return xy.compress(place_numbers(xy) == np.arange(len(xy)), axis=0)
