"""Regrouping rows so that each receiver's day lies in one batch, as the rows alone decide.

A row's key orders it by receiver, day, place and time of day. Batches end at the widest gaps between keys, so only a
day that would overfill a batch is cut by place: that of a crowd without names, or rows without times.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Vector
from fastchan.maps.logs.groups import seconds_of
from fastchan.maps.spatial.squares import lottery

Keys = NDArray[np.int64]

LAST_KEY = 2**62
_RECEIVER_BITS, _DAY_BITS, _AXIS_BITS, _TIME_BITS = 10, 9, 13, 17
_SQUARE_M, _DEGREE_M = 250.0, 111_000.0
_PROBES = 400  # in a batch, which then holds its share of the rows to about 5%
_FILL = 0.9


def _positions(table: pd.DataFrame) -> Vector:
    """Roughly in metres, since no CRS is chosen yet; 0 without a fix."""
    given = table.reindex(columns=["x", "y", "lon", "lat"]).to_numpy(float)
    return np.nan_to_num(np.where(np.isnan(given[:, :2]), _DEGREE_M * given[:, 2:], given[:, :2])).clip(-1e9, 1e9)


def _z_order(xy: Vector) -> Keys:
    steps = np.arange(2**_AXIS_BITS)
    spread = sum((steps >> bit & 1) << 2 * bit for bit in range(_AXIS_BITS))
    column, row = (np.take(spread, np.floor(axis / _SQUARE_M).astype(np.int64) % len(steps)) for axis in xy.T)
    return row << 1 | column


def keys_and_draws(table: pd.DataFrame) -> tuple[Keys, Vector]:
    """For each parsed row, its key and a number from 0 to 1. Neither depends on the other rows."""
    xy, seconds = _positions(table), np.nan_to_num(seconds_of(table))
    spot = np.rint(100 * xy).astype(np.int64) @ [1, 2**31 - 1]
    day, moment = np.divmod(np.floor(seconds).astype(np.int64), 86400)
    keys = np.zeros(len(table), np.int64)
    if "device" in table:
        numbers, names = pd.factorize(table["device"].fillna(""))
        hashes = pd.util.hash_array(names.to_numpy(object)) % 2**_RECEIVER_BITS
        keys = (hashes.astype(np.int64) * np.asarray(names != "", bool))[numbers]
    keys = (keys << _DAY_BITS | day % 2**_DAY_BITS) << 2 * _AXIS_BITS | _z_order(xy)
    keys = keys << _TIME_BITS | np.where(moment > 0, moment, lottery(spot) * 2**_TIME_BITS).astype(np.int64)
    level = np.rint(100 * np.nan_to_num(table["value_db"].to_numpy(float)).clip(-1e9, 1e9)).astype(np.int64)
    return keys, lottery(spot * 1_000_003 + np.rint(1000 * seconds).astype(np.int64) * 8191 + level)


def probed_share(task_rows: int) -> float:
    return _PROBES / task_rows


def edges_of(probes: Keys, rows: int, task_rows: int) -> list[int]:
    """The first key of each batch and the end of the last, from the keys of the rows that drew under `probed_share`."""
    probes, edges, first = np.sort(probes), [0], 0
    most = max(2, int(_FILL * min(_PROBES, task_rows)))
    while rows > task_rows and len(probes) - first > most:
        # Never within a run of one key, however long it is.
        start = max(first + most // 2, int(np.searchsorted(probes, probes[first], "right")))
        if not len(gaps := np.diff(probes[start - 1 : max(start + 1, first + most)])):
            break
        first = start + int(gaps.argmax())
        first = int(np.searchsorted(probes, probes[first]))
        before, after = probes[first - 1 : first + 1].tolist()
        shift = (before ^ after).bit_length() - 1  # the roundest key between them starts a receiver, day or square
        edges.append(after >> shift << shift)
    return [*edges, LAST_KEY]
