"""What names a map: a network and a floor."""

from typing import NamedTuple


class Network(NamedTuple):
    """Levels compare only within one. A part that the log did not give is empty."""

    technology: str
    operator: str

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.technology, self.operator and f"operator {self.operator}"])) or "unnamed"


class MapKey(NamedTuple):
    network: Network
    floor: str

    @property
    def heading(self) -> str:
        """The network and floor, as far as they have names."""
        return " · ".join(filter(None, [str(self.network) * any(self.network), self.floor and f"floor {self.floor}"]))
