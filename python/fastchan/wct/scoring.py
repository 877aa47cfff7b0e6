"""The evidence that slots give for each of a list of types, taken as they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan._backend import Backend
from fastchan.phy.channels.channel import LOS_DOPPLER_SHARE, Channel
from fastchan.phy.estimation.delays import delay_basis
from fastchan.phy.srs.layout import SRS
from fastchan.phy.synthesis.impairments import Impairments
from fastchan.wct import misalignment
from fastchan.wct.subspace import FALSE_ALARM, NOISE_FLOOR, Subspace
from fastchan.wct.type_model import ABOVE_DB, BELOW_DB, SNRS_DB, Geometry, TypeModel

LEAST_EVIDENCE = 4.0  # nats over pure noise


class Scores(NamedTuple):
    log_likelihood: NDArray[np.float64]  # [slot, type]
    fits: NDArray[np.bool_]  # [slot]: something is there, and some type explains it
    timing_ns: NDArray[np.float64]  # [slot, type]
    aligned: NDArray[np.float64]  # the log-likelihood if the receiver keeps to its ranges,
    loose: NDArray[np.float64]  # and if it may also be late, or have unequal chains
    is_heard: NDArray[np.bool_]  # [slot]: the front end did not find it missing
    motion: NDArray[np.float64]  # [slot, 2]: how much its symbols differ, and its strength, as in DelayProjection


class Scorer:
    """For slots that hold those `antennas` of a receiver's `num_rx`."""

    def __init__(
        self, types: Sequence[Channel], srs: Any, num_rx: int, antennas: tuple[int, ...], impairment_ranges: Impairments
    ) -> None:
        self._impairment_ranges, self._types, self._num_rx = impairment_ranges, types, len(antennas)
        # Frequency hops and interleaved combs are scored as separate pieces, whose evidence is averaged.
        self._hops, is_srs = srs.num_symbols // srs.symbols_together, isinstance(srs, SRS)
        self._combs = len(set(srs.port_layout()[0])) if is_srs else 1
        frequencies = srs.offsets_hz - srs.offsets_hz[-1] / 2
        times = srs.times_s(0)[0, : srs.symbols_together] if is_srs else np.zeros(1)
        ports = list(range(0, srs.num_ports, self._combs))
        geometry = Geometry(frequencies, times, num_rx, antennas, srs.num_ports, ports, impairment_ranges)

        profiles = list({channel.taps: None for channel in self._types})
        delays = np.concatenate([taps.delays_ns for taps in profiles])
        powers = np.concatenate([taps.total_powers for taps in profiles])
        basis = delay_basis(frequencies, delays, powers, impairment_ranges.timing_ns, 0.02 * NOISE_FLOOR)
        basis = basis[:, : len(frequencies) - 1]  # a spare tone measures the noise
        turning_hz = max(LOS_DOPPLER_SHARE * c.doppler_hz * (c.taps.los_power_db is not None) for c in self._types)
        most_step = 2 * np.pi * (impairment_ranges.frequency_hz + turning_hz) * np.diff(times).max(initial=0)
        self._subspace = space = Subspace(
            basis, self._num_rx * len(ports), len(times), most_step * (impairment_ranges.frequency_hz > 0)
        )
        self._models = [TypeModel(channel, space, geometry) for channel in self._types]
        # Under the right type, the energy that it leaves unexplained inside the basis is noise like that outside.
        self._least_outside = float(special.betaincinv(space.spare, space.samples - space.spare, FALSE_ALARM))
        self._late = (
            misalignment.LateSlots(frequencies, impairment_ranges.timing_ns, profiles)
            if impairment_ranges.timing_ns
            else None
        )
        chains_differ = impairment_ranges.gain_db > 0 and self._num_rx > 1
        self._flat = [place for place, channel in enumerate(self._types) if channel.is_awgn and chains_differ]

    def _pieces(self, y: NDArray[np.complex64]) -> NDArray[np.complex64]:
        if self._hops == self._combs == 1:
            return y
        count, rx, ports, symbols, tones = y.shape
        parts = y.reshape(count, rx, ports // self._combs, self._combs, self._hops, symbols // self._hops, tones)
        return parts.transpose(0, 3, 4, 1, 2, 5, 6).copy(order="C").reshape(count * self._hops * self._combs, -1)

    def _score_in_range(
        self, backend: Backend, y: NDArray[np.complex64], first_slot: int
    ) -> tuple[Scores, NDArray[np.float64], NDArray[np.bool_]]:
        """With the linear SNR of each slot, and whether it is clean."""
        xp, space, pieces = backend.xp, self._subspace, self._hops * self._combs
        projected = space.project(backend, self._pieces(y), pieces, first_slot * pieces)
        snr = np.maximum(projected.energy / (space.samples * projected.noise) - 1, 1 / space.samples)
        lowest_db = (
            10 * np.log10(snr) - BELOW_DB if self._impairment_ranges.gain_db else -10 * np.log10(projected.noise)
        )
        levels, out = xp.empty((len(snr), 4)), xp.empty((len(self._types), len(snr), 3))
        levels[:, 0], levels[:, 1], levels[:, 2] = projected.energy, NOISE_FLOOR * projected.energy, projected.noise
        last_row = len(SNRS_DB) - 1 - (BELOW_DB + ABOVE_DB) * (self._impairment_ranges.gain_db > 0)
        levels[:, 3] = np.minimum(np.maximum(lowest_db + (0.5 - SNRS_DB[0]), 0), last_row)
        for model, own in zip(self._models, out, strict=True):
            model.score(backend, projected, levels, snr, own)

        aligned, timing = out[..., 0].T, out[..., 1].T * self._impairment_ranges.timing_ns
        loose = aligned.copy()
        for column in self._flat:
            gain, out[column, :, 2] = misalignment.unequal_gains(projected, space, self._num_rx, out[column, :, 2])
            loose[:, column] += np.maximum(gain, 0)
        scores = misalignment.either(aligned, loose)
        unexplained = out[scores.argmax(axis=1), xp.arange(len(snr)), 2]
        explained = projected.is_white & (projected.noise * space.spare > self._least_outside * unexplained)
        is_clean: Any = projected.is_white & projected.is_balanced
        motion = projected.motion
        if pieces > 1:
            parts = np.stack([scores, timing, aligned, loose]).reshape(4, len(y), pieces, len(self._types))
            (scores, timing, aligned, loose), explained = parts.mean(axis=2), explained.reshape(-1, pieces).all(axis=1)
            is_clean, motion = is_clean.reshape(-1, pieces).all(axis=1), motion[::pieces]
        fits = explained & (pieces * scores.max(axis=1) > LEAST_EVIDENCE)
        return Scores(scores, fits, timing, aligned, loose, xp.ones(len(y), bool), motion), snr[::pieces], is_clean

    def __call__(self, backend: Backend, y: NDArray[np.complex64], first_slot: int) -> tuple[Scores, NDArray[np.bool_]]:
        """Also whether each slot is clean: no antenna is silent, and all that no type can reach is white noise."""
        found, snr, is_clean = self._score_in_range(backend, y, first_slot)
        if self._late is None:
            return found, is_clean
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
        return found, is_clean
