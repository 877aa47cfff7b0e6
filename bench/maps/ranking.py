"""How often `maps.rank` calls a lead clear: between equal operators, and where one is truly better.

python bench/maps/ranking.py [--data FOLDER] [--towns N] [--halves N] [--seed N]

Each operator of a made-up town drives one route on its own days. They have either the same masts and shadows, or their
own, drawn alike. FOLDER holds dortmund/, whose drives of one network are dealt to two operators.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from acceptance import ROUTES, Town, database_of

from fastchan import maps

GAINS_DB = (3, 6)
Case = tuple[str, int, pd.DataFrame]  # its name, the drives of each operator, and the rows


def towns(seeds: range) -> Iterator[Case]:
    for seed in seeds:
        route, pass_db = Town(seed).route(np.random.default_rng(seed), 80), 1 + seed % 3
        for name, others in ("Same masts", [0, 0]), ("Own masts", [0, 1]), ("Own masts, four", [0, 1, 2, 3]):
            for count in 1, 4:
                parts = (
                    Town(seed + 100_000 * other)
                    .drives(count, 10 * i, xy=route, pass_db=pass_db)
                    .assign(operator="ABCD"[i])
                    for i, other in enumerate(others)
                )
                yield name, count, pd.concat(parts)[["x_m", "y_m", "time", "cell_id", "rsrp", "operator"]]


def halves(folder: Path, seeds: range) -> Iterator[Case]:
    for route in ROUTES:
        if not (file := folder / f"dortmund/{route}.csv.gz").exists():
            print(f"Dortmund {route} is skipped: {file} is missing")
            continue
        rows = pd.read_csv(file)
        for seed in seeds:
            dealt = np.random.default_rng(seed).permutation(10)[rows["drive"]]
            named = rows.drop(columns="drive").assign(operator=np.where(dealt % 2, "A", "B"))
            yield from ((f"Dortmund {route}", count, named[dealt < 2 * count]) for count in (1, 5))


def outcome(rows: pd.DataFrame) -> dict[str, float]:
    ranking = maps.rank(database_of(rows))
    found = {"False alarms": ranking.differences["clear"].any(), "Map clear": ranking.table["clearly_best_share"].sum()}
    # A gain moves the leads and leaves their intervals as wide, so it needs no new maps.
    pairs = ranking.differences.query("better == 'A' or worse == 'A'")
    lows = pairs["low"].where(pairs["better"] == "A", -pairs["high"])
    return found | {f"Found of {gain_db} dB": (lows + gain_db > 0).all() for gain_db in GAINS_DB}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="data")
    parser.add_argument("--towns", type=int, default=50)
    parser.add_argument("--halves", type=int, default=15)
    parser.add_argument("--seed", type=int, default=2000, help="the first; those below 2000 were tuned on")
    given = parser.parse_args()
    seeds = [range(given.seed, given.seed + count) for count in (given.towns, given.halves)]
    cases = (case for source in (towns(seeds[0]), halves(given.data, seeds[1])) for case in source)
    table = pd.DataFrame({"survey": name, "drives": count} | outcome(rows) for name, count, rows in cases)
    print(table.groupby(["survey", "drives"]).mean().round(3).to_string())


if __name__ == "__main__":
    main()
