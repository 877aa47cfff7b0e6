import sys

import pytest

from fastchan import cli


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `fastchan` in a scratch folder, and returns what it printed; an error is raised as ValueError."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FASTCHAN_TRACEBACK", raising=False)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["fastchan", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        printed = capsys.readouterr()
        if stop.value.code:
            raise ValueError(f"{stop.value.code} {printed.err}")
        return printed.out

    return run
