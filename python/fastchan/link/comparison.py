"""Running policies on a link, side by side."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import special

from fastchan._backend import num_threads
from fastchan._checks import number, one_of, whole_number
from fastchan._processes import in_processes
from fastchan._progress import Bar, tracked
from fastchan._threads import side_by_side
from fastchan.link.model import Link, checked_link
from fastchan.link.observations import REPORTS
from fastchan.link.policies import ALL_POLICIES, CustomPolicy, Scheduler, usual_policies
from fastchan.link.tables import MCSTable
from fastchan.link.trajectory import Played, Trajectory
from fastchan.phy.channels.channel import Channel, as_channel
from fastchan.phy.channels.kinds import AnyChannel, as_any_channel
from fastchan.phy.channels.recorded import Recorded
from fastchan.phy.srs.layout import SRS
from fastchan.phy.synthesis.impairments import Impairments

WARMUP_S = 1.0
MAX_TRAJECTORY_SLOTS = 10**6
_TRAJECTORY_S = 2.0
_LEAST_SPREAD_SLOTS = 1_200_000  # over all policies: about 6 s, where starting the processes takes 2
_MOST_THREADS = 2  # so few seldom wait for the interpreter's lock, and need not load the libraries again
_SIDE_BY_SIDE_BYTES = 2**26  # of the SRS of the runs that are played together


def as_channels(given: Any) -> list[AnyChannel]:
    channels = [as_any_channel(c) for c in ([given] if isinstance(given, AnyChannel | str) else given)]
    if not channels:
        raise ValueError("give at least one channel")
    return channels


def _types(candidates: Any, channels: list[AnyChannel]) -> list[Channel]:
    if candidates is None:
        return [channel for channel in channels if isinstance(channel, Channel)]
    return list(map(as_channel, as_channels(candidates)))


def _checked(policy: str | CustomPolicy) -> str | CustomPolicy:
    return policy if callable(policy) else one_of("policy", policy, ALL_POLICIES)


def warmup_slots(link: Link) -> int:
    return round(WARMUP_S / link.srs.slot_duration_s) + link.delay_slots + link.srs.period_slots


def simulate(
    policy: str | CustomPolicy,
    channel: AnyChannel | str,
    snr_db: ArrayLike,
    num_slots: int,
    seed: int,
    *,
    link: Link | None = None,
    candidates: Iterable[Channel | str] | None = None,
    report: str = "long-term",
    recognizer: Any = None,
) -> pd.DataFrame:
    """Play one policy on one trajectory, from a cold start.

    Args:
        policy: "known", "recognized", "random", "olla", "olla-sinr", "wiener" or "predictive", or your own as for
            `compare`.
        channel: A channel, a drop, a name or a `phy.Recorded`.
        snr_db: Per resource element and antenna: one number, or [slot].
        num_slots: Radio slots to play.
        seed: The same seed gives the same draws.
        link: The link; by default `link.Link()`.
        candidates: The types that the policy may assume.
        report: What a table is looked up by: "long-term" (wideband MI over half a second), or the last SRS's "wideband"
            or "per-subcarrier" MI.
        recognizer: A network to replace the `wct.Likelihood` of "recognized".

    Returns:
        A row for each slot that may carry data, with its `mcs`, `ack` and the `bits` delivered. With HARQ, `mcs` is -1
        in the slots of retransmissions, `ack` is that of a block's first transmission, and its `bits` count in that
        slot if any transmission gets through. A missed grant has `mcs` -2. Where the link lets them change, there are
        also `layers` and `tpmi`, `first_rb` and `num_rb`, and `power_db`.

    Raises:
        ValueError: The policy does not apply to the channel, or a recording is too short.
    """
    link, channel, snrs = checked_link(link), as_any_channel(channel), np.asarray(snr_db, float)
    num_slots = whole_number("num_slots", num_slots, link.srs.period_slots, MAX_TRAJECTORY_SLOTS)
    if snrs.shape not in ((), (num_slots,)) or not (abs(snrs) <= 100).all():
        raise ValueError(f"snr_db must be one number or {num_slots}, each from -100 to 100")
    types = _types(candidates, [channel])
    scheduler = Scheduler(link, types, one_of("report", report, REPORTS), recognizer, (), warmup_slots(link))
    run = Trajectory(link, channel, np.broadcast_to(snrs, num_slots), seed, "evaluation/0")
    mcs, option = scheduler.play(_checked(policy), [run])[0]
    (failed, bits), (part, precoder) = run.outcomes(mcs, option), np.divmod(option, len(link._precoders))
    columns: dict[str, Any] = {"mcs": mcs, "ack": (mcs >= 0) & ~failed, "bits": bits}
    if link.srs.num_ports > 1:
        columns |= {"layers": link._layers[option], "tpmi": np.array([own.tpmi for own in link._precoders])[precoder]}
    if link.allocation_rb:
        columns |= {"first_rb": run.first_rb[run.grants, part], "num_rb": run.num_rb}
    if link.power_spread_db:
        columns["power_db"] = run.power_db
    return pd.DataFrame(
        columns, pd.Index(run.slots, name="slot") if link.tdd else pd.RangeIndex(num_slots, name="slot")
    )


def _runs(
    link: Link, channel: AnyChannel, snr_db: float, count: int, length: int, seed: int, threads: int
) -> Iterator[list[Trajectory]]:
    """`count` stretches of `length` slots after a warm-up: each in a run of its own, or all in a recording's one."""
    runs, slots = (1, count * length) if isinstance(channel, Recorded) else (count, length)
    together: list[Trajectory] = []
    for index in tracked(range(runs), "Simulating"):
        together.append(
            Trajectory(link, channel, np.full(warmup_slots(link) + slots, snr_db), seed, f"evaluation/{index}")
        )
        # More runs than threads would only push each other out of the cache.
        is_full = len(together) == threads or len(together) * together[0].y.nbytes > _SIDE_BY_SIDE_BYTES
        if index + 1 == runs or is_full:
            yield together
            together = []


