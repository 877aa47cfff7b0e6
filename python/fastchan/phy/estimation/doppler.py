"""The Doppler of consecutive slots, from their correlation over time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan import _jobs as jobs
from fastchan._arrays import Vector
from fastchan._backend import array_module, backend_for, scipy_module, vecdot
from fastchan.phy.estimation.delay_spectrum import Noise
from fastchan.phy.estimation.running import Running
from fastchan.phy.srs.tones import Layout

_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_NEAR_LAGS = 4  # those that show a receiver's jumps
_NO_COHERENCE = 0.015  # their mean squared correlation; up to the aliasing limit, fading leaves twice as much
_DOPPLER_STEPS = 120
_WIDEST_LANES = 16


class Correlations(NamedTuple):
    """Row i is from slots 0 to i."""

    magnitude: Vector  # [slot, lag]; NaN where it cannot be measured
    error: Vector  # [slot, lag]: how close to 1 the noise lets it be told from 1
    jumps: NDArray[np.bool_]  # [slot]: the receiver's phase, gain or timing changes between slots


def aliasing_limit_hz(srs: Layout) -> float:
    """The highest Doppler that an SRS samples without aliasing.

    Args:
        srs: A `phy.SRS` or `phy.Tones`.

    Returns:
        Half its rate, in Hz.
    """
    return 0.5 / srs.period_s


def _lagged(running: Running, name: str, values: Any) -> list[Any]:
    """For each lag, the values of that many slots earlier."""
    joined = running.with_earlier(name, values, _LAGS[-1])
    return [joined[_LAGS[-1] - lag : len(joined) - lag] for lag in _LAGS]


class _Pairs(NamedTuple):
    both: Any  # [slot, lag]: it and the earlier slot were heard
    so_far: Vector  # their number; NaN before the first


def _coherent(running: Running, h: NDArray[np.complex64], noise: Vector, pairs: _Pairs) -> tuple[Vector, Vector]:
    """The magnitude of the correlation of `h` [slot, link, tone], which a frequency offset leaves alone."""
    flat = h.reshape(len(h), h.shape[1] * h.shape[2])
    noise = noise * flat.shape[1]
    signal = vecdot(flat, flat).real - noise
    signals = (signal[:, None] + np.stack(_lagged(running, "signal", signal), axis=1)) / 2
    power = np.where(np.isnan(pairs.so_far), np.nan, np.maximum(running.sums("power", signals * pairs.both), 1e-300))
    products = np.stack([vecdot(earlier, flat) for earlier in _lagged(running, "channel", flat)], axis=1)
    share = np.minimum(running.sums("noise", noise[:, None] * pairs.both), 1e3 * power) / power
    seen = np.minimum(abs(running.sums("products", products)), power) / power
    return seen, 1e-5 + share * (0.03 + 4 / np.sqrt(pairs.so_far * flat.shape[1]))


class _Ripple(NamedTuple):
    """Of |h|² over tones, less each slot's power. Its correlation is that of h squared, whatever the phase."""

    energy: Any  # [slot, term]
    products: list[Any]  # [slot, term] for each lag
    blur: Vector  # [slot]: the noise's part of each term's energy
    snr: Vector  # [slot]: the power over the noise
    links: int

    @classmethod
    def of(cls, running: Running, h: NDArray[np.complex64], noise: Vector, heard: Any) -> "_Ripple":
        gains = h.real**2 + h.imag**2
        power = np.maximum(gains.mean(axis=(1, 2)), 1e-37)
        # In the cosine transform a ripple has few terms, and the rest, which hold only noise, can be left out.
        terms = scipy_module("fft", h).dct(gains / power[:, None, None], norm="ortho", overwrite_x=True)
        terms[..., 0] = 0
        energy, *products = (
            np.einsum("nld,nld->nd", terms, own) for own in [terms, *_lagged(running, "ripple", terms)]
        )
        share = np.minimum(noise / power, 1) * heard
        return cls(energy, products, h.shape[1] * share * (2 - share), power / np.maximum(noise, 1e-37), h.shape[1])


