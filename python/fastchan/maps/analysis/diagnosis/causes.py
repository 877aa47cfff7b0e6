"""The bad areas, each with its cause and the evidence for it."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, spatial

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.analysis.diagnosis.estimates import PASS_DB, PASS_SHARE, Estimate, means_by
from fastchan.maps.analysis.diagnosis.ground import LEAD, LINK_SIDES, RIVAL_DB, Ground, links_of
from fastchan.maps.analysis.diagnosis.handovers import HYSTERESIS_DB, LATE, Events
from fastchan.maps.analysis.diagnosis.overshoot import Homes
from fastchan.maps.analysis.diagnosis.wording import cells_text, counted, distance_text, mean_text
from fastchan.maps.logs.groups import rows_by_group
from fastchan.maps.logs.transmitters import node_of

NO_SERVICE, WEAK, INTERFERENCE, CROWDED, OVERSHOOT = CAUSES = (
    "no service",
    "weak signal",
    "interference",
    "no dominant server",
    "overshoot",
)
_MOST_DB = 10.0  # of a margin that counts, so that one pass cannot outvote the rest; no service is this far below
_LEAST_SIDES, _LEAST_DB_SIDES = 2.5, 10.0  # an area's length, and that times its depth; noise makes smaller ones
_CROWD_DB = 2.5  # a wide area without a dominant server is a fault already this far above the threshold
_PAIR, _CROWD = 1.8, 2.5  # servers in effect: below the threshold, a mere border is taken for interference
_GOOD_DB = 5.0  # a level that is closer to its technology's threshold leaves no room for any interference
_BESIDE_SIDES = 5.0  # a phone may spend that long on another technology before it loses service
_LEAST_SHARE = 0.15  # of the leading cell's, for another to be named

Shares = dict[str, float]  # by cell


def _patches_under(ground: Ground, margins: Vector, is_free: Mask, least: float = _LEAST_DB_SIDES) -> Rows:
    """[square]: a number for each patch of free squares whose margins stay under 0 far and deep enough; else -1."""
    margins, found = margins.clip(-_MOST_DB, _MOST_DB), np.full(len(is_free), -1)
    bad = np.flatnonzero((ground.smoothed(margins) <= 0) & is_free)
    patches, lengths = ground.patches(bad, 0 * bad), ground.lengths_m[bad] / ground.side_m
    depths = -ground.by_square(margins)[bad]
    kept = (np.bincount(patches, lengths) >= _LEAST_SIDES) & (np.bincount(patches, lengths * depths) >= least)
    found[bad] = np.where(kept, kept.cumsum() - 1, -1)[patches]
    return found


def _crowded(ground: Ground, is_free: Mask) -> Rows:
    """As `_patches_under`: where several cells contend, and are enough to explain the quality."""
    around = ground.near @ (ground.near @ ground.contenders)
    servers = around.sum(axis=1) ** 2 / (around * around).sum(axis=1).clip(1e-30) * ground.is_cellular  # 1 / Σ share²
    margins = ground.quality_margins - _CROWD_DB * (servers - 1).clip(0, 1)[ground.squares]
    patches = _patches_under(ground, margins, is_free, 2 * _LEAST_DB_SIDES)
    servers, margin, quality = (
        means_by(patches + 1, own, ground.lengths_m, patches.max() + 2)[1:]
        for own in (servers, ground.by_square(ground.quality_margins), ground.by_square(ground.quality))
    )
    is_ratio = bool(ground.measure and ground.measure.name == "SINR")
    explains = (quality if is_ratio else margin) > -10 * np.log10((servers - 1).clip(1)) - HYSTERESIS_DB
    kept = (servers >= np.where(margin > -0.5, _PAIR, _CROWD)) & explains
    return np.r_[np.where(kept, kept.cumsum() - 1, -1), -1][patches]


def _find_areas(ground: Ground, homes: Homes) -> tuple[Rows, Any]:
    """Each square's area or -1, and each area's cause. The earlier cause has the first claim to a square."""
    areas, causes = np.full(len(ground.centers), -1), list[str]()
    for cause, find in (
        (WEAK, partial(_patches_under, ground, ground.level_margins)),
        (OVERSHOOT, partial(_patches_under, ground, np.where(homes.is_far, -_MOST_DB, _MOST_DB))),
        (CROWDED, partial(_crowded, ground)),
        (INTERFERENCE, partial(_patches_under, ground, ground.quality_margins)),
    ):
        patches = find(areas < 0)
        areas = np.where(patches >= 0, len(causes) + patches, areas)
        causes += [cause] * (patches.max() + 1)
    return areas, np.array(causes, object)


def _edges(ground: Ground, groups: Rows, count: int) -> Rows:
    """As `groups`: for each area that has no row with service, the nearest that have it, if they are close."""
    is_served = ground.level > -np.inf
    is_dead = np.bincount(groups[is_served] + 1, minlength=count + 1) == 0
    if not len(dead := np.flatnonzero((groups >= 0) & is_dead[groups + 1])):
        return np.full(len(groups), -1)
    served, found = np.flatnonzero(is_served), np.full(len(groups), -1)
    gaps, nearest = spatial.KDTree(ground.xy[dead]).query(
        ground.xy[served], distance_upper_bound=_BESIDE_SIDES * ground.side_m
    )
    served, gaps, areas = served[close := gaps < np.inf], gaps[close], groups[dead[nearest[close]]]
    is_edge = gaps <= pd.Series(gaps).groupby(areas).transform("min").to_numpy() + ground.side_m
    found[served[is_edge]] = areas[is_edge]
    return found


def _outlines(ground: Ground, squares: Rows, areas: Rows, is_driven: Mask) -> Any:
    """A band around the shortest tree through each area's squares. Off a route, the gaps between spots are filled."""
    import shapely

    xy = ground.centers[squares]
    one, other = sparse.csgraph.minimum_spanning_tree(links_of(xy, LINK_SIDES * ground.side_m, areas)).nonzero()
    one, other = (np.r_[own, np.arange(len(xy))] for own in (one, other))
    bands = shapely.buffer(shapely.linestrings(np.stack([xy[one], xy[other]], 1)), 0.75 * ground.side_m, quad_segs=3)
    shapes = np.array([shapely.union_all(bands[own]) for own in rows_by_group(areas[one])], object)
    spots, reach_m = shapes[~is_driven], LINK_SIDES * ground.side_m / 2
    closed = shapely.buffer(shapely.buffer(spots, reach_m, quad_segs=3), -reach_m, quad_segs=3)
    shapes[~is_driven] = [max(shapely.get_parts(own), key=shapely.area) for own in shapely.union(spots, closed)]
    return shapes


