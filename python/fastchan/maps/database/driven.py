"""Records as samples by pass, and the pass model fitted and calibrated on them."""

import math
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from fastchan._arrays import Mask, Rows, Vector, group_means
from fastchan._threads import both
from fastchan.maps.database.recipe import Recipe
from fastchan.maps.database.records import is_driven
from fastchan.maps.kriging.pass_mmse import Levels, PassMMSE, PassSamples, PassShadowing, fit_pass_shadowing
from fastchan.maps.kriging.shadowing import Z90, fit_std_db
from fastchan.maps.logs.tracks import run_starts, seconds_of
from fastchan.maps.spatial.kdtree import sorted_rows
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.spatial.regions import find_regions
from fastchan.maps.spatial.resolution import spacing
from fastchan.maps.spatial.squares import near, some_patches

UNSEEN_PASS_DB = 4.0  # how far a second pass lies from the first, until there is one
_SAMPLE_M = 10.0
_LEAST_SAMPLES_ACROSS = 200  # so that a building is not sampled as a city is
_SPOTS = 4  # a side of a sample's square; readings in one spot are repeats
_CALIBRATION_ROWS = 4000
_MOST_ROWS_A_SAMPLE = 20  # in calibration, so that a long stop does not decide it
_PRIOR_SAMPLES = 20  # held-out samples that weigh as much as the model's own spread
_EXTENT_ROWS = 100_000  # these give the ends of a survey to a tenth of a percent
_TRIAL_SAMPLES, _TRIAL_PATCHES = 30_000, 200  # passes are compared in patches of a larger survey
_MARGIN_STEPS = 4  # around a patch, which hold the neighbours of the rows at its edge
_DRIVEN_REACH_M = (60.0, 250.0)


