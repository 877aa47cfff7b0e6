"""Floors, and heights so clearly apart that each needs a map of its own."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan.maps.logs.groups import rows_by_group
from fastchan.maps.spatial.squares import square_numbers
from fastchan.maps.survey.scans import Role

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
        if (known := np.isfinite(records[column].to_numpy())).any():
            rows = np.flatnonzero(known & (floors == "").to_numpy(bool))
            for own in (rows[part] for part in rows_by_group(records["region"].to_numpy()[rows])):
                if len(levels := _levels(records.iloc[own], column)) > 1:
                    region = records["region"] == records["region"].iloc[own[0]]
                    floors = floors.mask(region & (floors == ""), floor_names(levels, records[column].to_numpy()))
    return floors


def floor_names(levels: NDArray[np.float64], heights: NDArray[np.float64]) -> NDArray[np.str_]:
    """That of the level nearest to each height; of the lowest, where there is no height."""
    return np.array([f"{round(level)} m" for level in levels])[_nearest(levels, np.nan_to_num(heights, nan=levels[0]))]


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
        # Each phone has its own datum, so one phone must have been on two levels. Phones without a name can only be
        # told from floors by reading alike.
        if pd.Series(_nearest(levels, heights), records.index).groupby(records["device"]).nunique().max() < 2:
            return levels[:1]
        steps = means.unstack().ffill(axis=1).diff(axis=1).where(means.unstack().notna()).stack().dropna()
        if not (abs(steps.median()) >= _LEAST_STEP_DB or steps.abs().median() >= 2 * _LEAST_STEP_DB):
            return levels[:1]
    return levels
