"""Which rows give the level that the receiver was served. The order of the rows has no say in it.

A flag in the log comes first, then an option, then what such a receiver is known to log. Otherwise there is one rule:
a receiver is served by one signal at a time, so of the signals that it logged at once, the strongest serves.
"""

from collections import Counter
from enum import IntEnum

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Mask, Rows, Vector, group_means
from fastchan.maps.logs.cells import MAC_ADDRESS
from fastchan.maps.logs.groups import group_numbers, rows_by_group, run_starts, sort_order
from fastchan.maps.logs.log import Log
from fastchan.maps.logs.technologies import SHORT_RANGE
from fastchan.maps.logs.transmitters import Scan, is_unnamed
from fastchan.maps.spatial.inputs import longer_side
from fastchan.maps.spatial.resolution import spacing
from fastchan.maps.spatial.squares import some_patches, square_numbers
from fastchan.maps.survey.tracks import Tracks

_AT_ONCE_S = 0.5
_SWEEP_S = 10.0  # a scanner, or a Wi-Fi card, takes seconds to sweep its channels
_FADING_DB = 7.0  # repeats of one signal scatter less: Rayleigh fading has 5.6 dB
_PASSES_DB = 5.0  # and so do the servers that passes have at one place
_LEAST_SCANS = 3
_ROWS_A_SQUARE = 2.5  # of each transmitter, so that the strongest is seldom missing from one
_HANDOVER_DB = 3.0
_LEAST_SHARE = 1 / 3  # of rows that are beaten; phones on real drives have under a fifth
_TRIAL_ROWS, _TRIAL_PATCHES = 10_000, 50


class Role(IntEnum):
    SERVING = 0
    NEIGHBOR = 1  # heard, but not the server of its scan
    NO_SERVICE = 2
    BAD_FIX = 3  # kept, but in no map
    WEAKER = 4  # than another row of its scan that has the same id: a beam, or a transmitter without a name


def scan_flags(log: Log, table: pd.DataFrame) -> NDArray[np.int8]:
    """The `Scan` of each of a log's rows."""
    flags = np.asarray(table.get("scan", np.zeros(len(table))), np.int8)
    if log.scans is None:
        return flags
    return np.maximum(flags, np.int8(Scan.YES)) if log.scans else np.full_like(flags, Scan.NO)


def find_roles(table: pd.DataFrame, tracks: Tracks) -> tuple[NDArray[np.int8], Counter[str]]:
    """Each row's `Role`, and the number of rows that each reason decided."""
    values, flagged = table["value_db"].to_numpy(), ~np.asarray(table.get("serving", True), bool)
    roles = np.select([values == -np.inf, flagged], [Role.NO_SERVICE, Role.NEIGHBOR], Role.SERVING).astype(np.int8)
    reasons = Counter({"are neighbours, as the log flags them": int((roles == Role.NEIGHBOR).sum())})
    rows = np.flatnonzero(roles == Role.SERVING)
    ids, names = pd.factorize(table["cell_id"].fillna("") if "cell_id" in table else pd.Series("", table.index))
    columns = {"value": values, "id": ids, "x": table["x"].to_numpy(), "y": table["y"].to_numpy()}
    columns |= {"seconds": tracks.by_row(tracks.seconds), "track": tracks.by_row(tracks.numbers)}
    fixes = pd.DataFrame(columns, copy=False)
    # Rows at other heights, or aged otherwise, were not taken at once.
    fixes["apart"] = group_numbers(table, ["height_m", "weight"])
    unnamed, is_address = np.array(list(map(is_unnamed, names)), bool), np.asarray(names.str.fullmatch(MAC_ADDRESS))
    receivers = group_numbers(table, ["device", "technology", "operator", "floor", "region", "scan"])
    for own in (rows[part] for part in rows_by_group(receivers[rows])):
        flag, technology = Scan(table["scan"].iloc[own[0]]), table["technology"].iloc[own[0]]
        if flag == Scan.UNSAID and (technology in SHORT_RANGE or is_address[ids[own]].all()):
            flag = Scan.YES
        if flag == Scan.NO:
            reasons["all serve, as asked or for lack of levels"] += len(own)
            continue
        roles[own], reason = _roles(
            fixes if len(own) == len(fixes) else fixes.iloc[own], flag, bool(unnamed[ids[own]].all())
        )
        if weaker := int((roles[own] != Role.SERVING).sum()):
            reasons[f"do not serve, being weaker than another of their scan: {reason}"] += weaker
        else:
            reasons["all serve, since none was logged at once with another"] += len(own)
    return roles, +reasons


def _scatter_db(values: Vector, groups: Rows, lone: int) -> float:
    """The pooled standard deviation within groups; 0 unless most values have company. `lone` others have none."""
    groups = pd.factorize(groups)[0]
    means, sizes = group_means(groups, [values])
    if (sizes > 1).sum() < min(_LEAST_SCANS, len(sizes) + lone) or 2 * sizes[sizes > 1].sum() < len(values) + lone:
        return 0.0
    return float(np.sqrt(((values - means[groups, 0]) ** 2).sum() / (sizes - 1).sum()))


