"""The bad areas, each with its cause and the evidence for it."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.analysis.diagnosis.estimates import PASS_DB, PASS_SHARE, means_by
from fastchan.maps.analysis.diagnosis.ground import LEAD, LINK_SIDES, RIVAL_DB, Ground, links_of
from fastchan.maps.analysis.diagnosis.handovers import LATE, Events
from fastchan.maps.analysis.diagnosis.overshoot import Homes
from fastchan.maps.analysis.diagnosis.wording import cells_text, counted, distance_text, mean_text
from fastchan.maps.logs.groups import rows_by_group

NO_SERVICE, WEAK, INTERFERENCE, CROWDED, OVERSHOOT = CAUSES = (
    "no service",
    "weak signal",
    "interference",
    "no dominant server",
    "overshoot",
)
_MOST_DB = 10.0  # of a margin that counts, so that one pass cannot outvote the rest; no service is this far below
_LEAST_SIDES, _LEAST_DB_SIDES = 2.5, 10.0  # an area's length, and that times its depth; noise makes smaller ones
_CROWD = 2.6  # servers, in effect: a border has two
_CROWD_DB = 2.5  # so many servers are a fault already this far above the threshold
_LEAST_SHARE = 0.08  # of an area, for a cell to be named


def _servers_in_effect(ground: Ground) -> Vector:
    """[square]: 1 / Σ share², of the cells that contend around it."""
    around = ground.near @ ground.contenders
    return around.sum(axis=1) ** 2 / (around * around).sum(axis=1).clip(1e-30) * ground.is_cellular


def _claim(ground: Ground, margins: Vector, areas: Rows) -> Mask:
    """Number, in `areas`, the free squares where the rows' margins stay under 0 far and deep enough; and mark them."""
    margins = margins.clip(-_MOST_DB, _MOST_DB)
    bad = np.flatnonzero((ground.smoothed(margins) <= 0) & (areas < 0))
    patches, lengths = ground.patches(bad, 0 * bad), ground.lengths_m[bad] / ground.side_m
    depths = -ground.by_square(margins)[bad]
    kept = (np.bincount(patches, lengths) >= _LEAST_SIDES) & (np.bincount(patches, lengths * depths) >= _LEAST_DB_SIDES)
    areas[bad[kept[patches]]] = areas.max() + kept.cumsum()[patches[kept[patches]]]
    return np.ones(kept.sum(), bool)


def _outlines(ground: Ground, squares: Rows, areas: Rows) -> Any:
    """A band around the shortest tree through each area's squares."""
    import shapely

    xy = ground.centers[squares]
    one, other = sparse.csgraph.minimum_spanning_tree(links_of(xy, LINK_SIDES * ground.side_m, areas)).nonzero()
    one, other = (np.r_[own, np.arange(len(xy))] for own in (one, other))
    bands = shapely.buffer(shapely.linestrings(np.stack([xy[one], xy[other]], 1)), 0.75 * ground.side_m, quad_segs=3)
    return np.array([shapely.union_all(bands[own]) for own in rows_by_group(areas[one])], object)


def _leaders(weights: Any) -> list[tuple[Rows, Vector]]:
    """For each row of [area, cell], the cells that have a fair share of it, largest first, and those shares."""
    found = []
    for start, stop in zip(weights.indptr[:-1], weights.indptr[1:], strict=True):
        shares = weights.data[start:stop] / weights.data[start:stop].sum()
        order = np.lexsort((weights.indices[start:stop], -shares))[: max(3, (shares >= _LEAST_SHARE).sum())]
        order = order[shares[order] >= _LEAST_SHARE / 4]
        found.append((weights.indices[start:stop][order], shares[order]))
    return found


