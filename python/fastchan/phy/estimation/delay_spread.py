"""The RMS delay spread, from pooled delay spectra."""

from typing import Any, NamedTuple

import numpy as np

from fastchan import _jobs as jobs
from fastchan._arrays import Vector
from fastchan._backend import Array, array_module, backend_for, vecdot
from fastchan.phy.estimation.delay_spectrum import DelaySpectrum, total_power
from fastchan.phy.estimation.flags import Flag
from fastchan.phy.estimation.front_end import Occasions
from fastchan.phy.estimation.pool import Pool

_WEAK_PATH_NS = 500.0  # a path that noise hides is taken to lie at least this far from the rest
_LEAST_COVERAGE = 0.45  # of the spectrum by measured tones; with less, its shape is that of the filling
_FADING_SLACK = 1.6  # the mean delay may move so many times as much as fading explains, before it counts as timing
_RESOLVED_SLACK = 1.12  # paths that are resolved move it too as they fade, without a tilt
_CLOSE_NS = 10.0  # a delay spread that is known this closely is given, however small it is
_MOST_SPREAD = 0.1  # of the delays that are our user's; longer channels wrap round, or reach those of the next user
# Noise that replaces other delays matches that of ours only as well as so many looks would.
_REPLACED, _REPLACED_LOOKS = Flag.OTHER_USERS | Flag.SMOOTHED, 50


class Moments(NamedTuple):
    """Each is [row]. Delays are shares of the span that the tone spacing tells apart."""

    level: Vector  # of the floor; NaN where that is not white
    mean: Vector
    variance: Vector  # without the taper's; NaN where the paths cannot be told from the floor
    error: Vector  # of the variance


def moments_of(spectra: Array, looks: Array, spectrum: DelaySpectrum) -> Moments:
    """Of the paths in `spectra` [row, bin] that each average `looks` [row] periodograms."""
    with backend_for(spectra) as backend:
        out = backend.xp.empty((len(spectra), 4))
        backend.run(
            jobs.DelayMoments(
                spectra=backend.array(spectra, np.float32),
                looks=backend.array(looks),
                count=len(spectra),
                grid=spectrum.narrow_blocks.on(backend),
                blur=spectrum.blur,
                least_hidden=(1e-9 * _WEAK_PATH_NS * spectrum.step_hz) ** 2,
                repeated_noise=max(1 / spectrum.coverage - 1, 0),
                out=out,
            )
        )
    return Moments(*out.T)


def _ours(spectra: Any, occasions: Occasions, moved: Any = 0) -> Any:
    """With plain noise in the bins of other users, who may be too weak to see in one slot."""
    (first, count), size = occasions.window.T, spectra.shape[1]
    if not (count < size).any():
        return spectra
    is_ours = (array_module(spectra).arange(size) - (first - moved)[:, None]) % size < count[:, None]
    return np.where(is_ours, spectra, occasions.noise.astype(np.float32)[:, None])


def _fading_part(occasions: Occasions, pool: Pool, spectrum: DelaySpectrum) -> Vector:
    """The variance of the mean delay that fading makes, whatever the timing.

    The mean delay is the slope of the phase over frequency, and fading tilts the envelope as much as the phase.
    """
    gains = total_power(occasions.on_grid.reshape(len(pool.count), -1, spectrum.size))
    weights = abs(spectrum.taper) ** 2
    tilt, power = (
        vecdot(gains, array_module(gains).asarray(own)) for own in (np.gradient(weights) / (4 * np.pi), weights)
    )
    tilted = pool("tilt", np.where(pool.heard, (tilt / power) ** 2 * occasions.spectrum.mean(axis=1), 0))
    return tilted / pool("tilted power", occasions.power - occasions.noise * pool.heard)


def delay_spread_ns(occasions: Occasions, pool: Pool, spectrum: DelaySpectrum) -> tuple[Vector, Vector]:
    """With the pooled noise floor."""
    looks, own = (
        np.where(pool.mostly(_REPLACED), pool.looks.clip(max=_REPLACED_LOOKS), pool.looks),
        _ours(occasions.spectrum, occasions),
    )
    level, _, variance, error = moments_of(pool("spectrum", own), looks, spectrum)
    if pool.running:
        # Each slot is moved to its own mean delay, which takes out the receiver's timing and part of the spread.
        shifts = moments_of(own, occasions.links, spectrum).mean
        shifts -= shifts > 0.5
        rows = (occasions.links * occasions.y.shape[3]).astype(np.float32)[:, None]
        moved = total_power(spectrum.transform(occasions.on_grid, shifts)) / rows
        moved = _ours(moved, occasions, np.floor(shifts * spectrum.size + 0.5).astype(np.int32))
        centred, fading = (
            moments_of(pool("centred spectrum", moved), looks, spectrum),
            _fading_part(occasions, pool, spectrum),
        )
        is_timing = ~(variance < _RESOLVED_SLACK * centred.variance + _FADING_SLACK * fading) & np.isfinite(
            centred.variance + fading
        )
        variance, error = (
            np.where(is_timing, centred.variance + fading, variance),
            np.where(is_timing, centred.error, error),
        )
        level = np.where(np.isnan(level), centred.level, level)
    else:  # paths that one slot does not resolve add up to any width
        variance = np.where(variance > spectrum.blur, variance, np.nan)
    is_cut, span_ns = occasions.flags & int(_REPLACED) != 0, 1e9 / spectrum.step_hz
    narrowness = pool.tally("narrowness", np.where(is_cut, spectrum.size / occasions.window[:, 1], 1) ** 2 * pool.heard)
    is_shown = (variance * narrowness < _MOST_SPREAD**2 * pool.count) & (spectrum.coverage > _LEAST_COVERAGE)
    is_shown &= error < np.maximum(0.3 * variance, (_CLOSE_NS / span_ns) ** 2)
    is_shown &= ~(pool.mostly(Flag.OTHER_USERS) & pool.mostly(Flag.NOISE_UNKNOWN))  # the users overlap
    return np.where(is_shown, np.sqrt(variance.clip(0)) * span_ns, np.nan), level
