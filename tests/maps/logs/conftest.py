import pytest

from fastchan import maps


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "log.csv").write_text(text)
        return maps.read_log(tmp_path / "log.csv", **options)

    return read
