import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastchan.maps.logs.files import limits
from fastchan.maps.spatial.projection import project
from fastchan.maps.survey.screening import read_log

SAMPLES = Path(__file__).parents[2] / "data" / "logs"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
CLEAN = "lat,lon,rsrp,cell_id\n48.2001,16.3701,-80.5,007\n48.2002,16.3702,-90.5,Köln\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(path, **options)

    return read


def route(lat, lon, names=("lat", "lon")):
    return pd.DataFrame({names[0]: lat, names[1]: lon, "rsrp": -80}).to_csv(index=False)


@pytest.mark.parametrize("name", EXPECTED)
def test_samples(name):
    log, expected = read_log(SAMPLES / name), EXPECTED[name]
    assert len(log.table) == expected["rows_kept"]
    assert sum(log.dropped.values()) == expected["rows_dropped"]
    assert log.table["cell_id"].nunique() == expected["transmitters"]
    assert log.table["lat"].mean() == pytest.approx(expected["mean_lat"], abs=1e-6)
    assert log.table["lon"].mean() == pytest.approx(expected["mean_lon"], abs=1e-6)
    assert log.table["value_db"].mean() == pytest.approx(expected["mean_value_db"], abs=1e-3)
    assert log.table["time"].notna().all()
    assert (log.unit, log.notes) == ("dBm", [])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " "),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n").replace("cell_id,", "cell_id"),
        CLEAN.replace("-", "\u2212").replace(".5", ".5 dBm"),
        CLEAN.replace("48.2001", "48°12'0.36''N"),
        CLEAN.replace("lat,lon,rsrp", "LATITUDE , Longitude [deg],RSRP_dBm"),
        'A "title\n\n' + CLEAN + ",,,\nlat,lon,rsrp,cell_id\nAverage,16.37,-85,\n2 rows\n",
    ],
)
def test_spellings_of_one_file(read, content):
    log = read(content)
    pd.testing.assert_frame_equal(log.table, read(CLEAN).table, rtol=1e-12)
    assert list(log.table["cell_id"]) == ["007", "Köln"]
    assert log.dropped == {}


@pytest.mark.parametrize("kind", ["xlsx", "parquet"])
def test_typed_files_agree_with_text(tmp_path, read, kind):
    frame = pd.DataFrame({"x": [0, 5, 9], "y": 0.0, "value_db": [3.5, 0, 1], "cell_id": [11, None, 12]})
    frame["time"] = pd.Timestamp("2026-02-01 10:00")
    path = tmp_path / f"log.{kind}"
    (frame.to_excel if kind == "xlsx" else frame.to_parquet)(path, index=False)
    log = read_log(path)
    pd.testing.assert_frame_equal(log.table, read(frame.to_csv(index=False)).table)
    assert list(log.table["cell_id"]) == ["11", "", "12"]
    assert (log.crs, log.unit, log.dropped) == (None, "dB", {})
    with pytest.raises(ValueError, match="again"):
        read(path.read_bytes()[:-30])


def test_tower_collector_keeps_each_technology(read):
    log = read(
        "mcc,mnc,lac,cell_id,asu,dbm,lat,lon,measured_at,net_type,rsrp,rssi,ss_rsrp\n"
        "232,1,7,11,50,-90,48.2,16.3,2026-03-14T10:00:00.000Z,LTE,-90,-60,\n"
        "232,1,8,11,50,-91,48.2,16.3,2026-03-14T10:00:01.000Z,4g,-91,-60,\n"
        "232,3,7,11,50,-92,48.2,16.3,2026-03-14T10:00:02.000Z,LTE,-92,-60,\n"
        "232,1,7,11,20,-73,48.2,16.3,2026-03-14T10:00:03.000Z,GSM,,-60,\n"
        "232,1,7,11,40,-99,48.2,16.3,2026-03-14T10:00:04.000Z,NR,,,-99\n"
        "232,1,7,2147483647,40,-99,48.2,16.3,2026-03-14T10:00:05.000Z,LTE,-99,,\n"
    )
    assert list(log.table["value_db"]) == [-90, -91, -92, -73, -99, -99]
    ids = ["LTE/23201/11", "LTE/23201/11", "LTE/23203/11", "GSM/23201/7-11", "NR/23201/11", ""]
    assert list(log.table["cell_id"]) == ids


