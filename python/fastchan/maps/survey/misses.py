"""How many packets each gateway could have heard at each place, and how many it did."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # its parts load on first use

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.logs.groups import rows_by_group
from fastchan.maps.logs.transmitters import Scan, is_unnamed
from fastchan.maps.spatial.resolution import spacing
from fastchan.maps.survey.packets import LostPackets, is_counted, packet_numbers
from fastchan.maps.survey.scans import Role
from fastchan.maps.survey.sensitivity import FADING_DB, STRONG_DB, USUAL_LOSS, loss_of, sensitivities_db
from fastchan.maps.survey.tracks import clock_of

_REACH = 4.0  # times the radius within which a gateway heard; further off, any model expects silence
_MOST_PLACES = (2000, 8)  # for a gateway: so many, and so many more for each at which it heard
_BESIDE = 4  # times the distance between the places that it hears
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


class _Trials(NamedTuple):
    """The packets within one gateway's reach, in order of time."""

    places: Rows
    is_timed: Mask
    arrived: Mask  # at any gateway
    levels_db: Vector  # NaN for those that it missed


def is_of_packets(records: pd.DataFrame) -> bool:
    """Whether the levels of one map's records are of packets that arrived, so that weaker ones are missing."""
    heard = records["value_db"] > -np.inf
    return bool(heard.any()) and (is_counted(records) or bool((records["technology"][heard] == "LoRa").all()))


def with_ordinary_losses(records: pd.DataFrame) -> tuple[pd.DataFrame, float | None]:
    """With a row for each lost packet that made no hole; and the share that no gateway gets at any level, if known."""
    if not is_counted(records):
        return records, None
    lost = LostPackets(records)
    added = lost.rows[~lost.in_hole & lost.is_exact].assign(role=np.int8(Role.NO_SERVICE))
    return pd.concat([records, added], ignore_index=True), lost.loss


def _in_reach(xy: Vector, heard_at: list[Rows]) -> list[Rows]:
    """For each gateway, the places that say something of it."""
    centers = [np.median(xy[own], axis=0) for own in heard_at]
    radii = [np.quantile(np.hypot(*(xy[own] - at).T), 0.9) for own, at in zip(heard_at, centers, strict=True)]
    tree, usual_m, found = scipy.spatial.KDTree(xy), np.average(radii, weights=[len(own) for own in heard_at]), []
    for own, center, radius_m in zip(heard_at, centers, radii, strict=True):
        most = min(_MOST_PLACES[0] + _MOST_PLACES[1] * len(own), len(xy))
        gaps, nearest = np.atleast_1d(*tree.query(center, most, distance_upper_bound=_REACH * max(radius_m, usual_m)))
        found.append(np.union1d(nearest[np.isfinite(gaps)], own))
    return found


def _trials(records: pd.DataFrame, numbers: Rows, places: Rows, xy: Vector, own_rows: list[Rows]) -> list[_Trials]:
    """For each gateway, from its rows. `numbers` are the records' packets."""
    packets = pd.DataFrame({"place": places, "seconds": clock_of(records), "lost": records["value_db"] == -np.inf})
    packets = packets.groupby(numbers).min()
    arrived = ~packets["lost"].to_numpy()
    place_of, seconds, levels = (
        packets["place"].to_numpy(),
        packets["seconds"].to_numpy(),
        records["value_db"].to_numpy(),
    )
    by_place, sizes, found = np.argsort(place_of, kind="stable"), np.bincount(place_of), []
    starts = sizes.cumsum() - sizes
    for own, near in zip(own_rows, _in_reach(xy, [np.unique(places[own]) for own in own_rows]), strict=True):
        counts = sizes[near]
        sent = by_place[np.repeat(starts[near] - counts.cumsum() + counts, counts) + np.arange(counts.sum())]
        sent = sent[np.argsort(seconds[sent], kind="stable")]
        np.fmax.at(best := np.full(len(sent), np.nan), pd.Index(sent).get_indexer(numbers[own]), levels[own])
        found.append(_Trials(place_of[sent], ~np.isnan(seconds[sent]), arrived[sent], best))
    return found


def _strong_losses(trials: _Trials, strong_db: float, xy: Vector, beside_m: float) -> tuple[float, float]:
    """Of the packets beside strong ones, how many were lost and how many sent.

    With a clock those are the next, so that a long silence counts once. Without, they are the others of its place.
    """
    places, levels = trials.places[trials.is_timed], trials.levels_db[trials.is_timed]
    after = levels[1:][(levels[:-1] >= strong_db) & (np.hypot(*np.diff(xy[places], axis=0).T) <= beside_m)]
    spots = pd.Series(trials.levels_db[~trials.is_timed]).groupby(trials.places[~trials.is_timed])
    mean, heard, sent = spots.agg(["mean", "count", "size"]).to_numpy(float).T
    heard, sent = heard[mean >= strong_db], sent[mean >= strong_db]
    return np.isnan(after).sum() + (heard * (1 - heard / sent)).sum(), len(after) + (heard * (1 - 1 / sent)).sum()


