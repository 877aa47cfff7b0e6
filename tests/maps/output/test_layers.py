"""Pictures, GIS layers and comparisons."""

import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
from matplotlib.colors import to_hex
from matplotlib.image import imsave
from PIL import ExifTags, Image

from fastchan import maps
from fastchan.maps.spatial.projection import project
from made_up_logs import drives, hot_corner


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    return maps.ChannelDatabase.build(maps.read_log(hot_corner(tmp_path_factory.mktemp("log") / "log.csv", 48, 15)))


def layer(path, name):
    meta, _, shapes, fields = pyogrio.raw.read(
        path, **{"layer": name} if path.suffix == ".gpkg" else {"where": f"layer = '{name}'"}
    )
    return pd.DataFrame(dict(zip(meta["fields"], fields, strict=True))).assign(shape=shapely.from_wkb(shapes))


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
def test_vectors_agree_with_the_database(db, tmp_path, suffix):
    maps.write_vectors(maps.Coverage.of(db, -100), path := tmp_path / f"map{suffix}")
    hot, cold = (
        shapely.Point(project(lat, lon, db.crs)[0] if suffix == ".gpkg" else (lon, lat))
        for lat, lon in ((48.0054, 15.018), (48.0006, 15.002))
    )
    classes, holes, servers = (layer(path, name) for name in ("coverage", "holes", "servers"))
    found = [classes.loc[shapely.contains(classes["shape"], place), "class"].item() for place in (hot, cold)]
    assert found == ["-80 to -70", "-110 to -100"]
    assert shapely.contains(holes["shape"][0], [hot, cold]).tolist() == [False, True]
    assert servers["area_m2"].sum() == pytest.approx(classes["area_m2"].sum())
    np.testing.assert_allclose(layer(path, "samples")["logged"], db.records["value_db"])


def test_a_level_has_one_colour_in_every_log_and_output(db, tmp_path):
    weak = maps.ChannelDatabase.build(
        maps.Log(drives(1, length_m=300).assign(value_db=lambda t: t["value_db"] - 25), unit="dBm")
    )
    legends = [maps.draw(maps.Coverage.of(own)).axes[0].get_legend() for own in (db, weak)]
    keys = [
        {
            text.get_text(): to_hex(patch.get_facecolor())
            for text, patch in zip(own.get_texts(), own.get_patches(), strict=False)
        }
        for own in legends
    ]
    assert keys[0] == keys[1]
    maps.write_geotiff(maps.Coverage.of(db), tmp_path / "map.tif")
    items = ElementTree.parse(tmp_path / "map.qml").findall(".//item")
    assert {item.get("label").removesuffix(" dBm"): item.get("color") for item in items}.items() < keys[0].items()
    (tmp_path / "map.qml").write_text("the user's own")
    maps.write_geotiff(maps.Coverage.of(db), tmp_path / "map.tif")
    assert (tmp_path / "map.qml").read_text() == "the user's own"


@pytest.mark.parametrize(("suffix", "mark"), [(".pdf", b"%PDF"), (".svg", b"<svg")])
def test_pictures_in_vector_formats(db, tmp_path, suffix, mark):
    maps.write_picture(maps.Coverage.of(db), path := tmp_path / f"map{suffix}", "$\\x$")
    assert mark in path.read_bytes()[:500]


def test_gdal_places_a_layer_from_xarray(db, tmp_path):
    data = db.layers["1"].to_xarray()
    data.to_netcdf(tmp_path / "layer.nc", engine="h5netcdf")
    xy = project(48.0054, 15.018, db.crs)
    with rasterio.open(f"netcdf:{tmp_path / 'layer.nc'}:value_db") as raster:
        assert (raster.crs, raster.units) == (db.crs, ("dBm",))
        assert next(raster.sample(xy))[0] == db.query(xy, "1").value_db[0]


