import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray

from fastchan import _jobs as jobs
from fastchan import maps
from fastchan._backend import backend_for, map_arrays
from made_up_logs import SITES, hot_corner, joined, level, two_sites

PLACES = np.array([[100, 150], [480, 60], [5000, 0]])
FORMAT_1 = Path(__file__).parents[2] / "data/database_format_1.nc"


def build(log=None, **options):
    return maps.ChannelDatabase.build(log or two_sites(), **{"resolution": 10} | options)


def assert_same(a, b):
    assert (list(a.layers), a.recipe, a.crs, a.unit, a.skipped) == (list(b.layers), b.recipe, b.crs, b.unit, b.skipped)
    assert list(a.maps) == list(b.maps)
    for one, other in zip(a.layers.values(), b.layers.values(), strict=True):
        assert (one.grid, one.model) == (other.grid, other.model)
        for name in "value_db", "std_db", "count":
            np.testing.assert_array_equal(getattr(one, name), getattr(other, name))


def test_queries_give_the_best_server_among_those_asked_for():
    db = build()
    answer = db.query(PLACES)
    assert answer.cell_id.tolist() == [*SITES, None]
    np.testing.assert_allclose(
        answer.value_db, [level(PLACES[0], (0, 150)), level(PLACES[1], (600, 150)), np.nan], atol=1
    )
    assert np.isnan(answer.std_db).tolist() == [False, False, True]
    east = db.query(PLACES[0], cell_ids=["east"])
    assert (east.cell_id[0], east.value_db[0]) == ("LTE/a/east", pytest.approx(level(PLACES[0], (600, 150)), abs=1))
    assert db.query(PLACES, cell_ids=[]).cell_id.tolist() == [None] * 3


def test_the_lookup_kernel_follows_the_rule(device):
    db = build(serving_only())
    fitted, xy = next(iter(db.maps.values())), np.random.default_rng(0).uniform([-200, -200], [1200, 200], (3000, 2))

    def look_up(index, support_m):
        with backend_for(device=device) as backend:
            (value, std), best = backend.xp.empty((2, len(xy)), np.float32), backend.xp.full(len(xy) + 1, len(xy))
            given = jobs.BestServer(
                xy=xy, count=len(xy), map=index.struct, support_m=support_m, value=value, std=std, best=best
            )
            backend.run(map_arrays(backend.xp.asarray, given))
            return [backend.to_host(part) for part in (value, std, best[:-1])]

    value, std, server, _ = fitted.served.tiles.at(xy).T
    np.testing.assert_array_equal(look_up(fitted.served.index, None), [value, std, np.nan_to_num(server, nan=-1)])

    support_m = fitted.best_of(list(db.layers)).support_m
    found = np.array([layer._tiles.at(xy) for layer in db.layers.values()])
    gaps = np.where(np.isnan(found[..., 0]), np.inf, found[..., 2])
    competes = np.isfinite(gaps) & (gaps - support_m[:, None] <= 1.25 * gaps.min(axis=0))
    winner = np.where(competes.any(axis=0), np.where(competes, found[..., 0], -np.inf).argmax(axis=0), -1)
    assert set(winner) == {-1, 0, 1}
    expected = [*found[winner, np.arange(len(xy)), :2].T, winner]
    np.testing.assert_array_equal(look_up(fitted._all_layers.index, support_m), expected)


def serving_only():
    """A strong road, of which 200 m are served by a weak cell."""
    x = np.arange(0.0, 1000, 8)
    hole = abs(x - 500) < 100
    values = np.where(hole, -118, -75) + np.random.default_rng(0).normal(size=len(x))
    return maps.Log(pd.DataFrame({"x": x, "y": 0.0, "value_db": values, "cell_id": np.where(hole, "weak", "strong")}))


def test_a_layer_does_not_paper_over_ground_where_another_served():
    db, inside = build(serving_only(), resolution=4), np.column_stack([np.arange(416.0, 585, 8), np.zeros(22)])
    assert set(db.query(inside).cell_id) == set(db.query(inside, ["weak", "strong"]).cell_id) == {"weak"}
    assert db.query(inside[0], "strong").value_db[0] == pytest.approx(-75, abs=3)


def test_a_few_equal_readings_are_not_certain():
    db = build(maps.Log(pd.DataFrame({"x": 20.0 * np.arange(6), "y": 0.0, "value_db": -60.0})))
    assert db.query([50, 0]).std_db[0] > 1


