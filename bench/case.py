"""A speed case: one job done by fastchan and by its peers, through Python, on the same threads."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

OURS = "fastchan"
Contenders = dict[str, Callable[[], object]]


class MissingDataError(Exception):
    """Skips a case."""


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Callable[[], Contenders]
    goals: dict[str, float] = field(default_factory=dict)  # the least speed-up wanted over each peer


def data_file(name: str) -> Path:
    """A file of the folder given by --data."""
    path = Path(os.environ.get("FASTCHAN_BENCH_DATA", "data"), name)
    if not path.exists():
        raise MissingDataError(f"{name} was not found: give its folder with --data")
    return path
