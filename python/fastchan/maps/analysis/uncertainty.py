"""How far a mean over a survey's rows may be out, given that the rows of a stretch, and of an outing, are alike."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.model.scale import Scale
from fastchan.maps.spatial.squares import square_keys
from fastchan.maps.survey.records import outings_of

_OUTING_DB = 1.0  # how much higher or lower a whole outing is taken to read, until several show it
_RIVAL_DB = 1.5  # the same where two receivers are set against each other, and their ground cancels
_UNSEEN_DB = 2.5  # and for all the ground that lies far from the samples
# Some surveys vary ten times as much as others, so an assumed variance has heavy tails, and soon yields to the data.
_PRIOR_DEGREES, _PRIOR_WEIGHT = 3.0, 0.5


class Variance(NamedTuple):
    value: float
    degrees: float  # of freedom

    def plus(self, other: Variance) -> Variance:
        """With Satterthwaite's degrees of freedom."""
        doubt = sum(part.value**2 / max(part.degrees, 1) for part in (self, other))
        total = self.value + other.value
        return Variance(total, total**2 / doubt if doubt else self.degrees + other.degrees)

    def moderated(self, prior: float) -> Variance:
        """Drawn towards `prior`, the more the fewer its degrees of freedom."""
        value = (self.degrees * self.value + _PRIOR_WEIGHT * prior) / (self.degrees + _PRIOR_WEIGHT)
        return Variance(value, self.degrees + _PRIOR_DEGREES)

    def half_width(self, confidence: float) -> Any:
        return special.stdtrit(np.maximum(self.degrees, 1), (1 + confidence) / 2) * self.value**0.5


class Clusters(NamedTuple):
    """What each row has in common with others, as numbers."""

    outing: Rows
    run: Rows  # its pass; one number for all rows off any route
    place: Rows  # a square as wide as a road
    block: Rows  # a square as wide as the map reaches, or a few times that

    @classmethod
    def of(cls, rows: pd.DataFrame, like: Coverage, reaches: int = 1) -> Clusters:
        """With squares that suit the map `like`, and are the same for any rows."""
        side_m, xy = place_side_m(like), rows[["x", "y"]].to_numpy()
        block_m = side_m * max(1, round(reaches * like.model.regions[0].reach_m / side_m))
        return cls(outings_of(rows), rows["pass"].to_numpy(np.intp), square_keys(xy, side_m), square_keys(xy, block_m))

    def take(self, rows: Rows | Mask) -> Clusters:
        return Clusters(*(part[rows] for part in self))


def place_side_m(coverage: Coverage) -> float:
    return coverage.tiles.recipe.road_m(coverage.step_m / 2)


def numbered(first: Rows, second: Rows | None = None) -> Rows:
    """From 0, for each distinct value or pair."""
    numbers = pd.factorize(first)[0]
    return numbers if second is None else pd.factorize(numbers + len(first) * pd.factorize(second)[0])[0]


def even_weights(weights: Vector, clusters: Clusters) -> Vector:
    """They add up to 1 at each place, where each pass counts alike however long it stayed."""
    places, visits = numbered(clusters.place), numbered(clusters.place, clusters.run)
    weights = weights / np.bincount(visits)[visits]
    return weights / np.bincount(places, weights)[places]


def concentration(weights: Vector, groups: Rows) -> float:
    """One over the effective number of groups. Here and below, `weights` add up to 1."""
    return float(np.sum(np.bincount(numbered(groups), weights) ** 2))


def between(residuals: Vector, weights: Vector, groups: Rows) -> Variance:
    """Of the weighted mean, if the groups are independent and the rows of one need not be."""
    if (share := concentration(weights, groups)) > 1 - 1e-9:
        return Variance(0.0, 0.0)
    return Variance(float(np.sum(np.bincount(numbered(groups), weights * residuals) ** 2)) / (1 - share), 1 / share - 1)


def without_ground(values: Vector, weights: Vector, places: Rows, visitors: Rows) -> tuple[Vector, Mask]:
    """Each value less the mean at its place, at the size that its error has; and where several visitors show that."""
    places, visits = numbered(places), numbered(places, visitors)
    totals = np.bincount(places, weights)[places]
    others = 1 - np.bincount(places, weights * np.bincount(visits, weights)[visits])[places] / totals**2
    residuals = values - np.bincount(places, weights * values)[places] / totals
    return residuals / np.sqrt(others.clip(1e-9)), others > 1e-9


def outing_shifts(name: str, values: Vector) -> tuple[Vector, Vector]:
    """The values of that quantity as an outing that reads low would have had them, and one that reads high."""
    if not np.isfinite(values).any():
        return values, values
    scale = Scale.suiting(name, values)
    low, high = (scale.inverse(scale.forward(values) + side * _OUTING_DB) for side in (-1, 1))
    return low, high


def of_repeating(values: Vector, weights: Vector, clusters: Clusters, shifts: Vector) -> Variance:
    """Of the weighted mean, over repeats of the survey. An outing's usual offset moves the values by `shifts`."""
    residuals = values - weights @ values
    errors, is_repeated = without_ground(values, weights, clusters.place, clusters.run)
    stretches = between(np.where(is_repeated, errors, residuals), weights, numbered(clusters.block, clusters.run))
    prior = stretches.value + float(weights @ shifts) ** 2 * concentration(weights, clusters.outing)
    return between(residuals, weights, clusters.outing).moderated(prior)


def of_unseen(values: Vector, weights: Vector, clusters: Clusters, shifts: Vector, unlikeness: Vector) -> Variance:
    """From rows standing for ground that is unlike their own: in patches, and as a whole, as a survey's fringe is."""
    patches = between((values - weights @ values) * unlikeness**0.5, weights, clusters.block)
    return patches.plus(Variance(float(weights @ (shifts * unlikeness) * _UNSEEN_DB / _OUTING_DB) ** 2, _PRIOR_DEGREES))


def of_offsets(values: Vector, weights: Vector, clusters: Clusters, shifts: Vector) -> Variance:
    """The part of the weighted mean's variance that lasts for whole outings, from the ground that they share."""
    errors, is_repeated = without_ground(values, weights, clusters.place, clusters.outing)
    share, seen = concentration(weights, clusters.outing), Variance(0.0, 0.0)
    if is_repeated.any():
        own, outings = weights[is_repeated] / weights[is_repeated].sum(), numbered(clusters.outing[is_repeated])
        sizes = np.bincount(outings, own)
        degrees = (1 / np.sum(sizes**2) - 1) * weights[is_repeated].sum()
        seen = Variance(share * float(np.sum(np.bincount(outings, own * errors[is_repeated]) ** 2 / sizes)), degrees)
    return seen.moderated(share * float(weights @ shifts * _RIVAL_DB / _OUTING_DB) ** 2)
