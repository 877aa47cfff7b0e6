"""The link: what is sent in a slot, and whether it decodes."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan._arrays import Vector
from fastchan._checks import number, whole_number
from fastchan.link.information import effective_snr_db
from fastchan.link.mcs import code_blocks, mcs_rows, transport_block_size
from fastchan.link.waterfall import waterfall
from fastchan.phy import SRS, Impairments, Recorded, frequency_response
from fastchan.phy.channels.recorded import AnyChannel
from fastchan.phy.srs.tones import Layout, checked_layout
from fastchan.phy.synthesis.impairments import checked_impairments

_DMRS_RE_PER_PRB = 24  # two symbols, with no data beside the pilots
_PILOTS_AVERAGED = 12  # those of one PRB, by an estimator that does not know the channel's type
_BATCH_ELEMENTS = 2**17


class Schemes(NamedTuple):
    """A row for each MCS."""

    qm: NDArray[np.int64]
    rate: Vector
    bits: NDArray[np.int64]  # of the transport block
    blocks: NDArray[np.int64]
    middle_db: Vector  # of one code block's waterfall
    width_db: Vector

    @property
    def order(self) -> NDArray[np.int64]:
        """The column of an effective SNR [slot, order] that each MCS reads."""
        return self.qm // 2 - 1

    def needed_db(self, bler: Any) -> Vector:
        """[..., mcs]: the effective SNR at which the transport block fails with probability `bler`."""
        counts, which = np.unique(self.blocks, return_inverse=True)
        return (
            self.middle_db
            + self.width_db * special.ndtri((1 - np.asarray(bler)[..., None]) ** (1 / counts))[..., which]
        )

    def bler(self, effective_db: Vector) -> Vector:
        """[slot, mcs] from the effective SNR [slot, order]."""
        return 1 - special.ndtr((effective_db[:, self.order] - self.middle_db) / self.width_db) ** self.blocks


@dataclass(frozen=True)
class Link:
    """An uplink of one layer on the sounded band, with one transport block in every slot.

    Data takes the symbols that SRS leaves.

    Attributes:
        srs: The sounding; by default 16 resource blocks every 2 slots. `phy.Tones` serve an `Adapter` alone.
        num_rx: Receive antennas, up to 8.
        delay_ms: The time until an SRS or an ACK reaches the scheduler.
        mcs_table: "qam64" or "qam256".
        bler_target: The share of first transmissions that may fail.
        max_transmissions: Above 1 there is HARQ: a failed block takes the slot in which its NACK arrives, and the
            receiver adds up the copies (Chase combining).
        impairments: Those of the SRS. Data has its own pilots, and does not feel them.

    Raises:
        ValueError: An option is out of range.
    """

    srs: Layout = field(default_factory=lambda: SRS(period_slots=2))
    num_rx: int = 2
    delay_ms: float = 4.0
    mcs_table: str = "qam64"
    bler_target: float = 0.1
    _: KW_ONLY
    max_transmissions: int = 1
    impairments: Impairments | None = None

    def __post_init__(self) -> None:
        if checked_layout(self.srs).num_ports != 1 or self.srs.hops:
            raise ValueError("the link model needs an SRS with one port and no frequency hopping")
        whole_number("num_rx", self.num_rx, 1, 8)
        number("delay_ms", self.delay_ms, 0, 1000)
        number("bler_target", self.bler_target, 0.001, 0.5)
        whole_number("max_transmissions", self.max_transmissions, 1, 8)
        checked_impairments(self.impairments)
        mcs_rows(self.mcs_table)

    @property
    def simulated_srs(self) -> SRS:
        if not isinstance(self.srs, SRS):
            raise ValueError("a link on phy.Tones cannot be simulated: give it a phy.SRS")
        return self.srs

    @property
    def delay_slots(self) -> int:
        """At least 1: a slot's own SRS and ACK come too late for it."""
        return max(1, math.ceil(self.delay_ms * 1e-3 / self.srs.slot_duration_s - 1e-9))

    @property
    def data_symbols(self) -> int:
        return 14 - self.srs.num_symbols

    @property
    def data_elements(self) -> int:
        return self.srs.num_rb * (12 * self.data_symbols - _DMRS_RE_PER_PRB)

    @cached_property
    def schemes(self) -> Schemes:
        rows = []
        for mcs, (qm, rate) in enumerate(mcs_rows(self.mcs_table)):
            bits = transport_block_size(
                mcs, self.srs.num_rb, self.data_symbols, _DMRS_RE_PER_PRB, mcs_table=self.mcs_table
            )
            blocks, block_bits = code_blocks(bits, float(rate))
            rows.append((qm, float(rate), bits, blocks, *waterfall(qm, block_bits, self.data_elements * qm // blocks)))
        return Schemes(*map(np.array, zip(*rows, strict=True)))

    @property
    def tones(self) -> slice:
        """The sounded subcarriers that stand for the band: about two in each resource block."""
        stride = max(1, self.srs.num_subcarriers // (2 * self.srs.num_rb))
        return slice(stride // 2, None, stride)

    def _sinr(self, gain: NDArray[Any], noise: Any) -> NDArray[Any]:
        """After maximum-ratio combining with an estimated channel; `gain` is the sum of |h|² over antennas."""
        error = noise / _PILOTS_AVERAGED
        return gain * gain / (gain * (noise + error) + self.num_rx * noise * error)

    def _effective_db(
        self, channel: AnyChannel, slots: NDArray[np.int64], snr_db: Vector, seed: int, stream: str
    ) -> Vector:
        """[slot, order]: what data meets in these radio slots, on the trajectory of that seed and stream."""
        span_s = self.srs.slot_duration_s * self.data_symbols / 14
        moments = int(np.clip(math.ceil(12 * channel.doppler_hz * span_s), 1, 6))
        times = slots[:, None] * self.srs.slot_duration_s + span_s * (np.arange(moments) + 0.5) / moments
        frequencies, noise = (
            self.simulated_srs.frequencies_hz(0)[0, 0, 0, self.tones],
            (10 ** (-snr_db / 10)).astype(np.float32),
        )
        scale = channel.mean_power**-0.5 if isinstance(channel, Recorded) else 1.0
        out, step = np.empty((len(slots), 4)), max(1, _BATCH_ELEMENTS // (moments * len(frequencies)))
        for part in (slice(start, start + step) for start in range(0, len(slots), step)):
            h = scale * frequency_response(
                channel, times[part].ravel(), frequencies, seed=seed, stream=stream, num_rx=self.num_rx
            )
            gain = (h.real**2 + h.imag**2).sum(axis=(0, 1, 2)).reshape(len(out[part]), -1)
            out[part] = effective_snr_db(self._sinr(gain, noise[part, None]))
        return out
