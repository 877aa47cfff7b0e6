"""Records as samples by pass, and the pass model fitted and calibrated on them."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan.maps.database.recipe import Recipe
from fastchan.maps.database.records import is_driven
from fastchan.maps.kriging.pass_mmse import PassMMSE, PassSamples, PassShadowing, fit_pass_shadowing
from fastchan.maps.kriging.shadowing import Z90
from fastchan.maps.logs.tracks import run_starts, seconds_of
from fastchan.maps.spatial.regions import find_regions
from fastchan.maps.spatial.resolution import Gaps, spacing

Vector = NDArray[np.float64]
Rows = NDArray[np.intp]

UNSEEN_PASS_DB = 4.0  # how far a second pass lies from the first, until there is one
_SAMPLE_M = 10.0
_SPOTS = 4  # a side of a sample's square; readings in one spot are repeats
_CALIBRATION_ROWS = 4000
_MOST_ROWS_A_SAMPLE = 20  # in calibration, so that a long stop does not decide it
_PRIOR_SAMPLES = 20  # held-out samples that weigh as much as the model's own spread
_DOUBT_DB = 6.0  # over the count^0.75, as in `Auto`: a few samples leave the fit itself unsure
_DRIVEN_REACH_M = (60.0, 250.0)


def survey_size(xy: Vector) -> tuple[float, float]:
    """The samples' spacing, and the diagonal of their widest region without its outermost few."""
    apart = spacing(xy)
    widest = xy[find_regions(xy, apart) == 0]
    return apart, math.hypot(*np.ptp(np.quantile(widest, [0.005, 0.995], axis=0, method="nearest"), axis=0))


def reach_of(xy: Vector, distance_m: float, resolution: float) -> float:
    """How far from a sample a map says more than its prior, given the correlation distance.

    That is until the correlation falls to 0.3, which explains a tenth of the variance. A range beyond a
    tenth of the survey's diagonal cannot be told from a trend, and is not trusted.
    """
    apart, diagonal = survey_size(xy)
    return max(min(1.2 * distance_m, diagonal / 10), min(3 * apart, diagonal / 4), 1.5 * resolution)


def ranked_passes(records: pd.DataFrame) -> Rows:
    """Passes numbered by when and where they ran, rather than by when they were added; -1 stays."""
    numbers, which = np.unique(records["pass"].to_numpy(), return_inverse=True)
    least = np.full((4, len(numbers)), np.inf)
    for own, values in zip(least, (records["value_db"], records["y"], records["x"], seconds_of(records)), strict=True):
        np.fmin.at(own, which, np.asarray(values))
    return np.where(numbers < 0, -1, np.argsort(np.lexsort(least)))[which]


def pass_samples(records: pd.DataFrame, servers: Rows, recipe: Recipe, side_m: float) -> tuple[PassSamples, Rows]:
    """One sample for each square, pass and server, and each record's sample. The records' order does not matter."""
    xy, values, weights = records[["x", "y"]].to_numpy(), records["value_db"].to_numpy(), records["weight"].to_numpy()
    spots = np.floor(((xy - recipe.origin) / side_m + 0.5) * _SPOTS).astype(np.int64)
    squares, spot = spots // _SPOTS, spots % _SPOTS @ [1, _SPOTS]
    square = (squares[:, 1] - squares[:, 1].min()) << 32 | squares[:, 0] - squares[:, 0].min()
    passes = ranked_passes(records)
    order = np.lexsort((spot, servers, passes, square))
    square, passes, servers, spot = square[order], passes[order], servers[order], spot[order]
    first = run_starts(square, passes, servers)
    sample = np.repeat(np.arange(len(first)), np.diff(np.r_[first, len(order)]))

    # Each spot counts once, however long the receiver stood on it.
    spot_starts = run_starts(sample, spot)
    weights, counts = weights[order], np.diff(np.r_[spot_starts, len(order)])
    share = weights / np.repeat(counts, counts)
    x, y, means = (np.bincount(sample, share * part[order]) / np.bincount(sample, share) for part in (*xy.T, values))
    # A pass has one vote in a square, which its servers there share.
    rows, visit = np.bincount(sample), run_starts(square[first], passes[first])
    votes = rows / np.repeat(np.add.reduceat(rows, visit), np.diff(np.r_[visit, len(first)]))
    own = np.where(passes[first] < 0, passes.max() + 1 + np.arange(len(first)), passes[first])
    readings = np.bincount(sample[spot_starts]).astype(float)
    newest = np.maximum.reduceat(weights, first)
    sample_of = np.empty_like(sample)
    sample_of[order] = sample
    return PassSamples(np.column_stack([x, y]), means.round(9), own, servers[first], newest, readings, votes), sample_of


