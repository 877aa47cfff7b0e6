"""`fastchan check`, and `compare --by`."""

import json

import pandas as pd
import pytest

from made_up_towns import Town


def test_the_exit_status_gives_the_verdict(command, tmp_path):
    table = Town(1, (5, 4)).drives(4, turns=40)
    table.assign(jitter_ms=table.index % 10).to_csv(tmp_path / "log.csv", index=False)
    said = command("check", "log.csv", "--target", "rsrp >= -120 in 90%", "-o", "out.csv", "-o", "out.gpkg")
    assert "\nPass: RSRP >= -120 dBm holds on" in said
    assert pd.read_csv(tmp_path / "out.csv")["verdict"].tolist() == ["pass"]
    jitter = ["--quantity", "jitter_ms", "--target", "jitter < 8 in 50% of the samples", "--since", "2026-05-06"]
    [found] = json.loads(command("check", "log.csv", *jitter, "--json"))["checks"]
    assert (found["share"], found["outings"]) == (pytest.approx(0.8, abs=0.01), 2)
    command("map", "log.csv", "-o", "db.nc", "--no-validate")
    for status, limit in (3, -70), (4, table["rsrp"].quantile(0.05)):
        with pytest.raises(ValueError, match=f"^{status} "):
            command("check", "db.nc", "--target", "rsrp >= -120 in 90%", "--target", f"rsrp >= {limit} in 95%")
    with pytest.raises(ValueError, match="is an input"):
        command("check", "log.csv", "-o", "log.csv")


def test_operators_are_ranked_from_one_log_or_two(command, tmp_path):
    town = Town(1, (4, 3))
    for number, name in enumerate("AB"):
        table = town.drive(number, turns=40)
        table.assign(operator=name, rsrp=table["rsrp"] - 12 * number).to_csv(tmp_path / f"{name}.csv", index=False)
    assert "A is clearly best" in command("compare", "A.csv", "B.csv", "--by", "operator", "-o", "best.gpkg")
    found = json.loads(command("compare", ".", "--by", "operator", "--json"))
    assert [(own["better"], own["clear"]) for own in found["differences"]] == [("A", True)]
    with pytest.raises(ValueError, match="two surveys"):
        command("compare", "A.csv")


def test_a_refusal_names_only_options_that_help(command, tmp_path):
    (tmp_path / "log.csv").write_text("a,b,rsrp\n48,11,-90\n48.001,11,-91\n")
    for name in "check", "diagnose", "locate":
        with pytest.raises(ValueError, match=r"give --lat .*`fastchan map LOG -o db.nc` has those options"):
            command(name, "log.csv")
    command("map", "log.csv", "--lat", "a", "--lon", "b", "-o", "db.nc")
    with pytest.raises(ValueError, match="--crs can only say how to read a log"):
        command("check", "db.nc", "--crs", "EPSG:25832")
    with pytest.raises(ValueError, match="the database comes first"):
        command("route", "log.csv", "db.nc")
