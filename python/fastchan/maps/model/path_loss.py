"""What a network's levels owe to the geometry alone, which also speaks for a site that has no samples."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fastchan._arrays import Vector, group_means
from fastchan.maps.kriging.evidence import Evidence
from fastchan.maps.kriging.shadowing import Shadowing
from fastchan.maps.kriging.wide_field import PRIOR_MEAN, PRIOR_STD
from fastchan.maps.spatial.sites import KNOWN
from fastchan.maps.spatial.squares import square_keys, square_numbers

if TYPE_CHECKING:
    from fastchan.maps.estimators.mmse import MMSE

# TR 38.901 has 4 to 8 dB of shadowing about a law that suits the ground, and half of its power is common to sites.
_SITE_STD_DB, _SHADOWING_STD_DB = 4.0, 8.0
_PLACE_STD_DB = 5.6


@dataclass(frozen=True, eq=False)
class PathLoss:
    """A regression on `Site.features`."""

    coefficients: Vector
    covariance: Vector
    site_std_db: float = _SITE_STD_DB  # of a new site's own offset
    shadowing_std_db: float = _SHADOWING_STD_DB  # all the rest, for one reading

    @classmethod
    def prior(cls, level_db: float, level_std_db: float) -> "PathLoss":
        """Without a log, from the level on the antenna's axis at 100 m."""
        mean, std = PRIOR_MEAN[1:].copy(), PRIOR_STD[1:].copy()
        mean[KNOWN], std[KNOWN] = level_db, level_std_db
        return cls(mean, np.diag(std**2))

    @property
    def shared_std_db(self) -> float:
        """The part of the shadowing that belongs to the place, whatever the site."""
        return self.shadowing_std_db / 2**0.5

    def mean_db(self, features: Vector) -> Vector:
        return features @ self.coefficients

    def std_db(self, features: Vector) -> Vector:
        """Of one reading of a new site."""
        own = self.site_std_db**2 + self.shadowing_std_db**2
        return np.sqrt(own + np.vecdot(features @ self.covariance, features))


def place_effect(evidence: Evidence, residuals: Vector, law: PathLoss, side_m: float, length_m: float) -> "MMSE":
    """What all masts gain or lose at a place, kriged from their `residuals` about the law and their own offsets."""
    from fastchan.maps.estimators.mmse import InnerMMSE  # scikit-learn takes longer to load than a small map to fit

    own_db = max(law.shadowing_std_db**2 - _PLACE_STD_DB**2, _PLACE_STD_DB**2) ** 0.5
    samples, weights = evidence.samples, evidence.weights(own_db**2)
    # However often a mast was measured in a square, its own shadowing there is one draw.
    links = pd.Series(weights).groupby([square_keys(samples.xy, side_m), samples.servers])
    weights = weights * (links.transform("max") / links.transform("sum")).to_numpy()
    means, totals = group_means(square_numbers(samples.xy, side_m), [*samples.xy.T, residuals], weights)
    shadowing = Shadowing(_PLACE_STD_DB / 2**0.5, side_m, own_db, _PLACE_STD_DB / 2**0.5, length_m)
    return InnerMMSE(shadowing=shadowing).fit(means[:, :2], means[:, 2], totals)
