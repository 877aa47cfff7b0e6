"""Predicting the channel at transmission time, with statistics that are learned from the SRS itself.

The channel over antennas and tones is split into its eigenmodes. Each mode gets a linear predictor, fitted by least
squares to its own past and drawn towards what all modes share.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import fft, linalg, special

from fastchan._arrays import Vector
from fastchan._blas import one_blas_thread
from fastchan.link.model import Link

Samples = NDArray[np.complex64]

TAPS = 48  # 16 lose a tenth of the gain over an outer loop, since they average less noise
_HISTORY, _REFIT = 1280, 384  # SRS that a fit sees, and between fits once there are so many
_MODES_PER_ANTENNA, _MAX_MODES = 16, 64
_MAX_AGES = 4  # predictions over one SRS period
_REACH = 4  # SRS on each side that interpolate the channel between two of them
_SHARED_ROWS = 30.0  # the weight of the shared Doppler spectrum, in samples of a mode's own
_STRONG = 30.0  # modes this far above the noise count alike in that spectrum


def horizons(link: Link) -> Vector:
    """In SRS periods after the newest: the middle of the data, for each group of slots that it is the newest for."""
    srs, count = link.srs, min(link.srs.period_slots, _MAX_AGES)
    ages = (np.arange(count) + 0.5) * srs.period_slots / count - 0.5
    return (link.delay_slots + ages + link.data_symbols / 28 - (srs.symbols.mean() + 0.5) / 14) / srs.period_slots


def window_moments(series: NDArray[np.complex128], offsets: NDArray[np.int64]) -> NDArray[np.complex128]:
    """[mode, i, j]: the mean of conj(x[t + offsets[i]]) x[t + offsets[j]], over the t that keep all inside `series`.

    It is the autocorrelation less the windows that overhang the ends, which costs far less than all windows.
    """
    offsets, count = offsets - offsets[0], series.shape[1]
    span = offsets[-1]
    spectra = fft.fft(series, fft.next_fast_len(count + span))
    correlation = fft.ifft(spectra.real**2 + spectra.imag**2)
    padded = np.pad(series, ((0, 0), (span, span)))
    overhanging = padded[:, offsets[:, None] + np.r_[:span, count : count + span]]
    return (correlation[:, offsets - offsets[:, None]] - overhanging.conj() @ overhanging.mT) / (count - span)


class Predictor:
    """Takes SRS [rx, tone] scaled to unit noise, one a period, and gives the power to expect on the link's tones.

    Its rows are the `horizons`, then `lag` whole periods ahead, which a later SRS can check, then the present.
    `error_ratios` are the horizons' mean squared errors, over that of the checked row.
    """

    def __init__(self, link: Link) -> None:
        self.link, self.lag = link, max(1, round(float(horizons(link).mean())))
        self._horizons = np.r_[horizons(link), self.lag, 0, 1]
        size = link.num_rx * link.srs.num_subcarriers
        self._past = np.zeros((_HISTORY + _REFIT, size), np.complex64)
        start = np.random.default_rng(0).normal(size=(size, min(size, _MODES_PER_ANTENNA * link.num_rx, _MAX_MODES)))
        self._basis = np.linalg.qr(start).Q.astype(np.complex64)
        self.restart()

    def restart(self) -> None:
        self.count, self._next_fit = 0, 1

    def expected(self) -> Samples:
        """The next SRS."""
        return np.vecdot(self._ahead[:, -1].conj(), self._modes).reshape(self.link.num_rx, -1)

    def add(self, srs: Samples) -> NDArray[np.float32]:
        """[row, tone]: the sum of |h|² over antennas."""
        self._past[self.count] = flat = srs.ravel()
        self.count += 1
        if self.count == self._next_fit:
            with one_blas_thread():
                self._fit()
        else:
            self._series[:, self._end] = np.vecdot(self._mode_rows, flat)  # a product would wake BLAS's threads
            self._end += 1
        self._ahead = np.vecdot(self._filters, self._series[:, None, self._end - TAPS : self._end])
        h = (self._ahead.T[:-1] @ self._onto_tones).reshape(len(self._missed), self.link.num_rx, -1)
        return np.vecdot(h.mT, h.mT).real + self._missed

    def fill_in(self) -> NDArray[np.float32]:
        """As `add`, with the prediction in place of a missing SRS."""
        guess, most = self.expected(), 4 * self._mean_energy
        # A filter that feeds on its own output may run away.
        return self.add(guess * math.sqrt(most / max(np.vdot(guess, guess).real.item(), most)))

    def _fit(self) -> None:
        if (dropped := self.count - _HISTORY) > 0:
            self._past[:_HISTORY], self.count = self._past[dropped : self.count], _HISTORY
        self._next_fit = self.count + min(1 + self.count // 3, _REFIT)
        past = self._past[: self.count]
        series, powers = self._find_modes(past)
        on_tones = self._modes.T.reshape(len(powers), self.link.num_rx, -1)[..., self.link.tones]
        self._mode_rows, self._onto_tones = np.ascontiguousarray(self._modes.T), on_tones.reshape(len(powers), -1)
        self._series, self._end = np.zeros((len(powers), TAPS + _REFIT), np.complex64), TAPS
        self._series[:, :TAPS] = series[:, np.arange(-TAPS, 0).clip(-self.count)]

        filters, errors = self._fit_filters(series.astype(complex), powers)
        self._filters = np.ascontiguousarray(filters.mT.conj(), np.complex64)
        self._mean_energy = np.vdot(past, past).real.item() / len(past) + 1
        outside = max(self._mean_energy - past.shape[1] - (powers - 1).sum(), 0)
        missed = errors[:, :-1].T @ (abs(on_tones) ** 2).sum(axis=1) + outside / self.link.srs.num_subcarriers
        self._missed, totals = missed.astype(np.float32), missed.mean(axis=1) + 1e-9
        self.error_ratios: list[float] = (totals[:-2] / totals[-2]).clip(1 / 3, 3).tolist()

    def _find_modes(self, past: Samples) -> tuple[Samples, Vector]:
        """One step of subspace iteration. Returns the series [mode, time] of those above the noise, and their power."""
        grown = past.T @ (past @ self._basis.conj()).conj()
        basis = linalg.qr(grown + self._basis, mode="economic", overwrite_a=True, check_finite=False)[0]
        series = basis.conj().T @ past.T
        powers, turns = np.linalg.eigh(series @ series.conj().T / len(past))
        self._basis = basis @ turns
        edge = (1 + math.sqrt(past.shape[1] / len(past))) ** 2  # the largest eigenvalue of noise alone
        kept = powers >= min(1.1 * edge, powers[-1])
        self._modes = self._basis[:, kept]
        return turns[:, kept].conj().T @ series, np.maximum(powers[kept].astype(float), 1.001)

    def _fit_filters(self, series: NDArray[np.complex128], powers: Vector) -> tuple[NDArray[np.complex128], Vector]:
        """The filters [mode, tap, horizon], and the power that they miss [mode, horizon]."""
        count, far = series.shape[1], self._horizons[:-2]
        taps, reach = min(TAPS, max(1, count // 8)), min(_REACH, max(1, count // 16))
        around = np.arange(math.floor(far.min()) - reach + 1, math.floor(far.max()) + reach + 1)
        offsets = np.union1d(np.arange(1 - taps, 2), around[around > 0])
        filters, rows = np.zeros((len(powers), TAPS, len(self._horizons)), complex), count - np.ptp(offsets)
        if rows < max(2, taps):  # too little to go by, so the last SRS stands
            filters[:, -1] = 1
            return filters, np.zeros((len(powers), len(self._horizons)))

        own, signals, noise = window_moments(series, offsets), (powers - 1)[:, None, None], np.eye(len(offsets))
        weights = np.minimum(signals, _STRONG) / signals
        values, vectors = np.linalg.eigh((weights * (own - noise)).sum(axis=0) / (weights * signals).sum())
        shared, share = (vectors * values.clip(0)) @ vectors.conj().T, _SHARED_ROWS / (_SHARED_ROWS + rows)
        moments = (1 - share) * own + share * (signals * shared + noise)

        # The channel between SRS is interpolated around the middle of its Doppler spectrum, with a Kaiser taper.
        distances = self._horizons - offsets[:, None]
        taper = special.i0(reach * np.sqrt((1 - (distances / reach) ** 2).clip(0))) * (abs(distances) < reach)
        between = np.sinc(distances) * taper
        between = between / between.sum(axis=0) * np.exp(1j * np.angle(shared[taps - 1, taps]) * distances)
        towards = (moments - noise) @ between
        loading = (1e-6 + 0.3 / rows**1.5) * signals * noise[:taps, :taps]
        filters[:, -taps:] = solved = np.linalg.solve(moments[:, :taps, :taps] + loading, towards[:, :taps])
        errors = (between.conj() * towards).sum(axis=1) - (solved.conj() * towards[:, :taps]).sum(axis=1)
        return filters, errors.real.clip(0)
