"""Map estimators on ray-traced scenes: RMSE on the unsampled cells, and the time to fit and predict.

python bench/maps/learned.py methods [--picture docs/images/maps.png]
python bench/maps/learned.py sparse
python bench/maps/learned.py structures [--seed N]
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from fastchan import maps
from fastchan.cli.demo import SCENE

SCORED, DEVELOPMENT = ("munich", "florence"), ("etoile", "munich_south", "florence_west")
SCENES = {name: Path(__file__).parent / f"scenes/{name}.npz" for name in SCORED + DEVELOPMENT} | {"munich": SCENE}
BASELINE = "KNN, k=3, by distance"
STRUCTURES = ["9-1-5 (64-32-1)", *(f"9-3-5 ({n}-32-1)" for n in (32, 64, 128, 256)), "9-5-5 (64-32-1)"]
STRUCTURES += ["9-3-3-5 (64-32-16-1)", "9-3-3-3-5 (64-32-16-16-1)"]
STRUCTURE_STEPS = 2500
Filler = Callable[[np.ndarray], np.ndarray]


def estimator(model) -> Filler:
    def fill(measured: np.ndarray) -> np.ndarray:
        grid, known = maps.Grid(0, 0, 0.5, measured.shape), ~np.isnan(measured)
        return model.fit(grid.centers(known), measured[known]).predict_grid(grid)

    return fill


def windowed(window: int) -> Filler:
    def fill(measured: np.ndarray) -> np.ndarray:
        estimator(model := maps.MMSE())(measured)
        return maps.mmse_fill(measured, model.shadowing_, 0.5, window)[0]

    return fill


class Result(NamedTuple):
    errors_db: list[float]  # for each scene
    seconds: float
    first_map: np.ndarray


def structures(steps: int = STRUCTURE_STEPS, seed: int = 0) -> dict[str, Filler]:
    return {layers: estimator(maps.TwoStep(layers=layers, steps=steps, seed=seed)) for layers in STRUCTURES}


def all_methods() -> dict[str, Filler]:
    models = {"MMSE": maps.MMSE(), "CoordinateMLP": maps.CoordinateMLP(), "TwoStep": maps.TwoStep()}
    models |= {"SpectralMMSE": maps.SpectralMMSE(), "Auto": maps.Auto(), "Auto(refine=True)": maps.Auto(refine=True)}
    methods = {"KNN, k=3, uniform": lambda measured: maps.knn_fill(measured, 3, "uniform")}
    methods |= {f"`mmse_fill`, window {window}": windowed(window) for window in (2, 4)}
    return methods | {f"`{name}`": estimator(model) for name, model in models.items()}


def compare(methods: dict[str, Filler], names: list[str], field: str, mask: str) -> dict[str, Result]:
    """Also prints a table."""
    print(f"| Method | {' | '.join(names)} | Over KNN | Seconds |\n|{'---|' * (len(names) + 3)}")
    results, baseline = {}, None
    for label, fill in ({BASELINE: maps.knn_fill} | methods).items():
        errors, seconds, pictures = [], [], []
        for name in names:
            with np.load(SCENES[name]) as scene:
                truth, sampled = scene[field].astype(float), scene[mask]
            start = time.perf_counter()
            filled = fill(np.where(sampled, truth, np.nan))
            seconds.append(time.perf_counter() - start)
            errors.append(np.sqrt(np.nanmean((filled - truth)[~sampled] ** 2)))
            pictures.append(np.where(np.isnan(truth), np.nan, filled))
        results[label] = Result(errors, np.mean(seconds), pictures[0])
        baseline = errors if baseline is None else baseline
        ratios = dict(zip(names, np.divide(errors, baseline), strict=True))
        ratio = np.mean([ratios[name] for name in names if name in SCORED] or list(ratios.values()))
        cells = " | ".join(f"{error:.2f}" for error in errors)
        print(f"| {label} | {cells} | {ratio:.3f} | {np.mean(seconds):.2g} |", flush=True)
    return results


def draw(results: dict[str, Result], path: str | Path) -> None:
    """Munich, which must have been the first scene."""
    with np.load(SCENE) as scene:
        pictures = {"Ray-traced truth": scene["gain_db"]} | {label: own.first_map for label, own in results.items()}
    figure = Figure(figsize=(11, 4.9), layout="compressed")
    shown = ["Ray-traced truth", BASELINE, "`CoordinateMLP`", "`MMSE`", "`TwoStep`", "`Auto(refine=True)`"]
    for axes, label in zip(figure.subplots(2, 3, sharex=True, sharey=True).flat, shown, strict=True):
        image = axes.imshow(
            pictures[label][30:120, 20:160], origin="lower", extent=(10, 80, 15, 60), vmin=-92, vmax=-66
        )
        axes.set(title=label.strip("`"), xlabel="east, m", ylabel="north, m")
        axes.label_outer()
    figure.colorbar(image, ax=figure.axes, label="gain, dB")
    figure.savefig(path, dpi=100, bbox_inches="tight")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["methods", "sparse", "structures"])
    parser.add_argument("--scenes", nargs="+", default=list(SCENES), choices=SCENES)
    parser.add_argument("--picture")
    parser.add_argument("--seed", type=int, default=0, help="of the structures' training")
    options = parser.parse_args()
    if options.table == "structures":
        compare(structures(seed=options.seed), ["munich"], "gain_db", "half")
    elif options.table == "sparse":
        kept = ("`MMSE`", "`Auto`", "`Auto(refine=True)`")
        compare({name: all_methods()[name] for name in kept}, options.scenes, "local_mean_db", "sparse")
    elif (results := compare(all_methods(), options.scenes, "gain_db", "half")) and options.picture:
        draw(results, options.picture)


if __name__ == "__main__":
    main()
