import io
import json
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
from matplotlib import colormaps
from matplotlib.image import imread
from pyproj import Transformer

from fastchan import maps
from made_up_logs import hot_corner, level, two_sites

LOGS = Path(__file__).parents[1] / "data/logs"
EXPECTED = json.loads((LOGS / "expected.json").read_text())
KML = {"": "http://www.opengis.net/kml/2.2"}


def test_the_demo(command):
    errors = [float(line.split()[-1]) for line in command("demo").splitlines()[2:5]]
    assert errors[2] < 0.75 * errors[0]
    assert imread("fastchan-demo.png").std() > 0.1
    assert "made-up town" in Path("fastchan-demo.html").read_text()


def test_info(command):
    assert "instruction set: " in command("info")


@pytest.mark.parametrize("name", EXPECTED)
def test_each_export_maps_with_no_options(command, name):
    report = json.loads(command("map", LOGS / name, "-o", "map.tif", "--json"))
    assert (report["log"]["kept"], sum(report["log"]["dropped"].values())) == (
        EXPECTED[name]["rows_kept"],
        EXPECTED[name]["rows_dropped"],
    )
    assert len(report["transmitters"]) == EXPECTED[name]["transmitters"]
    with rasterio.open("map.tif") as raster:
        assert np.nanmean(raster.read(1)) == pytest.approx(EXPECTED[name]["mean_value_db"], abs=4)


@pytest.mark.parametrize(("lat", "lon"), [(48.1, 11.5), (-33.9, -70.7), (-16.8, 179.99)])
def test_the_hot_corner_is_north_east_in_every_output(command, lat, lon):
    printed = command(
        "map", hot_corner("log.csv", lat, lon), *["-o", "m.tif", "-o", "m.kmz", "-o", "m.nc", "--threshold", "-90"]
    )
    assert "Held-out error, on spatial blocks" in printed
    places = [
        (lat + 0.006 * north, (lon + 0.02 * east + 180) % 360 - 180)
        for east, north in ((0.9, 0.9), (0.1, 0.9), (0.1, 0.1))
    ]
    with rasterio.open("m.tif") as raster:
        assert raster.descriptions == ("value_db", "std_db", "best_server", "probability_above_threshold")
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        to_raster = Transformer.from_crs("EPSG:4326", raster.crs.to_string())
        found = np.array(list(raster.sample([to_raster.transform(*place) for place in places])))
        assert np.isnan(raster.nodata)
        assert np.isnan(raster.read()[:, 0, 0]).all()
    np.testing.assert_allclose(found[:, 0], [-74, -90, -106], atol=0.7)
    np.testing.assert_allclose(found[[0, 2], 2:], [[0, 1], [0, 0]], atol=1e-3)
    queried = json.loads(
        command("query", "m.nc", "--lat", places[0][0], "--lon", places[0][1], "--lat", 0, "--lon", 0, "--json")
    )
    assert [row["value_db"] for row in queried] == [pytest.approx(found[0, 0], abs=0.01), None]

    with zipfile.ZipFile("m.kmz") as archive:
        box = ElementTree.fromstring(archive.read("doc.kml")).find(".//LatLonBox", KML)
        overlay = imread(io.BytesIO(archive.read("level.png")))
    north, south, east, west = (
        float(box.findtext(side, namespaces=KML)) for side in ("north", "south", "east", "west")
    )
    assert 0.02 < east - west < 0.03
    greens = [
        overlay[
            int((north - y) / (north - south) * len(overlay)),
            int((x - west) % 360 / (east - west) * overlay.shape[1]),
            1,
        ]
        for y, x in places
    ]
    assert greens[0] > greens[1] > greens[2] > 0


