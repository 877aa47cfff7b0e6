"""What a map's replayed passes say of the next: whether it gets the map's server, and where it fails."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd
from scipy import optimize, special

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.database.replay import Around, Replay
from fastchan.maps.kriging.shadowing import Z90
from fastchan.maps.logs.groups import rows_by_group, run_sizes, run_starts
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.spatial.squares import square_numbers

DRAWS = 1000
_USUAL_RANGES = np.array([2, 8, 32, 128])  # of equal parts of an error, in sides of a sample's square
_USUAL_STEPS, _PRIOR_STEPS = 2**16, 200  # of that process, and of replayed passes that weigh as much
_FEW_VOTES = 0.25
_PRIOR_ROWS = 20.0
_BATCH_VALUES = 2**21


def _votes(around: Around, servers: Rows, step_m: float) -> Vector:
    """[place, 3]: 1, and the logarithms of the votes for the server and against it, which count less from afar."""
    own = np.vecdot(around.weights, around.servers == servers[:, None])
    votes = np.log(np.array([own, around.weights.sum(axis=1) - own]) / (1 + around.gap_m / step_m) + _FEW_VOTES)
    return np.column_stack([np.ones(len(own)), *votes])


def server_chances(replay: Replay, xy: Vector, servers: Rows) -> Vector:
    """That a pass with service gets the map's `servers`, by logistic regression on the votes of the samples there."""
    parts, step_m = [np.empty((0, 4))], replay.model.step_m
    for fold in replay.folds:
        rows = np.column_stack([_votes(fold.around, fold.track.server, step_m), fold.servers == fold.track.server])
        parts.append(rows[~np.isnan(fold.track.level) & (fold.servers >= 0)])
    rows, prior = np.concatenate(parts), np.array([0.0, 1, -1])
    votes, is_right = rows[:, :-1], rows[:, -1]

    def cost(weights: Vector) -> tuple[float, Vector]:
        odds, pull = votes @ weights, _PRIOR_ROWS * (weights - prior)
        total = np.logaddexp(0, odds).sum() - odds @ is_right + pull @ (weights - prior) / 2
        return total, (special.expit(odds) - is_right) @ votes + pull

    return special.expit(_votes(replay.index.around(xy), servers, step_m) @ optimize.minimize(cost, prior, jac=True).x)


def _along(xy: Vector) -> Vector:
    """The way covered by each row. Rows that repeat a fix are spread over the way to the next."""
    fixes = run_starts(*xy.T)
    return np.interp(np.arange(len(xy)), fixes, np.r_[0, np.hypot(*np.diff(xy[fixes], axis=0).T).cumsum()])


def _replayed_errors(replay: Replay) -> tuple[Vector, Rows]:
    """Over the map's spread, pass after pass, and a sample's side apart; and where each outing's begin."""
    parts = [np.empty((3, 0))]
    for fold in replay.folds:
        table = np.array([(fold.values - fold.track.level) / fold.track.std, fold.passes, fold.outings])
        for rows in rows_by_group(fold.first):
            along = _along(fold.track.xy[rows])
            nearest = np.interp(np.arange(0, along[-1], replay.model.side_m), along, rows).round().astype(np.intp)
            parts.append(table[:, nearest[~np.isnan(table[0, nearest])]])
    errors, _, outings = (table := np.hstack(parts))[:, np.lexsort(table[1:])]
    # The map's spread also allows for days that were not driven, so it has the last word on the 90% interval.
    if len(errors) and (edge := np.quantile(abs(errors), 0.9)) > 0:
        return errors * Z90 / edge, run_starts(outings)
    return errors[:0], np.zeros(0, np.intp)


@cache
def _usual_errors() -> Vector:
    """A Gaussian process, for as long as passes over the same ground have not shown a better one."""
    size = _USUAL_STEPS
    apart = np.minimum(np.arange(size), size - np.arange(size))
    gains = np.sqrt(np.fft.rfft(np.exp(-apart[:, None] / _USUAL_RANGES).mean(axis=1)).real)
    errors = np.fft.irfft(gains * np.fft.rfft(np.random.default_rng(0).normal(size=size)))
    return (errors - errors.mean()) / errors.std()


def service_in_holes(rows: pd.DataFrame, xy: Vector, shares: Vector, road_m: float) -> Vector:
    """The chance of service where few passes or none had it, which is the surer the more of them tried."""
    silent = rows[rows["value_db"] == -np.inf]
    if not len(xy) or silent.empty:
        return shares
    places = silent[["x", "y"]].to_numpy()
    counts = silent["pass"].groupby(square_numbers(places, road_m)).transform("nunique").to_numpy()
    passes = counts[NearestSampleDistance(places).nearest(xy)] / (1 - shares)
    return (passes * shares + _FEW_VOTES / 2) / (passes + _FEW_VOTES)


class NewPasses:
    """Each departs from the map as the database's own passes did from some place on, and may lose its service.

    `rows` are the map's serving and silent ones.
    """

    def __init__(self, replay: Replay, rows: pd.DataFrame) -> None:
        (self._errors, self._outings), self._side_m = _replayed_errors(replay), replay.model.side_m
        self._trust = len(self._errors) / (len(self._errors) + _PRIOR_STEPS)
        rows = rows[["pass", "value_db", "metres"]].sort_values("pass", kind="stable")
        silent = rows["value_db"].to_numpy() == -np.inf
        lost_m = np.add.reduceat(rows["metres"].to_numpy(float) * silent, run_starts(rows["pass"].to_numpy(), silent))
        self._loss_m = max(lost_m @ lost_m / (lost_m.sum() or 1), self._side_m)  # as long as a loss of service lasts

    def chances(self, margins: Vector, service: Vector) -> Vector:
        """Of an outage, where the map lies `margins` of its spread above the threshold."""
        below = np.searchsorted(np.sort(self._errors), -margins, "right") / max(len(self._errors), 1)
        return 1 - service * (1 - self._trust * below - (1 - self._trust) * special.ndtr(-margins))

    def outages(self, margins: Vector, service: Vector, along_m: Vector) -> Iterator[Mask]:
        """In batches [draw, step]. None lies where `service` is NaN."""
        rng, own = np.random.default_rng(0), round(DRAWS * self._trust)
        steps, batch = (along_m / self._side_m).astype(np.intp), max(1, _BATCH_VALUES // len(along_m))
        doubtful = np.flatnonzero(service < 1)
        turns = -np.expm1(-np.diff(along_m[doubtful], prepend=0) / self._loss_m)
        for errors, firsts, count in (self._errors, self._outings, own), (_usual_errors(), np.array([0]), DRAWS - own):
            starts = np.arange(count) * len(errors) // max(count, 1)
            for part in range(0, count, batch):
                # Each goes round and round its outing, and so keeps what that day and phone had in common.
                outing = np.searchsorted(firsts, start := starts[part : part + batch, None], "right") - 1
                first, size = firsts[outing], run_sizes(firsts, len(errors))[outing]
                failed = errors[first + (start - first + steps) % size] <= -margins
                luck, turn = rng.random((2, len(failed), len(doubtful)))
                held = np.maximum.accumulate((turn < turns) * np.arange(len(doubtful)), axis=1)
                failed[:, doubtful] |= np.take_along_axis(luck, held, axis=1) >= service[doubtful]
                yield failed
