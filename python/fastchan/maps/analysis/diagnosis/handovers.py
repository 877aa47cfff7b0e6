"""Changes of server along each phone's track, summed by pair of cells and place."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.analysis.diagnosis.estimates import PASS_DB, PASS_SHARE, Estimate, means_by
from fastchan.maps.analysis.diagnosis.ground import Ground
from fastchan.maps.analysis.diagnosis.wording import cells_text, counted
from fastchan.maps.logs.groups import run_sizes, run_starts
from fastchan.maps.survey.tracks import find_tracks

PING_PONG, LATE = "ping-pong", "late handover"
RETURN_S = 5.0  # a return within this is a ping-pong, and levels this close in time compare
# A handover adds the new cell's lead once to the level and twice to the SINR. The usual hysteresis of 3 dB gives 9.
_LATE_DB = 20.0
_LATE_SHARE = 0.25  # of a place's handovers; and of the passes that go that way, which are taken to be half
HYSTERESIS_DB = 2.0  # that the SINR falls by while any phone waits to hand over
_GAP_S, _GAP_STEPS = 10.0, 3  # after a longer silence, a new server was not handed over to
_PLACE_SIDES = 4.0
_BOUNCE_S, _BOUNCES_A_PASS = 2.0, 1 / 3  # a longer stay may be a real island of the other cell's ground
_SURE = 0.9


class Events(NamedTuple):
    """Each handover. Rows are those of the `Ground`."""

    before: Rows  # the last row on the old cell
    after: Rows
    step_db: Vector  # the new cell's level less the old one's; NaN if they were logged far apart in time
    return_s: Vector  # until the phone was back on the old cell; inf if its next handover was another
    ends_bad_run: Rows  # [row]: for a bad row, the handover that ended its run of bad rows on one cell; else -1
    step_s: float  # the usual time between rows; NaN without times


def find_events(ground: Ground, is_served: bool) -> Events:
    """There are none unless `is_served`, which says that the servers are the phone's own choice."""
    tracks = find_tracks(ground.coverage.rows, ground.coverage.crs)
    # Rows of one moment have no order, so a moment with two servers says nothing.
    starts, servers = np.flatnonzero(tracks.ticks), ground.servers[tracks.rows]
    is_clear = np.minimum.reduceat(servers, starts) == np.maximum.reduceat(servers, starts)
    kept = starts[is_clear & (servers[starts] >= 0) & ~np.isnan(tracks.seconds[starts]) & is_served]
    rows, seconds, servers = tracks.rows[kept], tracks.seconds[kept], servers[kept]
    waits = np.where(np.diff(tracks.numbers[kept]) == 0, np.diff(seconds), np.inf)
    step_s = float(np.median(waits[waits < np.inf])) if (waits < np.inf).any() else np.nan
    ssids = pd.factorize(ground.coverage.rows["ssid"])[0][rows]  # Wi-Fi roams only within one
    follows = (waits <= np.fmax(_GAP_S, _GAP_STEPS * step_s)) & (np.diff(ssids) == 0)
    legs = np.r_[0, ~follows][: len(rows)].cumsum()
    last = np.flatnonzero(follows & (np.diff(servers) != 0))
    is_back = (np.diff(legs[last]) == 0) & (servers[last[:-1]] == servers[last[1:] + 1])
    return_s = np.r_[np.where(is_back, np.diff(seconds[last + 1]).round(), np.inf), np.inf][: len(last)]
    step_db = np.where(waits[last] <= RETURN_S, np.diff(ground.level[rows])[last], np.nan)

    runs, ending = run_starts(legs, servers, ground.is_bad[rows]), np.full(len(rows), -1)
    ending[last] = np.arange(len(last))
    sizes, by_moment = run_sizes(runs, len(rows)), np.full(len(tracks.rows), -1)
    by_moment[kept] = np.where(ground.is_bad[rows], ending[runs + sizes - 1].repeat(sizes), -1)
    ends_bad_run = tracks.by_row(by_moment[starts].repeat(run_sizes(starts, len(by_moment))))
    return Events(rows[last], rows[last + 1], step_db, return_s, ends_bad_run, step_s)


