"""The error of a map as it is delivered, on passes or blocks that it was not given."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Vector, group_means
from fastchan._progress import tracked
from fastchan.maps.database.driven import fit_pass_model
from fastchan.maps.database.fitter import FOLDS, LEAST_REPEATED_SHARE, Fitter, held_out_folds
from fastchan.maps.database.layer_atlas import best_of
from fastchan.maps.database.layer_fitter import LayerFitter
from fastchan.maps.database.phones import Phones
from fastchan.maps.database.records import Role, current
from fastchan.maps.database.tiles import Ground
from fastchan.maps.kriging.shadowing import Z90
from fastchan.maps.logs.scans import serving_rows
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.spatial.squares import near, some_patches, square_numbers

BIN_M = 25.0
NEAR_M = 50.0  # a held-out pass is scored where a given one came this close
_LEAST_ROWS = 20
_BUDGET_ROWS = 100_000  # refitted over all folds; one fold of this many settles the figures to about 2%
_SITED_COST = 10  # a row takes this many times as long with sites
_SCORED_ROWS, _PATCHES = 60_000, 100  # a survey past the budget is scored in patches


def binned_mean(xy: Vector, values: Vector, targets: Vector) -> Vector:
    """What drive-test tools draw: the mean of the nearest bin that has rows."""
    middles = (np.floor(xy / BIN_M) + 0.5) * BIN_M
    means, _ = group_means(square_numbers(xy, BIN_M), [*middles.T, values])
    means = means[np.lexsort(means.T[1::-1])]  # so that the rows' order does not decide a tie
    return means[NearestSampleDistance(means[:, :2].round(6)).nearest(targets), 2]


def _refitted_at(
    fitter: Fitter, training: pd.DataFrame, cell_ids: list[str] | None, xy: Vector
) -> tuple[NDArray[np.float32], list[str], Phones] | None:
    """The planes of the map of `training` at `xy`, its servers and its phones; None if it has no such layer."""
    if cell_ids is None:
        level, description, *_ = fitter.level(training, {})
        ground = Ground(fitter.recipe, level.ground, description["reach_m"])
        return ground.at(xy, level), level.servers, Phones(**description["phones"])
    training, phones = fitter.prepared(training)
    network = fit_pass_model(training[training["role"] == Role.SERVING], fitter.recipe, fitter.device)[0]
    layer_fitter = LayerFitter(training, fitter.recipe, network, fitter.device)
    if not (layers := layer_fitter.layers(layer_fitter.names(cell_ids))):
        return None
    return best_of(layers, fitter.recipe).at(xy), list(layers), phones


def held_out_errors(
    fitter: Fitter, records: pd.DataFrame, model: dict[str, Any], cell_ids: list[str] | None
) -> dict[str, Any] | None:
    """Refit the map of one network's records without a fifth of them, and look those up. None if they are too few.

    The map is the served level, whose `model` this is, or with `cell_ids` the best of those layers.
    """
    repeated_share = model["repeated_share"]
    recipe, records = fitter.recipe, current(records, fitter.recipe.resolution)
    by_pass, serving = repeated_share >= LEAST_REPEATED_SHARE, (records["role"] == Role.SERVING).to_numpy()
    scored = serving
    if cell_ids is not None:
        scored = records["cell_id"].isin(cell_ids).to_numpy(bool).copy()
        scored[scored] = serving_rows(records[scored])
    if scored.sum() < _LEAST_ROWS:
        return None
    xy, values, folds = (
        records[["x", "y"]].to_numpy(),
        records["value_db"].to_numpy(),
        held_out_folds(records, repeated_share),
    )
    usable = [
        own for own in range(FOLDS) if (scored & (folds == own)).any() and (serving & scored & (folds != own)).any()
    ]
    # Each fold of a refined model trains a network, so those get one.
    most = 1 if recipe.refine else max(1, _BUDGET_ROWS // (len(records) * (_SITED_COST if recipe.sites else 1)))
    # Where passes are held out, only the rows around a place bear on it, unless a model spans the whole network.
    is_local = (
        by_pass and cell_ids is None and not (recipe.sites or model["layers_share"]) and len(xy) > 2 * _BUDGET_ROWS
    )
    inner = some_patches(xy, _SCORED_ROWS, _PATCHES) if is_local else np.ones(len(xy), bool)
    around = near(xy, xy[inner], NEAR_M) if is_local else inner
    parts: list[Vector] = []
    scale = recipe.scale
    for fold in tracked(usable, "Validating"):
        given, held = scored & around & (folds != fold), scored & inner & (folds == fold)
        if len(parts) == most or not (serving & given).any():
            continue
        if by_pass:
            held[held] = NearestSampleDistance(xy[given])(xy[held]) <= NEAR_M
        if not held.any() or not (found := _refitted_at(fitter, records[around & (folds != fold)], cell_ids, xy[held])):
            continue
        planes, names, phones = found
        value, std, server, _ = planes.T
        read = phones.levelled(records[held])["value_db"].to_numpy()  # each row is compared for its own phone
        low, high = np.sort([scale.inverse(value - Z90 * std), scale.inverse(value + Z90 * std)], axis=0)
        inside = (read >= low) & (read <= high)
        logged = pd.Index(names).get_indexer(records["cell_id"][held])
        right = np.where(records["cell_id"][held] == "", np.nan, (server == logged) & (logged >= 0))
        binned = binned_mean(xy[given], values[given], xy[held])
        parts.append(np.stack([scale.moments(value, std)[0] - read, inside, binned - values[held], right]))
    rows = np.hstack([np.empty((4, 0)), *parts])
    error, inside, bins_error, right = rows[:, np.isfinite(rows[0])]
    if not len(error):
        return None
    figures = {
        "answered_share": len(error) / rows.shape[1],
        "bias_db": error.mean(),
        "rmse_db": np.sqrt(np.mean(error**2)),
        "coverage_90": inside.mean(),
        "bins_rmse_db": np.sqrt(np.mean(bins_error**2)),
        "server_right_share": np.nanmean(right) if np.isfinite(right).any() else None,
    }
    rounded = {name: None if figure is None else round(float(figure), 3) for name, figure in figures.items()}
    return {"split": "passes" if by_pass else "blocks", "rows": rows.shape[1], **rounded}
