"""The served level over a whole area, or the best of some transmitters' layers, as arrays."""

from __future__ import annotations

import json
import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from fastchan._arrays import Vector, group_means
from fastchan._checks import number
from fastchan.maps.analysis.areas import Area, find_areas
from fastchan.maps.analysis.sheet import Band, Sheet, Window
from fastchan.maps.database.choosing import CellIds, Floor
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.database.layer import MAX_ARRAY_CELLS
from fastchan.maps.database.tiles import Planes
from fastchan.maps.logs.cells import MAC_ADDRESS
from fastchan.maps.logs.quantities import Quantity, unit_of_differences
from fastchan.maps.logs.technologies import SHORT_RANGE, defaults_of
from fastchan.maps.logs.times import dated
from fastchan.maps.model.model import NetworkModel
from fastchan.maps.model.scale import Scale
from fastchan.maps.sites.listing import match_sites
from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.nearest import distinct
from fastchan.maps.spatial.sites import Site
from fastchan.maps.spatial.squares import square_numbers
from fastchan.maps.survey.keys import MapKey
from fastchan.maps.survey.networks import has_fallbacks
from fastchan.maps.survey.records import heard_rows, voting_rows

if TYPE_CHECKING:
    from fastchan.maps.analysis.classes import Classes


def _defaults(key: MapKey, name: str, unit: str, rows: pd.DataFrame) -> Quantity:
    """Transmitters that have MAC addresses are taken for Wi-Fi, unless their technology is known."""
    is_wifi = not key.network.technology and rows["cell_id"][:100].str.fullmatch(MAC_ADDRESS).any()
    usual = defaults_of("WiFi" if is_wifi else key.network.technology, name, unit)
    return usual if usual.unit == unit else Quantity(name, unit)


def warn_of_lost_sign(limit: float, unit: str, values: Vector) -> None:
    if unit == "dBm" and limit > 0 > np.nanmax(values, initial=-np.inf):
        warnings.warn(f"every level is negative, and the limit is {limit:g} dBm: is {-limit:g} meant?", stacklevel=2)