def test_the_picture_is_hot_in_the_north_east_and_grey_where_unknown(tmp_path):
    db = maps.ChannelDatabase.build(maps.read_log(hot_corner(tmp_path / "log.csv", 48, 15)))
    maps.write_picture(maps.Coverage.of(db), tmp_path / "map.png")
    pixels = imread(tmp_path / "map.png")[..., :3]
    panel = pixels[:, : int(0.6 * pixels.shape[1])]
    colors = colormaps["viridis"](np.linspace(0, 1, 7))[[5, 2], :3]  # -80 to -70 dBm, and -110 to -100
    hot, cold = (np.median(np.argwhere(abs(panel - color).max(axis=2) < 0.01), axis=0) for color in colors)
    assert hot[0] < cold[0]
    assert hot[1] > cold[1]
    assert (abs(panel - 0xEC / 255).max(axis=2) < 0.005).mean() > 0.002


def test_the_best_server_band_and_one_chosen_transmitter(command):
    two_sites().table.assign(cell_id=lambda t: t["cell_id"].str[6:]).to_csv("log.csv", index=False)
    command("map", "log.csv", "-o", "all.tif", "--no-validate")
    command("map", "log.csv", "-o", "east.tif", "--cell", "east", "--transmitter", "600,150", "--model", "mmse")
    with rasterio.open("all.tif") as both, rasterio.open("east.tif") as east:
        names = json.loads(both.tags()["cell_ids"])
        assert [names[int(cell[2])][-4:] for cell in both.sample([(100, 150), (500, 150)])] == ["west", "east"]
        assert next(east.sample([(100, 150)]))[0] == pytest.approx(level((100, 150), (600, 150)), abs=1)


def test_advice_points_at_the_hole(command):
    table = two_sites(900).table
    table[np.hypot(table["x"] - 400, table["y"] - 150) > 80].to_csv("log.csv", index=False)
    place = json.loads(command("map", "log.csv", "--json", "--no-validate"))["measure_next"][0]
    assert (place["x"], place["y"]) == pytest.approx((400, 150), abs=20)


def test_updating_keeps_records_and_overwriting_asks_first(command):
    for seed in 0, 1:
        two_sites(60, seed).table.to_csv(f"{seed}.csv", index=False)
    for _ in range(2):
        command("map", "0.csv", "-o", "db.nc", "--no-validate")
    with pytest.raises(ValueError, match="120 records that would be lost"):
        command("map", "1.csv", "-o", "db.nc")
    command("map", "db.nc", "1.csv", "-o", "db.nc", "--old-weight", 0.5, "--no-validate")
    assert sorted(maps.ChannelDatabase.load("db.nc").records["weight"]) == [0.5] * 120 + [1] * 120
    command("map", "1.csv", "-o", "db.nc", "--overwrite", "--no-validate")
    assert len(maps.ChannelDatabase.load("db.nc").records) == 120


def test_names_stay_text(command, tmp_path):
    name = "=1+1<b>[red]$\\x$/../\x1b[2J"
    printed = command(
        "map", hot_corner("log.csv", 48, 15, name), *["-o", "m.nc", "-o", "m.kmz", "-o", "m.png", "--no-validate"]
    )
    assert "<b>[red]" in printed
    assert "\x1b" not in printed + command("query", "m.nc")
    assert command("query", "m.nc", "--csv").splitlines()[1].startswith("'=1+1")
    with zipfile.ZipFile("m.kmz") as archive:
        assert "=1+1<b>" in ElementTree.fromstring(archive.read("doc.kml")).findtext(".//name", namespaces=KML)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.csv", "m.kmz", "m.nc", "m.png"]


def test_a_local_cluster_gives_the_same_map(command):
    two_sites().table.to_csv("log.csv", index=False)
    command("map", "log.csv", "-o", "a.tif", "--no-validate")
    command("map", "log.csv", "-o", "b.tif", "--no-validate", "--scheduler", "local")
    assert Path("a.tif").read_bytes() == Path("b.tif").read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("missing.csv", "missing.csv"),
        ("log.csv -o map.jpg", "must end in .png"),
        ("log.csv -o nowhere/map.png", "folder nowhere does not exist"),
        ("log.csv --resolution 0", "resolution must be"),
        ("log.csv --resolution 0.001", "past the limit"),
        ("log.csv --resolution 9000", "no transmitter has samples in 5 cells"),
        ("log.csv -o map.kmz", "local metres"),
        ("log.csv --transmitter 1,2", "choose it with --cell"),
        ("log.csv --old-weight 0.5", "for an update"),
        ("log.csv --device tpu", "device must be"),
    ],
)
def test_errors_name_the_cause(command, words, message):
    two_sites(30).table.to_csv("log.csv", index=False)
    with pytest.raises(ValueError, match=f"^error: .*{message}"):
        command("map", *words.split())


