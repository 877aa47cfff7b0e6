"""The map is a function of what was measured, however the rows are saved."""

import numpy as np
import pandas as pd
import pytest

from fastchan import maps
from made_up_logs import drives, two_sites
from saved_otherwise import LIMITS, REORDERINGS, TIMED, database_of, differences


def in_degrees(table):
    lat, lon = 48 + table["y"] / 111_200, 11 + table["x"] / 74_600
    return table.drop(columns=["x", "y", "value_db"]).assign(lat=lat, lon=lon, rsrp=table["value_db"].round())


def town(seed):
    """Drives on a bending road with a hole, a stretch on 3G, and a second phone that has no name."""
    rng = np.random.default_rng(seed)
    table = drives(int(rng.integers(3, 7)), seed).assign(technology="LTE")
    table["y"] += rng.uniform(50, 300) * np.sin(table["x"] / 400)
    table.loc[table["x"].between(2000, 2300), ["technology", "cell_id"]] = "UMTS", "70"
    table.loc[table["x"].between(hole := rng.uniform(500, 1200), hole + 300), ["value_db", "cell_id"]] = np.nan, None
    table.loc[300:599, "time"] -= pd.Timedelta(days=1, seconds=-100.5)
    return in_degrees(table.sort_values("time"))


def scans(seed):
    """Three transmitters that are heard at every fix."""
    table = drives(2, seed, length_m=1500)
    heard = [table.assign(cell_id=i + 1, value_db=table["value_db"] - abs(table["x"] - 700 * i) / 30) for i in range(3)]
    return in_degrees(pd.concat(heard).sort_index(kind="stable").reset_index(drop=True))


def beyond_limits(table, way, seed, folder):
    first, second = (database_of(own, folder) for own in ([[table]], way(table, np.random.default_rng(seed))))
    found = differences(first, second, table["rsrp"].median())
    return {name: own for name, own in found.items() if not own < LIMITS[name]}


@pytest.mark.parametrize("way", REORDERINGS | TIMED)
@pytest.mark.parametrize(("survey", "seed"), [(town, 0), (town, 1), (town, 2), (scans, 3)])
def test_a_timed_survey_gives_one_map(survey, seed, way, tmp_path):
    assert beyond_limits(survey(seed), (REORDERINGS | TIMED)[way], seed, tmp_path) == {}


@pytest.mark.parametrize("way", REORDERINGS)
@pytest.mark.parametrize("kind", ["scans", "spots", "two servers"])
def test_without_times_order_never_decides_which_rows_serve(kind, way, tmp_path):
    passes = drives(4).assign(
        cell_id=lambda t: t.index // 300 % 2, value_db=lambda t: t["value_db"] - 12 * t["cell_id"]
    )
    table, share = {
        "scans": (scans(0), 1 / 3),
        "spots": (in_degrees(two_sites().table), 0.55),
        "two servers": (in_degrees(passes), 1),
    }[kind]
    table = table.drop(columns="time")
    records = (
        database_of(own, tmp_path).records for own in ([[table]], REORDERINGS[way](table, np.random.default_rng(0)))
    )
    first, second = (
        own.loc[own["role"] == 0, ["x", "y", "value_db"]].sort_values(["x", "y", "value_db"]) for own in records
    )
    np.testing.assert_array_equal(first, second)
    assert len(first) / len(table) == pytest.approx(share, abs=0.06)


def test_an_untimed_copy_does_not_bring_back_a_frozen_fix(tmp_path):
    table = drives(5)
    table.loc[100:129, ["x", "y"]] = table.loc[100, ["x", "y"]].tolist()
    table.loc[100:129, "value_db"] = -80 - np.arange(30) % 2  # so that only its times show it
    table, way = in_degrees(table), TIMED["an untimed copy, then the log"]
    first, second = (database_of(own, tmp_path).records for own in ([[table]], way(table, None)))
    assert len(second) == len(first) == 1471


def hole_m(table, tmp_path):
    along = np.arange(0.0, 3000, 5)
    found = database_of([[in_degrees(table)]], tmp_path).query(lat=48 + 0 * along, lon=11 + along / 74_600)
    return 5 * (found.value_db == -np.inf).sum()


