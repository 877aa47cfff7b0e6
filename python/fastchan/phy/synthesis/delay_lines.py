"""The gains of tapped and clustered delay lines: their tables, set up once on a device, and the launches."""

import math
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._backend import Array, Backend
from fastchan.phy.channels.channel import LOS_DOPPLER_SHARE, Channel
from fastchan.phy.channels.clusters import ANGLES, RAY_OFFSETS, RAYS_PER_CLUSTER, angle_limits
from fastchan.phy.channels.correlation import root_factors, square_root
from fastchan.phy.channels.profiles import profile_row, shares
from fastchan.phy.synthesis.paths import NO_TABLE, Batch, Paths, padded, per_row
from fastchan.phy.synthesis.rays import ends_for, orientations

_FUSED_LINKS = 8  # so few are correlated within the kernel that draws them, which saves a small call two launches
# Roots for a Doppler of each row's own are interpolated, to 2e-5, between phases so far apart over an SRS's symbols.
_ROOT_STEP, _ROOTS_AT_ONCE = 0.01, 256
_TURN = 2 * np.pi


def _time_root(phases: NDArray[np.float64]) -> NDArray[np.float32]:
    """The root of J0(phases), a mean over angles of arrival; importing SciPy would take longer than most calls."""
    count = 16 + math.ceil(np.abs(phases).max())
    bessel = np.cos(phases[..., None] * np.cos(np.pi * (np.arange(count) + 0.5) / count)).mean(axis=-1)
    return square_root(bessel).astype(np.float32)


def _side_by_side(rows: list[tuple[float, ...]], filler: float) -> NDArray[np.float64]:
    return np.array(list(zip_longest(*rows, fillvalue=filler))).T.copy()


class _DelayLine(Paths):
    """One channel, or a pool of one family. Each table has a row for each of them."""

    def __init__(self, backend: Backend, pool: list[Channel], num_tx: int, num_rx: int, rays_per_tap: int) -> None:
        taps, asarray = [channel.taps for channel in pool], backend.xp.asarray
        delays_s = _side_by_side([own.delays_ns for own in taps], 0) * 1e-9
        super().__init__(backend, delays_s if len(pool) > 1 else delays_s[0], num_tx, num_rx)
        self.channel, self.has_los = pool[0], taps[0].los_power_db is not None
        scattered, direct = shares(
            _side_by_side([own.powers_db for own in taps], -np.inf),
            [own.los_power_db for own in taps] if self.has_los else -np.inf,
        )
        scattered *= not self.channel.is_awgn
        powers = np.stack([scattered / rays_per_tap, direct * np.eye(1, self.num_taps)], axis=1)
        self._amplitudes = asarray(padded(np.sqrt(powers), float))
        self._dopplers_hz = asarray([channel.doppler_hz for channel in pool])
        self._spreads_ns = asarray([channel.delay_spread_ns or np.nan for channel in pool])

    @staticmethod
    def _own(table: Array, batch: Batch) -> Array:
        return table if batch.members is None else table.take(batch.members, axis=0)

    def delay_table(self, batch: Batch) -> Array:
        delays_s = self._own(self._delays_s, batch)
        if batch.delay_spread_ns is None:
            return delays_s
        return delays_s * (batch.delay_spread_ns / self._own(self._spreads_ns, batch))[:, None]

    def _row_dopplers_hz(self, batch: Batch) -> Array | None:
        is_pooled = batch.doppler_hz is None and batch.members is not None
        return self._own(self._dopplers_hz, batch) if is_pooled else batch.doppler_hz

    def _clock(self, batch: Batch) -> tuple[jobs.PerRow, float]:
        """Times and a Doppler. Fading depends only on their product, so a row's own Doppler scales its times."""
        if (dopplers_hz := self._row_dopplers_hz(batch)) is None:
            return per_row(batch.times_s), self.channel.doppler_hz
        return per_row(batch.times_s * dopplers_hz[:, None]), 1.0


