"""Files of one layout are read together, and come out as they would one by one."""

import numpy as np
import pandas as pd
import pytest

from fastchan import maps
from fastchan.maps.logs import batches, read
from fastchan.maps.logs.files import delimited


def part(number: int, rows: int = 30) -> pd.DataFrame:
    steps, rng = number * rows + np.arange(rows), np.random.default_rng(number)
    return pd.DataFrame(
        {
            "time": pd.Timestamp("2026-03-14 10:00") + pd.to_timedelta(steps, "s"),
            "lat": (48.10001 + 1e-4 * steps).round(5),
            "lon": 11.50001,
            "rsrp": rng.integers(-110, -70, rows),
            "eci": 1000 + number,
            "accuracy": 5,
            "device": "Pixel",
        }
    )


def write(folder, parts):
    for number, own in enumerate(parts):
        own.to_csv(folder / f"{number:02}.csv", index=False)
    return folder


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(1) or function(*given))
    return calls


def test_rotated_files_are_parsed_once(monkeypatch, tmp_path):
    headers, tables = counted(monkeypatch, delimited, "_find_layout"), counted(monkeypatch, read, "clean")
    log = maps.read_log(sorted(write(tmp_path, map(part, range(12))).iterdir()))
    assert len(headers) == len(tables) == 1
    assert log.table["drive"].tolist() == np.repeat(range(12), 30).tolist()
    assert len(log.files) == 12


ODD_FILES = {
    "a poorer receiver": lambda own: own.assign(accuracy=[70] * 29 + [145]),
    "a device for each row": lambda own: own.assign(device=[f"tag{row}" for row in range(30)]),
    "no levels": lambda own: own.assign(rsrp=np.nan),
    "Unix times": lambda own: own.assign(time=own["time"].astype("datetime64[ms]").astype(int)),
    "months first": lambda own: own.assign(time=own["time"].dt.strftime("%m/%d/%Y %H:%M:%S")),
    "no ids": lambda own: own.assign(eci=""),
}


@pytest.mark.parametrize("others", ["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M:%S", "%s"])
@pytest.mark.parametrize("odd", ODD_FILES)
def test_an_odd_file_among_others_reads_as_it_does_alone(monkeypatch, tmp_path, odd, others):
    parts = [(own := part(number)).assign(time=own["time"].dt.strftime(others)) for number in range(4)]
    parts[2] = ODD_FILES[odd](part(2))
    together = maps.read_log(write(tmp_path, parts))
    monkeypatch.setattr(batches, "_layout", lambda drive: drive.number)
    apart = maps.read_log(tmp_path)
    pd.testing.assert_frame_equal(together.rows, apart.rows)
    assert (together.dropped, together.notes) == (apart.dropped, apart.notes)


@pytest.mark.parametrize("bad", [1, 3])
def test_a_file_that_would_be_refused_alone_is_named(tmp_path, bad):
    parts = list(map(part, range(5)))
    parts[bad]["lat"] += 100
    with pytest.raises(ValueError, match=rf"0{bad}\.csv: columns 'lat' and 'lon' hold"):
        maps.read_log(write(tmp_path, parts))
