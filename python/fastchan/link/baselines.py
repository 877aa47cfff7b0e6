"""The baselines, which are outer loops on one guide or another, and their tuning."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._arrays import Vector
from fastchan._backend import HOST
from fastchan.link import wiener
from fastchan.link.model import Link
from fastchan.link.observations import LONG_TERM_S, REPORTS, running_mean
from fastchan.link.trajectory import MEASURED_ORDER, Choices, Played, Trajectory
from fastchan.phy.channels.kinds import AnyChannel
from fastchan.phy.channels.recorded import Recorded

BASELINES = ("olla", "olla-sinr", "wiener")
STEPS_DB = (0.01, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0, 2.0)
TARGET_SHARES = (1.0, 0.85, 0.6, 0.3, 0.1)  # of the link's BLER target
NO_REPORT_DB = -100.0
_MEMORIES = (1, 2, 5, 30)  # grants, of a running mean of the data's SINR
_TOLERANCE = 1.02  # on the BLER target, which an outer loop meets only in the long run
_TUNING_RUNS, _TUNING_GRANTS, _MOST_TUNING_SLOTS = 4, 3000, 100_000
_MOST_COLD_RUNS = 60


class Guide(NamedTuple):
    """What an outer loop corrects: an option for each grant, and its SINR [grant, order], worked out when asked for."""

    options: Choices
    sinr_db: Callable[[], Vector]


class Setting(NamedTuple):
    guide: int
    step_db: float
    bler_target: float
    first_offset_db: float  # where the loop settles, so that a short run meets the target too


def outer_loop(
    run: Trajectory,
    options: Choices,
    margins_db: Vector,
    settings: Sequence[Sequence[float]] | Vector,
    most_offset_db: float = 30.0,
    most_used_db: float = 30.0,
) -> tuple[NDArray[np.int8], Vector]:
    """[setting, grant]: the highest MCS whose margin [grant, mcs] holds, with an offset that ACKs steer; and its last.

    A setting is the step down in dB, the BLER target and the first offset. One above `most_used_db` is only a credit.
    """
    link, out, last_db = run.link, np.empty((len(settings), len(margins_db)), np.int8), np.empty(len(settings))
    HOST.run(
        jobs.OuterLoop(
            margins_db=HOST.array(margins_db),
            failures=run.failures.reshape(-1, margins_db.shape[1]).take(run.grants * len(link._layers) + options, 0),
            missed=run.missed,
            num_grants=len(margins_db),
            num_mcs=margins_db.shape[1],
            settings=np.array(settings, float),
            num_settings=len(settings),
            delay=link.delay_grants,
            max_transmissions=link.max_transmissions,
            most_offset_db=most_offset_db,
            most_used_db=most_used_db,
            out=out,
            last_offset_db=last_db,
        )
    )
    return out, last_db


def report_db(run: Trajectory, kind: str) -> Vector:
    """[grant, order]: a kind of report, for the usual option and the grant's power."""
    link, heard, power_db = run.link, run.heard, run.power_db[:, None]
    whole_db = heard.by_slot(heard.report(kind), NO_REPORT_DB) + power_db
    if len(link._layers) == 1 and not link.allocation_rb:
        return whole_db
    gap_db = (
        run.last_quality_db[run.grants, run.usual_options] - heard.report("per-subcarrier")[heard.latest] - power_db
    )
    if kind == "long-term":
        keep = np.exp(-link.srs.slot_duration_s * len(run.snr_db) / len(run.grants) / LONG_TERM_S)
        for rows in (link._layers[run.usual_options] == layers for layers in (1, 2)):
            gap_db[rows] = np.transpose([running_mean(own, keep) for own in gap_db[rows].T])
    return whole_db + gap_db * (heard.latest >= 0)[:, None]


def _corrected(run: Trajectory, options: Choices, sinr_db: Vector) -> Iterator[Guide]:
    """`sinr_db`, plus running means of what the data's SINR differed from it by."""
    errors_db = (run.measured_db[run.grants, options] - sinr_db[:, MEASURED_ORDER]).clip(-100, 100)
    measured = np.flatnonzero(~run.missed & (run.heard.latest >= 0))
    arrived = np.searchsorted(run.slots[measured] + run.link.delay_slots, run.slots, "right")

    def with_mean(memory: int) -> Guide:
        return Guide(
            options, lambda: sinr_db + np.r_[0, running_mean(errors_db[measured], 1 - 1 / memory)][arrived, None]
        )

    return map(with_mean, _MEMORIES)


