"""How often `diagnose` names a fault that was planted in a made-up town, and how its areas hold on other drives.

python bench/maps/causes.py [--towns 100] [--clean 300] [--seed 10000] [--log serving|opaque|full]
python bench/maps/causes.py --data FOLDER

A town is clean if nothing is planted, and its true level and SINR pass along every 100 m of every street. Any finding
there is false. Each fault is planted in such a town, on its drives. The log holds the serving cell alone; or that with
ids that do not tell a mast's sectors (opaque); or three neighbours too, with a list of sites (full). The thresholds
were chosen on seeds under 11000.

FOLDER holds cork/, a file a drive, and dortmund/, a file a route whose `drive` column numbers its drives. The areas
that every second drive shows are measured again on the others.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from fastchan import maps

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from faulty_towns import FAULTS, FaultyTown, drawn_town, findings_of, is_named


def diagnosed(town: FaultyTown, routes: list[np.ndarray], kind: str, scratch: Path) -> maps.Diagnosis:
    table, names = town.log(routes, neighbors=3 * (kind == "full")), {}
    if kind == "opaque":
        names = {name: f"c{number}" for number, name in enumerate(town.sites)}
    table.replace({"cell_id": names}).to_csv(scratch / "log.csv", index=False)
    # The findings come from the records and not from the map, so that has coarse cells and is fitted without sites.
    database = maps.ChannelDatabase.build(maps.read_log(scratch / "log.csv"), 40)
    database.recipe = replace(database.recipe, sites=list(town.sites.items()) * (kind == "full"))
    found = maps.diagnose(database)
    back = {own: name for name, own in names.items()}
    found.areas["cell_ids"] = [[back.get(name, name) for name in own] for own in found.areas["cell_ids"]]
    found.handovers.replace(back, inplace=True)
    return found


def clean_towns(first: int) -> Iterator[tuple[FaultyTown, list[np.ndarray]]]:
    return (own for own in map(drawn_town, count(first)) if own[0].is_clean())


def holds_truth(town: FaultyTown, routes: list[np.ndarray], areas: pd.DataFrame) -> list[bool]:
    """Whether the interval of each area's level holds the mean of many more drives along the same routes."""
    more = town.log(routes * (40 // len(routes)), first=100)
    inside = (more[shapely.contains_xy(shape, more["x"], more["y"])] for shape in areas["geometry"])
    means = np.array([own["rsrp"].mean() for own in inside])
    return ((areas["served_low_db"] <= means) & (means <= areas["served_high_db"])).tolist()


def planted_trials(fault: str, first: int, kind: str, scratch: Path) -> Iterator[dict[str, object]]:
    for town, routes in clean_towns(first):
        if (planted := town.plant(fault, np.random.default_rng([town.seed, 4]), np.concatenate(routes))) is None:
            continue
        found = diagnosed(town, routes, kind, scratch)
        pairs = found.handovers[["from_cell_id", "to_cell_id"]].to_numpy().tolist()
        yield {
            "found": is_named(fault, planted, findings_of(found)),
            "drives": len(routes),
            "met": fault != "late handover" or planted.cells in pairs,
            "holds": holds_truth(town, routes, found.areas) if fault == "interference" else [],
        }


def made_up(options: argparse.Namespace, scratch: Path) -> None:
    for fault in options.fault or FAULTS if options.towns else ():
        trials = pd.DataFrame(islice(planted_trials(fault, options.seed, options.log, scratch), options.towns))
        found, once, met = trials["found"], trials["drives"] == 1, trials["met"]
        line = f"{fault}: {found.mean():.0%} of {len(found)}; {found[once].mean():.0%} with one drive, "
        line += f"{found[~once].mean():.0%} with more"
        line += f"; {found[met].mean():.0%} of the {met.sum()} in which that handover happened" * (not met.all())
        if holds := trials["holds"].sum():
            line += f"; the level's interval holds in {np.mean(holds):.0%} of {len(holds)} areas"
        print(line, flush=True)
    if towns := list(islice(clean_towns(options.seed), options.clean)):
        false = pd.concat([findings_of(diagnosed(*own, options.log, scratch))["cause"] for own in towns])
        drawn = towns[-1][0].seed - options.seed + 1
        print(f"{len(false)} false findings in {len(towns)} clean towns, of {drawn} drawn")
        print(false.value_counts().to_dict())


def halves(folder: Path, scratch: Path) -> Iterator[tuple[str, list[list[Path]]]]:
    if files := sorted(folder.glob("cork/*.csv.gz")):
        yield "Cork", [files[::2], files[1::2]]
    else:
        print(f"Cork is skipped: {folder / 'cork'} holds no drives")
    if not (files := sorted(folder.glob("dortmund/*.csv.gz"))):
        print(f"Dortmund is skipped: {folder / 'dortmund'} holds no routes")
    for file in files:
        table = pd.read_csv(file)
        for half, own in table.groupby(table["drive"] % 2):
            own.drop(columns="drive").to_csv(scratch / f"{half}.csv", index=False)
        yield "Dortmund", [[scratch / "0.csv"], [scratch / "1.csv"]]


def real(folder: Path, scratch: Path) -> None:
    rows = []
    for survey, files in halves(folder, scratch):
        both = [maps.ChannelDatabase.build(maps.read_log(own)) for own in files]
        for given, held in both, both[::-1]:
            for technology in {own.technology for own in given.networks} & {own.technology for own in held.networks}:
                other = maps.Coverage.of(held, technology=technology or None).rows
                for area in maps.diagnose(given, technology=technology or None).areas.itertuples():
                    own = other[shapely.contains_xy(area.geometry, other["x"], other["y"]) & (other["metres"] > 0)]
                    if area.cause != "overshoot" and own["metres"].sum() > area.length_m / 2:
                        margins = np.fmin(
                            own["value_db"] + 110, own["measured SINR"] - 2.5 * ("dominant" in area.cause)
                        )
                        is_bad = np.average(margins.clip(-10, 10), weights=own["metres"]) <= 0
                        rows.append((survey, area.confidence, is_bad))
    for survey, own in pd.DataFrame(rows, columns=["survey", "confidence", "is_bad"]).groupby("survey"):
        print(
            f"{survey}: {own['is_bad'].sum()} of {len(own)} areas are bad on the other drives too, "
            f"at a mean confidence of {own['confidence'].mean():.0%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--towns", type=int, default=100, help="for each fault")
    parser.add_argument("--clean", type=int, default=300)
    parser.add_argument("--seed", type=int, default=20_000, help="the first town's")
    parser.add_argument("--log", choices=["serving", "opaque", "full"], default="serving")
    parser.add_argument("--fault", choices=FAULTS, action="append")
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        real(options.data, Path(scratch)) if options.data else made_up(options, Path(scratch))


if __name__ == "__main__":
    main()
