"""Planning: its time beside SPLAT!'s, its memory, and how its forecasts hold against the truth.

python bench/maps/planning.py [--only speed|memory|changes|brno] [--data FOLDER] [--worlds N] [--seed N]

FOLDER holds brno/, a real network whose gateways can be left out and put back.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
import shapely
import splat
from scipy import ndimage

import fastchan
from fastchan import maps
from fastchan.maps.kriging.shadowing import Z90
from fastchan.maps.spatial.projection import project

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from hills import CORNER, CRS, Hills

LAT, LON, RADIUS_KM, CELL_M = 47.5, 15.5, 30, 90
LORA = {"technology": "LoRa", "radius_m": 1000 * RADIUS_KM, "resolution": CELL_M}
WORLD_CELL_M, BLOCK_M, BRNO_GATEWAYS = 200, 2000, 8


def srtm_tile(folder: Path) -> Path:
    """A degree of hills as SRTM has them: whole metres at 3", in a compressed GeoTIFF."""
    white = np.random.default_rng(0).normal(size=(1201, 1201))
    heights = sum(size**1.7 * ndimage.gaussian_filter(white, size) for size in (2, 8, 30))
    place = rasterio.Affine(1 / 1200, 0, LON - 0.5 - 1 / 2400, 0, -1 / 1200, LAT + 0.5 + 1 / 2400)
    profile = {"dtype": "int16", "crs": "EPSG:4326", "transform": place, "compress": "deflate"}
    with rasterio.open(path := folder / "tile.tif", "w", "GTiff", 1201, 1201, 1, **profile) as raster:
        raster.write((600 + 120 * heights / heights.std()).astype("int16"), 1)
    return path


def gateways(folder: Path, count: int) -> Path:
    """The first is in the middle of the tile, and the others lie within 3 km of it."""
    lat, lon = np.random.default_rng(0).uniform(-0.02, 0.02, (2, count)) * (np.arange(count) > 0)
    table = pd.DataFrame({"id": range(count), "lat": LAT + lat, "lon": LON + lon, "height_m": 30, "frequency_mhz": 868})
    table.to_csv(path := folder / "sites.csv", index=False)
    return path


def least_seconds(work: Callable[[], object], repeats: int) -> tuple[float, float]:
    """On the clock, and of the processor for this process and its children."""

    def now() -> np.ndarray:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime])

    found = []
    for _ in range(repeats):
        start = now()
        work()
        found.append(now() - start)
    return tuple(np.min(found, axis=0))


