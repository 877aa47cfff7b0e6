"""Users with channels of their own beside Sionna: drops, mean angles for each sample, and long lists of channels."""

from dataclasses import replace
from functools import cache, partial
from itertools import count as numbers

import numpy as np

from case import OURS, Case, Contenders
from cases_phy import CARRIER_HZ, sionna_tdl
from cases_simulator import (
    DOPPLERS_HZ,
    GRID,
    MASSIVE,
    MEDIUM,
    SPREADS_NS,
    SYMBOL_RATE_HZ,
    beside_sionna,
    on_grid,
    sionna_cdl,
    sionna_panel,
)
from fastchan import phy

ARRAYS = {
    "8 x 1": (phy.PanelArray(1, 4, "cross", "38.901"), phy.PanelArray()),
    "32 x 2": (phy.PanelArray(2, 8, "cross", "38.901"), phy.PanelArray(1, 1, "VH")),
    "64 x 4": (MASSIVE.rx_array, MASSIVE.tx_array),
}


def drop(scenario: str, antennas: str, count: int) -> Contenders:
    """New users in each call, without path loss. Sionna draws them as a batch, or as the users of one example."""
    from sionna.phy.channel import gen_single_sector_topology, tr38901

    base, user = ARRAYS[antennas]
    own, firsts = phy.Drop(scenario, CARRIER_HZ, bs_array=base, ue_array=user), numbers(0, 2**20)
    speeds = {"min_ut_velocity": 3 / 3.6, "max_ut_velocity": 3 / 3.6}

    @cache
    def model(shape: tuple[int, int]):  # each keeps the shape of its first topology
        arrays = sionna_panel(user), sionna_panel(base)
        return getattr(tr38901, scenario)(CARRIER_HZ, "low", *arrays, "uplink", False, False)

    def ours(size: int):
        return phy.frequency_response(own, *GRID, seed=7, num_realizations=size, first_realization=next(firsts))

    def theirs(as_batch: bool, size: int):
        shape = (size, 1) if as_batch else (1, size)
        model(shape).set_topology(*gen_single_sector_topology(*shape, scenario.lower(), **speeds))
        gains, delays = model(shape)(len(GRID[0]), SYMBOL_RATE_HZ)
        if not as_batch:
            gains, delays = gains.transpose(0, 3), delays.transpose(0, 2)
        return on_grid(gains, delays, GRID[1])

    batch, users = (beside_sionna(ours, partial(theirs, way), count, 64) for way in (True, False))
    return {OURS: batch[OURS], "Sionna/batch": batch["Sionna"], "Sionna/users": users["Sionna"]}


def _beside_one_cdl(channel: phy.Channel, count: int, ours) -> Contenders:
    """Sionna cannot turn each sample, so it is spared that and makes a batch of one CDL."""
    model = sionna_cdl(channel)
    contenders = beside_sionna(
        lambda size: phy.frequency_response(channel, *GRID, seed=7, num_realizations=size),
        lambda size: on_grid(*model(size, len(GRID[0]), SYMBOL_RATE_HZ), GRID[1]),
        count,
        64,
    )
    return contenders | {OURS: ours}


def _means(count: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(1)
    ranges = {"aod": (-60, 60), "aoa": (-180, 180), "zod": (90, 110), "zoa": (70, 90)}
    return {name: rng.uniform(*ends, count) for name, ends in ranges.items()}


def own_angles(channel: phy.Channel, count: int) -> Contenders:
    ours = partial(phy.frequency_response, channel, *GRID, seed=7, mean_angles_deg=_means(count))
    return _beside_one_cdl(channel, count, ours)


def _dopplers_and_spreads(count: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(*np.transpose([DOPPLERS_HZ, SPREADS_NS]), (count, 2))


def listed_cdls(count: int) -> Contenders:
    means = _means(count)
    channels = [
        replace(MEDIUM, doppler_hz=doppler, delay_spread_ns=spread, mean_angles_deg={k: means[k][i] for k in means})
        for i, (doppler, spread) in enumerate(_dopplers_and_spreads(count))
    ]
    return _beside_one_cdl(MEDIUM, count, partial(phy.frequency_response, channels, *GRID, seed=7))


def listed_tdls(count: int) -> Contenders:
    """Sionna makes one batch, whose delays are then scaled."""
    import torch

    channels = [phy.Channel("TDL-C", hz, delay_spread_ns=ns) for hz, ns in _dopplers_and_spreads(count)]
    tdl = sionna_tdl("C", 1, DOPPLERS_HZ[1], 1, 2, min_speed=0)

    def theirs(size: int):
        gains, delays = tdl(size, len(GRID[0]), SYMBOL_RATE_HZ)
        return on_grid(gains, delays * torch.empty(size, 1, 1, 1).uniform_(*SPREADS_NS), GRID[1])

    return beside_sionna(lambda size: phy.frequency_response(channels, *GRID, seed=7, num_rx=2), theirs, count, count)


def track(seconds: float) -> Contenders:
    """One user at 30 km/h, in every slot of 0.5 ms."""
    own = phy.Drop("UMa", CARRIER_HZ, bs_array=ARRAYS["8 x 1"][0], speed_mps=30 / 3.6)
    return {OURS: partial(phy.frequency_response, own, np.arange(0, seconds, 5e-4), GRID[1], seed=7)}


CASES = [
    Case("drop UMa, one user, 8 x 1", partial(drop, "UMa", "8 x 1", 1)),
    Case("drop UMi, one user, 64 x 4", partial(drop, "UMi", "64 x 4", 1)),
    Case("drop UMa, 256 users, 8 x 1", partial(drop, "UMa", "8 x 1", 256)),
    Case("drop UMi, 256 users, 8 x 1", partial(drop, "UMi", "8 x 1", 256)),
    Case("drop UMi, 64 users, 32 x 2", partial(drop, "UMi", "32 x 2", 64)),
    Case("drop UMa, 16 users, 64 x 4", partial(drop, "UMa", "64 x 4", 16)),
    Case("drop UMi, 16 users, 64 x 4", partial(drop, "UMi", "64 x 4", 16)),
    Case("drop UMa, a track of 10 s, 8 x 1", partial(track, 10)),
    Case("own angles, CDL-B, 256 grids, 8 x 2", partial(own_angles, MEDIUM, 256)),
    Case("a list of 1,024 CDLs, 8 x 2", partial(listed_cdls, 1024)),
    Case("a list of 1,024 TDLs, 2 x 1", partial(listed_tdls, 1024)),
]
