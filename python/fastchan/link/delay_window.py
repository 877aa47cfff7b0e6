"""What an SRS has at plausible delays."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._arrays import Vector
from fastchan._backend import Array, Backend
from fastchan.link.band import band_of
from fastchan.phy.estimation.delays import delay_basis, steering
from fastchan.phy.srs.tones import Layout

WINDOW_NS = (-600.0, 5600.0)  # the cyclic prefix at 15 kHz, and some timing error


def _padded(table: Any) -> NDArray[np.float32]:
    return np.pad(table, ((0, 0), (0, -np.shape(table)[1] % 16))).astype(np.float32, order="C")


class DelayWindow:
    """It leaves out a `spare` share of the dimensions, and leaves each judged tone its `noise_share`."""

    def __init__(self, srs: Layout) -> None:
        (low, high), judged = WINDOW_NS, band_of(srs).judged
        about_zero = delay_basis(srs.offsets_hz, [0.0], [1.0], (high - low) / 2, 1e-4)
        # Delays that lie evenly about 0 span a space with a real basis.
        basis = np.linalg.svd(np.c_[about_zero.real, about_zero.imag], full_matrices=False)[0][:, : about_zero.shape[1]]
        turns = steering(srs.offsets_hz, [(low + high) / 2]).view(float).T
        self.spare: float = 1 - basis.shape[1] / len(basis)
        self.noise_share: Vector = (basis[judged] ** 2).sum(axis=1)
        self._tables = [_padded(table) for table in (turns, turns[:, judged], basis, basis[judged].T)]

    def keep(self, backend: Backend, y: Array) -> tuple[Array, Array]:
        """From `y` [piece, rx, port, symbol, tone]: its energy [piece], and channel [piece, rx, port, judged tone]."""
        turns, kept_turns, analysis, synthesis = map(backend.array, self._tables, [np.float32] * 4)
        energy, h = backend.xp.empty(len(y)), backend.xp.empty((*y.shape[:3], len(self.noise_share)), np.complex64)
        backend.run(
            jobs.KeepDelayWindow(
                y=backend.array(y, np.complex64).view(np.float32),
                count=len(y),
                links=math.prod(y.shape[1:3]),
                symbols=y.shape[3],
                tones=y.shape[4],
                dimensions=len(synthesis),
                kept=h.shape[3],
                turns=turns,
                kept_turns=kept_turns,
                analysis=analysis,
                synthesis=synthesis,
                energy=energy,
                h=h.view(np.float32),
            )
        )
        return energy, h


delay_window = lru_cache(maxsize=8)(DelayWindow)
