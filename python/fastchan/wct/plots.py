"""A recogniser's results as a picture."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from fastchan._files import PathLike, replacing
from fastchan.wct.catalog import UNKNOWN


def plot_accuracy(
    path: PathLike, names: Sequence[str], truth: ArrayLike, answers: ArrayLike, snr_db: ArrayLike
) -> None:
    """Draw the confusion matrix, and the accuracy against SNR.

    Args:
        path: The .png file.
        names: The recogniser's types.
        truth: Each slot's true name [slot].
        answers: The name [slot] that it was given.
        snr_db: Its SNR [slot].

    Raises:
        OSError: The file cannot be written.
    """
    truth, answers, (snrs, snr_index) = np.asarray(truth), np.asarray(answers), np.unique(snr_db, return_inverse=True)
    rows, columns = list(dict.fromkeys(truth.tolist())), [*names, UNKNOWN]
    shares = 100 * np.array([[np.mean(answers[truth == row] == column) for column in columns] for row in rows])
    figure = Figure(figsize=(6.5 + 0.75 * len(columns), 2 + 0.45 * max(5, len(rows))), layout="constrained")
    matrix, curves = figure.subplots(1, 2)
    matrix.imshow(shares, "Blues", vmin=0, vmax=100, aspect="auto")
    for (row, column), share in np.ndenumerate(shares):
        matrix.text(column, row, f"{share:.1f}", ha="center", va="center", color="white" if share > 55 else "black")
    matrix.set_xticks(range(len(columns)), columns, rotation=30, ha="right")
    matrix.set_yticks(range(len(rows)), rows)
    matrix.set(xlabel="answer", ylabel="true type", title="Confusion, % of slots")
    right = answers == np.where(np.isin(truth, names), truth, UNKNOWN)
    for label, own in [*((row, truth == row) for row in rows), ("all", np.ones(len(truth), bool))]:
        accuracy = 100 * np.bincount(snr_index[own], right[own]) / np.bincount(snr_index[own])
        curves.plot(
            snrs[: len(accuracy)],
            accuracy,
            "k.-" if label == "all" else ".-",
            label=label,
            linewidth=1 + (label == "all"),
        )
    curves.set(xlabel="SNR, dB", ylabel="accuracy, %", title="Accuracy")
    curves.grid(alpha=0.3)
    curves.legend(fontsize=8)
    with replacing(path) as temporary:
        figure.savefig(temporary, format="png", dpi=100)
