"""Means over passes, and how sure they are. The rows of one pass share their error, so they count once."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from fastchan._arrays import Rows, Vector

PASS_DB, PASS_SHARE = 3.0, 0.4  # how much passes are taken to differ in a level and in a share, until they show it
_PRIOR_PASSES = 3  # that this belief is worth


def means_by(groups: Rows, values: NDArray[Any], weights: NDArray[Any], count: int) -> Vector:
    """Of the finite values; NaN where a group has none."""
    weights = weights * (known := np.isfinite(values))
    with np.errstate(invalid="ignore"):
        return np.bincount(groups, weights * np.where(known, values, 0), count) / np.bincount(groups, weights, count)


class Estimate(NamedTuple):
    """For each group, Student's distribution for the mean of all passes that could be driven."""

    mean: Vector
    error: Vector
    freedom: Vector
    passes: Rows

    @classmethod
    def of(
        cls, groups: Rows, passes: Rows, values: NDArray[Any], weights: Vector, count: int, prior_std: float | Vector
    ) -> "Estimate":
        """From rows. Those of group -1, or without a finite value, are left out."""
        kept, span = (groups >= 0) & np.isfinite(values), passes.max(initial=0) + 1
        visits, keys = pd.factorize(groups[kept] * span + passes[kept])
        groups, sizes = keys // span, np.bincount(visits, weights[kept]).astype(float)
        own = means_by(visits, values[kept], weights[kept], len(keys))
        mean = means_by(groups, own, sizes, count)
        with np.errstate(invalid="ignore"):  # a pass that only clips the place counts for little
            effective = np.bincount(groups, sizes, count) ** 2 / np.bincount(groups, sizes**2, count)
        squares = effective * means_by(groups, (own - mean[groups]) ** 2, sizes, count)
        if np.ndim(prior_std) == 0:  # the other groups may show that passes differ more
            prior_std = max(prior_std, (np.nansum(squares) / (np.nansum(effective - 1) + _PRIOR_PASSES)) ** 0.5)
        freedom = effective - 1 + _PRIOR_PASSES
        error = np.sqrt((squares + _PRIOR_PASSES * prior_std**2) / freedom / effective)
        return cls(mean, error, freedom, np.bincount(groups, minlength=count))

    @property
    def reach(self) -> Vector:
        """Half of the 90% interval."""
        return special.stdtrit(self.freedom, 0.95) * self.error

    def columns(self, name: str, unit: str) -> dict[str, Vector]:
        """The mean and the ends of its interval, for a table."""
        ends = {"": self.mean, "_low": self.mean - (reach := self.reach), "_high": self.mean + reach}
        return {f"{name}{end}_{unit}": own.clip(0, 1) if unit == "share" else own for end, own in ends.items()}

    def chance_above(self, limit: float) -> Vector:
        return special.stdtr(self.freedom, (self.mean - limit) / self.error)
