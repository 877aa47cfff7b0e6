"""Which cells share a mast, and what the log holds about each mast."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import spatial

from fastchan._arrays import Mask, Rows, Vector, group_means
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.logs.groups import rows_by_group
from fastchan.maps.logs.technologies import CELLULAR, SHORT_RANGE
from fastchan.maps.logs.transmitters import is_unnamed, node_of
from fastchan.maps.sites.reuse import GAP, Antenna, spread_m, transmitters_of, usual_antenna
from fastchan.maps.spatial.sites import Site
from fastchan.maps.spatial.squares import square_keys
from fastchan.maps.survey.keys import MapKey
from fastchan.maps.survey.records import heard_rows

Key = tuple[str, Hashable]  # a mast's name, and what tells it from others of that name

_MOST_SQUARE_M = 20.0
_NODE_GAP = 12.0  # times its reach; PCIs are often reused, but a node seldom has radios far apart


class Ground:
    """One map's samples: each cell's mean (x, y, level) in each square of the survey."""

    def __init__(self, database: ChannelDatabase, key: MapKey) -> None:
        fitted = database.maps[key]
        rows = fitted.model.phones.levelled(heard_rows(fitted.current(database._survey.records_of(key))))
        self.key, self.side_m = key, min(2 * fitted.model.regions[0].side_m, _MOST_SQUARE_M)
        self.quantity = database.quantities.get(key.network, "")
        self.technology = key.network.technology or "LTE" * (self.quantity == "RSRP")
        cells, names = pd.factorize(rows["cell_id"], sort=True)
        values = rows[["x", "y", "value_db"]].to_numpy()
        squares = pd.factorize(square_keys(values[:, :2], self.side_m), sort=True)[0]
        groups, keys = pd.factorize(cells * len(rows) + squares, sort=True)
        self.samples = group_means(groups, values.T, rows["weight"].to_numpy())[0].round(6)
        cells, self.squares = np.divmod(keys, len(rows))
        self.rows_of: dict[str, Rows] = dict(zip(names, rows_by_group(cells), strict=True))
        self.carriers = set(rows["carrier"].unique())
        self.unit, self.is_short_range = database.unit, self.technology in SHORT_RANGE

    @cached_property
    def antenna(self) -> Antenna:
        return usual_antenna(self.technology, self.quantity, self.unit, self.samples, self.side_m)

    @cached_property
    def floors(self) -> Vector:
        """[square, 3]: its place, and the weakest level logged there. A cell that was not logged was below that."""
        places = group_means(self.squares, self.samples[:, :2].T)[0]
        return np.column_stack([places, pd.Series(self.samples[:, 2]).groupby(self.squares).min()])

    @cached_property
    def tree(self) -> spatial.KDTree:
        return spatial.KDTree(self.floors[:, :2])

    def node_of(self, cell_id: str) -> str | None:
        """The eNB or gNB that an id shows, as "5001-11" and LTE's whole id do. A carrier and a PCI look alike."""
        node = node_of(cell_id) if self.technology in ("LTE", "NR") else None
        return node if node and node.replace("-", "").isdecimal() and node not in self.carriers else None


class Cell(NamedTuple):
    cell_id: str
    ground: Ground
    rows: Rows  # of the ground's samples
    elsewhere: Rows  # those that another transmitter with this id gave

    @property
    def samples(self) -> Vector:
        return self.ground.samples[self.rows]


