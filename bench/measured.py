"""MMSE and Auto beside GPBoost on the measured surveys: RMSE in dB, and how many test values the 90% intervals hold.

python bench/measured.py --data FOLDER
"""

import argparse
import itertools
import os

import numpy as np

import surveys
from case import MissingDataError
from fastchan import maps
from fastchan.maps.kriging.shadowing import Z90


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="data")
    os.environ["FASTCHAN_BENCH_DATA"] = parser.parse_args().data
    print("| Survey | Split | GPBoost | `MMSE` | Held | `Auto` | Held |\n|---|---|---|---|---|---|---|")
    for name, split in itertools.product(surveys.NAMES, surveys.SPLITS):
        try:
            xy, values, targets, truth = surveys.load(name, split)
        except MissingDataError as reason:
            print(f"| {name} | {split} | skipped: {reason} |")
            continue
        cells = [f"{np.sqrt(np.mean((surveys.gpboost_fit_predict(xy, values, targets) - truth) ** 2)):.3f}"]
        for model in maps.MMSE(), maps.Auto():
            mean, std = model.fit(xy, values).predict(targets, return_std=True)
            cells += [f"{np.sqrt(np.mean((mean - truth) ** 2)):.3f}", f"{np.mean(abs(mean - truth) <= Z90 * std):.0%}"]
        print(f"| {name} | {split} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
