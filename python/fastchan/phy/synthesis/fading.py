"""Fading on any times and frequencies, for uses other than SRS."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan import _jobs as jobs
from fastchan._backend import Array, Backend, backend_for, on_host
from fastchan._checks import whole_number
from fastchan.phy.channels.channel import Channel
from fastchan.phy.channels.recorded import AnyChannel, Recorded
from fastchan.phy.srs.layout import MAX_SLOT
from fastchan.phy.synthesis.parameters import Channels, Parameters, antenna_count, by_channel, is_one_channel, mixture
from fastchan.phy.synthesis.paths import BLOCK, Batch, Paths, paths_for
from fastchan.phy.synthesis.streams import noise_names, philox_key
from fastchan.phy.synthesis.synthesizer import Synthesizer, allocate_output, cached

_TIMES_AT_ONCE, _LINK_TIMES_AT_ONCE = 4096, 2**19
_MOST_CACHED_WEIGHTS = 2**19
_NOUN = "realisation"


def checked_axis(name: str, values: ArrayLike) -> NDArray[np.float64]:
    axis, limit = np.atleast_1d(on_host(values)), {"times_s": 1e9, "frequencies_hz": 1e11}[name]
    if axis.ndim != 1 or axis.dtype.kind not in "iuf" or not 0 < len(axis) <= 2**28 or not abs(axis).max() <= limit:
        raise ValueError(f"{name} must be a non-empty list of finite numbers within ±{limit:g}, not {values!r}")
    return axis.astype(float)


def _synthesizer(backend: Backend, channel: AnyChannel, num_tx: int, num_rx: int, frequencies: bytes) -> Synthesizer:
    return Synthesizer(backend, cached(paths_for, backend, channel, num_tx, num_rx), np.frombuffer(frequencies))


def _listed_count(channel: Any, which: Any, values: Sequence[Any]) -> int:
    """How many realisations the arguments list."""
    if which is None and not is_one_channel(channel):
        return len(channel)
    lengths = [len(v) for v in (which, *values) if isinstance(v, list | tuple | range) or getattr(v, "shape", None)]
    return next((length for length in lengths if length != 1), 1)


class Request:
    """The arguments that the functions share, checked, and cut into pieces of bounded size."""

    def __init__(
        self,
        backend: Backend,
        channel: Any,
        times_s: ArrayLike,
        key: int,
        count: int | None,
        first: int,
        num_rx: int | None,
        num_tx: int | None,
        which: ArrayLike | None,
        **values: Any,
    ) -> None:
        self.backend, self.times_s, self.key = backend, checked_axis("times_s", times_s), key
        count = _listed_count(channel, which, list(values.values())) if count is None else count
        self.count = whole_number("num_realizations", count, 0)
        self.first = whole_number("first_realization", first, 0, MAX_SLOT)
        self.channels, self.chosen = mixture(channel, which, self.count, _NOUN, values["delay_spread_ns"] is not None)
        self.num_rx = antenna_count("num_rx", num_rx, self.channels, 1)
        self.num_tx = antenna_count("num_tx", num_tx, self.channels, 1)
        self.parameters = Parameters(backend, self.channels, self.count, _NOUN, **values)
        if isinstance(channel, Recorded):
            channel.check_one_realization(self.first + self.count)
            channel.check_covers(self.times_s.min(), self.times_s.max(), self.num_rx, self.num_tx)
        self.shape = self.count, self.num_rx, self.num_tx, len(self.times_s)
        self.paths: list[Paths] = [cached(paths_for, backend, c, self.num_tx, self.num_rx) for c in self.channels]
        self._most_taps = max((paths.num_taps for paths in self.paths), default=0)

    def mean_power(self) -> Array:
        """Each realisation's [realisation], over its antennas and its fading."""
        powers = np.array([channel.mean_power for channel in self.channels])
        return self.backend.xp.asarray(powers[np.zeros(self.count, int) if self.chosen is None else self.chosen])

    def set_true_snr(self, snr_db: Array) -> None:
        """Noise that lies `snr_db` [realisation] under the mean power."""
        self.parameters.noise_std = np.sqrt(self.mean_power()) * 10 ** (snr_db / -20)

    def _pieces(self, outs: list[Array]) -> Iterator[tuple[int, Batch, int, list[Array]]]:
        """Each channel's index, its batch, the batch's first time, and the C-ordered parts of `outs` to fill."""
        backend, length = self.backend, min(_TIMES_AT_ONCE, _LINK_TIMES_AT_ONCE // (self.num_tx * self.num_rx))
        for start in range(0, len(self.times_s), length):
            times = backend.xp.asarray(self.times_s[None, start : start + length])
            step = min((paths.rows_at_once(backend, times.size) for paths in self.paths), default=1)
            for row in range(0, self.count, step):
                batch = Batch(self.key, self.first + row, min(step, self.count - row), times)
                parts = places = [out[row : row + step, :, :, start : start + length] for out in outs]
                if not places[0].flags.c_contiguous:
                    parts = [backend.xp.empty(place.shape, np.complex64) for place in places]
                for index, own in by_channel(backend, self.parameters.give_to(batch, row), self.chosen, row):
                    yield index, own, start, parts
                for place, part in zip(places, parts, strict=True):
                    if part is not place:
                        place[...] = part

    def gains(self) -> Array:
        backend, width = self.backend, self._most_taps
        out = allocate_output(backend, (*self.shape, width))
        for index, batch, _, (part,) in self._pieces([out]):
            gains = self.paths[index].gains(backend, batch)
            backend.run(jobs.CopyGains(draws=batch.draws, gains=gains, width=width, out=part.view(np.float32)))
        return out

    def delays_s(self) -> Array:
        xp, width = self.backend.xp, self._most_taps
        table, spreads_ns = np.zeros((len(self.paths), width)), self.parameters.delay_spread_ns
        for row, paths, channel in zip(table, self.paths, self.channels, strict=True):
            row[: paths.num_taps] = paths.delays_s / (1 if spreads_ns is None else vars(channel)["delay_spread_ns"])
        delays = xp.asarray(table)[xp.zeros(self.count, int) if self.chosen is None else xp.asarray(self.chosen)]
        return delays if spreads_ns is None else delays * spreads_ns[:, None]

    def responses(self, frequencies_hz: ArrayLike, also_clean: bool = False) -> list[Array]:
        """The response with the request's noise, and then without if `also_clean`."""
        backend, frequencies = self.backend, checked_axis("frequencies_hz", frequencies_hz)
        outs = [allocate_output(backend, (*self.shape, len(frequencies))) for _ in range(1 + also_clean)]
        synthesizers = [
            cached(_synthesizer, backend, channel, self.num_tx, self.num_rx, frequencies.tobytes())
            if isinstance(channel, Channel) and paths.num_taps * len(frequencies) <= _MOST_CACHED_WEIGHTS
            else Synthesizer(backend, paths, frequencies)
            for channel, paths in zip(self.channels, self.paths, strict=True)
        ]
        if is_noisy := self.parameters.noise_std is not None:
            halves = np.zeros((2, len(frequencies) + -len(frequencies) % BLOCK), np.uint32)
            halves[:, : len(frequencies)] = noise_names(frequencies).view(np.uint32).reshape(-1, 2).T
            time_names, frequency_names = backend.xp.asarray(noise_names(self.times_s)), backend.xp.asarray(halves)
        for index, batch, start, parts in self._pieces(outs):
            gains = self.paths[index].gains(backend, batch)
            if is_noisy:
                batch.time_names, batch.frequency_names = time_names[start : start + gains.num_times], frequency_names
            synthesizers[index].respond(backend, batch, parts[0], gains)
            if also_clean:
                synthesizers[index].respond(backend, replace(batch, noise_std=None), parts[1], gains)
        return outs


def tap_gains(
    channel: Channels,
    times_s: ArrayLike,
    *,
    seed: int,
    num_realizations: int | None = None,
    num_rx: int | None = None,
    num_tx: int | None = None,
    doppler_hz: ArrayLike | None = None,
    delay_spread_ns: ArrayLike | None = None,
    which: ArrayLike | None = None,
    return_delays: bool = False,
    first_realization: int = 0,
    stream: int | str = 0,
    device: str | None = None,
) -> Any:
    """The gains of a channel's taps over time.

    Each realisation is a fixed function of time, so calls with different times join up. Realisation 0 is the trajectory
    of `sound(..., continuous=True)` with the same seed.

    Args:
        channel: A channel or its name; or a list, with one a realisation or with `which`. Shorter profiles are padded
            with zeros.
        times_s: Times [time], in seconds.
        seed: The same seed gives the same draws.
        num_realizations: By default as many as the other arguments list, or one.
        num_rx: Receive antennas; by default those of the channel's array, or 1.
        num_tx: Transmit antennas; by default those of the channel's array, or 1.
        doppler_hz: Replaces the channel's: one number, or [realisation].
        delay_spread_ns: The same. It moves only the delays.
        which: Each realisation's index [realisation] in a list of channels.
        return_delays: Whether to return the delays too.
        first_realization: The number of the first, so that calls can continue one another.
        stream: A number or a name; each has draws of its own.
        device: "cpu" (the default), or "cuda" or "cuda:N" for a CuPy result.

    Returns:
        Complex64 [realisation, rx, tx, time, tap]; with `return_delays`, also the delays [realisation, tap] in seconds.

    Raises:
        ValueError: The lists' lengths differ, or the result would pass 8 GiB.

    Examples:
        >>> phy.tap_gains("EPA5", np.arange(10) * 1e-3, seed=7, num_rx=2).shape
        (1, 2, 1, 10, 7)
    """
    sizes, values = (num_realizations, first_realization, num_rx, num_tx), (doppler_hz, delay_spread_ns)
    with backend_for(times_s, *values, device=device, result_on_device=True) as backend:
        key = philox_key(seed, stream)
        request = Request(
            backend, channel, times_s, key, *sizes, which, doppler_hz=values[0], delay_spread_ns=values[1]
        )
        gains = backend.give(request.gains())
        return (gains, backend.give(request.delays_s())) if return_delays else gains


def frequency_response(
    channel: Channels,
    times_s: ArrayLike,
    frequencies_hz: ArrayLike,
    *,
    seed: int,
    num_realizations: int | None = None,
    num_rx: int | None = None,
    num_tx: int | None = None,
    snr_db: ArrayLike | None = None,
    doppler_hz: ArrayLike | None = None,
    delay_spread_ns: ArrayLike | None = None,
    which: ArrayLike | None = None,
    first_realization: int = 0,
    stream: int | str = 0,
    device: str | None = None,
) -> Array:
    """The response of the channel that `tap_gains` gives, over time and frequency.

    Args:
        channel: A channel or its name; or a list, with one a realisation or with `which`.
        times_s: Times [time], in seconds.
        frequencies_hz: Offsets [frequency] from the carrier.
        seed: The same seed gives the same draws.
        num_realizations: By default as many as the other arguments list, or one.
        num_rx: Receive antennas; by default those of the channel's array, or 1.
        num_tx: Transmit antennas; by default those of the channel's array, or 1.
        snr_db: Adds white noise to each element: one number, or [realisation]. It is against a power of 1, so the gain
            of a CDL's antennas, `channel.mean_power`, comes on top. The noise is fixed by the element's time and
            frequency, so calls that share those out join up.
        doppler_hz: Replaces the channel's: one number, or [realisation].
        delay_spread_ns: The same.
        which: Each realisation's index [realisation] in a list of channels.
        first_realization: The number of the first, so that calls can continue one another.
        stream: A number or a name; each has draws of its own.
        device: "cpu" (the default), or "cuda" or "cuda:N" for a CuPy result.

    Returns:
        Complex64 [realisation, rx, tx, time, frequency].

    Raises:
        ValueError: The lists' lengths differ, or the result would pass 8 GiB.
    """
    sizes = num_realizations, first_realization, num_rx, num_tx
    values: dict[str, Any] = {"snr_db": snr_db, "doppler_hz": doppler_hz, "delay_spread_ns": delay_spread_ns}
    with backend_for(times_s, frequencies_hz, *values.values(), device=device, result_on_device=True) as backend:
        request = Request(backend, channel, times_s, philox_key(seed, stream), *sizes, which, **values)
        return backend.give(request.responses(frequencies_hz)[0])
