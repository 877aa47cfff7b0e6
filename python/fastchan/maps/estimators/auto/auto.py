"""The default map estimator: a blend of candidates, chosen on held-out samples."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._arrays import Vector
from fastchan._backend import Backend, array_module, backend_for, on_host
from fastchan._checks import whole_number
from fastchan._progress import tracked
from fastchan._threads import both
from fastchan.maps.estimators.auto.blending import ByGap, fit_scale, fit_weights
from fastchan.maps.estimators.auto.candidates import (
    BASE,
    Predictor,
    Spectral,
    Survey,
    Table,
    base_candidate,
    fills_an_area,
    has_fringes,
    kriging_candidates,
)
from fastchan.maps.estimators.gridded import MAX_FILLED_CELLS, ArrayRegressor
from fastchan.maps.estimators.mmse import MMSE, InnerMMSE
from fastchan.maps.kriging.shadowing import fit_std_db
from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.inputs import corners, longer_side
from fastchan.maps.spatial.nearest import NearestSampleDistance, place_numbers
from fastchan.maps.spatial.resolution import choose_cells, spacing
from fastchan.maps.spatial.squares import block_folds, some_patches

_MIN_SAMPLES = 20  # with fewer there is nothing to choose on
_WANTED_HELD_OUT = 4000  # these give an RMSE to about 1%
_SELECTION_SAMPLES, _SELECTION_PATCHES = 30_000, 12  # a larger survey chooses on patches; they leave 4,000 held out
_THREADED_SAMPLES = 5000  # smaller fits are mostly Python, which threads do not speed up
_FOLDS = 5
_FINE_FOLDS, _FINE_FOLD_SAMPLES = (
    10,
    5000,
)  # from this many samples a tenth is enough to hold out, and leaves truer gaps
_MOST_HELD_OUT = 2000  # of one fold
_WIDE_GAP_SPACINGS = 3  # random folds leave gaps of one or two spacings, so wider ones need blocks
_BLOCK_GAPS, _LEAST_BLOCKS_ACROSS = 5, 8  # a place in a block lies about a sixth of its side from the edge
_GAP_PROBES = 500  # random places, whose median gap is the map's
_TESTED_GAPS = 3  # the calibration holds up to this many times the middle of its widest band
_LEAST_REFINED_FILL = 0.015  # of the cells around a sample; routes fill less, and leave the CNN nothing to see
_FITTED_PARAMETERS = 2  # the spread and the distance, which make a small survey's errors look smaller than they are
_BATCH = 2**20  # targets at a time, which bounds the candidates' arrays


class _Blend(NamedTuple):
    """Candidates fitted to one set of samples. The base model answers wherever another cannot."""

    base: MMSE
    others: list[Predictor | None]
    gaps: NearestSampleDistance

    def __call__(self, xy: Vector, weights: ByGap) -> tuple[Vector, Vector, Vector]:
        """The blend, the base model's standard deviation, and the gaps."""
        base, std = self.base.predict(xy, return_std=True)
        mean, gaps = base.copy(), self.gaps(xy)
        for index, other in enumerate(self.others, 1):
            weight = weights.column(index, gaps)
            if other is not None and (used := weight > 0).any():
                mean[used] += weight[used] * np.nan_to_num(other(xy[used]) - base[used])
        return mean, std, gaps

    def errors(self, held_out: Survey) -> Vector:
        """A row of errors for each candidate, then the base model's standard deviation and the gaps."""
        base, std = self.base.predict(held_out.xy, return_std=True)
        means = np.stack([base, *(other(held_out.xy) for other in self.others if other is not None)])
        errors = np.where(np.isnan(means), base, means) - held_out.values
        return on_host(np.vstack([errors, std, self.gaps(held_out.xy)]))


def _held_out(xy: Vector, map_gap: float, apart: float, rng: np.random.Generator) -> list[NDArray[np.bool_]]:
    """Masks: random samples, and where the map has wider gaps than those leave, blocks of that size too."""
    parts = _FINE_FOLDS if len(xy) >= _FINE_FOLD_SAMPLES else _FOLDS
    folds, places = rng.permutation(len(xy)) % parts, place_numbers(xy)
    tried = range(min(_FOLDS, math.ceil(_WANTED_HELD_OUT * parts / len(xy))))
    masks = [folds == fold for fold in tried]
    if len(np.unique(places)) <= len(xy) / 2:  # most samples leave a twin behind, which says nothing of new places
        masks += [folds[places] == fold for fold in tried]
    if map_gap > _WIDE_GAP_SPACINGS * apart > 0:
        block_m = min(_BLOCK_GAPS * map_gap, longer_side(xy) / _LEAST_BLOCKS_ACROSS)
        folds = block_folds(xy, _FOLDS, block_m, int(rng.integers(2**31)))
        masks += [folds == fold for fold in range(_FOLDS)]
    return [mask for mask in masks if 0 < mask.sum() < len(xy) - 1]


