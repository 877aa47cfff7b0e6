"""From a forecast of the SNR to an MCS, and from ACKs to how far forecasts are to be believed."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from fastchan.link.forecast import Outlook
from fastchan.link.model import Link

NEPERS_PER_DB = math.log(10) / 20
_OFFSET_VARIANCE = (1.0 * NEPERS_PER_DB) ** 2  # before any ACK
_OFFSET_DRIFT = 2e-5 * NEPERS_PER_DB**2  # its growth in a slot
_ANCHOR_SLOTS, _RETURN_SLOTS = 2000, 200  # the memory of the offset's long-term mean, and how fast ACKs return to it
_PROBE = 1.5e-6 * NEPERS_PER_DB  # what an ACK adds to the offset, for each one before it without a NACK
_MOST_OFFSET = 30 * NEPERS_PER_DB
_MOST_EVIDENCE, _LEAST_CHANCE = 25.0, 1e-2  # in nats; no one ACK counts as a greater surprise
# What a NACK adds to the log price at a target of 10%. It falls over some slots, since a steady price is the best one.
_FIRST_STEP, _LAST_STEP, _STEP_SLOTS = 0.15, 0.025, 400
_STABLE_DELAY = 25  # slots; with longer delays the step is cut, or the price would swing
_PRICES = (0.2, 3000.0)
_INTEGRAL_SLOTS, _MOST_INTEGRAL = 1000, 50.0  # NACKs beyond the target are made up for, over about so many slots
_DEAD_BAND = 6.0  # as many are left to chance, at a target of 10%
_SLACK = 0.01  # how far under a target of 10% the BLER is steered, so that short runs meet it too
_LATE_SLOTS = 1024  # an ACK that is later still only steers the BLER


class _AckLikelihood(NamedTuple):
    """What one forecast said of a block."""

    score: float  # the chance of its ACK, as a normal deviate
    slope: float  # of the score against the offset
    offset: float


class _Offset:
    """The log of the receiver's true amplitude over a forecast's: a Gaussian belief that each ACK updates."""

    def __init__(self) -> None:
        self.mean, self._variance, self.gain = 0.0, _OFFSET_VARIANCE, 1.0
        self._anchor, self._count = 0.0, 0

    def undo_recent(self) -> None:
        self.mean, self.gain = self._anchor, math.exp(self._anchor)

    def update(self, likelihood: _AckLikelihood, ack: bool, probe: float) -> float:
        """Returns the chance that it gave this outcome.

        An ACK that was certain says nothing, so an offset that is too low would stay so. Hence ACKs also lift it: back
        to its long-term mean after a burst of errors, and by `probe`.
        """
        pull = self._variance * likelihood.slope
        scale = math.sqrt(1 + pull * likelihood.slope) * (1 if ack else -1)
        score = max((likelihood.score + likelihood.slope * (self.mean - likelihood.offset)) / scale, -6)
        chance = 0.5 * math.erfc(-score / math.sqrt(2))
        hazard = math.exp(-score * score / 2) / (math.sqrt(2 * math.pi) * chance)
        lift = ack * (probe + max(self._anchor - self.mean, 0) / _RETURN_SLOTS)
        self.mean = min(max(self.mean + pull * hazard / scale + lift, -_MOST_OFFSET), _MOST_OFFSET)
        self._count += 1
        self._anchor += (self.mean - self._anchor) / min(1 + self._count / 4, _ANCHOR_SLOTS)
        learned = (pull / scale) ** 2 * hazard * (hazard + score)
        self._variance = min(self._variance - learned + _OFFSET_DRIFT, _OFFSET_VARIANCE)
        self.gain = math.exp(self.mean)
        return max(chance, _LEAST_CHANCE)


class _Price:
    """What a NACK costs, in usual transport blocks: the Lagrange multiplier of the BLER target."""

    def __init__(self, link: Link) -> None:
        self._rarity = rarity = math.sqrt(0.1 / link.bler_target)
        self._aim = link.bler_target * (1 - _SLACK * rarity)
        self._scale = rarity / (1 + link.delay_slots / _STABLE_DELAY)
        self.value, self._integral, self._count = 0.3 * rarity**3, 0.0, 0

    def reset_step(self) -> None:
        self._count = 0

    def update(self, ack: bool) -> None:
        excess, self._count = (not ack) - self._aim, self._count + 1
        self._integral = min(max(self._integral + excess, 0), _MOST_INTEGRAL / self._rarity**2)
        integral_term = max(self._integral - _DEAD_BAND / self._rarity, 0) / _INTEGRAL_SLOTS
        step = self._scale * max(_FIRST_STEP / (1 + self._count / _STEP_SLOTS), _LAST_STEP)
        self.value = min(max(self.value * math.exp(step * (excess + integral_term)), _PRICES[0]), _PRICES[1])


class Selector:
    """Takes the MCS with the most bits to expect, less a price on a NACK that rises until the BLER target is met.

    An SRS that samples the fading too slowly can predict the next SRS and not the data in between. So the ACKs
    also judge between the prediction and the long-term mean, and the better of the two is used.
    """

    def __init__(self, link: Link) -> None:
        schemes, self._harq = link.schemes, link.max_transmissions > 1
        self._order, self._bits, self._blocks = schemes.order, schemes.bits.astype(float), schemes.blocks.astype(float)
        self._middle = np.exp(schemes.middle_db * NEPERS_PER_DB)
        self._blur = (self._middle * schemes.width_db * NEPERS_PER_DB) ** 2
        self._offsets, self._evidence = (_Offset(), _Offset()), _MOST_EVIDENCE
        self._price, self._usual_bits = _Price(link), 0.0
        self._streak, self._probe = 0, _PROBE * (link.bler_target / 0.1) ** 2
        self._sent: list[tuple[int, int, list[_AckLikelihood]]] = [(-1, 0, [])] * (link.delay_slots + _LATE_SLOTS)
        self._answered = [-1] * len(self._sent)

    def restart(self) -> None:
        """The channel has changed, and the last errors were its doing rather than the receiver's."""
        self._evidence, self._sent = _MOST_EVIDENCE, [(-1, 0, [])] * len(self._sent)
        self._price.reset_step()
        for offset in self._offsets:
            offset.undo_recent()

    def choose(self, slot: int, outlooks: tuple[Outlook, Outlook]) -> int:
        """`outlooks` are the prediction's and the long-term one."""
        plain = self._evidence < 0
        (expected, variance), gain = outlooks[plain], self._offsets[plain].gain
        expected, spread = expected[self._order] * gain, np.sqrt(variance[self._order] * gain**2 + self._blur)
        passes = special.ndtr((expected - self._middle) / spread) ** self._blocks
        worth = passes * (self._bits + self._price.value * self._usual_bits)
        if self._harq:  # a second copy doubles the power, and takes the slot of a usual block
            again = special.ndtr((expected - self._middle / math.sqrt(2)) / spread) ** self._blocks
            worth += (again - passes) * self._bits + passes * self._usual_bits
        mcs = int(worth.argmax()) if passes.item(0) > 1e-6 else 0
        self._usual_bits += (self._bits.item(mcs) - self._usual_bits) / 64
        order, middle, likelihoods = self._order.item(mcs), self._middle.item(mcs), []
        for (means, variances), offset in zip(outlooks, self._offsets, strict=True):
            width = math.sqrt(variances.item(order) * offset.gain**2 + self._blur.item(mcs))
            likelihoods.append(
                _AckLikelihood((means.item(order) * offset.gain - middle) / width, middle / width, offset.mean)
            )
        self._sent[slot % len(self._sent)] = slot, mcs, likelihoods
        return mcs

    def acknowledge(self, slot: int, mcs: int, ack: bool) -> None:
        if self._answered[place := slot % len(self._sent)] == slot:
            return
        self._answered[place] = slot
        if ack or mcs:  # no price prevents the errors of the lowest MCS
            self._price.update(ack)
        sent_slot, sent_mcs, likelihoods = self._sent[place]
        if (sent_slot, sent_mcs) == (slot, mcs):
            self._streak = self._streak + 1 if ack and mcs + 1 < len(self._bits) else 0
            probe = self._probe * self._streak
            odds = self._offsets[0].update(likelihoods[0], ack, probe) / self._offsets[1].update(
                likelihoods[1], ack, probe
            )
            self._evidence = min(max(self._evidence + math.log(odds), -_MOST_EVIDENCE), _MOST_EVIDENCE)
