"""Adding a log's records to a database's, and ageing the older ones."""

import warnings
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastchan._arrays import Rows
from fastchan.maps.database.quantities import check_against_unlabelled, quantities_of
from fastchan.maps.logs.quantities import QUANTITIES
from fastchan.maps.logs.times import dated
from fastchan.maps.logs.transmitters import renamed, with_one_spelling
from fastchan.maps.survey.copies import merge_copies
from fastchan.maps.survey.packets import PACKET, is_counted, with_holes_anew
from fastchan.maps.survey.records import MEASURED, RETIRED, halved_with_age, measured_in
from fastchan.maps.survey.survey import Survey

_ROLLOVER_DAYS = 7168  # GPS counts weeks in ten bits, and some receivers start again from 0


class Merged(NamedTuple):
    survey: Survey
    held: int  # of the log's records, those that were here already
    changed: Rows | None  # the records that are new or decided otherwise; None if ageing changed them all, or some went


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=5)


def _joined(old: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    added = added.assign(drive=added["drive"] + np.int32(old["drive"].max() + 1), role=np.int8(0))
    return pd.concat([old, added], ignore_index=True)


def _named_alike(old: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    """A database keeps its own names for a network: its operator's spelling, and no technology if it had none."""
    added = with_one_spelling(added, old["operator"].unique())
    if (old["technology"] == "").all() and len(technologies := set(added["technology"].unique()) - {""}) == 1:
        unnamed = renamed(added, "technology", dict.fromkeys(technologies, ""))
        if unnamed["cell_id"].isin(set(old["cell_id"].unique()) - {""}).any():
            return unnamed
    return added


def lacking(stored: pd.DataFrame, records: pd.DataFrame) -> int:
    """How many of the `stored` records, of any format, are not among `records`."""
    both = _joined(records, stored.assign(drive=stored.get("drive", 0)))
    return len(stored) - int((merge_copies(both, [], len(records))[1] >= 0).sum())


def _check_against(old: pd.DataFrame, added: pd.DataFrame, cell_ids: Collection[str]) -> None:
    check_against_unlabelled(old, added)
    known = {name.rpartition("/")[2]: name for name in cell_ids}
    for name in set(added["cell_id"].unique()) - set(cell_ids):
        if (twin := known.get(name.rpartition("/")[2])) and twin.count("/") != name.count("/"):
            _warn(f"{name} is kept apart from {twin}: their logs give different network columns")


def _warn_of_dates(newest: pd.Timestamp, added: pd.DataFrame) -> None:
    if (own := dated(added["time"]).max()) < newest and (
        (newest - own).days > _ROLLOVER_DAYS / 2 or added["weight"].max() < RETIRED
    ):
        _warn(
            f"the log's records end on {own:%Y-%m-%d} and the database's on {newest:%Y-%m-%d}, so they count as old, "
            "and newer ones supersede them; if the dates are wrong, as after a GPS week rollover, mend them"
        )


def merged(
    survey: Survey,
    added: pd.DataFrame,
    crs: str | None,
    cell_ids: Collection[str],
    half_life_days: float | None = None,
    old_weight: float = 1.0,
) -> Merged:
    """`survey`, whose transmitters are `cell_ids`, with those of `added` that it lacks."""
    old = survey.records
    if missing := [name for name in measured_in(old) if name not in (*QUANTITIES, *measured_in(added))]:
        _warn(f"the log was read without {', '.join(missing)}, so those maps do not change")
    records = _joined(old, _named_alike(old, added))
    columns = ["weight", "scan", *(MEASURED + name for name in measured_in(records))]
    columns += [name for name in PACKET if name in records]
    records, originals = merge_copies(records, columns, len(old))
    is_new, is_held = np.arange(len(records)) >= len(old), np.zeros(len(records), bool)
    is_held[originals[originals >= 0]] = True
    if (held := int((originals >= 0).sum())) >= len(added):
        _warn(f"the database already holds all {len(added):,} records of this log")
    elif held:
        _warn(f"the database already holds {held:,} of this log's {len(added):,} records")
    if held:
        records, is_new, is_held = records[originals < 0], is_new[originals < 0], is_held[originals < 0]
    _check_against(old, fresh := records[is_new & ~is_held], cell_ids)
    quantities_of(records)
    weights = records["weight"].to_numpy()
    if old_weight < 1:
        # A log that brings nothing new can only be meant to count for more than the rest.
        aged = (~is_new | is_held) if len(fresh) or is_held.all() else ~is_held
        records = records.assign(weight=np.where(aged, old_weight * weights, weights))
    if half_life_days is not None:
        records = records.assign(weight=halved_with_age(records, half_life_days))
    if len(fresh):
        _warn_of_dates(records["time"][~is_new].max(), records[is_new])
    is_aged = (records["weight"] != weights).any()
    records, withdrawn = with_holes_anew(records) if is_counted(records) else (records, old.index[:0])
    decided = Survey.of(records, crs)
    changed = (decided.records.index >= len(old)) | (decided.records["role"] != records["role"][decided.records.index])
    is_local = not (is_aged or (withdrawn < len(old)).any())
    return Merged(decided.renumbered(), min(held, len(added)), np.flatnonzero(changed) if is_local else None)
