"""Reaching a cluster, and streaming tasks through it."""

import logging
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from dask.distributed import Client, LocalCluster

from fastchan._backend import num_threads, set_num_threads

_CONNECT_TIMEOUT_S = 10
WORKER_SETTINGS = {
    # Dask's own setting has the system clear the pages of every new array, which can double a task's time.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    "distributed.deploy.lost-worker-timeout": "5 minutes",  # on a busy machine, one takes over 15 s to start again
}


@contextmanager
def connect(scheduler: str) -> Iterator[Client]:
    """Connect to a Dask cluster, as a context manager.

    Args:
        scheduler: Its address, or "local" to start workers on this machine's loopback interface.

    Yields:
        The client.

    Raises:
        OSError: Nothing answers at the address.
    """
    with ExitStack() as stack:
        if scheduler == "local":
            options: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
            options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
            stack.enter_context(dask.config.set(WORKER_SETTINGS))
            cluster = stack.enter_context(LocalCluster(n_workers=num_threads(), threads_per_worker=1, **options))
            client = stack.enter_context(Client(cluster))
            client.run(set_num_threads, 1)
        else:
            client = stack.enter_context(Client(scheduler, timeout=_CONNECT_TIMEOUT_S))
        yield client


def _with_warnings(function: Callable[..., Any], *arguments: Any) -> tuple[Any, list[str]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        return function(*arguments), [str(own.message) for own in caught if issubclass(own.category, UserWarning)]


def _result(future: Any) -> Any:
    """A worker's warnings would stay in its own log."""
    result, messages = future.result()
    for message in messages:
        warnings.warn(message, stacklevel=3)
    return result


def mapper(client: Client) -> Callable[..., Iterator[Any]]:
    """A `map` that runs on a cluster, with only a few tasks a worker in flight, so that memory stays flat.

    Args:
        client: From `connect`.

    Returns:
        A function for the `mapper` of `build_tiles` or `maps.ChannelDatabase.build`.
    """

    def run(function: Callable[..., Any], *columns: Iterable[Any]) -> Iterator[Any]:
        window, running = 2 * max(1, sum(client.nthreads().values())), deque[Any]()
        for arguments in zip(*columns, strict=True):
            running.append(client.submit(_with_warnings, function, *arguments, pure=False))
            if len(running) > window:
                yield _result(running.popleft())
        while running:
            yield _result(running.popleft())

    return run
