"""What the default `wct.Likelihood` calls Sionna's channels, none of which is among its types.

python bench/link/sionna_names.py
"""

import itertools
from collections import Counter

from sionna_channels import MODELS, recorded

from fastchan import phy, wct


def shares(counts: Counter) -> str:
    return ", ".join(f"{name} {count / counts.total():.0%}" for name, count in counts.most_common(3))


def main() -> None:
    recognizer, seeds = wct.Likelihood(), itertools.count(2027)
    print("| Model | One slot | One second at 5 Hz | One second at 30 or 100 Hz |\n|---|---|---|---|")
    for model in MODELS:
        single, slow, fast = Counter(), Counter(), Counter()
        for doppler_hz, _ in itertools.product((5, 30, 100), range(4)):
            channel = recorded(model, doppler_hz, 1.01, seed := next(seeds))
            for snr_db in 5, 15, 25:
                y = phy.sound(channel, recognizer.srs, 1000, snr_db, seed, impairments=phy.Impairments())
                single.update(recognizer.predict(y).tolist())
                (slow if doppler_hz == 5 else fast)[recognizer.accumulate(y).names[-1]] += 1
        print(f"| {model} | {' | '.join(map(shares, (single, slow, fast)))} |", flush=True)


if __name__ == "__main__":
    main()
