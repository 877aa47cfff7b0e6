"""Ways to choose the MCS. Each sees only the SRS and ACKs that have arrived; `known` is also told the type."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan._checks import whole_number
from fastchan.link import olla
from fastchan.link.adapter import Adapter
from fastchan.link.model import Link
from fastchan.link.tables import MCSTable, calibrate
from fastchan.link.trajectory import RETRANSMISSION, Choices, Trajectory
from fastchan.phy import Channel
from fastchan.wct.catalog import UNKNOWN
from fastchan.wct.likelihood import Likelihood

POLICIES = ("known", "recognized", "random", "olla", "predictive")
# `recognized` backs off by this step for each NACK, once it has used up the credit that its ACKs earned.
_BACK_OFF_STEP_DB, _BACK_OFF_CREDIT_DB = 0.03, 3.0


class Feedback(NamedTuple):
    """What a policy of your own is given before each slot.

    Attributes:
        slot: The radio slot to choose for.
        srs: All SRS that have arrived, oldest first: complex64 [SRS, rx, port, symbol, subcarrier].
        report_db: The latest report; NaN before the first.
        mcs: The MCS [slot] of the slots whose outcome has arrived, from slot 0; -1 where HARQ took the slot.
        acks: Whether each [slot] of those first transmissions was decoded.
    """

    slot: int
    srs: NDArray[np.complex64]
    report_db: float
    mcs: Choices
    acks: NDArray[np.bool_]


CustomPolicy = Callable[[Link], Callable[[Feedback], int]]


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
            recognizer._check_receiver(link.impairments)

    @cached_property
    def _recognizer(self) -> Any:
        if self._given is None:
            return Likelihood(self.candidates, self.link.srs, self.link.num_rx, self.link.impairments)
        # The period does not change a slot, only how correlated the slots are.
        recognizer = copy.copy(self._given)
        recognizer.srs = self.link.srs
        return recognizer

    def _table(self, channel: Channel) -> MCSTable:
        if channel not in self._tables:
            self._tables[channel] = calibrate(channel, self.link, self.report)
        return self._tables[channel]

    def _tables_of_candidates(self) -> list[MCSTable]:
        if not self.candidates:
            raise ValueError("the policies recognized and random need types to choose from: give candidates")
        return [self._table(channel) for channel in self.candidates]

    def known(self, run: Trajectory) -> Choices:
        if not isinstance(run.channel, Channel):
            raise ValueError(f"the policy known needs the channel's type, and {run.channel} has none")
        wishes = self._table(run.channel).choose(run.heard.report(self.report))
        return run.with_retransmissions(run.heard.by_slot(wishes, 0))

    def random(self, run: Trajectory) -> Choices:
        each = [table.choose(run.heard.report(self.report)) for table in self._tables_of_candidates()]
        options = run.heard.by_slot(np.column_stack(each), 0)
        drawn = run.rng(1).integers(len(self.candidates), size=len(options))
        return run.with_retransmissions(options[np.arange(len(options)), drawn])

    def recognized(self, run: Trajectory) -> Choices:
        """The highest MCS whose BLER over the posterior meets the target. "Unknown" takes the lowest table."""
        tables, reports = self._tables_of_candidates(), run.heard.report(self.report)
        names, posterior = self._recognizer.accumulate(run.y)
        each = np.array([table._margins_db(reports) for table in tables])
        margins, ambiguous = each[posterior.argmax(axis=1), np.arange(len(names))], posterior.max(axis=1) < 0.999
        bler = np.einsum("nt,tnm->nm", posterior[ambiguous], [table.bler(reports[ambiguous]) for table in tables])
        spreads = posterior[ambiguous] @ [table.spreads_db for table in tables]
        margins[ambiguous] = spreads * (
            special.ndtri(self.link.bler_target) - special.ndtri(bler.clip(1e-12, 1 - 1e-12))
        )
        margins[names == UNKNOWN] = each[:, names == UNKNOWN].min(axis=0)
        back_off = [(_BACK_OFF_STEP_DB, self.link.bler_target)]
        return olla.outer_loop(run, run.heard.by_slot(margins, olla.NO_REPORT_DB), back_off, _BACK_OFF_CREDIT_DB, 0)[0]

    def olla(self, run: Trajectory) -> Choices:
        report, step_db, target = olla.tuned(run, self.warmup)
        return olla.olla(run, report, [(step_db, target)])[0]

    def predictive(self, run: Trajectory) -> Choices:
        adapter, srs, delay = Adapter(self.link), self.link.srs, self.link.delay_slots
        mcs = np.zeros(len(run.snr_db), np.int64)
        for slot in range(len(mcs)):
            if (sent := slot - delay) >= 0:
                if sent % srs.period_slots == srs.offset_slots:
                    adapter.hear(run.y[sent // srs.period_slots], sent)
                if (used := int(mcs[sent])) != RETRANSMISSION:
                    adapter.acknowledge(sent, used, not run.failures[sent, used])
            if mcs[slot] != RETRANSMISSION:
                run.send(mcs, slot, adapter.choose(slot))
        return mcs

    def custom(self, make: CustomPolicy, run: Trajectory) -> Choices:
        heard, choose, count = run.heard, make(self.link), len(run.snr_db)
        reports = heard.by_slot(heard.report(self.report)[:, 2], np.nan).tolist()
        mcs, acks, y = np.zeros(count, np.int64), np.zeros(count, bool), run.y.view()
        y.flags.writeable = False
        shown_mcs, shown_acks = mcs.copy(), acks.copy()
        for slot, latest in enumerate(heard.latest.tolist()):
            if arrived := max(0, slot - self.link.delay_slots + 1):
                shown_mcs[arrived - 1], shown_acks[arrived - 1] = mcs[arrived - 1], acks[arrived - 1]
            if mcs[slot] != RETRANSMISSION:
                feedback = Feedback(slot, y[: latest + 1], reports[slot], shown_mcs[:arrived], shown_acks[:arrived])
                chosen = whole_number("a policy's MCS", choose(feedback), 0, run.failures.shape[1] - 1)
                acks[slot] = not run.send(mcs, slot, chosen)
        return mcs


def _tone_hz(srs: Any) -> tuple[int, float]:
    return srs.comb, srs.spacing_hz