def _envelope(
    running: Running, ripple: _Ripple, scale: Vector, pairs: _Pairs, count: Vector, is_wanted: bool = True
) -> tuple[Vector, Vector]:
    """The correlation of the ripple, each slot's times its `scale`. Unless it `is_wanted`, only the totals move on."""
    xp, blur = array_module(scale), ripple.blur * scale**2
    blurs, before = running.sums("blur", blur), running.total("energy")
    running.add("energy", ((scale**2).astype(np.float32) @ ripple.energy).astype(float))
    least = blurs * (3 + 20 / np.sqrt(count * ripple.links)) + 1e-9
    # Energies only grow, so a term that ends the batch under the least limit was never kept.
    used = xp.flatnonzero((running.total("energy") > least.min()) & is_wanted)

    def sums(values: Any, totals: Any) -> Any:
        """[term, slot], of those used; cumsum is several times as fast along rows."""
        return np.cumsum(values, axis=1, dtype=float) + (totals + xp.zeros(ripple.energy.shape[1]))[used, None]

    kept = sums(ripple.energy.T[used] * scale**2, before) > least
    energy, terms = (
        ripple.energy * (scale**2).astype(np.float32)[:, None] - blur.astype(np.float32)[:, None],
        kept.sum(axis=0),
    )
    seen, error = xp.empty((2, len(scale), len(_LAGS)))
    earlier = zip(_lagged(running, "scale", scale), _lagged(running, "own", energy), ripple.products, strict=True)
    for place, (earlier_scale, earlier_energy, products) in enumerate(earlier):
        weights, half = (scale * earlier_scale).astype(np.float32), pairs.both[:, place].astype(np.float32) / 2
        product = (sums(products.T[used] * weights, running.total(f"product {place}")) * kept).sum(axis=0)
        powers = (energy.T[used] + earlier_energy.T[used]) * half
        power = (sums(powers, running.total(f"power {place}")) * kept).sum(axis=0)
        running.add(f"product {place}", (weights @ products).astype(float))
        running.add(f"power {place}", (half @ energy + half @ earlier_energy).astype(float))
        power[power <= 0] = np.nan
        seen[:, place] = np.minimum(product / power, 1)
        error[:, place] = 1e-3 + blurs / power * (0.15 * terms + 2 * np.sqrt(terms / pairs.so_far[:, place]))
    return seen, error


def _from_lag_zero(seen: Vector, error: Vector) -> tuple[Vector, Vector]:
    """Without the drop between lags 0 and 1 that slow fading cannot make: noise that was not seen, or small jumps."""
    to_lag_zero = array_module(seen).asarray([1.5, -0.6, 0.1])
    drop = np.nan_to_num((seen[:, 2] > 0.5) * (1 - seen[:, :3] @ to_lag_zero)).clip(0, 0.5)[:, None]
    return np.minimum(seen / (1 - drop), 1), error + 0.2 * drop


