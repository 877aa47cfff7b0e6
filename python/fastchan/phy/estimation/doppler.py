"""The Doppler of consecutive slots, from their correlation over time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan import _jobs as jobs
from fastchan._arrays import Vector
from fastchan._backend import array_module, backend_for, scipy_module, vecdot
from fastchan.phy.estimation.flags import Flag
from fastchan.phy.estimation.front_end import Occasions
from fastchan.phy.estimation.running import Running
from fastchan.phy.srs.tones import Layout

_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_NEAR_LAGS = 4  # those that show a receiver's jumps
_NO_COHERENCE = 0.015  # their mean squared correlation; up to the aliasing limit, fading leaves twice as much
_DOPPLER_STEPS = 120
_WIDEST_LANES = 16
_LEAST_SNR = 0.15  # of a slot that counts; each is scaled by its own power, so noise alone would count in full
_MOST_FOREIGN = 0.3  # of the power; with more, the Doppler may be that of another cell
_INTERFERENCE = int(Flag.INTERFERENCE)
# In cycles a period: those under the aliasing limit that lose most of their correlation in one, and those above it.
_FAST, _TOO_FAST = np.arange(0.18, 0.5, 0.005), np.r_[np.arange(0.5, 2, 0.015), np.geomspace(2, 100, 60)]
_ALIASING_NATS = 4.0  # by which the first must explain the slots better than the second
_MOST_LOST = (
    1.8  # the correlation that the ripple loses over that which the complex channel does, under Rayleigh fading
)
_LEAST_FADING = 0.6  # the variance of |h|² over its squared mean: 1 for Rayleigh fading, and 0.6 at a K-factor of 2 dB


class Correlations(NamedTuple):
    """Row i is from slots 0 to i."""

    magnitude: Vector  # [slot, lag]; NaN where it cannot be measured
    error: Vector  # [slot, lag]: how close to 1 the noise lets it be told from 1
    jumps: NDArray[np.bool_]  # [slot]: the receiver's phase, gain or timing changes between slots
    is_held: NDArray[np.bool_]  # [slot]: a direct path or the receiver may hold the complex channel still, or move it
    pairs: Vector  # [slot]: about how many independent pairs of slots are behind a small correlation
    most_hz: Vector  # [slot]: no higher Doppler would leave the symbols of a slot so alike


def aliasing_limit_hz(srs: Layout) -> float:
    """The highest Doppler that an SRS samples without aliasing.

    Args:
        srs: A `phy.SRS` or `phy.Tones`.

    Returns:
        Half its rate, in Hz.
    """
    return 0.5 / srs.period_s


def _padded(count: int) -> int:
    return -(-count // _WIDEST_LANES) * _WIDEST_LANES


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
    products: Any  # [lag, slot, term]
    blur: Vector  # [slot]: the noise's part of each term's energy
    snr: Vector  # [slot]: the power over the noise
    links: Vector  # [slot]: those in use

    @classmethod
    def of(cls, running: Running, gains: NDArray[np.float32], noise: Vector, heard: Any, links: Vector) -> "_Ripple":
        power = np.maximum(gains.mean(axis=(1, 2)), 1e-37)
        # In the cosine transform a ripple has few terms, and the rest, which hold only noise, can be left out.
        terms = scipy_module("fft", gains).dct(gains / power[:, None, None], norm="ortho", overwrite_x=True)
        terms[..., 0] = 0
        count, _, size = terms.shape
        products = array_module(terms).zeros((1 + len(_LAGS), count, _padded(size)), np.float32)
        for place, own in enumerate([terms, *_lagged(running, "ripple", terms)]):
            products[place, :, :size] = np.einsum("nld,nld->nd", terms, own)
        share = np.minimum(noise / power, 1) * heard
        blur = gains.shape[1] ** 2 / links * share * (2 - share)
        return cls(products[0], products[1:], blur, power / np.maximum(noise, 1e-37), links)


def _envelope(running: Running, ripple: _Ripple, scale: Vector, pairs: _Pairs, count: Vector) -> tuple[Vector, Vector]:
    """The correlation of the ripple, each slot's times its `scale`."""
    xp, blur, terms = array_module(scale), ripple.blur * scale**2, ripple.energy.shape[1]
    blurs, energy = running.sums("blur", blur), ripple.energy * (scale**2).astype(np.float32)[:, None]
    weights = scale[:, None] * np.stack(_lagged(running, "scale", scale), axis=1) * pairs.both
    totals, out = running.total("terms") + xp.zeros((len(_LAGS), 3, terms)), xp.empty((3, len(scale), len(_LAGS)))
    with backend_for(scale) as backend:
        backend.run(
            jobs.RippleSums(
                count=len(scale),
                earlier=_LAGS[-1],
                terms=terms,
                lags=len(_LAGS),
                gaps=backend.array(_LAGS, np.int64),
                energy=running.with_earlier("energy", energy, _LAGS[-1]),
                blur=running.with_earlier("blurs", blur.astype(np.float32), _LAGS[-1]),
                products=ripple.products,
                weights=weights.astype(np.float32),
                least=(blurs * (3 + 20 / np.sqrt(count * ripple.links)) + 1e-9).astype(np.float32),
                totals=totals,
                out=out,
            )
        )
    running.keep("terms", totals)
    kept, product, power = out
    power[power <= 0] = np.nan
    error = 1e-3 + blurs[:, None] / power * (0.15 * kept + 2 * np.sqrt(kept / pairs.so_far))
    return np.minimum(product / power, 1), error


