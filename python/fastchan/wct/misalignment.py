"""A receiver outside its stated ranges: a step of timing advance, or receive chains of unequal gain.

Either makes a short channel look like a longer one. So each slot also gets loose scores, which allow for both.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._arrays import Mask, Vector
from fastchan._backend import Resident, array_module
from fastchan.phy.channels.profiles import Taps

_PRIOR_NATS = 5.0  # against such a receiver; less would cost accuracy on one that keeps to its ranges
_LAG_HZ = 300e3  # tells delays apart within ±1.7 µs


def either(scores: NDArray[Any], loose: NDArray[Any]) -> Vector:
    """The log-likelihoods under the likelier of the two receivers."""
    return np.maximum(scores, loose - _PRIOR_NATS)


class Misalignment:
    """`is_flat` marks the types that may have a gain for each of the `antennas`.

    The correlation of a slot's tones shows whether a timing outside ±`timing_ns` might explain it.
    """

    def __init__(
        self, offsets_hz: Vector, timing_ns: float, profiles: Sequence[Taps], antennas: int, is_flat: Mask
    ) -> None:
        self._offsets_hz, self._timing_ns = offsets_hz, timing_ns
        lag = int(np.clip(round(_LAG_HZ / np.diff(offsets_hz).min()), 1, len(offsets_hz) // 2))
        self._ns_per_rad = 1e9 / (2 * np.pi * np.median(offsets_hz[lag:] - offsets_hz[:-lag]))
        *shorter, longest = sorted({taps.rms_delay_spread_ns for taps in profiles})
        self.struct = Resident(
            jobs.Misalignment(
                prior_nats=_PRIOR_NATS,
                antennas=antennas,
                is_flat=is_flat,
                lag=lag if timing_ns else 0,
                least_coherence=math.exp(-0.5 * (3 * max(shorter, default=0) / self._ns_per_rad) ** 2),
                timing_cosine=math.cos(min(timing_ns / self._ns_per_rad, math.pi)),
                latest_cosine=math.cos(min((timing_ns + longest) / self._ns_per_rad, math.pi)),
            )
        )

    def moved(self, y: NDArray[np.complex64], correlations: Vector) -> tuple[NDArray[np.complex64], Vector]:
        """Slots with these `correlations` [slot, 2], brought into range; and by how many ns."""
        shifts_ns = np.arctan2(correlations[:, 1], correlations[:, 0]) * self._ns_per_rad - self._timing_ns / 2
        angles = np.outer(2e-9 * np.pi * shifts_ns, array_module(y).asarray(self._offsets_hz)).astype(np.float32)
        turns: NDArray[Any] = np.cos(angles) + 1j * np.sin(angles)
        return y * turns[:, None, None, None], shifts_ns
