"""Running Python work in other processes, where threads would only wait for the interpreter's lock."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from fastchan import _progress
from fastchan._backend import num_threads, set_num_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_PROCESSES = 8  # each loads the libraries again, and holds about 0.3 GB


def _start() -> None:
    set_num_threads(1)
    _progress.DELAY_S = math.inf  # the caller draws the bar


def in_processes(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """As `map`, with a process for each of the kernels' threads."""
    from joblib import Parallel, delayed

    count = max(1, min(num_threads(), len(items), _MOST_PROCESSES))
    pool = Parallel(count, backend="loky", return_as="generator", batch_size=1, max_nbytes=None, initializer=_start)
    yield from pool(map(delayed(work), items))
