"""Opening the earlier formats. Every record is kept."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastchan.maps.database.cell_size import choose_cells
from fastchan.maps.database.layer_set import LayerSource
from fastchan.maps.database.network_map import NetworkMap, Work, fit_map
from fastchan.maps.kriging.pass_mmse import PassShadowing
from fastchan.maps.logs.cells import relabel
from fastchan.maps.model.model import NetworkModel, RegionModel
from fastchan.maps.model.phones import Phones
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.spatial.projection import is_metric
from fastchan.maps.survey.devices import device_name
from fastchan.maps.survey.fixes import find_frozen, find_spikes
from fastchan.maps.survey.floors import floor_names
from fastchan.maps.survey.keys import MapKey
from fastchan.maps.survey.records import is_driven
from fastchan.maps.survey.scans import Role
from fastchan.maps.survey.survey import Survey
from fastchan.maps.survey.tracks import find_tracks


def check_format_1(recipe: Recipe, resolution_m: float, data: dict[str, Any]) -> None:
    """What the checksum left out, as far as the rest of the file bears it out."""
    corners = np.column_stack([data["layer_x_min"], data["layer_y_min"]])
    on_grid = np.allclose(recipe.centers(recipe.cells_of(corners)), corners, rtol=0, atol=1e-6 * resolution_m)
    known = recipe.unit in ("dB", "dBm") and recipe.model in ("auto", "mmse")
    known &= recipe.crs is None or is_metric(recipe.crs)
    if not (recipe.resolution == resolution_m and on_grid and known):
        raise ValueError("its settings do not fit its layers")
    if (data["std_db"] == 0).any() or (np.isnan(data["value_db"]) != np.isnan(data["std_db"])).any():
        raise ValueError("unknown cells have been overwritten")


def from_format_1(
    recipe: Recipe, rows: pd.DataFrame, layers: dict[str, LayerSource]
) -> tuple[Recipe, Survey, dict[MapKey, NetworkMap]]:
    """It has no served level, roles or passes. Its estimators' layers stay, since a fit may need torch."""
    rows = rows.assign(height_m=np.nan, altitude_m=np.nan, may_serve=np.int8(1), scan=np.int8(0), drive=np.int32(0))
    is_bad = find_spikes(rows) | find_frozen(rows, find_tracks(rows, recipe.crs))
    survey = Survey.of(rows.assign(role=Role.BAD_FIX * is_bad), recipe.crs).renumbered()
    # Format 1 sized its cells for the distance between regions, and for the jitter of a receiver standing still.
    resolution, origin = choose_cells(survey.mapped, None, recipe.crs is not None)
    too_coarse = recipe.resolution > resolution and survey.regions.any() and recipe.resolution >= 50
    if too_coarse or recipe.resolution < resolution / 20:
        recipe, layers = replace(recipe, resolution=resolution, origin=origin), {}
    recipe, maps = replace(recipe, **survey.defaults(recipe.phone)), {}
    for key in survey.sizes:
        own = survey.records_of(key)
        named = own[own["cell_id"].isin(list(layers))].groupby("cell_id")
        kept = {name: layers[name] for name, part in named if recipe.asks_for_estimator(name) or not is_driven(part)}
        maps[key] = fit_map(own, Work(recipe), kept)
    return recipe, survey, maps


def model_of_format_2(stored: dict[str, Any]) -> NetworkModel:
    """As much as a report needs. It counts no fitted rows, so the first update fits it again."""
    shadowing = stored["shadowing"] if "pass_std_db" in stored["shadowing"] else None
    region = RegionModel(
        PassShadowing(**shadowing) if shadowing else PassShadowing(0, 1, 0, 1, 0, 1, 0),
        *(stored.get(name, stored["reach_m"]) for name in ("side_m", "step_m", "reach_m")),
        **{name: stored.get(name, 0.0) for name in ("repeated_share", "layers_share", "sites_share")},
    )
    details: dict[str, Any] = {
        name: stored[name] for name in ("choice", "shadowing", "trend", "joint") if name in stored
    }
    phones = Phones(**stored.get("phones", {}))
    reference, offsets_db = (
        device_name(phones.reference),
        {device_name(name): own for name, own in phones.offsets_db.items()},
    )
    compared = [name for name, own in offsets_db.items() if any(own.values())]
    return NetworkModel(Phones(reference, offsets_db, [reference, *compared] if compared else ()), (region,), details)


def survey_of_format_2(rows: pd.DataFrame, recipe: Recipe, keys: list[MapKey]) -> Survey:
    """With the roles and floors that its stored maps were fitted to."""
    rows = rows.assign(device=relabel(rows["device"], device_name).astype(str))  # it kept some IMEIs whole
    # Its passes are all that is left of its files, and of their order.
    rows = rows.assign(scan=np.int8(0), drive=(rows["pass"] + 1).astype(np.int32))
    if "may_serve" not in rows:
        rows["may_serve"] = (rows["role"] != Role.NEIGHBOR).astype(np.int8)
    records = Survey.of(rows, recipe.crs).records.assign(role=rows["role"]).reset_index(drop=True)
    floors, logged = records["floor"], set(records["floor"])
    levels = sorted({float(key.floor[:-2]) for key in keys if key.floor and key.floor not in logged})
    if levels and Survey(records).sizes.keys() != set(keys):  # it found its bands of height by another rule
        heights = records["height_m" if records["height_m"].notna().any() else "altitude_m"].to_numpy()
        floors = floors.mask(floors == "", floor_names(np.array(levels), heights))
    return Survey(records.assign(floor=floors))
