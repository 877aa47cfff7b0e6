"""A channel's parameters measured from its SRS, with no assumption about its type."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan.phy.delays import delay_basis
from fastchan.phy.srs import SRS

Vector = NDArray[np.float64]

_DELAY_WINDOW_NS = (-600.0, 5600.0)  # the cyclic prefix at 15 kHz, and some timing error
_SPREAD_LAG_HZ = 90e3
_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_DOPPLER_STEPS = 120


class Estimates(NamedTuple):
    """Each is [slot], and NaN where the layout or the signal cannot show it."""

    snr_db: Vector
    delay_spread_ns: Vector
    antenna_correlation: Vector  # in magnitude, between the first and last receive antenna
    timing_ns: Vector
    doppler_hz: Vector


class Denoised(NamedTuple):
    """Slots with the noise at implausible delays removed."""

    channel: NDArray[np.complex64]  # [slot, rx, port, dimension]
    noise: Vector  # [slot]: the variance of one entry of `channel`
    sample_noise: Vector  # [slot]: that of one sample of y


@lru_cache(maxsize=8)
def window_basis(srs: SRS) -> NDArray[np.complex64]:
    low, high = _DELAY_WINDOW_NS
    frequencies = srs.comb * srs.spacing_hz * np.arange(srs.num_subcarriers)
    basis = delay_basis(frequencies, [(low + high) / 2], [1.0], (high - low) / 2, 1e-4)
    return basis[:, : max(1, 3 * len(frequencies) // 4)].astype(np.complex64)


def _energy(values: NDArray[Any]) -> Vector:
    flat = np.ascontiguousarray(values).reshape(len(values), int(np.prod(values.shape[1:]))).view(np.float32)
    return np.einsum("ni,ni->n", flat, flat, dtype=float)


def denoise(y: NDArray[np.complex64], srs: SRS) -> Denoised:
    basis, symbols = window_basis(srs), srs.repetition if srs.hops else srs.num_symbols
    rows = y[:, :, :, :symbols]
    inside = (rows.reshape(-1, len(basis)) @ basis.conj()).reshape(*rows.shape[:-1], basis.shape[1])
    total, spare = _energy(rows), np.prod(rows.shape[1:-1]) * (basis.shape[0] - basis.shape[1])
    noise = np.maximum(total - _energy(inside), 1e-6 * total + 1e-300) / spare
    return Denoised(inside.mean(axis=3), noise / symbols, noise)


def aliasing_limit_hz(srs: SRS) -> float:
    """The highest Doppler that SRS this far apart samples without aliasing."""
    return 0.5 / (srs.period_slots * srs.slot_duration_s)


def doppler_scores(slots: Denoised, srs: SRS, dopplers_hz: Vector) -> Vector:
    """[slot, Doppler]: the log-likelihood of one pair of slots, averaged over lags and all slots so far.

    Only the correlation's magnitude is used, so a frequency offset does not matter.
    """
    count, period_s = len(slots.channel), srs.period_slots * srs.slot_duration_s
    flat = slots.channel.reshape(count, int(np.prod(slots.channel.shape[1:])))
    noise = slots.noise * flat.shape[1]
    signal, scores = _energy(flat) - noise, np.zeros((count, len(dopplers_hz)), np.float32)
    used = np.zeros((count, 1))
    for lag in () if srs.hops else (lag for lag in _LAGS if lag < count):
        power = np.maximum(np.cumsum(signal[lag:] + signal[:-lag]) / 2, 1e-300)
        seen = np.minimum(
            abs(np.cumsum(np.einsum("ni,ni->n", flat[lag:], flat[:-lag].conj()), dtype=complex)) / power, 1
        )
        # Correlations closer to 1 than the noise lets us measure are not told apart.
        pairs = np.arange(1, count - lag + 1)
        sharpness = 1 / (1 + 1e-5 + 3 * np.cumsum(noise[lag:]) / power / np.sqrt(pairs * flat.shape[1]))[:, None]
        expected = sharpness * abs(special.j0(2 * np.pi * dopplers_hz * lag * period_s))
        scores[lag:] -= np.log(1 - expected**2) + 2 * (1 - expected * sharpness * seen[:, None]) / (1 - expected**2)
        used[lag:] += 1
    return scores / np.maximum(used, 1)


def doppler_hz(slots: Denoised, srs: SRS) -> Vector:
    limit = aliasing_limit_hz(srs)
    grid = np.r_[0, np.geomspace(limit / 2000, limit, _DOPPLER_STEPS)]
    scores = doppler_scores(slots, srs, grid)
    return np.where(scores.any(axis=1), grid[scores.argmax(axis=1)], np.nan)


def measure(y: NDArray[np.complex64], srs: SRS, timing_ns: Vector, continuous: bool) -> Estimates:
    def pooled(values: NDArray[Any]) -> Any:
        return (
            np.cumsum(values, dtype=np.result_type(values, float)) / np.arange(1, len(y) + 1) if continuous else values
        )

    slots, basis = denoise(y, srs), window_basis(srs)
    channel, noise, (tones, dimensions) = slots.channel, slots.noise, basis.shape
    links = channel.shape[1] * channel.shape[2]

    def form(left: NDArray[Any], right: NDArray[Any]) -> Any:
        """The sum over links of (left h)^H (right h), less what noise adds to it."""
        matrix = left.conj().T @ right
        moved = (channel.reshape(-1, dimensions) @ matrix.T).reshape(channel.shape)
        return pooled(np.einsum("nrpd,nrpd->n", channel.conj(), moved) - links * noise * np.trace(matrix))

    lag = int(np.clip(round(_SPREAD_LAG_HZ / (srs.comb * srs.spacing_hz)), 1, tones // 2))
    low, high = basis[:-lag], basis[lag:]
    first, last = channel[:, 0], channel[:, -1]
    powers = [pooled(_energy(part) - noise * channel.shape[2] * dimensions) for part in (first, last)]
    with np.errstate(invalid="ignore", divide="ignore"):
        snr_db = 10 * np.log10(
            pooled(_energy(channel) - links * dimensions * noise) / (links * tones * pooled(slots.sample_noise))
        )
        coherence = abs(form(low, high)) ** 2 / (form(low, low).real * form(high, high).real)
        spread_ns = np.sqrt(-np.log(coherence.clip(max=1)) + 0.0) / (2e-9 * np.pi * lag * srs.comb * srs.spacing_hz)
        correlation = abs(pooled(np.einsum("npd,npd->n", first.conj(), last))) / np.sqrt(powers[0] * powers[1])
    missing = np.full(len(y), np.nan)
    return Estimates(
        snr_db,
        spread_ns,
        correlation.clip(max=1) if channel.shape[1] > 1 else missing,
        pooled(timing_ns),
        doppler_hz(slots, srs) if continuous else missing,
    )
