"""One run of a link: its grants, what the scheduler hears, and what would become of each choice.

Grants are counted along the slots that carry data. An option is a part of the band with a precoder.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastchan._arrays import Vector
from fastchan._threads import cached_property
from fastchan.link.model import Link
from fastchan.link.observations import SrsObservations
from fastchan.link.receiver import quality_db
from fastchan.phy import sound
from fastchan.phy.channels.kinds import AnyChannel
from fastchan.phy.estimation.front_end import FrontEnd, Occasions
from fastchan.phy.synthesis.streams import philox_key

Choices = NDArray[np.int64]

RETRANSMISSION, MISSED = -1, -2  # in place of a grant's MCS
MEASURED_ORDER = 2  # a receiver's own SINR is that which 64-QAM feels
_DECODING, _POLICY, _SIZES, _PLACES, _POWERS, _MISSES, _BURSTS, _MEASURES = range(8)  # the purposes of random draws
_CODING_GAP = 1.6  # how much more SINR than Shannon's the blocks need, about


class Played(NamedTuple):
    """Each is [grant]."""

    mcs: Choices
    option: Choices


class Trajectory:
    """Everything random is fixed by the seed and stream, so that all policies meet the same luck."""

    def __init__(self, link: Link, channel: AnyChannel, snr_db: Vector, seed: int, stream: str) -> None:
        self.link, self.channel, self.snr_db, self.seed, self.stream = link, channel, snr_db, seed, stream
        at_srs = snr_db[link.srs.offset_slots :: link.srs.period_slots]
        options: dict[str, Any] = {"num_rx": link.num_rx, "impairments": link.impairments, "stream": stream}
        self.y = sound(channel, link.simulated_srs, len(at_srs), at_srs, seed, continuous=True, **options)

        self.slots = link.data_slots(len(snr_db))
        self.grants = grants = np.arange(len(self.slots))
        # A block that is sent again keeps its size.
        cycle = link.delay_grants if link.max_transmissions > 1 else max(len(grants), 1)
        self.size = self._rng(_SIZES).integers(len(link.sizes_rb), size=cycle)[grants % cycle]  # a place in sizes_rb
        self.num_rb = count = np.array(link.sizes_rb)[self.size]
        drawn = (
            self._rng(_PLACES).integers(link.num_rb - count + 1)[:, None] if link.allocation_rb else 0 * count[:, None]
        )
        self.first_rb = np.outer(count, np.arange(link.num_parts)) if link.choose_rbs else drawn  # [grant, part]
        self.spans = link.band.spans(self.first_rb, count[:, None])
        self.power_db = link.power_spread_db * self._rng(_POWERS).uniform(-1, 1, len(grants))
        self.missed = self._rng(_MISSES).random(len(grants)) < link.missed_grants

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([philox_key(self.seed, self.stream), purpose])

    def policy_rng(self) -> np.random.Generator:
        return self._rng(_POLICY)

    @cached_property
    def occasions(self) -> Occasions:
        return FrontEnd(self.link.srs, continuous=True)(self.link.band.pieces(self.y))

    @cached_property
    def heard(self) -> SrsObservations:
        return SrsObservations(self.link, self.occasions, self.slots)

    def quality_db(self, grants: NDArray[np.int64]) -> Vector:
        """[grant, option, order]: the effective SINR that data meets."""
        link, snr_db = self.link, np.add(self.snr_db[self.slots], self.power_db)
        if link.interference:
            snr_db = snr_db - link.interference._rise_db(
                np.multiply(self.slots, link.srs.slot_duration_s), self._rng(_BURSTS)
            )
        return link._quality_db(
            self.channel, self.slots[grants], snr_db[grants], self.spans[grants], self.seed, self.stream
        )

    @cached_property
    def _quality_db(self) -> Vector:
        return self.quality_db(self.grants)

    @cached_property
    def measured_db(self) -> Vector:
        """[grant, option]: the data's SINR as the receiver measures it; NaN on a link that does not."""
        error_db = np.nan if self.link.sinr_error_db is None else self.link.sinr_error_db
        return self._quality_db[..., MEASURED_ORDER] + error_db * self._rng(_MEASURES).standard_normal(
            (len(self.grants), 1)
        )

    @cached_property
    def failures(self) -> NDArray[np.uint8]:
        """[grant, option, mcs]: how many transmissions would fail, of a block first sent with that grant."""
        link, luck, layers = self.link, self._rng(_DECODING).random(len(self.grants)), self.link._layers
        needed_db = np.empty((len(luck), link.max_layers, len(link.schemes.bits)), np.float32)
        for size, count in np.ndindex(len(link.sizes_rb), link.max_layers):
            rows = self.size == size
            needed_db[rows, count] = link._schemes(link.sizes_rb[size], count + 1).needed_db(luck[rows])
        needed_db = needed_db[:, layers - 1]
        failures, total_db = np.zeros(needed_db.shape, np.uint8), self._quality_db
        for later in range(0, link.max_transmissions * link.delay_grants, link.delay_grants):
            if later:
                power = 10 ** (total_db / 10) + 10 ** (
                    self._quality_db.take(self.grants + later, axis=0, mode="clip") / 10
                )
                total_db = 10 * np.log10(power)
            failures += total_db.astype(np.float32).take(link.schemes.order, axis=2) <= needed_db
        return failures

    def best_options(self, quality_db: Vector) -> Choices:
        """Those that should carry most, if each [grant, option, order] had this SINR."""
        most = self.link.schemes.qm[-1] * self.link.schemes.rate[-1]
        bits = np.log2(1 + 10 ** (quality_db[..., MEASURED_ORDER] / 10) / _CODING_GAP)
        return (self.link._layers * np.minimum(bits, most) + 1e-3 * bits).argmax(axis=1)

    @cached_property
    def last_quality_db(self) -> Vector:
        """[grant, option, order]: the effective SINR if the channel were still that of the last SRS to arrive."""
        heard, rows = self.heard, self.heard.latest.clip(0)
        snr = 10 ** (self.power_db / 10) / heard.noise[rows]
        return quality_db(
            self.link._receiver, heard.h, rows, snr, self.spans, unknown=-self.link.num_rx * heard.noise_left
        )

    @cached_property
    def usual_options(self) -> Choices:
        """For a policy that chooses only the MCS: the best by the last SRS."""
        return self.best_options(self.last_quality_db) if len(self.link._layers) > 1 else 0 * self.grants

    def retransmissions(self, grant: int, failures: int) -> slice:
        """The grants that a block goes on to take, of which so many transmissions fail."""
        delay, repeats = self.link.delay_grants, min(failures, self.link.max_transmissions - 1)
        return slice(grant + delay, grant + repeats * delay + 1, delay)

    def send(self, choices: Choices, grant: int, mcs: int) -> int | None:
        """Enter a new block on the usual option, and its retransmissions. Returns how many of them all fail."""
        if self.missed[grant]:
            choices[grant] = MISSED
            return None
        choices[grant] = mcs
        if failures := self.failures.item(grant, self.usual_options.item(grant), mcs):
            choices[self.retransmissions(grant, failures)] = RETRANSMISSION
        return failures

    def with_retransmissions(self, wishes: Choices) -> Played:
        """The choices of a policy that does not heed ACKs, in the grants that HARQ leaves free."""
        mcs = np.where(self.missed, MISSED, wishes)
        if self.link.max_transmissions > 1:
            for grant in np.flatnonzero(self.failures[self.grants, self.usual_options, wishes]).tolist():
                if mcs[grant] >= 0:
                    self.send(mcs, grant, mcs[grant])
        return Played(mcs, self.usual_options)

    def block_bits(self, options: Any) -> NDArray[np.int64]:
        """[grant, ..., mcs], for `options` [grant, ...]."""
        return self.link._bits[self.size.reshape(-1, *[1] * (np.ndim(options) - 1)), self.link._layers[options] - 1]

    def outcomes(self, mcs: Any, options: Choices) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
        """For choices [..., grant]: whether a new block failed at first, and the bits that it delivered in the end."""
        link, (_, num_options, num_mcs), is_new, sent = self.link, self.failures.shape, mcs >= 0, np.maximum(mcs, 0)
        failures = self.failures.take((self.grants * num_options + options) * num_mcs + sent)
        bits = link._bits.take((self.size * link.max_layers + link._layers[options] - 1) * num_mcs + sent)
        bits *= is_new & (failures < link.max_transmissions)
        return is_new & (failures > 0), bits
