"""A comparison of policies, averaged over its channels."""

import pandas as pd

from fastchan._files import PathLike, replacing


def averaged(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each policy and SNR. Channels share their random numbers, so intervals are averaged, not narrowed."""
    return table.drop(columns="channel").groupby(["policy", "snr_db"], sort=False).mean().reset_index()


def plot_comparison(table: pd.DataFrame, path: PathLike, bler_target: float = 0.1) -> None:
    """Draw the median MCS, the BLER and the throughput against SNR.

    Args:
        table: From `compare`.
        path: The .png file.
        bler_target: Where to draw the target's line, as a share.

    Raises:
        OSError: The file cannot be written.
    """
    from matplotlib.figure import Figure

    figure, means = Figure(figsize=(13, 4), layout="constrained"), averaged(table)
    mcs, bler, throughput = all_axes = figure.subplots(1, 3, sharex=True)
    for (name, rows), marker in zip(means.groupby("policy", sort=False), "oxv^s" * len(means), strict=False):
        rows = rows.sort_values("snr_db")
        style = {"marker": marker, "markersize": 5, "fillstyle": "none", "linewidth": 1, "label": name}
        mcs.plot(rows["snr_db"], rows["median_mcs"], **style)
        bler.errorbar(rows["snr_db"], 100 * rows["bler"], 100 * rows["bler_ci"], **style)
        throughput.errorbar(rows["snr_db"], rows["throughput_bps"] / 1e6, rows["throughput_ci_bps"] / 1e6, **style)
    throughput.plot(rows["snr_db"], rows["clairvoyant_bps"] / 1e6, "k:", label="clairvoyant bound")
    bler.axhline(100 * bler_target, color="black", linestyle=":")
    bler.set_ylim(bottom=0)
    for axes, label in zip(all_axes, ("median MCS", "BLER, %", "throughput, Mbit/s"), strict=True):
        axes.set(xlabel="SNR, dB", ylabel=label)
        axes.grid(alpha=0.3)
    throughput.legend()
    figure.suptitle("Mean over " + ", ".join(table["channel"].unique()), fontsize=11)
    with replacing(path) as temporary:
        figure.savefig(temporary, format="png", dpi=100)
