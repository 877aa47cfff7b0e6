"""The models that `Auto` chooses among. Each has its parameters fixed, and can be refitted to any subset."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastchan._arrays import Vector, group_means
from fastchan._backend import backend_for, on_host, scipy_module
from fastchan.maps.estimators.gridded import look_up
from fastchan.maps.estimators.mmse import MMSE, InnerMMSE
from fastchan.maps.kriging.fitting import fit_two_scales, locate_transmitter
from fastchan.maps.kriging.samples import Samples
from fastchan.maps.kriging.shadowing import Shadowing
from fastchan.maps.kriging.spectral import spectral_fill
from fastchan.maps.spatial.grid import Grid, quantize

Predictor = Callable[[Vector], Vector]  # NaN where it has no answer

BASE = "exponential"
# The long term of two scales needs a wide neighbourhood, and pooled samples reach as far with fewer.
_NEIGHBORS, _TWO_SCALE_NEIGHBORS, _POOLED_NEIGHBORS = 32, 64, 48
_RICH_SAMPLES = 600  # fewer cannot pin down six covariance parameters
_LOCATING_SAMPLES = 40
_MIN_GRID_SAMPLES = 500
_LEAST_SPECTRAL_FILL = 0.15  # of the cells; on sparser grids the fringes cannot be told from noise
_FILL_CELLS = 25  # a side of the square in which the fill is counted: a spectral tile and a half
_HELD_SHARE = 0.1
_WINDOWED_SAMPLES, _WINDOWS, _WINDOW_CELLS = 10_000, 3, 48
_CLOSE_ENOUGH, _FAR_BEHIND = 1.05, 1.15  # in squared error; whole ray-traced maps with fringes give 0.6 to 0.7
_POOLED_SPACINGS = 16  # the least correlation distance that pooling assumes


class Survey(NamedTuple):
    """Samples on the device that fits the candidates."""

    xy: Vector
    values: Vector
    weights: Vector | None = None

    def take(self, rows: NDArray[Any] | slice) -> "Survey":
        return Survey(self.xy[rows], self.values[rows], None if self.weights is None else self.weights[rows])

    def on(self, grid: Grid) -> Vector:
        return quantize(self.xy, self.values, grid=grid).mean


def pooled(survey: Survey, side: float) -> Survey:
    """One sample a square, at its records' centroid, weighing as much as they do together."""
    column, row = (np.floor((axis - axis.min()) / side) for axis in survey.xy.T)
    which = np.unique(row * (column.max() + 1) + column, return_inverse=True)[1]
    means, totals = group_means(which, (*survey.xy.T, survey.values), survey.weights)
    return Survey(means[:, :2], means[:, 2], totals)


@dataclass(frozen=True, eq=False)
class Kriging:
    """With `pool_m`, close samples are pooled so that the neighbourhood reaches past the nearest stretch of route."""

    neighbors: int
    shadowing: Shadowing
    transmitter: Any
    pool_m: float = 0.0

    def fit(self, survey: Survey) -> MMSE:
        if self.pool_m:
            xy, values, totals = pooled(survey, self.pool_m)
            # Close records share much of their error, so they count for less than their number.
            survey = Survey(xy, values, np.sqrt(totals))  # type: ignore[arg-type]
        return InnerMMSE(self.neighbors, self.shadowing, self.transmitter).fit(*survey)

    def __call__(self, survey: Survey) -> Predictor:
        return self.fit(survey).predict


@dataclass(frozen=True, eq=False)
class Table:
    values: Vector
    grid: Grid

    def __call__(self, xy: Vector) -> Vector:
        return look_up(self.values, self.grid, xy)


@dataclass(frozen=True, eq=False)
class Spectral:
    grid: Grid

    def __call__(self, survey: Survey) -> Predictor:
        return Table(spectral_fill(survey.on(self.grid)), self.grid)


