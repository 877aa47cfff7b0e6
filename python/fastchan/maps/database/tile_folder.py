"""Looking places up in a folder of tiles, of which only those asked for are read. One look-up needs no pandas."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastchan._backend import backend_for
from fastchan._files import PathLike, parsing
from fastchan.maps.database.answer import Answer, answer_of, check_metres, positions_of
from fastchan.maps.database.tiles import Cells, Planes, Tiles, keys_of
from fastchan.maps.logs.quantities import find_quantity
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.model.scale import Scale
from fastchan.maps.spatial import inputs
from fastchan.maps.survey.keys import MapKey, Network

FORMAT, FORMAT_VERSION = "fastchan-tiles", 1
INDEX = "index.json"
# Of a level and of any other quantity, the bands that hold the mean and the spread on the map's scale, and the server.
_BANDS = (1, 2, 3), (6, 7, 3)
_NO_SERVICE_BELOW = -1e29  # a raster has no infinity


def file_name(box: Sequence[int]) -> str:
    """Of the tile whose first and last column and row these are."""
    return f"x{box[0]:d}_y{box[1]:d}.tif"


class FiledMap:
    """One network's map of one quantity on one floor, from its entry in the index."""

    def __init__(self, folder: Path, entry: Mapping[str, Any], crs: str | None) -> None:
        self.key = MapKey(Network(entry["technology"], entry["operator"]), entry["floor"])
        self.servers: list[str] = entry["servers"]
        self.sources: dict[str, Any] = {}  # it has no layers to choose from
        (x, y), scale = entry["origin"], Scale(**entry["scale"])
        self.recipe = Recipe(entry["resolution_m"], (x, y), scale=scale, crs=crs, unit=entry["unit"])
        self.entry, self._folder = entry, folder / Path(entry["name"]).name
        self._boxes, self._ids = np.array(entry["tiles"], np.int64).reshape(-1, 4), np.array([*self.servers, None])

    def _read(self, box: Cells, cells: Cells) -> Planes:
        import rasterio

        columns, rows = cells[:, 0] - box[0], box[3] - cells[:, 1]
        window = (rows.min(), rows.max() + 1), (columns.min(), columns.max() + 1)
        path = self._folder / file_name(box.tolist())
        with parsing(path, "a tile"), rasterio.open(path, driver="GTiff") as raster:
            bands = raster.read(_BANDS[bool(self.recipe.scale.name)], window=window)
            return bands[:, rows - rows.min(), columns - columns.min()]

    def query(
        self, xy: ArrayLike | None = None, *, lat: ArrayLike | None = None, lon: ArrayLike | None = None
    ) -> Answer:
        with backend_for() as backend:
            given: Any = positions_of(xy, lat, lon, self.recipe.crs)
            points = given if hasattr(given, "columns") else backend.array(given, name="xy")
            points = inputs.positions(backend, points[None] if points.shape == (2,) else points)
            if len(points):
                inputs.bounds(backend, points)
        cells, found = self.recipe.cells_of(points), np.full((3, len(points)), np.nan, np.float32)
        order = np.argsort(cells[:, 0])
        firsts, ends = np.searchsorted(cells[order, 0], [self._boxes[:, 0], self._boxes[:, 2] + 1])
        for number in np.flatnonzero(ends > firsts):
            box, own = self._boxes[number], order[firsts[number] : ends[number]]
            if len(own := own[(cells[own, 1] >= box[1]) & (cells[own, 1] <= box[3])]):
                found[:, own] = self._read(box, cells[own])
        value, std, server = found
        value[value < _NO_SERVICE_BELOW] = -np.inf
        check_metres(xy, value, Tiles(self.recipe, keys_of(self._boxes.reshape(-1, 2)), found[:0]))
        return answer_of(self.recipe.scale, value, std, self._ids.take(np.nan_to_num(server, nan=-1).astype(int)))


