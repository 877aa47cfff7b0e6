"""The cases of speed.py under pytest-benchmark, a group each: `pytest bench --data=FOLDER`."""

import pytest

from case import OURS, MissingDataError
from speed import CASES


@pytest.mark.parametrize(
    ("case", "contender"),
    [pytest.param(case, name, id=f"{case.name}: {name}") for case in CASES for name in (OURS, *case.goals)],
)
def test_speed(benchmark, case, contender):
    try:
        call = case.prepare()[contender]
    except (MissingDataError, ImportError) as reason:
        pytest.skip(str(reason))
    benchmark.group = case.name
    benchmark(call)
