"""Which rows give the level that the receiver was served, where it logged several transmitters at once."""

from __future__ import annotations

import numpy as np
import pandas as pd

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.spatial.squares import square_numbers

from ..spatial.nearest import place_numbers
from ..spatial.resolution import spacing
from .cells import MAC_ADDRESS
from .tracks import find_tracks, group_numbers, rows_by_group, run_starts, seconds_of
from .transmitters import CELLULAR, SHORT_RANGE, is_unnamed

_CELLULAR_SCAN_S = 0.5
_SWEEP_S = 10.0  # a Wi-Fi or Bluetooth scan takes seconds to sweep its channels
_MOST_PLACES_AT_ONCE = 3  # a time that more positions share is only a date
_FADING_DB = 8.0  # repeats of one transmitter scatter less: Rayleigh fading has 5.6 dB
_LEAST_BLOCK_ROWS = 20
_ROWS_A_SQUARE = 2.5  # of each transmitter, so that the strongest is seldom missing from one
_HANDOVER_DB = 3.0


def serving_rows(table: pd.DataFrame) -> Mask:
    """The rows of each scan's server: the strongest of those that the `serving` column allows, if there is one."""
    serving = table["value_db"].to_numpy() > -np.inf
    if "serving" in table:
        serving &= table["serving"].fillna(True).to_numpy(bool)
    rows = np.flatnonzero(serving)
    for own in rows_by_group(group_numbers(table, ["device", "technology", "operator", "floor"])[rows]):
        serving[rows[own]] = _strongest(table if len(own) == len(table) else table.iloc[rows[own]])
    return serving


def _strongest(table: pd.DataFrame) -> Mask:
    ids, names = pd.factorize(table["cell_id"].fillna("") if "cell_id" in table else pd.Series("", table.index))
    technology = table["technology"].iloc[0] if "technology" in table else ""
    hears_all = technology in SHORT_RANGE or bool(names.str.fullmatch(MAC_ADDRESS).all())
    strongest = _strongest_of_scans(table, ids, all(map(is_unnamed, names)), hears_all, technology == "LoRa")
    if len(names) == 1 or strongest.mean() < 0.7:
        return strongest
    # Without scans, the order of the rows may still show that every transmitter was heard all along.
    runs = len(run_starts(ids))
    if runs <= len(ids) / _LEAST_BLOCK_ROWS:
        together = hears_all or next(find_tracks(table), None) is None
    elif hears_all:
        together = runs >= 2 * len(names)
    else:  # no phone hands over on every other row of a drive
        tracks = find_tracks(table) if technology not in CELLULAR and runs > len(ids) / 2 else ()
        together = sum(len(run_starts(ids[track.rows])) for track in tracks) > max(len(ids) / 2, 3 * len(names))
    if together:
        strongest &= _strongest_nearby(table[["x", "y"]].to_numpy(), table["value_db"].to_numpy(), ids)
    return strongest


def _strongest_of_scans(table: pd.DataFrame, ids: Rows, unnamed: bool, hears_all: bool, is_lora: bool) -> Mask:
    place, strongest = place_numbers(table[["x", "y"]].to_numpy()), np.ones(len(table), bool)
    if (shared := np.bincount(place)[place] > 1).sum() == 0:
        return strongest
    if "height_m" in table and table["height_m"].notna().any():
        place = group_numbers(table.assign(place=place), ["place", "height_m"])
    num_places = np.count_nonzero(np.bincount(place))
    seconds, values = seconds_of(table), table["value_db"].to_numpy()
    by_transmitter, timed = 1 < ids.max() + 1 == len(run_starts(ids)), np.isfinite(seconds)
    instants = timed.any() and num_places <= _MOST_PLACES_AT_ONCE * len(pd.unique(seconds[timed]))

    # A row alone at its place is its own scan, and matters only in telling whether rows without ids are scans.
    order = np.flatnonzero(shared | unnamed)
    order = order[np.lexsort((seconds[order], place[order]))]
    place, seconds, ids, values = place[order], seconds[order], ids[order], values[order]
    joined = (np.diff(place) == 0) & ~(np.diff(seconds) > (_SWEEP_S if hears_all else _CELLULAR_SCAN_S))
    if not (hears_all or by_transmitter or instants):
        joined &= np.diff(order) == 1  # otherwise it is another pass over the same spot
    if unnamed and (is_lora or _are_scans(values, np.r_[0, (~joined).cumsum()])):
        ids = np.arange(len(ids))
    elif not hears_all:
        joined &= np.diff(ids) != 0  # a cell logged twice running is a held fix
    if (joined & (np.diff(ids) != 0)).any():
        scan = np.r_[0, (~joined).cumsum()]
        means = pd.Series(values).groupby([scan, ids], sort=False).transform("mean")
        strongest[order] = ids == ids[means.groupby(scan).idxmax().to_numpy()][scan]
    return strongest


def _strongest_nearby(xy: Vector, values: Vector, ids: Rows) -> Mask:
    """The rows whose transmitter no other clearly beats around them; all, if the transmitters keep apart."""
    strongest, side = np.ones(len(xy), bool), spacing(xy)
    if side == 0:
        return strongest
    while side < np.ptp(xy, axis=0).max() / 4:
        squares = square_numbers(xy, side)
        if len(pd.unique(pairs := squares * (ids.max() + 1) + ids)) * _ROWS_A_SQUARE <= len(ids):
            break
        side *= 1.6
    else:
        return strongest
    if (np.bincount(pd.unique(pairs) // (ids.max() + 1))[squares] > 1).mean() < 0.5:
        return strongest
    # Shifted grids, so that a square's corner does not hide the strongest.
    for shift in side / 2 * np.array([(0, 0), (0, 1), (1, 0), (1, 1)]):
        squares = square_numbers(xy + shift, side)
        means = pd.Series(values).groupby(squares * (ids.max() + 1) + ids).transform("mean")
        strongest &= (means >= means.groupby(squares).transform("max") - _HANDOVER_DB).to_numpy()
    return strongest if strongest.any() else ~strongest


def _are_scans(values: Vector, group: Rows) -> bool:
    """Whether rows without ids that share a place come from several transmitters, rather than repeat one."""
    groups = pd.Series(values).groupby(group).agg(["size", "std", "first", "max"]).query("size > 1")
    if len(groups) < 3 or 2 * groups["size"].sum() < len(values):
        return False
    # Tools list the strongest first, which repeats do only by chance.
    ranked = (groups["first"] == groups["max"]).mean() - (1 / groups["size"]).mean() > 0.35 and len(groups) >= 10
    return bool(groups["std"].median() > (_FADING_DB / 2 if ranked else _FADING_DB))
