"""Reading the files of one logger as one table, since each step of reading costs about as much for ten rows as for
ten thousand.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from .columns import Column
from .files import Label
from .tables import Table

_MOST_ROWS = 1_000_000  # whose text is held until they are read
_DRIVE = Column(-1, "")
# Only the column that it stands in shows whether such a date has its day first.
_LOCAL_DATE = re.compile(r"(?<![\d./-])\d{1,2}([-./])\d{1,2}\1\d{2,4}")
_WORD = re.compile(r"[^\W_]+")
_UNIX_TIME = re.compile(r"\d{10,}")  # whose length gives its unit
_LABELS = ("cell_id", "node", "area", "ssid", "operator", "technology", "device", "sender_id", "event", "status")


class Drive(NamedTuple):
    number: int
    label: Label
    table: Table


def _spelling(role: str, cell: str) -> Hashable:
    """The signs and marks of a cell, without its digits and letters; of a name, only whether there is one."""
    if role in _LABELS:
        return bool(_WORD.search(cell))
    date, unix_time = _LOCAL_DATE.search(cell), _UNIX_TIME.match(cell)
    return _WORD.sub("0", cell), date and date[0], unix_time and unix_time.end()


def _layout(drive: Drive) -> Hashable:
    """Equal for files with the same columns, whose first rows fill and spell them alike."""
    roles, cells = drive.table.roles, drive.table.cells
    if "sender_lat" in roles:  # each file of a range test shows which end moved
        return drive.number
    place = cells.columns.get_loc
    columns = [(role, column) for role, own in roles.items() for column in own]
    first = [_spelling(role, str(cells.iat[0, place(column.index)])) for role, column in columns if role != "measured"]
    return *drive.table.header, *columns, *first, *cells.dtypes, drive.table.epoch_days


def batches_of(tables: Iterable[tuple[Label, Table]]) -> Iterator[list[Drive]]:
    waiting: dict[Hashable, list[Drive]] = {}
    rows = 0
    for number, (label, table) in enumerate(tables):
        waiting.setdefault(_layout(drive := Drive(number, label, table)), []).append(drive)
        if (rows := rows + len(table.cells)) >= _MOST_ROWS:
            yield from waiting.values()
            waiting, rows = {}, 0
    yield from waiting.values()


def joined(batch: Sequence[Drive]) -> Table:
    """With each row's number of its file in a column of the role "drive"."""
    first, parts = batch[0].table, [drive.table.cells for drive in batch]
    cells = pd.concat(parts, ignore_index=True)
    cells[_DRIVE.index] = np.repeat([drive.number for drive in batch], list(map(len, parts)))
    overlong = sum(drive.table.overlong for drive in batch)
    return replace(first, roles=first.roles | {"drive": [_DRIVE]}, cells=cells, overlong=overlong)
