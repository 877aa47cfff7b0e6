"""What TR 38.901 makes of a link's geometry: line of sight, losses (7.4) and the zenith at the site (7.5-7 to 9)."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastchan._arrays import Vector

Flags: TypeAlias = NDArray[np.bool_]

LIGHT_MPS = 299_792_458.0
_BUILDINGS_M, _STREETS_M = 5, 20  # RMa's mean height and width


class Geometry(NamedTuple):
    """Each is [link]. The distances are at least 1 m, where the formulas still hold."""

    distance_2d_m: Vector
    distance_3d_m: Vector
    site_height_m: Vector
    user_height_m: Vector


def _clearance(distance_m: Vector, user_height_m: Vector) -> Vector:
    """UMa's C(d, h): how much more a high user sees."""
    height = (np.maximum(user_height_m - 13, 0) / 10) ** 1.5
    return height * (distance_m > 18) * (1.25e-6 * distance_m**3) * np.exp(distance_m / -150)


def los_probability(scenario: str, outdoors_m: Vector, user_height_m: Vector) -> Vector:
    """Table 7.4.2-1, from the part of the ground distance that lies outdoors."""
    d = outdoors_m
    if scenario == "RMa":
        return np.exp(np.maximum(d - 10, 0) / -1000)
    if scenario == "InH":
        return np.where(d <= 49, np.exp(np.maximum(d - 5, 0) / -70.8), 0.54 * np.exp((d - 49) / -211.7))
    if scenario == "InH-mixed":
        return np.where(d < 6.5, np.exp(np.maximum(d - 1.2, 0) / -4.7), 0.32 * np.exp((d - 6.5) / -32.6))
    near = 18 / np.maximum(d, 18)
    chance = near + (1 - near) * np.exp(d / (-63 if scenario == "UMa" else -36))
    return chance * (1 + _clearance(d, user_height_m)) if scenario == "UMa" else chance


def _environment_height_m(link: Geometry, luck: Vector) -> Vector:
    """Note 1 of Table 7.4.1-1: 1 m, or for a high user in UMa perhaps one of 12, 15, ... m below it."""
    odds = _clearance(link.distance_2d_m, link.user_height_m)
    share = (luck * (1 + odds) - 1) / np.maximum(odds, 1e-30)
    return np.where(share < 0, 1, 12 + 3 * np.floor(share * np.floor(link.user_height_m / 3 - 3.5)))


def rural_breakpoint_m(link: Geometry, carrier_hz: float) -> Vector:
    return link.site_height_m * link.user_height_m * (2 * np.pi * carrier_hz / LIGHT_MPS)


def _rural_db(link: Geometry, carrier_hz: float) -> tuple[Vector, Vector]:
    _, d, site, user = link
    ghz, h, breakpoint_m = carrier_hz / 1e9, _BUILDINGS_M, rural_breakpoint_m(link, carrier_hz)
    near = np.where(link.distance_2d_m < breakpoint_m, d, breakpoint_m)
    los = 20 * math.log10(40 * math.pi * ghz / 3) - 0.044 * h**1.72 + (20 + 0.03 * h**1.72) * np.log10(near)
    los += 0.002 * math.log10(h) * near + 40 * np.log10(d / near)
    nlos = 161.04 - 7.1 * math.log10(_STREETS_M) + 7.5 * math.log10(h) + 20 * math.log10(ghz) + 4.97
    lg_site = np.log10(site)
    masts = (24.37 - 3.7 * (h / site) ** 2) * lg_site + 3.2 * np.log10(11.75 * user) ** 2
    return los, nlos - masts + (43.42 - 3.1 * lg_site) * (np.log10(d) - 3)


def path_loss_db(scenario: str, link: Geometry, carrier_hz: float, is_clear: Flags, luck: Vector) -> Vector:
    """Table 7.4.1-1. `luck` is uniform, and chooses the height of the environment."""
    lg_d, lg_f = np.log10(link.distance_3d_m), math.log10(carrier_hz / 1e9)
    if scenario == "RMa":
        los, nlos = _rural_db(link, carrier_hz)
    elif scenario.startswith("InH"):
        los, nlos = 32.4 + 20 * lg_f + 17.3 * lg_d, 17.3 + 24.9 * lg_f + 38.3 * lg_d
    else:
        d, _, site, user = link
        if scenario == "UMa":
            ground, start, slope = _environment_height_m(link, luck), 28.0, 22
            nlos = 13.54 + 20 * lg_f + 39.08 * lg_d - 0.6 * (user - 1.5)
        else:
            ground, start, slope = np.ones(1), 32.4, 21
            nlos = 22.4 + 21.3 * lg_f + 35.3 * lg_d - 0.3 * (user - 1.5)
        breakpoint_m = np.maximum((site - ground) * (user - ground) * (4 * carrier_hz / LIGHT_MPS), 1)
        beyond = (40 - slope) * (lg_d - np.log10(np.hypot(breakpoint_m, site - user)))
        los = start + 20 * lg_f + slope * lg_d + (d >= breakpoint_m) * beyond
    return np.where(is_clear, los, np.maximum(los, nlos))


def wall_losses_db(carrier_hz: float, version: int) -> tuple[float, float]:
    """Table 7.4.3-2: through the outer wall of a building with low loss, and of one with high loss."""
    ghz = carrier_hz / 1e9
    coated = 25.4 + 0.11 * ghz if version >= 19 else 23 + 0.3 * ghz
    low, high = (
        5 - 10 * math.log10(share * 10 ** (-glass / 10) + (1 - share) * 10 ** (-(5 + 4 * ghz) / 10))
        for share, glass in ((0.3, 2 + 0.2 * ghz), (0.7, coated))
    )
    return low, high


def departure_zeniths(scenario: str, link: Geometry, carrier_hz: float, is_clear: Flags) -> tuple[Vector, Vector]:
    """What the geometry adds to the mean of lg ZSD, and the offset of the ZOD in degrees."""
    d, _, site, user = link
    if scenario == "UMa":
        lg_f = math.log10(max(carrier_hz / 1e9, 6))
        mean = np.maximum(0.9 - 0.15 * is_clear - 2.1e-3 * d - 0.01 * (user - 1.5), -0.5)
        exponent = (0.208 * lg_f - 0.782) * np.log10(np.maximum(d, 25)) + (2.03 - 0.13 * lg_f) - 0.07 * (user - 1.5)
        offset = 7.66 * lg_f - 5.96 - 10**exponent
    elif scenario == "UMi":
        los = np.maximum(0.83 - 14.8e-3 * d + 0.01 * abs(user - site), -0.21)
        mean = np.where(is_clear, los, np.maximum(0.2 - 3.1e-3 * d + 0.01 * np.maximum(user - site, 0), -0.5))
        offset = -(10**3.3) * np.maximum(d, 10) ** -1.5
    elif scenario == "RMa":
        mean = np.maximum(np.where(is_clear, 0.22 - 0.17e-3 * d, 0.28 - 0.19e-3 * d) - 0.01 * (user - 1.5), -1)
        offset = np.degrees(np.arctan(31.5 / d) - np.arctan(33.5 / d))
    else:
        mean = offset = np.zeros_like(d)
    return mean, offset * ~is_clear
