"""A speed case: one job done by fastchan and by its peers, through Python, on the same threads."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastchan._backend import on_host

OURS = "fastchan"
# A peer may run in several ways, named "peer/way"; its fastest counts.
Contenders = dict[str, Callable[[], Any]]


class MissingDataError(Exception):
    """Skips a case."""


class Case(NamedTuple):
    name: str
    prepare: Callable[[], Contenders]


def agreeing(contenders: Contenders, tolerance: float, measure: Callable[[Any], Any] = on_host) -> Contenders:
    """Checks that each result lies within `tolerance` of fastchan's, in RMS and as a share of that one's spread."""
    ours = np.asarray(measure(contenders[OURS]()))
    for name, call in contenders.items():
        theirs = np.asarray(measure(call())).reshape(ours.shape)
        assert (np.isnan(theirs) == np.isnan(ours)).all(), f"{name} leaves other places unknown"
        gap = np.sqrt(np.nanmean(abs(theirs - ours) ** 2)) / (np.nanstd(ours) or 1)
        assert gap <= tolerance, f"{name} differs from fastchan by {gap:.2g} of its spread"
    return contenders


def data_file(name: str) -> Path:
    """A file of the folder given by --data."""
    path = Path(os.environ.get("FASTCHAN_BENCH_DATA", "data"), name)
    if not path.exists():
        raise MissingDataError(f"{name} was not found: give its folder with --data")
    return path
