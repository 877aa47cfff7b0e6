"""`phy.estimate` on every layout, and on measured captures.

python bench/phy/estimates.py [--data FOLDER]
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd

from fastchan import phy

CAPTURES = {
    "srsran_indoor.npy": phy.SRS(104, 4, 1, spacing_hz=30e3, period_slots=80),
    "wifi_atheros.npy": phy.Tones([*range(-28, 0), *range(1, 29)], 312.5e3, 2.1e-3),
}
ROBOTS = "robot_line.npz", "robot_circle.npz"


def layouts() -> None:
    """400 consecutive slots each. The SNR is held to the trajectory's own, and the delay spread to the profile's."""
    rows, names = [], ("TDLA30-70", "TDLB100-70", "EVA70", "TDL-C1000-70")
    for symbols, comb, spacing_hz, num_rb, name in itertools.product(
        (1, 2), (2, 4, 8), (15e3, 30e3, 60e3, 120e3), (4, 16, 52, 132), names
    ):
        srs, channel = phy.SRS(num_rb, comb, symbols, spacing_hz=spacing_hz), phy.Channel.parse(name)
        power_db = 10 * np.log10(np.mean(abs(phy.sound(channel, srs, 400, None, 2027, continuous=True)) ** 2))
        for snr_db in 0, 20, 40:
            found = phy.estimate(phy.sound(channel, srs, 400, snr_db, 2027, continuous=True), srs, continuous=True)
            spread = 100 * (found.delay_spread_ns[-1] / channel.taps.rms_delay_spread_ns - 1)
            fits = channel.taps.delays_ns[-1] < 1e9 / (14.2 * spacing_hz)
            rows.append((fits, symbols, num_rb, abs(found.snr_db[-1] - snr_db - power_db), abs(spread)))
    groups = pd.DataFrame(rows, columns=["within the prefix", "symbols", "num_rb", "SNR, dB", "spread, %"]).groupby(
        ["within the prefix", "symbols", "num_rb"]
    )
    measures = [("shown", lambda errors: errors.notna().mean()), "median", "max"]
    print(groups.agg(measures).round(2).to_string())


def captures(folder: Path | None) -> None:
    for name, layout in CAPTURES.items():
        if folder is None or not (folder / name).exists():
            print(f"Skipped {name}: give its folder with --data")
            continue
        array = np.load(folder / name)
        found = phy.estimate(array.reshape(len(array), -1, 1, 1, array.shape[-1]), layout, continuous=True)
        print(name, {key: round(float(getattr(found, key)[-1]), 2) for key in found._fields[:5]})
    for name in ROBOTS if folder else ():
        robot = np.load(folder / name)
        layout = phy.Tones(
            np.round(robot["tones_hz"] / 312.5e3).astype(int), 312.5e3, np.median(np.diff(robot["times_s"]))
        )
        y, true_hz = robot["h"][:, :, None, None], robot["speed_m_s"] * robot["carrier_hz"] / 299_792_458
        found = phy.estimate(y, layout, continuous=True)
        runs = [
            phy.estimate(y[robot["run"] == run], layout, True).doppler_hz[-1] / true_hz for run in set(robot["run"])
        ]
        print(name, {key: round(float(getattr(found, key)[-1]), 2) for key in found._fields[:5]})
        print(f"Motion capture gives {true_hz:.2f} Hz; single runs read {np.sort(runs).round(2)} of that")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    captures(parser.parse_args().data)
    layouts()
