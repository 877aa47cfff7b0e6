"""Outputs never replace inputs, hold only what their map shows, and can be written by several accounts."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import pandas as pd
import pyogrio
import pytest

from fastchan import _files, maps
from fastchan.maps.survey.devices import device_name
from made_up_logs import drives

FAULTS = Path(__file__).parents[1] / "data/faults"


@pytest.mark.parametrize("output", ["logs/old/tuesday.geojson", "link.geojson"])
def test_no_log_that_a_folder_holds_is_replaced_but_an_earlier_map_is(command, output):
    Path("logs/old").mkdir(parents=True)
    shutil.copy(FAULTS / "points.geojson", log := Path("logs/old/tuesday.geojson"))
    Path("link.geojson").symlink_to(log)
    with pytest.raises(ValueError, match="it is an input"):
        command("map", "logs", "-o", output)
    for _ in range(2):
        command("map", "logs", "-o", "logs/map.geojson", "-o", "db.nc", "--no-validate")
    with pytest.raises(ValueError, match="it is an input"):
        command("query", "db.nc", "logs/old", "-o", output)
    assert log.read_bytes() == (FAULTS / "points.geojson").read_bytes()


def test_no_output_holds_a_dropped_fix_another_files_name_or_an_imei(command):
    names = [f"out.{suffix}" for suffix in ("html", "geojson", "gpkg", "kmz", "svg", "tif", "nc")]
    command("map", FAULTS / "formats/private", *(word for name in names for word in ("-o", name)), "--no-validate")
    with zipfile.ZipFile("out.kmz") as kmz:
        contents = [*map(kmz.read, kmz.namelist()), *(Path(name).read_bytes() for name in names)]
    for secret in b"48.65", b"Invoice", b"345678-0", b"0044001234":
        assert [secret in own for own in contents].count(True) == 0, secret
    assert set(maps.ChannelDatabase.load("out.nc").records["device"]) == {"TAC 00440012"}


@pytest.mark.parametrize(
    ("logged", "stored"),
    [
        *(
            (imei, "TAC 35209900")
            for imei in ("352099001761481", "35-209900-176148-1", "35209900/176148/1", "IMEI:3520990017614823")
        ),
        ("Pixel (35 209900 176148 1)", "Pixel (TAC 35209900)"),
        ("9774d56d682e549c", "…549c"),
        ("eui-70b3d57ed0051a2b", "eui-…1a2b"),
        ("R58M12ABC9X", "…BC9X"),
        *((name, name) for name in ("SM-G991B", "Pixel 8 Pro", "2201116SG", "TAC 35209900")),
    ],
)
def test_no_device_identifier_is_stored_whole(logged, stored):
    assert device_name(logged) == stored


@pytest.mark.skipif(os.getuid() != 0, reason="only root can act as two accounts")
@pytest.mark.parametrize("mode", [0o777, 0o1777])
def test_a_second_account_waits_its_turn_also_after_a_crash(mode):
    program = """
import os, sys
from fastchan._files import locked
os.setuid(int(sys.argv[2])); os.umask(0o077)
with locked(sys.argv[1]):
    print("held", flush=True)
    input()
"""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, mode)

        def start(account):
            words = [sys.executable, "-c", program, f"{folder}/db.nc", account]
            return subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

        with start("60001") as first:
            assert first.stdout.readline() == "held\n"
            Path(folder, ".db.nc.lock").chmod(0o644)  # as 0.2.0 leaves it
            with start("60002") as second:
                with pytest.raises(subprocess.TimeoutExpired):
                    second.communicate("\n", timeout=1)
                first.kill()
                assert (second.communicate()[0], second.returncode) == ("held\n", 0)


def test_a_lock_can_be_nested_and_leaves_no_file(tmp_path):
    with _files.locked(tmp_path / "db.nc"), _files.locked(tmp_path / "db.nc"):
        assert len(list(tmp_path.iterdir())) == 1
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("suffix", ["gpkg", "geojson"])
def test_times_in_gis_files_carry_their_zone(tmp_path, suffix):
    db = maps.ChannelDatabase.build(maps.Log(drives(1), "EPSG:32633", "dBm"))
    maps.write_vectors(maps.Coverage.of(db), path := tmp_path / f"map.{suffix}")
    assert b"2026-01-01T00:00:01" in (content := path.read_bytes())
    assert content.partition(b"2026-01-01T00:00:01")[2].removeprefix(b".000")[:1] == b"Z"
    times = pyogrio.read_arrow(path, layer="samples" if suffix == "gpkg" else None)[1]["time"].to_pandas()
    assert times.min() == pd.Timestamp("2026-01-01", tz="UTC")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_command_whose_writer_never_would(tmp_path, number):
    drives(1).to_csv(tmp_path / "log.csv", index=False)
    program = """
import signal, threading, pyogrio
from fastchan.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
def endless(table, target, **_):
    open(target, "w").close()
    threading.Event().wait()
pyogrio.write_arrow = endless
main()
"""
    with subprocess.Popen([sys.executable, "-c", program, "map", "log.csv", "-o", "a.gpkg"], cwd=tmp_path) as process:
        while process.poll() is None and not list(tmp_path.glob(".*.gpkg")):
            time.sleep(0.05)
        process.send_signal(number)
        try:
            assert process.wait(60) in (130, -signal.SIGTERM)
        finally:
            process.kill()
    assert [own.name for own in tmp_path.iterdir()] == ["log.csv"]
