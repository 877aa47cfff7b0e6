"""A drop's users, and the large-scale parameters of their links (TR 38.901 7.5, steps 1 to 4).

Whatever is random about a place is read from a field (7.6.3), so it depends on no other user. This runs on the host, so
that every device has the same labels.
"""

from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._arrays import Vector
from fastchan._backend import HOST
from fastchan.phy.channels import path_loss
from fastchan.phy.channels.drop import Drop
from fastchan.phy.channels.layouts import OFFICE_M, OFFICE_SITES, Places, in_sector
from fastchan.phy.channels.path_loss import Flags, Geometry
from fastchan.phy.channels.scenarios import ASD, DS, LOS, O2I, SF, ZSA, ZSD, K
from fastchan.phy.synthesis.impairments import uniform_table
from fastchan.phy.synthesis.streams import philox_key

Numbers = NDArray[np.int64]
Rows = TypeVar("Rows", bound=tuple[Any, ...])

_FLOOR_M = 3
_WALL_DB, _INDOORS_DB_PER_M, _CAR_DB = 20, 0.5, (9, 5)  # 7.4.3
_DEPTH_CORRELATION_M, _BUILDING_CORRELATION_M, _WALL_CORRELATION_M = 25, 50, 10  # 7.6.3.3
_MOST_SPREAD_DEG = np.array([104, 104, 52, 52])
_SIGHT_FIELDS, _ENTRY_FIELDS, _PARAMETER_FIELDS = 0, 8, 16  # the first number of each kind
_LINKS_AT_ONCE = 2**16


class Users(NamedTuple):
    """Each is [user]."""

    world: Numbers
    place: Places  # at time 0
    height_m: Vector
    heading: Places  # of length 1
    speed_mps: Vector
    bearing_turns: Vector
    is_indoor: Flags
    car_db: Vector
    site: Numbers
    sector: Numbers


class Links(NamedTuple):
    """Each is [link], unless said."""

    offset: Places  # of the user from the site
    rise_m: Vector
    state: Numbers
    series: NDArray[np.int32]  # links of one world share their fields only if they share this: site, floor and state
    path_loss_db: Vector
    entry_loss_db: Vector
    shadowing_db: Vector
    k_db: Vector  # NaN without a direct path
    delay_spread_s: Vector
    spreads_deg: Vector  # [link, angle]
    lg_zsd_mean: Vector
    zod_offset_deg: Vector

    @property
    def loss_db(self) -> Vector:
        return self.path_loss_db + self.entry_loss_db + self.shadowing_db

    @property
    def distance_m(self) -> Vector:
        return np.hypot(abs(self.offset), self.rise_m)

    @property
    def direct_turns(self) -> Vector:
        """[link, angle]: of the straight line between the site and the user."""
        azimuth, zenith = np.angle(self.offset), np.arctan2(abs(self.offset), self.rise_m)
        return np.array([azimuth, azimuth + np.pi, zenith, np.pi - zenith]).T / (2 * np.pi)


def take(rows: Rows, chosen: Any) -> Rows:
    return type(rows)(*(column[chosen] for column in rows))


def drop_key(drop: Drop, key: int) -> int:
    """Scenarios share no draws. Carriers, arrays and cells do, so that one world can be seen through each."""
    return philox_key(key, drop.scenario)


def _fields(key: int, first: int, worlds: Numbers, series: Any, places: Places, scales_m: Any) -> NDArray[np.complex64]:
    """[link, field]"""
    scales = np.empty((len(worlds), np.asarray(scales_m).shape[-1]))
    scales[:] = scales_m
    out = np.empty(scales.shape, np.complex64)
    where: dict[str, Any] = {"worlds": worlds, "series": series, "places": places.view(float), "scales": scales}
    HOST.run(jobs.SampleFields(key=key, first_field=first, num_fields=out.shape[1], out=out.view(np.float32), **where))
    return out


def _uniform(fields: NDArray[np.complex64]) -> Vector:
    """[field, link]. A field's power is exponential, and decorrelates in half of the field's own distance."""
    return np.exp(-np.square(abs(fields.T), dtype=float))


