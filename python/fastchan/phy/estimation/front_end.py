"""The front end: it makes each occasion of SRS that of our user alone in white noise, and says what it found.

Three kernels do the work. One inspects an occasion, one judges what in it is ours, and one repairs it.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan import _jobs as jobs
from fastchan._arrays import Vector
from fastchan._backend import Array, Backend, backend_for
from fastchan.phy.estimation.delay_spectrum import delay_spectrum
from fastchan.phy.estimation.flags import Flag
from fastchan.phy.estimation.ports import rejoined
from fastchan.phy.srs.tones import Layout

MAX_POWER = 1e30  # of a sample; float32 holds the sums of no more
_BATCH_BYTES = {"cpu": 2**23, "cuda": 2**29}  # on the CPU, a batch and its spectra stay in the cache
_INSPECTED_BYTES = {"cpu": 2**21, "cuda": 2**29}  # the delays of so many are written and read in a nearer one
_LEAST_BATCH = 64  # slots; each batch is joined to the 32 before it
_POWER, _NOISE, _BETWEEN_SYMBOLS, _FLOOR, _LOOKS, _FLOOR_SHAPE = range(6)
_MEMORY_HEAD = 12
_PER_SLOT = "y", "levels", "spectra", "tone_noise", "by_rb", "by_antenna", "left_out", "flags", "window"
# Bad or absent tones hide weak paths. Each repair shows more of those, until the noise falls no further.
_MOST_PASSES, _SETTLED = 12, 0.8
_ON_DELAYS = int(Flag.OTHER_USERS | Flag.SMOOTHED)
_ON_ANTENNAS = int(Flag.DEAD_ANTENNA | Flag.DUPLICATE_ANTENNA)
_MISSING = int(Flag.MISSING)


class Occasions(NamedTuple):
    """Axis 0 runs over slots. Powers are those of one sample of a stream that is in use, and 0 in a missing slot."""

    y: NDArray[np.complex64]  # [slot, rx, port, symbol, tone]; zeros where a stream or the slot is left out
    on_grid: NDArray[np.complex64]  # the same with the gaps between tones filled
    power: Vector  # signal and noise
    noise: Vector  # white; only a guess if it is flagged as unknown
    between_symbols: Vector  # the noise that their differences show; infinite without any
    links: Vector  # pairs of an antenna and a port that are in use
    spectrum: NDArray[np.float32]  # [slot, bin]: over delay
    steps: NDArray[np.float32]  # the same of the differences between symbols, if there are any
    window: NDArray[np.int32]  # [slot, 2]: the first of our user's bins, and their number
    rb_power: NDArray[np.float32]  # [slot, rb]: signal and white noise
    rb_noise: NDArray[np.float32]  # [slot, rb]: the noise and interference that were there, over `noise`
    left_out: NDArray[np.uint8]  # [slot, rx]: 0, or the flag that says why
    flags: NDArray[np.uint8]

    @property
    def symbol_noise(self) -> Vector:
        """As `noise`, but from before a receiver averaged its symbols and logged their mean for each."""
        return self.noise * np.where(self.between_symbols < np.inf, 1, self.y.shape[3])


def checked_slots(backend: Backend, y: ArrayLike, layout: Layout, num_rx: int | None = None) -> Array:
    """`y` as complex64 [slot, rx, port, symbol, subcarrier]; one slot may come without its first axis."""
    slots = backend.array(y, np.complex64, "y")
    wanted = layout.num_ports, layout.num_symbols, layout.num_subcarriers
    if slots.ndim not in (4, 5) or slots.shape[-3:] != wanted or slots.shape[-4] != (num_rx or slots.shape[-4] or 1):
        raise ValueError(
            f"y has shape {list(slots.shape)}, but this layout needs "
            f"[slots, {num_rx or 'rx'}, {', '.join(map(str, wanted))}] (slot, rx, port, symbol, subcarrier)"
        )
    return slots[None] if slots.ndim == 4 else slots


def refuse_slot(slot: int) -> ValueError:
    return ValueError(f"y holds NaN, infinite or huge samples in slot {slot}: drop that slot, or scale y down")


def batches_of(slots: Array, layout: Layout) -> Iterator[Array]:
    """At least one, even if it is empty."""
    most = _BATCH_BYTES["cuda" if hasattr(slots, "__cuda_array_interface__") else "cpu"]
    step = max(
        _LEAST_BATCH, most // (8 * math.prod(slots.shape[1:-1]) * max(slots.shape[-1], delay_spectrum(layout).size))
    )
    return (slots[start : start + step] for start in range(0, max(len(slots), 1), step))


def _rows_of(found: jobs.Findings, rows: Array) -> jobs.Findings:
    part: dict[str, Any] = {name: getattr(found, name)[rows] for name in _PER_SLOT}
    return jobs.Findings(**vars(found) | part | dict[str, Any](count=len(part["y"])))


def _put_back(found: jobs.Findings, rows: Array, part: jobs.Findings) -> None:
    for name in _PER_SLOT:
        getattr(found, name)[rows] = getattr(part, name)


class FrontEnd:
    """Call it with one batch of slots after another. Of an SRS that hops within a slot, it takes the first hop.

    If they are `continuous`, each is judged in the light of those before. The receiver's timing may be off by
    `timing_ns`.
    """

    def __init__(self, layout: Layout, continuous: bool, timing_ns: float = 0) -> None:
        self._layout, self._spectrum, self._continuous = layout, delay_spectrum(layout, timing_ns), continuous
        self._memory: Any = None
        self.count = 0

    def __call__(self, slots: Array, first_slot: int | None = None) -> Occasions:
        """`first_slot` is for messages; by default the slots are counted."""
        with backend_for(slots) as backend, np.errstate(invalid="ignore", over="ignore"):
            slots, sharing = rejoined(slots[:, :, :, : self._layout.symbols_together], self._layout)
            found = self._blank(backend, slots)
            self._inspect(backend, found, repaired=False)
            if not (usable := found.levels[:, _POWER] < MAX_POWER).all():
                raise refuse_slot((self.count if first_slot is None else first_slot) + int(usable.argmin()))
            self.count += len(slots)
            if self._continuous and self._memory is None:
                self._memory = backend.xp.zeros(_MEMORY_HEAD + 2 * self._spectrum.size + found.rx, np.float32)
            received, unseen = found.y, backend.xp.zeros((found.count, found.grid.rbs), np.float32)
            if self._spectrum.has_gaps or found.flags.any():
                self._repair_tones(backend, found, unseen)
            backend.run(jobs.JudgeOccasions(found=found, memory=self._memory, sharing=sharing))
            if found.flags.any():
                self._keep_ours(backend, found, received, unseen)
        on_grid, levels = found.y.view(np.complex64), found.levels.T
        return Occasions(
            on_grid[..., self._spectrum.places].copy(order="C") if self._spectrum.has_gaps else on_grid,
            on_grid,
            levels[_POWER],
            levels[_NOISE],
            levels[_BETWEEN_SYMBOLS],
            levels[_LOOKS],
            found.spectra[:, 0],
            found.spectra[:, 1],
            found.window,
            found.by_rb[:, 0] + unseen,
            found.by_rb[:, 1],
            found.left_out,
            found.flags,
        )

    def _blank(self, backend: Backend, slots: Array) -> jobs.Findings:
        xp, grid, (count, rx, ports, symbols, _) = backend.xp, self._spectrum.narrow_blocks.on(backend), slots.shape
        if self._spectrum.has_gaps:
            measured, slots = slots, xp.zeros((count, rx, ports, symbols, grid.size), np.complex64)
            slots[..., self._spectrum.places] = measured
        return jobs.Findings(
            count=count,
            rx=rx,
            ports=ports,
            symbols=symbols,
            grid=grid,
            y=xp.ascontiguousarray(slots).view(np.float32),
            levels=xp.empty((count, 6)),
            spectra=xp.empty((count, 2, grid.size), np.float32),
            tone_noise=xp.empty((count, grid.tones), np.float32),
            by_rb=xp.empty((count, 2, grid.rbs), np.float32),
            by_antenna=xp.empty((count, rx, 2), np.float32),
            left_out=xp.zeros((count, rx), np.uint8),
            flags=xp.empty(count, np.uint8),
            window=xp.empty((count, 2), np.int32),
        )

    def _inspect(self, backend: Backend, found: jobs.Findings, repaired: bool = True) -> None:
        step = max(_LEAST_BATCH, _INSPECTED_BYTES[backend.kind] // max(found.y[:1].nbytes, 1))
        for start in range(0, found.count, step):
            part = found if found.count <= step else _rows_of(found, slice(start, start + step))
            delays = self._spectrum.transform(part.y.view(np.complex64))
            backend.run(jobs.InspectOccasions(found=part, delays=delays.view(np.float32), repaired=repaired))

    def _repair(self, backend: Backend, found: jobs.Findings, received: Array) -> Array:
        out, unseen, found.y = found.y, backend.xp.empty((found.count, found.grid.rbs), np.float32), received
        backend.run(jobs.RepairOccasions(found=found, out=out, unseen=unseen))
        found.y = out
        return unseen

    def _repair_tones(self, backend: Backend, found: jobs.Findings, unseen: Array) -> None:
        is_due = (found.tone_noise != 1).any(axis=1) | self._spectrum.has_gaps
        if not len(rows := np.flatnonzero(is_due & (found.levels[:, _POWER] > 1 / MAX_POWER))):
            return
        received, found.y = found.y, found.y.copy()
        for _ in range(_MOST_PASSES):
            part = _rows_of(found, rows)
            before, was_bad = part.levels[:, _NOISE].copy(), part.tone_noise != 1
            unseen[rows] = self._repair(backend, part, received[rows])
            noise = part.levels[:, _NOISE].copy()
            self._inspect(backend, part)
            goes_on = (noise < _SETTLED * before) | (was_bad != (part.tone_noise != 1)).any(axis=1)
            # What the repair got wrong raises the floor, and not the noise that the measured tones show.
            part.levels[:, _NOISE] = np.where(goes_on | self._spectrum.has_gaps, noise, part.levels[:, _NOISE])
            _put_back(found, rows, part)
            if not len(rows := rows[goes_on]):
                break

    def _keep_ours(self, backend: Backend, found: jobs.Findings, received: Array, unseen: Array) -> None:
        if not (found.flags & (_MISSING | _ON_ANTENNAS | _ON_DELAYS)).any():
            return
        found.y = found.y.copy() if found.y is received else found.y
        is_heard = found.flags & _MISSING == 0
        if len(rows := np.flatnonzero(is_heard & (found.flags & _ON_ANTENNAS != 0))):
            part = _rows_of(found, rows)
            part.y[part.left_out != 0] = 0
            self._inspect(backend, part)
            _put_back(found, rows, part)
        if len(rows := np.flatnonzero(is_heard & (found.flags & _ON_DELAYS != 0))):
            part = _rows_of(found, rows)
            part.grid = self._spectrum.wide_blocks.on(backend)
            unseen[rows] = self._repair(backend, part, received[rows])
            self._inspect(backend, part)
            _put_back(found, rows, part)
        for values in found.y, found.levels[:, _POWER], found.spectra, found.by_rb[:, 0], unseen:
            values[~is_heard] = 0
