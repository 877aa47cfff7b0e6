"""A map's own passes, each replayed against a map of the others, to show how a new pass will depart from it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Rows, Vector
from fastchan._backend import backend_for
from fastchan.maps.database.network_map import NetworkMap
from fastchan.maps.kriging.pass_mmse import PassMMSE, PassSamples
from fastchan.maps.logs.groups import run_sizes, run_starts
from fastchan.maps.model.region import regions_of
from fastchan.maps.model.samples import MOST_ROWS_A_SAMPLE, pass_samples
from fastchan.maps.model.selection import pass_folds
from fastchan.maps.spatial.kdtree import KDTree
from fastchan.maps.spatial.squares import lottery
from fastchan.maps.survey.records import outings_of
from fastchan.maps.survey.scans import Role

_NEIGHBORS = 24
_STRETCH_ROWS, _MOST_STRETCHES = 500, 60  # that are replayed; more would not move what is learned
_MOST_STARTS, _LAGS = 4000, 6  # the rows that are looked ahead from, and how often from each
_LONGEST_LAG = 200  # rows


class Around(NamedTuple):
    """The samples nearest some places, each [..., sample]. The weights of a place's nearest are about 1 a pass."""

    servers: Rows
    passes: Rows
    values: Vector
    weights: Vector
    gap_m: Vector  # [...]: to the nearest

    def take(self, rows: Any) -> Around:
        return Around._make(own[rows] for own in self)


class SampleIndex:
    def __init__(self, samples: PassSamples, step_m: float) -> None:
        self._samples, self._votes, self._step_m = samples, samples.votes * samples.weights, step_m
        with backend_for() as backend:
            self._tree = KDTree(backend, samples.xy)

    def around(self, xy: Vector) -> Around:
        """Of positions [n, 2]. The samples vote as they do for a map's server."""
        with backend_for() as backend:
            near, own = self._tree.neighbors(backend, xy, _NEIGHBORS), self._samples
        offsets = own.xy.take(near, axis=0) - xy[:, None]
        gaps = np.hypot(offsets[..., 0], offsets[..., 1])
        weights = self._votes[near] * np.exp((gaps[:, :1] - gaps) / (0.5 * self._step_m + 0.25 * gaps[:, :1]))
        return Around(own.servers[near], own.passes[near], own.values[near], weights, gaps[:, 0])


class Track(NamedTuple):
    """Places, and what a map says of them on its own scale: NaN where it has no level."""

    xy: Vector
    level: NDArray[np.floating]
    std: NDArray[np.floating]
    server: Rows


class Fold(NamedTuple):
    """Rows in the order of their passes, on a map without those passes."""

    track: Track
    around: Around
    values: Vector
    servers: Rows
    passes: Rows
    outings: Rows
    first: Rows  # of each row's pass
    starts: Rows  # [start]: some of the rows
    ahead: Rows  # [start, lag]: later rows of the same pass that have a level on the map, or -1


class Replay:
    """`index` holds all the samples. There are no `folds` without two passes. Servers are numbered as the map's are."""

    def __init__(self, fitted: NetworkMap, records: pd.DataFrame) -> None:
        self.model, self._recipe = fitted.model.regions[0], fitted.served.tiles.recipe
        regions = regions_of(records, self._recipe, fitted.model.phones, None)
        rows = pd.concat([own._shifted(self.model.change_m) for own in regions])
        # A floor without service anywhere still gets an index.
        rows = rows[serving] if (serving := rows["role"] == Role.SERVING).any() else rows.assign(value_db=0.0)
        rows = rows[["x", "y", "value_db", "weight", "pass", "time", "cell_id"]].sort_index()
        rows = rows.assign(outing=outings_of(rows)).sort_values("pass", kind="stable")
        servers = pd.Index(fitted.served.servers, dtype=str).get_indexer(rows["cell_id"])
        samples, sample_of = pass_samples(rows, servers, self._recipe, self.model.side_m)
        self.index = SampleIndex(samples, self.model.step_m)
        self.steadiness = float(np.mean(np.r_[True, np.diff(servers) == 0]))  # the share of rows that keep the server
        self.folds = list(self._folds(rows.assign(server=servers, sample=sample_of), samples))

    def _folds(self, rows: pd.DataFrame, samples: PassSamples) -> Iterator[Fold]:
        rows = rows[(rows["pass"] >= 0) & (rows.groupby("sample").cumcount() < MOST_ROWS_A_SAMPLE)]  # of a long stop
        stretches = np.arange(len(rows)) // _STRETCH_ROWS
        drawn = np.argsort(lottery(np.unique(stretches)))[:_MOST_STRETCHES]
        rows = rows.assign(left_out=(~(is_drawn := np.isin(stretches, drawn))).cumsum())[is_drawn]
        model, folds, rng = self.model, pass_folds(samples.passes), np.random.default_rng(0)
        for fold, own in rows.groupby(folds[rows["sample"]]) if folds.any() else ():
            xy, given = np.ascontiguousarray(own[["x", "y"]]), samples.take(folds != fold)
            around = SampleIndex(given, model.step_m).around(xy)
            predictor = PassMMSE(given, model.shadowing, model.step_m, None, model.mean_db)
            found = predictor.predict(self._recipe.centers(self._recipe.cells_of(xy)))
            level = np.where(around.gap_m <= model.reach_m, found.mean, np.nan)
            track = Track(xy, level, model.std_db(found.variance, around.gap_m), found.server)
            runs = run_starts(own["pass"].to_numpy(), own["left_out"].to_numpy())
            first = runs.repeat(run_sizes(runs, len(own)))
            starts = np.flatnonzero(rng.random(len(own)) < _MOST_STARTS / len(rows))
            ahead = starts[:, None] + (_LONGEST_LAG ** rng.random((len(starts), _LAGS))).astype(np.intp)
            within = ahead.clip(max=len(own) - 1)
            ahead[(ahead > within) | (first[within] != first[starts, None]) | np.isnan(level[within])] = -1
            values, servers, passes, outings = (
                own[name].to_numpy() for name in ("value_db", "server", "pass", "outing")
            )
            yield Fold(track, around, values, servers, passes, outings, first, starts, ahead)