def _scores(run: Trajectory, played: Played, length: int) -> NDArray[np.float64]:
    """[stretch, 2]: the BLER of first transmissions, and the throughput."""
    stretch = (run.slots - warmup_slots(run.link)) // length
    count, is_scored = (len(run.snr_db) - warmup_slots(run.link)) // length, stretch >= 0
    failed, bits, sent = (
        np.bincount(stretch[is_scored], part[is_scored], count) for part in (*run.outcomes(*played), played.mcs >= 0)
    )
    return np.column_stack([failed / np.maximum(sent, 1), bits / (length * run.link.srs.slot_duration_s)])


def _case_rows(
    scheduler: Scheduler,
    policies: Mapping[str, str | CustomPolicy],
    count: int,
    length: int,
    seed: int,
    threads: int,
    case: tuple[AnyChannel, float],
) -> list[tuple[Any, ...]]:
    """Each policy's row for one channel and SNR, from `count` stretches of `length` slots."""
    (channel, snr), link = case, scheduler.link
    student, stretches, bound = special.stdtrit(count - 1, 0.975) / math.sqrt(count), [], 0.0
    used = np.zeros((len(policies), len(link.schemes.bits)), int)
    for runs in _runs(link, channel, snr, count, length, seed, threads):
        for run, *each in zip(runs, *(scheduler.play(policy, runs) for policy in policies.values()), strict=True):
            is_scored, options = run.slots >= scheduler.warmup, np.arange(len(link._layers))[None]
            most = ((run.failures == 0) * run.block_bits(options)).max(axis=(1, 2))[is_scored & ~run.missed]
            bound += most.sum() / (link.srs.slot_duration_s * count * length)
            used += [np.bincount(mcs[is_scored & (mcs >= 0)], minlength=used.shape[1]) for mcs, _ in each]
            stretches.append(np.stack([_scores(run, played, length) for played in each], axis=1))
    medians, means = (2 * used.cumsum(axis=1) < used.sum(axis=1)[:, None]).sum(axis=1), np.concatenate(stretches)
    rows = zip(policies, medians, means.mean(axis=0), means.std(axis=0, ddof=1), strict=True)
    return [(name, channel.name, snr, median, *mean, *(student * spread), bound) for name, median, mean, spread in rows]


