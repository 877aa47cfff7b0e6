"""Which columns of a file can play which role."""

from __future__ import annotations

import re
import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files

ALIASES = tomllib.loads(files(__package__).joinpath("aliases.toml").read_text(encoding="utf-8"))
_RANKS = {
    name: (role, rank)
    for role, ranks in ALIASES["columns"].items()
    for rank, names in enumerate(ranks)
    for name in names
}

Options = Mapping[str, Sequence[str]]  # role -> the names or numbers that the caller gave


@dataclass(frozen=True)
class Column:
    index: int
    name: str
    rank: int = 0

    def is_a(self, kind: str) -> bool:
        return alias(self.name) in ALIASES["kinds"][kind]


def squash(text: str) -> str:
    """Only the letters and digits, in lower case."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


@lru_cache(maxsize=4096)
def alias(name: str) -> str:
    """A column's name as the table of aliases spells it."""
    name = unicodedata.normalize("NFKC", name[:200]).casefold().strip().removeprefix("all-")
    key = squash(re.sub(r"\(.*?\)|\[.*?\]", "", name))
    bare = re.sub(r"(dbm|db|degrees|deg|dd|wgs84|ms|m)$", "", key)
    return bare if key not in _RANKS and bare in _RANKS else key


def header_score(row: Sequence[str], options: Options) -> int:
    """How many roles the cells of `row` name."""
    roles = {_RANKS[key][0] for key in map(alias, row) if key in _RANKS}
    cells = set(map(squash, row)) - {""}
    for role, given in options.items():
        if any(squash(name) in cells for name in given if not name.isdecimal()):
            roles.add(role)
    return len(roles)


def candidates(header: Sequence[str], options: Options) -> dict[str, list[Column]]:
    """For each role that the file can fill, its columns, best first."""
    found = {role: _given(header, role, given) for role, given in options.items()}
    taken = {column.index for columns in found.values() for column in columns}
    unused = set(options)
    if unused & {"x", "y"}:
        unused |= {"lat", "lon"}
    elif unused & {"lat", "lon"}:
        unused |= {"x", "y"}
    for index, name in enumerate(header):
        role, rank = _RANKS.get(alias(name), ("", 0))
        if role and role not in unused and index not in taken:
            found.setdefault(role, []).append(Column(index, name, rank))

    if not ({"lat", "lon"} <= found.keys() or {"x", "y"} <= found.keys()):
        raise ValueError(
            "found no pair of position columns; give --lat and --lon, or --x and --y, by name or number. "
            + _listing(header)
        )
    if "value" not in found:
        raise ValueError(f"found no column of received power; give --value by name or number. {_listing(header)}")
    return {role: sorted(columns, key=lambda column: column.rank) for role, columns in found.items()}


def ambiguity(role: str, columns: Sequence[Column]) -> str:
    names = " or ".join(f"{column.name!r} (column {column.index + 1})" for column in columns)
    return f"the {role} column is ambiguous: it could be {names}; choose one with --{role}"


def _given(header: Sequence[str], role: str, given: Sequence[str]) -> list[Column]:
    option = "--" + role.replace("_", "-")
    columns = []
    for name in given:
        if name.isdecimal():
            matches = [int(name) - 1] if 1 <= int(name) <= len(header) else []
        else:
            matches = (
                [i for i, cell in enumerate(header) if cell == name]
                or [i for i, cell in enumerate(header) if squash(cell) == squash(name)]
                or [i for i, cell in enumerate(header) if alias(cell) == squash(name)]
            )
        if not matches:
            raise ValueError(f"{option} {name!r} is not a column; give a name or a number from 1. {_listing(header)}")
        if len(matches) > 1:
            numbers = " and ".join(str(i + 1) for i in matches)
            raise ValueError(f"{option} {name!r} is ambiguous: it names columns {numbers}; give the number")
        columns.append(Column(matches[0], header[matches[0]]))
    return columns


def _listing(header: Sequence[str]) -> str:
    if all(name == f"column {i}" for i, name in enumerate(header, 1)):
        return f"The file has no header, and {len(header)} columns."
    names = ", ".join(f"{i} {name[:40]!r}" for i, name in enumerate(header[:60], 1))
    return f"The columns are {names}{', ...' if len(header) > 60 else '.'}"