def fills_an_area(survey: Survey, grid: Grid, share: float) -> bool:
    """Whether most samples have at least this share of the cells around them sampled."""
    if len(survey.xy) < _MIN_GRID_SAMPLES:
        return False
    known = ~np.isnan(survey.on(grid))
    density = scipy_module("ndimage", known).uniform_filter(known.astype(np.float32), _FILL_CELLS)[known]
    return len(density) >= _MIN_GRID_SAMPLES and bool(np.median(density) >= share)


def _spectral_loss(survey: Survey, grid: Grid, rival: Kriging, held: NDArray[np.bool_]) -> Vector:
    """The sums of the spectral model's squared errors and of its rival's, on the `held` samples."""
    given, tested = survey.take(~held), survey.take(held)
    errors = [on_host(fit(given)(tested.xy) - tested.values) for fit in (Spectral(grid), rival)]
    return np.square(errors)[:, ~np.isnan(errors[0])].sum(axis=1)


def has_fringes(survey: Survey, grid: Grid, rival: Kriging, rng: np.random.Generator) -> bool:
    """Whether the spectral model, much the dearest, comes close enough on one split to be worth trying.

    A few windows come first, which rule it out at a small part of the cost where it is far behind.
    """
    if not fills_an_area(survey, grid, _LEAST_SPECTRAL_FILL):
        return False
    held, xy = rng.random(len(survey.xy)) < _HELD_SHARE, on_host(survey.xy)
    if len(xy) >= _WINDOWED_SAMPLES:
        losses = np.zeros(2)
        for center in grid._snapped(xy[np.random.default_rng(0).integers(len(xy), size=_WINDOWS)]):
            west, south = center - _WINDOW_CELLS // 2 * grid.resolution
            window = Grid(west, south, grid.resolution, (_WINDOW_CELLS + 1, _WINDOW_CELLS + 1))
            if 0 < held[rows := np.flatnonzero(window.locate(xy) >= 0)].sum() < len(rows):
                losses += _spectral_loss(survey.take(rows), window, rival, held[rows])
        if losses[0] > _FAR_BEHIND * losses[1]:
            return False
    spectral, kriging = _spectral_loss(survey, grid, rival, held)
    return bool(spectral < _CLOSE_ENOUGH * kriging)


def _two_scales(survey: Survey, single: MMSE) -> Shadowing:
    with backend_for(survey.xy) as backend:
        residuals = survey.values - single.trend_._at(backend.xp, *survey.xy.T)
        samples = Samples(backend, survey.xy, residuals, survey.weights)
        return (
            fit_two_scales(backend, samples, single.shadowing_) if len(samples) >= _RICH_SAMPLES else single.shadowing_
        )


def base_candidate(single: MMSE) -> Kriging:
    return Kriging(_NEIGHBORS, single.shadowing_, single.transmitter)


def kriging_candidates(survey: Survey, base: MMSE, spacing: float) -> dict[str, Kriging]:
    """The base model, then richer ones as far as the survey can support them."""
    transmitter = base.transmitter
    found = {BASE: base_candidate(base)}
    if len(survey.xy) < _LOCATING_SAMPLES or spacing == 0 or base.shadowing_.std_db < 1e-6:
        return found
    singles = {"": base}
    if transmitter is None and (place := locate_transmitter(survey.xy, survey.values)) is not None:
        singles[" with fitted transmitter"] = MMSE(transmitter=place).fit(*survey)
    for suffix, single in singles.items():
        if len(survey.xy) < _RICH_SAMPLES:
            found[BASE + suffix] = base_candidate(single)
            continue
        model = found["two-scale" + suffix] = Kriging(
            _TWO_SCALE_NEIGHBORS, _two_scales(survey, single), single.transmitter
        )
        pool_m = math.sqrt(spacing * max(model.shadowing.distance_m, _POOLED_SPACINGS * spacing))
        found["pooled two-scale" + suffix] = replace(model, neighbors=_POOLED_NEIGHBORS, pool_m=pool_m)
    return found