def test_gmon(read):
    log = read("PLMN;SYSTEM;XCI;RSSI;RSRP/RSCP;LAT;LON;DATE;TIME\n26201;4;123;-60;-95;50.9;6.9;2026/03/14;10:00:00\n")
    row = log.table.iloc[0]
    assert (row.value_db, row.cell_id, row.time) == (-95, "LTE/26201/123", pd.Timestamp("2026-03-14 10:00"))


def test_tems(read):
    log = read(
        "Time\tEvent\tAll-Latitude\tAll-Longitude\tAll-RxLev Full (dBm)\tAll-RxLev Sub (dBm)\n"
        "10:00:00.10\t\t50.9\t6.9\t-75\t-70\n10:00:00.20\tHandover\t\t\t\t-71\n10:00:00.30\tEnd\t50.9\t6.9\n"
    )
    assert list(log.table["value_db"]) == [-70]
    assert log.dropped == {"no position": 1, "no value": 1}


def test_columns_by_number(read):
    content = "50.9,6.9,55,262,1,100,123,-95\n50.901,6.9,55,262,1,100,124,-96\n"
    log = read(content, lat=1, lon="2", value=8, cell_id="6,7")
    assert log.table[["cell_id", "value_db"]].to_numpy().tolist() == [["100-123", -95], ["100-124", -96]]
    with pytest.raises(ValueError, match="no header"):
        read(content)


def test_ids_do_not_depend_on_the_rest_of_the_log(tmp_path):
    lines = (SAMPLES / "gnettrack.txt").read_text().splitlines()
    (tmp_path / "a.txt").write_text(f"{lines[0]}\n{lines[1]}\n")
    (tmp_path / "b.txt").write_text(f"{lines[0]}\n{lines[1].replace('4G', '5G')}\n")
    assert list(read_log(tmp_path / "a.txt", cell_id="Node,CellID").table["cell_id"]) == ["LTE/00101/5001-11"]
    both = read_log(sorted(tmp_path.iterdir()))
    assert list(both.table["cell_id"]) == ["LTE/00101/5001-11", "NR/00101/5001-11"]


def test_networks_are_kept_apart_without_ids(read):
    assert list(read("x,y,rsrp,tech\n0,0,-80,4G\n").table["cell_id"]) == ["all"]
    assert list(read("x,y,rsrp,tech\n0,0,-80,4G\n9,0,-80,5G\n").table["cell_id"]) == ["LTE/all", "NR/all"]


def test_empty_column_is_passed_over_and_shifted_row_dropped(read):
    log = read("x,y,rsrp,rssi\n0,0,,-60\n9,0,-,-61\n5,5,0,-,-61\n")
    assert (log.columns["value"], log.dropped) == ("rssi", {"too many fields": 1})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("lat,lon,rsrp\n", "no records"),
        ("lat,lon,rsrp\n0,0,-80\n", "no position: 1"),
        ("lat,lon,foo\n1,2,3\n", "--value.*'foo'"),
        ("lat,lon,A rsrp,B rsrp\n1,2,-80,-90\n", "ambiguous.*'A rsrp'.*'B rsrp'"),
        ("lat,latitude,lon,rsrp\n1,2,3,-90\n", "ambiguous.*--lat"),
        ("lat,lon,rsrp\n5340000,601000,-80\n", "'lat' and 'lon'.*--crs"),
        ("x,y,rsrp\n16.37,48.2,-80\n16.38,48.21,-80\n", "'x' and 'y' look like degrees"),
        ("mcc,lat,lon,signal\n232,48,16,20\n", "ASU"),
        ("lat,lon,rsrp\n48,16,60\n", "a phone reports"),
        ("lat,lon,rsrp\n48,2,16,3,-80\n", "more fields"),
        ("x;y;rsrp\n1,234;5,678;-80\n", "'1,234'.*ambiguous"),
        ('lat,lon,rsrp\n48,16,"-80\n', "quote"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short"),
    ],
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("cell", ["601,234.5", "601.234,5", "601 234,5", "601234,5"])
def test_thousands_separators(read, cell):
    assert read(f"x;y;rsrp\n{cell};0;-80\n").table["x"][0] == 601234.5


