"""The same measurements, saved in other ways; and how far two maps of them lie apart."""

import warnings

import numpy as np
import pandas as pd

from fastchan import maps
from fastchan.maps.spatial.projection import project

LIMITS = {"level_db": 0.3, "spread": 0.05, "covered": 0.01, "no_service": 0.01, "distance": 0.02}


def _by(table, name):
    return [part for _, part in table.groupby(name if name in table else table.index % 3, dropna=False)]


def _elsewhere(table):
    """A smaller survey 40 km north, with other levels."""
    part = table[: len(table) // 3]
    far = part.assign(
        lat=part["lat"] + 0.36, rsrp=-70 + 1.5 * (part["rsrp"] - part["rsrp"].mean()).clip(-25, 25).round()
    )
    return far.assign(time=far["time"] + pd.Timedelta(days=400)) if "time" in far else far


def _in_another_crs(table):
    x, y = project(table["lat"], table["lon"], "EPSG:3857").T.round(2)
    return table.drop(columns=["lat", "lon"]).assign(x=x, y=y)


# Each takes a table with lat, lon and rsrp. It gives the files of a build, and then those of each update.
REORDERINGS = {
    "reversed": lambda table, rng: [[table[::-1]]],
    "shuffled": lambda table, rng: [[table.sample(frac=1, random_state=rng)]],
    "sorted by position": lambda table, rng: [[table.sort_values(["lat", "lon"])]],
    "sorted by cell and level": lambda table, rng: [[table.sort_values([*table.filter(["cell_id"]), "rsrp"])]],
    "a file for each cell": lambda table, rng: [_by(table, "cell_id")],
}
TIMED = {
    "a file for each technology": lambda table, rng: [_by(table, "technology")],
    "cut into files": lambda table, rng: [
        [part for _, part in table.groupby(np.sort(rng.integers(9, size=len(table))))]
    ],
    "a rounded copy": lambda table, rng: [[table.round({"lat": 6, "lon": 6}), table]],
    "a rounded copy, in one file": lambda table, rng: [[pd.concat([table, table.round({"lat": 6, "lon": 6})])]],
    "a copy with four decimals": lambda table, rng: [[table.round({"lat": 4, "lon": 4}), table]],
    "an untimed copy": lambda table, rng: [[table.drop(columns="time").round({"lat": 5, "lon": 5}), table]],
    "an untimed copy, then the log": lambda table, rng: [[table.drop(columns="time")], [table]],
    "a copy in another CRS": lambda table, rng: [[table], [_in_another_crs(table)]],
    "a survey far away": lambda table, rng: [[table, _elsewhere(table)]],
    "updates in any order": lambda table, rng: [[part] for part in _thirds(table, rng)],
}


def _thirds(table, rng):
    return [table[np.arange(len(table)) * 3 // len(table) == third] for third in rng.permutation(3)]


def database_of(steps, folder, **options):
    database = None
    for step, tables in enumerate(steps):
        files = [folder / f"{step}-{number}.csv" for number in range(len(tables))]
        for table, file in zip(tables, files, strict=True):
            table.to_csv(file, index=False)
        log = maps.read_log(files, crs="EPSG:3857" if "x" in tables[0] else None)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the database already holds")
            database = maps.ChannelDatabase.build(log, **options) if database is None else database.update(log)
    return database


def differences(first, second, threshold_db):
    """By the names of `LIMITS`, over the ground of the first map, on its default network."""
    technology, operator = first.choose()[0].network
    choice = {"technology": technology, "operator": operator}
    one, other = (maps.Coverage.of(own, threshold_db, **choice) for own in (first, second))
    centers, planes = map(np.concatenate, zip(*one.tiles.batches(), strict=True))
    xy, ours = centers[~np.isnan(planes[:, 0])], planes[~np.isnan(planes[:, 0])]
    theirs = other.tiles.at(xy)
    both, known = np.isfinite(ours[:, 0]) & np.isfinite(theirs[:, 0]), theirs[~np.isnan(theirs[:, 0])]
    low, high = xy.min(axis=0), xy.max(axis=0)
    metres = [own.rows["metres"][own.rows["y"].between(low[1], high[1])].sum() for own in (one, other)]
    return {
        "level_db": np.sqrt(np.mean((ours[both, 0] - theirs[both, 0]) ** 2)),
        "spread": abs(theirs[both, 1].mean() / ours[both, 1].mean() - 1),
        "covered": abs(one.probability_of(ours).mean() - other.probability_of(known).mean()),
        "no_service": abs(np.mean(ours[:, 0] == -np.inf) - np.mean(known[:, 0] == -np.inf)),
        "distance": abs(metres[1] - metres[0]) / max(metres[0], 1),
    }
