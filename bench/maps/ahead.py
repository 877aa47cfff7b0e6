"""What lies ahead, on drives that the database was not given: `query(recent=...)`, and `route`.

python bench/maps/ahead.py recent --data FOLDER [--quantity SINR|throughput] [--handovers both|recent] [--given N]
python bench/maps/ahead.py route --data FOLDER [--towns 8]

FOLDER holds cork/, a G-NetTrack file a drive, and dortmund/, a file a route whose `drive` column numbers its drives.
Every third drive is held out, in each of the three ways. `--given` maps only the first few of the others.
`--handovers` keeps only the rows on a new server: of all drives, or of the held-out ones.
`route` cuts the held-out drives into lines of 2 km. Its thresholds are those that 5% and 20% of the given rows miss.
"""

import argparse
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fastchan import maps
from fastchan.maps.database.held_out import NEAR_M, binned_mean
from fastchan.maps.logs.groups import run_starts, seconds_of
from fastchan.maps.spatial.nearest import NearestSampleDistance

HORIZONS_S = np.array([1, 2, 5, 10, 30, 60, 120])
LATE_S = 2  # a row counts for a horizon if it is at most this much further ahead
LINE_M, LONG_M, SERVED_NEARBY_M = 2000, 100, 75
Survey = tuple[str, list[maps.Log]]


def read(table: pd.DataFrame, scratch: Path) -> maps.Log:
    table.to_csv(scratch / "drive.csv", index=False)
    return maps.read_log(scratch / "drive.csv")


def surveys(folder: Path, towns: int, scratch: Path) -> Iterator[Survey]:
    if files := sorted(folder.glob("cork/*.csv.gz")):
        yield "Cork", [maps.read_log(file) for file in files]
    else:
        print(f"Cork is skipped: {folder / 'cork'} holds no drives")
    for name in "campus", "urban", "suburban", "highway":
        if (file := folder / f"dortmund/{name}.csv.gz").exists():
            yield name, [read(own.drop(columns="drive"), scratch) for _, own in pd.read_csv(file).groupby("drive")]
        else:
            print(f"Dortmund {name} is skipped: {file} is missing")
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    from made_up_towns import Town

    for town in (Town(100 + seed, blocks=(8, 6)) for seed in range(towns)):
        yield "made-up towns", [read(town.drive(number, 60, sensitivity_dbm=-105), scratch) for number in range(9)]


def joined(logs: list[maps.Log]) -> maps.Log:
    rows = pd.concat([log.rows.assign(drive=i) for i, log in enumerate(logs)], ignore_index=True)
    quantities = {technology: name for log in logs for technology, name in log.quantities.items()}
    return replace(logs[0], quantities=quantities)._with_rows(rows)


def handovers(log: maps.Log) -> maps.Log:
    return replace(log, table=log.table[log.table["cell_id"] != log.table["cell_id"].shift()], no_service=None)


def networks(database: maps.ChannelDatabase) -> list[str]:
    return [technology for technology, _ in database.networks if technology in ("", "LTE", "NR")]


def own_rows(table: pd.DataFrame, technology: str) -> np.ndarray:
    return (table["technology"] == technology).to_numpy() if technology else np.ones(len(table), bool)


