"""Fitting a database's maps, and how much of them an update can keep."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fastchan.maps.database.driven import PassModel, pass_samples
from fastchan.maps.database.fitter import Fitter, ServedLevel
from fastchan.maps.database.keys import MapKey
from fastchan.maps.database.layer import Layer
from fastchan.maps.database.layer_fitter import LayerFitter
from fastchan.maps.database.networks import Floors
from fastchan.maps.database.records import Role
from fastchan.maps.database.served import ServedMap
from fastchan.maps.database.tiles import Tiles
from fastchan.maps.kriging.pass_mmse import Levels
from fastchan.maps.spatial.squares import near

_LEAST_PATCHED_ROWS = 50_000  # a smaller map is fitted afresh in under a second
_MOST_GROWTH = 1.25  # of the rows, before the covariance is fitted again
_CONTEXT_REACHES = 2  # a changed cell lies within one reach of a new row, and draws on rows a reach from there


def _is_shared(layer: Layer) -> bool:
    """Whether it follows its whole network's covariance."""
    return "passes" in layer.model["choice"] or "wide_shadowing" in layer.model


def _can_patch(before: ServedMap, records: pd.DataFrame, new: pd.DataFrame) -> bool:
    """Whether the map is the pass model's alone, and the new rows are too few to move that model."""
    fitted, phones = before.model.get("fitted_rows", 0), before.phones
    is_plain = not (before.model["layers_share"] or before.tiles.recipe.sites)
    known_phones = set(new["device"].unique()) <= {phones.reference, *phones.offsets_db}
    return is_plain and known_phones and fitted >= _LEAST_PATCHED_ROWS and len(records) <= _MOST_GROWTH * fitted


def _patched(fitter: Fitter, before: ServedMap, records: pd.DataFrame, new: pd.DataFrame) -> ServedMap | None:
    """With the cells that the `new` records reach fitted again, by the covariance and calibration that it has.

    None if no row around them has service, and there is no level to fit.
    """
    recipe, model = fitter.recipe, PassModel.described(before.model)
    records, _ = fitter.prepared(records, before.phones)
    touched, new_xy = set(new["cell_id"].unique()), new[["x", "y"]].to_numpy()
    around = records[near(records[["x", "y"]].to_numpy(), new_xy, _CONTEXT_REACHES * model.reach_m)]
    if (serving := around[around["role"] == Role.SERVING]).empty:
        return None
    servers = sorted({*before.servers, *serving["cell_id"].unique()} - {""})
    samples, _ = pass_samples(serving, pd.Index(servers).get_indexer(serving["cell_id"]), recipe, model.side_m)
    mean, low, high = before.model["levels_db"]
    levels = Levels(mean, min(low, float(samples.values.min())), max(high, float(samples.values.max())))
    level = ServedLevel.of(around, recipe, model, model.predictor(samples, fitter.device, levels), servers)
    patch = Tiles.around(recipe, level.ground, model.reach_m, level, only_near=new_xy)
    tiles = before.tiles.widened(patch.keys)
    if servers != before.servers:
        numbers, named = tiles.flat[:, 2], tiles.flat[:, 2] >= 0
        numbers[named] = pd.Index(servers).get_indexer(before.servers)[numbers[named].astype(np.intp)]
    tiles.overlay(patch)
    # A layer that still awaits its fit would keep the old records alive.
    kept = {name: own for name, own in before.layers.items() if name not in touched and not own.awaits_fit}
    layer_fitter = LayerFitter(records, recipe, model, fitter.device)
    names = {*before.layers, *layer_fitter.names(touched - before.layers.keys())}
    layers = kept | layer_fitter.layers(sorted(names - kept.keys()), fitter.mapper)
    return ServedMap(tiles, servers, before.model | {"levels_db": list(levels)}, dict(sorted(layers.items())))


def _updated(fitter: Fitter, before: ServedMap, records: pd.DataFrame, first_new: int) -> ServedMap:
    new = records.loc[first_new:]
    if len(new) and _can_patch(before, records, new) and (patched := _patched(fitter, before, records, new)):
        return patched
    kept, touched = {}, set(new["cell_id"].unique())
    if records["device"].nunique() == 1:  # or else the phones' offsets move
        untouched = ((name, own) for name, own in before.layers.items() if name not in touched)
        kept = {name: own for name, own in untouched if not (own.awaits_fit or _is_shared(own))}
    return fitter.served(records, kept)


def fit_maps(
    fitter: Fitter, floors: Floors, before: Mapping[MapKey, ServedMap], first_new: int | None
) -> dict[MapKey, ServedMap]:
    """Every map of the records. If only those from row `first_new` on are new, what they leave alone is kept."""
    maps = {}
    for key in floors.sizes:
        if first_new is None or key not in before:
            maps[key] = fitter.served(floors.records_of(key), {})
        elif (floors.records.loc[first_new:, "operator"] == key.network.operator).any():
            maps[key] = _updated(fitter, before[key], floors.records_of(key), first_new)
        else:
            maps[key] = before[key]
    return maps
