"""Link adaptation from SRS and ACKs as they come, on any channel."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._checks import whole_number
from fastchan.link.alignment import JumpDetector, NoiseLevel, aligned
from fastchan.link.forecast import Forecast
from fastchan.link.information import effective_snr_db
from fastchan.link.model import Link
from fastchan.link.prediction import TAPS, Predictor
from fastchan.link.selection import NEPERS_PER_DB, Selector
from fastchan.phy.estimation.delay_spectrum import delay_spectrum
from fastchan.phy.estimation.flags import Flag
from fastchan.phy.estimation.front_end import FrontEnd

_HIDDEN_NOISE = Flag.SMOOTHED | Flag.NOISE_UNKNOWN
_MOST_HIDDEN = 32  # SRS in a row; a few may look so by chance


class Adapter:
    """Chooses the MCS of one link from its SRS and ACKs as they come. It is the policy "predictive".

    Call `hear` and `acknowledge` as SRS and ACKs arrive, and `choose` for each new transport block. Slots are radio
    slots, counted up without wrapping. It learns the channel's statistics from the SRS and the receiver's losses from
    the ACKs, in constant memory.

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
        if not isinstance(link, Link | None):
            raise ValueError(f"link must be a link.Link, not {link!r}")
        self.link = link = link or Link()
        self._shape = link.num_rx, 1, link.srs.num_symbols, link.srs.num_subcarriers
        self._noise, self._jumps = NoiseLevel(link), JumpDetector(link.num_rx * self._shape[-1])
        self._predictor, self._selector = Predictor(link), Selector(link)
        self._forecast = Forecast(self._predictor.lag)
        self._period, self._delay, self._highest = link.srs.period_slots, link.delay_slots, len(link.schemes.bits) - 1
        self._newest = -1  # the slot of the last SRS
        self._front_end, self.flags, self._hidden_noise = FrontEnd(link.srs, continuous=True), Flag(0), 0
        self._foreign = 0.0  # what another cell's SRS adds to the gains, since it is predicted like a channel
        self.left_out: list[int] = []
        self._rbs = delay_spectrum(link.srs).rb_of_tone[link.tones]
        self._interference: NDArray[np.float32] | None = None  # with the noise, over it, on the link's tones

    def hear(self, y: ArrayLike, slot: int) -> None:
        """Take one SRS. They must come in order, and any may be missing.

        Args:
            y: Descrambled SRS [rx, port, symbol, subcarrier], at any scale. Zeros, or noise alone, count as missing.
            slot: The radio slot that it was sent in.

        Raises:
            ValueError: The shape does not fit the link, a sample is not finite, the slot is out of order, or the SRS
                was smoothed so that it hides its noise.
        """
        slot, samples, srs = whole_number("slot", slot, 0), np.asarray(y, np.complex64), self.link.srs
        if samples.shape not in (self._shape, (1, *self._shape)):
            raise ValueError(
                f"y has shape {list(samples.shape)}, but one SRS of this link is {list(self._shape)} "
                "(rx, port, symbol, subcarrier)"
            )
        if slot % self._period != srs.offset_slots:
            raise ValueError(
                f"slot {slot} carries no SRS: this link has one every {self._period} slots from slot {srs.offset_slots}"
            )
        if slot <= self._newest:
            raise ValueError(f"the SRS of slot {slot} comes after that of slot {self._newest}: give them in order")
        found = self._front_end(samples.reshape(1, *self._shape), slot)
        self.flags, self.left_out = Flag(found.flags.item()), found.left_out[0].nonzero()[0].tolist()
        if Flag.MISSING in self.flags:
            return
        self._hidden_noise = self._hidden_noise + 1 if _HIDDEN_NOISE in self.flags else 0
        if self._hidden_noise >= _MOST_HIDDEN:
            raise ValueError(
                "the SRS does not show its SNR, which the MCS depends on: it was smoothed over tones, and too little "
                "of its noise is left. Give the estimates as they are before smoothing"
            )
        scale = 1 / math.sqrt(srs.num_symbols * self._noise.update(found.symbol_noise.item()))
        channel = np.add.reduce(found.y[0, :, 0], axis=1) * scale
        self._interference = found.rb_noise[0, self._rbs] if Flag.INTERFERENCE in self.flags else None
        share = max(1 - found.between_symbols.item() / found.noise.item(), 0) * (Flag.INTERFERENCE in self.flags)
        self._foreign = share * found.links.item() * srs.num_symbols

        if self._jumps.add(channel) or self._forecast.is_lost:
            self._predictor.restart()
            self._forecast.restart()
            self._selector.restart()
        if self._predictor.count:
            for _ in range(min((slot - self._newest) // self._period - 1, TAPS)):
                self._learn(self._predictor.fill_in(), heard=False)
            if self._jumps.jumps:
                channel = aligned(channel, self._predictor.expected())
        self._learn(self._predictor.add(channel), heard=True)
        self._newest = slot

    def _learn(self, gains: NDArray[np.float32], heard: bool) -> None:
        # The gains are over the noise of the symbols' mean.
        gains = np.maximum(gains - self._foreign, 1e-3) if self._foreign else gains
        gains = gains if self._interference is None else gains / self._interference
        effective_db = effective_snr_db(self.link._sinr(gains, self.link.srs.num_symbols))
        self._forecast.update(np.exp(effective_db * NEPERS_PER_DB), heard)

    def acknowledge(self, slot: int, mcs: int, ack: bool) -> None:
        """Take the outcome of a first transmission. Outcomes may come late, out of order, or never.

        Args:
            slot: The radio slot that it was sent in.
            mcs: Its MCS.
            ack: Whether it was decoded.
        """
        if ack not in (True, False):
            raise ValueError(f"ack must be True or False, not {ack!r}")
        self._selector.acknowledge(whole_number("slot", slot, 0), whole_number("mcs", mcs, 0, self._highest), bool(ack))

    def choose(self, slot: int) -> int:
        """The MCS for a new transport block in `slot`; 0 until an SRS has been heard."""
        slot = whole_number("slot", slot, 0)
        if self._newest < 0:
            return 0
        missed, age = divmod(max(slot - self._newest - self._delay, 0), self._period)
        ratios = self._predictor.error_ratios
        group = age * len(ratios) // self._period
        outlook = self._forecast.outlook(group, ratios[group], missed)
        return self._selector.choose(slot, (outlook, self._forecast.long_term))
