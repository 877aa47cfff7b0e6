"""Sums over consecutive slots, carried from one batch to the next so that memory does not grow with the capture."""

import numpy as np

from fastchan._backend import Array, array_module


class Running:
    """Each quantity has a name, under which it is given once for every batch. Axis 0 runs over slots."""

    def __init__(self) -> None:
        self._kept: dict[str, Array] = {}

    def total(self, name: str) -> Array:
        """Over the batches so far."""
        return self._kept.get(name, 0)

    def keep(self, name: str, total: Array) -> None:
        self._kept[name] = total

    def sums(self, name: str, values: Array) -> Array:
        """Row i is the sum over every slot up to this batch's slot i, in double precision."""
        sums = np.cumsum(values, axis=0, dtype=np.result_type(values.dtype, np.int64))
        sums += self.total(name)
        if len(sums):
            self._kept[name] = sums[-1].copy()
        return sums

    def with_earlier(self, name: str, values: Array, count: int) -> Array:
        """`values` after the `count` slots before them, which are zeros at the start."""
        if name not in self._kept:
            self._kept[name] = array_module(values).zeros((count, *values.shape[1:]), values.dtype)
        joined = np.concatenate([self._kept[name], values])
        self._kept[name] = joined[-count:].copy()
        return joined
