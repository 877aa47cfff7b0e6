"""The channel database: a layer per transmitter, the records behind them, and queries by position."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from fastchan._checks import number, one_of, positive
from fastchan._files import PathLike
from fastchan._progress import Bar
from fastchan.maps.database import file as database_file
from fastchan.maps.database.atlas import Atlas
from fastchan.maps.database.layer import MIN_CELLS, Layer, Recipe, fit_layer
from fastchan.maps.database.records import NUMBERS, aged, choose_cells, count_missing, records_of
from fastchan.maps.logs import Log
from fastchan.maps.logs.transmitters import technology_name
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.projection import project

Mapper = Callable[..., Iterable[Layer | None]]
MAX_TOTAL_CELLS = 2**27


class Answer(NamedTuple):
    """For each position, the best server. Where nothing is known the numbers are NaN and `cell_id` is None."""

    value_db: NDArray[np.float32]
    std_db: NDArray[np.float32]
    cell_id: NDArray[np.object_]


class Network(NamedTuple):
    """Levels compare only within one. A part that the log did not give is empty."""

    technology: str
    operator: str

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.technology, self.operator and f"operator {self.operator}"])) or "unnamed"


class ChannelDatabase:
    """Make one with `build` or `load`.

    `layers` maps each `cell_id` to its `Layer`, `skipped` lists the transmitters with too few samples,
    and `records` is the table behind them.
    """

    def __init__(
        self, recipe: Recipe, crs: str | None, unit: str, records: pd.DataFrame, layers: dict[str, Layer]
    ) -> None:
        self.recipe, self.crs, self.unit = recipe, crs, unit
        self._adopt(records, layers)

    def _adopt(self, records: pd.DataFrame, layers: dict[str, Layer]) -> None:
        self.atlas = Atlas(layers)
        self.layers = self.atlas.layers
        self.records = records
        summary = records.groupby("cell_id").agg(t=("technology", "first"), o=("operator", "first"), n=("x", "size"))
        self.skipped = [name for name in summary.index if name not in layers]
        self._network_of = {name: Network(t, o) for name, t, o, _ in summary.itertuples()}
        self._sizes: dict[str, int] = summary["n"].to_dict()
        self._selections: dict[Any, tuple[NDArray[np.float64], NDArray[np.object_]]] = {}

    @property
    def resolution(self) -> float:
        return self.recipe.resolution

    @classmethod
    def build(
        cls,
        log: Log,
        resolution: float | None = None,
        *,
        origin: tuple[float, float] | None = None,
        model: str = "auto",
        refine: bool = False,
        positions: Mapping[str, ArrayLike] | None = None,
        device: str | None = None,
        mapper: Mapper = map,
    ) -> "ChannelDatabase":
        """Map every transmitter of a log, by `model` "auto" or "mmse".

        Cell centres lie at `origin` plus multiples of `resolution`; both are chosen if not given.
        `positions` gives known transmitters' (x, y) by `cell_id`. `mapper` runs the fits, as `map` does.
        """
        records = records_of(log, getattr(log, "crs", None), getattr(log, "unit", ""))
        if one_of("model", model, ("auto", "mmse")) == "mmse" and refine:
            raise ValueError("refine needs model='auto'")
        resolution, chosen = choose_cells(records, resolution, by_gps="lat" in log.table)
        x, y = (number("origin", part) for part in (chosen if origin is None else origin))
        places = {name: tuple(np.ravel(place).astype(float).tolist()) for name, place in (positions or {}).items()}
        if strangers := set(places) - set(records["cell_id"].unique()):
            raise ValueError(f"positions names {sorted(strangers)}, which the log does not have")
        recipe = Recipe(resolution, (x, y), model, refine, places)
        return cls._fitted(recipe, log.crs, log.unit, records, device, mapper)

    @classmethod
    def _fitted(
        cls, recipe: Recipe, crs: str | None, unit: str, records: pd.DataFrame, device: str | None, mapper: Mapper
    ) -> "ChannelDatabase":
        if not (layers := _fit_layers(records, recipe, device, mapper)):
            raise ValueError(
                f"no transmitter has samples in {MIN_CELLS} cells of {recipe.resolution:g} m: "
                "the log needs more positions, or the resolution must be finer"
            )
        return cls(recipe, crs, unit, records, layers)

    def regridded(
        self, resolution: float, newer: Log | None = None, *, device: str | None = None, mapper: Mapper = map
    ) -> "ChannelDatabase":
        """A new database of the same records, and those of `newer`, at another resolution."""
        records = self.records if newer is None else aged(self.records, records_of(newer, self.crs, self.unit), None, 1)
        recipe = replace(self.recipe, resolution=positive("resolution", resolution))
        return self._fitted(recipe, self.crs, self.unit, records, device, mapper)

    def update(
        self,
        newer: Log,
        *,
        half_life_days: float | None = None,
        old_weight: float = 1.0,
        device: str | None = None,
        mapper: Mapper = map,
    ) -> "ChannelDatabase":
        """Fold in a log, in place, and refit the transmitters that it touches. On an error nothing changes.

        To age the records, let their weight halve every `half_life_days` before the newest one, or
        multiply the weight of all that are already here by `old_weight`.
        """
        added = records_of(newer, self.crs, self.unit)
        if count_missing(added, self.records) == 0:
            warnings.warn("the database already holds every record of this log, and is unchanged", stacklevel=2)
            return self
        known = {name.rpartition("/")[2]: name for name in self._network_of}
        for name in set(added["cell_id"].unique()) - set(self._network_of):
            if (twin := known.get(name.rpartition("/")[2])) and twin.count("/") != name.count("/"):
                warnings.warn(
                    f"{name} is kept apart from {twin}: their logs give different network columns", stacklevel=2
                )
        records = aged(self.records, added, half_life_days, old_weight)
        touched = records if half_life_days else records[records["cell_id"].isin(added["cell_id"].unique())]
        self._adopt(records, self.layers | _fit_layers(touched, self.recipe, device, mapper))
        return self

    def save(self, path: PathLike) -> None:
        """Write one netCDF file. A failure leaves any older file whole."""
        database_file.write(path, self.recipe, self.crs, self.unit, self.records, self.layers)

    @classmethod
    def load(cls, path: PathLike) -> "ChannelDatabase":
        return cls(*database_file.read(path))

    @property
    def networks(self) -> dict[Network, int]:
        """The mapped records of each technology and operator, largest first."""
        sizes: Counter[Network] = Counter()
        for name in self.layers:
            sizes[self._network_of[name]] += self._sizes[name]
        return dict(sizes.most_common())

    def network_of(self, cell_id: str) -> Network:
        return self._network_of[cell_id]

    def select(
        self, cell_ids: str | Iterable[str] | None = None, technology: str | None = None, operator: str | None = None
    ) -> list[str]:
        """The mapped transmitters that compete: those of the largest network that fits the arguments.

        An id may be given without its leading technology and operator, if that is unambiguous.
        """
        names = list(self.layers)
        if cell_ids is not None:
            wanted = {self._full_name(name) for name in ([cell_ids] if isinstance(cell_ids, str) else cell_ids)}
            names = [name for name in names if name in wanted]
        asked = Network(technology_name(technology or ""), str(operator or ""))
        fitting = [
            network
            for network in self.networks
            if all(part.casefold() in ("", own.casefold()) for part, own in zip(asked, network, strict=True))
        ]
        if not fitting:
            raise ValueError(
                f"no transmitter is in the network {asked}; there are: {'; '.join(map(str, self.networks))}"
            )
        present = {self._network_of[name] for name in names}
        matching = [network for network in fitting if network in present]
        if cell_ids is not None and len(matching) > 1:
            raise ValueError(
                f"cell_ids span networks whose levels do not compare ({'; '.join(map(str, matching))}): "
                "name the technology or operator"
            )
        return [name for name in names if self._network_of[name] in matching[:1]]

    def _full_name(self, name: object) -> str:
        if (name := str(name)) in self._network_of:
            return name
        found = [
            full
            for full in self._network_of
            if full.casefold().endswith(f"/{name}".casefold()) or full.casefold() == name.casefold()
        ]
        if len(found) != 1:
            listed = ", ".join((found or list(self._network_of))[:12])
            raise ValueError(
                f"cell_id {name!r} is {'ambiguous' if found else 'not in the database'}; there are: {listed}"
            )
        return found[0]

    def query(
        self,
        xy: ArrayLike | None = None,
        cell_ids: str | Iterable[str] | None = None,
        *,
        lat: ArrayLike | None = None,
        lon: ArrayLike | None = None,
        technology: str | None = None,
        operator: str | None = None,
    ) -> Answer:
        """The best server at positions `xy` [n, 2] or `lat` and `lon` [n], among the transmitters of `select`."""
        if (xy is None) == (lat is None) or (lat is None) != (lon is None):
            raise ValueError("give either xy, or lat and lon")
        if lat is not None and lon is not None:
            if self.crs is None:
                raise ValueError("this database is in local metres and has no CRS: query it by xy")
            xy = project(lat, lon, self.crs)
            xy[np.isinf(xy)] = inputs.MAX_POSITION_M  # beyond the projection's reach, so unknown
        key = cell_ids if cell_ids is None or isinstance(cell_ids, str) else tuple(cell_ids), technology, operator
        if (selection := self._selections.get(key)) is None:
            names = self.select(*key)
            if len(self._selections) >= 256:
                self._selections.clear()
            selection = self.atlas.table(names), np.array([*names, None], object)
            self._selections[key] = selection
        table, ids = selection
        value, std, best = self.atlas.best(xy, table)
        return Answer(value, std, ids.take(best))


def _fit_layers(records: pd.DataFrame, recipe: Recipe, device: str | None, mapper: Mapper) -> dict[str, Layer]:
    numbers, groups = records[NUMBERS].to_numpy(), records.groupby("cell_id")
    spans = groups[["x", "y"]].max() - groups[["x", "y"]].min()
    if (cells := (spans / recipe.resolution + 1).prod(axis=1).sum()) > MAX_TOTAL_CELLS:
        raise ValueError(
            f"the layers would hold {cells:.3g} cells, past the limit of {MAX_TOTAL_CELLS:,}: "
            f"use a coarser resolution than {recipe.resolution:g} m, or look for stray positions"
        )
    rows, layers = groups.indices, {}
    fits = mapper(partial(fit_layer, recipe=recipe, device=device), list(rows), (numbers[own] for own in rows.values()))
    with Bar("Mapping transmitters") as bar:
        for done, (name, layer) in enumerate(zip(rows, fits, strict=True), 1):
            if layer is not None:
                layers[name] = layer
            bar(done / len(rows))
    return layers