@dataclass(frozen=True, eq=False)
class Mast:
    name: str
    members: list[Cell]

    @property
    def cell_ids(self) -> list[str]:
        return [own.cell_id for own in self.members]

    @property
    def antenna(self) -> Antenna:
        return self.members[0].ground.antenna

    @cached_property
    def heard(self) -> Vector:
        """[n, 3]: x, y and level."""
        return np.vstack([own.samples for own in self.members])

    @cached_property
    def cells(self) -> Rows:
        """Which member each of `heard` is from."""
        return np.repeat(np.arange(len(self.members)), [len(own.rows) for own in self.members])

    @cached_property
    def centroid(self) -> Vector:
        """Weighted by amplitude, since power would follow one lucky sample."""
        levels = self.heard[:, 2]
        return np.average(self.heard[:, :2], axis=0, weights=10 ** ((levels - levels.max()) / 20))

    @property
    def spread_m(self) -> float:
        return spread_m(self.heard)

    @property
    def range_m(self) -> float:
        return self.antenna.range_m(float(np.quantile(self.heard[:, 2], 0.95)))

    def surroundings(self, radius_m: float) -> tuple[Vector, Rows, Mask]:
        """The `floors` nearby, once for each member; that member; and whether it was logged there."""
        nearby = {
            ground: np.array(ground.tree.query_ball_point(self.centroid, radius_m, return_sorted=True), np.intp)
            for ground in {own.ground for own in self.members}
        }
        floors, is_heard = [], []
        for cell_id, ground, *_ in self.members:
            floors.append(ground.floors[nearby[ground]])
            is_heard.append(np.isin(nearby[ground], ground.squares[ground.rows_of[cell_id]]))
        return np.vstack(floors), np.repeat(np.arange(len(floors)), list(map(len, floors))), np.concatenate(is_heard)


def _separated(mast: Mast) -> Iterator[Mast]:
    """Each cell goes to the transmitter that gave most of its samples."""
    if mast.members[0].ground.is_short_range:  # such ids are unique
        yield mast
        return
    gap = _NODE_GAP if any(own.ground.node_of(own.cell_id) for own in mast.members) else GAP
    numbers, groups = transmitters_of(mast.heard, mast.antenna, gap), defaultdict(list)
    for index, cell in enumerate(mast.members):
        own = numbers[mast.cells == index]
        is_main = own == (main := np.bincount(own).argmax())
        groups[main].append(cell._replace(rows=cell.rows[is_main], elsewhere=cell.rows[~is_main]))
    yield from (Mast(mast.name, members) for members in groups.values())


def cells_of(database: ChannelDatabase) -> dict[str, Cell]:
    """By id, each on the floor where it is strongest. Rows without an id count only for a lone beacon."""
    cells: dict[str, Cell] = {}
    for ground in (Ground(database, key) for key in database.maps):
        is_lone = len(ground.rows_of) == len(database.networks) == 1 and ground.technology not in CELLULAR
        for name, rows in ground.rows_of.items():
            cell = Cell(name, ground, rows, rows[:0])
            is_best = name not in cells or cell.samples[:, 2].max() > cells[name].samples[:, 2].max()
            if is_best and (is_lone or not is_unnamed(name)):
                cells[name] = cell
    return dict(sorted(cells.items()))


def masts_of(cells: Mapping[str, Cell], listed: Mapping[str, Site]) -> list[Mast]:
    """By the list's masts, and else by the nodes in the ids. Their names differ."""
    groups: dict[Key, list[Cell]] = defaultdict(list)
    places: dict[str, dict[tuple[float, float], Key]] = defaultdict(dict)
    key_of_node: dict[Key, Key] = {}
    for name in sorted(cells, key=lambda own: own not in listed):
        cell = cells[name]
        node = cell.ground.node_of(name) or name, cell.ground.key.network.operator
        if site := listed.get(name):
            # A list's "site" may be a whole building, with antennas all over it.
            known, most_m = places[site.mast], cell.ground.antenna.height_m
            near = (own for place, own in known.items() if math.dist(place, site[:2]) <= most_m)
            key = next(near, None) or known.setdefault(
                site[:2], (node[0] if site.mast.startswith("#") else site.mast, site[:2])
            )
            key_of_node.setdefault(node, key)
        else:
            key = key_of_node.get(node, node)
        groups[key].append(cell)
    masts = [own for (name, _), members in groups.items() for own in _separated(Mast(name, members))]
    names = pd.Series([own.name for own in masts], dtype=str)
    names = names.mask(
        names.duplicated(keep=False), names + " (" + (names.groupby(names).cumcount() + 1).astype(str) + ")"
    )
    return [Mast(name, own.members) for name, own in zip(names, masts, strict=True)]