def test_backgrounds_lie_where_they_belong(db, tmp_path):
    north_east = np.array([[0, 255], [0, 0]], np.uint8).repeat(8, 0).repeat(8, 1)
    imsave(tmp_path / "plan.png", north_east, cmap="gray")
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(north_east)).save(tmp_path / "photo.jpg", exif=exif, quality=100)
    Image.fromarray(north_east > 0).save(tmp_path / "scan.png")
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(0.001, 0, 15, 0, -0.001, 48.016)}
    with rasterio.open(tmp_path / "ortho.tif", "w", "GTiff", 16, 16, 1, dtype="uint8", **place) as raster:
        raster.write(north_east, 1)
    (west, south), (east, north) = project([48, 48.016], [15, 15.016], db.crs)
    for pixels in (
        *(
            maps.Background(tmp_path / name, 2, (100, 50))._pixels((100, 132, 50, 82), None, None)
            for name in ("plan.png", "photo.jpg", "scan.png")
        ),
        maps.Background(tmp_path / "ortho.tif")._pixels((west, east, south, north), db.crs, db.crs),
    ):
        rows, columns = (np.array([size // 4, 3 * size // 4]) for size in pixels.shape[:2])
        assert pixels[rows[:, None], columns, 0].tolist() == [[0, 255], [0, 0]]
    with pytest.raises(ValueError, match="give its scale"):
        maps.Background(tmp_path / "plan.png")
    with pytest.raises(ValueError, match="nowhere near"):
        maps.draw(maps.Coverage.of(db), background=maps.Background(tmp_path / "plan.png", 2))


def compared(shift_db, seed=0):
    before, after = drives(4, 2 * seed), drives(4, 2 * seed + 1)
    after["value_db"] += shift_db * after["x"].between(1000, 2000)
    return maps.compare(maps.Log(before, unit="dBm"), maps.Log(after, unit="dBm"), -112)


def test_the_same_network_twice_shows_almost_no_change():
    assert np.mean([compared(0, seed).summary()["shares"]["no clear change"] for seed in range(3)]) > 0.97


def test_a_change_is_found_where_it_was_made(tmp_path):
    change = compared(-30)
    maps.write_geotiff(change, tmp_path / "change.tif")
    maps.write_picture(change, tmp_path / "change.png")
    with rasterio.open(tmp_path / "change.tif") as raster:
        inside, outside = raster.sample([(1520, 0), (500, 0)])
        assert "4 hole opened" in raster.tags()["verdicts"]
    assert (inside[0], inside[2], outside[2]) == (pytest.approx(-30, abs=5), 4, 0)
    summary = json.loads(json.dumps(change.summary()))
    assert (1000 < summary["holes_opened"][0]["x"] < 2000, summary["holes_closed"]) == (True, [])


def test_a_picture_is_cropped_as_matplotlib_would_crop_it(tmp_path):
    coverage = maps.Coverage.of(maps.ChannelDatabase.build(maps.Log(drives(2), unit="dBm")))
    maps.write_picture(coverage, tmp_path / "ours.png")
    maps.draw(coverage).savefig(tmp_path / "plain.png", dpi=130, bbox_inches="tight")
    with Image.open(tmp_path / "ours.png") as ours, Image.open(tmp_path / "plain.png") as plain:
        assert ours.size == pytest.approx(plain.size, rel=0.01)


def with_outage(table):
    dead = table["x"].between(1000, 2000)
    return maps.Log(table[~dead], unit="dBm", no_service=table[dead].assign(value_db=-np.inf, cell_id=""))


@pytest.mark.parametrize("threshold_db", [-120, -60])
def test_lost_service_counts_at_any_threshold_and_a_hole_is_listed_at_its_worst(threshold_db):
    change = maps.compare(maps.Log(drives(2), unit="dBm"), with_outage(drives(2, 1)), threshold_db)
    summary, hole = change.summary(), change.after.holes[0]
    assert [summary["service_lost_share"], summary["shares"]["hole opened"]] == pytest.approx([0.3, 0.3], abs=0.06)
    assert 1000 < hole.place[0] < 2000
    assert hole.no_service_m2 == pytest.approx(0.3e6 * summary["compared_km2"], rel=0.3)


def test_one_pass_without_service_is_shown_but_is_no_clear_change():
    whole, broken = maps.Log(drives(2), unit="dBm"), with_outage(drives(1, 1))
    for pair, share in ((whole, broken), "service_lost_share"), ((broken, whole), "service_gained_share"):
        summary = maps.compare(*pair).summary()
        assert summary[share] == pytest.approx(0.3, abs=0.06)
        assert summary["shares"]["no clear change"] > 0.95
        assert "only one pass" in summary["notes"][0]


def test_a_shared_network_is_compared_and_a_fallback_is_a_hole_in_every_quantity():
    table = drives(2).assign(operator="a", technology="LTE", SINR=lambda own: own["value_db"] + 100)
    table.loc[table["x"].between(1000, 2000), ["technology", "SINR"]] = "UMTS", np.nan
    larger = pd.concat([table, drives(3, 1).assign(operator="b", technology="LTE")], ignore_index=True)
    db = maps.ChannelDatabase.build(maps.Log(table, unit="dBm"))
    assert db.query([[1500, 0]]).value_db[0] == db.query([[1500, 0]], quantity="sinr").value_db[0] == -np.inf
    assert maps.summarize(db, maps.Coverage.of(db), validation=False)["falls_back"]
    assert not maps.Coverage.of(maps.ChannelDatabase.build(with_outage(drives(2)))).falls_back
    assert maps.compare(maps.Log(larger, unit="dBm"), db).before.key.network.operator == "a"


def test_samples_that_fill_the_area_are_not_drawn_over_it(monkeypatch):
    monkeypatch.setattr("fastchan.maps.output.picture._MOST_DOTS", 50)
    x, y = np.mgrid[:20, :20].reshape(2, -1).astype(float)
    for table, is_drawn in (pd.DataFrame({"x": x, "y": y, "value_db": x - 90}), False), (drives(1, length_m=600), True):
        legend = maps.draw(maps.Coverage.of(maps.ChannelDatabase.build(maps.Log(table)))).axes[0].get_legend()
        assert ("measured" in {text.get_text() for text in legend.get_texts()}) == is_drawn
