"""Places where a transmitter was not heard, as samples that kriging can take.

A miss says only that the level was below a ceiling, or that the signal was lost for another reason (a Tobit
likelihood). Expectation propagation replaces each by the normal sample that would move the field as much.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

from fastchan._arrays import Vector
from fastchan.maps.kriging.evidence import Evidence
from fastchan.maps.kriging.wide_field import SiteTopology, WideField, WideShadowing

_DEVIATES = np.linspace(-5, 5, 41)
_ROUNDS, _FITTING_ROUND = 8, 3
_DAMPING = 0.6  # all misses move at once, and neighbours would overshoot together
_FARTHEST = 3.0  # standard deviations from the prediction, at which a stand-in may lie
_LEAST_GAIN = 0.02  # a miss that takes less of the variance was certain, and is left out


class Misses(NamedTuple):
    """Each is [miss]."""

    ceilings_db: Vector
    softness_db: Vector  # the standard deviation of the ceiling, against the place's level
    counts: Vector  # of the tries that failed there
    losses: Vector  # the chance that a try fails at any level

    def likelihood(self, levels_db: Any) -> Any:
        """Of levels [..., miss]."""
        below = scipy.special.ndtr((self.ceilings_db - levels_db) / self.softness_db)
        return (self.losses + (1 - self.losses) * below) ** self.counts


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


def if_heard(mean: Any, variance: Any, sensitivity_db: Any, softness_db: float) -> tuple[Any, Any]:
    """The mean and variance of a normal level, given that it passed a threshold which is itself normal."""
    spread = np.sqrt(variance + softness_db**2)
    margin = np.minimum((mean - sensitivity_db) / spread, 10)
    hazard = (2 / np.pi) ** 0.5 / scipy.special.erfcx(-margin / 2**0.5)
    return mean + variance / spread * hazard, variance - (variance / spread) ** 2 * hazard * (hazard + margin)


def _stand_ins(misses: Misses, mean: Vector, variance: Vector) -> tuple[Vector, Vector]:
    """The precision and value of the sample that turns this normal prediction into its posterior's moments."""
    shift, left = _tilted(misses, mean, std := np.sqrt(variance))
    # Where a miss may as well be a loss the posterior is wider than the prediction, which no sample can do.
    gain = np.maximum(1 - left, abs(shift) / _FARTHEST).clip(1e-6, 0.95)
    return gain / (1 - gain) / variance, mean + std * shift / gain


def with_misses(
    heard: Evidence, missed: Evidence, misses: Misses, topology: SiteTopology, model: WideShadowing
) -> Evidence:
    """`heard`, and a stand-in for each miss that says anything. `missed` gives their places."""
    evidence, (precision, pull) = heard, np.zeros((2, len(missed.doubts)))
    for number in range(_ROUNDS):
        field = WideField(evidence, topology, model, refit=number == _FITTING_ROUND)
        mean, variance = field.at(missed.samples.xy, missed.samples.servers, missed.features)
        noise = (model := field.model).noise_std_db ** 2
        # What the field would say without this miss.
        own = 1 / (1 + noise * precision)
        share = 1 - np.minimum(variance * own * precision, 0.9)
        mean, variance = (mean - variance * own * pull) / share, variance / share + noise
        new_precision, values = _stand_ins(misses, mean, variance)
        step = _DAMPING if number else 1.0
        precision += step * (new_precision - precision)
        pull += step * (new_precision * values - pull)
        samples, told = missed.samples._replace(values=pull / precision), precision * variance > _LEAST_GAIN
        evidence = heard.joined(missed._replace(samples=samples, doubts=1 / precision).take(told))
    return evidence
