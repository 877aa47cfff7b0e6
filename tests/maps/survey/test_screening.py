"""What real logs hold besides levels: placeholders, neighbours, outages and bad fixes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastchan.maps import Log, read_log
from fastchan.maps.survey.records import records_of
from fastchan.maps.survey.scans import Role
from fastchan.maps.survey.survey import Survey
from made_up_logs import drives

FAULTS = Path(__file__).parents[2] / "data/faults"


def serving_rows(table):
    roles = Survey.of(records_of(Log(table), None, "dB"), None).records["role"].sort_index()
    return (roles == Role.SERVING).to_numpy()


@pytest.fixture
def read(tmp_path):
    def read(table):
        table.rename(columns={"value_db": "rsrp"}).to_csv(tmp_path / "log.csv", index=False)
        return read_log(tmp_path / "log.csv")

    return read


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("gnettrack_zero_id.txt", ["UMTS/00101/40-7-1201", ""]),
        ("placeholder_id_zero.txt", ["", *(f"LTE/00101/{node}-1" for node in range(50, 55))]),
        ("gnettrack_sector_only.csv", ["LTE/T/1280259", "LTE/T/1280515", "UMTS/T/65539"]),
        ("sector_id_and_networkmode.csv", ["LTE/A/659457", "NR/A/659713", "LTE/A/659969", "UMTS/A/660225"]),
        ("tems_lte.txt", ["1300-201", "6300-201"]),
        ("ns_bluetooth.csv", ["BLE/02:00:00:00:00:01", "BLE/02:00:00:00:00:02"]),
        ("ns_gsm.csv", ["00101/40-1201"]),
        ("ns_wifi.csv", ["02:00:00:00:00:01"]),
        ("ns_lte_neighbours.csv", ["LTE/00101/1280259", "LTE/00101/1280515"]),
        ("ns_neighbours_blank.csv", ["LTE/00101/12801", "LTE/00101/1300-22", "LTE/00101/1300-33"]),
        ("tower_collector_umts_neighbour.csv", ["UMTS/00101/40-459953", "UMTS/00101/77"]),
        ("wigle_unknown_level.csv", ["LTE/00101/1280259", "Bluetooth/02:00:00:00:00:09"]),
        ("gmon_2g_5g.csv", ["LTE/00101/1280259", "NR/00101/20484099", "GSM/00101/40-1201"]),
        ("gmon_5g_only.csv", ["NR/00101/20484099"]),
        ("cellmapper_two_networks.csv", ["LTE/00101/123", "LTE/00103/123", "GSM/00101/40-123"]),
    ],
)
def test_ids(name, ids):
    log = read_log(FAULTS / name)
    assert (log.table["cell_id"].unique().tolist(), log.unit) == (ids, "dBm")


def test_levels():
    assert read_log(FAULTS / "umts_rscp.csv").table["value_db"].mean() == pytest.approx(-98, abs=1)
    assert read_log(FAULTS / "wigle_unknown_level.csv").table["value_db"].tolist() == [-75, -76, -60]
    assert read_log(FAULTS / "gmon_2g_5g.csv").table["value_db"].tolist() == [-90, -95, -75]
    by_number = read_log(FAULTS / "cellmapper_two_networks.csv", lat=1, lon=2, value=8, cell_id=7)
    assert (by_number.table["cell_id"].nunique(), by_number.unit) == (3, "dBm")


@pytest.mark.parametrize(
    ("columns", "ids"),
    [
        ({"node": [50, 0, 65535, 50], "cellid": [0, 0, 3, 65535], "tech": "LTE"}, ["LTE/50-0", "", "", ""]),
        ({"cell_id": [0, 1, 2, 0]}, ["0", "1", "2", "0"]),
        ({"eci": ["1,280,257", "1280257", "1 280 257", "0"]}, ["LTE/1280257"] * 3 + [""]),
    ],
)
def test_placeholders_and_spellings(read, columns, ids):
    assert read(pd.DataFrame({"x": range(4), "y": 0, "rsrp": -80} | columns)).table["cell_id"].tolist() == ids


def test_the_flagged_row_serves_even_if_a_neighbour_is_stronger(read):
    scan = {"x": 0, "y": 0, "rsrp": [-70, -90, -100], "pci": [1, 2, 3]}
    assert serving_rows(read(pd.DataFrame(scan | {"serving": ["no", "yes", "no"]})).table).tolist() == [0, 1, 0]
    assert serving_rows(read(pd.DataFrame(scan | {"CellType": ["Neighbor", "Serving", "Neighbor"]})).table)[1]
    assert serving_rows(read(pd.DataFrame(scan)).table).tolist() == [1, 0, 0]


def test_scans_are_found_in_a_file_sorted_by_transmitter():
    table = pd.DataFrame({"x": [0.0, 5, 0, 5], "y": 0.0, "value_db": [-50.0, -80, -70, -60], "cell_id": list("aabb")})
    assert serving_rows(table).tolist() == [1, 0, 0, 1]


def test_fading_repeats_are_no_scan():
    fading = 10 * np.log10(np.random.default_rng(0).exponential(size=600))
    assert serving_rows(pd.DataFrame({"x": np.arange(600) // 10 * 1.0, "y": 0.0, "value_db": fading})).all()


def outages(log):
    return 0 if log.no_service is None else len(log.no_service)


@pytest.mark.parametrize(
    ("rows", "cells", "count"),
    [
        (range(100, 130), {"value_db": None, "cell_id": None}, 30),
        (range(100, 130), {"value_db": -200}, 30),
        (range(100, 102), {"value_db": "No Service"}, 2),
        (range(100, 102), {"status": "OUT_OF_SERVICE"}, 2),
        (range(110, 130), {"value_db": None}, 20),  # the last cell is still shown
        (range(110, 130), {"value_db": None, "cell_id": "new"}, 0),
        (range(100, 102), {"status": "STATE_EMERGENCY_ONLY"}, 2),
        (range(100, 130), {"value_db": None, "cell_id": None, "status": "POWER_OFF"}, 0),
        (range(9), {"value_db": None, "cell_id": None}, 0),  # the app starts
        (range(100, 130), {"value_db": None, "cell_id": None, "event": "RRC message"}, 0),
        (range(0, 300, 3), {"value_db": None, "cell_id": None}, 0),
        ([row for row in range(300) if row % 10], {"value_db": None, "cell_id": None}, 0),
    ],
)
def test_only_marks_and_sustained_silence_are_outages(read, rows, cells, count):
    table = drives(1).assign(status="", event="").astype(object)
    table.loc[list(rows), list(cells)] = list(cells.values())
    log = read(table)
    assert (outages(log), len(log.table)) == (count, 300 - len(rows))
    assert np.isfinite(log.table["value_db"]).all()


@pytest.mark.parametrize("blank", [["value_db", "cell_id"], ["value_db", "cell_id", "operator"]])
def test_one_of_two_modems_can_be_out_of_service(read, blank):
    first, second = drives(1).assign(operator="A"), drives(1).assign(operator="B")
    second.loc[100:129, blank] = None
    assert read(pd.concat([first, second]).sort_index(kind="stable")).no_service["operator"].tolist() == ["B"] * 30


@pytest.mark.parametrize("named", [True, False])
def test_one_of_two_phones_can_be_out_of_service(read, named):
    first, second = drives(1).assign(device="a"), drives(1).assign(device="b", y=5000)
    second.loc[100:129, ["value_db", "cell_id"]] = None
    both = pd.concat([first, second])
    assert outages(read(both.sort_index(kind="stable") if named else both.drop(columns="device"))) == 30


@pytest.mark.parametrize("fix", ["frozen", "lost", "poor"])
def test_a_tunnel_lies_between_the_fixes_at_its_ends(read, fix):
    table = drives(1).assign(accuracy=4.0)
    table.loc[100:129, ["value_db", "x"]] = -200, np.nan if fix == "lost" else table.loc[99, "x"]
    table.loc[100:129, ["y", "accuracy"]] = table.loc[99, "y"], 900 if fix == "poor" else 4
    np.testing.assert_allclose(read(table).no_service["x"], drives(1).loc[100:129, "x"], atol=0.01)


def test_coarse_times_and_slow_loggers_keep_their_outages(read):
    table = drives(1)
    table.loc[100:119, ["value_db", "cell_id"]] = None
    assert outages(read(table.assign(time=table["time"].dt.floor("min")))) == 20
    assert outages(read(table[::5])) == 4


def test_a_status_beside_a_good_level_is_about_something_else(read):
    assert outages(read(drives(1).assign(status="Searching"))) == 0


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("first", [100, 200])  # the fix comes back with a leap, or never
def test_a_frozen_fix_is_dropped(read, timed, first):
    table = drives(1)
    table.loc[first : first + 99, ["x", "y"]] = table.loc[first, ["x", "y"]].tolist()
    table.loc[first : first + 99, "value_db"] = np.linspace(table.loc[first, "value_db"], -125, 100)
    assert read(table if timed else table.drop(columns="time")).dropped == {"frozen position": 99}


def test_a_stop_and_a_slow_gps_are_not_frozen(read):
    table = drives(1).drop(columns="time")
    assert read(pd.concat([table[:100], table.iloc[[100] * 200], table[100:]])).dropped == {}
    table[["x", "y"]] = table.loc[table.index // 10 * 10, ["x", "y"]].to_numpy()
    assert read(table).dropped == {}


def test_poor_fixes_and_spikes_are_dropped(read):
    assert read_log(FAULTS / "bad_gps_accuracy.csv").dropped == {"poor position accuracy": 6}
    assert read(drives(1).assign(accuracy=["4"] * 299 + ["1,500"])).dropped == {"poor position accuracy": 1}
    table = drives(1)
    table.loc[[50, 170], "y"] += 400
    assert read(table).dropped == {"position spike": 2}


def test_a_second_site_is_kept_and_a_stray_is_named(read):
    table, angle = drives(10).drop(columns="time"), np.linspace(0, 6, 60)
    site = pd.DataFrame({"x": 90_000 + 15 * np.cos(angle), "y": 15 * np.sin(angle), "value_db": -70, "cell_id": "9"})
    log = read(pd.concat([table, site, site[:1].assign(x=-123_456, y=7)]))
    assert (len(log.table), log.dropped) == (3060, {"stray position": 1})
    assert "-123456, 7 (1)" in log.notes[0]