def guides(run: Trajectory, baseline: str) -> list[Guide]:
    is_measured, options = run.link.sinr_error_db is not None, run.usual_options
    if baseline == "olla":
        return [Guide(options, lambda kind=kind: report_db(run, kind)) for kind in REPORTS]  # type: ignore[misc]
    if baseline == "wiener":
        options = run.best_options(predicted_db := wiener.predicted_db(run))
        own_db = predicted_db[run.grants, options] + NO_REPORT_DB * (run.heard.latest < 0)[:, None]
        return [Guide(options, lambda: own_db), *(_corrected(run, options, own_db) if is_measured else ())]
    if not is_measured:
        raise ValueError("the policy olla-sinr needs a link that measures the data's SINR: give sinr_error_db")
    # A mean of the data's SINR alone follows from the long-term report, which barely moves.
    return [own for kind in REPORTS[::2] for own in _corrected(run, options, report_db(run, kind))]


def _margins_db(run: Trajectory, guide: Guide) -> Vector:
    """[grant, mcs], over the thresholds in white noise."""
    link = run.link
    thresholds_db = [
        [link._schemes(rbs, layers + 1).needed_db(link.bler_target) for layers in range(link.max_layers)]
        for rbs in link.sizes_rb
    ]
    margins_db = guide.sinr_db().take(link.schemes.order, axis=1)
    margins_db -= np.vstack(thresholds_db).take(run.size * link.max_layers + link._layers[guide.options] - 1, axis=0)
    return margins_db


def _best(link: Link, channel: AnyChannel, baseline: str, snr_db: Vector, skipped: int) -> Setting:
    loops = list(itertools.product(STEPS_DB, [share * link.bler_target for share in TARGET_SHARES]))
    totals, settings = [], dict[int, Vector]()
    runs = _TUNING_RUNS if skipped else min(_TUNING_RUNS * _TUNING_GRANTS // len(snr_db), _MOST_COLD_RUNS)
    for index in range(runs):
        run = Trajectory(link, channel, snr_db, 0, f"tuning/{index}")
        counted = slice(np.searchsorted(run.slots, skipped), None)
        for place, guide in enumerate(guides(run, baseline)):
            margins_db, own = _margins_db(run, guide), settings.setdefault(place, np.c_[loops, np.zeros(len(loops))])
            for _ in range(1 if index else 2):  # the first only finds where each loop settles
                mcs, last_db = outer_loop(run, guide.options, margins_db, own)
                own[:, 2] += (last_db - own[:, 2]) / (index + 1)
            failed, bits = run.outcomes(mcs, guide.options)
            # Errors that even MCS 0 would make are not held against a setting.
            parts = bits, failed & (run.failures[run.grants, guide.options, 0] == 0), mcs >= 0
            totals.append([part[:, counted].sum(axis=1) for part in parts])
    throughput, failed, sent = np.reshape(totals, (runs, len(settings), 3, len(loops))).sum(axis=0).swapaxes(0, 1)
    bler = failed / np.maximum(sent, 1)
    fair = bler <= max(_TOLERANCE * link.bler_target, bler.min())
    place, loop = map(int, np.unravel_index(np.argmax(np.where(fair, throughput, -1)), fair.shape))
    return Setting(place, *settings[place][loop].tolist())


@lru_cache(maxsize=1024)
def _best_at_one_snr(
    link: Link, channel: AnyChannel, baseline: str, snr_db: float, warmup: int, most_slots: int
) -> Setting:
    if most_slots <= warmup:  # such a run is all cold start
        return _best(link, channel, baseline, np.full(most_slots, snr_db), 0)
    slots = _TUNING_GRANTS * len(link.tdd or "U") // (link.tdd or "U").count("U")
    return _best(link, channel, baseline, np.full(warmup + slots, snr_db), warmup)


def tuned(run: Trajectory, baseline: str, warmup: int) -> Setting:
    """The setting with the most throughput within the BLER target, on trajectories of their own.

    They have the run's channel and course of SNR. A recording has no other trajectory, so there only the noise
    differs, and the baseline has the benefit of hindsight.
    """
    if isinstance(run.channel, Recorded) or np.ptp(run.snr_db):
        snr_db = run.snr_db[:_MOST_TUNING_SLOTS]
        return _best(run.link, run.channel, baseline, snr_db, min(warmup, len(snr_db) // 2))
    return _best_at_one_snr(
        run.link, run.channel, baseline, float(run.snr_db[0]), warmup, min(len(run.snr_db), warmup + 1)
    )


def play(run: Trajectory, baseline: str, warmup: int) -> Played:
    place, *setting = tuned(run, baseline, warmup)
    guide = guides(run, baseline)[int(place)]
    return Played(
        outer_loop(run, guide.options, _margins_db(run, guide), [setting])[0][0].astype(np.int64), guide.options
    )
