"""The wide-ranging part of a network's levels: a regression on its sites' features, and a field around each mast.

The field is a Gaussian process on block means, solved whole, since neighbourhoods of dense samples cannot see that far.
Around a site it lives in bearing and log range, so that shadows stretch away from the mast and widen as they go. A part
of it belongs to the mast, a part to the sector, and a part to the transmitter.
"""

from dataclasses import astuple, dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy  # its parts load on first use, which spares a query a quarter of a second

from fastchan._arrays import Rows, Vector, group_means
from fastchan._blas import one_blas_thread
from fastchan.maps.kriging.evidence import Evidence
from fastchan.maps.spatial.sites import DISTANCE, KNOWN

# The level without a site and with one; the path-loss exponent; and how much of each modelled loss shows, once
# scattering has filled it in.
PRIOR_MEAN = np.array([0.0, 0.0, 3.0, 0.6, 0.6, 0.3])
PRIOR_STD = np.array([50.0, 50.0, 1.2, 0.4, 0.3, 0.3])
_RANGE_DB = 7.0  # of the distance feature, over which a shadow fades as much as over a radian of bearing
_MOST_BLOCKS = 360  # of one mast
_MOST_FITTED_BLOCKS, _LEAST_FITTED_BLOCKS = 3000, 100  # that fit the covariance: in all, and of a mast that has them
_SHARED_NOISE = 0.4  # the share of a sample's short-range variance that its block does not average out
_PRIOR_WIDTH = 0.7  # of each parameter's logarithm
_STEP = 0.025  # targets are rounded to this share of the field's length, which bounds the work for a fine grid
_BATCH = 512


class SiteTopology(NamedTuple):
    """Of each transmitter: its mast, its sector (one azimuth on one mast), and its site or its samples' middle."""

    masts: Rows
    sectors: Rows
    origins: Vector


@dataclass(frozen=True)
class WideShadowing:
    mast_std_db: float = 4.0
    sector_std_db: float = 5.0
    cell_std_db: float = 3.0
    offset_std_db: float = 4.0  # of each transmitter's own level
    noise_std_db: float = 5.0  # all that is of short range
    length: float = 1.0  # in radians around a site
    length_m: float = 100.0  # without one


class _Blocks(NamedTuple):
    """One mast's block means."""

    cells: Rows
    xy: Vector
    features: Vector
    values: Vector
    noise: Vector  # as a share of one sample's
    doubts: Vector

    def take(self, rows: Rows) -> "_Blocks":
        return _Blocks._make(part[rows] for part in self)


def _terms(features: Vector) -> Vector:
    return np.column_stack([1 - features[:, KNOWN], features])


