"""False alarms and sensitivity of `maps.compare`, on two halves of the same drives.

python bench/compare.py --data FOLDER

FOLDER holds dortmund/, a file a route whose `drive` column numbers its drives. The halves are the odd and even drives,
or the earlier and later ones. A loss is then added to the second half, along the western third of the route.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from fastchan import maps
from fastchan.maps.analysis.comparison import OPENED, WORSE
from served import ROUTES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="data")
    folder, found = parser.parse_args().data, {}
    for route in ROUTES:
        if not (file := folder / f"dortmund/{route}.csv.gz").exists():
            print(f"Dortmund {route} is skipped: {file} is missing")
            continue
        rows = pd.read_csv(file)
        for split, first in ("odd", rows["drive"] % 2 == 1), ("earlier", rows["drive"] < rows["drive"].median()):
            with tempfile.TemporaryDirectory() as scratch:
                logs = []
                for half in first, ~first:
                    rows[half].drop(columns="drive").to_csv(path := Path(scratch, "half.csv"), index=False)
                    logs.append(maps.read_log(path))
            before, after = maps.ChannelDatabase.build(logs[0]), logs[1]
            figures = {"False alarms": 1 - maps.compare(before, after).summary()["shares"]["no clear change"]}
            west = after.table["x"] < after.table["x"].quantile(1 / 3)
            for loss_db in 5, 10:
                after.table.loc[west, "value_db"] -= 5
                verdicts = maps.compare(before, after).tiles.at(after.table.loc[west, ["x", "y"]].to_numpy())[:, 2]
                figures[f"Found of {loss_db} dB"] = np.isin(verdicts, [WORSE, OPENED]).mean()
            found[route, split] = figures
    print(pd.DataFrame(found).T.round(3).to_string())


if __name__ == "__main__":
    main()
