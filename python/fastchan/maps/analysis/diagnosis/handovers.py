"""Changes of server along each phone's track, summed by pair of cells and place."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.analysis.diagnosis.estimates import PASS_DB, Estimate, means_by
from fastchan.maps.analysis.diagnosis.ground import Ground
from fastchan.maps.analysis.diagnosis.wording import cells_text, counted, mean_text
from fastchan.maps.logs.groups import run_sizes, run_starts
from fastchan.maps.survey.tracks import find_tracks

PING_PONG, LATE = "ping-pong", "late handover"
RETURN_S = 5.0  # a return within this is a ping-pong, and levels this close in time compare
_LATE_DB = 6.0  # twice the usual hysteresis
_GAP_S, _GAP_STEPS = 10.0, 3  # after a longer silence, a new server was not handed over to
_PLACE_SIDES = 4.0
_RETURNS_A_PASS = 1.5  # an island of shadow on a street gives one, and at times a second
_SURE = 0.9


class Events(NamedTuple):
    """Each handover. Rows are those of the `Ground`."""

    before: Rows  # the last row on the old cell
    after: Rows
    gain_db: Vector  # the new cell's level less the old one's; NaN if they were logged far apart in time
    returns: Mask  # whether the phone was soon back on the old cell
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
    follows = waits <= np.fmax(_GAP_S, _GAP_STEPS * step_s)
    legs = np.r_[0, ~follows][: len(rows)].cumsum()
    last = np.flatnonzero(follows & (np.diff(servers) != 0))
    returns = np.zeros(len(last), bool)
    returns[:-1] = (np.diff(legs[last]) == 0) & (np.diff(seconds[last + 1]) <= RETURN_S)
    returns[:-1] &= servers[last[:-1]] == servers[last[1:] + 1]
    gain_db = np.where(waits[last] <= RETURN_S, np.diff(ground.level[rows])[last], np.nan)

    runs, ending = run_starts(legs, servers, ground.is_bad[rows]), np.full(len(rows), -1)
    ending[last] = np.arange(len(last))
    sizes, by_moment = run_sizes(runs, len(rows)), np.full(len(tracks.rows), -1)
    by_moment[kept] = np.where(ground.is_bad[rows], ending[runs + sizes - 1].repeat(sizes), -1)
    ends_bad_run = tracks.by_row(by_moment[starts].repeat(run_sizes(starts, len(by_moment))))
    return Events(rows[last], rows[last + 1], gain_db, returns, ends_bad_run, step_s)


def _ones(rows: Rows, columns: Rows, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def _returns_a_pass(ground: Ground, events: Events, places: Rows, count: int) -> Estimate:
    """Over all passes through the squares of each place's handovers, and in both directions."""
    squares, passes = len(ground.centers), ground.passes.max() + 1
    through = _ones(places, ground.squares[events.after], (count, squares))
    place, number = (through @ _ones(ground.squares, ground.passes, (squares, passes))).nonzero()
    visits = pd.Index(place.astype(np.intp) * passes + number)
    found = np.bincount(visits.get_indexer(places * passes + ground.passes[events.after]), events.returns, len(visits))
    ones = np.ones(len(found))
    poisson_std = means_by(place, found, ones, count).clip(0.5) ** 0.5
    return Estimate.of(place.astype(np.intp), number, found, ones, count, poisson_std)


def handover_table(ground: Ground, events: Events) -> tuple[pd.DataFrame, Mask]:
    """The table, worst first; and the ground's rows that were bad while a late handover was due."""
    old, new = ground.servers[events.before], ground.servers[events.after]
    pairs = pd.factorize(np.minimum(old, new) * len(ground.names) + np.maximum(old, new))[0]
    places = ground.patches(ground.squares[events.after], pairs, _PLACE_SIDES)
    groups, keys = pd.factorize(2 * places + (old < new))
    first, count, ones = np.unique(groups, return_index=True)[1], len(keys), np.ones(len(groups))
    is_late = (events.gain_db > _LATE_DB) & ground.is_bad[events.before]
    total, ping_pongs, late = (np.bincount(groups, own, count).astype(int) for own in (ones, events.returns, is_late))

    gain = Estimate.of(groups, np.arange(len(groups)), events.gain_db, ones, count, PASS_DB)
    rate = Estimate(*(own[keys // 2] for own in _returns_a_pass(ground, events, places, places.max(initial=-1) + 1)))
    both_ways = np.bincount(keys // 2, ping_pongs)[keys // 2].astype(int)
    chances = rate.chance_above(_RETURNS_A_PASS), gain.chance_above(_LATE_DB)
    # A ping-pong is a fault of the pair, so it is given once.
    bounces = (chances[0] > _SURE) & (2 * ping_pongs + keys % 2 > both_ways)
    lags = (chances[1] > _SURE) & (2 * late > total) & ~bounces
    table = pd.DataFrame(
        {
            "from_cell_id": ground.names[old[first]],
            "to_cell_id": ground.names[new[first]],
            "x": means_by(groups, ground.xy[events.after, 0], ones, count),
            "y": means_by(groups, ground.xy[events.after, 1], ones, count),
            "passes": rate.passes,
            "handovers": total,
            "ping_pongs": ping_pongs,
            "late": late,
            "step_db": gain.mean,
            "step_low_db": gain.mean - gain.reach,
            "step_high_db": gain.mean + gain.reach,
            "cause": np.select([bounces, lags], [PING_PONG, LATE], ""),
            "confidence": np.select([bounces, lags], chances, np.nan),
        }
    )
    level, quality = (means_by(groups, own[events.before], ones, count) for own in (ground.level, ground.quality))
    evidence, coverage, reaches = [""] * count, ground.coverage, (rate.reach, gain.reach)
    for own in np.flatnonzero(bounces | lags):
        one, other = (cells_text([ground.names[cells[first[own]]]]) for cells in (old, new))
        if bounces[own]:
            evidence[own] = (
                f"The phone went between {one} and {other} and was back within {RETURN_S:g} s "
                f"{counted(both_ways[own], 'time')} in {counted(rate.passes[own], 'pass')}, "
                f"or {mean_text(rate.mean[own], reaches[0][own], 'times')} a pass."
            )
            continue
        state = f"{level[own]:z.0f} {coverage.unit}"
        if ground.measure and np.isfinite(quality[own]):
            state += f" and a {ground.measure.name} of {quality[own]:z.0f} dB"
        evidence[own] = (
            f"The phone kept {one} down to {state}, and {other} was {mean_text(gain.mean[own], reaches[1][own], 'dB')} "
            f"stronger when it took over; {late[own]} of {counted(total[own], 'handover')} came late."
        )
    table["evidence"] = pd.array(evidence, dtype=str)
    order = np.lexsort((-total, -(ping_pongs + late), ~(bounces | lags)))
    return table.iloc[order].reset_index(drop=True), np.r_[lags[groups] & is_late, False][events.ends_bad_run]
