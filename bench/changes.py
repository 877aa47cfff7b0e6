"""How much of a lasting loss the map follows, with no option for ageing.

python bench/changes.py --data FOLDER

FOLDER holds dortmund/, a file a route whose `drive` column numbers its drives. The last two or three drives lose 15 dB
on the western half of the route, and are dated on successive days, from a day or two months later. The map is
compared with that of the same drives without the loss.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from fastchan import maps
from served import ROUTES

LOSS_DB = 15


def levels(rows: pd.DataFrame) -> np.ndarray:
    with tempfile.TemporaryDirectory() as scratch:
        rows.drop(columns="drive").to_csv(path := Path(scratch, "log.csv"), index=False)
        found = maps.ChannelDatabase.build(maps.read_log(path)).query(lat=rows["lat"], lon=rows["lon"]).value_db
    return np.where(np.isfinite(found), found, np.nan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="data")
    folder, found = parser.parse_args().data, {}
    for route, count, days in product(ROUTES, (2, 3), (1, 60)):
        if not (file := folder / f"dortmund/{route}.csv.gz").exists():
            print(f"Dortmund {route} is skipped: {file} is missing")
            continue
        rows = pd.read_csv(file)
        late, west = rows["drive"] > rows["drive"].max() - count, rows["lon"] < rows["lon"].median()
        rows["time"] += 86400 * late * (days + rows["drive"] - rows["drive"][late].min())
        change = levels(rows.assign(rsrp=rows["rsrp"] - LOSS_DB * (late & west))) - levels(rows)
        found[count, days, route] = {"West, dB": np.nanmean(change[west]), "East, dB": np.nanmean(change[~west])}
    print(pd.DataFrame(found).T.sort_index().round(1).to_string())


if __name__ == "__main__":
    main()
