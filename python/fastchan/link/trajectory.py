"""One run of a link: what the scheduler hears, and what would become of each MCS."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import signal

from fastchan.link.information import Vector, effective_snr_db
from fastchan.link.model import Link
from fastchan.phy import Channel, sound
from fastchan.phy.estimates import denoise, window_basis
from fastchan.phy.streams import philox_key

REPORTS = ("long-term", "wideband", "per-subcarrier")
LONG_TERM_S = 0.5


class Heard:
    """The SRS `y` of a run, and reports made from it. Row i of each depends on SRS 0 to i only."""

    def __init__(self, link: Link, y: NDArray[np.complex64], num_slots: int) -> None:
        self.link, self.y, self.denoised = link, y, denoise(y, link.srs)
        since_first = np.arange(num_slots) - link.delay_slots - link.srs.offset_slots
        # For each radio slot: the last SRS that has arrived (-1: none yet), and how many slots ago it did.
        self.latest, self.age = np.divmod(since_first, link.srs.period_slots)
        self.latest = self.latest.clip(-1)
        self._reports: dict[str, Vector] = {}

    def smooth(self, values: Vector, time_s: float = LONG_TERM_S) -> Vector:
        """An exponential average, which starts as a plain one."""
        keep = np.exp(-self.link.srs.period_slots * self.link.srs.slot_duration_s / time_s)
        sums, weights = signal.lfilter([1], [1, -keep], [values, np.ones(len(values))])
        return sums / weights

    @cached_property
    def noise(self) -> Vector:
        return self.smooth(self.denoised.sample_noise, 0.008)

    @cached_property
    def _gain(self) -> NDArray[np.float32]:
        """[SRS, tone]: the sum of |h|² over antennas, less what noise adds."""
        basis, channel = window_basis(self.link.srs)[self.link.tones], self.denoised.channel
        h = (channel.reshape(-1, basis.shape[1]) @ basis.T).reshape(len(channel), self.link.num_rx, len(basis))
        excess = np.outer(self.link.num_rx * self.noise / self.link.srs.num_symbols, (abs(basis) ** 2).sum(axis=1))
        return (h.real**2 + h.imag**2).sum(axis=1) - excess.astype(np.float32)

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

    def __init__(self, link: Link, channel: Channel, snr_db: Vector, seed: int, stream: str) -> None:
        self.link, self.channel, self.snr_db, self.seed, self.stream = link, channel, snr_db, seed, stream
        at_srs = snr_db[link.srs.offset_slots :: link.srs.period_slots]
        y = sound(channel, link.srs, len(at_srs), at_srs, seed, num_rx=link.num_rx, continuous=True, stream=stream)
        self.heard = Heard(link, y, len(snr_db))

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([philox_key(self.seed, self.stream), purpose])

    def effective_db(self, slots: NDArray[np.int64]) -> Vector:
        return self.link.effective_db(self.channel, slots, self.snr_db[slots], self.seed, self.stream)

    @cached_property
    def decodes(self) -> NDArray[np.bool_]:
        """[slot, mcs]."""
        schemes, count = self.link.schemes, len(self.snr_db)
        effective = self.effective_db(np.arange(count))[:, schemes.order]
        return np.ascontiguousarray(effective > schemes.needed_db(self.rng(0).random(count)))