def _blocks(evidence: Evidence, weights: Vector, rows: Rows) -> _Blocks:
    samples, features, doubts, _ = evidence
    xy, cells, weights = samples.xy[rows], samples.servers[rows], weights[rows]
    offsets, block = xy - xy.min(axis=0), np.arange(len(rows))
    side = offsets.max() / 1000 + 1e-9
    most = max(_MOST_BLOCKS, 8 * len(np.unique(cells))) + min(int(np.count_nonzero(doubts[rows])), _MOST_BLOCKS // 3)
    while block.max() >= most:
        block = pd.factorize((offsets // side).astype(np.int64) @ [1, 1024] + (cells << 20))[0]
        side *= max(1.15, (block.max() / most) ** 0.4)
    own = np.empty(block.max() + 1, np.intp)
    own[block] = cells
    variances = weights / samples.weights[rows], weights * doubts[rows]
    means, totals = group_means(block, (*xy.T, *features[rows].T, samples.values[rows], *variances), weights)
    noise, doubt = means[:, -2:].T / totals
    return _Blocks(own, means[:, :2], means[:, 2:-3], means[:, -3], _SHARED_NOISE + (1 - _SHARED_NOISE) * noise, doubt)


class WideField:
    """The covariance is fitted unless given, from one whose `length_m` suits the survey."""

    @one_blas_thread()
    def __init__(self, evidence: Evidence, topology: SiteTopology, model: WideShadowing, refit: bool) -> None:
        samples, weights = evidence.samples, evidence.weights((1 - _SHARED_NOISE) * model.noise_std_db**2)
        self._topology, self._start = topology, PRIOR_MEAN.copy()
        self._start[:2] = np.median(samples.values[evidence.is_heard])
        groups = pd.Series(samples.servers).groupby(topology.masts[samples.servers]).indices
        self._masts = {mast: _blocks(evidence, weights, rows) for mast, rows in groups.items()}
        self.model = self._fitted(model) if refit else model
        factors = [
            self._factor(self.model, own, self._own_correlation(self.model, own)) for own in self._masts.values()
        ]
        change, precision, _ = self._regression(factors)
        self.coefficients, self.covariance = self._start + change, np.linalg.inv(precision).astype(float)
        # For each mast, the inverse of its covariance's factor, and the residuals over its covariance.
        self._solved = {}
        for mast, (root, table) in zip(self._masts, factors, strict=True):
            whitening = scipy.linalg.lapack.dtrtri(root, lower=True)[0]
            weights = (table[:, -1] - table[:, :-1] @ change) @ whitening
            self._solved[mast] = whitening.astype(np.float32), weights.astype(np.float32)

    def _places(self, model: WideShadowing, xy: Vector, cells: Rows, features: Vector) -> Vector:
        """[n, 3], in lengths of the field. The rows are all of one mast."""
        offsets = xy - self._topology.origins[cells]
        if not features[0, KNOWN]:
            return np.column_stack([offsets / model.length_m, np.zeros(len(xy))])
        bearings = np.arctan2(*offsets.T)
        return np.column_stack([np.sin(bearings), np.cos(bearings), features[:, DISTANCE] / _RANGE_DB]) / model.length

    def _own_correlation(self, model: WideShadowing, blocks: _Blocks) -> Vector:
        places = self._places(model, blocks.xy, blocks.cells, blocks.features)
        correlation = scipy.spatial.distance.squareform(np.exp(-scipy.spatial.distance.pdist(places)))
        np.fill_diagonal(correlation, 1)
        return correlation

    def _covariance(self, model: WideShadowing, correlation: Any, cells: Rows, blocks: _Blocks) -> Any:
        """Of places of `cells`, or all of one cell, with `blocks`."""
        distinct, which = np.unique(cells, return_inverse=True)
        same_cell = distinct[:, None] == blocks.cells
        same_sector = self._topology.sectors[distinct][:, None] == self._topology.sectors[blocks.cells]
        variance = model.mast_std_db**2 + model.sector_std_db**2 * same_sector + model.cell_std_db**2 * same_cell
        covariance = correlation * variance.astype(correlation.dtype)[which]
        covariance += (model.offset_std_db**2 * same_cell).astype(correlation.dtype)[which]
        return covariance

    def _factor(self, model: WideShadowing, blocks: _Blocks, correlation: Vector) -> tuple[Any, Vector]:
        """A mast's Cholesky factor, and its terms and residuals whitened by it."""
        covariance = self._covariance(model, correlation, blocks.cells, blocks)
        covariance[np.diag_indices_from(covariance)] += model.noise_std_db**2 * blocks.noise + blocks.doubts
        root, terms = np.linalg.cholesky(covariance.T), _terms(blocks.features)
        table = np.column_stack([terms, blocks.values - terms @ self._start])
        return root, scipy.linalg.solve_triangular(root, table, lower=True, check_finite=False)

    @staticmethod
    def _regression(factors: list[tuple[Vector, Vector]]) -> tuple[Vector, Vector, float]:
        """The coefficients' change from their prior, their precision, and minus the log of the evidence."""
        table = np.vstack([part for _, part in factors])
        products = table.T @ table
        precision = products[:-1, :-1] + np.diag(PRIOR_STD**-2)
        change = np.linalg.solve(precision, products[:-1, -1])
        misfit = products[-1, -1] - change @ products[:-1, -1] + np.linalg.slogdet(precision)[1]
        return change, precision, float(misfit / 2 + sum(np.log(root.diagonal()).sum() for root, _ in factors))

    def _fitted(self, prior: WideShadowing) -> WideShadowing:
        masts, start = list(self._masts.values()), np.array(astuple(prior))
        # A few whole masts would leave the spread between masts to chance.
        rng, most = np.random.default_rng(0), max(_MOST_FITTED_BLOCKS // len(masts), _LEAST_FITTED_BLOCKS)
        masts = [masts[place] for place in rng.permutation(len(masts))]
        masts = [own.take(np.sort(rng.permutation(len(own.cells))[:most])) for own in masts]
        masts = masts[: np.searchsorted(np.cumsum([len(own.cells) + 20 for own in masts]), _MOST_FITTED_BLOCKS) + 1]

        @lru_cache(maxsize=1)  # most steps of a gradient change only a variance
        def correlations(length: float, length_m: float) -> list[Vector]:
            return [self._own_correlation(WideShadowing(length=length, length_m=length_m), own) for own in masts]

        def cost(logs: Vector) -> float:
            model = WideShadowing(*start * np.exp(logs))
            pairs = zip(masts, correlations(model.length, model.length_m), strict=True)
            factors = [self._factor(model, *pair) for pair in pairs]
            return self._regression(factors)[2] + float(logs @ logs) / (2 * _PRIOR_WIDTH**2)

        options = {"maxiter": 12, "ftol": 1e-5, "eps": 1e-4}
        best = scipy.optimize.minimize(cost, np.zeros(len(start)), bounds=[(-4, 3)] * len(start), options=options)
        return WideShadowing(*(start * np.exp(best.x)).tolist())

    def offset_db(self, cell: int) -> tuple[float, float]:
        """The mean and standard deviation of a transmitter's own offset from the regression."""
        mast, variance = self._topology.masts[cell], self.model.offset_std_db**2
        (whitening, weights), shared = self._solved[mast], variance * (self._masts[mast].cells == cell)
        return float(shared @ weights), float(np.sqrt(max(variance - np.sum((whitening @ shared) ** 2), 0)))

    @one_blas_thread()
    def at(self, xy: Vector, cells: Rows, features: Vector, with_variance: bool = True) -> tuple[Vector, Vector]:
        """The mean, and the field's variance, which is most of the work; without it, the prior's."""
        model, mean = self.model, _terms(features) @ self.coefficients
        variance = np.full(len(xy), np.sum(np.square(astuple(model)[:4])))
        for cell, rows in pd.Series(cells).groupby(cells).indices.items():
            if (mast := self._topology.masts[cell]) not in self._masts:
                continue
            steps = np.round(self._places(model, xy[rows], cells[rows], features[rows]) / _STEP).clip(-1e6, 1e6)
            _, first, which = np.unique(steps.astype(np.int64) @ [1, 1 << 21, 1 << 42], True, True)
            (whitening, weights), found = self._solved[mast], np.zeros((2, len(first)))
            blocks = self._masts[mast]
            known = self._places(model, blocks.xy, blocks.cells, blocks.features)
            for start in range(0, len(first), _BATCH):
                apart = scipy.spatial.distance.cdist(_STEP * steps[first[start : start + _BATCH]], known)
                shared = self._covariance(model, np.exp(np.negative(apart, dtype=np.float32)), np.array([cell]), blocks)
                found[0, start : start + _BATCH] = shared @ weights
                if with_variance:
                    found[1, start : start + _BATCH] = np.vecdot(whitened := shared @ whitening.T, whitened)
            mean[rows] += found[0, which]
            variance[rows] -= found[1, which]
        return mean, variance.clip(0)