def survey_size(xy: Vector) -> tuple[float, float]:
    """The samples' spacing, and the diagonal of their widest region without its outermost few."""
    apart = spacing(xy)
    widest = xy[np.flatnonzero(find_regions(xy, apart) == 0)[:: len(xy) // _EXTENT_ROWS + 1]]
    return apart, math.hypot(*np.ptp(np.quantile(widest, [0.005, 0.995], axis=0, method="nearest"), axis=0))


def reach_of(size: tuple[float, float], distance_m: float, resolution: float) -> float:
    """How far from a sample a map says more than its prior, given the `survey_size` and the correlation distance.

    That is until the correlation falls to 0.3, which explains a tenth of the variance. A range beyond a
    tenth of the survey's diagonal cannot be told from a trend, and is not trusted.
    """
    apart, diagonal = size
    return max(min(1.2 * distance_m, diagonal / 10), min(3 * apart, diagonal / 4), 1.5 * resolution)


def ranked_passes(records: pd.DataFrame) -> Rows:
    """Passes numbered by when and where they ran, rather than by when they were added; -1 stays."""
    which, numbers = pd.factorize(records["pass"].to_numpy(), sort=True)
    least = np.full((4, len(numbers)), np.inf)
    for own, values in zip(least, (records["value_db"], records["y"], records["x"], seconds_of(records)), strict=True):
        np.fmin.at(own, which, np.asarray(values))
    return np.where(numbers < 0, -1, np.argsort(np.lexsort(least)))[which]


def pass_samples(records: pd.DataFrame, servers: Rows, recipe: Recipe, side_m: float) -> tuple[PassSamples, Rows]:
    """One sample for each square, pass and server, and each record's sample. The records' order does not matter."""
    xy, values, weights = records[["x", "y"]].to_numpy(), records["value_db"].to_numpy(), records["weight"].to_numpy()
    (column, across), (row, up) = (
        np.divmod(np.floor(((axis - origin) / side_m + 0.5) * _SPOTS).astype(np.int64), _SPOTS)
        for axis, origin in zip(xy.T, recipe.origin, strict=True)
    )
    square, spot = (row - row.min()) * (np.ptp(column) + 1) + column - column.min(), up * _SPOTS + across
    passes = ranked_passes(records)
    order = sorted_rows(square, passes + 1, servers + 1, spot)
    square, passes, servers, spot = square[order], passes[order], servers[order], spot[order]
    first = run_starts(square, passes, servers)
    sample = np.repeat(np.arange(len(first)), np.diff(np.r_[first, len(order)]))

    # Each spot counts once, however long the receiver stood on it.
    spot_starts = run_starts(sample, spot)
    weights, counts = weights[order], np.diff(np.r_[spot_starts, len(order)])
    share = weights / np.repeat(counts, counts)
    means, _ = group_means(sample, (part[order] for part in (*xy.T, values)), share)
    # A pass has one vote in a square, which its servers there share.
    rows, visit = np.bincount(sample), run_starts(square[first], passes[first])
    votes = rows / np.repeat(np.add.reduceat(rows, visit), np.diff(np.r_[visit, len(first)]))
    own = np.where(passes[first] < 0, passes.max() + 1 + np.arange(len(first)), passes[first])
    readings = np.bincount(sample[spot_starts]).astype(float)
    newest = np.maximum.reduceat(weights, first)
    sample_of = np.empty_like(sample)
    sample_of[order] = sample
    return PassSamples(
        means[:, :2].copy(), means[:, 2].round(9), own, servers[first], newest, readings, votes
    ), sample_of


def scatter_db(values: Vector, means: Vector, mean_of: Rows, weights: Vector | None = None) -> float:
    """The RMS distance of rows from their group's mean, with each group counting once."""
    return math.sqrt(group_means(mean_of, [(values - means[mean_of]) ** 2], weights)[0].mean())


def sample_side(xy: Vector, recipe: Recipe) -> float:
    if recipe.resolution >= _SAMPLE_M:
        return recipe.resolution
    return max(recipe.resolution, min(_SAMPLE_M, survey_size(xy)[1] / _LEAST_SAMPLES_ACROSS))


def step_of(samples: PassSamples, side_m: float) -> float:
    """The usual distance from a sample to the next of its pass, or to the nearest if there are no passes."""
    lengths = np.bincount(samples.passes)
    longest = [number for number in np.argsort(-lengths, kind="stable")[:5] if lengths[number] > 2]
    own = [samples.xy[samples.passes == number] for number in longest] or [samples.xy]
    return max(side_m, float(np.median([spacing(xy) for xy in own])))


@dataclass(frozen=True)
class PassModel:
    """A network's covariance and calibration, which serve its served level and each of its layers."""

    shadowing: PassShadowing
    side_m: float
    step_m: float
    reach_m: float
    added_db: float  # the scatter of rows within a sample, and what the samples cannot show
    interval_scale: float  # near the samples
    repeated_share: float  # of the samples, with another pass beside them

    @property
    def near_m(self) -> float:
        return 2 * self.step_m

    @property
    def description(self) -> dict[str, Any]:
        fit = asdict(self)
        return {"choice": {"passes": 1.0}, "shadowing": fit.pop("shadowing"), "trend": None} | fit

    @classmethod
    def described(cls, description: dict[str, Any]) -> "PassModel":
        own = {field.name: description[field.name] for field in fields(cls)}
        return cls(PassShadowing(**own.pop("shadowing")), **own)

    def predictor(self, samples: PassSamples, device: str | None, levels: Levels | None = None) -> PassMMSE:
        return PassMMSE(samples, self.shadowing, self.step_m, device, levels)

    def std_db(self, variance: Vector, gaps: Vector) -> Vector:
        """Of a single row on a new pass. Beyond the gaps that were held out, the calibration fades."""
        return np.sqrt(variance + self.added_db**2) * self.interval_scale ** np.clip(2 - gaps / (2 * self.near_m), 0, 1)


def servers_of(records: pd.DataFrame) -> list[str]:
    return sorted(set(records["cell_id"].unique()) - {""})


def server_numbers(records: pd.DataFrame) -> tuple[Rows, list[str]]:
    """Each record's place in the list of servers, or -1 without an id; and that list."""
    numbers, names = pd.factorize(records["cell_id"], sort=True)
    unnamed = int("" in names[:1])
    return numbers - unnamed, names[unnamed:].tolist()


def _reach(samples: PassSamples, shadowing: PassShadowing, step_m: float, recipe: Recipe, driven: bool) -> float:
    size = survey_size(samples.xy)
    reach = reach_of(size, max(shadowing.distance_m, shadowing.server_distance_m), recipe.resolution)
    if driven:
        least, most = _DRIVEN_REACH_M
        return max(min(reach, max(most, 3 * step_m)), min(least, size[1] / 4))
    groups = pd.DataFrame(samples.xy).groupby(samples.servers)
    if len(spans := groups.max() - groups.min()) > 1:
        # What one server's samples say ends with its own ground, however wide the network is.
        return min(reach, max(float(np.hypot(*spans.median())) / 10, 3 * step_m))
    return reach


def fit_pass_model(records: pd.DataFrame, recipe: Recipe, device: str | None) -> tuple[PassModel, PassMMSE, list[str]]:
    """From one network's serving records: the model, its predictor, and the servers that this numbers."""
    xy, values, driven = records[["x", "y"]].to_numpy(), records["value_db"].to_numpy(), is_driven(records)
    (numbers, servers), side = server_numbers(records), sample_side(xy, recipe)
    samples, sample_of = pass_samples(records, numbers, recipe, side)
    step, rows = step_of(samples, side), np.bincount(sample_of)
    inner = some_patches(samples.xy, _TRIAL_SAMPLES, _TRIAL_PATCHES)
    around = inner if inner.all() else near(samples.xy, samples.xy[inner], _MARGIN_STEPS * step)
    patches = samples.take(around)
    shadowing = fit_pass_shadowing(samples, step, device, patches=patches)
    scatter = scatter_db(values, samples.values, sample_of)
    added = math.hypot(scatter, fit_std_db(len(rows)))
    model = PassModel(shadowing, side, step, 0.0, added, 1.0, 0.0)

    # Rows of each pass are predicted from the others, as the map would give them.
    order = np.flatnonzero(inner[sample_of])
    order = order[np.lexsort((values[order], sample_of[order]))]
    turn = np.cumsum(np.minimum(1, _MOST_ROWS_A_SAMPLE / rows[sample_of[order]]))
    tried = order[np.unique(np.searchsorted(turn, np.linspace(0, turn[-1], _CALIBRATION_ROWS, endpoint=False)))]
    in_patches, mean_db = (around.cumsum() - 1)[sample_of[tried]], samples.levels.mean

    def errors(held: Mask) -> tuple[Vector, Rows]:
        """Over the half-width of their 90% intervals, with the samples that they are of."""
        own, given = tried[held[in_patches]], patches.take(~held)
        own = own[NearestSampleDistance(given.xy)(xy[own]) <= model.near_m]
        levels = given.levels if inner.all() else given.levels._replace(mean=mean_db)
        found = model.predictor(given, device, levels).predict(recipe.centers(recipe.cells_of(xy[own])))
        return abs(found.mean - values[own]) / (Z90 * model.std_db(found.variance, np.zeros(len(own)))), sample_of[own]

    def calibrated() -> PassModel:
        ratio, seen = map(
            np.concatenate, zip((np.empty(0), np.empty(0, np.intp)), *map(errors, patches.folds()), strict=True)
        )
        trust = (count := len(np.unique(seen))) / (count + _PRIOR_SAMPLES)
        return replace(
            model,
            reach_m=_reach(samples, shadowing, step, recipe, driven),
            added_db=math.hypot(added, driven * UNSEEN_PASS_DB * (1 - trust * (shadowing.pass_std_db > 0))),
            interval_scale=1 + trust * (float(np.quantile(ratio, 0.9)) - 1) if count else 1.0,
            repeated_share=driven * len(ratio) / len(tried),
        )

    return *both(calibrated, lambda: model.predictor(samples, device)), servers