def area_table(ground: Ground, homes: Homes, events: Events, awaits_handover: Mask) -> pd.DataFrame:
    """Worst first: by length times depth below the thresholds."""
    coverage, lengths_m, in_effect = ground.coverage, ground.lengths_m, _servers_in_effect(ground)
    level_margins = ground.level_margins.clip(-_MOST_DB, _MOST_DB)
    quality_margins = ground.quality_margins - _CROWD_DB * (in_effect >= _CROWD)[ground.squares]
    far_margins = np.where(homes.is_far, -_MOST_DB, _MOST_DB)
    areas = np.full(len(ground.centers), -1)
    sizes = [len(_claim(ground, own, areas)) for own in (level_margins, far_margins, quality_margins)]
    causes, count = np.repeat(np.array([WEAK, OVERSHOOT, INTERFERENCE], object), sizes), sum(sizes)
    squares, groups = np.flatnonzero(areas >= 0), areas[ground.squares]
    rows = np.flatnonzero(groups >= 0)

    def over_rows(values: Vector | Mask) -> Vector:
        return means_by(groups[rows], np.asarray(values[rows], float), ground.weights[rows], count)

    def over_squares(values: Vector) -> Vector:
        return np.bincount(areas[squares], (lengths_m * values)[squares], count)

    level, quality = (ground.estimate(groups, own, count, PASS_DB) for own in (ground.level, ground.quality))
    silent, far = (ground.estimate(groups, own, count, PASS_SHARE) for own in (ground.level == -np.inf, homes.is_far))
    length_m = over_squares(np.ones(len(areas)))
    causes[(causes == WEAK) & (silent.mean > 0) & ~(level.mean <= coverage.threshold_db)] = NO_SERVICE
    causes[(causes == INTERFERENCE) & (over_squares(in_effect) >= _CROWD * length_m)] = CROWDED
    is_late = over_rows(awaits_handover) > over_rows(ground.is_bad) / 2
    is_weak = np.isin(causes, [WEAK, NO_SERVICE])
    margins = np.where(np.r_[is_weak, False][groups], level_margins, quality_margins.clip(-_MOST_DB, _MOST_DB))
    confidence = np.select(
        [causes == NO_SERVICE, causes == OVERSHOOT],
        [silent.chance_above(0.5), far.chance_above(0.5)],
        1 - ground.estimate(groups, margins, count, PASS_DB).chance_above(0),
    )
    causes[is_late & (causes != OVERSHOOT)] = LATE
    depths = np.nan_to_num(-ground.by_square(margins))
    middle = np.column_stack([over_squares(axis) / length_m for axis in ground.centers.T])
    off_middle = np.hypot(*(ground.centers[squares] - middle[areas[squares]]).T)
    x, y = ground.centers[pd.Series(off_middle, squares).groupby(areas[squares]).idxmin().to_numpy(np.intp)].T

    def by_cell(chosen: Rows, cells: Rows) -> list[tuple[Rows, Vector]]:
        entries = ground.weights[chosen], (groups[chosen], cells)
        return _leaders(sparse.csr_array(entries, (count, len(ground.names))))

    members = sparse.csr_array((np.ones(len(squares)), (areas[squares], squares)), (count, len(areas)))
    contenders = _leaders(members @ ground.contenders)
    servers, strays, kept = (
        by_cell(own, ground.servers[own])
        for own in (rows[mask[rows]] for mask in (ground.servers >= 0, homes.is_far, awaits_handover))
    )
    waiting = rows[awaits_handover[rows]]
    takers = by_cell(waiting, ground.servers[events.after[events.ends_bad_run[waiting]]])
    gain_db = over_rows(np.where(awaits_handover, np.r_[events.gain_db, np.nan][events.ends_bad_run], np.nan))
    is_driven = over_rows(coverage.rows["pass"].to_numpy() >= 0) > 0.5
    shapes, level_reach, quality_reach = _outlines(ground, squares, areas[squares]), level.reach, quality.reach

    def names(cells: Rows) -> list[str]:
        return ground.names[cells].tolist()

    def evidence(own: int) -> tuple[str, list[str]]:
        """The sentence, and the cells involved."""
        cause, cells = causes[own], names(servers[own][0])
        where = f"along {distance_text(length_m[own])}" if is_driven[own] else f"over {shapes[own].area:,.0f} m²"
        where += f" on {counted(silent.passes[own], 'pass')}" * bool(is_driven[own])
        name = coverage.name or "level"
        level_text = f"{name} is {mean_text(level.mean[own], level_reach[own], coverage.unit)}"
        quality_text = ""
        if ground.measure and np.isfinite(quality.mean[own]):
            quality_text = f"{ground.measure.name} is {mean_text(quality.mean[own], quality_reach[own], 'dB')}"
        state = " and ".join(filter(None, [level_text, quality_text]))
        if cause == NO_SERVICE:
            lost = "no service, or only 2G or 3G," if coverage.falls_back else "no service"
            return (
                f"There is {lost} for {silent.mean[own]:.0%} of the way {where}, "
                "with no weak signal leading into it, so the log cannot show why"
            ), cells
        if cause == WEAK:
            served = f", from {cells_text(cells)}" * bool(cells)
            lost = f", and {silent.mean[own]:.0%} of the way has no service" * bool(silent.mean[own] >= 0.005)
            return f"{level_text} {where}{served}{lost}", cells
        if cause == LATE:
            old, new = names(kept[own][0]), names(takers[own][0])
            return (
                f"{state} {where}, where the phone keeps {cells_text(old)} "
                f"until {cells_text(new)} takes over {gain_db[own]:.0f} dB stronger"
            ), list(dict.fromkeys(old + new))
        if cause == OVERSHOOT:
            cell = strays[own][0][0]
            home = "its site" if homes.is_listed[cell] else "where it is strongest"
            away = distance_text(np.hypot(x[own] - homes.xy[cell, 0], y[own] - homes.xy[cell, 1]))
            return (
                f"Cell {cells_text(names(strays[own][0][:1]))} serves {far.mean[own] * strays[own][1][0]:.0%} of the way "
                f"{where}, {away} from {home} and beyond other cells; {state}"
            ), names(strays[own][0][:1])
        if cause == CROWDED:
            cells = names(contenders[own][0])
            verb = "contend" if len(ground.heard) else "take turns"
            return (
                f"Cells {cells_text(cells)} {verb} {where}, none with over {contenders[own][1][0]:.0%}; {state}"
            ), cells
        rivals = [name for name in names(contenders[own][0]) if name not in cells]
        source = f"; also heard within {RIVAL_DB:g} dB: {cells_text(rivals)}" * bool(rivals)
        served = f" from {cells_text(cells)}" * bool(cells)
        return f"{quality_text} {where}, although {level_text}{served}{source}", cells + rivals

    sentences, cell_ids = zip(*map(evidence, range(count)), strict=True) if count else ((), ())
    table = pd.DataFrame(
        {
            "cause": pd.array(causes, dtype=str),
            "confidence": confidence,
            "cell_ids": pd.Series(cell_ids, dtype=object),
            "evidence": pd.array([f"{own[0].upper()}{own[1:]}." for own in sentences], dtype=str),
            "x": x,
            "y": y,
            "length_m": np.where(is_driven, length_m, np.nan),
            "area_m2": np.array([own.area for own in shapes]),
            "passes": silent.passes,
            "no_service_share": silent.mean,
            "served_db": level.mean,
            "served_low_db": level.mean - level_reach,
            "served_high_db": level.mean + level_reach,
            "quality_db": quality.mean,
            "quality_low_db": quality.mean - quality_reach,
            "quality_high_db": quality.mean + quality_reach,
            "geometry": shapes,
        }
    )
    return table.iloc[np.argsort(-over_squares(depths.clip(0)) * confidence, kind="stable")].reset_index(drop=True)
