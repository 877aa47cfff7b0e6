"""Folders such as operator=26201, as Hive, Spark and pandas write them."""

import shutil

import numpy as np
import pandas as pd
import pytest

from fastchan import maps

ROWS = pd.DataFrame({"lat": 48.2 + np.arange(20) / 1e4, "lon": 16.37, "rsrp": -80.0 - np.arange(20)})


def written(path, rows=ROWS):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows.to_csv(path, index=False) if path.suffix == ".csv" else rows.to_parquet(path)
    return path


def test_columns_however_the_files_are_named(tmp_path):
    root = tmp_path / "logs"
    files = [written(root / "rat=LTE/operator=26201/a.csv"), written(root / "rat=NR/operator=26202/a.parquet")]
    written(root / "_temporary/0/a.parquet", ROWS.assign(lon=16.38))
    archive = shutil.make_archive(tmp_path / "logs", "zip", root)
    for given in root, archive, files, [path.parent for path in files]:
        table = maps.read_log(given).table
        assert table.groupby(["technology", "operator"]).size().to_dict() == {("LTE", "26201"): 20, ("NR", "26202"): 20}


def test_a_files_own_columns_win_and_settings_are_no_columns(tmp_path):
    times = pd.date_range("2026-03-01 23:59:50", periods=20, freq="s")
    rows = ROWS.assign(plmn="26201", time=times)
    log = maps.read_log(written(tmp_path / "band=3/logs/date=2026-04-04/power=20/x=3/operator=26202/a.csv", rows))
    pd.testing.assert_frame_equal(log.table, maps.read_log(written(tmp_path / "a.csv", rows)).table)


def test_a_date_for_times_of_day_and_a_name_for_the_transmitter(tmp_path):
    rows = ROWS.assign(time=[f"10:00:{second:02}" for second in range(20)])
    written(tmp_path / "date=2026-03-01/tower=A%2F1/operator=__HIVE_DEFAULT_PARTITION__/a.csv", rows)
    first = maps.read_log(tmp_path, cell_id="tower").table.iloc[0]
    assert first["time"] == pd.Timestamp("2026-03-01 10:00")
    assert "operator" not in first
    assert first["cell_id"].endswith("A/1")


def test_a_versioned_table_is_refused(tmp_path):
    written(tmp_path / "a.parquet")
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="hold deleted rows"):
        maps.read_log(tmp_path)
