"""CDL beside Sionna's: correlation over antennas and time, angular spreads and the K-factor.

python bench/phy/clusters.py [REALISATIONS]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from cases_simulator import cdl, sionna_cdl
from fastchan import phy
from fastchan.phy.channels.clusters import ANGLES, mean_and_spread, ray_powers

BASE = phy.PanelArray(2, 1, "cross", "38.901", panels=(1, 2), panel_spacing=(1.5, 0.7), orientation_deg=(20, 10, 5))
USER = phy.PanelArray(1, 2, "VH", orientation_deg=(140, -30, 60))
STEP_S = 2e-3


def both(channel: phy.Channel, count: int, steps: int) -> list[np.ndarray]:
    """fastchan's and Sionna's gains [realisation, rx, tx, time, tap], with the taps in the order of their delays."""
    model, order = sionna_cdl(channel), np.argsort(channel.taps.delays_ns, kind="stable")
    ours = phy.tap_gains(channel, np.arange(steps) * STEP_S, seed=1, num_realizations=count)[..., order]
    calls = [model(50, steps, 1 / STEP_S) for _ in range(count // 50)]
    np.testing.assert_allclose(np.sort(calls[0][1][0, 0, 0]) * 1e9, np.sort(channel.taps.delays_ns), rtol=1e-5)
    return [ours, np.concatenate([gains[:, 0, :, 0].transpose(-1, -2) for gains, _ in calls])]


def covariance(gains: np.ndarray) -> np.ndarray:
    """Over links and times, summed over the taps."""
    rows = np.moveaxis(gains, -1, 1).reshape(-1, np.prod(gains.shape[1:-1]))
    return rows.T @ rows.conj() / len(gains)


def largest_gap(pair: list[np.ndarray]) -> float:
    ours, theirs = map(covariance, pair)
    return abs((ours - theirs) / np.sqrt(np.outer(theirs.diagonal(), theirs.diagonal()).real)).max()


def k_factor_db(gains: np.ndarray) -> float:
    power = abs(gains[..., 0]) ** 2
    direct = np.sqrt(power.mean() ** 2 - power.var())
    return 10 * np.log10(direct / (power.mean() - direct))


def spreads_deg(channel: phy.Channel) -> np.ndarray:
    """[ours or Sionna's, angle], each from its own rays."""
    model, found = sionna_cdl(channel), []
    k, scattered = float(model._k_factor), model._powers.numpy().astype(float)
    powers = np.append(np.repeat(scattered / 20, 20), k) / (1 + k)
    for name in ANGLES:
        angles = np.append(getattr(model, f"_{name}").numpy(), float(getattr(model, f"_los_{name}", 0)))
        ours = mean_and_spread(channel.ray_angles[name], ray_powers(channel.taps))
        found.append([ours[1], mean_and_spread(angles, powers)[1]])
    return np.degrees(found).T


def main(count: int = 4000) -> None:
    from sionna.phy import config

    config.seed, limit = 1, 5 * (2 / count) ** 0.5
    print(
        f"{count:,} realisations. The gaps are the largest in any correlation; five standard errors are {limit:.3f}.\n"
    )
    print("| Model | Antennas, downlink | Antennas, uplink | Time | ASD, ASA, ZSD, ZSA | Sionna's | K, dB | Sionna's |")
    print("|---" * 8 + "|")
    for profile in "CDL-A", "CDL-B", "CDL-C", "CDL-D", "CDL-E":
        down = cdl(profile, USER, BASE, direction="downlink", travel_deg=(30, 80))
        up = replace(down, direction="uplink", rx_array=BASE, tx_array=USER)
        moving = both(replace(up, rx_array=phy.PanelArray(), tx_array=phy.PanelArray()), count, 12)
        gaps = [largest_gap(both(channel, count, 1)) for channel in (down, up)] + [largest_gap(moving)]
        spreads = [", ".join(f"{value:.1f}" for value in row) for row in spreads_deg(down)]
        ks = [f"{k_factor_db(gains):.1f}" if down.taps.los_power_db else "" for gains in moving]
        print("|", " | ".join([profile, *(f"{gap:.3f}" for gap in gaps), *spreads, *ks]), "|", flush=True)
        assert max(gaps) < limit


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
