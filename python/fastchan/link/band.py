"""The band of a link: the pieces that its SRS sounds, and the tones that stand for it."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan.phy.srs.layout import SRS
from fastchan.phy.srs.tones import Layout

_LONGEST_CYCLE = 68  # SRS: 272 resource blocks, 4 at a time


class Band:
    """An SRS that hops sounds it in `hops` equal pieces, counted from the lowest."""

    def __init__(self, srs: Layout) -> None:
        self.srs, self.pieces_a_slot = srs, srs.num_symbols // srs.symbols_together
        self._starts = (
            np.unique(srs.first_subcarriers(range(_LONGEST_CYCLE))[:, 0]) if isinstance(srs, SRS) else np.zeros(1)
        )
        self.hops = len(self._starts)
        self.num_rb, stride = self.hops * srs.num_rb, max(1, srs.num_subcarriers // (2 * srs.num_rb))
        self.judged = slice(stride // 2, None, stride)  # of a piece's tones: about two in each resource block
        places = (srs.offsets_hz / (srs.offsets_hz[-1] + np.diff(srs.offsets_hz).min()))[self.judged]
        self._rbs = np.add.outer(np.arange(self.hops), places).ravel() * srs.num_rb + 1e-9
        self.num_tones = len(self._rbs)

    def spans(self, first_rb: Any, count_rb: Any) -> NDArray[np.int32]:
        """[..., 2]: the first of the tones that stand for these resource blocks, and how many do; at least one."""
        first = np.searchsorted(self._rbs, first_rb).clip(max=self.num_tones - 1)
        return np.stack(
            [first, (np.searchsorted(self._rbs, np.add(first_rb, count_rb)) - first).clip(1)], axis=-1
        ).astype(np.int32)

    def frequencies_hz(self, srs: SRS) -> NDArray[np.float64]:
        """Of the tones that stand for the band, from the carrier's centre."""
        tones = np.add.outer(self._starts, srs.comb * np.arange(srs.num_subcarriers)[self.judged]).ravel()
        return (tones - srs.carrier_subcarriers // 2) * srs.spacing_hz

    def pieces(self, y: NDArray[np.complex64]) -> NDArray[np.complex64]:
        """[piece, rx, port, symbol, tone] from whole SRS."""
        if self.pieces_a_slot == 1:
            return y
        split = y.reshape(*y.shape[:3], self.pieces_a_slot, self.srs.symbols_together, y.shape[4])
        return split.transpose(0, 3, 1, 2, 4, 5).reshape(-1, *y.shape[1:3], *split.shape[4:])

    def when(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        """[piece, 2]: the radio slot and the hop of each piece of the SRS with these `numbers`."""
        srs, out = self.srs, np.zeros((len(numbers), self.pieces_a_slot, 2), np.int64)
        out[..., 0] = (srs.offset_slots + srs.period_slots * numbers)[:, None]
        if isinstance(srs, SRS) and self.hops > 1:
            out[..., 1] = np.searchsorted(self._starts, srs.first_subcarriers(numbers)[:, 0, :: srs.symbols_together])
        return out.reshape(-1, 2)


band_of = lru_cache(maxsize=64)(Band)
