"""The gains of a channel's paths: what every kind of channel answers, and what a batch of rows asks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._backend import Array, Backend
from fastchan.phy.channels.recorded import Recorded

BLOCK = 16  # the widest vector; tables are padded to it
WORKING_BYTES = {"cpu": 2**23, "cuda": 2**28}
NO_TABLE, _NO_TRACK = jobs.PerRow(step=0), jobs.Track()
_TIMES_AT_ONCE, _LINK_TIMES_AT_ONCE = 4096, 2**19


def per_row(table: Array | None) -> jobs.PerRow:
    """A table [row, ...] as the kernels take it; a single row is shared by all."""
    if table is None:
        return NO_TABLE
    return jobs.PerRow(data=table, step=table.size // len(table) if len(table) > 1 else 0)


def padded(values: Any, dtype: Any) -> NDArray[Any]:
    values = np.asarray(values, dtype)
    out = np.zeros((*values.shape[:-1], values.shape[-1] + -values.shape[-1] % BLOCK), dtype)
    out[..., : values.shape[-1]] = values
    return out


@dataclass
class Batch:
    """Which rows of an output to synthesise. Each table has a row per output row, or one for all."""

    key: int
    first_slot: int
    count: int
    times_s: Array  # [row, time]
    one_trajectory: bool = False
    first_time: int = 0  # of the output's
    rows: Array | None = None  # None: the first `count`
    centre_hz: float = 0  # the frequency at which the gains are wanted
    shifts_hz: Array | None = None  # [row, tx, time], added to every frequency
    impairments: Array | None = None
    noise_std: Array | None = None
    doppler_hz: Array | None = None  # [row], in place of the channel's
    delay_spread_ns: Array | None = None  # likewise
    mean_angles: Array | None = None  # [row, angle] in turns; NaN keeps the channel's
    members: Array | None = None  # [row]: its channel's place in a pool
    time_names: Array | None = None  # with the next, what fixes an element's noise in place of its indices
    frequency_names: Array | None = None

    @property
    def draws(self) -> jobs.Draws:
        return jobs.Draws(key=self.key, first_slot=self.first_slot, rows=self.rows, count=self.count)

    def lines(self, out: Array) -> jobs.Lines:
        """Its part of `out` [row, rx, tx, time, column]."""
        num_times, num_columns = out.shape[3:]
        return jobs.Lines(
            data=out.view(np.float32), first_time=self.first_time, num_times=num_times, num_columns=num_columns
        )


class Paths:
    """Paths between given antennas. A subclass gives their gains. `delays_s` is [tap] only if all rows share them."""

    _bytes_per_row = 0  # besides the gains

    def __init__(self, backend: Backend, delays_s: NDArray[np.float64], num_tx: int, num_rx: int) -> None:
        self.num_tx, self.num_rx, self.num_taps, self.delays_s = num_tx, num_rx, delays_s.shape[-1], delays_s
        self._delays_s = backend.xp.asarray(padded(np.atleast_2d(delays_s), np.float64))
        self.tap_stride = self._delays_s.shape[1]

    def times_at_once(self, step_s: float) -> int:
        """How many times, so far apart on average, keep a row's working memory constant."""
        return min(_TIMES_AT_ONCE, _LINK_TIMES_AT_ONCE // (self.num_tx * self.num_rx))

    def rows_at_once(self, backend: Backend, num_times: int, step_s: float = 0) -> int:
        """How many rows do."""
        return max(1, WORKING_BYTES[backend.kind] // max(self._row_bytes(num_times, step_s), 1))

    def _row_bytes(self, num_times: int, step_s: float) -> int:
        return 8 * num_times * self.num_tx * self.num_rx * self.tap_stride + self._bytes_per_row

    def _struct(self, backend: Backend, batch: Batch, track: jobs.Track = _NO_TRACK, extra_taps: int = 0) -> jobs.Gains:
        stride = self.tap_stride + extra_taps
        shape = batch.count, batch.times_s.shape[1], self.num_tx, self.num_rx, 2 * stride
        return jobs.Gains(
            data=backend.xp.empty(shape, np.float32),
            num_times=shape[1],
            num_tx=self.num_tx,
            num_rx=self.num_rx,
            num_taps=self.num_taps + extra_taps,
            tap_stride=stride,
            track=track,
        )

    def _plain_job(self, batch: Batch, gains: jobs.Gains, **fields: Any) -> jobs.TapGains:
        """A pass that only does what `fields` ask: by default, it moves each port to its frequency."""
        plain: dict[str, Any] = {"times": per_row(batch.times_s), "shifts_hz": per_row(batch.shifts_hz), "centre_hz": 0}
        plain |= {"amplitudes": NO_TABLE, "los_doppler_hz": 0, "random_los_phase": False, "root_per_row": False}
        return jobs.TapGains(
            draws=batch.draws,
            one_trajectory=batch.one_trajectory,
            delays_s=per_row(self.delay_table(batch)),
            gains=gains,
            **plain | fields,
        )

    def gains(self, backend: Backend, batch: Batch) -> jobs.Gains:
        """Their `data` is [row, time, tx, rx, padded tap and (re, im)] float32."""
        raise NotImplementedError

    def given_gains(self, backend: Backend, batch: Batch, values: Array) -> jobs.Gains:
        """From complex `values` [row, time, tx, rx, tap]."""
        gains = self._struct(backend, batch)
        taps: Array = gains.data.view(np.complex64)
        taps[..., : self.num_taps], taps[..., self.num_taps :] = values, 0
        return gains

    def delay_table(self, batch: Batch) -> Array | None:
        """[row, padded tap], unless the delays come with the gains."""
        return self._delays_s

    def mean_power(self, backend: Backend, batch: Batch) -> Array | float:
        """[item]: over the antennas and the fading, where the user is at the first time."""
        return 1.0

    # As taps with fixed delays, over the times within `span_s`.

    def width(self, span_s: tuple[float, float]) -> int:
        return self.num_taps

    def write_taps(self, backend: Backend, batch: Batch, span_s: tuple[float, float], out: Array) -> None:
        """The batch's rows of `out` [row, rx, tx, time, at least the width]."""
        gains = self.gains(backend, batch)
        backend.run(jobs.CopyGains(draws=batch.draws, gains=gains, out=batch.lines(out)))

    def tap_delays_s(self, backend: Backend, batch: Batch, span_s: tuple[float, float]) -> Array:
        """[item, width], or one row for all."""
        table: Array = self.delay_table(batch)
        return table[slice(None) if batch.rows is None or len(table) == 1 else batch.rows, : self.num_taps]


class Playback(Paths):
    def __init__(self, backend: Backend, recorded: Recorded, num_tx: int, num_rx: int) -> None:
        super().__init__(backend, recorded.delays_s, num_tx, num_rx)
        self.recorded = recorded

    def mean_power(self, backend: Backend, batch: Batch) -> float:
        return self.recorded.mean_power

    def gains(self, backend: Backend, batch: Batch) -> jobs.Gains:
        paths = self.recorded._at(backend.to_host(batch.times_s), self.num_rx, self.num_tx).swapaxes(2, 3)
        shifts_hz = 0 if batch.shifts_hz is None else backend.to_host(batch.shifts_hz).swapaxes(1, 2)[..., None, None]
        paths = paths * np.exp(-2j * np.pi * (batch.centre_hz + shifts_hz) * self.delays_s)
        return self.given_gains(backend, batch, backend.xp.asarray(paths))
