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


def repeated_rows(table: pd.DataFrame, sources: NDArray[np.integer]) -> NDArray[np.bool_]:
    """The rows that an earlier source has too. Repeats within one source are readings, and count separately."""
    rows = pd.DataFrame({"key": _keys(table), "source": sources})
    shared = rows[rows["key"].duplicated(keep=False)]
    turns = shared.assign(turn=shared.groupby(["key", "source"]).cumcount())
    repeated = np.zeros(len(table), bool)
    repeated[shared.index] = turns.duplicated(["key", "turn"])
    return repeated


def held_rows(new: pd.DataFrame, old: pd.DataFrame) -> NDArray[np.bool_]:
    """The rows of `new` that `old` has already."""
    both, sources = pd.concat([old, new], ignore_index=True), np.repeat([0, 1], [len(old), len(new)])
    held = repeated_rows(both, sources)
    # Format 1 named no quantities, and its reader gave some logs other ids. Such a log matches in all else.
    if "quantity" in old and "quantity" in new and (old["quantity"] == "").any() and (new["quantity"] != "").any():
        alike = repeated_rows(both[["x", "y", "value_db", "time"]], sources) & both["time"].notna().to_numpy()
        held |= alike & (alike.sum() >= _SAME_LOG_SHARE * min(len(old), len(new)))
    return held[len(old) :]
