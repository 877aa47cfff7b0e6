"""An IQ waveform through a channel."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan import _jobs as jobs
from fastchan._backend import Array, Backend, backend_for
from fastchan._checks import number, whole_number
from fastchan._progress import Bar
from fastchan.phy.channels.antennas import MAX_ANTENNAS
from fastchan.phy.channels.recorded import AnyChannel, Recorded, as_any_channel
from fastchan.phy.srs.layout import MAX_SLOT
from fastchan.phy.synthesis.parameters import Parameters, antenna_count
from fastchan.phy.synthesis.paths import BLOCK, WORKING_BYTES, Batch, paths_for, per_row
from fastchan.phy.synthesis.streams import philox_key
from fastchan.phy.synthesis.synthesizer import Synthesizer, allocate_output, cached, check_output

MAX_SAMPLE = 2**52  # so that float64 holds a sample's number
# A fractional delay is a sinc in a Kaiser window, within -58 dB on the middle 82% of the band.
_HALF_LENGTH, _KAISER_BETA = 12, 6.2
# The Doppler phase from one knot to the next; linear interpolation then errs by less than -74 dB.
_KNOT_RADIANS, _MAX_KNOT_STEP = 0.04, 4096
# Between distant knots the filter is held for a sixteenth of the way or less, which errs by less than -62 dB.
_LEAST_HOLD, _MAX_HOLD = 32, 64
_MAX_TABLE_BYTES = 2**30
_END: Any = object()


def _delays(channel: AnyChannel, sample_rate_hz: float) -> NDArray[np.float64]:
    """In samples."""
    delays_s = channel.delays_s if isinstance(channel, Recorded) else np.array(channel.taps.delays_ns) * 1e-9
    return delays_s * number("sample_rate_hz", sample_rate_hz, 1, 1e11)


def _margins(delays: NDArray[np.float64]) -> tuple[int, int]:
    """How many samples before and after its own an output may depend on."""
    return max(math.floor(delays.max()) + _HALF_LENGTH, 0), max(_HALF_LENGTH - math.ceil(delays.min()), 0)


class _Filter:
    """A channel as a filter: the lags that its paths reach, and the synthesiser of the response at them."""

    def __init__(self, backend: Backend, channel: AnyChannel, num_tx: int, num_rx: int, sample_rate_hz: float) -> None:
        delays = _delays(channel, sample_rate_hz)
        self.history, self.lookahead = _margins(delays)
        lags = np.unique(np.floor(delays)[:, None] + np.arange(1 - _HALF_LENGTH, _HALF_LENGTH + 1))
        if (size := 8 * num_tx * max(self.history + self.lookahead, 2 * num_rx * len(lags))) > _MAX_TABLE_BYTES:
            raise ValueError(
                f"{channel} spans {self.history:,} samples at this rate, which takes {size / 2**30:,.1f} GiB for "
                f"{num_rx} x {num_tx} antennas, and the limit is 1 GiB: lower the rate or the number of antennas"
            )
        distances = lags - delays[:, None]
        inside = abs(distances) < _HALF_LENGTH
        weights, near = np.zeros(distances.shape), distances[inside]
        weights[inside] = np.sinc(near) * np.i0(_KAISER_BETA * np.sqrt(1 - (near / _HALF_LENGTH) ** 2))
        weights /= np.i0(_KAISER_BETA)
        used = abs(weights).max(axis=0) > 1e-9  # a whole delay needs one lag
        self.offsets = backend.xp.asarray((self.history - lags[used]).astype(np.int32))
        self.paths = paths_for(backend, channel, num_tx, num_rx)
        self.synthesizer = Synthesizer(backend, self.paths, np.zeros(used.sum()), weights[:, used])
        longest = _KNOT_RADIANS * sample_rate_hz / (2 * np.pi * max(channel.doppler_hz, 1e-9))
        if isinstance(channel, Recorded):
            longest = min(longest, channel.step_s * sample_rate_hz)
        self.knot_step = 2 ** int(np.log2(np.clip(longest, 1, _MAX_KNOT_STEP)))
        self.hold = min(self.knot_step // 16, _MAX_HOLD) if self.knot_step >= 16 * _LEAST_HOLD else 1

    def sizes_at_once(self, backend: Backend, num_samples: int) -> tuple[int, int]:
        """How many rows and samples keep the working memory constant."""
        paths, room = self.paths, WORKING_BYTES[backend.kind]
        knot_bytes = 8 * paths.num_tx * (self.knot_step + paths.num_rx * (len(self.offsets) + paths.tap_stride))
        length = min(max(1, room // knot_bytes) * self.knot_step, max(num_samples, 1))
        knots, margin_bytes = length // self.knot_step + 3, 8 * paths.num_tx * (self.history + self.lookahead)
        row_bytes = knots * knot_bytes + margin_bytes - 8 * paths.num_tx * (knots * self.knot_step - length)
        return max(1, min(room // row_bytes, paths.rows_at_once(backend, knots))), length


def _waveform(backend: Backend, name: str, values: Any, like: Array | None = None) -> Array:
    waveform = backend.array(values, np.complex64, name)
    if waveform.ndim not in (2, 3) or not 1 <= waveform.shape[-2] <= MAX_ANTENNAS:
        raise ValueError(
            f"{name} must be [tx, sample] or [realisation, tx, sample], with 1 to {MAX_ANTENNAS} antennas, "
            f"not of shape {list(waveform.shape)}"
        )
    if like is not None and waveform.shape[:-1] != like.shape[:-1]:
        raise ValueError(f"{name} has shape {list(waveform.shape)}, which does not continue {list(like.shape)}")
    return waveform


def _window(backend: Backend, parts: list[tuple[int, Array]], rows: slice, start: int, stop: int) -> Array:
    """Samples `start` to `stop` of consecutive `parts`, each given with its own start, and zeros around them."""
    window = backend.xp.empty((*parts[0][1][rows].shape[:2], stop - start), np.complex64)
    window[..., : max(parts[0][0] - start, 0)] = 0
    window[..., max(parts[-1][0] + parts[-1][1].shape[2] - start, 0) :] = 0
    for first, part in parts:
        if (low := max(start, first)) < (high := min(stop, first + part.shape[2])):
            window[..., low - start : high - start] = part[rows, :, low - first : high - first]
    return window


def propagate(
    channel: AnyChannel | str,
    samples: ArrayLike,
    sample_rate_hz: float,
    *,
    seed: int,
    num_rx: int | None = None,
    snr_db: ArrayLike | None = None,
    first_sample: int = 0,
    before: ArrayLike | None = None,
    after: ArrayLike | None = None,
    first_realization: int = 0,
    stream: int | str = 0,
    device: str | None = None,
) -> Array:
    """Send a waveform through a fading channel.

    Sample i meets the channel of `tap_gains` at time (`first_sample` + i) / `sample_rate_hz`, and nothing but the paths
    delays it. The waveform is silent beyond its ends, unless `before` and `after` are given; with those, pieces join up
    bit for bit.

    Args:
        channel: A channel or its name, or a `phy.Recorded`.
        samples: Complex [tx, sample], or [realisation, tx, sample].
        sample_rate_hz: Their rate.
        seed: The same seed gives the same draws.
        num_rx: Receive antennas; by default those of the channel's array, or 2.
        snr_db: Adds white noise of power 10^(-snr_db / 10) to each sample, whatever the signal's power: one number, or
            [realisation].
        first_sample: The number of the first sample.
        before: The samples that came before; 12 and the longest delay count.
        after: The samples that come after; 12 count.
        first_realization: The number of the first realisation.
        stream: A number or a name; each has draws of its own.
        device: "cpu" (the default), or "cuda" or "cuda:N" for a CuPy result.

    Returns:
        What arrives, complex64 [rx, sample], with the realisations in front if they were given.

    Raises:
        ValueError: The shapes do not fit, or a recording ends too soon.
    """
    channel, key, rate = as_any_channel(channel), philox_key(seed, stream), number("sample_rate_hz", sample_rate_hz)
    first_sample = whole_number("first_sample", first_sample, 0, MAX_SAMPLE)
    first_realization = whole_number("first_realization", first_realization, 0, MAX_SLOT)
    num_rx = antenna_count("num_rx", num_rx, [channel], 2)
    with backend_for(samples, device=device, result_on_device=True) as backend, Bar("Propagating") as bar:
        shape = list(getattr(samples, "shape", ()))
        if len(shape) in (2, 3) and shape[-2] <= MAX_ANTENNAS:
            check_output((*shape[:-2], num_rx, shape[-1]))  # before any copy is made
        sent = _waveform(backend, "samples", samples)
        count, (num_tx, num_samples) = math.prod(sent.shape[:-2]), sent.shape[-2:]
        parts = [(0, sent)]
        if before is not None:
            earlier = _waveform(backend, "before", before, sent)
            parts.insert(0, (-earlier.shape[-1], earlier))
        if after is not None:
            parts.append((num_samples, _waveform(backend, "after", after, sent)))
        parts = [(first, part if part.ndim == 3 else part[None]) for first, part in parts]

        own = cached(_Filter, backend, channel, num_tx, num_rx, rate)
        if isinstance(channel, Recorded):
            channel.check_one_realization(first_realization + count)
            channel.check_covers(first_sample / rate, (first_sample + num_samples - 1) / rate, num_rx, num_tx)
        parameters = Parameters(backend, [channel], count, "realisation", snr_db)
        out = allocate_output(backend, (count, num_rx, num_samples))
        step, length = own.sizes_at_once(backend, num_samples)
        for start in range(0, num_samples, length):
            first, size = first_sample + start, min(length, num_samples - start)
            knots = np.arange(first // own.knot_step, -(-(first + size) // own.knot_step) + 1)
            times_s = backend.xp.asarray(knots[None] * own.knot_step / rate)
            for row in range(0, count, step):
                batch, rows = (
                    Batch(key, first_realization + row, min(step, count - row), times_s),
                    np.s_[row : row + step],
                )
                filters = backend.xp.empty((batch.count, num_rx, num_tx, len(knots), len(own.offsets)), np.complex64)
                own.synthesizer.respond(backend, batch, filters)
                window = _window(backend, parts, rows, start - own.history, start + size + own.lookahead + BLOCK)
                job = jobs.Propagate(
                    draws=batch.draws,
                    window=window.view(np.float32),
                    filters=filters.view(np.float32),
                    offsets=own.offsets,
                    num_tx=num_tx,
                    num_rx=num_rx,
                    num_lags=len(own.offsets),
                    reach=own.history + own.lookahead,
                    knot_step=own.knot_step,
                    hold=own.hold,
                    first_sample=first,
                    num_samples=size,
                    noise_std=per_row(parameters.give_to(batch, row).noise_std),
                    out=out[rows].view(np.float32),
                    first_column=start,
                    num_columns=num_samples,
                )
                backend.run(job)
            bar((start + size) / num_samples)
        return backend.give(out if sent.ndim == 3 else out[0])


def propagate_pieces(
    channel: AnyChannel | str,
    pieces: Iterable[ArrayLike],
    sample_rate_hz: float,
    *,
    first_sample: int = 0,
    device: str | None = None,
    **options: Any,
) -> Iterator[Array]:
    """`propagate` for a waveform that comes piece by piece, in constant memory.

    Args:
        channel: A channel or its name, or a `phy.Recorded`.
        pieces: Complex [tx, sample], of any lengths.
        sample_rate_hz: Their rate.
        first_sample: The number of the first sample.
        device: "cpu" (the default), or "cuda" or "cuda:N" for a CuPy result.
        **options: The other options of `propagate`; `seed` is needed.

    Yields:
        Complex64 [rx, sample], which join up to the result of one call. Each stops 12 samples short of the input so
        far, and a last one brings those.
    """
    history, lookahead = _margins(_delays(as_any_channel(channel), sample_rate_hz))

    def results(position: int) -> Iterator[Array]:
        kept, done = None, 0  # the input's last samples, and how many of them have had their turn
        for piece in itertools.chain(pieces, [_END]):
            if piece is not _END:
                latest = piece
            elif kept is None:
                return
            with backend_for(latest, device=device, result_on_device=True) as backend:
                if piece is not _END:
                    new = _waveform(backend, "each piece", piece, kept)
                    kept = new if kept is None else np.concatenate([kept, new], axis=-1)
                assert kept is not None
                end = max(kept.shape[-1] - lookahead * (piece is not _END), done)
                around = {"before": kept[..., :done], "after": kept[..., end:], "first_sample": position}
                result = backend.give(propagate(channel, kept[..., done:end], sample_rate_hz, **around, **options))
                position += end - done
                kept, done = kept[..., max(end - history, 0) :].copy(), min(end, history)
            yield result

    return results(first_sample)
