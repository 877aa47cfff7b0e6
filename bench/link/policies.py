"""The policies' throughput and BLER, on the default link.

python bench/link/policies.py [--picture docs/images/link.png]
"""

import argparse

import numpy as np

from fastchan import link, wct
from fastchan.link.plots import averaged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture")
    picture = parser.parse_args().picture
    table = link.compare(wct.DEFAULT_TYPES, np.arange(0, 31, 2.5), 12_000, seed=2027)
    means = averaged(table).pivot(index="snr_db", columns="policy")
    speed, bler = means["throughput_bps"], means["bler"]
    print("Least recognized / known throughput:", f"{(speed['recognized'] / speed['known']).min():.4f}")
    print("Least predictive / olla throughput:", f"{(speed['predictive'] / speed['olla']).min():.4f}")
    print("Highest BLER:", bler.max().round(4).to_dict())
    for snr, rows in averaged(table).query("snr_db % 10 == 0").groupby("snr_db"):
        cells = [
            f"{r.throughput_bps / 1e6:.2f} ± {r.throughput_ci_bps / 1e6:.2f} ({r.bler:.1%})" for r in rows.itertuples()
        ]
        print(f"| {snr:g} | {' | '.join(cells)} | {rows['clairvoyant_bps'].iloc[0] / 1e6:.2f} |")
    if picture:
        link.plot_comparison(table, picture)

    print("MCS for a report of 13 dB (10 dB on each of two antennas), and random / known at 10 dB:")
    for report in "long-term", "wideband", "per-subcarrier":
        chosen = [str(link.calibrate(channel, report=report).choose(13.0)[0]) for channel in wct.DEFAULT_TYPES]
        pair = averaged(link.compare(wct.DEFAULT_TYPES, 10, seed=2027, report=report, policies=["known", "random"]))
        known, random = pair["throughput_bps"]
        print(
            f"| {report} | {' | '.join(chosen)} | {known / 1e6:.2f} | "
            f"{random / known - 1:+.1%} | {pair['bler'][1]:.1%} |"
        )


if __name__ == "__main__":
    main()
