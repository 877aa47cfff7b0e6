"""The names of the usual arrays, and averaging rows by group."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.float64]
Rows: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]


def group_means(
    groups: NDArray[Any], columns: Iterable[Vector], weights: Vector | None = None
) -> tuple[Vector, Vector]:
    """Each column's weighted mean [group, column], and each group's weight. No number in `groups` is skipped."""
    totals = np.bincount(groups, weights).astype(float)
    sums = [np.bincount(groups, column if weights is None else weights * column) for column in columns]
    return (np.stack(sums) / totals).T, totals
