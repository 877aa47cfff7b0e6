"""Evidence accumulated over slots, allowing for their correlation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan._arrays import Vector
from fastchan.phy.estimation import doppler
from fastchan.phy.estimation.doppler import aliasing_limit_hz as aliasing_limit_hz
from fastchan.phy.estimation.running import Running
from fastchan.wct.catalog import UNKNOWN, Recognizer, softmax
from fastchan.wct.misalignment import either
from fastchan.wct.scoring import Scores

_MOST_NATS = 30.0  # that one slot may hold against a type, so that a freak slot can be outvoted
# A type is ruled out if the Doppler measured is more than this factor from its own, and by so many nats.
_DOPPLER_FACTOR, _DOPPLER_NATS = 2.5, 6.0
_DOPPLER_STEPS = 24
# Of the symbols' motion, in standard errors: what one slot may count for, what a real receiver may add to each, and
# the total that rules a type out.
_MOST_MOTION, _MOTION_SLACK, _MOTION_LIMIT = 3.0, 0.1, 5.0


class Track(NamedTuple):
    """Row i is the verdict from slots 0 to i."""

    names: NDArray[np.str_]  # "unknown" while most slots fit no type, or the likeliest has the wrong Doppler
    probabilities: NDArray[np.float64]  # [slot, type]


class Tracker:
    """Call it with one batch of slots after another. Everything that it is given is on the host."""

    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer, self._running = recognizer, Running()
        self._grid = doppler.doppler_grid_hz(recognizer.srs, _DOPPLER_STEPS)
        self._dopplers = np.array([channel.doppler_hz for channel in recognizer.types])

    def _independent_slots(self, count: int, dopplers_hz: Vector) -> Vector:
        """[slot, Doppler]: how many independent slots the first so many are worth, for statistics of second order."""
        distinct, which = np.unique(dopplers_hz, return_inverse=True)
        slots = self._running.sums("periods", np.ones(count))
        turns = 2 * np.pi * self._recognizer.srs.period_s * np.outer(slots - 1, distinct)
        shared = self._running.sums("shared", special.j0(turns) ** 2)
        return (slots[:, None] ** 2 / self._running.sums("pairs", 2 * shared - 1))[:, which]

    def _wrong_doppler(self, seen: doppler.Correlations, worth: Vector, own_worth: Vector) -> NDArray[np.bool_]:
        """[slot, type]: whether the slots so far fade at a rate that is clearly not the type's.

        `worth` is that of the slots at each Doppler of the grid, and `own_worth` at each type's.
        """
        grid, scores = self._grid, doppler.doppler_scores(seen.magnitude, seen.error, self._recognizer.srs, self._grid)
        rows, best, wrong = np.arange(len(scores)), scores.argmax(axis=1), np.zeros(own_worth.shape, bool)
        for place, channel in enumerate(self._recognizer.types):
            own_hz = min(channel.doppler_hz, grid[-1])
            # A direct path hides the Doppler of the rest, and the slowest rates cannot be told from standing still.
            lowest = 0 if channel.taps.los_power_db is not None else own_hz / _DOPPLER_FACTOR
            near = (grid >= lowest) & (grid <= max(own_hz * _DOPPLER_FACTOR, grid[-1] / 200))
            pairs = 2 * np.maximum(worth[rows, best], own_worth[:, place])
            wrong[:, place] = pairs * (scores[rows, best] - scores.T[near].max(axis=0)) > _DOPPLER_NATS
        return wrong

    def _moves_too_fast(self, motion: Vector, fits: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """[slot, type]: whether the symbols of the slots so far differ clearly more than the type's would."""
        symbol_s = self._recognizer.srs.slot_duration_s / 14 if motion.any() else 0
        expected = motion[:, 1:].clip(0) * (np.pi * symbol_s * _DOPPLER_FACTOR * self._dopplers) ** 2
        excess = ((motion[:, :1] - expected) / (1 + expected / 2)).clip(-_MOST_MOTION, _MOST_MOTION) - _MOTION_SLACK
        counted = self._running.sums("moving slots", fits)[:, None]
        return self._running.sums("motion", excess * fits[:, None]) > _MOTION_LIMIT * np.sqrt(counted)

    def __call__(self, found: Scores, seen: doppler.Correlations | None) -> Track:
        """From each slot's scores.

        `seen` is the correlation over time of consecutive slots, and None for independent ones.
        """
        recognizer, running, dopplers, fits = self._recognizer, self._running, self._dopplers, found.fits
        rows, both = np.arange(len(fits)), np.stack([found.aligned, found.loose], axis=1)
        relative = np.maximum(both - both.max(axis=(1, 2), keepdims=True), -_MOST_NATS) * fits[:, None, None]
        totals, slots = running.sums("evidence", relative).swapaxes(0, 1), running.sums("slots", found.is_heard).clip(1)
        wrong = self._moves_too_fast(found.motion, fits)
        if seen is not None:
            fading, pair = [not channel.is_awgn for channel in recognizer.types], np.zeros(wrong.shape)
            all_hz = np.r_[dopplers, np.minimum(dopplers, self._grid[-1]), self._grid]
            worth, limited, on_grid = np.hsplit(
                np.minimum(self._independent_slots(len(rows), all_hz), slots[:, None]), [len(fading), 2 * len(fading)]
            )
            wrong |= self._wrong_doppler(seen, on_grid, limited)
            if len(set(dopplers[fading])) > 1:
                pair = doppler.doppler_scores(seen.magnitude, seen.error, recognizer.srs, dopplers).astype(float)
                pair = np.maximum(pair - pair.max(axis=1, keepdims=True), -_MOST_NATS)
            # The slots are worth as much as at the Doppler that fits them best, and fading has at least two paths.
            if any(fading):
                worth = worth[:, fading][rows, (pair - 1e-9 * dopplers)[:, fading].argmax(axis=1), None]
            totals = worth * (totals / slots[:, None] + 2 * pair)
        total = either(*totals)
        best, labels = total.argmax(axis=1), np.array([*recognizer.names, UNKNOWN])
        named = (2 * running.sums("fits", fits) >= slots) & ~wrong[rows, best]
        return Track(labels[np.where(named, best, -1)], softmax(total))

    def of_probabilities(self, probabilities: Vector, seen: doppler.Correlations | None) -> Track:
        """From a network's [slot, type], which takes every slot for one of its types."""
        logs, every = np.log(probabilities + 1e-300), np.ones(len(probabilities), bool)
        return self(Scores(logs, every, np.zeros(logs.shape), logs, logs, every, np.zeros((len(logs), 2))), seen)