def draw_users(drop: Drop, key: int, first: int, count: int) -> Users:
    tables, (sites, _, _), bearings = drop._tables, drop._layout, np.radians(drop._bearings_deg)
    numbers = np.arange(first, first + count)
    luck = (uniform_table(HOST, key, first, count, [0.5] * 11).T + 0.5).clip(2**-26, 1 - 2**-26)
    along, out, of_cell, inside, of_building, of_floor, heading, pace, bearing, *of_car = luck
    given = numbers % (drop.num_users or 1)

    if isinstance(drop.indoor, np.ndarray):
        is_indoor = drop.indoor[given]
    else:
        is_indoor = inside < (tables.indoor_share * (not drop.num_users) if drop.indoor is None else drop.indoor)
    height_m = np.full(count, float(tables.user_heights_m[1]))
    if drop.num_users:
        x, y, height_m = drop.positions_m[given].T
        place = x + 1j * y
    elif isinstance(drop.sites, int) and drop.sites == OFFICE_SITES[-1]:
        office_m = OFFICE_M * drop._spacing_m / tables.site_spacing_m
        place = (along - 0.5) * office_m.real + (out - 0.5) * office_m.imag * 1j
    else:
        home, facing = np.divmod((of_cell * drop.num_cells).astype(np.int64), len(bearings))
        place = in_sector(along, out, drop._spacing_m, tables.least_distance_m)
        place = sites[home] + place * np.exp(1j * bearings)[facing]
        if drop.scenario != "RMa":  # any floor of a building that has 4 to 8
            height_m += is_indoor * _FLOOR_M * np.floor(of_floor * np.floor(4 + 5 * of_building))

    if drop.velocities_mps is None:
        low, high = drop._speeds_mps
        motion = np.exp(2j * np.pi * heading), low + (high - low) * pace
    else:
        velocity = drop.velocities_mps[given % len(drop.velocities_mps)] @ [1, 1j]
        motion = np.exp(1j * np.angle(velocity)), abs(velocity)
    car_db = np.zeros(count)
    if drop.scenario == "RMa":
        car_db = ~is_indoor * (
            _CAR_DB[0] + _CAR_DB[1] * np.sqrt(-2 * np.log(of_car[0])) * np.cos(2 * np.pi * of_car[1])
        )
    world, cell = numbers // (drop.users_per_world or drop.num_users or 1), np.full(count, drop.cell or 0)
    users = Users(world, place, height_m, *motion, bearing, is_indoor, car_db, *np.divmod(cell, len(bearings)))
    return _attached(drop, key, users) if drop.cell is None and drop.num_cells > 1 else users


