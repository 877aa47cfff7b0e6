"""The database's netCDF file. docs/reference/database.md describes the format."""

import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._files import PathLike, parsing, replacing
from fastchan.maps.database import migration, stored
from fastchan.maps.database.layer_set import FittedLayer, LayerSource, fit_all
from fastchan.maps.database.network_map import NetworkMap
from fastchan.maps.database.stored import Data
from fastchan.maps.database.tiles import Tiles
from fastchan.maps.logs.groups import group_numbers, run_starts
from fastchan.maps.model.model import NetworkModel
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.survey.devices import device_name
from fastchan.maps.survey.keys import MapKey
from fastchan.maps.survey.packets import PACKET
from fastchan.maps.survey.records import LABELS, MEASURED, NUMBERS, measured_in
from fastchan.maps.survey.survey import Survey

Piece = tuple[NDArray[np.int64], list[NDArray[Any]]]  # a south-west cell, and a layer's planes [y, x] from there

_LAYER_FIELDS = ("id", "map", "model", "x_min", "y_min", "rows", "columns")
_LAYER_PLANES = ("value_db", "std_db", "count")
_LARGE = ("cell", "tile", "record", "terrain_row", "building_row")
_PACKED: dict[str, Any] = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
_WHOLE_LAYER_CELLS = 2**22  # a wider layer that is mostly empty is stored tile by tile


class Contents(NamedTuple):
    recipe: Recipe
    survey: Survey
    maps: dict[MapKey, NetworkMap]


def _texts(values: Any) -> NDArray[np.str_]:
    return np.array(list(values), str)


class _StoredLayer(LayerSource):
    """It is unpacked on first use, and can be saved again without that."""

    def __init__(self, data: Data, recipe: Recipe, entries: list[int]) -> None:
        pieces, model = (
            partial(_stored_pieces, data, recipe, entries),
            partial(json.loads, data["layer_model"][entries[0]]),
        )
        super().__init__(partial(_unpacked, pieces, model, recipe), model)
        self.pieces = pieces

    @property
    def awaits_fit(self) -> bool:
        return False


def _stored_pieces(data: Data, recipe: Recipe, entries: list[int]) -> Iterator[Piece]:
    for entry in entries:
        start, rows, columns = (data[f"layer_{name}"][entry] for name in ("start", "rows", "columns"))
        corner = recipe.cells_of(np.array([data["layer_x_min"][entry], data["layer_y_min"][entry]]))
        yield corner, [data[name][start : start + rows * columns].reshape(rows, columns) for name in _LAYER_PLANES]


def _unpacked(pieces: Callable[[], Iterator[Piece]], model: Callable[[], Any], recipe: Recipe) -> FittedLayer:
    parts = []
    for corner, planes in pieces():
        rows, columns = np.nonzero(known := ~np.isnan(planes[0]))
        parts.append((corner[0] + columns, corner[1] + rows, *(plane[known] for plane in planes)))
    column, row, value, std, count = map(np.concatenate, zip(*parts, strict=True))
    centers = recipe.centers(cells := np.array([column, row]).T)
    table = np.column_stack([value, std, NearestSampleDistance(centers[count > 0])(centers), count]).astype(np.float32)
    return FittedLayer(Tiles.of_cells(recipe, cells, table), model())


def _pieces(layer: LayerSource) -> Iterable[Piece]:
    if isinstance(layer, _StoredLayer):
        return layer.pieces()
    tiles = layer.fitted.tiles
    low, high = tiles.box
    is_whole = np.prod(high - low + 1.0) <= max(_WHOLE_LAYER_CELLS, 2 * len(tiles.flat))
    parts = [(low, tiles.dense(low, high))] if is_whole else zip(tiles.corners, tiles.planes, strict=True)
    return [(corner, [own[..., 0], own[..., 1], np.fmax(own[..., 3], 0).astype(np.int32)]) for corner, own in parts]


