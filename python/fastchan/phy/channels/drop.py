"""A drop: users in a scenario of TR 38.901, and the sites that serve them."""

from __future__ import annotations

import copy
import re
import warnings
import zlib
from dataclasses import KW_ONLY, asdict, dataclass, fields
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan._backend import on_host
from fastchan._checks import number, one_of, whole_number
from fastchan.phy.channels.antennas import PanelArray
from fastchan.phy.channels.layouts import HEXAGONAL_SITES, OFFICE_SITES, SECTOR_BEARINGS_DEG, Places, standard_sites
from fastchan.phy.channels.path_loss import LIGHT_MPS
from fastchan.phy.channels.scenarios import NAMES, VERSIONS, Scenario, scenario_at

MAX_SITES, MAX_USERS = 4096, 2**24
MAX_SPEED_MPS = 300
_WALKING_MPS = 3 / 3.6
_MAX_PLACE_M = 1e8
_SITE_HEIGHTS_M = (1.5, 150)
_ARRAYS = ("bs_array", "ue_array")
_NAMED = ("scenario", "carrier_hz", "direction", "speed_mps")
_NAME = re.compile(
    rf"(?P<scenario>{'|'.join(NAMES)})(?:[- ]?(?P<ghz>\d+(?:\.\d+)?) ?GHz)?"
    r"(?:[- ](?P<kmh>\d+(?:\.\d+)?) ?km/?h)?(?:[- ](?P<down>DL))?",
    re.IGNORECASE,
)


