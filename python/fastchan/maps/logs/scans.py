"""Which rows give the level that the receiver was served, where it logged several transmitters at once."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._backend import backend_for
from fastchan.maps.spatial.kdtree import KDTree

from .cells import MAC_ADDRESS
from .tracks import find_tracks, group_numbers, run_starts, seconds_of
from .transmitters import SHORT_RANGE, is_unnamed

Mask = NDArray[np.bool_]

_CELLULAR_SCAN_S = 0.5
_SWEEP_S = 10.0  # a Wi-Fi or Bluetooth scan takes seconds to sweep its channels
_MOST_PLACES_AT_ONCE = 3  # a time that more positions share is only a date
_LEAST_BLOCK_ROWS, _ROWS_AROUND, _LEAST_MIXED_SHARE = 20, 12, 0.3
_FADING_DB = 8.0  # repeats of one transmitter scatter less: Rayleigh fading has 5.6 dB


def serving_rows(table: pd.DataFrame) -> Mask:
    """The rows of each scan's server: the strongest of those that the `serving` column allows, if there is one."""
    serving = table["value_db"].to_numpy() > -np.inf
    if "serving" in table:
        serving &= table["serving"].fillna(True).to_numpy(bool)
    rows = np.flatnonzero(serving)
    networks = pd.Series(group_numbers(table, ["drive", "technology", "operator", "floor"])[rows])
    for own in networks.groupby(networks).indices.values():
        serving[rows[own]] = _strongest(table.iloc[rows[own]])
    return serving


def _strongest(table: pd.DataFrame) -> Mask:
    place = group_numbers(table, ["x", "y", "height_m"])
    ids, names = pd.factorize(table["cell_id"].fillna("") if "cell_id" in table else pd.Series("", table.index))
    in_blocks = 1 < len(run_starts(ids)) <= len(ids) / _LEAST_BLOCK_ROWS
    if in_blocks and place.max() > 0.9 * len(ids) and next(find_tracks(table), None) is None:
        return _strongest_nearby(table[["x", "y"]].to_numpy(), table["value_db"].to_numpy(), ids)
    if place.max() + 1 == len(table):
        return np.ones(len(table), bool)
    technology = table["technology"].iloc[0] if "technology" in table else ""
    seconds, values = seconds_of(table), table["value_db"].to_numpy()
    hears_all = technology in SHORT_RANGE or bool(names.str.fullmatch(MAC_ADDRESS).all())
    by_transmitter = 1 < len(names) == len(run_starts(ids))
    timed = np.isfinite(seconds)
    instants = timed.any() and place.max() < _MOST_PLACES_AT_ONCE * len(pd.unique(seconds[timed]))

    order = np.lexsort((seconds, place))
    place, seconds, ids, values = place[order], seconds[order], ids[order], values[order]
    joined = (np.diff(place) == 0) & ~(np.diff(seconds) > (_SWEEP_S if hears_all else _CELLULAR_SCAN_S))
    if not (hears_all or by_transmitter or instants):
        joined &= np.diff(order) == 1  # otherwise it is another pass over the same spot
    if all(map(is_unnamed, names)) and (technology == "LoRa" or _are_scans(values, np.r_[0, (~joined).cumsum()])):
        ids = np.arange(len(ids))
    elif not hears_all:
        joined &= np.diff(ids) != 0  # a cell logged twice running is a held fix
    if not (joined & (np.diff(ids) != 0)).any():
        return np.ones(len(table), bool)
    heard = pd.DataFrame({"scan": np.r_[0, (~joined).cumsum()], "id": ids, "value": values})
    heard["mean"] = heard.groupby(["scan", "id"], sort=False)["value"].transform("mean")
    server = ids[heard.groupby("scan")["mean"].idxmax().to_numpy()]
    strongest = np.empty(len(table), bool)
    strongest[order] = ids == server[heard["scan"].to_numpy()]
    return strongest


def _strongest_nearby(xy: NDArray[np.float64], values: NDArray[np.float64], ids: NDArray[np.intp]) -> Mask:
    """For transmitters that were each surveyed on their own: the rows of the strongest among those around them.

    If they cover different ground, each row is its place's server.
    """
    strongest, mixed = np.empty(len(xy), bool), 0.0
    with backend_for() as backend:
        tree = KDTree(backend, backend.array(xy))
        for rows in np.array_split(np.arange(len(xy)), len(xy) // 10_000 + 1):
            near = tree.neighbors(backend, backend.array(xy[rows]), _ROWS_AROUND)
            same = ids[near][:, :, None] == ids[near][:, None]
            means = np.einsum("nij,nj->ni", same, values[near]) / same.sum(axis=2)
            strongest[rows] = ids[near[np.arange(len(rows)), means.argmax(axis=1)]] == ids[rows]
            mixed += (ids[near] != ids[rows, None]).mean(axis=1).sum()
    return strongest | (mixed < _LEAST_MIXED_SHARE * len(xy))


def _are_scans(values: NDArray[np.float64], group: NDArray[np.intp]) -> bool:
    """Whether rows without ids that share a place come from several transmitters, rather than repeat one."""
    groups = pd.Series(values).groupby(group).agg(["size", "std", "first", "max"]).query("size > 1")
    if len(groups) < 3 or 2 * groups["size"].sum() < len(values):
        return False
    # Tools list the strongest first, which repeats do only by chance.
    ranked = (groups["first"] == groups["max"]).mean() - (1 / groups["size"]).mean() > 0.35 and len(groups) >= 10
    return bool(groups["std"].median() > (_FADING_DB / 2 if ranked else _FADING_DB))
