"""AWGN block-error curves of the NR LDPC code, interpolated from those in waterfalls.json.

Those were measured with Sionna's decoder by bench/link/measure_waterfalls.py. A curve is
BLER = Phi((middle - snr) / width), and what is interpolated is the middle's gap to the constellation's capacity.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fastchan.link.information import snr_db_for


@cache
def measured() -> list[dict[str, Any]]:
    return json.loads(Path(__file__).with_name("waterfalls.json").read_text())


def waterfall(qm: int, info_bits: int, coded_bits: int) -> tuple[float, float]:
    """(middle_db, width_db) for one code block."""
    rate, rows = (
        min(info_bits / coded_bits, 0.99),
        [row for row in measured() if (row["use"], row["qm"]) == ("fit", qm)],
    )
    sizes, by_size = sorted({row["info_bits"] for row in rows}), []
    for size in sizes:
        own = [row for row in rows if row["info_bits"] == size]
        rates = np.array([size / row["coded_bits"] for row in own])
        gaps = [row["middle_db"] for row in own] - snr_db_for(qm * rates, qm)
        by_size.append([np.interp(rate, rates, part) for part in (gaps, [row["width_db"] for row in own])])
    # Both vary about as one over the root of the block's size.
    gap, width = (np.interp(-(info_bits**-0.5), -np.power(sizes, -0.5), part) for part in np.transpose(by_size))
    return float(snr_db_for(qm * rate, qm) + gap), float(width)
