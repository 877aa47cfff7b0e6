"""The database's netCDF file. docs/database.md describes the format."""

import json
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fastchan._files import PathLike, replacing
from fastchan.maps.database.layer import Layer, Recipe
from fastchan.maps.database.records import LABELS, NUMBERS
from fastchan.maps.spatial.grid import Grid

FORMAT, FORMAT_VERSION = "fastchan-channel-database", 1
_ARRAYS = ("value_db", "std_db", "count")


def write(
    path: PathLike, recipe: Recipe, crs: str | None, unit: str, records: pd.DataFrame, layers: dict[str, Layer]
) -> None:
    import xarray

    grids = [layer.grid for layer in layers.values()]
    codes, labels = pd.MultiIndex.from_frame(records[LABELS]).factorize()
    times = records["time"].to_numpy("datetime64[ms]")
    variables: dict[str, Any] = {
        "layer_id": ("layer", np.array(list(layers), object)),
        "layer_model": ("layer", np.array([json.dumps(layer.model) for layer in layers.values()], object)),
        "layer_x_min": ("layer", [grid.x_min for grid in grids]),
        "layer_y_min": ("layer", [grid.y_min for grid in grids]),
        "layer_rows": ("layer", [grid.shape[0] for grid in grids]),
        "layer_columns": ("layer", [grid.shape[1] for grid in grids]),
        "layer_start": ("layer", np.cumsum([0] + [grid.size for grid in grids[:-1]])),
        **{name: ("cell", np.concatenate([getattr(v, name).ravel() for v in layers.values()])) for name in _ARRAYS},
        **{f"record_{name}": ("record", records[name].to_numpy()) for name in NUMBERS},
        "record_time_ms": ("record", np.where(np.isnat(times), np.nan, times.astype(np.int64))),
        "record_source": ("record", codes.astype(np.int32)),
        **{f"source_{name}": ("source", labels.get_level_values(i).to_numpy(object)) for i, name in enumerate(LABELS)},
    }
    attributes = {"format": FORMAT, "format_version": FORMAT_VERSION, "crs": crs or "none", "unit": unit}
    attributes |= {"resolution_m": recipe.resolution, "recipe": json.dumps(asdict(recipe))}
    dataset = xarray.Dataset(variables, attrs=attributes)
    dataset.attrs["crc32"] = _checksum(dataset)
    packed = {"zlib": True, "complevel": 1, "shuffle": True}
    encoding = {name: packed for name, (dimension, _) in variables.items() if dimension in ("cell", "record")}
    # Made in memory, so that a full disk is an ordinary write error rather than a half-closed HDF5 file.
    content = dataset.to_netcdf(engine="h5netcdf", encoding=encoding)
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def _checksum(dataset: Any) -> int:
    crc = 0
    for name in sorted(dataset.data_vars):
        values = dataset[name].to_numpy()
        text = values.dtype.kind not in "fiu"
        crc = zlib.crc32(json.dumps(values.tolist()).encode() if text else np.nan_to_num(values).tobytes(), crc)
    return crc


def read(path: PathLike) -> tuple[Recipe, str | None, str, pd.DataFrame, dict[str, Layer]]:
    import xarray

    if not Path(path).is_file():
        raise FileNotFoundError(f"{path} does not exist")
    try:
        with xarray.open_dataset(path, engine="h5netcdf", decode_times=False, phony_dims="access") as file:
            attributes = file.attrs
            if attributes.get("format") == FORMAT and attributes["format_version"] <= FORMAT_VERSION:
                file.load()
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a netCDF-4 file: {error}") from error
    if attributes.get("format") != FORMAT:
        raise ValueError(f"{path} is not a fastchan channel database")
    if (version := attributes["format_version"]) > FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, from a newer fastchan: upgrade to read it")
    if attributes.get("crc32") != _checksum(file):
        raise ValueError(f"{path} is damaged: its contents do not match their checksum")

    data = {name: file[name].to_numpy() for name in file.data_vars}
    fields = json.loads(attributes["recipe"])
    positions = {name: tuple(place) for name, place in fields["positions"].items()}
    recipe = Recipe(**fields | {"origin": tuple(fields["origin"]), "positions": positions})
    layers = {}
    columns = (data[f"layer_{name}"].tolist() for name in ("id", "model", "start", "x_min", "y_min", "rows", "columns"))
    for name, model, start, x_min, y_min, height, width in zip(*columns, strict=True):
        grid = Grid(x_min, y_min, recipe.resolution, (height, width))
        value, std, count = (data[array][start : start + grid.size].reshape(grid.shape) for array in _ARRAYS)
        layers[name] = Layer(grid, value, std, count, json.loads(model))
    records = pd.DataFrame({name: data[f"record_{name}"] for name in NUMBERS})
    records["time"] = pd.to_datetime(data["record_time_ms"], unit="ms").to_numpy("datetime64[ms]")
    for name in LABELS:
        records[name] = pd.Series(data[f"source_{name}"].tolist()).array.take(data["record_source"])
    return recipe, None if attributes["crs"] == "none" else attributes["crs"], attributes["unit"], records, layers
