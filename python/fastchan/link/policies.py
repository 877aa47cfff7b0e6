"""Ways to choose the MCS. Each sees only the SRS and ACKs that have arrived; `known` is also told the type."""

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastchan._backend import backend_for
from fastchan._checks import whole_number
from fastchan.link.information import Vector
from fastchan.link.model import Link
from fastchan.link.prediction import SNR_STEP_DB, extrapolate, predictor
from fastchan.link.tables import MCSTable, calibrate, highest
from fastchan.link.trajectory import REPORTS, Trajectory
from fastchan.phy import Channel
from fastchan.wct.catalog import UNKNOWN
from fastchan.wct.likelihood import Likelihood
from fastchan.wct.tracking import Track

Choices = NDArray[np.int64]

POLICIES = ("known", "recognized", "random", "olla", "predictive")
OLLA_STEPS_DB = (0.01, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0, 2.0)
_TUNING_RUNS, _TUNING_SLOTS = 4, 3000
_GUARD_STEP_DB, _GUARD_MOST_DB = 0.05, 0.0
_NO_REPORT_DB = -100.0


class Feedback(NamedTuple):
    """What a policy of your own is given before each slot."""

    slot: int
    srs: NDArray[np.complex64]  # all that has arrived, oldest first: [SRS, rx, port, symbol, subcarrier]
    report_db: float  # the latest; NaN before the first
    mcs: Choices  # of the slots whose outcome has arrived, from slot 0
    acks: NDArray[np.bool_]


CustomPolicy = Callable[[Link], Callable[[Feedback], int]]


def outer_loop(run: Trajectory, scores_db: Vector, steps_db: Sequence[float], most_offset_db: float = 30.0) -> Choices:
    """[step, slot]: the MCS by AWGN thresholds on `scores_db` [slot, order], plus an offset that ACKs steer."""
    link, out = run.link, np.empty((len(steps_db), len(scores_db)), np.int64)
    schemes = link.schemes
    table = schemes.needed_db(link.bler_target), schemes.order, len(schemes.qm)
    loop = np.array(steps_db, float), len(steps_db), link.delay_slots, link.bler_target, most_offset_db
    with backend_for() as backend:
        backend.run("OuterLoop", backend.array(scores_db), run.decodes, len(scores_db), *table, *loop, out)
    return out


def _olla(run: Trajectory, report: str, steps_db: Sequence[float]) -> Choices:
    return outer_loop(run, run.heard.by_slot(run.heard.report(report), _NO_REPORT_DB), steps_db)


@lru_cache(maxsize=1024)
def tuned_olla(link: Link, channel: Channel, snr_db: float, warmup: int) -> tuple[str, float]:
    """The report and step with the most throughput near the BLER target, on trajectories of their own."""
    totals = np.zeros((2, len(REPORTS), len(OLLA_STEPS_DB)))
    for index in range(_TUNING_RUNS):
        run = Trajectory(link, channel, np.full(warmup + _TUNING_SLOTS, snr_db), 0, f"tuning/{index}")
        mcs = np.array([_olla(run, report, OLLA_STEPS_DB) for report in REPORTS])[..., warmup:]
        acks = run.decodes[np.arange(warmup, warmup + _TUNING_SLOTS), mcs]
        # Errors that even MCS 0 would make are not held against a setting.
        totals += (link.schemes.bits[mcs] * acks).mean(axis=2), (~acks & run.decodes[warmup:, 0]).mean(axis=2)
    throughput, bler = totals / _TUNING_RUNS
    fair = bler <= max(1.15 * link.bler_target, bler.min())
    report, step = np.unravel_index(np.argmax(np.where(fair, throughput, -1)), fair.shape)
    return REPORTS[report], OLLA_STEPS_DB[step]


