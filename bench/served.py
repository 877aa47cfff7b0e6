"""The served level on whole drives held out, beside 25 m bins and a vote of the nine nearest passes.

python bench/served.py --data FOLDER [--splits] [--one-drive] [--quantity sinr|throughput]

FOLDER holds cork/, a G-NetTrack file a drive, and dortmund/, a file a route whose `drive` column numbers its drives.
Every third drive is held out, in each of the three ways. The others are written as files and mapped with no options.
With --one-drive, each drive is mapped alone and all the others are held out.
Every held-out row with a level is scored if a training row of its network lies within 50 m.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from fastchan import maps
from fastchan.maps.spatial.projection import project

CORK_COLUMNS = {"Latitude": "lat", "Longitude": "lon", "RSRP": "rsrp", "RAWCELLID": "cell_id"}
COLUMNS = {"sinr": ("SNR", "sinr"), "throughput": ("DL_bitrate",)}
ROUTES = ("campus", "urban", "suburban", "highway")
Split = tuple[str, list[Path], pd.DataFrame, np.ndarray]  # survey, training files, all rows, which are held out


def given_drives(count: int, one_drive: bool) -> list[list[int]]:
    if one_drive:
        return [[drive] for drive in range(count)]
    return [[drive for drive in range(count) if drive % 3 != third] for third in range(3)]


def splits(folder: Path, scratch: Path, one_drive: bool) -> Iterator[Split]:
    if files := sorted(folder.glob("cork/*.csv.gz")):
        rows = pd.concat([pd.read_csv(file).assign(drive=i) for i, file in enumerate(files)], ignore_index=True)
        rows["technology"] = rows["NetworkMode"].map({"5G": "NR", "LTE": "LTE"})
        rows = rows.rename(columns=CORK_COLUMNS).query("rsrp > -156").dropna(subset="technology")
        for given in given_drives(len(files), one_drive):
            yield "Cork", [files[drive] for drive in given], rows, ~rows["drive"].isin(given).to_numpy()
    else:
        print(f"Cork is skipped: {folder / 'cork'} holds no drives")
    for route in ROUTES:
        if not (file := folder / f"dortmund/{route}.csv.gz").exists():
            print(f"Dortmund {route} is skipped: {file} is missing")
            continue
        logged = pd.read_csv(file)
        rows = logged.dropna(subset="rsrp").assign(technology="")
        for given in given_drives(logged["drive"].max() + 1, one_drive):
            logged[logged["drive"].isin(given)].drop(columns="drive").to_csv(scratch / "given.csv", index=False)
            yield f"Dortmund {route}", [scratch / "given.csv"], rows, ~rows["drive"].isin(given).to_numpy()


def with_quantity(rows: pd.DataFrame, quantity: str) -> pd.DataFrame:
    """With it in the level's column."""
    values = pd.to_numeric(rows[next(name for name in COLUMNS[quantity] if name in rows)], errors="coerce")
    return rows.assign(rsrp=values.where(values.between(-40, 1e8)))


def baselines(given: pd.DataFrame, xy: np.ndarray) -> dict[str, np.ndarray]:
    """The nearest 25 m bin's mean, and the commonest server among the nine nearest 15 m stretches of a drive."""
    bins = given.groupby([given["x"] // 25, given["y"] // 25])["rsrp"].mean()
    nearest = KDTree((bins.index.to_frame().to_numpy() + 0.5) * 25).query(xy)[1]
    stretches = given.groupby([given["x"] // 15, given["y"] // 15, "drive"])
    servers = stretches["cell_id"].agg(lambda ids: ids.mode().iloc[0]).to_numpy()
    votes = servers[KDTree(stretches[["x", "y"]].mean()).query(xy, [*range(1, min(9, len(servers)) + 1)])[1]]
    winner = (votes[:, :, None] == votes[:, None]).sum(axis=2).argmax(axis=1)  # ties go to the nearer
    return {"bins": bins.to_numpy()[nearest], "vote": votes[np.arange(len(xy)), winner]}


def predictions(
    files: list[Path], rows: pd.DataFrame, held: np.ndarray, quantity: str | None
) -> Iterator[pd.DataFrame]:
    if quantity and not rows.columns.isin(COLUMNS[quantity]).any():
        return
    rows = with_quantity(rows, quantity) if quantity else rows
    database = maps.ChannelDatabase.build(maps.read_log(files))
    x, y = project(rows["lat"], rows["lon"], database.crs).T
    for technology, own in rows.assign(x=x, y=y, held=held).dropna(subset="rsrp").groupby("technology"):
        given, tested = own[~own["held"]], own[own["held"]]
        if given.empty or (tested := tested[KDTree(given[["x", "y"]]).query(tested[["x", "y"]])[0] <= 50]).empty:
            continue
        xy = tested[["x", "y"]].to_numpy()
        value, _, ids = answer = database.query(xy, technology=technology, quantity=quantity)
        low, high = answer.interval()
        server = [float(name.rpartition("/")[2]) if name else np.nan for name in ids]
        yield tested.assign(
            value=value, inside=tested["rsrp"].between(low, high), server=server, **baselines(given, xy)
        )


def score(rows: pd.DataFrame) -> dict[str, float]:
    answered = rows[np.isfinite(rows["value"])]
    error, bins_error = (answered[name] - answered["rsrp"] for name in ("value", "bins"))
    rmse, bins = np.sqrt([np.mean(error**2), np.mean(bins_error**2)])
    return {
        "RMSE": rmse,
        "25 m bins": bins,
        "Ratio": rmse / bins,
        "Bias": error.mean(),
        "Inside 90%": answered["inside"].mean(),
        "Answered": len(answered) / len(rows),
        "Server right": np.mean(rows["server"] == rows["cell_id"]),
        "Vote right": np.mean(rows["vote"] == rows["cell_id"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="data")
    parser.add_argument("--splits", action="store_true", help="also list each way of holding out")
    parser.add_argument("--one-drive", action="store_true", help="map each drive alone")
    parser.add_argument("--quantity", choices=COLUMNS, help="score this rather than the level")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts = [
            part.assign(survey=survey, split=number)
            for number, (survey, *split) in enumerate(splits(arguments.data, Path(scratch), arguments.one_drive))
            for part in predictions(*split, arguments.quantity)
        ]
    for keys in ([["survey"]] + [["survey", "split"]] * arguments.splits) if parts else []:
        table = pd.DataFrame({key: score(rows) for key, rows in pd.concat(parts).groupby(keys)}).T
        print(
            table.round(3).to_string(),
            f"\nMean ratio: {table['Ratio'].mean():.3f}; worst: {table['Ratio'].max():.3f}\n",
        )


if __name__ == "__main__":
    main()
