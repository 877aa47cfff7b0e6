"""How many packets each gateway could have heard at each place, and how many it did."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy  # its parts load on first use

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.logs.groups import group_numbers, rows_by_group, sort_order
from fastchan.maps.logs.transmitters import Scan, is_unnamed
from fastchan.maps.survey.sensitivity import FADING_DB, sensitivities_db
from fastchan.maps.survey.tracks import clock_of, steps_of

_SAME_PACKET_S = 2.0  # gateways stamp a packet by their own clocks
_STRONG_DB = 2.5 * FADING_DB  # this far above the sensitivity, fading loses under one packet in a hundred
_USUAL_LOSS, _PRIOR_PACKETS = 0.03, 20
_REACH = 4.0  # times the radius within which a gateway heard; further off, any model expects silence
_MOST_PLACES = (2000, 8)  # for a gateway: so many, and so many more for each at which it heard
_OFF_CHANCE = 1e-5  # of a silence, if the gateway was on


@dataclass(frozen=True, eq=False)
class Links:
    """What the gateways of one map heard and missed.

    Attributes:
        table: A row for each place and gateway: x, y, cell_id, sent (the packets sent there while the gateway was
            on) and heard (how many of them it logged).
        sensitivity_db: By cell_id, the level at which half the packets decode.
        loss: The share of packets that a gateway loses at any level.
    """

    table: pd.DataFrame
    sensitivity_db: dict[str, float]
    loss: float


def _packet_numbers(rows: pd.DataFrame, places: Rows, seconds: Vector, gateways: Rows) -> Rows:
    """Rows that nothing else tells apart are as few packets as can be: no gateway hears one twice."""
    same = group_numbers(rows.assign(place=places), ["place", "device"])
    order, moments = sort_order(same, seconds), np.empty(len(rows), np.intp)
    moments[order] = np.r_[0, (np.diff(same[order]) != 0) | (np.diff(seconds[order]) > _SAME_PACKET_S)].cumsum()
    # Repeats of one moment on a clock are copies, unless the clock is coarser than the packets' pace.
    repeats = pd.Series(moments).groupby([moments, gateways]).cumcount().to_numpy() * (gateways >= 0)
    return pd.factorize(moments * (repeats.max() + 1) + repeats, sort=True)[0]


def _in_reach(xy: Vector, heard_at: list[Rows]) -> list[Rows]:
    """For each gateway, the places that say something of it."""
    centers = [np.median(xy[own], axis=0) for own in heard_at]
    radii = [np.quantile(np.hypot(*(xy[own] - at).T), 0.9) for own, at in zip(heard_at, centers, strict=True)]
    tree, usual_m, found = scipy.spatial.KDTree(xy), np.average(radii, weights=[len(own) for own in heard_at]), []
    for own, center, radius_m in zip(heard_at, centers, radii, strict=True):
        most = min(_MOST_PLACES[0] + _MOST_PLACES[1] * len(own), len(xy))
        gaps, nearest = tree.query(center, most, distance_upper_bound=_REACH * max(radius_m, usual_m))
        found.append(np.union1d(np.atleast_1d(nearest)[np.isfinite(np.atleast_1d(gaps))], own))
    return found


def _was_off(xy: Vector, margins_db: Vector, loss: float) -> Mask:
    """Of one gateway's packets in time order, with their levels over its sensitivity, or NaN if it missed them.

    It was off through a silence that neither fading nor ordinary losses explain, beside places that it hears well.
    """
    is_heard = ~np.isnan(margins_db)
    heard, missed, silences = np.flatnonzero(is_heard), np.flatnonzero(~is_heard), is_heard.cumsum()
    if not len(missed) or not len(heard):
        return np.zeros(len(xy), bool)
    gaps, nearest = scipy.spatial.KDTree(xy[heard]).query(
        xy[missed], distance_upper_bound=4 * np.median(steps_of(xy)) + 1
    )
    near = np.isfinite(gaps)
    pairs, counts = np.unique(silences[missed[near]] * len(xy) + heard[nearest[near]], return_counts=True)
    silence, margins = pairs // len(xy), margins_db[pairs % len(xy)]
    faded = np.log(scipy.special.ndtr(-margins / (np.sqrt(2) * FADING_DB)) + 1e-12) * (margins >= _STRONG_DB)
    # Either explanation may hold at each place, and the packets further off must have been lost somehow too.
    chances = np.bincount(silence, np.maximum(faded, counts * np.log(loss)), len(heard) + 1)
    return ~is_heard & (chances < np.log(_OFF_CHANCE))[silences]


def _loss(lost: float, trials: float) -> float:
    return float((lost + _USUAL_LOSS * _PRIOR_PACKETS) / (trials + _PRIOR_PACKETS))


def links_of(records: pd.DataFrame) -> Links | None:
    """Of one map's records; None unless they are of packets, with a row for every gateway that heard each."""
    is_heard = np.isfinite(records["value_db"].to_numpy())
    heard = records[is_heard]
    if heard.empty or not ((heard["technology"] == "LoRa") & (heard["scan"] != Scan.NO)).all():
        return None
    names = sorted(set(heard["cell_id"].unique()) - {""})
    names = [name for name in names if not is_unnamed(name)] or names
    gateways, seconds = pd.Index(names).get_indexer(records["cell_id"]), clock_of(records)
    places = records.groupby(["x", "y"]).ngroup().to_numpy()
    numbers = _packet_numbers(records, places, seconds, gateways)
    packets = pd.DataFrame({"place": places, "seconds": seconds}).groupby(numbers).min()
    xy = records[["x", "y"]].groupby(places).first().to_numpy()
    rows = np.flatnonzero(gateways >= 0)
    # A log of the best gateway alone says nothing of the others, and one gateway's nothing of what it missed.
    if not len(rows) or (np.bincount(numbers[rows]).max() < 2 and (len(names) > 1 or is_heard.all())):
        return None

    place_of, times, levels = packets["place"].to_numpy(), packets["seconds"].to_numpy(), records["value_db"].to_numpy()
    own_rows = [rows[part] for part in rows_by_group(gateways[rows])]
    by_place, sizes = np.argsort(place_of, kind="stable"), np.bincount(place_of)
    starts, trials = sizes.cumsum() - sizes, []
    for own, near in zip(own_rows, _in_reach(xy, [np.unique(places[own]) for own in own_rows]), strict=True):
        counts = sizes[near]
        sent = by_place[np.repeat(starts[near] - counts.cumsum() + counts, counts) + np.arange(counts.sum())]
        sent = sent[sort_order(times[sent], sent)]
        found = np.full(len(sent), np.nan)
        np.fmax.at(found, pd.Index(sent).get_indexer(numbers[own]), levels[own])
        trials.append((sent, found))

    def sensitivities(loss: float) -> Vector:
        missed = np.array([max(np.isnan(found).sum() - loss * len(found), 0) for _, found in trials])
        return sensitivities_db(records.iloc[rows], gateways[rows], missed)

    lost = tried = 0.0
    for (sent, found), edge_db in zip(trials, sensitivities(_USUAL_LOSS), strict=True):
        # With a clock: the packet after a strong one. Without: the others from a strong place.
        timed = ~np.isnan(times[sent])
        after = found[timed][1:][found[timed][:-1] >= edge_db + _STRONG_DB]
        spots = pd.Series(found[~timed]).groupby(place_of[sent[~timed]]).agg(["mean", "count", "size"])
        spots = spots[spots["mean"] >= edge_db + _STRONG_DB]
        lost += np.isnan(after).sum() + (spots["count"] * (1 - spots["count"] / spots["size"])).sum()
        tried += len(after) + (spots["count"] * (1 - 1 / spots["size"])).sum()
    loss, parts = _loss(lost, tried), []
    for number, edge_db in enumerate(sensitivities(loss)):
        sent, found = trials[number]
        on, timed = np.ones(len(sent), bool), ~np.isnan(times[sent])
        on[timed] = ~_was_off(xy[place_of[sent[timed]]], found[timed] - edge_db, loss)
        trials[number] = sent[on], found[on]
        near, which = np.unique(place_of[sent[on]], return_inverse=True)
        parts.append((near, np.bincount(which), np.bincount(which, ~np.isnan(found[on])).astype(np.int64)))
    near, sent, logged = map(np.concatenate, zip(*parts, strict=True))
    ids = pd.Series(names, dtype=records["cell_id"].dtype).repeat([len(part[0]) for part in parts]).array
    table = pd.DataFrame({"x": xy[near, 0], "y": xy[near, 1], "cell_id": ids, "sent": sent, "heard": logged})
    return Links(table, dict(zip(names, sensitivities(loss).tolist(), strict=True)), loss)
