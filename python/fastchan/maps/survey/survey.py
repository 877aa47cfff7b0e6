"""Records in one order, each with its pass, role, region and floor: all that is decided before anything is fitted."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.logs.groups import count_labels, group_numbers, rows_by_group, sort_order
from fastchan.maps.spatial.lattice import find_lattice
from fastchan.maps.spatial.nearest import NearestSampleDistance, distinct, place_numbers
from fastchan.maps.spatial.regions import find_regions
from fastchan.maps.spatial.resolution import spacing
from fastchan.maps.spatial.squares import lottery
from fastchan.maps.survey.floors import floors_of
from fastchan.maps.survey.keys import MapKey, Network
from fastchan.maps.survey.networks import outage_rows
from fastchan.maps.survey.packets import PACKET
from fastchan.maps.survey.records import LABELS, MEASURED, NUMBERS, measured_in
from fastchan.maps.survey.scans import Role, find_roles
from fastchan.maps.survey.tracks import Tracks, find_tracks

REGION_GAP_M = 2000.0  # beyond any map's reach, and ten times the usual correlation distance
_LEAST_REGION_PLACES = 30  # fewer cannot show a covariance, and share one with all such
_LATTICE_ROWS = 20_000


def region_numbers(xy: Vector) -> Rows:
    """A number for each position's region, 0 for the widest. No region's records bear on another's map."""
    regions = find_regions(xy, REGION_GAP_M)
    if (others := regions > 0).any():
        rows = np.flatnonzero(others)
        places = np.bincount(regions[rows], place_numbers(xy[rows]) == np.arange(len(rows)))
        small = places < _LEAST_REGION_PLACES
        small[0] = len(distinct(xy[~others][:_LATTICE_ROWS])) < _LEAST_REGION_PLACES and small[1:].any()
        regions = pd.factorize(np.where(small[regions], len(small), regions), sort=True)[0]
    return regions


