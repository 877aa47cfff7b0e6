"""Where a network gives no service: the rows that say so, and the vote of the passes at each place."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Vector
from fastchan._backend import backend_for
from fastchan.maps.database.driven import pass_samples, step_of
from fastchan.maps.database.recipe import Recipe
from fastchan.maps.database.records import SUPERSEDED, Role, is_driven
from fastchan.maps.logs.outages import sustained
from fastchan.maps.logs.tracks import group_numbers, seconds_of
from fastchan.maps.logs.transmitters import SHORT_RANGE
from fastchan.maps.spatial.kdtree import KDTree
from fastchan.maps.spatial.nearest import NearestSampleDistance

# LTE is no fallback from NR, which phones add to it only when traffic calls for it.
_OLDER, _NEWER = ["GSM", "UMTS", "CDMA"], ("LTE", "NR")
_SERVED_NEARBY_M = 75.0
_VOTERS = 32


def outage_rows(records: pd.DataFrame, technology: str, served: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Among one operator's records, those without service on `technology`, whose serving rows are `served`."""
    outage = (records["role"] == Role.NO_SERVICE).to_numpy()
    unnamed = (records["technology"] == "").to_numpy(bool)
    # A pass that only ever had other technologies may have been unable to use this one.
    passes, serving = records["pass"].to_numpy(), (records["role"] == Role.SERVING).to_numpy()
    general = unnamed & (np.isin(passes, passes[served]) | ~np.isin(passes, passes[serving]))
    # Wi-Fi and the like share a log with a phone's cells, whose silence says nothing of them.
    general &= technology not in SHORT_RANGE or bool(records["technology"].isin(["", technology]).all())
    outage = outage & (general | (records["technology"] == technology).to_numpy(bool))
    if technology in _NEWER:
        outage |= _fallback_rows(records, served)
    return outage


def _fallback_rows(records: pd.DataFrame, served: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Where a pass that had the network fell back to 2G or 3G, and no other pass had LTE or NR nearby.

    Phones linger on an old technology and are steered to it, so any other pass that did better outweighs this.
    """
    older = (records["technology"].isin(_OLDER) & (records["role"] == Role.SERVING)).to_numpy(bool)
    newer = (records["technology"].isin(_NEWER) & (records["role"] == Role.SERVING)).to_numpy(bool)
    found, passes = np.zeros(len(records), bool), records["pass"].to_numpy()
    weights = records["weight"].to_numpy()
    xy, seconds = records[["x", "y"]].to_numpy(), seconds_of(records)
    for number in np.intersect1d(passes[older & (passes >= 0)], passes[served]):
        rows = np.flatnonzero((passes == number) & (records["role"] == Role.SERVING).to_numpy())
        rows = rows[np.argsort(seconds[rows], kind="stable")]
        rows = rows[sustained(older[rows], seconds[rows], group_numbers(records.iloc[rows], ["x", "y"]))]
        if len(rows):
            low, high = xy[rows].min(axis=0) - _SERVED_NEARBY_M, xy[rows].max(axis=0) + _SERVED_NEARBY_M
            recent = weights >= SUPERSEDED * weights[rows].min()
            others = xy[newer & recent & (passes != number) & ((xy >= low) & (xy <= high)).all(axis=1)]
            found[rows] = NearestSampleDistance(others)(xy[rows]) > _SERVED_NEARBY_M if len(others) else True
    return found


class ServiceVote:
    """At any place, the share of the passes nearest to it that had service there."""

    def __init__(self, records: pd.DataFrame, recipe: Recipe, side_m: float) -> None:
        served = records["value_db"].to_numpy() > -np.inf
        self._samples, _ = pass_samples(records.assign(value_db=0.0), served.astype(np.intp), recipe, side_m)
        self._alike_m = step_of(self._samples, side_m) if is_driven(records) else side_m / 2
        self._to_outage = NearestSampleDistance(self._samples.xy[self._samples.servers == 0])
        self._to_service = NearestSampleDistance(self._samples.xy[self._samples.servers == 1]) if served.any() else None
        with backend_for() as backend:
            self._tree = KDTree(backend, backend.array(self._samples.xy))

    def __call__(self, xy: Vector) -> Vector:
        if self._to_service is None:
            return np.zeros(len(xy))
        # Only where both kinds of sample are about as near is there anything to vote on.
        lead, samples = self._to_outage(xy) - self._to_service(xy), self._samples
        share, doubtful = (lead > 0).astype(float), np.flatnonzero(abs(lead) <= self._alike_m)
        for rows in np.array_split(doubtful, len(doubtful) // 20_000 + 1):
            with backend_for() as backend:
                near = self._tree.neighbors(backend, backend.array(xy[rows]), _VOTERS)
            distances = np.linalg.norm(samples.xy[near] - xy[rows, None], axis=2)
            # Each pass votes by its nearest sample, if that is about as near as any.
            by_pass = np.argsort(samples.passes[near], axis=1, kind="stable")
            nearest_of_pass = np.empty(near.shape, bool)
            changes = np.diff(np.take_along_axis(samples.passes[near], by_pass, axis=1), axis=1, prepend=-1) != 0
            np.put_along_axis(nearest_of_pass, by_pass, changes, axis=1)
            votes = samples.weights[near] * nearest_of_pass * (distances <= distances[:, :1] + self._alike_m)
            share[rows] = (votes * samples.servers[near]).sum(axis=1) / votes.sum(axis=1)
        return share
