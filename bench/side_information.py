"""What sites, masts, buildings and phones gain on the Duke survey, as RMSE over that of `Auto` for each cell.

python bench/side_information.py --data FOLDER [--seeds N]

FOLDER holds duke/ with samples.csv.gz, sites.csv and buildings.tif. Each database is built with no other option, and
each cell's layer is asked at its held-out rows. Ratios are averaged over the cells and the seeds.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fastchan import maps

SEEDS = {"50 samples a cell": 1.0, "half of the 100 m blocks": 2.0, "dense": 0.2}  # shares of --seeds


def given_rows(table: pd.DataFrame, case: str, seed: int) -> np.ndarray:
    if case == "50 samples a cell":
        return table.index.isin(table.groupby("cell_id").sample(50, random_state=seed).index)
    # The survey repeats its positions, so even the dense case holds out whole squares.
    side_m, share = (5, 0.8) if case == "dense" else (100, 0.5)
    squares = table.groupby([table["x"] // side_m, table["y"] // side_m]).ngroup().to_numpy()
    return (np.random.default_rng(seed).random(squares.max() + 1) < share)[squares]


def additions(folder: Path, scratch: Path) -> Iterator[tuple[str, bool, dict[str, Any]]]:
    """A name, whether the log names the phone, and the options."""
    sites, apart = folder / "sites.csv", scratch / "apart.csv"
    pd.read_csv(sites).assign(site=lambda table: table["cell_id"]).to_csv(apart, index=False)
    yield "nothing", False, {}
    yield "sites", False, {"sites": apart}
    yield "and masts", False, {"sites": sites}
    yield "and buildings", False, {"sites": sites, "buildings": folder / "buildings.tif"}
    yield "and the phone", True, {"sites": sites, "buildings": folder / "buildings.tif"}


def trial(log: maps.Log, given: np.ndarray, folder: Path, scratch: Path) -> Iterator[dict[str, Any]]:
    training, tested = log.table[given], log.table[~given].copy()
    for name, own in training.groupby("cell_id"):
        rows = tested["cell_id"] == name
        tested.loc[rows, "auto"] = (
            maps.Auto().fit(own[["x", "y"]], own["value_db"]).predict(tested.loc[rows, ["x", "y"]])
        )
    for name, by_phone, options in additions(folder, scratch):
        table = training if by_phone else training.drop(columns="device")
        database = maps.ChannelDatabase.build(maps.Log(table, log.crs, log.unit), **options)
        for (cell_id, phone), own in tested.groupby(["cell_id", "device"]):
            answer = database.query(own[["x", "y"]], cell_id, phone=phone if by_phone else None)
            tested.loc[own.index, "value"], tested.loc[own.index, "inside"] = (
                answer.value_db,
                own["value_db"].between(*answer.interval()),
            )
        known = tested.dropna(subset="value")
        squares = (known[["value", "auto"]].sub(known["value_db"], axis=0) ** 2).groupby(known["cell_id"]).mean()
        ratio = np.sqrt(squares["value"] / squares["auto"]).mean()
        yield {
            "with": name,
            "ratio": ratio,
            "inside 90%": float(known["inside"].mean()),
            "answered": len(known) / len(tested),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="data")
    parser.add_argument("--seeds", type=int, default=6)
    arguments = parser.parse_args()
    if not (folder := arguments.data / "duke").exists():
        print(f"Skipped: {folder} is missing")
        return
    log = maps.read_log(folder / "samples.csv.gz")
    with tempfile.TemporaryDirectory() as scratch:
        for case, share in SEEDS.items():
            seeds = range(max(1, round(share * arguments.seeds)))
            rows = [
                row for seed in seeds for row in trial(log, given_rows(log.table, case, seed), folder, Path(scratch))
            ]
            table = pd.DataFrame(rows).groupby("with", sort=False).agg(["mean", "min", "max"])
            print(f"{case}, {len(seeds)} seeds\n{table.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
