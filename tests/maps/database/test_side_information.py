"""Sites, buildings and phones, on networks with a known answer."""

import json

import numpy as np
import pandas as pd
import pytest
import rasterio
from threadpoolctl import threadpool_info, threadpool_limits

import fastchan
from fastchan import maps
from fastchan.maps.sites.listing import match_sites, read_sites
from fastchan.maps.sites.terrain import read_surface
from fastchan.maps.spatial.inputs import Box
from fastchan.maps.spatial.projection import project
from fastchan.maps.spatial.surface import Raster, Surface
from made_up_logs import drives, road_level
from map_references import rmse

SITES = pd.DataFrame(
    {"id": list("ABCD"), "x": [200, 200, 200, 800], "y": [300, 300, 300, 700], "azimuth": [0, 0, 140, 220]}
)
PLACES = np.random.default_rng(9).uniform(0, 1000, (400, 2))


def level(name, xy):
    x, y, azimuth = SITES.set_index("id").loc[name]
    east, north = (xy - (x, y)).T
    off_axis = (np.degrees(np.arctan2(east, north)) - azimuth + 180) % 360 - 180
    shadows = 5 * np.sin(3 * np.arctan2(east, north) + x)
    return -20 - 33 * np.log10(np.hypot(east, north) + 5) - np.minimum(12 * (off_axis / 70) ** 2, 20) + shadows


def survey(counts):
    rng, parts = np.random.default_rng(0), []
    for name, count in zip("ABCD", counts, strict=True):
        xy = rng.uniform(0, 1000, (count, 2))
        parts.append(
            pd.DataFrame(
                {"x": xy[:, 0], "y": xy[:, 1], "value_db": level(name, xy) + rng.normal(0, 2, count), "cell_id": name}
            )
        )
    return maps.Log(pd.concat(parts, ignore_index=True), unit="dBm")


def written(table, path):
    table.to_csv(path, index=False)
    return path


def error(db, name):
    value = db.query(PLACES, name).value_db
    return rmse(value[np.isfinite(value)], level(name, PLACES)[np.isfinite(value)])


@pytest.fixture(scope="module")
def plain():
    return maps.ChannelDatabase.build(survey([150, 8, 25, 25]), 20)


def test_sites_help_where_samples_are_few_and_are_stored(plain, tmp_path):
    listed = pd.concat([SITES, SITES[:1].assign(id="Z")])
    plain.regridded(20, sites=written(listed, tmp_path / "sites.csv")).save(tmp_path / "db.nc")
    db = maps.ChannelDatabase.load(tmp_path / "db.nc")
    assert db.unmatched_sites == ["Z"]
    assert error(db, "B") < 0.4 * error(plain, "B")  # its mast's well-surveyed cell shows the way
    assert error(db, "C") < 0.75 * error(plain, "C")
    answer, noisy = db.query(PLACES, "C"), level("C", PLACES) + np.random.default_rng(1).normal(0, 2, len(PLACES))
    assert np.isfinite(answer.value_db).all()
    assert pd.Series(noisy).between(*answer.interval()).mean() == pytest.approx(0.9, abs=0.08)
    np.testing.assert_allclose(db.regridded(20).query(PLACES, "B").value_db, db.query(PLACES, "B").value_db, atol=0.01)


def test_threads_change_no_level_and_leave_blas_as_it_was(plain, tmp_path):
    sites, levels = written(SITES, tmp_path / "sites.csv"), []
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        for threads in 1, 3:
            fastchan.set_num_threads(threads)
            try:
                levels.append(plain.regridded(20, sites=sites).query(PLACES, "B").value_db)
            finally:
                fastchan.set_num_threads(None)
        assert threadpool_info() == before
    np.testing.assert_array_equal(*levels)


def test_wrong_sites_do_no_harm(plain, tmp_path):
    wrong = SITES.assign(x=[900, 900, 900, 100], y=[900, 900, 900, 100], azimuth=[180, 180, 320, 40])
    db = plain.regridded(20, sites=written(wrong, tmp_path / "sites.csv"))
    assert np.mean([error(db, name) / error(plain, name) for name in "ABCD"]) < 1.05


def test_cells_with_few_samples_share_a_covariance(plain):
    models = {name: layer.model for name, layer in plain.layers.items()}
    assert models["B"]["shadowing"] == models["C"]["shadowing"] != models["A"]["shadowing"]


def test_sites_carry_the_served_level_across_gaps(tmp_path):
    table = survey([60, 0, 0, 0]).table
    table = table.assign(cell_id=np.where(table["y"] > 500, "A", "C"))
    table["value_db"] = np.where(table["y"] > 500, *(level(name, table[["x", "y"]].to_numpy()) for name in "AC"))
    truth, log = np.where(PLACES[:, 1] > 500, level("A", PLACES), level("C", PLACES)), maps.Log(table, unit="dBm")
    without, sited = (
        maps.ChannelDatabase.build(log, 20, sites=own).query(PLACES).value_db
        for own in (None, written(SITES, tmp_path / "s.csv"))
    )
    assert np.nanmean((sited - truth) ** 2) < 0.9 * np.nanmean((without - truth) ** 2)


