"""The one rule for joining records: each is kept as often as the log that has it most often."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .cells import relabel
from .tracks import seconds_of
from .transmitters import is_unnamed

_SAME_LOG_SHARE = 0.9


def _keys(table: pd.DataFrame) -> NDArray[np.uint64]:
    seconds = seconds_of(table)
    # To the millimetre, since another export may pass through another projection.
    parts = {name: table[name].to_numpy().round(3) + 0.0 for name in ("x", "y", "value_db")}
    # A time tells heights apart already, and format 1 stored none.
    heights = table.reindex(columns=["height_m", "altitude_m"]).to_numpy(float)
    height = np.where(np.isnan(seconds), np.fmin(*heights.T), np.nan)
    parts |= {"time": np.nan_to_num(seconds, nan=np.inf), "height": np.nan_to_num(height, nan=np.inf)}
    for name in {"technology", "operator", "floor"} & set(table):
        parts[name] = table[name].fillna("").array
    if "cell_id" in table:
        parts["cell_id"] = relabel(table["cell_id"], lambda name: "" if is_unnamed(name) else name).array
    return pd.util.hash_pandas_object(pd.DataFrame(dict(sorted(parts.items()))), index=False).to_numpy()


def _shared(table: pd.DataFrame, sources: NDArray[np.integer]) -> pd.DataFrame:
    """By their place, the rows that look like another; copies of one record have the same `key` and `turn`."""
    rows = pd.DataFrame({"key": _keys(table), "source": sources})
    shared = rows[rows["key"].duplicated(keep=False)]
    return shared.assign(turn=shared.groupby(["key", "source"]).cumcount())


def repeated_rows(table: pd.DataFrame, sources: NDArray[np.integer]) -> NDArray[np.bool_]:
    """The rows that an earlier source has too. Repeats within one source are readings, and count separately."""
    repeated, shared = np.zeros(len(table), bool), _shared(table, sources)
    repeated[shared.index] = shared.duplicated(["key", "turn"])
    return repeated


def completed(table: pd.DataFrame, sources: NDArray[np.integer], columns: list[str]) -> pd.DataFrame:
    """With the gaps in `columns` filled from other sources' copies. `table` is indexed from 0."""
    if not columns:
        return table
    shared = _shared(table, sources)
    known = table.loc[shared.index, columns].groupby([shared["key"], shared["turn"]]).transform("first")
    return table.assign(**{name: table[name].fillna(known[name]) for name in columns})


def _beside(old: pd.DataFrame, new: pd.DataFrame) -> NDArray[np.bool_]:
    """The rows of `old` that could be among `new`, so that the work follows the smaller table."""
    return (old["x"].round(3) + 0.0).isin(new["x"].round(3) + 0.0).to_numpy()


def completed_from(old: pd.DataFrame, new: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """`old`, with the gaps in `columns` filled from the copies in `new`."""
    part = old[_beside(old, new)]
    both, sources = pd.concat([part, new], ignore_index=True), np.repeat([0, 1], [len(part), len(new)])
    known = completed(both, sources, columns)[: len(part)].set_axis(part.index)
    return old.assign(
        **{name: known[name].combine_first(old[name]) if name in old else known[name] for name in columns}
    )


def held_rows(new: pd.DataFrame, old: pd.DataFrame) -> NDArray[np.bool_]:
    """The rows of `new` that `old` has already."""
    least, old = _SAME_LOG_SHARE * min(len(old), len(new)), old[_beside(old, new)]
    both, sources = pd.concat([old, new], ignore_index=True), np.repeat([0, 1], [len(old), len(new)])
    held = repeated_rows(both, sources)
    # Format 1 named no quantities, and its reader gave some logs other ids. Such a log matches in all else.
    if "quantity" in old and "quantity" in new and (old["quantity"] == "").any() and (new["quantity"] != "").any():
        alike = repeated_rows(both[["x", "y", "value_db", "time"]], sources) & both["time"].notna().to_numpy()
        held |= alike & (alike.sum() >= least)
    return held[len(old) :]