class TileFolder:
    """The served maps that `fastchan map -o NAME.tiles` or `distributed.build_tiles` wrote.

    Args:
        path: The folder.

    Raises:
        ValueError: It is no folder of tiles, is damaged, or is from a newer fastchan.

    Attributes:
        path: The folder.
        crs: The CRS of x and y; None for local metres.
        unit: That of the values, such as "dBm".
        recipe: The default map's cells and scale.
        maps: The map of each network and floor, the default first.
        measured: The other quantities that have maps, such as "SINR".
        report: What was read, dropped and decided, and each map's model and held-out error, as plain data.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        if not (self.path / INDEX).is_file():
            raise ValueError(f"{path} is no folder of tiles: it has no {INDEX}")
        with parsing(self.path / INDEX, "an index of tiles"):
            index = json.loads((self.path / INDEX).read_bytes())
            version = {FORMAT: index["format_version"]}[index["format"]]
            if version <= FORMAT_VERSION:
                self.report: dict[str, Any] = index
                self.crs: str | None = index["crs"]
                self._all = [FiledMap(self.path, entry, self.crs) for entry in index["maps"]]
                self.measured = list(dict.fromkeys(own.entry["asked"] for own in self._all if own.entry["asked"]))
                self._take("")
        if version > FORMAT_VERSION:
            raise ValueError(f"{path} has format {version}, from a newer fastchan: upgrade to read it")

    def _take(self, asked: str) -> None:
        self.maps = {own.key: own for own in self._all if own.entry["asked"] == asked}
        self.recipe = next(iter(self.maps.values())).recipe
        self.unit = self.recipe.unit

    def of_quantity(self, quantity: str) -> TileFolder:
        """The maps of a `quantity`, such as "sinr", that was asked for when the tiles were built.

        Raises:
            ValueError: It was not.
        """
        names = {own.entry["quantity"]: own.entry["asked"] for own in self._all if own.entry["quantity"]}
        if (name := find_quantity(quantity, names)) is None:
            raise ValueError(
                f"the tiles have no map of {quantity!r}, but of: {', '.join(names) or 'only levels'}; "
                "name it with --quantity when they are built"
            )
        other = copy.copy(self)
        other._take(names[name])
        other.maps = {key: own for key, own in other.maps.items() if own.entry["quantity"] == name}
        return other

    def choose(
        self, technology: str | None = None, operator: str | None = None, floor: str | float | None = None
    ) -> tuple[MapKey, list[str]]:
        """The key in `maps` that `query` takes for `technology`, `operator` and `floor`, and that map's servers."""
        key = next(iter(self.maps))
        if technology or operator or floor is not None:
            import pandas as pd

            from fastchan.maps.database.choosing import Chooser

            maps: Any = self.maps
            names = pd.DataFrame(self.report["operator_names"], columns=["operator", "operator_name"])
            key, _ = Chooser(names, maps).choose(None, technology, operator, floor)
        return key, self.maps[key].servers

    def query(
        self,
        xy: ArrayLike | None = None,
        *,
        lat: ArrayLike | None = None,
        lon: ArrayLike | None = None,
        technology: str | None = None,
        operator: str | None = None,
        floor: str | float | None = None,
        quantity: str | None = None,
        phone: str | None = None,
    ) -> Answer:
        """Look up the level that a receiver is served, its spread and the likeliest server.

        Args:
            xy: Positions [n, 2] in the tiles' metres, or one [2].
            lat: Latitudes [n] in degrees, with `lon` in place of `xy`.
            lon: Longitudes [n] in degrees.
            technology: Another network than the default, such as "LTE".
            operator: Another operator, by name or by MCC and MNC.
            floor: Another floor, or a height in metres.
            quantity: Another quantity than the level, such as "sinr", in its own unit.
            phone: Whose reading to give, where the logs name phones.

        Returns:
            What `ChannelDatabase.query` does.

        Raises:
            ValueError: A position is not finite or looks like degrees, a choice matches nothing, or a tile is damaged.
        """
        folder = self if quantity is None else self.of_quantity(quantity)
        chosen = folder.maps[folder.choose(technology, operator, floor)[0]]
        answer = chosen.query(xy, lat=lat, lon=lon)
        if phone is not None:
            from fastchan.maps.model.phones import Phones

            if name := chosen.recipe.scale.name:
                raise ValueError(f"phones have offsets only in levels, not in {name}")
            phones = Phones(**chosen.entry["model"]["phones"])
            answer.value_db[:] += phones.of(phones.named(phone), answer.cell_id)
        return answer