def test_far_apart_transmitters_get_a_coarser_raster():
    log = two_sites()
    log.table.loc[log.table["cell_id"] == "LTE/a/east", ["x", "y"]] += 100_000
    coverage = maps.Coverage.of(build(log))
    with pytest.warns(UserWarning, match="so it has 20 m"):
        assert set(np.unique(coverage.best)) == {-1, 0, 1}


def test_a_log_counts_once_and_records_can_be_regridded():
    db = build()
    with pytest.warns(UserWarning, match="already holds"):
        db.update(two_sites())
    assert_same(db.regridded(20, two_sites(seed=1)), build(joined(two_sites(), two_sites(seed=1)), resolution=20))


def test_one_date_in_the_future_does_not_age_the_rest():
    new = two_sites(seed=1, day=28)
    new.table.loc[0, "time"] = pd.Timestamp(2046, 1, 1)
    assert sorted(build().update(new, half_life_days=9).records["weight"]) == [0.125] * 600 + [1] * 600


def test_networks_are_not_compared_and_small_transmitters_are_listed():
    other = (
        two_sites(50, offset_db=30).table.iloc[:53].assign(technology="NR", cell_id=["NR/a/1"] * 50 + ["NR/a/2"] * 3)
    )
    db = build(joined(two_sites(), maps.Log(other)))
    assert db.skipped == ["NR/a/2"]
    assert db.query(PLACES[0]).cell_id[0] == "LTE/a/west"
    assert db.query(PLACES[0], technology="5g").cell_id[0] == "NR/a/1"
    with pytest.raises(ValueError, match="do not compare"):
        db.query(PLACES, ["west", "NR/a/1"])
    with pytest.raises(ValueError, match="there are: LTE, operator a; NR"):
        db.query(PLACES, operator="b")


def test_a_phone_standing_still_does_not_outweigh_the_route():
    log = two_sites()
    jitter = np.random.default_rng(0).normal(0, 0.5, (2, 20_000))
    still = log.table.iloc[[0] * 20_000].assign(x=300 + jitter[0], y=150 + jitter[1], value_db=-130.0)
    plain, weighted = build(log), build(joined(log, maps.Log(still)))
    np.testing.assert_allclose(weighted.query(PLACES, "west").value_db, plain.query(PLACES, "west").value_db, atol=2)
    before, after = (db.layers["LTE/a/west"].model["trend"]["level_db"] for db in (plain, weighted))
    assert after == pytest.approx(before, abs=0.5)


@pytest.mark.parametrize("smooth", [False, True])
def test_the_middle_of_a_ring_is_unknown(smooth):
    angle = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    values = -90 + (8 * np.sin(angle) if smooth else np.random.default_rng(0).normal(0, 5, 200))
    db = maps.ChannelDatabase.build(
        maps.Log(pd.DataFrame({"x": 500 * np.cos(angle), "y": 500 * np.sin(angle), "value_db": values}))
    )
    assert db.query([[0, 0], [500, 0]]).cell_id.tolist() == [None, "all"]


@pytest.mark.parametrize("resolution", [10, None])
def test_an_update_equals_one_build_and_grows_the_extent(resolution):
    old, new = two_sites(), two_sites(seed=1, east=(-400, 200))
    db = build(old, resolution=resolution)
    assert db.query([-300, 150]).cell_id[0] is None
    db.update(new)
    assert db.query([-300, 150]).cell_id[0] == "LTE/a/west"
    assert_same(db, build(joined(new, old), resolution=db.resolution))


@pytest.mark.parametrize("ageing", [{"half_life_days": 3}, {"old_weight": 0.002}])
def test_ageing_lets_new_records_win_and_keeps_old_ground(ageing):
    new = two_sites(seed=1, east=(0, 250), day=28, offset_db=-10)
    renewed = np.random.default_rng(0).uniform(30, 220, (200, 2))
    versions = build(), build().update(new), build().update(new, **ageing)
    before, even, aged = (db.query(renewed, "west").value_db.mean() for db in versions)
    assert aged - before == pytest.approx(-10, abs=0.5)
    assert even - before == pytest.approx(-7, abs=1)  # the new records are 2.4 times as dense
    assert versions[2].query([550, 150], "west").value_db[0] == pytest.approx(level([550, 150], (0, 150)), abs=5)


def test_an_update_from_another_zone_is_reprojected(tmp_path):
    db = build(maps.read_log(hot_corner(tmp_path / "a.csv", 48, 11.97)), resolution=20)
    db.update(newer := maps.read_log(hot_corner(tmp_path / "b.csv", 48, 12.01)))
    assert (db.crs, newer.crs) == ("EPSG:32632", "EPSG:32633")
    assert db.query(lat=48.003, lon=12.02).value_db[0] == pytest.approx(-90, abs=1)


