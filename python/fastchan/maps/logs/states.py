"""What a row's own cells say about the receiver's service."""

import numpy as np
import pandas as pd

from fastchan._arrays import Mask, Rows, Vector

from .cells import labels, numbers, text
from .names import ALIASES, squash
from .tables import Table

LOWEST_DBM = -156  # that a phone can report: TS 38.133, clause 10.1.6
# Of a row that may have had no service: it has no level; it has one below any real level; or it says so in words.
BLANK, TOO_LOW, STATED = 1, 2, 3
_USUAL_EVENT_SHARE = 0.05


def says(cell: str, kind: str) -> bool:
    """Whether a cell holds one of the phrases of that kind in the table of aliases."""
    return any(phrase in squash(cell) for phrase in ALIASES["no_service"][kind])


def says_no_service(cell: str) -> bool:
    return says(cell, "certain") or says(cell, "likely") or cell.casefold() == "-inf"


def marked_rows(table: Table, kind: str | None = None) -> Mask:
    """The rows in which a column spells out a `kind` of state; by default, any lack of service."""
    marked = np.zeros(len(table.cells), bool)
    for role in "value", "technology", "operator", "cell_id", "status", "event":
        for column in table.roles.get(role, []):
            codes, distinct = pd.factorize(table.cells[column.index], use_na_sentinel=False)
            words = text(pd.Series(distinct))
            words = words[words.str.contains("[A-Za-z]{3}")]
            found = [code for code, cell in words.items() if (says(cell, kind) if kind else says_no_service(cell))]
            marked |= np.isin(codes, found)
    return marked


def _event_rows(table: Table, measured: Mask) -> Mask:
    """The rows of another kind than those that carry levels, such as signalling messages."""
    other = np.zeros(len(measured), bool)
    for column in table.roles.get("event", []):
        kinds = labels(table.cells[column.index])
        shares = kinds[measured].value_counts(normalize=True)
        other |= ~kinds.isin(["", *shares.index[shares >= _USUAL_EVENT_SHARE]]).to_numpy(bool)
    return other


def silence_of(table: Table, value: Vector, filler: Mask) -> Rows:
    """`BLANK`, `TOO_LOW` or `STATED`; 0 for a row with a level, or with another reason to lack one."""
    no_level, stated = np.isnan(value) | filler, marked_rows(table, "certain")
    if not no_level.any():
        return STATED * stated
    # "Searching" beside a level is about something else, such as the GPS.
    stated |= marked_rows(table) & no_level
    attached = filler & (value > LOWEST_DBM) & (value < 0)
    for column in table.roles.get("value", []):
        other = numbers(table.cells[column.index])
        attached |= (other > LOWEST_DBM) & (other < 0)
    excused = _event_rows(table, ~(no_level | stated)) | marked_rows(table, "off")
    return np.select(
        [stated, excused, filler & (value < LOWEST_DBM), no_level & ~attached], [STATED, 0, TOO_LOW, BLANK]
    )
