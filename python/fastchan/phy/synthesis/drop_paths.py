"""The gains of a drop's paths (TR 38.901 7.5, from step 5 on)."""

import math
from typing import NamedTuple

import numpy as np

from fastchan import _jobs as jobs
from fastchan._arrays import Vector
from fastchan._backend import Array, Backend, Resident
from fastchan.phy.channels.clusters import ANGLES, RAY_OFFSETS
from fastchan.phy.channels.drop import Drop
from fastchan.phy.channels.profiles import MAX_TAPS
from fastchan.phy.channels.scenarios import O2I
from fastchan.phy.synthesis.large_scale import Links, Numbers, Users, draw_users, drop_key, links_at, take
from fastchan.phy.synthesis.paths import NO_TABLE, Batch, Paths, per_row
from fastchan.phy.synthesis.rays import ends_for, orientations
from fastchan.phy.synthesis.tracks import ANCHOR_M, Stretches, position, stretches

ANCHOR_TAPS = 32  # as in the kernels
_ANCHORS_AT_ONCE = 256  # of one row
_BY_SUBCLUSTER = [0, 1, 2, 3, 4, 5, 6, 7, 18, 19, 8, 9, 10, 11, 16, 17, 12, 13, 14, 15, 20]  # Table 7.5-5
_OFFSETS = Resident(RAY_OFFSETS[_BY_SUBCLUSTER])


class Clusters(NamedTuple):
    """Of some anchors. The tables are on the device, as `jobs.DrawClusters` writes them."""

    users: Users
    links: Links
    anchors: jobs.Anchors
    delays_s: Array
    centres: Array
    amplitudes: Array


def draw_clusters(backend: Backend, drop: Drop, key: int, users: Users, steps: Numbers) -> Clusters:
    """An anchor for each of `users`, so many `steps` along its track."""
    tables, xp, count = drop._tables, backend.xp, len(steps)
    links = links_at(drop, key, users, users.place + users.heading * (ANCHOR_M * steps))
    anchors = jobs.Anchors(
        worlds=xp.asarray(users.world),
        series=xp.asarray(links.series),
        steps=xp.asarray(steps),
        places=xp.asarray((links.offset / tables.cluster_correlation_m[links.state]).view(float)),
        starts=xp.asarray((users.place / drop.wavelength_m).view(float)),
        num_taps=xp.asarray(tables.num_taps[links.state]),
        xpr_db=xp.asarray(tables.xpr_db[links.state]),
        sources=xp.empty((count, ANCHOR_TAPS), np.uint32),
    )
    means = links.direct_turns
    means[:, 2] += links.zod_offset_deg / 360
    means[links.state == O2I, 3] = 0.25
    job = jobs.DrawClusters(
        key=key,
        count=count,
        anchors=anchors,
        constants=xp.asarray(tables.constants[links.state]),
        delay_spreads_s=xp.asarray(links.delay_spread_s),
        spreads=xp.asarray(links.spreads_deg / 360, order="C"),
        means=xp.asarray(means, order="C"),
        k_db=xp.asarray(links.k_db),
        scales=xp.asarray(10 ** (links.loss_db / -20)) if drop.path_loss else xp.ones(count),
        delays_s=xp.empty((count, ANCHOR_TAPS)),
        centres=xp.empty((count, len(ANGLES), ANCHOR_TAPS)),
        amplitudes=xp.empty((count, 2, ANCHOR_TAPS)),
    )
    backend.run(job)
    return Clusters(users, links, anchors, job.delays_s, job.centres, job.amplitudes)


def _steps(speeds_mps: Vector, span_s: tuple[float, float]) -> tuple[Numbers, Numbers]:
    """The first and the last anchor that each speed meets within the span."""
    steps, faded = position(np.multiply.outer(speeds_mps, span_s))
    return steps[:, 0].astype(np.int64), (steps[:, 1] + (faded[:, 1] > 0)).astype(np.int64)


