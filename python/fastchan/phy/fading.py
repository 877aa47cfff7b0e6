"""Fading on any times and frequencies, for uses other than SRS."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._backend import Array, Backend, backend_for, on_host
from fastchan._checks import whole_number
from fastchan.phy.recorded import AnyChannel, Recorded, as_any_channel
from fastchan.phy.srs import MAX_SLOT
from fastchan.phy.streams import philox_key
from fastchan.phy.synthesis import MAX_ANTENNAS, Batch, Synthesizer, allocate_output, synthesizer_for

_TIMES_AT_ONCE = 4096


def _axis(name: str, values: ArrayLike, limit: float) -> NDArray[np.float64]:
    axis = np.atleast_1d(on_host(values))
    if axis.ndim != 1 or axis.dtype.kind not in "iuf" or not 0 < len(axis) <= 2**28 or not (abs(axis) <= limit).all():
        raise ValueError(f"{name} must be a non-empty list of finite numbers within ±{limit:g}, not {values!r}")
    return axis.astype(float)


class _Request:
    """The arguments that both functions share, checked, and cut into pieces of bounded size."""

    def __init__(
        self, channel: Any, times_s: ArrayLike, count: int, first: int, num_tx: int, num_rx: int, key: int
    ) -> None:
        self.times_s, self.key = _axis("times_s", times_s, 1e9), key
        self.count = whole_number("num_realizations", count, 0)
        self.first = whole_number("first_realization", first, 0, MAX_SLOT)
        self.antennas = (
            whole_number("num_tx", num_tx, 1, MAX_ANTENNAS),
            whole_number("num_rx", num_rx, 1, MAX_ANTENNAS),
        )
        self.channel = as_any_channel(channel)
        if isinstance(self.channel, Recorded) and self.first + self.count > 1:
            raise ValueError(f"{channel} is one realisation: leave num_realizations and first_realization out")
        self.shape = self.count, num_rx, num_tx, len(self.times_s)

    def pieces(self, backend: Backend, synthesizer: Synthesizer) -> Iterator[tuple[Any, Batch]]:
        for start in range(0, len(self.times_s), _TIMES_AT_ONCE):
            times = backend.array(self.times_s[None, start : start + _TIMES_AT_ONCE])
            step = synthesizer.rows_at_once(backend, times.size)
            for row in range(0, self.count, step):
                batch = Batch(self.key, self.first + row, min(step, self.count - row), times)
                yield np.s_[row : row + step, :, :, start : start + times.size], batch


def tap_gains(
    channel: AnyChannel | str,
    times_s: ArrayLike,
    *,
    seed: int,
    num_realizations: int = 1,
    num_rx: int = 1,
    num_tx: int = 1,
    first_realization: int = 0,
    stream: int | str = 0,
    device: str | None = None,
) -> Array:
    """Complex64 gains [realisation, rx, tx, time, tap] of the taps at `channel.taps.delays_ns`.

    Each realisation is a fixed function of time, so calls with different times join up. Realisation 0
    is the trajectory of `sound(..., continuous=True)` with the same seed.
    """
    request = _Request(channel, times_s, num_realizations, first_realization, num_tx, num_rx, philox_key(seed, stream))
    with backend_for(times_s, device=device, result_on_device=True) as backend:
        synthesizer = synthesizer_for(backend, request.channel, *request.antennas, np.zeros(1))
        out = allocate_output(backend, (*request.shape, synthesizer.num_taps))
        for place, batch in request.pieces(backend, synthesizer):
            gains = synthesizer.gains(backend, batch).view(np.complex64)
            out[place] = gains[..., : synthesizer.num_taps].transpose(0, 3, 2, 1, 4)
        return backend.give(out)


def frequency_response(
    channel: AnyChannel | str,
    times_s: ArrayLike,
    frequencies_hz: ArrayLike,
    *,
    seed: int,
    num_realizations: int = 1,
    num_rx: int = 1,
    num_tx: int = 1,
    first_realization: int = 0,
    stream: int | str = 0,
    device: str | None = None,
) -> Array:
    """The response [realisation, rx, tx, time, frequency] of `tap_gains`, at offsets from the carrier."""
    request = _Request(channel, times_s, num_realizations, first_realization, num_tx, num_rx, philox_key(seed, stream))
    frequencies = _axis("frequencies_hz", frequencies_hz, 1e11)
    with backend_for(times_s, frequencies_hz, device=device, result_on_device=True) as backend:
        out = allocate_output(backend, (*request.shape, len(frequencies)))
        synthesizer = synthesizer_for(backend, request.channel, *request.antennas, frequencies)
        for place, batch in request.pieces(backend, synthesizer):
            piece = out[place] if out[place].flags.c_contiguous else backend.xp.empty(out[place].shape, np.complex64)
            synthesizer.respond(backend, batch, piece)
            if not out[place].flags.c_contiguous:
                out[place] = piece
        return backend.give(out)
