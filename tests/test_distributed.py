"""On real worker processes, over the loopback interface."""

import os
import signal
import warnings
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster

import map_references as ref
from fastchan import distributed, maps, phy
from made_up_fleets import contents, fleet

WORKER_MB = 700


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=f"{WORKER_MB}MB", **options) as cluster,
        Client(cluster) as connected,
    ):
        yield connected


def survey():
    rng = np.random.default_rng(0)
    xy = np.vstack([rng.normal(30, 6, (3000, 2)), rng.normal(150, 15, (3000, 2)), rng.integers(0, 200, (3000, 2))])
    values = -90 + 8 * np.sin(xy[:, 0] / 15) * np.cos(xy[:, 1] / 25) + rng.normal(size=len(xy))
    table = pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "value_db": values, "cell_id": rng.choice(["a", "b"], len(xy))})
    table.loc[:2, "cell_id"] = "three records"
    return table.sample(frac=1, random_state=0).reset_index(drop=True)


def check_equal(results, table, model):
    assert set(results) == set(table["cell_id"])
    for name, (grid, value, std, _) in results.items():
        own = table[table["cell_id"] == name]
        assert grid == maps.Grid.around(own[["x", "y"]], 2)
        model.fit(own[["x", "y"]], own["value_db"])
        if std is None:
            np.testing.assert_array_equal(value.compute(), model.predict_grid(grid))
        else:
            np.testing.assert_allclose(dask.compute(value, std), model.predict_grid(grid, return_std=True), atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [maps.KNN(5), maps.MMSE(transmitter=(20, 20)), maps.MMSE(12, maps.Shadowing(stretch=3, angle_deg=40))],
    ids=["knn", "fitted", "stretched"],
)
def test_tiles_equal_one_process(client, model):
    table = survey()
    check_equal(distributed.build_maps(dd.from_pandas(table, 11), 2, model, tile_cells=30), table, model)


def test_auto_is_chosen_once_from_parquet(client, tmp_path):
    table = survey().drop(columns="cell_id")
    dd.from_pandas(table, 3).to_parquet(tmp_path / "records")
    result = distributed.build_maps(tmp_path / "records", 2, maps.Auto(), tile_cells=60)["all"]
    expected = result.model.fit(table[["x", "y"]], table["value_db"]).predict_grid(result.grid)
    assert ref.rmse(result.value_db.compute(), expected) < 1e-4


def test_a_killed_worker_changes_nothing(client, tmp_path):
    def die_once(part, partition_info=None):
        if partition_info["number"] == 5 and (tmp_path / "armed").exists():
            (tmp_path / "armed").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    table = survey()
    frame = dd.from_pandas(table, 8).map_partitions(die_once, meta=table)
    results = distributed.build_maps(frame, 2, maps.KNN(), tile_cells=40)
    (tmp_path / "armed").touch()
    check_equal(results, table, maps.KNN())
    assert not (tmp_path / "armed").exists()


def test_served_tiles_equal_one_process_though_a_worker_dies(client, tmp_path):
    def die_once(work, *arguments):
        result = work(*arguments)  # so that its files are written twice
        if work.func.__name__ == "decide_batch" and arguments[0].number == 1 and (tmp_path / "armed").exists():
            (tmp_path / "armed").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    def mapper(work, *columns):
        return distributed.mapper(client)(partial(die_once, work), *columns)

    fleet(1).to_parquet(tmp_path / "rows", partition_cols=["device"])
    (tmp_path / "armed").touch()
    for name, own in ("here", map), ("there", mapper):
        distributed.build_tiles(tmp_path / "rows", tmp_path / name, 20, task_rows=3000, validate=False, mapper=own)
    assert not (tmp_path / "armed").exists()
    assert contents(tmp_path / "here") == contents(tmp_path / "there")


def test_a_workers_warning_reaches_the_caller(client):
    with pytest.warns(UserWarning, match="rows were left out"):
        list(distributed.mapper(client)(warnings.warn, ["rows were left out"]))


def test_synthesis_matches_bit_for_bit(client, tmp_path):
    dataset = phy.Dataset(["ETU70-high", "UMi"], num_slots=2100, snr_db=[0, 9], impairments=phy.Impairments(), seed=1)
    y, label, snr_db = dask.compute(*distributed.synthesize(dataset))
    np.testing.assert_array_equal(y, dataset.slots())
    np.testing.assert_array_equal([label, snr_db], dataset.labels())
    np.testing.assert_array_equal(np.concatenate(list(distributed.batches(client, dataset))), y)


def test_a_data_set_five_times_a_workers_memory(client):
    dataset = phy.Dataset(["AWGN"], num_slots=5 * WORKER_MB * 10**6 // 3072 + 1, snr_db=[0], seed=1)
    y = distributed.synthesize(dataset)[0]
    assert y.nbytes > 5 * WORKER_MB * 10**6
    assert y.real.mean(dtype=float).compute() == pytest.approx(1, abs=5 / y.size**0.5)


def test_bad_input(client):
    table = survey()
    with pytest.raises(ValueError, match="columns x, y and value_db"):
        distributed.build_maps(dd.from_pandas(table[["x"]], 1), 2)
    with pytest.raises(ValueError, match="model must be"):
        distributed.build_maps(dd.from_pandas(table, 1), 2, maps.SpectralMMSE())
    table.loc[7, "value_db"] = np.nan
    with pytest.raises(ValueError, match="value_db is nan"):
        distributed.build_maps(dd.from_pandas(table, 2), 2)
