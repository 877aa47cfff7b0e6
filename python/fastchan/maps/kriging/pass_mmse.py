"""MMSE for drive tests: the level that a receiver gets on a pass that has not been driven yet.

A sample is the sum of a field that all passes share, a field of the cell that served it, an error that lasts along
its own pass, and noise. A new pass shares none of the errors, and takes each server's field by the chance that it
serves there. So two passes that disagree are averaged, rather than read as a steep slope between their lanes.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._arrays import Rows, Vector, group_means
from fastchan._backend import Array, Backend, backend_for
from fastchan.maps.kriging.fitting import NEIGHBORS, neighborhoods, pad_lists
from fastchan.maps.kriging.scoring import fisher_scoring
from fastchan.maps.spatial.inputs import corners
from fastchan.maps.spatial.kdtree import KDTree
from fastchan.maps.spatial.squares import lottery, square_keys, square_numbers

_NEIGHBORS = 19  # with the target, a multiple of the kernel's blocks; 31 and 63 were no better on real drives
_VOTE_SPACINGS = 0.5  # over which a sample's vote for its server falls to 1/e
_FIT_TARGETS = 1200
_CACHED_ROWS = 4096
_FOLDS = 8
_MOST_PASSES = 8
STRETCH_STEPS = 5  # a pass's error lasts about this many samples
PRIOR_STRETCHES = 10  # of repeated ground, that weigh as much as a prior
_PRIOR_WIDTH = 1.5  # of each parameter's logarithm; it decides only what the samples cannot
_PROBE = 0.02  # for slopes; wide enough for the kernel's float32
_SETTLED = 3e-4  # a gain in twice the log-likelihood, for each target
_LEAST_NOISE = 1e-4  # of the samples' variance, which keeps float32 solves well conditioned
_MISFIT_SAMPLES = 16  # as in the kernel
_MISFIT_PRIOR = 12.0  # samples' worth of trust in the fitted spread, against that seen around a place


@dataclass(frozen=True)
class PassShadowing:
    """Three terms std² exp(-d / distance): between any two samples, those of one server, and those of one pass."""

    std_db: float
    distance_m: float
    server_std_db: float
    server_distance_m: float
    pass_std_db: float
    pass_distance_m: float
    noise_std_db: float

    @property
    def struct(self) -> jobs.PassCovariance:
        """The covariance as the kernel takes it."""
        return jobs.PassCovariance(
            variance=self.std_db**2,
            distance=self.distance_m,
            server_variance=self.server_std_db**2,
            server_distance=self.server_distance_m,
            pass_variance=self.pass_std_db**2,
            pass_distance=self.pass_distance_m,
            noise_variance=self.noise_std_db**2,
        )


class PassSamples(NamedTuple):
    """Each is [sample], and `xy` [sample, 2]."""

    xy: Vector
    values: Vector
    passes: Rows
    servers: Rows  # -1: no id
    weights: Vector  # they divide the variance of the pass's error and of the noise
    readings: Vector  # how many independent ones it averages
    votes: Vector

    def take(self, rows: Rows | NDArray[np.bool_]) -> "PassSamples":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        parts: list[Any] = [part.take(rows, axis=0) for part in self]
        return PassSamples(*parts)

    def pooled(self, side_m: float) -> "PassSamples":
        """With the passes of each crowded square dealt into a few groups, so that a neighbourhood holds them all."""
        place = square_numbers(self.xy, side_m) * (self.servers.max() + 2) + self.servers + 1
        place, places = pd.factorize(place)
        labels, busy = self.passes.max() + 1, (np.bincount(place) > _MOST_PASSES)[place]
        visited = pd.unique(place[busy] * labels + self.passes[busy]) // labels
        if not (crowded := (np.bincount(visited, minlength=len(places)) > _MOST_PASSES)[place]).any():
            return self
        own = self.take(crowded)
        group, _ = pd.factorize(place[crowded] * _MOST_PASSES + own.passes % _MOST_PASSES)
        first = np.empty(group.max() + 1, np.intp)
        first[group] = np.arange(len(group))
        means, weights = group_means(group, [*own.xy.T, own.values, own.readings, own.votes], own.weights)
        passes = labels + own.passes[first] % _MOST_PASSES
        groups = PassSamples(means[:, :2], means[:, 2], passes, own.servers[first], weights, *means.T[3:])
        parts: list[Any] = [np.concatenate(pair) for pair in zip(self.take(~crowded), groups, strict=True)]
        return PassSamples(*parts)

    @property
    def levels(self) -> "Levels":
        return Levels(
            float(np.average(self.values, weights=self.weights)), float(self.values.min()), float(self.values.max())
        )

    def table(self, level_db: float) -> Vector:
        table = np.empty((len(self.values), 8))
        for start in range(0, len(table), _CACHED_ROWS):  # whole columns would sweep the table eight times
            xy, values, passes, servers, weights, readings, votes = (
                part[start : start + _CACHED_ROWS] for part in self
            )
            columns = *xy.T, values - level_db, passes, servers, weights**-0.5, 1 / readings, votes * weights
            np.stack(columns, axis=1, out=table[start : start + _CACHED_ROWS])
        return table

    def folds(self) -> list[NDArray[np.bool_]]:
        """Masks that each hold out some whole passes; none if there is only one."""
        fold = pd.factorize(self.passes, sort=True)[0] % _FOLDS
        return [fold == number for number in range(fold.max() + 1)] if fold.any() else []


class Levels(NamedTuple):
    """The level far from every sample, and the range that an estimate keeps to, in dB."""

    mean: float
    low: float
    high: float


class PassEstimate(NamedTuple):
    mean: Vector
    variance: Vector  # of a sample on a new pass
    server: Rows  # the likeliest that has an id, or -1


def krige(
    backend: Backend, xy: Array, own_rows: Array, indices: Array, table: Array, model: PassShadowing, spacing_m: float
) -> Vector:
    out = backend.xp.empty((4, len(xy)))
    backend.run(
        jobs.PassMmse(
            target_xy=xy,
            own_rows=own_rows,
            count=len(xy),
            indices=indices,
            k=indices.shape[1],
            samples=table,
            covariance=model.struct,
            vote_distance=_VOTE_SPACINGS * spacing_m,
            out=out,
        )
    )
    return backend.to_host(out)


class PassMMSE:
    """`spacing_m` is the usual distance between the samples of one pass."""

    def __init__(
        self,
        samples: PassSamples,
        model: PassShadowing,
        spacing_m: float,
        device: str | None,
        mean_db: float | None = None,
    ) -> None:
        self._model, self._device = (model, spacing_m), device
        self.levels = samples.levels if mean_db is None else samples.levels._replace(mean=mean_db)
        samples = samples.pooled(spacing_m)
        with backend_for(device=device) as backend:
            self._tree = KDTree(backend, backend.array(samples.xy))
            self._table = backend.array(samples.table(self.levels.mean))

    def predict(self, xy: Vector) -> PassEstimate:
        with backend_for(device=self._device) as backend:
            points = backend.array(xy)
            indices = self._tree.neighbors(backend, points, _NEIGHBORS)
            mean, variance, misfit, server = krige(backend, points, None, indices, self._table, *self._model)
        # Passes agree on some stretches and not on others, so the spread follows the samples around the place.
        widest = np.maximum(variance, (self.levels.high - self.levels.low) ** 2 / 4)
        variance = np.minimum(variance * (1 + misfit / (_MISFIT_SAMPLES + _MISFIT_PRIOR)), widest)
        return PassEstimate(np.clip(mean + self.levels.mean, *self.levels[1:]), variance, server.astype(np.intp))


def _draws(samples: PassSamples, spacing_m: float) -> Vector:
    """A number from 0 to 1 for each sample, which stays when others come or go, and so steadies the fit."""
    squares = square_keys(samples.xy, 2.0 ** round(math.log2(spacing_m)))
    return lottery(squares * 1021 + pd.Series(squares).groupby(squares, sort=False).cumcount().to_numpy())


def _most_pass_std_db(samples: PassSamples, rows: Rows, nearest: Rows, spacing_m: float) -> float:
    """What the differences between `rows` and their `nearest` samples of other passes bear out.

    Only where passes cover the same ground can a pass's error be told from the field, and one stretch cannot show it.
    """
    beside = np.linalg.norm(samples.xy[rows] - samples.xy[nearest], axis=1) <= 2 * spacing_m
    if np.bincount(samples.passes).max() == 1 or not beside.any():
        return 0.0
    stretches = len(pd.unique(square_keys(samples.xy[rows[beside]], STRETCH_STEPS * spacing_m)))
    differences = (samples.values[rows] - samples.values[nearest])[beside]
    return stretches / (stretches + PRIOR_STRETCHES) * math.sqrt(np.mean(differences**2) / 2)


class _Trial(NamedTuple):
    """Samples to predict, with a table of only those that they need, which stays in the cache."""

    xy: Array
    own_rows: Array | None
    indices: Array
    table: Array
    observed: Vector

    @classmethod
    def of(
        cls, backend: Backend, samples: PassSamples, mean_db: float, rows: Array, indices: Array, knows_server: bool
    ) -> "_Trial":
        lists = np.column_stack([backend.to_host(rows), backend.to_host(indices)])
        used, lists[lists >= 0] = np.unique(lists[lists >= 0], return_inverse=True)
        table, own = samples.take(used).table(mean_db), lists[:, 0]
        own_rows = backend.array(own, np.int64) if knows_server else None
        listed = backend.array(lists[:, 1:], np.int32)
        return cls(backend.array(table[own, :2]), own_rows, listed, backend.array(table), table[own, 2])


def fit_pass_shadowing(
    samples: PassSamples,
    spacing_m: float,
    device: str | None,
    extent_m: float | None = None,
    patches: PassSamples | None = None,
) -> PassShadowing:
    """The likeliest model, when samples are predicted from other passes and from ever thinner subsets of all.

    With `extent_m`, the samples lie on planes of that size, and each is predicted with its server known.
    Passes are compared only in the `patches` of a large survey.
    """
    spread, patches = max(float(samples.values.std()), 0.5), patches or samples
    diagonal = (extent_m or math.dist(*corners(samples.xy))) + spacing_m
    far = min(20 * spacing_m, diagonal)
    start = np.log([0.7 * spread, far, 0.5 * spread, far, 0.3 * spread, 5 * spacing_m, 0.2 * spread])
    present = np.array([1, 1, np.ptp(samples.servers) > 0, 1, 0, 1, 1])

    def model_of(logs: Vector) -> PassShadowing:
        return PassShadowing(*(np.exp(logs) * present).tolist())

    if len(samples.values) < 5:
        return model_of(start)
    stds, distances = np.log([spread * _LEAST_NOISE**0.5, 3 * spread]), np.log([spacing_m / 2, 2 * diagonal])
    bounds = np.array([stds, distances] * 3 + [stds])
    with backend_for(device=device) as backend:
        mean_db, xy = float(samples.values.mean()), backend.array(samples.xy)
        order = np.argsort(_draws(samples, spacing_m))
        lists = pad_lists(backend.xp, neighborhoods(backend, xy, KDTree(backend, xy), _FIT_TARGETS // 3, order))
        trials = [_Trial.of(backend, samples, mean_db, *lists, knows_server=True)]
        xy = backend.array(patches.xy)
        chosen, parts = _draws(patches, spacing_m) < _FIT_TARGETS / len(xy), []
        for held in patches.folds():
            rows, pool = (backend.array(np.flatnonzero(mask), np.int64) for mask in (held & chosen, ~held))
            parts.append((rows, pool[KDTree(backend, xy[pool]).neighbors(backend, xy[rows], NEIGHBORS)]))
        if parts:
            rows, indices = pad_lists(backend.xp, parts)
            if most := _most_pass_std_db(patches, backend.to_host(rows), backend.to_host(indices)[:, 0], spacing_m):
                present[4], bounds[4] = 1, np.minimum(bounds[4], math.log(most))
                # These are predicted as the map predicts, with the server unknown, so that servers' fields count only
                # as far as they help on another pass.
                trials.append(_Trial.of(backend, patches, mean_db, rows, indices, bool(extent_m)))
        observed = np.concatenate([trial.observed for trial in trials])

        def predict(logs: Vector) -> Vector:
            """The errors, and the logarithms of their variances."""
            model = model_of(logs)
            mean, variance, *_ = np.hstack([krige(backend, *trial[:4], model, spacing_m) for trial in trials])
            return np.array([observed - mean, np.log(variance + 1e-9)])

        def evaluate(logs: Vector) -> tuple[float, Vector]:
            found = predict(logs)
            return float(np.sum(found[0] ** 2 * np.exp(-found[1]) + found[1])), found

        def slopes(logs: Vector, found: Vector) -> tuple[Vector, Vector]:
            changes, units = np.zeros((len(logs), *found.shape)), np.eye(len(logs))
            for place in np.flatnonzero(present[[0, 0, 2, 2, 4, 4, 6]])[1:]:
                changes[place] = (predict(logs + _PROBE * units[place]) - found) / _PROBE
            # Scaling all the spreads leaves the errors as they are, which gives the first one's slope.
            changes[0] = [[0], [2]] - changes[2::2].sum(axis=0)
            spread = np.exp(found[1] / 2)
            z, of_z, of_log = found[0] / spread, changes[:, 0] / spread, changes[:, 1]
            return 2 * of_z @ z + of_log @ (1 - z**2), 2 * of_z @ of_z.T + of_log @ of_log.T

        # Samples serve as targets more than once, which must not outweigh the prior.
        prior = len(observed) / min(len(samples.values), len(observed)) / _PRIOR_WIDTH**2
        start, settled = np.clip(start, *bounds.T), _SETTLED * len(observed)
        return model_of(fisher_scoring(evaluate, slopes, start, bounds, prior, settled))
