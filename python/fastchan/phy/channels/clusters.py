"""The angles of a clustered delay line's rays (TR 38.901 7.7.1), and their scaling (7.7.5.1 of version 19)."""

import warnings
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastchan._checks import number, one_of
from fastchan.phy.channels.profiles import Taps, profile_row

# Azimuth and zenith of departure and arrival, as in the downlink: departure is always at the base station.
ANGLES = ("aod", "aoa", "zod", "zoa")
RAYS_PER_CLUSTER = 20
_SPREAD_SLACK = 0.05
_FACTORS = np.linspace(0, 32, 1601)  # a step turns no cluster by more than 4°
# Table 7.5-3, and then the centre, where a direct path lies.
RAY_OFFSETS = np.append(
    np.outer([0.0447, 0.1413, 0.2492, 0.3715, 0.5129, 0.6797, 0.8844, 1.1481, 1.5195, 2.1551], [1, -1]), 0
)

ByAngle: TypeAlias = tuple[tuple[str, float], ...]
Vector: TypeAlias = NDArray[np.float64]


class Bundle(NamedTuple):
    """A CDL's rays, in radians: each lies at its mean, plus its cluster's deviation, plus a width times its offset."""

    means: Vector  # [angle]: the table's, or its direct path's
    deviations: Vector  # [angle, cluster]
    widths: Vector  # [angle]


def angle_range_deg(angle: str, is_spread: bool = False) -> tuple[float, float]:
    return (0, 180) if is_spread or "z" in angle else (-360, 360)


def by_angle(name: str, given: Any) -> dict[str, Any]:
    try:
        values = dict(given)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a dict such as {{'aoa': 30, 'zoa': 90}}, not {given!r}") from error
    for angle in values:
        one_of(f"each key of {name}", angle, ANGLES)
    return {angle: values[angle] for angle in ANGLES if angle in values}


def checked_by_angle(name: str, given: Any, is_spread: bool) -> ByAngle:
    values = by_angle(name, given)
    if not is_spread and any(hasattr(value, "__len__") and np.ndim(value) for value in values.values()):
        raise ValueError(f"a channel has one of each {name}: give arrays to frequency_response, tap_gains or sound")
    return tuple((a, number(f"{name}[{a!r}]", value, *angle_range_deg(a, is_spread))) for a, value in values.items())


def ray_powers(taps: Taps) -> Vector:
    """[cluster, 21]: each scattered ray's, and last the direct path's, which only the first cluster can have."""
    scattered, direct = taps.powers
    powers = np.zeros((len(scattered), RAYS_PER_CLUSTER + 1))
    powers[:, :-1], powers[0, -1] = scattered[:, None] / RAYS_PER_CLUSTER, direct
    return powers


def mean_and_spread(angles: Vector, powers: Vector) -> tuple[float, float]:
    """In radians, by the circular definition of Annex A."""
    resultant = np.sum(powers * np.exp(1j * angles))
    return float(np.angle(resultant)), float(np.sqrt(-2 * np.log(min(abs(resultant), 1))))


@lru_cache(maxsize=4096)
def bundle(profile: str, los_power_db: float | None, spreads_deg: ByAngle) -> Bundle:
    means, deviations, widths, powers = _table(profile, los_power_db)
    factors = np.ones(len(ANGLES))
    for name, spread_deg in spreads_deg:
        place = ANGLES.index(name)
        factors[place] = _factor(deviations[place], powers, np.radians(spread_deg))
        centres = (means[place] + factors[place] * deviations[place]).clip(*angle_limits(name, True))
        reached = np.degrees(mean_and_spread(centres, powers)[1])
        if spread_deg and abs(reached / spread_deg - 1) > _SPREAD_SLACK:
            warnings.warn(
                f"the {name} spread is {reached:.3g}°, not {spread_deg:g}°: {profile} cannot spread so far",
                stacklevel=2,
            )
    return Bundle(means, factors[:, None] * deviations, factors * widths)


@lru_cache(maxsize=64)
def _table(profile: str, los_power_db: float | None) -> tuple[Vector, Vector, Vector, Vector]:
    """The unscaled `Bundle`, and the clusters' powers."""
    row = profile_row(profile)
    powers = Taps(row["delays"], row["powers_db"], los_power_db).total_powers
    centres, widths = (np.radians([row[key][name] for name in ANGLES]) for key in ("angles_deg", "cluster_spreads_deg"))
    means = np.array([mean_and_spread(own, powers)[0] for own in centres]) if los_power_db is None else centres[:, 0]
    return means, (centres - means[:, None] + np.pi) % (2 * np.pi) - np.pi, widths, powers


def angle_limits(name: str, is_changed: bool) -> tuple[float, float]:
    """Zeniths are clipped once they have been scaled or turned. Some of the tables' own rays lie past 180°."""
    return (0, np.pi) if is_changed and "z" in name else (-np.inf, np.inf)


def _spreads(factors: Vector, deviations: Vector, powers: Vector) -> Vector:
    resultants = abs(np.exp(1j * np.outer(factors, deviations)) @ powers)
    return np.sqrt(-2 * np.log(resultants.clip(max=1)))


@lru_cache(maxsize=64)
def _spread_curve(deviations: bytes, powers: bytes) -> Vector:
    return _spreads(_FACTORS, np.frombuffer(deviations), np.frombuffer(powers))


def _factor(deviations: Vector, powers: Vector, spread: float) -> float:
    """The least that gives the clusters' centres this spread (Annex A.5), or else the one that comes nearest."""
    curve = _spread_curve(deviations.tobytes(), powers.tobytes())
    if spread >= curve.max():
        return float(_FACTORS[curve.argmax()])
    above = 1 + int(np.argmax(curve[1:] >= spread))
    factors = np.linspace(_FACTORS[above - 1], _FACTORS[above], 17)
    return float(np.interp(spread, _spreads(factors, deviations, powers), factors))
