"""Whether a survey meets a contract's targets, by more than its uncertainty."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fastchan._arrays import Mask, Vector
from fastchan._checks import number, one_of
from fastchan._files import PathLike
from fastchan.maps.analysis import uncertainty
from fastchan.maps.analysis.coverage import Coverage, warn_of_lost_sign
from fastchan.maps.analysis.targets import LEVEL, MEASURES, Condition, Target, parse_targets
from fastchan.maps.analysis.uncertainty import Clusters, Variance
from fastchan.maps.analysis.weighing import Weighed, Weigher
from fastchan.maps.database.choosing import Floor
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.logs.quantities import QUANTITIES, quantity_called
from fastchan.maps.logs.shapes import area_of, read_zones
from fastchan.maps.survey.records import MEASURED, is_driven, measured_in

FAIL, CANNOT_TELL, PASS = VERDICTS = ("fail", "cannot tell", "pass")  # the worst first
WHOLE = "whole survey"
_GROWTH = np.geomspace(1, 100, 95)[1:]  # the sizes of survey that are tried, against this one


@dataclass(frozen=True, eq=False)
class Acceptance:
    """What `check` found.

    Attributes:
        table: A row for each zone and target: `zone`, `target`, `by`, `required`, `verdict`, the measured `share`
            with its interval from `low` to `high`, and the `samples`, `distance_km` and `outings` behind it. By area,
            `unmapped` is the part of the zone that the map does not reach. Where it cannot tell, `more_km` or
            `more_samples` would settle it if the share stays as it is; they are NaN if a hundred times the survey
            would not. Shares run from 0 to 1.
        confidence: Of the intervals.
        network: The one that was checked, with its floor.
        notes: What the reader should be told, such as that some rows lack a quantity.
        shapes: The polygon of each row's zone, in the database's metres; without zones, the survey's hull.
        crs: That of `shapes`; None for local metres.
        threshold_db: The first limit that the targets set on the level, if they set any.
    """

    table: pd.DataFrame
    confidence: float
    network: str
    notes: list[str]
    shapes: list[Any] = field(repr=False)
    crs: str | None
    threshold_db: float | None = None

    @property
    def verdict(self) -> str:
        """The worst in `table`: "fail", "cannot tell" or "pass"."""
        return min(self.table["verdict"], key=VERDICTS.index)

    @property
    def sentence(self) -> str:
        """The verdict, and the figures that decide it."""
        rows, verdict = self.table[self.table["verdict"] == self.verdict], self.verdict
        row = rows.iloc[int((rows["share"] - rows["required"]).fillna(np.inf).argmin())]
        lead = verdict.capitalize()
        if len(self.table) > 1:
            count = "all" if len(rows) == len(self.table) else f"{len(rows):,} of"
            lead += f" on {count} {len(self.table):,} checks"
        lead += ": at worst," if len(rows) > 1 else ":"
        where = "" if row["zone"] == WHOLE else f" in {'zone ' * row['zone'].isdecimal()}{row['zone']}"
        if math.isnan(row["share"]):
            return f"{lead} nothing was measured{where} for {row['target']}."
        text = (
            f"{lead} {row['target']} holds on {percent(row['share'])} of the {row['by']}{where} "
            f"({100 * self.confidence:g}% interval {percent(row['low'])} to {percent(row['high'])}), "
            f"and {100 * row['required']:g}% is required"
        )
        return text + f"; {advice(row)}" * (verdict == CANNOT_TELL) + "."

    def summary(self) -> dict[str, Any]:
        """Plain data for JSON: the verdict, its sentence, and the rows of `table` under "checks"."""
        return {
            "verdict": self.verdict,
            "sentence": self.sentence,
            "confidence": self.confidence,
            "network": self.network,
            "checks": json.loads(self.table.to_json(orient="records", double_precision=6)),
            "notes": self.notes,
        }


def percent(share: float) -> str:
    """Never rounded to all or nothing unless it is."""
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"


def advice(row: Mapping[str, Any]) -> str:
    """What would settle a row of the table that cannot tell."""
    if math.isnan(row["share"]):
        return "it needs surveying"
    where = "in new places" if row["by"] == "area" else "on new outings"
    if row["more_km"] > 0:
        return f"about {row['more_km']:,g} km more, {where}, would settle it"
    if row["more_samples"] > 0:
        return f"about {row['more_samples']:,.0f} more samples, {where}, would settle it"
    if row["unmapped"] > 0:
        return f"the {percent(row['unmapped'])} that is unmapped needs surveying"
    if row["required"] == 1:
        return "no survey can show 100%, so require a little less"
    return "if the share stays so close, even a hundred times this survey will not settle it"


class _Tested:
    """A condition on every row: where it was measured, and where it holds as logged and on other outings."""

    def __init__(self, condition: Condition, values: Vector) -> None:
        self.known, self.holds = ~np.isnan(values), condition.holds(values)
        self.shifted = [condition.holds(own) for own in uncertainty.outing_shifts(condition.quantity, values)]


def _standing_in(weights: Vector, served: Mask, tests: list[tuple[Mask, Mask]]) -> Vector:
    """A row that lacks a quantity and has failed no earlier test leaves its weight to such rows as have it.

    Leaving it out would give more weight to the rows that had failed already, as those without service have.
    """
    weights, alive = weights.copy(), served.copy()
    for known, holds in tests:
        if (lacking := weights[alive & ~known].sum()) > 0:
            if not (others := weights[alive & known].sum()):
                return 0 * weights
            weights[alive] *= known[alive] * (1 + lacking / others)
        alive &= holds
    return weights


def _interval(share: float, variance: Variance, count: Any, confidence: float) -> tuple[Any, Any]:
    """Jeffreys', for as many independent rows as would have this variance.

    Half a stretch of each outcome is added to the `count`, so that a faultless survey is no surer than its length.
    """
    tail = (1 - confidence) / 2
    middle = (count * share + 0.5) / (count + 1)
    size = (
        middle * (1 - middle) / ((variance.half_width(confidence) / special.ndtri(tail)) ** 2 + 0.5 / (count + 1) ** 2)
    )
    low, high = (special.betaincinv(size * share + 0.5, size * (1 - share) + 0.5, end) for end in (tail, 1 - tail))
    return np.minimum(low, share), np.maximum(high, share)


def _judge(
    target: Target, tests: list[_Tested], part: Weighed, rows: pd.DataFrame, clusters: Clusters, confidence: float
) -> dict[str, Any]:
    served = rows["value_db"].to_numpy()[part.rows] > -np.inf
    weights = _standing_in(part.weights, served, [(own.known[part.rows], own.holds[part.rows]) for own in tests])
    kept = weights > 0
    used, weights, km = part.rows[kept], weights[kept], float(rows["metres"].to_numpy()[part.rows].sum()) / 1000
    clusters, samples = clusters.take(used), int(np.all([own.known[part.rows] for own in tests], axis=0).sum())
    found = {"target": target.wording, "by": target.by, "required": target.share, "verdict": CANNOT_TELL}
    found |= {"share": math.nan, "low": 0.0, "high": 1.0, "samples": samples, "distance_km": round(km, 3)}
    found |= {"outings": len(pd.unique(clusters.outing)), "unmapped": part.unmapped}
    found |= {"more_km": math.nan, "more_samples": math.nan}
    if not len(used):
        return found
    passed = np.all([own.holds[used] for own in tests], axis=0).astype(float)
    share, weights = float(np.average(passed, weights=weights)), weights / weights.sum()
    worse, better = (np.all([own.shifted[side][used] | ~own.known[used] for own in tests], axis=0) for side in (0, 1))
    variance = uncertainty.of_repeating(passed, weights, clusters, shifts := (better != worse) / 2)
    if part.unlikeness is not None:
        variance = variance.plus(uncertainty.of_unseen(passed, weights, clusters, shifts, part.unlikeness[kept]))
    stretches = 1 / uncertainty.concentration(weights, uncertainty.numbered(clusters.block, clusters.run))
    outings = 1 / uncertainty.concentration(weights, clusters.outing)

    def ends(growth: Any) -> tuple[Any, Any]:
        """For a survey that many times the size. Ground that is unmapped may all fail, or all pass."""
        grown = Variance(variance.value / growth, variance.degrees + (growth - 1) * outings)
        low, high = _interval(share, grown, stretches * growth, confidence)
        return low * (1 - part.unmapped), high + (1 - high) * part.unmapped

    low, high = map(float, ends(1.0))
    verdict = PASS if low >= target.share else FAIL if high < target.share else CANNOT_TELL
    if verdict == CANNOT_TELL:
        lows, highs = ends(_GROWTH)
        if len(enough := _GROWTH[(lows >= target.share) | (highs < target.share)]):
            name, size = ("more_km", km) if km else ("more_samples", samples)
            found[name] = max(float(f"{(enough[0] - 1) * size:.2g}"), float(not km))
    return found | {"verdict": verdict, "share": share, "low": low, "high": high}


def _columns(coverage: Coverage) -> dict[str, Vector]:
    """Each quantity that the rows measured, the level first; -inf without service."""
    level = coverage.rows["value_db"].to_numpy()
    found = {coverage.name or LEVEL: level}
    for name in measured_in(coverage.rows):
        values = coverage.rows[MEASURED + name].to_numpy(float)
        if not np.isnan(values[level > -np.inf]).all():
            found.setdefault(name, np.where(level == -np.inf, level, values))
    return found


def _zones(zones: PathLike | Mapping[str, Any] | None, crs: str | None) -> list[tuple[str, Any]]:
    if zones is None:
        return [(WHOLE, None)]
    if isinstance(zones, Mapping):
        return [(str(name), area_of(shape, crs)) for name, shape in zones.items()]
    return read_zones(zones, crs)


def _hull(coverage: Coverage) -> Any:
    import shapely

    hull = shapely.linestrings(np.r_[coverage.route, coverage.route[:1]]).convex_hull
    return hull.buffer(coverage.tiles.recipe.resolution, quad_segs=2)


def check(
    database: ChannelDatabase,
    targets: str | Iterable[str] | None = None,
    *,
    by: str | None = None,
    zones: PathLike | Mapping[str, Any] | None = None,
    confidence: float = 0.9,
    technology: str | None = None,
    operator: str | None = None,
    floor: Floor = None,
) -> Acceptance:
    """Judge one network against targets: pass, fail or cannot tell.

    A target passes if its share's whole interval is at or above what it requires, and fails if all of it is below.
    The interval is for the share that many more outings like these would give. Rows without service fail.

    Args:
        database: The survey.
        targets: One or several, such as "rsrp >= -100 in 95%" or "rsrp >= -100 and throughput > 2 Mbit/s in 90%".
            "level" stands for the network's own. By default, the level must be past its usual threshold in 95%.
        by: What the shares are of: "distance", "samples" or "area". By default the distance, or off any route the
            samples. A target may say so itself, as in "in 95% of the area".
        zones: Judge each of these: a GIS file of polygons; or by name, WKT or shapely polygons in longitude and
            latitude.
        confidence: Of the intervals, from 0.5 to 0.999.
        technology: Another network than the default, such as "LTE".
        operator: Another operator, by name or by MCC and MNC.
        floor: Another floor, or a height in metres.

    Returns:
        The `verdict`, its `sentence`, a `table` of every zone and target, and `summary()`.

    Raises:
        ValueError: A target cannot be read or names what was not measured; the level has no usual threshold to
            default to; a share of the distance is asked off any route; or no zone holds any of the survey.

    Examples:
        >>> table = pd.DataFrame({"x": range(0, 5000, 10), "y": 0.0, "value_db": [-80.0] * 250 + [-110.0] * 250})
        >>> maps.check(maps.ChannelDatabase.build(maps.Log(table)), "level >= -100 in 95%").verdict
        'fail'
    """
    if not isinstance(database, ChannelDatabase):
        raise ValueError(f"expected a database from ChannelDatabase.build or load, not {type(database).__name__}")
    coverage = Coverage.of(database, None, None, technology, operator, floor)
    if targets is None and coverage._usual.threshold is None:
        raise ValueError(f"{coverage.name or LEVEL} in {coverage.unit} has no usual threshold: give a target")
    found = check_coverage(coverage, targets, by, zones, number("confidence", confidence, 0.5, 0.999))
    if others := [key.heading or "unnamed" for key in database.maps if key != coverage.key]:
        found.notes.append(f"not checked: {'; '.join(others)}; choose a technology, operator or floor for those")
    return found


def check_coverage(
    coverage: Coverage,
    targets: str | Iterable[str] | None = None,
    by: str | None = None,
    zones: PathLike | Mapping[str, Any] | None = None,
    confidence: float = 0.9,
) -> Acceptance:
    """As `check`, and by default against the map's own threshold."""
    rows, columns = coverage.rows, _columns(coverage)
    if targets is None:
        targets = f"{LEVEL} {'>' if coverage.better == 'higher' else '<'} {coverage.threshold_db}"
    units = {name: quantity_called(name).unit for name in columns} | {next(iter(columns)): coverage.unit}
    usual = "distance" if is_driven(rows) and rows["metres"].any() else "samples"
    by = usual if by is None else one_of("by", by, MEASURES)
    wanted = parse_targets(targets, units, by, coverage.key.network.technology)
    if any(target.by == "distance" for target in wanted) and not rows["metres"].any():
        raise ValueError("the rows follow no route, so they have no distance: check by samples or by area")
    tested = {own: _Tested(own, columns[own.quantity]) for target in wanted for own in target.conditions}
    for own in tested:
        warn_of_lost_sign(own.limit, own.unit, columns[own.quantity])
    clusters, found, shapes = Clusters.of(rows, coverage), [], []
    weigher = Weigher(coverage, clusters)
    for name, shape in _zones(zones, coverage.crs):
        parts = {own: weigher.weigh(own, shape) for own in {target.by for target in wanted}}
        for target in wanted:
            tests = [tested[own] for own in sorted(target.conditions, key=lambda own: (-tested[own].known.sum(), own))]
            found.append({"zone": name} | _judge(target, tests, parts[target.by], rows, clusters, confidence))
        shapes += [_hull(coverage) if shape is None else shape] * len(wanted)
    if zones is not None and not any(own["samples"] for own in found):
        raise ValueError("no zone holds any of the survey's measurements; longitude comes before latitude")
    notes = [
        f"{lacking:,} of {len(rows):,} rows lack {name}, and the others stand for them"
        for name in dict.fromkeys(own.quantity for own in tested)
        if (lacking := int(np.isnan(columns[name]).sum()))
    ]
    notes += [
        f"{own} asks for bad values in at least that share; to allow them in at most a share, require the opposite in "
        "the rest"
        for own in tested
        if (own.sign[0] == "<") == (quantity_called(own.quantity).better == "higher")
        and (own.quantity in QUANTITIES or own.quantity == LEVEL)
    ]
    notes += filter(None, [coverage.blind_spot])
    limit = next((own.limit for own in tested if own.quantity == next(iter(columns))), None)
    return Acceptance(pd.DataFrame(found), confidence, coverage.heading, notes, shapes, coverage.crs, limit)
