"""`build_tiles` in this process. `test_distributed` has it on workers."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import rasterio
from threadpoolctl import threadpool_info, threadpool_limits

from fastchan import distributed, maps
from fastchan.distributed.served import mosaic, spool
from fastchan.maps.database.rendering import planes_at
from fastchan.maps.model.model import NetworkModel
from fastchan.maps.model.phones import Phones
from fastchan.maps.model.region import regions_of
from fastchan.maps.survey.survey import Survey
from made_up_fleets import CORNER, HOLE, OPERATORS, SIDE_M, contents, fleet, level, streets

TASK_ROWS = 4000  # a third of the fleet's
ANYWHERE = CORNER + np.random.default_rng(1).uniform(-400, SIDE_M + 400, (20_000, 2))


def build(source, output, **options):
    return distributed.build_tiles(source, output, 20, **{"task_rows": TASK_ROWS, "validate": False} | options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("fleet"), fleet()
    rows.to_parquet(folder / "rows.parquet", row_group_size=1500)
    rows.assign(day=rows["time"].dt.day).to_parquet(folder / "parts", partition_cols=["day", "operator"])
    (folder / "parts/_SUCCESS").touch()
    return folder


@pytest.fixture(scope="module")
def database(folder):
    return maps.ChannelDatabase.build(maps.read_log(folder / "rows.parquet"), 20)


@pytest.fixture(scope="module")
def tiles(folder):
    """In several batches, blocks and files, and with an overview."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mosaic, "_OVERVIEW_CELLS", 100)
        return build(folder / "parts", folder / "fleet.tiles")


def test_rows_that_one_task_holds_give_the_databases_maps(folder, database, tmp_path):
    whole = distributed.build_tiles(folder / "parts", tmp_path / "a.tiles", 20, quantities=["sinr"], validate=False)
    for choice in {}, {"operator": OPERATORS[1]}, {"quantity": "sinr"}, {"phone": "van 1"}:
        for ours, theirs in zip(whole.query(ANYWHERE, **choice), database.query(ANYWHERE, **choice), strict=True):
            np.testing.assert_array_equal(ours, theirs)