def _leaders(weights: Any, names: pd.Index) -> list[Shares]:
    """For each row of [area, cell], the cells that have a fair share of it, largest first."""
    found, labels = [], names.tolist()
    for start, stop in pairwise(weights.indptr):
        cells, shares = weights.indices[start:stop], weights.data[start:stop] / weights.data[start:stop].sum()
        order = np.lexsort((cells, -shares))
        found.append({labels[cells[own]]: shares[own] for own in order if shares[own] >= _LEAST_SHARE * shares.max()})
    return found


def _involved(ground: Ground, groups: Rows, count: int, cells: Rows, chosen: Mask) -> list[Shares]:
    """For each area, the leading `cells` of its `chosen` rows."""
    rows = np.flatnonzero(chosen & (groups >= 0) & (cells >= 0))
    weights = sparse.csr_array((ground.weights[rows], (groups[rows], cells[rows])), (count, len(ground.names)))
    return _leaders(weights, ground.names)


def _evidence(ground: Ground, area: Any) -> tuple[str, list[str]]:
    """For a row of the table with its working columns: the sentence, and the cells involved."""
    coverage, cells = ground.coverage, list(area.servers or area.neighbors)
    where = f"over {float(f'{area.area_m2:.2g}'):,.0f} m²"
    if np.isfinite(area.length_m):
        where = f"along {distance_text(area.length_m)} on {counted(area.passes, 'pass')}"
    level, quality = (
        f"{name} is {mean_text(mean, high - mean, unit)}" if np.isfinite(mean) else ""
        for name, mean, high, unit in (
            (coverage.name or "the level", area.level_db, area.level_high_db, coverage.unit),
            (ground.measure and ground.measure.name, area.quality_db, area.quality_high_db, "dB"),
        )
    )
    state, served = " and ".join(filter(None, [level, quality])), f" from {cells_text(cells)}" * bool(cells)
    lost = "no service" + ", or only 2G or 3G," * coverage.falls_back
    lost += f" for {min(area.no_service_share, 0.99):.0%} of the way" * bool(np.isfinite(area.served_db))
    if area.cause == NO_SERVICE:
        beside = f"{level} beside it" if level else "no level was measured beside it"
        return f"there is {lost} {where}; {beside}, so the log cannot show why", cells
    if area.cause == WEAK and np.isnan(area.served_db):
        return f"there is {lost} {where}, and beside it {level}{served}", cells
    if area.cause == WEAK and area.no_service_share >= 0.5:
        return f"there is {lost} {where}, and on the rest {level}{served}", cells
    if area.cause == WEAK and area.served_db <= coverage.threshold_db:
        return f"{level}{served} {where}" + f", and there is {lost}" * bool(area.no_service_share >= 0.005), cells
    if area.cause == WEAK:
        return f"{quality} {where}, where {level.replace(' is ', ' is only ', 1)}{served}", cells
    if area.cause == LATE:
        old, new = list(area.kept), list(area.takers)
        turn = f"where the phone keeps {cells_text(old)} too long before it changes to {cells_text(new)}"
        return f"{state} {where}, {turn}", list(dict.fromkeys(old + new))
    if area.cause == OVERSHOOT:
        cells = list(area.strays)[:1]
        home = "its site" if cells[0] in coverage.sites else "the main ground of its mast"
        far = f"{distance_text(area.home_m)} from {home} and beyond other masts"
        far += ", unless another cell has its id" * (node_of(cells[0]) is None and len(cells) == 1)
        state = level if ground.measure is LEAD else state
        return f"cell {cells_text(cells)} serves {where}, {far}; {state}", cells
    if area.cause == CROWDED:
        cells, verb = list(area.contenders), "contend" if len(ground.heard) else "take turns"
        share = f"and the commonest at each place has a share of only {area.top_share:.0%}"
        return f"cells {cells_text(cells)} {verb} {where}, {share}; {state}", cells
    rivals = [name for name in area.contenders if name not in cells] if len(ground.heard) else []
    heard = f"; also heard within {RIVAL_DB:g} dB: {cells_text(rivals)}" * bool(rivals)
    return f"{quality} {where}, although {level}{served}{heard}", cells + rivals


