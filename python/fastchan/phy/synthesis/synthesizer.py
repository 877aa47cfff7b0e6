"""From path gains to responses over frequency or lag, and the cache of the tables that this takes."""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._backend import Array, Backend
from fastchan.phy.channels.channel import Channel
from fastchan.phy.channels.drop import Drop
from fastchan.phy.channels.recorded import Recorded
from fastchan.phy.synthesis.delay_lines import ClusteredDelayLine, TappedDelayLine
from fastchan.phy.synthesis.drop_paths import DropPaths
from fastchan.phy.synthesis.mixtures import Source
from fastchan.phy.synthesis.paths import BLOCK, Batch, Paths, Playback, padded, per_row

T = TypeVar("T")

MAX_OUTPUT_BYTES = 2**33
_MAX_WEIGHTS = 2**28
_MAX_CACHED = 64
_SAME_HZ = 1e-5  # which turns the latest path by 1e-8
_tables: dict[Hashable, Any] = {}


def check_output(shape: tuple[int, ...]) -> None:
    if (size := 8 * math.prod(shape)) > MAX_OUTPUT_BYTES:
        raise ValueError(
            f"an output of shape {list(shape)} takes {size / 2**30:,.1f} GiB and the limit is "
            f"{MAX_OUTPUT_BYTES // 2**30} GiB: work in batches, or stream to a file with `fastchan synth`"
        )


def allocate_output(backend: Backend, shape: tuple[int, ...]) -> Array:
    check_output(shape)
    return backend.xp.empty(shape, np.complex64)


def cached(make: Callable[..., T], backend: Backend, source: Source, *arguments: Hashable) -> T:
    """`make(backend, source, *arguments)`, kept for the next call."""
    if not isinstance(source, Channel):  # the others may be large, and are not kept alive
        return make(backend, source, *arguments)
    key = make, backend.device, backend.stream, source, arguments
    if (found := _tables.get(key)) is None:
        found = make(backend, source, *arguments)
        if len(_tables) >= _MAX_CACHED:
            _tables.clear()
        _tables[key] = found
    return found


def paths_for(
    backend: Backend, source: Source, num_tx: int, num_rx: int, gaussian_times_s: NDArray[np.float64] | None = None
) -> Paths:
    """With `gaussian_times_s` (at most four), a TDL's independent rows are drawn exactly Gaussian on those times."""
    if isinstance(source, Recorded):
        return Playback(backend, source, num_tx, num_rx)
    if isinstance(source, Drop):
        return DropPaths(backend, source, num_tx, num_rx)
    pool = [source] if isinstance(source, Channel) else source
    if pool[0].is_cdl:
        return ClusteredDelayLine(backend, pool, num_tx, num_rx)
    return TappedDelayLine(backend, pool, num_tx, num_rx, gaussian_times_s)


def _in_blocks(parts: NDArray[Any]) -> NDArray[np.float32]:
    """From [real or imaginary, tap, padded column] to the order in which the kernel reads."""
    return np.ascontiguousarray(parts.reshape(*parts.shape[:2], -1, BLOCK).transpose(2, 1, 0, 3), np.float32)


class Synthesizer:
    """Sums `paths` at `frequencies_hz`, or with `weights` [tap, column] of the caller's own."""

    def __init__(
        self, backend: Backend, paths: Paths, frequencies_hz: NDArray[Any], weights: NDArray[Any] | None = None
    ) -> None:
        self.paths, self.num_columns, asarray = paths, len(frequencies_hz), backend.xp.asarray
        if paths.num_taps * self.num_columns > _MAX_WEIGHTS:
            raise ValueError(
                f"{paths.num_taps} taps at {self.num_columns:,} frequencies are past the limit of {_MAX_WEIGHTS:,} "
                "in all: ask for the frequencies in parts"
            )
        self._centre_hz, self._is_mirrored = float(frequencies_hz[0] + frequencies_hz[-1]) / 2, weights is None
        # Any even grid is the same on both sides of its centre, which halves the sums.
        self._is_mirrored &= bool(abs(frequencies_hz + frequencies_hz[::-1] - 2 * self._centre_hz).max() < _SAME_HZ)
        self._centre_hz *= self._is_mirrored
        in_order = self.in_order(frequencies_hz)
        offsets_hz, self._steering = in_order[0] - self._centre_hz, None
        self._offsets_hz, self._frequencies_hz = asarray(offsets_hz), asarray(in_order.astype(np.float32))
        if weights is not None:
            self._steering = asarray(_in_blocks(padded([weights.real, weights.imag], np.float32)))
        elif paths.delays_s.ndim == 1:
            angles = -2 * np.pi * offsets_hz * paths.delays_s[:, None]
            self._steering = asarray(_in_blocks(np.stack([np.cos(angles), np.sin(angles)])))

    def in_order(self, values: NDArray[Any]) -> NDArray[Any]:
        """`values` [column] as the kernel reads them: [half, padded column]."""
        half = (len(values) + 1) // 2
        return padded([values[:half], values[::-1][:half]] if self._is_mirrored else [values], values.dtype)

    def gains(self, backend: Backend, batch: Batch) -> jobs.Gains:
        batch.centre_hz = self._centre_hz
        return self.paths.gains(backend, batch)

    def respond(self, backend: Backend, batch: Batch, out: Array, gains: jobs.Gains | None = None) -> None:
        """Write the batch's rows of `out` [row, rx, tx, time, column], from its `gains` if they are at hand."""
        job = jobs.Response(
            draws=batch.draws,
            times=per_row(batch.times_s),
            gains=gains or self.gains(backend, batch),
            steering=self._steering,
            frequencies_hz=self._frequencies_hz,
            is_mirrored=self._is_mirrored,
            shifts_hz=per_row(batch.shifts_hz),
            impairments=per_row(batch.impairments),
            noise_std=per_row(batch.noise_std),
            time_names=batch.time_names,
            frequency_names=batch.frequency_names,
            out=batch.lines(out),
        )
        if self._steering is not None and batch.delay_spread_ns is None:
            backend.run(job)
        else:
            delays_s = per_row(self.paths.delay_table(batch))
            backend.run(jobs.ScaledResponse(response=job, delays_s=delays_s, offsets_hz=self._offsets_hz))
