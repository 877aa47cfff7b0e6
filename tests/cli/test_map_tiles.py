import subprocess
import sys
from pathlib import Path

import pytest

from made_up_fleets import fleet

PLACE = "--lat", 48.1236, "--lon", 14.7324


@pytest.fixture
def logs(command):
    Path("logs").mkdir()
    for van, rows in fleet(1).groupby("device"):
        rows[:600].to_csv(f"logs/{van}.csv", index=False)
    return "logs"


def test_tiles_answer_as_the_database_does(command, logs):
    printed = command("map", logs, "-o", "a.tiles", "--quantity", "sinr", "--resolution", 20)
    assert "Read 1,743 records, and 57 rows without service" in printed
    assert "Held-out error" in printed
    assert "Wrote a.tiles/LTE-00102-SINR.vrt" in printed
    command("map", logs, "-o", "a.nc", "--resolution", 20, "--no-validate")
    for words in PLACE, [*PLACE, "--operator", "00102", "--quantity", "sinr"], ["logs/van 0.csv", "--csv"]:
        assert command("query", "a.tiles", *words) == (expected := command("query", "a.nc", *words))
        assert "LTE/0010" in expected
    assert "LTE/00102/3" in command("query", "a.tiles")
    with pytest.raises(ValueError, match="--since needs a database"):
        command("query", "a.tiles", *PLACE, "--since", "2026-03-01")
    program = "import sys; from fastchan import maps; maps.TileFolder('a.tiles').query(lat=48.1236, lon=14.7324);"
    program += "print({'scipy', 'pandas', 'xarray', 'dask'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "a.html"], "written alone"),
        (["--sites", "sites.csv"], "--sites does not apply"),
        (["--operator", "00101"], "`query` chooses"),
        (["old.nc"], "not from a database"),
        (["--quantity", "cqi"], "no column holds the quantity 'cqi'"),
    ],
)
def test_what_tiles_cannot_do_is_refused(command, logs, words, message):
    with pytest.raises(ValueError, match=message):
        command("map", logs, "-o", "a.tiles", *words)
    assert [path.name for path in Path().iterdir()] == [logs]
