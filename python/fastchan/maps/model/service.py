"""Where a network gives no service, by a vote of the passes at each place; and how often a packet arrives."""

from typing import Any

import numpy as np
import pandas as pd
import scipy  # its parts load on first use

from fastchan._arrays import Mask, Vector, group_means
from fastchan._backend import backend_for
from fastchan.maps.model.model import RegionModel
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.model.samples import pass_samples, step_of
from fastchan.maps.spatial.kdtree import KDTree
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.spatial.squares import square_keys
from fastchan.maps.survey.records import is_driven

_VOTERS = 48
_MARGINS = np.linspace(-4, 4, 25)  # in standard deviations of fading; the two ends stand for all beyond them
_SQUARES, _MOST_PACKETS = 16, 30  # that speak for a place; more packets would only outweigh what has changed since
# These four were chosen on made-up networks.
_NEARBY = 0.4  # of the correlation distance, over which a packet's weight falls to 1/e
_HOLE = (-2.5, 1.5)  # the mean and spread of the margin deep in a hole, in the unit of `_MARGINS`
_LEAST_SPREAD = 0.5  # and the least spread elsewhere
_OWN_SPREAD = 0.3  # of a place's probit, about that of the ground around it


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


def untruncated(margin_db: Any, std_db: Any) -> Any:
    """The mean margin of all packets, from that of those which were heard: one step of inverting Mills' ratio."""
    score = np.clip(margin_db / std_db.clip(1e-3), 0, 8)
    return margin_db - np.nan_to_num(std_db * np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi) / scipy.special.ndtr(score))


class Delivery:
    """The share of packets that arrive at a place: (1 - loss) Φ(margin / fading), for an uncertain mean margin.

    The map of levels gives the margin's prior. The `packets` nearby (x, y, sent and heard) correct it, which a map
    of heard levels needs where some were missed.
    """

    def __init__(self, packets: pd.DataFrame, model: RegionModel, loss: float) -> None:
        fit, self._rates = model.shadowing, (1 - loss) * scipy.special.ndtr(_MARGINS)
        self._fading_db = max(float(np.linalg.norm([fit.noise_std_db, fit.pass_std_db, model.scatter_db])), 1.0)
        self._length_m = _NEARBY * np.clip(fit.distance_m, 2 * model.step_m, max(model.reach_m, 2 * model.step_m))
        table = packets[["x", "y", "sent", "heard"]].to_numpy(float)
        squares = pd.factorize(square_keys(table[:, :2], self._length_m / 2), sort=True)[0]
        self._xy = np.ascontiguousarray(group_means(squares, table.T[:2])[0]) if len(table) else table[:, :2]
        self._sent, self._heard = (np.bincount(squares, own) for own in table.T[2:])

    def _counts(self, xy: Vector) -> Vector:
        """[n, 2]: the packets heard and missed around each place, which count for less further off."""
        if not len(self._xy):
            return np.zeros((len(xy), 2))
        with backend_for() as backend:
            near = KDTree(backend, self._xy).neighbors(backend, xy, _SQUARES)
        weights = np.exp(-np.linalg.norm(self._xy[near] - xy[:, None], axis=2) / self._length_m)
        heard, sent = np.vecdot(weights, self._heard[near]), np.vecdot(weights, self._sent[near])
        return np.column_stack([heard, sent - heard]) / np.maximum(sent / _MOST_PACKETS, 1)[:, None]

    def __call__(self, xy: Vector, margin_db: Vector, std_db: Vector, in_hole: Mask) -> tuple[Vector, Vector]:
        """The mean and spread of the share's probit, from the margin over the sensitivity; in a hole, its rim's."""
        special, counts = scipy.special, self._counts(xy)
        mean = margin_db / self._fading_db
        std = np.sqrt(np.fmax((std_db / self._fading_db) ** 2 - 1, _LEAST_SPREAD**2))
        # The hole of one lost packet is much like its rim, and that of many is not.
        depth = in_hole * (counts[:, 1] + 1e-9) / (counts.sum(axis=1) + 1e-9)
        mean = np.where(in_hole, np.fmin(mean, _MARGINS[-1]), mean)
        mean, std = ((own + depth * (end - own))[:, None] for own, end in zip((mean, std), _HOLE, strict=True))
        below = special.ndtr(((_MARGINS[1:] + _MARGINS[:-1]) / 2 - mean) / std)
        chances = np.diff(below, prepend=0, append=1)
        chances *= np.exp(counts @ np.log([self._rates, 1 - self._rates]))
        chances /= chances.sum(axis=1, keepdims=True)
        probits = special.ndtri(self._rates)
        spread = np.sqrt(chances @ probits**2 - (chances @ probits) ** 2 + _OWN_SPREAD**2)
        return special.ndtri(chances @ self._rates) * np.hypot(1, spread), spread
