"""What may differ from one sample to the next, be it a slot or a realisation: channel, SNR, Doppler, delay spread."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._backend import Array, Backend, on_host
from fastchan._checks import whole_number
from fastchan.phy.channels.antennas import MAX_ANTENNAS
from fastchan.phy.channels.channel import MAX_DOPPLER_HZ, Channel, as_channel
from fastchan.phy.channels.profiles import DELAY_SPREADS_NS, scaled_profile
from fastchan.phy.channels.recorded import AnyChannel, Recorded
from fastchan.phy.synthesis.paths import Batch

Channels: TypeAlias = AnyChannel | str | Sequence[Channel | str]

LIMITS = {"snr_db": (-200, math.inf), "doppler_hz": (0, MAX_DOPPLER_HZ), "delay_spread_ns": DELAY_SPREADS_NS}
_NEPERS_PER_DB = math.log(10) / 20


def is_one_channel(channel: Any) -> bool:
    return isinstance(channel, (str, Channel)) or not hasattr(channel, "__len__")


def _as_channel(channel: Any, has_spreads: bool) -> Channel:
    """Where the call gives the delay spreads, a name such as "TDL-C" needs none of its own."""
    if has_spreads and (profile := scaled_profile(channel)):
        channel = f"{profile}100"
    return as_channel(channel)


def mixture(
    channel: Any, which: ArrayLike | None, count: int, noun: str, has_spreads: bool
) -> tuple[Sequence[AnyChannel], NDArray[np.int64] | None]:
    """The distinct channels, and which of them each sample has."""
    if is_one_channel(channel):
        if which is None:
            return [channel if isinstance(channel, Recorded) else _as_channel(channel, has_spreads)], None
        channel = [channel]
    elif which is None:
        if len(channel) != count:
            raise ValueError(f"{len(channel)} channels for {count} {noun}s: give one a {noun}, or `which` to choose")
        # By identity first, since hashing a channel for every sample costs more than synthesising it.
        channel = list(channel)
        distinct = {id(c): c for c in channel}
        places: dict[Channel, int] = {}
        by_id = {key: places.setdefault(_as_channel(c, has_spreads), len(places)) for key, c in distinct.items()}
        return list(places), np.array([by_id[id(c)] for c in channel], np.int64)
    channels, chosen = [_as_channel(c, has_spreads) for c in channel], on_host(which)
    if chosen.shape != (count,) or chosen.dtype.kind not in "iu" or ((chosen < 0) | (chosen >= len(channels))).any():
        raise ValueError(f"which must hold {count} whole numbers from 0 to {len(channels) - 1}, one a {noun}")
    return channels, chosen


def by_channel(backend: Backend, batch: Batch, chosen: NDArray[np.int64] | None, start: int) -> list[tuple[int, Batch]]:
    """Each channel's index, with its share of the batch that begins at sample `start`."""
    if chosen is None:
        return [(0, batch)]
    chosen = chosen[start : start + batch.count].astype(np.int64)
    shares = ((index, np.flatnonzero(chosen == index)) for index in np.flatnonzero(np.bincount(chosen)).tolist())
    return [(index, replace(batch, rows=backend.xp.asarray(rows), count=len(rows))) for index, rows in shares]


def antenna_count(name: str, given: int | None, channels: Sequence[AnyChannel], default: int) -> int:
    """`num_rx` or `num_tx`: as given, or else the size of the first array among the channels."""
    if given is not None:
        return whole_number(name, given, 1, MAX_ANTENNAS)
    arrays = (getattr(channel, "rx_array" if name == "num_rx" else "tx_array", None) for channel in channels)
    return next((array.num_antennas for array in arrays if array is not None), default)


def _per_sample(backend: Backend, name: str, values: Any, count: int, noun: str) -> Array:
    if values is None:
        return None
    table = backend.array(values, name=name)
    if table.ndim > 1 or table.size not in (1, count):
        raise ValueError(f"{name} must be one number or {count}, one a {noun}, not of shape {list(table.shape)}")
    table, (low, high) = table.reshape(-1), LIMITS[name]
    for value in [float(table[0])] if len(table) == 1 else [float(table.min()), float(table.max())] if count else []:
        if not low <= value <= high:
            span = f"from {low:g} to {high:g}" if high < math.inf else f"at least {low:g}"
            raise ValueError(f"{name} must be {span} and not NaN, but holds {value}")
    return table


class Parameters:
    """Each is None, or on the device with one value for all `count` samples or one for each."""

    noise_std: Array = None
    doppler_hz: Array = None
    delay_spread_ns: Array = None

    def __init__(
        self,
        backend: Backend,
        channels: Sequence[AnyChannel],
        count: int,
        noun: str,
        snr_db: Any = None,
        doppler_hz: Any = None,
        delay_spread_ns: Any = None,
    ) -> None:
        if snr_db is not None:
            self.noise_std = backend.xp.exp(_per_sample(backend, "snr_db", snr_db, count, noun) * -_NEPERS_PER_DB)
            if channels and isinstance(channels[0], Recorded):
                self.noise_std *= channels[0].mean_power ** 0.5
        if doppler_hz is None and delay_spread_ns is None:
            return
        for channel in channels:
            if isinstance(channel, Recorded) or channel.is_awgn:
                raise ValueError(f"{channel} has no Doppler or delay spread to set: leave both out")
            if delay_spread_ns is not None and channel.delay_spread_ns is None:
                raise ValueError(f"{channel} has fixed delays; delay_spread_ns is for TDL-A to E and CDL-A to E")
        self.doppler_hz = _per_sample(backend, "doppler_hz", doppler_hz, count, noun)
        self.delay_spread_ns = _per_sample(backend, "delay_spread_ns", delay_spread_ns, count, noun)

    def give_to(self, batch: Batch, start: int) -> Batch:
        """For the batch that begins at sample `start`."""
        for name, table in vars(self).items():
            if table is not None:
                setattr(batch, name, table if len(table) == 1 else table[start : start + batch.count])
        return batch
