"""What the batches hold between them: the maps, their servers, and the rows in each square."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fastchan.distributed.served.blocks import Ground
from fastchan.distributed.served.deciding import KEY, Decided
from fastchan.distributed.served.mapping import Subject
from fastchan.maps.logs.log import Log
from fastchan.maps.logs.technologies import CELLULAR
from fastchan.maps.survey.keys import MapKey, Network
from fastchan.maps.survey.records import MEASURED
from fastchan.maps.survey.scans import Role


class Census:
    """It grows with the ground that the rows cover, and not with their number."""

    def __init__(self, log: Log) -> None:
        self.log = log  # without rows
        self.boxes: dict[int, Sequence[float]] = {}  # of the batches that have rows
        self.operator_names: set[tuple[str, ...]] = set()
        self.decisions: Counter[str] = Counter()
        self.phones: Counter[str] = Counter()
        self.unmatched: dict[tuple[str, str], str] | None = None
        self._servers: set[tuple[str, ...]] = set()
        self._parts: list[pd.DataFrame] = []

    def add(self, number: int, batch: Decided) -> None:
        self.log.dropped = dict(Counter(self.log.dropped) + Counter(batch.log.dropped))
        self.log.notes += batch.log.notes
        if batch.unmatched or batch.census is not None:
            before = batch.unmatched if self.unmatched is None else self.unmatched
            self.unmatched = {name: why for name, why in before.items() if name in batch.unmatched}
        if batch.census is None:
            return
        self.log.crs, self.log.area, self.boxes[number] = batch.log.crs, batch.log.area, batch.box
        self.operator_names.update(batch.operator_names)
        self.phones.update(dict(batch.phones))
        self._servers.update(batch.servers)
        for count, reason in (decision.split(" ", 1) for decision in batch.decisions):
            self.decisions[reason] += int(count.replace(",", ""))
        self._parts.append(batch.census)
        if sum(map(len, self._parts)) > 2 * len(self._parts[0]):
            self._merge()

    def _merge(self) -> None:
        self._parts = [pd.concat(self._parts).groupby(["square", *KEY, "role"], as_index=False).sum()]

    @property
    def table(self) -> pd.DataFrame:
        if len(self._parts) > 1:
            self._merge()
        return self._parts[0]

    def count(self, *roles: Role) -> int:
        return int(self.table.loc[self.table["role"].isin(roles), "rows"].sum()) if self._parts else 0

    def sizes(self, asked: str) -> dict[MapKey, int]:
        """The serving rows of each map of a quantity, or of the level, with the default first as in a database."""
        column, role = MEASURED + asked if asked else "rows", self.table["role"]
        counts = self.table[role == Role.SERVING].groupby(KEY)[column].sum()
        sizes = {MapKey(Network(*key[:2]), key[2]): int(size) for key, size in counts.items() if size}
        totals: Counter[Network] = Counter()
        for key, size in sizes.items():
            totals[key.network] += size
        largest = sorted(sizes, key=lambda key: (-sizes[key], key))
        # A floor with no service anywhere has a map too.
        for operator, floor in self.table.loc[role == Role.NO_SERVICE, KEY[1:]].drop_duplicates().to_numpy():
            own = [key for key in largest if self.has_one_operator or key.network.operator == operator]
            if own and not any(key.floor == floor for key in own):
                sizes[MapKey(own[0].network, floor)] = 0
        return dict(sorted(sizes.items(), key=lambda own: (-totals[own[0].network], own[0].network, -own[1], own[0])))

    @property
    def has_one_operator(self) -> bool:
        return len({operator for _, operator, *_ in self._servers}) == 1

    def servers(self, key: MapKey) -> list[str]:
        return sorted(own[3] for own in self._servers if own[:3] == (*key.network, key.floor) and own[3])

    def ground(self, subject: Subject) -> Ground:
        table = self.table
        for name, value in () if subject.is_whole else subject.labels:
            table = table[table[name] == value]
        is_ours = np.all([table[name] == value for name, value in subject.labels], axis=0)
        is_own, serving = table["technology"] == subject.key.network.technology, table["role"] == Role.SERVING
        # A fallback to another technology may be a hole in this one.
        votes = (table["role"] == Role.NO_SERVICE) | (serving & (is_own | table["technology"].isin(CELLULAR)))
        gives = serving & is_own & (table[MEASURED + subject.asked if subject.asked else "rows"] > 0)
        squares, which = np.unique(table["square"], return_inverse=True)
        filed = table["rows"] * (serving | (table["role"] == Role.NO_SERVICE))
        rows, mapped, served = (np.bincount(which, own) for own in (filed, is_ours & votes, is_ours & gives))
        return Ground(squares, rows.astype(np.int64), mapped > 0, served > 0)
