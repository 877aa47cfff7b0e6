"""Ways to choose the MCS. Each sees only the SRS and ACKs that have arrived; `known` is also told the type."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan import _jobs as jobs
from fastchan._backend import Backend, backend_for
from fastchan._checks import whole_number
from fastchan.link import baselines
from fastchan.link.adapter_setup import heard_noise, new_state
from fastchan.link.model import Link
from fastchan.link.tables import MCSTable, calibrate
from fastchan.link.trajectory import MEASURED_ORDER, RETRANSMISSION, Choices, Played, Trajectory
from fastchan.phy import Channel
from fastchan.wct.catalog import UNKNOWN
from fastchan.wct.likelihood import Likelihood

POLICIES = ("known", "recognized", "random", "olla", "predictive")
ALL_POLICIES = (*POLICIES[:3], *baselines.BASELINES, "predictive")
# `recognized` backs off by this step for each NACK, once it has used up the credit that its ACKs earned.
_BACK_OFF_STEP_DB, _BACK_OFF_CREDIT_DB = 0.03, 3.0


class Feedback(NamedTuple):
    """What a policy of your own is given before each slot.

    Attributes:
        slot: The radio slot to choose for.
        srs: All SRS that have arrived, oldest first: complex64 [SRS, rx, port, symbol, subcarrier].
        report_db: The latest report, for this grant; NaN before the first.
        mcs: The MCS [grant] of the grants whose outcome has arrived, from the first; -1 where HARQ took one, and -2
            where the user missed it. Without TDD, grant i is slot i.
        acks: Whether each [grant] of those first transmissions was decoded.
        sinr_db: The SINR that the receiver measured on each [grant] of those; NaN where it did not.
        power_db: The power of this grant, over the SRS's.
        num_rb: Its size.
        layers: Its layers. These, the precoder and the part of the band are the best by the last SRS.
    """

    slot: int
    srs: NDArray[np.complex64]
    report_db: float
    mcs: Choices
    acks: NDArray[np.bool_]
    sinr_db: NDArray[np.float64]
    power_db: float
    num_rb: int
    layers: int


CustomPolicy = Callable[[Link], Callable[[Feedback], int]]


def usual_policies(all_have_types: bool, has_candidates: bool) -> tuple[str, ...]:
    """A drop or a recording has no type to be known."""
    return POLICIES if all_have_types else POLICIES[1 if has_candidates else 3 :]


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

    def known(self, run: Trajectory) -> Played:
        if not isinstance(run.channel, Channel):
            raise ValueError(f"the policy known needs the channel's type, and {run.channel} has none")
        return run.with_retransmissions(self._table(run.channel).choose(baselines.report_db(run, self.report)))

    def random(self, run: Trajectory) -> Played:
        tables, reports = self._tables_of_candidates(), baselines.report_db(run, self.report)
        drawn, mcs = run.policy_rng().integers(len(tables), size=len(reports)), np.empty(len(reports), np.int64)
        for place, table in enumerate(tables):
            mcs[drawn == place] = table.choose(reports[drawn == place])
        return run.with_retransmissions(mcs)

    def recognized(self, run: Trajectory) -> Played:
        """The highest MCS whose BLER over the posterior meets the target. "Unknown" takes the lowest table."""
        tables, reports = self._tables_of_candidates(), run.heard.report(self.report)
        if self._given is None:
            names, posterior = self._recognizer._accumulate(run.y, True, run.occasions)
        else:
            names, posterior = self._recognizer.accumulate(run.y)
        thresholds_db, ambiguous = np.array([table.thresholds_db for table in tables]), posterior.max(axis=1) < 0.999
        by_mcs = reports.take(self.link.schemes.order, axis=1)
        margins = by_mcs - thresholds_db.take(posterior.argmax(axis=1), axis=0)
        bler = np.einsum("nt,tnm->nm", posterior[ambiguous], [table.bler(reports[ambiguous]) for table in tables])
        spreads = posterior[ambiguous] @ [table.spreads_db for table in tables]
        margins[ambiguous] = spreads * (
            special.ndtri(self.link.bler_target) - special.ndtri(bler.clip(1e-12, 1 - 1e-12))
        )
        margins[names == UNKNOWN] = by_mcs[names == UNKNOWN] - thresholds_db.max(axis=0)
        margins = run.heard.by_slot(margins, baselines.NO_REPORT_DB) + run.power_db[:, None]
        back_off = [(_BACK_OFF_STEP_DB, self.link.bler_target, 0)]
        mcs = baselines.outer_loop(run, run.usual_options, margins, back_off, _BACK_OFF_CREDIT_DB, 0)[0]
        return Played(mcs[0].astype(np.int64), run.usual_options)

    def custom(self, make: CustomPolicy, run: Trajectory) -> Played:
        link, heard, choose, count = self.link, run.heard, make(self.link), len(run.grants)
        reports = np.where(heard.latest < 0, np.nan, baselines.report_db(run, self.report)[:, MEASURED_ORDER])
        mcs, acks, y = np.zeros(count, np.int64), np.zeros(count, bool), run.y.view()
        y.flags.writeable = False
        shown_mcs, shown_acks, shown_db, shown = mcs.copy(), acks.copy(), np.full(count, np.nan), 0
        arrived = np.searchsorted(run.slots + link.delay_slots, run.slots, "right")
        columns = run.slots, heard.latest, reports, arrived, run.power_db, run.num_rb, link._layers[run.usual_options]
        for grant, (slot, latest, report, known, *own) in enumerate(zip(*(c.tolist() for c in columns), strict=True)):
            for sent in range(shown, shown := known):
                shown_mcs[sent], shown_acks[sent] = mcs[sent], acks[sent]
                shown_db[sent] = run.measured_db[sent, run.usual_options[sent]] if mcs[sent] >= 0 else np.nan
            if mcs[grant] != RETRANSMISSION:
                outcomes = shown_mcs[:known], shown_acks[:known], shown_db[:known]
                chosen = choose(Feedback(slot, y[: latest + 1], report, *outcomes, *own))
                acks[grant] = (
                    run.send(mcs, grant, whole_number("a policy's MCS", chosen, 0, len(link.schemes.bits) - 1)) == 0
                )
        return Played(mcs, run.usual_options)

    def play(self, policy: str | CustomPolicy, runs: Sequence[Trajectory]) -> list[Played]:
        """`runs` are of one length."""
        if callable(policy):
            return [self.custom(policy, run) for run in runs]
        if policy in baselines.BASELINES:
            return [baselines.play(run, policy, self.warmup) for run in runs]
        return predictive(runs) if policy == "predictive" else list(map(getattr(self, policy), runs))


def _stacked(backend: Backend, runs: Sequence[Trajectory], part: Callable[[Trajectory], Any], dtype: Any) -> Any:
    return backend.array(part(runs[0]) if len(runs) == 1 else np.stack(list(map(part, runs))), dtype)


def soundings_of(backend: Backend, runs: Sequence[Trajectory]) -> jobs.Soundings:
    return jobs.Soundings(
        count=len(runs[0].occasions.y),
        y=_stacked(backend, runs, lambda run: run.occasions.y, np.complex64).view(np.float32),
        noise=_stacked(backend, runs, lambda run: heard_noise(run.occasions), float),
        rb_noise=_stacked(backend, runs, lambda run: run.occasions.rb_noise, np.float32),
        when=backend.array(runs[0].link.band.when(np.arange(len(runs[0].y))), np.int64),
    )


def predictive(runs: Sequence[Trajectory], device: str | None = None) -> list[Played]:
    """An adapter on each of `runs`, side by side in the kernel that `link.Adapter` calls."""
    link, slots = runs[0].link, runs[0].slots
    with backend_for(device=device) as backend:
        stacked = partial(_stacked, backend, runs)
        mcs, option = backend.xp.empty((2, len(runs), len(slots)), np.int64)
        backend.run(
            jobs.PlayLinks(
                state=new_state(backend, link, len(runs)),
                heard=soundings_of(backend, runs),
                grants=len(slots),
                parts=link.num_parts,
                sizes=len(link.sizes_rb),
                delay_slots=link.delay_slots,
                delay_grants=link.delay_grants,
                max_transmissions=link.max_transmissions,
                slots=backend.array(slots, np.int64),
                spans=stacked(lambda run: run.spans, np.int32),
                size_of=stacked(lambda run: run.size, np.int64),
                schemes=backend.array(list(map(link._kernel_schemes, link.sizes_rb)), np.float32),
                power_db=stacked(lambda run: run.power_db, float),
                missed=stacked(lambda run: run.missed, bool),
                failures=stacked(lambda run: run.failures, np.uint8),
                sinr_db=stacked(lambda run: run.measured_db, float),
                mcs=mcs,
                option=option,
            )
        )
        return list(map(Played, backend.to_host(mcs), backend.to_host(option)))


def _tone_hz(srs: Any) -> tuple[int, float]:
    return srs.comb, srs.spacing_hz
