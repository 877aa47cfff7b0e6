"""What a map's replayed passes say of the next: whether it gets the map's server, and how long its errors last."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import fft, optimize, special

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.database.replay import PRIOR_PAIRS, Around, Replay, nonnegative_fit

DRAWS = 1000
_RANGES = np.array([0.5, 2, 8, 32, 128, 512])  # of the parts of an error, in sides of a sample's square
_PRIOR_SHARES = np.array([0.1, 0.2, 0.3, 0.2, 0.1, 0.1])
_FEW_VOTES = 0.25
_PRIOR_ROWS = 20.0
_BATCH_VALUES = 2**21


def _votes(around: Around, servers: Rows) -> Vector:
    """[place, 3]: a constant, and the logarithms of the votes for the server and of those against."""
    own = np.vecdot(around.weights, around.servers == servers[:, None])
    return np.log(np.column_stack([np.full(len(own), np.e), own, around.weights.sum(axis=1) - own]) + _FEW_VOTES)


def server_chances(replay: Replay, xy: Vector, servers: Rows) -> Vector:
    """That a pass with service gets the map's `servers`, by logistic regression on the votes of the samples there."""
    parts = [np.empty((0, 4))]
    for fold in replay.folds:
        rows = np.column_stack([_votes(fold.around, fold.track.server), fold.servers == fold.track.server])
        parts.append(rows[~np.isnan(fold.track.level) & (fold.servers >= 0)])
    rows, prior = np.concatenate(parts), np.array([0.0, 1, -1])
    votes, is_right = rows[:, :3], rows[:, 3]

    def cost(weights: Vector) -> tuple[float, Vector]:
        odds, pull = votes @ weights, _PRIOR_ROWS * (weights - prior)
        total = np.logaddexp(0, odds).sum() - odds @ is_right + pull @ (weights - prior) / 2
        return total, (special.expit(odds) - is_right) @ votes + pull

    return special.expit(_votes(replay.index.around(xy)[0], servers) @ optimize.minimize(cost, prior, jac=True).x)


def error_correlation(replay: Replay, gaps_m: Vector) -> Vector:
    """Between a pass's errors that far apart: a sum of exponentials, fitted to their variogram."""
    ranges_m, parts = replay.model.side_m * _RANGES, [np.empty((2, 0))]
    errors = [(fold.values - fold.track.level) / fold.track.std for fold in replay.folds]
    ranked = np.sort(np.concatenate([[], *(own[~np.isnan(own)] for own in errors)]))
    for fold, own in zip(replay.folds, errors, strict=True):
        # Normal scores, so that a few passes on a strange server do not decide it.
        scores = special.ndtri((np.searchsorted(ranked, own) + 0.5) / (len(ranked) + 1))
        start, lag = np.nonzero((fold.ahead >= 0) & ~np.isnan(own[fold.starts, None]))
        first, second = fold.starts[start], fold.ahead[start, lag]
        gaps = np.hypot(*(fold.track.xy[first] - fold.track.xy[second]).T)
        parts.append(np.array([gaps, 1 - (scores[first] - scores[second]) ** 2 / 2]))
    gaps, alike = np.hstack(parts)
    shares = nonnegative_fit(np.exp(-gaps[:, None] / ranges_m), alike, _PRIOR_SHARES, PRIOR_PAIRS)
    return np.where(gaps_m == 0, 1, np.exp(-gaps_m[:, None] / ranges_m) @ shares / max(1, shares.sum()))


def draw_outages(chances: Vector, correlation: Vector, seed: int) -> Iterator[Mask]:
    """Batches [draw, step] in which each step fails by its chance, through a Gaussian process along the line.

    `correlation` is by the number of steps apart, to `len(chances)`. It is embedded in a circle, and drawn by FFT.
    """
    size = fft.next_fast_len(2 * len(chances))
    circle = correlation[np.minimum(np.arange(size), size - np.arange(size)).clip(max=len(correlation) - 1)]
    gains = np.sqrt(fft.fft(circle).real.clip(0) / size).astype(np.float32)
    limits, rng = special.ndtri(chances).astype(np.float32), np.random.default_rng(seed)
    batch = max(1, _BATCH_VALUES // size)
    for first in range(0, DRAWS // 2, batch):  # the real and imaginary parts are a draw each
        white = rng.standard_normal((min(batch, DRAWS // 2 - first), 2 * size), np.float32).view(np.complex64)
        errors = fft.fft(white * gains, overwrite_x=True)[:, : len(chances)]
        yield np.concatenate([errors.real < limits, errors.imag < limits])
