"""Measure AWGN block-error waterfalls with Sionna's NR LDPC decoder.

    python bench/link/measure_waterfalls.py

Each point is saved as it is finished, so the run can be stopped and started again; delete the
output to measure afresh. The "check" points are never used by the link model: they test its interpolation.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from nr_code import Code, fit_waterfall

TABLE = Path(__file__).parents[2] / "python/fastchan/link/waterfalls.json"
RATES = {
    2: (0.03, 0.12, 0.3, 0.5, 0.68),
    4: (0.32, 0.48, 0.66),
    6: (0.42, 0.6, 0.76, 0.93),
    8: (0.66, 0.8, 0.93),
}
BLOCKS_BY_SIZE = {40: 1200, 256: 800, 1000: 400, 3800: 200, 8400: 120}
CHECKS = [(2, 0.19, 500), (2, 0.44, 2200), (4, 0.42, 4200), (4, 0.6, 640), (6, 0.51, 7400), (6, 0.7, 1900)]
CHECKS += [(6, 0.85, 5900), (8, 0.74, 2600)]


def measure(qm: int, rate: float, info_bits: int, blocks: int) -> dict[str, float]:
    """Spend the blocks in rounds, each drawn around the waterfall as fitted so far."""
    code = Code(qm, info_bits, int(np.ceil(info_bits / rate / qm)))
    rng = np.random.default_rng([qm, info_bits, code.symbols])
    middle, spread = 10 * np.log10(2 ** (qm * rate) - 1) + 2, 3.0
    snr_db, failed = np.empty(0), np.empty(0, bool)
    batch = min(blocks // 10, max(8, 200_000 // code.mother_bits))
    while len(failed) < blocks:
        trial = middle + spread * np.linspace(-1, 1, batch)
        snr_db = np.append(snr_db, trial)
        failed = np.append(failed, code.errors(10 ** (trial[:, None] / 10), rng))
        middle, width = fit_waterfall(snr_db, failed)
        spread = max(2 * width, spread / 3)
    return {
        "coded_bits": code.coded_bits,
        "middle_db": round(middle, 3),
        "width_db": round(width, 3),
        "blocks": len(failed),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=TABLE)
    output = parser.parse_args().output
    rows = json.loads(output.read_text()) if output.exists() else []
    done = {(row["use"], row["qm"], row["rate"], row["info_bits"]) for row in rows}
    plan = [("fit", qm, rate, size) for size in BLOCKS_BY_SIZE for qm in RATES for rate in RATES[qm]]
    # At rates of 1/4 and below the standard splits blocks at 3840 bits.
    plan = [point for point in plan if point[2] > 0.25 or point[3] <= 3840]
    for point in plan + [("check", *check) for check in CHECKS]:
        if point not in done:
            row = dict(zip(("use", "qm", "rate", "info_bits"), point, strict=True))
            rows.append(row | measure(*point[1:], blocks=BLOCKS_BY_SIZE.get(point[3], 200)))
            partial = output.with_suffix(".partial")
            partial.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
            partial.replace(output)
            print(rows[-1], flush=True)


if __name__ == "__main__":
    main()
