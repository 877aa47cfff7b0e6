"""A channel type: delay profile, Doppler, and antenna correlation or arrays."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import KW_ONLY, asdict, dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan._checks import number, one_of
from fastchan.phy.channels.antennas import PanelArray, numbers
from fastchan.phy.channels.clusters import ANGLES, RAY_OFFSETS, Bundle, angle_limits, bundle, checked_by_angle
from fastchan.phy.channels.correlation import PRESETS, checked_matrix, linear_array
from fastchan.phy.channels.profiles import (
    Taps,
    canonical_name,
    profile_names,
    profile_row,
    scaled_profile,
    standard_taps,
)

LOS_DOPPLER_SHARE = 0.7  # TR 38.901 7.7.2
MAX_DOPPLER_HZ = 1e5
_ARRAYS = ("tx_array", "rx_array")
_GEOMETRY = (*_ARRAYS, "travel_deg", "angle_spreads_deg", "mean_angles_deg")
_MATRICES = ("correlation", "tx_correlation", "rx_correlation")
_NUMBER = r"\d+(?:\.\d+)?"
_NAME = re.compile(
    rf"(?:(?P<scaled>[CT]DL-?[A-E])-?(?P<spread>{_NUMBER})(?:NS)?|(?P<fixed>AWGN|EPA|EVA|ETU))"
    rf"(?:[- ]?(?P<doppler>{_NUMBER})(?:HZ)?)?(?:[- ](?P<level>LOW|MEDIUM-A|MEDIUM|HIGH))?(?:[- ](?P<down>DL))?"
)


@dataclass(frozen=True, repr=False)
class Channel:
    """A 3GPP fading channel: a tapped delay line (TDL) with a mean power of 1, or a clustered one (CDL).

    A CDL has arrays in place of a correlation, and its power includes their patterns and polarisations.

    Attributes:
        profile: A name from `phy.profile_names()`, or a `phy.Taps`.
        doppler_hz: The greatest Doppler shift. Taps have the classical spectrum.
        correlation: Between antennas: "low", "medium" or "high", or a matrix over links ordered tx * num_rx + rx.
        delay_spread_ns: The RMS delay spread, which TDL-A to E and CDL-A to E need.
        k_factor_db: The direct path's power against all the Rayleigh taps together.
        direction: "uplink" or "downlink", which says which side is the base station.
        tx_correlation: A matrix [tx, tx] that replaces one side of a preset.
        rx_correlation: A matrix [rx, rx] that replaces the other.
        tx_array: A CDL's `phy.PanelArray`; by default a row of vertical isotropic elements, half a wavelength apart.
        rx_array: The same, for the receiver.
        travel_deg: Where a CDL's user is heading: an azimuth, or (azimuth, zenith). By default each realisation draws a
            horizontal direction.
        angle_spreads_deg: Rescales a CDL's rays (TR 38.901 7.7.5.1), as in {"aoa": 30}. "aod" and "zod" are at the base
            station, and "aoa" and "zoa" at the user, in either direction.
        mean_angles_deg: Turns their mean, or the direct path if there is one, to other angles, by the same keys.

    Raises:
        ValueError: The profile is unknown, or an option does not apply to it.

    Examples:
        >>> phy.Channel("EVA", doppler_hz=5, correlation="high").name
        'EVA5-high'
    """

    profile: str | Taps
    doppler_hz: float = 0.0
    correlation: Any = "low"
    _: KW_ONLY
    delay_spread_ns: float | None = None
    k_factor_db: float | None = None
    direction: str = "uplink"
    tx_correlation: Any = None
    rx_correlation: Any = None
    tx_array: PanelArray | None = None
    rx_array: PanelArray | None = None
    travel_deg: Any = None
    angle_spreads_deg: Any = None
    mean_angles_deg: Any = None

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {"doppler_hz": number("doppler_hz", self.doppler_hz, 0, MAX_DOPPLER_HZ)}
        if not isinstance(self.profile, Taps):
            checked["profile"] = canonical_name(self.profile)
        elif self.delay_spread_ns is not None:
            raise ValueError("phy.Taps have their own delays; delay_spread_ns is for TDL-A to E and CDL-A to E")
        presets = PRESETS[one_of("direction", self.direction, PRESETS)]
        for name in _MATRICES:
            value = getattr(self, name)
            if name == "correlation" and (value is None or isinstance(value, str)):
                checked[name] = one_of(name, value and value.lower(), presets)
            elif value is not None:
                checked[name] = checked_matrix(name, value)
        for name in ("delay_spread_ns", "k_factor_db"):
            if getattr(self, name) is not None:
                checked[name] = number(name, getattr(self, name))
        for name, value in (checked | self._checked_geometry()).items():
            object.__setattr__(self, name, value)
        if not isinstance(self.correlation, str) and (self.tx_correlation or self.rx_correlation):
            raise ValueError("give either a correlation matrix over links, or tx_correlation and rx_correlation")
        if self.is_awgn and (self.doppler_hz or self.k_factor_db is not None):
            raise ValueError("AWGN does not fade: it takes no doppler_hz or k_factor_db")
        self.taps  # noqa: B018 - checks the delay spread now
        if self.is_cdl:
            self._check_clusters()
        elif given := self._given_geometry:
            raise ValueError(f"{given[0]} is for CDL-A to E; {self.profile_name} has a correlation in place of angles")

    @property
    def _given_geometry(self) -> list[str]:
        return [name for name in _GEOMETRY if getattr(self, name) is not None]

    def _checked_geometry(self) -> dict[str, Any]:
        checked: dict[str, Any] = {}
        for name in self._given_geometry:
            value = getattr(self, name)
            if name == "travel_deg":
                checked[name] = numbers(
                    name, (value, 90) if np.isscalar(value) else value, "azimuth, zenith", -360, 360
                )
            elif name not in _ARRAYS:
                checked[name] = checked_by_angle(name, value, name == "angle_spreads_deg")
            elif not isinstance(value, PanelArray):
                raise ValueError(f"{name} must be a phy.PanelArray, not {value!r}")
        return checked

    def _check_clusters(self) -> None:
        if self.correlation != "low" or self.tx_correlation or self.rx_correlation:
            raise ValueError(f"{self.profile} takes no correlation, which follows from tx_array and rx_array")
        if self.k_factor_db is not None and profile_row(str(self.profile))["los_power_db"] is None:
            raise ValueError(f"{self.profile} has no direct path: k_factor_db is for CDL-D and CDL-E")

    @classmethod
    def parse(cls, name: str) -> Channel:
        """A channel from a `name` such as "EVA5-high", "TDLA30-10-low", "TDL-C250-100", "CDL-B300-70" or "AWGN".

        The parts are the profile (with the delay spread in ns for TDL and CDL), the Doppler in Hz, the correlation, and
        "DL" for the downlink. "TDLA30" is the fixed profile, "TDL-A30" the scaled one.

        Raises:
            ValueError: The name has another form.
        """
        return _parse(name)

    @property
    def is_awgn(self) -> bool:
        return self.profile == "AWGN"

    @property
    def is_cdl(self) -> bool:
        return isinstance(self.profile, str) and self.profile.startswith("CDL")

    @cached_property
    def ray_angles(self) -> dict[str, NDArray[np.float64]]:
        """A CDL's "aod", "aoa", "zod" and "zoa" in radians, each [cluster, 21]: its 20 rays, and then its centre."""
        if not self.is_cdl:
            raise ValueError(f"{self} has no angles: only CDL-A to E do")
        (means, deviations, widths), turned = self._bundle, dict(self.mean_angles_deg or ())
        changed = turned | dict(self.angle_spreads_deg or ())
        return {
            name: np.add.outer((np.radians(turned[name]) if name in turned else mean) + own, width * RAY_OFFSETS).clip(
                *angle_limits(name, name in changed)
            )
            for name, mean, own, width in zip(ANGLES, means, deviations, widths, strict=True)
        }

    @property
    def _bundle(self) -> Bundle:
        return bundle(str(self.profile), self.taps.los_power_db, self.angle_spreads_deg or ())

    @property
    def _family(self) -> Hashable:
        """Channels that agree in this differ only in numbers that the kernels take for each row."""
        if self.is_cdl:
            arrays = self.tx_array and self.tx_array._build, self.rx_array and self.rx_array._build
            return self.profile, self.direction, arrays, self.travel_deg is None
        size = len(self.taps.delays_ns).bit_length() // 6  # short profiles are not padded to long ones
        correlations = self.correlation, self.tx_correlation, self.rx_correlation
        return self.is_awgn, size, self.taps.los_power_db is None, self.direction, correlations

    @cached_property
    def taps(self) -> Taps:
        taps = self.profile if isinstance(self.profile, Taps) else standard_taps(self.profile, self.delay_spread_ns)
        if self.k_factor_db is None:
            return taps
        scattered_db = 10 * np.log10(np.sum(10 ** (np.array(taps.powers_db) / 10)))
        changed = Taps(taps.delays_ns, taps.powers_db, number("k_factor_db", self.k_factor_db, -60, 60) + scattered_db)
        if self.delay_spread_ns is None:
            return changed
        scale = self.delay_spread_ns / changed.rms_delay_spread_ns  # TR 38.901 7.7.6
        return Taps(tuple(scale * d for d in taps.delays_ns), taps.powers_db, changed.los_power_db)

    @property
    def profile_name(self) -> str:
        if isinstance(self.profile, Taps):
            name = f"taps{self.profile.rms_delay_spread_ns:.4g}ns"
        else:
            name = self.profile + (f"{self.delay_spread_ns:g}" if self.delay_spread_ns else "")
        return name if self.k_factor_db is None else f"{name}K{self.k_factor_db:g}"

    @property
    def correlation_name(self) -> str:
        preset = isinstance(self.correlation, str) and not (self.tx_correlation or self.rx_correlation)
        return self.correlation if preset else "custom"

    @property
    def name(self) -> str:
        """For standard channels, what `parse` reads."""
        if self.is_awgn:
            return "AWGN"
        profile = self.profile_name + "-" * (self.profile_name not in ("EPA", "EVA", "ETU"))
        antennas = "-custom" * bool(self._given_geometry) if self.is_cdl else f"-{self.correlation_name}"
        return f"{profile}{self.doppler_hz:g}{antennas}" + "-DL" * (self.direction == "downlink")

    def __repr__(self) -> str:
        return f"<Channel {self.name}>"

    def __str__(self) -> str:
        return self.name

    def correlation_matrix(self, num_tx: int, num_rx: int) -> NDArray[np.complex128]:
        """The covariance of one Rayleigh tap's gains over the `num_tx` x `num_rx` links, ordered tx * num_rx + rx."""
        if not isinstance(self.correlation, str):
            return _sized("correlation", self.correlation, num_tx * num_rx)
        return np.kron(*self.side_correlations(num_tx, num_rx)).astype(complex)

    def side_correlations(self, num_tx: int, num_rx: int) -> tuple[NDArray[np.complex128], NDArray[np.complex128]]:
        """The Kronecker factors of `correlation_matrix`: for the `num_tx` antennas, and for the `num_rx`."""
        if self.is_cdl or not isinstance(self.correlation, str):
            reason = "each cluster has its own correlation" if self.is_cdl else "its matrix is over links"
            raise ValueError(f"{self} has no one correlation for each side, since {reason}: use a TDL with a preset")
        tx, rx = PRESETS[self.direction][self.correlation]
        return (
            _sized("tx_correlation", self.tx_correlation or linear_array(tx, num_tx), num_tx),
            _sized("rx_correlation", self.rx_correlation or linear_array(rx, num_rx), num_rx),
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, which `from_dict` reads."""
        fields = {name: value for name, value in asdict(self).items() if value is not None or name not in _GEOMETRY}
        for name in _MATRICES:
            if isinstance(fields[name], tuple):
                fields[name] = [[[z.real, z.imag] for z in row] for row in fields[name]]
        return fields

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Channel:
        fields = dict(fields)
        for name in _MATRICES:
            if isinstance(fields[name], list):
                fields[name] = np.array(fields[name]) @ [1, 1j]
        for name in fields.keys() & _ARRAYS:
            fields[name] = PanelArray(**fields[name])
        if isinstance(fields["profile"], dict):
            fields["profile"] = Taps(**fields["profile"])
        return cls(**fields)


def _sized(name: str, matrix: Any, size: int) -> NDArray[np.complex128]:
    if len(matrix) != size:
        raise ValueError(f"{name} is {len(matrix)} x {len(matrix)}, but these antennas need {size} x {size}")
    return np.array(matrix, complex)


@lru_cache(maxsize=256)
def _parse(name: str) -> Channel:
    match = _NAME.fullmatch(str(name).strip().upper().replace("_", "-"))
    if match is None and scaled_profile(name):
        raise ValueError(f"{name} needs a delay spread: give delay_spread_ns, or a name such as {name}300-70")
    if match is None:
        raise ValueError(
            f"unknown channel {name!r}: names look like EVA5-high, TDLA30-10-low, TDL-C250-100 or CDL-B300-70 "
            f"(profile, Doppler in Hz, correlation), and the profiles are {', '.join(profile_names())}. "
            "Drops look like UMa-3.5GHz-30kmh"
        )
    profile, spread = match["fixed"] or match["scaled"], match["spread"]
    if spread and profile + spread in profile_names():
        profile, spread = profile + spread, None
    return Channel(
        profile,
        float(match["doppler"] or 0),
        match["level"] or "low",
        delay_spread_ns=float(spread) if spread else None,
        direction="downlink" if match["down"] else "uplink",
    )


def as_channel(channel: object) -> Channel:
    if isinstance(channel, str):
        return Channel.parse(channel)
    if not isinstance(channel, Channel):
        raise ValueError(f"a channel must be a phy.Channel or a name such as 'EVA5-high', not {channel!r}")
    return channel