class Scheduler:
    """The built-in policies for one link, one list of candidate types and one kind of report."""

    def __init__(
        self,
        link: Link,
        candidates: Sequence[Channel],
        report: str,
        recognizer: Any,
        tables: Iterable[MCSTable],
        warmup: int,
    ) -> None:
        self.link, self.candidates, self.report, self.warmup = link, tuple(candidates), report, warmup
        self._given, self._tables = recognizer, dict[Channel, MCSTable]()
        self._tracked: tuple[Trajectory, Track] | None = None
        for table in tables:
            if (table.link, table.report) != (link, report):
                raise ValueError(
                    f"the table for {table.channel} was calibrated for another link or report "
                    f"({table.link.srs.num_rb} RB, {table.link.num_rx} antennas, {table.report}): "
                    "calibrate it for this one"
                )
            self._tables[table.channel] = table
        if recognizer is not None:
            same_band = recognizer.slot_shape == (link.num_rx, 1, link.srs.num_symbols, link.srs.num_subcarriers)
            if recognizer.types != self.candidates or not same_band or _tone_hz(recognizer.srs) != _tone_hz(link.srs):
                raise ValueError(
                    "the recognizer must have the candidates as its types, and the link's SRS layout and num_rx"
                )

    @cached_property
    def _recognizer(self) -> Any:
        if self._given is None:
            return Likelihood(self.candidates, self.link.srs, self.link.num_rx, impairments=None)
        # The period does not change a slot, only how correlated the slots are.
        recognizer = copy.copy(self._given)
        recognizer.srs = self.link.srs
        return recognizer

    def _table(self, channel: Channel) -> MCSTable:
        return self._tables.get(channel) or calibrate(channel, self.link, self.report)

    def _track(self, run: Trajectory) -> Track:
        if self._tracked is None or self._tracked[0] is not run:
            self._tracked = run, self._recognizer.accumulate(run.heard.y)
        return self._tracked[1]

    def known(self, run: Trajectory) -> Choices:
        return run.heard.by_slot(self._table(run.channel).choose(run.heard.report(self.report)), 0)

    def _each_table(self, run: Trajectory) -> Choices:
        return np.column_stack([self._table(c).choose(run.heard.report(self.report)) for c in self.candidates])

    def random(self, run: Trajectory) -> Choices:
        options = run.heard.by_slot(self._each_table(run), 0)
        return options[np.arange(len(options)), run.rng(1).integers(len(self.candidates), size=len(options))]

    def recognized(self, run: Trajectory) -> Choices:
        """The highest MCS whose BLER over the posterior meets the target. "Unknown" takes the lowest table."""
        (names, posterior), options = self._track(run), self._each_table(run)
        mcs = options[np.arange(len(options)), posterior.argmax(axis=1)]
        unsure = posterior.max(axis=1) < 0.999
        blers = np.array([self._table(c).bler(run.heard.report(self.report)[unsure]) for c in self.candidates])
        mcs[unsure] = highest(np.einsum("nt,tnm->nm", posterior[unsure], blers) <= self.link.bler_target)
        return run.heard.by_slot(np.where(names == UNKNOWN, options.min(axis=1), mcs), 0)

    def olla(self, run: Trajectory) -> Choices:
        report, step = tuned_olla(self.link, run.channel, float(run.snr_db[0]), self.warmup)
        return _olla(run, report, [step])[0]

    def predictive(self, run: Trajectory) -> Choices:
        """Wiener prediction for the likeliest type; an outer loop backs off if errors exceed the target."""
        heard, (names, posterior) = run.heard, self._track(run)
        scores = heard.by_slot(extrapolate(heard), _NO_REPORT_DB)  # stands where the type is unknown
        types = heard.by_slot(np.where(names == UNKNOWN, -1, posterior.argmax(axis=1)), -1)
        per_antenna_db = heard.report("long-term")[:, 0] - 10 * np.log10(self.link.num_rx)
        levels = heard.by_slot(np.round(per_antenna_db / SNR_STEP_DB).clip(-5, 14).astype(int), 0)
        for index, level in itertools.product(np.unique(types[types >= 0]).tolist(), np.unique(levels).tolist()):
            if len(slots := np.flatnonzero((types == index) & (levels == level))):
                scores[slots] = predictor(self.candidates[index], self.link, float(SNR_STEP_DB * level))(heard, slots)
        return outer_loop(run, scores, [_GUARD_STEP_DB], _GUARD_MOST_DB)[0]

    def custom(self, make: CustomPolicy, run: Trajectory) -> Choices:
        heard, choose, count = run.heard, make(self.link), len(run.decodes)
        reports = heard.by_slot(heard.report(self.report)[:, 2], np.nan).tolist()
        mcs, acks, y = np.zeros(count, np.int64), np.zeros(count, bool), heard.y.view()
        y.flags.writeable = False
        shown_mcs, shown_acks = mcs.copy(), acks.copy()
        for slot, latest in enumerate(heard.latest.tolist()):
            if arrived := max(0, slot - self.link.delay_slots + 1):
                shown_mcs[arrived - 1], shown_acks[arrived - 1] = mcs[arrived - 1], acks[arrived - 1]
            feedback = Feedback(slot, y[: latest + 1], reports[slot], shown_mcs[:arrived], shown_acks[:arrived])
            mcs[slot] = whole_number("a policy's MCS", choose(feedback), 0, run.decodes.shape[1] - 1)
            acks[slot] = run.decodes[slot, mcs[slot]]
        return mcs


def _tone_hz(srs: Any) -> tuple[int, float]:
    return srs.comb, srs.spacing_hz