def _layer_variables(recipe: Recipe, maps: list[NetworkMap]) -> dict[str, Any]:
    entries, planes = [], [[np.empty(0, kind) for kind in ("f4", "f4", "i4")]]
    for own in maps:
        fit_all([layer for layer in own.sources.values() if not isinstance(layer, _StoredLayer)])
    layers = ((name, number, layer) for number, own in enumerate(maps) for name, layer in own.sources.items())
    for name, number, layer in sorted(layers, key=lambda entry: entry[:2]):
        for index, (corner, piece) in enumerate(_pieces(layer)):
            model = "" if index else json.dumps(layer.model)
            entries.append((name, number, model, *recipe.centers(corner), *piece[0].shape))
            planes.append([plane.ravel() for plane in piece])
    table, cells = (
        np.array(entries, object).reshape(-1, len(_LAYER_FIELDS)),
        map(np.concatenate, zip(*planes, strict=True)),
    )
    kinds = zip(_LAYER_FIELDS, table.T, (str, int, str, float, float, int, int), strict=True)
    return {
        **{f"layer_{name}": ("layer", column.astype(kind)) for name, column, kind in kinds},
        "layer_start": ("layer", np.cumsum([len(piece[0]) for piece in planes])[:-1]),
        **{name: ("cell", values) for name, values in zip(_LAYER_PLANES, cells, strict=True)},
    }


def _served_variables(recipe: Recipe, maps: dict[MapKey, NetworkMap]) -> dict[str, Any]:
    tiles = [own.served.tiles for own in maps.values()]
    planes = np.concatenate([part.planes for part in tiles])
    corners = recipe.centers(np.concatenate([part.corners for part in tiles]))
    return {
        "map_technology": ("map", _texts(key.network.technology for key in maps)),
        "map_operator": ("map", _texts(key.network.operator for key in maps)),
        "map_floor": ("map", _texts(key.floor for key in maps)),
        "map_servers": ("map", _texts(json.dumps(own.served.servers) for own in maps.values())),
        "map_model": ("map", _texts(json.dumps(own.model.description) for own in maps.values())),
        "tile_map": ("tile", np.repeat(np.arange(len(tiles)), [len(part.keys) for part in tiles])),
        "tile_x_min": ("tile", corners[:, 0]),
        "tile_y_min": ("tile", corners[:, 1]),
        **{name: (("tile", "row", "column"), planes[..., plane]) for plane, name in enumerate(stored.SERVED_PLANES)},
    }


def write(path: PathLike, contents: Contents) -> None:
    import h5netcdf
    import h5py

    recipe, survey, maps = contents
    records = survey.records
    labels = records[LABELS].iloc[run_starts(np.maximum.accumulate(codes := group_numbers(records, LABELS)))]
    times = records["time"].to_numpy("datetime64[ms]")
    variables: dict[str, Any] = {
        **_served_variables(recipe, maps),
        **_layer_variables(recipe.of_layers, list(maps.values())),
        **{f"record_{name}": ("record", records[name].to_numpy()) for name in (*NUMBERS, *PACKET) if name in records},
        "record_time_ms": ("record", np.where(np.isnat(times), np.nan, times.astype(np.int64))),
        "decision": ("decision", _texts(survey.decisions)),
        "record_source": ("record", codes.astype(np.int32)),
        **{f"source_{name}": ("source", _texts(labels[name])) for name in LABELS},
    }
    if measured := measured_in(records):
        variables["measured_name"] = "measured", _texts(measured)
        variables["record_measured"] = (
            ("record", "measured"),
            records[[MEASURED + name for name in measured]].to_numpy(np.float32),
        )
    settings = {
        name: part
        for name, part in asdict(replace(recipe, surface=None)).items()
        if name not in (*stored.ATTRIBUTES, "surface") and (part or name != "layer_resolution")
    }
    for name, raster in recipe.heights.items():
        stem = stored.RASTERS[name]
        variables[f"{stem}_height_m"] = (f"{stem}_row", f"{stem}_column"), raster.heights_m
        settings[name] = asdict(raster.grid)
    attributes: dict[str, Any] = {"format": stored.FORMAT, "format_version": stored.FORMAT_VERSION, "unit": recipe.unit}
    attributes |= {"crs": recipe.crs or "none", "resolution_m": recipe.resolution, "recipe": json.dumps(settings)}
    data = {name: values for name, (_, values) in variables.items()}
    attributes |= {name: stored.checksum(attributes, data, prefixes) for name, prefixes in stored.CHECKSUMS.items()}
    # Made in memory, so that a full disk is an ordinary write error rather than a half-closed HDF5 file.
    with h5netcdf.File(content := io.BytesIO(), "w") as file:
        file.attrs.update(attributes)
        for name, (axes, values) in variables.items():
            axes = (axes,) if isinstance(axes, str) else axes
            file.dimensions.update(
                {axis: size for axis, size in zip(axes, values.shape, strict=True) if axis not in file.dimensions}
            )
            options = _PACKED if axes[0] in _LARGE and values.size else {}
            if values.dtype.kind == "U":
                values = values.astype(h5py.string_dtype())
            fill = np.nan if values.dtype.kind == "f" else None
            file.create_variable(name, axes, values.dtype, values, fill, **options)
    with replacing(path) as temporary:
        temporary.write_bytes(content.getbuffer())


