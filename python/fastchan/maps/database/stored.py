"""Opening the database's netCDF file and checking it. It needs no pandas, so that one look-up is quick."""

import io
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan._files import PathLike, parsing
from fastchan._hdf5 import check_heaps
from fastchan.maps.database.tile_map import TileMap
from fastchan.maps.database.tiles import SIDE, Tiles, keys_of
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.model.scale import Scale
from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.sites import Site
from fastchan.maps.spatial.surface import Raster, Surface
from fastchan.maps.survey.keys import MapKey, Network

FORMAT, FORMAT_VERSION = "fastchan-channel-database", 3
ATTRIBUTES = ("format", "format_version", "crs", "unit", "resolution_m", "recipe")
SERVED_PLANES = ("served_value_db", "served_std_db", "served_server", "served_share")
RASTERS = {"terrain": "terrain", "buildings": "building"}  # in the recipe, and in the names of variables
# Each checksum, and how the names of the variables that it covers begin.
CHECKSUMS = {"crc32": ("",), "served_crc32": ("map_", "tile_", "served_")}

Data = dict[str, NDArray[Any]]


def checksum(attributes: Mapping[str, Any], data: Data, prefixes: tuple[str, ...]) -> int:
    """Format 1's left out the attributes and the names, and took NaN for 0."""
    whole, crc = int(attributes["format_version"]) != 1, 0
    if whole:
        crc = zlib.crc32(json.dumps([str(attributes[name]) for name in ATTRIBUTES]).encode())
    for name in sorted(name for name in data if name.startswith(prefixes)):
        content: Any = np.ascontiguousarray(values := data[name])
        if values.dtype.kind not in "fiu":
            content = json.dumps(values.tolist()).encode()
        elif values.dtype.kind == "f" and (unknown := np.isnan(values)).any():
            content = np.where(unknown, values.dtype.type("nan"), content) if whole else np.nan_to_num(values)
        crc = zlib.crc32(f"{name}{values.shape}".encode() * whole, crc)
        crc = zlib.crc32(content, crc)
    return crc


def read_checked(path: PathLike, covered_by: str = "crc32") -> tuple[dict[str, Any], Data]:
    """The attributes, and the variables that a checksum covers; all of them, if the file has no such checksum."""
    import h5netcdf
    import h5py

    with parsing(path, "a netCDF-4 file"):
        check_heaps(content := Path(path).read_bytes())
        with h5py.File(io.BytesIO(content)) as root:  # h5netcdf complains on stderr if it fails this early
            dict(root.attrs)
            # Before 2.0, HDF5 crashes when it sorts damaged links; in their stored order it reports them.
            root.id.links.iterate(lambda _: None, order=h5py.h5.ITER_NATIVE)
        with h5netcdf.File(io.BytesIO(content), decode_vlen_strings=True, phony_dims="access") as file:
            attributes = dict(file.attrs)
            version = int(attributes["format_version"]) if attributes.get("format") == FORMAT else None
            if version is not None and version <= FORMAT_VERSION:
                prefixes = CHECKSUMS[name := covered_by if covered_by in attributes else "crc32"]
                data = {own: values[...] for own, values in file.variables.items() if own.startswith(prefixes)}
                intact = attributes[name] == checksum(attributes, data, prefixes)
    if version is None:
        raise ValueError(f"{path} is not a fastchan channel database, or is damaged")
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, from a newer fastchan: upgrade to read it")
    if not intact:
        raise ValueError(f"{path} is damaged: its contents do not match their checksum")
    return attributes, data


def recipe_of(attributes: Mapping[str, Any], data: Data) -> Recipe:
    """With its surface, if `data` holds them."""
    fields: dict[str, Any] = {
        name: tuple(part) if isinstance(part, list) else part for name, part in json.loads(attributes["recipe"]).items()
    }
    fields["positions"] = {name: tuple(place) for name, place in fields["positions"].items()}
    fields["sites"] = tuple((name, Site(*site)) for name, site in fields.get("sites", ()))
    fields["scale"] = Scale(**fields.get("scale", {}))
    rasters: dict[str, Any] = {
        name: Raster(data[f"{stem}_height_m"], Grid(**grid))
        for name, stem in RASTERS.items()
        if (grid := fields.pop(name, None)) and f"{stem}_height_m" in data
    }
    fields["surface"] = Surface(**rasters) if rasters else None
    return Recipe(**fields, crs=None if attributes["crs"] == "none" else attributes["crs"], unit=attributes["unit"])


def served_maps(data: Data, recipe: Recipe) -> dict[MapKey, TileMap]:
    keys = keys_of(recipe.cells_of(np.column_stack([data["tile_x_min"], data["tile_y_min"]])))
    planes = np.stack([data[name] for name in SERVED_PLANES], axis=-1).reshape(-1, SIDE, SIDE, 4)
    columns = (data[f"map_{name}"].tolist() for name in ("technology", "operator", "floor", "servers"))
    maps = {}
    for number, (technology, operator, floor, servers) in enumerate(zip(*columns, strict=True)):
        own = slice(*np.searchsorted(data["tile_map"], [number, number + 1]))
        key, tiles = MapKey(Network(technology, operator), floor), Tiles(recipe, keys[own], planes[own])
        maps[key] = TileMap(tiles, json.loads(servers))
    return maps


def read_served_maps(path: PathLike) -> dict[MapKey, TileMap]:
    """The default first, without reading the records and layers. Format 1 has none."""
    attributes, data = read_checked(path, "served_crc32")
    return served_maps(data, recipe_of(attributes, data)) if "tile_map" in data else {}
