"""What the joint model of a network's transmitters is fitted to."""

from typing import Any, NamedTuple

import numpy as np

from fastchan._arrays import Mask, Vector
from fastchan.maps.kriging.pass_mmse import PassSamples


class Evidence(NamedTuple):
    samples: PassSamples  # their `servers` number the transmitters
    features: Vector  # of each sample's site, or 0 without one
    doubts: Vector  # the variance that a stand-in for a miss has beyond a sample's; 0 for what was heard
    floors_db: Vector  # below which the sample would have been a miss

    @classmethod
    def heard(cls, samples: PassSamples, features: Vector) -> "Evidence":
        return cls(samples, features, np.zeros(len(features)), np.full(len(features), -np.inf))

    @property
    def is_heard(self) -> Mask:
        return self.doubts == 0

    def weights(self, noise_variance: float) -> Vector:
        """The samples' own, lessened by their doubts."""
        return self.samples.weights / (1 + self.samples.weights * self.doubts / noise_variance)

    def take(self, rows: Mask) -> "Evidence":
        return Evidence(self.samples.take(rows), *(part[rows] for part in self[1:]))

    def joined(self, other: "Evidence") -> "Evidence":
        parts: list[Any] = [np.concatenate(pair) for pair in zip(self.samples, other.samples, strict=True)]
        return Evidence(PassSamples(*parts), *map(np.concatenate, zip(self[1:], other[1:], strict=True)))