def test_a_refused_update_changes_nothing():
    db = build()
    undated = maps.Log(two_sites(seed=1).table.drop(columns="time"), unit="dBm")
    for log, options, message in [
        (maps.Log(two_sites().table, unit="dB"), {}, "cannot be mixed"),
        (maps.Log(two_sites().table, "EPSG:32633", "dBm"), {}, "local metres"),
        (undated, {"half_life_days": 1}, "needs times"),
        (two_sites(east=(9e10, 9.1e10)), {}, "finite|too far"),
    ]:
        with pytest.raises(ValueError, match=message):
            db.update(log, **options)
    assert len(db.records) == 600
    assert_same(db, build())


def test_a_saved_database_comes_back_whole_and_opens_in_xarray(tmp_path):
    undated = maps.Log(two_sites(seed=2).table.drop(columns="time").replace({"cell_id": {"LTE/a/east": "../=é"}}))
    db = build(joined(two_sites(), undated), positions={"LTE/a/west": (0, 150)})
    db.save(tmp_path / "db.nc")
    loaded = maps.ChannelDatabase.load(tmp_path / "db.nc")
    assert_same(loaded, db)
    pd.testing.assert_frame_equal(loaded.records, db.records)
    assert_same(loaded.update(two_sites(seed=3)), db.update(two_sites(seed=3)))
    with xarray.open_dataset(tmp_path / "db.nc") as file:
        assert file["layer_id"].values.tolist() == ["../=é", "LTE/a/east", "LTE/a/west"]
    assert (
        float(db.layers["LTE/a/west"].to_xarray()["value_db"].sel(x=100, y=150)) == db.query(PLACES, "west").value_db[0]
    )


def test_format_1_still_opens():
    db = maps.ChannelDatabase.load(FORMAT_1)
    assert (db.crs, db.unit, db.resolution, len(db.records)) == ("EPSG:32633", "dBm", 5, 35)
    assert db.records["value_db"].mean() == pytest.approx(-86.2)
    assert db.records["time"].min() == pd.Timestamp("2026-03-14 10:00")
    answer = db.query(lat=48.21, lon=16.37014)
    assert (answer.cell_id[0], answer.value_db[0]) == ("LTE/00101/5001-11", pytest.approx(-88, abs=1))
    log = maps.read_log(FORMAT_1.with_name("logs") / "gnettrack.txt")
    log.table["value_db"] += 1
    assert len(db.update(log).records) == 70


@pytest.mark.parametrize(
    ("sabotage", "status"),
    [
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))", 1),
        ("os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
    ],
)
def test_a_full_disk_or_a_kill_leaves_the_old_file(tmp_path, sabotage, status):
    (path := tmp_path / "db.nc").write_bytes(b"the old file")
    program = f"""
import os, resource, signal, sys
from fastchan import maps
db = maps.ChannelDatabase.load(sys.argv[1])
{sabotage}
db.save(sys.argv[2])
"""
    done = subprocess.run([sys.executable, "-c", program, FORMAT_1, path], capture_output=True, text=True)
    assert (done.returncode, "File too large" in done.stderr) == (status, status == 1)
    assert path.read_bytes() == b"the old file"


def test_bad_files_are_named(tmp_path):
    def load(content, edit=None):
        (path := tmp_path / "db.nc").write_bytes(content)
        if edit:
            with h5py.File(path, "a") as file:
                edit(file)
        maps.ChannelDatabase.load(path)

    whole = FORMAT_1.read_bytes()
    for arguments, message in [
        ((whole[: len(whole) // 2],), "truncated"),
        ((b"x,y\n",), "not a netCDF"),
        ((whole, lambda file: file.attrs.pop("format")), "not a fastchan"),
        ((whole, lambda file: file.attrs.modify("format_version", [4])), "newer fastchan"),
        ((whole, lambda file: file["record_x"].write_direct(np.zeros(35))), "checksum"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(*arguments)


def test_bad_queries():
    db = build()
    for options, message in [
        ({}, "either xy"),
        ({"lat": 1, "lon": 2}, "no CRS"),
        ({"xy": [[0, 0], [np.nan, 1]]}, "row 1"),
        ({"xy": PLACES, "cell_ids": ["north"]}, "not in the database"),
    ]:
        with pytest.raises(ValueError, match=message):
            db.query(**options)
