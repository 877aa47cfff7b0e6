"""Running policies on a link, side by side."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from fastchan._checks import number, one_of, whole_number
from fastchan._progress import tracked
from fastchan.link.model import Link
from fastchan.link.policies import POLICIES, Choices, CustomPolicy, Scheduler
from fastchan.link.tables import MCSTable
from fastchan.link.trajectory import REPORTS, Trajectory
from fastchan.phy.channel import Channel, as_channel
from fastchan.phy.srs import SRS

WARMUP_S = 1.0
MAX_TRAJECTORY_SLOTS = 10**6
_TRAJECTORY_S = 2.0


def _channels(given: Iterable[Channel | str] | Channel | str) -> list[Channel]:
    channels = [as_channel(c) for c in ([given] if isinstance(given, Channel | str) else given)]
    if not channels:
        raise ValueError("give at least one channel")
    return channels


def _runner(scheduler: Scheduler, policy: str | CustomPolicy) -> Callable[[Trajectory], Choices]:
    return (
        partial(scheduler.custom, policy)
        if callable(policy)
        else getattr(scheduler, one_of("policy", policy, POLICIES))
    )


def _warmup(link: Link) -> int:
    return round(WARMUP_S / link.srs.slot_duration_s) + link.delay_slots + link.srs.period_slots


def simulate(
    policy: str | CustomPolicy,
    channel: Channel | str,
    snr_db: ArrayLike,
    num_slots: int,
    seed: int,
    *,
    link: Link | None = None,
    candidates: Iterable[Channel | str] | None = None,
    report: str = "long-term",
    recognizer: Any = None,
) -> pd.DataFrame:
    """One trajectory from a cold start: each slot's `mcs`, `ack` and `bits` delivered. `snr_db` may be one a slot."""
    link, channel, snrs = link or Link(), as_channel(channel), np.asarray(snr_db, float)
    num_slots = whole_number("num_slots", num_slots, link.srs.period_slots, MAX_TRAJECTORY_SLOTS)
    if snrs.shape not in ((), (num_slots,)) or not (abs(snrs) <= 100).all():
        raise ValueError(f"snr_db must be one number or {num_slots}, each from -100 to 100")
    types = _channels(channel if candidates is None else candidates)
    scheduler = Scheduler(link, types, one_of("report", report, REPORTS), recognizer, (), _warmup(link))
    run = Trajectory(link, channel, np.broadcast_to(snrs, num_slots), seed, "evaluation/0")
    mcs = _runner(scheduler, policy)(run)
    acks = run.decodes[np.arange(num_slots), mcs]
    return pd.DataFrame({"mcs": mcs, "ack": acks, "bits": link.schemes.bits[mcs] * acks}).rename_axis("slot")


def compare(
    channels: Iterable[Channel | str],
    snr_db: ArrayLike = (0, 10, 20),
    num_slots: int = 20_000,
    *,
    seed: int,
    candidates: Iterable[Channel | str] | None = None,
    srs: SRS | None = None,
    delay_ms: float = 4,
    report: str = "long-term",
    num_rx: int = 2,
    mcs_table: str = "qam64",
    bler_target: float = 0.1,
    policies: Sequence[str] | Mapping[str, str | CustomPolicy] = POLICIES,
    recognizer: Any = None,
    tables: Iterable[MCSTable] = (),
) -> pd.DataFrame:
    """A row for each policy, channel and SNR, on common random numbers.

    The `num_slots` are scored on independent trajectories of about 2 s, each after a warm-up of 1 s.
    Beside `median_mcs`, `bler` and `throughput_bps` are the half-widths of their 95% intervals (`_ci`),
    and `clairvoyant_bps`, the throughput of always sending the largest block that will decode.

    `candidates` are the types that policies may assume; by default, `channels`. `recognizer` replaces the
    `wct.Likelihood` for them. `policies` may map names to built-in ones or to your own: a function that
    takes the `Link` and returns a function from `Feedback` to an MCS.
    """
    link = Link(srs or Link().srs, num_rx, delay_ms, mcs_table, bler_target)
    simulated, snrs = _channels(channels), [number("snr_db", snr, -100, 100) for snr in np.ravel(snr_db).tolist()]
    types = simulated if candidates is None else _channels(candidates)
    slot_s, warmup, num_slots = link.srs.slot_duration_s, _warmup(link), whole_number("num_slots", num_slots, 10, 10**9)
    scheduler = Scheduler(link, types, one_of("report", report, REPORTS), recognizer, tables, warmup)
    named = (
        policies
        if isinstance(policies, Mapping)
        else {name: name for name in ([policies] if isinstance(policies, str) else policies)}
    )
    runners = {name: _runner(scheduler, policy) for name, policy in named.items()}
    count = max(4, math.ceil(num_slots * slot_s / _TRAJECTORY_S))
    length, bits, rows = math.ceil(num_slots / count), link.schemes.bits, []
    student = special.stdtrit(count - 1, 0.975) / math.sqrt(count)

    for channel, snr in tracked(list(itertools.product(simulated, snrs)), "Simulating"):
        used, means, bound = np.zeros((len(runners), len(bits)), int), np.empty((count, len(runners), 2)), 0.0
        for index in tracked(range(count), "Simulating"):
            run = Trajectory(link, channel, np.full(warmup + length, snr), seed, f"evaluation/{index}")
            decodes = run.decodes[warmup:]
            bound += (decodes * bits).max(axis=1).mean() / slot_s / count
            for place, runner in enumerate(runners.values()):
                mcs = runner(run)[warmup:]
                acks = decodes[np.arange(length), mcs]
                used[place] += np.bincount(mcs, minlength=len(bits))
                means[index, place] = 1 - acks.mean(), (bits[mcs] * acks).mean() / slot_s
        medians = (2 * used.cumsum(axis=1) < count * length).sum(axis=1)
        for name, median, mean, spread in zip(
            runners, medians, means.mean(axis=0), means.std(axis=0, ddof=1), strict=True
        ):
            rows.append((name, channel.name, snr, median, *mean, *(student * spread), bound))
    columns = ["policy", "channel", "snr_db", "median_mcs", "bler", "throughput_bps", "bler_ci", "throughput_ci_bps"]
    return pd.DataFrame(rows, columns=[*columns, "clairvoyant_bps"])
