"""The numbers that may differ from one slot or realisation to the next: SNR, Doppler, delay spread and mean angles."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from fastchan._backend import Array, Backend, wants_gradient
from fastchan._checks import whole_number
from fastchan.phy.channels.antennas import MAX_ANTENNAS
from fastchan.phy.channels.channel import MAX_DOPPLER_HZ, Channel
from fastchan.phy.channels.clusters import ANGLES, angle_range_deg, by_angle
from fastchan.phy.channels.drop import Drop
from fastchan.phy.channels.kinds import AnyChannel
from fastchan.phy.channels.profiles import DELAY_SPREADS_NS
from fastchan.phy.channels.recorded import Recorded
from fastchan.phy.synthesis.paths import Batch

LIMITS = {"snr_db": (-200, math.inf), "doppler_hz": (0, MAX_DOPPLER_HZ), "delay_spread_ns": DELAY_SPREADS_NS}
_NEPERS_PER_DB = math.log(10) / 20


def antenna_count(name: str, given: int | None, channels: Sequence[AnyChannel], default: int) -> int:
    """`num_rx` or `num_tx`: as given, or else the size of the first array among the channels."""
    if given is not None:
        return whole_number(name, given, 1, MAX_ANTENNAS)
    arrays = (getattr(channel, "rx_array" if name == "num_rx" else "tx_array", None) for channel in channels)
    return next((array.num_antennas for array in arrays if array is not None), default)


def angle_arrays(mean_angles_deg: Any) -> list[Any]:
    return list(mean_angles_deg.values()) if isinstance(mean_angles_deg, Mapping) else []


def warn_of_gradients(name: str, values: Any) -> None:
    if wants_gradient(values):
        warnings.warn(
            f"{name} needs gradients, and gets none: they reach only the waveform of phy.propagate. "
            "Detach it if that is meant",
            stacklevel=2,
        )


def _per_sample(backend: Backend, name: str, values: Any, count: int, noun: str, limits: Any = None) -> Array:
    if values is None:
        return None
    warn_of_gradients(name, values)
    table = backend.array(values, name=name)
    if table.ndim > 1 or table.size not in (1, count):
        raise ValueError(f"{name} must be one number or {count}, one a {noun}, not of shape {list(table.shape)}")
    table, (low, high) = table.reshape(-1), limits or LIMITS[name]
    for value in [float(table[0])] if len(table) == 1 else [float(table.min()), float(table.max())] if count else []:
        if not low <= value <= high:
            span = f"from {low:g} to {high:g}" if high < math.inf else f"at least {low:g}"
            raise ValueError(f"{name} must be {span} and not NaN, but holds {value}")
    return table


def _mean_angles(backend: Backend, channels: Sequence[AnyChannel], given: Any, count: int, noun: str) -> Array:
    for channel in channels:
        if not (isinstance(channel, Channel) and channel.is_cdl):
            raise ValueError(f"mean_angles_deg is for CDL-A to E, not {channel}")
    columns = {
        name: _per_sample(backend, f"mean_angles_deg[{name!r}]", values, count, noun, angle_range_deg(name))
        for name, values in by_angle("mean_angles_deg", given).items()
        if values is not None
    }
    table = backend.xp.full((count if any(len(own) != 1 for own in columns.values()) else 1, len(ANGLES)), math.nan)
    for name, degrees in columns.items():
        table[:, ANGLES.index(name)] = degrees / 360
    return table


class Parameters:
    """Each is None, or on the device with one value for all `count` samples or one for each."""

    noise_std: Array = None
    doppler_hz: Array = None
    delay_spread_ns: Array = None
    mean_angles: Array = None

    def __init__(
        self,
        backend: Backend,
        channels: Sequence[AnyChannel],
        count: int,
        noun: str,
        snr_db: Any = None,
        doppler_hz: Any = None,
        delay_spread_ns: Any = None,
        mean_angles_deg: Any = None,
    ) -> None:
        if snr_db is not None:
            self.noise_std = backend.xp.exp(_per_sample(backend, "snr_db", snr_db, count, noun) * -_NEPERS_PER_DB)
            if channels and isinstance(channels[0], Recorded):
                self.noise_std *= channels[0].mean_power ** 0.5
        if mean_angles_deg is not None:
            self.mean_angles = _mean_angles(backend, channels, mean_angles_deg, count, noun)
        if doppler_hz is None and delay_spread_ns is None:
            return
        for channel in channels:
            if isinstance(channel, Drop):
                raise ValueError(f"each user of {channel} has its own Doppler and delay spread: give it a speed_mps")
            if isinstance(channel, Recorded) or channel.is_awgn:
                raise ValueError(f"{channel} has no Doppler or delay spread to set: leave both out")
            if delay_spread_ns is not None and channel.delay_spread_ns is None:
                raise ValueError(f"{channel} has fixed delays; delay_spread_ns is for TDL-A to E and CDL-A to E")
        self.doppler_hz = _per_sample(backend, "doppler_hz", doppler_hz, count, noun)
        self.delay_spread_ns = _per_sample(backend, "delay_spread_ns", delay_spread_ns, count, noun)

    @property
    def change_the_fading(self) -> bool:
        return any(t is not None and len(t) > 1 for t in (self.doppler_hz, self.delay_spread_ns, self.mean_angles))

    def give_to(self, batch: Batch, start: int) -> Batch:
        """For the batch that begins at sample `start`."""
        for name, table in vars(self).items():
            if table is not None:
                setattr(batch, name, table if len(table) == 1 else table[start : start + batch.count])
        return batch