def compare(
    channels: Iterable[AnyChannel | str] | AnyChannel | str,
    snr_db: ArrayLike = (0, 10, 20),
    num_slots: int = 20_000,
    *,
    seed: int,
    link: Link | None = None,
    candidates: Iterable[Channel | str] | None = None,
    srs: SRS | None = None,
    delay_ms: float = 4,
    report: str = "long-term",
    num_rx: int = 2,
    mcs_table: str = "qam64",
    bler_target: float = 0.1,
    max_transmissions: int = 1,
    impairments: Impairments | None = None,
    policies: Sequence[str] | Mapping[str, str | CustomPolicy] | None = None,
    recognizer: Any = None,
    tables: Iterable[MCSTable] = (),
) -> pd.DataFrame:
    """Score policies on the same fading, noise and decoding luck.

    The slots are scored on independent trajectories of about 2 s, each after a warm-up of 1 s. A `phy.Recorded` channel
    is played once, and must last for one warm-up and the slots. A long sweep of built-in policies runs in several
    threads or processes, as far as `fastchan.set_num_threads` allows, with the same result.

    Args:
        channels: One channel or name, or several.
        snr_db: One SNR or several, per resource element and antenna.
        num_slots: Scored slots for each channel and SNR.
        seed: The same seed gives the same draws.
        link: Any link, in place of the options below that are "as for `Link`".
        candidates: The types that policies may assume; by default `channels`.
        srs: As for `Link`.
        delay_ms: As for `Link`.
        report: What a table is looked up by: "long-term" (wideband MI over half a second), or the last SRS's "wideband"
            or "per-subcarrier" MI.
        num_rx: As for `Link`.
        mcs_table: As for `Link`.
        bler_target: As for `Link`.
        max_transmissions: As for `Link`.
        impairments: As for `Link`.
        policies: Built-in names; or a mapping from your names to those or to your own, each a function that takes the
            `Link` and returns a function from `Feedback` to an MCS. By default, all built-in ones that apply but
            "olla-sinr" and "wiener"; with `link`, the baselines that apply and "predictive".
        recognizer: A network to replace the `wct.Likelihood` of "recognized".
        tables: Tables to use rather than calibrate.

    Returns:
        A row for each policy, channel and SNR, with `median_mcs`, `bler` and `throughput_bps`, the half-widths of their
        95% intervals (`_ci`), and `clairvoyant_bps`, from always sending the largest block that will decode.

    Raises:
        ValueError: A policy does not apply to a channel, a table is for another link, or a recording is too short.
    """
    options: dict[str, Any] = {"max_transmissions": max_transmissions, "impairments": impairments}
    described = Link(srs or Link().srs, num_rx, delay_ms, mcs_table, bler_target, **options)
    if link is not None and (not isinstance(link, Link) or described != Link()):
        raise ValueError("give either a link.Link as link, or srs, num_rx and the other options that describe one")
    link = link or described
    simulated, snrs = as_channels(channels), [number("snr_db", snr, -100, 100) for snr in np.ravel(snr_db).tolist()]
    types, recordings = _types(candidates, simulated), [c for c in simulated if isinstance(c, Recorded)]
    slot_s, warmup, num_slots = (
        link.srs.slot_duration_s,
        warmup_slots(link),
        whole_number("num_slots", num_slots, 10, 10**9),
    )
    scheduler = Scheduler(link, types, one_of("report", report, REPORTS), recognizer, tables, warmup)
    if policies is None:
        policies = usual_policies(all(isinstance(channel, Channel) for channel in simulated), bool(types))
        if recognizer is None and any(channel.is_cdl for channel in types):  # the likelihood has no model of clusters
            policies = [name for name in policies if name != "recognized"]
        if link != described:
            policies = [
                "olla",
                *["olla-sinr"] * (link.sinr_error_db is not None),
                *["wiener"] * (not link.srs.hops),
                "predictive",
            ]
    named = (
        policies
        if isinstance(policies, Mapping)
        else {name: name for name in ([policies] if isinstance(policies, str) else policies)}
    )
    named = {name: _checked(policy) for name, policy in named.items()}
    if not named:
        raise ValueError("give at least one policy")
    count = max(4, math.ceil(num_slots * slot_s / _TRAJECTORY_S))
    length = num_slots // count if recordings else math.ceil(num_slots / count)
    for recorded in recordings:
        whole_number("num_slots for a recording", num_slots, 10, MAX_TRAJECTORY_SLOTS)
        if (room := int(recorded.duration_s / slot_s + 1e-6) - warmup) < count * length:
            raise ValueError(
                f"{recorded} ends at {recorded.duration_s:g} s, which leaves {max(room, 0):,} slots after the "
                f"warm-up of {warmup:,}, but num_slots is {num_slots:,}: lower it, or record for longer"
            )

    cases, rows = list(itertools.product(simulated, snrs)), []
    rows_of = partial(_case_rows, scheduler, named, count, length, seed)
    # A user's own policy may keep what it learns, and recordings and networks are costly to copy.
    can_spread = not recordings and recognizer is None and not any(map(callable, named.values()))
    is_slow = len(named) * len(cases[1:]) * count * (warmup + length) >= _LEAST_SPREAD_SLOTS
    spread = in_processes if num_threads() > _MOST_THREADS else side_by_side
    # The first case runs here, so that the others are handed the tables that it calibrates.
    here = partial(rows_of, num_threads())
    later = spread(partial(rows_of, 1), cases[1:]) if can_spread and is_slow else map(here, cases[1:])
    with Bar("Simulating") as bar:
        for done, own in enumerate(itertools.chain(map(here, cases[:1]), later), 1):
            rows += own
            bar(done / len(cases))
    columns = ["policy", "channel", "snr_db", "median_mcs", "bler", "throughput_bps", "bler_ci", "throughput_ci_bps"]
    return pd.DataFrame(rows, columns=[*columns, "clairvoyant_bps"])
