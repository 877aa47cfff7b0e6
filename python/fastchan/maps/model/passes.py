"""Fitting and calibrating the pass model of one region."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.kriging.pass_mmse import STRETCH_STEPS, PassMMSE, PassSamples, fit_pass_shadowing
from fastchan.maps.kriging.shadowing import fit_std_db
from fastchan.maps.model.model import RegionModel
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.model.samples import MOST_ROWS_A_SAMPLE, reach_of, scatter_db, step_of, survey_size
from fastchan.maps.model.selection import FOLDS, Calibration, Trial, block_folds, pass_folds
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.spatial.resolution import round_length
from fastchan.maps.spatial.squares import near, some_patches
from fastchan.maps.survey.records import is_driven, outings_of

UNSEEN_PASS_DB = 4.0  # how far a second pass lies from the first, until there is one
_BRIEF_SHARE = 0.25  # of that variance
_CALIBRATION_ROWS = 4000
_TRIAL_SAMPLES, _TRIAL_PATCHES = 30_000, 200  # these settle the fit, and come in patches so that their gaps are true
_MARGIN_STEPS = 4  # around a patch, which hold the neighbours of the rows at its edge
_DRIVEN_REACH_M = (60.0, 250.0)


def _reach(samples: PassSamples, distance_m: float, step_m: float, recipe: Recipe, driven: bool) -> float:
    reach = reach_of(size := survey_size(samples.xy), distance_m, recipe.resolution)
    if driven:
        least, most = _DRIVEN_REACH_M
        return max(min(reach, max(most, 3 * step_m)), min(least, size[1] / 4))
    groups = pd.DataFrame(samples.xy).groupby(samples.servers)
    if len(spans := groups.max() - groups.min()) > 1:
        # What one server's samples say ends with its own ground, however wide the network is.
        return min(reach, max(float(np.hypot(*spans.median())) / 10, 3 * step_m))
    return reach


def fit_passes(
    rows: pd.DataFrame, samples: PassSamples, sample_of: Rows, side_m: float, recipe: Recipe, device: str | None
) -> RegionModel:
    """From a region's serving `rows`, and the `samples` that they make."""
    xy, values, driven = rows[["x", "y"]].to_numpy(), rows["value_db"].to_numpy(), is_driven(rows)
    step, sizes = step_of(samples, side_m), np.bincount(sample_of)
    inner = some_patches(samples.xy, _TRIAL_SAMPLES, _TRIAL_PATCHES)
    around = inner if inner.all() else near(samples.xy, samples.xy[inner], _MARGIN_STEPS * step)
    patches = samples.take(around)
    # Age says how little a sample tells of the next pass, and not how much it scattered.
    unaged = [own._replace(weights=np.ones(len(own.xy))) for own in (samples, patches)]
    shadowing = fit_pass_shadowing(unaged[0], step, device, patches=unaged[1])
    reach = _reach(samples, max(shadowing.distance_m, shadowing.server_distance_m), step, recipe, driven)
    scatter = math.hypot(scatter_db(values, samples.values, sample_of), fit_std_db(len(sizes)))
    model = RegionModel(shadowing, side_m, step, reach, samples.levels.mean, scatter)

    tried = np.flatnonzero(inner[sample_of])
    turn = np.cumsum(np.minimum(1, MOST_ROWS_A_SAMPLE / sizes[sample_of[tried]]))
    tried = tried[np.unique(np.searchsorted(turn, np.linspace(0, turn[-1], _CALIBRATION_ROWS, endpoint=False)))]
    in_patches, near_m = (around.cumsum() - 1)[sample_of[tried]], 2 * step

    misses: list[Vector] = [np.empty(0)]

    def errors(held: Mask, least_m: float, most_m: float) -> Vector:
        """Of rows that are predicted without the `held` samples, as the map would give them."""
        own, given = tried[held[in_patches]], patches.take(~held)
        gaps = NearestSampleDistance(given.xy)(xy[own])
        own, gaps = (part[(gaps >= least_m) & (gaps <= most_m)] for part in (own, gaps))
        predictor = PassMMSE(given, shadowing, step, device, model.mean_db)
        found = predictor.predict(recipe.centers(recipe.cells_of(xy[own])))
        misses.append(found.mean - values[own])
        return np.array([misses[-1] / model.std_db(found.variance, gaps), gaps, *xy[own].T])

    def trial(folds: Rows, *limits_m: float, stretch_m: float) -> Trial:
        masks = (held for fold in range(FOLDS) if 0 < (held := folds == fold).sum() < len(folds))
        return Trial.of((errors(held, *limits_m) for held in masks), stretch_m)

    stretch_m = STRETCH_STEPS * step if driven else side_m
    beside = apart = trial(pass_folds(patches.passes), 0, near_m, stretch_m=stretch_m)
    shown_db2 = beside.trust * float(np.mean(np.concatenate(misses) ** 2)) if beside.stretches else 0
    # The passes of one outing share its phone, band and weather, so only other outings can show how alike days are.
    outings = np.zeros(len(sizes), np.intp)
    outings[sample_of] = outings_of(rows)
    if driven and len(pd.unique(outings)) < len(pd.unique(samples.passes)):
        apart = trial(pass_folds(outings[around]), 0, near_m, stretch_m=stretch_m)
    block_m = round_length(1.5 * reach)
    across = trial(block_folds(patches.xy, block_m), near_m, reach, stretch_m=block_m)
    # Part of a pass's error changes from sample to sample, and smoothing removes it even where only one pass is known.
    topping_db = (1 - apart.trust) * math.sqrt(max(0, UNSEEN_PASS_DB**2 - shown_db2))
    unseen_db = driven * max(UNSEEN_PASS_DB * (1 - beside.trust), topping_db)
    return replace(
        model,
        shadowing=replace(shadowing, noise_std_db=math.hypot(shadowing.noise_std_db, _BRIEF_SHARE**0.5 * unseen_db)),
        calibration=Calibration.of(apart if apart.trust > 0.5 else beside, across, near_m),
        unseen_db=(1 - _BRIEF_SHARE) ** 0.5 * unseen_db,
        repeated_share=driven * len(beside.z) / len(tried),
    )
