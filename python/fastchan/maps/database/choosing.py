"""From the technology, operator, floor and ids that a user gives to one map and its layers."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import pandas as pd

from fastchan.maps.database.network_map import NetworkMap
from fastchan.maps.logs.cells import floor_name, id_name
from fastchan.maps.logs.groups import count_labels
from fastchan.maps.logs.technologies import technology_name
from fastchan.maps.logs.transmitters import ids_ending_in, is_operator
from fastchan.maps.survey.keys import MapKey, Network

CellIds = str | Iterable[str] | None
Floor = str | float | None

_MOST_LISTED = 12  # ids in a message


class Chooser:
    """`maps` come with the default first."""

    def __init__(self, records: pd.DataFrame, maps: Mapping[MapKey, NetworkMap]) -> None:
        self._records, self._maps = records, maps

    @cached_property
    def network_of(self) -> dict[str, Network]:
        """By `cell_id`, in order."""
        labels = reversed(count_labels(self._records, ["cell_id", "technology", "operator"]))
        return dict(sorted({name: Network(*network) for name, *network in labels if name}.items()))

    @cached_property
    def _operator_names(self) -> list[tuple[str, ...]]:
        return list(count_labels(self._records, ["operator", "operator_name"]))

    def _is_in(self, network: Network, asked: Network) -> bool:
        if asked.technology.casefold() not in ("", network.technology.casefold()):
            return False
        if not asked.operator:
            return True
        names = (name for operator, name in self._operator_names if operator == network.operator)
        return is_operator(asked.operator, network.operator, *names)

    def is_of_map(self, key: MapKey, technology: str = "", operator: str = "", floor: str = "") -> bool:
        """Whether a row with these labels may be, as far as both have names."""
        asked = Network(key.network.technology and technology_name(technology), key.network.operator and operator)
        return self._is_in(key.network, asked) and (not key.floor or floor.casefold() in ("", key.floor.casefold()))

    def _full_name(self, name: object) -> str:
        if (name := str(name)) in self.network_of:
            return name
        if len(found := ids_ending_in(id_name(name), self.network_of)) != 1:
            listed = ", ".join((found or list(self.network_of))[:_MOST_LISTED])
            raise ValueError(
                f"cell_id {name!r} is {'ambiguous' if found else 'not in the database'}; there are: {listed}"
            )
        return found[0]

    def choose(
        self, cell_ids: CellIds, technology: str | None, operator: str | None, floor: Floor
    ) -> tuple[MapKey, list[str]]:
        asked, maps = Network(technology_name(technology or ""), str(operator or "")), self._maps
        if not (keys := [key for key in maps if self._is_in(key.network, asked)]):
            networks = dict.fromkeys(str(key.network) for key in maps)
            raise ValueError(f"no transmitter is in the network {asked}; there are: {'; '.join(networks)}")
        if floor is not None:
            floors, wanted = dict.fromkeys(key.floor for key in keys if key.floor), floor_name(floor).casefold()
            if not (keys := [key for key in keys if key.floor.casefold() in (wanted, f"{wanted} m")]):
                raise ValueError(f"floor {floor!r} has no map; there are: {', '.join(floors) or 'no floors'}")
        if cell_ids is None:
            return keys[0], list(maps[keys[0]].sources)
        names = {self._full_name(name) for name in ([cell_ids] if isinstance(cell_ids, str) else cell_ids)}
        keys = [key for key in keys if names & maps[key].sources.keys()] or keys[:1]
        if len(networks := dict.fromkeys(str(key.network) for key in keys)) > 1:
            raise ValueError(
                f"cell_ids span networks whose levels do not compare ({'; '.join(networks)}): "
                "name the technology or operator"
            )
        return keys[0], [name for name in maps[keys[0]].sources if name in names]
