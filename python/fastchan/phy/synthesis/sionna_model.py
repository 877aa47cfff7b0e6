"""A channel model with Sionna's interface. Sionna itself is not imported."""

import numpy as np

from fastchan._checks import one_of, positive, whole_number
from fastchan._torch import torch, torch_device
from fastchan.phy.synthesis.batches import torch_backend
from fastchan.phy.synthesis.parameters import Channels
from fastchan.phy.synthesis.ranges import MAX_BATCH, Range, Ranges
from fastchan.phy.synthesis.synthesizer import check_output

_DTYPES = {"single": (torch.complex64, torch.float32), "double": (torch.complex128, torch.float64)}


class SionnaModel:
    """A stand-in for Sionna's TDL or CDL, in `OFDMChannel`, `TimeChannel` and whatever takes a `ChannelModel`.

    Each call gives the next realisations of `phy.tap_gains`; set `next_realization` to go back or skip.

    Args:
        channel: A channel or its name, or a list whose entries take turns.
        seed: The same seed gives the same draws.
        num_rx: Receive antennas; by default those of the channel's array, or 1.
        num_tx: Transmit antennas; by default those of the channel's array, or 1.
        num_users: Users that each fade on their own. They transmit in the uplink, and receive in the downlink.
        doppler_hz: One number, or (lowest, highest) to draw uniformly for each realisation; None keeps the channel's
            own.
        delay_spread_ns: The same.
        stream: A number or a name; each has draws of its own.
        precision: Sionna's, "single" or "double"; "double" only widens the type.
        device: Sionna's: "cpu" (the default), "cuda" or "cuda:N".
    """

    def __init__(
        self,
        channel: Channels,
        *,
        seed: int,
        num_rx: int | None = None,
        num_tx: int | None = None,
        num_users: int = 1,
        doppler_hz: Range | None = None,
        delay_spread_ns: Range | None = None,
        stream: int | str = 0,
        precision: str = "single",
        device: str | None = None,
    ) -> None:
        self._ranges = Ranges(
            channel, seed, stream, num_rx, num_tx, doppler_hz=doppler_hz, delay_spread_ns=delay_spread_ns
        )
        self.num_users, self.precision = (
            whole_number("num_users", num_users, 1),
            one_of("precision", precision, _DTYPES),
        )
        self.device, self.next_realization = torch_device(device), 0
        directions = {getattr(c, "direction", "uplink") for c in self._ranges.channels}
        if self.num_users > 1 and len(directions) > 1:
            raise ValueError("with several users, the channels must be all uplink or all downlink")
        self._is_downlink = "downlink" in directions

    def __call__(
        self, batch_size: int | None, num_time_steps: int, sampling_frequency: float
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Gains [batch, receiver, its antenna, transmitter, its antenna, path, time], and delays in seconds
        [batch, receiver, transmitter, path]. The time steps start at 0 and come at `sampling_frequency`, in Hz."""
        size = whole_number("batch_size", 1 if batch_size is None else batch_size, 1, MAX_BATCH // self.num_users)
        count, steps = size * self.num_users, whole_number("num_time_steps", num_time_steps, 1, 2**28)
        check_output((count, *self._ranges.antennas, steps))
        times_s = np.arange(steps) / positive("sampling_frequency", float(sampling_frequency))
        with torch_backend(self.device) as backend:
            request = self._ranges.request(backend, times_s, self.next_realization, count)[0]
            gains, delays = (
                torch.as_tensor(backend.give(part)).to(dtype).unflatten(0, (size, 1, self.num_users))
                for part, dtype in zip((request.gains(), request.delays_s()), _DTYPES[self.precision], strict=True)
            )
        self.next_realization += count
        if self._is_downlink:
            gains, delays = gains.transpose(1, 2), delays.transpose(1, 2)
        return gains.permute(0, 1, 3, 2, 4, 6, 5), delays
