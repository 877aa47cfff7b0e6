"""One model of all of a network's transmitters, which uses side information as far as held-out samples bear out."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Rows, Vector
from fastchan._blas import one_blas_thread
from fastchan._threads import side_by_side
from fastchan.maps.estimators.auto.blending import ByGap, fit_weights
from fastchan.maps.kriging.joint_mmse import JointMMSE, JointShadowing, on_planes
from fastchan.maps.kriging.pass_mmse import PassSamples
from fastchan.maps.kriging.wide_field import SiteTopology, WideShadowing
from fastchan.maps.model.path_loss import PathLoss
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.model.samples import pass_samples, sample_side, scatter_db, servers_of, survey_size
from fastchan.maps.model.selection import FOLDS, Calibration, Trial, block_folds, pass_folds
from fastchan.maps.spatial.nearest import NearestSampleDistance, distinct
from fastchan.maps.spatial.sites import DIFFRACTION, NUM_FEATURES, Site
from fastchan.maps.spatial.squares import lottery, square_keys
from fastchan.maps.survey.records import heard_rows, is_driven

_ENOUGH_HELD_OUT, _TRIAL_SHARE = 2500, 0.15
_LEAST_SAMPLES = 30  # fewer cannot choose, and take the fullest model
_MOST_TRIAL_SAMPLES, _MOST_TRIAL_MASTS, _MOST_HELD_OUT = 30_000, 60, 1500
_BLOCKS_ACROSS = 8  # of a usual transmitter's ground, for holding out and for counting independent samples


class Variant(NamedTuple):
    name: str
    sites: bool = False
    masts: bool = False
    buildings: bool = False


class JointModel:
    """Fitted to one network's records. `names` are its transmitters, and `sites` theirs, where known."""

    def __init__(self, records: pd.DataFrame, recipe: Recipe, sites: Mapping[str, Site], unseen_db: float) -> None:
        self._records = records = heard_rows(records)
        self.surveyed = distinct(recipe.centers(recipe.cells_of(records[["x", "y"]].to_numpy())))
        self._recipe, self.names, self._driven = recipe, servers_of(records), is_driven(records)
        self.sites = [sites.get(name) for name in self.names]
        xy = records[["x", "y"]].to_numpy()
        self._side_m = sample_side(xy, recipe) if self._driven else recipe.resolution
        samples, scatter = self._samples_of(records)
        self._added_db = math.hypot(scatter, unseen_db)
        by_cell = pd.DataFrame(samples.xy).groupby(samples.servers)
        sizes = np.hypot(*(by_cell.quantile(0.95) - by_cell.quantile(0.05)).to_numpy().T)
        self._block_m = max(float(np.median(sizes[samples.servers])) / _BLOCKS_ACROSS, 2 * self._side_m)
        middles = by_cell.median().to_numpy()
        self._origins = np.array([site[:2] if site else own for site, own in zip(self.sites, middles, strict=True)])
        self.diagonal_m, features = survey_size(xy)[1], self._features(samples.xy, samples.servers)
        self._choose(samples, features)
        self._adopt(samples, features)

    def _samples_of(self, records: pd.DataFrame) -> tuple[PassSamples, float]:
        """With the scatter of rows about their sample."""
        cells = pd.Index(self.names).get_indexer(records["cell_id"])
        samples, sample_of = pass_samples(records, cells, self._recipe, self._side_m)
        return samples, scatter_db(records["value_db"].to_numpy(), samples.values, sample_of)

    def _features(self, xy: Vector, cells: Rows) -> Vector:
        features = np.zeros((len(xy), NUM_FEATURES))
        for cell, rows in pd.Series(cells).groupby(cells).indices.items():
            if (site := self.sites[cell]) is not None:
                features[rows] = site.features(xy[rows], self._recipe.buildings)
        return features

    def _topology(self, by_mast: bool) -> SiteTopology:
        masts = sectors = np.arange(len(self.names))
        if by_mast:
            keys = [(site.mast, site.azimuth_deg) if site else (cell, None) for cell, site in enumerate(self.sites)]
            masts, sectors = (pd.factorize(pd.Series(own))[0] for own in ([key[0] for key in keys], keys))
        # A mast's antennas may be listed a few metres apart, but they share one plane.
        return SiteTopology(masts, sectors, pd.DataFrame(self._origins).groupby(masts).transform("mean").to_numpy())

    def _variants(self) -> Iterator[Variant]:
        yield Variant("one covariance")
        if known := [site for site in self.sites if site]:
            yield Variant("sites", sites=True)
            masts = len({site.mast for site in known}) < len(known)
            if masts:
                yield Variant("masts", sites=True, masts=True)
            if self._recipe.buildings is not None:
                yield Variant("buildings", sites=True, masts=masts, buildings=True)

    def _fit(self, variant: Variant, samples: PassSamples, features: Vector, model: JointShadowing) -> JointMMSE:
        return JointMMSE(samples, _allowed(variant, features), self._topology(variant.masts), model)

    @one_blas_thread()  # throughout, or the rounding would depend on which fits happen to overlap
    def _choose(self, samples: PassSamples, features: Vector) -> None:
        """Fit each variant's covariance, and weigh them and scale the spread by the gap to a transmitter's samples."""
        rng, variants = np.random.default_rng(0), list(self._variants())
        masts = self._topology(by_mast=True).masts[samples.servers]
        order = rng.permutation(masts.max() + 1)[:_MOST_TRIAL_MASTS]
        sizes = np.bincount(masts)[order]
        tried = np.isin(masts, order[sizes.cumsum() - sizes < _MOST_TRIAL_SAMPLES])
        samples, features = samples.take(tried), features[tried]
        start = JointShadowing(WideShadowing(length_m=2 * self._block_m))
        fitted = side_by_side(lambda variant: self._fit(variant, samples, features, start).shadowing, variants)
        self._models = dict(zip(variants, fitted, strict=True))
        self._weights = ByGap(np.zeros(1), np.eye(len(variants))[-1:])
        self._calibration, self.held_out_db = Calibration(), {}
        folds = [(*fold, rng.permutation(np.flatnonzero(fold[1]))[:_MOST_HELD_OUT]) for fold in self._folds(samples)]
        trials = list(side_by_side(lambda fold: self._trial(samples, features, *fold[1:]), folds))
        if sum(trial.shape[1] for trial in trials) < _LEAST_SAMPLES:
            return
        table = np.hstack(trials)
        (errors, variances), gaps = np.split(table[:-3], 2), table[-3]
        self._weights = fit_weights(errors, gaps)
        shares = np.array([self._weights.column(index, gaps) for index in range(len(variants))])
        blended = (shares * errors).sum(axis=0)
        found = np.vstack([blended / np.sqrt(self._weights.values.mean(axis=0) @ variances), table[-3:]])
        by_block, near_m = np.repeat([fold[0] for fold in folds], [own.shape[1] for own in trials]), 2 * self._side_m
        beside = Trial.of([found[:, ~by_block]], self._side_m)
        across = Trial.of([found[:, by_block & (gaps > near_m)]], self._block_m)
        self._calibration = Calibration.of(beside, across, near_m)
        names = [*(variant.name for variant in variants), "blend"]
        self.held_out_db = dict(
            zip(names, np.sqrt(np.mean([*errors**2, blended**2], axis=1)).round(2).tolist(), strict=True)
        )

    def _trial(self, samples: PassSamples, features: Vector, held: NDArray[np.bool_], rows: Rows) -> Vector:
        """Without the `held` samples: each variant's errors at `rows` of them, their variances; the gaps, x and y."""
        given = samples.take(~held)
        rows = rows[np.isin(samples.servers[rows], given.servers)]
        xy, cells = samples.xy[rows], samples.servers[rows]
        found = [
            self._fit(own, given, features[~held], model).predict(xy, cells, _allowed(own, features[rows]))
            for own, model in self._models.items()
        ]
        means, variances = np.swapaxes(found, 0, 1)
        return np.vstack([means - samples.values[rows], variances, _OwnGaps(given, self._origins)(xy, cells), xy.T])

    def _folds(self, samples: PassSamples) -> Iterator[tuple[bool, NDArray[np.bool_]]]:
        """Whole passes or single places, and then blocks, which say so. All transmitters lose a place together."""
        if len(samples.xy) < _LEAST_SAMPLES:
            return
        places = pass_folds(samples.passes) if self._driven else block_folds(samples.xy, self._side_m)
        for folds in places, block_folds(samples.xy, self._block_m):
            # Blocks are few however many samples they hold, so all of theirs are run.
            count = min(FOLDS, math.ceil(FOLDS * _ENOUGH_HELD_OUT / len(folds))) if folds is places else FOLDS
            yield from ((folds is not places, held) for own in range(count) if 0 < (held := folds == own).mean() < 0.9)

    @one_blas_thread()
    def _adopt(self, samples: PassSamples, features: Vector) -> None:
        used = {index: variant for index, variant in enumerate(self._models) if self._weights.values[:, index].any()}
        fits = side_by_side(lambda own: (own, self._fit(own, samples, features, self._models[own])), used.values())
        self._fits = dict(zip(used, fits, strict=True))
        self._own_gaps, self._adopted = _OwnGaps(samples, self._origins), (samples, features)

    def refitted(self, records: pd.DataFrame) -> "JointModel":
        """The same covariances and weights, on some of the records."""
        model, samples = copy.copy(self), self._samples_of(heard_rows(records))[0]
        model._adopt(samples, self._features(samples.xy, samples.servers))
        return model

    def in_trial(self, xy: Vector) -> NDArray[np.bool_]:
        """The positions that `trial` has not seen."""
        return lottery(square_keys(self._recipe.cells_of(xy), 1)) < _TRIAL_SHARE

    @cached_property
    def trial(self) -> "JointModel":
        return self.refitted(self._records[~self.in_trial(self._records[["x", "y"]].to_numpy())])

    def predict(self, xy: Vector, cell_ids: Any) -> tuple[Vector, Vector]:
        """The level and the spread of a new row, for one transmitter or for one at each of `xy`; NaN without one."""
        cells = np.broadcast_to(pd.Index(self.names).get_indexer(np.ravel(cell_ids)), len(xy))
        found, named = np.full((2, len(xy)), np.nan), cells >= 0
        xy, cells = xy[named], cells[named]
        gaps, features, (mean, variance) = self._own_gaps(xy, cells), self._features(xy, cells), np.zeros((2, len(xy)))
        for index, (variant, fit) in self._fits.items():
            own_mean, own_variance = fit.predict(xy, cells, _allowed(variant, features))
            mean += self._weights.column(index, gaps) * own_mean
            # Weights that changed with the gap would draw rings into the spread.
            variance += self._weights.values[:, index].mean() * own_variance
        found[:, named] = mean, np.sqrt(variance * self._calibration(gaps) ** 2 + self._added_db**2)
        return found[0], found[1]

    @property
    def _leading(self) -> JointMMSE:
        return self._fits[int(self._weights.values.sum(axis=0).argmax())][1]

    @cached_property
    def _fullest(self) -> JointMMSE:
        """The fit with all the side information, whatever its weight."""
        variant, model = list(self._models.items())[-1]
        found = self._fits.get(len(self._models) - 1)
        return found[1] if found else self._fit(variant, *self._adopted, model)

    @cached_property
    def path_loss(self) -> PathLoss:
        field = self._fullest.wide
        model = field.model
        parts = model.mast_std_db, model.sector_std_db, model.cell_std_db, model.noise_std_db, self._added_db
        return PathLoss(field.coefficients[1:], field.covariance[1:, 1:], model.offset_std_db, math.hypot(*parts))

    def offset_db(self, cell_id: str) -> tuple[float, float]:
        """The mean and standard deviation of a transmitter's own offset from `path_loss`."""
        return self._fullest.wide.offset_db(self.names.index(cell_id))

    @property
    def description(self) -> dict[str, Any]:
        shares = self._weights.values.mean(axis=0).round(3).tolist()
        return {
            "choice": {variant.name: share for variant, share in zip(self._models, shares, strict=True) if share},
            "shadowing": asdict(self._leading.near),
            "wide_shadowing": asdict(self._leading.shadowing.wide),
            "trend": None,
            "held_out_db": self.held_out_db,
        }


class _OwnGaps:
    """The distance to the nearest sample of the same transmitter."""

    def __init__(self, samples: PassSamples, origins: Vector) -> None:
        self._origins, self._gaps = (
            origins,
            NearestSampleDistance(on_planes(samples.xy, origins[samples.servers], samples.servers)),
        )

    def __call__(self, xy: Vector, cells: Rows) -> Vector:
        return self._gaps(on_planes(xy, self._origins[cells], cells))


def _allowed(variant: Variant, features: Vector) -> Vector:
    return features * (variant.sites & ((np.arange(NUM_FEATURES) != DIFFRACTION) | variant.buildings))
