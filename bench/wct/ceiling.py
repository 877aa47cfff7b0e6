"""The accuracy of the Bayes classifier on one slot, computed without fastchan's recogniser.

    python bench/wct/ceiling.py [SLOTS]

SLOTS are for each default type and SNR from 0 to 30 dB. With the ideal receiver the classifier is told the SNR. With
the impaired one it is told the noise level and the frequency offset, and averages over the SNR, timing and phases.
"""

import sys

import numpy as np
from scipy import special

from fastchan import phy, wct

SRS, SNRS_DB = phy.SRS(), np.arange(31)
TONES_HZ = SRS.offsets_hz
_FADING_STEP_NS, _FLAT_STEP_NS = 5.0, 0.4  # a flat channel at 30 dB shows its timing to 0.2 ns
_FLAT_TIMINGS = 128  # the likeliest, which hold all of the evidence


def _log_i0(x: np.ndarray) -> np.ndarray:
    return np.log(special.i0e(x)) + abs(x)


def _turns(step_ns: float, most_ns: float) -> np.ndarray:
    """[timing, tone]: what undoes each timing error."""
    return np.exp(2e-9j * np.pi * np.outer(np.linspace(-most_ns, most_ns, int(2 * most_ns / step_ns) + 1), TONES_HZ))


def fading_evidence(y: np.ndarray, channel: phy.Channel, snrs: np.ndarray, most_ns: float) -> np.ndarray:
    """The log-likelihood over noise of `y` [slot, rx, tone], whose noise has variance 1."""
    steering = np.exp(-2e-9j * np.pi * np.outer(TONES_HZ, channel.taps.delays_ns)) * np.sqrt(channel.taps.total_powers)
    modes, sizes, _ = np.linalg.svd(steering, full_matrices=False)
    z = np.tensordot(y, _turns(_FADING_STEP_NS, most_ns)[..., None] * modes.conj(), (2, 1))  # [slot, rx, timing, mode]
    rho = channel.correlation_matrix(1, 2)[0, 1].real
    # The antennas' sum and difference fade independently.
    gains = snrs[:, None] * sizes**2 * np.array([1 + rho, 1 - rho])[:, None, None]
    of_sum, of_difference = gains / (1 + gains)
    powers = (abs(z) ** 2).sum(axis=1) @ (of_sum + of_difference).T / 2 - np.log1p(gains).sum(axis=(0, 2))
    cross = (z[:, 0].conj() * z[:, 1]) @ (of_sum - of_difference).T
    logs = powers + (_log_i0(abs(cross)) if most_ns else cross.real)
    return special.logsumexp(logs, axis=(1, 2)) - np.log(logs[0].size)


def flat_evidence(y: np.ndarray, snrs: np.ndarray, most_ns: float) -> np.ndarray:
    sums, energy = y @ _turns(_FLAT_STEP_NS, most_ns).T, snrs * y[0].size
    if not most_ns:
        return 2 * np.sqrt(snrs) * sums.real.sum(axis=(1, 2)) - energy
    best = np.argpartition(-abs(sums).sum(axis=1), _FLAT_TIMINGS)[:, None, :_FLAT_TIMINGS]
    logs = _log_i0(2 * np.take_along_axis(abs(sums), best, 2)[..., None] * np.sqrt(snrs)).sum(axis=1) - energy
    return special.logsumexp(logs, axis=(1, 2)) - np.log(sums.shape[2] * len(snrs))


def main(slots: int) -> None:
    for name, impairments in ("Ideal", None), ("Impaired", phy.Impairments(gain_db=0, frequency_hz=0)):
        hits, most_ns = [], impairments.timing_ns if impairments else 0.0
        for snr_db in SNRS_DB:
            # The two symbols fade alike at 5 Hz, so their mean has all that there is, at twice the SNR.
            snrs = 2 * 10 ** ((SNRS_DB if impairments else np.array([snr_db])) / 10)
            for label, channel in enumerate(wct.DEFAULT_TYPES):
                y = phy.sound(channel, SRS, slots, snr_db, 100 * snr_db + label, impairments=impairments)
                y = y[:, :, 0].mean(axis=2) * np.sqrt(2 * 10 ** (snr_db / 10))
                logs = [
                    flat_evidence(y, snrs, most_ns) if own.is_awgn else fading_evidence(y, own, snrs, most_ns)
                    for own in wct.DEFAULT_TYPES
                ]
                hits.append(np.argmax(logs, axis=0) == label)
        print(f"{name}: {100 * np.mean(hits):.2f}% ± {196 * np.std(hits) / np.size(hits) ** 0.5:.2f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
