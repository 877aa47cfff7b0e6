"""The channel database: each network's served level, a layer per transmitter, their records, and queries."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fastchan._checks import number, one_of, positive
from fastchan._files import PathLike, locked
from fastchan.maps.database import file
from fastchan.maps.database.answer import Answer
from fastchan.maps.database.cell_size import choose_cells, coarser_layers
from fastchan.maps.database.choosing import CellIds, Chooser, Floor
from fastchan.maps.database.delivery import delivery_of, refuse_delivery
from fastchan.maps.database.layer import Layer
from fastchan.maps.database.layer_set import BestOf
from fastchan.maps.database.merging import Merged, lacking, merged
from fastchan.maps.database.network_map import Mapper, NetworkMap, Work, fit_map, update_map
from fastchan.maps.database.present_pass import PresentPass
from fastchan.maps.database.quantities import quantities_of, survey_of_quantity
from fastchan.maps.database.replay import Replay
from fastchan.maps.logs.filters import Filters, kept_rows
from fastchan.maps.logs.log import Log
from fastchan.maps.logs.quantities import DELIVERY, find_quantity, is_delivery, quantity_called
from fastchan.maps.logs.recent import Wanted
from fastchan.maps.logs.shapes import within_both
from fastchan.maps.model.layers import MIN_CELLS
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.model.scale import Scale
from fastchan.maps.model.side_information import warn_if_beyond_terrain, with_side_information
from fastchan.maps.sites.listing import match_sites
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.nearest import distinct
from fastchan.maps.survey.keys import MapKey, Network
from fastchan.maps.survey.records import heard_rows, measured_in, records_of
from fastchan.maps.survey.scans import Role
from fastchan.maps.survey.survey import Survey

_MOST_CHOICES = 256  # of layers, whose look-ups are kept ready


class ChannelDatabase:
    """Drive-test records, and the maps fitted to them. Make one with `build` or `load`.

    Attributes:
        recipe: The settings that the first build fixed.
        records: The table behind the maps, with x and y in metres.
        decisions: Why some rows serve and others do not, in sentences.
        maps: The served level of each network and floor, the default first.
        layers: Each transmitter's own `Layer` by `cell_id`, on the first of its floors.
        crs: The CRS of x and y; None for local metres.
        unit: That of the values, such as "dBm".
        already_held: How many records the last update or regridding passed over.

    Examples:
        >>> table = pd.DataFrame({"x": range(0, 500, 10), "y": 0.0, "value_db": -90.0})
        >>> maps.ChannelDatabase.build(maps.Log(table)).query([[205, 0], [205, 9000]]).value_db
        array([-90.,  nan], dtype=float32)
    """

    def __init__(self, recipe: Recipe, survey: Survey, maps: dict[MapKey, NetworkMap]) -> None:
        self.crs, self.unit, self.already_held = recipe.crs, recipe.unit, 0
        self._files: set[Path] = set()  # that this was loaded from or saved to
        self._is_derived = False  # by `of_quantity`, so that a log's own values are not its values
        self._adopt(recipe, survey, maps)

    def _adopt(self, recipe: Recipe, survey: Survey, maps: dict[MapKey, NetworkMap]) -> None:
        self.recipe, self._survey, self.records, self.decisions = recipe, survey, survey.records, list(survey.decisions)
        self.maps = {key: maps[key] for key in survey.ranked(recipe.network, recipe.floor)}
        self.layers: dict[str, Layer] = dict(
            sorted({name: layer for own in reversed(self.maps.values()) for name, layer in own.layers.items()}.items())
        )
        self._chooser = Chooser(self.records, self.maps)
        self._look_ups: dict[Any, tuple[MapKey, BestOf | None]] = {}
        self._replays: dict[MapKey, Replay] = {}
        self._present: dict[MapKey, PresentPass] = {}
        self._by_quantity: dict[str, ChannelDatabase] = {}
        self._quantities: dict[Network, str] | None = None

    @property
    def skipped(self) -> list[str]:
        """The transmitters that have too few samples for a layer."""
        return [name for name in self._chooser.network_of if name not in self.layers]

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
        sites: PathLike | None = None,
        terrain: PathLike | None = None,
        buildings: PathLike | None = None,
        device: str | None = None,
        mapper: Mapper = map,
    ) -> ChannelDatabase:
        """Map the served level of every network in a log. Transmitters' layers are fitted when first used.

        Args:
            log: From `read_log`.
            resolution: The side of a cell, in metres; chosen from the samples if None.
            origin: The (x, y) of one cell's centre, in metres; chosen if None.
            model: The layers' estimator off any route, "auto" or "mmse". "mmse" also applies on drives.
            refine: Whether to add `Auto`'s CNN, which needs torch.
            positions: Known transmitters' (x, y) or (x, y, height) in metres, by `cell_id`.
            sites: A file that lists the antennas.
            terrain: The ground's heights, as GeoTIFF, `.hgt` or a folder of tiles; it needs `sites`.
            buildings: A raster of heights, or a file of footprints; it needs `sites`.
            device: "cpu", "cuda" or "cuda:N". By default, where the input is.
            mapper: Fits the layers at once, elsewhere: `distributed.mapper(client)`.

        Returns:
            The database.

        Raises:
            ValueError: No row has service, the cells are too coarse or too many, or a file of sites matches nothing.
        """
        records = records_of(log, getattr(log, "crs", None), getattr(log, "unit", ""))
        if one_of("model", model, ("auto", "mmse")) == "mmse" and refine:
            raise ValueError("refine needs model='auto'")
        survey = Survey.of(records, log.crs).renumbered()
        if not ((records := survey.mapped)["role"] == Role.SERVING).any():
            raise ValueError(
                "no row of the log has a level: name another column with --value; or if it had no service, "
                "add it to a database, or to a log, that has some"
            )
        is_given, (resolution, chosen) = resolution is not None, choose_cells(records, resolution, "lat" in log.table)
        layer_resolution = None if is_given else coarser_layers(records, resolution)
        if sites is not None and layer_resolution:  # such layers go into the served maps, cell by cell
            resolution, layer_resolution = layer_resolution, None
        x, y = (number("origin", part) for part in (chosen if origin is None else origin))
        places = {name: tuple(np.ravel(place).astype(float).tolist()) for name, place in (positions or {}).items()}
        if strangers := places and set(places) - set(records["cell_id"].unique()):
            raise ValueError(f"positions names {sorted(strangers)}, which the log does not have")
        recipe = Recipe(
            resolution,
            (x, y),
            model,
            refine,
            places,
            scale=_scale_of(records),
            area=log.area,
            crs=log.crs,
            unit=log.unit,
            layer_resolution=layer_resolution,
            **survey.defaults(""),
        )
        return cls._fitted(
            survey, Work(with_side_information(recipe, records, log.crs, sites, terrain, buildings), device, mapper)
        )

    @classmethod
    def _fitted(cls, survey: Survey, work: Work) -> ChannelDatabase:
        refuse_delivery(work.recipe, "fitted anew")
        recipe, xy = work.recipe, survey.records[["x", "y"]].to_numpy()
        if inputs.longer_side(xy) < recipe.resolution / 2 and len(distinct(xy)) > len(
            distinct(recipe.cells_of(xy).astype(float))
        ):
            raise ValueError(
                f"no transmitter has samples in {MIN_CELLS} cells of {recipe.resolution:g} m: "
                "the log needs more positions, or the resolution must be finer"
            )
        return cls(recipe, survey, {key: fit_map(survey.records_of(key), work) for key in survey.sizes})

    def regridded(
        self,
        resolution: float,
        newer: Log | None = None,
        *,
        sites: PathLike | None = None,
        terrain: PathLike | None = None,
        buildings: PathLike | None = None,
        device: str | None = None,
        mapper: Mapper = map,
    ) -> ChannelDatabase:
        """A new database of the same records, on other cells.

        Args:
            resolution: The side of a cell, in metres.
            newer: A log to add.
            sites: A list of antennas to replace the database's own.
            terrain: The ground's heights, to replace its own.
            buildings: Heights or footprints to replace its own.
            device: "cpu", "cuda" or "cuda:N". By default, where the input is.
            mapper: Fits the layers at once, elsewhere: `distributed.mapper(client)`.
        """
        recipe = replace(self.recipe, resolution=positive("resolution", resolution), layer_resolution=None)
        survey, held, _ = (self._survey, 0, None) if newer is None else self._merged(newer)
        recipe = with_side_information(
            _reaching(recipe, survey.records), survey.records, self.crs, sites, terrain, buildings
        )
        warn_if_beyond_terrain(recipe, survey.records)
        database = self._fitted(survey, Work(recipe, device, mapper))
        database.already_held, database._files = held, set(self._files)
        return database

    def filtered(self, *, device: str | None = None, **filters: Unpack[Filters]) -> ChannelDatabase:
        """A new database on the same grid, fitted on `device`, of the records that pass the `filters` of
        `Log.filtered`.
        """
        kept, area = kept_rows(self._survey.mapped, self.crs, filters)
        records = self.records.loc[self._survey.mapped.index[kept]]
        if any(filters.get(name) is not None for name in ("band", "carrier", "ssid")):  # a scan's server may be gone
            survey = Survey.of(records, self.crs).renumbered()
        else:
            survey = replace(self._survey, records=records.reset_index(drop=True))
        if not survey.sizes:
            raise ValueError("only neighbours' rows pass the filters, and none that served")
        recipe, usual = replace(self.recipe, area=within_both(self.recipe.area, area)), next(iter(self.maps))
        if usual not in survey.sizes:
            recipe = replace(recipe, **survey.defaults(recipe.phone))
            if recipe.network != usual.network and filters.keys() <= {"since", "until", "within"}:
                warnings.warn(
                    f"no record of {usual.network} passes, so the default is {Network(*recipe.network)}", stacklevel=2
                )
        return self._fitted(survey, Work(recipe, device))

    def of_quantity(self, quantity: str, *, device: str | None = None) -> ChannelDatabase:
        """The database of another quantity, which is fitted when first asked for and not stored.

        Args:
            quantity: One of `measured`, such as "sinr"; or "delivery", the chance in % that a packet arrives.
            device: "cpu", "cuda" or "cuda:N". By default, where the input is.

        Raises:
            ValueError: No serving row measured it.
        """
        if (name := find_quantity(quantity, self.measured)) is None and is_delivery(quantity):
            if self.recipe.scale.name != DELIVERY and DELIVERY not in self._by_quantity:
                self._by_quantity[DELIVERY] = type(self)(*delivery_of(self.recipe, self._survey, self.maps))
            return self._by_quantity.get(DELIVERY, self)
        if name is None:
            raise ValueError(
                f"the database has no quantity {quantity!r}; there are: {', '.join(self.measured) or 'only levels'}"
            )
        if self._holds_as_level(name) and set(self.quantities.values()) == {name}:
            return self
        if (known := self._by_quantity.get(name)) is not None:
            return known
        if not (survey := survey_of_quantity(self._survey, name)).sizes:
            raise ValueError(f"no serving row measured {name}")
        recipe = replace(
            self.recipe, scale=_scale_of(survey.records), unit=quantity_called(name).unit, positions={}, refine=False
        )
        self._by_quantity[name] = self._fitted(survey, Work(recipe, device))
        self._by_quantity[name]._is_derived = True
        return self._by_quantity[name]

    def _holds_as_level(self, name: str) -> bool:
        """Whether the database's own maps hold all that there is of a quantity."""
        return name not in measured_in(self.records)

    @property
    def measured(self) -> list[str]:
        """Every quantity that the records hold, the levels first."""
        return list(dict.fromkeys([*self.quantities.values(), *measured_in(self.records)]))

    @property
    def unmatched_sites(self) -> list[str]:
        """The ids in the list of sites that are no transmitter's here."""
        matched = set(match_sites(self.recipe.sites, heard_rows(self.records)).values()) if self.recipe.sites else set()
        return [name for place, (name, _) in enumerate(self.recipe.sites) if place not in matched]

    def _merged(self, newer: Log, *ageing: Any) -> Merged:
        return merged(self._survey, records_of(newer, self.crs, self.unit), self.crs, self._chooser.network_of, *ageing)

    def update(
        self,
        newer: Log,
        *,
        half_life_days: float | None = None,
        old_weight: float = 1.0,
        device: str | None = None,
        mapper: Mapper = map,
    ) -> ChannelDatabase:
        """Add a log's records in place, and refit the maps that they touch. On an error nothing changes.

        Args:
            newer: From `read_log`. Records that are already here are passed over.
            half_life_days: The age, before the newest record, at which a record's weight has halved.
            old_weight: A factor from 0 to 1 on the weight of all records that are already here.
            device: "cpu", "cuda" or "cuda:N". By default, where the input is.
            mapper: Fits the layers at once, elsewhere: `distributed.mapper(client)`.

        Returns:
            This database.

        Raises:
            ValueError: The log has another unit or quantity, or `half_life_days` is given and records lack times.
        """
        half_life = None if half_life_days is None else positive("half_life_days", half_life_days)
        survey, held, changed = self._merged(newer, half_life, number("old_weight", old_weight, 0, 1))
        work, maps = Work(_reaching(self.recipe, survey.records), device, mapper), {}
        warn_if_beyond_terrain(work.recipe, survey.records)
        is_alike = work.recipe is self.recipe and self.maps.keys() <= survey.sizes.keys()
        rows = survey.mapped[survey.mapped.index.isin(changed)] if changed is not None and is_alike else None
        for key in survey.sizes:
            if rows is not None and key in self.maps:
                maps[key] = update_map(self.maps[key], survey.records_of(key), rows, work)
            else:
                maps[key] = fit_map(survey.records_of(key), work)
        self._adopt(work.recipe, survey, maps)
        self.already_held = held
        return self

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write one netCDF file, with every layer. A failure leaves any older file whole.

        Args:
            path: The file.
            overwrite: Whether to replace it even if another writer has added records since this was loaded or saved.

        Raises:
            ValueError: Another writer's records would be lost.
        """
        with locked(path):
            if (target := Path(path).resolve()) in self._files and not overwrite and (lost := self._lacks(path)[0]):
                raise ValueError(
                    f"{path} has gained {lost:,} records from another writer, which saving would lose: "
                    "load it again and repeat the update, or pass overwrite=True"
                )
            file.write(path, file.Contents(self.recipe, self._survey, self.maps))
        self._files.add(target)

    def _lacks(self, path: PathLike) -> tuple[int, list[str]]:
        if not Path(path).exists():
            return 0, []
        recipe, records = file.read_records(path)
        others = [name for name in measured_in(records) if name not in self.measured]
        others += ["sites"] * bool(recipe.sites and not self.recipe.sites)
        others += [name for name in recipe.heights if name not in self.recipe.heights]
        return lacking(records, self.records), others

    def lacks(self, path: PathLike) -> list[str]:
        """What the database at `path`, if there is one, holds and this one does not: records, quantities and sites."""
        lost, others = self._lacks(path)
        return [f"{lost:,} records"] if lost else others

    @classmethod
    def load(cls, path: PathLike) -> ChannelDatabase:
        """Open the file at `path`, of any released format.

        Raises:
            ValueError: It is damaged, is no database, or is from a newer fastchan.
        """
        database = cls(*file.read(path))
        database._files.add(Path(path).resolve())
        return database

    @property
    def quantities(self) -> dict[Network, str]:
        """What each network's levels measure, such as "RSRP", where its logs said."""
        if self._quantities is None:
            self._quantities = quantities_of(self.records)
        return dict(self._quantities)

    @property
    def networks(self) -> dict[Network, int]:
        """The serving records of each technology and operator: the default first, then by size."""
        return {key.network: self._survey.network_sizes[key.network] for key in self.maps}

    def network_of(self, cell_id: str) -> Network:
        """The technology and operator of the transmitter with this `cell_id`."""
        return self._chooser.network_of[cell_id]

    def choose(
        self, cell_ids: CellIds = None, technology: str | None = None, operator: str | None = None, floor: Floor = None
    ) -> tuple[MapKey, list[str]]:
        """The key in `maps` and the layers that `query` takes for `cell_ids`, `technology`, `operator`, `floor`."""
        return self._chooser.choose(cell_ids, technology, operator, floor)

    def select(
        self, cell_ids: CellIds = None, technology: str | None = None, operator: str | None = None, floor: Floor = None
    ) -> list[str]:
        """The full ids of the layers that `query` takes for its `cell_ids`, `technology`, `operator` and `floor`."""
        return self.choose(cell_ids, technology, operator, floor)[1]

    def query(
        self,
        xy: ArrayLike | None = None,
        cell_ids: CellIds = None,
        *,
        lat: ArrayLike | None = None,
        lon: ArrayLike | None = None,
        technology: str | None = None,
        operator: str | None = None,
        floor: Floor = None,
        quantity: str | None = None,
        phone: str | None = None,
        recent: Log | pd.DataFrame | None = None,
    ) -> Answer:
        """Look up the level that a receiver is served, its spread and the likeliest server.

        Args:
            xy: Positions [n, 2] in the database's metres, or one [2].
            cell_ids: Use the best of these transmitters' own layers, rather than the served level. An id may lack its
                leading technology and operator.
            lat: Latitudes [n] in degrees, with `lon` in place of `xy`.
            lon: Longitudes [n] in degrees.
            technology: Another network than the default, such as "LTE".
            operator: Another operator, by name or by MCC and MNC.
            floor: Another floor, or a height in metres.
            quantity: Another quantity than the level, such as "sinr", in its own unit.
            phone: Whose reading to give, where the logs name phones; by default the one with most rows at the first
                build, or that of `recent`.
            recent: The present pass so far, as a log or a table with a log's columns. The answer is then what this
                pass will get. The first such call learns from the database's own passes how far theirs carried.

        Returns:
            `value_db`, `std_db` and `cell_id`, each [n]. The value is -inf without service and NaN where nothing is
            known. `interval(0.9)` gives the ends between which 90% of new measurements lie.

        Raises:
            ValueError: A position is not finite or looks like degrees, a choice matches nothing, or `recent` lacks
                positions or the quantity.
        """
        if quantity is not None and (other := self.of_quantity(quantity)) is not self:
            choice: dict[str, Any] = {"technology": technology, "operator": operator, "floor": floor, "phone": phone}
            return other.query(xy, cell_ids, lat=lat, lon=lon, recent=recent, **choice)
        ids = cell_ids if cell_ids is None or isinstance(cell_ids, str) else tuple(cell_ids)
        key, layers = self._look_up(ids, technology, operator, floor)
        chosen = self.maps[key]
        if phone is not None:
            if name := self.recipe.scale.name:
                raise ValueError(f"phones have offsets only in levels, not in {name}")
            phone = chosen.model.phones.named(phone)
        if recent is None:
            answer = chosen.served.query(xy, lat=lat, lon=lon, layers=layers)
        elif layers is None:
            answer, phone = self._present_pass(key).query(recent, xy, lat, lon, phone)
        else:
            raise ValueError("recent bears on the served level, and not on transmitters' layers: leave out cell_ids")
        if phone is not None:
            answer.value_db[:] += chosen.model.phones.of(phone, answer.cell_id)
        return answer

    def _replay(self, key: MapKey) -> Replay:
        refuse_delivery(self.recipe, "followed along a pass")
        if key not in self._replays:
            self._replays[key] = Replay(self.maps[key], self._survey.records_of(key))
        return self._replays[key]

    def _present_pass(self, key: MapKey) -> PresentPass:
        if key not in self._present:
            wanted = Wanted(self.crs, self.unit, self.quantities.get(key.network, ""), key.network[0], self._is_derived)
            is_own = partial(self._chooser.is_of_map, key)
            self._present[key] = PresentPass(self.maps[key], self._replay(key), wanted, is_own)
        return self._present[key]

    def _look_up(self, *choice: Any) -> tuple[MapKey, BestOf | None]:
        """The map that `choose` gives, and the layers to read in place of its served level."""
        if (found := self._look_ups.get(choice)) is None:
            key, names = self.choose(*choice)
            if len(self._look_ups) >= _MOST_CHOICES:
                self._look_ups.clear()
            found = self._look_ups[choice] = key, None if choice[0] is None else self.maps[key].best_of(names)
        return found


def _reaching(recipe: Recipe, records: pd.DataFrame) -> Recipe:
    """Without its clipping area, once records lie outside it."""
    return (
        recipe
        if recipe.area is None or np.all(recipe.inside(records[["x", "y"]].to_numpy()))
        else replace(recipe, area=None)
    )


def _scale_of(records: pd.DataFrame) -> Scale:
    serving = records.loc[records["role"] == Role.SERVING, ["quantity", "value_db"]]
    return Scale.suiting(
        names[0] if len(names := serving["quantity"].unique()) == 1 else "", serving["value_db"].to_numpy()
    )
