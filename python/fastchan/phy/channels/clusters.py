"""The angles of a clustered delay line's rays (TR 38.901 7.7.1), and their scaling (7.7.5.1)."""

import warnings
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastchan._checks import number, one_of
from fastchan.phy.channels.profiles import Taps, profile_row

# Azimuth and zenith of departure and arrival, as in the downlink: departure is always at the base station.
ANGLES = ("aod", "aoa", "zod", "zoa")
RAYS_PER_CLUSTER = 20
_SPREAD_SLACK = 0.2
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


def ray_angles(profile: str, taps: Taps, spreads_deg: ByAngle, means_deg: ByAngle) -> dict[str, Vector]:
    """Each of `ANGLES` in radians, laid out as `ray_powers`."""
    row, spreads, means, found = profile_row(profile), dict(spreads_deg), dict(means_deg), {}
    for name in ANGLES:
        offsets = row["cluster_spreads_deg"][name] * np.append(_OFFSETS, 0)
        found[name] = np.radians(np.add.outer(row["angles_deg"][name], offsets))
        if name in spreads or name in means:
            found[name] = _scaled(name, found[name], ray_powers(taps), spreads.get(name), means.get(name))
    return found


def _scaled(name: str, angles: Vector, powers: Vector, spread_deg: float | None, mean_deg: float | None) -> Vector:
    """Equation 7.7-5, with each ray taken the short way round from the mean."""
    own_mean, own_spread = mean_and_spread(angles, powers)
    deviations = (angles - own_mean + np.pi) % (2 * np.pi) - np.pi
    moved = deviations * (1 if spread_deg is None else np.radians(spread_deg) / own_spread)
    moved += own_mean if mean_deg is None else np.radians(mean_deg)
    moved = moved.clip(0, np.pi) if "z" in name else moved
    if spread_deg and abs((reached := np.degrees(mean_and_spread(moved, powers)[1])) / spread_deg - 1) > _SPREAD_SLACK:
        warnings.warn(
            f"the {name} spread is {reached:.3g}°, not {spread_deg:g}°: the standard's scaling wraps or clips the rays",
            stacklevel=2,
        )
    return moved
