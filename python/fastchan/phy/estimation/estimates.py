"""A channel's parameters measured from its SRS, with no assumption about its type."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._arrays import Vector
from fastchan._backend import Array, Backend, array_module, backend_for, vecdot
from fastchan.phy.estimation import doppler
from fastchan.phy.estimation.delay_spectrum import (
    LEAST_BINS,
    LEAST_ROOM,
    Noise,
    chance_nepers,
    delay_spectrum,
    floor_of,
    mean_power,
    noise_of,
)
from fastchan.phy.estimation.running import Running
from fastchan.phy.srs.layout import SRS
from fastchan.phy.srs.tones import Layout, checked_layout

MAX_POWER = 1e30  # of a sample; float32 holds the sums of no more
_BATCH_BYTES = {"cpu": 2**23, "cuda": 2**29}  # on the CPU, a batch and its spectra stay in the cache
_LEAST_BATCH = 64  # slots; each batch is joined to the 32 before it
_UNKNOWN_FLOOR = 3e-3  # of the strongest bin: the cut-off for paths where the noise is not white
_LEAST_RATIO = 0.45  # of two antennas' envelopes; with less, too little fading has been seen
_MOST_MOVED = 0.4  # of the difference between symbols; if fading makes more of it, it does not show the noise
_MOST_LEAD = 3.0  # nepers; a slot counts as no cleaner than this against the usual one, or it could outweigh them all
_MOST_WIDENING = 2.5  # of the delay spread by the movement of the mean delay; more is the receiver's timing
_CLOSE_NS = 20.0  # a delay spread that is known this closely is given, however small it is
_MOST_SPREAD = 1 / 8  # of the span of delays that the tone spacing tells apart; longer channels wrap round it


class Estimates(NamedTuple):
    """Each is [slot], and NaN where the layout or the signal cannot show it."""

    snr_db: Vector
    delay_spread_ns: Vector
    antenna_correlation: Vector  # in magnitude, between the first and last receive antenna
    timing_ns: Vector
    doppler_hz: Vector


def checked_slots(backend: Backend, y: ArrayLike, layout: Layout, num_rx: int | None = None) -> Array:
    """`y` as complex64 [slot, rx, port, symbol, subcarrier]; one slot may come without its first axis."""
    slots = backend.array(y, np.complex64, "y")
    wanted = layout.num_ports, layout.num_symbols, layout.num_subcarriers
    if slots.ndim not in (4, 5) or slots.shape[-3:] != wanted or slots.shape[-4] != (num_rx or slots.shape[-4] or 1):
        raise ValueError(
            f"y has shape {list(slots.shape)}, but this layout needs "
            f"[slots, {num_rx or 'rx'}, {', '.join(map(str, wanted))}] (slot, rx, port, symbol, subcarrier)"
        )
    return slots[None] if slots.ndim == 4 else slots


def refuse_slot(slot: int) -> ValueError:
    return ValueError(f"y holds NaN, infinite or huge samples in slot {slot}: drop that slot")


def _shares(spectra: NDArray[Any]) -> Vector:
    return array_module(spectra).arange(spectra.shape[1], dtype=np.float32) / np.float32(spectra.shape[1])


def _mean_delay(spectra: NDArray[Any]) -> Vector:
    """As a share of the span of delays, round the circle."""
    turns = 2 * np.pi * _shares(spectra)
    return np.arctan2(vecdot(spectra, np.sin(turns)), vecdot(spectra, np.cos(turns))) / (2 * np.pi)


def _squared_offsets(profiles: NDArray[Any]) -> tuple[Vector, Vector]:
    """Each bin's squared distance from the mean delay [row, bin], and its mean [row], in squared spans.

    Paths are taken to lie from 0.3 of the span before their mean to 0.7 after.
    """
    delays = _shares(profiles) - (_mean_delay(profiles)[:, None] - 0.3)
    delays -= np.floor(delays)
    weights = profiles / profiles.sum(axis=1, keepdims=True)
    squares = (delays - vecdot(weights, delays)[:, None]) ** 2
    return squares, vecdot(weights, squares)


class _Pool:
    """Sums over the slots so far, or single slots. Each counts by its SNR, which undoes jumps in the gain."""

    def __init__(self, noise: Noise, samples: int, running: Running | None) -> None:
        heard, logs = noise.power > 0, np.log(noise.variance)
        self.running, self.continuous = running, running is not None
        self.count = running.sums("heard", heard) if running else heard
        # A slot's own noise is used only where it stands out, since weights that follow chance bias the pooled floor.
        usual = running.sums("log noise", logs * heard) / self.count if running else logs
        logs = np.where(abs(logs - usual) < chance_nepers(samples), usual, logs)
        if running:
            snrs = np.log(np.where(heard, noise.power / noise.variance, 1))
            logs += (np.minimum(snrs - running.sums("log SNR", snrs) / self.count, usual - logs) - _MOST_LEAD).clip(0)
        self.weights = np.where(heard, np.exp(-logs), 0)

    def __call__(self, name: str, values: NDArray[Any], order: int = 1) -> Any:
        weighted = (values.T * self.weights**order).T
        return self.running.sums(name, weighted) if self.running else weighted


def _delay_spread(spectra: Vector, looks: int, layout: Layout, pool: _Pool) -> tuple[Vector, Vector]:
    """In ns, and the pooled noise floor under the paths of pooled `spectra`; NaN where that is not white."""
    spectrum = delay_spectrum(layout)
    level, paths, is_white = floor_of(spectra, looks, pool.count if pool.continuous else None)
    # The rest depends on shapes alone, which float32 holds.
    peak = spectra.max(axis=1)
    spectra, pooled_level, level = (
        (spectra / peak[:, None]).astype(np.float32),
        level,
        (level / peak).astype(np.float32),
    )
    strong = spectra > _UNKNOWN_FLOOR
    strong |= np.roll(strong, 1, axis=1) | np.roll(strong, -1, axis=1)
    profiles = np.where(is_white[:, None], (spectra - level[:, None]) * paths, spectra * strong)
    squares, variance = _squared_offsets(profiles)
    noisy = (profiles != 0) * level[:, None] * (2 * abs(profiles) + level[:, None])
    error = np.sqrt(vecdot(noisy, (squares - variance[:, None]) ** 2) / (looks * pool.count)) / profiles.sum(axis=1)
    blur = _squared_offsets(spectrum(np.ones((1, 1, layout.num_subcarriers), np.complex64)))[1].item()
    variance = variance.astype(float) - blur
    error += 0.5 * blur * level / profiles.sum(axis=1)  # the taper's skirts, as far as the noise hides them
    span_ns = 1e9 / spectrum.step_hz
    has_room = (~strong).sum(axis=1) >= max(LEAST_ROOM * spectrum.size, LEAST_BINS)
    is_shown = (is_white | has_room) & (variance < _MOST_SPREAD**2)
    is_shown &= error < np.maximum(0.4 * variance, (_CLOSE_NS / span_ns) ** 2)
    return np.where(is_shown, np.sqrt(variance.clip(0)) * span_ns, np.nan), np.where(is_white, pooled_level, np.nan)


def _antenna_correlation(h: NDArray[np.complex64], noise: Vector, pool: _Pool, jumps: NDArray[np.bool_]) -> Vector:
    """Of `h` [slot, rx, entry], which holds noise of that variance."""
    first, last = h[:, 0], h[:, -1]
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
    return np.where(jumps, envelope, coherent).clip(max=1)


def estimate(y: ArrayLike, srs: Layout, continuous: bool = False) -> Estimates:
    """Measure a channel from its SRS, with no assumption about its type.

    Args:
        y: Descrambled SRS, complex [slot, rx, port, symbol, subcarrier]. Slots of zeros count as missing. Slots on a
            GPU are measured there.
        srs: Their layout: a `phy.SRS` or `phy.Tones`.
        continuous: Whether they follow one another on one link. Each entry then pools all slots so far.

    Returns:
        `snr_db`, `delay_spread_ns`, `antenna_correlation`, `timing_ns` and `doppler_hz`, each [slot], and NaN where the
        signal cannot show it. The Doppler needs `continuous`, and the timing `wct.Likelihood.estimate`.

    Raises:
        ValueError: The shape does not fit the layout, or a slot is not finite.

    Examples:
        >>> y = phy.sound("EVA70", phy.SRS(), 500, 15, seed=7, continuous=True)
        >>> print(phy.estimate(y, phy.SRS(), continuous=True).doppler_hz[-1].round(-1))
        70.0
    """
    layout = checked_layout(srs)
    with backend_for(y) as backend:
        slots, estimator = checked_slots(backend, y, layout), Estimator(layout, continuous)
        parts = [estimator(batch) for batch in batches_of(slots)]
        return Estimates(*(backend.give(np.concatenate(part)) for part in zip(*parts, strict=True)))


def batches_of(slots: Array) -> Iterator[Array]:
    """At least one, even if it is empty."""
    most = _BATCH_BYTES["cuda" if hasattr(slots, "__cuda_array_interface__") else "cpu"]
    step = max(_LEAST_BATCH, most // (8 * math.prod(slots.shape[1:])))
    return (slots[start : start + step] for start in range(0, max(len(slots), 1), step))


class Estimator:
    """Call it with one batch of slots after another. `seen` is the correlation over time of `continuous` ones."""

    def __init__(self, layout: Layout, continuous: bool) -> None:
        self._layout, self._running, self._first_slot = layout, Running() if continuous else None, 0
        self._correlator = doppler.Correlator(layout)
        self.seen: doppler.Correlations | None = None

    def __call__(self, slots: Array) -> Estimates:
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            return self._estimate(slots)

    def _estimate(self, slots: Array) -> Estimates:
        xp, layout = array_module(slots), self._layout
        spectrum, rows, missing = (
            delay_spectrum(layout),
            slots[:, :, :, : layout.symbols_together],
            xp.full(len(slots), np.nan),
        )
        noise = noise_of(slots, layout, delays := spectrum.transform(rows))
        if not (usable := noise.power < MAX_POWER).all():
            raise refuse_slot(self._first_slot + int(usable.argmin()))
        if not len(slots):
            return Estimates(*[missing] * 5)
        self._first_slot += len(slots)
        pool, own, looks = _Pool(noise, rows[0].size, self._running), mean_power(delays), spectrum.looks(rows)
        spread_ns, level = _delay_spread(pool("spectrum", own), looks, layout, pool)
        jumps, doppler_hz, power = xp.zeros(len(slots), bool), missing, pool("power", noise.power)
        if pool.continuous:
            self.seen = self._correlator(slots, noise)
            jumps, doppler_hz, floor = self.seen.jumps, doppler.doppler_hz(self.seen, layout), floor_of(own, looks)
            # With each slot moved to its own mean delay.
            centred = spectrum(rows, _mean_delay((own - floor.level.astype(np.float32)[:, None]) * floor.paths))
            centred_ns, centred_level = _delay_spread(pool("centred spectrum", centred), looks, layout, pool)
            timing_moves = jumps | (spread_ns > _MOST_WIDENING * centred_ns + _CLOSE_NS)
            spread_ns, level = np.where(timing_moves, centred_ns, spread_ns), np.where(jumps, centred_level, level)
        if isinstance(layout, SRS) and layout.symbols_together > 1:
            between = pool("between symbols", noise.between_symbols)
            moved = power * (np.pi * doppler_hz * layout.slot_duration_s / 14) ** 2
            # Under 0 dB the phase that is fitted between symbols follows the noise, which then reads low.
            is_biased = (moved > _MOST_MOVED * between) | (power < 2 * level)
            level = np.fmin(level, np.where(is_biased, np.nan, between))
        h, variance = doppler.symbol_mean(rows).reshape(*rows.shape[:2], -1), noise.variance / rows.shape[3]
        correlation = _antenna_correlation(h, variance, pool, jumps) if h.shape[1] > 1 else missing
        return Estimates(10 * np.log10(power / level - 1), spread_ns, correlation, missing, doppler_hz)
