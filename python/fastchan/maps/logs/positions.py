"""A file of positions to look up, or of a line to follow."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from fastchan._arrays import Mask, Vector

from .cells import floor_name, relabel, text
from .files import read_tables
from .records import find_positions
from .tables import Table


def _tables(
    path: str | os.PathLike[str], crs: str | None, lines: bool
) -> Iterator[tuple[Table, dict[str, Vector], Mask, Mask]]:
    """Each with what `find_positions` gives."""
    try:
        tables = list(read_tables(Path(path), {"value": []}, [], lines))
    except ValueError as error:  # the advice is for logs
        raise ValueError(
            re.sub("give --lat and --lon.*?number", "head them lat and lon, or x and y", str(error))
        ) from None
    for label, table in tables:
        try:
            position, no_fix, impossible = find_positions(table, crs, {})
        except ValueError as error:
            raise ValueError(f"{label}: {error}") from None
        if table.overlong:
            raise ValueError(
                f"{label}: {table.overlong:,} rows have more fields than the header; quote fields that hold a separator"
            )
        yield table, position, no_fix, impossible


def read_positions(path: str | os.PathLike[str], crs: str | None) -> pd.DataFrame:
    """Each row that is not empty: any id, name and floor, and last lat and lon, or x and y in `crs`.

    The position is NaN where it is missing or not on the Earth.
    """
    parts = []
    for table, position, no_fix, impossible in _tables(path, crs, lines=False):
        part = pd.DataFrame({name: np.where(no_fix | impossible, np.nan, values) for name, values in position.items()})
        for column in table.roles.get("floor", [])[:1]:
            part.insert(0, "floor", relabel(table.cells[column.index], floor_name).to_numpy(object))
        names = [column for role in ("site_id", "mast", "address") for column in table.roles.get(role, [])]
        for place, (name, column) in enumerate(zip(("id", "name"), names, strict=False)):
            part.insert(place, name, text(table.cells[column.index]).to_numpy(object))
        parts.append(part[(table.cells.apply(text) != "").any(axis=1).to_numpy(bool)])
    return _joined(parts, path)


def read_line(path: str | os.PathLike[str], crs: str | None) -> pd.DataFrame:
    """The corners of a file's lines, or the rows of a table in turn: lat and lon, or x and y. NaN ends a segment."""
    parts = []
    for _, position, no_fix, impossible in _tables(path, crs, lines=True):
        part = pd.DataFrame(position)
        if impossible.any():
            raise ValueError(f"{path}: the line has a corner off the Earth, at {part[impossible].iloc[0].to_dict()}")
        part[no_fix] = np.nan
        parts.append(part.reindex(range(len(part) + 1)))
    return _joined(parts, path)


def _joined(parts: list[pd.DataFrame], path: str | os.PathLike[str]) -> pd.DataFrame:
    if len({tuple(part.columns[-2:]) for part in parts}) > 1:
        raise ValueError(f"{path} holds both degrees and metres; query them apart")
    return pd.concat(parts, ignore_index=True)
