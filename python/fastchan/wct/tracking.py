"""Evidence accumulated over slots, allowing for their correlation."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan.phy import estimates
from fastchan.phy.estimates import aliasing_limit_hz as aliasing_limit_hz
from fastchan.wct.catalog import UNKNOWN, Recognizer, softmax

_MOST_NATS = 30.0  # that one slot may hold against a type, so that a freak slot can be outvoted


class Track(NamedTuple):
    """Row i is the verdict from slots 0 to i."""

    names: NDArray[np.str_]  # "unknown" while most slots fit no type
    probabilities: NDArray[np.float64]  # [slot, type]


def independent_slots(count: int, doppler_hz: float, period_s: float) -> NDArray[np.float64]:
    """How many independent slots the first 1, 2, ... are worth, for statistics of second order."""
    n = np.arange(1, count + 1)
    shared = np.cumsum(special.j0(2 * np.pi * doppler_hz * period_s * (n - 1)) ** 2)
    return n**2 / np.cumsum(2 * shared - 1)


def accumulate(recognizer: Recognizer, y: NDArray[Any] | None, scores: NDArray[Any], fits: NDArray[np.bool_]) -> Track:
    """From each slot's log-likelihoods [slot, type]. `y` holds the slots if they are consecutive."""
    count, srs = len(scores), recognizer.srs
    relative = np.maximum(scores - scores.max(axis=1, keepdims=True), -_MOST_NATS) * fits[:, None]
    total, seen = np.cumsum(relative, axis=0), np.arange(1, count + 1)
    if y is not None:
        dopplers = np.array([channel.doppler_hz for channel in recognizer.types])
        fading = [not channel.is_awgn for channel in recognizer.types]
        period_s = srs.period_slots * srs.slot_duration_s
        pair = np.zeros(scores.shape)
        if len(set(dopplers[fading])) > 1:
            distinct, which = np.unique(dopplers, return_inverse=True)
            pair = estimates.doppler_scores(estimates.denoise(y, srs), srs, distinct)[:, which]
            pair = np.maximum(pair - pair.max(axis=1, keepdims=True), -_MOST_NATS)
        # The slots are worth as much as at the Doppler that fits them best, and fading has at least two paths.
        worth = np.array([independent_slots(count, doppler, period_s) for doppler in dopplers]).T
        if any(fading):
            worth = worth[:, fading][np.arange(count), (pair - 1e-9 * dopplers)[:, fading].argmax(axis=1), None]
        total = worth * (total / seen[:, None] + 2 * pair)
    labels = np.array([*recognizer.names, UNKNOWN])
    return Track(labels[np.where(2 * np.cumsum(fits) >= seen, total.argmax(axis=1), -1)], softmax(total))
