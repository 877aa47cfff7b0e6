"""The second stage: screening and surveying each batch as a log of its own, and filing its records by place."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastchan._arrays import Mask
from fastchan.distributed.served import spool
from fastchan.distributed.served.blocks import census_of, place_keys, with_turns
from fastchan.distributed.served.job import Job
from fastchan.maps.logs.filters import kept_rows
from fastchan.maps.logs.groups import count_labels, group_numbers, run_starts
from fastchan.maps.logs.log import Log
from fastchan.maps.logs.shapes import area_of, within_both
from fastchan.maps.logs.transmitters import with_one_spelling
from fastchan.maps.survey.records import MEASURED, records_of, voting_rows
from fastchan.maps.survey.scans import Role
from fastchan.maps.survey.screening import screened
from fastchan.maps.survey.survey import Survey
from fastchan.maps.survey.tracks import clock_of

KEY = ["technology", "operator", "floor"]
HEIGHTS = ["height_m", "altitude_m"]
_KEPT = ["x", "y", "value_db", "role", "pass", "time", "cell_id", *KEY, "quantity", "device"]
_PASS_BITS = 32
_MOST_OVERFILL = 2
_PHONES = 100  # of a batch, that may have most rows overall


class Agreed(NamedTuple):
    """What all batches are decided by."""

    log: Log  # without rows
    mapped: str
    operators: list[str]
    quantities: list[str]  # to keep beside the level
    is_whole: bool  # there is one batch, which chooses the CRS


class Batch(NamedTuple):
    number: int
    keys: tuple[int, int]  # the first and the end
    pieces: list[int]


class Decided(NamedTuple):
    """Of one batch."""

    log: Log  # without rows
    unmatched: dict[tuple[str, str], str]  # the filters that no row passed, and why
    census: pd.DataFrame | None = None  # as `census_of` gives it
    servers: Sequence[tuple[str, ...]] = ()  # technology, operator, floor and cell_id
    operator_names: Sequence[tuple[str, ...]] = ()
    decisions: Sequence[str] = ()
    box: Sequence[float] = ()  # the least x and y, and the greatest
    phones: Sequence[tuple[str, int]] = ()  # those with most rows, and their rows


def _passing(rows: pd.DataFrame, crs: str | None, filters: Mapping[str, Any], unmatched: dict[Any, str]) -> Mask:
    """A value that matches nothing is an error only if it does so in every batch, so each is tried alone."""
    kept, outage = np.ones(len(rows), bool), (rows["value_db"] == -np.inf).to_numpy()
    for name, given in filters.items():
        is_label = name in ("band", "carrier", "ssid")
        own = outage & is_label
        for value in given if is_label and not isinstance(given, str | int | float) else [given]:
            one: Any = {name: value}
            try:
                # Rows without service pass, even if the batch has no others.
                own = own | kept_rows(rows.assign(value_db=0.0), crs, one)[0]
            except ValueError as error:
                unmatched[name, str(value)] = str(error)
        kept &= own
    return kept


def network_mark(technology: str, operator: str, floor: str) -> str:
    return f"\n{technology}\t{operator}\t{floor}\n"


def _served_by(records: pd.DataFrame) -> pd.Series:
    """For each row, the marks of the networks that served its pass anywhere, which a block cannot see."""
    serving = records.loc[records["role"] == Role.SERVING, ["pass", *KEY]]
    firsts = serving.iloc[run_starts(np.maximum.accumulate(group_numbers(serving, list(serving))))]
    marks = [""] * (records["pass"].max() + 2)
    for number, *key in sorted(firsts.itertuples(index=False, name=None)):
        marks[number] += network_mark(*key)
    return pd.Series(pd.array(marks, "string[pyarrow]").take(records["pass"].to_numpy()), records.index)


def _read(job: Job, agreed: Agreed, batch: Batch) -> Log:
    parts, count = [], 0
    for piece in batch.pieces:
        parts.append(spool.read(job.parsed(piece), *batch.keys))
        if (count := count + len(parts[-1])) > _MOST_OVERFILL * job.task_rows:
            raise ValueError(
                f"over {job.task_rows:,} rows have one receiver, place and second, or one position and no time; "
                "average such repeats first"
            )
    table = with_one_spelling(spool.frame_of(spool.joined(parts)), agreed.operators)
    table["drive"] = pd.factorize(table["drive"], sort=True)[0]
    lacking = dict.fromkeys((name for name in agreed.log.measured if name not in table), np.nan)
    return replace(agreed.log, table=table.assign(**lacking), dropped={}, notes=[], measured=list(agreed.log.measured))


def decide_batch(job: Job, agreed: Agreed, batch: Batch) -> Decided:
    log, unmatched = _read(job, agreed, batch), dict[tuple[str, str], str]()
    target, log.crs = agreed.log.crs, None
    try:
        log = screened(log, agreed.mapped, pd.DataFrame(), [], job.crs or target, job.outages)
    except ValueError:
        if len(log.table):
            raise
        return Decided(replace(log, table=pd.DataFrame()), unmatched)
    crs = log.crs if agreed.is_whole else target
    if job.filters:
        kept = _passing(rows := log.rows, log.crs, job.filters, unmatched)
        log = log._with_rows(rows[kept])
        if not agreed.is_whole:  # the rest lists what this batch alone holds
            unmatched = {name: why.partition(";")[0] for name, why in unmatched.items()}
        log.dropped = dict(Counter(log.dropped) + Counter({"filtered out": int((~kept).sum())}))
    about = replace(log, table=pd.DataFrame(), no_service=None, crs=crs)
    if job.filters.get("within") is not None:
        about.area = within_both(None, area_of(job.filters["within"], crs))
    if log.table.empty and log.no_service is None:
        return Decided(about, unmatched)
    survey = Survey.of(records_of(log, crs, log.unit), crs).renumbered()
    del log
    # Heights become floors only where all rows are seen together.
    records = survey.records.assign(floor=survey.mapped["floor"]) if agreed.is_whole else survey.records
    measured = [MEASURED + name for name in agreed.quantities if MEASURED + name in records]
    rows = records[[*_KEPT, *measured, *(name for name in HEIGHTS if records[name].notna().any())]]
    rows = rows.assign(served_by=_served_by(rows), clock=clock_of(records))
    xy = rows[["x", "y"]].to_numpy()
    census = census_of(rows, place_keys(xy), [*KEY, "role"], agreed.quantities)
    # A scanner's neighbours outnumber its servers, and bear only on layers.
    rows = rows if agreed.is_whole else voting_rows(rows)
    passes = rows["pass"].to_numpy(np.int64)
    rows = with_turns(rows, passes + 1 + (batch.number << _PASS_BITS))
    rows["pass"] = np.where(passes < 0, -1, passes + (batch.number << _PASS_BITS))
    spool.write(job.decided(batch.number), rows, place_keys(rows[["x", "y"]].to_numpy()))
    phones = Counter(count_labels(records[["device"]][records["role"] != Role.BAD_FIX], ["device"]))
    return Decided(
        about,
        unmatched,
        census,
        list(count_labels(rows.loc[rows["role"] == Role.SERVING, [*KEY, "cell_id"]], [*KEY, "cell_id"])),
        list(count_labels(records, ["operator", "operator_name"])),
        survey.decisions,
        [*xy.min(axis=0).tolist(), *xy.max(axis=0).tolist()],
        [(name, phones[name,]) for (name,) in sorted(sorted(phones), key=phones.__getitem__, reverse=True)[:_PHONES]],
    )
