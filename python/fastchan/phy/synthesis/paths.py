"""The gains of a channel's paths: its tables, set up once on a device, and the launches that use them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._backend import Array, Backend
from fastchan.phy.channels.antennas import unit_vectors
from fastchan.phy.channels.channel import LOS_DOPPLER_SHARE, Channel
from fastchan.phy.channels.clusters import RAYS_PER_CLUSTER, ray_powers
from fastchan.phy.channels.correlation import root_factors, square_root
from fastchan.phy.channels.profiles import profile_row
from fastchan.phy.channels.recorded import AnyChannel, Recorded

BLOCK = 16  # the widest vector; tables are padded to it
WORKING_BYTES = {"cpu": 2**23, "cuda": 2**28}
_NO_TABLE = jobs.PerRow(step=0)
_FUSED_LINKS = 8  # so few are correlated within the kernel that draws them, which saves a small call two launches
# Roots for a Doppler of each row's own are interpolated, to 2e-5, between phases so far apart over an SRS's symbols.
_ROOT_STEP, _ROOTS_AT_ONCE = 0.01, 256


def per_row(table: Array | None) -> jobs.PerRow:
    """A table [row, ...] as the kernels take it; a single row is shared by all."""
    if table is None:
        return _NO_TABLE
    return jobs.PerRow(data=table, step=table.size // len(table) if len(table) > 1 else 0)


def padded(values: Any, dtype: Any) -> NDArray[Any]:
    values = np.asarray(values, dtype)
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % BLOCK)])


def _time_root(phases: NDArray[np.float64]) -> NDArray[np.float32]:
    """The root of J0(phases), a mean over angles of arrival; importing SciPy would take longer than most calls."""
    count = 16 + math.ceil(np.abs(phases).max())
    bessel = np.cos(phases[..., None] * np.cos(np.pi * (np.arange(count) + 0.5) / count)).mean(axis=-1)
    return square_root(bessel).astype(np.float32)


@dataclass
class Batch:
    """Which rows of an output to synthesise. Each table has a row per output row, or one for all."""

    key: int
    first_slot: int
    count: int
    times_s: Array  # [row, time]
    one_trajectory: bool = False
    rows: Array | None = None  # None: the first `count`
    shifts_hz: Array | None = None  # [row, tx, time], added to every frequency
    impairments: Array | None = None
    noise_std: Array | None = None
    doppler_hz: Array | None = None  # [row], in place of the channel's
    delay_spread_ns: Array | None = None  # likewise
    time_names: Array | None = None  # with the next, what fixes an element's noise in place of its indices
    frequency_names: Array | None = None

    @property
    def draws(self) -> jobs.Draws:
        return jobs.Draws(key=self.key, first_slot=self.first_slot, rows=self.rows, count=self.count)


class Paths:
    """Paths at `delays_s` between given antennas. A subclass gives their gains."""

    def __init__(self, backend: Backend, delays_s: NDArray[np.float64], num_tx: int, num_rx: int) -> None:
        self.num_tx, self.num_rx, self.num_taps, self.delays_s = num_tx, num_rx, len(delays_s), delays_s
        self.padded_delays_s = backend.xp.asarray(padded(delays_s, np.float64))
        self.tap_stride = len(self.padded_delays_s)
        self._bytes_per_row = 0  # besides the gains

    def rows_at_once(self, backend: Backend, num_times: int) -> int:
        """How many rows keep the working memory constant."""
        row_bytes = 8 * num_times * self.num_tx * self.num_rx * self.tap_stride + self._bytes_per_row
        return max(1, WORKING_BYTES[backend.kind] // max(row_bytes, 1))

    def _struct(self, backend: Backend, batch: Batch, zeroed: bool = False) -> jobs.Gains:
        shape = batch.count, batch.times_s.shape[1], self.num_tx, self.num_rx, 2 * self.tap_stride
        return jobs.Gains(
            data=(backend.xp.zeros if zeroed else backend.xp.empty)(shape, np.float32),
            num_times=shape[1],
            num_tx=self.num_tx,
            num_rx=self.num_rx,
            num_taps=self.num_taps,
            tap_stride=self.tap_stride,
        )

    def gains(self, backend: Backend, batch: Batch) -> jobs.Gains:
        """Their `data` is [row, time, tx, rx, padded tap and (re, im)] float32."""
        raise NotImplementedError

    def delay_scales(self, batch: Batch) -> Array | None:
        """[row]: what the batch multiplies the delays by."""
        return None


class _Model(Paths):
    def __init__(self, backend: Backend, channel: Channel, num_tx: int, num_rx: int) -> None:
        super().__init__(backend, np.array(channel.taps.delays_ns) * 1e-9, num_tx, num_rx)
        self.channel = channel
        self._unchanged = backend.xp.asarray(np.outer([1, 0], np.ones(self.tap_stride)).astype(np.float32))

    def delay_scales(self, batch: Batch) -> Array | None:
        return None if batch.delay_spread_ns is None else batch.delay_spread_ns / self.channel.delay_spread_ns

    def _clock(self, batch: Batch) -> tuple[jobs.PerRow, float]:
        """Times and a Doppler. Fading depends only on their product, so a row's own Doppler scales its times."""
        if batch.doppler_hz is None:
            return per_row(batch.times_s), self.channel.doppler_hz
        return per_row(batch.times_s * batch.doppler_hz[:, None]), 1.0

    def _shifts(self, batch: Batch) -> jobs.PerRow:
        if batch.shifts_hz is None or (scales := self.delay_scales(batch)) is None:
            return per_row(batch.shifts_hz)
        return per_row(batch.shifts_hz * scales[:, None, None])

    def _plain_job(
        self,
        batch: Batch,
        gains: jobs.Gains,
        shifts_hz: jobs.PerRow,
        time_root: Array = None,
        root_per_row: bool = False,
    ) -> jobs.TapGains:
        """A pass without the profile's powers or a direct path."""
        return jobs.TapGains(
            draws=batch.draws,
            one_trajectory=batch.one_trajectory,
            times=per_row(batch.times_s),
            amplitudes=self._unchanged,
            los_doppler_hz=0,
            random_los_phase=False,
            delays_s=self.padded_delays_s,
            shifts_hz=shifts_hz,
            gains=gains,
            time_root=time_root,
            root_per_row=root_per_row,
        )


