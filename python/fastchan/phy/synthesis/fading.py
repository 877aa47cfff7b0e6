"""Fading on any times and frequencies, for uses other than SRS."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._arrays import Vector
from fastchan._backend import HOST, Array, Backend, backend_for, on_host
from fastchan._checks import whole_number
from fastchan.phy.channels.channel import Channel
from fastchan.phy.channels.drop import Drop
from fastchan.phy.channels.recorded import Recorded
from fastchan.phy.srs.layout import MAX_SLOT
from fastchan.phy.synthesis.mixtures import Channels, Mixture, Source, is_one_channel
from fastchan.phy.synthesis.parameters import Parameters, angle_arrays, antenna_count
from fastchan.phy.synthesis.paths import Batch, Paths
from fastchan.phy.synthesis.streams import noise_names, philox_key
from fastchan.phy.synthesis.synthesizer import Synthesizer, allocate_output, cached, paths_for

_MOST_CACHED_WEIGHTS = 2**19
_NOUN = "realisation"


def checked_axis(name: str, values: ArrayLike) -> NDArray[np.float64]:
    axis, limit = np.atleast_1d(on_host(values)), {"times_s": 1e9, "frequencies_hz": 1e11}[name]
    if axis.ndim != 1 or axis.dtype.kind not in "iuf" or not 0 < len(axis) <= 2**28 or not abs(axis).max() <= limit:
        raise ValueError(f"{name} must be a non-empty list of finite numbers within ±{limit:g}, not {values!r}")
    return axis.astype(float)


def _synthesizer(backend: Backend, channel: Source, num_tx: int, num_rx: int, frequencies: bytes) -> Synthesizer:
    return Synthesizer(backend, cached(paths_for, backend, channel, num_tx, num_rx), np.frombuffer(frequencies))


def _listed_count(channel: Any, which: Any, values: Sequence[Any]) -> int:
    """How many realisations the arguments list."""
    if which is None and not is_one_channel(channel):
        return len(channel)
    values = [own for v in values for own in angle_arrays(v) or [v]]
    lengths = [len(v) for v in (which, *values) if isinstance(v, list | tuple | range) or getattr(v, "shape", None)]
    return next((length for length in lengths if length != 1), (isinstance(channel, Drop) and channel.num_users) or 1)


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
        self.mixture = Mixture(channel, which, self.count, _NOUN, values.get("delay_spread_ns") is not None)
        self.channels, self.span_s = self.mixture.channels, (float(self.times_s.min()), float(self.times_s.max()))
        self.num_rx = antenna_count("num_rx", num_rx, self.channels, 1)
        self.num_tx = antenna_count("num_tx", num_tx, self.channels, 1)
        self.parameters = Parameters(backend, self.channels, self.count, _NOUN, **values)
        if isinstance(channel, Recorded):
            channel.check_one_realization(self.first + self.count)
            channel.check_covers(*self.span_s, self.num_rx, self.num_tx)
        self.shape = self.count, self.num_rx, self.num_tx, len(self.times_s)
        self.paths = [cached(paths_for, backend, s, self.num_tx, self.num_rx) for s in self.mixture.sources]

    @property
    def width(self) -> int:
        return max((paths.width(self.span_s) for paths in self.paths), default=0)

    def _shares(self, times_s: Vector, row: int, count: int) -> Iterator[tuple[int, Batch]]:
        """Each source's place, and its batch among those rows."""
        batch = Batch(self.key, self.first + row, min(count, self.count - row), self.backend.xp.asarray(times_s[None]))
        return self.mixture.shares(self.backend, self.parameters.give_to(batch, row), row)

    def _rows(self, out: Array) -> Iterator[tuple[Paths, Batch, Array, Any]]:
        """For what needs only the first time: paths and their batch, a part of `out`, and the batch's rows of that."""
        step = min((paths.rows_at_once(self.backend, 1) for paths in self.paths), default=1)
        for row in range(0, self.count, step):
            for source, batch in self._shares(self.times_s[:1], row, step):
                yield self.paths[source], batch, out[row : row + step], np.s_[:] if batch.rows is None else batch.rows

    def _pieces(self) -> Iterator[tuple[int, Batch, slice]]:
        """Each source's place, its batch, and the rows of the output that this is among."""
        backend, times_s = self.backend, self.times_s
        step_s = float(abs(times_s[1:] - times_s[:-1]).sum()) / len(times_s)
        length = min((paths.times_at_once(step_s) for paths in self.paths), default=len(times_s))
        for start in range(0, len(times_s), length):
            times = times_s[start : start + length]
            step = min((paths.rows_at_once(backend, len(times), step_s) for paths in self.paths), default=1)
            for row in range(0, self.count, step):
                for source, batch in self._shares(times, row, step):
                    batch.first_time = start
                    yield source, batch, np.s_[row : row + step]

    def mean_power(self) -> Array:
        """Each realisation's [realisation], over its antennas and its fading."""
        for paths, batch, part, rows in self._rows(out := self.backend.xp.empty(self.count)):
            part[rows] = paths.mean_power(self.backend, batch)
        return out

    def set_true_snr(self, snr_db: Array) -> None:
        """Noise that lies `snr_db` [realisation] under the mean power."""
        self.parameters.noise_std = np.sqrt(self.mean_power()) * 10 ** (snr_db / -20)

    def gains(self) -> Array:
        out = allocate_output(self.backend, (*self.shape, self.width))
        for source, batch, rows in self._pieces():
            self.paths[source].write_taps(self.backend, batch, self.span_s, out[rows])
        return out

    def delays_s(self) -> Array:
        for paths, batch, part, rows in self._rows(out := self.backend.xp.zeros((self.count, self.width))):
            part[rows, : paths.width(self.span_s)] = paths.tap_delays_s(self.backend, batch, self.span_s)
        return out

    def responses(self, frequencies_hz: ArrayLike, also_clean: bool = False) -> list[Array]:
        """The response with the request's noise, and then without if `also_clean`."""
        backend, frequencies = self.backend, checked_axis("frequencies_hz", frequencies_hz)
        outs = [allocate_output(backend, (*self.shape, len(frequencies))) for _ in range(1 + also_clean)]
        synthesizers = [
            cached(_synthesizer, backend, channel, self.num_tx, self.num_rx, frequencies.tobytes())
            if isinstance(channel, Channel) and paths.num_taps * len(frequencies) <= _MOST_CACHED_WEIGHTS
            else Synthesizer(backend, paths, frequencies)
            for channel, paths in zip(self.mixture.sources, self.paths, strict=True)
        ]
        if is_noisy := self.parameters.noise_std is not None and bool(synthesizers):
            names = synthesizers[0].in_order(noise_names(frequencies))
            halves = np.ascontiguousarray(names.view(np.uint32).reshape(-1, 2).T)
            time_names, frequency_names = backend.xp.asarray(noise_names(self.times_s)), backend.xp.asarray(halves)
        for index, batch, rows in self._pieces():
            gains = synthesizers[index].gains(backend, batch)
            if is_noisy:
                batch.time_names = time_names[batch.first_time : batch.first_time + gains.num_times]
                batch.frequency_names = frequency_names
            synthesizers[index].respond(backend, batch, outs[0][rows], gains)
            if also_clean:
                synthesizers[index].respond(backend, replace(batch, noise_std=None), outs[1][rows], gains)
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
    mean_angles_deg: Mapping[str, ArrayLike] | None = None,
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
        channel: A channel, a drop or a name; or a list, with one a realisation or with `which`. Shorter profiles are
            padded with zeros. A drop's user meets new taps every 2 m, and they come side by side.
        times_s: Times [time], in seconds.
        seed: The same seed gives the same draws.
        num_realizations: By default as many as the other arguments list, or one.
        num_rx: Receive antennas; by default those of the channel's array, or 1.
        num_tx: Transmit antennas; by default those of the channel's array, or 1.
        doppler_hz: Replaces the channel's: one number, or [realisation].
        delay_spread_ns: The same. It moves only the delays.
        mean_angles_deg: Replaces a CDL's, as in {"aoa": [realisation], "zod": 95}.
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
    sizes = num_realizations, first_realization, num_rx, num_tx
    values: dict[str, Any] = {"doppler_hz": doppler_hz, "delay_spread_ns": delay_spread_ns}
    placed = times_s, *values.values(), *angle_arrays(mean_angles_deg)
    with backend_for(*placed, device=device, result_on_device=True) as backend:
        key = philox_key(seed, stream)
        request = Request(backend, channel, times_s, key, *sizes, which, mean_angles_deg=mean_angles_deg, **values)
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
    mean_angles_deg: Mapping[str, ArrayLike] | None = None,
    which: ArrayLike | None = None,
    first_realization: int = 0,
    stream: int | str = 0,
    device: str | None = None,
) -> Array:
    """The response of the channel that `tap_gains` gives, over time and frequency.

    Args:
        channel: A channel, a drop or a name; or a list, with one a realisation or with `which`.
        times_s: Times [time], in seconds.
        frequencies_hz: Offsets [frequency] from the carrier.
        seed: The same seed gives the same draws.
        num_realizations: By default as many as the other arguments list, or one.
        num_rx: Receive antennas; by default those of the channel's array, or 1.
        num_tx: Transmit antennas; by default those of the channel's array, or 1.
        snr_db: Adds white noise to each element: one number, or [realisation]. It is against a power of 1, so
            `phy.mean_power` comes on top. The noise is fixed by the element's time and frequency, so calls that share
            those out join up.
        doppler_hz: Replaces the channel's: one number, or [realisation].
        delay_spread_ns: The same.
        mean_angles_deg: Replaces a CDL's, as in {"aoa": [realisation], "zod": 95}.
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
    placed = times_s, frequencies_hz, *values.values(), *angle_arrays(mean_angles_deg)
    with backend_for(*placed, device=device, result_on_device=True) as backend:
        key = philox_key(seed, stream)
        request = Request(backend, channel, times_s, key, *sizes, which, mean_angles_deg=mean_angles_deg, **values)
        return backend.give(request.responses(frequencies_hz)[0])


def mean_power(
    channel: Channels,
    *,
    seed: int,
    time_s: float = 0,
    num_realizations: int | None = None,
    mean_angles_deg: Mapping[str, ArrayLike] | None = None,
    which: ArrayLike | None = None,
    first_realization: int = 0,
    stream: int | str = 0,
) -> Vector:
    """Each realisation's power, as the mean over its antennas and its fading.

    It is 1, but for the antennas' patterns and polarisations, and the losses of a drop with `path_loss`.

    Args:
        channel: A channel, a drop or a name; or a list, with one a realisation or with `which`.
        seed: That of the channels.
        time_s: Says where a drop's users are.
        num_realizations: By default as many as the other arguments list, or one.
        mean_angles_deg: Replaces a CDL's, as in `frequency_response`.
        which: Each realisation's index [realisation] in a list of channels.
        first_realization: The number of the first.
        stream: That of the channels.

    Returns:
        Linear powers [realisation].

    Raises:
        ValueError: The lists' lengths differ.
    """
    sizes, key = (num_realizations, first_realization, None, None), philox_key(seed, stream)
    return Request(HOST, channel, [time_s], key, *sizes, which, mean_angles_deg=mean_angles_deg).mean_power()