class Correlator:
    """From the complex channel, unless its envelope shows that the receiver jumps; then from the envelope.

    Call it with one batch of consecutive slots after another.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout, self._running, self._by_power, self._by_noise = layout, Running(), Running(), Running()

    def __call__(self, y: NDArray[np.complex64], noise: Noise) -> Correlations:
        count, xp, running = len(y), array_module(y), self._running
        if self._layout.hops or not count:
            missing = xp.full((count, len(_LAGS)), np.nan)
            return Correlations(missing, missing, xp.zeros(count, bool))
        h, variance = symbol_mean(y).reshape(count, y.shape[1] * y.shape[2], y.shape[4]), noise.variance / y.shape[3]
        heard: Any = h.view(np.float32).reshape(count, -1).any(axis=1)
        so_far = running.sums("pairs", both := heard[:, None] & np.stack(_lagged(running, "heard", heard), axis=1))
        pairs, slots = _Pairs(both, np.where(so_far > 0, so_far, np.nan)), running.sums("slots", heard).clip(1)
        coherent, error = _coherent(running, h, variance, pairs)
        # Taking out each slot's power makes slow fading look up to a third faster.
        ripple = _Ripple.of(running, h, variance, heard)
        envelope, envelope_error = _envelope(self._by_power, ripple, xp.ones(count), pairs, slots)
        paired = np.isfinite(coherent[:, :_NEAR_LAGS])
        lags = np.where(paired.any(axis=1), paired.sum(axis=1), np.nan)

        def near(values: Vector) -> Any:
            return np.where(paired, values[:, :_NEAR_LAGS], 0).sum(axis=1) / lags

        own, other, doubt = near(coherent**2), near(envelope), near(envelope_error + 2 * error)
        chance = 1 / np.sqrt(slots * h.shape[1])
        jumps = (1 - own > 4 * (1 - other + doubt)) | (other - 1.5 * own > chance * (1 - other) + doubt * other)
        jumps |= np.isfinite(other) & (own < _NO_COHERENCE)
        # A flat channel has no ripple, so there fast fading cannot be told from jumps of phase.
        is_flat = np.isnan(other) & ~(coherent[xp.arange(count), paired.argmax(axis=1)] > 0.8)
        magnitude, error = _from_lag_zero(np.where(is_flat[:, None], np.nan, coherent), error)
        over_noise = _envelope(self._by_noise, ripple, ripple.snr * heard, pairs, slots, bool(jumps.any()))
        if jumps.any():
            by_power, by_noise = (
                np.stack(_from_lag_zero(np.sqrt(seen.clip(0)), blur))
                for seen, blur in ((envelope, envelope_error), over_noise)
            )
            # The noise shows the receiver's gain but not the transmitter's. The wrong scale loses correlation.
            better = np.nansum(by_noise[0], axis=1) > np.nansum(by_power[0], axis=1)
            magnitude[jumps], error[jumps] = np.where(better[:, None], by_noise, by_power)[:, jumps]
        return Correlations(magnitude, error, jumps | is_flat)


def symbol_mean(y: NDArray[np.complex64]) -> NDArray[np.complex64]:
    """[slot, rx, port, tone]. NumPy's own mean divides by a complex number, which takes three times as long."""
    return sum((y[:, :, :, symbol] for symbol in range(1, y.shape[3])), y[:, :, :, 0]) * np.float32(1 / y.shape[3])


def doppler_scores(seen: Correlations, layout: Layout, dopplers_hz: Vector) -> NDArray[np.float32]:
    """[slot, Doppler]: the log-likelihood of one pair of slots, averaged over the lags; 0 where none is measured."""
    padded = np.resize(dopplers_hz, -(-len(dopplers_hz) // _WIDEST_LANES) * _WIDEST_LANES)
    deficits = 1 - abs(special.j0(2 * np.pi * layout.period_s * np.outer(_LAGS, padded)))
    with backend_for(seen.magnitude) as backend:
        scores = backend.xp.empty((len(seen.jumps), len(padded)), np.float32)
        backend.run(
            jobs.DopplerScores(
                magnitude=backend.array(seen.magnitude),
                error=backend.array(seen.error),
                count=len(scores),
                lags=len(_LAGS),
                deficits=backend.array(deficits, np.float32),
                dopplers=len(padded),
                scores=scores,
            )
        )
    return scores[:, : len(dopplers_hz)]


def doppler_grid_hz(layout: Layout, steps: int = _DOPPLER_STEPS) -> Vector:
    limit = aliasing_limit_hz(layout)
    return np.r_[0, np.geomspace(limit / 2000, limit, steps)]


def doppler_hz(seen: Correlations, layout: Layout) -> Vector:
    scores = doppler_scores(seen, layout, grid := doppler_grid_hz(layout))
    return np.where(scores.any(axis=1), array_module(scores).asarray(grid)[scores.argmax(axis=1)], np.nan)