def _roles_at_once(fixes: pd.DataFrame, lone: int, flag: Scan, unnamed: bool) -> tuple[NDArray[np.int8], int]:
    """Of the rows that share their place with another; and how many of them are in a scan of several signals."""
    values, ids, seconds = (fixes[own].to_numpy() for own in ("value", "id", "seconds"))
    roles, is_known = np.full(len(fixes), Role.SERVING, np.int8), flag >= Scan.YES
    order, scan = sort_order(place := group_numbers(fixes, ["x", "y", "apart"]), seconds), np.empty(len(fixes), np.intp)
    later = np.diff(np.nan_to_num(seconds[order])) > (_SWEEP_S if flag == Scan.YES and not unnamed else _AT_ONCE_S)
    scan[order] = np.r_[0, ((np.diff(place[order]) != 0) | later | np.diff(np.isnan(seconds[order]))).cumsum()]
    signal = pd.factorize(scan * (ids.max() + 1) + ids)[0]
    # Rows with one id are repeats, unless they are known to be several signals, or fading cannot explain them.
    if flag == Scan.BEAMS or (unnamed and is_known) or _scatter_db(values, signal, lone) > _FADING_DB:
        level = pd.Series(values).groupby(signal).transform("max").to_numpy()
        roles[values < level] = Role.WEAKER
    else:
        level = group_means(signal, [values])[0][signal, 0]
    # Without times, one place may also have been passed several times, on different servers.
    first = run_starts(np.maximum.accumulate(signal))
    if is_known or np.isfinite(seconds).any() or _scatter_db(level[first], scan[first], lone) > _PASSES_DB:
        best = pd.Series(level).groupby(scan).transform("max").to_numpy()
        roles[(level < best) & (roles == Role.SERVING)] = Role.NEIGHBOR
    return roles, int((np.bincount(scan[first])[scan] > 1).sum())


def _roles(fixes: pd.DataFrame, flag: Scan, unnamed: bool) -> tuple[NDArray[np.int8], str]:
    """Of one receiver's rows, with the reason if some do not serve."""
    xy, (values, ids, seconds) = (
        fixes[["x", "y"]].to_numpy(),
        (fixes[own].to_numpy() for own in ("value", "id", "seconds")),
    )
    roles, is_known = np.full(len(fixes), Role.SERVING, np.int8), flag >= Scan.YES
    reason = "the option, the columns or the technology say so" if is_known else "several were logged at once"
    ordered = np.sort(keys := xy[:, 0] + np.pi * xy[:, 1])  # several times as fast as hashing them all
    if (shared := pd.Index(keys).isin(ordered[1:][np.diff(ordered) == 0])).any():
        roles[shared], scanned = _roles_at_once(fixes[shared], int((~shared).sum()), flag, unnamed)
        if 2 * scanned > len(fixes):
            return roles, reason
    if not is_known and np.isnan(seconds).all() and np.ptp(ids) and _ignores_handover(xy, values, ids):
        is_known, reason = True, "transmitters are logged even where others clearly beat them"
    swept = (roles == Role.SERVING) & (is_known or _sweeps(fixes))
    if swept.any() and np.ptp(ids[swept]):
        beaten = ~_strongest_nearby(xy[swept], values[swept], ids[swept])
        roles[np.flatnonzero(swept)[beaten]] = Role.NEIGHBOR
        reason = reason if is_known else "their transmitters take turns within seconds"
    return roles, reason


def _ignores_handover(xy: Vector, values: Vector, ids: Rows) -> bool:
    """Whether many rows are of transmitters that win on some ground and are beaten on theirs, as no phone would log.

    One that is weaker everywhere shows nothing, since phones are steered to such bands.
    """
    some = some_patches(xy, _TRIAL_ROWS, _TRIAL_PATCHES)
    beaten, ids = ~_strongest_nearby(xy[some], values[some], ids[some]), ids[some]
    wins = np.bincount(ids, ~beaten) > _LEAST_SHARE * np.bincount(ids) / len(pd.unique(ids))
    return bool(np.mean(beaten & wins[ids]) > _LEAST_SHARE)


def _sweeps(fixes: pd.DataFrame) -> Mask:
    """The rows of tracks that go round three or more transmitters within seconds. Two may be two phones in a car."""
    track, ids, seconds = (fixes[name].to_numpy() for name in ("track", "id", "seconds"))
    if np.isnan(seconds).all():
        return np.zeros(len(fixes), bool)
    order = sort_order(seconds, ids)
    order = order[np.argsort(track[order], kind="stable")]
    visits = fixes.iloc[order[run_starts(track[order], ids[order])]]
    since = visits.assign(turn=np.arange(len(visits))).groupby(["track", "id"])[["seconds", "turn"]].diff()
    returns = (since["seconds"] <= _SWEEP_S) & (since["turn"] > 2)
    return (2 * np.bincount(visits["track"], returns) > np.bincount(track))[track]


def _strongest_nearby(xy: Vector, values: Vector, ids: Rows) -> Mask:
    """For scans with a fix for each row: those whose transmitter no other clearly beats around them."""
    strongest, side, count = np.ones(len(xy), bool), spacing(xy), ids.max() + 1
    while 0 < side < longer_side(xy) / 4:
        if len(pd.unique(square_numbers(xy, side) * count + ids)) * _ROWS_A_SQUARE <= len(ids):
            break
        side *= 1.6
    else:
        return strongest
    # Shifted grids, so that a square's corner does not hide the strongest.
    for shift in side / 2 * np.array([(0, 0), (0, 1), (1, 0), (1, 1)]):
        squares = square_numbers(xy + shift, side)
        means = pd.Series(values).groupby(squares * count + ids).transform("mean")
        strongest &= (means >= means.groupby(squares).transform("max") - _HANDOVER_DB).to_numpy()
    return strongest if strongest.any() else ~strongest
