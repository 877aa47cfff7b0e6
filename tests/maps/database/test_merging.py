"""Nothing is lost, counted twice or mixed when logs and writers meet."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastchan import maps
from made_up_logs import drives

DATA = Path(__file__).parents[2] / "data"
COLUMNS = ["x", "y", "value_db", "cell_id", "time"]


def log_of(table):
    return maps.Log(table, unit="dBm")


def write(path, table, name="rsrp"):
    table.rename(columns={"value_db": name}).round({"x": 2, "y": 2, name: 0}).to_csv(path, index=False)
    return path


@pytest.mark.filterwarnings("ignore:the database already holds")
@pytest.mark.parametrize("seed", range(4))
def test_random_histories_equal_a_plain_list(seed, tmp_path):
    rng, pool = np.random.default_rng(seed), drives(3, length_m=400)
    if seed % 2:
        pool["time"] = pd.Series(pd.NaT, dtype="datetime64[ms]")

    def some_log():
        rows = np.arange(first := rng.integers(90), first + rng.integers(10, 30))
        table = pool.iloc[np.sort(np.r_[rows, rng.choice(rows, 3)])]  # a few true repeats
        return log_of(table), Counter(map(str, table[COLUMNS].itertuples(index=False)))

    log, counts = some_log()
    db, expected = maps.ChannelDatabase.build(log, 10), [(row, 1.0) for row in counts.elements()]
    for action in rng.choice(["update", "age", "regrid", "reload", "build"], 10, p=[0.25, 0.25, 0.2, 0.2, 0.1]):
        log, counts = some_log()
        new = counts - Counter(row for row, _ in expected)
        if action == "build":
            db, expected, new = maps.ChannelDatabase.build(log, 10), [], counts
        elif action == "reload":
            db.save(tmp_path / "db.nc", overwrite=True)
            db, new = maps.ChannelDatabase.load(tmp_path / "db.nc"), Counter()
        else:
            weight = 0.5 if action == "age" and new else 1
            db = db.regridded(rng.choice([5, 20]), log) if action == "regrid" else db.update(log, old_weight=weight)
            expected = [(row, own * weight) for row, own in expected]
            assert db.already_held == counts.total() - new.total()
        expected += [(row, 1.0) for row in new.elements()]
        found = zip(map(str, db.records[COLUMNS].itertuples(index=False)), db.records["weight"], strict=True)
        assert Counter(found) == Counter(expected)


def test_files_that_overlap_are_read_once(tmp_path):
    table = drives(2)
    table = pd.concat([table[:1], table])
    old, copy, whole = (write(tmp_path / f"{i}.csv", table[:rows]) for i, rows in enumerate([301, 301, 601]))
    log = maps.read_log([old, copy, whole, whole])
    assert (len(log.table), log.dropped) == (601, {"already in another file": 301 + 301 + 601})


def test_a_cumulative_export_leaves_aged_records_aged():
    table = drives(3)
    db = maps.ChannelDatabase.build(log_of(table[:300])).update(log_of(table[300:600]), old_weight=0.25)
    with pytest.warns(UserWarning, match="already holds 600 of this log's 900"):
        db.update(log_of(table))
    assert db.records["weight"].tolist() == [0.25] * 300 + [1] * 600


def test_a_log_is_known_again_in_format_1():
    db = maps.ChannelDatabase.load(DATA / "database_format_1.nc")
    with pytest.warns(UserWarning, match="already holds all 35"):
        db.update(maps.read_log(DATA / "logs/gnettrack.txt"))


def test_a_log_is_known_again_in_format_1_under_other_ids():
    db = maps.ChannelDatabase.load(DATA / "database_format_1.nc")
    with pytest.warns(UserWarning, match="already holds all 35"):
        db.update(maps.read_log(DATA / "logs/gnettrack.txt", cell_id="PSC"))


def test_quantities_never_mix(tmp_path):
    rsrp, rssi = write(tmp_path / "a.csv", drives(1)), write(tmp_path / "b.csv", drives(1, seed=1), "RSSI (dBm)")
    maps.ChannelDatabase.build(maps.read_log(rsrp)).save(tmp_path / "db.nc")
    db = maps.ChannelDatabase.load(tmp_path / "db.nc")
    assert list(db.quantities.values()) == ["RSRP"]
    for mix in db.update, lambda log: db.regridded(20, log), lambda _: maps.read_log([rsrp, rssi]):
        with pytest.raises(ValueError, match=r"RSRP.*RSSI.*cannot be mixed"):
            mix(maps.read_log(rssi))
    assert len(db.records) == 300
    assert len(db.update(maps.read_log(write(tmp_path / "c.csv", drives(1, seed=2), "Level"))).records) == 600


def test_rssi_is_refused_by_a_database_that_does_not_name_its_quantity(tmp_path):
    db, table = maps.ChannelDatabase.build(log_of(drives(1))), drives(1, seed=1)
    with pytest.raises(ValueError, match=r"RSSI lies \+2\d dB"):
        db.update(maps.read_log(write(tmp_path / "a.csv", table.assign(value_db=table["value_db"] + 25), "rssi")))
    assert len(db.update(maps.read_log(write(tmp_path / "b.csv", table, "rssi"))).records) == 600


def test_saving_does_not_lose_another_writers_records(tmp_path):
    maps.ChannelDatabase.build(log_of(drives(1))).save(path := tmp_path / "db.nc")
    first, second = (maps.ChannelDatabase.load(path).update(log_of(drives(1, seed))) for seed in (1, 2))
    first.save(path)
    first.save(path)
    for late in second, second.regridded(20):
        with pytest.raises(ValueError, match="gained 300 records from another writer"):
            late.save(path)
    assert first.lacks(path) == []
    second.save(path, overwrite=True)
    assert (first.lacks(path), [own.name for own in tmp_path.iterdir()]) == (["300 records"], ["db.nc"])


def test_updates_at_once_all_land(tmp_path):
    maps.ChannelDatabase.build(log_of(drives(1))).save(path := tmp_path / "db.nc")
    logs = [write(tmp_path / f"{seed}.csv", drives(1, seed)) for seed in (1, 2, 3)]
    words = [sys.executable, "-m", "fastchan", "map", path, "-o", path, "--no-validate"]
    commands = [subprocess.Popen([*words, log], stdout=subprocess.DEVNULL) for log in logs]
    assert [command.wait() for command in commands] == [0, 0, 0]
    assert len(maps.ChannelDatabase.load(path).records) == 1200
    assert not list(tmp_path.glob(".*"))