@dataclass(frozen=True, eq=False)
class Coverage(Sheet):
    """A map over its whole area, as arrays [y, x] and as the input of the writers. Make one with `Coverage.of`.

    The arrays are made on first use, and coarsened past 2²⁵ cells. The outputs and the report always have every cell.

    Attributes:
        grid: The cells of the arrays.
        value_db: The value to expect, in `unit`; NaN where nothing is known, and -inf where there is no service.
        std_db: The standard deviation of a new measurement.
        best: The server's place in `cell_ids`; -1 where there is none.
        probability: That a new pass has service and measures better than the threshold.
        cell_ids: The servers.
        threshold_db: The value that counts as covered, in `unit`.
        unit: That of the values, such as "dBm".
    """

    cell_ids: list[str]
    is_served: bool  # or else the best of `cell_ids`' own layers
    rows: pd.DataFrame  # the current records behind it, with their levels as logged
    model: NetworkModel
    sites: dict[str, Site]  # of those of `cell_ids` that have one
    quantity: str | None  # as it was asked for; None for the database's own
    is_median: bool = False  # whether the threshold is only the records' median

    @classmethod
    def of(
        cls,
        database: ChannelDatabase,
        threshold_db: float | None = None,
        cell_ids: CellIds = None,
        technology: str | None = None,
        operator: str | None = None,
        floor: Floor = None,
        quantity: str | None = None,
    ) -> Coverage:
        """What `database.query` gives for the same choices, in every cell.

        Args:
            database: The database to draw.
            threshold_db: The value that counts as covered, in the map's unit. By default a usual one for the
                technology and quantity, and else the records' median.
            cell_ids: Use the best of these transmitters' own layers, rather than the served level. An id may lack its
                leading technology and operator.
            technology: Another network than the default, such as "LTE".
            operator: Another operator, by name or by MCC and MNC.
            floor: Another floor, or a height in metres.
            quantity: Another quantity than the level, such as "sinr", in its own unit.

        Raises:
            ValueError: A choice matches nothing.
        """
        database = database if quantity is None else database.of_quantity(quantity)
        key, names = database.choose(cell_ids, technology, operator, floor)
        if cell_ids is not None and not names:
            raise ValueError("none of the chosen transmitters has enough samples to be mapped in this network")
        return replace(cls._of_map(database, key, threshold_db, None if cell_ids is None else names), quantity=quantity)

    @classmethod
    def _of_map(
        cls, database: ChannelDatabase, key: MapKey, threshold_db: float | None, layers: list[str] | None = None
    ) -> Coverage:
        fitted, recipe = database.maps[key], database.recipe
        records = fitted.current(database._survey.records_of(key))
        if layers is None:
            tiles, names, rows = fitted.served.tiles, fitted.served.servers, voting_rows(records)
        else:
            tiles, names, rows = fitted.tiles_of(layers), layers, heard_rows(records[records["cell_id"].isin(layers)])
        name = database.quantities.get(key.network, "")
        threshold_db = _defaults(key, name, database.unit, rows).threshold if threshold_db is None else threshold_db
        is_median = threshold_db is None
        if threshold_db is None:
            median = rows["value_db"][rows["value_db"] > -np.inf].median()
            threshold_db = float(f"{median:.2g}") if recipe.scale.name else round(np.nan_to_num(median))
        matched = match_sites(recipe.sites, heard_rows(rows)) if recipe.sites else {}
        sites = {own: recipe.sites[place][1] for own, place in matched.items()}
        about = database.crs, database.unit, name, number("threshold", threshold_db)
        warn_of_lost_sign(threshold_db, database.unit, rows["value_db"].to_numpy())
        return cls(tiles, key, *about, names, layers is None, rows, fitted.model, sites, None, is_median)

    @property
    def falls_back(self) -> bool:
        """Whether some of its holes are where the phone used 2G or 3G instead."""
        return has_fallbacks(self.rows, self.key.network.technology)

    @property
    def guess(self) -> str:
        """That the threshold means little, if it does."""
        name = self.name or "the level"
        return f"{name} has no usual threshold, so the log's median stands in: give your own" * self.is_median

    @property
    def blind_spot(self) -> str:
        """That the rows cannot show a lack of service, where a log only has a row when something is heard."""
        is_blind = self.key.network.technology in SHORT_RANGE and (self.rows["value_db"] > -np.inf).all()
        return "the log holds only what was heard, so it cannot show where nothing was" * bool(is_blind)

    @cached_property
    def route(self) -> NDArray[np.float64]:
        """[n, 2]: the centres of the cells that hold records."""
        recipe = self.tiles.recipe
        return distinct(recipe.centers(recipe.cells_of(self.rows[["x", "y"]].to_numpy())))

    def measured(self, most: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Positions and the mean that was logged around each, or -inf where most rows had no service.

        They are a cell apart, or further if there would be more than `most`.
        """
        xy, values = self.rows[["x", "y"]].to_numpy(), self.rows["value_db"].to_numpy()
        side_m = self.tiles.recipe.resolution
        while (squares := square_numbers(xy, side_m)).max() >= most:
            side_m *= max(1.3, (squares.max() / most) ** 0.5)
        served = values > -np.inf
        means, _ = group_means(squares, (*xy.T, served, np.where(served, values, 0)))
        share, total = means.T[2:]
        return means[:, :2], np.where(share >= 0.5, total / share.clip(0.5), -np.inf)

    @property
    def phone(self) -> str:
        """The one that the levels stand for; "" if the logs name none."""
        return self.model.phones.reference

    @property
    def dates(self) -> str:
        """When the records were taken; "" if the logs have no times."""
        times = dated(self.rows["time"]).dropna()
        return (
            " to ".join(dict.fromkeys(f"{time:%Y-%m-%d}" for time in (times.min(), times.max()))) if len(times) else ""
        )

    @property
    def step_m(self) -> float:
        """The usual distance between the samples of a pass."""
        return self.model.regions[0].step_m

    @cached_property
    def holes(self) -> list[Area]:
        """The patches without service or not past the threshold: first those that hold samples, and then by size."""
        return find_areas(self, self._margins_of, self.rows[["x", "y"]].to_numpy())

    @cached_property
    def server_ranks(self) -> NDArray[np.intp]:
        """For each of `cell_ids`, its place by the area that it serves, from 0."""
        servers = self.tiles.flat[:, 2]
        return np.argsort(
            np.argsort(-np.bincount(servers[servers >= 0].astype(int), minlength=len(self.cell_ids)), kind="stable")
        )

    @property
    def _usual(self) -> Quantity:
        return _defaults(self.key, self.name, self.unit, self.rows)

    @cached_property
    def classes(self) -> Classes:
        from fastchan.maps.analysis.classes import value_classes

        return value_classes(self._usual.classes, self.unit, self.rows["value_db"].to_numpy(), self.better)

    @cached_property
    def spread_classes(self) -> Classes:
        from fastchan.maps.analysis.classes import spread_classes

        return spread_classes(self.unit, self._values_of(self.tiles.flat[:: len(self.tiles.flat) // 100_000 | 1])[1])

    def _bands(self, planes: Planes) -> list[Band]:
        (value, std), server = self._values_of(planes), planes[..., 2]
        return [
            Band("value_db", self.unit, value),
            Band("std_db", unit_of_differences(self.unit), std),
            Band("best_server", "", np.where(server >= 0, server, np.nan)),
            Band("probability_above_threshold", "", self.probability_of(planes)),
        ]

    @property
    def tags(self) -> dict[str, Any]:
        return super().tags | {"cell_ids": json.dumps(self.cell_ids)}

    @cached_property
    def _whole(self) -> Window:
        (low, high), recipe = self.tiles.box, self.tiles.recipe
        step = math.ceil(math.sqrt(np.prod(high - low + 1.0) / MAX_ARRAY_CELLS))
        if step > 1:
            warnings.warn(
                f"the map spans too much for {recipe.resolution:g} m cells in one array, so it has "
                f"{step * recipe.resolution:g} m: query it, or write a GeoTIFF, for full detail",
                stacklevel=4,
            )
        return Window(recipe.grid(low, high, step), self.tiles.dense(low, high, step))

    @property
    def grid(self) -> Grid:
        return self._whole.grid

    @property
    def value_db(self) -> NDArray[np.float32]:
        return self._values_of(self._whole.planes)[0]

    @property
    def std_db(self) -> NDArray[np.float32]:
        return self._values_of(self._whole.planes)[1]

    @property
    def best(self) -> NDArray[np.int32]:
        return np.nan_to_num(self._whole.planes[..., 2], nan=-1).astype(np.int32)

    @property
    def sampled(self) -> NDArray[np.bool_]:
        return self.sampled_on(self.grid)

    @property
    def probability(self) -> NDArray[np.float32]:
        """That a new pass has service, and measures better than the threshold."""
        return self.probability_of(self._whole.planes)

    def sampled_on(self, grid: Grid) -> NDArray[np.bool_]:
        sampled, cells = np.zeros(grid.size, bool), grid.locate(self.route)
        sampled[cells[cells >= 0]] = True
        return sampled.reshape(grid.shape)

    @property
    def scale(self) -> Scale:
        """That of `tiles`."""
        return self.tiles.recipe.scale

    def _values_of(self, planes: Planes) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The value to expect and its standard deviation, in `unit`."""
        return self.scale.moments(planes[..., 0], planes[..., 1])

    def _margins_of(self, planes: Planes) -> Any:
        """How much better than the threshold each cell is, on the maps' scale."""
        return planes[..., 0] - np.float32(self.scale.forward(self.threshold_db))

    def probability_of(self, planes: Planes) -> Any:
        return planes[..., 3] * special.ndtr(self._margins_of(planes) / np.fmax(planes[..., 1], np.float32(1e-9)))
