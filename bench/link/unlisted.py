"""`predictive` against a tuned outer loop, on channels of which it is told nothing.

python bench/link/unlisted.py sweep [--harq] [--picture docs/images/link-doppler.png]
python bench/link/unlisted.py sionna [--harq]
python bench/link/unlisted.py hard | steps
"""

import argparse
import itertools

import numpy as np
import pandas as pd
from sionna_channels import MODELS, recorded

from fastchan import link, phy

PAIR, SEED, SLOTS = ["olla", "predictive"], 2027, 8000
PROFILES = {"EPA": "EPA", "EVA": "EVA", "ETU": "ETU", "TDL-C": "TDLC300-", "TDL-D": "TDLD30-"}
DEVELOPED_ON = ("EPA", "EVA", "CDL-A", "CDL-C", "UMi")  # with other seeds
SNRS_DB = (5, 10, 15, 20)
JUMPS = phy.Impairments(per_occasion=True)


def gains(channel, snrs_db, slots: int = SLOTS, **options) -> pd.DataFrame:
    """In percent. `gain_ci` is the outer loop's own 95% interval, which is wider than that of the paired gain."""
    table = link.compare(channel, snrs_db, slots, seed=SEED, policies=PAIR, **options).set_index("snr_db")
    olla, ours = (table[table["policy"] == name] for name in PAIR)
    columns = {
        "gain": ours["throughput_bps"] / olla["throughput_bps"] - 1,
        "gain_ci": olla["throughput_ci_bps"] / olla["throughput_bps"],
        "bound": olla["clairvoyant_bps"] / olla["throughput_bps"] - 1,
        "bler": ours["bler"],
        "olla_bler": olla["bler"],
    }
    return (100 * pd.DataFrame(columns)).reset_index()


def summarize(table: pd.DataFrame) -> None:
    for by in "doppler_hz", "snr_db":
        print(table.pivot_table("gain", "model", by, margins=True).round(1).to_string(), end="\n\n")
    seen = table["model"].isin(DEVELOPED_ON)
    for name, rows in ("All", table), ("Developed on", table[seen]), ("Held out", table[~seen]):
        worst = rows.loc[rows["gain"].idxmin()]
        print(
            f"{name}: mean {rows['gain'].mean():+.1f}% (clairvoyant {rows['bound'].mean():+.1f}%), "
            f"best {rows['gain'].max():+.1f}%, worst {worst['gain']:+.1f}% "
            f"({worst['model']}, {worst['doppler_hz']} Hz, {worst['snr_db']:g} dB), "
            f"highest BLER {rows['bler'].max():.1f}%"
        )


def sweep(transmissions: int, picture: str | None) -> None:
    fast = (150, 200, 300, 500) if picture else ()
    table = pd.concat(
        [
            gains(f"{prefix}{hz}", SNRS_DB, max_transmissions=transmissions).assign(model=model, doppler_hz=hz)
            for (model, prefix), hz in itertools.product(PROFILES.items(), (10, 30, 50, 70, 90, 110, *fast))
        ],
        ignore_index=True,
    )
    summarize(table[table["doppler_hz"] <= 110])
    if picture:
        summarize(table[table["doppler_hz"] > 110])
        plot(table, picture)


def plot(table: pd.DataFrame, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes, runs = figure.subplots(), table.groupby("doppler_hz")["gain"]
    axes.fill_between(runs.min().index, runs.min(), runs.max(), color="0.92", label="range of all runs")
    for (model, rows), marker in zip(table.groupby("model", sort=False), "osv^x", strict=True):
        axes.plot(rows.groupby("doppler_hz")["gain"].mean(), marker=marker, markersize=4, label=model)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="Doppler, Hz", ylabel="throughput over the tuned outer loop, %")
    axes.set_xticks(ticks := runs.min().index, map(str, ticks))
    axes.set_title("predictive, mean over 5 to 20 dB; SRS every 2 ms, 4 ms of delay", fontsize=11)
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=100)


