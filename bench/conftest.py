import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))


def pytest_addoption(parser):
    parser.addoption("--data", default="data", help="the folder of measured surveys")


def pytest_configure(config):
    os.environ["FASTCHAN_BENCH_DATA"] = config.getoption("--data")
