"""Packets that nothing heard, from the gaps in their senders' counters: where they were sent, and which are holes."""

import numpy as np
import pandas as pd
import scipy  # its parts load on first use

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.logs.counters import COUNTED
from fastchan.maps.logs.groups import group_numbers, run_starts, seconds_of, sort_order
from fastchan.maps.survey.outages import FALSE_RUNS, LONGEST_TUNNEL
from fastchan.maps.survey.sensitivity import FADING_DB, loss_of, sensitivities_db
from fastchan.maps.survey.tracks import clock_of

PACKET = [*COUNTED, "unheard"]  # the last is how many packets the log lacked just before this one
_SAME_PACKET_S = (60.0, 2.0)  # gateways stamp a packet by their own clocks: with a counter, and without
_WRAP = 2**16
_PACE_STEPS, _PACE_FACTOR = 11, 2.0  # a gap must keep the pace of the steps around it, within this factor
_STRAIGHT = 0.6  # of the way that its pace implies; a right angle leaves 0.71
_MOVED_M = 20.0
_MOST_LOST = 1000  # in one gap


def packet_numbers(rows: pd.DataFrame) -> Rows:
    """Rows that nothing else tells apart are as few packets as can be: no gateway hears one twice."""
    same, seconds = group_numbers(rows, ["x", "y", "device", *COUNTED]), seconds_of(rows)
    has_counter = rows["counter"].notna().to_numpy() if "counter" in rows else np.zeros(len(rows), bool)
    order, moments = sort_order(same, seconds), np.empty(len(rows), np.intp)
    is_later = np.diff(seconds[order]) > np.where(has_counter, *_SAME_PACKET_S)[order[1:]]
    moments[order] = np.r_[0, (np.diff(same[order]) != 0) | is_later].cumsum()
    if not has_counter.all():
        ids = pd.factorize(rows["cell_id"].mask((rows["cell_id"] == "") | has_counter))[0]
        repeats = pd.Series(moments).groupby([moments, ids]).cumcount().to_numpy() * (ids >= 0)
        moments = moments * (repeats.max() + 1) + repeats
    return pd.factorize(moments)[0]


def _in_order(rows: pd.DataFrame, seconds: Vector) -> tuple[Rows, Rows]:
    """By sender and time, or else by counter; and in that order, a number for each such stream."""
    streams = 2 * rows["sender"].to_numpy() + np.isnan(seconds)
    ties = rows.reindex(columns=["x", "y"]).to_numpy().T
    order = np.lexsort([*ties, rows["counter"].to_numpy(), np.nan_to_num(seconds), streams])
    return order, pd.factorize(streams[order])[0]


def _packets(table: pd.DataFrame) -> tuple[pd.DataFrame, Rows, Rows]:
    """The packets in the order of sending, each with its strongest row; the rows that count; and their packets.

    `step` is how far the counter went on since the packet before: NaN for the first, and after a reset.
    """
    rows = np.flatnonzero(table["counter"].notna())
    own = table.iloc[rows].reindex(columns=["x", "y", "value_db", *PACKET]).reset_index(drop=True)
    own = own.assign(row=rows, seconds=seconds_of(table)[rows], level=own["value_db"].fillna(-np.inf))
    groups = own.groupby(numbers := packet_numbers(table.filter(["x", "y", "time", *COUNTED]).iloc[rows]))
    packets = own.loc[groups["level"].idxmax()].reset_index(drop=True)
    packets[["seconds", "unheard", "first"]] = groups[["seconds", "unheard", "row"]].min().to_numpy()
    order, streams = _in_order(packets, packets["seconds"].to_numpy())
    packets = packets.iloc[order].reset_index(drop=True).assign(stream=streams)
    steps = packets["counter"].groupby(streams).diff()
    steps = steps.mask((steps < -_WRAP + _MOST_LOST) & (packets["counter"].shift() < _WRAP), steps + _WRAP)
    return packets.assign(step=steps.where(steps > 0)), rows, np.argsort(order)[numbers]


def count_lost(table: pd.DataFrame, logged: pd.DataFrame) -> Vector:
    """For each row, the packets since its sender's last here that are not among all that were `logged`."""
    packets, rows, numbers = _packets(table)
    both = pd.concat([packets[COUNTED], logged.reindex(columns=COUNTED)])
    order, streams = _in_order(both, np.r_[packets["seconds"], seconds_of(logged)])
    ranks = np.zeros(len(both))
    ranks[order[run_starts(streams, both["counter"].to_numpy()[order])]] = 1
    ranks[order] = ranks[order].cumsum()
    lost = np.full(len(table), np.nan)
    lost[rows] = (packets["step"] - np.diff(ranks[: len(packets)], prepend=0)).clip(lower=0).to_numpy()[numbers]
    return lost


