"""The layers of cells with sites, from a phone that logs only its server, against the truth of made-up towns.

python bench/maps/layers.py [--towns N]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from fastchan import maps

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from made_up_towns import Town

FIRST_SEED = 2027


def errors(town: Town, folder: Path) -> pd.DataFrame:
    town.drives(2, turns=70).to_csv(folder / "log.csv", index=False)
    sites = [(name, *site[:5]) for name, site in town.sites.items()]
    pd.DataFrame(sites, columns=["id", "x_m", "y_m", "mast", "height_m", "azimuth"]).to_csv(folder / "sites.csv")
    db = maps.ChannelDatabase.build(maps.read_log(folder / "log.csv"), 20, sites=folder / "sites.csv")
    xy = np.random.default_rng(0).random((500, 2)) * town.size_m
    levels, heard = town.levels(xy), {name.split("/")[-1] for name in db.layers}
    return pd.concat(
        pd.DataFrame({"error": db.query(xy, name).value_db - level, "strongest": level == levels.max(axis=0)})
        for name, level in zip(town.sites, levels, strict=True)
        if name in heard
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--towns", type=int, default=10)
    with tempfile.TemporaryDirectory() as scratch:
        seeds = range(FIRST_SEED, FIRST_SEED + parser.parse_args().towns)
        table = pd.concat({seed: errors(Town(seed, blocks=(10, 7)), Path(scratch)) for seed in seeds}, names=["seed"])
    by_town = table.groupby(["strongest", "seed"])["error"].agg(bias="mean", rmse=lambda own: np.sqrt((own**2).mean()))
    print(by_town.groupby("strongest").agg(["mean", "min", "max"]).round(1).to_string())