def test_the_commands_speak_of_holes_and_floors(command):
    faults = LOGS.with_name("faults")
    printed = command("map", faults / "no_service_rows.txt", "-o", "hole.nc", "-o", "hole.kmz")
    assert "15 rows without service" in printed
    assert "has no service" in printed
    place = "query", "hole.nc", "--lat", 48, "--lon", 11.007
    assert "no service" in command(*place)
    assert json.loads(command(*place, "--json"), parse_constant=pytest.fail)[0]["value_db"] == -np.inf
    with zipfile.ZipFile("hole.kmz") as archive:
        assert (abs(imread(io.BytesIO(archive.read("level.png"))) - [0.9, 0, 0.49, 1]).max(axis=2) < 0.01).any()
    assert "Floor: 2; others, for --floor: 0" in command("map", faults / "floors.csv", "-o", "f.nc", "--floor", 2)
    assert "floor 2\n" in command("query", "f.nc", "--x", 8, "--y", 8, "--floor", 2)
    assert "e+06" not in command("map", faults / "utm_advice.csv", "--no-validate")


def test_a_file_of_places_is_answered_row_by_row(command):
    command("map", hot_corner("log.csv", 48, 15), "-o", "db.nc", "--no-validate")
    Path("places.csv").write_text("Shops\nName;Latitude;Longitude\n=A1;48,0054;15,018\nlost;;\n\nfar;49,5;15,5\n")
    for name in "out.csv", "out.gpkg", "out.geojson":
        with pytest.warns(UserWarning, match="1 have no readable position, and 1 lie off the map"):
            command("query", "db.nc", "places.csv", "-o", name)
    table = pd.read_csv("out.csv")
    assert table["id"].tolist() == ["'=A1", "lost", "far"]
    np.testing.assert_allclose(table["value_db"], [-74, np.nan, np.nan], atol=0.7)
    assert pyogrio.read_info("out.gpkg")["features"] == pyogrio.read_info("out.geojson")["features"] == 3


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_mistyped_place_is_explained(command):
    command("map", hot_corner("log.csv", 48, 15), "-o", "db.nc", "--no-validate")
    with pytest.warns(UserWarning, match="look swapped"):
        assert "unknown" in command("query", "db.nc", "--lat", 15.01, "--lon", 48.003)
    for lon in 48, 120:  # merely off the map
        assert "unknown" in command("query", "db.nc", "--lat", 10, "--lon", lon)
    with pytest.raises(ValueError, match="give degrees as lat and lon"):
        command("query", "db.nc", "--x", 15.01, "--y", 48.003)


def test_each_place_is_answered_on_its_own_floor(command):
    floors = [two_sites(80, offset_db=-20 * floor).table.assign(floor=floor) for floor in (0, 1)]
    pd.concat(floors).to_csv("log.csv", index=False)
    command("map", "log.csv", "-o", "db.nc", "--no-validate")
    Path("places.csv").write_text("x,y,floor\n100,150,1\n100,150,0\n")
    upper, lower = json.loads(command("query", "db.nc", "places.csv", "--json"))
    assert upper["value_db"] - lower["value_db"] == pytest.approx(-20, abs=1)


def test_a_log_is_compared_with_a_database(command):
    two_sites().table.to_csv("before.csv", index=False)
    two_sites(seed=1, offset_db=10).table.to_csv("after.csv", index=False)
    command("map", "before.csv", "-o", "before.nc", "--no-validate")
    found = json.loads(command("compare", "before.nc", "after.csv", "-o", "c.html", "--threshold", -120, "--json"))
    assert (found["mean_change"], found["shares"]["worse"]) == (pytest.approx(10, abs=0.5), pytest.approx(0, abs=0.002))
    assert found["shares"]["better"] > 0.6
    assert "Clearly better on 0.0%" in command("compare", "before.nc", "before.nc")
