"""fastchan's side of speed.py under pytest-benchmark, to compare commits: `pytest bench --data=FOLDER`."""

import pytest

from case import OURS, MissingDataError
from speed import CASES


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_speed(benchmark, case):
    try:
        call = case.prepare()[OURS]
    except (MissingDataError, ImportError) as reason:
        pytest.skip(str(reason))
    benchmark(call)
