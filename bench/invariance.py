"""How far the maps of real surveys move when their rows are saved in other ways.

python bench/invariance.py --data FOLDER [WORD ...]

FOLDER holds cork/, dortmund/, duke/ and brno/. Words select the surveys by name. Those without times are only
reordered. The ways and the limits are those of the tests.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from served import CORK_COLUMNS, ROUTES

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from saved_otherwise import LIMITS, REORDERINGS, TIMED, database_of, differences


def surveys(folder: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    if files := sorted(folder.glob("cork/*.csv.gz")):
        rows = pd.concat(map(pd.read_csv, files), ignore_index=True)
        rows = rows.rename(columns=CORK_COLUMNS | {"NetworkMode": "technology"})
        times = pd.to_datetime(rows["Timestamp"], format="%Y.%m.%d_%H.%M.%S")
        yield "Cork", rows[["lat", "lon", "rsrp", "cell_id", "technology"]].assign(time=times)
    for route in ROUTES:
        if (file := folder / f"dortmund/{route}.csv.gz").exists():
            rows = pd.read_csv(file).drop(columns="drive")
            yield f"Dortmund {route}", rows.assign(time=pd.to_datetime(rows["time"], unit="s"))
    if (file := folder / "duke/samples.csv.gz").exists():
        yield "Duke", pd.read_csv(file)
    if (file := folder / "brno/LoRaWAN_Brno.csv.gz").exists():
        yield "Brno", pd.read_csv(file).rename(columns={"Lat": "lat", "Lon": "lon", "RSSI": "rsrp"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--data", type=Path, default="data")
    arguments, is_within = parser.parse_args(), []
    for name, rows in surveys(arguments.data):
        if not any(word in name for word in arguments.words or [""]):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            first, found = database_of([[rows]], Path(scratch)), {}
            for way, saved in (REORDERINGS | (TIMED if "time" in rows else {})).items():
                second = database_of(saved(rows, np.random.default_rng(0)), Path(scratch))
                found[way] = differences(first, second, rows["rsrp"].median())
        table = pd.DataFrame(found).T
        is_within.append((table < pd.Series(LIMITS)).all(axis=None))
        print(f"{name}\n{table.round(3).to_string()}\n", flush=True)
    print(f"{sum(is_within)} of {len(is_within)} surveys in {arguments.data} are within the limits")


if __name__ == "__main__":
    main()
