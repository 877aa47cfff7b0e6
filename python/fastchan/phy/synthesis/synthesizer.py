"""From path gains to responses over frequency or lag, and the cache of the tables that this takes."""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._backend import Array, Backend
from fastchan.phy.channels.channel import Channel
from fastchan.phy.channels.recorded import AnyChannel
from fastchan.phy.synthesis.paths import BLOCK, Batch, Paths, padded, per_row

T = TypeVar("T")

MAX_OUTPUT_BYTES = 2**33
_MAX_WEIGHTS = 2**28
_MAX_CACHED = 64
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


def cached(make: Callable[..., T], backend: Backend, channel: AnyChannel, *arguments: Hashable) -> T:
    """`make(backend, channel, *arguments)`, kept for the next call."""
    key = make, backend.device, backend.stream, channel, arguments
    if (found := _tables.get(key)) is None:
        found = make(backend, channel, *arguments)
        if len(_tables) >= _MAX_CACHED:
            _tables.clear()
        if isinstance(channel, Channel):  # a recording may be large, and is not kept alive
            _tables[key] = found
    return found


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
        frequencies_hz = padded(frequencies_hz, np.float64)
        if weights is None:
            angles = -2 * np.pi * frequencies_hz * paths.delays_s[:, None]
            parts = np.stack([np.cos(angles), np.sin(angles)])
        else:
            parts = padded([weights.real, weights.imag], np.float32)
        blocks = parts.reshape(2, paths.num_taps, -1, BLOCK).transpose(2, 1, 0, 3)
        self._steering = asarray(np.ascontiguousarray(blocks, np.float32))
        self._exact_hz, self._frequencies_hz = asarray(frequencies_hz), asarray(frequencies_hz.astype(np.float32))

    def respond(self, backend: Backend, batch: Batch, out: Array, gains: jobs.Gains | None = None) -> None:
        """Write the batch's rows of `out` [row, rx, tx, time, column], from its `gains` if they are at hand."""
        job = jobs.Response(
            draws=batch.draws,
            times=per_row(batch.times_s),
            gains=gains or self.paths.gains(backend, batch),
            steering=self._steering,
            frequencies_hz=self._frequencies_hz,
            num_subcarriers=self.num_columns,
            shifts_hz=per_row(batch.shifts_hz),
            impairments=per_row(batch.impairments),
            noise_std=per_row(batch.noise_std),
            time_names=batch.time_names,
            frequency_names=batch.frequency_names,
            out=out.view(np.float32),
        )
        if batch.delay_spread_ns is None:
            backend.run(job)
        else:
            scales, delays_s = per_row(self.paths.delay_scales(batch)), self.paths.padded_delays_s
            backend.run(
                jobs.ScaledResponse(response=job, delays_s=delays_s, frequencies_hz=self._exact_hz, scales=scales)
            )