class DropPaths(Paths):
    def __init__(self, backend: Backend, drop: Drop, num_tx: int, num_rx: int) -> None:
        super().__init__(backend, np.zeros((0, drop._tables.num_taps.max())), num_tx, num_rx)
        self.drop, self._ends = drop, ends_for(drop.tx_array, drop.rx_array, num_tx, num_rx, drop.direction)
        self.tap_stride = ANCHOR_TAPS

    def delay_table(self, batch: Batch) -> None:
        return None

    def _anchors_per_time(self, step_s: float) -> float:
        return min(step_s * self.drop._speeds_mps[1] / ANCHOR_M, 1)

    def times_at_once(self, step_s: float) -> int:
        return min(super().times_at_once(step_s), int(_ANCHORS_AT_ONCE / max(self._anchors_per_time(step_s), 1e-9)))

    def _row_bytes(self, num_times: int, step_s: float) -> int:
        anchors = 1 + 2 * math.ceil(num_times * self._anchors_per_time(step_s) - 0.25)
        ray_bytes = anchors * self._ends.bytes_per_set(len(RAY_OFFSETS), ANCHOR_TAPS)
        return min(anchors, 2) * super()._row_bytes(num_times, step_s) + ray_bytes

    def _users(self, backend: Backend, batch: Batch) -> Users:
        """One for each of the batch's items, or one for all."""
        key = drop_key(self.drop, batch.key)
        if batch.one_trajectory:
            return draw_users(self.drop, key, 0, 1)
        if batch.rows is None:
            return draw_users(self.drop, key, batch.first_slot, batch.count)
        rows = backend.to_host(batch.rows)
        return take(draw_users(self.drop, key, batch.first_slot, int(rows[-1]) + 1), rows)

    def _rays(self, backend: Backend, key: int, clusters: Clusters, powers: Array = None) -> tuple[jobs.Rays, Array]:
        """And the direct paths' lengths in wavelengths."""
        drop, asarray, (users, links, *_) = self.drop, backend.xp.asarray, clusters
        count, ranges = len(links.state), asarray(links.distance_m / drop.wavelength_m)
        widths_deg = drop._tables.cluster_spreads_deg[links.state]
        widths_deg[:, 2] = 3 / 8 * 10**links.lg_zsd_mean  # 7.5-20
        base, user = (orientations([array], 0).repeat(count, axis=0) for array in (self._ends.base, self._ends.user))
        base[:, 0] += np.take(drop._bearings_deg, users.sector) / 360
        if self._ends.user.orientation_deg is None:
            user[:, 0] = users.bearing_turns
        travel = np.zeros((count, 3))
        travel[:, 0], travel[:, 1] = users.heading.real, users.heading.imag
        job = jobs.DrawRays(
            draws=jobs.Draws(key=key, first_slot=0, count=count),
            anchors=clusters.anchors,
            centres=per_row(clusters.centres),
            widths=per_row(asarray(widths_deg / 360)),
            offsets=_OFFSETS.on(backend),
            limits=NO_TABLE,
            travel=per_row(asarray(travel)),
            amplitudes=per_row(clusters.amplitudes),
            ranges=ranges,
            xpr_db=0,
            rays=self._ends.empty_rays(backend, count, len(RAY_OFFSETS), self.num_taps, ANCHOR_TAPS),
            powers=powers,
            **self._ends.panels(backend, asarray(base), asarray(user)),
        )
        backend.run(job)
        return job.rays, ranges

    def _gains(self, backend: Backend, batch: Batch) -> tuple[jobs.Gains, Users, Stretches]:
        """And the user of each of their anchors."""
        xp, key, users, times_s = backend.xp, drop_key(self.drop, batch.key), self._users(backend, batch), batch.times_s
        if len(times_s) > 1 and batch.rows is not None:
            times_s = times_s.take(batch.rows, axis=0)
        travelled_m = np.empty((batch.count, times_s.shape[1]))
        np.multiply(users.speed_mps[:, None], backend.to_host(times_s), out=travelled_m)
        along = stretches(travelled_m, batch.one_trajectory)
        if len(along.row) > len(users.world):
            users = take(users, along.row % len(users.world))
        clusters = draw_clusters(backend, self.drop, key, users, along.step)
        rays, ranges = self._rays(backend, key, clusters)
        track = jobs.Track(
            anchors=xp.asarray(along.anchors),
            weights=None if along.weights is None else xp.asarray(along.weights),
            num_taps=clusters.anchors.num_taps,
            delays_s=clusters.delays_s,
        )
        gains = self._struct(backend, batch, track=track, extra_taps=ANCHOR_TAPS * (along.weights is not None))
        self._ends.sum(
            backend,
            draws=jobs.Draws(key=key, first_slot=0, count=batch.count),
            times=per_row(xp.asarray(along.moved_m)),
            doppler_hz=1 / self.drop.wavelength_m,
            anchor_step=ANCHOR_M / self.drop.wavelength_m,
            centre_hz=batch.centre_hz,
            delays_s=NO_TABLE,
            ranges=ranges,
            rays=rays,
            gains=gains,
        )
        if batch.shifts_hz is not None:
            backend.run(self._plain_job(batch, gains))
        return gains, users, along

    def gains(self, backend: Backend, batch: Batch) -> jobs.Gains:
        return self._gains(backend, batch)[0]

    def mean_power(self, backend: Backend, batch: Batch) -> Array:
        xp, key, users = backend.xp, drop_key(self.drop, batch.key), self._users(backend, batch)
        along = stretches(users.speed_mps[:, None] * float(batch.times_s[0, 0]), is_one_user=False)
        clusters = draw_clusters(backend, self.drop, key, take(users, along.row), along.step)

        def power(amplitudes: Array) -> Array:
            powers = xp.zeros((len(along.row), ANCHOR_TAPS), np.float32)
            self._rays(backend, key, clusters._replace(amplitudes=amplitudes), powers)
            return powers.sum(axis=1, dtype=np.float64)

        if along.weights is None:
            return power(clusters.amplitudes)
        scattered, direct = (backend.to_host(power(clusters.amplitudes * xp.asarray(k[:, None]))) for k in np.eye(2))
        return xp.asarray(along.blend(scattered, direct))

    # Seen as taps with fixed delays, a track has those of all its anchors side by side.

    def width(self, span_s: tuple[float, float]) -> int:
        """Enough for any user that there can be, so that all calls give one shape."""
        span_s, speeds_mps = (float(span_s[0]), float(span_s[1])), np.array(self.drop._speeds_mps)
        (first, last), travelled_m = _steps(speeds_mps, span_s), speeds_mps[1] * (span_s[1] - span_s[0])
        width = self.num_taps * min(int(last.max() - first.min()) + 1, math.ceil(travelled_m / ANCHOR_M + 1.5))
        if width > MAX_TAPS:
            raise ValueError(
                f"over these times a user of {self.drop} moves {travelled_m:,.0f} m and meets {width:,} taps, and the "
                f"limit is {MAX_TAPS:,}: ask for shorter spans, or for the frequency_response"
            )
        return width

    def write_taps(self, backend: Backend, batch: Batch, span_s: tuple[float, float], out: Array) -> None:
        gains, users, along = self._gains(backend, batch)
        columns = backend.xp.asarray((along.step - _steps(users.speed_mps, span_s)[0]) * self.num_taps)
        backend.run(jobs.CopyGains(draws=batch.draws, gains=gains, columns=columns, out=batch.lines(out)))

    def tap_delays_s(self, backend: Backend, batch: Batch, span_s: tuple[float, float]) -> Array:
        key, users = drop_key(self.drop, batch.key), self._users(backend, batch)
        first, last = _steps(users.speed_mps, span_s)
        rows, later = np.indices((len(first), self.width(span_s) // self.num_taps)).reshape(2, -1)
        clusters = draw_clusters(backend, self.drop, key, take(users, rows), first[rows] + later)
        is_met = backend.xp.asarray(first[rows] + later <= last[rows])
        return (clusters.delays_s[:, : self.num_taps] * is_met[:, None]).reshape(len(first), -1)