def _was_off(trials: _Trials, edge_db: float, loss: float, xy: Vector, beside_m: float) -> Mask:
    """The packets of each silence that neither fading nor ordinary losses explain, beside places that it hears well."""
    is_heard = ~np.isnan(trials.levels_db)
    heard, missed = np.flatnonzero(is_heard), np.flatnonzero(~is_heard & trials.is_timed)
    tree, silences = scipy.spatial.KDTree(xy[trials.places[heard]]), is_heard.cumsum()
    gaps, nearest = tree.query(xy[trials.places[missed]], distance_upper_bound=beside_m)
    # Where all fall silent together there may be a valley, unless another pass over the same ground was heard.
    is_repeated = (gaps <= beside_m / _BESIDE) & ~np.isin(silences[missed] - nearest, [0, 1])
    near = np.isfinite(gaps) & trials.arrived[missed] | is_repeated
    pairs, counts = np.unique(silences[missed[near]] * len(heard) + nearest[near], return_counts=True)
    margins = trials.levels_db[heard[pairs % len(heard)]] - edge_db
    faded = scipy.special.log_ndtr(-margins / (np.sqrt(2) * FADING_DB)) * (margins >= STRONG_DB)
    chances = np.bincount(pairs // len(heard), np.maximum(faded, counts * np.log(loss)), len(heard) + 1)
    return ~is_heard & trials.is_timed & (chances < np.log(_OFF_CHANCE))[silences]


def links_of(records: pd.DataFrame) -> Links | None:
    """Of one map's records; None unless they are of packets, with a row for every gateway that heard each."""
    if not is_of_packets(records) or (records["scan"] == Scan.NO).any():
        return None
    records = with_ordinary_losses(records)[0]
    names = sorted(set(records["cell_id"].unique()) - {""})
    names = [name for name in names if not is_unnamed(name)] or names
    gateways, numbers = pd.Index(names).get_indexer(records["cell_id"]), packet_numbers(records)
    rows = np.flatnonzero(gateways >= 0)
    # A log of the best gateway alone says nothing of the others, and one gateway's nothing of what it missed.
    is_shared = len(pd.unique(numbers[rows] * len(names) + gateways[rows])) > len(pd.unique(numbers[rows]))
    if not (is_shared or (len(names) == 1 and (is_counted(records) or len(rows) < len(records)))):
        return None
    places = records.groupby(["x", "y"]).ngroup().to_numpy()
    xy = records[["x", "y"]].groupby(places).first().to_numpy()
    trials = _trials(records, numbers, places, xy, [rows[part] for part in rows_by_group(gateways[rows])])
    beside_m = _BESIDE * step_between(records) + 1

    def sensitivities(loss: float) -> Vector:
        missed = [max(np.isnan(own.levels_db).sum() - loss * len(own.places), 0) for own in trials]
        return sensitivities_db(records.iloc[rows], gateways[rows], np.array(missed))

    edges_db = sensitivities(USUAL_LOSS)
    counts = [_strong_losses(own, edge + STRONG_DB, xy, beside_m) for own, edge in zip(trials, edges_db, strict=True)]
    loss, parts = float(loss_of(*np.sum(counts, axis=0))), []
    for number, own in enumerate(trials):
        on = ~_was_off(own, edges_db[number], loss, xy, beside_m)
        trials[number] = own = _Trials._make(part[on] for part in own)
        near, which = np.unique(own.places, return_inverse=True)
        parts.append((near, np.bincount(which), np.bincount(which[~np.isnan(own.levels_db)], minlength=len(near))))
    near, sent, heard = map(np.concatenate, zip(*parts, strict=True))
    ids = pd.Series(names, dtype=records["cell_id"].dtype).repeat([len(part[0]) for part in parts]).array
    table = pd.DataFrame({"x": xy[near, 0], "y": xy[near, 1], "cell_id": ids, "sent": sent, "heard": heard})
    return Links(table, dict(zip(names, sensitivities(loss).tolist(), strict=True)), loss)


def step_between(records: pd.DataFrame) -> float:
    """The usual way from a packet to the next; off any route, to the nearest other place."""
    metres = records["metres"].groupby([records["x"], records["y"]]).max()
    return float(metres[metres > 0].median()) if (metres > 0).any() else spacing(records[["x", "y"]].to_numpy())
