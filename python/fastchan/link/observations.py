"""What a scheduler without a predictor makes of a run's SRS."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from fastchan._arrays import Vector
from fastchan._backend import HOST
from fastchan._threads import cached_property
from fastchan.link.delay_window import delay_window
from fastchan.link.information import effective_snr_db
from fastchan.link.model import Link
from fastchan.phy.estimation.delay_spectrum import chance_nepers, total_power
from fastchan.phy.estimation.front_end import Occasions

REPORTS = ("long-term", "wideband", "per-subcarrier")
LONG_TERM_S = 0.5
_LEAST_SPARE = 0.25  # the share of the dimensions that the window must leave out to be of use


def _denoised(link: Link, occasions: Occasions) -> tuple[Vector, NDArray[np.complex64], Vector]:
    """Each piece's noise, its channel [piece, rx, port, tone], and the share [piece, tone] of the noise in that.

    What lies at implausible delays is dropped, and measures the noise closely, unless more than noise lies there.
    """
    y, power, noise, tones = occasions.y, occasions.power, occasions.symbol_noise, link.band.judged
    window, samples = delay_window(link.srs), math.prod(y.shape[1:])
    if window.spare < _LEAST_SPARE:
        return noise, (h := y[..., tones].mean(axis=3)), np.full((len(y), h.shape[3]), 1 / y.shape[3])
    energy, h = window.keep(HOST, y)
    outside = (power - energy / samples) / window.spare
    fits = abs(np.log(np.maximum(outside / noise, 1e-9))) < chance_nepers(samples)
    h[~fits] = y[~fits][..., tones].mean(axis=3)
    return np.where(fits, outside, noise), h, np.where(fits[:, None], window.noise_share, 1) / y.shape[3]


def running_mean(values: Any, keep: float) -> Vector:
    """An exponential average, which starts as a plain one."""
    if not len(values):
        return np.zeros(0)
    # The recursion as a banded system, since scipy.signal would take each process half a second to load.
    bands, terms = np.tile([1, -keep], (len(values), 1)), np.array([values, np.ones(len(values))])
    sums, weights = lapack.dtbtrs(bands.T, terms.T, "L", diag="U")[0].T
    return sums / weights


class SrsObservations:
    """Reports from the cleaned `occasions` of a run, for grants in `slots`. Row i depends on SRS 0 to i only."""

    def __init__(self, link: Link, occasions: Occasions, slots: NDArray[np.int64]) -> None:
        self.link, band, count = link, link.band, len(occasions.y) // link.band.pieces_a_slot
        noise, h, share = _denoised(link, occasions)
        # On each hop, the last piece that was heard stands for the SRS that do not sound it, or are missing.
        is_own = (band.when(np.arange(count))[:, 1, None] == np.arange(band.hops)) & (occasions.power > 0)[:, None]
        pieces = np.maximum.accumulate(np.arange(len(h))[:, None] * is_own)[
            band.pieces_a_slot - 1 :: band.pieces_a_slot
        ]
        self._own_noise, self._noise_share = noise[pieces].mean(axis=1), share.take(pieces, axis=0).reshape(count, -1)
        self._h, self._pieces = h, pieces
        # For each grant: the last SRS that has arrived (-1: none yet).
        self.latest = ((slots - link.delay_slots - link.srs.offset_slots) // link.srs.period_slots).clip(-1)
        self._reports: dict[str, Vector] = {}

    @cached_property
    def h(self) -> NDArray[np.complex64]:
        """[rx, port, SRS, tone]."""
        return self._h[self._pieces].transpose(2, 3, 0, 1, 4).reshape(*self._h.shape[1:3], len(self._pieces), -1)

    def smooth(self, values: Vector, time_s: float = LONG_TERM_S) -> Vector:
        return running_mean(values, np.exp(-self.link.srs.period_s / time_s))

    @cached_property
    def noise(self) -> Vector:
        receiver = self.link.impairments
        gain_jumps = receiver is not None and receiver.per_occasion and receiver.gain_db > 0
        return self._own_noise if gain_jumps else self.smooth(self._own_noise, 0.008)

    @cached_property
    def noise_left(self) -> Vector:
        """[SRS]: the mean noise in one entry of `h`."""
        return self.noise * self._noise_share.mean(axis=1)

    @cached_property
    def _gain(self) -> NDArray[np.float32]:
        """[SRS, tone]: the sum of |h|² over antennas for a mean port, less what noise adds."""
        looks = np.ascontiguousarray(self._h).reshape(len(self._h), -1, self._h.shape[3])
        power = total_power(looks).take(self._pieces, axis=0).reshape(len(self._pieces), -1) / self._h.shape[2]
        return power - (self.link.num_rx * self.noise[:, None] * self._noise_share).astype(np.float32)

    def report(self, kind: str) -> Vector:
        """[SRS, order]: the whole band's mutual information, given as the SNR in dB that has it."""
        if kind not in self._reports:
            if kind == "per-subcarrier":
                self._reports[kind] = effective_snr_db(self._gain / self.noise[:, None].astype(np.float32))
            else:
                snr = np.maximum(self._gain.mean(axis=1) / self.noise, 1e-3)
                snr = np.expm1(self.smooth(np.log1p(snr))) if kind == "long-term" else snr
                self._reports[kind] = np.repeat(10 * np.log10(snr)[:, None], 4, axis=1)
        return self._reports[kind]

    def by_slot(self, rows: NDArray[Any], before: Any) -> NDArray[Any]:
        """A row for each grant from a row for each SRS, with `before` until the first arrives."""
        return np.concatenate([rows, np.full((1, *rows.shape[1:]), before, rows.dtype)])[self.latest]
