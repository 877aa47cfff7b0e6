"""`predictive` against the best baseline with the same inputs: in the n78 cell, and on measured channels.

python bench/link/cell.py cases | mimo | recovery | speed
python bench/link/cell.py robots --data FOLDER
"""

import argparse
import itertools
import pickle
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fastchan import link, phy
from fastchan.link.comparison import warmup_slots
from fastchan.link.policies import Scheduler
from fastchan.link.trajectory import Trajectory

SEED, SLOTS, n78 = 2027, 32_000, link.Link.n78
CHANNELS = {"TDLA30-5": 0, "TDLC300-30": 8, "TDLB100-100": 4, "EVA500": 2}  # each with its SNR in dB
CASES = {
    **{f"SRS every {ms:g} ms": n78(ms) for ms in (2.5, 5, 20, 40)},
    **{f"8 dB bursts of {ms} ms": n78(10, interference=link.Bursts(8, 0.3, ms)) for ms in (2, 20, 200)},
    "Powers within ±3 dB, 13 to 104 RB": n78(10, power_spread_db=3, allocation_rb=(13, 26, 52, 104)),
    "8% of grants missed": n78(10, missed_grants=0.08),
    "A receiver that jumps": n78(5, impairments=phy.Impairments(timing_ns=130, per_occasion=True)),
}


def gain(setup: link.Link, channel, snr_db: float, slots: int = SLOTS, baselines=None) -> tuple[float, float, str]:
    """In percent, over the best baseline; the BLER in percent; and that baseline."""
    policies = baselines and [*baselines, "predictive"]
    table = link.compare(channel, snr_db, slots, seed=SEED, link=setup, policies=policies).set_index("policy")
    ours, best = table.loc["predictive"], table.drop("predictive")["throughput_bps"].idxmax()
    return 100 * (ours["throughput_bps"] / table["throughput_bps"][best] - 1), 100 * ours["bler"], best


def cases() -> None:
    print("| Case | With the data's SINR: mean; worst | Without: mean; worst | Highest BLER |\n|---|---|---|---|")
    rows = []
    for name, setup in CASES.items():
        own = [
            [gain(replace(setup, sinr_error_db=error), *case)[:2] for case in CHANNELS.items()] for error in (0.5, None)
        ]
        rows.append(own := np.array(own))
        cells = [f"{gains.mean():+.1f}%; {gains.min():+.1f}%" for gains in own[..., 0]]
        print(f"| {name} | {' | '.join(cells)} | {own[..., 1].max():.1f}% |", flush=True)
    gains = np.array(rows)[..., 0]
    print(
        f"Mean {gains.mean():+.1f}%, worst {gains.min():+.1f}%, best {gains.max():+.1f}%; "
        f"{np.sum(gains < -2)} of {gains.size} under -2%"
    )
    print("By channel:", dict(zip(CHANNELS, gains.mean(axis=(0, 1)).round(1).tolist(), strict=True)))
    print("Without bursts:", np.delete(gains, [4, 5, 6], axis=0).mean().round(1))


def mimo() -> None:
    setup = n78(5, 2, allocation_rb=26, choose_rbs=True)
    for name, baselines in ("the last SRS", ["olla", "olla-sinr"]), ("a Wiener predictor", ["wiener"]):
        for hz in 20, 40, 60:
            own = np.array(
                [gain(setup, f"{profile}-{hz}", 5, 12_000, baselines)[:2] for profile in ("TDLA30", "TDLC300")]
            )
            print(f"Against {name}, {hz} Hz: {own[:, 0].round(1)}%, BLER {own[:, 1].round(1)}%", flush=True)


def robot(path: Path, doppler_hz: float) -> phy.Recorded:
    """The capture as paths, played so much faster that it has this Doppler."""
    capture = np.load(path)
    h, delays_s = capture["h_aligned"], np.arange(-100, 901, 40) * 1e-9
    steering = np.exp(-2j * np.pi * np.outer(capture["tones_hz"], delays_s))
    gains = h @ np.linalg.pinv(steering, rcond=3e-2).T
    speed_up = doppler_hz / (capture["speed_m_s"] * capture["carrier_hz"] / 299_792_458)
    return phy.Recorded(gains[:, :, None], delays_s, np.median(np.diff(capture["times_s"])) / speed_up, path.stem)