def forecasts(
    database: maps.ChannelDatabase, given: maps.Log, held: maps.Log, options: argparse.Namespace
) -> Iterator[pd.DataFrame]:
    """A call at each row, for the rows that lie each horizon ahead of it."""
    column, table = options.quantity or "value_db", held.table
    if column not in table:
        return
    xy, values, seconds, ids = (
        table[["x", "y"]].to_numpy(),
        table[column].to_numpy(),
        seconds_of(table),
        table["cell_id"].to_numpy(),
    )
    for technology in networks(database):
        known = given.table[own_rows(given.table, technology)].dropna(subset=column)
        rows = np.flatnonzero(own_rows(table, technology) & np.isfinite(values))
        if known.empty or not len(rows):
            continue
        choice = {"technology": technology, "quantity": options.quantity}
        alone, bins = (
            database.query(xy, **choice),
            binned_mean(known[["x", "y"]].to_numpy(), known[column].to_numpy(), xy),
        )
        scored = np.isfinite(alone.value_db) & (NearestSampleDistance(known[["x", "y"]].to_numpy())(xy) <= NEAR_M)
        last = np.searchsorted(seconds[rows], seconds[rows] - HORIZONS_S[:, None], "right") - 1
        in_time = options.handovers is not None or seconds[rows] - seconds[rows[last]] <= HORIZONS_S[:, None] + LATE_S
        horizon, target = np.nonzero((last >= 0) & in_time & scored[rows])
        now, target = rows[last[horizon, target]], rows[target]
        found, cells = np.empty((3, len(now))), np.empty(len(now), object)
        for row, own in pd.Series(now).groupby(now).indices.items():
            answer = database.query(xy[target[own]], recent=table.iloc[: row + 1], **choice)
            found[:, own], cells[own] = (answer.value_db, *answer.interval()), answer.cell_id
        truth = values[target]
        errors = {"recent": found[0], "map": alone.value_db[target], "last": values[now], "bins": bins[target]}
        yield pd.DataFrame({name: (own - truth) ** 2 for name, own in errors.items()}).assign(
            seconds=HORIZONS_S[horizon],
            inside=(found[1] <= truth) & (truth <= found[2]),
            server=cells == ids[target],
            map_server=alone.cell_id[target] == ids[target],
            last_server=ids[now] == ids[target],
        )


def report_forecasts(rows: pd.DataFrame) -> None:
    means = rows.groupby(["seconds", "survey"]).mean()
    rmse = means[["recent", "map", "last", "bins"]] ** 0.5
    five = rmse.assign(ratio=rmse["recent"] / rmse[["last", "bins"]].min(axis=1)).join(means.iloc[:, 4:]).loc[5]
    print(f"5 s ahead:\n{five.round(3).to_string()}\nMean ratio: {five['ratio'].mean():.3f}")
    print(f"\nRMSE over the map's alone:\n{(rmse['recent'] / rmse['map']).unstack().round(3).to_string()}")
    print(f"\nInside the 90% intervals:\n{means['inside'].unstack().round(3).to_string()}")


def longest_run(failed: np.ndarray, length_m: np.ndarray) -> np.ndarray:
    lost = (failed * length_m).cumsum(axis=-1)
    return (lost - np.maximum.accumulate(np.where(failed, 0, lost), axis=-1)).max(axis=-1)


