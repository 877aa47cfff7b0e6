"""One network's rows, sorted into squares and weighted by the way travelled, so that a stop counts for little."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, spatial

from fastchan._arrays import Mask, Rows, Vector, group_means
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.analysis.diagnosis.estimates import Estimate, means_by
from fastchan.maps.logs.cells import MAC_ADDRESS
from fastchan.maps.logs.groups import group_numbers
from fastchan.maps.logs.quantities import Quantity
from fastchan.maps.logs.technologies import SHORT_RANGE, defaults_of
from fastchan.maps.logs.transmitters import is_unnamed
from fastchan.maps.model.samples import survey_size
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.spatial.squares import square_numbers
from fastchan.maps.survey.records import MEASURED

_SIDE_M, _LEAST_SQUARES_ACROSS = 40.0, 40  # a few seconds of driving; a building gets smaller squares
_NEAR_SIDES = 1.7  # a square and the next on each side
LINK_SIDES = 2.5  # one square may be missing from a patch
RIVAL_DB = 6.0  # a neighbour this close to the server contends with it
# Where no SINR is logged. Three equal neighbours give -5 dB, and at a usual load a SINR of 0 dB.
LEAD = Quantity("lead over the neighbours", "dB", threshold=-5.0)


def links_of(xy: Vector, distance_m: float, labels: Rows | None = None) -> Any:
    """The distances between positions that are so near and have one label, as a sparse triangle."""
    points = xy if labels is None else np.column_stack([xy, 2 * distance_m * labels])
    # SciPy's spanning tree takes no wider indices in its older releases.
    one, other = spatial.KDTree(points).query_pairs(distance_m, output_type="ndarray").T.astype(np.int32)
    return sparse.csr_array((np.hypot(*(xy[one] - xy[other]).T) + 1e-9, (one, other)), (len(xy), len(xy)))


@dataclass(frozen=True, eq=False)
class Ground:
    """Arrays have an entry for each of the coverage's rows, unless they say otherwise."""

    coverage: Coverage
    neighbors: pd.DataFrame  # the records of cells that were heard and did not serve
    sinr_threshold_db: float | None

    @cached_property
    def xy(self) -> Vector:
        return self.coverage.rows[["x", "y"]].to_numpy()

    @cached_property
    def level(self) -> Vector:
        """As the map's phone reads it; -inf without service."""
        return self.coverage.model.phones.levelled(self.coverage.rows)["value_db"].to_numpy()

    @cached_property
    def names(self) -> pd.Index:
        """The cells that `servers` numbers."""
        heard = {*self.coverage.rows["cell_id"].unique(), *self.neighbors["cell_id"].unique()}
        return pd.Index(sorted(name for name in heard if not is_unnamed(name)), dtype=str)

    def _numbers(self, rows: pd.DataFrame) -> Rows:
        numbers, names = pd.factorize(rows["cell_id"])
        return self.names.get_indexer(names)[numbers]

    @cached_property
    def servers(self) -> Rows:
        """-1 without a name, or without service."""
        return np.where(self.level > -np.inf, self._numbers(self.coverage.rows), -1)

    @cached_property
    def is_cellular(self) -> bool:
        """Access points and gateways are meant to overlap, and one radio may have several names."""
        is_address = self.names[:100].str.fullmatch(MAC_ADDRESS).any()
        return self.coverage.key.network.technology not in SHORT_RANGE and not is_address

    @cached_property
    def carriers(self) -> Rows:
        """A number for each cell's, by the list of sites or else the log; -1 if neither says."""
        found = np.full(len(self.names), "", object)
        for rows in self.neighbors, self.coverage.rows:
            known = rows[["cell_id", "carrier"]][rows["carrier"] != ""].drop_duplicates("cell_id")
            numbers = self._numbers(known)
            found[numbers[numbers >= 0]] = known["carrier"].to_numpy()[numbers >= 0]
        listed = [getattr(self.coverage.sites.get(name), "frequency_mhz", None) for name in self.names]
        return pd.factorize(pd.Series([own or mhz for own, mhz in zip(found, listed, strict=True)], dtype=object))[0]

    @cached_property
    def passes(self) -> Rows:
        """Off any route, each phone's rows are one."""
        own = self.coverage.rows["pass"].to_numpy()
        return pd.factorize(np.where(own >= 0, own, -1 - group_numbers(self.coverage.rows, ["device"])))[0]

    @cached_property
    def side_m(self) -> float:
        apart, diagonal = survey_size(self.xy)
        least_m = max(self.coverage.tiles.recipe.resolution, apart, self.coverage.step_m)
        return max(least_m, min(_SIDE_M, diagonal / _LEAST_SQUARES_ACROSS))

    @cached_property
    def squares(self) -> Rows:
        return square_numbers(self.xy, self.side_m)

    @cached_property
    def centers(self) -> Vector:
        """[square, 2]: the middle of its rows."""
        return group_means(self.squares, self.xy.T)[0]

    @cached_property
    def weights(self) -> Vector:
        """The metres that a row stands for, less with age. Off any route, a phone's rows in a square share its side."""
        rows, visits = self.coverage.rows, pd.factorize(self.squares * (self.passes.max() + 1) + self.passes)[0]
        spread = self.side_m / np.bincount(visits)[visits]
        metres = np.where(rows["pass"] >= 0, rows["metres"].to_numpy(float).clip(1e-3 * spread), spread)
        return metres * rows["weight"].to_numpy()

    @cached_property
    def lengths_m(self) -> Vector:
        """[square]: its part of the shortest tree through them all, however often or sparsely it was logged."""
        tree = sparse.csgraph.minimum_spanning_tree(links_of(self.centers, LINK_SIDES * self.side_m))
        tree = sparse.csr_array(tree + tree.T)  # older releases of SciPy give a matrix, whose sums have two axes
        return (tree.sum(axis=1) + self.side_m * (2 - tree.sign().sum(axis=1)).clip(0)) / 2

    def by_square(self, values: Vector | Mask) -> Vector:
        return means_by(self.squares, np.asarray(values, float), self.weights, len(self.centers))

    @cached_property
    def near(self) -> Any:
        """[square, square]: 1 for itself and those beside it."""
        links = links_of(self.centers, _NEAR_SIDES * self.side_m).sign()
        return links + links.T + sparse.eye_array(len(self.centers))

    def smoothed(self, values: Vector) -> Vector:
        """[square]: the mean around it; NaN where it has no value of its own."""
        weights = np.bincount(self.squares, self.weights * np.isfinite(values))
        own = self.by_square(values)
        return self.near @ (weights * np.nan_to_num(own)) / np.where(weights > 0, self.near @ weights, np.nan)

    def patches(self, squares: Rows, labels: Rows, sides: float = LINK_SIDES) -> Rows:
        """A number for each item, which is the same for those of one label whose squares hang together."""
        nodes, keys = pd.factorize(labels * len(self.centers) + squares)
        labels, squares = np.divmod(keys, len(self.centers))
        links = links_of(self.centers[squares], sides * self.side_m, labels)
        return sparse.csgraph.connected_components(links, directed=False)[1].astype(np.intp)[nodes]

    def estimate(self, groups: Rows, values: Vector | Mask, count: int, prior_std: float) -> Estimate:
        return Estimate.of(groups, self.passes, np.asarray(values, float), self.weights, count, prior_std)

    @cached_property
    def heard(self) -> pd.DataFrame:
        """The neighbours on their server's carrier: the `row` that served, the `cell`, and its `excess_db` over it."""
        rows, cells = np.empty((2, 0), np.intp)
        excess_db = np.empty(0)
        if self.is_cellular and len(self.neighbors) and (self.carriers >= 0).any():
            neighbors = self.coverage.model.phones.levelled(self.neighbors)
            # The server of the same moment; a scanner, or a log without times, has none but the nearest.
            keys = pd.concat([own[["x", "y", "time", "device"]] for own in (self.coverage.rows, neighbors)])
            moments, xy = group_numbers(keys, list(keys)), neighbors[["x", "y"]].to_numpy()
            served = np.full(len(moments), -1)
            served[moments[: len(self.xy)]] = np.arange(len(self.xy))
            if (alone := (rows := served[moments[len(self.xy) :]]) < 0).any():
                rows[alone] = NearestSampleDistance(self.xy).nearest(xy[alone])
            cells, carriers, servers = self._numbers(neighbors), np.r_[self.carriers, -1], self.servers[rows]
            kept = (carriers[cells] == carriers[servers]) & (carriers[cells] >= 0) & (cells != servers)
            kept &= np.hypot(*(xy - self.xy[rows]).T) < self.side_m / 2
            rows, cells, excess_db = (
                rows[kept],
                cells[kept],
                (neighbors["value_db"].to_numpy() - self.level[rows])[kept],
            )
        table = pd.DataFrame({"row": rows, "cell": cells, "excess_db": excess_db})
        return table.groupby(["row", "cell"], as_index=False, sort=False).mean()

    @cached_property
    def contenders(self) -> Any:
        """[square, cell]: its weight as the server. A row's weight is shared with the rivals that were heard there."""
        rivals, served = self.heard[self.heard["excess_db"] > -RIVAL_DB], np.flatnonzero(self.servers >= 0)
        rows, cells = np.r_[served, rivals["row"]], np.r_[self.servers[served], rivals["cell"]]
        powers = np.r_[np.ones(len(served)), 10 ** (rivals["excess_db"].clip(upper=0) / 10)]
        weights = self.weights[rows] * powers / np.bincount(rows, powers)[rows]
        return sparse.csr_array((weights, (self.squares[rows], cells)), (len(self.centers), len(self.names)))

    @cached_property
    def _quality(self) -> tuple[Quantity | None, Vector]:
        rows, served = self.coverage.rows, self.level > -np.inf
        for name in "SINR", "Ec/No", "RSRQ":
            values = np.where(served, rows.get(MEASURED + name, np.nan), np.nan).astype(float)
            known = values[np.isfinite(values)]
            if 2 * len(known) > served.sum() and np.ptp(known):  # a phone that cannot measure it logs a constant
                usual = defaults_of(self.coverage.key.network.technology, name, "dB")
                is_given = name == "SINR" and self.sinr_threshold_db is not None
                return usual._replace(threshold=self.sinr_threshold_db) if is_given else usual, values
        if len(heard := self.heard):
            others = np.bincount(heard["row"], 10 ** (heard["excess_db"] / 10), len(rows))
            return LEAD, np.where(served, -10 * np.log10(others.clip(0.01)), np.nan)
        return None, np.full(len(rows), np.nan)

    @property
    def measure(self) -> Quantity | None:
        """The best measure of interference that the log has."""
        return self._quality[0]

    @property
    def quality(self) -> Vector:
        """The values of `measure`."""
        return self._quality[1]

    @property
    def quality_threshold(self) -> float:
        return float((self.measure and self.measure.threshold) or 0)

    @property
    def level_margins(self) -> Vector:
        return self.level - self.coverage.threshold_db

    @property
    def quality_margins(self) -> Vector:
        return self.quality - self.quality_threshold

    @cached_property
    def is_bad(self) -> Mask:
        return (self.level_margins <= 0) | (self.quality_margins <= 0)