def _fading(running: Running, gains: NDArray[np.float32], noise: Vector, slots: Vector) -> Vector:
    """The variance of `gains` [slot, link, tone] over their squared mean, less what their `noise` [slot, link] adds."""
    power = gains.mean(axis=2).astype(float)
    relative = gains / np.maximum(power, 1e-37).astype(np.float32)[..., None]
    squares = vecdot(relative, relative) / gains.shape[2] * power**2 - 4 * noise * power + 2 * noise**2
    means = running.sums("gains", power - noise)
    return slots * running.sums("squared gains", squares.sum(axis=1)) / (vecdot(means, means) + 1e-300) - 1


def _most_hz(running: Running, occasions: Occasions, layout: Layout) -> Vector:
    """From what changes between symbols at the delays of the paths. It is NaN if they do not differ."""
    has_steps = (occasions.between_symbols < np.inf) & (occasions.power > 0)
    scale = np.where(has_steps, 1 / occasions.power.clip(1e-30), 0).astype(np.float32)[:, None]
    steps, noise = occasions.steps * scale, occasions.noise * scale[:, 0]
    paths = occasions.spectrum * scale - steps / 2
    # The turn of phase that was fitted hides some of the noise, and up to a third of the change.
    doubt = 0.3 + 3 / np.sqrt(running.sums("stepped", has_steps * occasions.links).clip(1))
    changed, noises = (
        running.sums("changed", vecdot(paths, steps)),
        running.sums("step noise", paths.sum(axis=1) * noise),
    )
    share = (changed - noises * (1 - doubt)) / running.sums("path squares", vecdot(paths, paths)).clip(1e-300)
    return np.where(noises > 0, np.sqrt(1.5 * share.clip(0)) / (np.pi * layout.slot_duration_s / 14), np.nan)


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

    def __call__(self, occasions: Occasions) -> Correlations:
        y, links, running = occasions.y, occasions.links, self._running
        count, xp, heard = len(y), array_module(y), occasions.power > (1 + _LEAST_SNR) * occasions.noise
        heard |= (occasions.power > 0) & (occasions.flags & int(Flag.NOISE_UNKNOWN) != 0)
        if self._layout.hops or not count:
            missing, never = xp.full((count, len(_LAGS)), np.nan), xp.zeros(count, bool)
            return Correlations(missing, missing, never, never, xp.zeros(count), missing[:, 0])
        h = symbol_mean(y).reshape(count, y.shape[1] * y.shape[2], y.shape[4])
        h = h if heard.all() else h * heard[:, None, None]
        by_link = (
            np.repeat(occasions.left_out == 0, y.shape[2], axis=1) * (occasions.noise * heard / y.shape[3])[:, None]
        )
        gains, variance = h.real**2 + h.imag**2, by_link.mean(axis=1)
        so_far = running.sums("pairs", both := heard[:, None] & np.stack(_lagged(running, "heard", heard), axis=1))
        pairs, slots = _Pairs(both, np.where(so_far > 0, so_far, np.nan)), running.sums("slots", heard).clip(1)
        coherent, error = _coherent(running, h, variance, pairs)
        # Another cell's SRS passes for noise, but is as correlated as a channel.
        foreign = running.sums(
            "foreign", occasions.noise / occasions.power.clip(1e-300) * heard * (occasions.flags & _INTERFERENCE != 0)
        )
        error += (foreign / slots)[:, None]
        # Taking out each slot's power makes slow fading look up to a third faster.
        ripple = _Ripple.of(running, gains, variance, heard, links)
        envelope, envelope_error = _envelope(self._by_power, ripple, xp.ones(count), pairs, slots)
        paired = np.isfinite(coherent[:, :_NEAR_LAGS])
        lags = np.where(paired.any(axis=1), paired.sum(axis=1), np.nan)

        def near(values: Vector) -> Any:
            return np.where(paired, values[:, :_NEAR_LAGS], 0).sum(axis=1) / lags

        own, other, doubt = near(coherent**2), near(envelope), near(envelope_error + 2 * error)
        chance = 1 / np.sqrt(slots * links)
        jumps = (1 - own > 4 * (1 - other + doubt)) | (other - 1.5 * own > chance * (1 - other) + doubt * other)
        jumps |= np.isfinite(other) & (own < _NO_COHERENCE)
        # A flat channel has no ripple, so there fast fading cannot be told from jumps of phase.
        is_flat = np.isnan(other) & ~(coherent[xp.arange(count), paired.argmax(axis=1)] > 0.8)
        # A direct path holds the complex channel still, but not the ripple, which it makes with the scattered ones.
        moves = (1 - coherent > error).any(axis=1)
        is_early = (coherent > 0.7) & np.isfinite(envelope)
        lost, expected = (
            np.where(is_early, part, 0).sum(axis=1) for part in (1 - envelope - envelope_error, 1 - coherent**2 + error)
        )
        is_held = (_fading(running, gains, by_link, slots) < _LEAST_FADING) | (lost > _MOST_LOST * expected)
        # A drift of timing does the opposite, on a wide band.
        is_held |= np.where(is_early, 1 - coherent**2 - 2 * error, 0).sum(axis=1) > _MOST_LOST * np.where(
            is_early, 1 - envelope + envelope_error, 0
        ).sum(axis=1)
        is_held &= moves & ~jumps & ~is_flat
        magnitude, error = _from_lag_zero(np.where(is_flat[:, None], np.nan, coherent), error)
        by_envelope = jumps | is_held
        over_noise = _envelope(self._by_noise, ripple, ripple.snr * heard, pairs, slots)
        if by_envelope.any():
            by_power, by_noise = (
                np.stack(_from_lag_zero(np.sqrt(seen.clip(0)), blur))
                for seen, blur in ((envelope, envelope_error), over_noise)
            )
            # The noise shows the receiver's gain but not the transmitter's. The wrong scale loses correlation.
            better = np.nansum(by_noise[0], axis=1) > np.nansum(by_power[0], axis=1)
            magnitude[by_envelope], error[by_envelope] = np.where(better[:, None], by_noise, by_power)[:, by_envelope]
        magnitude[foreign > _MOST_FOREIGN * slots] = np.nan
        worth, most_hz = so_far[:, :_NEAR_LAGS].mean(axis=1) * links, _most_hz(running, occasions, self._layout)
        return Correlations(magnitude, error, jumps | (is_flat & paired.any(axis=1)), is_held, worth, most_hz)


