"""What only large databases do, with its thresholds lowered; and the work that is left until it is asked for."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fastchan
from fastchan import maps
from fastchan.maps.database import cell_size, held_out
from fastchan.maps.logs.files import delimited
from fastchan.maps.model import passes
from fastchan.maps.spatial.kdtree import sorted_rows
from fastchan.maps.spatial.squares import near, some_patches
from made_up_logs import drives, two_sites

ALONG = np.column_stack([np.arange(-100, 3900, 10.0), np.zeros(400)])


def build(table, **options):
    return maps.ChannelDatabase.build(maps.Log(table, unit="dBm"), 10, **options)


def fitted(db):
    return [name for name, layer in db.layers.items() if not layer._source.awaits_fit]


def test_a_layer_is_fitted_only_when_it_is_used(tmp_path):
    db = build(drives(3))
    maps.write_geotiff(coverage := maps.Coverage.of(db), tmp_path / "map.tif")
    assert maps.summarize(db, coverage)["transmitters"]["2"]["choice"] == {"passes": 1.0}
    copy = pickle.loads(pickle.dumps(db))
    assert fitted(db) == []
    alone = db.query(ALONG, "2").value_db
    assert fitted(db) == ["2"]
    db.save(tmp_path / "db.nc")
    assert fitted(db) == list(db.layers)
    maps.ChannelDatabase.load(tmp_path / "db.nc").save(tmp_path / "again.nc")
    for other in copy, maps.ChannelDatabase.load(tmp_path / "again.nc"):
        np.testing.assert_array_equal(other.query(ALONG, "2").value_db, alone)


def test_many_positions_get_the_answers_of_a_few():
    db, xy = build(drives(3)), np.random.default_rng(0).uniform([-300, -300], [3300, 300], (40_000, 2))
    few = [db.query(xy[:500], names) for names in (["1", "2", "4"], ["0", "1"])]
    for names, expected in zip((["1", "2", "4"], ["0", "1"]), few, strict=True):
        for part, own in zip(db.query(xy, names), expected, strict=True):
            np.testing.assert_array_equal(part[:500], own)
    assert next(iter(db.maps.values()))._all_layers.last_merged is not None


def test_threads_change_nothing():
    both = []
    for threads in 1, 3:
        fastchan.set_num_threads(threads)
        try:
            db = build(drives(3, length_m=30_000))
            both.append([next(iter(db.maps.values())).served.tiles.planes, db.query(ALONG, list(db.layers)).value_db])
        finally:
            fastchan.set_num_threads(None)
    for one, other in zip(*both, strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("stored", [False, True])
def test_a_small_drive_refits_only_the_ground_that_it_reaches(tmp_path, stored):
    old, new = drives(12), drives(1, seed=1, length_m=3600).query("x > 2400")
    new = new.assign(cell_id=new["cell_id"].replace("6", "00"), value_db=new["value_db"].mask(new["x"] > 3400, -np.inf))
    db, whole = build(old), build(pd.concat([old, new], ignore_index=True))
    if stored:
        db.save(tmp_path / "db.nc")
        db = maps.ChannelDatabase.load(tmp_path / "db.nc")
    before = db.query(ALONG)
    after, expected = db.update(maps.Log(new, unit="dBm")).query(ALONG), whole.query(ALONG)
    far = ALONG[:, 0] < 2000
    np.testing.assert_array_equal(after.value_db[far], before.value_db[far])
    np.testing.assert_array_equal(after.cell_id[far], before.cell_id[far])
    on_road = (ALONG[:, 0] > 0) & (ALONG[:, 0] < 3600)
    np.testing.assert_allclose(after.value_db[on_road], expected.value_db[on_road], atol=0.7)
    assert (after.cell_id[on_road] == expected.cell_id[on_road]).all()
    assert list(db.layers) == list(whole.layers)
    for name, rows in ("5", slice(265, 305)), ("00", slice(315, 345)):
        np.testing.assert_allclose(*(own.query(ALONG[rows], name).value_db for own in (db, whole)), atol=0.7)


def test_the_model_is_fitted_again_once_it_has_not_seen_a_twenty_fifth_of_the_rows():
    db, sizes = build(drives(6)), []
    for seed in 1, 2:
        db.update(maps.Log(drives(1, seed, length_m=500), unit="dBm"))
        sizes.append(next(iter(db.maps.values())).model.regions[0].fitted_rows)
    assert sizes == [1800, 1900]


def test_patches_calibrate_and_score_as_the_whole_survey_does(monkeypatch):
    table = drives(5, length_m=60_000)

    def figures():
        report = maps.summarize(db := build(table), maps.Coverage.of(db))["held_out"]
        return report["rows"], report["rmse_db"], np.nanmean(db.query(ALONG).std_db)

    rows, *whole = figures()
    monkeypatch.setattr(passes, "_TRIAL_SAMPLES", 6000)
    monkeypatch.setattr(held_out, "_BUDGET_ROWS", 10_000)
    monkeypatch.setattr(held_out, "_SCORED_ROWS", 10_000)
    fewer, *in_patches = figures()
    assert fewer < rows / 4
    np.testing.assert_allclose(in_patches, whole, rtol=0.08)


def test_squares_against_their_definitions():
    rng = np.random.default_rng(0)
    xy, others = rng.uniform(-500, 500, (4000, 2)), rng.uniform(-500, 500, (9, 2))
    gaps, found = np.linalg.norm(xy[:, None] - others, axis=2).min(axis=1), near(xy, others, 40)
    assert found[gaps <= 40].all()
    assert gaps[found].max() <= 120
    assert 1000 <= some_patches(xy, 1000, 20).sum() < 1200
    for top in 9, 2**40:
        columns = rng.integers(top, size=(3, 500))
        np.testing.assert_array_equal(sorted_rows(*columns), np.lexsort(columns[::-1]))


@pytest.mark.parametrize("ending", ["", "\n\n", "\nTotal,3\n", "\n1,2,-90,a,extra\n"])
def test_arrow_splits_a_file_as_pandas_does(monkeypatch, tmp_path, ending):
    text = two_sites().table[["x", "y", "value_db", "cell_id"]].to_csv(index=False).replace(",", ", ", 50)
    (path := tmp_path / "log.csv").write_text(text + ending)
    large = maps.read_log(path)
    monkeypatch.setattr(delimited, "_load_plain", lambda *given: delimited._load(*given[:3], given[-1]))
    small = maps.read_log(path)
    pd.testing.assert_frame_equal(large.table, small.table)
    assert large.dropped == small.dropped


def test_one_place_is_looked_up_without_the_records_or_pandas(tmp_path):
    (db := build(drives(2))).save(path := tmp_path / "db.nc")
    program = "import sys; from fastchan.cli import app; app(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    words = ["query", path, "--x", "700", "--y", "0", "--csv"]
    _, row, modules = subprocess.check_output([sys.executable, "-c", program, *words], text=True).splitlines()
    value, std, server = (part[0] for part in db.query([700, 0]))
    assert row.split(",")[2:] == [str(round(float(value), 2)), str(round(float(std), 2)), server]
    assert not {"pandas", "scipy", "xarray"} & set(modules.split())


@pytest.mark.parametrize("news", ["an earlier date", "a phone", "sites"])
def test_a_small_update_gives_what_a_build_would(news, tmp_path):
    old, new, options = drives(12, seed=2).assign(device="a"), drives(1, length_m=3600).query("x > 2400"), {}
    new = new.assign(device="b", value_db=new["value_db"] - 12) if news == "a phone" else new.assign(device="a")
    if news == "sites":  # new samples move a site's whole layer
        pd.DataFrame({"id": ["5", "6"], "x": 3000.5, "y": 300.5}).to_csv(tmp_path / "sites.csv", index=False)
        options = {"sites": tmp_path / "sites.csv"}
    db, whole = build(old, **options).update(maps.Log(new, unit="dBm")), build(pd.concat([old, new]), **options)
    for cell_ids in None, "5":
        found, expected = (own.query(ALONG[10:370], cell_ids).value_db for own in (db, whole))
        np.testing.assert_allclose(found, expected, atol=1 if news == "an earlier date" else 0.01)


def test_many_layers_coarsen_their_own_cells_and_not_the_served_maps(monkeypatch, tmp_path):
    table = drives(3)
    table["cell_id"] = (table["x"] // 380).astype(int).astype(str) + "-" + table["time"].dt.day.astype(str)
    table.loc[table["x"].between(1500, 1700), ["value_db", "cell_id"]] = -np.inf, ""
    monkeypatch.setattr(cell_size, "_TOTAL_DRIVEN_CELLS", 60_000)
    log = maps.Log(table, unit="dBm")
    maps.ChannelDatabase.build(log).save(tmp_path / "db.nc")
    fine, coarse = build(table), maps.ChannelDatabase.build(log, 20)
    for db in maps.ChannelDatabase.build(log), maps.ChannelDatabase.load(tmp_path / "db.nc"):
        assert (db.resolution, db.layers["3-1"].grid.resolution) == (10, 20)
        np.testing.assert_array_equal(db.query(ALONG).value_db, fine.query(ALONG).value_db)
        for ids in "3-1", ["3-1", "4-2"]:
            np.testing.assert_allclose(
                db.query(ALONG[:155], ids).value_db, coarse.query(ALONG[:155], ids).value_db, atol=3
            )
        layer, chosen = db.layers["3-1"], maps.Coverage.of(db, cell_ids="3-1")
        assert (layer.value_db == -np.inf).any()
        np.testing.assert_array_equal(layer.value_db.ravel(), db.query(layer.grid.centers(), "3-1").value_db)
        np.testing.assert_array_equal(chosen.value_db, layer.value_db)
        assert maps.summarize(db, chosen)["resolution_m"] == 20
    assert db.regridded(10).layers["3-1"].grid.resolution == 10
