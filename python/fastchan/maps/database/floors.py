"""Floors, and heights so clearly apart that each needs a map of its own."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan.maps.database.records import Role
from fastchan.maps.spatial.squares import square_numbers

_LEAST_GAP_M = 2.0
_GAP_SPREADS = 3.0  # GPS altitude and terrain vary smoothly, so levels must lie this many of their own spreads apart
_QUANTILES = np.linspace(0.01, 0.99, 50)
_LEAST_QUANTILES = 3  # a level holds about 5% of the rows or more; fewer are a climb between levels
_LEAST_OVERLAP = 0.2
_LEAST_STEP_DB = 4.0
_SQUARES = 30  # along the longer side, for telling whether two levels cover the same ground


def floors_of(records: pd.DataFrame) -> pd.Series:
    """Each record's floor as logged, or else its height, such as "30 m", if there are several; otherwise ""."""
    floors = records["floor"]
    for column in "height_m", "altitude_m":
        heights = records[column].to_numpy()
        if not (known := np.isfinite(heights)).any():
            continue
        known &= (floors == "").to_numpy(bool)
        if known.any() and len(levels := _levels(records[["x", "y", "value_db", "role", column]][known], column)) > 1:
            names = np.array([f"{round(level)} m" for level in levels])
            return floors.mask(floors == "", names[_nearest(levels, np.where(known, heights, levels[0]))])
    return floors


def _nearest(levels: NDArray[np.float64], heights: NDArray[np.float64]) -> NDArray[np.intp]:
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, heights)


def _levels(records: pd.DataFrame, column: str) -> NDArray[np.float64]:
    """The middle of each narrow band of heights, if they lie over the same ground."""
    heights, xy = records[column].to_numpy(), records[["x", "y"]].to_numpy()
    quantiles = np.quantile(heights, _QUANTILES, method="nearest")
    bands = np.split(quantiles, np.flatnonzero(np.diff(quantiles) >= _LEAST_GAP_M) + 1)
    bands = [band for band in bands if len(band) >= _LEAST_QUANTILES]
    levels = np.array([np.median(band) for band in bands])
    if len(bands) < 2 or sum(map(len, bands)) < 0.7 * len(quantiles):
        return levels[:1]
    spreads = np.array([np.ptp(np.quantile(band, [0.1, 0.9])) for band in bands])
    if (np.diff(levels) < _GAP_SPREADS * np.maximum(spreads[1:], spreads[:-1])).any():
        return levels[:1]
    # Two towns at different altitudes are one map.
    squares = square_numbers(xy, max(np.ptp(xy, axis=0).max() / _SQUARES, 1e-9))
    served = records["value_db"].where(records["role"] == Role.SERVING)
    means = served.groupby([squares, _nearest(levels, heights)]).mean()
    shared = pd.Series(means.index.get_level_values(0).duplicated(keep=False), means.index).groupby(level=1).mean()
    if shared.max() < _LEAST_OVERLAP:
        return levels[:1]
    if column == "altitude_m":
        # Two phones on one road can differ by tens of metres in their datum, but then their levels agree.
        steps = means.unstack().ffill(axis=1).diff(axis=1).where(means.unstack().notna()).stack().dropna()
        if not (abs(steps.median()) >= _LEAST_STEP_DB or steps.abs().median() >= 2 * _LEAST_STEP_DB):
            return levels[:1]
    return levels