@pytest.mark.parametrize(
    ("header", "cells", "logged"),
    [
        ("cell_id", "5001-11", "LTE/00101/5001-11"),
        ("Cell ID", "5001_011", "LTE/00101/1280267"),
        ("ECI", '"1,280,267"', "LTE/00101/5001-11"),
        ("eNodeB,CellID", "5001,11", "LTE/00101/5001-11"),
        ("eNB ID,Sector", "5001,11", "LTE/00101/5001-11"),
        ("ECGI", "001-01-5001-11", "LTE/00101/5001-11"),
        ("ECI", "0x13890B", "LTE/00101/5001-11"),
        ("PCI,Name", "7,north A", "North a"),
        ("BSSID", "02-AB-00-00-00-01", "02:ab:00:00:00:01"),
    ],
)
def test_ids_match_as_users_type_them(tmp_path, header, cells, logged):
    (path := tmp_path / "sites.csv").write_text(f"{header},Latitude,Longitude,Azimuth (deg)\n{cells},48.0,11.0,120\n")
    x, y = project(48.0, 11.001, "EPSG:32632")[0]
    rows = pd.DataFrame({"x": x, "y": y, "cell_id": [logged, "LTE/00101/5001-1"]})
    listed = read_sites(path, "EPSG:32632", rows)
    assert match_sites(listed, rows) == {logged: 0}
    assert (listed[0][1].azimuth_deg, listed[0][1].x) == (120, pytest.approx(x - 74.6, abs=0.5))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,lat,lon\nA,11,48\n", "not swapped"),
        ("id,lat,lon,azimuth\nA,48,11,999\n", "'azimuth' holds 999"),
        ("id,azimuth\nA,1\n", "no pair of position"),
    ],
)
def test_a_list_that_cannot_serve_is_refused(tmp_path, text, message):
    (path := tmp_path / "sites.csv").write_text(text)
    rows = pd.DataFrame(project(48, 11, "EPSG:32632"), columns=["x", "y"]).assign(cell_id="A")
    with pytest.raises(ValueError, match=message):
        read_sites(path, "EPSG:32632", rows)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Height (ft),Bearing,Mech Tilt,Elec Tilt,Frequency (GHz)", "100,120,2,4,1.8"),
        ("height,azimuth,tilt,Frequency", '100 ft,120,6,"1,800"'),
        ("height_ft,azimuth,Downtilt,frequency_mhz", "100,120,6,1800"),
    ],
)
def test_a_sites_columns_keep_their_units(tmp_path, header, cells):
    (path := tmp_path / "sites.csv").write_text(f"id,x,y,{header}\nA,0.5,0.5,{cells}\nB,,5,{cells}\n")
    with pytest.warns(UserWarning, match="1 of the sites have no position"):
        [(_, site)] = read_sites(path, None, pd.DataFrame({"x": [1.0], "y": 1.0, "cell_id": "A"}))
    assert site[3:7] == pytest.approx((30.48, 120, 6, 1800))


def test_buildings_come_from_rasters_and_footprints_in_any_crs(tmp_path):
    ring = [[11, 48], [11.001, 48], [11.001, 48.001], [11, 48.001], [11, 48]]
    feature = {
        "type": "Feature",
        "properties": {"building:levels": "4"},
        "geometry": {"type": "Polygon", "coordinates": [ring]},
    }
    (tmp_path / "b.geojson").write_text(json.dumps(feature))
    heights = np.zeros((100, 100), np.float32)
    heights[40:50, 50:60] = 12
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-4, 0, 10.995, 0, -1e-4, 48.005)}
    for name, values in ("b.tif", heights), ("terrain.tif", heights + 500):
        with rasterio.open(tmp_path / name, "w", "GTiff", 100, 100, 1, dtype="float32", **place) as raster:
            raster.write(values, 1)
    xy = project([48.0005, 48.0015], [11.0005, 11.0005], "EPSG:32632")
    for name in "b.geojson", "b.tif":
        found = read_surface(None, tmp_path / name, "EPSG:32632", Box(*xy[0], *xy[1])).buildings
        assert found.heights_m.ravel()[found.grid.locate(xy)].tolist() == [12, 0]
        with pytest.raises(ValueError, match=r"does not cover|no polygon near"):
            read_surface(None, tmp_path / name, "EPSG:32632", Box(*xy[0] + 9000, *xy[1] + 9000))
    with pytest.raises(ValueError, match="looks like elevation"):
        read_surface(None, tmp_path / "terrain.tif", "EPSG:32632", Box(*xy[0], *xy[1]))


