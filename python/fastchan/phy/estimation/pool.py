"""Sums over the slots so far, or single slots, in which each counts by its SNR. That undoes jumps in the gain."""

import copy
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan.phy.estimation.delay_spectrum import chance_nepers
from fastchan.phy.estimation.flags import Flag
from fastchan.phy.estimation.front_end import Occasions
from fastchan.phy.estimation.running import Running

_MOST_LEAD = 3.0  # nepers; a slot counts as no cleaner than this against the usual one, or it could outweigh them all


class Pool:
    """Of one batch. With `running`, each row's sum is over all slots up to it."""

    def __init__(self, occasions: Occasions, running: Running | None) -> None:
        thermal = np.minimum(occasions.noise, occasions.between_symbols)  # interference fades, and shows no gain
        self.running, self.heard, logs = running, occasions.power > 0, np.log(thermal)
        self._flags, self._mostly = occasions.flags, dict[Flag, NDArray[np.bool_]]()
        heard, self.count = self.heard, self.tally("heard", self.heard)
        self.looks = self.tally("looks", occasions.links * heard)
        if running:
            # A slot's own noise is used only where it stands out, since weights that follow chance bias the floor.
            usual = running.sums("log noise", logs * heard) / self.count
            is_usual = abs(logs - usual) < chance_nepers(math.prod(occasions.y.shape[1:]))
            is_usual |= (occasions.between_symbols == np.inf) & self.mostly(Flag.INTERFERENCE)
            logs = np.where(is_usual, usual, logs)
            snrs = np.log(np.where(heard, occasions.power / thermal, 1))
            logs += (np.minimum(snrs - running.sums("log SNR", snrs) / self.count, usual - logs) - _MOST_LEAD).clip(0)
        self.weights = np.where(heard, np.exp(-logs), 0)

    def tally(self, name: str, values: NDArray[Any]) -> Any:
        """Without weights."""
        return self.running.sums(name, values) if self.running else values

    def evenly(self, is_steady: NDArray[np.bool_]) -> "Pool":
        """One that gives equal weights while the gain `is_steady`, when more noise is interference and no gain."""
        pool, first = copy.copy(self), self.tally("first weight", self.weights * (self.count == 1))
        pool.weights = np.where(is_steady, first * self.heard, self.weights)
        return pool

    def mostly(self, flags: Flag) -> NDArray[np.bool_]:
        """Whether most slots have any of these."""
        if flags not in self._mostly:
            self._mostly[flags] = (
                2 * self.tally(f"flags {flags}", self.heard & (self._flags & int(flags) != 0)) > self.count
            )
        return self._mostly[flags]

    def __call__(self, name: str, values: NDArray[Any], order: int = 1) -> Any:
        return self.tally(name, (values.T * self.weights**order).T)
