"""Fitting the shadowing model, by the likelihood of sampled neighbourhoods.

Some samples are each predicted from their nearest neighbours, first among all the others and then
among ever thinner random subsets. That is a Vecchia likelihood which gives every gap size a fair say,
so the fit holds between routes as well as along them, at a cost that barely grows with the data.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastchan import _jobs as jobs
from fastchan._arrays import Rows, Vector
from fastchan._backend import Array, Backend, on_host
from fastchan.maps.kriging.samples import Samples
from fastchan.maps.kriging.shadowing import Shadowing
from fastchan.maps.spatial.kdtree import KDTree

NEIGHBORS = 16
_THINNING = 3
_LEAST_NOISE = 1e-4  # as a share of the shadowing's variance


def pad_lists(xp: Any, parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Pairs of rows and their lists of neighbours, joined. -1 pads a short list."""
    rows = xp.concatenate([part[0] for part in parts])
    indices, start = xp.full((len(rows), NEIGHBORS), -1, np.int32), 0
    for _, found in parts:
        indices[start : start + len(found), : found.shape[1]] = found
        start += len(found)
    return rows, indices


def neighborhoods(
    backend: Backend, xy: Array, tree: KDTree, targets: int, order: Rows | None = None
) -> list[tuple[Array, Array]]:
    """Up to `targets` samples with their neighbours among all the others, then half as many for each thinning.

    They are drawn in the given `order`, or at random.
    """
    shuffled = backend.xp.asarray(np.random.default_rng(0).permutation(len(xy)) if order is None else order)
    rows = shuffled[:targets]
    parts = [(rows, tree.neighbors(backend, xy[rows], NEIGHBORS + 1)[:, 1:])]
    size = len(xy) // _THINNING
    while size >= 1:
        pool, rows = shuffled[:size], shuffled[size : size * _THINNING][: targets // 2]
        parts.append((rows, pool[KDTree(backend, xy[pool]).neighbors(backend, xy[rows], NEIGHBORS)]))
        size //= _THINNING
    return parts


class Likelihood:
    """The sampled neighbourhoods, ready to be scored under any covariance."""

    def __init__(self, backend: Backend, samples: Samples, effort: int = 1, use_repeats: bool = False) -> None:
        self.backend, self.samples = backend, samples
        parts = neighborhoods(backend, samples.xy, samples.tree, 1500 * effort)
        self.spacing = self._median_gap(parts[0][0], parts[0][1][:, 0])
        rows, self.indices = pad_lists(backend.xp, parts)
        self.target_xy = samples.xy[rows]
        self.observed = backend.to_host(samples.residuals[rows])
        # The kernel's variance holds the noise of one record; an average of several has less.
        self.noise_excess = 0.0 if samples.weights is None else 1 - 1 / backend.to_host(samples.weights[rows])
        # Means hide the noise, which the scatter between repeats shows. Identical repeats are one reading, copied.
        self.repeats = min(samples.num_repeats, len(rows)) if use_repeats and samples.repeat_std_db > 1e-6 else 0

    def _median_gap(self, rows: Vector, nearest: Vector) -> float:
        gaps = self.backend.to_host(self.samples.xy[rows] - self.samples.xy[nearest])
        return max(float(np.median(np.hypot(*gaps.T))), 1e-9)

    def predict(self, model: Shadowing) -> tuple[Vector, Vector]:
        """The error and the variance that `model` gives each chosen sample, and then each repeat."""
        backend, samples = self.backend, self.samples
        out = backend.xp.empty((2, len(self.observed)))
        backend.run(
            jobs.MmseListed(
                target_xy=model._warp(backend.xp, self.target_xy),
                count=len(self.observed),
                indices=self.indices,
                k=NEIGHBORS,
                samples=jobs.Samples(
                    xy=model._warp(backend.xp, samples.xy), values=samples.residuals, weights=samples.weights
                ),
                covariance=model._struct,
                out=jobs.Estimates(mean=out[0], std=out[1]),
            )
        )
        mean, std = backend.to_host(out)
        error, variance = self.observed - mean, std**2 - model.noise_std_db**2 * self.noise_excess
        if self.repeats:
            error = np.r_[error, np.full(self.repeats, samples.repeat_std_db)]
            variance = np.r_[variance, np.full(self.repeats, model.noise_std_db**2)]
        return error, np.maximum(variance, 1e-12)

    def maximize(
        self,
        build: Callable[[Vector], Shadowing],
        start: Sequence[float],
        low: Sequence[float],
        high: Sequence[float],
    ) -> Shadowing:
        """The best of the models that `build` makes from a parameter vector, with its overall scale fitted."""
        from scipy.optimize import least_squares

        def residuals(shifted: Vector) -> Vector:
            # With the scale profiled out, the likelihood is a sum of squares.
            error, variance = self.predict(build(shifted - 100))
            return error * np.sqrt(np.exp(np.log(variance).mean()) / variance)

        # The shift makes the solver's relative steps nearly absolute, and large enough for float32.
        low_, high_ = np.add(low, 100.0), np.add(high, 100.0)
        first = np.clip(np.add(start, 100.0), low_ + 1e-6, high_ - 1e-6)
        best = least_squares(residuals, first, bounds=(low_, high_), diff_step=2e-4, ftol=1e-4, max_nfev=15)
        model = build(best.x - 100)
        error, variance = self.predict(model)
        scale = math.sqrt(np.mean(error**2 / variance))
        spreads = ("std_db", "noise_std_db", "second_std_db")
        return replace(model, **{name: scale * getattr(model, name) for name in spreads})


def fit_shadowing(backend: Backend, samples: Samples) -> Shadowing:
    """The exponential model that fits the residuals best."""
    spread = math.sqrt(float((samples.residuals**2).mean()))
    if len(samples) < 3 or spread < 1e-9:
        return Shadowing(spread, max(samples.tree.box.diagonal, 1.0), samples.repeat_std_db)
    # Where most places have one reading, those show the noise by themselves.
    likelihood = Likelihood(backend, samples, use_repeats=samples.num_repeats >= len(samples))
    shortest, longest = math.log(likelihood.spacing / 2), math.log(samples.tree.box.diagonal + 1e-9)
    start = [0.35 * shortest + 0.65 * longest, math.log(0.3)]
    low, high = [shortest, math.log(_LEAST_NOISE)], [longest, math.log(100)]
    if not likelihood.repeats:
        return likelihood.maximize(lambda p: Shadowing(1.0, math.exp(p[0]), math.exp(p[1] / 2)), start, low, high)
    # Repeats share the fast fading of their place, which is then a term of its own, far shorter than the spacing.
    fading_m = likelihood.spacing / 100
    return likelihood.maximize(
        lambda p: Shadowing(1.0, math.exp(p[0]), math.exp(p[1] / 2), math.exp(p[2] / 2), fading_m),
        [start[0], 2 * math.log(samples.repeat_std_db / spread), math.log(0.1)],
        [*low, low[1]],
        [*high, high[1]],
    )


def fit_two_scales(backend: Backend, samples: Samples, single: Shadowing) -> Shadowing:
    """Two exponential terms with a common stretch, starting from the one-term fit."""
    likelihood = Likelihood(backend, samples, effort=2)
    shortest, longest = math.log(likelihood.spacing / 2), math.log(2 * samples.tree.box.diagonal + 1e-9)

    def build(p: Vector) -> Shadowing:
        # The stretch and its angle are one vector, so that no stretch is an ordinary point of the search.
        stretch = math.exp(math.hypot(p[4], p[5]))
        far, near = (math.exp(length) / math.sqrt(stretch) for length in p[:2])
        return Shadowing(
            1.0, far, math.exp(p[2] / 2), math.exp(p[3] / 2), near, stretch, math.degrees(math.atan2(p[5], p[4]) / 2)
        )

    nugget = math.hypot(single.noise_std_db, single.second_std_db)
    length, noise = math.log(single.distance_m), math.log(max(nugget / single.std_db, 0.1) ** 2)
    return likelihood.maximize(
        build,
        start=[length + 0.5, (length + 2 * shortest) / 3, noise - 0.5, noise - 1, 0, 0],
        low=[shortest, shortest - 1, math.log(_LEAST_NOISE), -7, -1.5, -1.5],
        high=[longest, longest, math.log(100), 5, 1.5, 1.5],
    )


def locate_transmitter(xy: Vector, values: Vector) -> tuple[float, float, float] | None:
    """The (x, y, height) from which path loss explains the values best; None if it explains little."""
    from scipy.optimize import least_squares

    xy, values = (on_host(part[:: len(xy) // 1500 + 1]) for part in (xy, values))
    middle, size = (xy.min(axis=0) + xy.max(axis=0)) / 2, float(np.ptp(xy, axis=0).max())
    (x, y), centered = ((xy - middle) / size).T, values - values.mean()

    def residuals(p: Vector) -> Vector:
        loss = np.log((x - p[0]) ** 2 + (y - p[1]) ** 2 + np.exp(2 * p[2]))
        loss -= loss.mean()
        return centered - loss * min(loss @ centered / (loss @ loss + 1e-12), 0)

    strongest = np.argsort(values)[-max(3, len(values) // 50) :]
    start = [np.median(x[strongest]), np.median(y[strongest]), -3]
    best = least_squares(residuals, start, bounds=([-1.5, -1.5, -6], [1.5, 1.5, -1]), ftol=1e-4, max_nfev=20)
    if 2 * best.cost > 0.85 * (centered @ centered):
        return None
    east, north = (middle + size * best.x[:2]).tolist()
    return east, north, size * math.exp(best.x[2])
