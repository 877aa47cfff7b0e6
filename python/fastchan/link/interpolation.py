"""Wiener interpolators between SRS, for classical Doppler spectra of every width, aliased ones too."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import special

_TAPS, _LAGS, _STEPS = np.arange(-4.0, 4), np.arange(1.0, 6), 16  # as in csrc/jobs/adapter.hpp
_CYCLES = np.r_[0:0.5:0.025, 0.5:1.5:0.04, 3.1]  # the Doppler, in cycles an SRS period
_LEAST_CYCLES = 0.15  # leaves room for other shapes of spectrum, at no cost to a slow channel


def _correlation(cycles: float, periods: NDArray[np.float64]) -> NDArray[np.float64]:
    """With soft edges, since the width is only estimated."""
    return special.j0(2 * np.pi * cycles * periods) * np.exp(-((0.1 * periods) ** 2))


@cache
def correlations() -> NDArray[np.float32]:
    """[Doppler, lag], by which the kernel knows each."""
    return np.array([_correlation(cycles, _LAGS) for cycles in _CYCLES], np.float32)


@cache
def interpolators() -> NDArray[np.float32]:
    """[Doppler, step through a period, tap]: the weights, and last the share of the power that they miss."""
    tables = []
    for cycles in _CYCLES.clip(_LEAST_CYCLES):
        towards = _correlation(cycles, np.linspace(0, 1, _STEPS + 1)[:, None] - _TAPS)
        among = _correlation(cycles, _TAPS[:, None] - _TAPS) + 1e-4 * np.eye(len(_TAPS))
        weights = np.linalg.solve(among, towards.T).T
        tables.append(np.c_[weights, 1 - np.vecdot(weights, towards)])
    return np.array(tables, np.float32)