@pytest.mark.parametrize("habit", ["slow", "fast", "parked", "second phone", "one bad pass"])
@pytest.mark.parametrize("length_m", [0, 600])
def test_habits_of_logging_neither_make_nor_hide_a_hole(habit, length_m, tmp_path):
    table = drives(3)
    if habit == "fast":
        steps = pd.to_timedelta(np.tile(np.arange(5) / 5, len(table)), "s")
        table = table.loc[table.index.repeat(5)].assign(
            time=lambda t: t["time"] + steps, x=lambda t: t["x"] + 10 * steps.total_seconds()
        )
    if habit == "second phone":
        table.loc[300:599, "time"] -= pd.Timedelta(days=1, seconds=-30.5)
    silent = (table["x"] > 1000) & (table["x"] < 1000 + length_m)
    if habit == "one bad pass":
        silent |= (table.index < 300) & table["x"].between(2000, 2600)
    table = table.assign(value_db=table["value_db"].mask(silent), cell_id=table["cell_id"].mask(silent))
    if habit == "parked":  # for an hour in a garage
        stop = table.iloc[[299] * 3600].assign(
            value_db=np.nan, time=lambda t: t["time"] + pd.to_timedelta(range(1, 3601), "s")
        )
        table = pd.concat([table, stop])
    assert hole_m(table[::10] if habit == "slow" else table, tmp_path) == pytest.approx(length_m, abs=length_m / 6)


@pytest.mark.parametrize(("scans", "level"), [(None, -70), (True, -70), (False, -80)])
def test_an_option_overrules_the_rule_and_the_decision_is_listed(scans, level):
    table = drives(1).assign(value_db=-70.0, cell_id="a")
    log = maps.Log(pd.concat([table, table.assign(value_db=-90.0, cell_id="b")]), unit="dBm", scans=scans)
    db = maps.ChannelDatabase.build(log)
    assert db.query([1500, 0]).value_db[0] == pytest.approx(level, abs=1)
    assert {None: "logged at once", True: "the option", False: "as asked"}[scans] in db.decisions[0]


@pytest.mark.parametrize("delay_s", [0, 0.4])
@pytest.mark.parametrize("other", [{"technology": "NR"}, {"operator": "b"}, {"serving": False}, {"value_db": -130.0}])
def test_rows_logged_beside_a_networks_own_leave_its_distance(other, delay_s):
    table = drives(1).assign(technology="LTE", operator="a", serving=True)
    later = {"time": table["time"] + pd.Timedelta(seconds=delay_s), "x": table["x"] + 10 * delay_s, "cell_id": "9"}
    db = maps.ChannelDatabase.build(maps.Log(pd.concat([table, table.assign(**later | other)]), unit="dBm"))
    report = maps.summarize(db, maps.Coverage.of(db, technology="LTE", operator="a"), False)
    assert report["distance_km"] == pytest.approx(3, rel=0.02)


@pytest.mark.parametrize("jitter_m", [2, 5, 8])
def test_a_poor_fix_adds_neither_passes_nor_distance_in_an_hour_of_parking(jitter_m):
    x = np.r_[np.arange(0, 2500, 10.0), np.full(3600, 2500), np.arange(2500, 5000, 10.0)]
    xy = np.column_stack([x, 0 * x]) + np.random.default_rng(0).normal(0, jitter_m, (len(x), 2))
    table = pd.DataFrame(xy, columns=["x", "y"]).assign(
        value_db=-90.0, time=pd.to_datetime(1.8e9 + np.arange(len(x)), unit="s")
    )
    records = maps.ChannelDatabase.build(maps.Log(table)).records
    assert (set(records["pass"]), records["metres"].sum()) == ({0}, pytest.approx(5000, rel=0.03))


def test_two_phones_in_one_car_are_no_scanner():
    table = drives(1)
    second = table.assign(
        time=table["time"] + pd.Timedelta(seconds=0.5), x=table["x"] + 4, value_db=table["value_db"] - 15, cell_id="9"
    )
    assert set(maps.ChannelDatabase.build(maps.Log(pd.concat([table, second]))).records["role"]) == {0}


def test_a_logger_that_writes_once_a_minute_finds_a_long_hole(tmp_path):
    table = drives(3, length_m=6000)[::60]
    silent = table["x"].between(1500, 2900)
    assert (
        hole_m(table.assign(value_db=table["value_db"].mask(silent), cell_id=table["cell_id"].mask(silent)), tmp_path)
        > 1000
    )