def _ones(rows: Rows, columns: Rows, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def _rate_a_pass(ground: Ground, events: Events, chosen: Mask, places: Rows) -> Estimate:
    """Of the `chosen` handovers at each place, over all passes through the squares of its handovers."""
    count, squares, passes = places.max(initial=-1) + 1, len(ground.centers), ground.passes.max() + 1
    through = _ones(places, ground.squares[events.after], (count, squares))
    metres = sparse.csr_array((ground.weights, (ground.squares, ground.passes)), (squares, passes))
    place, number, weights = sparse.find(through.sign() @ metres)
    visits = pd.Index(place.astype(np.intp) * passes + number)
    found = np.bincount(visits.get_indexer(places * passes + ground.passes[events.after]), chosen, len(visits))
    poisson_std = means_by(place, found, weights, count).clip(0.5) ** 0.5
    return Estimate.of(place.astype(np.intp), number, found, weights, count, poisson_std)


def _are_late(ground: Ground, events: Events) -> Mask:
    """Those that came once the link was bad, and then brought much relief."""
    rise_db = ground.quality[events.after] - ground.quality[events.before]
    has_sinr = np.isfinite(rise_db) & bool(ground.measure and ground.measure.name == "SINR")
    was_bad = (ground.level_margins <= 0) | (ground.quality_margins <= -HYSTERESIS_DB)
    return was_bad[events.before] & (events.step_db + np.where(has_sinr, rise_db, events.step_db) > _LATE_DB)


def handover_table(ground: Ground, events: Events) -> tuple[pd.DataFrame, Mask]:
    """The table, worst first; and the ground's rows that were bad while a late handover was due."""
    old, new = ground.servers[events.before], ground.servers[events.after]
    pairs = pd.factorize(np.minimum(old, new) * len(ground.names) + np.maximum(old, new))[0]
    places = ground.patches(ground.squares[events.after], pairs, _PLACE_SIDES)
    groups, keys = pd.factorize(2 * places + (old < new))
    first, count, ones = np.unique(groups, return_index=True)[1], len(keys), np.ones(len(groups))
    bounce_s = min(RETURN_S, np.fmax(_BOUNCE_S, np.round(events.step_s)))
    is_late, is_return, is_bounce = _are_late(ground, events), events.return_s <= RETURN_S, events.return_s <= bounce_s
    total, ping_pongs, late = (np.bincount(groups, own, count).astype(int) for own in (ones, is_return, is_late))
    rate = Estimate(*(own[keys // 2] for own in _rate_a_pass(ground, events, is_bounce, places)))
    one_way, both_ways = np.bincount(groups, is_bounce), np.bincount(places, is_bounce).astype(int)[keys // 2]
    each = np.arange(len(groups))  # a handover is a trial of its own
    late_share = Estimate.of(groups, each, 1.0 * is_late, ones, count, PASS_SHARE)
    late_rate = _rate_a_pass(ground, events, is_late, groups)  # a handover that passes seldom make is no fault
    chances = (
        rate.chance_above(_BOUNCES_A_PASS),
        np.minimum(late_share.chance_above(_LATE_SHARE), late_rate.chance_above(_LATE_SHARE / 2)),
    )
    # A ping-pong goes both ways, and is given once.
    bounces = (chances[0] > _SURE) & (2 * one_way + keys % 2 > both_ways)
    lags = (chances[1] > 0.5) & ~bounces

    def mean(values: Vector, weights: Vector | Mask = ones) -> Vector:
        return means_by(groups, values, 1.0 * weights, count)

    table = pd.DataFrame(
        {
            "from_cell_id": ground.names[old[first]],
            "to_cell_id": ground.names[new[first]],
            "x": mean(ground.xy[events.after, 0]),
            "y": mean(ground.xy[events.after, 1]),
            "passes": rate.passes,
            "handovers": total,
            "ping_pongs": ping_pongs,
            "late": late,
            **Estimate.of(groups, each, events.step_db, ones, count, PASS_DB).columns("step", "db"),
            "cause": np.select([bounces, lags], [PING_PONG, LATE], ""),
            "confidence": np.select([bounces, lags], chances, np.nan),
        }
    )
    levels, qualities = (
        np.array([mean(values[rows], is_late) for rows in (events.before, events.after)]).T
        for values in (ground.level, ground.quality)
    )
    evidence, rate_reach = [""] * count, rate.reach
    for own in np.flatnonzero(bounces | lags):
        one, other = (cells_text([ground.names[cells[first[own]]]]) for cells in (old, new))
        if bounces[own]:
            evidence[own] = (
                f"The phone changed between {one} and {other} and was back within {bounce_s:g} s, "
                f"{counted(both_ways[own], 'time')} in {counted(rate.passes[own], 'pass')}: "
                f"{rate.mean[own]:.1f} ± {rate_reach[own]:.1f} times on a whole pass."
            )
            continue
        rises = f"{ground.coverage.name or 'the level'} went from {levels[own, 0]:z.0f} to {levels[own, 1]:z.0f} "
        rises += ground.coverage.unit
        if ground.measure and np.isfinite(qualities[own]).all():
            rises += f" and {ground.measure.name} from {qualities[own, 0]:z.0f} to {qualities[own, 1]:z.0f} dB"
        evidence[own] = (
            f"The phone kept {one} too long in {late[own]} of {counted(total[own], 'handover')} to {other}: {rises}."
        )
    table["evidence"] = pd.array(evidence, dtype=str)
    order = np.lexsort((-total, -(ping_pongs + late), ~(bounces | lags)))
    return table.iloc[order].reset_index(drop=True), np.r_[lags[groups] & is_late, False][events.ends_bad_run]
