"""A channel as a filter that moves with time, and the passage of samples through it and back."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._backend import Array, Backend
from fastchan._progress import Bar
from fastchan.phy.channels.recorded import AnyChannel, Recorded
from fastchan.phy.synthesis.fractional_delay import sinc_weights
from fastchan.phy.synthesis.parameters import Parameters
from fastchan.phy.synthesis.paths import BLOCK, WORKING_BYTES, Batch, paths_for, per_row
from fastchan.phy.synthesis.synthesizer import Synthesizer, allocate_output, cached

# The Doppler phase from one knot to the next; linear interpolation then errs by less than -74 dB.
_KNOT_RADIANS, _MAX_KNOT_STEP = 0.04, 4096
# Between distant knots the filter is held for a sixteenth of the way or less, which errs by less than -62 dB.
_LEAST_HOLD, _MAX_HOLD = 32, 64
_MAX_TABLE_BYTES = 2**30


def _delays(channel: AnyChannel, sample_rate_hz: float) -> NDArray[np.float64]:
    """In samples."""
    delays_s = channel.delays_s if isinstance(channel, Recorded) else np.array(channel.taps.delays_ns) * 1e-9
    return delays_s * sample_rate_hz


def margins(channel: AnyChannel, sample_rate_hz: float, half: int) -> tuple[int, int]:
    """How many samples before and after its own an output may depend on, with `half` on each side of a delay."""
    delays = _delays(channel, sample_rate_hz)
    return max(math.floor(delays.max()) + half, 0), max(half - math.ceil(delays.min()), 0)


class _Filter:
    """A channel as a filter: the lags that its paths reach, and the synthesiser of the response at them."""

    def __init__(
        self, backend: Backend, channel: AnyChannel, num_tx: int, num_rx: int, sample_rate_hz: float, half: int
    ) -> None:
        delays = _delays(channel, sample_rate_hz)
        self.history, self.lookahead = margins(channel, sample_rate_hz, half)
        lags = np.unique(np.floor(delays)[:, None] + np.arange(1 - half, half + 1))
        if (size := 8 * num_tx * max(self.history + self.lookahead, 2 * num_rx * len(lags))) > _MAX_TABLE_BYTES:
            raise ValueError(
                f"{channel} spans {self.history:,} samples at this rate, which takes {size / 2**30:,.1f} GiB for "
                f"{num_rx} x {num_tx} antennas, and the limit is 1 GiB: lower the rate or the number of antennas"
            )
        weights = sinc_weights(lags - delays[:, None], half)
        self.interpolates = bool((abs(delays - delays.round()) > 1e-4).any())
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


def _within(own: range, other: range) -> slice:
    """The places in `own` that `other` has too."""
    return slice(max(other.start - own.start, 0), max(other.stop - own.start, 0))


@dataclass(frozen=True)
class Passage:
    """The linear map of one call. Its input is consecutive parts [realisation, tx, sample], which `spans` place."""

    channel: AnyChannel
    key: int
    sample_rate_hz: float
    half: int
    shape: tuple[int, int, int, int]  # realisations, rx, tx, samples
    first_sample: int
    first_realization: int
    spans: list[range]
    noise: Parameters | None

    def filter(self, backend: Backend) -> _Filter:
        return cached(_Filter, backend, self.channel, self.shape[2], self.shape[1], self.sample_rate_hz, self.half)

    def _blocks(self, backend: Backend) -> Iterator[tuple[Batch, slice, int, range, jobs.MovingFilter]]:
        """Each block's batch and rows, its first output, the samples of its window, and its filter."""
        own, (count, num_rx, num_tx, num_samples) = self.filter(backend), self.shape
        step, length = own.sizes_at_once(backend, num_samples)
        with Bar("Propagating") as bar:
            for start in range(0, num_samples, length):
                first, size = self.first_sample + start, min(length, num_samples - start)
                knots = np.arange(first // own.knot_step, -(-(first + size) // own.knot_step) + 1)
                times_s = backend.xp.asarray(knots[None] * own.knot_step / self.sample_rate_hz)
                places = range(start - own.history, start + size + own.lookahead + BLOCK)
                for row in range(0, count, step):
                    batch = Batch(self.key, self.first_realization + row, min(step, count - row), times_s)
                    taps = backend.xp.empty((batch.count, num_rx, num_tx, len(knots), len(own.offsets)), np.complex64)
                    own.synthesizer.respond(backend, batch, taps)
                    moving = jobs.MovingFilter(
                        taps=taps.view(np.float32),
                        offsets=own.offsets,
                        num_tx=num_tx,
                        num_rx=num_rx,
                        num_lags=len(own.offsets),
                        reach=own.history + own.lookahead,
                        knot_step=own.knot_step,
                        hold=own.hold,
                        first_sample=first,
                        num_samples=size,
                    )
                    yield batch, np.s_[row : row + step], start, places, moving
                bar((start + size) / num_samples)

    def forward(self, backend: Backend, parts: list[Array]) -> Array:
        count, num_rx, num_tx, num_samples = self.shape
        out = allocate_output(backend, (count, num_rx, num_samples))
        for batch, rows, start, places, moving in self._blocks(backend):
            window = backend.xp.empty((batch.count, num_tx, len(places)), np.complex64)
            window[..., : max(self.spans[0].start - places.start, 0)] = 0
            window[..., max(self.spans[-1].stop - places.start, 0) :] = 0
            for part, span in zip(parts, self.spans, strict=True):
                window[..., _within(places, span)] = part[rows, :, _within(span, places)]
            job = jobs.Propagate(
                draws=batch.draws,
                window=window.view(np.float32),
                filter=moving,
                noise_std=per_row(self.noise and self.noise.give_to(batch, rows.start).noise_std),
                out=out[rows].view(np.float32),
                first_column=start,
                num_columns=num_samples,
            )
            backend.run(job)
        return out

    def adjoint(self, backend: Backend, received: Array) -> list[Array]:
        xp, (count, num_rx, num_tx, _) = backend.xp, self.shape
        parts = [xp.zeros((count, num_tx, len(span)), np.complex64) for span in self.spans]
        for batch, rows, start, places, moving in self._blocks(backend):
            block = xp.zeros((batch.count, num_rx, moving.num_samples + 2 * BLOCK), np.complex64)
            block[..., BLOCK:-BLOCK] = received[rows, :, start : start + moving.num_samples]
            window = xp.empty((batch.count, num_tx, len(places)), np.complex64)
            backend.run(
                jobs.PropagateBack(
                    count=batch.count, received=block.view(np.float32), filter=moving, window=window.view(np.float32)
                )
            )
            for part, span in zip(parts, self.spans, strict=True):
                part[rows, :, _within(span, places)] += window[..., _within(places, span)]
        return parts
