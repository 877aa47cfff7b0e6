"""What terrain and missed packets gain on a LoRaWAN survey, beside SPLAT!.

python bench/maps/terrain.py --data FOLDER [--survey brno] [--seeds N] [--cache FOLDER]

The survey's folder holds samples.csv.gz, sites.csv and terrain.tif. A link is a place and a gateway, and its level is
the mean of the packets that were heard. Each database is built with no other option.
"""

import argparse
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import splat

from fastchan import maps
from fastchan.maps.spatial.squares import block_folds

FOLDS, BLOCK_M, HEIGHT_M = 5, 2000.0, 25.0  # the height is what fastchan assumes for an antenna without one
PLACE = ["x", "y", "lat", "lon"]


def links_of(rows: pd.DataFrame) -> pd.DataFrame:
    """Every place with every gateway. As many packets were sent from a place as its best gateway heard."""
    links = rows.groupby([*PLACE, "cell_id"])["value_db"].agg(level="mean", heard="size").unstack()
    links = links.stack(future_stack=True).reset_index().fillna({"heard": 0})
    return links.assign(sent=links.groupby(PLACE)["heard"].transform("max"))


def splat_db(folder: Path, links: pd.DataFrame, cache: Path) -> pd.DataFrame:
    """Its gain on each link that was heard, by each of its two models."""
    if not (saved := cache / f"{folder.name}.csv").exists():
        gains, sites = pd.DataFrame(index=links.index), pd.read_csv(folder / "sites.csv").set_index("cell_id")
        for name, own in links.dropna().groupby("cell_id"):
            site = *sites.loc[name, ["lat", "lon"]], sites.loc[name].get("height_m", HEIGHT_M)
            for model in "Longley-Rice", "ITWOM":
                path = folder / "terrain.tif", *site, sites.loc[name, "frequency_mhz"], own["lat"], own["lon"], cache
                gains.loc[own.index, model] = -splat.path_loss_db(*path, itwom=model == "ITWOM")
        gains.to_csv(saved)
    return pd.read_csv(saved, index_col=0)


def built(
    log: maps.Log, rows: pd.Series, folder: Path, terrain: bool, sites: Path | None = None
) -> maps.ChannelDatabase:
    given = replace(log, table=log.table[rows])
    return maps.ChannelDatabase.build(
        given, sites=sites or folder / "sites.csv", terrain=folder / "terrain.tif" if terrain else None
    )


def asked(db: maps.ChannelDatabase, links: pd.DataFrame) -> Iterator[pd.DataFrame]:
    for name, own in links.groupby("cell_id"):
        if layers := [layer for cell_id, layer in db.layers.items() if cell_id.split("/")[-1] == name]:
            level = db.query(own[["x", "y"]], name)
            heard = level.if_heard(layers[0].model["sensitivity_db"])
            chance = db.query(own[["x", "y"]], name, quantity="delivery").value_db / 100
            columns = {"value": heard.value_db, "std": heard.std_db, "of_all": level.value_db, "chance": chance}
            yield pd.DataFrame(columns, own.index)


def rmse(errors: pd.Series) -> float:
    return float(np.sqrt((errors**2).mean()))


def blocks(log: maps.Log, links: pd.DataFrame, folder: Path, peer: pd.DataFrame, seed: int) -> dict[str, float]:
    rows = log.table
    folds = block_folds(np.vstack([links[["x", "y"]], rows[["x", "y"]]]), FOLDS, BLOCK_M, seed)
    of_link, of_row = np.split(folds, [len(links)])
    hilly, flat = (
        pd.concat(
            part
            for fold in range(FOLDS)
            for part in asked(built(log, of_row != fold, folder, terrain), links[of_link == fold])
        ).reindex(links.index)
        for terrain in (True, False)
    )
    errors = peer.sub(links["level"], axis=0)
    for fold in range(FOLDS):
        offsets = (peer.sub(links["level"], axis=0))[of_link != fold].groupby(links["cell_id"]).mean()
        errors[of_link == fold] -= offsets.reindex(links["cell_id"][of_link == fold]).to_numpy()
    is_heard = links["heard"] > 0
    scored = is_heard & np.isfinite(hilly["value"]) & np.isfinite(flat["value"])
    ours, without = (rmse((own["value"] - links["level"])[scored]) for own in (hilly, flat))
    packets = rows.merge(links[scored].join(hilly))
    covered = hilly["of_all"] >= maps.Coverage.of(maps.ChannelDatabase.build(log)).threshold_db
    theirs = {model: rmse(errors.loc[scored, model]) for model in errors}
    return {
        "heard links that get a level, %": 100 * scored.sum() / is_heard.sum(),
        "RMSE with terrain, dB": ours,
        "RMSE without, dB": without,
        **{f"RMSE of SPLAT! with {model}, dB": error for model, error in theirs.items()},
        "over ours without": ours / without,
        **{f"over {model}": ours / error for model, error in theirs.items()},
        "packets inside the 90% intervals, %": 100
        * (abs(packets.value_db - packets.value) < 1.645 * packets["std"]).mean(),
        "missed links called covered, %": 100 * covered[~is_heard].mean(),
        "heard links called covered, %": 100 * covered[is_heard].mean(),
        "receptions expected over those logged": (hilly["chance"] * links["sent"]).sum() / links["heard"].sum(),
    }


def left_out(log: maps.Log, links: pd.DataFrame, folder: Path, scratch: Path, groups: int = 7) -> pd.Series:
    """The errors of `maps.plan` for gateways that its survey never heard."""
    sites, errors = pd.read_csv(folder / "sites.csv"), []
    area = shapely.MultiPoint(links[["lon", "lat"]].to_numpy()).convex_hull.buffer(0.005)
    for group in (sites[first::groups] for first in range(groups)):
        sites.drop(group.index).to_csv(others := scratch / "others.csv", index=False)
        db, plan = built(log, ~log.table["cell_id"].isin(group["cell_id"]), folder, True, others), None
        sensitivity_db = np.median([layer.model["sensitivity_db"] for layer in db.layers.values()])
        for name, site in group.assign(cell_id="new").groupby(group["cell_id"]):
            plan = (
                plan.with_sites(site) if plan else maps.plan(site, survey=db, radius_m=7e4, resolution=50, within=area)
            )
            own = links[links["cell_id"] == name].dropna()
            found = plan.query(own[["x", "y"]].to_numpy())
            heard = maps.Answer(*found[["value_db", "std_db"]].to_numpy().T, None).if_heard(sensitivity_db)
            errors.append(heard.value_db - own["level"])
    return pd.concat(errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="data")
    parser.add_argument("--survey", default="brno")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cache", type=Path, help="keeps SPLAT!'s results between runs")
    arguments = parser.parse_args()
    if not (folder := arguments.data / arguments.survey).exists():
        print(f"Skipped: {folder} is missing")
        return
    warnings.simplefilter("once")
    log = maps.read_log(folder / "samples.csv.gz")
    links = links_of(log.table[log.table["cell_id"] != ""])
    with tempfile.TemporaryDirectory() as scratch:
        peer = splat_db(folder, links, arguments.cache or Path(scratch)) if splat.is_installed() else links[[]]
        table = pd.DataFrame(blocks(log, links, folder, peer, seed) for seed in range(1, arguments.seeds + 1))
        print(table.agg(["mean", "min", "max"]).T.round(3).to_string(), flush=True)
        errors = left_out(log, links, folder, Path(scratch))
    print(f"A gateway left out: RMSE {rmse(errors):.2f} dB, bias {errors.mean():+.1f}, on {errors.count()} links")


if __name__ == "__main__":
    main()
