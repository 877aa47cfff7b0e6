"""Records with named fields, as JSON and XML give them, to a sheet."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from .limits import check_rows, check_size
from .sheets import POSITION_ROLES, Sheet, role_of, texts

Key = tuple[str, ...]  # the way down to a field
Row = dict[str, Any]

_BYTES_PER_FIELD = 32  # in a dict. A record's fields are repeated for each item of its lists
_BYTES_PER_CELL = 8  # in a column, even if empty
_TRANSMITTER = re.compile(r"(?i)gateway|hotspot|^gw|^rx_?(info|metadata)$|tower|station|^sites?$|transmitter")


def sheet_of(rows: Iterable[Mapping[Any, Any]], name: str = "") -> Sheet:
    """The keys are names, or each a `Key`."""
    keys: dict[str | Key, object] = {}
    kept, count = [], 0
    for row in rows:
        kept.append(row)
        keys.update(row)
        check_rows(len(kept))
        check_size((count := count + len(row)) * _BYTES_PER_FIELD)
    order = list(keys)

    def load(wanted: list[int]) -> tuple[pd.DataFrame, int]:
        check_size(len(kept) * len(wanted) * _BYTES_PER_CELL)
        columns = {i: texts(row.get(order[i]) for row in kept) for i in wanted}
        return pd.DataFrame(columns, dtype="string[pyarrow]"), 0

    return Sheet(_names([(key,) if isinstance(key, str) else key for key in order]), load, name)


def scalars(record: Mapping[str, Any], above: Key = ()) -> Iterator[tuple[Key, Any]]:
    """The fields of a record and of the objects within it, without the lists."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from scalars(value, (*above, name))
        elif not isinstance(value, list):
            yield (*above, name), value


def flatten(record: Mapping[str, Any], above: Key = ()) -> Iterator[dict[Key, Any]]:
    """A row for each item of the record's lists of objects, such as the cells of a scan; or else one row."""
    shared, listed = dict(scalars(record, above)), False
    for key, item in _items(record, above):
        for row in flatten(item, key):
            listed = True
            yield row | shared  # the item's fields first: its own time is better than the file's
    if not listed:
        yield shared


def beside_geometry(name: str) -> str:
    """The name of a point's attribute. Coordinates among those may be stale, or the transmitter's."""
    return f"attribute.{name}" if role_of(name) in POSITION_ROLES else name


def _items(record: Mapping[str, Any], above: Key) -> Iterator[tuple[Key, dict[str, Any]]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _items(value, (*above, name))
        elif isinstance(value, list):
            yield from (((*above, name), item) for item in value if isinstance(item, dict))


def _names(keys: list[Key]) -> list[str]:
    """A field's own name where that is unique. Aliases ignore the brackets that tell the others apart."""
    uses, names = Counter(key[-1] for key in keys), []
    for *above, name in keys:
        if role_of(name) in (*POSITION_ROLES, "altitude", "accuracy") and any(map(_TRANSMITTER.search, above)):
            names.append(".".join([*above, name]))
        elif name == "id" and above and re.search("(?i)gateway|hotspot", above[-1]):
            names.append("gateway id")
        else:
            names.append(f"{name} ({'.'.join(above)})" if above and uses[name] > 1 else name)
    return names
