"""One model of all of a network's transmitters, which uses side information as far as held-out samples bear out."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from fastchan._arrays import Mask, Rows, Vector
from fastchan._blas import one_blas_thread
from fastchan._threads import side_by_side
from fastchan.maps.estimators.auto.blending import ByGap, fit_weights
from fastchan.maps.kriging.censoring import with_misses
from fastchan.maps.kriging.evidence import Evidence
from fastchan.maps.kriging.joint_mmse import JointMMSE, JointShadowing, OwnGaps
from fastchan.maps.kriging.pass_mmse import PassSamples
from fastchan.maps.kriging.truncation import SOFTNESS_DB, if_heard
from fastchan.maps.kriging.wide_field import WideShadowing
from fastchan.maps.model.antennas import Antennas
from fastchan.maps.model.path_loss import PathLoss, place_effect
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.model.samples import pass_samples, sample_side, scatter_db, survey_size
from fastchan.maps.model.selection import FOLDS, Calibration, Trial, block_folds, pass_folds
from fastchan.maps.model.unheard import missed_packets, passed_over
from fastchan.maps.spatial.nearest import distinct
from fastchan.maps.spatial.sites import DIFFRACTION, KNOWN, NUM_FEATURES, Site
from fastchan.maps.spatial.squares import lottery, square_keys
from fastchan.maps.survey.misses import Links, links_of
from fastchan.maps.survey.records import heard_rows, is_driven

if TYPE_CHECKING:
    from fastchan.maps.estimators.mmse import MMSE

_ENOUGH_HELD_OUT, _TRIAL_SHARE = 2500, 0.15
_LEAST_SAMPLES = 30  # fewer cannot choose, and take the fullest model
_MOST_TRIAL_SAMPLES, _MOST_TRIAL_MASTS, _MOST_HELD_OUT = 30_000, 60, 1500
_BLOCKS_ACROSS = 8  # of a usual transmitter's ground, for holding out and for counting independent samples


class Variant(NamedTuple):
    name: str
    sites: bool = False
    masts: bool = False
    diffraction: bool = False


class JointModel:
    """Fitted to one network's records. `names` are its transmitters, and `sites` theirs, where known."""

    def __init__(self, records: pd.DataFrame, recipe: Recipe, sites: Mapping[str, Site], unseen_db: float) -> None:
        self._records, self._recipe, heard = records, recipe, heard_rows(records)
        self.surveyed = distinct(recipe.centers(recipe.cells_of(records[["x", "y"]].to_numpy())))
        xy, self._driven = heard[["x", "y"]].to_numpy(), is_driven(heard)
        self._side_m = sample_side(xy, recipe) if self._driven else recipe.resolution
        self._antennas = antennas = Antennas(heard, recipe, sites, self._side_m)
        self.names, self.sites, self.diagonal_m = antennas.names, antennas.sites, survey_size(xy)[1]
        samples, sample_of = pass_samples(heard, antennas.numbers(xy, heard["cell_id"]), recipe, self._side_m)
        self._sample_of = pd.Series(sample_of, heard.index)
        scatter = scatter_db(heard["value_db"].to_numpy(), samples.values, sample_of)
        self._added_db, self._softness_db = math.hypot(scatter, unseen_db), math.hypot(SOFTNESS_DB, scatter / 2)
        by_cell = pd.DataFrame(samples.xy).groupby(samples.servers)
        sizes = np.hypot(*(by_cell.quantile(0.95) - by_cell.quantile(0.05)).to_numpy().T)
        self._block_m = max(float(np.median(sizes[samples.servers])) / _BLOCKS_ACROSS, 2 * self._side_m)
        links = links_of(records)
        self.sensitivity_db = links.sensitivity_db if links else {}
        self._sensitivities = np.array([self.sensitivity_db.get(name, -np.inf) for name in self.names])
        evidence = self._with_misses(
            Evidence.heard(samples, antennas.features(samples.xy, samples.servers)), links, scatter
        )
        self._choose(evidence)
        self._adopt(evidence)

    @property
    def _start(self) -> WideShadowing:
        return WideShadowing(length_m=2 * self._block_m)

    def _with_misses(self, heard: Evidence, links: Links | None, scatter: float) -> Evidence:
        """A transmitter is logged only where it is strong, so its samples alone would paint it into every shadow."""
        antennas = self._antennas
        if links is None:
            found = passed_over(heard.samples, antennas, self._side_m, self._block_m)
        else:
            heard, found = missed_packets(
                links, antennas, heard, np.bincount(self._sample_of).astype(float), self._side_m, scatter
            )
        if not len(ones := np.ones(len(found.xy))):
            return heard
        passes = heard.samples.passes.max() + 1 + np.arange(len(ones))
        samples = PassSamples(found.xy, 0 * ones, passes, found.cells, ones, ones, ones)
        missed = Evidence.heard(samples, antennas.features(found.xy, found.cells))
        return with_misses(heard, missed, found.misses, antennas.topology(by_mast=True), self._start, found.hits)

    def _variants(self) -> Iterator[Variant]:
        yield Variant("one covariance")
        if known := [site for site in self.sites if site]:
            yield Variant("sites", sites=True)
            masts = len({site.mast for site in known}) < len(known)
            if masts:
                yield Variant("masts", sites=True, masts=True)
            if (surface := self._recipe.surface) is not None:
                yield Variant(" and ".join(surface.rasters), sites=True, masts=masts, diffraction=True)

    def _fit(self, variant: Variant, evidence: Evidence, model: JointShadowing) -> JointMMSE:
        evidence = evidence._replace(features=_allowed(variant, evidence.features))
        return JointMMSE(evidence, self._antennas.topology(variant.masts), model)

    @one_blas_thread()  # throughout, or the rounding would depend on which fits happen to overlap
    def _choose(self, evidence: Evidence) -> None:
        """Fit each variant's covariance, and weigh them and scale the spread by the gap to a transmitter's samples."""
        rng, variants = np.random.default_rng(0), list(self._variants())
        masts = self._antennas.topology(by_mast=True).masts[evidence.samples.servers]
        order = rng.permutation(masts.max() + 1)[:_MOST_TRIAL_MASTS]
        sizes = np.bincount(masts)[order]
        evidence = evidence.take(np.isin(masts, order[sizes.cumsum() - sizes < _MOST_TRIAL_SAMPLES]))
        fitted = side_by_side(lambda own: self._fit(own, evidence, JointShadowing(self._start)).shadowing, variants)
        self._models = dict(zip(variants, fitted, strict=True))
        self._weights = ByGap(np.zeros(1), np.eye(len(variants))[-1:])
        self._calibration, self.held_out_db = Calibration(), {}
        scored = evidence.is_heard & (evidence.features[:, KNOWN] > 0)  # the variants differ in what a site gives
        folds = [
            (by_block, held, rng.permutation(np.flatnonzero(held & scored))[:_MOST_HELD_OUT])
            for by_block, held in self._folds(evidence)
        ]
        trials = list(side_by_side(lambda fold: self._trial(evidence, *fold[1:]), folds))
        if sum(trial.shape[1] for trial in trials) < _LEAST_SAMPLES:
            return
        table = np.hstack(trials)
        (errors, variances), gaps = np.split(table[:-3], 2), table[-3]
        # Beyond the gaps that were tried the variants part by tens of dB, and a share of a worse one is only a bias.
        tried, best = fit_weights(errors, gaps), np.eye(len(variants))[np.argmin(np.sum(errors**2, axis=1))]
        self._weights = ByGap(np.r_[tried.log_gaps, np.log(2 * gaps.max() + 1e-9)], np.vstack([tried.values, best]))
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

    def _trial(self, evidence: Evidence, held: Mask, rows: Rows) -> Vector:
        """Without the `held` samples: each variant's errors at `rows` of them, their variances; the gaps, x and y."""
        samples, given = evidence.samples, evidence.take(~held)
        heard = given.samples.take(given.is_heard)
        rows = rows[np.isin(samples.servers[rows], heard.servers)]
        xy, cells = samples.xy[rows], samples.servers[rows]
        found = [
            self._fit(own, given, model).predict(xy, cells, _allowed(own, evidence.features[rows]))
            for own, model in self._models.items()
        ]
        means, variances = np.swapaxes(found, 0, 1)
        means, variances = if_heard(means, variances, evidence.floors_db[rows], self._softness_db)
        return np.vstack(
            [means - samples.values[rows], variances, OwnGaps(heard, self._antennas.origins)(xy, cells), xy.T]
        )

    def _folds(self, evidence: Evidence) -> Iterator[tuple[bool, Mask]]:
        """Whole passes or single places, and then blocks, which say so. All transmitters lose a place together."""
        samples, heard = evidence.samples, evidence.is_heard
        if heard.sum() < _LEAST_SAMPLES:
            return
        places = pass_folds(samples.passes) if self._driven else block_folds(samples.xy, self._side_m)
        for folds in places, block_folds(samples.xy, self._block_m):
            # Blocks are few however many samples they hold, so all of theirs are run.
            count = min(FOLDS, math.ceil(FOLDS * _ENOUGH_HELD_OUT / heard.sum())) if folds is places else FOLDS
            masks = (folds == own for own in range(count))
            yield from ((folds is not places, held) for held in masks if 0 < held[heard].mean() < 0.9)

    @one_blas_thread()
    def _adopt(self, evidence: Evidence) -> None:
        used = {index: variant for index, variant in enumerate(self._models) if self._weights.values[:, index].any()}
        fits = side_by_side(lambda own: (own, self._fit(own, evidence, self._models[own])), used.values())
        self._fits, self._evidence = dict(zip(used, fits, strict=True)), evidence
        self._own_gaps = OwnGaps(evidence.samples.take(evidence.is_heard), self._antennas.origins)

    def refitted(self, records: pd.DataFrame) -> "JointModel":
        """The same covariances and weights, on some of the records and the misses beside them."""
        model, evidence = copy.copy(self), self._evidence
        own, given = (square_keys(xy, self._side_m) for xy in (evidence.samples.xy, records[["x", "y"]].to_numpy()))
        kept = np.isin(own, given) | evidence.is_heard
        kept[self._sample_of[~self._sample_of.index.isin(records.index)]] = False
        model._adopt(evidence.take(kept))
        return model

    def in_trial(self, xy: Vector) -> Mask:
        """The positions that `trial` has not seen."""
        return lottery(square_keys(self._recipe.cells_of(xy), 1)) < _TRIAL_SHARE

    @cached_property
    def trial(self) -> "JointModel":
        return self.refitted(self._records[~self.in_trial(self._records[["x", "y"]].to_numpy())])

    def predict(self, xy: Vector, cell_ids: Any) -> tuple[Vector, Vector]:
        """The level and the spread of a new row, for one transmitter or for one at each of `xy`; NaN without one."""
        cells = self._antennas.numbers(xy, cell_ids)
        found, named = np.full((2, len(xy)), np.nan), cells >= 0
        xy, cells = xy[named], cells[named]
        gaps, features = self._own_gaps(xy, cells), self._antennas.features(xy, cells)
        mean, variance = np.zeros((2, len(xy)))
        for index, (variant, fit) in self._fits.items():
            own_mean, own_variance = fit.predict(xy, cells, _allowed(variant, features))
            mean += self._weights.column(index, gaps) * own_mean
            # Weights that changed with the gap would draw rings into the spread.
            variance += self._weights.values[:, index].mean() * own_variance
        found[:, named] = mean, np.sqrt(variance * self._calibration(gaps) ** 2 + self._added_db**2)
        return found[0], found[1]

    def predict_heard(self, xy: Vector, cell_ids: Any) -> tuple[Vector, Vector]:
        """Those of a row that is logged, since a gateway drops the weaker packets."""
        mean, std = self.predict(xy, cell_ids)
        mean, variance = if_heard(mean, std**2, self._sensitivities[self._antennas.numbers(xy, cell_ids)])
        return mean, np.sqrt(variance)

    @property
    def _leading(self) -> JointMMSE:
        return self._fits[int(self._weights.values.sum(axis=0).argmax())][1]

    @cached_property
    def _fullest(self) -> JointMMSE:
        """The fit with all the side information, whatever its weight."""
        variant, model = list(self._models.items())[-1]
        found = self._fits.get(len(self._models) - 1)
        return found[1] if found else self._fit(variant, self._evidence, model)

    @cached_property
    def path_loss(self) -> PathLoss:
        field = self._fullest.wide
        model = field.model
        rest = math.hypot(model.mast_std_db, model.sector_std_db, model.cell_std_db, model.noise_std_db, self._added_db)
        return PathLoss(field.coefficients[1:], field.covariance[1:, 1:], model.offset_std_db, rest)

    def offset_db(self, cell_id: str) -> tuple[float, float]:
        """The mean and standard deviation of a transmitter's own offset from `path_loss`."""
        return self._fullest.wide.offset_db(self.names.index(cell_id))

    @cached_property
    def _place_effect(self) -> "MMSE":
        evidence, law = self._evidence.take(self._evidence.features[:, KNOWN] > 0), self.path_loss
        offsets = np.array([self._fullest.wide.offset_db(cell)[0] for cell in range(len(self.names))])
        residuals = evidence.samples.values - law.mean_db(evidence.features) - offsets[evidence.samples.servers]
        return place_effect(evidence, residuals, law, max(self._side_m, self._block_m / 8), self._block_m)

    def place_db(self, xy: Vector) -> Vector:
        """What a new site may expect beyond `path_loss`, from how the logged ones fared there."""
        return self._place_effect.predict(xy)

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


def _allowed(variant: Variant, features: Vector) -> Vector:
    return features * (variant.sites & ((np.arange(NUM_FEATURES) != DIFFRACTION) | variant.diffraction))
