"""How often the 90% intervals of `maps.check` hold the truth, in made-up towns and on halves of real surveys.

python bench/maps/acceptance.py [--data FOLDER] [--towns N] [--halves N] [--seed N]

A town's truth is the share on many more drives: of the same route, of routes drawn alike, or of every mapped place.
FOLDER holds cork/, dortmund/, duke/ and brno/. Their truth is unknown, so each is dealt into halves, by drive or else
by squares of ground. Both halves err, so a hit is a difference within the two intervals, added in
quadrature. The limits of the targets are such that about 80, 90 and 95% of the rows pass.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from fastchan import maps
from fastchan.maps.spatial.squares import block_folds

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from made_up_towns import Town

ROUTES = ("campus", "urban", "suburban", "highway")
FAILING = (0.2, 0.1, 0.05)
TRUTH_DRIVES = 100
Limits = list[dict[str, float]]


def database_of(table: pd.DataFrame) -> maps.ChannelDatabase:
    with tempfile.TemporaryDirectory() as scratch:
        table.to_csv(path := Path(scratch, "log.csv"), index=False)
        return maps.ChannelDatabase.build(maps.read_log(path))


def limits_of(rows: pd.DataFrame) -> Limits:
    """For each column alone, and for two joined."""
    found = [{name: round(rows[name].quantile(share))} for name in rows for share in FAILING]
    return found + [{name: round(rows[name].quantile(0.05)) for name in rows}] * (rows.shape[1] > 1)


def checked(database: maps.ChannelDatabase, limits: Limits, **options: Any) -> pd.DataFrame:
    """A row for each; the shares differ so that equal limits stay apart."""
    texts = (" and ".join(f"{name} >= {limit}" for name, limit in own.items()) for own in limits)
    return maps.check(database, [f"{text} in {50 + i}%" for i, text in enumerate(texts)], **options).table


def held(table: pd.DataFrame, limits: Limits, truth: pd.DataFrame) -> pd.DataFrame:
    shares = [np.all([truth[name] >= limit for name, limit in own.items()], axis=0).mean() for own in limits]
    return pd.DataFrame(
        {"low": table["high"] < shares, "high": table["low"] > shares, "width": table["high"] - table["low"]}
    )


def over_area(town: Town, database: maps.ChannelDatabase, rng: np.random.Generator, pass_db: float) -> pd.DataFrame:
    """Drives along lines that fill the mapped area, north and south and east and west."""
    coverage, parts = maps.Coverage.of(database), []
    xy, known = coverage.grid.centers().reshape(*coverage.grid.shape, 2), ~np.isnan(coverage.value_db)
    step = max(1, round(12 / coverage.grid.resolution))
    for number in range(TRUTH_DRIVES):
        lines, mask = (xy, known) if number % 2 else (xy.swapaxes(0, 1), known.T)
        chosen = np.s_[rng.integers(12 * step) :: 12 * step, :: step * rng.choice([-1, 1])]
        parts.append(town.drive(1000 + number, xy=lines[chosen][mask[chosen]], pass_db=pass_db))
    return pd.concat(parts)


def towns(seeds: range) -> Iterator[pd.DataFrame]:
    for seed in seeds:
        town, rng = Town(seed), np.random.default_rng(seed)
        route, pass_db = town.route(rng, 60), 1 + seed % 3
        for name, options in ("one route", {"xy": route}), ("new routes", {"turns": 60}):
            truth, area = town.drives(TRUTH_DRIVES, 1000, pass_db=pass_db, **options), None
            limits, middle = limits_of(truth[["rsrp", "sinr"]]), truth["x_m"].median()
            for count in 1, 3, 8:
                database = database_of(town.drives(count, pass_db=pass_db, **options))
                yield held(checked(database, limits), limits, truth).assign(survey=f"Towns, {name}", drives=count)
                if name == "one route":
                    area = over_area(town, database, rng, pass_db) if area is None else area
                    found = held(checked(database, limits, by="area"), limits, area)
                    yield found.assign(survey="Towns, by area", drives=count)
                    found = checked(database, limits, zones={"west": shapely.box(-1e4, -1e4, middle, 1e4)})
                    yield held(found, limits, truth[truth["x_m"] <= middle]).assign(
                        survey="Towns, a zone", drives=count
                    )


def settled(seeds: range) -> Iterator[bool]:
    """Whether the advised driving gives a verdict, after three drives that cannot tell."""
    for seed in seeds:
        town = Town(seed)
        database = database_of(first := town.drives(3, turns=60))
        for share in 0.01, 0.02, 0.1, 0.15:
            target = f"rsrp >= {round(first['rsrp'].quantile(share))} in 95%"
            row = maps.check(database, target).table.iloc[0]
            if (more := np.ceil(3 * row["more_km"] / row["distance_km"])) <= 15:
                yield maps.check(database_of(town.drives(3 + int(more), turns=60)), target).verdict != "cannot tell"


def surveys(folder: Path) -> Iterator[tuple[str, pd.DataFrame, list[str]]]:
    """With the columns to set targets on."""
    if files := sorted(folder.glob("cork/*.csv.gz")):
        rows = pd.concat([pd.read_csv(file, dtype=str).assign(drive=i) for i, file in enumerate(files)])
        yield "Cork", rows, ["RSRP", "SNR"]
    else:
        print(f"Cork is skipped: {folder / 'cork'} holds no drives")
    names = {f"Dortmund {route}": (f"dortmund/{route}", ["rsrp", "sinr"]) for route in ROUTES}
    for name, (stem, columns) in (
        names | {"Duke": ("duke/samples", ["rsrp"]), "Brno": ("brno/samples", ["snr"])}
    ).items():
        if (file := folder / f"{stem}.csv.gz").exists():
            yield name, pd.read_csv(file), columns
        else:
            print(f"{name} is skipped: {file} is missing")


def halves(folder: Path, seeds: range) -> Iterator[pd.DataFrame]:
    for name, rows, columns in surveys(folder):
        limits = limits_of(rows[columns].apply(pd.to_numeric, errors="coerce").where(lambda own: own > -156))
        for seed in seeds:
            if "drive" in rows:
                first = np.random.default_rng(seed).permutation(rows["drive"].max() + 1)[rows["drive"]] % 2 == 0
            else:
                first = block_folds(rows[["lon", "lat"]].to_numpy(), 2, seed=seed) == 0
            parts = (database_of(rows[half].drop(columns="drive", errors="ignore")) for half in (first, ~first))
            a, b = (checked(own, limits) for own in parts)
            below = b["share"] - a["share"] > np.hypot(a["high"] - a["share"], b["share"] - b["low"])
            above = a["share"] - b["share"] > np.hypot(b["high"] - b["share"], a["share"] - a["low"])
            yield pd.DataFrame(
                {"low": below, "high": above, "width": a["high"] - a["low"], "survey": name, "drives": "half"}
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="data")
    parser.add_argument("--towns", type=int, default=40)
    parser.add_argument("--halves", type=int, default=60)
    parser.add_argument("--seed", type=int, default=1000, help="the first; those below 1000 were tuned on")
    given = parser.parse_args()
    seeds = range(given.seed, given.seed + given.towns)
    if outcomes := list(settled(seeds)):
        print(f"The advised driving settled {np.mean(outcomes):.0%} of {len(outcomes)} open verdicts")
    if not (parts := [*towns(seeds), *halves(given.data, range(given.seed, given.seed + given.halves))]):
        return
    table = pd.concat(parts).groupby(["survey", "drives"]).mean()
    table.insert(0, "Held", 1 - table["low"] - table["high"])
    print(table.rename(columns={"low": "Too low", "high": "Too high", "width": "Width"}).round(3).to_string())


if __name__ == "__main__":
    main()
