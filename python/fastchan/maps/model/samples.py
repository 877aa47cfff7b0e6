"""Records as samples: one for each square, pass and server."""

import math

import numpy as np
import pandas as pd

from fastchan._arrays import Rows, Vector, group_means
from fastchan.maps.kriging.pass_mmse import PassSamples
from fastchan.maps.logs.groups import run_sizes, run_starts
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.spatial.kdtree import sorted_rows
from fastchan.maps.spatial.resolution import spacing

MOST_ROWS_A_SAMPLE = 20  # that count towards a spread, so that a long stop does not decide it
_SAMPLE_M = 10.0
_LEAST_SAMPLES_ACROSS = 200  # so that a building is not sampled as a city is
_SPOTS = 4  # a side of a sample's square; readings in one spot are repeats
_EXTENT_ROWS = 100_000  # these give the ends of a survey to a tenth of a percent


def survey_size(xy: Vector) -> tuple[float, float]:
    """The samples' spacing, and their diagonal without the outermost few."""
    ends = np.quantile(xy[:: len(xy) // _EXTENT_ROWS + 1], [0.005, 0.995], axis=0, method="nearest")
    return spacing(xy), math.dist(*ends)


def reach_of(size: tuple[float, float], distance_m: float, resolution: float) -> float:
    """How far from a sample a map says more than its prior, given the `survey_size` and the correlation distance.

    That is until the correlation falls to 0.3, which explains a tenth of the variance. A range beyond a
    tenth of the survey's diagonal cannot be told from a trend, and is not trusted.
    """
    apart, diagonal = size
    return max(min(1.2 * distance_m, diagonal / 10), min(3 * apart, diagonal / 4), 1.5 * resolution)


def pass_samples(records: pd.DataFrame, servers: Rows, recipe: Recipe, side_m: float) -> tuple[PassSamples, Rows]:
    """One sample for each square, pass and server, and each record's sample."""
    xy, values, weights = records[["x", "y"]].to_numpy(), records["value_db"].to_numpy(), records["weight"].to_numpy()
    (column, across), (row, up) = (
        np.divmod(np.floor(((axis - origin) / side_m + 0.5) * _SPOTS).astype(np.int64), _SPOTS)
        for axis, origin in zip(xy.T, recipe.origin, strict=True)
    )
    square, spot = (row - row.min()) * (np.ptp(column) + 1) + column - column.min(), up * _SPOTS + across
    del column, across, row, up
    passes = records["pass"].to_numpy()
    passes = np.where(passes < 0, -1, pd.factorize(passes, sort=True)[0])  # whatever other regions hold
    order = sorted_rows(square, passes + 1, servers + 1, spot)
    square, passes, servers, spot = square[order], passes[order], servers[order], spot[order]
    first = run_starts(square, passes, servers)
    sample = np.repeat(np.arange(len(first)), run_sizes(first, len(order)))

    # The readings on one spot are half alike, so a stop counts for two at most, however long it was.
    spot_starts = run_starts(sample, spot)
    weights, counts = weights[order], run_sizes(spot_starts, len(order))
    share = weights / np.repeat(repeats := (1 + counts) / 2, counts)
    means, _ = group_means(sample, (part[order] for part in (*xy.T, values)), share)
    del spot, share
    # A pass has one vote in a square, which its servers there share.
    rows, visit = np.bincount(sample), run_starts(square[first], passes[first])
    votes = rows / np.repeat(np.add.reduceat(rows, visit), run_sizes(visit, len(first)))
    own = np.where(passes[first] < 0, passes.max() + 1 + np.arange(len(first)), passes[first])
    readings = np.bincount(sample[spot_starts], counts / repeats).astype(float)
    newest = np.maximum.reduceat(weights, first)
    sample_of = np.empty_like(sample)
    sample_of[order] = sample
    return PassSamples(
        means[:, :2].copy(), means[:, 2].round(9), own, servers[first], newest, readings, votes
    ), sample_of


def scatter_db(values: Vector, means: Vector, mean_of: Rows, weights: Vector | None = None) -> float:
    """The RMS distance of a new row from its group's mean. Rows are likeliest where there have been many."""
    counts, squares = np.bincount(mean_of), group_means(mean_of, [(values - means[mean_of]) ** 2], weights)[0][:, 0]
    return math.sqrt(np.average(squares * counts / (counts - 1).clip(1), weights=counts.clip(max=MOST_ROWS_A_SAMPLE)))


def sample_side(xy: Vector, recipe: Recipe) -> float:
    if recipe.resolution >= _SAMPLE_M:
        return recipe.resolution
    return max(recipe.resolution, min(_SAMPLE_M, survey_size(xy)[1] / _LEAST_SAMPLES_ACROSS))


def step_of(samples: PassSamples, side_m: float) -> float:
    """The usual distance from a sample to the next of its pass, or to the nearest if there are no passes."""
    lengths = np.bincount(samples.passes)
    longest = [number for number in np.argsort(-lengths, kind="stable")[:5] if lengths[number] > 2]
    own = [samples.xy[samples.passes == number] for number in longest] or [samples.xy]
    # In thirds of an octave, so that a few more rows leave it, and the squares that it sets, as they were.
    return side_m * 2 ** (round(3 * math.log2(max(1, np.median([spacing(xy) for xy in own]) / side_m))) / 3)


def servers_of(records: pd.DataFrame) -> list[str]:
    return sorted(set(records["cell_id"].unique()) - {""})


def server_numbers(records: pd.DataFrame) -> tuple[Rows, list[str]]:
    """Each record's place in the list of servers, or -1 without an id; and that list."""
    numbers, names = pd.factorize(records["cell_id"], sort=True)
    unnamed = int("" in names[:1])
    return numbers - unnamed, names[unnamed:].tolist()