def _is_lattice(xy: Vector, is_timed: bool) -> bool:
    """Whether rows fill an area of a lattice, and with times only once. Line by line, they would look like a route."""
    places = distinct(xy := xy[:_LATTICE_ROWS])
    if len(places) < 25 or (is_timed and (np.diff(xy, axis=0) != 0).any(axis=1).sum() > 1.3 * len(places)):
        return False
    gaps = NearestSampleDistance(places)
    nearest, fourth = (np.median(gaps(places[:: len(places) // 500 + 1], rank)) for rank in (1, 4))
    lattice = find_lattice(places, spacing(places)) if fourth < 1.9 * nearest else None
    return lattice is not None and bool(np.ptp(places, axis=0).min() > 3.5 * lattice.step)


def _canonical_order(records: pd.DataFrame, seconds: Vector, on_route: Mask) -> Rows:
    """By time; then untimed routes as they were listed; then the rest in an order that their values draw."""
    xy, values = records[["x", "y"]].to_numpy(), records["value_db"].to_numpy()
    first, untimed = seconds.copy(), np.isnan(seconds)
    first[untimed] = 1e11 + np.arange(untimed.sum())
    x, y = np.ascontiguousarray(xy[drawn := untimed & ~on_route]).view(np.int64).T
    first[drawn] = 1e11 + (len(first) + 1e9 * lottery(x ^ y >> 1))
    return sort_order(first, *xy.T, values, pd.factorize(records["cell_id"], sort=True)[0])


def _metres_of_rows(rows: pd.DataFrame, tracks: Tracks, metres: Vector) -> Vector:
    """So that each network's serving rows, and each neighbour's, add up to the way over which they were logged."""
    roles = rows["role"].to_numpy()
    series = rows[["technology", "operator", "role"]].assign(
        neighbor=rows["cell_id"].where(roles == Role.NEIGHBOR, "") if roles.any() else 0
    )
    if not metres.any() or not (numbers := group_numbers(series, list(series))[tracks.rows]).any():
        return metres
    # The way through a hole is its own rows', unless they share their moments with another modem's.
    is_silent, moments = roles[tracks.rows] == Role.NO_SERVICE, tracks.ticks.cumsum()
    in_hole = (np.bincount(moments, ~is_silent) == 0)[moments]
    return (
        np.where(in_hole, metres, tracks.shared_out(metres * ~in_hole, numbers))
        if (metres * ~in_hole).any()
        else metres
    )


@dataclass(frozen=True, eq=False)
class Survey:
    """Make one with `of`, or from records that one has decided."""

    records: pd.DataFrame
    decisions: tuple[str, ...] = ()  # each a sentence
    has_bands: bool = True  # False to take floors only as they are named
    _last: dict[MapKey, pd.DataFrame] = field(
        default_factory=dict, init=False
    )  # a report asks for one map's records many times

    @classmethod
    def of(cls, records: pd.DataFrame, crs: str | None) -> Survey:
        """The records keep their index."""
        rows = records.assign(region=region_numbers(records[["x", "y"]].to_numpy()), serving=records["may_serve"] > 0)
        tracks = find_tracks(rows, crs)
        passes, regions = tracks.passes, rows["region"].to_numpy()[tracks.rows]
        driven = np.flatnonzero(passes >= 0)
        for own in (driven[part] for part in rows_by_group(regions[driven])):
            longest = own[tracks.numbers[own] == np.bincount(tracks.numbers[own]).argmax()]
            if _is_lattice(tracks.xy[longest], np.isfinite(tracks.seconds[longest[0]])):
                passes[own] = -1
        on_route = (np.bincount(tracks.numbers, passes >= 0) > 0)[tracks.numbers]
        order = _canonical_order(rows, tracks.by_row(tracks.seconds), tracks.by_row(on_route))
        metres = tracks.ground_metres * (passes >= 0)
        rows["pass"] = tracks.by_row(passes)
        if (np.diff(order) != 1).any():
            rows, tracks = rows.iloc[order], replace(tracks, rows=np.argsort(order)[tracks.rows])
        roles, reasons = find_roles(rows, tracks)
        if "role" in rows:
            roles[rows["role"] == Role.BAD_FIX] = Role.BAD_FIX
        passes = pd.factorize(rows["pass"].mask(rows["pass"] < 0))[0].astype(np.int32)
        rows = rows.assign(**{"role": roles, "pass": passes})
        rows["metres"] = tracks.by_row(_metres_of_rows(rows, tracks, metres)).astype(np.float32)
        columns = [*NUMBERS, "time", *LABELS, *(MEASURED + name for name in measured_in(rows))]
        columns += [name for name in PACKET if name in rows]
        return cls(rows[columns], tuple(f"{count:,} rows {reason}" for reason, count in reasons.most_common()))

    def renumbered(self) -> Survey:
        """With an index that counts the records."""
        return replace(self, records=self.records.reset_index(drop=True))

    @cached_property
    def regions(self) -> Rows:
        return region_numbers(self.records[["x", "y"]].to_numpy())

    @cached_property
    def mapped(self) -> pd.DataFrame:
        """The records that go into maps, each with its region and the floor of its map."""
        records = self.records.assign(region=self.regions)[self.records["role"] != Role.BAD_FIX]
        if (outage := records["role"] == Role.NO_SERVICE).any():
            operators = records.loc[records["role"] == Role.SERVING, "operator"].unique()
            if len(operators) == 1:  # a log that never had service cannot say whose
                records = records.assign(operator=records["operator"].mask(outage, operators[0]))
        return records.assign(floor=floors_of(records)) if self.has_bands else records

    @cached_property
    def sizes(self) -> dict[MapKey, int]:
        """The serving records of each map, largest first."""
        counts = count_labels(self.mapped, ["technology", "operator", "floor", "role"])
        serving = sorted((-size, labels[:3]) for labels, size in counts.items() if labels[3] == Role.SERVING)
        found = {MapKey(Network(technology, operator), floor): -size for size, (technology, operator, floor) in serving}
        # A floor with no service anywhere has a map too.
        for operator, floor in (labels[1:3] for labels in counts if labels[3] == Role.NO_SERVICE):
            own = [key for key in found if key.network.operator == operator]
            if own and not any(key.floor == floor for key in own):
                found[MapKey(own[0].network, floor)] = 0
        return found

    @cached_property
    def network_sizes(self) -> Counter[Network]:
        sizes: Counter[Network] = Counter()
        for key, size in self.sizes.items():
            sizes[key.network] += size
        return sizes

    def records_of(self, key: MapKey) -> pd.DataFrame:
        """A map's own records, with those that show where it has no service."""
        if (found := self._last.get(key)) is not None:
            return found
        found = self.mapped[(self.mapped["operator"] == key.network.operator) & (self.mapped["floor"] == key.floor)]
        role = found["role"].to_numpy()
        own = (found["technology"] == key.network.technology).to_numpy(bool) & (role != Role.NO_SERVICE)
        if not own.all():
            outage = outage_rows(found, key.network.technology, own & (role == Role.SERVING))
            found = found.assign(
                role=np.where(outage, Role.NO_SERVICE, role).astype(np.int8),
                value_db=found["value_db"].mask(outage, -np.inf),
                cell_id=found["cell_id"].mask(outage, ""),
            )[own | outage]
        self._last.clear()
        self._last[key] = found
        return found

    def defaults(self, phone: str) -> dict[str, Any]:
        """The network that has most serving records and its largest floor; and `phone`, or that with most rows."""
        network = self.network_sizes.most_common(1)[0][0]
        phones = count_labels(self.mapped, ["device"])
        floor = next(key.floor for key in self.sizes if key.network == network)
        return {
            "network": tuple(network),
            "floor": floor,
            "phone": phone or max(sorted(phones), key=phones.__getitem__)[0],
        }

    def ranked(self, network: tuple[str, str], floor: str) -> list[MapKey]:
        """That network and floor first, and then by size."""
        # Once a second height turns up, the first build's records get a floor's name, and stay the default.
        if not any(key.floor == floor for key in self.sizes):
            floor = self.mapped["floor"].iloc[self.mapped["drive"].argmin()]
        sizes = self.network_sizes
        return sorted(
            self.sizes,
            key=lambda key: (key.network != network, -sizes[key.network], key.network, key.floor != floor),
        )
