"""Print every speed case beside its peers, as a Markdown table.

    python bench/speed.py [--data FOLDER] [WORD ...]

Words select the cases whose names hold any of them. Each time is the best of several rounds.
"""

import argparse
import math
import os
import platform
import time
import timeit
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import cases_drops
import cases_features
import cases_maps
import cases_phy
import cases_simulator
from case import OURS, Case, MissingDataError
from fastchan import _backend

CASES = [*cases_maps.CASES, *cases_phy.CASES, *cases_simulator.CASES, *cases_drops.CASES, *cases_features.CASES]


def best_time(call: Callable[[], object], budget_s: float = 1.0) -> float:
    time.sleep(0.1)  # lets the last contender's OpenMP threads stop spinning
    first = timeit.timeit(call, number=1)
    return min(first, *timeit.repeat(call, number=1, repeat=max(2, min(2000, int(budget_s / first)))))


def readable(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    state = ", ".join(f"{name}: {value}" for name, value in _backend.describe().items())
    return f"{names[0].partition(': ')[2] if names else platform.machine()}; {state}"


def print_table(cases: list[Case], timer: Callable[[Callable[[], object]], float] = best_time) -> None:
    print("| Work | fastchan | Peers | Speed-up |\n|---|---|---|---|")
    for case in cases:
        try:
            times: dict[str, float] = {}
            for way, call in case.prepare().items():
                times[name] = min(times.get(name := way.partition("/")[0], math.inf), timer(call))
        except (MissingDataError, ImportError) as reason:
            print(f"| {case.name} | skipped: {reason} | | |")
            continue
        ours = times.pop(OURS)
        peers = "; ".join(f"{name} {readable(seconds)}" for name, seconds in times.items())
        ratios = "; ".join(f"{seconds / ours:.{1 if seconds < 20 * ours else 0}f}x" for seconds in times.values())
        print(f"| {case.name} | {readable(ours)} | {peers} | {ratios} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--data", default="data", help="the folder of measured surveys")
    options = parser.parse_args()
    os.environ["FASTCHAN_BENCH_DATA"] = options.data
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    packages = ("fastchan", "numpy", "scipy", "torch", "pykdtree", "gpboost", "sionna")
    print(
        hardware(),
        ", ".join(f"{name} {installed[name]}" for name in packages if name in installed),
        "",
        sep="\n",
    )
    print_table([case for case in CASES if not options.words or any(word in case.name for word in options.words)])


if __name__ == "__main__":
    main()
