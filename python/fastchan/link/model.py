"""The link: what is sent in a slot, and whether it decodes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._arrays import Vector
from fastchan._checks import number, one_of, whole_number
from fastchan.link.band import Band, band_of
from fastchan.link.mcs import mcs_rows
from fastchan.link.receiver import Precoder, precoders, quality_db, receiver_of
from fastchan.link.schemes import DMRS_RE_PER_PRB, Schemes, kernel_schemes, schemes_of
from fastchan.phy import SRS, Impairments, Recorded, frequency_response
from fastchan.phy.channels.kinds import AnyChannel
from fastchan.phy.srs.tones import Layout, checked_layout
from fastchan.phy.synthesis.impairments import checked_impairments

MAX_RX = 64
_N78_PERIODS_MS = (2.5, 5, 10, 20, 40, 80, 160)
_BATCH_ELEMENTS = 2**18


@dataclass(frozen=True)
class Bursts:
    """White interference that hits the data and not the SRS. Bursts and the pauses between have exponential lengths.

    Attributes:
        inr_db: Its power over the noise's.
        duty: The share of the time that it is on.
        mean_ms: The mean length of a burst.
    """

    inr_db: float = 8.0
    duty: float = 0.3
    mean_ms: float = 50.0

    def __post_init__(self) -> None:
        for name, low, high in ("inr_db", -30, 100), ("duty", 0.001, 0.999), ("mean_ms", 0.1, 1e5):
            object.__setattr__(self, name, number(name, getattr(self, name), low, high))

    def _rise_db(self, times_s: Vector, rng: np.random.Generator) -> Vector:
        """Of the noise at those times, which rise."""
        # Drawing the state anew at this rate gives both lengths.
        rate_hz, draws = 1e3 / (self.mean_ms * (1 - self.duty)), rng.random((len(times_s), 2))
        is_drawn = draws[:, 0] > np.exp(-rate_hz * np.diff(times_s, prepend=-np.inf))
        is_on = draws[np.maximum.accumulate(np.arange(len(draws)) * is_drawn), 1] < self.duty
        return is_on * 10 * np.log10(1 + 10 ** (self.inr_db / 10))


@dataclass(frozen=True)
class Link:
    """The uplink of one user on the band that its SRS sounds, with a grant in every slot that may carry data.

    Data takes the symbols that SRS leaves. `Link.n78` is a preset for a real cell.

    Attributes:
        srs: The sounding, with one or two ports; by default 16 resource blocks every 2 slots. `phy.Tones` serve an
            `Adapter` alone.
        num_rx: Receive antennas, up to 64.
        delay_ms: The time until an SRS or an ACK reaches the scheduler.
        mcs_table: "qam64" or "qam256".
        bler_target: The share of first transmissions that may fail.
        max_transmissions: Above 1 there is HARQ: a failed block takes the first grant after its NACK arrives, and the
            receiver adds up the copies (Chase combining).
        impairments: Those of the SRS. Data has its own pilots, and does not feel them.
        tdd: The slots' pattern, such as "DDDSU": data is sent in U, and SRS in S or U. None: every slot is U.
        max_layers: 1, or 2 with two ports. Two ports take a precoder from TS 38.211's codebook.
        allocation_rb: The sizes that a grant may have, of which each draws one, and its place; None for the whole band.
        choose_rbs: Whether the policy chooses the place instead, among the band's parts of one such size.
        power_spread_db: Each grant's power is drawn within plus and minus this of the SRS's. Policies are told it.
        interference: `Bursts` on the data, or None.
        missed_grants: The share of grants that the user misses. Policies learn of it with the delay of an ACK.
        sinr_error_db: The standard error with which the receiver measures the data's SINR; None if it does not.

    Raises:
        ValueError: An option is out of range, or does not fit the others.
    """

    srs: Layout = field(default_factory=lambda: SRS(period_slots=2))
    num_rx: int = 2
    delay_ms: float = 4.0
    mcs_table: str = "qam64"
    bler_target: float = 0.1
    _: KW_ONLY
    max_transmissions: int = 1
    impairments: Impairments | None = None
    tdd: str | None = None
    max_layers: int = 1
    allocation_rb: int | Sequence[int] | None = None
    choose_rbs: bool = False
    power_spread_db: float = 0.0
    interference: Bursts | None = None
    missed_grants: float = 0.0
    sinr_error_db: float | None = None

    def __post_init__(self) -> None:
        if (srs := checked_layout(self.srs)).num_ports > 2:
            raise ValueError("the link model needs an SRS with one port or two")
        whole_number("num_rx", self.num_rx, 1, MAX_RX)
        number("delay_ms", self.delay_ms, 0, 1000)
        number("bler_target", self.bler_target, 0.001, 0.5)
        whole_number("max_transmissions", self.max_transmissions, 1, 8)
        checked_impairments(self.impairments)
        mcs_rows(self.mcs_table)
        if whole_number("max_layers", self.max_layers, 1, 2) > min(srs.num_ports, self.num_rx):
            raise ValueError("two layers need an SRS with num_ports=2, and two receive antennas or more")
        number("power_spread_db", self.power_spread_db, 0, 30)
        number("missed_grants", self.missed_grants, 0, 0.9)
        number("sinr_error_db", 0 if self.sinr_error_db is None else self.sinr_error_db, 0, 10)
        if not isinstance(self.interference, Bursts | None):
            raise ValueError(f"interference must be a link.Bursts or None, not {self.interference!r}")
        if self.allocation_rb is not None:
            sizes = [
                whole_number("allocation_rb", size, 1, self.num_rb) for size in np.ravel(self.allocation_rb).tolist()
            ]
            object.__setattr__(self, "allocation_rb", tuple(sizes) or None)
        if self.choose_rbs and (not self.allocation_rb or len(self.sizes_rb) > 1):
            raise ValueError("choose_rbs needs one size of allocation_rb, which the band is cut into")
        if self.tdd is not None:
            if not isinstance(self.tdd, str) or "U" not in self.tdd.upper() or set(self.tdd.upper()) - set("DSU"):
                raise ValueError(f'tdd must be a pattern of D, S and at least one U, such as "DDDSU", not {self.tdd!r}')
            object.__setattr__(self, "tdd", self.tdd.upper())
            if "D" in self._srs_kinds:
                raise ValueError(
                    f"an SRS every {srs.period_slots} slots from slot {srs.offset_slots} falls in downlink slots of "
                    f"{self.tdd}: give period_slots a multiple of {len(self.tdd)}, "
                    "and offset_slots the place of an S or U"
                )

    @classmethod
    def n78(cls, period_ms: float = 5, num_ports: int = 1, **changes: Any) -> Link:
        """A cell of 40 MHz in band n78: 104 resource blocks at 30 kHz, DDDSU, four antennas, the data's SINR to 0.5 dB.

        Args:
            period_ms: Of the SRS, which has comb 4 and one symbol of the first S slot: 2.5, 5, 10, 20, 40, 80 or 160.
            num_ports: Of the SRS: 1, or 2 for up to two layers.
            **changes: Any other attributes.
        """
        period, tdd = round(2 * one_of("period_ms", period_ms, _N78_PERIODS_MS)), changes.get("tdd", "DDDSU")
        # Of another pattern too, the SRS takes the first slot that can carry it.
        offset = len(tdd) - len(tdd.lstrip("Dd")) if isinstance(tdd, str) else 3
        srs = SRS(104, 4, 1, num_ports, 30e3, period, offset_slots=offset % period)
        return cls(**{"srs": srs, "num_rx": 4, "tdd": tdd, "max_layers": num_ports, "sinr_error_db": 0.5} | changes)

    @property
    def simulated_srs(self) -> SRS:
        if not isinstance(self.srs, SRS):
            raise ValueError("a link on phy.Tones cannot be simulated: give it a phy.SRS")
        return self.srs

    @cached_property
    def band(self) -> Band:
        return band_of(self.srs)

    @property
    def num_rb(self) -> int:
        """Of the band: all that the SRS sounds, hop by hop."""
        return self.band.num_rb

    @property
    def sizes_rb(self) -> tuple[int, ...]:
        return self.allocation_rb if isinstance(self.allocation_rb, tuple) else (self.num_rb,)

    @property
    def num_parts(self) -> int:
        return self.num_rb // self.sizes_rb[0] if self.choose_rbs else 1

    @property
    def delay_slots(self) -> int:
        """At least 1: a slot's own SRS and ACK come too late for it."""
        return max(1, math.ceil(self.delay_ms * 1e-3 / self.srs.slot_duration_s - 1e-9))

    @cached_property
    def delay_grants(self) -> int:
        """How many grants later an ACK has always arrived."""
        slots = self.data_slots(self.delay_slots + 3 * len(pattern := self.tdd or "U"))
        first = np.arange(pattern.count("U"))
        return int((np.searchsorted(slots, slots[first] + self.delay_slots) - first).max())

    def data_slots(self, num_slots: int) -> NDArray[np.int64]:
        """Those of the first `num_slots` radio slots that may carry data."""
        is_uplink = np.array([kind == "U" for kind in self.tdd or "U"])
        return np.flatnonzero(is_uplink[np.arange(num_slots) % len(is_uplink)])

    @property
    def _srs_kinds(self) -> set[str]:
        pattern = self.tdd or "U"
        return {
            pattern[(self.srs.offset_slots + i * self.srs.period_slots) % len(pattern)] for i in range(len(pattern))
        }

    @cached_property
    def data_symbols(self) -> int:
        return 14 - self.srs.num_symbols * ("U" in self._srs_kinds)

    @property
    def data_elements(self) -> int:
        return self.num_rb * (12 * self.data_symbols - DMRS_RE_PER_PRB)

    @property
    def schemes(self) -> Schemes:
        """For one layer on the whole band."""
        return self._schemes(self.num_rb, 1)

    def _schemes(self, rbs: int, layers: int) -> Schemes:
        return schemes_of(self.mcs_table, self.data_symbols, rbs, layers)

    def _kernel_schemes(self, rbs: int) -> NDArray[np.float32]:
        return kernel_schemes(self.mcs_table, self.data_symbols, rbs, self.max_layers)

    @cached_property
    def _bits(self) -> NDArray[np.int64]:
        """[size, layers - 1, mcs]."""
        return np.array(
            [[self._schemes(rbs, layers + 1).bits for layers in range(self.max_layers)] for rbs in self.sizes_rb]
        )

    @cached_property
    def _precoders(self) -> list[Precoder]:
        return precoders(self.srs.num_ports, self.max_layers)

    @cached_property
    def _layers(self) -> NDArray[np.int64]:
        """Of each option: a part of the band with a precoder."""
        return np.tile([precoder.layers for precoder in self._precoders], self.num_parts)

    @cached_property
    def _receiver(self) -> jobs.Receiver:
        return receiver_of(self.num_rx, self.band.num_tones, self._precoders)

    def _quality_db(
        self,
        channel: AnyChannel,
        slots: NDArray[np.int64],
        snr_db: Vector,
        spans: NDArray[np.int32],
        seed: int,
        stream: str,
    ) -> Vector:
        """[slot, option, order]: what data meets in these radio slots, on the trajectory of that seed and stream."""
        span_s = self.srs.slot_duration_s * self.data_symbols / 14
        moments = int(np.clip(math.ceil(12 * channel.doppler_hz * span_s), 1, 6))
        times = slots[:, None] * self.srs.slot_duration_s + span_s * (np.arange(moments) + 0.5) / moments
        frequencies, antennas = self.band.frequencies_hz(self.simulated_srs), (self.num_rx, self.srs.num_ports)
        snr = 10 ** (snr_db / 10) / (channel.mean_power if isinstance(channel, Recorded) else 1.0)
        out = np.empty((len(slots), spans.shape[1] * len(self._precoders), 4))
        step = max(1, _BATCH_ELEMENTS // (moments * len(frequencies) * math.prod(antennas)))
        for part in (slice(start, start + step) for start in range(0, len(slots), step)):
            h = frequency_response(
                channel,
                times[part].ravel(),
                frequencies,
                seed=seed,
                stream=stream,
                num_rx=antennas[0],
                num_tx=antennas[1],
            )[0]
            out[part] = quality_db(
                self._receiver, h, np.arange(0, h.shape[2], moments), snr[part], spans[part], moments
            )
        return out


def checked_link(link: Any, **defaults: Any) -> Link:
    """For None, a link with those `defaults`."""
    if not isinstance(link, Link | None):
        raise ValueError(f"link must be a link.Link, not {link!r}")
    return link or Link(**defaults)
