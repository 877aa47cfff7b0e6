"""The tables and figures of "A Two-Step Learning and Interpolation Method for Location-Based Channel Database".

    python bench/papers/channel_database.py FOLDER [--quick]

The paper's ray-traced map is not public, so half of the cells of ours, of Munich, stand in for it.
"""

import argparse
import sys
from pathlib import Path

from matplotlib.figure import Figure

sys.path.insert(0, str(Path(__file__).parents[1] / "maps"))
import learned

from fastchan import maps


def bars(results: dict[str, learned.Result], path: Path) -> None:
    figure = Figure(figsize=(7, 1 + 0.35 * len(results)), layout="constrained")
    axes = figure.subplots()
    errors = {label.replace("`", ""): own.errors_db[0] for label, own in results.items()}
    axes.bar_label(axes.barh(list(errors), list(errors.values())), fmt="%.2f", padding=3)
    axes.set(xlabel="RMSE on the unsampled cells, dB", xmargin=0.1)
    axes.invert_yaxis()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--quick", action="store_true", help="only check that it runs, with almost no training")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    methods, structures = learned.all_methods(), learned.structures(2 if options.quick else learned.STRUCTURE_STEPS)
    if options.quick:
        methods["`TwoStep`"] = learned.estimator(maps.TwoStep(steps=2))
        methods["`Auto(refine=True)`"] = methods["`Auto`"]
    by_method, by_structure = (learned.compare(own, ["munich"], "gain_db", "half") for own in (methods, structures))
    learned.draw(by_method, options.folder / "figure-3-maps.png")
    bars(by_method, options.folder / "figure-4-methods.png")
    bars(by_structure, options.folder / "figure-5-structures.png")
    first = by_structure[learned.STRUCTURES[0]].seconds
    rows = [f"{name},{by_structure[name].seconds / first:.2f}\n" for name in learned.STRUCTURES]
    (options.folder / "table-1-training-time.csv").write_text("".join(["structure,relative_time\n", *rows]))


if __name__ == "__main__":
    main()