class TappedDelayLine(_DelayLine):
    def __init__(
        self,
        backend: Backend,
        pool: list[Channel],
        num_tx: int,
        num_rx: int,
        gaussian_times_s: NDArray[np.float64] | None,
    ) -> None:
        super().__init__(backend, pool, num_tx, num_rx, 1)
        asarray, channel = backend.xp.asarray, self.channel

        def upload(matrix: NDArray[Any] | None) -> Array:
            return None if matrix is None else asarray(np.ascontiguousarray(matrix, np.complex64).view(np.float32))

        self.link_root, self.sides = None, []
        if num_tx * num_rx <= _FUSED_LINKS or not isinstance(channel.correlation, str):
            if not _is_identity(correlation := channel.correlation_matrix(num_tx, num_rx)):
                self.link_root = upload(square_root(correlation))
        else:
            for along_tx, side in zip((True, False), channel.side_correlations(num_tx, num_rx), strict=True):
                if not _is_identity(side):
                    factor, projection = root_factors(side)
                    self.sides.append((along_tx, upload(factor), upload(projection), factor.shape[1]))

        self.time_root: Array = None
        self._roots: Array = None
        if gaussian_times_s is not None:
            self._lags_s = np.subtract.outer(gaussian_times_s, gaussian_times_s)
            self.time_root = asarray(_time_root(2 * np.pi * channel.doppler_hz * self._lags_s))

    def _roots_for(self, backend: Backend, doppler_hz: Array) -> Array:
        """[row, time, time]. The table grows in fixed blocks, so that no row depends on the others' Doppler."""
        span_s = self._lags_s.max() or 1e-9
        places, roots = doppler_hz * (2 * np.pi * span_s / _ROOT_STEP), self._roots
        for first in range(0 if roots is None else len(roots), int(places.max()) + 2, _ROOTS_AT_ONCE):
            phases = np.multiply.outer(_ROOT_STEP * (first + np.arange(_ROOTS_AT_ONCE)), self._lags_s / span_s)
            block = backend.xp.asarray(_time_root(phases))
            self._roots = roots = block if roots is None else np.concatenate([roots, block])
        below = places.astype(np.int64)
        lower, share = roots.take(below, axis=0), (places - below).astype(np.float32)[:, None, None]
        return lower + share * (roots.take(below + 1, axis=0) - lower)

    def gains(self, backend: Backend, batch: Batch) -> jobs.Gains:
        gains, joined, is_awgn = self._struct(backend, batch), batch.one_trajectory, self.channel.is_awgn
        (times, doppler_hz), drawn = self._clock(batch), dict[str, Any]()
        if self.time_root is not None and not joined:
            dopplers_hz = self._row_dopplers_hz(batch)
            roots = self.time_root if dopplers_hz is None else self._roots_for(backend, dopplers_hz)
            drawn = {"time_root": roots, "root_per_row": dopplers_hz is not None and len(dopplers_hz) > 1}
        elif is_awgn:
            gains.data[...] = 0
        else:
            clock: dict[str, Any] = {"times": times, "doppler_hz": doppler_hz}
            backend.run(jobs.Sinusoids(draws=batch.draws, one_trajectory=joined, gains=gains, **clock))
        # The powers commute with the mixing, which saves a pass; a direct path and each port's shift do not.
        if mixes_first := self.sides and (self.has_los or batch.shifts_hz is not None):
            if drawn:
                backend.run(self._plain_job(batch, gains, shifts_hz=NO_TABLE, **drawn))
            self._mix(backend, batch.count, gains)
            drawn = {}
        job = self._plain_job(
            batch,
            gains,
            times=times,
            centre_hz=0 if is_awgn else batch.centre_hz,
            link_root=self.link_root,
            amplitudes=per_row(self._own(self._amplitudes, batch)),
            los_doppler_hz=LOS_DOPPLER_SHARE * doppler_hz,
            random_los_phase=self.has_los and not is_awgn,
            **drawn,
        )
        backend.run(job)
        if self.sides and not mixes_first:
            self._mix(backend, batch.count, gains)
        return gains

    def _mix(self, backend: Backend, count: int, gains: jobs.Gains) -> None:
        for along_tx, factor, projection, rank in self.sides:
            backend.run(
                jobs.MixAntennas(
                    count=count, gains=gains, along_tx=along_tx, factor=factor, projection=projection, rank=rank
                )
            )


def _is_identity(matrix: NDArray[Any]) -> bool:
    return np.array_equal(matrix, np.eye(len(matrix)))


