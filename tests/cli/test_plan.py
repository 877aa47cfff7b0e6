import json
from pathlib import Path

import pandas as pd
import pytest

from made_up_hills import write_files

HILLS = "--terrain", "hills.tif", "--resolution", 300


@pytest.fixture
def sites(command):
    write_files(".")
    return pd.read_csv("sites.csv")


def test_a_plan_from_priors_says_so_and_ranks_places(command, sites):
    pd.read_csv("places.csv").assign(id="=1+1").to_csv("places.csv", index=False)
    printed = command(
        "plan", "sites.csv", *HILLS, "--candidates", "places.csv", "--route", "road.csv", "-o", "ranks.csv"
    )
    assert "From priors, with no survey" in printed
    assert "Gain, km of route" in printed
    ranks = pd.read_csv("ranks.csv")
    assert ranks["gain_km"].is_monotonic_decreasing
    assert not ranks["cell_id"].str.startswith("=").any()


def test_a_database_brings_its_sites_and_terrain(command, sites):
    sites.drop(columns="eirp").to_csv("built.csv", index=False)
    command("map", "drive.csv", "--sites", "built.csv", *HILLS, "-o", "db.nc")
    sites.assign(tilt=[9] + [4] * 11, eirp=[62] * 11 + [65]).to_csv("new.csv", index=False)
    summary = json.loads(command("plan", "new.csv", "--survey", "db.nc", "--resolution", 300, "--json"))
    assert (summary["heights"], summary["sites"][0]["state"]) == (["terrain"], "tilt_deg 4 to 9")
    change = json.loads(command("compare", "sites.csv", "new.csv", "--survey", "db.nc", *HILLS, "--json"))
    assert [own["change"] for own in change["changes"]] == ["tilt_deg 4 to 9", "eirp_dbm 62 to 65"]
    assert change["measured"]["area_km2"] > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["plan", "sites.csv", *HILLS, "-o", "hills.tif"], "is an input"),
        (["plan", "sites.csv", "--candidates", "places.csv", "-o", "places.csv"], "is an input"),
        (["plan", "sites.csv", "-o", "ranks.csv"], "its name must end in"),
        (["plan", "sites.csv", "--radius-km", "30000"], "--radius-km must be"),
        (["plan", "sites.csv", "--terrain", "nowhere.tif"], "nowhere.tif"),
        (["compare", "sites.csv", "--plans"], "two lists of sites"),
        (["compare", "drive.csv", "drive.csv", "--resolution", "300"], "looks like a survey"),
        (["compare", "sites.csv", "sites.csv", *HILLS], "the same sites"),
    ],
)
def test_mistakes_are_named(command, sites, words, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(ValueError, match=message):
        command(*words)
    assert before == {path: path.read_bytes() for path in Path().iterdir()}
