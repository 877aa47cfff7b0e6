"""Which operator, technology, band or phone is best on the ground that all of them measured, and where."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from fastchan._arrays import Rows, Vector, group_means
from fastchan._checks import one_of
from fastchan.maps.analysis import uncertainty
from fastchan.maps.analysis.comparison import Z99, Side, passes_of
from fastchan.maps.analysis.contenders import KINDS, contenders_of
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.analysis.sheet import Band, Sheet
from fastchan.maps.analysis.uncertainty import Clusters, Variance
from fastchan.maps.database.choosing import Floor
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.database.tiles import Planes, Tiles
from fastchan.maps.logs.bands import parse_band
from fastchan.maps.logs.log import Log
from fastchan.maps.logs.quantities import unit_of_differences
from fastchan.maps.logs.technologies import technology_name
from fastchan.maps.logs.transmitters import is_operator
from fastchan.maps.spatial.passes import PassCount
from fastchan.maps.spatial.squares import square_numbers

if TYPE_CHECKING:
    from fastchan.maps.analysis.classes import Classes, Named

BEST, LEAD, CLEAR, LEAD_OVER_STD = range(4)  # the planes
MOST_RANKED = 8
_MOST_CONTENDERS = 30  # each of which is mapped
_CONFIDENCE = 0.95  # for all the pairs at once
_LEAST_COMMON = 0.5  # of the ground that the best-matched two share
_BLOCK_REACHES = 2  # a lead lasts for as long as the nearest masts stay the same
_BATCH_TILES = 64


@dataclass(frozen=True, eq=False)
class Ranking(Sheet):
    """What `rank` found, with a map of the best where all the maps know the ground.

    The planes of `tiles` are the best one's row in `table` (-inf where none has service), its lead over the next (inf
    where it alone has service), 1 where that lead is clear, and the lead in standard deviations.

    Attributes:
        by: What was ranked, such as "operator".
        table: A row for each, the best first: `rank`, `name`, and on the common ground its `mean`, `covered_share`,
            `no_service_share`, `samples` and `outings`; and the share of the map on which it is best, and clearly so.
        differences: A row for each pair: `better`, `worse`, the `lead` with its interval from `low` to `high`, and
            whether it is `clear`. All the intervals hold together with 95% confidence.
        coverages: Each one's own map, by name.
        places: How many squares of ground all of them measured.
        place_m: The side of those.
        notes: What the reader should be told, such as who was left out.
    """

    by: str
    table: pd.DataFrame
    differences: pd.DataFrame
    coverages: dict[str, Coverage]
    places: int
    place_m: float
    notes: list[str]

    @cached_property
    def classes(self) -> Named:
        from fastchan.maps.analysis.classes import Named

        return Named.listing(list(self.coverages))

    @cached_property
    def lead_classes(self) -> Classes:
        from fastchan.maps.analysis.classes import lead_classes

        return lead_classes(self.unit, self.tiles.flat[:, LEAD])

    def _bands(self, planes: Planes) -> list[Band]:
        names, unit = ("best", "lead", "lead_is_clear", "lead_over_std"), unit_of_differences(self.unit)
        return [Band(name, unit * (plane == LEAD), planes[..., plane]) for plane, name in enumerate(names)]

    @property
    def tags(self) -> dict[str, Any]:
        return {"ranked_by": self.by, "names": json.dumps(list(self.coverages))}

    @property
    def sentence(self) -> str:
        """Who leads, by how much, and whether that is clear."""
        pairs = self.differences[self.differences["better"] == self.table["name"].iloc[0]]
        pair = pairs.iloc[int(pairs["clear"].argmin())]  # the first that it does not clearly beat, or the second
        size, low, high = (amount(pair[name]) for name in ("lead", "low", "high"))
        lead = f"leads {pair['worse']} in {self.name or 'level'} by {size} {unit_of_differences(self.unit)}".strip()
        opening = (
            f"{pair['better']} is clearly best: it" if pair["clear"] else f"None is clearly best: {pair['better']}"
        )
        return f"{opening} {lead} ({low} to {high})."

    def summary(self) -> dict[str, Any]:
        """Plain data for JSON, with the rows of `table` under "ranking"."""
        tables = {"ranking": self.table, "differences": self.differences}
        return {
            "by": self.by,
            "sentence": self.sentence,
            "network": self.heading,
            "quantity": self.name or None,
            "unit": self.unit,
            "better": self.better,
            "common_places": self.places,
            "place_m": round(self.place_m, 2),
            "mapped_km2": np.count_nonzero(~np.isnan(self.tiles.flat[:, BEST])) * self.tiles.recipe.resolution**2 / 1e6,
            **{name: json.loads(own.to_json(orient="records", double_precision=4)) for name, own in tables.items()},
            "notes": self.notes,
        }


def amount(value: float) -> str:
    return f"{value:z,.{0 if abs(value) >= 1000 else 1 if abs(value) >= 1 else 2}f}"


class _Score(NamedTuple):
    """One contender on the common ground."""

    by_place: Vector  # how far it is past its threshold
    offsets: Variance
    figures: dict[str, Any]


def _chosen(names: list[str], by: str, only: Iterable[str] | None) -> list[str]:
    def matches(wanted: str, name: str) -> bool:
        if by == "band":
            return parse_band(wanted)[1] == parse_band(name.removeprefix("carrier "))[1] or wanted == name
        if by == "operator":
            return is_operator(wanted, name, *name.removesuffix(")").rsplit(" (", 1))
        return name.casefold() in (wanted.casefold(), technology_name(wanted).casefold())

    asked = names if only is None else [only] if isinstance(only, str) else list(map(str, only))
    if strangers := [wanted for wanted in asked if only is not None and not any(matches(wanted, own) for own in names)]:
        raise ValueError(f"there is no {by} {strangers[0]!r} to rank; there are: {', '.join(names) or 'none'}")
    names = [own for own in names if only is None or any(matches(wanted, own) for wanted in asked)]
    if len(names) < 2:
        found = f"there is only {names[0]}" if names else f"the rows name no {by}"
        raise ValueError(f"a ranking needs two {KINDS[by]} that have the rest in common, and {found}")
    if len(names) > _MOST_CONTENDERS:
        raise ValueError(
            f"there are {len(names)} {KINDS[by]}, past the limit of {_MOST_CONTENDERS}: name some with `only`"
        )
    return sorted(names)


def _common_ground(places: dict[str, Rows], by: str, keeps_all: bool) -> tuple[list[str], Rows]:
    """From the two that share most, others join while they leave enough: a rare band must not empty the ground."""
    names = list(
        max(combinations(places, 2), key=lambda pair: len(np.intersect1d(places[pair[0]], places[pair[1]], True)))
    )
    common = np.intersect1d(places[names[0]], places[names[1]], True)
    least = 0 if keeps_all else _LEAST_COMMON * len(common)
    while len(names) < MOST_RANKED and (others := [name for name in places if name not in names]):
        shared, name = max(
            ((np.intersect1d(common, places[own], True), own) for own in others), key=lambda own: len(own[0])
        )
        if len(shared) < least:
            break
        common = shared
        names.append(name)
    if not len(common):
        raise ValueError(f"the {KINDS[by]} {', '.join(places)} were not measured on the same ground")
    return names, common


def _scores(coverages: list[Coverage], clusters: list[Clusters], common: Rows) -> list[_Score]:
    sign, kept = 1 if coverages[0].better == "higher" else -1, [np.isin(own.place, common) for own in clusters]
    logged = [own.rows["value_db"].to_numpy()[rows] for own, rows in zip(coverages, kept, strict=True)]
    margins = [sign * (values - own.threshold_db) for own, values in zip(coverages, logged, strict=True)]
    worst, scores = min(own[np.isfinite(own)].min(initial=0) for own in margins), []
    for coverage, own, rows, values, margin in zip(coverages, clusters, kept, logged, margins, strict=True):
        own, served = own.take(rows), values > -np.inf
        weights = uncertainty.even_weights(coverage.rows["weight"].to_numpy()[rows], own)
        margin, shifts = np.where(served, margin, worst), np.zeros(len(values))
        low, high = uncertainty.outing_shifts(coverage.name, values[served])
        shifts[served] = abs(high - low) / 2
        by_place, weights = np.bincount(np.searchsorted(common, own.place), weights * margin), weights / len(common)
        figures = {"mean": coverage.threshold_db + sign * by_place.mean(), "threshold": coverage.threshold_db}
        figures |= {"covered_share": weights @ (margin > 0), "no_service_share": weights @ ~served}
        figures |= {"samples": len(values), "outings": len(pd.unique(own.outing))}
        scores.append(_Score(by_place.astype(float), uncertainty.of_offsets(margin, weights, own, shifts), figures))
    return scores


def _differences(scores: dict[str, _Score], blocks: Rows) -> pd.DataFrame:
    """The ground counts as a sample too: a lead that other streets of the same town could reverse is not clear."""
    pairs, rows = list(combinations(scores, 2)), []
    for better, worse in pairs:
        leads = scores[better].by_place - scores[worse].by_place
        ground = uncertainty.between(leads - (lead := leads.mean()), np.full(len(leads), 1 / len(leads)), blocks)
        # A few blocks cannot show how much blocks differ.
        ground = ground.moderated((scores[better].by_place.var() + scores[worse].by_place.var()) / (ground.degrees + 1))
        half = (
            ground.plus(scores[better].offsets)
            .plus(scores[worse].offsets)
            .half_width(1 - (1 - _CONFIDENCE) / len(pairs))
        )
        rows.append((better, worse, lead, lead - half, lead + half, lead > half))
    return pd.DataFrame(rows, columns=["better", "worse", "lead", "low", "high", "clear"])


def _best(coverages: list[Coverage], passes: list[PassCount], xy: Vector) -> Planes:
    planes, out = np.stack([own.tiles.at(xy) for own in coverages]), np.full((len(xy), 4), np.nan, np.float32)
    if not (known := ~np.isnan(planes[..., 0]).any(axis=0)).any():
        return out
    # Counting passes is most of the work, and the count changes little over two cells.
    squares = square_numbers(coverages[0].tiles.recipe.cells_of(xy[known]), 2)
    middles = np.ascontiguousarray(group_means(squares, xy[known].T)[0])
    sides = [
        Side.of(own, part[known], number[squares], alone[squares])
        for own, part, (number, alone) in zip(coverages, planes, (count(middles) for count in passes), strict=True)
    ]
    sign = 1 if coverages[0].better == "higher" else -1
    value, bent, variance, confirmed = (
        np.array([getattr(own, name) for own in sides]) for name in ("value", "bent", "variance", "confirmed")
    )
    thresholds = np.array([[own.threshold_db - coverages[0].threshold_db] for own in coverages])
    margin, bent = np.where(value == -np.inf, value, sign * (value - thresholds)), bent - thresholds
    cells = np.arange(known.sum())
    first, second = ((own, cells) for own in np.argsort(-margin, axis=0, kind="stable")[:2])
    with np.errstate(invalid="ignore"):
        lead = margin[first] - margin[second]
        z = (bent[first] - bent[second]) / np.sqrt(variance[first] + variance[second] + 1e-12)
    clear = np.where(lead == np.inf, confirmed[second], z > Z99)
    out[known] = np.column_stack([np.where(margin[first] > -np.inf, first[0], -np.inf), lead, clear, z])
    return out


def _map_of_best(coverages: list[Coverage]) -> Tiles:
    tiles = Tiles.blank(coverages[0].tiles.recipe, reduce(np.intersect1d, (own.tiles.keys for own in coverages)))
    passes = [passes_of(own) for own in coverages]
    for centers, planes in tiles.batches(_BATCH_TILES):
        planes[:] = _best(coverages, passes, centers)
    return tiles.trimmed()


def rank(
    survey: Log | ChannelDatabase,
    by: str = "operator",
    threshold_db: float | None = None,
    *,
    only: Iterable[str] | None = None,
    technology: str | None = None,
    operator: str | None = None,
    floor: Floor = None,
    quantity: str | None = None,
) -> Ranking:
    """Rank a survey's operators, technologies, bands or phones by their mean on the ground that all of them measured.

    Each place counts once, however often it was driven. No service counts as the worst value that was measured.

    Args:
        survey: A log or a database.
        by: "operator", "technology", "band" or "phone".
        threshold_db: The value that counts as covered, in the map's unit. By default each technology's usual one; where
            those differ, the ranking is by the margin over them.
        only: The names to rank. By default all, up to eight, but for those that share little ground with the rest.
        technology: Rank within this one, such as "LTE".
        operator: Rank within this one, by name or by MCC and MNC.
        floor: Another floor, or a height in metres.
        quantity: Another quantity than the level, such as "sinr", in its own unit.

    Returns:
        The ranking, for `table`, `differences`, `summary()` and the writers.

    Raises:
        ValueError: There are not two to rank, or they share no ground.
    """
    one_of("by", by, KINDS)
    database = survey if isinstance(survey, ChannelDatabase) else ChannelDatabase.build(survey)
    database = database if quantity is None else database.of_quantity(quantity)
    contenders, key = contenders_of(database, by, technology, operator, floor)
    coverages = {
        name: Coverage._of_map(*contenders[name](), threshold_db) for name in _chosen(list(contenders), by, only)
    }
    like = max(coverages.values(), key=lambda own: len(own.rows))
    if any(own._usual.threshold is None for own in coverages.values()):  # each one's own median is no yardstick
        coverages = {name: replace(own, threshold_db=like.threshold_db) for name, own in coverages.items()}
    clusters = {name: Clusters.of(own.rows, like, _BLOCK_REACHES) for name, own in coverages.items()}
    names, common = _common_ground({name: np.unique(own.place) for name, own in clusters.items()}, by, only is not None)
    found = _scores([coverages[name] for name in names], [clusters[name] for name in names], common)
    scores = dict(sorted(zip(names, found, strict=True), key=lambda own: (-own[1].by_place.mean(), own[0])))
    ranked = {name: coverages[name] for name in scores}
    if not len((tiles := _map_of_best(list(ranked.values()))).keys):
        raise ValueError(f"the maps of the {KINDS[by]} {', '.join(names)} share no ground")
    best, _, clear, _ = tiles.flat[~np.isnan(tiles.flat[:, BEST])].T
    table = pd.DataFrame(
        {"rank": row + 1, "name": name, **own.figures}
        | {"best_share": np.mean(best == row), "clearly_best_share": np.mean((best == row) & (clear == 1))}
        for row, (name, own) in enumerate(scores.items())
    )
    blocks = pd.Series(clusters[names[0]].block).groupby(clusters[names[0]].place).first()[common].to_numpy()
    notes = _notes(
        database, by, ranked, [name for name in coverages if name not in names], table["no_service_share"].any()
    )
    name = " or ".join(sorted({own.name for own in ranked.values()} - {""}))
    ground = len(common), uncertainty.place_side_m(like)
    sheet = tiles, key, like.crs, like.unit, name, like.threshold_db
    return Ranking(*sheet, by, table, _differences(scores, blocks), ranked, *ground, notes)


def _notes(
    database: ChannelDatabase, by: str, ranked: dict[str, Coverage], left_out: list[str], has_outages: bool
) -> list[str]:
    notes = [f"left out, as they share least ground with the others: {', '.join(left_out)}"] * bool(left_out)
    if len({own.threshold_db for own in ranked.values()}) > 1:
        listed = ", ".join(f"{own.threshold_db:g} {own.unit} for {name}" for name, own in ranked.items())
        notes.append(f"ranks and leads are of the margin over each one's usual threshold: {listed}")
    if len({own.name for own in ranked.values()} - {""}) > 1:
        notes.append("their levels measure different things; a quantity such as throughput compares like with like")
    if by in ("technology", "band"):
        notes.append(f"a phone that chooses its {by} shows each where it preferred it: lock it, or scan, to be fair")
    if has_outages:
        notes.append("in the means, no service counts as the worst value that was measured, or else as the threshold")
    if by != "phone" and len(phones := {own.phone for own in ranked.values()} - {""}) > 1:
        notes.append(
            f"they were measured by different phones, whose offsets are part of the leads: {', '.join(sorted(phones))}"
        )
    used = {own.key for own in ranked.values()}
    if others := [
        own.heading or "unnamed"
        for own in database.maps
        if own not in used and getattr(own.network, by, "") not in left_out
    ]:
        notes.append(f"not ranked: {'; '.join(others)}; choose a technology, operator or floor for those")
    return notes