class ClusteredDelayLine(_DelayLine):
    def __init__(self, backend: Backend, pool: list[Channel], num_tx: int, num_rx: int) -> None:
        super().__init__(backend, pool, num_tx, num_rx, RAYS_PER_CLUSTER)
        first, asarray = self.channel, backend.xp.asarray
        self._ends = ends_for(first.tx_array, first.rx_array, num_tx, num_rx, first.direction)
        self._num_rays, self._xpr_db = RAYS_PER_CLUSTER + self.has_los, profile_row(str(first.profile))["xpr_db"]
        self._bytes_per_row = self._ends.bytes_per_set(self._num_rays, self.tap_stride)
        self._offsets = asarray(RAY_OFFSETS)

        means, deviations, widths = (np.array(own) / _TURN for own in zip(*(c._bundle for c in pool), strict=True))
        is_changed = np.zeros(means.shape, bool)
        for row, channel in enumerate(pool):
            for name, mean_deg in channel.mean_angles_deg or ():
                means[place := (row, ANGLES.index(name))], is_changed[place] = mean_deg / 360, True
            for name, _ in channel.angle_spreads_deg or ():
                is_changed[row, ANGLES.index(name)] = True
        self._means, self._deviations, self._widths = map(asarray, (means, padded(deviations, float), widths))
        self._is_changed = asarray(is_changed)
        self._limits = [asarray([angle_limits(name, changed) for name in ANGLES]) / _TURN for changed in (True, False)]
        self._centres_and_limits = self._turned(backend, self._means, self._deviations, self._is_changed)

        sides = [channel.tx_array for channel in pool], [channel.rx_array for channel in pool]
        base, user = sides if first.direction == "downlink" else sides[::-1]
        self._orientations = asarray(orientations(base, 0)), asarray(orientations(user, 180))
        self._travel = None
        if first.travel_deg is not None:
            azimuth, zenith = np.radians([channel.travel_deg for channel in pool]).T
            level = np.sin(zenith) * np.exp(1j * azimuth)
            self._travel = asarray(np.column_stack([level.real, level.imag, np.cos(zenith)]))

    def _turned(self, backend: Backend, means: Array, deviations: Array, is_changed: Array) -> tuple[Array, Array]:
        return means[..., None] + deviations, backend.xp.where(is_changed[..., None], *self._limits)

    def _rays(self, backend: Backend, batch: Batch, powers: Array = None) -> jobs.Rays:
        xp, own = backend.xp, partial(self._own, batch=batch)
        if batch.mean_angles is None:
            centres, limits = map(own, self._centres_and_limits)
        else:
            is_kept = xp.isnan(batch.mean_angles)
            means = xp.where(is_kept, own(self._means), batch.mean_angles)
            centres, limits = self._turned(backend, means, own(self._deviations), ~is_kept | own(self._is_changed))
        draws = jobs.Draws(key=batch.key, first_slot=0, count=1) if batch.one_trajectory else batch.draws
        job = jobs.DrawRays(
            draws=draws,
            anchors=jobs.Anchors(),
            centres=per_row(centres),
            widths=per_row(own(self._widths)),
            offsets=self._offsets,
            limits=per_row(limits),
            travel=NO_TABLE if self._travel is None else per_row(own(self._travel)),
            amplitudes=per_row(own(self._amplitudes)),
            xpr_db=self._xpr_db,
            rays=self._ends.empty_rays(backend, draws.count, self._num_rays, self.num_taps, self.tap_stride),
            powers=powers,
            **self._ends.panels(backend, *map(own, self._orientations)),
        )
        backend.run(job)
        return job.rays

    def mean_power(self, backend: Backend, batch: Batch) -> Array | float:
        if self.channel.tx_array is None and self.channel.rx_array is None:
            return 1.0
        self._rays(backend, batch, powers := backend.xp.zeros((batch.count, self.tap_stride), np.float32))
        return powers.sum(axis=1, dtype=np.float64)

    def gains(self, backend: Backend, batch: Batch) -> jobs.Gains:
        gains, rays, (times, doppler_hz) = self._struct(backend, batch), self._rays(backend, batch), self._clock(batch)
        self._ends.sum(
            backend,
            draws=batch.draws,
            times=times,
            doppler_hz=doppler_hz,
            anchor_step=0,
            centre_hz=batch.centre_hz,
            delays_s=per_row(self.delay_table(batch)),
            rays=rays,
            gains=gains,
        )
        if batch.shifts_hz is not None:
            backend.run(self._plain_job(batch, gains))
        return gains
