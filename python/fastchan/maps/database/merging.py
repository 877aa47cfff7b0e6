"""Adding a log's records to a database's."""

import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd

from fastchan.maps.database.quantities import check_against_unlabelled, quantities_of
from fastchan.maps.database.records import MEASURED, measured_in, with_joint_scans
from fastchan.maps.logs.merge import completed_from, held_rows
from fastchan.maps.logs.quantities import QUANTITIES


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=5)


def merged(old: pd.DataFrame, added: pd.DataFrame, cell_ids: Collection[str]) -> tuple[pd.DataFrame, int]:
    """`old`, whose transmitters are `cell_ids`, then those of `added` that it lacks; and how many it had already."""
    held = held_rows(added, old)
    if held.all():
        _warn(f"the database already holds all {len(added):,} records of this log")
    elif held.any():
        _warn(f"the database already holds {held.sum():,} of this log's {len(added):,} records")
    if missing := [name for name in measured_in(old) if name not in (*QUANTITIES, *measured_in(added))]:
        _warn(f"the log was read without {', '.join(missing)}, so those maps do not change")
    if held.any():
        old = completed_from(old, added, [MEASURED + name for name in measured_in(added)])
    added = added[~held]
    check_against_unlabelled(old, added)
    known = {name.rpartition("/")[2]: name for name in cell_ids}
    for name in set(added["cell_id"].unique()) - set(cell_ids):
        if (twin := known.get(name.rpartition("/")[2])) and twin.count("/") != name.count("/"):
            _warn(f"{name} is kept apart from {twin}: their logs give different network columns")
    passes = np.where(added["pass"] >= 0, added["pass"] + old["pass"].max() + 1, -1).astype(np.int32)
    records = pd.concat([old, added.assign(**{"pass": passes})], ignore_index=True)
    quantities_of(records)
    return with_joint_scans(records, len(old)), int(held.sum())