@pytest.mark.parametrize(
    "cell",
    [
        "2026-03-14T21:00:00+11:00",
        "2026.03.14_10.00.00",
        "14/03/2026 10:00",
        "3/14/2026 10:00:00 AM",
        "14 Mar 2026 10:00:00",
        "1773482400",
        "1773482400000",
    ],
)
def test_times(read, cell):
    times = read(f"x,y,rsrp,time\n0,0,-80,{cell}\n9,0,-80,\n").table["time"]
    assert times[0] == pd.Timestamp("2026-03-14 10:00")
    assert pd.isna(times[1])


@pytest.mark.parametrize(("cell", "why"), [("01/02/2026 10:00", "ambiguous"), ("12.5", "Unix time")])
def test_doubtful_times_are_left_out(read, cell, why):
    log = read(f"x,y,rsrp,time\n0,0,-80,{cell}\n")
    assert "time" not in log.table
    assert why in log.notes[0]


WALK = 48.2 + 1e-4 * np.arange(30)


@pytest.mark.parametrize(
    ("lat", "strays"),
    [
        ([*WALK, 52.7], 1),
        ([*WALK[:4], 52.7], 1),
        ([*WALK, *[52.7] * 50], 50),
        ([*WALK, *(WALK + 9), 52.7], 1),
        ([*WALK, *(WALK[:8] + 4.5)], 0),
        (np.linspace(45, 55, 25), 0),
        ([*np.linspace(48.2, 48.25, 600), *(52.7 + 3e-5 * np.arange(8))], 8),
        ([*WALK, *np.linspace(48.21, 52, 400)], 0),
    ],
)
def test_strays(read, lat, strays):
    log = read(route(lat, 16.37))
    assert (log.dropped.get("stray position", 0), len(log.table)) == (strays, len(lat) - strays)


def test_route_across_the_180th_meridian(read):
    log = read(route(-16.8, (np.linspace(179.99, 180.01, 30) + 180) % 360 - 180))
    assert len(log.table) == 30
    assert np.ptp(log.table["x"]) == pytest.approx(2133, rel=0.01)


@pytest.mark.parametrize("crs", ["EPSG:32618", "EPSG:2263", "EPSG:4326", "EPSG:3857"])
def test_x_and_y_end_in_true_metres(read, crs):
    lat, lon = [40.7, 40.71], [-74.0, -73.99]
    log = read(route(*project(lat, lon, crs).T, names="xy"), crs=crs)
    assert log.crs == "EPSG:32618"
    np.testing.assert_allclose(log.table[["x", "y"]], project(lat, lon, log.crs), rtol=0, atol=0.01)


def test_degrees_go_into_a_given_crs_in_metres(read):
    assert read(CLEAN, crs="epsg:32634").crs == "EPSG:32634"
    with pytest.raises(ValueError, match="metres"):
        read(CLEAN, crs="EPSG:2263")
    with pytest.raises(ValueError, match="look like degrees"):
        read(CLEAN.replace("lat,lon", "y,x"), crs="EPSG:32633")


def test_log_longer_than_one_chunk(read):
    log = read("x,y,rsrp,cell_id,speed\n" + "1,2,-80,a,0\n" * 100_010 + "3,4,-90,Köln\nEnd\n")
    assert (len(log.table), log.dropped) == (100_011, {})
    assert log.table.iloc[-1].tolist() == [3, 4, -90, "Köln"]


def test_size_limits(read, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 20_000)
    monkeypatch.setattr(limits, "MAX_MARKUP_BYTES", 20_000)
    monkeypatch.setattr(limits, "MAX_ROWS", 100)
    frame = pd.DataFrame({"x": [1] * 500, "y": 1, "rsrp": -80})
    frame.to_excel(tmp_path / "big.xlsx")
    packed = [gzip.compress(b"0" * 10**6), (tmp_path / "big.xlsx").read_bytes(), frame.to_parquet()]
    for content in [b"0" * 20_001, frame.to_csv(), *packed]:
        with pytest.raises(ValueError, match="limit"):
            read(content)
