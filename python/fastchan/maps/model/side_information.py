"""Adding what the engineer knows about the network to a database's recipe."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from fastchan._arrays import Vector
from fastchan._files import PathLike
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.sites.listing import match_sites, read_sites
from fastchan.maps.sites.terrain import read_surface
from fastchan.maps.spatial.inputs import Box, corners
from fastchan.maps.spatial.surface import Surface
from fastchan.maps.survey.records import heard_rows
from fastchan.maps.survey.scans import Role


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
    antennas = _antennas(recipe, heard)
    read = read_surface(terrain, buildings, crs, Box(*np.ravel(corners(_places(records, antennas)))), sites=antennas)
    rasters = recipe.heights | read.rasters
    return replace(recipe, surface=Surface(rasters.get("terrain"), rasters.get("buildings")))


def _antennas(recipe: Recipe, heard: pd.DataFrame) -> list[tuple[float, float]]:
    return sorted({recipe.sites[place][1][:2] for place in match_sites(recipe.sites, heard).values()})


def _places(records: pd.DataFrame, antennas: list[tuple[float, float]]) -> Vector:
    """The ends of all paths, with those where nothing was heard."""
    return np.vstack([records.loc[records["role"] != Role.BAD_FIX, ["x", "y"]], *antennas])


def warn_if_beyond_terrain(recipe: Recipe, records: pd.DataFrame) -> None:
    """A database keeps only the terrain that its records and sites needed when it was given."""
    if terrain := recipe.heights.get("terrain"):
        xy = _places(records, _antennas(recipe, heard_rows(records)))
        if beyond := np.count_nonzero(terrain.grid.locate(xy) < 0):
            warnings.warn(
                f"{beyond:,} of the records and sites lie beyond the database's terrain, and the ground there is "
                "taken as level with its edge: give the terrain again",
                stacklevel=3,
            )
