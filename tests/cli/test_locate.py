"""`fastchan locate`."""

import json

import pandas as pd
import pyogrio
import pytest
from PIL import Image

from fastchan import maps
from fastchan.maps.spatial.projection import project, unproject
from made_up_towns import Town
from varied_towns import listing_of

CRS = "EPSG:32633"


def on_earth(table, x, y):
    lat, lon = unproject(table[[x, y]] + [500_000, 5_300_000], CRS)
    return table.drop(columns=[x, y]).assign(lat=lat, lon=lon)


@pytest.fixture
def town(command):
    town = Town(5, (9, 5))
    on_earth(town.drives(2, turns=80), "x_m", "y_m").to_csv("drive.csv", index=False)
    return town


def test_a_swap_is_said_and_written_and_the_csv_is_a_list_of_sites(command, town):
    listing = listing_of(town).replace({"cell_id": {"1-1": "1-2", "1-2": "1-1"}, "mast": {"2": "=2+2"}})
    on_earth(listing, "x", "y").to_csv("sites.csv", index=False)
    printed = command("locate", "drive.csv", "--sites", "sites.csv", "-o", "found.csv", "-o", "a.gpkg", "-o", "a.png")
    assert "6 transmitters on 2 masts" in printed
    assert "contradicts 2 of the 6" in printed
    assert printed.count("look swapped") == 2
    assert set(pyogrio.list_layers("a.gpkg")[:, 0]) == {"sites", "site_radii", "site_azimuths", "site_offsets"}
    assert Image.open("a.png").width > 500

    found = pd.read_csv("found.csv")
    assert set(found["mast"]) == {"1", "'=2+2"}
    database = maps.ChannelDatabase.build(maps.read_log("drive.csv"), sites="found.csv")
    assert [site.azimuth_deg for _, site in database.recipe.sites] == list(found["azimuth_deg"])
    assert [site.x for _, site in database.recipe.sites] == pytest.approx(
        project(found["lat"], found["lon"], CRS)[:, 0]
    )
    assert (maps.locate_sites(database)["contradiction"] == "").all()


def test_a_database_gives_what_its_log_does(command, town):
    maps.ChannelDatabase.build(maps.read_log("drive.csv")).save("db.nc")
    stored, logged = (json.loads(command("locate", own, "--cell", "2-1", "--json")) for own in ("db.nc", "drive.csv"))
    assert stored["sites"] == logged["sites"]
    assert [own["cell_id"] for own in stored["sites"]] == ["2-1"]


def test_bad_requests_are_refused(command, town):
    with pytest.raises(ValueError, match="is an input"):
        command("locate", "drive.csv", "-o", "drive.csv")
    with pytest.raises(ValueError, match="must end in"):
        command("locate", "drive.csv", "-o", "sites.tif")
    with pytest.raises(ValueError, match="give one database"):
        command("locate", "drive.csv", "db.nc")