class _TappedDelayLine(_Model):
    def __init__(
        self, backend: Backend, channel: Channel, num_tx: int, num_rx: int, gaussian_times_s: NDArray[np.float64] | None
    ) -> None:
        super().__init__(backend, channel, num_tx, num_rx)
        asarray, (rayleigh, direct) = backend.xp.asarray, channel.taps.powers
        amplitudes = np.sqrt([np.zeros(1) if channel.is_awgn else rayleigh, np.eye(1, self.num_taps)[0] * direct])
        self.amplitudes = asarray(padded(amplitudes, np.float32))
        self.is_awgn, self.has_los = channel.is_awgn, direct > 0 and not channel.is_awgn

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
        gains, draws, joined = self._struct(backend, batch, self.is_awgn), batch.draws, batch.one_trajectory
        (times, doppler_hz), time_root, root_per_row = self._clock(batch), None if joined else self.time_root, False
        if time_root is None:
            if not self.is_awgn:
                backend.run(
                    jobs.Sinusoids(draws=draws, one_trajectory=joined, times=times, doppler_hz=doppler_hz, gains=gains)
                )
        elif batch.doppler_hz is not None:
            time_root, root_per_row = self._roots_for(backend, batch.doppler_hz), len(batch.doppler_hz) > 1
        # The powers commute with the mixing, which saves a pass; a direct path and each port's shift do not.
        if mixes_first := self.sides and (self.has_los or self.is_awgn or batch.shifts_hz is not None):
            if time_root is not None:
                backend.run(self._plain_job(batch, gains, _NO_TABLE, time_root, root_per_row))
            self._mix(backend, batch.count, gains)
            time_root = None
        backend.run(
            jobs.TapGains(
                draws=draws,
                one_trajectory=joined,
                times=times,
                time_root=time_root,
                root_per_row=root_per_row,
                link_root=self.link_root,
                amplitudes=self.amplitudes,
                los_doppler_hz=LOS_DOPPLER_SHARE * doppler_hz,
                random_los_phase=self.has_los,
                delays_s=self.padded_delays_s,
                shifts_hz=self._shifts(batch),
                gains=gains,
            )
        )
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


