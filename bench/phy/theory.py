"""Measured fading statistics beside theory and beside Sionna's TDL model.

python bench/phy/theory.py [--picture docs/images/fading.png]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy import special, stats
from sionna.phy.channel.tr38901 import TDL

from fastchan import phy

N, DOPPLER_HZ, CARRIER_HZ = 20_000, 70, 3.5e9
TIMES, FREQUENCIES = np.arange(25) / 600, np.linspace(0, 6e6, 25)


def sionna_taps(model: str, num_times: int) -> np.ndarray:
    speed = DOPPLER_HZ * 299_792_458 / CARRIER_HZ
    tdl = TDL(model, 300e-9, CARRIER_HZ, min_speed=speed, max_speed=speed)
    return np.concatenate([tdl(N // 20, num_times, 600)[0].numpy()[:, 0, 0, 0, 0] for _ in range(20)]).transpose(
        0, 2, 1
    )


def statistics(
    rayleigh: np.ndarray, rician: np.ndarray, steering: np.ndarray, levels_db: np.ndarray
) -> list[np.ndarray]:
    """From taps [realisation, time, tap] of TDL-C and TDL-D."""
    flat, response = rayleigh.sum(axis=2), rayleigh[:, 0] @ steering
    below = [
        np.mean(20 * np.log10(abs(h))[:, None] < levels_db, axis=0) for h in (flat[:, 0], rician[:, 0].sum(axis=1))
    ]
    return [
        10 * np.log10(np.mean(abs(rayleigh[:, 0]) ** 2, axis=0)),
        *below,
        np.mean(flat * flat[:, :1].conj(), axis=0).real,
        abs(np.mean(response * response[:, :1].conj(), axis=0)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture")
    picture = parser.parse_args().picture
    c, d = (phy.Channel(name, DOPPLER_HZ, delay_spread_ns=300) for name in ("TDL-C", "TDL-D"))
    powers, direct, levels_db = c.taps.powers[0], d.taps.powers[1], np.arange(-24.0, 9, 1.5)
    steering, scale = np.exp(-2e-9j * np.pi * np.outer(c.taps.delays_ns, FREQUENCIES)), np.sqrt((1 - direct) / 2)
    panels = [
        ("Tap powers, TDL-C", "delay, ns", "dB", c.taps.delays_ns, 10 * np.log10(powers)),
        ("Rayleigh, TDL-C", "level, dB", "share below", levels_db, stats.expon.cdf(10 ** (levels_db / 10))),
        (
            "Rician, TDL-D",
            "level, dB",
            "share below",
            levels_db,
            stats.rice(direct**0.5 / scale, scale=scale).cdf(10 ** (levels_db / 20)),
        ),
        ("Autocorrelation, 70 Hz", "lag, ms", "", 1e3 * TIMES, special.j0(2 * np.pi * DOPPLER_HZ * TIMES)),
        ("Frequency correlation", "MHz", "magnitude", FREQUENCIES / 1e6, abs(powers @ steering)),
    ]
    ours = [
        phy.tap_gains(channel, times, seed=1, num_realizations=N)[:, 0, 0] for channel, times in ((c, TIMES), (d, [0]))
    ]
    measured = {
        "fastchan": statistics(*ours, steering, levels_db),
        "Sionna": statistics(sionna_taps("C", len(TIMES)), sionna_taps("D", 1), steering, levels_db),
    }
    figure = Figure(figsize=(12, 6), layout="constrained")
    *all_axes, antennas = figure.subplots(2, 3).flat
    print("| Largest gap to theory | fastchan | Sionna |\n|---|---|---|")
    for index, (axes, (title, xlabel, ylabel, x, theory)) in enumerate(zip(all_axes, panels, strict=True)):
        axes.plot(x, theory, "k_" if index == 0 else "k-", linewidth=1, markersize=12, label="theory")
        for (name, values), marker in zip(measured.items(), "ox", strict=True):
            axes.plot(x, values[index], marker, fillstyle="none", markersize=5, label=name)
        axes.set(
            title=title,
            xlabel=xlabel,
            ylabel=ylabel,
            **({"yscale": "log", "ylim": (1e-3, 1.5)} if index in (1, 2) else {}),
        )
        print(f"| {title} | " + " | ".join(f"{abs(v[index] - theory).max():.3f}" for v in measured.values()) + " |")
    all_axes[0].legend()
    h = phy.sound("EPA5-high", phy.SRS(4), N, None, 1, num_rx=8)[:, :, 0, 0, 0]
    antennas.plot(0.9 ** ((np.arange(8) / 7) ** 2), "k-", linewidth=1)
    antennas.plot(np.mean(h * h[:, :1].conj(), axis=0).real / np.mean(abs(h) ** 2), "o", fillstyle="none", markersize=5)
    antennas.set(title="Antenna correlation, high", xlabel="antennas apart")
    if picture:
        figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main()
