"""What every task of one build is told."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastchan.maps.logs.columns import Options


@dataclass(frozen=True)
class Job:
    work: Path  # a folder that all workers see
    task_rows: int
    options: Options
    crs: str | None  # as it was given
    day_first: bool | None
    scans: bool | None
    outages: bool | None
    filters: Mapping[str, Any]
    device: str | None

    def parsed(self, piece: int) -> Path:
        return self.work / "parsed" / f"{piece}.arrow"

    def decided(self, batch: int) -> Path:
        return self.work / "decided" / f"{batch}.arrow"

    @property
    def output(self) -> Path:
        return self.work / "output"
