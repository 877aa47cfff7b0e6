"""Databases of format 2 open whole. The files and their answers were written by the release that had that format."""

import json
from pathlib import Path

import numpy as np
import pytest

from fastchan import maps
from made_up_logs import drives

FORMAT_2 = Path(__file__).parents[2] / "data/format_2"
EXPECTED = json.loads((FORMAT_2 / "expected.json").read_text())
PLACES = [[50, 0], [245, 0], [400, 20], [9000, 0]]


@pytest.mark.parametrize("name", EXPECTED)
def test_format_2_gives_its_answers_before_and_after_saving_and_can_be_updated(name, tmp_path):
    opened, expected = maps.ChannelDatabase.load(FORMAT_2 / f"{name}.nc"), EXPECTED[name]
    opened.save(tmp_path / "db.nc")
    for db in opened, maps.ChannelDatabase.load(tmp_path / "db.nc"):
        assert (len(db.records), db.records["weight"].sum()) == (expected["records"], expected["weight"])
        for answer in expected["answers"]:
            found = db.query(PLACES, answer["cell_ids"], floor=answer["floor"])
            np.testing.assert_array_equal(found[:2], np.array([answer["value_db"], answer["std_db"]], np.float32))
        json.dumps(maps.summarize(db, maps.Coverage.of(db)), allow_nan=False)
        labels = db.records[["technology", "operator", "altitude_m"]].iloc[0]
        db.update(maps.Log(drives(1, seed=7, length_m=900).assign(**labels), unit="dBm"))
        assert len(db.records) == expected["records"] + 90
        assert any(np.isfinite(own.served.query([880, 0]).value_db[0]) for own in db.maps.values())
