"""`phy.estimate` on SRS as a cell receives it, against the same fading received clean.

python bench/phy/front_end.py
"""

import itertools
import time
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import ndimage

from fastchan import phy

LAYOUTS = phy.SRS(), phy.SRS(52, 2, 1), phy.SRS(104, 4, 1, spacing_hz=30e3, period_slots=2)
CHANNELS, SNRS_DB, SLOTS = ("TDLA30-30", "TDLB100-10", "TDLC300-70"), (5, 15, 25), 600


def noise(shape, level_db: float) -> np.ndarray:
    return np.random.default_rng(2027).normal(0, 10 ** (level_db / 20) / 2**0.5, (*shape, 2)) @ [1, 1j]


def jammed(y, srs, snr_db):
    first, count = srs.num_subcarriers // 3 // 6 * 6, srs.num_subcarriers // 12 // 6 * 6
    y[..., first : first + count] += noise(y[..., :count].shape, 0)
    return y, -10 * np.log10(1 + 10 ** (snr_db / 10) * count / srs.num_subcarriers)


def with_stream(make):
    return lambda y, srs, snr_db: (np.concatenate([y, make(y[:, :1], snr_db)], axis=1), 0)


def drifting(y, srs, snr_db):
    return y * np.exp(-2e-9j * np.pi * np.linspace(0, 200, len(y)).reshape(-1, 1, 1, 1, 1) * srs.offsets_hz), 0


CASES = {
    "Another user": ({"other_users": 1}, None),
    "Three others, each 6 dB stronger": ({"other_users": 3, "other_users_db": 6}, None),
    "Three spurs": ({"spurs": 3}, None),
    "A twelfth of the band jammed": ({}, jammed),
    "A neighbour at -10 dB": ({"neighbor_db": -10}, lambda y, srs, snr: (y, -10 * np.log10(1 + 10 ** (snr / 10 - 1)))),
    "10% of occasions skipped": ({"skipped": 0.1}, None),
    "A copied antenna": ({}, with_stream(lambda y, snr_db: y)),
    "A dead antenna": ({}, with_stream(lambda y, snr_db: noise(y.shape, -snr_db))),
    "Smoothed over 5 tones": ({}, lambda y, srs, snr_db: (ndimage.uniform_filter1d(y, 5), 0)),
    "A drift of 200 ns": ({}, drifting),
    "Gain, phases and timing jump": ({"per_occasion": True, "gain_db": 20}, None),
}


def main() -> None:
    rows = []
    for seed, (srs, name, snr_db) in enumerate(itertools.product(LAYOUTS, CHANNELS, SNRS_DB), 2027):
        receiver = phy.Impairments(gain_db=0, timing_ns=260 * 15e3 / srs.spacing_hz)
        clean = phy.estimate(
            phy.sound(name, srs, SLOTS, snr_db, seed, continuous=True, impairments=receiver), srs, True
        )
        for case, (crowding, change) in CASES.items():
            y = phy.sound(name, srs, SLOTS, snr_db, seed, continuous=True, impairments=replace(receiver, **crowding))
            y, loss_db = change(y, srs, snr_db) if change else (y, 0)
            start, found = time.perf_counter(), phy.estimate(y, srs, True)
            spent_us = 1e6 * (time.perf_counter() - start) / SLOTS if srs is LAYOUTS[0] else np.nan
            shares = (100 * abs(found[i][-1] / clean[i][-1] - 1) for i in (1, 4))
            rows.append((case, abs(found.snr_db[-1] - clean.snr_db[-1] - loss_db), *shares, spent_us))
    print("| Input | SINR, dB | Delay spread, % | Doppler, % | µs a slot |")
    for case, own in pd.DataFrame(rows).groupby(0, sort=False):
        cells = [
            f"{own[i].median():.{digits}f}; {own[i].max():.{digits}f}"
            + f" ({own[i].isna().sum()} NaN)" * int(own[i].hasnans)
            for i, digits in ((1, 1), (2, 0), (3, 0))
        ]
        print(f"| {case} | {' | '.join(cells)} | {own[4].median():.0f} |")


if __name__ == "__main__":
    main()
