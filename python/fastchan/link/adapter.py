"""Link adaptation from SRS, ACKs and measured SINRs as they come, on any channel."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastchan import _jobs as jobs
from fastchan._backend import HOST
from fastchan._checks import number, whole_number
from fastchan.link.adapter_setup import heard_noise, new_state
from fastchan.link.model import Link, checked_link
from fastchan.phy.estimation.flags import Flag
from fastchan.phy.estimation.front_end import FrontEnd
from fastchan.phy.srs.layout import MAX_SLOT

_HIDDEN_NOISE = int(Flag.SMOOTHED | Flag.NOISE_UNKNOWN)
_MOST_HIDDEN = 32  # SRS in a row; a few may look so by chance
_FRAME_CYCLE_S = 10.24
_MOST_DISORDER_S = 0.2  # a wrapping SRS that seems older than the last by more follows a silence


class Grant(NamedTuple):
    """What to send on some resource blocks.

    Attributes:
        mcs: The index in the link's table.
        layers: 1 or 2.
        tpmi: The precoder's index in TS 38.211's table for that many layers; 0 with one port.
        expected_bler: The chance that the first transmission fails.
        expected_bits: The transport block's bits, times the chance that it does not.
        rbs: The resource blocks.
    """

    mcs: int
    layers: int
    tpmi: int
    expected_bler: float
    expected_bits: float
    rbs: range


class Adapter:
    """Chooses the MCS, layers and precoder of one user from its SRS and ACKs. It is the policy "predictive".

    Call `hear` and `acknowledge` as SRS and outcomes arrive, and `grant` or `choose` for each new transport block.
    Slots are radio slots, counted up or wrapping with the frame number. It learns the channel's statistics from the SRS
    and all else from the outcomes, in constant memory.

    Args:
        link: The link; by default `link.Link()`.

    Attributes:
        flags: The `phy.Flag` bits of the last SRS, which is cleaned as for `phy.estimate`.
        left_out: The antennas that were left out of it, as dead or duplicated.

    Examples:
        >>> adapter = link.Adapter(setup := link.Link())
        >>> adapter.hear(phy.sound("AWGN", setup.srs, 1, 30, seed=7)[0], slot=0)
        >>> adapter.acknowledge(4, mcs := adapter.choose(slot=4), ack=True)
        >>> mcs
        28
    """

    def __init__(self, link: Link | None = None) -> None:
        self.link = link = checked_link(link)
        self._shape = link.num_rx, link.srs.num_ports, link.srs.num_symbols, link.srs.num_subcarriers
        self._state, self._front_end = new_state(HOST, link, 1), FrontEnd(link.srs, continuous=True)
        self._cycle, self._highest = round(_FRAME_CYCLE_S / link.srs.slot_duration_s), len(link.schemes.bits) - 1
        self._latest, self._newest, self._hidden_noise = 0, -1, 0  # the slots of any call and of the last SRS
        self._whole_band = self._allocations([range(link.num_rb)])
        self.flags, self.left_out = Flag(0), list[int]()

    def _unwrapped(self, slot: int) -> int:
        """A slot number within the frames' cycle is the one nearest to the latest, and no earlier than itself."""
        slot = whole_number("slot", slot, 0, MAX_SLOT)
        cycles = (self._latest - slot + self._cycle // 2) // self._cycle
        return slot + self._cycle * cycles if slot < self._cycle and cycles > 0 else slot

    def hear(self, y: ArrayLike, slot: int) -> None:
        """Take one SRS. They must come in order, and any may be missing.

        Args:
            y: Descrambled SRS [rx, port, symbol, subcarrier], at any scale. Zeros, or noise alone, count as missing.
            slot: The radio slot that it was sent in.

        Raises:
            ValueError: The shape does not fit the link, a sample is not finite, the slot is out of order, or the SRS
                was smoothed so that it hides its noise.
        """
        now, samples, srs, band = self._unwrapped(slot), np.asarray(y, np.complex64), self.link.srs, self.link.band
        if samples.shape not in (self._shape, (1, *self._shape)):
            raise ValueError(
                f"y has shape {list(samples.shape)}, but one SRS of this link is {list(self._shape)} "
                "(rx, port, symbol, subcarrier)"
            )
        if now % srs.period_slots != srs.offset_slots:
            raise ValueError(
                f"slot {slot} carries no SRS: this link has one every {srs.period_slots} slots "
                f"from slot {srs.offset_slots}"
            )
        if slot < self._cycle and (self._newest - now) * srs.slot_duration_s > _MOST_DISORDER_S:
            now += self._cycle
        if now <= self._newest:
            newest = self._newest - (now - slot)
            raise ValueError(f"the SRS of slot {slot} is no newer than that of slot {newest}: give each once, in order")
        found = self._front_end(band.pieces(samples.reshape(1, *self._shape)), slot)
        self.flags, self.left_out = Flag(found.flags.item(0)), found.left_out[0].nonzero()[0].tolist()
        self._hidden_noise = self._hidden_noise + 1 if found.flags.item(0) & _HIDDEN_NOISE == _HIDDEN_NOISE else 0
        if self._hidden_noise >= _MOST_HIDDEN:
            raise ValueError(
                "the SRS does not show its SNR, which the MCS depends on: it was smoothed over tones, and too little "
                "of its noise is left. Give the estimates as they are before smoothing"
            )
        heard = jobs.Soundings(
            count=len(found.y),
            y=found.y.view(np.float32),
            noise=heard_noise(found),
            rb_noise=np.ascontiguousarray(found.rb_noise),
            when=band.when(np.array([now // srs.period_slots])),
        )
        HOST.run(jobs.HearSrs(state=self._state, heard=heard))
        self._newest, self._latest = now if found.power.item(0) else self._newest, max(self._latest, now)

    def acknowledge(self, slot: int, mcs: int, ack: bool | None, sinr_db: float | None = None) -> None:
        """Take the outcome of a first transmission. Outcomes may come late, out of order, or never.

        Args:
            slot: The radio slot that it was sent in.
            mcs: Its MCS.
            ack: Whether it was decoded; None if the user missed the grant and sent nothing.
            sinr_db: The data's own effective SINR after the receiver, if it was measured: not None, NaN or infinite. A
                steady bias does no harm, and a value that the outcome belies is dropped.

        Raises:
            ValueError: An argument is out of range.
        """
        if getattr(ack, "size", 1) != 1 or ack not in (True, False, None):
            raise ValueError(f"ack must be True or False, or None for a missed grant, not {ack!r}")
        now, mcs = self._unwrapped(slot), whole_number("mcs", mcs, 0, self._highest)
        is_absent = sinr_db is None or (isinstance(sinr_db, Real) and not math.isfinite(sinr_db))
        measured = math.nan if is_absent else number("sinr_db", sinr_db, -100, 100)
        if ack is not None:
            HOST.run(jobs.TakeOutcome(state=self._state, slot=now, mcs=mcs, ack=bool(ack), sinr_db=measured))

    def _allocations(
        self, parts: Iterable[Sequence[int]]
    ) -> tuple[list[range], np.typing.NDArray[np.int32], np.typing.NDArray[np.float32]]:
        ranges, width = [], self.link.num_rb
        for part in parts:
            fits = isinstance(part, Sequence | np.ndarray) and 0 < len(part) <= width
            first = whole_number("each of rbs", part[0], 0) if fits else 0
            ranges.append(own := range(first, first + (len(part) if fits else 0)))
            if not own or own.stop > width or list(own) != list(part):
                raise ValueError(
                    f"rbs must be consecutive resource blocks from 0 to {width - 1}, as in range(0, {width}), "
                    f"not {part!r}"
                )
        if not ranges:
            raise ValueError("give at least one part of the band")
        spans = self.link.band.spans([own.start for own in ranges], [len(own) for own in ranges])
        return ranges, spans, np.array([self.link._kernel_schemes(len(own)) for own in ranges])

    def _weigh(self, slot: int, parts: Iterable[Sequence[int]] | None, power_db: float, final: bool) -> list[Grant]:
        now, (ranges, spans, schemes) = (
            self._unwrapped(slot),
            self._whole_band if parts is None else self._allocations(parts),
        )
        out, power_db = np.empty((len(ranges), 4), np.float32), number("power_db", power_db, -60, 60)
        HOST.run(
            jobs.MakeGrant(
                state=self._state,
                slot=now,
                parts=len(ranges),
                spans=spans,
                schemes=schemes,
                power_db=power_db,
                final=final,
                out=out,
            )
        )
        self._latest, precoders = max(self._latest, now), self.link._precoders
        return [
            Grant(int(mcs), *precoders[int(precoder)][:2], bler, bits, rbs)
            for (mcs, precoder, bler, bits), rbs in zip(out.tolist(), ranges, strict=True)
        ]

    def grant(self, slot: int, rbs: Sequence[int] | None = None, power_db: float = 0.0) -> Grant:
        """Decide a new transport block. The last grant for a slot is the one that its outcome is held to.

        Args:
            slot: The radio slot that it will be sent in.
            rbs: Its consecutive resource blocks, counted from the lowest that the SRS sounds; by default all.
            power_db: Its power in a resource block, over that of the SRS.

        Returns:
            The `Grant`, with MCS 0 until an SRS has been heard.

        Raises:
            ValueError: The resource blocks are not consecutive, or lie outside the band.
        """
        return self._weigh(slot, None if rbs is None else [rbs], power_db, final=True)[0]

    def rank(self, slot: int, parts: Iterable[Sequence[int]], power_db: float = 0.0) -> list[Grant]:
        """What `grant` would give in `slot` on each of `parts` of the band at `power_db`, most expected bits first.

        It decides nothing: call `grant` for the part that is taken.
        """
        if isinstance(parts, range) or not isinstance(parts, Iterable):
            raise ValueError(f"parts must be a list of allocations, as in [range(0, 4), range(4, 8)], not {parts!r}")
        return sorted(self._weigh(slot, parts, power_db, final=False), key=lambda grant: -grant.expected_bits)

    def choose(self, slot: int) -> int:
        """The MCS of the `grant` for the whole band in `slot`."""
        return self.grant(slot).mcs
