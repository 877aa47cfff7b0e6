"""Data sets on a cluster. Rows depend only on their numbers, so they equal those made in one process."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.distributed import Client

from fastchan.distributed.cluster import mapper
from fastchan.phy import Dataset


def _block(dataset: Dataset, part: int | None, block_info: Any = None) -> Any:
    start, stop = block_info[None]["array-location"][0]
    return dataset.slots(start, stop) if part is None else dataset.labels(start, stop)[part]


def synthesize(dataset: Dataset) -> tuple[da.Array, da.Array, da.Array]:
    """A data set as lazy Dask arrays.

    Args:
        dataset: The set.

    Returns:
        The slots [row, rx, port, symbol, subcarrier], their labels [row], and their SNRs [row] in dB.
    """
    chunks = da.core.normalize_chunks((dataset.batch_size, *dataset.shape[1:]), dataset.shape)
    y, label, snr_db = (
        da.map_blocks(partial(_block, dataset, part), chunks=chunks[:axes], meta=np.empty((0,) * axes, dtype))
        for part, axes, dtype in ((None, 5, np.complex64), (0, 1, np.int64), (1, 1, np.float64))
    )
    return y, label, snr_db


def batches(client: Client, dataset: Dataset, device: str | None = None) -> Iterator[Any]:
    """Synthesise a data set on a cluster, for `dataset.save(path, batches=...)`.

    Args:
        client: From `connect`.
        dataset: The set.
        device: The workers' device: "cpu" (the default), "cuda" or "cuda:N".

    Returns:
        An iterator over consecutive rows, complex64 [row, rx, port, symbol, subcarrier].
    """
    starts = range(0, len(dataset), dataset.batch_size)
    return mapper(client)(partial(dataset.slots, device=device), starts, (s + dataset.batch_size for s in starts))