def lines_of(held: maps.Log, given: maps.Log, technology: str) -> Iterator[pd.DataFrame]:
    """Stretches on one network. Rows that repeat a fix are spread by their times along the way to the next."""
    table = held.rows.assign(seconds=seconds_of(held.rows)).drop_duplicates("seconds")
    fixes = run_starts(table["x"].to_numpy(), table["y"].to_numpy())
    x, y = (np.interp(table["seconds"], table["seconds"].iloc[fixes], table[axis].iloc[fixes]) for axis in "xy")
    table = table.assign(x=x, y=y, along=np.r_[0, np.hypot(np.diff(x), np.diff(y)).cumsum()])
    if technology and own_rows(table, technology).any():  # 3G is no service, by the map's own rule
        newer = given.table.loc[given.table["technology"].isin(["LTE", "NR"]), ["x", "y"]].to_numpy()
        is_far = NearestSampleDistance(newer)(np.column_stack([x, y])) > SERVED_NEARBY_M
        table.loc[table["technology"].isin(["UMTS", "GSM"]) & is_far, ["value_db", "cell_id"]] = -np.inf, ""
    table = table[own_rows(table, technology) | (table["value_db"] == -np.inf)]
    for _, run in table.groupby((table["seconds"].diff() > 10).cumsum()):
        for _, line in run.groupby((run["along"] - run["along"].iloc[0]) // LINE_M):
            if np.ptp(line["along"]) > LINE_M / 4:
                yield line[["x", "y", "along", "value_db", "cell_id"]]


def outages(
    database: maps.ChannelDatabase, given: maps.Log, held: maps.Log, _: argparse.Namespace
) -> Iterator[pd.DataFrame]:
    rng = np.random.default_rng(0)
    for technology in networks(database):
        thresholds = given.table["value_db"][own_rows(given.table, technology)].quantile([0.05, 0.2]).round() + 0.5
        for line, threshold in ((line, own) for line in lines_of(held, given, technology) for own in thresholds):
            found = maps.route(database, line, threshold, technology=technology)
            if found.known_m < LINE_M / 4:
                continue
            steps, length_m, along = found.table, found.steps.length_m, line["along"] - line["along"].iloc[0]
            truth = line.iloc[np.interp(steps["distance_m"], along, np.arange(len(line))).round().astype(int)]
            known, named = (steps[name].notna().to_numpy() for name in ("outage_chance", "cell_chance"))
            failed, named = (
                known & (truth["value_db"] <= threshold).to_numpy(),
                named & (truth["cell_id"] != "").to_numpy(),
            )
            right = truth["cell_id"].to_numpy() == steps["cell_id"].to_numpy()
            yield pd.DataFrame({"event": "a step fails", "chance": steps["outage_chance"], "came": failed})[known]
            yield pd.DataFrame({"event": "the server", "chance": steps["cell_chance"], "came": right})[named]
            apart = rng.random((len(found.total_m), len(steps))) < steps["outage_chance"].to_numpy()
            draws = {
                "joint": (found.total_m, found.longest_m),
                "independent": (apart @ length_m, longest_run(apart, length_m)),
            }
            real = failed @ length_m, longest_run(failed, length_m)
            for kind, (total, longest) in draws.items():
                row = {"draws": kind, "any": np.mean(longest > 0), "any came": real[1] > 0}
                row |= {"long": np.mean(longest > LONG_M), "long came": real[1] > LONG_M}
                for name, own, value in zip(("total", "longest"), (total, longest), real, strict=True):
                    # Ties, as at no outage at all, are broken at random, so that honest draws hold exactly 90%.
                    rank = np.mean(own < value - 1e-3) + rng.random() * np.mean(abs(own - value) <= 1e-3)
                    low, high = np.quantile(own, [0.05, 0.95])
                    row |= {f"{name} in 90%": low - 1e-3 <= value <= high + 1e-3, f"{name} rank": 0.05 <= rank <= 0.95}
                    row |= {f"{name} m": own.mean(), f"{name} came m": value}
                    row[f"{name} CRPS"] = np.mean(abs(own - value)) - np.mean(abs(own - own[::-1])) / 2
                yield pd.DataFrame([row])


def report_outages(rows: pd.DataFrame) -> None:
    lines = rows.dropna(subset="draws").dropna(axis=1).infer_objects()
    lines["any Brier"], lines["long Brier"] = ((lines[own] - lines[f"{own} came"]) ** 2 for own in ("any", "long"))
    groups = lines.groupby(["survey", "draws"])
    print(groups.mean().assign(lines=groups.size()).T.round(2).to_string())
    events = [rows.dropna(subset="event")[["survey", "event", "chance", "came"]]]
    for own, name in ("any", "any outage"), ("long", f"one over {LONG_M} m"):
        joint = lines[lines["draws"] == "joint"]
        events.append(joint[["survey"]].assign(event=name, chance=joint[own], came=joint[f"{own} came"]))
    table = pd.concat(events, ignore_index=True).astype({"came": float})
    bands = pd.cut(table["chance"], [-1, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1]).rename("band")
    groups = table.groupby(
        ["event", bands, table["survey"].where(table["survey"] == "made-up towns", "real")], observed=True
    )
    print(f"\n{groups[['chance', 'came']].mean().assign(count=groups.size()).unstack().round(3).to_string()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["recent", "route"])
    parser.add_argument("--data", type=Path, default="data")
    parser.add_argument("--towns", type=int, default=0)
    parser.add_argument("--quantity", choices=["SINR", "throughput"])
    parser.add_argument("--handovers", choices=["both", "recent"])
    parser.add_argument("--given", type=int)
    options, parts = parser.parse_args(), []
    score, report = (forecasts, report_forecasts) if options.part == "recent" else (outages, report_outages)
    warnings.filterwarnings("ignore", "no part of the line")
    with tempfile.TemporaryDirectory() as scratch:
        for name, logs in surveys(options.data, options.towns, Path(scratch)):
            if options.quantity and options.quantity not in logs[0].measured:
                continue
            thinned = list(map(handovers, logs)) if options.handovers else logs
            for third in range(3):
                others = thinned if options.handovers == "both" else logs
                given = joined([own for i, own in enumerate(others) if i % 3 != third][: options.given])
                database = maps.ChannelDatabase.build(given)
                found = (part for held in thinned[third::3] for part in score(database, given, held, options))
                parts += [part.assign(survey=name) for part in found]
    if parts:
        report(pd.concat(parts, ignore_index=True))


if __name__ == "__main__":
    main()
