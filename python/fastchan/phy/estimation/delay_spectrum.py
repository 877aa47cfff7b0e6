"""A layout's tones as a regular grid, and the power of a slot over delay."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._arrays import Vector
from fastchan._backend import Resident, array_module, scipy_module
from fastchan.phy.srs.layout import SRS
from fastchan.phy.srs.tones import Layout

_KAISER_BETA = 8.0  # a path then covers about five bins
# Tones that are repaired together, to replace bad ones and to remove other users. A tone's work grows with their
# square, but fewer than 96 would not keep neighbouring cyclic shifts apart.
_BLOCKS = 32, 96
_LEAST_SHIFT_S, _LEAST_REACH_S = (
    0.69e-6,
    2.08e-6,
)  # those of comb 4 at 30 kHz; ordinary echoes would pass for closer users
_LEAST_SHARED = 16  # tones; the taper runs users together on fewer
USUAL_TIMING_NS = 260.0
_EARLY, _LATE = 0.3, 0.7  # of the reach: when our user's strongest path may come


class DelaySpectrum:
    """Tapered periodograms over the coarsest regular grid that holds a layout's tones, which lie at `places`.

    The receiver's timing may be off by up to `timing_ns`, if that is more than usual.
    """

    def __init__(self, layout: Layout, timing_ns: float = 0) -> None:
        steps = np.round(layout.offsets_hz / layout.spacing_hz).astype(int)
        self.places, self.step_hz = steps // (stride := np.gcd.reduce(steps)), float(stride * layout.spacing_hz)
        self.size, tones = int(self.places[-1]) + 1, len(steps)
        self.has_gaps = self.size > tones
        taper = np.kaiser(self.size + 2, _KAISER_BETA)[1:-1] if self.size < 16 else np.kaiser(self.size, _KAISER_BETA)
        self.taper = (taper / np.linalg.norm(taper)).astype(np.complex64)

        self.coverage = float((abs(self.taper[self.places]) ** 2).sum())  # the measured tones' share of a spectrum
        path = abs(np.fft.ifft(self.taper, norm="forward")) ** 2
        self.blur = float(np.average(np.fft.fftfreq(self.size) ** 2, weights=path))  # its variance, in squared spans

        bins_per_s = self.size * self.step_hz
        if isinstance(layout, SRS):
            # A scheduler leaves about a cyclic prefix between users: one shift of comb 2.
            shift = max(self.size / layout.num_cyclic_shifts, _LEAST_SHIFT_S * bins_per_s)
            reach = max(self.size * layout.comb / 16, _LEAST_REACH_S * bins_per_s)
            shift *= self.size > 1.9 * reach and tones >= _LEAST_SHARED
            self.rb_of_tone, group = np.arange(tones) * layout.comb // 12, max(12 // layout.comb, 3)
        else:
            shift, reach, self.rb_of_tone, group = 0, self.size / 4, np.arange(tones), 3
        early, late = (
            share * reach + 1e-9 * max(timing_ns - USUAL_TIMING_NS, 0) * bins_per_s for share in (_EARLY, _LATE)
        )
        self.rb_sizes = np.bincount(self.rb_of_tone)
        self.narrow_blocks, self.wide_blocks = (
            Resident(
                jobs.ToneGrid(
                    size=self.size,
                    tones=tones,
                    rbs=len(self.rb_sizes),
                    places=self.places.astype(np.int32),
                    rb_edges=np.r_[0, self.rb_sizes.cumsum()].astype(np.int32),
                    group=group,
                    block=block,
                    block_span=int((self.places[block - 1 :] - self.places[: tones - block + 1]).max()) + 1,
                    shift=shift,
                    reach=reach,
                    early=min(early, self.size / 2 - 1),
                    late=min(late, self.size / 2),
                )
            )
            for block in (min(tones, most) for most in _BLOCKS)
        )

    def transform(self, y: NDArray[np.complex64], shifts: Vector | None = None) -> NDArray[np.complex64]:
        """[slot, look, bin] from [slot, ..., tone of the grid], moved earlier by `shifts` of the span of delays.

        White noise of variance 1 has a power of 1 in each bin.
        """
        rows = y.reshape(len(y), math.prod(y.shape[1:-1]), self.size)
        taper = (xp := array_module(y)).asarray(self.taper)
        if shifts is None:  # a real product takes half the time
            tapered = (xp.ascontiguousarray(rows).view(np.float32) * taper.real.repeat(2)).view(np.complex64)
        else:
            turns = (2 * np.pi * shifts[:, None, None]).astype(np.float32) * xp.arange(self.size, dtype=np.float32)
            tapered = rows * (taper * np.stack([np.cos(turns), np.sin(turns)], axis=-1).view(np.complex64)[..., 0])
        return xp.ascontiguousarray(scipy_module("fft", y).ifft(tapered, norm="forward", overwrite_x=True))


def total_power(delays: NDArray[Any]) -> NDArray[np.float32]:
    """[slot, bin], over the looks."""
    parts = delays.view(np.float32)
    squares = np.einsum("nlb,nlb->nb", parts, parts)
    return squares[:, ::2] + squares[:, 1::2]


delay_spectrum = lru_cache(maxsize=16)(DelaySpectrum)


def chance_nepers(samples: int) -> float:
    """How far the noise of a slot of so many samples may be misread: four standard errors of its log."""
    return 4 * math.sqrt(2.5 / samples)