def test_a_model_is_fitted_with_one_blas_thread_as_on_a_worker(folder, tmp_path, monkeypatch):
    """More threads round long sums otherwise, which takes a million rows to show."""
    threads, fit = set(), Phones.fit

    def watched(*given):
        threads.update(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return fit(*given)

    monkeypatch.setattr(Phones, "fit", watched)
    with threadpool_limits(2, "blas"):
        build(folder / "parts/day=1", tmp_path / "a.tiles")
    assert threads == {1}


def test_blocks_have_no_seams(tiles, database):
    """They are what one process renders from all rows under the same model."""
    key, own = next(iter(tiles.maps.items()))
    assert own.entry["blocks"] > 2
    model, recipe = NetworkModel.described(own.entry["model"]), replace(database.recipe, origin=own.recipe.origin)
    (region,) = regions_of(Survey(database.records).records_of(key), recipe, model.phones, None)
    value, std, *_ = planes_at(recipe, [region.with_model(model.regions[0]).served(own.servers)], ANYWHERE).T
    answer = tiles.query(ANYWHERE)
    np.testing.assert_allclose([answer.value_db, answer.std_db], [value, std], atol=0.01)


def test_a_model_from_a_sample_is_nearly_the_databases(tiles, database):
    entry = tiles.report["maps"][0]
    assert entry["fitted_rows"] <= TASK_ROWS < entry["rows"]
    for operator, offset_db in zip(OPERATORS, [0, -10], strict=True):
        ours, theirs = (own.query(CORNER + streets()[:-100], operator=operator) for own in (tiles, database))
        np.testing.assert_array_equal(np.isinf(ours.value_db), np.isinf(theirs.value_db))
        served = np.isfinite(theirs.value_db)
        errors = [
            np.sqrt(np.mean((own.value_db - level(streets()[:-100]) - offset_db)[served] ** 2))
            for own in (ours, theirs)
        ]
        assert errors[0] < errors[1] + 0.1 < 1  # dB; a reading is off by 2, and the sample holds half of the passes
        assert np.mean(ours.std_db[served] / theirs.std_db[served]) == pytest.approx(1, abs=0.1)
        assert np.mean(ours.cell_id == theirs.cell_id) > 0.99
    assert tiles.query(CORNER + HOLE).value_db == -np.inf


def test_no_task_holds_more_than_its_rows_and_their_files_do_not_matter(folder, tiles, tmp_path, monkeypatch):
    sizes, frame_of, write = [], spool.frame_of, spool.write
    monkeypatch.setattr(mosaic, "_OVERVIEW_CELLS", 100)
    monkeypatch.setattr(spool, "frame_of", lambda table: sizes.append(len(table)) or frame_of(table))
    monkeypatch.setattr(spool, "write", lambda path, rows, keys: sizes.append(len(rows)) or write(path, rows, keys))
    sliced = build(folder / "rows.parquet", tmp_path / "a.tiles")
    assert TASK_ROWS / 2 < max(sizes) <= 1.1 * TASK_ROWS
    assert sliced.report["maps"] == tiles.report["maps"]
    assert contents(sliced.path) | {"index.json": ""} == contents(tiles.path) | {"index.json": ""}


def test_gdal_reads_from_the_mosaic_what_a_query_does(tiles, tmp_path):
    moved = shutil.copytree(tiles.path, tmp_path / "moved.tiles")
    assert len(list((moved / "LTE-00101-RSRP").glob("x*.tif"))) > 2
    assert "no service" in (moved / "LTE-00101-RSRP.qml").read_text()
    with rasterio.open(moved / "LTE-00101-RSRP.vrt") as raster:
        assert raster.crs == tiles.crs
        assert json.loads(raster.tags()["cell_ids"]) == tiles.choose()[1]
        full, (step,) = raster.read(), raster.overviews(1)
        rows, columns = rasterio.transform.rowcol(raster.transform, *ANYWHERE.T)
        coarse = raster.read(1, out_shape=(raster.height // step, raster.width // step))
        inside = (np.minimum(rows, columns) >= 0) & (rows < raster.height) & (columns < raster.width)
    answer = tiles.query(ANYWHERE)
    assert np.isnan(answer.value_db[~inside]).all()
    expected = np.array([answer.value_db.clip(-1e30), answer.std_db])[:, inside]
    np.testing.assert_array_equal(full[:2, rows[inside], columns[inside]], expected.astype(np.float32))
    np.testing.assert_array_equal(coarse, full[0, (step - 1) // 2 :: step, step // 2 :: step])


def test_thinning_moves_no_level(tmp_path):
    """Most readings are at one kiosk, and a survey orders those by their level."""
    rng = np.random.default_rng(0)
    x, y = np.vstack([rng.integers(4, 6, (3000, 2)), rng.uniform(-300, 300, (800, 2))]).T
    rows = pd.DataFrame(
        {"x_m": x, "y_m": y, "rsrp": rng.normal(-80, 5, len(x)) + 9 * np.sin(y / 40 - 0.1), "cell_id": x > 99}
    )
    rows.astype(float).to_parquet(tmp_path / "rows.parquet")
    found = build(tmp_path / "rows.parquet", tmp_path / "a.tiles", task_rows=1000, scans=False)
    assert found.report["maps"][0]["thinned_blocks"]
    assert found.query([4, 4]).value_db == pytest.approx(-80, abs=2)


def test_thinning_moves_no_vote(tmp_path):
    """Of 200 vans on one street, a fifth have no service."""
    van, step = np.divmod(np.arange(200 * 40), 40)
    rows = pd.DataFrame({"x_m": 10.0 * step, "y_m": van / 100, "time": 1.8e9 + 100 * van + step, "device": van})
    rsrp = np.where(lost := van % 5 == 0, np.nan, np.random.default_rng(0).normal(-80, 3, len(rows)))
    rows.assign(rsrp=rsrp, technology=np.where(lost, "no service", "LTE")).to_parquet(tmp_path / "rows.parquet")
    found = build(tmp_path / "rows.parquet", tmp_path / "a.tiles", task_rows=2000)
    assert found.report["maps"][0]["thinned_blocks"]
    with rasterio.open(found.path / "LTE-RSRP.vrt") as raster:
        shares = list(
            raster.sample([(x, 0) for x in range(0, 400, 20)], raster.descriptions.index("service_share") + 1)
        )
    assert np.mean(shares) == pytest.approx(0.8, abs=0.15)


def test_the_map_stands_for_the_phone_with_most_rows_and_not_for_that_of_the_sample(tmp_path):
    rows = fleet(1).query("device != 'van 2'")
    stop = rows[rows["device"] == "van 1"].iloc[[-1] * 1000]
    stop = stop.assign(
        time=stop["time"] + pd.to_timedelta(range(1, 1001), "s"), rsrp=stop["rsrp"] + np.arange(1000) % 7
    )
    pd.concat([rows, stop]).to_parquet(tmp_path / "rows.parquet")
    found = build(tmp_path / "rows.parquet", tmp_path / "a.tiles", task_rows=3500)
    assert found.report["maps"][0]["model"]["phones"]["reference"] == "van 1"


def test_a_filter_need_not_match_in_every_batch(folder, tmp_path):
    later = build(folder / "parts", tmp_path / "a.tiles", filters={"since": "2026-03-02"})
    assert later.report["kept"] + later.report["no_service"] == later.report["dropped"]["filtered out"] == len(fleet(1))
    with pytest.raises(ValueError, match=r"no record is in that time range$"):
        build(folder / "parts", tmp_path / "a.tiles", filters={"since": "2027-01-01"})


def test_partitions_that_are_named_one_by_one_keep_their_columns(folder, tmp_path):
    (empty := tmp_path / "more/empty.parquet").parent.mkdir()
    empty.touch()
    output = tmp_path / "operator=99999"
    output.mkdir()
    found = build([*(folder / "parts/day=1").iterdir(), empty.parent], output / "a.tiles")
    assert {key.network.operator for key in found.maps} == set(OPERATORS)


def test_a_rebuild_keeps_what_a_user_saved_in_qgis(folder, tiles, tmp_path):
    output = shutil.copytree(tiles.path, tmp_path / "a.tiles")
    (style := output / "LTE-00101-RSRP.qml").write_text("<qgis>mine</qgis>")
    build(folder / "parts/day=1", output)
    assert style.read_text() == "<qgis>mine</qgis>"
    style.with_suffix(".qgz").touch()
    with pytest.raises(ValueError, match=r"\.qgz in it would be lost"):
        build(folder / "parts", output)
    with pytest.raises(ValueError, match="tiles hold no records"):
        maps.read_log(output)


def test_a_failure_leaves_the_old_tiles_and_nothing_else(folder, tiles, tmp_path):
    output, parts = (
        shutil.copytree(tiles.path, tmp_path / "a.tiles"),
        shutil.copytree(folder / "parts", tmp_path / "parts"),
    )
    (cut := max(parts.rglob("*.parquet"))).write_bytes(cut.read_bytes()[:-50])
    with pytest.raises(ValueError, match=f"{cut.name} is truncated"):
        build(parts, output)
    (output / "notes.txt").touch()
    with pytest.raises(ValueError, match=r"notes\.txt in it would be lost"):
        build(folder / "parts", output)
    assert contents(output) == contents(tiles.path) | {"notes.txt": b""}
    assert {path.name for path in tmp_path.iterdir()} == {"a.tiles", "parts"}


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda rows: rows.rename(columns={"rsrp": "rssi"}), r"holds RSRP but .*b\.csv RSSI"),
        (lambda rows: rows.rename(columns={"lat": "x_m", "lon": "y_m"}), "x and y without --crs"),
        (lambda rows: rows.assign(fcnt=range(len(rows)), technology="LoRa"), "lost packets"),
    ],
)
def test_files_that_do_not_go_together(tmp_path, other, message):
    (rows := fleet(1)[:500]).to_csv(tmp_path / "a.csv", index=False)
    other(rows).to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(ValueError, match=message):
        build([tmp_path / "a.csv", tmp_path / "b.csv"], tmp_path / "a.tiles")


def test_damaged_and_newer_tiles(tiles, tmp_path):
    copy = shutil.copytree(tiles.path, tmp_path / "a.tiles")
    for path in copy.rglob("x*.tif"):
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"\.tif is truncated"):
        maps.TileFolder(copy).query(ANYWHERE)
    (copy / "index.json").write_text(json.dumps(tiles.report | {"format_version": 2}))
    with pytest.raises(ValueError, match="from a newer fastchan"):
        maps.TileFolder(copy)
    with pytest.raises(ValueError, match="no folder of tiles"):
        maps.TileFolder(tmp_path)
