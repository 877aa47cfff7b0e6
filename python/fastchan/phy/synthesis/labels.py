"""What is true of a drop's users, as labels for the channels that the same seed gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._arrays import Vector
from fastchan._backend import HOST
from fastchan._checks import whole_number
from fastchan.phy.channels.clusters import ANGLES, RAYS_PER_CLUSTER
from fastchan.phy.channels.drop import MAX_USERS, Drop
from fastchan.phy.channels.kinds import AnyChannel, as_drop
from fastchan.phy.channels.scenarios import LOS
from fastchan.phy.srs.layout import MAX_SLOT
from fastchan.phy.synthesis.drop_paths import ANCHOR_TAPS, draw_clusters
from fastchan.phy.synthesis.fading import checked_axis
from fastchan.phy.synthesis.large_scale import Links, Users, draw_users, drop_key, links_at, take
from fastchan.phy.synthesis.streams import philox_key
from fastchan.phy.synthesis.tracks import ANCHOR_M, stretches

Labels = dict[str, NDArray[Any]]

_RAYS_OF_PART = np.array([RAYS_PER_CLUSTER, 10, 6, 4])  # a whole cluster's, and Table 7.5-5


def _drawn(drop: Drop, seed: int, stream: int | str, count: int | None, first: int, each: int) -> tuple[int, Users]:
    count = whole_number("num_realizations", (drop.num_users or 1) if count is None else count, 0, MAX_USERS // each)
    key = drop_key(drop, philox_key(seed, stream))
    return key, draw_users(drop, key, whole_number("first_realization", first, 0, MAX_SLOT), count)


def _degrees(name: str, turns: NDArray[np.float64]) -> NDArray[np.float64]:
    degrees = 360 * (turns - np.rint(turns))
    return abs(degrees) if name[0] == "z" else degrees


def _bearings_deg(drop: Drop, drawn: Users) -> Vector:
    given = drop.ue_array and drop.ue_array.orientation_deg
    return _degrees("azimuth", np.full(len(drawn.world), given[0] / 360) if given else drawn.bearing_turns)


def _links_on_tracks(drop: Drop, key: int, drawn: Users, travelled_m: Vector) -> Links:
    """As the channel has them: those of the nearest anchor, with the shadowing that gives the blend's power."""
    along = stretches(travelled_m[:, None], is_one_user=False)
    own = take(drawn, along.row)
    links = links_at(drop, key, own, own.place + own.heading * (ANCHOR_M * along.step))
    is_next = along.moved_m[:, 0] > ANCHOR_M / 2
    nearest = take(links, along.anchors[:, 0] + is_next)
    nearest.offset[:] += drawn.heading * (along.moved_m[:, 0] - ANCHOR_M * is_next)
    if along.weights is not None:
        gains, k = 10 ** (links.loss_db / -10), np.nan_to_num(10 ** (links.k_db / 10))
        fade_db = -10 * np.log10(along.blend(gains / (1 + k), gains * k / (1 + k))) - nearest.loss_db
        nearest.shadowing_db[:] += fade_db * (along.weights[:, 0, 1] > 0)
    return nearest


def link_labels(drop: Drop, key: int, drawn: Users, times_s: Any = 0.0) -> Labels:
    """Each is [user], for a time that all share or one for each."""
    velocity = drawn.heading * drawn.speed_mps
    places = drawn.place + velocity * times_s
    links = _links_on_tracks(drop, key, drawn, drawn.speed_mps * times_s)
    sites = places - links.offset
    return {
        "x_m": places.real,
        "y_m": places.imag,
        "height_m": drawn.height_m,
        "vx_mps": velocity.real,
        "vy_mps": velocity.imag,
        "doppler_hz": drawn.speed_mps / drop.wavelength_m,
        "bearing_deg": _bearings_deg(drop, drawn),
        "site_x_m": sites.real,
        "site_y_m": sites.imag,
        "world": drawn.world,
        "site": drawn.site,
        "cell": drawn.site * len(drop._bearings_deg) + drawn.sector,
        "indoor": drawn.is_indoor | drop._is_office,
        "los": links.state == LOS,
        "distance_m": links.distance_m,
        "path_loss_db": links.path_loss_db,
        "entry_loss_db": links.entry_loss_db,
        "shadowing_db": links.shadowing_db,
        "loss_db": links.loss_db,
        "k_factor_db": np.where(links.state == LOS, links.k_db, -np.inf),
        "delay_spread_ns": links.delay_spread_s * 1e9,
        **{f"{name}_deg": v for name, v in zip(("asd", "asa", "zsd", "zsa"), links.spreads_deg.T, strict=True)},
        **{f"{name}_deg": _degrees(name, v) for name, v in zip(ANGLES, links.direct_turns.T, strict=True)},
    }


