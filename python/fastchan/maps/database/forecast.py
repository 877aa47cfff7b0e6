"""The level and the server ahead of a pass, as the map plus terms that fade with distance.

The terms come from the pass's latest rows. Their weights are fitted to the database's own passes, replayed.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.database.replay import Around, Fold, Replay, Track
from fastchan.maps.kriging.shadowing import Z90
from fastchan.maps.model.passes import UNSEEN_PASS_DB
from fastchan.maps.model.selection import FOLDS

HISTORY_ROWS = 128
_FADES = np.array([0.5, 2, 8, 32, 128])  # the distances over which a term may fade, in sides of a sample's square
_MEMORIES = np.array([10, 100])[:, None, None]  # over which the pass's errors are averaged, likewise
_SHIFTS, _SIGNS = 7, 9
_FEW = 0.25  # of a sample or a row: it draws a mean of little towards its prior
_USUAL_STEP_DB = 1.5  # of the error, from row to row
_STEADY_ROWS = 16
_PRIOR_PAIRS = 30.0  # of a row and a later one, that weigh as much as a prior
_INDEPENDENT_ROWS = 200  # pairs that start this far apart
_BLOCK = 4096  # places at a time
_ROUNDS, _STRENGTH = 10, 5.0  # of the fits to the signs


class History(NamedTuple):
    """The latest rows of some passes, with the newest last."""

    xy: Vector  # [pass, row, 2]
    errors: Vector  # [pass, row]: against the map; NaN off it, and before the pass began
    stayed: Vector  # [pass, row]: 1 if the row before had the same server, and else 0; NaN if there was none
    value: Vector  # [pass], of the newest row
    server: Rows  # [pass], likewise


def _lead(around: Around, members: Mask) -> tuple[Vector, Vector]:
    """How far some of the samples lie above them all, and their share."""
    total, weights = around.weights.sum(axis=-1), around.weights * members
    own, mean = weights.sum(axis=-1), np.vecdot(around.weights, around.values) / total
    return (np.vecdot(weights, around.values) - own * mean) / (own + _FEW), own / total


def _nonnegative_fit(terms: Vector, wanted: Vector, prior: Vector, strength: float) -> Vector:
    """Weights on `terms` [pair, term] by least squares, drawn towards the `prior`."""
    from scipy import optimize

    root = np.linalg.cholesky(terms.T @ terms + strength * np.eye(len(prior)))
    return optimize.nnls(root.T, np.linalg.solve(root, terms.T @ wanted + strength * prior), maxiter=10_000)[0]


def _ridge(terms: Vector, wanted: Vector, weights: Vector, prior: Vector) -> Vector:
    weighted: Any = terms.T * weights
    return np.linalg.solve(weighted @ terms + _STRENGTH * np.eye(len(prior)), weighted @ wanted + _STRENGTH * prior)


def _quantile_fit(terms: Vector, wanted: Vector, share: float) -> Vector:
    """Weights with which that share of `wanted` lies below the fit, by reweighted least squares."""
    found = zeros = np.zeros(terms.shape[1])
    for _ in range(_ROUNDS):
        misses = wanted - terms @ found
        found = _ridge(terms, wanted, np.where(misses > 0, share, 1 - share) / np.maximum(abs(misses), 0.03), zeros)
    return found


class Forecast:
    def __init__(self, replay: Replay) -> None:
        self._index, self._side_m, self._steadiness = replay.index, replay.model.side_m, replay.steadiness
        blank = np.empty((0, _SHIFTS * len(_FADES))), np.empty((0, _SIGNS * (len(_FADES) - 1))), *np.empty((5, 0))
        parts = (self._pairs(fold, number) for number, fold in enumerate(replay.folds) if len(fold.starts))
        shifts, signs, errors, std, stays, agrees, stretches = map(np.concatenate, zip(blank, *parts, strict=True))

        # Until passes over the same ground show more, half an error lasts some samples, and a server about as long.
        prior, strength = np.zeros((_SHIFTS, len(_FADES))), _PRIOR_PAIRS * UNSEEN_PASS_DB**2
        prior[2, 2], prior[3, 3] = 0.5, 0.2
        misses = errors - shifts @ _nonnegative_fit(shifts, errors, prior.ravel(), strength)
        # The evidence for each term is lowered by its standard error, so that one which gains nothing does no harm.
        doubt = np.linalg.norm(pd.DataFrame(shifts * misses[:, None]).groupby(stretches).sum(), axis=0)
        self._level = _nonnegative_fit(shifts, errors, prior.ravel() - doubt / strength, strength)
        self._spread = _quantile_fit(signs, np.log(abs(errors - shifts @ self._level) / (Z90 * std) + 1e-3), 0.9)
        self._staying = _ridge(signs, stays, 1.0 * (stays != agrees), np.eye(signs.shape[1])[2])

    def _terms(self, past: History, here: Around, track: Track, ahead: Around) -> tuple[Vector, Vector]:
        """Shifts of the level, and signs of how sure it is and of whether the server stays: each [pass, place, term].

        `here` is around each pass's newest row, and `ahead` around its `track` [pass, place].
        """
        offsets, known = past.xy - past.xy[:, -1:], past.errors == past.errors
        errors = np.where(known, past.errors, 0)
        weights = known * np.exp(np.hypot(offsets[..., 0], offsets[..., 1]) / (-self._side_m * _MEMORIES))
        steps = weights[1, :, 1:] * known[:, :-1]
        unrest = (np.vecdot(steps, abs(errors[:, 1:] - errors[:, :-1])) / _USUAL_STEP_DB + 2) / (steps.sum(axis=1) + 2)

        # The passes that had this server here show which servers, and so which levels, come next.
        alike = here.servers == past.server[:, None]
        fellows = np.where(alike & (here.weights > 0.1), here.passes, -1)
        is_fellow = (ahead.passes[..., None] == fellows[:, None, None]).any(axis=3)
        same = ahead.servers == past.server[:, None, None]
        (lead, share), (leads, shares) = _lead(here, alike), _lead(ahead, np.array([same, is_fellow, same & is_fellow]))
        upset = abs(shares[0] - share[:, None])

        shifts, signs = np.empty((_SHIFTS, *upset.shape)), np.empty((_SIGNS, *upset.shape))
        shifts[0] = past.value[:, None] - track.level  # to the last reading
        shifts[1] = ((errors[:, -1] - lead) * known[:, -1])[:, None]  # its error, less what its server explains
        shifts[2] = errors[:, -1:] * (1 - upset)  # its error, as far as its server's share holds
        shifts[3:5] = (np.vecdot(weights, errors) / (weights.sum(axis=2) + _FEW))[..., None]
        shifts[5:] = leads[:2]
        signs[0], signs[1], signs[2] = 1, np.log(track.std / UNSEEN_PASS_DB), np.log(unrest)[:, None]
        signs[3], signs[4], signs[5], signs[6] = upset, share[:, None], shares[0], shares[1] - shares[2]
        signs[7], signs[8] = (np.log1p(abs(own) / UNSEEN_PASS_DB) for own in (shifts[0], errors[:, -1:]))

        # What a pass shows is of its server, so it says nothing where each row has another, as in a log of handovers.
        # A lone row could be either, and counts half.
        stayed = past.stayed[:, -_STEADY_ROWS:]
        steady = ((stayed == 1).sum(axis=1) + _FEW * self._steadiness) / ((stayed >= 0).sum(axis=1) + 2 * _FEW)
        offsets = track.xy - past.xy[:, -1:]
        gaps = np.hypot(offsets[..., :1], offsets[..., 1:])
        fades = (steady[:, None, None] * np.exp(gaps / (-self._side_m * _FADES)))[:, :, None]
        # Far ahead the spread is the map's, which was calibrated on other days.
        return (
            (shifts.transpose(1, 2, 0)[..., None] * fades).reshape(*upset.shape, -1),
            (signs.transpose(1, 2, 0)[..., None] * fades[..., :-1]).reshape(*upset.shape, -1),
        )

    def _pairs(self, fold: Fold, number: int) -> tuple[Any, ...]:
        """Of each row and later one: the terms, the map's error and spread, whether the first row's server and the
        map's were right, and a number for their stretch.
        """
        starts, ahead, servers, errors = fold.starts, fold.ahead, fold.servers, fold.values - fold.track.level
        rows = starts[:, None] + np.arange(1 - HISTORY_ROWS, 1)
        since, rows = rows - fold.first[starts, None], rows.clip(0)
        stayed = np.where(since > 0, servers[rows] == servers[rows - 1], np.nan)
        known = np.where(since >= 0, errors[rows], np.nan)
        past = History(fold.track.xy[rows], known, stayed, fold.values[starts], servers[starts])
        track = Track._make(own[ahead] for own in fold.track)
        terms = self._terms(past, fold.around.take(starts), track, fold.around.take(ahead))
        stretches = (starts // _INDEPENDENT_ROWS * FOLDS + number)[:, None].repeat(ahead.shape[1], axis=1)
        right = servers[ahead] == past.server[:, None], servers[ahead] == track.server
        return tuple(own[ahead >= 0] for own in (*terms, errors[ahead], track.std, *right, stretches))

    def __call__(self, past: History, track: Track) -> tuple[Vector, Vector, Mask]:
        """Of one pass: the level along the `track`, its spread, and where the server is likelier than the map's."""
        found = np.empty((3, len(track.xy)))
        for first in range(0, len(track.xy), _BLOCK):
            own = Track._make(part[None, first : first + _BLOCK] for part in track)
            around = self._index.around(np.concatenate([past.xy[0, -1:], own.xy[0]]))
            shifts, signs = self._terms(past, around.take(np.s_[:1]), own, around.take(np.s_[None, 1:]))
            level, std = own.level + shifts @ self._level, own.std * np.exp(signs @ self._spread)
            found[:, first : first + _BLOCK] = level[0], std[0], signs[0] @ self._staying
        return found[0], found[1], found[2] > 0.5