def _attached(drop: Drop, key: int, users: Users) -> Users:
    """Each with the site of least loss, and the sector of it that faces the user."""
    count, num_sites = len(users.site), len(drop._layout[0])
    for start in range(0, count, step := _LINKS_AT_ONCE // num_sites):
        own = np.arange(start, min(start + step, count))
        pairs = take(users, own.repeat(num_sites))._replace(site=np.tile(np.arange(num_sites), len(own)))
        links = links_at(drop, key, pairs, pairs.place)
        users.site[own] = best = links.loss_db.reshape(-1, num_sites).argmin(axis=1)
        azimuths = np.angle(links.offset[best + num_sites * (own - start)])
        users.sector[own] = np.cos(azimuths[:, None] - np.radians(drop._bearings_deg)).argmax(axis=1)
    return users


def _entry(drop: Drop, key: int, users: Users, places: Places, floor: Any, luck: Vector) -> tuple[Vector, Vector]:
    """How deep in a building each user would be, and the loss of its wall. `luck` is uniform, and the link's own."""
    most_m, share = drop._tables.indoor_depth_m, drop.high_loss_share
    if not users.is_indoor.any() or (share is None and drop.carrier_hz < 6e9 and drop.scenario != "RMa"):
        return most_m * luck, np.full(1, _WALL_DB)  # Table 7.4.3-3
    scales_m = [2 * _DEPTH_CORRELATION_M, 2 * _DEPTH_CORRELATION_M, 2 * _BUILDING_CORRELATION_M, _WALL_CORRELATION_M]
    fields = _fields(key, _ENTRY_FIELDS, users.world, floor, places - drop._layout[0][0], scales_m)
    *depths, kind = _uniform(fields[:, :3])
    is_high = kind < (0.5 * (drop.scenario != "RMa") if share is None else share)
    (low_db, high_db), normal = path_loss.wall_losses_db(drop.carrier_hz, drop.version), 2**0.5 * fields[:, 3].real
    return most_m * np.minimum(*depths), np.where(is_high, high_db + 6.5 * normal, low_db + 4.4 * normal)


def links_at(drop: Drop, key: int, users: Users, places: Places) -> Links:
    """Of each user with its site, when it is at its entry of `places`."""
    tables, (sites, site_heights_m, shifts), name = drop._tables, drop._layout, drop.scenario
    offset, site_height_m, is_indoor = places - sites[users.site], site_heights_m[users.site], users.is_indoor
    if len(shifts) > 1:
        offset -= shifts[abs(offset[:, None] - shifts).argmin(axis=1)]
    ground_m, rise_m = np.maximum(abs(offset), 1), users.height_m - site_height_m
    link = Geometry(ground_m, np.maximum(np.hypot(abs(offset), rise_m), 1), site_height_m, users.height_m)

    floor = (is_indoor * users.height_m / _FLOOR_M).astype(np.int32)
    series = (users.site << 12 | floor << 2).astype(np.int32)
    scales_m = [2 * tables.los_correlation_m, 2 * _BUILDING_CORRELATION_M, 2 * _DEPTH_CORRELATION_M]
    of_sight, of_ground, of_depth = _uniform(_fields(key, _SIGHT_FIELDS, users.world, series, offset, scales_m))
    depth_m, wall_db = _entry(drop, key, users, places, floor, of_depth)
    depth_m = np.minimum(depth_m, ground_m) * is_indoor
    if drop.los is None:
        is_clear = of_sight <= path_loss.los_probability(name, ground_m - depth_m, users.height_m)
    else:
        is_clear = np.full(len(places), drop.los)

    outdoors = (~is_clear).astype(np.int64)
    state = np.where(is_indoor, O2I, outdoors)
    series += state
    means, deviations = tables.means[state], tables.deviations[state]
    if name == "RMa":
        deviations[(state == LOS) & (ground_m >= path_loss.rural_breakpoint_m(link, drop.carrier_hz)), SF] = 6
    else:
        deviations[:, ZSD] = tables.deviations[outdoors, ZSD]
    # Only in towns does an indoor user's zenith depend on what the building sees.
    lg_zsd, zod_offset_deg = path_loss.departure_zeniths(
        name, link, drop.carrier_hz, state == LOS if name == "RMa" else is_clear
    )
    means[:, ZSD] += lg_zsd
    white = _fields(key, _PARAMETER_FIELDS, users.world, series, offset, tables.correlation_m[state]).real
    values = means + 2**0.5 * deviations * np.vecdot(tables.roots[state], white[:, None])
    return Links(
        offset=offset,
        rise_m=rise_m,
        state=state,
        series=series,
        path_loss_db=path_loss.path_loss_db(name, link, drop.carrier_hz, is_clear, of_ground),
        entry_loss_db=is_indoor * wall_db + _INDOORS_DB_PER_M * depth_m + users.car_db,
        shadowing_db=-values[:, SF],  # the standard's is a gain
        k_db=np.where(state == LOS, values[:, K], np.nan),
        delay_spread_s=10 ** values[:, DS],
        spreads_deg=np.minimum(10 ** values[:, ASD : ZSA + 1], _MOST_SPREAD_DEG),
        lg_zsd_mean=means[:, ZSD],
        zod_offset_deg=zod_offset_deg,
    )
