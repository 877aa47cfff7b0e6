"""The served level: what a receiver on the network gets, on a pass that the database has not seen."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio

import map_references as ref
from fastchan import maps
from fastchan.maps.database.held_out import binned_mean
from made_up_logs import drives, road_level

DATA = Path(__file__).parents[2] / "data"
ROAD = np.column_stack([np.arange(100.0, 2900, 5), np.zeros(560)])


def fault(name):
    return maps.ChannelDatabase.build(maps.read_log(DATA / "faults" / name))


def build(table, **options):
    return maps.ChannelDatabase.build(maps.Log(table, unit="dBm"), **options)


def report(db, validation=False, **choice):
    return maps.summarize(db, maps.Coverage.of(db, **choice), validation)


@pytest.mark.parametrize(
    ("name", "lat", "lon", "level"),
    [
        ("sparse_cell_hides_hole.csv", 48, 11.0336, -118),
        ("weak_halo.csv", 48.0005, 11.0048, -72),
        ("serving_cell_varies.csv", 48, 11.002, -112),
        ("multi_gateway_no_id.csv", 48, 11.004, -92),
        ("networkmode_3g_beats_lte.csv", 48, 11.004, -114),
        ("ns_neighbours_blank.csv", 48, 11.004, -89),
        ("bad_gps_accuracy.csv", 48.0054, 11.0027, np.nan),
    ],
)
def test_the_level_is_what_was_served(name, lat, lon, level):
    assert fault(name).query(lat=lat, lon=lon).value_db[0] == pytest.approx(level, abs=1.5, nan_ok=True)


def test_the_spread_includes_the_choice_of_server():
    assert 3 < fault("serving_cell_varies.csv").query(lat=48, lon=11.002).std_db[0] < 5.5


def test_two_lanes_stay_within_the_logged_range():
    db = fault("two_lanes_overshoot.csv")
    for coverage in maps.Coverage.of(db), maps.Coverage.of(db, cell_ids="all"):
        assert -103 <= np.nanmin(coverage.value_db) < np.nanmax(coverage.value_db) <= -91
    assert db.query([24, -6]).value_db[0] == pytest.approx(-97.5, abs=2)


def test_briefly_seen_transmitters_make_a_map():
    db = fault("wigle_mostly_wifi.csv")
    assert (report(db)["network"], sum(report(db)["rows"].values())) == ("WiFi", 90)
    assert -79 < db.query(lat=48, lon=11.004).value_db[0] < -60
    assert db.query(lat=48, lon=11.004).cell_id[0] in db.skipped


def test_neighbours_feed_their_own_layers():
    assert fault("ns_neighbours_blank.csv").query(lat=48, lon=11.004, cell_ids="1300-22").value_db[0] < -95


def test_repeats_change_neither_level_nor_cells():
    db = fault("repeats.csv")
    assert (db.resolution, db.query([2, 2]).value_db[0]) == (5, pytest.approx(-80))


def test_standing_still_changes_neither_level_nor_cells():
    table, rng = drives(4), np.random.default_rng(1)
    stop = table.iloc[[150] * 5000].copy()
    stop[["x", "y", "value_db"]] += rng.normal(0, [1.5, 1.5, 1], (5000, 3))
    plain, stopped = (build(t.drop(columns="time")) for t in (table, pd.concat([table[:151], stop, table[151:]])))
    assert (stopped.resolution, report(stopped)["passes"]) == (plain.resolution, 4)
    np.testing.assert_allclose(stopped.query(ROAD).value_db, plain.query(ROAD).value_db, atol=1)


@pytest.mark.parametrize(("count", "most"), [(1, 1.0), (5, 0.985), (40, 1.0)])
def test_a_new_pass_is_predicted_better_than_by_bins_and_inside_its_intervals(count, most):
    given, new = drives(count), drives(12, seed=1)
    xy = new[["x", "y"]].to_numpy()
    value, std, cell_id = build(given).query(xy)
    bins = binned_mean(given[["x", "y"]].to_numpy(), given["value_db"].to_numpy(), xy)
    assert ref.rmse(value, new["value_db"]) < most * ref.rmse(bins, new["value_db"])
    assert np.mean(abs(value - new["value_db"]) < 1.645 * std) == pytest.approx(0.9, abs=0.05)
    assert np.mean(cell_id == new["cell_id"]) > 0.93


@pytest.mark.parametrize("pass_db", [1.5, 6])
def test_the_report_scores_the_delivered_map_on_whole_passes(pass_db):
    db, new = build(drives(6, 0, pass_db, 15_000)), drives(12, 1, pass_db, 15_000)
    held_out = report(db, validation=True)["held_out"]
    assert (held_out["split"], held_out["rows"] % 1500, held_out["answered_share"]) == ("passes", 0, 1)
    assert held_out["rmse_db"] == pytest.approx(ref.rmse(db.query(new[["x", "y"]]).value_db, new["value_db"]), rel=0.08)
    assert held_out["coverage_90"] == pytest.approx(0.9, abs=0.04)
    assert abs(held_out["bias_db"]) < 0.5 < held_out["rmse_db"] < held_out["bins_rmse_db"]
    assert report(build(drives(1)), validation=True)["held_out"]["split"] == "blocks"
    assert report(db, validation=True, cell_ids="2")["held_out"]["rows"] == (db.records["cell_id"] == "2").sum()


def test_every_back_end_gives_the_same_map(device):
    found, expected = (build(drives(3, length_m=800), device=own).query(ROAD[:100]) for own in (device, None))
    np.testing.assert_allclose(found[:2], expected[:2], atol=0.1)


def test_laps_without_a_break_are_passes():
    angle = np.arange(0, 6 * np.pi, 0.03)
    table = pd.DataFrame({"x": 400 * np.cos(angle), "y": 400 * np.sin(angle), "value_db": road_level(400 * angle)})
    assert report(build(table))["passes"] == 3


def test_rows_in_any_order_give_the_same_map_if_they_have_times():
    table = drives(3)
    ordered, shuffled = (build(rows).query(ROAD) for rows in (table, table.sample(frac=1, random_state=0)))
    np.testing.assert_allclose(shuffled[:2], ordered[:2], atol=0.01)


def test_an_update_with_a_drive_equals_one_build():
    table = drives(4)
    db = build(table[600:]).update(maps.Log(table[:600], unit="dBm"))
    whole = build(table, resolution=db.resolution)
    for cell_ids in None, "3":
        np.testing.assert_allclose(db.query(ROAD, cell_ids)[:2], whole.query(ROAD, cell_ids)[:2], atol=0.01)


def test_layers_join_the_served_level_where_they_help():
    """Two transmitters' fringes, scanned on one grid: only their own layers can follow those."""
    xy, values, targets, truth = ref.fringes()
    scans = [
        pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "value_db": values - 30 * i, "cell_id": str(i)}) for i in (0, 1)
    ]
    scans[1].loc[:9, "value_db"] += 60  # so that each serves somewhere
    db = build(pd.concat(scans))
    assert report(db)["served"]["layers_share"] > 0.8
    found, kriged = db.query(targets).value_db, maps.MMSE().fit(xy, values).predict(targets)
    assert np.median(abs(found - truth)) < 0.7 * np.median(abs(kriged - truth))


