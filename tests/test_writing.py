"""Writing that is cut short, and outputs that clash."""

import signal
import subprocess
import sys

import pytest

SAVE = """
import os, resource, signal, sys
from fastchan import phy
dataset = phy.Dataset(["AWGN"], num_slots=200, snr_db=[0], seed=1)
def batches():
    yield dataset.slots(0, 100)
    {midway}
    yield dataset.slots(100, 200)
dataset.save("set.h5", batches=batches())
"""


def save(folder, midway, before=""):
    (folder / "set.h5").write_text("old")
    program = before + SAVE.format(midway=midway)
    return subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_only_the_old_file(tmp_path, number):
    done = save(tmp_path, f"os.kill(os.getpid(), {number})")
    assert (done.returncode, done.stderr) == (-number, "")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_ignored_signal_stays_ignored(tmp_path):
    done = save(tmp_path, "os.kill(os.getpid(), 1)", "import signal; signal.signal(signal.SIGHUP, signal.SIG_IGN)")
    assert (done.returncode, (tmp_path / "set.h5").stat().st_size > 600_000) == (0, True)


@pytest.mark.parametrize("limit", [2000, 400_000])
@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_limit_on_file_size_is_named(tmp_path, limit, from_the_start):
    lower = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))"
    done = save(tmp_path, lower, f"import resource; {lower}" * from_the_start)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].endswith(f"cannot write {tmp_path / 'set.h5'}: File too large")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
