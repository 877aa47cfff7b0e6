"""Blend weights and a calibrated spread from held-out samples, by their distance to the nearest given one."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastchan._arrays import Vector
from fastchan._backend import array_module
from fastchan.maps.kriging.shadowing import Z90

_SHARES = 8  # weights come in eighths, so that near-equal candidates are not all paid for
_PRIOR_SAMPLES = 20  # with these, two lie beyond the 90% quantile
_PER_BAND = 250  # the least; fewer leave its 90% quantile uncertain by over 5%
_MAX_BANDS = 3


def _greedy_weights(errors: Vector) -> Vector:
    """Ensemble selection with replacement (Caruana et al., 2004) on errors [candidate, sample]."""
    products, counts = errors @ errors.T, np.zeros(len(errors))
    for _ in range(_SHARES):
        counts[np.argmin(2 * products @ counts + products.diagonal())] += 1
    return counts / _SHARES


class ByGap(NamedTuple):
    """Values for bands of gap, interpolated between the bands' middles."""

    log_gaps: Vector
    values: Vector  # [band, ...]

    def column(self, index: int, gaps: Vector) -> Vector:
        known = map(array_module(gaps).asarray, (self.log_gaps, np.ascontiguousarray(self.values[:, index])))
        return np.interp(np.log(gaps + 1e-12), *known)


def _bands(gaps: Vector) -> tuple[Vector, list[NDArray[Any]]]:
    """Each band's middle, and its rows. The widest gaps get the smaller bands, as they matter most on a map."""
    order, count = np.argsort(gaps, kind="stable"), int(np.clip(len(gaps) // (2 * _PER_BAND), 1, _MAX_BANDS))
    bands = np.split(order, [len(order) - (len(order) >> band) for band in range(1, count)])
    return np.array([np.log(np.median(gaps[rows]) + 1e-12) for rows in bands]), bands


def fit_weights(errors: Vector, gaps: Vector) -> ByGap:
    middles, bands = _bands(gaps)
    return ByGap(middles, np.array([_greedy_weights(errors[:, rows]) for rows in bands]))


def fit_scale(error: Vector, std: Vector, gaps: Vector) -> ByGap:
    """The factors on `std` that make its 90% intervals hold 90%."""
    middles, bands = _bands(gaps)
    ratio = np.abs(error) / (Z90 * std + 1e-12)
    # With few samples the quantile is uncertain, so it is drawn towards the model's own spread.
    scales = [
        (len(rows) * np.quantile(ratio[rows], 0.9) + _PRIOR_SAMPLES) / (len(rows) + _PRIOR_SAMPLES) for rows in bands
    ]
    return ByGap(middles, np.array(scales)[:, None])