def _gaps(table: pd.DataFrame) -> pd.DataFrame:
    """The packets, each with the `count` lost just before it, whether those can be `placed`, and their pace."""
    packets = _packets(table)[0]
    streams, steps = packets["stream"], packets["step"]
    # A log that keeps every fifth packet has lost none.
    stride = steps.groupby(streams).transform("quantile", 0.1, interpolation="lower")
    count = (np.rint(np.fmin(steps, packets["unheard"] + 1) / stride) - 1).clip(lower=0).where(steps.notna(), 0)
    spans = pd.DataFrame({"s": packets["seconds"].diff(), "m": np.hypot(packets["x"].diff(), packets["y"].diff())})
    rates = spans.div(steps / stride, axis=0)
    pace = rates.groupby(streams).rolling(_PACE_STEPS, 4, center=True).median().droplevel(0)
    keeps_pace = (rates >= pace / _PACE_FACTOR) & (rates <= pace * _PACE_FACTOR)
    # A tracker that sends by distance has no pace in time. One that was off, or rejoined, has neither.
    placed = (keeps_pace["s"] & (pace["s"] > 0)) | (keeps_pace["m"] & (pace["m"] > 0))
    # Whoever drove out of range and came back the same way was not between the two fixes.
    is_between = spans["m"] >= pace["m"] * np.minimum(_STRAIGHT * steps / stride, steps / stride - 2)
    is_between &= (spans["m"] <= LONGEST_TUNNEL[0]) & ~(spans["s"] > LONGEST_TUNNEL[1]) & (count <= _MOST_LOST)
    # A fixed sensor was, however seldom it sends and however its fixes scatter.
    placed &= is_between | (spans["m"] <= _MOVED_M) & (pace["m"] <= _MOVED_M) & (count < _PACE_STEPS)
    # Beside a step back, the counters are of two devices or sessions.
    back = steps.isna() & (streams.diff() == 0)
    placed &= ~back.shift(1, fill_value=False) & ~back.shift(-1, fill_value=False)
    return packets.assign(count=count.astype(int), placed=placed, metres=spans["m"], pace_s=pace["s"], pace_m=pace["m"])


def _judged(table: pd.DataFrame, gaps: pd.DataFrame) -> tuple[Mask, Mask, float]:
    """The gaps that a weak signal explains, those that ordinary losses cannot, and the share of those losses."""
    counts, heard = gaps["count"].where(gaps["placed"], 0), gaps["level"] > -np.inf
    edge_db = -np.inf
    if heard.any():
        rows = table.iloc[gaps["row"][heard]]
        edge_db = sensitivities_db(rows, np.zeros(len(rows), np.intp), np.array([counts.sum()]))[0]
    faded = scipy.special.ndtr((edge_db - (gaps["level"] + gaps["level"].shift()) / 2) / FADING_DB).fillna(1)
    # Each gap counts once, so that holes do not pass for ordinary losses.
    trials = ((faded < 0.01) & gaps["step"].notna()).groupby(gaps["stream"])
    lost = ((faded < 0.01) & (counts > 0)).groupby(gaps["stream"])
    usual = float(loss_of(lost.sum().sum(), trials.sum().sum()))
    chance = loss_of(lost.transform("sum"), trials.transform("sum"), usual) ** counts
    is_unlikely = chance * gaps.groupby("stream")["row"].transform("size") < FALSE_RUNS
    return (faded > chance).to_numpy(), is_unlikely.to_numpy(), usual


def _beside_heard(table: pd.DataFrame, lost: pd.DataFrame, within: pd.DataFrame) -> Mask:
    """The lost packets whose receiver logged another there and then, as of a second sender."""
    devices = group_numbers(
        both := pd.concat([lost, table[table["value_db"] > -np.inf]], ignore_index=True), ["device"]
    )
    both = both[["x", "y"]].assign(seconds=seconds_of(both), device=devices, sender=both["sender"].fillna(-1))
    both = both.dropna().sort_values("seconds")
    own, heard = both[both.index < len(lost)], both[both.index >= len(lost)]
    found = pd.merge_asof(own, heard.assign(then=heard["seconds"]), "seconds", by="device", direction="nearest")
    found = found.set_axis(own.index).reindex(range(len(lost)))
    is_near = np.hypot(found["x_x"] - found["x_y"], found["y_x"] - found["y_y"]) <= within["pace_m"].to_numpy() * 2
    is_near &= found["sender_x"] != found["sender_y"]
    return np.asarray(is_near & (abs(found["then"] - found["seconds"]) < 0.75 * within["pace_s"].to_numpy()))