def test_buildings_are_used_and_stored(tmp_path):
    heights = np.kron(np.random.default_rng(0).random((25, 25)) < 0.12, np.full((8, 8), 25, np.float32))
    with rasterio.open(
        tmp_path / "b.tif", "w", "GTiff", 200, 200, 1, dtype="float32", transform=rasterio.Affine(5, 0, 0, 0, -5, 1000)
    ) as raster:
        raster.write(heights[::-1], 1)
    town = Surface(buildings=Raster(heights, maps.Grid(2.5, 2.5, 5, heights.shape)))
    table = survey([80, 0, 0, 0]).table
    table["value_db"] -= 0.6 * town.diffraction_db((200, 300, 25), table[["x", "y"]].to_numpy(), 2000)
    db = maps.ChannelDatabase.build(maps.Log(table, unit="dBm"), 10, sites=written(SITES, tmp_path / "s.csv"))
    db.regridded(10, buildings=tmp_path / "b.tif").save(tmp_path / "db.nc")
    truth = level("A", PLACES) - 0.6 * town.diffraction_db((200, 300, 25), PLACES, 2000)
    without, built = (
        np.nanmean((own.query(PLACES, "A").value_db - truth) ** 2)
        for own in (db, maps.ChannelDatabase.load(tmp_path / "db.nc").regridded(10))
    )
    assert built < 0.6 * without


def test_terrain_is_used_stored_and_kept_in_updates(tmp_path):
    heights = (40 * np.outer(np.sin(np.arange(100) / 3), np.cos(np.arange(100) / 4)) + 300).astype(np.float32)
    place = {"dtype": "float32", "transform": rasterio.Affine(20, 0, -500, 0, -20, 1500)}
    for name, values in ("t.tif", heights[::-1]), ("b.tif", 0 * heights):
        with rasterio.open(tmp_path / name, "w", "GTiff", 100, 100, 1, **place) as raster:
            raster.write(values, 1)
    hills = Surface(Raster(heights, maps.Grid(-490, -490, 20, heights.shape)))
    table, sites = survey([80, 0, 0, 0]).table, written(SITES, tmp_path / "s.csv")
    table["value_db"] -= 0.6 * hills.diffraction_db((200, 300, 25), table[["x", "y"]].to_numpy(), 2000)
    first, second = (maps.Log(own, unit="dBm") for own in (table[:50], table[50:]))
    flat = maps.ChannelDatabase.build(maps.Log(table, unit="dBm"), 20, sites=sites)
    maps.ChannelDatabase.build(first, 20, sites=sites, terrain=tmp_path / "t.tif").save(tmp_path / "db.nc")
    db = maps.ChannelDatabase.load(tmp_path / "db.nc").update(second)
    np.testing.assert_allclose(db.recipe.surface.ground_m(PLACES), hills.ground_m(PLACES), atol=1e-3)
    truth = level("A", PLACES) - 0.6 * hills.diffraction_db((200, 300, 25), PLACES, 2000)
    without, hilly = (np.nanmean((own.query(PLACES, "A").value_db - truth) ** 2) for own in (flat, db))
    assert hilly < 0.4 * without
    assert flat.lacks(tmp_path / "db.nc") == ["terrain"]
    assert list(db.regridded(50, buildings=tmp_path / "b.tif").recipe.heights) == ["terrain", "buildings"]
    with pytest.warns(UserWarning, match="30 of the records and sites lie beyond the database's terrain"):
        db.update(maps.Log(table[50:].assign(x=table["x"] + 1400), unit="dBm"))
    with pytest.raises(ValueError, match="need sites"):
        maps.ChannelDatabase.build(first, terrain=tmp_path / "t.tif")


def test_each_phone_has_its_offset_and_no_imei_is_stored(tmp_path):
    table, road = drives(5, pass_db=1, length_m=2000), np.column_stack([np.arange(50, 1950, 10.0), np.zeros(190)])
    low = table["time"].dt.day > 3
    table = table.assign(value_db=table["value_db"] - 8 * low, device=np.where(low, "350000011234567", "Pixel"))
    maps.ChannelDatabase.build(maps.Log(table, unit="dBm")).save(tmp_path / "db.nc")
    db = maps.ChannelDatabase.load(tmp_path / "db.nc")
    assert set(db.records["device"]) == {"Pixel", "TAC 35000001"}
    for phone, offset_db in (None, 0), ("pixel", 0), ("TAC 35000001", -8):
        answer = db.query(road, phone=phone)
        assert np.mean(answer.value_db - road_level(road[:, 0])) == pytest.approx(offset_db, abs=0.6)
        assert answer.std_db.mean() < 3
    with pytest.raises(ValueError, match="there are: Pixel, TAC"):
        db.query(road, phone="Nokia")
    more = drives(5, seed=1, pass_db=1, length_m=2000).assign(device="350000011234567")
    db.update(maps.Log(more.assign(value_db=more["value_db"] - 8), unit="dBm"))
    assert np.mean(db.query(road).value_db - road_level(road[:, 0])) == pytest.approx(0, abs=0.8)
