"""Opening format 1, which holds records and layers but no served level, roles or passes."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastchan.maps.database.cell_size import choose_cells
from fastchan.maps.database.fitter import Fitter
from fastchan.maps.database.keys import MapKey
from fastchan.maps.database.layer import Layer
from fastchan.maps.database.networks import Floors
from fastchan.maps.database.own_layer import uses_passes
from fastchan.maps.database.recipe import Recipe
from fastchan.maps.database.records import Role, with_roles
from fastchan.maps.database.served import ServedMap
from fastchan.maps.logs.fixes import find_bad_fixes
from fastchan.maps.spatial.projection import is_metric
from fastchan.maps.spatial.regions import find_regions
from fastchan.maps.spatial.resolution import spacing


def check(recipe: Recipe, resolution_m: float, data: dict[str, Any]) -> None:
    """What the checksum left out, as far as the rest of the file bears it out."""
    corners = np.column_stack([data["layer_x_min"], data["layer_y_min"]])
    on_grid = np.allclose(recipe.centers(recipe.cells_of(corners)), corners, rtol=0, atol=1e-6 * resolution_m)
    known = recipe.unit in ("dB", "dBm") and recipe.model in ("auto", "mmse")
    known &= recipe.crs is None or is_metric(recipe.crs)
    if not (recipe.resolution == resolution_m and on_grid and known):
        raise ValueError("its settings do not fit its layers")
    if (data["std_db"] == 0).any() or (np.isnan(data["value_db"]) != np.isnan(data["std_db"])).any():
        raise ValueError("unknown cells have been overwritten")


def upgraded(
    recipe: Recipe, rows: pd.DataFrame, layers: dict[str, Layer]
) -> tuple[Recipe, pd.DataFrame, dict[MapKey, ServedMap]]:
    """Every record is kept. So are the layers that an estimator would fit again, which may need torch."""
    rows, by_gps = rows.assign(height_m=np.nan, altitude_m=np.nan), recipe.crs is not None
    records = with_roles(rows, by_gps)
    records.loc[np.logical_or(*find_bad_fixes(rows)), "role"] = Role.BAD_FIX
    mapped = (floors := Floors(records)).records
    xy = mapped[["x", "y"]].to_numpy()
    # Format 1 sized its cells for the distance between regions, and for the jitter of a receiver standing still.
    resolution, origin = choose_cells(mapped, None, by_gps)
    too_coarse = recipe.resolution > resolution and find_regions(xy, spacing(xy)).any() and recipe.resolution >= 50
    if too_coarse or recipe.resolution < resolution / 20:
        recipe, layers = replace(recipe, resolution=resolution, origin=origin), {}
    recipe, maps = floors.with_defaults(recipe), {}
    for key in floors.sizes:
        own = floors.records_of(key)
        named = own[own["cell_id"].isin(list(layers))].groupby("cell_id")
        kept = {name: layers[name] for name, part in named if not uses_passes(name, part, recipe)}
        maps[key] = Fitter(recipe).served(own, kept)
    return recipe, records, maps
