"""Running Python work side by side, where most of its time is spent in kernels and NumPy."""

import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from fastchan._backend import num_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 4  # more would wait for the interpreter's lock, and the kernels start threads of their own


class cached_property(functools.cached_property[Result]):
    """Without the lock that, before Python 3.12, lets only one thread at a time compute it, whatever the instance."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        value = vars(instance)[self.attrname] = self.func(instance)
        return value


@contextmanager
def _pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """It waits for running work, except after Ctrl-C or a signal."""
    pool, is_interrupted = ThreadPoolExecutor(threads), False
    try:
        yield pool
    except BaseException as error:
        is_interrupted = not isinstance(error, Exception | GeneratorExit)
        raise
    finally:
        pool.shutdown(wait=not is_interrupted, cancel_futures=True)


def side_by_side(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `map`. After an error or an interrupt, the items that have not started are dropped."""
    items = list(items)
    if (threads := min(num_threads(), len(items), _MOST_THREADS)) < 2:
        yield from map(work, items)
        return
    with _pool(threads) as pool:
        yield from pool.map(work, items)


def both(first: Callable[[], Result], second: Callable[[], Item]) -> tuple[Result, Item]:
    """`first` runs on this thread, where it can be interrupted, and `second` beside it."""
    if num_threads() < 2:
        later = second()
        return first(), later
    with _pool(1) as pool:
        beside = pool.submit(second)
        return first(), beside.result()