def symbol_mean(y: NDArray[np.complex64]) -> NDArray[np.complex64]:
    """[slot, rx, port, tone]. NumPy's own mean divides by a complex number, which takes three times as long."""
    return sum((y[:, :, :, symbol] for symbol in range(1, y.shape[3])), y[:, :, :, 0]) * np.float32(1 / y.shape[3])


def doppler_scores(magnitude: Vector, error: Vector, layout: Layout, dopplers_hz: Vector) -> NDArray[np.float32]:
    """[slot, Doppler]: the log-likelihood of one pair of slots, averaged over the lags; 0 where none is measured.

    `magnitude` and `error` are those of `Correlations`, at its first lags or at all.
    """
    lags = _LAGS[: magnitude.shape[1]]
    padded = np.resize(dopplers_hz, _padded(len(dopplers_hz)))
    deficits = 1 - abs(special.j0(2 * np.pi * layout.period_s * np.outer(lags, padded)))
    with backend_for(magnitude) as backend:
        scores = backend.xp.empty((len(magnitude), len(padded)), np.float32)
        backend.run(
            jobs.DopplerScores(
                magnitude=backend.array(magnitude),
                error=backend.array(error),
                count=len(scores),
                lags=len(lags),
                deficits=backend.array(deficits, np.float32),
                dopplers=len(padded),
                scores=scores,
            )
        )
    return scores[:, : len(dopplers_hz)]


def doppler_grid_hz(layout: Layout, steps: int = _DOPPLER_STEPS) -> Vector:
    limit = aliasing_limit_hz(layout)
    return np.r_[0, np.geomspace(limit / 2000, limit, steps)]


def may_be_aliased(seen: Correlations, layout: Layout) -> NDArray[np.bool_]:
    """[slot]: whether a Doppler above the aliasing limit explains the nearest lags about as well as any under it."""
    magnitude, error = seen.magnitude[:, :_NEAR_LAGS], seen.error[:, :_NEAR_LAGS]
    # No such Doppler leaves a correlation over 0.41.
    found: Any = ~(magnitude > 0.6).any(axis=1) & np.isfinite(magnitude).any(axis=1)
    found &= ~(seen.most_hz < aliasing_limit_hz(layout))
    if len(rows := np.flatnonzero(found)):
        under, over = (
            doppler_scores(magnitude[rows], error[rows], layout, cycles / layout.period_s).max(axis=1)
            for cycles in (_FAST, _TOO_FAST)
        )
        found[rows] = _NEAR_LAGS * seen.pairs[rows] * (under - over) < _ALIASING_NATS
    return found


def doppler_hz(seen: Correlations, layout: Layout) -> tuple[Vector, NDArray[np.bool_]]:
    """With whether it `may_be_aliased`, where it is NaN."""
    scores = doppler_scores(seen.magnitude, seen.error, layout, grid := doppler_grid_hz(layout))
    is_shown = scores.any(axis=1) & ~(is_aliased := may_be_aliased(seen, layout))
    return np.where(is_shown, array_module(scores).asarray(grid)[scores.argmax(axis=1)], np.nan), is_aliased