def _directions(azimuths: NDArray[np.float64], zeniths: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """Azimuths and zeniths [cluster, direction]: each of a cluster's with each, and then the direct path's."""
    chosen = np.indices((RAYS_PER_CLUSTER, RAYS_PER_CLUSTER)).reshape(2, -1)
    return [angles[:, np.append(rays, -1)] for angles, rays in zip((azimuths, zeniths), chosen, strict=True)]


class _ClusteredDelayLine(_Model):
    def __init__(self, backend: Backend, channel: Channel, num_tx: int, num_rx: int) -> None:
        super().__init__(backend, channel, num_tx, num_rx)

        def upload(values: Any, dtype: Any = np.float32) -> Array:
            return backend.xp.asarray(np.ascontiguousarray(values, dtype))

        order = 1 if channel.direction == "downlink" else -1  # from (tx, rx) to (base station, user)
        (base, user), angles = channel._arrays(num_tx, num_rx)[::order], channel.ray_angles
        at_base, at_user = _directions(angles["aod"], angles["zod"]), _directions(angles["aoa"], angles["zoa"])
        self._tables = {
            "base": upload(base._seen_from(at_base[0], at_base[1], 0)),
            "user": upload(user._seen_from(at_user[0], at_user[1], 180)),
            "user_directions": upload(unit_vectors(*at_user)[0], float),
            "travel": channel.travel_deg and upload(unit_vectors(*np.radians(channel.travel_deg))[0], float),
            "amplitudes": upload(padded(np.sqrt(ray_powers(channel.taps)[:, [0, -1]].T), float)),
            "cross_amplitude": 10 ** (-profile_row(str(channel.profile))["xpr_db"] / 20),
        }
        of_base, of_user = np.indices((num_tx, num_rx)).reshape(2, -1)[::order]
        (base_places, base_slants), (user_places, user_slants) = base._elements(), user._elements()
        self._places = upload(np.hstack([base_places[of_base], user_places[of_user]]))
        self._slant_pairs = upload(base_slants[of_base] * user.num_slants + user_slants[of_user], np.int32)
        self._slants = base.num_slants, user.num_slants
        self._num_rays = RAYS_PER_CLUSTER + (channel.taps.los_power_db is not None)
        self._num_values = 4 + 2 * math.prod(self._slants)
        self._bytes_per_row = self._num_rays * self.tap_stride * (8 + 4 * self._num_values)

    def rays(self, backend: Backend, draws: jobs.Draws) -> jobs.Rays:
        rays = jobs.Rays(
            values=backend.xp.empty((draws.count, self._num_rays, self._num_values, self.tap_stride), np.float32),
            cosines=backend.xp.empty((draws.count, self._num_rays, self.tap_stride)),
            num_rays=self._num_rays,
            base_slants=self._slants[0],
            user_slants=self._slants[1],
            num_taps=self.num_taps,
            tap_stride=self.tap_stride,
        )
        backend.run(jobs.DrawRays(draws=draws, rays=rays, **self._tables))
        return rays

    def gains(self, backend: Backend, batch: Batch) -> jobs.Gains:
        gains, draws, (times, doppler_hz) = self._struct(backend, batch), batch.draws, self._clock(batch)
        drawn = jobs.Draws(key=batch.key, first_slot=0, count=1) if batch.one_trajectory else draws
        backend.run(
            jobs.SumRays(
                draws=draws,
                one_trajectory=batch.one_trajectory,
                times=times,
                doppler_hz=doppler_hz,
                rays=self.rays(backend, drawn),
                places=self._places,
                slant_pairs=self._slant_pairs,
                gains=gains,
            )
        )
        if batch.shifts_hz is not None:
            backend.run(self._plain_job(batch, gains, self._shifts(batch)))
        return gains


class _Playback(Paths):
    def __init__(self, backend: Backend, recorded: Recorded, num_tx: int, num_rx: int) -> None:
        super().__init__(backend, recorded.delays_s, num_tx, num_rx)
        self.recorded = recorded

    def gains(self, backend: Backend, batch: Batch) -> jobs.Gains:
        paths = self.recorded._at(backend.to_host(batch.times_s), self.num_rx, self.num_tx).swapaxes(2, 3)
        if batch.shifts_hz is not None:
            shifts_hz = backend.to_host(batch.shifts_hz).swapaxes(1, 2)[..., None, None]
            paths = paths * np.exp(-2j * np.pi * shifts_hz * self.delays_s)
        gains = self._struct(backend, batch)
        gains.data[:] = backend.xp.asarray(np.ascontiguousarray(padded(paths, np.complex64)).view(np.float32))
        return gains


def paths_for(
    backend: Backend, channel: AnyChannel, num_tx: int, num_rx: int, gaussian_times_s: NDArray[np.float64] | None = None
) -> Paths:
    """With `gaussian_times_s` (at most four), a TDL's independent rows are drawn exactly Gaussian on those times."""
    if isinstance(channel, Recorded):
        return _Playback(backend, channel, num_tx, num_rx)
    if channel.is_cdl:
        return _ClusteredDelayLine(backend, channel, num_tx, num_rx)
    return _TappedDelayLine(backend, channel, num_tx, num_rx, gaussian_times_s)
