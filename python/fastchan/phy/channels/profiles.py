"""Power delay profiles: the standards' tables, and the user's own taps."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan._checks import number

MAX_TAPS = 1024
MAX_DELAY_NS = 1e6
DELAY_SPREADS_NS = (0.1, 30_000)


def shares(powers_db: Any, los_power_db: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Of the whole power: the Rayleigh taps' [..., tap], and the direct path's [..., 1]."""
    rayleigh, direct = 10 ** (np.asarray(powers_db) / 10), 10 ** (np.asarray(los_power_db)[..., None] / 10)
    total = rayleigh.sum(axis=-1, keepdims=True) + direct
    return rayleigh / total, direct / total


@dataclass(frozen=True)
class Taps:
    """A delay profile of your own. The powers are relative: the channel is scaled to a mean power of 1.

    Attributes:
        delays_ns: The delay of each Rayleigh tap.
        powers_db: The power of each.
        los_power_db: That of a direct path at the first tap's delay; None for none.

    Raises:
        ValueError: The lengths differ, or a value is not finite.
    """

    delays_ns: tuple[float, ...]
    powers_db: tuple[float, ...]
    los_power_db: float | None = None

    def __post_init__(self) -> None:
        if np.ndim(self.delays_ns) != 1 or np.shape(self.delays_ns) != np.shape(self.powers_db):
            raise ValueError("delays_ns and powers_db must be lists of one length")
        if not 1 <= len(self.delays_ns) <= MAX_TAPS:
            raise ValueError(f"a profile has 1 to {MAX_TAPS} taps, not {len(self.delays_ns)}")
        delays = tuple(number("each of delays_ns", delay, 0, MAX_DELAY_NS) for delay in self.delays_ns)
        if 0 < max(delays) < 0.01:
            raise ValueError(f"delays_ns reach only {max(delays):g}, which looks like seconds: give nanoseconds")
        object.__setattr__(self, "delays_ns", delays)
        object.__setattr__(self, "powers_db", tuple(number("each of powers_db", p, -300, 300) for p in self.powers_db))
        if self.los_power_db is not None:
            object.__setattr__(self, "los_power_db", number("los_power_db", self.los_power_db, -300, 300))

    @property
    def powers(self) -> tuple[NDArray[np.float64], float]:
        """The linear power of each Rayleigh tap and of the direct path; together they make 1."""
        rayleigh, direct = shares(self.powers_db, -math.inf if self.los_power_db is None else self.los_power_db)
        return rayleigh, float(direct[0])

    @property
    def total_powers(self) -> NDArray[np.float64]:
        """The linear power at each delay, with the direct path's added to the first."""
        powers, direct = self.powers
        powers[0] += direct
        return powers

    @property
    def rms_delay_spread_ns(self) -> float:
        weights, delays = self.total_powers, np.array(self.delays_ns)
        return math.sqrt(weights @ (delays - weights @ delays) ** 2)


@cache
def _tables() -> dict[str, Any]:
    return json.loads(Path(__file__).with_name("profiles.json").read_text())


def profile_names() -> list[str]:
    """The standard delay profiles.

    Returns:
        The names that `phy.Channel` takes.
    """
    return ["AWGN", *_tables()]


def profile_row(name: str) -> dict[str, Any]:
    return _tables().get(name, {"scaled": False})


def _known(name: Any) -> str | None:
    bare = name.upper().replace("-", "").strip() if isinstance(name, str) else None
    return next((known for known in profile_names() if bare == known.replace("-", "")), None)


def scaled_profile(name: Any) -> str | None:
    """The canonical name, if `name` is that of a profile that needs a delay spread."""
    return known if (known := _known(name)) and profile_row(known)["scaled"] else None


def canonical_name(name: Any) -> str:
    if known := _known(name):
        return known
    raise ValueError(f"unknown profile {name!r}: choose from {', '.join(profile_names())}, or give phy.Taps")


def standard_taps(name: str, delay_spread_ns: float | None) -> Taps:
    """The taps of a profile, by its canonical name."""
    row = profile_row(name)
    if not row["scaled"] and delay_spread_ns is not None:
        raise ValueError(f"{name} has fixed delays; delay_spread_ns is for TDL-A to E and CDL-A to E")
    if name == "AWGN":
        return Taps((0.0,), (-300.0,), 0.0)
    scale = 1.0
    if row["scaled"]:
        if delay_spread_ns is None:
            raise ValueError(f"{name} needs a delay_spread_ns, such as 100")
        if not DELAY_SPREADS_NS[0] <= number("delay_spread_ns", delay_spread_ns) <= DELAY_SPREADS_NS[1]:
            raise ValueError(f"delay_spread_ns must be from 0.1 to 30000, not {delay_spread_ns!r}: give nanoseconds")
        scale = delay_spread_ns
    return Taps(tuple(scale * delay for delay in row["delays"]), row["powers_db"], row["los_power_db"])
