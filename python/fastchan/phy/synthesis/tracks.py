"""How a drop's channel follows a user along its track.

The standard's channel is drawn at anchors, which lie `ANCHOR_M` apart from the user's place at time 0. Within a quarter
of that from an anchor, its rays only turn by their Doppler shifts. Over the rest of the way they fade into those of the
next, whose clusters are much the same, since both read the same fields.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastchan._arrays import Vector
from fastchan.phy.synthesis.large_scale import Numbers

# A fifth of the least distance over which clusters decorrelate, and many wavelengths, so that the fading from one
# anchor to the next widens the Doppler spectrum little.
ANCHOR_M = 2.0


class Stretches(NamedTuple):
    """The anchors that some users need at some times."""

    row: Numbers  # [anchor]: the first that needs it
    step: Numbers  # [anchor]: its number along the track
    anchors: NDArray[np.int32]  # [row, time]: the one in use; the next one may be fading in
    moved_m: Vector  # [row, time]: from there
    weights: NDArray[np.float32] | None  # [row, time, 2]: of those two, if any is fading

    def blend(self, scattered: Vector, direct: Vector) -> Vector:
        """The power [row] at the first time, from anchors' powers. Direct paths are one wave, and add in amplitude."""
        pairs = np.minimum(self.anchors[:, :1] + np.arange(2), len(self.row) - 1)
        shares = np.array([1, 0]) if self.weights is None else self.weights[:, 0] ** 2
        return (shares * scattered[pairs]).sum(axis=1) + (shares * direct[pairs] ** 0.5).sum(axis=1) ** 2


def position(travelled_m: Vector) -> tuple[Vector, Vector]:
    """The step of the anchor in use, and how far the next has faded in, from 0 to 1."""
    steps = np.floor(ahead := travelled_m / ANCHOR_M + 0.25)
    return steps, np.maximum(2 * (ahead - steps) - 1, 0)


def stretches(travelled_m: Vector, is_one_user: bool) -> Stretches:
    """For `travelled_m` [row, time], where each row is a user, or all are the same one."""
    steps, faded = position(travelled_m)
    flat, is_new = steps.ravel(), np.ones(steps.size, bool)
    np.not_equal(flat[1:], flat[:-1], out=is_new[1:])
    is_new[:: steps.shape[1]] |= not is_one_user
    starts, weights = np.flatnonzero(is_new), None
    stretch, row, step = is_new.cumsum(dtype=np.int32) - 1, starts // steps.shape[1], flat[starts].astype(np.int64)
    if faded.any():
        angles = np.pi / 2 * np.sin(np.pi / 2 * faded) ** 2  # the powers add to 1, and no slope jumps
        weights = np.stack([np.cos(angles), np.sin(angles)], axis=-1, dtype=np.float32)
        counts = 1 + (np.maximum.reduceat(faded.ravel(), starts) > 0)
        firsts = counts.cumsum() - counts
        stretch, row = firsts.astype(np.int32)[stretch], row.repeat(counts)
        step = (step - firsts).repeat(counts) + np.arange(len(row))
    return Stretches(row, step, stretch.reshape(steps.shape), travelled_m - ANCHOR_M * steps, weights)
