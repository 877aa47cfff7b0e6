"""Places where a transmitter was not heard, as samples that kriging can take.

A miss says only that the level was below a ceiling, or that the signal was lost for another reason (a Tobit
likelihood). Expectation propagation replaces each by the normal sample that would move the field as much.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

from fastchan._arrays import Rows, Vector
from fastchan.maps.kriging.evidence import Evidence
from fastchan.maps.kriging.wide_field import SiteTopology, WideField, WideShadowing

_DEVIATES = np.linspace(-5, 5, 41)
_ROUNDS, _FITTING_ROUND = 8, 3
_DAMPING = 0.6  # all misses move at once, and neighbours would overshoot together
_FARTHEST = 3.0  # standard deviations from the prediction, at which a stand-in may lie
_PRIOR_PLACES = 2.0  # that weigh as much as the usual share of losses
_LEAST_GAIN = 0.02  # a miss that takes less of the variance was certain, and is left out


class Misses(NamedTuple):
    """Arrays are [miss]."""

    ceilings_db: Vector
    softness_db: Vector  # the standard deviation of the ceiling, against the place's level
    counts: Vector  # of the tries that failed there
    losses: Vector  # the chance that a try fails at any level
    outage: float = 0.0  # the chance that the receiver was off throughout

    def likelihood(self, levels_db: Any) -> Any:
        """Of levels [..., miss]."""
        below = scipy.special.ndtr((self.ceilings_db - levels_db) / self.softness_db)
        return self.outage + (1 - self.outage) * (self.losses + (1 - self.losses) * below) ** self.counts


def _tilted(misses: Misses, mean: Vector, std: Vector) -> tuple[Vector, Vector]:
    """The mean and variance, in its own standard deviations, of a normal level once the misses are known."""
    deviates = _DEVIATES[:, None]
    chances = np.exp(-(deviates**2) / 2) * (misses.likelihood(mean + std * deviates) + 1e-30)
    chances /= chances.sum(axis=0)
    shift = _DEVIATES @ chances
    return shift, _DEVIATES**2 @ chances - shift**2


def mean_of_all(misses: Misses, heard_db: Vector, std_db: Vector) -> Vector:
    """The level of places where some tries were heard, with this mean and standard error, and others missed."""
    return heard_db + std_db * _tilted(misses, heard_db, std_db)[0]


def _stand_ins(misses: Misses, mean: Vector, variance: Vector) -> tuple[Vector, Vector]:
    """The precision and value of the sample that turns this normal prediction into its posterior's moments."""
    shift, left = _tilted(misses, mean, std := np.sqrt(variance))
    # Where a miss may as well be a loss the posterior is wider than the prediction, which no sample can do.
    gain = np.maximum(1 - left, abs(shift) / _FARTHEST).clip(1e-6, 0.95)
    return gain / (1 - gain) / variance, mean + std * shift / gain


def _learned_losses(misses: Misses, cells: Rows, hits: Vector, mean: Vector, variance: Vector) -> Vector:
    """Of the places where each transmitter is above its ceiling, the share at which it was missed all the same."""
    above = scipy.special.ndtr((mean - misses.ceilings_db) / np.sqrt(variance + misses.softness_db**2))
    losses = misses.losses
    for _ in range(_ROUNDS):
        lost = np.bincount(cells, losses * above / (1 - above + losses * above), len(hits))[cells]
        losses = (lost + _PRIOR_PLACES * misses.losses) / (lost + hits[cells] + _PRIOR_PLACES)
    return losses


def with_misses(
    heard: Evidence, missed: Evidence, misses: Misses, topology: SiteTopology, model: WideShadowing, hits: Vector | None
) -> Evidence:
    """`heard`, and a stand-in for each miss that says anything. `missed` gives their places.

    With `hits`, the number of like places at which each transmitter was heard, its share of losses is learned.
    """
    evidence, cells, (precision, pull) = heard, missed.samples.servers, np.zeros((2, len(missed.doubts)))
    for number in range(_ROUNDS):
        field = WideField(evidence, topology, model, refit=number == _FITTING_ROUND)
        mean, variance = field.at(missed.samples.xy, cells, missed.features)
        noise = (model := field.model).noise_std_db ** 2
        # What the field would say without this miss.
        own = 1 / (1 + noise * precision)
        share = 1 - np.minimum(variance * own * precision, 0.9)
        mean, variance = (mean - variance * own * pull) / share, variance / share + noise
        losses = misses.losses if hits is None else _learned_losses(misses, cells, hits, mean, variance)
        new_precision, values = _stand_ins(misses._replace(losses=losses), mean, variance)
        step = _DAMPING if number else 1.0
        precision += step * (new_precision - precision)
        pull += step * (new_precision * values - pull)
        samples, told = missed.samples._replace(values=pull / precision), precision * variance > _LEAST_GAIN
        evidence = heard.joined(missed._replace(samples=samples, doubts=1 / precision).take(told))
    return evidence
