"""Where a network gives no service, by a vote of the passes at each place."""

import numpy as np
import pandas as pd

from fastchan._arrays import Vector
from fastchan._backend import backend_for
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.model.samples import pass_samples, step_of
from fastchan.maps.spatial.kdtree import KDTree
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.survey.records import is_driven

_VOTERS = 48


class ServiceVote:
    """At any place, the share of passes that had service beside the nearest sample."""

    def __init__(self, records: pd.DataFrame, recipe: Recipe, side_m: float) -> None:
        served = records["value_db"].to_numpy() > -np.inf
        samples, _ = pass_samples(records.assign(value_db=0.0), served.astype(np.intp), recipe, side_m)
        radius_m = max(recipe.road_m(side_m), 0.6 * step_of(samples, side_m)) if is_driven(records) else side_m / 2
        self._gaps, self._shares = NearestSampleDistance(samples.xy), samples.servers.astype(float)
        doubtful = np.flatnonzero(NearestSampleDistance(samples.xy[samples.servers == 0])(samples.xy) <= radius_m)
        with backend_for() as backend:
            tree = KDTree(backend, samples.xy)
            for rows in np.array_split(doubtful, len(doubtful) // 20_000 + 1):
                near = tree.neighbors(backend, samples.xy[rows], _VOTERS)
                # Each pass votes once, by its nearest sample.
                near = np.take_along_axis(near, np.argsort(samples.passes[near], axis=1, kind="stable"), axis=1)
                votes = samples.weights[near] * (np.diff(samples.passes[near], axis=1, prepend=-1) != 0)
                votes *= np.linalg.norm(samples.xy[near] - samples.xy[rows, None], axis=2) <= radius_m
                self._shares[rows] = (votes * samples.servers[near]).sum(axis=1) / votes.sum(axis=1)

    def __call__(self, xy: Vector) -> Vector:
        return self._shares[self._gaps.nearest(xy)]
