"""One model of all of a network's transmitters, which uses side information as far as held-out samples bear out."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Rows, Vector
from fastchan._blas import one_blas_thread
from fastchan._threads import side_by_side
from fastchan.maps.database.driven import UNSEEN_PASS_DB, pass_samples, sample_side, scatter_db, servers_of, survey_size
from fastchan.maps.database.recipe import Recipe
from fastchan.maps.database.records import heard_rows, is_driven
from fastchan.maps.estimators.auto.blending import ByGap, fit_scale, fit_weights
from fastchan.maps.kriging.joint_mmse import JointMMSE, JointShadowing, on_planes
from fastchan.maps.kriging.pass_mmse import PassSamples
from fastchan.maps.kriging.wide_field import Kin, WideShadowing
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.spatial.sites import DIFFRACTION, NUM_FEATURES, Site
from fastchan.maps.spatial.squares import square_numbers

_FOLDS = 5
_ENOUGH_HELD_OUT = 2500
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

    def __init__(self, records: pd.DataFrame, recipe: Recipe, sites: Mapping[str, Site]) -> None:
        records = heard_rows(records)
        self._recipe, self.names, self._driven = recipe, servers_of(records), is_driven(records)
        self.sites = [sites.get(name) for name in self.names]
        xy = records[["x", "y"]].to_numpy()
        self._side_m = sample_side(xy, recipe) if self._driven else recipe.resolution
        samples, self._scatter_db = self._samples_of(records)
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

    def _kin(self, by_mast: bool) -> Kin:
        masts = sectors = np.arange(len(self.names))
        if by_mast:
            keys = [(site.mast, site.azimuth_deg) if site else (cell, None) for cell, site in enumerate(self.sites)]
            masts, sectors = (pd.factorize(pd.Series(own))[0] for own in ([key[0] for key in keys], keys))
        # A mast's antennas may be listed a few metres apart, but they share one plane.
        return Kin(masts, sectors, pd.DataFrame(self._origins).groupby(masts).transform("mean").to_numpy())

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
        return JointMMSE(samples, _allowed(variant, features), self._kin(variant.masts), model)

    @one_blas_thread()  # throughout, or the rounding would depend on which fits happen to overlap
    def _choose(self, samples: PassSamples, features: Vector) -> None:
        """Fit each variant's covariance, and weigh them and scale the spread by the gap to a transmitter's samples."""
        rng, variants = np.random.default_rng(0), list(self._variants())
        masts = self._kin(by_mast=True).masts[samples.servers]
        order = rng.permutation(masts.max() + 1)[:_MOST_TRIAL_MASTS]
        sizes = np.bincount(masts)[order]
        tried = np.isin(masts, order[sizes.cumsum() - sizes < _MOST_TRIAL_SAMPLES])
        samples, features = samples.take(tried), features[tried]
        start = JointShadowing(WideShadowing(length_m=2 * self._block_m))
        fitted = side_by_side(lambda variant: self._fit(variant, samples, features, start).shadowing, variants)
        self._models = dict(zip(variants, fitted, strict=True))
        self._weights = ByGap(np.zeros(1), np.eye(len(variants))[-1:])
        self._scale, self.held_out_db = ByGap(np.zeros(1), np.ones((1, 1))), {}
        folds = [(held, rng.permutation(np.flatnonzero(held))[:_MOST_HELD_OUT]) for held in self._folds(samples, rng)]
        trials = list(side_by_side(lambda fold: self._trial(samples, features, *fold), folds))
        if sum(trial.shape[1] for trial in trials) < _LEAST_SAMPLES:
            return
        table = np.hstack(trials)
        (errors, variances), gaps = np.split(table[:-1], 2), table[-1]
        self._weights = fit_weights(errors, gaps)
        shares = np.array([self._weights.column(index, gaps) for index in range(len(variants))])
        blended = (shares * errors).sum(axis=0)
        self._scale = fit_scale(blended, np.sqrt(self._weights.values.mean(axis=0) @ variances), gaps)
        names = [*(variant.name for variant in variants), "blend"]
        self.held_out_db = dict(
            zip(names, np.sqrt(np.mean([*errors**2, blended**2], axis=1)).round(2).tolist(), strict=True)
        )

    def _trial(self, samples: PassSamples, features: Vector, held: NDArray[np.bool_], rows: Rows) -> Vector:
        """Without the `held` samples: each variant's errors at `rows` of them, then their variances, and the gaps."""
        given = samples.take(~held)
        rows = rows[np.isin(samples.servers[rows], given.servers)]
        xy, cells = samples.xy[rows], samples.servers[rows]
        found = [
            self._fit(own, given, features[~held], model).predict(xy, cells, _allowed(own, features[rows]))
            for own, model in self._models.items()
        ]
        means, variances = np.swapaxes(found, 0, 1)
        return np.vstack([means - samples.values[rows], variances, _OwnGaps(given, self._origins)(xy, cells)])

    def _folds(self, samples: PassSamples, rng: np.random.Generator) -> Iterator[NDArray[np.bool_]]:
        """Whole passes or single places, and then blocks.

        All transmitters lose a place together, as a map's gaps do.
        """
        if len(samples.xy) < _LEAST_SAMPLES:
            return
        places = samples.passes if self._driven else square_numbers(samples.xy, self._side_m)
        for groups in places, square_numbers(samples.xy, self._block_m):
            folds = rng.permutation(groups.max() + 1)[groups] % _FOLDS
            # Blocks are few however many samples they hold, so all of theirs are run.
            count = min(_FOLDS, math.ceil(_FOLDS * _ENOUGH_HELD_OUT / len(folds))) if groups is places else _FOLDS
            yield from (held for fold in range(count) if 0 < (held := folds == fold).mean() < 0.9)

    @one_blas_thread()
    def _adopt(self, samples: PassSamples, features: Vector) -> None:
        used = {index: variant for index, variant in enumerate(self._models) if self._weights.values[:, index].any()}
        fits = side_by_side(lambda own: (own, self._fit(own, samples, features, self._models[own])), used.values())
        self._fits = dict(zip(used, fits, strict=True))
        self._own_gaps = _OwnGaps(samples, self._origins)

    def refitted(self, records: pd.DataFrame) -> "JointModel":
        """The same covariances and weights, on some of the records."""
        model, samples = copy.copy(self), self._samples_of(heard_rows(records))[0]
        model._adopt(samples, self._features(samples.xy, samples.servers))
        return model

    def predict(self, xy: Vector, cell_ids: Any) -> tuple[Vector, Vector]:
        """The level and the spread of a new row, for one transmitter or for one at each of `xy`."""
        cells = np.broadcast_to(pd.Index(self.names).get_indexer(np.ravel(cell_ids)), len(xy))
        gaps, features, (mean, variance) = self._own_gaps(xy, cells), self._features(xy, cells), np.zeros((2, len(xy)))
        for index, (variant, fit) in self._fits.items():
            own_mean, own_variance = fit.predict(xy, cells, _allowed(variant, features))
            mean += self._weights.column(index, gaps) * own_mean
            # Weights that changed with the gap would draw rings into the spread.
            variance += self._weights.values[:, index].mean() * own_variance
        # The covariances have seen the held-out samples, so a calibration that narrows the spread is half believed,
        # and only as far as the gaps that were held out.
        scale, tested = self._scale.column(0, gaps), 3 * math.exp(self._scale.log_gaps[-1])
        scale = np.where(scale < 1, scale ** (np.clip(2 - gaps / tested, 0, 1) / 2), scale)
        unseen = UNSEEN_PASS_DB * (self._driven and not self._leading.near.pass_std_db)
        return mean, np.sqrt(variance * scale**2 + self._scatter_db**2 + unseen**2)

    @property
    def _leading(self) -> JointMMSE:
        return self._fits[int(self._weights.values.sum(axis=0).argmax())][1]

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
