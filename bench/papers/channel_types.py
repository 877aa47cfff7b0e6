"""The tables and figures of "Channel Type Recognition in Wireless Communications: A Deep Learning Approach".

    python bench/papers/channel_types.py FOLDER [--quick]

Both networks are trained at the paper's size, on its five types and an ideal receiver, and tested on other slots.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from fastchan import link, phy, wct

TYPES, SRS = wct.DEFAULT_TYPES, phy.SRS()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--quick", action="store_true", help="only check that it runs, with almost no training")
    options = parser.parse_args()
    folder, quick = options.folder, options.quick
    folder.mkdir(parents=True, exist_ok=True)
    slots = 2 if quick else 500
    training, test = phy.Dataset(TYPES, SRS, slots, seed=1), phy.Dataset(TYPES, SRS, slots, seed=2027, split="test")
    y, (labels, snr_db), scores = test.slots(), test.labels(), {}
    for table, kind in ("table-3", wct.SingleTask), ("table-4", wct.MultiTask):
        network = kind(TYPES, SRS, hidden=[16] if quick else None).fit(training.slots(), training.labels()[0])
        truth, answers = np.array(network.names)[labels], network.predict(y)
        scores[kind.__name__] = np.mean(answers == truth)
        wct.plot_accuracy(folder / f"{table}-{kind.__name__}.png", network.names, truth, answers, snr_db)
    for head, answers in network.predict_heads(y).items():
        scores[f"MultiTask, {head}"] = np.mean(answers == np.array(network._head_labels()[head])[labels])
    accuracy = (100 * pd.Series(scores, name="accuracy_percent")).round(2).rename_axis("network")
    accuracy.to_csv(folder / "tables-3-and-4.csv")
    print(accuracy.to_string(), flush=True)

    snrs_db, num_slots = ([10], 200) if quick else (np.arange(0, 31, 5), 4000)
    policies = ["known", "recognized", "random"]
    results = link.compare(TYPES, snrs_db, num_slots, seed=2027, policies=policies, recognizer=network)
    results.to_csv(folder / "figures-3-to-5.csv", index=False)
    link.plot_comparison(results, folder / "figures-3-to-5.png")


if __name__ == "__main__":
    main()
