"""The error of a map as it is delivered, on passes or blocks that it was not given."""

from typing import Any

import numpy as np
import pandas as pd

from fastchan._arrays import Vector, group_means
from fastchan._progress import tracked
from fastchan.maps.database.layer_set import BestOf, LayerSet
from fastchan.maps.database.network_map import NetworkMap, Work, layer_sources, servers_in
from fastchan.maps.database.rendering import planes_at
from fastchan.maps.kriging.shadowing import Z90
from fastchan.maps.logs.groups import group_numbers
from fastchan.maps.model.phones import Phones
from fastchan.maps.model.region import fit_network, held_out_folds
from fastchan.maps.model.selection import FOLDS
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.spatial.squares import near, some_patches, square_numbers
from fastchan.maps.survey.scans import Role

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
    training: pd.DataFrame, work: Work, cell_ids: list[str] | None, xy: Vector
) -> tuple[Vector, Vector, Vector, Phones]:
    """The level, spread and server that the map of `training` has at `xy`, and its phones."""
    phones, regions = fit_network(training, work.recipe, work.device)
    if cell_ids is None:
        names = servers_in(regions)
        value, std, server, _ = planes_at(work.recipe, [own.served(names) for own in regions], xy).T
    else:
        sources = {name: own for name, own in layer_sources(regions, work, {}).items() if name in cell_ids}
        value, std, server = BestOf(LayerSet(sources, work.recipe.of_layers), names := list(sources)).look_up(xy)
    return value, std, np.array([*names, ""])[np.nan_to_num(server, nan=-1).astype(int)], phones


def held_out_errors(
    fitted: NetworkMap, records: pd.DataFrame, work: Work, cell_ids: list[str] | None
) -> dict[str, Any] | None:
    """Refit the map of one network's records without a fifth of them, and look those up. None if they are too few.

    The map is the served level, or with `cell_ids` the best of those layers.
    """
    recipe, records, model = work.recipe, fitted.current(records), fitted.model.regions[0]
    by_pass, serving = model.is_repeated, (records["role"] == Role.SERVING).to_numpy()
    scored = serving
    if cell_ids is not None:  # of each scan, the strongest of those transmitters
        scored = (records["cell_id"].isin(cell_ids) & (records["role"] <= Role.NEIGHBOR)).to_numpy(bool).copy()
        scans = group_numbers(own := records[scored], ["x", "y", "time", "device"])
        level = own["value_db"].groupby([scans, own["cell_id"]]).transform("mean")
        scored[scored] = level == level.groupby(scans).transform("max")
    if scored.sum() < _LEAST_ROWS:
        return None
    xy, values, folds = records[["x", "y"]].to_numpy(), records["value_db"].to_numpy(), held_out_folds(records, model)
    usable = [
        own for own in range(FOLDS) if (scored & (folds == own)).any() and (serving & scored & (folds != own)).any()
    ]
    # Each fold of a refined model trains a network, so those get one.
    most = 1 if recipe.refine else max(1, _BUDGET_ROWS // (len(records) * (_SITED_COST if recipe.sites else 1)))
    # Where passes are held out, only the rows around a place bear on it, unless a model spans the whole network.
    is_local = by_pass and cell_ids is None and not (recipe.sites or model.layers_share) and len(xy) > 2 * _BUDGET_ROWS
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
        if not held.any():
            continue
        value, std, server, phones = _refitted_at(records[around & (folds != fold)], work, cell_ids, xy[held])
        read = phones.levelled(records[held])["value_db"].to_numpy()  # each row is compared for its own phone
        low, high = np.sort([scale.inverse(value - Z90 * std), scale.inverse(value + Z90 * std)], axis=0)
        inside = (read >= low) & (read <= high)
        logged = records["cell_id"][held].to_numpy(object)
        right = np.where(logged == "", np.nan, server == logged)
        binned = binned_mean(xy[given], values[given], xy[held])
        parts.append(np.stack([scale.moments(value, std)[0] - read, inside, binned - values[held], right]))
    rows = np.hstack([np.empty((4, 0)), *parts])
    error, inside, bins_error, right = rows[:, np.isfinite(rows[0])]
    if len(error) < _LEAST_ROWS / 2:
        return None
    figures = {
        "bias_db": error.mean(),
        "rmse_db": np.sqrt(np.mean(error**2)),
        "coverage_90": inside.mean(),
        "bins_rmse_db": np.sqrt(np.mean(bins_error**2)),
        "server_right_share": np.nanmean(right) if np.isfinite(right).any() else None,
    }
    rounded = {name: None if figure is None else round(float(figure), 3) for name, figure in figures.items()}
    return {"split": "passes" if by_pass else "blocks", "rows": rows.shape[1], **rounded} | {
        "answered_share": len(error) / rows.shape[1]
    }
