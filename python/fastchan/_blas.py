"""Keeping BLAS to one thread around many small solves."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module

from threadpoolctl import ThreadpoolController

# The limit is the whole process's, so the first holder sets it and the last one lifts it.
_lock, _limit, _holders = threading.Lock(), ExitStack(), 0


@cache
def _controller() -> ThreadpoolController:
    import_module("scipy.linalg")  # only the libraries that are loaded by now are found
    return ThreadpoolController()


def _hand_over() -> None:
    """threadpoolctl 3.8 ignores all other threads until the one that set a limit has left a `with` block."""
    with _controller().limit():
        pass


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy and SciPy each bring a pool of threads, which spin against each other and slow such work fivefold."""
    global _holders
    with _lock:
        if not _holders:
            _limit.callback(_controller().limit(limits=1, user_api="blas").restore_original_limits)
            _hand_over()
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()
                _hand_over()
