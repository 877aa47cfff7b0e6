"""A channel model with Sionna's interface. Sionna itself is not imported."""

import sys
import uuid
import weakref
from dataclasses import replace
from typing import Any

import numpy as np

from fastchan._backend import backend_for
from fastchan._checks import one_of, positive, whole_number
from fastchan._torch import torch, torch_device
from fastchan.phy.channels.drop import Drop
from fastchan.phy.channels.kinds import as_drop, is_drop
from fastchan.phy.srs.layout import MAX_SLOT
from fastchan.phy.synthesis.batches import torch_backend
from fastchan.phy.synthesis.mixtures import Channels
from fastchan.phy.synthesis.ranges import MAX_BATCH, Range, Ranges
from fastchan.phy.synthesis.synthesizer import check_output

_DTYPES = {"single": torch.float32, "double": torch.float64}
# A compiled graph holds only tensors and constants, so it finds its model by name.
_models: weakref.WeakValueDictionary[str, "SionnaModel"] = weakref.WeakValueDictionary()


class SionnaModel:
    """A stand-in for Sionna's TDL, CDL or UMa, in `OFDMChannel`, `TimeChannel` and whatever takes a `ChannelModel`.

    Each call gives the next realisations, under `torch.compile` too. Models that differ in `seed`, `stream`, channels,
    antennas or any range share no draws.

    Attributes:
        stream: The stream on which `phy.tap_gains` gives the same realisations.
        channel: The channel to give it, or `phy.users`. A drop's users of one example have been put in one world.

    Args:
        channel: A channel, a drop or a name; or a list whose entries take turns. A lone drop without a `cell` gives
            each user's links to all its cells.
        seed: The same seed gives the same draws.
        num_rx: Receive antennas; by default those of the channel's array, or 1.
        num_tx: Transmit antennas; by default those of the channel's array, or 1.
        num_users: Users in an example; by default a drop's given positions, or 1. They transmit in the uplink, and
            receive in the downlink.
        doppler_hz: One number, or (lowest, highest) to draw uniformly for each realisation; None keeps the channel's
            own.
        delay_spread_ns: The same.
        stream: A number or a name; each has draws of its own.
        precision: "single" or "double", which only widens the type. By default that of `sionna.phy.config` if Sionna
            has been imported, or else "single".
        device: "cpu", "cuda" or "cuda:N". By default Sionna's likewise, or else "cpu".
    """

    def __init__(
        self,
        channel: Channels,
        *,
        seed: int,
        num_rx: int | None = None,
        num_tx: int | None = None,
        num_users: int | None = None,
        doppler_hz: Range | None = None,
        delay_spread_ns: Range | None = None,
        stream: int | str = 0,
        precision: str | None = None,
        device: str | None = None,
    ) -> None:
        usual_users = (isinstance(channel, Drop) and channel.num_users) or 1
        self.num_users = whole_number("num_users", usual_users if num_users is None else num_users, 1)
        self._views: list[Any] = [None]  # what each of the base stations sees; None for the channel itself
        if is_drop(channel):
            channel = drop = as_drop(channel)
            if drop.users_per_world is None and drop.num_users is None:
                channel = drop = replace(drop, users_per_world=self.num_users)
            if (in_world := drop.users_per_world or drop.num_users or 1) % self.num_users:
                raise ValueError(f"num_users must divide the {in_world} users of a world, or an example would span two")
            if drop.cell is None:
                self._views = [drop.to_cell(cell) for cell in range(drop.num_cells)]
        self._ranges = Ranges(
            channel, seed, stream, num_rx, num_tx, doppler_hz=doppler_hz, delay_spread_ns=delay_spread_ns
        )
        config = getattr(sys.modules.get("sionna.phy"), "config", None)
        self.channel, self.stream = self._ranges.channel, self._ranges.stream
        self.precision = one_of("precision", precision or getattr(config, "precision", "single"), _DTYPES)
        self.device = torch_device(device or getattr(config, "device", None))
        # A tensor, so that a compiled graph neither holds it as a constant nor merges two calls.
        with torch.inference_mode(False):
            self._next = torch.zeros((), dtype=torch.int64, device="cpu")
        directions = {getattr(c, "direction", "uplink") for c in self._ranges.channels}
        if self.num_users > 1 and len(directions) > 1:
            raise ValueError("with several users, the channels must be all uplink or all downlink")
        self._is_downlink = "downlink" in directions
        self._register()

    def _register(self) -> None:
        self._name = uuid.uuid4().hex
        _models[self._name] = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _next=state["_next"].clone())
        self._register()

    @property
    def next_realization(self) -> int:
        """The number of the next realisation; set it to go back or skip."""
        return int(self._next)

    @next_realization.setter
    def next_realization(self, number: int) -> None:
        self._next.fill_(whole_number("next_realization", number, 0, MAX_SLOT))

    def __call__(
        self, batch_size: int | None, num_time_steps: int, sampling_frequency: float
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Gains [batch, receiver, its antenna, transmitter, its antenna, path, time], and delays in seconds
        [batch, receiver, transmitter, path]. The time steps start at 0 and come at `sampling_frequency`, in Hz."""
        # An operator costs an eager call more than a small draw does.
        draw = torch.ops.fastchan.next_paths if torch.compiler.is_compiling() else _next_paths
        size = 1 if batch_size is None else batch_size
        pairs, delays = draw(self._name, self._next, size, num_time_steps, float(sampling_frequency))
        parts = torch.view_as_complex(pairs), delays
        gains, delays = (part.unflatten(1, (-1, self.num_users)).transpose(0, 1) for part in parts)
        if self._is_downlink:
            gains, delays = gains.transpose(1, 2), delays.transpose(1, 2)
        return gains.permute(0, 1, 3, 2, 4, 6, 5), delays


def _next_paths(
    name: str, first: torch.Tensor, size: int, steps: int, rate_hz: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Gains [cell, realisation, rx, tx, time, path, 2] and delays [cell, realisation, path].

    They start at `first`, which is moved on. The gains are real pairs, since Inductor fails on an operator that
    changes an input and returns complex numbers.
    """
    model = _models[name]
    count = whole_number("batch_size", size, 1, MAX_BATCH // model.num_users) * model.num_users
    steps = whole_number("num_time_steps", steps, 1, 2**28)
    check_output((len(model._views), count, *model._ranges.antennas, steps))
    times_s = np.arange(steps) / positive("sampling_frequency", rate_hz)
    with torch_backend(model.device) as backend:
        requests = [model._ranges.request(backend, times_s, int(first), count, view)[0] for view in model._views]
        check_output((len(requests), *requests[0].shape, requests[0].width))
        parts = [request.gains() for request in requests], [request.delays_s() for request in requests]
        gains, delays = (torch.as_tensor(backend.give(np.stack(p) if len(p) > 1 else p[0][None])) for p in parts)
    first += count
    return torch.view_as_real(gains).to(_DTYPES[model.precision]), delays.to(_DTYPES[model.precision])


@torch.library.custom_op("fastchan::next_paths", _next_paths, mutates_args=["first"]).register_fake
def _shapes(name: str, first: torch.Tensor, size: int, steps: int, rate_hz: float) -> tuple[torch.Tensor, torch.Tensor]:
    model = _models[name]
    with backend_for() as backend:
        # Only a drop's paths depend on the times, so only there does the graph.
        last_s = (int(steps) - 1) / float(rate_hz) if any(map(is_drop, model._ranges.channels)) else 0
        paths = model._ranges.request(backend, [0, last_s], 0, 1)[0].width
    rows = len(model._views), size * model.num_users
    delays = torch.empty((*rows, paths), dtype=_DTYPES[model.precision], device=model.device)
    return delays.new_empty((*rows, *model._ranges.antennas, steps, paths, 2)), delays
