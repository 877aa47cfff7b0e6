"""The default map estimator: a blend of candidates, chosen on held-out samples."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
    Vector,
    base_candidate,
    fills_an_area,
    has_fringes,
    kriging_candidates,
)
from fastchan.maps.estimators.base import with_aliases
from fastchan.maps.estimators.gridded import MAX_CELLS, ArrayRegressor
from fastchan.maps.estimators.mmse import MMSE, InnerMMSE
from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.inputs import corners
from fastchan.maps.spatial.nearest import Gaps, place_numbers
from fastchan.maps.spatial.resolution import choose_cells, spacing
from fastchan.maps.spatial.squares import block_folds, some_patches

_MIN_SAMPLES = 20  # with fewer there is nothing to choose on
_WANTED_HELD_OUT = 4000
_SELECTION_SAMPLES, _SELECTION_PATCHES = 30_000, 12  # a larger survey chooses on patches; they leave 4,000 held out
_THREADED_SAMPLES = 5000
_FOLDS = 5
_DOUBT_DB = 6.0
_BATCH = 2**20


class _Blend(NamedTuple):
    """Candidates fitted to one set of samples. The base model answers wherever another cannot."""

    base: MMSE
    others: list[Predictor | None]
    gaps: Gaps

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
    parts = 10 if len(xy) >= 5000 else _FOLDS
    folds, places = rng.permutation(len(xy)) % parts, place_numbers(xy)
    tried = range(min(_FOLDS, math.ceil(_WANTED_HELD_OUT * parts / len(xy))))
    masks = [folds == fold for fold in tried]
    if len(np.unique(places)) <= len(xy) / 2:  # most samples leave a twin behind, which says nothing of new places
        masks += [folds[places] == fold for fold in tried]
    if map_gap > 3 * apart > 0:
        block_m = min(5 * map_gap, float(np.ptp(xy, axis=0).max()) / 8)
        folds = block_folds(xy, _FOLDS, block_m, int(rng.integers(2**31)))
        masks += [folds == fold for fold in range(_FOLDS)]
    return [mask for mask in masks if 0 < mask.sum() < len(xy) - 1]


class Auto(ArrayRegressor):
    """Blends kriging models and, on well-filled grids, `SpectralMMSE`, by their errors on held-out samples.

    The weights and the calibration of the standard deviation depend on the distance to the nearest
    sample. `refine=True` adds a CNN, and needs torch. After `fit`, `choice_` holds each model's share,
    `held_out_db_` each one's RMSE on the samples that chose them, `best_mmse_` the best single `MMSE`
    (unfitted), and `resolution_` the cell size.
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

    @with_aliases
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """The kriging models divide a record's noise variance by its `sample_weight`; 0 leaves the record out."""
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
        gaps, apart = Gaps(survey.xy), spacing(points, by_area=False)
        self.shadowing_, self.trend_ = base.shadowing_, base.trend_
        self._count = len(points)

        rows = np.flatnonzero(some_patches(points, _SELECTION_SAMPLES, _SELECTION_PATCHES))
        sample = survey.take(rows) if len(rows) < len(points) else survey
        fits = np.prod(np.ptp(corners(points), axis=0) / self.resolution_ + 1) <= MAX_CELLS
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
            return _Blend(kriging[BASE].fit(given), others, Gaps(given.xy))

        anywhere = backend.array(rng.uniform(*corners(points), (500, 2)))
        map_gap = float(np.median(gaps(anywhere)))
        masks = _held_out(points[rows], map_gap, apart, rng) if len(points) >= _MIN_SAMPLES else []
        everything = np.ones(len(candidates), bool)
        trials = [
            (fit_blend(sample.take(~mask), everything), sample.take(rng.permutation(np.flatnonzero(mask))[:2000]))
            for mask in tracked(masks, "Choosing a model")
        ]
        self._choose(list(candidates), trials)
        single = {name: self.held_out_db_.get(name, 0.0) for name, model in kriging.items() if not model.pool_m}
        best = kriging[min(single, key=single.__getitem__)]
        self.best_mmse_ = MMSE(best.neighbors, best.shadowing, best.transmitter, self.device)
        used = self._weights.values.max(axis=0) > 0
        self._blend = fit_blend(survey, used)
        self._correction: Table | None = None
        if self.refine and grid is not None and fills_an_area(survey, grid, 0.015):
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
            scale, tested = self._scale.column(0, gaps), 3 * np.exp(self._scale.log_gaps[-1])
            far = np.clip(gaps / (tested + (scale > 1) * self.shadowing_.distance_m) - 1, 0, 1)
            # A few samples leave the fit itself unsure, even if they all agree.
            out[0, part] = mean
            out[1, part] = np.hypot(std * scale ** (1 - far) * (1 + 2 / self._count), _DOUBT_DB / self._count**0.75)
        return out

    @with_aliases
    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        mean, std = self._answer(X, self._mean_and_std)
        return (mean, std) if return_std else mean

    def predict_grid(self, grid: Grid, return_std: bool = False) -> Any:
        """As `predict`, at the centre of each cell, in arrays [y, x]."""
        mean, std = self._answer(grid, self._mean_and_std)
        return (mean, std) if return_std else mean