def sample_side(xy: Vector, recipe: Recipe) -> float:
    return max(recipe.resolution, min(_SAMPLE_M, survey_size(xy)[1] / 200))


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

    def predictor(self, samples: PassSamples, device: str | None) -> PassMMSE:
        return PassMMSE(samples, self.shadowing, self.step_m, device)

    def std_db(self, variance: Vector, gaps: Vector) -> Vector:
        """Of a single row on a new pass. Beyond the gaps that were held out, the calibration fades."""
        return np.sqrt(variance + self.added_db**2) * self.interval_scale ** np.clip(2 - gaps / (2 * self.near_m), 0, 1)


def servers_of(records: pd.DataFrame) -> list[str]:
    return sorted(set(records["cell_id"].unique()) - {""})


def fit_pass_model(records: pd.DataFrame, recipe: Recipe, device: str | None) -> tuple[PassModel, PassSamples]:
    """From one network's serving records. The samples number their servers as `servers_of` lists them."""
    xy, values = records[["x", "y"]].to_numpy(), records["value_db"].to_numpy()
    servers = pd.Index(servers_of(records)).get_indexer(records["cell_id"])
    side = sample_side(xy, recipe)
    samples, sample_of = pass_samples(records, servers, recipe, side)
    step, rows, driven = step_of(samples, side), np.bincount(sample_of), is_driven(records)
    shadowing = fit_pass_shadowing(samples, step, device)
    reach = reach_of(samples.xy, max(shadowing.distance_m, shadowing.server_distance_m), recipe.resolution)
    if driven:
        least, most = _DRIVEN_REACH_M
        reach = max(min(reach, max(most, 3 * step)), min(least, survey_size(samples.xy)[1] / 4))
    elif len(spans := pd.DataFrame(samples.xy).groupby(samples.servers).agg(np.ptp)) > 1:
        # What one server's samples say ends with its own ground, however wide the network is.
        reach = min(reach, max(float(np.hypot(*spans.median())) / 10, 3 * step))
    scatter = np.mean(np.bincount(sample_of, (values - samples.values[sample_of]) ** 2) / rows)
    added = math.sqrt(scatter + (_DOUBT_DB / len(rows) ** 0.75) ** 2)
    model = PassModel(shadowing, side, step, reach, added, 1.0, 0.0)

    # Rows of each pass are predicted from the others, as the map would give them.
    order = np.lexsort((values, sample_of))
    turn = np.cumsum(np.minimum(1, _MOST_ROWS_A_SAMPLE / rows)[sample_of[order]])
    tried = order[np.unique(np.searchsorted(turn, np.linspace(0, turn[-1], _CALIBRATION_ROWS, endpoint=False)))]
    ratios, seen = [np.empty(0)], [np.empty(0, np.intp)]
    for held in samples.folds():
        own = tried[held[sample_of[tried]]]
        own = own[Gaps(samples.xy[~held])(xy[own]) <= model.near_m]
        found = model.predictor(samples.take(~held), device).predict(recipe.centers(recipe.cells_of(xy[own])))
        ratios.append(abs(found.mean - values[own]) / (Z90 * model.std_db(found.variance, np.zeros(len(own)))))
        seen.append(sample_of[own])
    ratio, count = np.concatenate(ratios), len(np.unique(np.concatenate(seen)))
    trust = count / (count + _PRIOR_SAMPLES)
    scale = 1 + trust * (float(np.quantile(ratio, 0.9)) - 1) if count else 1.0
    added = math.hypot(added, driven * UNSEEN_PASS_DB * (1 - trust * (shadowing.pass_std_db > 0)))
    return PassModel(shadowing, side, step, reach, added, scale, driven * len(ratio) / len(tried)), samples