class Auto(ArrayRegressor):
    """The default estimator: a blend of kriging models and `SpectralMMSE`, chosen on held-out samples.

    A scikit-learn regressor.

    The weights, and the calibration of the standard deviation, depend on the distance to the nearest sample.

    Args:
        resolution: The side of a cell, in metres; chosen from the samples if None.
        refine: Whether to correct the blend with a CNN, which needs torch.
        transmitter: Its (x, y) or (x, y, height) in metres, if that is known.
        seed: Of the folds and the CNN.
        device: "cpu", "cuda" or "cuda:N". By default, where the input is.

    Attributes:
        choice_: After `fit`, each model's share of the blend.
        held_out_db_: Each model's RMSE in dB, on the samples that chose them.
        best_mmse_: The best single `MMSE`, unfitted.
        resolution_: The side of a cell, in metres.
    """

    def __init__(
        self,
        resolution: float | None = None,
        refine: bool = False,
        transmitter: ArrayLike | None = None,
        seed: int = 0,
        device: str | None = None,
    ) -> None:
        self.resolution, self.refine, self.transmitter = resolution, refine, transmitter
        self.seed, self.device = seed, device

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from samples.

        Args:
            X: Positions [n, 2] in metres, x east and y north.
            y: Levels [n], in dB or dBm.
            sample_weight: Weights [n], which divide each row's noise variance; 0 leaves the row out.

        Returns:
            This estimator.

        Raises:
            ValueError: The shapes differ, a number is not finite, or an option is out of range.
        """
        if self.refine:
            from fastchan.maps.estimators.networks import refiner  # noqa: F401 - says at once if torch is missing
        with backend_for(X, y, device=self.device) as backend:
            self._fit(backend, Survey(*self._samples_to_fit(backend, X, y, sample_weight)))
            self.device_, self._caller_kind = backend.device, backend.caller_kind
        return self

    def _fit(self, backend: Backend, survey: Survey) -> None:
        # The cell size and the folds are planned on the host, from the positions alone.
        points, rng = backend.to_host(survey.xy), np.random.default_rng(whole_number("seed", self.seed, 0))
        self.resolution_, box = choose_cells(points, self.resolution)
        base = InnerMMSE(transmitter=self.transmitter).fit(*survey)
        gaps, apart = NearestSampleDistance(survey.xy), spacing(points, by_area=False)
        self.shadowing_, self.trend_ = base.shadowing_, base.trend_
        self._count = len(points)

        rows = np.flatnonzero(some_patches(points, _SELECTION_SAMPLES, _SELECTION_PATCHES))
        sample = survey.take(rows) if len(rows) < len(points) else survey
        fits = np.prod(np.ptp(corners(points), axis=0) / self.resolution_ + 1) <= MAX_FILLED_CELLS
        grid, plain = Grid.covering(box, self.resolution_) if fits else None, base_candidate(base)
        steps = (
            partial(kriging_candidates, sample, base, apart),
            lambda: grid is not None and has_fringes(sample, grid, plain, rng),
        )
        # A GPU's stream belongs to its thread.
        kriging, is_fringed = (
            both(*steps) if backend.xp is np and len(points) > _THREADED_SAMPLES else (steps[0](), steps[1]())
        )
        candidates: dict[str, Callable[[Survey], Predictor]] = dict(kriging)
        if grid is not None and is_fringed:
            candidates["spectral"] = Spectral(grid)

        def fit_blend(given: Survey, used: NDArray[np.bool_]) -> _Blend:
            others = [fit(given) if use else None for fit, use in list(zip(candidates.values(), used, strict=True))[1:]]
            if given is survey:
                return _Blend(base, others, gaps)
            return _Blend(kriging[BASE].fit(given), others, NearestSampleDistance(given.xy))

        anywhere = backend.array(rng.uniform(*corners(points), (_GAP_PROBES, 2)))
        map_gap = float(np.median(gaps(anywhere)))
        masks = _held_out(points[rows], map_gap, apart, rng) if len(points) >= _MIN_SAMPLES else []
        everything = np.ones(len(candidates), bool)
        trials = [
            (
                fit_blend(sample.take(~mask), everything),
                sample.take(rng.permutation(np.flatnonzero(mask))[:_MOST_HELD_OUT]),
            )
            for mask in tracked(masks, "Choosing a model")
        ]
        self._choose(list(candidates), trials)
        single = {name: self.held_out_db_.get(name, 0.0) for name, model in kriging.items() if not model.pool_m}
        best = kriging[min(single, key=single.__getitem__)]
        self.best_mmse_ = MMSE(best.neighbors, best.shadowing, best.transmitter, self.device)
        used = self._weights.values.max(axis=0) > 0
        self._blend = fit_blend(survey, used)
        self._correction: Table | None = None
        if self.refine and grid is not None and fills_an_area(survey, grid, _LEAST_REFINED_FILL):
            self._refine(backend, survey, grid, lambda given: fit_blend(given, used))

    def _choose(self, names: list[str], trials: list[tuple[_Blend, Survey]]) -> None:
        self._weights, self._scale = ByGap(np.zeros(1), np.eye(1, len(names))), ByGap(np.zeros(1), np.ones((1, 1)))
        self.held_out_db_: dict[str, float] = {}
        if trials:
            table = np.hstack([blend.errors(held) for blend, held in trials])
            errors, std, gaps = table[:-2], table[-2], table[-1]
            self._weights = fit_weights(errors, gaps)
            blended = np.sum([self._weights.column(i, gaps) * error for i, error in enumerate(errors)], axis=0)
            self._scale = fit_scale(blended, std, gaps)
            rmse = np.sqrt(np.mean(np.square([*errors, blended]), axis=1)).tolist()
            self.held_out_db_ = dict(zip([*names, "blend"], rmse, strict=True))
        shares = self._weights.values.mean(axis=0).round(3).tolist()
        self.choice_ = {name: share for name, share in zip(names, shares, strict=True) if share}

    def _refine(self, backend: Backend, survey: Survey, grid: Grid, fit_blend: Callable[[Survey], _Blend]) -> None:
        from fastchan.maps.estimators.networks.refiner import refine

        cells, centers = backend.to_host(grid.locate(survey.xy)), backend.array(grid.centers())

        def estimate(given: NDArray[np.bool_]) -> Vector:
            blend = fit_blend(survey.take(given.ravel()[cells]))
            return backend.to_host(blend(centers, self._weights)[0]).reshape(grid.shape)

        refined = refine(backend.to_host(survey.on(grid)), estimate, self.seed, self.device)
        self.held_out_db_["blend with CNN"] = self.held_out_db_["blend"] * refined.error_ratio
        if refined.share > 0:
            self._correction, self.choice_["CNN correction"] = (
                Table(backend.array(refined.correction_db), grid),
                round(refined.share, 3),
            )
            self._scale = self._scale._replace(values=self._scale.values * refined.interval_ratio)

    def _mean_and_std(self, xy: Vector) -> Vector:
        out = array_module(xy).empty((2, len(xy)))
        for part in tracked([slice(start, start + _BATCH) for start in range(0, len(xy), _BATCH)], "Predicting"):
            mean, std, gaps = self._blend(xy[part], self._weights)
            if self._correction is not None:
                mean += np.nan_to_num(self._correction(xy[part]))
            # Far beyond the gaps that were held out, the model's own spread takes over: soon where the
            # calibration narrows it, and only near the prior where it widens it.
            scale, tested = self._scale.column(0, gaps), _TESTED_GAPS * np.exp(self._scale.log_gaps[-1])
            far = np.clip(gaps / (tested + (scale > 1) * self.shadowing_.distance_m) - 1, 0, 1)
            out[0, part] = mean
            out[1, part] = np.hypot(
                std * scale ** (1 - far) * (1 + _FITTED_PARAMETERS / self._count), fit_std_db(self._count)
            )
        return out

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Estimate the level at positions.

        Args:
            X: Positions [n, 2] in metres, x east and y north.
            return_std: Whether to give the standard deviation too.

        Returns:
            Levels [n] in the samples' unit; with `return_std`, also the spread [n] of a new measurement in dB, noise
            included.

        Raises:
            ValueError: A position is not finite, or looks like degrees where the samples are in UTM metres.
        """
        mean, std = self._answer(X, self._mean_and_std)
        return (mean, std) if return_std else mean

    def predict_grid(self, grid: Grid, return_std: bool = False) -> Any:
        """As `predict`, with its `return_std`, at the centre of each cell of `grid`, in arrays [y, x]."""
        mean, std = self._answer(grid, self._mean_and_std)
        return (mean, std) if return_std else mean
