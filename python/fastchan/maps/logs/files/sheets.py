"""What the formats have in common: a header, and a way to load some of its columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import pandas as pd

from ..columns import Column, Options, candidates
from ..headings import alias
from ..names import RANKS

POSITION_ROLES = ("lat", "lon", "x", "y")


class NotALogError(ValueError):
    """The file holds no log, as against a damaged or ambiguous one. Among others, it is passed over."""


@dataclass
class Sheet:
    header: list[str]
    load: Callable[[list[int]], tuple[pd.DataFrame, int]]  # column indices to `Table.cells` and `Table.overlong`
    name: str = ""  # among the sheets or layers of its file
    notes: list[str] = field(default_factory=list)
    advice: str = ""  # follows the error, if the header is no log's
    refusal: str = ""  # why this is no log, whatever its header
    epoch_days: int = 0  # as a `Table` has it


def role_of(name: str) -> str:
    """The role that a column of this name plays without an option; "" if none."""
    return RANKS.get(alias(name), ("", 0))[0]


def find_roles(header: Sequence[str], options: Options) -> dict[str, list[Column]]:
    try:
        return candidates(header, options)
    except ValueError as error:
        problem = str(error)
    try:
        candidates(header, {})
    except ValueError:
        raise NotALogError(problem) from None
    raise ValueError(problem)  # it is a log, and the options do not fit it


def wanted_columns(roles: dict[str, list[Column]]) -> list[int]:
    return sorted({0, *(column.index for columns in roles.values() for column in columns)})


def texts(row: Iterable[object]) -> list[str]:
    return ["" if cell is None else str(cell) for cell in row]