def test_no_service_is_a_hole_in_every_output(tmp_path):
    db, lons = fault("no_service_rows.txt"), np.linspace(11.005, 11.009, 299)  # a metre apart
    value, std, cell_id = db.query(lat=np.full(299, 48), lon=lons)
    hole = value == -np.inf
    assert (hole.sum(), lons[hole].mean()) == (pytest.approx(150, abs=10), pytest.approx(11.007, abs=1e-4))
    assert np.isnan(std[hole]).all()
    assert set(cell_id[hole]) == {None}
    assert report(db)["covered_share"] == pytest.approx(0.86, abs=0.03)
    maps.write_geotiff(maps.Coverage.of(db), tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as raster:
        assert set(raster.read(4)[raster.read(1) == np.float32(-1e30)]) == {0}
    figure = maps.draw(maps.Coverage.of(db))
    assert {"unknown", "no service"} <= {text.get_text() for text in figure.axes[0].get_legend().get_texts()}
    db.save(tmp_path / "db.nc")
    np.testing.assert_array_equal(
        maps.ChannelDatabase.load(tmp_path / "db.nc").query(lat=[48] * 299, lon=lons)[0], value
    )


@pytest.mark.parametrize(("without", "probability"), [(1, 0.8), (2, 0.6), (4, 0)])
def test_passes_vote_on_a_hole(without, probability):
    table = drives(5)
    table.loc[(table.index < 300 * without) & table["x"].between(1000, 1400), ["value_db", "cell_id"]] = -np.inf, ""
    db = build(table)
    coverage = maps.Coverage.of(db, threshold_db=-130)
    assert coverage.probability.ravel()[coverage.grid.locate(np.array([[1200, 0]]))] == pytest.approx([probability])
    assert (db.query([1200, 0]).value_db[0] == -np.inf) == (probability == 0)


@pytest.mark.parametrize(("fallback", "passes", "is_hole"), [("UMTS", 1, True), ("UMTS", 2, False), ("NR", 1, False)])
def test_falling_back_to_3g_is_a_hole_unless_another_pass_had_lte(fallback, passes, is_hole):
    table = drives(passes).assign(technology="LTE")
    table.loc[(table.index < 300) & table["x"].between(1000, 1400), ["technology", "cell_id"]] = fallback, "other"
    db = build(table)
    assert (db.query([1200, 0]).value_db[0] == -np.inf) == is_hole
    assert np.isfinite(db.query([1200, 0], technology=fallback).value_db[0])


def test_a_long_stop_on_a_bend_is_still_a_drive():
    table = drives(1).drop(columns="time").assign(y=lambda t: 150 * np.sin(t["x"] / 300))
    assert report(build(pd.concat([table[:151], table.iloc[[150] * 600], table[151:]])))["passes"] == 1


def heard(names, x):
    """Transmitters 40 m apart that are all heard along a line, each row at a place and time of its own."""
    which = np.arange(len(x)) % len(names)
    values = -45 - 30 * np.log10(1 + abs(x - 40 * which) / 10)
    times = pd.Timestamp(2026, 1, 1) + pd.to_timedelta(np.arange(len(x)), "s")
    return pd.DataFrame({"x": x, "y": 0.0, "value_db": values, "cell_id": np.array(names)[which], "time": times})


@pytest.mark.parametrize("name", ["02:00:00:00:00:0{}", "gateway-{}"])
def test_transmitters_that_take_turns_in_a_log_are_a_scan(name):
    value, _, cell_id = build(heard([name.format(i) for i in range(8)], np.arange(0, 300, 0.2))).query([120, 0])
    assert (value[0], cell_id[0]) == (pytest.approx(-46, abs=2), name.format(3))


def test_a_second_gateways_file_joins_the_scans_of_the_first():
    strong = drives(1).assign(cell_id="strong")
    weak = maps.Log(strong.assign(cell_id="weak", value_db=strong["value_db"] - 25), unit="dBm")
    np.testing.assert_allclose(build(strong).update(weak).query(ROAD)[0], build(strong).query(ROAD)[0], atol=0.1)


def test_a_transmitters_layer_has_the_networks_holes():
    db = fault("no_service_rows.txt")
    assert db.query(lat=48, lon=11.007, cell_ids="50-1").value_db[0] == -np.inf
    assert report(db, cell_ids="50-1")["no_service_share"] > 0.05


def test_a_floor_or_a_file_without_any_service_is_mapped(tmp_path):
    table = drives(1).rename(columns={"value_db": "level"}).assign(floor=0, operator="A")
    table.to_csv(tmp_path / "ground.csv")
    table.assign(floor=-1, level="No service", cell_id="", operator="").to_csv(tmp_path / "basement.csv")
    db = maps.ChannelDatabase.build(maps.read_log(tmp_path / "ground.csv"))
    db.update(maps.read_log(tmp_path / "basement.csv"))
    assert (db.query(ROAD, floor=-1).value_db == -np.inf).all()
    assert (report(db, True, floor=-1)["covered_share"], report(db)["no_service_share"]) == (0, 0)
    maps.write_picture(maps.Coverage.of(db, floor=-1), tmp_path / "map.png")


@pytest.mark.parametrize(("lower_db", "floors"), [(0, []), (20, ["20 m", "67 m"])])
def test_altitudes_are_floors_only_if_their_levels_differ_and_the_default_stays(lower_db, floors):
    second = drives(2, seed=1).assign(altitude_m=67.0, value_db=lambda t: t["value_db"] - lower_db)
    found = report(build(drives(1).assign(altitude_m=20.0)).update(maps.Log(second, unit="dBm")))
    assert (found["floors"], found["floor"]) == (floors, floors[0] if floors else None)


def test_a_sparse_new_drive_supersedes_a_dense_old_one():
    new = drives(1, seed=5)[::10].assign(value_db=-105.0, cell_id="new")
    found = build(drives(1)).update(maps.Log(new, unit="dBm"), half_life_days=30).query(ROAD)
    assert (set(found.cell_id), set(found.value_db)) == ({"new"}, {-105})


def test_each_floor_has_a_map(tmp_path):
    fault("floors.csv").save(tmp_path / "db.nc")
    db = maps.ChannelDatabase.load(tmp_path / "db.nc")
    for cell_ids in None, list(db.layers):
        levels = [db.query([8, 8], cell_ids, floor=floor).value_db[0] for floor in (None, 0, "2", 2.0)]
        assert levels == pytest.approx([-45, -45, -88, -88], abs=1.5)
    assert (report(db)["floor"], report(db, floor=2)["floor"], report(db)["floors"]) == ("0", "2", ["0", "2"])
    with pytest.raises(ValueError, match="there are: 0, 2"):
        db.query([8, 8], floor=1)


def test_separate_heights_are_floors_but_hills_and_noise_are_not():
    table, noise = drives(2), np.random.default_rng(0).normal(0, 1, 600)
    high = table.index >= 300
    db = build(table[~high].assign(height_m=30 + noise[:300]))
    db.update(maps.Log(table[high].assign(height_m=90 + noise[300:], value_db=-60.0), unit="dBm"))
    assert report(db)["floors"] == ["30 m", "90 m"]
    assert [db.query([1500, 0], floor=f).value_db[0] for f in (30, 90)] == pytest.approx([road_level(1500), -60], abs=8)
    for heights in 8 * noise, table["x"] / 20, 100.0 * (table["x"] > 1500):
        assert report(build(table.assign(height_m=heights)))["floors"] == []


def test_distant_drives_are_each_as_fine_as_alone(tmp_path):
    log = maps.read_log(DATA / "faults/two_cities.csv")
    db, alone = (maps.ChannelDatabase.build(maps.Log(rows, log.crs, "dBm")) for rows in (log.table, log.table[:60]))
    assert db.resolution == alone.resolution
    assert report(db)["samples_covered_share"] == pytest.approx(0.5, abs=0.05)
    assert report(db)["covered_share"] == pytest.approx(report(alone)["covered_share"], abs=0.03)
    xy, coverage = log.table[["x", "y"]].to_numpy(), maps.Coverage.of(db)
    db.save(tmp_path / "db.nc")
    for cell_ids in None, "all":
        found = maps.ChannelDatabase.load(tmp_path / "db.nc").query(xy, cell_ids).value_db
        assert np.median(abs(found - log.table["value_db"])) < 1.5
    maps.write_geotiff(coverage, tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as raster:
        np.testing.assert_array_equal([cell[0] for cell in raster.sample(xy)], db.query(xy).value_db)
    assert (
        len({axes.get_title() for axes in maps.draw(coverage).axes if "Served level, around" in axes.get_title()}) == 2
    )


def test_ageing_retires_a_cell():
    db = fault("retired_cell_old.csv").update(maps.read_log(DATA / "faults/retired_cell_new.csv"), half_life_days=30)
    value, _, cell_id = db.query(lat=48, lon=11.004)
    assert (value[0], cell_id[0], db.skipped) == (pytest.approx(-116, abs=1.5), "new", ["old"])


def test_an_update_keeps_the_default_network(tmp_path):
    db = build(drives(1).assign(technology="LTE"))
    db.update(maps.Log(drives(3, seed=1).assign(technology="NR", cell_id="n"), unit="dBm")).save(tmp_path / "db.nc")
    assert report(maps.ChannelDatabase.load(tmp_path / "db.nc").regridded(20))["network"] == "LTE"


@pytest.mark.parametrize(
    ("name", "place", "level"),
    [
        ("serving_cell_varies", {"lat": 48, "lon": 11.002}, -112),
        ("two_cities", {"lat": 48, "lon": 11.0006}, -118),
        ("repeats", {"xy": [2, 2]}, -80),
    ],
)
def test_format_1_keeps_its_records_and_gives_the_served_level(name, place, level, tmp_path):
    db = maps.ChannelDatabase.load(DATA / f"format_1/{name}.nc")
    log, columns = maps.read_log(DATA / f"faults/{name}.csv", crs=db.crs), ["x", "y", "value_db", "cell_id"]
    pd.testing.assert_frame_equal(
        *(own[columns].round(3).sort_values(columns, ignore_index=True) for own in (db.records, log.table))
    )
    db.save(tmp_path / "db.nc")
    for opened in db, maps.ChannelDatabase.load(tmp_path / "db.nc"):
        assert opened.query(**place).value_db[0] == pytest.approx(level, abs=2)
    json.dumps(report(db, validation=True), allow_nan=False)


def test_a_layers_arrays_have_the_holes_of_its_queries():
    db = fault("no_service_rows.txt")
    for name, layer in db.layers.items():
        np.testing.assert_array_equal(layer.value_db.ravel(), db.query(layer.grid.centers(), name).value_db)
    assert any((layer.value_db == -np.inf).any() for layer in db.layers.values())


def test_no_query_changes_a_later_answer():
    rng, choices = np.random.default_rng(0), [None, "1", ["1", "2"], ["0", "2", "3"], "4"]
    alone = [build(drives(3), resolution=10).query(ROAD, own) for own in choices]
    db = build(drives(3), resolution=10)
    for turn in rng.integers(len(choices), size=15):
        db.query(rng.uniform([0, -300], [3000, 300], (rng.choice([1, 50_000]), 2)), choices[rng.integers(len(choices))])
        np.testing.assert_array_equal(db.query(ROAD, choices[turn])[:2], alone[turn][:2])


def test_a_phone_without_cellular_service_makes_no_hole_in_wifi():
    cellular = drives(1).assign(technology="LTE")
    wifi = cellular.assign(technology="WiFi", cell_id="02:00:00:00:00:01").query("x < 1000 or x > 1150")
    cellular.loc[cellular["x"].between(900, 1400), ["value_db", "cell_id", "technology"]] = -np.inf, "", ""
    db = build(pd.concat([cellular, wifi]))
    assert [np.isfinite(db.query([1075, 0], technology=own).value_db[0]) for own in ("LTE", "WiFi")] == [False, True]


def test_a_long_drive_is_scored_on_blocks_that_its_map_reaches_into():
    assert report(build(drives(1, length_m=200_000)), validation=True)["held_out"]["answered_share"] > 0.6
