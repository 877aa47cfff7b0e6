"""`fastchan diagnose`, and the layers that `map` gets from it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import pytest


@pytest.fixture
def log(command):
    x = np.arange(0, 3000, 10)
    table = pd.DataFrame({"lat": 48.1, "lon": 11.5 + x / 74_400, "cell_id": np.where(x < 1500, "=a", "b")})
    table["time"] = pd.Timestamp(2026, 5, 4, 9) + pd.to_timedelta(x // 10, "s")
    table["rsrp"], table["sinr"] = np.where(abs(x - 600) < 250, -119, -85), np.where(abs(x - 2200) < 250, -5, 12)
    table.to_csv("log.csv", index=False)
    return "log.csv"


def test_text_json_and_files_agree(command, log):
    files = "-o", "a.csv", "-o", "a.gpkg", "-o", "a.geojson", "--handovers-csv", "h.csv", "--cells-csv", "c.csv"
    text, report = command("diagnose", log, *files), json.loads(command("diagnose", log, "--json"))
    assert [own["cause"] for own in report["areas"]] == ["weak signal", "interference"]
    assert all(own["evidence"] in text for own in report["areas"])
    assert report["areas"][0]["lon"] == pytest.approx(11.5 + 600 / 74_400, abs=1e-3)
    assert pd.read_csv("a.csv")["cell_ids"].tolist() == ["'=a", "b"]
    assert pd.read_csv("h.csv")[["from_cell_id", "handovers"]].to_numpy().tolist() == [["'=a", 1]]
    assert len(pd.read_csv("c.csv")) == 2
    assert pyogrio.list_layers("a.gpkg").tolist() == [["causes", "Polygon"], ["handovers", "Point"], ["cells", "Point"]]
    assert pyogrio.read_info("a.geojson")["features"] == 5
    # Its own files, lying beside the log, are not taken for logs.
    assert json.loads(command("diagnose", ".", "--json"))["areas"] == report["areas"]


def test_a_database_and_the_layers_of_map(command, log):
    command("map", log, "-o", "db.nc", "-o", "m.gpkg", "--quantity", "sinr", "--threshold", -8, "--no-validate")
    assert pyogrio.read_arrow("m.gpkg", layer="causes")[1]["cause"].to_pylist() == ["weak signal"]
    assert pyogrio.read_info("m.gpkg", layer="handovers")["features"] == 1
    text = command("diagnose", "db.nc", "--threshold", -125, "-o", "a.html")
    assert ("Interference at" in text, "Weak" in text) == (True, False)
    assert "although RSRP is" in Path("a.html").read_text(encoding="utf-8")
    for words, message in (
        (("db.nc", log), "one database"),
        ((log, "--cells-csv", log), "is an input"),
        ((log, "-o", "a.png"), "must end in"),
    ):
        with pytest.raises(ValueError, match=message):
            command("diagnose", *words)


def test_a_log_with_nothing_to_report_still_gives_its_files(command, log):
    pd.read_csv(log)[["lat", "lon"]].assign(rsrp=-80).to_csv(log, index=False)
    assert "Bad areas: none" in command("diagnose", log, "-o", "a.csv", "-o", "a.gpkg", "-o", "a.geojson")
    assert len(pd.read_csv("a.csv")) == pyogrio.read_info("a.gpkg", layer="causes")["features"] == 0
