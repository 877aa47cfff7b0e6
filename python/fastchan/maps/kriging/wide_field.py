"""The wide-ranging part of a network's levels: a regression on its sites' features, and a field around each mast.

The field is a Gaussian process on block means, solved whole, since neighbourhoods of dense samples cannot see that far.
Around a site it lives in bearing and log range, so that shadows stretch away from the mast and widen as they go. A part
of it belongs to the mast, a part to the sector, and a part to the transmitter.
"""

from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # its parts load on first use, which spares a query a quarter of a second
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._arrays import Rows, Vector, group_means
from fastchan._backend import HOST, Backend
from fastchan._blas import one_blas_thread
from fastchan.maps.kriging.evidence import Evidence
from fastchan.maps.kriging.scoring import fisher_scoring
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
_SETTLED = 0.2  # a gain in twice the log-likelihood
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


class _Factored(NamedTuple):
    """One mast's blocks under a covariance."""

    correlation: NDArray[np.float32]
    root: Vector  # Cholesky's lower factor
    table: Vector  # the terms and the residuals, whitened by it


def correlations(places: Vector, others: Vector, backend: Backend = HOST) -> NDArray[np.float32]:
    """exp(-distance) [place, other], of points [n, 3]."""
    out = backend.xp.empty((len(places), len(others)), np.float32)
    columns = np.zeros((3, len(others) + -len(others) % 16))
    columns[:, : len(others)] = others.T
    rows = backend.array(places)
    backend.run(jobs.Correlate(rows=rows, columns=backend.array(columns), count=len(rows), width=len(others), out=out))
    return out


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
        factors = [self._factor(self.model, own)[1:] for own in self._masts.values()]
        change, precision, _ = self._regression(factors)
        self.coefficients, self.covariance = self._start + change, np.linalg.inv(precision).astype(float)
        # For each mast, its covariance's factor, and the residuals over its covariance.
        self._solved = {}
        for mast, (root, table) in zip(self._masts, factors, strict=True):
            weights = scipy.linalg.blas.dtrsv(root, table[:, -1] - table[:, :-1] @ change, lower=True, trans=True)
            self._solved[mast] = root.astype(np.float32), weights.astype(np.float32)

    def _places(self, model: WideShadowing, xy: Vector, cells: Rows, features: Vector) -> Vector:
        """[n, 3], in lengths of the field. The rows are all of one mast."""
        offsets = xy - self._topology.origins[cells]
        if not features[0, KNOWN]:
            return np.column_stack([offsets / model.length_m, np.zeros(len(xy))])
        bearings = np.arctan2(*offsets.T)
        return np.column_stack([np.sin(bearings), np.cos(bearings), features[:, DISTANCE] / _RANGE_DB]) / model.length

    def _variances(self, model: WideShadowing, cells: Rows, others: Rows) -> Vector:
        """[part, cell, other]: what they share through their mast, their sector, their own field and their offset."""
        sectors, same_cell = self._topology.sectors, cells[:, None] == others
        shared = np.ones_like(same_cell), sectors[cells, None] == sectors[others], same_cell, same_cell
        stds = model.mast_std_db, model.sector_std_db, model.cell_std_db, model.offset_std_db
        return np.square(stds)[:, None, None] * shared

    def _factor(self, model: WideShadowing, blocks: _Blocks) -> _Factored:
        places = self._places(model, blocks.xy, blocks.cells, blocks.features)
        correlation, (cells, which) = correlations(places, places), np.unique(blocks.cells, return_inverse=True)
        variances = self._variances(model, cells, blocks.cells)
        covariance = variances[:3].sum(axis=0)[which]
        covariance *= correlation
        covariance += variances[3][which]
        covariance.flat[:: len(which) + 1] += model.noise_std_db**2 * blocks.noise + blocks.doubts
        root = scipy.linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
        terms = _terms(blocks.features)
        table = np.column_stack([terms, blocks.values - terms @ self._start])
        return _Factored(correlation, root, scipy.linalg.blas.dtrsm(1.0, root, table, lower=True))

    @staticmethod
    def _regression(factors: list[tuple[Vector, Vector]]) -> tuple[Vector, Vector, float]:
        """The coefficients' change from their prior, their precision, and minus twice the log of the evidence."""
        table = np.vstack([part for _, part in factors])
        products = table.T @ table
        precision = products[:-1, :-1] + np.diag(PRIOR_STD**-2)
        change = np.linalg.solve(precision, products[:-1, -1])
        misfit = products[-1, -1] - change @ products[:-1, -1] + np.linalg.slogdet(precision)[1]
        return change, precision, float(misfit + 2 * sum(np.log(root.diagonal()).sum() for root, _ in factors))

    def _slopes(
        self, model: WideShadowing, blocks: _Blocks, own: _Factored, change: Vector, spread: Vector
    ) -> tuple[Vector, Vector]:
        """One mast's part in the gradient over the parameters' logarithms, and how each moves its whitened residuals.

        `change` is the coefficients', and `spread` a root of their covariance.
        """
        blas, terms = scipy.linalg.blas, own.table[:, :-1]
        whitened = np.column_stack([terms @ spread, own.table[:, -1] - terms @ change])
        solved = blas.dtrsm(1.0, own.root, whitened, lower=True, trans_a=True)
        # Each slope is the sum of this times the covariance's own. It is one triangle, with half the diagonal.
        pull = scipy.linalg.lapack.dpotri(own.root, lower=True)[0]
        pull = blas.dsyrk(-1.0, solved, 1.0, pull, lower=True, overwrite_c=True).T
        pull.flat[:: len(pull) + 1] /= 2
        cells, which = np.unique(blocks.cells, return_inverse=True)
        variances, member = self._variances(model, cells, cells), np.eye(len(cells))[which]
        noise, weights = 2 * model.noise_std_db**2 * blocks.noise, solved[:, -1]
        gradient, moves = np.zeros(7), np.zeros((7, len(which)))
        stretch = -own.correlation * np.log(own.correlation + np.float32(1e-30))
        patterns = (
            (slice(0, 3), own.correlation, 2 * variances[:3]),
            (slice(3, 4), np.broadcast_to(1.0, pull.shape), 2 * variances[3:]),
            ([5 if blocks.features[0, KNOWN] else 6], stretch, variances[None, :3].sum(axis=1)),
        )
        for places, pattern, by_cell in patterns:
            gradient[places] = 2 * (by_cell * (member.T @ (pull * pattern) @ member)).sum(axis=(1, 2))
            moves[places] = (by_cell[:, which] * (pattern @ (member * weights[:, None]))).sum(axis=2)
        gradient[4], moves[4] = 2 * pull.diagonal() @ noise, noise * weights
        return gradient, blas.dtrsm(1.0, own.root, moves.T, lower=True)

    def _fitted(self, prior: WideShadowing) -> WideShadowing:
        masts, start = list(self._masts.values()), np.array(astuple(prior))
        # A few whole masts would leave the spread between masts to chance.
        rng, most = np.random.default_rng(0), max(_MOST_FITTED_BLOCKS // len(masts), _LEAST_FITTED_BLOCKS)
        masts = [masts[place] for place in rng.permutation(len(masts))]
        masts = [own.take(np.sort(rng.permutation(len(own.cells))[:most])) for own in masts]
        masts = masts[: np.searchsorted(np.cumsum([len(own.cells) + 20 for own in masts]), _MOST_FITTED_BLOCKS) + 1]

        def evaluate(logs: Vector) -> tuple[float, list[_Factored]]:
            factors = [self._factor(WideShadowing(*start * np.exp(logs)), own) for own in masts]
            return self._regression([own[1:] for own in factors])[2], factors

        def slopes(logs: Vector, factors: list[_Factored]) -> tuple[Vector, Vector]:
            """With the average of the observed and the expected information, which needs no product of matrices."""
            model, (change, precision, _) = (
                WideShadowing(*start * np.exp(logs)),
                self._regression([own[1:] for own in factors]),
            )
            spread = np.linalg.cholesky(np.linalg.inv(precision))
            parts = [self._slopes(model, *pair, change, spread) for pair in zip(masts, factors, strict=True)]
            moves = np.vstack([own for _, own in parts])
            explained = (np.vstack([own.table[:, :-1] for own in factors]) @ spread).T @ moves
            return np.sum([own for own, _ in parts], axis=0), moves.T @ moves - explained.T @ explained

        bounds = np.tile([-4.0, 3.0], (len(start), 1))
        logs = fisher_scoring(evaluate, slopes, np.zeros(len(start)), bounds, _PRIOR_WIDTH**-2, _SETTLED)
        return WideShadowing(*(start * np.exp(logs)).tolist())

    def offset_db(self, cell: int) -> tuple[float, float]:
        """The mean and standard deviation of a transmitter's own offset from the regression."""
        mast, variance = self._topology.masts[cell], self.model.offset_std_db**2
        (root, weights), shared = self._solved[mast], variance * (self._masts[mast].cells == cell)
        whitened = scipy.linalg.blas.dtrsv(root, shared, lower=True)
        return float(shared @ weights), float(np.sqrt(max(variance - whitened @ whitened, 0)))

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
            (root, weights), found = self._solved[mast], np.zeros((2, len(first)))
            blocks = self._masts[mast]
            known = self._places(model, blocks.xy, blocks.cells, blocks.features)
            parts = self._variances(model, np.array([cell]), blocks.cells)[:, 0].astype(np.float32)
            for start in range(0, len(first), _BATCH):
                shared = correlations(_STEP * steps[first[start : start + _BATCH]], known)
                shared *= parts[:3].sum(axis=0)
                shared += parts[3]
                found[0, start : start + _BATCH] = shared @ weights
                if with_variance:
                    whitened = scipy.linalg.blas.strsm(1.0, root, shared.T, lower=True, overwrite_b=True).T
                    found[1, start : start + _BATCH] = np.vecdot(whitened, whitened)
            mean[rows] += found[0, which]
            variance[rows] -= found[1, which]
        return mean, variance.clip(0)
