"""What is assumed where no survey says otherwise: the link budget, and the shadowing that outlasts a change."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastchan.maps.logs.names import TECHNOLOGY_TABLE
from fastchan.maps.model.path_loss import PathLoss
from fastchan.maps.spatial.sites import DIFFRACTION, DISTANCE, HORIZONTAL, VERTICAL, Site
from fastchan.maps.spatial.surface import RECEIVER_HEIGHT_M

# Between Hata's open and suburban ground, for a mast of 30 m: the loss at 100 m beyond that of free space.
_CLUTTER_DB, _CLUTTER_STD_DB, _CLUTTER_HEIGHT_M = 8.0, 8.0, 30.0
# A fit may start from wider priors, since its samples narrow them. These must stand alone, far from the site.
_SLOPES = {DISTANCE: (3.0, 0.5), HORIZONTAL: (0.7, 0.3), VERTICAL: (0.6, 0.3), DIFFRACTION: (0.7, 0.2)}
HEIGHT_GAIN_STD = 0.7  # of the gain itself, which lies between free space's none and the flat Earth's twice as much
LOCAL_ERROR = 0.3  # of a modelled change in a pattern or in diffraction, at one place
_SHADOWING_M = 100.0  # an antenna that moves this far keeps 1/e of its own shadowing
_UNLISTED_HEIGHT_M = 25.0  # as `Site.features` has it


class Usual(NamedTuple):
    """The antenna that a `PathLoss` stands for. What no list gives is None."""

    height_m: float | None
    frequency_mhz: float | None
    eirp_dbm: float | None

    @classmethod
    def among(cls, sites: Sequence[Site], technology: str = "") -> "Usual":
        """Their medians, or else what is usual for the technology."""
        fields = TECHNOLOGY_TABLE.get(technology, {})
        defaults = fields.get("antenna", {}) | fields.get("planning", {})
        listed = {name: [own for site in sites if (own := getattr(site, name)) is not None] for name in cls._fields}
        return cls(*(float(np.median(own)) if own else defaults.get(name) for name, own in listed.items()))

    def filled(self, site: Site, other: "Usual | Site | None" = None) -> Site:
        """With its own values, or the `other`'s, in the site's blanks."""
        source = other or self
        return site._replace(**{name: getattr(source, name) for name in self._fields if getattr(site, name) is None})

    def gain_db(self, site: Site) -> float:
        """Of a site over the usual one, by its power, frequency and height."""
        gain = height_gain_db(self.height_m, site.height_m)
        if site.eirp_dbm is not None and self.eirp_dbm is not None:
            gain += site.eirp_dbm - self.eirp_dbm
        if site.frequency_mhz and self.frequency_mhz:
            gain -= 20 * math.log10(site.frequency_mhz / self.frequency_mhz)
        return gain


def _height_m(listed: float | None) -> float:
    return _UNLISTED_HEIGHT_M if listed is None else max(listed, RECEIVER_HEIGHT_M)


def height_gain_db(old_m: float | None, new_m: float | None) -> float:
    """From clearing the trees and houses that the terrain lacks."""
    return 10 * math.log10(_height_m(new_m) / _height_m(old_m))


def kept_share(old: Site, new: Site) -> float:
    """The correlation of an antenna's own shadowing before and after a change. Another band counts as a move."""
    bands = math.log(new.frequency_mhz / old.frequency_mhz) if old.frequency_mhz and new.frequency_mhz else 0
    moved_m = math.hypot(new.x - old.x, new.y - old.y, _height_m(new.height_m) - _height_m(old.height_m))
    return math.exp(-math.hypot(moved_m / _SHADOWING_M, bands / 2))


def prior_path_loss(usual: Usual, technology: str) -> PathLoss:
    assert usual.eirp_dbm is not None
    assert usual.frequency_mhz is not None
    free_space_db = 20 * math.log10(usual.frequency_mhz * 100) - 27.55
    clutter_db = _CLUTTER_DB - height_gain_db(_CLUTTER_HEIGHT_M, usual.height_m)
    radiated_db = usual.eirp_dbm + TECHNOLOGY_TABLE[technology]["planning"]["measured_db"]
    prior = PathLoss.prior(radiated_db - free_space_db - clutter_db, _CLUTTER_STD_DB)
    means, variances = prior.coefficients.copy(), prior.covariance.diagonal().copy()
    for feature, (mean, std) in _SLOPES.items():
        means[feature], variances[feature] = mean, std**2
    return replace(prior, coefficients=means, covariance=np.diag(variances))