def _records(data: Data) -> pd.DataFrame:
    records = pd.DataFrame({name: data[f"record_{name}"] for name in NUMBERS if f"record_{name}" in data})
    records["time"] = data["record_time_ms"].astype("datetime64[ms]")
    for name in LABELS:
        labels = data.get(f"source_{name}", np.full(len(data["source_cell_id"]), ""))
        records[name] = pd.Series(labels.tolist()).array.take(data["record_source"])
    for column, name in enumerate(data.get("measured_name", ())):
        records[MEASURED + name] = data["record_measured"][:, column]
    return records.assign(**{name: data[f"record_{name}"] for name in PACKET if f"record_{name}" in data})


def read_records(path: PathLike) -> tuple[Recipe, pd.DataFrame]:
    """As they are stored, without opening the maps."""
    attributes, data = stored.read_checked(path)
    with parsing(path, "a fastchan channel database"):
        return stored.recipe_of(attributes, data), _records(data)


def _layers(data: Data, recipe: Recipe) -> dict[int, dict[str, LayerSource]]:
    """By the number of their map."""
    data = {name: values for name, values in data.items() if not name.startswith(("record_", "served_"))}
    entries = defaultdict(list)
    for entry, key in enumerate(zip(data["layer_map"].tolist(), data["layer_id"].tolist(), strict=True)):
        entries[key].append(entry)
    layers: dict[int, dict[str, LayerSource]] = defaultdict(dict)
    for (number, name), own in entries.items():
        layers[number][name] = _StoredLayer(data, recipe.of_layers, own)
    return layers


def read(path: PathLike) -> Contents:
    attributes, data = stored.read_checked(path)
    with parsing(path, "a fastchan channel database"):
        recipe, records = stored.recipe_of(attributes, data), _records(data)
        if (version := attributes["format_version"]) == 1:
            migration.check_format_1(recipe, attributes["resolution_m"], data)
    if version == 1:
        layers_1 = _layers(data | {"layer_map": np.zeros(len(data["layer_id"]), int)}, recipe)[0]
        return Contents(*migration.from_format_1(recipe, records, layers_1))
    layers, models = _layers(data, recipe), map(json.loads, data["map_model"])
    model_of = migration.model_of_format_2 if version == 2 else NetworkModel.described
    served = enumerate(zip(stored.served_maps(data, recipe).items(), models, strict=True))
    maps = {key: NetworkMap(own, model_of(model), layers[number]) for number, ((key, own), model) in served}
    if version == 2:
        recipe = replace(recipe, phone=device_name(recipe.phone))
        survey = migration.survey_of_format_2(records, recipe, list(maps))
    else:
        survey = Survey(records, tuple(data["decision"].tolist()))
    return Contents(recipe, survey if survey.sizes.keys() == maps.keys() else replace(survey, has_bands=False), maps)
