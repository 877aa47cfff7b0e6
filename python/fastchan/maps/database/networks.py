"""Splitting records into the sets whose levels compare: one technology and operator, on one floor."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from fastchan.maps.database.floors import floors_of
from fastchan.maps.database.holes import outage_rows
from fastchan.maps.database.keys import MapKey, Network
from fastchan.maps.database.recipe import Recipe
from fastchan.maps.database.records import Role
from fastchan.maps.logs.tracks import count_labels


class Floors:
    """`records` are those that go into maps, each with the floor of its map."""

    def __init__(self, records: pd.DataFrame) -> None:
        records = records[records["role"] != Role.BAD_FIX]
        if (outage := records["role"] == Role.NO_SERVICE).any():
            operators = records.loc[records["role"] == Role.SERVING, "operator"].unique()
            if len(operators) == 1:  # a log that never had service cannot say whose
                records = records.assign(operator=records["operator"].mask(outage, operators[0]))
        self.records = records.assign(floor=floors_of(records))
        self._last: tuple[MapKey, pd.DataFrame] | None = None  # a report asks for one map's records several times

    @cached_property
    def sizes(self) -> dict[MapKey, int]:
        """The serving records of each map, largest first."""
        counts = count_labels(self.records, ["technology", "operator", "floor", "role"])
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
        if (last := self._last) is None or last[0] != key:
            last = self._last = key, self._select(key)
        return last[1]

    def _select(self, key: MapKey) -> pd.DataFrame:
        around = self.records[(self.records["operator"] == key.network.operator) & (self.records["floor"] == key.floor)]
        role = around["role"].to_numpy()
        own = (around["technology"] == key.network.technology).to_numpy(bool) & (role != Role.NO_SERVICE)
        if own.all():
            return around
        outage = outage_rows(around, key.network.technology, own & (role == Role.SERVING))
        around = around.assign(
            role=np.where(outage, Role.NO_SERVICE, role).astype(np.int8),
            value_db=around["value_db"].mask(outage, -np.inf),
            cell_id=around["cell_id"].mask(outage, ""),
        )
        return around[own | outage]

    def with_defaults(self, recipe: Recipe) -> Recipe:
        """With the network that has most serving records, and its largest floor, as those that answer by default."""
        network = self.network_sizes.most_common(1)[0][0]
        floor = next(key.floor for key in self.sizes if key.network == network)
        phone = (
            recipe.phone or min(count_labels(self.records, ["device"]).items(), key=lambda own: (-own[1], own[0]))[0][0]
        )
        return replace(recipe, network=(network.technology, network.operator), floor=floor, phone=phone)

    def ranked(self, recipe: Recipe) -> list[MapKey]:
        """The default network and floor first, and then by size."""
        # Once a second height turns up, the first build's records get a floor's name, and stay the default.
        floor = recipe.floor if any(key.floor == recipe.floor for key in self.sizes) else self.records["floor"].iloc[0]

        def rank(key: MapKey) -> tuple[bool, int, Network, bool, int]:
            network = key.network
            return (
                network != recipe.network,
                -self.network_sizes[network],
                network,
                key.floor != floor,
                -self.sizes[key],
            )

        return sorted(self.sizes, key=rank)