@dataclass(frozen=True, repr=False, eq=False)
class Drop:
    """Users at their own places in a scenario of TR 38.901 (7.4, 7.5 and 7.6.3), with a user for each realisation.

    By default it is the uplink of one sector of the standard's layout, which faces +x from the origin. It serves
    wherever a `phy.Channel` does; `phy.users` and `phy.clusters` give the labels.

    Attributes:
        scenario: "UMa", "UMi", "RMa", "InH" (an open office) or "InH-mixed".
        carrier_hz: From 0.5 to 100 GHz; for RMa, to 30.
        bs_array: Each sector's `phy.PanelArray`, whose bearing counts from the sector's. By default a row of vertical
            isotropic elements, half a wavelength apart.
        ue_array: The same, for each user. Unless it has an orientation, its bearing is drawn.
        direction: "uplink" or "downlink".
        path_loss: Whether the gains include path loss, entry loss and shadowing. Without, their mean power is 1 but for
            the antennas' patterns and polarisations.
        positions_m: The users' x, y and perhaps height, [user, 2 or 3]. By default they are drawn all over the sectors.
        velocities_mps: Their x and y: one pair, or [user, 2]. By default they head anywhere at `speed_mps`.
        speed_mps: One number, or (lowest, highest) to draw uniformly; by default 3 km/h.
        indoor: The share of users in buildings, or a bool for each position. By default 80% (RMa: 50%) of drawn users,
            and no given one. RMa's other users sit in cars.
        los: True or False fixes whether the way to the site is clear; by default it is drawn. Indoor users have no
            direct path in either case.
        high_loss_share: The share of buildings with coated glass, by default half (RMa: none). Below 6 GHz, UMa and UMi
            have the standard's 20 dB walls unless it is given.
        users_per_world: So many consecutive users share their surroundings, and have similar channels where they are
            close. By default all given positions do, and each drawn user has surroundings of its own.
        sites: 1; the standard's 7 or 19, which wrap around, or an office's 12; or places, as in `positions_m`.
        site_spacing_m: By default 500 (UMa), 200 (UMi), 1732 (RMa) or 20 m. It sets a sector's size too.
        bearings_deg: Those of each site's sectors, from +x towards +y: by default 0 if `sites` is 1, else 30, 150, 270.
        cell: The sector at the other end of every link, numbered site by site. By default each user's own: of the site
            with the least loss at time 0, the one that faces it.
        version: The tables' version of the report: 19 (V19.2) or 16 (V16.1).

    Raises:
        ValueError: An option lies outside the scenario's range, or does not apply to it.

    Examples:
        >>> drop = phy.Drop("UMa", carrier_hz=3.5e9, bs_array=phy.PanelArray(1, 4, "cross", "38.901"))
        >>> phy.frequency_response(drop, [0], np.arange(72) * 30e3, seed=7, num_realizations=64).shape
        (64, 8, 1, 1, 72)
    """

    scenario: str
    carrier_hz: float = 3.5e9
    _: KW_ONLY
    bs_array: PanelArray | None = None
    ue_array: PanelArray | None = None
    direction: str = "uplink"
    path_loss: bool = False
    positions_m: Any = None
    velocities_mps: Any = None
    speed_mps: Any = None
    indoor: Any = None
    los: bool | None = None
    high_loss_share: float | None = None
    users_per_world: int | None = None
    sites: Any = 1
    site_spacing_m: float | None = None
    bearings_deg: Any = None
    cell: int | None = None
    version: int = 19

    def __post_init__(self) -> None:
        by_case = {name.lower(): name for name in NAMES}
        self._set(scenario=one_of("scenario", by_case.get(str(self.scenario).lower(), self.scenario), NAMES))
        self._set(version=int(one_of("version", self.version, VERSIONS)))
        self._set(carrier_hz=number("carrier_hz", self.carrier_hz, 0))
        low, high = self._tables.carrier_ghz
        if not low <= self.carrier_hz / 1e9 <= high:
            raise ValueError(
                f"carrier_hz must be from {low:g}e9 to {high:g}e9 in {self.scenario}, not {self.carrier_hz:g}"
            )
        one_of("direction", self.direction, ("uplink", "downlink"))
        self._set(path_loss=bool(one_of("path_loss", self.path_loss, (False, True))))
        self._set(los=None if one_of("los", self.los, (None, False, True)) is None else bool(self.los))
        for name in _ARRAYS:
            if not isinstance(getattr(self, name), PanelArray | None):
                raise ValueError(f"{name} must be a phy.PanelArray, not {getattr(self, name)!r}")
        self._check_sites()
        self._check_users()
        self._check_motion()
        self._check_buildings()

    def _set(self, **values: Any) -> None:
        vars(self).update(values)

    def _check_sites(self) -> None:
        tables = self._tables
        if np.ndim(self.sites) == 0:
            self._set(sites=int(one_of("sites", self.sites, OFFICE_SITES if self._is_office else HEXAGONAL_SITES)))
        else:
            self._set(sites=_places("sites", self.sites, MAX_SITES, tables.site_height_m, *_SITE_HEIGHTS_M))
        if self.site_spacing_m is not None:
            self._set(
                site_spacing_m=number("site_spacing_m", self.site_spacing_m, 2 * tables.least_distance_m + 1, 1e5)
            )
        if self.bearings_deg is not None:
            bearings = tuple(number("each of bearings_deg", b, -360, 360) for b in np.ravel(self.bearings_deg).tolist())
            whole_number("the number of bearings_deg", len(bearings), 1, 360)
            self._set(bearings_deg=bearings)
        if self.cell is not None:
            self._set(cell=whole_number("cell", self.cell, 0, self.num_cells - 1))

    def _check_users(self) -> None:
        if self.positions_m is not None:
            low, usual, high = self._tables.user_heights_m
            self._set(positions_m=_places("positions_m", self.positions_m, MAX_USERS, usual, low, high))
            self._warn_of_units()
        if self.users_per_world is not None:
            self._set(users_per_world=whole_number("users_per_world", self.users_per_world, 1, 2**56))

    def _warn_of_units(self) -> None:
        """Degrees, kilometres or another origin put nearly all users outside the distances of Table 7.4.1-1."""
        some = self.positions_m[:: 1 + len(self.positions_m) // 256, :2] @ [1, 1j]
        typical_m, (low_m, high_m) = np.median(abs(some[:, None] - self._layout[0]).min(axis=1)), self._tables.ranges_m
        if not low_m <= typical_m <= high_m:
            warnings.warn(
                f"the users are about {typical_m:,.2f} m from the nearest site, and {self.scenario} holds from "
                f"{low_m:g} to {high_m:,g} m: places are in metres, and the default site is at the origin",
                stacklevel=5,
            )

    def _check_motion(self) -> None:
        if self.velocities_mps is not None:
            if self.speed_mps is not None:
                raise ValueError("give either velocities_mps or speed_mps")
            rows = _rows("velocities_mps", self.velocities_mps, MAX_USERS)
            if len(rows) not in (1, self.num_users or 1):
                raise ValueError(f"velocities_mps has {len(rows)} rows: give one, or one for each of positions_m")
            if rows[:, 2:].any():
                raise ValueError("velocities_mps must be level: users keep their heights")
            number("the greatest speed in velocities_mps", np.hypot(*rows.T[:2]).max(), 0, MAX_SPEED_MPS)
            self._set(velocities_mps=rows[:, :2])
        elif self.speed_mps is not None:
            if np.shape(self.speed_mps) not in ((), (2,)):
                raise ValueError(f"speed_mps must be one number or (lowest, highest), not {self.speed_mps!r}")
            lowest, highest = np.resize(self.speed_mps, 2).tolist()
            lowest = number("speed_mps", lowest, 0, MAX_SPEED_MPS)
            self._set(speed_mps=(lowest, number("the top of speed_mps", highest, lowest, MAX_SPEED_MPS)))

    def _check_buildings(self) -> None:
        for name in ("indoor", "high_loss_share"):
            value = getattr(self, name)
            if value is not None and self._is_office:
                raise ValueError(f"{name} is for UMa, UMi and RMa: in an office, no wall lies before the site")
            if name == "indoor" and np.ndim(value):
                flags = np.array(on_host(value))
                if flags.shape != (self.num_users,) or not np.isin(flags, (0, 1)).all():
                    raise ValueError("indoor must be one share from 0 to 1, or a bool for each of positions_m")
                self._set(indoor=flags.astype(bool))
            elif value is not None:
                self._set(**{name: number(name, np.asarray(value).item(), 0, 1)})

    @cached_property
    def _tables(self) -> Scenario:
        return scenario_at(self.scenario, self.carrier_hz, self.version)

    @property
    def _is_office(self) -> bool:
        return self.scenario.startswith("InH")

    @property
    def _bearings_deg(self) -> tuple[float, ...]:
        return self.bearings_deg or ((0.0,) if isinstance(self.sites, int) and self.sites == 1 else SECTOR_BEARINGS_DEG)

    @property
    def _spacing_m(self) -> float:
        return self.site_spacing_m or self._tables.site_spacing_m

    @cached_property
    def _speeds_mps(self) -> tuple[float, float]:
        """The lowest and the highest."""
        if self.velocities_mps is not None:
            speeds = abs(self.velocities_mps @ [1, 1j])
            return float(speeds.min()), float(speeds.max())
        return self.speed_mps or (_WALKING_MPS, _WALKING_MPS)

    @cached_property
    def _layout(self) -> tuple[Places, NDArray[np.float64], Places]:
        """The sites' places and heights, and the shifts at which they repeat."""
        if isinstance(self.sites, int):
            places, shifts = standard_sites(self.sites, self._spacing_m)
            return places, np.full(self.sites, float(self._tables.site_height_m)), shifts
        return self.sites[:, :2] @ [1, 1j], self.sites[:, 2], np.zeros(1, complex)

    @property
    def site_positions_m(self) -> NDArray[np.float64]:
        """[site, 3]: x, y and height."""
        places, heights, _ = self._layout
        return np.column_stack([places.real, places.imag, heights])

    @property
    def num_cells(self) -> int:
        return len(self._layout[0]) * len(self._bearings_deg)

    @property
    def num_users(self) -> int | None:
        """How many positions are given. Later realisations go through them again, in other surroundings."""
        return None if self.positions_m is None else len(self.positions_m)

    @property
    def wavelength_m(self) -> float:
        return LIGHT_MPS / self.carrier_hz

    @property
    def doppler_hz(self) -> float:
        """The greatest Doppler shift of the fastest user that there can be."""
        return self._speeds_mps[1] / self.wavelength_m

    @property
    def tx_array(self) -> PanelArray | None:
        return self.ue_array if self.direction == "uplink" else self.bs_array

    @property
    def rx_array(self) -> PanelArray | None:
        return self.bs_array if self.direction == "uplink" else self.ue_array

    def to_cell(self, cell: int) -> Drop:
        """The links to sector number `cell`. With the same seed, they are those of the same users and surroundings."""
        other = copy.copy(self)
        other._set(cell=whole_number("cell", cell, 0, self.num_cells - 1))
        return other

    @classmethod
    def parse(cls, name: str) -> Drop:
        """A drop from a `name` such as "UMa", "UMi-28GHz-30kmh" or "InH-mixed-60GHz-DL".

        Raises:
            ValueError: The name has another form.
        """
        return _parse(name)

    @property
    def name(self) -> str:
        """What `parse` reads, unless it says "custom"."""
        low, high = self._speeds_mps
        defaults: dict[str, Any] = {field.name: field.default for field in fields(self) if field.name not in _NAMED}
        is_custom = low != high or any(not np.array_equal(getattr(self, k), v) for k, v in defaults.items())
        speed = f"-{3.6 * high:g}kmh" * (low == high and self.speed_mps is not None)
        ending = (f"-custom-{self._checksum():08x}" if is_custom else "") + "-DL" * (self.direction == "downlink")
        return f"{self.scenario}-{self.carrier_hz / 1e9:g}GHz{speed}{ending}"

    def _checksum(self) -> int:
        values = (getattr(self, field.name) for field in fields(self))
        return zlib.crc32(b"".join(v.tobytes() if isinstance(v, np.ndarray) else repr(v).encode() for v in values))

    def __repr__(self) -> str:
        return f"<Drop {self.name}>"

    def __str__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Drop) and self.to_dict() == other.to_dict())

    def __hash__(self) -> int:
        return hash((self.scenario, self.carrier_hz, self.cell, self.positions_m is None or self.positions_m[0].sum()))

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, which `from_dict` reads."""
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        return {name: asdict(v) if isinstance(v, PanelArray) else np.asarray(v).tolist() for name, v in values}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Drop:
        arrays: dict[str, Any] = {name: PanelArray(**fields[name]) for name in _ARRAYS if fields[name]}
        return cls(**fields | arrays)


@lru_cache(maxsize=64)
def _parse(name: str) -> Drop:
    if (match := _NAME.fullmatch(str(name).strip().replace("_", "-"))) is None:
        raise ValueError(
            f"unknown drop {name!r}: names look like UMa, UMi-28GHz or RMa-0.7GHz-120kmh-DL, "
            f"and the scenarios are {', '.join(NAMES)}"
        )
    return Drop(
        match["scenario"],
        float(match["ghz"] or 3.5) * 1e9,
        speed_mps=match["kmh"] and float(match["kmh"]) / 3.6,
        direction="downlink" if match["down"] else "uplink",
    )


def _rows(name: str, given: Any, most: int) -> NDArray[np.float64]:
    try:
        rows = np.atleast_2d(on_host(given))
    except ValueError as error:
        raise ValueError(f"{name} must have rows of one length") from error
    if rows.dtype.kind not in "iuf" or rows.ndim != 2 or rows.shape[1] not in (2, 3) or not 1 <= len(rows) <= most:
        raise ValueError(f"{name} must be 1 to {most:,} rows of 2 or 3 numbers, not of shape {list(rows.shape)}")
    if not abs(rows).max() <= _MAX_PLACE_M:
        raise ValueError(f"{name} must be finite and within ±{_MAX_PLACE_M:g}, but holds {abs(rows).max():g}")
    rows = rows.astype(float)
    rows.flags.writeable = False
    return rows


def _places(name: str, given: Any, most: int, usual_m: float, low_m: float, high_m: float) -> NDArray[np.float64]:
    """[place, 3]"""
    rows = _rows(name, given, most)
    if rows.shape[1] == 2:
        return _rows(name, np.column_stack([rows, np.full(len(rows), usual_m)]), most)
    for height in rows[:, 2].min(), rows[:, 2].max():
        number(f"each height in {name}", float(height), low_m, high_m)
    return rows