def sample_labels(
    channels: Sequence[AnyChannel], chosen: NDArray[np.int64] | None, key: int, first: int, count: int, time_s: float
) -> Labels:
    """Float64 [sample], for consecutive realisations that have the `chosen` channels; NaN where one is no drop."""
    found: Labels = {}
    for place, drop in enumerate(channels):
        if isinstance(drop, Drop):
            rows, own_key = np.s_[:] if chosen is None else chosen == place, drop_key(drop, key)
            drawn = take(draw_users(drop, own_key, first, count), rows)
            for name, values in link_labels(drop, own_key, drawn, time_s).items():
                found.setdefault(name, np.full(count, np.nan))[rows] = values
    return found


def users(
    drop: Drop | str,
    times_s: ArrayLike | None = None,
    *,
    seed: int,
    num_realizations: int | None = None,
    first_realization: int = 0,
    stream: int | str = 0,
) -> Labels:
    """Where a drop's users are, and the large-scale parameters of their links.

    Departure is at the base station and arrival at the user, in either direction. Azimuths count from +x towards +y,
    and zeniths from straight up. Along a track, the channel is drawn every 2 m; `los`, the path loss, the K-factor and
    the spreads are those of the nearest such place, and the shadowing takes up the fade to the next.

    | Label | Meaning |
    |---|---|
    | `x_m`, `y_m`, `height_m`, `vx_mps`, `vy_mps`, `doppler_hz` | The user's place and motion |
    | `bearing_deg` | Where its array faces |
    | `site_x_m`, `site_y_m` | The site's place; where the layout wraps around, that of its nearest image |
    | `world`, `site`, `cell` | The numbers of its surroundings, and of the link's other end |
    | `indoor`, `los` | Whether it is in a building, and whether the link has a direct path |
    | `distance_m`, `aod_deg`, `aoa_deg`, `zod_deg`, `zoa_deg` | The straight line between the two |
    | `path_loss_db`, `entry_loss_db`, `shadowing_db`, `loss_db` | Losses and their sum; entry is to a building or car |
    | `k_factor_db` | -inf without a direct path |
    | `delay_spread_ns`, `asd_deg`, `asa_deg`, `zsd_deg`, `zsa_deg` | The spreads by which its clusters are drawn |

    Args:
        drop: The drop, or its name.
        times_s: Times [time] along the users' tracks, in seconds; by default only time 0.
        seed: That of the channels.
        num_realizations: By default one for each given position, or one.
        first_realization: The number of the first.
        stream: That of the channels.

    Returns:
        An array for each label: [realisation], or with `times_s` [realisation, time].

    Raises:
        ValueError: There are over 2²⁴ users and times.

    Examples:
        >>> phy.users(phy.Drop("UMi", 28e9), seed=7, num_realizations=64)["path_loss_db"].shape
        (64,)
    """
    drop, times = as_drop(drop), np.zeros(1) if times_s is None else checked_axis("times_s", times_s)
    key, drawn = _drawn(drop, seed, stream, num_realizations, first_realization, len(times))
    count = len(drawn.world)
    found = link_labels(drop, key, take(drawn, np.arange(count).repeat(len(times))), np.tile(times, count))
    return found if times_s is None else {name: values.reshape(count, len(times)) for name, values in found.items()}


def clusters(
    drop: Drop | str,
    *,
    seed: int,
    num_realizations: int | None = None,
    first_realization: int = 0,
    stream: int | str = 0,
) -> Labels:
    """The clusters of a drop's users at time 0, as the taps of `phy.tap_gains`.

    The two strongest clusters have three taps each. Taps without power are padding, or clusters too weak to keep.

    Args:
        drop: The drop, or its name.
        seed: That of the channels.
        num_realizations: By default one for each given position, or one.
        first_realization: The number of the first.
        stream: That of the channels.

    Returns:
        Arrays [realisation, tap]: `delay_ns`; `power` between isotropic antennas, with the direct path's in the first
        tap; and the centres `aod_deg`, `aoa_deg`, `zod_deg` and `zoa_deg`, as in `phy.users`.

    Raises:
        ValueError: There are over 2¹⁹ users.
    """
    drop = as_drop(drop)
    key, drawn = _drawn(drop, seed, stream, num_realizations, first_realization, ANCHOR_TAPS)
    found, width = draw_clusters(HOST, drop, key, drawn, 0 * drawn.world), drop._tables.num_taps.max()
    scattered, direct = found.amplitudes.swapaxes(0, 1) ** 2
    labels = {
        "delay_ns": found.delays_s * 1e9,
        "power": scattered * _RAYS_OF_PART[np.asarray(found.anchors.sources) >> 8] + direct,
        **{f"{name}_deg": _degrees(name, found.centres[:, i]) for i, name in enumerate(ANGLES)},
    }
    return {name: values[:, :width] for name, values in labels.items()}
