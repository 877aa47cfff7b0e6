"""How well the chance of delivery is mapped, on made-up LoRa networks whose truth is known.

python bench/maps/delivery.py [--networks 36] [--seed 1000] [--sites]

Networks have 1, 3 or 6 gateways, fading of 3 to 5 dB, and ordinary losses of 2 or 10%. Each is driven once or twice,
along lines 400 m apart, and scored on places drawn over its square. The constants were chosen on seeds under 100.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from fastchan import maps
from fastchan.maps.survey.misses import links_of

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from made_up_packets import Network

KINDS = [
    {"gateways": 1, "level_db": -120},
    {"gateways": 3, "level_db": -128},
    {"gateways": 6, "level_db": -134, "sensitivity_db": -130},
]


def scored(seed: int, folder: Path, has_sites: bool) -> pd.DataFrame:
    network = Network(seed, fading_db=3 + seed // 3 % 3, loss=(0.02, 0.1)[seed % 2], **KINDS[seed % 3])
    table = pd.concat([network.log(network.route(), outing) for outing in range(1 + seed // 2 % 2)])
    table.to_csv(folder / "log.csv", index=False)
    network.site_table().to_csv(sites := folder / "sites.csv", index=False)
    db = maps.ChannelDatabase.build(maps.read_log(folder / "log.csv"), 40, sites=sites if has_sites else None)
    blind = maps.ChannelDatabase.build(maps.read_log(folder / "log.csv", outages=False), 40)
    xy = np.random.default_rng(seed).uniform(0, network.side_m, (2000, 2))
    answer, truth = db.query(xy, quantity="delivery"), 100 * network.delivery(xy)
    (low, high), links = answer.interval(), links_of(db.records)
    return pd.DataFrame(
        {
            "mapped": answer.value_db,
            "truth": truth,
            "without counters": blind.query(xy, quantity="delivery").value_db,
            "inside": (truth >= low - 1) & (truth <= high + 1),
            "sensitivity": np.mean([(own - network.sensitivity_db) ** 2 for own in links.sensitivity_db.values()]),
            "loss": (100 * (links.loss - network.loss)) ** 2,
        }
    ).dropna(subset="mapped")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--networks", type=int, default=36)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--sites", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        table = pd.concat([scored(options.seed + own, Path(folder), options.sites) for own in range(options.networks)])
    bins = pd.cut(table["mapped"], [0, 10, 30, 50, 70, 90, 100], include_lowest=True)
    print(table.groupby(bins, observed=True)[["mapped", "truth"]].mean().round(1).to_string())
    for name in "mapped", "without counters":
        errors = (table[name] - table["truth"]).dropna()
        print(
            f"{name}: bias {errors.mean():+.1f}, RMSE {(errors**2).mean() ** 0.5:.1f} points on {len(errors):,} places"
        )
    print(f"The 90% intervals, widened by a point, hold {table['inside'].mean():.0%}")
    print(
        "RMSE of the sensitivity {:.1f} dB, of the loss {:.1f} points".format(
            *table[["sensitivity", "loss"]].mean() ** 0.5
        )
    )


if __name__ == "__main__":
    main()
