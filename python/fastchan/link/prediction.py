"""Predicting the channel at transmission time from past SRS, given its type."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan.link.information import Vector, effective_snr_db
from fastchan.link.model import Link
from fastchan.link.trajectory import Heard, Trajectory
from fastchan.phy import Channel
from fastchan.phy.delays import steering
from fastchan.phy.estimates import window_basis

SNR_STEP_DB = 3
_HISTORY = 16  # SRS
_MAX_AGES = 8  # filters over one SRS period
_CALIBRATION_S = 8.0


class Predictor:
    """A Wiener filter for each delay and antenna eigenmode of a type, at one mean SNR.

    Its prediction is turned into the effective SNR that is reached with probability 1 - target, by a
    regression on a simulation of that type.
    """

    def __init__(self, channel: Channel, link: Link, snr_db: float) -> None:
        self.link, srs = link, link.srs
        basis, powers = window_basis(srs), channel.taps.total_powers  # a direct path is predicted as one more slow tap
        tones = srs.comb * srs.spacing_hz * np.arange(srs.num_subcarriers)
        modes, sizes, _ = np.linalg.svd(
            basis.conj().T @ steering(tones, channel.taps.delays_ns) * np.sqrt(powers), full_matrices=False
        )
        noise = 10 ** (-snr_db / 10) / srs.num_symbols
        kept = sizes**2 > min(0.02 * noise, 1e-3 * sizes[0] ** 2)
        strengths, antennas = np.linalg.eigh(channel.correlation_matrix(1, link.num_rx))
        self._into = np.kron(antennas.conj(), modes[:, kept].conj()).astype(np.complex64)
        self._onto_tones = (basis[link.tones] @ modes[:, kept]).T.astype(np.complex64)
        variances = np.outer(strengths.clip(1e-9), sizes[kept] ** 2).ravel()

        past = -np.arange(_HISTORY) * srs.period_slots * srs.slot_duration_s
        ages = (np.arange(count := min(srs.period_slots, _MAX_AGES)) + 0.5) * srs.period_slots / count - 0.5
        ahead = (
            link.delay_slots + ages + link.data_symbols / 28 - (srs.symbols.mean() + 0.5) / 14
        ) * srs.slot_duration_s
        among, towards = (
            special.j0(2 * np.pi * channel.doppler_hz * np.subtract.outer(past, t)) for t in (past, ahead)
        )
        # A little extra noise keeps the filters from leaning on the exact Doppler spectrum.
        filters = np.linalg.solve(among + (noise / variances + 1e-4)[:, None, None] * np.eye(_HISTORY), towards[None])
        self._filters = filters.T.astype(np.float32)  # [age, past, mode]
        missed = variances * (1 - np.einsum("mpa,pa->am", filters, towards))
        # [age, tone]: the power that the prediction misses, as a share of the mean.
        self._missed = missed.reshape(count, link.num_rx, -1).sum(axis=1) @ abs(self._onto_tones) ** 2 / link.num_rx
        self._fit(channel, snr_db)

    def _raw(self, heard: Heard, slots: NDArray[np.int64]) -> tuple[Vector, NDArray[np.int64]]:
        """The effective SNR [slot, order] of the expected channel gain, and each slot's filter."""
        latest, ages = heard.latest[slots], heard.age[slots] * len(self._filters) // self.link.srs.period_slots
        first, channel = max(0, latest.min() - _HISTORY), heard.denoised.channel
        modes = channel[first : latest.max() + 1].reshape(-1, len(self._into)) @ self._into
        predicted = np.zeros((len(slots), modes.shape[1]), np.complex64)
        for back in range(_HISTORY):
            predicted += self._filters[ages, back] * modes[(latest - first - back).clip(0)]
        h = (predicted.reshape(-1, len(self._onto_tones)) @ self._onto_tones).reshape(len(slots), self.link.num_rx, -1)
        mean_snr = 10 ** (heard.report("long-term")[latest, :1] / 10)
        snr = (h.real**2 + h.imag**2).sum(axis=1) / heard.noise[latest, None] + mean_snr * self._missed[ages]
        return effective_snr_db(self.link.sinr(snr, 1.0)), ages

    def _fit(self, channel: Channel, snr_db: float) -> None:
        link, rng = self.link, np.random.default_rng(0)
        skipped = link.delay_slots + (_HISTORY + 1) * link.srs.period_slots
        count = min(
            round(_CALIBRATION_S / link.srs.slot_duration_s), 2**21 * link.srs.period_slots // link.srs.num_subcarriers
        )
        run = Trajectory(link, channel, np.full(skipped + count, snr_db), 0, "calibration/predictor")
        slots = skipped + np.sort(rng.choice(count, min(count, 4000), replace=False))
        (raw, ages), truth = self._raw(run.heard, slots), run.effective_db(slots)
        width, target = float(np.median(link.schemes.width_db)), link.bler_target
        self._lines = np.zeros((len(self._filters), 4, 3))
        for age, order in np.ndindex(self._lines.shape[:2]):
            x, y = raw[ages == age, order], truth[ages == age, order]
            # A line through the errors, held level where the predictions hardly vary.
            error, centered = y - x, x - x.mean()
            slope = centered @ error / (centered @ centered + 0.05 * len(x))
            error = error - slope * centered
            low = np.quantile(error + width * rng.normal(size=len(x)), target) - width * special.ndtri(target)
            self._lines[age, order] = x.mean(), slope, low

    def __call__(self, heard: Heard, slots: NDArray[np.int64]) -> Vector:
        """[slot, order], to be compared with the AWGN thresholds."""
        raw, ages = self._raw(heard, slots)
        mean, slope, low = self._lines[ages].transpose(2, 0, 1)
        return raw + slope * (raw - mean).clip(-6, 6) + low


def extrapolate(heard: Heard) -> Vector:
    """[SRS, order], for no known type: the last report, trusted as far as reports have foretold later ones."""
    link, reports = heard.link, heard.report("per-subcarrier")
    lag, out = math.ceil((link.delay_slots + 0.5) / link.srs.period_slots), np.empty(reports.shape)
    for order, report in enumerate(reports.T):
        mean = heard.smooth(report)
        swing = report - mean
        variance = heard.smooth(swing**2) + 1e-6
        slope = (heard.smooth(swing * np.r_[np.zeros(lag), swing][: len(swing)]) / variance).clip(0, 1)
        out[:, order] = (
            mean + slope * swing + special.ndtri(link.bler_target) * 0.7 * np.sqrt(variance * (1 - slope**2))
        )
    # The margin is on the bold side, since the outer loop can only back off.
    return out


predictor = lru_cache(maxsize=512)(Predictor)
