"""A channel as a filter that moves with time, and the passage of samples through it and back."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fastchan import _jobs as jobs
from fastchan._arrays import Vector
from fastchan._backend import Array, Backend
from fastchan._progress import Bar
from fastchan.phy.channels.drop import Drop
from fastchan.phy.channels.kinds import AnyChannel
from fastchan.phy.channels.profiles import MAX_DELAY_NS
from fastchan.phy.channels.recorded import Recorded
from fastchan.phy.synthesis.fractional_delay import sinc_weights
from fastchan.phy.synthesis.parameters import Parameters
from fastchan.phy.synthesis.paths import BLOCK, WORKING_BYTES, Batch, Paths, per_row
from fastchan.phy.synthesis.synthesizer import Synthesizer, allocate_output, cached, paths_for

# The Doppler phase from one knot to the next; linear interpolation then errs by less than -74 dB.
_KNOT_RADIANS, _MAX_KNOT_STEP = 0.04, 4096
# Between distant knots the filter is held for a sixteenth of the way or less, which errs by less than -62 dB.
_LEAST_HOLD, _MAX_HOLD = 32, 64
_MAX_TABLE_BYTES = 2**30
_MAX_DELAY_S = MAX_DELAY_NS * 1e-9  # a drop's delays have no bound, but next to no user has a path so late
_USUAL_LAGS, _MOST_TRACK_KNOTS = 256, 1024  # of a drop; so many knots span at most 7 wavelengths


def margins(channel: AnyChannel, sample_rate_hz: float, half: int) -> tuple[int, int]:
    """How many samples before and after its own an output may depend on, with `half` on each side of a delay."""
    if isinstance(channel, Drop):
        delays_s = np.array([0, _MAX_DELAY_S])
    else:
        delays_s = channel.delays_s if isinstance(channel, Recorded) else np.array(channel.taps.delays_ns) * 1e-9
    return _margins(delays_s * sample_rate_hz, half)


def _margins(delays: Vector, half: int) -> tuple[int, int]:
    return max(math.floor(delays.max()) + half, 0), max(half - math.ceil(delays.min()), 0)


class _Lags:
    """The lags that paths at `delays`, in samples, reach; and the synthesiser of the response at them."""

    def __init__(self, backend: Backend, paths: Paths, delays: Vector, half: int) -> None:
        (self.history, self.lookahead), num_tx, num_rx = _margins(delays, half), paths.num_tx, paths.num_rx
        lags = np.unique(np.floor(delays)[:, None] + np.arange(1 - half, half + 1))
        if (size := 8 * num_tx * max(self.history + self.lookahead, 2 * num_rx * len(lags))) > _MAX_TABLE_BYTES:
            raise ValueError(
                f"the channel spans {self.history:,} samples at this rate, which takes {size / 2**30:,.1f} GiB for "
                f"{num_rx} x {num_tx} antennas, and the limit is 1 GiB: lower the rate or the number of antennas"
            )
        weights = sinc_weights(lags - delays[:, None], half)
        used = abs(weights).max(axis=0) > 1e-9  # a whole delay needs one lag
        self.offsets = backend.xp.asarray((self.history - lags[used]).astype(np.int32))
        self._synthesizer = Synthesizer(backend, paths, np.zeros(used.sum()), weights[:, used])

    def taps(self, backend: Backend, batch: Batch, gains: jobs.Gains | None = None) -> Array:
        """[row, rx, tx, knot, lag]"""
        paths = self._synthesizer.paths
        shape = batch.count, paths.num_rx, paths.num_tx, batch.times_s.shape[1], len(self.offsets)
        self._synthesizer.respond(backend, batch, taps := backend.xp.empty(shape, np.complex64), gains)
        return taps


class _Filter:
    """A channel as a filter, which is known at knots."""

    def __init__(
        self, backend: Backend, channel: AnyChannel, num_tx: int, num_rx: int, sample_rate_hz: float, half: int
    ) -> None:
        self.paths, self._rate_hz, self._half = paths_for(backend, channel, num_tx, num_rx), sample_rate_hz, half
        delays = self.paths.delays_s * sample_rate_hz
        self._shared = None if isinstance(channel, Drop) else _Lags(backend, self.paths, delays, half)
        self.interpolates = self._shared is None or bool((abs(delays - delays.round()) > 1e-4).any())
        longest = _KNOT_RADIANS * sample_rate_hz / (2 * np.pi * max(channel.doppler_hz, 1e-9))
        if isinstance(channel, Recorded):
            longest = min(longest, channel.step_s * sample_rate_hz)
        self.knot_step = 2 ** int(np.log2(np.clip(longest, 1, _MAX_KNOT_STEP)))
        self.hold = min(self.knot_step // 16, _MAX_HOLD) if self.knot_step >= 16 * _LEAST_HOLD else 1

    def sizes_at_once(self, backend: Backend, num_samples: int) -> tuple[int, int]:
        """How many rows and samples keep the working memory constant."""
        paths, room, lags = self.paths, WORKING_BYTES[backend.kind], self._shared
        num_lags, margin = (len(lags.offsets), lags.history + lags.lookahead) if lags else (_USUAL_LAGS, 0)
        knot_bytes = 8 * paths.num_tx * (self.knot_step + paths.num_rx * (num_lags + paths.tap_stride))
        most_knots = room // knot_bytes if lags else min(room // knot_bytes, _MOST_TRACK_KNOTS)
        length = min(max(1, most_knots) * self.knot_step, max(num_samples, 1))
        knots = length // self.knot_step + 3
        row_bytes = knots * knot_bytes + 8 * paths.num_tx * (margin + length - knots * self.knot_step)
        step_s = self.knot_step / self._rate_hz
        return max(1, min(room // row_bytes, paths.rows_at_once(backend, knots, step_s))), length

    def at_knots(
        self, backend: Backend, batch: Batch, span_s: tuple[float, float]
    ) -> Iterator[tuple[int, _Lags, Array]]:
        """For runs of the batch's rows that share their delays: the first, its lags, and the taps at those."""
        if self._shared:
            yield 0, self._shared, self._shared.taps(backend, batch)
            return
        xp, paths = backend.xp, self.paths
        shape = batch.count, paths.num_rx, paths.num_tx, batch.times_s.shape[1], paths.width(span_s)
        paths.write_taps(backend, batch, span_s, gains := xp.empty(shape, np.complex64))
        delays_s = backend.to_host(paths.tap_delays_s(backend, batch, span_s))
        is_heard = backend.to_host(gains.any(axis=(1, 2, 3))) & (delays_s <= _MAX_DELAY_S)
        is_heard[:, 0] = True
        for row, (own, taps) in enumerate(zip(delays_s, map(np.flatnonzero, is_heard), strict=True)):
            one, fixed = replace(batch, count=1), Paths(backend, own[taps], paths.num_tx, paths.num_rx)
            lags = _Lags(backend, fixed, own[taps] * self._rate_hz, self._half)
            given = fixed.given_gains(backend, one, gains[row : row + 1, ..., xp.asarray(taps)].swapaxes(1, 3))
            yield row, lags, lags.taps(backend, one, given)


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
                times_s = knots * own.knot_step / self.sample_rate_hz
                for row in range(0, count, step):
                    slots = self.first_realization + row, min(step, count - row)
                    batch = Batch(self.key, *slots, backend.xp.asarray(times_s[None]))
                    for later, lags, taps in own.at_knots(backend, batch, (times_s[0], times_s[-1])):
                        moving = jobs.MovingFilter(
                            taps=taps.view(np.float32),
                            offsets=lags.offsets,
                            num_tx=num_tx,
                            num_rx=num_rx,
                            num_lags=len(lags.offsets),
                            reach=lags.history + lags.lookahead,
                            knot_step=own.knot_step,
                            hold=own.hold,
                            first_sample=first,
                            num_samples=size,
                        )
                        run = replace(batch, first_slot=batch.first_slot + later, count=len(taps))
                        places = range(start - lags.history, start + size + lags.lookahead + BLOCK)
                        yield run, np.s_[row + later : row + later + len(taps)], start, places, moving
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
