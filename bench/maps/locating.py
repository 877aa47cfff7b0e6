"""How well sites are located, and wrong entries of a list found, on real surveys and made-up towns.

python bench/maps/locating.py [surveys] [towns] [lists] [--data FOLDER] [--seeds FIRST:LAST]

FOLDER holds duke/ and brno/, each with samples.csv.gz and sites.csv. The baseline is the power-weighted centroid of
the same rows: those of all the cells that were located together.
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from fastchan import maps
from fastchan.maps.spatial.projection import project

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from made_up_towns import Town
from varied_towns import VariedTown, listing_of

LOGS: dict[str, tuple[Callable, Callable]] = {
    "plain town, two drives": (Town, lambda town: town.drives(2)),
    "two drives": (VariedTown, lambda town: town.drives(2)),
    "scanner": (VariedTown, lambda town: town.scan(0)),
    "two bands": (VariedTown, lambda town: town.two_bands(2)),
    "ids hide the mast": (VariedTown, lambda town: town.drives(2).replace({"cell_id": {"-": "x"}}, regex=True)),
    "omnidirectional": (lambda seed: VariedTown(seed, is_sectored=False), lambda town: town.drives(2)),
    "short drive": (VariedTown, lambda town: town.drive(0, turns=40)),
    "one straight road": (VariedTown, lambda town: town.drive(0, xy=town.road(0))),
}


def build(table: pd.DataFrame, scratch: Path) -> maps.ChannelDatabase:
    table.to_csv(scratch / "log.csv", index=False)
    return maps.ChannelDatabase.build(maps.read_log(scratch / "log.csv"))


def scored(database: maps.ChannelDatabase, found: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    """`truth` has x, y and azimuth, for each row of `found`."""
    xy = project(found["lat"], found["lon"], database.crs) if database.crs else found[["x", "y"]].to_numpy()
    true_xy, centroids = truth[["x", "y"]].to_numpy(), np.empty_like(xy)
    for rows in found.groupby("mast").indices.values():
        own = database.records[database.records["cell_id"].isin(found["cell_id"].iloc[rows])]
        centroids[rows] = np.average(own[["x", "y"]], axis=0, weights=10 ** (own["value_db"] / 10))
    return found.assign(
        error=np.hypot(*(xy - true_xy).T),
        centroid=np.hypot(*(centroids - true_xy).T),
        turn=abs((found["azimuth_deg"] - truth["azimuth"].to_numpy(float) + 180) % 360 - 180),
        is_first=~found.duplicated("mast"),
    )


def say(name: str, cells: pd.DataFrame) -> None:
    masts, turned = cells[cells["is_first"]], cells.dropna(subset="turn")
    error, centroid = masts["error"].median(), masts["centroid"].median()
    print(
        f"{name:32}{len(masts):4} masts: {error:6.0f} m, centroid {centroid:6.0f} m, ratio {error / centroid:.2f}; "
        f"radius {masts['radius_m'].median():6.0f} m holds {(masts['error'] <= masts['radius_m']).mean():4.0%}; "
        f"azimuth for {cells['azimuth_deg'].notna().mean():4.0%}"
        + f", off by {turned['turn'].median():.0f}°, margin holds "
        f"{(turned['turn'] <= turned['azimuth_margin_deg']).mean():.0%}" * bool(len(turned)),
        flush=True,
    )


def surveys(data: Path | None) -> None:
    for name in "duke", "brno":
        if data is None or not (data / name).is_dir():
            print(f"{name}: skipped, since --data has no such folder")
            continue
        log, sites = maps.read_log(data / name / "samples.csv.gz"), data / name / "sites.csv"
        truth = pd.read_csv(sites, index_col="cell_id").rename(columns={"azimuth_deg": "azimuth"})
        truth = truth.reindex(columns=["lat", "lon", "azimuth"])
        truth[["x", "y"]] = project(truth["lat"], truth["lon"], log.crs)

        def trial(table: pd.DataFrame, listing: Path | None = None, log=log, truth=truth) -> pd.DataFrame:
            database = maps.ChannelDatabase.build(maps.Log(table, log.crs, log.unit, quantities=log.quantities))
            found = maps.locate_sites(database, listing)
            return scored(database, found, truth.loc[found["cell_id"]])

        say(f"{name}, the log alone", trial(log.table))
        say(f"{name}, with the list's masts", listed := trial(log.table, sites))
        print(f"  {(listed['contradiction'] != '').sum()} of {len(listed)} entries of the true list are contradicted")
        blocks = log.table.groupby([log.table["x"] // 50, log.table["y"] // 50]).ngroup().to_numpy()
        halves = (np.random.default_rng(seed).random(blocks.max() + 1) < 0.5 for seed in range(10))
        say(f"{name}, ten random halves", pd.concat([trial(log.table[half[blocks]]) for half in halves]))


def towns(seeds: range, scratch: Path) -> None:
    for name, (make, drive) in LOGS.items():
        parts = []
        for town in map(make, seeds):
            found = maps.locate_sites(database := build(drive(town), scratch))
            sectors = [f"{own[:-2]}-{(int(own[-1]) - 1) % 3 + 1}" for own in found["cell_id"]]
            parts.append(scored(database, found, listing_of(town).set_index("cell_id").loc[sectors]))
        say(name, pd.concat(parts))


def spoiled(listing: pd.DataFrame, rng: np.random.Generator) -> Iterator[tuple[str, str, list[int]]]:
    """Plants each fault on a mast of its own, and gives its name, the contradiction to expect, and its rows."""
    masts = [list(listing.index[listing["mast"] == own]) for own in rng.permutation(listing["mast"].unique())]
    bearing = rng.uniform(0, 2 * np.pi)
    listing.loc[masts[0], ["x", "y"]] += 400 * np.array([np.sin(bearing), np.cos(bearing)])
    yield "moved 400 m", "position", masts[0]
    listing.loc[masts[1][0], "azimuth"] = (listing.loc[masts[1][0], "azimuth"] + rng.choice([-90, 90])) % 360
    yield "turned 90°", "azimuth", masts[1][:1]
    for rows in masts[2:3]:
        listing.loc[rows[:2], "azimuth"] = listing.loc[rows[1::-1], "azimuth"].to_numpy()
        yield "swapped", "swapped", rows[:2]


def lists(seeds: range, scratch: Path) -> None:
    for name in "plain town, two drives", "two drives", "scanner", "short drive":
        (make, drive), counts, planted = LOGS[name], Counter(), Counter()
        for town in map(make, seeds):
            database, listing = build(drive(town), scratch), listing_of(town)

            def verdicts(database=database, listing=listing) -> pd.Series:
                listing.to_csv(scratch / "sites.csv", index=False)
                found = maps.locate_sites(database, scratch / "sites.csv").set_index("cell_id")
                return listing["cell_id"].map(found["contradiction"])

            by_mast = verdicts().dropna().ne("").groupby(listing["mast"]).any()
            counts["false alarms, by mast"] += by_mast.sum()
            planted["false alarms, by mast"] += len(by_mast)
            faults = list(spoiled(listing, np.random.default_rng(town.seed)))
            found = verdicts()
            for fault, kind, rows in faults:
                planted[fault] += found[rows].notna().any()
                counts[fault] += (found[rows] == kind).any()
        print(f"{name:24}" + "; ".join(f"{own} {counts[own]} of {planted[own]}" for own in planted), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["surveys", "towns", "lists"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", default="1000:1029", help="the priors were chosen on seeds below 1000")
    options = parser.parse_args()
    first, last = map(int, options.seeds.split(":"))
    with tempfile.TemporaryDirectory() as scratch:
        if "surveys" in options.parts:
            surveys(options.data)
        for part in (own for own in (towns, lists) if own.__name__ in options.parts):
            part(range(first, last + 1), Path(scratch))


if __name__ == "__main__":
    main()
