"""One run of a link: what the scheduler hears, and what would become of each MCS."""

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import signal

from fastchan._arrays import Vector
from fastchan.link.information import effective_snr_db
from fastchan.link.model import Link
from fastchan.phy import sound
from fastchan.phy.channels.recorded import AnyChannel
from fastchan.phy.estimation.delay_spectrum import chance_nepers
from fastchan.phy.estimation.delays import delay_basis
from fastchan.phy.estimation.front_end import FrontEnd, Occasions
from fastchan.phy.srs.tones import Layout
from fastchan.phy.synthesis.streams import philox_key

Choices = NDArray[np.int64]

RETRANSMISSION = -1  # in place of a slot's MCS
REPORTS = ("long-term", "wideband", "per-subcarrier")
LONG_TERM_S = 0.5
_DELAY_WINDOW_NS = (-600.0, 5600.0)  # the cyclic prefix at 15 kHz, and some timing error
_LEAST_SPARE = 0.25  # the share of the dimensions that the window must leave out to be of use


@lru_cache(maxsize=8)
def _window_basis(srs: Layout) -> NDArray[np.complex64]:
    low, high = _DELAY_WINDOW_NS
    return delay_basis(srs.offsets_hz, [(low + high) / 2], [1.0], (high - low) / 2, 1e-4).astype(np.complex64)


def _denoised(link: Link, occasions: Occasions) -> tuple[Vector, NDArray[np.float32], Vector]:
    """Each SRS's noise, the sum of |h|² over antennas [SRS, tone], and how many times the noise that holds.

    What lies at implausible delays is dropped, and measures the noise closely, unless more than noise lies there.
    """
    y, power, noise = occasions.y, occasions.power, occasions.symbol_noise
    basis, samples = _window_basis(link.srs), math.prod(y.shape[1:])
    inside = (y.reshape(-1, len(basis)) @ basis.conj()).reshape(len(y), link.num_rx, y.shape[3], basis.shape[1])
    spare = 1 - basis.shape[1] / len(basis)
    outside = (power - np.vecdot(inside, inside).real.sum(axis=(1, 2)) / samples) / max(spare, _LEAST_SPARE)
    fits = (spare >= _LEAST_SPARE) & (abs(np.log(np.maximum(outside / noise, 1e-9))) < chance_nepers(samples))
    h = (inside.mean(axis=2).reshape(-1, basis.shape[1]) @ basis[link.tones].T).reshape(len(y), link.num_rx, -1)
    h[~fits] = y[~fits][:, :, 0, :, link.tones].mean(axis=2)
    kept = np.where(fits[:, None], (abs(basis[link.tones]) ** 2).sum(axis=1), 1)
    return np.where(fits, outside, noise), (h.real**2 + h.imag**2).sum(axis=1), kept * link.num_rx / y.shape[3]


