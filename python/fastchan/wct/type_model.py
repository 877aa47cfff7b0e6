"""One channel type as tables for the likelihood kernel.

A type is a Gaussian whose covariance has a few modes over time and frequency, each repeated over the
antennas with their correlation, plus a direct path as its mean.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special

from fastchan import _jobs as jobs
from fastchan._backend import Resident
from fastchan.phy.channels.channel import LOS_DOPPLER_SHARE, Channel
from fastchan.phy.estimation.delays import steering
from fastchan.phy.synthesis.impairments import Impairments
from fastchan.wct.subspace import NOISE_FLOOR, Subspace, split_table

SNRS_DB = np.arange(-30.0, 53.0)
# With an unknown gain, the mean SNR is integrated over this range around the one that the slot shows.
BELOW_DB, ABOVE_DB = 7, 11
_SNR_PRIOR_NATS = math.log(1e3)  # the width of the flat part of its prior
_NO_DIRECT_PATH, _UNIT_GAIN, _FROM_SNR, _FITTED = range(4)


def _snr_penalty(snr_db: Any) -> Any:
    """Minus the log prior of the mean SNR: flat where links work, 0 to 30 dB, and at most 3 nats lower elsewhere."""
    return np.minimum(np.maximum(abs(snr_db - 15) - 15.5, 0) * 0.3, 3)


class Geometry(NamedTuple):
    """The piece of a slot that is modelled at once, and what the receiver does not know."""

    frequencies_hz: NDArray[np.float64]  # from their middle
    times_s: NDArray[np.float64]
    num_rx: int
    antennas: tuple[int, ...]  # those that are in use
    num_ports: int
    ports: list[int]  # those that the piece holds
    impairments: Impairments


def _modes(channel: Channel, geometry: Geometry) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The modes [symbol, tone, mode], their variances, and the direct path's part in each."""
    frequencies, times = geometry.frequencies_hz, geometry.times_s - geometry.times_s[0]
    powers, direct_power = channel.taps.powers
    taps = steering(frequencies, channel.taps.delays_ns)
    # Where the frequency offset is unknown, the direct path's Doppler is removed with it.
    turning_hz = 0 if geometry.impairments.frequency_hz else LOS_DOPPLER_SHARE * channel.doppler_hz
    direct = math.sqrt(direct_power) * np.outer(np.exp(2j * np.pi * turning_hz * times), taps[:, 0])
    if channel.is_awgn:
        return direct[..., None] / np.linalg.norm(direct), np.zeros(1), np.array([np.linalg.norm(direct)])
    in_tone, sizes, _ = np.linalg.svd(taps * np.sqrt(powers), full_matrices=False)
    strengths, in_time = np.linalg.eigh(special.j0(2 * np.pi * channel.doppler_hz * np.subtract.outer(times, times)))
    variances, means = np.outer(strengths.clip(0), sizes**2), in_time.T @ direct @ in_tone.conj()
    t, m = np.nonzero(variances + abs(means) ** 2 > 0.05 * NOISE_FLOOR)
    return in_time[:, None, t] * in_tone[None, :, m], variances[t, m], means[t, m]


def _timing_series(modes: NDArray[Any], subspace: Subspace, geometry: Geometry) -> NDArray[Any]:
    """[symbol, dimension, mode, term]: what turns a projected slot into each mode's Chebyshev series in the timing."""
    turn = 2e-9 * np.pi * geometry.impairments.timing_ns * geometry.frequencies_hz.max()
    terms = 1 if turn == 0 else next(q for q in range(math.ceil(turn) + 1, 9999) if abs(special.jv(q, turn)) < 1e-7)
    nodes = geometry.impairments.timing_ns * np.cos(np.pi * (np.arange(terms) + 0.5) / terms)
    series = fft.dct(steering(geometry.frequencies_hz, nodes).conj(), axis=1) / terms
    series[:, 0] /= 2
    shifted = (modes.conj()[..., None] * series[:, None]).reshape(*modes.shape[:2], -1)
    return (subspace.basis.T @ shifted).reshape(len(modes), -1, modes.shape[2], terms)


def type_tables(channel: Channel, subspace: Subspace, geometry: Geometry) -> Resident[jobs.TypeTables]:
    impairment_ranges, ports = geometry.impairments, np.array(geometry.ports)
    modes, variances, means = _modes(channel, geometry)
    series = _timing_series(modes, subspace, geometry)
    order = (ports * geometry.num_rx + np.array(geometry.antennas)[:, None]).ravel()  # antenna by antenna
    correlation, links = (
        channel.correlation_matrix(geometry.num_ports, geometry.num_rx)[np.ix_(order, order)],
        len(order),
    )
    values, vectors = np.linalg.eigh(correlation)
    correlation = (vectors * values.clip(0)) @ vectors.conj().T

    snrs = 10 ** (SNRS_DB / 10)
    roots = np.linalg.cholesky(np.outer(snrs, variances)[..., None, None] * correlation + np.eye(links))
    whitening = np.linalg.inv(roots)
    log_determinants = 2 * np.log(roots.diagonal(axis1=2, axis2=3).real).sum(axis=(1, 2))
    direct = whitening.sum(axis=3) * means[:, None]

    has_direct = channel.taps.los_power_db is not None
    knows_gain = not impairment_ranges.gain_db
    fitted, integrated = channel.is_awgn and not knows_gain, not (channel.is_awgn or knows_gain)
    step = 1 if has_direct else 2
    log_weight = math.log(step * math.log(10) / 10 / _SNR_PRIOR_NATS) if integrated else 0.0
    log_weight += fitted * 0.5 * math.log(4 * math.pi / _SNR_PRIOR_NATS**2)
    amplitude = _FITTED if fitted else (_FROM_SNR if integrated else _UNIT_GAIN) * has_direct
    common_phase = impairment_ranges.timing_ns > 0 or impairment_ranges.frequency_hz > 0 or not channel.is_awgn
    links_per_phase = len(ports) if impairment_ranges.phase_deg else links * common_phase
    if not has_direct and np.allclose(correlation, np.eye(links)):
        links_per_phase = 0  # phases change nothing here
    cells = 2e-9 * impairment_ranges.timing_ns * 8 * np.ptp(geometry.frequencies_hz)
    return Resident(
        jobs.TypeTables(
            links=links,
            size=series.shape[0] * series.shape[1],
            samples=subspace.samples,
            modes=series.shape[2],
            terms=series.shape[3],
            timing_nodes=16 * math.ceil(cells / 16) or 1,
            expansion=split_table(series.reshape(-1, series.shape[2] * series.shape[3])),
            snr_rows=(BELOW_DB + ABOVE_DB) // step + 1 if integrated else 1,
            snr_step=step,
            whitening=whitening.astype(np.complex64, order="C").view(np.float32),
            direct=direct.astype(np.complex64, order="C").view(np.float32),
            snr_terms=np.column_stack([snrs, log_determinants + integrated * _snr_penalty(SNRS_DB)]).astype(np.float32),
            links_per_phase=links_per_phase,
            amplitude=amplitude,
            knows_gain=bool(knows_gain),
            first_row_db=SNRS_DB[0] + BELOW_DB * (not knows_gain),
            last_row=len(SNRS_DB) - 1 - (BELOW_DB + ABOVE_DB) * (not knows_gain),
            log_weight=log_weight,
            penalty=(penalty := _snr_penalty(np.arange(SNRS_DB[0], SNRS_DB[-1], 0.5))),
            num_penalties=len(penalty),
            first_penalty_db=SNRS_DB[0],
        )
    )
