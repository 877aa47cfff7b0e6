"""The first stage: parsing each piece, and checking that the pieces can be mapped together."""

import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastchan.distributed.served import spool
from fastchan.distributed.served.batches import keys_and_draws, probed_share
from fastchan.distributed.served.job import Job
from fastchan.distributed.served.sources import Piece, lay_out
from fastchan.maps.logs.files.sheets import NotALogError
from fastchan.maps.logs.log import Log
from fastchan.maps.logs.read import parse_logs
from fastchan.maps.survey.packets import is_counted
from fastchan.maps.survey.placing import place

_MEMBER_BITS = 24


class Read(NamedTuple):
    """Of one piece."""

    log: Log  # its table holds only the probed rows' keys and positions
    rows: int = 0
    keys: tuple[int, int] = (0, 0)  # the least and the greatest
    mapped: str = ""
    operators: Sequence[str] = ()
    is_planar: bool = False


def read_piece(job: Job, number: int, piece: Piece) -> Read:
    if not job.work.is_dir():
        raise FileNotFoundError(f"{job.work.parent} is not there for a worker: all must see the output's folder")
    with tempfile.TemporaryDirectory(dir=job.work) as name:
        # Under its whole path, whose folders may stand for columns.
        lay_out(piece, folder := Path(name + os.path.abspath(piece.folder)))
        try:
            path = folder / piece.members[0].name if piece.is_named else folder
            log, mapped, _ = parse_logs([path], job.options, job.crs, job.day_first)
        except ValueError as error:
            message = str(error).replace(str(folder), str(piece.folder))
            if piece.is_named or not isinstance(error, NotALogError):
                raise ValueError(message) from None
            return Read(Log(pd.DataFrame(), notes=[message.replace("the folder holds no log; it has", "passed over")]))
    if is_counted(table := log.table) and job.outages is not False:
        raise ValueError(
            f"{piece}: lost packets are counted from a device's whole log, which tiles cannot do; "
            "map it into a database, or give --no-outages to map only what was heard"
        )
    log = replace(log, table=pd.DataFrame(), files=[])
    if table.empty:
        return Read(log)
    keys, draws = keys_and_draws(table)
    table["drive"] = (piece.source << _MEMBER_BITS) + np.asarray(table.get("drive", 0), np.int64)
    spool.write(job.parsed(number), table, keys)
    probed = draws < probed_share(job.task_rows)
    log.table = table.filter(["x", "y", "lat", "lon"])[probed].assign(key=keys[probed], draw=draws[probed])
    operators = table["operator"].dropna().unique().tolist()
    return Read(log, len(table), (int(keys.min()), int(keys.max())), mapped, operators, "x" in table)


def _the_same(kinds: Sequence[tuple[Piece, str]]) -> str:
    if len(first := {kind: piece for piece, kind in reversed(kinds)}) > 1:
        (one, here), (other, there), *_ = reversed(first.items())
        raise ValueError(f"{here} holds {one} but {there} {other}, which cannot be mixed; map them apart")
    return kinds[0][1]


def joined_log(job: Job, pieces: Sequence[Piece], reads: Sequence[Read]) -> Log:
    """What the pieces have in common, with all their probed rows."""
    dropped = dict(sum((Counter(read.log.dropped) for read in reads), Counter()))
    notes = [note for read in reads for note in read.log.notes]
    if not (filled := [(piece, read) for piece, read in zip(pieces, reads, strict=True) if read.rows]):
        reasons = [f"{reason}: {count}" for reason, count in dropped.items()] or notes[:1]
        raise ValueError(f"no file holds a valid record ({', '.join(reasons) or 'there are no files'})")
    _the_same([(piece, read.mapped or "levels") for piece, read in filled])
    if job.crs is None:
        _the_same([(piece, "x and y without --crs" if read.is_planar else "degrees") for piece, read in filled])
    logs = [(piece, read.log) for piece, read in filled]
    quantities = {
        name: _the_same([(piece, log.quantities[name]) for piece, log in logs if name in log.quantities])
        for name in sorted({name for _, log in logs for name in log.quantities})
    }
    return Log(
        pd.concat([log.table for _, log in logs]).sort_values(["draw", "key"], ignore_index=True),
        unit=_the_same([(piece, log.unit) for piece, log in logs]),
        dropped=dropped,
        columns={role: name for _, log in reversed(logs) for role, name in log.columns.items()},
        notes=notes,
        quantities=quantities,
        measured=list(dict.fromkeys(name for _, log in logs for name in log.measured)),
        scans=job.scans,
    )


def crs_of(log: Log, given: str | None) -> str | None:
    """The one that suits the probed rows."""
    table = log.table.dropna(subset=log.table.columns.intersection(["x", "lat"]), how="all").reset_index(drop=True)
    if table.empty:
        raise ValueError("nearly all rows lack a position or are the same; check that the right columns were read")
    place(probed := Log(table, columns=log.columns), given)
    return probed.crs
