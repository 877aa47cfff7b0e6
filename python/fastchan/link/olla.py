"""Outer-loop link adaptation, the baseline, and its tuning."""

import itertools
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastchan import _jobs as jobs
from fastchan._arrays import Vector
from fastchan._backend import backend_for
from fastchan.link.model import Link
from fastchan.link.trajectory import REPORTS, Choices, Trajectory
from fastchan.phy.channels.recorded import AnyChannel, Recorded

STEPS_DB = (0.01, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0, 2.0)
TARGET_SHARES = (1.0, 0.6, 0.3, 0.1)  # of the link's BLER target
NO_REPORT_DB = -100.0
_TOLERANCE = 1.15  # on the BLER target, which an outer loop meets only in the long run
_TUNING_RUNS, _TUNING_SLOTS, _MOST_TUNING_SLOTS = 4, 3000, 100_000


class Setting(NamedTuple):
    report: str
    step_db: float
    bler_target: float


def outer_loop(
    run: Trajectory,
    margins_db: Vector,
    settings: Sequence[tuple[float, float]],
    most_offset_db: float = 30.0,
    most_used_db: float = 30.0,
) -> Choices:
    """[setting, slot]: the highest MCS whose margin [slot, mcs] holds, with an offset that ACKs steer.

    A setting is the step down in dB and the BLER target. An offset above `most_used_db` is only a credit.
    """
    link, out = run.link, np.empty((len(settings), len(margins_db)), np.int64)
    with backend_for() as backend:
        backend.run(
            jobs.OuterLoop(
                margins_db=backend.array(margins_db),
                failures=run.failures,
                num_slots=len(margins_db),
                num_mcs=margins_db.shape[1],
                settings=np.array(settings, float),
                num_settings=len(settings),
                delay=link.delay_slots,
                max_transmissions=link.max_transmissions,
                most_offset_db=most_offset_db,
                most_used_db=most_used_db,
                out=out,
            )
        )
    return out


def olla(run: Trajectory, report: str, settings: Sequence[tuple[float, float]]) -> Choices:
    """[setting, slot], from the AWGN thresholds."""
    schemes, reports_db = run.link.schemes, run.heard.by_slot(run.heard.report(report), NO_REPORT_DB)
    return outer_loop(run, reports_db[:, schemes.order] - schemes.needed_db(run.link.bler_target), settings)


def _best(link: Link, channel: AnyChannel, snr_db: Vector, skipped: int) -> Setting:
    settings = list(itertools.product(STEPS_DB, [share * link.bler_target for share in TARGET_SHARES]))
    totals = np.zeros((3, len(REPORTS), len(settings)))
    for index in range(_TUNING_RUNS):
        run = Trajectory(link, channel, snr_db, 0, f"tuning/{index}")
        for place, report in enumerate(REPORTS):
            mcs = olla(run, report, settings)
            failed, bits = run.outcomes(mcs)
            # Errors that even MCS 0 would make are not held against a setting.
            parts = bits, failed & (run.failures[:, 0] == 0), mcs >= 0
            totals[:, place] += [part[:, skipped:].sum(axis=1) for part in parts]
    throughput, bler = totals[0], totals[1] / np.maximum(totals[2], 1)
    fair = bler <= max(_TOLERANCE * link.bler_target, bler.min())
    place, setting = map(int, np.unravel_index(np.argmax(np.where(fair, throughput, -1)), fair.shape))
    return Setting(REPORTS[place], *settings[setting])


@lru_cache(maxsize=1024)
def _best_at_one_snr(link: Link, channel: AnyChannel, snr_db: float, warmup: int) -> Setting:
    return _best(link, channel, np.full(warmup + _TUNING_SLOTS, snr_db), warmup)


def tuned(run: Trajectory, warmup: int) -> Setting:
    """The setting with the most throughput within the BLER target, on trajectories of their own.

    They have the run's channel and course of SNR. A recording has no other trajectory, so there only the noise
    differs, and the outer loop has the benefit of hindsight.
    """
    if isinstance(run.channel, Recorded) or np.ptp(run.snr_db):
        snr_db = run.snr_db[:_MOST_TUNING_SLOTS]
        return _best(run.link, run.channel, snr_db, min(warmup, len(snr_db) // 2))
    return _best_at_one_snr(run.link, run.channel, float(run.snr_db[0]), warmup)