class SrsObservations:
    """The SRS `y` of a run, and reports made from it. Row i of each depends on SRS 0 to i only."""

    def __init__(self, link: Link, y: NDArray[np.complex64], num_slots: int) -> None:
        self.link, self.y = link, y
        occasions = FrontEnd(link.srs, continuous=True)(y)
        # The last SRS that was heard stands for a missing one.
        heard = np.maximum.accumulate(np.arange(len(y)) * (occasions.power > 0))
        noise, power, noise_share = _denoised(link, occasions)
        self._own_noise, self._power, self._noise_share = noise[heard], power[heard], noise_share[heard]
        since_first = np.arange(num_slots) - link.delay_slots - link.srs.offset_slots
        # For each radio slot: the last SRS that has arrived (-1: none yet).
        self.latest = (since_first // link.srs.period_slots).clip(-1)
        self._reports: dict[str, Vector] = {}

    def smooth(self, values: Vector, time_s: float = LONG_TERM_S) -> Vector:
        """An exponential average, which starts as a plain one."""
        keep = np.exp(-self.link.srs.period_s / time_s)
        sums, weights = signal.lfilter([1], [1, -keep], [values, np.ones(len(values))])
        return sums / weights

    @cached_property
    def noise(self) -> Vector:
        receiver = self.link.impairments
        gain_jumps = receiver is not None and receiver.per_occasion and receiver.gain_db > 0
        return self._own_noise if gain_jumps else self.smooth(self._own_noise, 0.008)

    @cached_property
    def _gain(self) -> NDArray[np.float32]:
        """[SRS, tone]: the sum of |h|² over antennas, less what noise adds."""
        return self._power - (self.noise[:, None] * self._noise_share).astype(np.float32)

    def report(self, kind: str) -> Vector:
        """[SRS, order]: mutual information, given as the SNR in dB that has it."""
        if kind not in self._reports:
            if kind == "per-subcarrier":
                self._reports[kind] = effective_snr_db(self._gain / self.noise[:, None].astype(np.float32))
            else:
                snr = np.maximum(self._gain.mean(axis=1) / self.noise, 1e-3)
                snr = np.expm1(self.smooth(np.log1p(snr))) if kind == "long-term" else snr
                self._reports[kind] = np.repeat(10 * np.log10(snr)[:, None], 4, axis=1)
        return self._reports[kind]

    def by_slot(self, rows: NDArray[Any], before: Any) -> NDArray[Any]:
        """A row for each radio slot from a row for each SRS, with `before` until the first arrives."""
        return np.concatenate([rows, np.full((1, *rows.shape[1:]), before, rows.dtype)])[self.latest]


class Trajectory:
    """Everything random is fixed by the seed and stream, so that all policies meet the same luck."""

    def __init__(self, link: Link, channel: AnyChannel, snr_db: Vector, seed: int, stream: str) -> None:
        self.link, self.channel, self.snr_db, self.seed, self.stream = link, channel, snr_db, seed, stream
        at_srs = snr_db[link.srs.offset_slots :: link.srs.period_slots]
        options: dict[str, Any] = {"num_rx": link.num_rx, "impairments": link.impairments, "stream": stream}
        self.y = sound(channel, link.simulated_srs, len(at_srs), at_srs, seed, continuous=True, **options)

    @cached_property
    def heard(self) -> SrsObservations:
        return SrsObservations(self.link, self.y, len(self.snr_db))

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([philox_key(self.seed, self.stream), purpose])

    def effective_db(self, slots: NDArray[np.int64]) -> Vector:
        return self.link._effective_db(self.channel, slots, self.snr_db[slots], self.seed, self.stream)

    @cached_property
    def failures(self) -> NDArray[np.uint8]:
        """[slot, mcs]: how many transmissions would fail, of a block first sent in that slot."""
        link, count = self.link, len(self.snr_db)
        effective_db, needed_db = self.effective_db(np.arange(count)), link.schemes.needed_db(self.rng(0).random(count))
        failures, combined = np.zeros(needed_db.shape, np.uint8), np.zeros(effective_db.shape)
        for later in range(0, link.max_transmissions * link.delay_slots, link.delay_slots):
            combined += 10 ** (effective_db.take(np.arange(count) + later, axis=0, mode="clip") / 10)
            failures += (10 * np.log10(combined))[:, link.schemes.order] <= needed_db
        return failures

    def retransmissions(self, slot: int, mcs: int) -> slice:
        """The slots that a block first sent in `slot` goes on to take."""
        delay, repeats = self.link.delay_slots, min(int(self.failures[slot, mcs]), self.link.max_transmissions - 1)
        return slice(slot + delay, slot + repeats * delay + 1, delay)

    def send(self, choices: Choices, slot: int, mcs: int) -> int:
        """Enter a new block and its retransmissions in `choices`. Returns how many of its transmissions fail."""
        choices[slot] = mcs
        if failures := self.failures.item(slot, mcs):
            choices[self.retransmissions(slot, mcs)] = RETRANSMISSION
        return failures

    def with_retransmissions(self, wishes: Choices) -> Choices:
        """The choices of a policy that does not heed ACKs, in the slots that HARQ leaves free."""
        mcs = wishes.copy()
        if self.link.max_transmissions > 1:
            for slot in np.flatnonzero(self.failures[np.arange(len(mcs)), mcs]).tolist():
                if mcs[slot] != RETRANSMISSION:
                    mcs[self.retransmissions(slot, mcs[slot])] = RETRANSMISSION
        return mcs

    def outcomes(self, mcs: Choices) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
        """For choices [..., slot]: whether a new block failed at first, and the bits that it delivered in the end."""
        failures, is_new = self.failures[np.arange(mcs.shape[-1]), mcs], mcs != RETRANSMISSION
        delivered = is_new & (failures < self.link.max_transmissions)
        return is_new & (failures > 0), self.link.schemes.bits[mcs] * delivered
