"""The table that logs are read into."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from fastchan._arrays import Mask

from .filters import Filters, kept_rows
from .shapes import within_both


@dataclass
class Log:
    """The valid records of one or more logs.

    Attributes:
        table: A row per record: x, y (metres), value_db and cell_id; where known lat, lon, time
            (naive UTC, NaT where missing), technology, operator, operator_name, carrier, band, ssid, floor
            and device ("" where missing), height_m or altitude_m, serving (False for a neighbour cell's
            row), scan (2 or more if the columns show a scan), drive (the log's number, from 0, if there are
            several), sender, counter and unheard (of packets with a frame counter: a number for the device, and how
            many packets the log lacks just before this one), and the columns of `measured`.
        crs: The CRS of x and y, such as "EPSG:32633"; None for local metres.
        unit: Of value_db: "dBm" or "dB", or that of the quantity if it is no level.
        dropped: The number of records left out, by reason.
        columns: The file's column that was used for each role.
        notes: What the reader should be told, such as why the times were left out.
        no_service: The rows that had a good fix but no service, with the columns of `table`; None if none.
        quantities: What the levels measure, such as "RSRP", by technology ("" if the log names none).
        measured: The other quantities, such as "SINR". Each is a column of `table`, NaN where missing.
        area: The polygon that the log was clipped to, as WKT in x and y; None if it was not.
        scans: Whether the receiver logged every transmitter that it heard, or only its server; None to decide.
        files: Those that held its rows.
    """

    table: pd.DataFrame = field(repr=False)
    crs: str | None = None
    unit: str = "dB"
    dropped: dict[str, int] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    no_service: pd.DataFrame | None = field(default=None, repr=False)
    quantities: dict[str, str] = field(default_factory=dict)
    measured: list[str] = field(default_factory=list)
    area: str | None = field(default=None, repr=False)
    scans: bool | None = None
    files: list[Path] = field(default_factory=list, repr=False)

    @property
    def rows(self) -> pd.DataFrame:
        """`table` and `no_service` together, in the log's order."""
        return (
            self.table
            if self.no_service is None
            else pd.concat([self.table, self.no_service]).sort_index(kind="stable")
        )

    def filtered(self, **filters: Unpack[Filters]) -> Log:
        """A log of the rows that pass all `filters`: since, until, band, carrier, ssid, operator, floor and within.

        Raises:
            ValueError: No row passes. The message lists what there is.
        """
        kept, area = kept_rows(rows := self.rows, self.crs, filters)
        dropped = Counter(self.dropped) + Counter({"filtered out": int((~kept).sum())})
        return replace(self, dropped=dict(dropped), area=within_both(self.area, area))._with_rows(rows[kept])

    def _with_rows(self, rows: pd.DataFrame) -> Log:
        outage = rows["value_db"] == -np.inf
        return (
            replace(self, table=rows[~outage], no_service=rows[outage])
            if outage.any()
            else replace(self, table=rows, no_service=None)
        )


def drop_rows(log: Log, reason: str, rows: Mask) -> None:
    if rows.any():
        log.dropped[reason] = log.dropped.get(reason, 0) + int(rows.sum())
        log.table = log.table[~rows].reset_index(drop=True)
