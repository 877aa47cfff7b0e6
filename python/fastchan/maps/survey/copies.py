"""The one rule for joining logs: a measurement counts once, however many exports hold it."""

from itertools import product

import numpy as np
import pandas as pd

from fastchan._arrays import Mask, Rows, Vector
from fastchan._backend import backend_for
from fastchan.maps.logs.cells import relabel
from fastchan.maps.logs.groups import run_sizes, run_starts, seconds_of
from fastchan.maps.logs.transmitters import is_unnamed
from fastchan.maps.spatial.kdtree import KDTree
from fastchan.maps.spatial.squares import lottery, near
from fastchan.maps.survey.tracks import clock_of

_SAME_PLACE_M = 1.0  # five decimals of a degree, or a trip through another datum
_ROUNDED_PLACE_M = 8.0  # four decimals
_SAME_LOG_SHARE = 0.9  # of the smaller log's rows; two passes over one road agree in far fewer
_CANDIDATES = 3
_SHIFTS = (0.25, 0), (0.75, 0.5)  # of levels and seconds: values that differ by rounding share a bin under one
_APART_M = 1e6
_LABELS = ["technology", "operator", "floor", "device", "cell_id"]


def _codes(table: pd.DataFrame) -> list[Rows]:
    """A number for each row's value of each label, or -1 where the log does not say."""
    labels = table.reindex(columns=_LABELS).astype("string").fillna("")
    labels["cell_id"] = relabel(labels["cell_id"], lambda name: "" if is_unnamed(name) else name)
    return [pd.factorize(own.mask(own == ""))[0] for _, own in labels.items()]


def _candidates(xy: Vector, levels: Vector, seconds: Vector, logs: Rows, within_m: float = _SAME_PLACE_M) -> Rows:
    """[2, pair]: rows, and rows of earlier logs that lie beside them with about the same level and second."""
    pairs, logs = [np.empty((2, 0), np.intp)], pd.factorize(logs, sort=True)[0]
    # Halving the logs again and again brings each one against all before it, without a search for each.
    for bit, (level_shift, time_shift) in product(range(int(logs.max(initial=0)).bit_length()), _SHIFTS):
        bins = (np.floor(levels + level_shift) + 1000 * np.floor(seconds + time_shift)) * 1009 + (logs >> bit + 1)
        points = xy + _APART_M * np.column_stack([lottery(bins), lottery(-bins - 7)])  # each bin gets its own ground
        earlier, later = (np.flatnonzero(logs >> bit & 1 == half) for half in (0, 1))
        with backend_for() as backend:
            found = earlier[KDTree(backend, points[earlier]).neighbors(backend, points[later], _CANDIDATES)]
        rows, found = later.repeat(found.shape[1]), found.ravel()
        close = sum((axis[rows] - axis[found]) ** 2 for axis in points.T) <= within_m**2
        pairs.append(np.stack([rows, found])[:, close][:, ::-1])  # the nearest last, where it overwrites the others
    return np.hstack(pairs)


def _rounding(table: pd.DataFrame, drives: Rows) -> Rows:
    """0 for rows with all their digits; 1 to 3 for a file, or a large part of one, with six to four decimals."""
    found, sizes = np.zeros(len(table), np.intp), np.bincount(drives)
    for decimals in (6, 5, 4) if "lat" in table else ():
        lat, lon = (table[name].to_numpy() * 10**decimals for name in ("lat", "lon"))
        is_round = abs(lat - np.rint(lat)) + abs(lon - np.rint(lon)) < 2e-5
        if not (is_often := np.bincount(drives[is_round], minlength=len(sizes)) > sizes / 5).any():
            break
        found += is_round & is_often[drives]
    return found


