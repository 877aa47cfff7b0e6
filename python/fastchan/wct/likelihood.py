"""The Bayes classifier of channel types. It needs no training."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from fastchan._backend import Array, Backend, backend_for, on_host
from fastchan._progress import Bar
from fastchan.phy.channels.channel import LOS_DOPPLER_SHARE, Channel
from fastchan.phy.estimation import estimates
from fastchan.phy.estimation.delays import delay_basis
from fastchan.phy.estimation.running import Running
from fastchan.phy.srs.layout import SRS
from fastchan.phy.srs.tones import Layout
from fastchan.phy.synthesis.impairments import Impairments, checked_impairments
from fastchan.phy.synthesis.resource_grid import port_window
from fastchan.wct import misalignment, tracking
from fastchan.wct.catalog import DEFAULT_TYPES, UNKNOWN, Recognizer, softmax
from fastchan.wct.subspace import FALSE_ALARM, NOISE_FLOOR, Subspace
from fastchan.wct.type_model import ABOVE_DB, BELOW_DB, SNRS_DB, Geometry, TypeModel

_ANY_RECEIVER = Impairments()
_LEAST_EVIDENCE = 4.0  # nats over pure noise
_BATCH_BYTES = {"cpu": 2**25, "cuda": 2**29}


class Scores(NamedTuple):
    log_likelihood: NDArray[np.float64]  # [slot, type]
    fits: NDArray[np.bool_]  # [slot]: something is there, and some type explains it
    timing_ns: NDArray[np.float64]  # [slot, type]
    aligned: NDArray[np.float64]  # the log-likelihood if the receiver keeps to its ranges,
    loose: NDArray[np.float64]  # and if it may also be late, or have unequal chains


def mean_timing_ns(scores: Scores, running: Running | None) -> Array:
    """Over the types; and with `running`, over the slots so far."""
    timing_ns = (softmax(scores.log_likelihood) * scores.timing_ns).sum(axis=1)
    return running.sums("timing", timing_ns) / running.sums("slots", np.ones_like(timing_ns)) if running else timing_ns


class Likelihood(Recognizer):
    """The Bayes classifier of channel types. It needs no training.

    It integrates each type's Gaussian likelihood over the SNR and what the receiver does not know. Slots on a GPU are
    scored there, and all results but the names stay there.

    Args:
        types: The channels to tell apart, or their names. With one antenna and port, the default types lose their
            `high` ones.
        srs: The layout, a `phy.SRS` or `phy.Tones`; by default `phy.SRS()`.
        num_rx: Receive antennas, up to 8.
        impairments: What the receiver may do; None for an ideal one. Any gain or phase range above 0 is taken as wholly
            unknown.

    Attributes:
        names: The types' names, in the order of `predict_proba`.

    Raises:
        ValueError: Two types cannot be told apart, or one is a CDL.

    Examples:
        >>> wct.Likelihood().predict(phy.sound("EVA5-low", phy.SRS(), 1, 25, seed=1)).tolist()
        ['EVA5-low']
    """

    def __init__(
        self,
        types: Iterable[Channel | str] = DEFAULT_TYPES,
        srs: Layout | None = None,
        num_rx: int = 2,
        impairments: Impairments | None = _ANY_RECEIVER,
    ) -> None:
        super().__init__(types, srs, num_rx)
        self.impairments, srs = checked_impairments(impairments), self.srs
        self._impairment_ranges = impairment_ranges = impairments or Impairments(0, 0, 0, 0)
        # Frequency hops and interleaved combs are scored as separate pieces, whose evidence is averaged.
        self._hops, is_srs = srs.num_symbols // srs.symbols_together, isinstance(srs, SRS)
        self._combs = len(set(srs.port_layout()[0])) if is_srs else 1
        frequencies = srs.offsets_hz - srs.offsets_hz[-1] / 2
        times = srs.times_s(0)[0, : srs.symbols_together] if is_srs else np.zeros(1)
        ports = list(range(0, srs.num_ports, self._combs))
        geometry = Geometry(frequencies, times, self.num_rx, srs.num_ports, ports, impairment_ranges)

        profiles = list({channel.taps: None for channel in self.types})
        delays = np.concatenate([taps.delays_ns for taps in profiles])
        powers = np.concatenate([taps.total_powers for taps in profiles])
        basis = delay_basis(frequencies, delays, powers, impairment_ranges.timing_ns, 0.02 * NOISE_FLOOR)
        basis = basis[:, : len(frequencies) - 1]  # a spare tone measures the noise
        turning_hz = max(LOS_DOPPLER_SHARE * c.doppler_hz * (c.taps.los_power_db is not None) for c in self.types)
        most_step = 2 * np.pi * (impairment_ranges.frequency_hz + turning_hz) * np.diff(times).max(initial=0)
        self._subspace = space = Subspace(
            basis, self.num_rx * len(ports), len(times), most_step * (impairment_ranges.frequency_hz > 0)
        )
        self._models = [TypeModel(channel, space, geometry) for channel in self.types]
        # Under the right type, the energy that it leaves unexplained inside the basis is noise like that outside.
        self._least_outside = float(special.betaincinv(space.spare, space.samples - space.spare, FALSE_ALARM))
        self._port_window = port_window(srs) if is_srs else None
        self._late = (
            misalignment.LateSlots(frequencies, impairment_ranges.timing_ns, profiles)
            if impairment_ranges.timing_ns
            else None
        )
        chains_differ = impairment_ranges.gain_db > 0 and self.num_rx > 1
        self._flat = [place for place, channel in enumerate(self.types) if channel.is_awgn and chains_differ]
        self._labels = np.array([*self.names, UNKNOWN])

    def _pieces(self, y: NDArray[np.complex64]) -> NDArray[np.complex64]:
        if self._hops == self._combs == 1:
            return y
        count, rx, ports, symbols, tones = y.shape
        parts = y.reshape(count, rx, ports // self._combs, self._combs, self._hops, symbols // self._hops, tones)
        return parts.transpose(0, 3, 4, 1, 2, 5, 6).copy(order="C").reshape(count * self._hops * self._combs, -1)

    def _score_in_range(
        self, backend: Backend, y: NDArray[np.complex64], first_slot: int
    ) -> tuple[Scores, NDArray[np.float64]]:
        """With the linear SNR of each slot."""
        xp, space, pieces = backend.xp, self._subspace, self._hops * self._combs
        projected = space.project(backend, self._pieces(y), pieces, first_slot * pieces)
        snr = np.maximum(projected.energy / (space.samples * projected.noise) - 1, 1 / space.samples)
        lowest_db = (
            10 * np.log10(snr) - BELOW_DB if self._impairment_ranges.gain_db else -10 * np.log10(projected.noise)
        )
        levels, out = xp.empty((len(snr), 4)), xp.empty((len(self.types), len(snr), 3))
        levels[:, 0], levels[:, 1], levels[:, 2] = projected.energy, NOISE_FLOOR * projected.energy, projected.noise
        last_row = len(SNRS_DB) - 1 - (BELOW_DB + ABOVE_DB) * (self._impairment_ranges.gain_db > 0)
        levels[:, 3] = np.minimum(np.maximum(lowest_db + (0.5 - SNRS_DB[0]), 0), last_row)
        for model, own in zip(self._models, out, strict=True):
            model.score(backend, projected, levels, snr, own)

        aligned, timing = out[..., 0].T, out[..., 1].T * self._impairment_ranges.timing_ns
        loose = aligned.copy()
        for column in self._flat:
            gain, out[column, :, 2] = misalignment.unequal_gains(projected, space, self.num_rx, out[column, :, 2])
            loose[:, column] += np.maximum(gain, 0)
        scores = misalignment.either(aligned, loose)
        unexplained = out[scores.argmax(axis=1), xp.arange(len(snr)), 2]
        explained = projected.is_white & (projected.noise * space.spare > self._least_outside * unexplained)
        if self._port_window is not None:
            # Ports separated by a delay window have coloured noise, which the tests of fit would take for a misfit.
            delays = abs(xp.fft.ifft(y[:, 0, 0, 0])) ** 2
            explained |= np.repeat(delays[:, ~self._port_window].sum(axis=1) < 1e-10 * delays.sum(axis=1), pieces)
        if pieces > 1:
            parts = np.stack([scores, timing, aligned, loose]).reshape(4, len(y), pieces, len(self.types))
            (scores, timing, aligned, loose), explained = parts.mean(axis=2), explained.reshape(-1, pieces).all(axis=1)
        fits = explained & (pieces * scores.max(axis=1) > _LEAST_EVIDENCE)
        return Scores(scores, fits, timing, aligned, loose), snr[::pieces]

    def _score_batch(self, backend: Backend, y: NDArray[np.complex64], first_slot: int) -> Scores:
        found, snr = self._score_in_range(backend, y, first_slot)
        if self._late is None:
            return found
        rows, shifts_ns = self._late(y, snr)
        if len(rows):
            late = self._score_in_range(backend, self._late.moved(y[rows], shifts_ns), 0)[0]
            before = found.log_likelihood[rows]
            found.loose[rows] = np.maximum(found.loose[rows], late.loose)
            found.log_likelihood[rows] = scores = misalignment.either(found.aligned[rows], found.loose[rows])
            found.timing_ns[rows] = np.where(
                scores > before, late.timing_ns + shifts_ns[:, None], found.timing_ns[rows]
            )
            found.fits[rows] = np.where(scores.max(axis=1) > before.max(axis=1), late.fits, found.fits[rows])
        return found

    def _score(self, backend: Backend, y: ArrayLike) -> Scores:
        slots = estimates.checked_slots(backend, y, self.srs, self.num_rx)
        if slots.nbytes <= (most := _BATCH_BYTES[backend.kind]):
            return self._score_batch(backend, slots, 0)
        step, parts = max(1, most // slots[0].nbytes), []
        with Bar("Recognising") as bar:
            for start in range(0, len(slots), step):
                parts.append(self._score_batch(backend, slots[start : start + step], start))
                bar(start / len(slots))
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))

    def score(self, y: ArrayLike) -> Scores:
        """Each slot's evidence for each type.

        Args:
            y: Descrambled SRS, complex [slot, rx, port, symbol, subcarrier].

        Returns:
            Among others, `log_likelihood` [slot, type] in nats over pure noise, and whether any type `fits` [slot].

        Raises:
            ValueError: The shape does not fit the layout, or a slot is not finite.
        """
        with backend_for(y) as backend:
            return Scores(*map(backend.give, self._score(backend, y)))

    def predict_proba(self, y: ArrayLike) -> Array:
        """Each type's probability, given that the slot is of one of them and all are equally likely.

        Args:
            y: Descrambled SRS, complex [slot, rx, port, symbol, subcarrier].

        Returns:
            Probabilities [slot, type].

        Raises:
            ValueError: The shape does not fit the layout, or a slot is not finite.
        """
        with backend_for(y) as backend:
            return backend.give(softmax(self._score(backend, y).log_likelihood))

    def predict(self, y: ArrayLike) -> NDArray[np.str_]:
        """Name each slot's type.

        Args:
            y: Descrambled SRS, complex [slot, rx, port, symbol, subcarrier].

        Returns:
            Names [slot]; "unknown" for pure noise, interference and channels that fit no type.

        Raises:
            ValueError: The shape does not fit the layout, or a slot is not finite.
        """
        with backend_for(y) as backend:
            return self._names_of(self._score(backend, y))

    def _names_of(self, scores: Scores) -> NDArray[np.str_]:
        best = np.where(scores.fits, scores.log_likelihood.argmax(axis=1), -1)
        return self._labels[best if isinstance(best, np.ndarray) else on_host(best)]

    def verdicts(self, scores: Scores) -> tracking.Track:
        """What `predict` and `predict_proba` give, from the `scores` of one call of `score`."""
        return tracking.Track(self._names_of(scores), softmax(scores.log_likelihood))

    def accumulate(self, y: ArrayLike, continuous: bool = True) -> tracking.Track:
        """The verdict after each slot, from all slots so far.

        Args:
            y: Descrambled SRS, complex [slot, rx, port, symbol, subcarrier].
            continuous: Whether the slots follow one another on one link, `srs.period_slots` apart, so that they are
                correlated and show the Doppler. Otherwise they are independent draws of one type.

        Returns:
            `names` [slot] and `probabilities` [slot, type].
        """
        with backend_for(y) as backend:
            slots = estimates.checked_slots(backend, y, self.srs, self.num_rx)
            scores = Scores(*map(backend.to_host, self._score(backend, slots)))
            seen = tracking.correlations_of(slots, self.srs) if continuous else None
            track = tracking.Tracker(self)(scores.aligned, scores.fits, scores.loose, seen)
            return track._replace(probabilities=backend.give(backend.array(track.probabilities)))

    def estimate(self, y: ArrayLike, continuous: bool = False) -> estimates.Estimates:
        """What `phy.estimate` gives, and the timing too.

        Args:
            y: Descrambled SRS, complex [slot, rx, port, symbol, subcarrier].
            continuous: Whether the slots follow one another on one link. Each entry then pools all slots so far.

        Returns:
            `snr_db`, `delay_spread_ns`, `antenna_correlation`, `timing_ns` and `doppler_hz`, each [slot].
        """
        with backend_for(y) as backend:
            slots = estimates.checked_slots(backend, y, self.srs, self.num_rx)
            timing_ns = mean_timing_ns(self._score(backend, slots), Running() if continuous else None)
            found = estimates.estimate(slots, self.srs, continuous)._replace(timing_ns=timing_ns)
            return estimates.Estimates(*map(backend.give, found))
