"""Channels whose parameters are drawn from ranges, anew for each realisation."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastchan._backend import Array, Backend, backend_for
from fastchan._checks import number, whole_number
from fastchan.phy.channels.drop import Drop
from fastchan.phy.channels.kinds import what_is_drawn
from fastchan.phy.channels.recorded import Recorded
from fastchan.phy.synthesis.fading import Request
from fastchan.phy.synthesis.impairments import uniform_table
from fastchan.phy.synthesis.mixtures import is_one_channel
from fastchan.phy.synthesis.parameters import LIMITS
from fastchan.phy.synthesis.streams import fingerprint, philox_key

MAX_BATCH = 2**24
Range = float | tuple[float, float]


def checked_range(name: str, given: Any, low: float, high: float) -> tuple[float, float]:
    """One number, or (lowest, highest)."""
    given = given.tolist() if isinstance(given, np.ndarray) else given
    ends = list(given) if isinstance(given, tuple | list) else [given, given]
    if len(ends) != 2:
        raise ValueError(f"{name} must be one number or (lowest, highest), not {given!r}")
    lowest = number(name, ends[0], low, high)
    return lowest, number(f"the top of {name}", ends[1], lowest, high)


class Ranges:
    """Channels that take turns, and parameters that are uniform within their ranges and fixed by the realisation.

    All of that is in the name of `stream`, since any two channels would otherwise be made from the same draws.
    """

    def __init__(
        self, channel: Any, seed: int, stream: int | str, num_rx: int | None, num_tx: int | None, **ranges: Range | None
    ) -> None:
        self.channel = channel if is_one_channel(channel) else list(channel)
        if self.channel == []:
            raise ValueError("give at least one channel")
        stream = str(stream) if isinstance(stream, str) else whole_number("stream", stream, 0)  # not NumPy's repr
        self._ranges = {
            name: checked_range(name, given, *LIMITS[name]) for name, given in ranges.items() if given is not None
        }
        self._antennas, self._keys = (num_rx, num_tx), (0, 0)
        with backend_for() as backend:  # checks the rest
            request = self.request(backend, [0], 0, 1)[0]
        self.channels, self.antennas = request.channels, (request.num_rx, request.num_tx)
        turns = 1 if is_one_channel(self.channel) else len(self.channel)
        for drop in self.channels:
            if isinstance(drop, Drop) and math.gcd(turns, drop.num_users or 1) > 1:
                raise ValueError(
                    f"as one of {turns} channels that take turns, {drop} would meet only some of its {drop.num_users} "
                    "positions: give it a set of its own, or add a position so that the two numbers share no factor"
                )
        channels = [c.name if isinstance(c, Recorded) else what_is_drawn(c) for c in self.channels]
        self.stream = f"{stream!r}/{fingerprint([channels, self.antennas, self._ranges])}"
        self._keys = philox_key(seed, self.stream), philox_key(seed, f"parameters/{self.stream}")

    def request(
        self, backend: Backend, times_s: ArrayLike, first: int, count: int, channel: Any = None
    ) -> tuple[Request, dict[str, Array]]:
        """Those realisations, of another `channel` if it is given, and their parameters [realisation] on the device."""
        values: dict[str, Any] = dict.fromkeys(LIMITS)
        shares = uniform_table(backend, self._keys[1], first, count, [0.5] * len(LIMITS)) + 0.5
        for column, name in enumerate(LIMITS):
            if name in self._ranges:
                low, high = self._ranges[name]
                values[name] = (low + (high - low) * shares[:, column]).clip(low, high)
        which = None if is_one_channel(self.channel) else (first + np.arange(count)) % len(self.channel)
        drawn, snr_db = {name: values[name] for name in self._ranges}, values.pop("snr_db")
        channel = channel or self.channel
        request = Request(backend, channel, times_s, self._keys[0], count, first, *self._antennas, which, **values)
        if snr_db is not None:
            request.set_true_snr(snr_db)
        return request, drawn if which is None else drawn | {"channel": backend.xp.asarray(which)}
