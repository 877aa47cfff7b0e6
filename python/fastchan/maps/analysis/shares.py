"""The shares of a survey that pass a threshold, and each transmitter's part in it."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fastchan._arrays import Vector, group_means
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.spatial.squares import square_numbers

# For a curve over many thresholds, cells are grouped by level and spread; the share is then right to 0.1%.
_LEVEL_STEP_DB, _SPREAD_STEP = 0.25, 0.1


def shares_passing(coverage: Coverage, thresholds: Vector) -> dict[str, Any]:
    """For each threshold, the measured shares of the samples and of the distance, and the expected share of the area.

    Rows and ground without service pass none, and aged rows count by their weight. The distance is None off any route.
    """
    sign, values = 1 if coverage.better == "higher" else -1, coverage.rows["value_db"].to_numpy()
    values = np.where(values == -np.inf, values, sign * values)
    order, (weights, metres) = np.argsort(values), coverage.rows[["weight", "metres"]].to_numpy().T
    if not coverage.is_served:  # several layers' rows of one moment cover its way once
        metres = metres / coverage.rows.groupby(["pass", "x", "y"])["cell_id"].transform("nunique").to_numpy()
    failing = np.searchsorted(values[order], sign * thresholds, side="right")
    flat = coverage.tiles.flat
    mean, std, _, service = flat.compress(np.isfinite(flat[:, 0]) & (flat[:, 3] > 0), axis=0).T
    std, cells = np.fmax(std, np.float32(1e-9)), np.count_nonzero(~np.isnan(flat[:, 0]))
    if len(thresholds) > 1 and len(mean):
        groups = square_numbers(np.array([mean / _LEVEL_STEP_DB, np.log(std) / _SPREAD_STEP]).T, 1)
        means, service = group_means(groups, (mean, std), service)
        mean, std = means.T
    mapped = coverage.scale.forward(thresholds).astype(np.float32)

    def passing(sizes: Vector) -> Vector:
        return 1 - np.r_[0, sizes[order].cumsum()][failing] / sizes.sum()

    return {
        "samples": passing(weights),
        "distance": passing(weights * metres) if metres.any() else None,
        "area": np.array([(service * special.ndtr((mean - own) / std)).sum(dtype=float) / cells for own in mapped]),
        "driven_km": float(metres.sum()) / 1000,
    }


def cell_table(coverage: Coverage) -> list[dict[str, Any]]:
    """Of each transmitter's rows, most first: their share, their median and worst tenth, and the share that pass."""
    rows = coverage.rows[(coverage.rows["value_db"] > -np.inf) & (coverage.rows["cell_id"] != "")]
    values, is_higher = rows["value_db"], coverage.better == "higher"
    groups, passing = (
        values.groupby(rows["cell_id"]),
        values > coverage.threshold_db if is_higher else values < coverage.threshold_db,
    )
    table = pd.DataFrame(
        {
            "rows": groups.size(),
            "share": groups.size() / len(coverage.rows),
            "median": groups.median(),
            "worst_tenth": groups.quantile(0.1 if is_higher else 0.9),
            "covered_share": passing.groupby(rows["cell_id"]).mean(),
        }
    )
    return table.sort_values("rows", ascending=False, kind="stable").round(4).reset_index().to_dict("records")
