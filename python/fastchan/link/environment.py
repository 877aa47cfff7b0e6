"""The link as a Gymnasium environment."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan._checks import one_of, whole_number
from fastchan.link import baselines
from fastchan.link.comparison import MAX_TRAJECTORY_SLOTS, as_channels, warmup_slots
from fastchan.link.model import Link, checked_link
from fastchan.link.observations import REPORTS
from fastchan.link.policies import Scheduler
from fastchan.link.trajectory import MEASURED_ORDER, RETRANSMISSION, Choices, Trajectory
from fastchan.phy.channels.kinds import AnyChannel
from fastchan.phy.synthesis.ranges import Range, checked_range

try:
    import gymnasium
except ImportError as error:
    raise ImportError(f"link.Environment needs Gymnasium ({error}): install fastchan's `rl` extra") from error

BASELINES = (*baselines.BASELINES, "predictive")
_REPORT_RANGE_DB = (-40.0, 60.0)
_AGE, _ACK, _MCS, _BUSY, _SINR, _POWER, _SIZE, _LAYERS = range(len(REPORTS), len(REPORTS) + 8)

Observation = NDArray[np.float32]


class Environment(gymnasium.Env[Observation, Any]):
    """Link adaptation as a Gymnasium environment: a step is a grant, and the action its MCS. It needs the `rl` extra.

    An episode starts cold. After `reset(seed=s)` it is the trajectory of `link.simulate` with that seed. An observation
    holds:

    - 0, 1, 2: the long-term, wideband and per-subcarrier reports of the last SRS to arrive, in dB (-40 before the
      first)
    - 3: how many slots ago that SRS arrived
    - 4, 5: the first transmission whose outcome arrives now, as 1 (ACK), -1 (NACK) or 0 (none), and its MCS (or -1)
    - 6: 1 if a retransmission takes this slot, so that the action has no effect

    On a link that measures the data's SINR, or whose grants differ, there are four more:

    - 7: the SINR that was measured on that first transmission, in dB (-40 for none)
    - 8, 9, 10: this grant's power in dB, its resource blocks and its layers

    The reports are for this grant, whose layers, precoder and part of the band are the best by the last SRS.

    The reward is the bits that the slot's new block delivers in the end, over those of the largest block. It comes at
    once, before the ACK, so it is for learning and is no input of a fair policy. `info` holds those `bits`.

    Args:
        channels: One channel or name, or several of which each episode draws one.
        snr_db: One SNR, or the (lowest, highest) between which each episode's is uniform.
        num_slots: Radio slots in an episode; without TDD, its steps.
        link: The link; by default one with HARQ of up to four transmissions.
        render_mode: Gymnasium's; only None.
    """

    def __init__(
        self,
        channels: Iterable[AnyChannel | str] | AnyChannel | str = "EVA30",
        snr_db: Range = (5, 20),
        num_slots: int = 2000,
        link: Link | None = None,
        render_mode: None = None,
    ) -> None:
        if render_mode is not None:
            raise ValueError(f"the environment draws nothing, so render_mode must be None, not {render_mode!r}")
        self.link = link = checked_link(link, max_transmissions=4)
        self.channels, self.snr_db = as_channels(channels), checked_range("snr_db", snr_db, -100, 100)
        for channel in self.channels:
            if (array := getattr(channel, "rx_array", None)) and (count := array.num_antennas) != link.num_rx:
                raise ValueError(f"{channel} has {count} receive antennas: give link=Link(num_rx={count})")
        self.num_slots = whole_number("num_slots", num_slots, link.srs.period_slots, MAX_TRAJECTORY_SLOTS)
        self._steps, self._delay = len(link.data_slots(self.num_slots)), link.delay_grants
        if not self._steps:
            raise ValueError(f"num_slots is {num_slots}, which ends before the first U of {link.tdd}")
        self._most_bits, self._highest = int(link._bits.max()), len(link.schemes.bits) - 1
        ends = [_REPORT_RANGE_DB] * len(REPORTS) + [(0, link.srs.period_slots), (-1, 1), (-1, self._highest), (0, 1)]
        if link.sinr_error_db is not None or link.power_spread_db or link.allocation_rb or link.max_layers > 1:
            ends += [_REPORT_RANGE_DB, (-30, 30), (0, link.num_rb), (0, 2)]
        self._observed = len(ends)
        low, high = np.array(ends, np.float32).T
        self.observation_space = gymnasium.spaces.Box(low, high)
        self.action_space = gymnasium.spaces.Discrete(self._highest + 1)
        self._seed: int | None = None
        self._episode, self.slot = 0, self._steps

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start the next episode, or the first of `seed`.

        It takes no `options`. `info` names the channel and the SNR.
        """
        if options:
            raise ValueError(f"reset takes no options, but was given {options!r}")
        super().reset(seed=seed)
        if seed is not None or self._seed is None:
            self._seed, self._episode = int(self.np_random.integers(2**63)) if seed is None else seed, 0
        channel = self.channels[self.np_random.integers(len(self.channels))]
        snr_db, link, count = self.np_random.uniform(*self.snr_db), self.link, self.num_slots
        self._run = run = Trajectory(link, channel, np.full(count, snr_db), self._seed, f"evaluation/{self._episode}")
        self._episode, self.slot, self._mcs = self._episode + 1, 0, np.zeros(self._steps + 1, np.int64)

        # A row for each grant, and the last again for after it. Steps fill in the outcomes.
        table, latest = np.zeros((self._steps, _LAYERS + 1), np.float32), run.heard.latest
        reports = np.column_stack([baselines.report_db(run, kind)[:, MEASURED_ORDER] for kind in REPORTS])
        ages = (run.slots - link.delay_slots - link.srs.offset_slots) % link.srs.period_slots
        table[:, :_AGE], table[:, _AGE] = reports.clip(*_REPORT_RANGE_DB), ages * (latest >= 0)
        table[:, _MCS], table[:, _SINR] = -1, _REPORT_RANGE_DB[0]
        table[:, _POWER:] = np.column_stack([run.power_db, run.num_rb, link._layers[run.usual_options]])
        self._observations = np.vstack([table, table[-1]])[:, : self._observed]
        self._bits = run.block_bits(run.usual_options)
        return self._observations[0].copy(), {"channel": channel.name, "snr_db": snr_db}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if (slot := self.slot) >= self._steps:
            raise RuntimeError("no episode is running: call reset")
        table, run, bits = self._observations, self._run, 0
        mcs = whole_number("the action", action, 0, self._highest)
        if self._mcs.item(slot) != RETRANSMISSION and (failures := run.send(self._mcs, slot, mcs)) is not None:
            bits = self._bits.item(slot, mcs) if failures < self.link.max_transmissions else 0
            if (due := slot + self._delay) <= self._steps:
                table[due, _ACK], table[due, _MCS] = -1 if failures else 1, mcs
                if self.link.sinr_error_db is not None:
                    table[due, _SINR] = np.clip(run.measured_db[slot, run.usual_options[slot]], *_REPORT_RANGE_DB)
        self.slot = slot = slot + 1
        observation = table[slot].copy()
        observation[_BUSY] = self._mcs.item(slot) == RETRANSMISSION
        return observation, bits / self._most_bits, False, slot == self._steps, {"bits": bits}

    def _trajectory(self) -> Trajectory:
        if self._seed is None:
            raise RuntimeError("no episode is running: call reset")
        return self._run

    @property
    def srs(self) -> NDArray[np.complex64]:
        """All the SRS that have arrived, oldest first: [SRS, rx, port, symbol, subcarrier]."""
        arrived = self._trajectory().y[: self._run.heard.latest[min(self.slot, self._steps - 1)] + 1]
        arrived.flags.writeable = False
        return arrived

    def baseline(self, policy: str) -> Choices:
        """The action [step] that the `policy` "olla", "olla-sinr", "wiener" or "predictive" takes in this episode."""
        scheduler = Scheduler(self.link, (), REPORTS[0], None, (), warmup_slots(self.link))
        if one_of("policy", policy, BASELINES) in ("wiener", "predictive") and len(self.link._layers) > 1:
            raise ValueError(
                f"{policy} chooses layers, precoders and parts of the band, which an action cannot: use link.simulate"
            )
        return scheduler.play(policy, [self._trajectory()])[0].mcs.clip(0)


gymnasium.register("fastchan/LinkAdaptation-v0", f"{__name__}:Environment")
