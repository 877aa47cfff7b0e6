"""Levels as Gaussian variables, and the strongest of several."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

NOTHING_DB = -1000.0  # where no antenna reaches; a number, so that it needs no case of its own


class Level(NamedTuple):
    """At some places: mean + common C + own S, for standard normal C, which all masts share, and S, the mast's own."""

    mean: Any
    common: Any
    own: Any

    @classmethod
    def nothing(cls, count: int) -> "Level":
        return cls(np.full(count, NOTHING_DB, np.float32), np.zeros(count, np.float32), np.ones(count, np.float32))

    @property
    def std(self) -> Any:
        return np.sqrt(self.common**2 + self.own**2)

    def take(self, rows: Any) -> "Level":
        return Level(*(part[rows] for part in self))

    def put(self, rows: Any, other: "Level") -> None:
        for part, values in zip(self, other, strict=True):
            part[rows] = values


def density(z: Any) -> Any:
    return np.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def strongest(first: Level, second: Level) -> Level:
    """The Gaussian with the mean, variance and common part of the greater (Clark, 1961)."""
    if (first.mean == NOTHING_DB).all():
        return second
    lead, apart = first.mean - second.mean, np.sqrt((first.common - second.common) ** 2 + first.own**2 + second.own**2)
    wins, bonus = special.ndtr(lead / apart), apart * density(lead / apart)
    variance = wins * first.std**2 + (1 - wins) * second.std**2
    variance += lead**2 * wins * (1 - wins) + lead * bonus * (1 - 2 * wins) - bonus**2
    common = second.common + wins * (first.common - second.common)
    return Level(second.mean + lead * wins + bonus, common, np.sqrt((variance - common**2).clip(1e-4)))


def below(mean: Any, std: Any, limit: Any) -> tuple[Any, Any]:
    """The mean and standard deviation of a Gaussian, given that it is under `limit`."""
    z = (limit - mean) / std
    ratio = math.sqrt(2 / math.pi) / special.erfcx(-z / math.sqrt(2))
    return mean - std * ratio, std * np.sqrt((1 - ratio * (z + ratio)).clip(1e-4))
