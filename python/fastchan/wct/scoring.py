"""The evidence that slots give for each of a list of types, taken as they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._backend import Backend
from fastchan.phy.channels.channel import LOS_DOPPLER_SHARE, Channel
from fastchan.phy.estimation.delays import delay_basis
from fastchan.phy.estimation.front_end import refuse_slot
from fastchan.phy.srs.layout import SRS
from fastchan.phy.synthesis.impairments import Impairments
from fastchan.wct import misalignment
from fastchan.wct.subspace import NOISE_FLOOR, Subspace
from fastchan.wct.type_model import Geometry, type_tables

LEAST_EVIDENCE = 4.0  # nats over pure noise


class Scores(NamedTuple):
    log_likelihood: NDArray[np.float64]  # [slot, type]
    fits: NDArray[np.bool_]  # [slot]: something is there, and some type explains it
    timing_ns: NDArray[np.float64]  # [slot, type]
    aligned: NDArray[np.float64]  # the log-likelihood if the receiver keeps to its ranges,
    loose: NDArray[np.float64]  # and if it may also be late, or have unequal chains
    is_heard: NDArray[np.bool_]  # [slot]: the front end did not find it missing
    motion: NDArray[np.float64]  # [slot, 2]: how much its symbols differ, and its strength, in standard errors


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
        self._tables = [type_tables(channel, space, geometry) for channel in self._types]
        chains_differ = impairment_ranges.gain_db > 0 and self._num_rx > 1
        is_flat = np.array([channel.is_awgn and chains_differ for channel in self._types], bool)
        self._loose = misalignment.Misalignment(
            frequencies, impairment_ranges.timing_ns, profiles, self._num_rx, is_flat
        )

    def _pieces(self, y: NDArray[np.complex64]) -> NDArray[np.complex64]:
        if self._hops == self._combs == 1:
            return y
        count, rx, ports, symbols, tones = y.shape
        parts = y.reshape(count, rx, ports // self._combs, self._combs, self._hops, symbols // self._hops, tones)
        return parts.transpose(0, 3, 4, 1, 2, 5, 6).copy(order="C").reshape(count * self._hops * self._combs, -1)

    def _score_in_range(
        self, backend: Backend, y: NDArray[np.complex64]
    ) -> tuple[Scores, NDArray[np.float64], NDArray[np.bool_]]:
        """With each slot's correlation of tones [slot, 2]; and [3, slot], whether it is clean, late or not finite."""
        xp, count, types, pieces = backend.xp, len(y), len(self._types), self._pieces(y)
        projected = self._subspace.project(backend, pieces)
        evidence = xp.empty((types, len(pieces), 3))
        for place, tables in enumerate(self._tables):
            backend.run(jobs.Evidence(pieces=projected, type=tables.on(backend), out=evidence[place]))
        scores, found, flags = xp.empty((4, count, types)), xp.empty((count, 4)), xp.empty((5, count), bool)
        backend.run(
            jobs.JudgeSlots(
                y=pieces.view(np.float32),
                count=count,
                tones=y.shape[-1],
                pieces=projected,
                evidence=evidence,
                limits=self._subspace.limits.on(backend),
                loose=self._loose.struct.on(backend),
                timing_ns=self._impairment_ranges.timing_ns,
                least_evidence=LEAST_EVIDENCE,
                scores=scores,
                found=found,
                flags=flags,
            )
        )
        return (
            Scores(scores[0], flags[0], scores[1], scores[2], scores[3], flags[1], found[:, :2]),
            found[:, 2:],
            flags[2:],
        )

    def __call__(self, backend: Backend, y: NDArray[np.complex64], first_slot: int) -> tuple[Scores, NDArray[np.bool_]]:
        """Also whether each slot is clean: no antenna is silent, and all that no type can reach is white noise."""
        found, correlations, flags = self._score_in_range(backend, y)
        if np.count_nonzero(flags[1:]):
            if flags[2].any():
                raise refuse_slot(first_slot + int(flags[2].argmax()))
            rows = np.flatnonzero(flags[1])
            moved, shifts_ns = self._loose.moved(y[rows], correlations[rows])
            late = self._score_in_range(backend, moved)[0]
            before = found.log_likelihood[rows]
            found.loose[rows] = np.maximum(found.loose[rows], late.loose)
            found.log_likelihood[rows] = scores = misalignment.either(found.aligned[rows], found.loose[rows])
            found.timing_ns[rows] = np.where(
                scores > before, late.timing_ns + shifts_ns[:, None], found.timing_ns[rows]
            )
            found.fits[rows] = np.where(scores.max(axis=1) > before.max(axis=1), late.fits, found.fits[rows])
        return found, flags[0]