def robots(folder: Path | None) -> None:
    if folder is None:
        print("Skipped: give the folder of the captures with --data")
        return
    for name, hz in itertools.product(("robot_circle.npz", "robot_line.npz"), (30, 50, 90)):
        channel = robot(folder / name, hz)
        setup = link.Link(num_rx=channel.num_rx)
        slots = int(1e3 * channel.duration_s) - warmup_slots(setup) - 2
        for baselines in ["olla"], ["olla", "wiener"]:
            own = np.array([gain(setup, channel, snr_db, slots, baselines)[:2] for snr_db in (5, 10, 15)])
            print(
                f"{name}, {hz} Hz, {slots} slots, over {baselines}: "
                f"{own[:, 0].mean():+.1f}%, worst {own[:, 0].min():+.1f}%, BLER {own[:, 1].max():.1f}%"
            )


def recovery() -> None:
    """Recovered: the next 50 slots first carry 90% of what the same policy carries there when nothing has happened."""
    setup, rows = link.Link(), []
    scheduler = Scheduler(setup, (), "long-term", None, (), warmup_slots(setup))
    for name, event, policy in itertools.product(
        ("EVA10", "EVA70", "ETU300"), ("lost data", "15 dB drop"), ("olla", "predictive")
    ):
        means = []
        for happens in True, False:
            snr_db = np.repeat([22.0 if happens and event == "15 dB drop" else 7, 7], [3000, 3000])
            runs = [
                Trajectory(setup, phy.Channel.parse(name), snr_db, SEED, f"evaluation/{index}") for index in range(12)
            ]
            for run in runs if happens and event == "lost data" else ():
                run.failures[2000:3000] = 1
            bits = [
                run.outcomes(*played)[1][3000:] for run, played in zip(runs, scheduler.play(policy, runs), strict=True)
            ]
            means.append(np.convolve(np.mean(bits, axis=0), np.ones(50), "valid"))
        rows.append((event, name, policy, np.append(means[0] >= 0.9 * means[1], True).argmax()))
    print(pd.DataFrame(rows).pivot(index=[0, 1], columns=2, values=3).to_string())


def speed() -> None:
    """Through `link.Adapter`, from a cold start. Each call's time is the least of three runs."""
    wide = link.Link(phy.SRS(272, spacing_hz=30e3, period_slots=10), 4)
    crowded = replace(wide, impairments=phy.Impairments(timing_ns=130, other_users=1))
    for name, setup in ("Default", link.Link()), ("n78", n78()), ("272 RB", wide), ("272 RB, another user", crowded):
        srs, times = setup.srs, np.zeros((3, 500, 3))
        y = phy.sound(
            "TDLC300-30", srs, 500, 10, 1, num_rx=setup.num_rx, continuous=True, impairments=setup.impairments
        )
        for own in times:
            adapter = link.Adapter(setup)
            for number, samples in enumerate(y):
                slot, marks = srs.offset_slots + number * srs.period_slots, [time.perf_counter()]
                adapter.hear(samples, slot)
                marks.append(time.perf_counter())
                mcs = adapter.grant(slot + setup.delay_slots).mcs
                marks.append(time.perf_counter())
                adapter.acknowledge(slot + setup.delay_slots, mcs, number % 20 > 0, 15.0)
                own[number] = np.diff([*marks, time.perf_counter()])
        least_us, size_mb = 1e6 * times.min(axis=0), len(pickle.dumps(adapter)) / 1e6
        print(
            f"{name}: hear, grant, acknowledge {np.median(least_us, axis=0).round()} µs, "
            f"longest {least_us.max():.0f}; {size_mb:.1f} MB"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["cases", "mimo", "robots", "recovery", "speed"])
    parser.add_argument("--data", type=Path)
    chosen = parser.parse_args()
    {"cases": cases, "mimo": mimo, "robots": lambda: robots(chosen.data), "recovery": recovery, "speed": speed}[
        chosen.table
    ]()
