"""A channel's parameters measured from its SRS, with no assumption about its type."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._arrays import Vector
from fastchan._backend import array_module, backend_for, vecdot
from fastchan.phy.estimation import doppler
from fastchan.phy.estimation.delay_spectrum import delay_spectrum
from fastchan.phy.estimation.delay_spread import delay_spread_ns
from fastchan.phy.estimation.flags import Flag
from fastchan.phy.estimation.front_end import FrontEnd, Occasions, batches_of, checked_slots
from fastchan.phy.estimation.pool import Pool
from fastchan.phy.estimation.running import Running
from fastchan.phy.srs.layout import SRS
from fastchan.phy.srs.tones import Layout, checked_layout

_LEAST_RATIO = 0.45  # of two antennas' envelopes; with less, too little fading has been seen
_ROUGH_NOISE = int(Flag.SMOOTHED | Flag.NOISE_UNKNOWN)  # one such slot may be far off, and must not rule the sum
_MOST_MOVED = 0.4  # of the difference between symbols; if fading makes more of it, it does not show the noise


class Estimates(NamedTuple):
    """The first five are [slot], and NaN where the layout or the signal cannot show them."""

    snr_db: Vector
    delay_spread_ns: Vector
    antenna_correlation: Vector  # in magnitude, between the first and last receive antenna in use
    timing_ns: Vector
    doppler_hz: Vector
    rb_sinr_db: NDArray[np.float32]  # [slot, rb]
    flags: NDArray[np.int16]  # [slot]: bits of Flag
    left_out: NDArray[np.bool_]  # [slot, rx]


def _antenna_correlation(occasions: Occasions, pool: Pool, jumps: NDArray[np.bool_]) -> Vector:
    """Between the first and last antenna that are in use."""
    h, in_use = doppler.symbol_mean(occasions.y), occasions.left_out == 0
    h, noise = h.reshape(*h.shape[:2], h.shape[2] * h.shape[3]), occasions.noise / occasions.y.shape[3]
    first, last = h[:, 0], h[:, -1]
    if not in_use.all():
        rows, is_pair = array_module(h).arange(len(h)), in_use.sum(axis=1) > 1
        ends = in_use.argmax(axis=1), -1 - in_use[:, ::-1].argmax(axis=1)
        (first, last), noise = (h[rows, rx] * is_pair[:, None] for rx in ends), noise * is_pair
    a, b = (abs(part).astype(float) ** 2 for part in (first, last))
    size, sums = h.shape[2], [a.sum(axis=1), b.sum(axis=1)]
    powers = [pool(f"antenna {rx}", own - size * noise) for rx, own in enumerate(sums)]
    coherent = abs(pool("antennas", vecdot(first, last))) / np.sqrt(powers[0] * powers[1])
    # Where each antenna's phase may jump, the envelopes serve: under Rayleigh fading this ratio is (1 + |rho|²) / 2.
    squares = [
        pool(f"envelope {rx}", vecdot(own, own) - 4 * noise * sums[rx] + 2 * size * noise**2, 2)
        for rx, own in enumerate((a, b))
    ]
    products = vecdot(a, b) - noise * (sums[0] + sums[1]) + size * noise**2
    ratio = pool("envelopes", products, 2) / np.sqrt(squares[0] * squares[1])
    envelope = np.where(ratio > _LEAST_RATIO, np.sqrt((2 * ratio - 1).clip(0)), np.nan)
    return np.where(in_use.sum(axis=1) > 1, np.where(jumps, envelope, coherent).clip(max=1), np.nan)


def estimate(y: ArrayLike, srs: Layout, continuous: bool = False) -> Estimates:
    """Measure our user's channel from its SRS, with no assumption about its type.

    Other users, spurs, skipped occasions, and dead or duplicated antennas are found and left out first.

    Args:
        y: Descrambled SRS, complex [slot, rx, port, symbol, subcarrier]. Slots on a GPU are measured there.
        srs: Their layout: a `phy.SRS` or `phy.Tones`.
        continuous: Whether they follow one another on one link. Each value then pools all slots so far.

    Returns:
        `snr_db` (over noise and interference), `delay_spread_ns`, `antenna_correlation`, `timing_ns` and `doppler_hz`,
        each [slot], and NaN where the signal cannot show it. The Doppler needs `continuous`, and the timing
        `wct.Likelihood.estimate`. Also `rb_sinr_db` [slot, resource block], or [slot, tone] for `phy.Tones`; the
        `flags` [slot] of each slot, as bits of `phy.Flag`; and the antennas `left_out` of it [slot, rx].

    Raises:
        ValueError: The shape does not fit the layout, or a slot is not finite.

    Examples:
        >>> y = phy.sound("EVA70", phy.SRS(), 500, 15, seed=7, continuous=True)
        >>> print(phy.estimate(y, phy.SRS(), continuous=True).doppler_hz[-1].round(-1))
        70.0
    """
    layout = checked_layout(srs)
    with backend_for(y) as backend:
        slots, front_end = checked_slots(backend, y, layout), FrontEnd(layout, continuous)
        estimator = Estimator(layout, continuous)
        parts = [estimator(front_end(batch)) for batch in batches_of(slots, layout)]
        return Estimates(*(backend.give(np.concatenate(part)) for part in zip(*parts, strict=True)))


class Estimator:
    """Call it with one batch of occasions after another. `seen` is the correlation over time of `continuous` ones."""

    def __init__(self, layout: Layout, continuous: bool) -> None:
        self._layout, self._running, self._spectrum = layout, Running() if continuous else None, delay_spectrum(layout)
        self._correlator = doppler.Correlator(layout)
        self.seen: doppler.Correlations | None = None

    def __call__(self, occasions: Occasions) -> Estimates:
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            return self._estimate(occasions)

    def _estimate(self, occasions: Occasions) -> Estimates:
        xp, layout, count = array_module(occasions.y), self._layout, len(occasions.y)
        missing, flags, left_out = xp.full(count, np.nan), occasions.flags.astype(np.int16), occasions.left_out != 0
        if not count:
            return Estimates(missing, missing, missing, missing, missing, occasions.rb_power, flags, left_out)
        pool, jumps, doppler_hz = Pool(occasions, self._running), xp.zeros(count, bool), missing
        if pool.running:
            self.seen = seen = self._correlator(occasions)
            jumps, (doppler_hz, is_aliased) = seen.jumps, doppler.doppler_hz(seen, layout)
            for flag, holds in (Flag.JUMPS, jumps), (Flag.BY_ENVELOPE, seen.is_held), (Flag.ALIASED, is_aliased):
                flags |= holds * np.int16(flag)

        noise, between = (
            pool("noise", occasions.noise),
            pool("between symbols", np.minimum(occasions.between_symbols, 1e300)),
        )
        spread_ns, level = delay_spread_ns(occasions, pool, self._spectrum)
        power = pool("power", occasions.power)
        if isinstance(layout, SRS) and layout.symbols_together > 1:
            moved = power * (np.pi * doppler_hz * layout.slot_duration_s / 14) ** 2
            # Under 0 dB the phase that is fitted between symbols follows the noise, which then reads low.
            is_biased = (moved > _MOST_MOVED * between) | (power < 2 * level) | (between > power * 1e6)
            level = np.fmin(level, np.where(is_biased, np.nan, between))
        # Pooling sharpens the floor only where it is white as it came. Otherwise the slots' own readings stand.
        is_repaired = pool.mostly(Flag.INTERFERENCE | Flag.OTHER_USERS | Flag.SMOOTHED) | self._spectrum.has_gaps
        level = np.where(is_repaired, np.where(pool.mostly(Flag.NOISE_UNKNOWN), np.nan, noise), level)
        snr_db, rb_sinr_db = self._sinrs(occasions, pool.evenly(~jumps & (flags & _ROUGH_NOISE == 0)), level / noise)
        correlation = _antenna_correlation(occasions, pool, jumps) if occasions.y.shape[1] > 1 else missing
        return Estimates(snr_db, spread_ns, correlation, missing, doppler_hz, rb_sinr_db, flags, left_out)

    def _sinrs(self, occasions: Occasions, pool: Pool, correction: Vector) -> tuple[Vector, NDArray[np.float32]]:
        """Of the band and of each resource block, with the slots' own readings of their noise times `correction`."""
        shares = array_module(correction).asarray(self._spectrum.rb_sizes / self._layout.num_subcarriers)
        white, correction = occasions.noise[:, None], correction[:, None]
        own: Any = occasions.rb_power, white, occasions.rb_noise * white
        power, floor, noise = (
            pool(name, part) for name, part in zip(("rb power", "floor", "rb noise"), own, strict=True)
        )
        signal, noise = power - floor * correction, noise * correction
        snr_db = 10 * np.log10(vecdot(signal, shares) / vecdot(noise, shares))
        if self._layout.hops:  # each slot sounds other resource blocks
            signal, noise = own[0] - white * correction, own[2] * correction
        return snr_db, 10 * np.log10((signal / noise).astype(np.float32))
