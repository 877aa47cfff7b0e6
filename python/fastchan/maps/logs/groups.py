"""Grouping a table's rows by their labels, and finding runs among them."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Rows, Vector


def seconds_of(table: pd.DataFrame) -> Vector:
    if "time" not in table:
        return np.full(len(table), np.nan)
    times = table["time"].to_numpy("datetime64[ms]")
    return np.where(np.isnat(times), np.nan, times.astype(np.int64) / 1e3)


def group_numbers(table: pd.DataFrame, columns: list[str]) -> Rows:
    """A number for each combination of those `columns` that the table has, in order of first appearance."""
    numbers = np.zeros(len(table), np.intp)
    for column in (table[name] for name in columns if name in table and not _is_constant(table[name])):
        own, distinct = pd.factorize(column, use_na_sentinel=False)
        numbers = pd.factorize(numbers * len(distinct) + own)[0] if numbers.any() else own
        if len(distinct) == len(table):
            break
    return numbers


def _is_constant(column: pd.Series) -> bool:
    """Most labels are, and comparing is several times as fast as numbering."""
    return column.empty or bool(
        (column.isna() if pd.isna(first := column.iloc[0]) else (column == first).fillna(False)).all()
    )


def count_labels(table: pd.DataFrame, columns: list[str]) -> dict[tuple[Any, ...], int]:
    """How many rows have each combination of the `columns`, in order of first appearance."""
    numbers = group_numbers(table, columns)
    first = table[columns].iloc[run_starts(np.maximum.accumulate(numbers))]
    return dict(zip(first.itertuples(index=False, name=None), np.bincount(numbers).tolist(), strict=True))


def rows_by_group(numbers: Rows) -> list[Rows]:
    """The rows of each number that occurs, from the least."""
    if not numbers.any():
        return [np.arange(len(numbers))] if len(numbers) else []
    order = np.argsort(numbers, kind="stable")
    return np.split(order, run_starts(numbers[order])[1:])


def run_starts(*columns: NDArray[np.generic]) -> Rows:
    """The rows at which any of the columns differs from the row before, and the first row."""
    changes = np.zeros(len(columns[0]), bool)
    changes[:1] = True
    for column in columns:
        changes[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(changes)


def run_sizes(starts: Rows, count: int) -> Rows:
    return np.diff(starts, append=count)


def sort_order(first: NDArray[Any], *ties: NDArray[Any]) -> Rows:
    """As `lexsort`, most important key first; but quick where `first` is in order and seldom ties, as times do."""
    order = np.argsort(first, kind="stable")
    equal = np.diff(first[order]) == 0
    tied = np.flatnonzero(np.r_[False, equal] | np.r_[equal, False])
    order[tied] = order[tied][np.lexsort([key[order[tied]] for key in (first, *ties)][::-1])]
    return order
