"""A receiver outside its stated ranges: a step of timing advance, or receive chains of unequal gain.

Either makes a short channel look like a longer one. So each slot also gets loose scores, which allow for both.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan._arrays import Vector
from fastchan._backend import array_module, vecdot
from fastchan.phy.channels.profiles import Taps
from fastchan.wct.subspace import DelayProjection, Subspace

_PRIOR_NATS = 5.0  # against such a receiver; less would cost accuracy on one that keeps to its ranges
_LAG_HZ = 300e3  # tells delays apart within ±1.7 µs
_MOST_IMBALANCE = 10 ** (4 / 20)


def either(scores: NDArray[Any], loose: NDArray[Any]) -> Vector:
    """The log-likelihoods under the likelier of the two receivers."""
    return np.maximum(scores, loose - _PRIOR_NATS)


class LateSlots:
    """Finds the slots that a timing outside ±`timing_ns` might explain, from the correlation of their tones."""

    def __init__(self, offsets_hz: Vector, timing_ns: float, profiles: Sequence[Taps]) -> None:
        self._offsets_hz, self._timing_ns = offsets_hz, timing_ns
        self._lag = lag = int(np.clip(round(_LAG_HZ / np.diff(offsets_hz).min()), 1, len(offsets_hz) // 2))
        self._ns_per_rad = 1e9 / (2 * np.pi * np.median(offsets_hz[lag:] - offsets_hz[:-lag]))
        *shorter, longest = sorted({taps.rms_delay_spread_ns for taps in profiles})
        self._least_coherence = math.exp(-0.5 * (3 * max(shorter, default=0) / self._ns_per_rad) ** 2)
        self._latest_ns = timing_ns + longest

    def __call__(self, y: NDArray[np.complex64], snr: Vector) -> tuple[NDArray[np.intp], Vector]:
        """Their rows, and by how many ns to move each. `snr` is linear."""
        rows = y.reshape(len(y), math.prod(y.shape[1:-1]), y.shape[-1])
        late, early = rows[..., self._lag :], rows[..., : -self._lag]
        product, power = vecdot(late, early).sum(axis=1), vecdot(late, late).real.sum(axis=1)
        delays_ns = np.angle(product) * self._ns_per_rad
        # A long channel's mean delay is later than its timing, so it has other limits than one that looks short.
        least = (self._least_coherence * snr / (1 + snr) - 2 / math.sqrt(math.prod(late.shape[1:]))) * power
        is_short = abs(product) > least
        is_late = delays_ns > np.where(is_short, self._timing_ns, self._latest_ns)
        found = np.flatnonzero(is_late | (delays_ns < -self._timing_ns * is_short))
        return found, delays_ns[found] - self._timing_ns / 2

    def moved(self, y: NDArray[np.complex64], shifts_ns: Vector) -> NDArray[np.complex64]:
        angles = np.outer(2e-9 * np.pi * shifts_ns, array_module(y).asarray(self._offsets_hz)).astype(np.float32)
        turns: NDArray[Any] = np.cos(angles) + 1j * np.sin(angles)
        return y * turns[:, None, None, None]


def unequal_gains(
    projected: DelayProjection, space: Subspace, num_rx: int, unexplained: Vector
) -> tuple[Vector, Vector]:
    """For a single path that leaves `unexplained`: the nats that a gain for each antenna adds, and what is left."""
    parts = projected.inside.reshape(len(unexplained), num_rx, math.prod(projected.inside.shape[1:]) // num_rx)
    sizes = np.sqrt(np.maximum(vecdot(parts, parts).real.T / projected.noise - (parts.shape[2] - 1), 1))
    mean = sizes.sum(axis=0) / num_rx
    allowed = np.minimum(np.maximum(sizes, mean * _MOST_IMBALANCE**-0.5), mean * _MOST_IMBALANCE**0.5)
    saved = ((sizes - mean) ** 2 - (sizes - allowed) ** 2).sum(axis=0) * projected.noise
    left = np.maximum(unexplained - saved, np.minimum(unexplained, projected.noise * space.spare))
    # Each further gain costs the log of its range over its precision.
    cost = (num_rx - 1) * np.log(np.maximum(mean * (math.log(_MOST_IMBALANCE) * math.sqrt(2 / math.pi)), 1))
    return space.samples * np.log(unexplained / left) - cost, left
