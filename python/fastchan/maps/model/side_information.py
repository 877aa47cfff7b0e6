"""Adding what the engineer knows about the network to a database's recipe."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fastchan._files import PathLike
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.sites.listing import match_sites, read_sites
from fastchan.maps.sites.terrain import read_surface
from fastchan.maps.spatial.inputs import Box
from fastchan.maps.spatial.surface import Surface
from fastchan.maps.survey.records import heard_rows


def with_side_information(
    recipe: Recipe,
    records: pd.DataFrame,
    crs: str | None,
    sites: PathLike | None,
    terrain: PathLike | None,
    buildings: PathLike | None,
) -> Recipe:
    """Sites that match nothing are kept too, for the transmitters of later logs."""
    if sites is None and terrain is None and buildings is None:
        return recipe
    if recipe.scale.name:
        raise ValueError(f"sites, terrain and buildings predict levels, and these records are of {recipe.scale.name}")
    heard = heard_rows(records)
    if sites is not None:
        recipe = replace(recipe, sites=tuple(read_sites(sites, crs, heard)))
    if terrain is None and buildings is None:
        return recipe
    if not recipe.sites:
        raise ValueError("terrain and buildings need sites, from which their shadows fall: give those too")
    antennas = sorted({recipe.sites[place][1][:2] for place in match_sites(recipe.sites, heard).values()})
    xy = np.vstack([heard[["x", "y"]], *antennas])
    read = read_surface(terrain, buildings, crs, Box(*xy.min(axis=0), *xy.max(axis=0)), sites=antennas)
    rasters = recipe.heights | read.rasters
    return replace(recipe, surface=Surface(rasters.get("terrain"), rasters.get("buildings")))