class LostPackets:
    """Of a table's rows, whatever their order.

    Attributes:
        rows: One without service for each packet that can be placed. The index says where among the table's it goes.
        in_hole: Those of them that say something of the ground, and are no ordinary loss.
        is_exact: Those from a gap that holds nothing else, such as rows that were dropped or filtered out.
        unplaced: How many others were lost.
        loss: The share of packets that are lost at any level.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        gaps = _gaps(table)
        is_weak, is_unlikely, self.loss = _judged(table, gaps)
        moved = (gaps["metres"] > _MOVED_M).to_numpy()
        # A long silence of a strong sender that stands still is the network's.
        counts = gaps["count"].to_numpy() * (gaps["placed"].to_numpy() & (moved | is_weak | ~is_unlikely))
        self.unplaced, after = int(gaps["count"].sum() - counts.sum()), np.repeat(gaps.index, counts)
        share = (np.arange(len(after)) - np.repeat(counts.cumsum() - counts, counts) + 1) / (counts[after] + 1)
        ends = gaps.iloc[after - 1], gaps.iloc[after]
        first, rows = (table.iloc[end["row"]].reset_index(drop=True) for end in ends)
        for name in rows.columns.intersection(["x", "y", "lat", "height_m", "altitude_m"]):
            rows[name] = first[name] + share * (rows[name] - first[name])
        if "lon" in rows:
            rows["lon"] = (first["lon"] + share * ((rows["lon"] - first["lon"] + 180) % 360 - 180) + 180) % 360 - 180
        if "time" in rows:
            seconds = ends[0]["seconds"].to_numpy() * (1 - share) + ends[1]["seconds"].to_numpy() * share
            times = pd.Series((1000 * seconds).round().astype("datetime64[ms]")).astype(rows["time"].dtype)
            rows["time"] = times.mask(np.isnan(clock_of(table))[ends[1]["row"]], rows["time"])
        numbers = rows.select_dtypes("floating").columns.difference(
            ["x", "y", "lat", "lon", "height_m", "altitude_m", "weight", "sender", "metres"]
        )
        rows[numbers] = (rows[numbers] * np.nan).astype(rows[numbers].dtypes)
        for name in rows.columns.intersection(["cell_id", "pci", "carrier", "quantity"]):
            rows.loc[:, name] = ""
        rows = rows.assign(value_db=-np.inf)
        # In a log without times, the order of the rows is the route.
        start, end = (own["first"].to_numpy() for own in ends)
        kept = ~_beside_heard(table, rows, ends[1])
        self.rows = rows.set_axis(np.where(start < end, end - 1 + share, start - share))[kept]
        self.is_exact = (gaps["step"] <= gaps["unheard"] + 1).to_numpy()[after[kept]]
        self.in_hole = ((is_weak | is_unlikely) & moved)[after[kept]]


def is_counted(table: pd.DataFrame) -> bool:
    return "counter" in table and bool(table["counter"].notna().any())


def _is_placed(table: pd.DataFrame) -> Mask:
    """The rows that no log holds, since they stand for lost packets."""
    own = table.reindex(columns=COUNTED)
    return (own["sender"].notna() & own["counter"].isna()).to_numpy()


def with_holes_anew(records: pd.DataFrame) -> tuple[pd.DataFrame, pd.Index]:
    """For joined logs, of which one may hold what another lost; and the index of the rows that no longer stand.

    New rows continue the index.
    """
    placed = _is_placed(records)
    lost, keys = LostPackets(records), ["sender", "x", "y", "time"]
    found = lost.rows[lost.in_hole]
    before, now = (
        pd.util.hash_pandas_object(own[keys].round({"x": 2, "y": 2}), index=False) for own in (records[placed], found)
    )
    kept, fresh = ~placed, found[~now.isin(before).to_numpy()]
    kept[placed] = before.isin(now) & ~before.duplicated()
    order = np.argsort(np.r_[np.flatnonzero(kept), fresh.index], kind="stable")
    fresh = fresh.set_axis(records.index.max() + 1 + np.arange(len(fresh)))
    return pd.concat([records[kept], fresh]).iloc[order], records.index[~kept]
