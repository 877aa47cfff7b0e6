"""Which columns of a file can play which role."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from .headings import Heading, alias, read_heading
from .names import ALIASES, RANKS, squash
from .quantities import find_quantity, known_unit, quantity_in, quantity_with_unit, split_unit

Options = Mapping[str, Sequence[str]]  # role -> the names or numbers that the caller gave; "unit" -> that unit

_LAST = 100


@dataclass(frozen=True)
class Column:
    index: int
    name: str
    rank: int = 0

    @property
    def heading(self) -> Heading:
        return read_heading(self.name)

    @property
    def is_level(self) -> bool:
        return RANKS.get(alias(self.name), ("",))[0] == "value"

    def is_a(self, kind: str) -> bool:
        return alias(self.name) in ALIASES["kinds"][kind]


def header_score(row: Sequence[str], options: Options) -> int:
    """How many roles the cells of `row` name."""
    roles = {RANKS[key][0] for key in map(alias, row) if key in RANKS}
    roles |= {"value"} if any(map(quantity_in, row)) else set()
    cells = set(map(squash, row)) - {""}
    for role, given in options.items():
        if role not in ("unit", "keep") and any(squash(name) in cells for name in given if not name.isdecimal()):
            roles.add(role)
    return len(roles)


def candidates(header: Sequence[str], options: Options) -> dict[str, list[Column]]:
    """For each role that the file can fill, its columns, best first."""
    found = {
        role: _given(header, role, given) for role, given in options.items() if role not in ("quantity", "unit", "keep")
    }
    _name_quantities(header, options, found)
    taken = {column.index for columns in found.values() for column in columns}
    unused = set(options) - ({"value"} if "mapped" in found else set())
    if unused & {"x", "y"}:
        unused |= {"lat", "lon"}
    elif unused & {"lat", "lon"}:
        unused |= {"x", "y"}
    for index, name in enumerate(header):
        role, rank = RANKS.get(alias(name), ("", 0))
        # Unknown words put a column after the others of its role; but a level before a bare "power" or an RSSI.
        doubt = not read_heading(name).is_plain
        if role and role not in unused and index not in taken:
            after = max(rank, RANKS["csirsrp"][1]) if role == "value" else _LAST
            found.setdefault(role, []).append(Column(index, name, 10 * after + 1 + rank if doubt else 10 * rank))
        if known := quantity_in(name):
            rank = known.names.index(alias(name)) if alias(name) in known.names else 0
            found.setdefault("measured", []).append(Column(index, name, rank + doubt * _LAST))
        elif Column(index, name).is_a("by_technology") or find_quantity(split_unit(name)[0], options.get("keep", [])):
            found.setdefault("measured", []).append(Column(index, name, len(header)))

    if not ({"lat", "lon"} <= found.keys() or {"x", "y"} <= found.keys()):
        raise ValueError(
            "found no pair of position columns; give --lat and --lon, or --x and --y, by name or number. "
            + _listing(header)
        )
    if not found.keys() & {"value", "mapped", "quantity", "measured"}:
        raise ValueError(f"found no column of received power; give --value by name or number. {_listing(header)}")
    return {role: sorted(columns, key=lambda column: column.rank) for role, columns in found.items()}


def _name_quantities(header: Sequence[str], options: Options, found: dict[str, list[Column]]) -> None:
    """Apply --quantity and --unit. A --value that is no level becomes "mapped", and levels are still looked for."""
    unit, asked = "".join(options.get("unit", [])), list(options.get("quantity", []))
    held = {known.name for known in map(quantity_in, header) if known}

    def in_unit(column: Column, name: str) -> Column:
        if unit and quantity_with_unit(own := split_unit(column.name)[1]) and known_unit(own) != known_unit(unit):
            raise ValueError(f"--unit is {unit}, but the column is headed {column.name!r}; leave the option out")
        return replace(column, name=f"{split_unit(name)[0]} ({unit})" if unit else name)

    if columns := found.get("value"):
        name, first = columns[0].name, quantity_in(asked[0]) if asked else None
        if first and not quantity_in(name) and first.name not in held:
            name = asked.pop(0)
        elif unit and not asked and not quantity_in(name) and (implied := quantity_with_unit(unit)):
            name = implied.name if name.startswith("column ") and unit != "%" else name
        column = in_unit(columns[0], name) if not asked else replace(columns[0], name=name)
        known = quantity_in(column.name)
        is_level = known.level if known else not unit or asked or squash(unit) in ("db", "dbm")
        del found["value"]
        found["value" if is_level else "mapped"] = [column]
    elif unit and not asked:
        raise ValueError("--unit is that of the column which --value or --quantity names; give one of those")
    for name in asked:
        known = quantity_in(name)
        alike = [Column(i, own) for i, own in enumerate(header) if known and quantity_in(own) is known]
        exact = [own for own in alike if squash(own.name) == squash(name)]
        # One of several files may lack it, and an RSRP may be headed "Level".
        if exact or (alike and unit) or (not known and _matches(header, name)):
            column = (exact or alike or _given(header, "quantity", [name]))[0]
            found.setdefault("quantity", []).append(in_unit(column, column.name))


def ambiguity(role: str, columns: Sequence[Column]) -> str:
    names = " or ".join(f"{column.name!r} (column {column.index + 1})" for column in columns)
    return f"the {role} column is ambiguous: it could be {names}; choose one with --{role}"


def _matches(header: Sequence[str], name: str) -> list[int]:
    if name.isdecimal():
        return [int(name) - 1] if 1 <= int(name) <= len(header) else []
    return (
        [i for i, cell in enumerate(header) if cell == name]
        or [i for i, cell in enumerate(header) if squash(cell) == squash(name)]
        or [i for i, cell in enumerate(header) if squash(name) == squash(split_unit(cell)[0])]
        or [i for i, cell in enumerate(header) if alias(name) and read_heading(name) == read_heading(cell)]
        or [i for i, cell in enumerate(header) if squash(name) == alias(cell) != ""]
    )


def _given(header: Sequence[str], role: str, given: Sequence[str]) -> list[Column]:
    option = "--" + role.replace("_", "-")
    columns = []
    for name in given:
        matches = _matches(header, name)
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
