"""The angles of a clustered delay line's rays (TR 38.901 7.7.1), and their scaling (7.7.5.1 of version 19)."""

import warnings
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastchan._checks import number, one_of
from fastchan.phy.channels.profiles import Taps, profile_row

# Azimuth and zenith of departure and arrival, as in the downlink: departure is always at the base station.
ANGLES = ("aod", "aoa", "zod", "zoa")
RAYS_PER_CLUSTER = 20
_SPREAD_SLACK = 0.05
_FACTORS = np.linspace(0, 32, 1601)  # a step turns no cluster by more than 4°
_OFFSETS = np.outer([0.0447, 0.1413, 0.2492, 0.3715, 0.5129, 0.6797, 0.8844, 1.1481, 1.5195, 2.1551], [1, -1]).ravel()

ByAngle: TypeAlias = tuple[tuple[str, float], ...]
Vector: TypeAlias = NDArray[np.float64]


def checked_by_angle(name: str, given: Any, is_spread: bool) -> ByAngle:
    try:
        values = dict(given)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a dict such as {{'aoa': 30, 'zoa': 90}}, not {given!r}") from error
    for angle in values:
        one_of(f"each key of {name}", angle, ANGLES)
    return tuple(
        (angle, number(f"{name}[{angle!r}]", values[angle], *((0, 180) if is_spread or "z" in angle else (-360, 360))))
        for angle in ANGLES
        if angle in values
    )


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


def _table(profile: str, name: str) -> tuple[Vector, Vector]:
    """In radians: the clusters' centres, and the offsets of each one's rays and then of its centre."""
    row = profile_row(profile)
    return np.radians(row["angles_deg"][name]), np.radians(row["cluster_spreads_deg"][name]) * np.append(_OFFSETS, 0)


def ray_angles(profile: str, taps: Taps, spreads_deg: ByAngle, means_deg: ByAngle) -> dict[str, Vector]:
    """Each of `ANGLES` in radians, laid out as `ray_powers`."""
    spreads, means, found = dict(spreads_deg), dict(means_deg), {}
    for name in ANGLES:
        found[name] = np.add.outer(*_table(profile, name))
        if name not in spreads and name not in means:
            continue
        pivot, deviations = scaled_rays(profile, taps, name, spreads.get(name))
        found[name] = turned(name, deviations, np.radians(means[name]) if name in means else pivot)
        if spread_deg := spreads.get(name):
            reached = np.degrees(mean_and_spread(found[name][:, -1], ray_powers(taps).sum(axis=1))[1])
            if abs(reached / spread_deg - 1) > _SPREAD_SLACK:
                warnings.warn(
                    f"the {name} spread is {reached:.3g}°, not {spread_deg:g}°: {profile} cannot spread so far",
                    stacklevel=2,
                )
    return found


def scaled_rays(profile: str, taps: Taps, name: str, spread_deg: float | None) -> tuple[float, Vector]:
    """The table's mean angle, or its direct path's, and each ray's deviation from that at the given spread."""
    (centres, offsets), powers = _table(profile, name), ray_powers(taps).sum(axis=1)
    pivot = mean_and_spread(centres, powers)[0] if taps.los_power_db is None else float(centres[0])
    deviations = (centres - pivot + np.pi) % (2 * np.pi) - np.pi
    factor = 1 if spread_deg is None else _factor(deviations, powers, np.radians(spread_deg))
    return pivot, factor * np.add.outer(deviations, offsets)


def turned(name: str, deviations: Vector, mean: float) -> Vector:
    return (deviations + mean).clip(0, np.pi) if "z" in name else deviations + mean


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