def sionna(transmissions: int) -> None:
    """Each run has a heading, or a drop, of its own."""
    rows = []
    for seed, (model, hz, snr_db) in enumerate(itertools.product(MODELS, (30, 65, 100), SNRS_DB), SEED):
        channel = recorded(model, hz, 5.1, seed)
        rows.append(gains(channel, snr_db, 4000, max_transmissions=transmissions).assign(model=model, doppler_hz=hz))
    summarize(pd.concat(rows, ignore_index=True))


def hard() -> None:
    some = ["EPA30", "ETU70", "TDLD30-110", "TDLC300-300"]
    cases = {
        "AWGN": (["AWGN"], {}),
        "AWGN, 1% target": (["AWGN"], {"bler_target": 0.01}),
        "1% target": (some, {"bler_target": 0.01}),
        "20 ms of delay": (some, {"delay_ms": 20}),
        "100 ms of delay": (some, {"delay_ms": 100}),
        "SRS every 20 ms": (["EPA5", *some[:2]], {"srs": phy.SRS(period_slots=20)}),
        "Comb 4 at 30 kHz": (some, {"srs": phy.SRS(16, 4, spacing_hz=30e3, period_slots=4)}),
        "One antenna": (some, {"num_rx": 1}),
        "A receiver that jumps": (["AWGN", *some], {"impairments": JUMPS}),
    }
    for name, (channels, options) in cases.items():
        table = pd.concat([gains(c, (7, 17), **options).assign(channel=c) for c in channels], ignore_index=True)
        worst = table.loc[table["gain"].idxmin()]
        print(
            f"| {name} | {table['gain'].mean():+.1f}% | {worst['gain']:+.1f}% ± {worst['gain_ci']:.1f} "
            f"({worst['channel']}, {worst['snr_db']:g} dB) | "
            f"{table['bler'].max():.2f}% | {table['olla_bler'].max():.2f}% |",
            flush=True,
        )


def doppler_step(before_hz: float, after_hz: float, seed: int) -> phy.Recorded:
    """ETU whose speed changes after 3 s, and which lasts for 5 s."""
    speeds = np.repeat([before_hz, after_hz], [6000, 4010])
    gains = phy.tap_gains("ETU1", np.cumsum(speeds) * 5e-4, seed=seed, num_rx=2)[0].transpose(2, 0, 1, 3)
    return phy.Recorded(gains, np.array(phy.Channel("ETU").taps.delays_ns) * 1e-9, 5e-4)


def steps() -> None:
    """The outer loop is tuned for each step, and for the time after the warm-up."""
    cases = {
        f"{name}, {before} to {after} dB": (lambda _, name=name: name, np.repeat([before, after], [3000, 2000]))
        for name, (before, after) in itertools.product(("AWGN", "EVA70", "ETU300"), ((22, 7), (7, 22), (13, 10)))
    }
    for before, after in (10, 100), (100, 10), (70, 400), (400, 70):
        cases[f"ETU, {before} to {after} Hz"] = lambda seed, hz=(before, after): doppler_step(*hz, seed), 12
    print("| Step | Gain in the next 2 s | BLER | Slots to recover | The outer loop's |")
    for name, (make, snr_db) in cases.items():
        runs = [[link.simulate(policy, make(seed), snr_db, 5000, seed) for seed in range(6)] for policy in PAIR]
        bits, acks = (np.mean([[run[key][3000:] for run in own] for own in runs], axis=1) for key in ("bits", "ack"))
        # Recovered: the next 50 slots first carry 90% of what the last second carries.
        ahead = np.lib.stride_tricks.sliding_window_view(bits, 50, axis=1).mean(axis=2)
        slots = (ahead >= 0.9 * bits[:, 1000:].mean(axis=1, keepdims=True)).argmax(axis=1)
        gain = bits[1].mean() / bits[0].mean() - 1
        print(f"| {name} | {gain:+.1%} | {1 - acks[1].mean():.1%} | {slots[1]} | {slots[0]} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["sweep", "sionna", "hard", "steps"])
    parser.add_argument("--harq", action="store_true", help="up to four transmissions")
    parser.add_argument("--picture")
    chosen = parser.parse_args()
    count = 4 if chosen.harq else 1
    tables = {"sweep": lambda: sweep(count, chosen.picture), "sionna": lambda: sionna(count)}
    (tables | {"hard": hard, "steps": steps})[chosen.table]()