def speed(folder: Path, repeats: int) -> None:
    """Each reads its site and terrain and writes its map. Converting the terrain for SPLAT! is not counted."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    fastchan.set_num_threads(1)
    terrain, sites = srtm_tile(folder), gateways(folder, 1)
    runs = {"fastchan": lambda: maps.write_geotiff(maps.plan(sites, terrain, **LORA), folder / "plan.tif")}
    if splat.is_installed():
        converted = splat.write_terrain(terrain, folder, 0)
        for name, itwom in ("SPLAT!, Longley-Rice", False), ("SPLAT!, ITWOM", True):
            words = splat.command(converted, LAT, LON, 30, 868, RADIUS_KM, folder, itwom=itwom)
            runs[name] = lambda words=words: subprocess.run(words, cwd=folder, check=True, capture_output=True)
    else:
        print("SPLAT! is skipped: `splat` is not installed")
    table = pd.DataFrame(
        {name: least_seconds(run, repeats) for name, run in runs.items()}, ["clock, s", "processor, s"]
    ).T
    print(f"One site, {RADIUS_KM} km at {CELL_M} m, on one core; the least of {repeats} runs")
    print(table.assign(ratio=table["processor, s"] / table["processor, s"].iloc[0]).round(3).to_string())


def memory(folder: Path) -> None:
    terrain = srtm_tile(folder)
    maps.plan(gateways(folder, 1), terrain, **LORA | {"radius_m": 1000})  # so that imports are not counted
    for count in 1, 100:
        tracemalloc.start()
        found = maps.plan(gateways(folder, count), terrain, **LORA)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{count} sites: a map of {found.tiles.planes.nbytes / 1e6:.1f} MB, and {peak / 1e6:.1f} MB at the peak")


def changed_lists(hills: Hills) -> dict[str, pd.DataFrame]:
    """Each changes the first mast, or adds one."""
    sites, first = hills.sites, hills.sites["id"].str.startswith("A")
    added = sites[first].assign(id=["N1", "N2", "N3"])
    added[["x", "y"]] = hills.hilltops(1)[0]
    steps = {
        "Move 400 m": ("x", 400),
        "Height, 30 to 45 m": ("height", 15),
        "Power, +6 dB": ("eirp", 6),
        "Azimuth, +40°": ("azimuth", 40),
        "Tilt, 4° to 10°": ("tilt", 6),
    }
    lists = {name: sites.assign(**{field: sites[field] + step * first}) for name, (field, step) in steps.items()}
    lists["Azimuth, +40°"]["azimuth"] %= 360
    return {"Add a mast": pd.concat([sites, added]), "Switch one off": sites[~first]} | lists


def scores(truth: np.ndarray, mean: np.ndarray, std: np.ndarray) -> dict[str, float]:
    errors = mean - truth
    inside = np.mean(abs(errors) <= Z90 * std + 0.05)  # a change of power alone has no spread, but is rounded
    return {"Size": np.mean(truth**2), "Error": np.mean(errors**2), "Bias": errors.mean(), "In 90%": inside}


def outcomes(seed: int, folder: Path) -> Iterator[dict[str, object]]:
    hills = Hills(seed)
    terrain = hills.write_terrain(folder / "hills.tif")
    hills.drive().to_csv(folder / "drive.csv", index=False)
    xy = maps.Grid(*CORNER, WORLD_CELL_M, (round(hills.side_m / WORLD_CELL_M) + 1,) * 2).centers()
    area_km2 = len(xy) * WORLD_CELL_M**2 / 1e6
    lists, places = changed_lists(hills), hills.listing(hills.hilltops(8), range(8))
    truth, settings = (
        hills.levels(hills.sites, xy).max(axis=0),
        {"radius_m": 20_000, "resolution": WORLD_CELL_M, "crs": CRS},
    )
    truths = {name: hills.levels(own, xy).max(axis=0) for name, own in lists.items()}
    gains = area_km2 * ((hills.levels(places, xy) > -110) & (truth <= -110)).mean(axis=1)
    for basis, survey in ("Survey", maps.read_log(folder / "drive.csv", crs=CRS)), ("Priors", None):
        plan = maps.plan(hills.sites, terrain, survey, candidates=places, **settings)
        found, about = plan.query(xy), {"basis": basis, "seed": seed}
        reading = truth + hills.rng.normal(0, 2, len(xy))
        for is_measured, own in found.groupby("measured"):
            yield (
                about
                | {"case": f"Level, {'measured' if is_measured else 'predicted'} ground"}
                | scores(reading[own.index], own["value_db"], own["std_db"])
                | {"Size": np.nan}
            )
        for name, sites in lists.items():
            change = maps.compare(plan, plan.with_sites(sites))
            (mean, std, verdict, _), real = change.tiles.at(xy).T, truths[name] - truth
            moved, sign = abs(mean) >= 1, np.array([0, 1, -1, 1, -1])[verdict.astype(int)]
            right = np.mean((np.sign(real) == sign)[sign != 0]) if sign.any() else np.nan
            gained = sum(
                own["gained_km2"] - own["lost_km2"] for own in map(change.summary().get, ("measured", "predicted"))
            )
            true_km2 = area_km2 * (np.mean(truths[name] > -110) - np.mean(truth > -110))
            areas = {"Clear, and right": right, "km², true": true_km2, "km², forecast": gained}
            yield about | {"case": name} | scores(real[moved], mean[moved], std[moved]) | areas
        ranked = plan.candidates.assign(true=lambda own: gains[own["cell_id"].astype(int)])
        yield about | {
            "case": "Candidates",
            "In 90%": ranked["true"].between(ranked["gain_low_km2"], ranked["gain_high_km2"]).mean(),
            "km², true": gains.mean(),
            "km², forecast": ranked["gain_km2"].mean(),
            "First of best": ranked["true"][0] / gains.max(),
            "Any of best": gains.mean() / gains.max(),
        }


def brno_errors(data: Path, folder: Path) -> Iterator[pd.DataFrame]:
    """At the spots of every other block, from the rest. The truth is the best gateway's mean level at a spot."""
    rows, sites = pd.read_csv(data / "samples.csv.gz"), pd.read_csv(data / "sites.csv")
    records = maps.ChannelDatabase.build(log := maps.read_log(data / "samples.csv.gz")).records
    levels = records.pivot_table("value_db", ["x", "y"], "cell_id")
    xy, best = np.array(levels.index.tolist()), levels.max(axis=1).to_numpy()
    half_of_spot, half_of_row = (
        (own // BLOCK_M).sum(axis=1) % 2 for own in (xy, project(rows["lat"], rows["lon"], log.crs))
    )
    area = shapely.MultiPoint(rows[["lon", "lat"]].to_numpy()).envelope.buffer(0.003)
    settings = {"radius_m": 30_000, "resolution": 100, "within": area}

    def planned(listed: pd.DataFrame, half: int) -> maps.Plan:
        rows[(half_of_row != half) & rows["gateway_id"].isin(listed["cell_id"])].to_csv(folder / "log.csv", index=False)
        return maps.plan(listed, data / "terrain.tif", maps.read_log(folder / "log.csv"), **settings)

    def errors(case: str, truth: np.ndarray, found: maps.Plan | maps.PlanChange, tested: np.ndarray) -> pd.DataFrame:
        mean, std = found.tiles.at(xy).T[:2]
        table = pd.DataFrame({"case": case, "truth": truth, "mean": mean, "std": std})
        return table[tested & (abs(mean) >= 1)].dropna()

    yield errors(
        "Level, from priors", best, maps.plan(sites, data / "terrain.tif", technology="LoRa", **settings), True
    )
    busiest = levels.idxmax(axis=1).value_counts().index[:BRNO_GATEWAYS]
    for half in 0, 1:
        whole, tested = planned(sites, half), half_of_spot == half
        yield errors("Level", best, whole, tested)
        for name in busiest[half::2]:
            others, gain = sites[sites["cell_id"] != name], best - levels.drop(columns=name).max(axis=1).to_numpy()
            yield errors("Switch one off", -gain, maps.compare(whole, whole.with_sites(others)), tested)
            without = planned(others, half)
            yield errors("Add one", gain, maps.compare(without, without.with_sites(sites)), tested)


def brno(data: Path, folder: Path) -> None:
    if not (data / "samples.csv.gz").exists():
        print(f"Brno is skipped: {data / 'samples.csv.gz'} is missing")
        return
    cases = pd.concat(brno_errors(data, folder)).groupby("case", sort=False)
    table = pd.DataFrame({name: scores(own["truth"], own["mean"], own["std"]) for name, own in cases}).T
    table[["Size", "Error"]] **= 0.5
    print(
        table.assign(Size=table["Size"].mask(table.index.str.startswith("Level")), Spots=cases.size())
        .round(2)
        .to_string(na_rep="")
    )


def changes(folder: Path, seeds: range) -> None:
    table = pd.DataFrame(row for seed in seeds for row in outcomes(seed, folder))
    means = table.drop(columns="seed").groupby(["basis", "case"], sort=False).mean()
    means[["Size", "Error"]] **= 0.5
    print(f"{len(seeds)} worlds. Size and error are RMS, in dB, where a change of 1 dB or more is forecast")
    print(means.round(2).to_string(na_rep=""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "memory", "changes", "brno"])
    parser.add_argument("--data", type=Path, default="data")
    parser.add_argument("--worlds", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1000, help="the first; those below 1000 were tuned on")
    parser.add_argument("--repeats", type=int, default=7)
    given = parser.parse_args()
    warnings.simplefilter("error", RuntimeWarning)
    with tempfile.TemporaryDirectory() as name:
        parts = {
            "changes": lambda: changes(Path(name), range(given.seed, given.seed + given.worlds)),
            "brno": lambda: brno(given.data / "brno", Path(name)),
            "memory": lambda: memory(Path(name)),
            "speed": lambda: speed(Path(name), given.repeats),  # last, since it keeps to one core
        }
        for part, run in parts.items():
            if given.only in (None, part):
                run()


if __name__ == "__main__":
    main()
