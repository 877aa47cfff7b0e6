"""Undoing what a receiver changes from one SRS to the next: its gain, its phases and its timing."""

import math

import numpy as np
from scipy import fft

from fastchan.link.model import Link
from fastchan.link.prediction import Samples
from fastchan.phy.estimation.delay_spectrum import chance_nepers

_NOISE_MEMORY = 32  # SRS
_BLOCK, _LAGS, _BLOCKS_REMEMBERED = 32, 3, 4
# The share of the likeness of nearby SRS that keeps its phase: below the first they jump, above the second they do not.
_COHERENT_SHARES = 0.08, 0.16
_OVERSAMPLING = 4


class NoiseLevel:
    """A running mean of the SRS's noise, which lets go of its past when the noise or the gain steps."""

    def __init__(self, link: Link) -> None:
        self._limit = chance_nepers(link.num_rx * link.srs.num_symbols * link.srs.num_subcarriers)
        self._level, self._step_rate, self._count = 0.0, 0.0, 0

    def update(self, variance: float) -> float:
        stepped = self._count > 0 and abs(math.log(variance / self._level)) > self._limit
        self._step_rate += (stepped - self._step_rate) / 16
        self._count = 1 if stepped or self._step_rate > 0.25 else min(self._count + 1, _NOISE_MEMORY)
        self._level = variance if self._count == 1 else self._level + (variance - self._level) / self._count
        return self._level


class JumpDetector:
    """Finds that the phase jumps between SRS. They then cannot be predicted as they are, so aligning them is free."""

    def __init__(self, size: int) -> None:
        self.jumps, self._count = False, 0
        self._recent = np.zeros((_LAGS + _BLOCK, size), np.complex64)
        self._sums, self._squares = np.zeros(_LAGS, complex), 0.0

    def add(self, srs: Samples) -> bool:
        """Returns whether `jumps` has changed."""
        self._recent[_LAGS + self._count % _BLOCK] = srs.ravel()
        self._count += 1
        if self._count % _BLOCK:
            return False
        sizes = np.sqrt(np.vecdot(self._recent, self._recent).real) + 1e-10
        earlier = [slice(_LAGS - lag, -lag) for lag in range(1, _LAGS + 1)]
        likeness = (
            np.array([np.vecdot(self._recent[e], self._recent[_LAGS:]) / sizes[e] for e in earlier]) / sizes[_LAGS:]
        )
        self._recent[:_LAGS] = self._recent[-_LAGS:]
        rate = 1 / min(self._count // _BLOCK, _BLOCKS_REMEMBERED)
        self._sums += rate * (likeness.mean(axis=1) - self._sums)
        self._squares += rate * (float(np.mean(abs(likeness) ** 2)) - self._squares)
        limit = max(_COHERENT_SHARES[self.jumps], 3 / self._count)
        before, self.jumps = self.jumps, bool(np.mean(abs(self._sums) ** 2) < limit * self._squares)
        return before != self.jumps


def aligned(srs: Samples, reference: Samples) -> Samples:
    """`srs` [rx, tone], with the delay and each antenna's phase that bring it closest to `reference`."""
    tones = srs.shape[1]
    size = _OVERSAMPLING * tones
    match = np.add.reduce(abs(fft.ifft(srs * reference.conj(), size)))
    peak = int(match.argmax())
    before, top, after = (math.sqrt(match.item((peak + step) % size)) for step in (-1, 0, 1))
    delay = peak + 0.5 * (after - before) / (2 * top - before - after + 1e-20)
    moved = srs * np.exp(np.arange(tones, dtype=np.float32) * (2j * math.pi * delay / size))
    return moved * np.sign(np.vecdot(moved, reference) + 1e-20)[:, None]