def _originals(table: pd.DataFrame, clock: Vector, logs: Rows, sizes: Rows, sources: Rows) -> Rows:
    """For each row, the one that it is a copy of, or -1. Of two `logs`, the lower number has the originals."""
    xy, codes = table[["x", "y"]].to_numpy(), _codes(table)
    levels = np.nan_to_num(table["value_db"].to_numpy(), nan=-499, neginf=-499).clip(-499, 499)
    heights = np.fmin(*table.reindex(columns=["height_m", "altitude_m"]).to_numpy(float).T)
    timed = np.flatnonzero(~np.isnan(clock))
    pairs = [timed[_candidates(xy[timed], levels[timed], clock[timed], logs[timed], _ROUNDED_PLACE_M)]]
    if len(timed) < len(xy):
        pairs.append(_candidates(xy, levels, np.zeros(len(xy)), logs))
    a, b = np.hstack(pairs)
    alike = abs(levels[a] - levels[b]) <= 0.5
    stamps = seconds_of(table)
    alike &= ~(abs(stamps[a] - stamps[b]) > np.where(np.isnan(clock[a]), 86400, 1)) & ~(
        abs(heights[a] - heights[b]) > 1
    )
    agree = [(own[a] == own[b]) | (own[a] < 0) | (own[b] < 0) for own in codes]
    alike &= np.all(agree[:-1], axis=0)
    a, b, same_id = a[alike], b[alike], agree[-1][alike]
    # The same second, place and level are no coincidence. Otherwise, most of a log's rows must agree.
    shared = pd.Series(a).groupby([logs[a], logs[b]]).transform("nunique").to_numpy() / _SAME_LOG_SHARE
    is_copy = (same_id & ~np.isnan(clock[a]) & (np.hypot(*(xy[a] - xy[b]).T) <= _SAME_PLACE_M)) | (
        shared >= np.minimum(sizes[logs[a]], sizes[logs[b]])
    )
    originals = np.full(len(xy), -1)
    if (is_whole := (shared >= sizes[logs[a]]) & np.isnan(clock[a]) & ~np.isnan(clock[b])).any():
        # Its times let the original drop rows that the copy still has, such as those of a frozen fix.
        rest, beside = _candidates(xy, np.zeros(len(xy)), np.zeros(len(xy)), logs)
        is_rest = np.isin(logs[rest] * len(sizes) + logs[beside], (logs[a] * len(sizes) + logs[b])[is_whole])
        originals[rest[is_rest]] = beside[is_rest]
    originals[a[is_copy]] = b[is_copy]

    # Exact repeats within one source are readings, so each is kept as often as the source that has it most often.
    parts = [*xy.T.round(3), levels.round(3), stamps, np.where(np.isnan(stamps), heights, 0), *codes[:3], codes[4]]
    keys = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(parts))) + 0.0, index=False)
    twins = pd.DataFrame({"key": keys, "source": sources, "row": keys.index})[keys.duplicated(keep=False)]
    twins = twins[twins.groupby("key")["source"].transform("nunique") > 1].sort_values("source", kind="stable")
    first = twins.groupby([twins["key"], twins.groupby(["key", "source"]).cumcount()])["row"].transform("first")
    is_first, rows = (first == twins["row"]).to_numpy(), twins["row"].to_numpy()
    # The first of some twins may still be a copy of a row that says more.
    is_loose = (originals[rows] >= 0) & (keys.to_numpy()[originals[rows]] != twins["key"].to_numpy())
    originals[rows] = np.where(is_first, np.where(is_loose, originals[rows], -1), first)
    return originals


def _beside_others(clock: Vector, logs: Rows) -> Mask:
    """The rows that are under a second from another log's."""
    order = np.argsort(clock, kind="stable")
    clock, starts, found = clock[order], run_starts(logs[order]), np.empty(len(order), bool)
    sizes, padded = run_sizes(starts, len(order)), np.r_[-np.inf, clock, np.inf]
    found[order] = (
        np.minimum(clock - padded[starts].repeat(sizes), padded[starts + sizes + 1].repeat(sizes) - clock) < 1
    )
    return found


def merge_copies(table: pd.DataFrame, columns: list[str], held: int = 0) -> tuple[pd.DataFrame, Rows]:
    """The table, with what copies add to their originals' `columns`; and each row's original, or -1.

    The original is the row with a time, then that with more digits, then that of the earlier `drive`. The first
    `held` rows are a database's, and have been merged already.
    """
    clock, drives = clock_of(table), np.asarray(table.get("drive", np.zeros(len(table))), np.intp)
    logs, copies = (
        drives + (4 * np.isnan(clock) + _rounding(table, drives)) * (drives.max(initial=0) + 1),
        np.full(len(table), -1),
    )
    if np.count_nonzero(sizes := np.bincount(logs)) < 2:
        return table, copies
    xy = table[["x", "y"]].to_numpy()
    among = near(xy, xy[held:], _ROUNDED_PLACE_M).copy() if held else copies < 0
    if not np.isnan(clock[among]).any():  # only logs that ran at the same time can share a row
        among[among] = _beside_others(clock[among], logs[among])
    if not len(rows := np.flatnonzero(among)):
        return table, copies
    originals = _originals(table.iloc[rows], clock[rows], logs[rows], sizes, np.where(rows < held, -1, drives[rows]))
    originals, rows = rows[originals[originals >= 0]], rows[originals >= 0]
    rows, originals = (own[(rows >= held) | (originals >= held)] for own in (rows, originals))
    copies[rows], filled = originals, {}
    for name in columns if len(rows) else ():
        filled[name] = values = table[name].to_numpy(copy=True)
        if name in ("weight", "scan"):  # a copy does not undo ageing, but can bring an option
            (np.minimum if name == "weight" else np.maximum).at(values, originals, values[rows])
        else:
            lacking = np.isnan(values[originals]) & ~np.isnan(values[rows])
            values[originals[lacking]] = values[rows[lacking]]
    return table.assign(**filled), copies
