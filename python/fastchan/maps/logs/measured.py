"""The quantities that a file holds beside its level, each in the unit of the table of quantities."""

from __future__ import annotations

import numpy as np
import pandas as pd

from fastchan._arrays import Vector

from .cells import labels, numbers, text, ungroup
from .columns import Column
from .headings import alias
from .names import ALIASES
from .quantities import QUANTITIES, Quantity, known_unit, quantity_called, quantity_in, split_unit
from .tables import Table

_NO_ANSWER = "time ?d?[ -]?out|lost|fail|unreachable"
_RESERVED = {*ALIASES["columns"], "value_db", "pci", "drive", "operator_name", "height_m", "altitude_m", "unheard"} - {
    "altitude",
    "height",
    "accuracy",
}


def name_of(column: Column) -> str:
    """The quantity's name in the table, or else the column's own with its unit."""
    if known := quantity_in(column.name):
        return known.name
    name, unit = split_unit(column.name)
    return f"{name} ({known_unit(unit)[0]})" if unit else name


def _without_units(cells: pd.Series, unit: str) -> tuple[pd.Series, Vector]:
    """Cells such as "1.2 s" as their numbers, and each one's factor to `unit`; NaN where it gives none."""
    factors = np.full(len(cells), np.nan)
    if pd.api.types.is_float_dtype(cells) or unit not in ("kbit/s", "ms"):
        return cells, factors
    if (has_unit := (cells := text(cells)).str.contains(r"[0-9] ?[A-Za-zµμ/]+$").to_numpy(bool)).any():
        parts = cells[has_unit].str.extract(r"^(.*[0-9]) ?([^0-9]+)$")
        known = {own: found[1] for own in parts[1].dropna().unique() if (found := known_unit(own))[0] == unit}
        factors[has_unit] = parts[1].map(known).to_numpy(float, na_value=np.nan)
        cells = cells.mask(has_unit, parts[0]).mask(has_unit & np.isnan(factors), "")
    return cells, factors


def _values(table: Table, column: Column, quantity: Quantity) -> Vector:
    """NaN where missing or out of range, and -inf for a ping that got no answer."""
    unit, factor = known_unit(split_unit(column.name)[1])
    cells, factors = _without_units(table.cells[column.index], quantity.unit)
    if unit != quantity.unit:
        is_doubtful = (quantity.unit == "kbit/s" and not column.is_a("kbit_per_s")) or (quantity.unit == "ms" and unit)
        if is_doubtful and np.isnan(factors).all():
            raise ValueError(
                f"column {column.name!r} does not give its unit; give one with --unit, such as "
                + ("ms" if quantity.unit == "ms" else "Mbit/s")
            )
        factor = np.nan if is_doubtful else 1
    if quantity.range[1] >= 1000:
        positions = [table.cells[other.index][:100] for role in ("lat", "x") for other in table.roles.get(role, [])]
        cells = ungroup(cells, column.name, positions)
    values, (low, high) = numbers(cells), quantity.range
    values[abs(values) == 2**31 - 1] = np.nan
    values *= np.where(np.isnan(factors), factor, factors)
    values = np.where((values >= low) & (values <= high), values, np.nan)
    if quantity.name == "latency" and not pd.api.types.is_float_dtype(cells):
        values[text(table.cells[column.index]).str.contains(_NO_ANSWER, case=False).to_numpy(bool)] = -np.inf
    return values


def measure(
    table: Table, technologies: pd.Series, levels: list[Column], notes: list[str]
) -> tuple[dict[str, Vector], dict[str, str]]:
    """By the quantity's name. `levels` are the columns that every row's level came from, which need no second copy."""
    found: dict[str, Vector] = {}
    left_out: dict[str, str] = {}
    asked = [*table.roles.get("mapped", []), *table.roles.get("quantity", [])]

    def add(name: str, values: Vector) -> None:
        if np.isfinite(values).any():
            found[name] = np.where(np.isnan(found[name]), values, found[name]) if name in found else values

    for column in asked:
        if name_of(column).casefold() in _RESERVED:
            raise ValueError(f"column {column.name!r} has a name that the log uses itself; give its unit with --unit")
        add(name := name_of(column), _values(table, column, quantity := quantity_called(name)))
        if name not in found:
            within = " from {:g} to {:g}".format(*quantity.range) * (name in QUANTITIES)
            raise ValueError(f"column {column.name!r} holds no numbers{within}")
        if len(unusable := (own := labels(table.cells[column.index][np.isnan(found[name])]))[own != ""]):
            notes.append(f"{len(unusable):,} values of {column.name!r} cannot be used, such as {unusable.iloc[0]!r}")
    for column in table.roles.get("measured", []):
        try:
            if column.is_a("by_technology"):
                for technology, name in ALIASES[alias(column.name)].items():
                    own = (technologies == technology).to_numpy(bool)
                    add(name, np.where(own, _values(table, column, QUANTITIES[name]), np.nan))
            elif name_of(column) in found and (column.is_a("traffic") or not column.heading.is_plain):
                continue  # it may be another measure, and must not fill the better one's gaps
            elif column.index not in {other.index for other in (*asked, *levels)}:
                add(name := name_of(column), _values(table, column, quantity_called(name)))
        except ValueError as error:
            left_out[name_of(column)] = f"{name_of(column)} is left out: {error}, and name it with --quantity"
            notes.append(left_out[name_of(column)])
    return found, left_out