def area_table(ground: Ground, homes: Homes, events: Events, awaits_handover: Mask) -> pd.DataFrame:
    """Worst first: by length, times depth below the threshold, times confidence."""
    coverage, (areas, causes) = ground.coverage, _find_areas(ground, homes)
    count, squares, groups = len(causes), np.flatnonzero(areas >= 0), areas[ground.squares]
    members = sparse.csr_array((np.ones(len(squares)), (areas[squares], squares)), (count, len(areas)))
    level, quality = (ground.estimate(groups, own, count, PASS_DB) for own in (ground.level, ground.quality))
    silent, far = (ground.estimate(groups, own, count, PASS_SHARE) for own in (ground.level == -np.inf, homes.is_far))
    is_weak, is_crowded = (np.r_[causes == own, False][groups] for own in (WEAK, CROWDED))
    margins = np.where(is_weak, ground.level_margins, ground.quality_margins - _CROWD_DB * is_crowded)
    margins = margins.clip(-_MOST_DB, _MOST_DB)

    def over_rows(values: Any) -> Vector:
        return means_by(groups + 1, np.asarray(values, float), ground.weights, count + 1)[1:]

    edges = _edges(ground, groups, count)
    beside = ground.estimate(edges, ground.level, count, PASS_DB)
    nearby = Estimate(*(np.where(level.passes > 0, *own) for own in zip(level, beside, strict=True)))
    causes[(causes == WEAK) & (silent.mean > 0) & ~(nearby.mean <= coverage.threshold_db + _GOOD_DB)] = NO_SERVICE
    usual_db = min(coverage._usual.threshold or -np.inf, coverage.threshold_db)
    causes[(causes == INTERFERENCE) & (level.mean < usual_db + _GOOD_DB)] = WEAK
    causes[(over_rows(awaits_handover) > over_rows(ground.is_bad) / 2) & (causes != OVERSHOOT)] = LATE
    confidence = np.select(
        [causes == NO_SERVICE, causes == OVERSHOOT],
        [silent.chance_above(0.5), far.chance_above(0.5)],
        1 - ground.estimate(groups, margins, count, PASS_DB).chance_above(0),
    )
    is_driven = over_rows(coverage.rows["pass"] >= 0) > 0.5
    length_m, shapes = members @ ground.lengths_m, _outlines(ground, squares, areas[squares], is_driven)
    middles = members @ (ground.centers * ground.lengths_m[:, None]) / length_m[:, None]
    off_middle = pd.Series(np.hypot(*(ground.centers[squares] - middles[areas[squares]]).T), squares)
    xy = ground.centers[off_middle.groupby(areas[squares]).idxmin().to_numpy(np.intp)]
    table = pd.DataFrame(
        {
            "cause": pd.array(causes, dtype=str),
            "confidence": confidence,
            "x": xy[:, 0],
            "y": xy[:, 1],
            "length_m": np.where(is_driven, length_m, np.nan),
            "area_m2": np.array([own.area for own in shapes]),
            "passes": silent.passes,
            "no_service_share": silent.mean,
            **level.columns("served", "db"),
            **quality.columns("quality", "db"),
            "geometry": shapes,
        }
    )
    strays = _involved(ground, groups, count, ground.servers, homes.is_far)
    stray_xy = homes.xy[ground.names.get_indexer([next(iter(own), "") for own in strays])] if homes.is_far.any() else xy
    takers = np.r_[ground.servers[events.after], -1][events.ends_bad_run]
    around = (ground.near @ ground.contenders)[squares]
    top_shares = around.max(axis=1).toarray().ravel() / around.sum(axis=1).clip(1e-30) if around.size else 0.0 * squares
    working = table.assign(
        **nearby.columns("level", "db"),
        servers=_involved(ground, groups, count, ground.servers, groups >= 0),
        neighbors=_involved(ground, edges, count, ground.servers, edges >= 0),
        contenders=_leaders(members @ ground.contenders, ground.names),
        kept=_involved(ground, groups, count, ground.servers, awaits_handover),
        takers=_involved(ground, groups, count, takers, awaits_handover),
        strays=strays,
        top_share=means_by(areas[squares], top_shares, ground.lengths_m[squares], count),
        home_m=np.hypot(*(xy - stray_xy).T),
    )
    found = [_evidence(ground, area) for area in working.itertuples()]
    table.insert(2, "cell_ids", pd.Series([cells for _, cells in found], dtype=object))
    table.insert(3, "evidence", pd.array([f"{text[0].upper()}{text[1:]}." for text, _ in found], dtype=str))
    harm = members @ (ground.lengths_m * np.nan_to_num(-ground.by_square(margins)).clip(0))
    return table.iloc[np.argsort(-harm * confidence, kind="stable")].reset_index(drop=True)
