"""The gains of a drop's paths (TR 38.901 7.5, from step 5 on)."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastchan import _jobs as jobs
from fastchan._backend import Array, Backend, Resident
from fastchan.phy.channels.clusters import ANGLES, RAY_OFFSETS
from fastchan.phy.channels.drop import Drop
from fastchan.phy.channels.path_loss import Vector
from fastchan.phy.channels.profiles import MAX_TAPS
from fastchan.phy.channels.scenarios import O2I
from fastchan.phy.synthesis.large_scale import Links, Numbers, Users, draw_users, drop_key, links_at, take
from fastchan.phy.synthesis.paths import NO_TABLE, Batch, Paths, per_row
from fastchan.phy.synthesis.rays import ends_for, orientation_turns
from fastchan.phy.synthesis.tracks import ANCHOR_M, Stretches, position, stretches

ANCHOR_TAPS = 32  # as in the kernels
_ANCHORS_AT_ONCE = 2**12
_BY_SUBCLUSTER = [0, 1, 2, 3, 4, 5, 6, 7, 18, 19, 8, 9, 10, 11, 16, 17, 12, 13, 14, 15, 20]  # Table 7.5-5
_OFFSETS = Resident(np.tile(RAY_OFFSETS[_BY_SUBCLUSTER, None], (len(ANGLES), 1, ANCHOR_TAPS)))
_NO_LIMITS = Resident(np.tile([-np.inf, np.inf], len(ANGLES)))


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


def _step_range(users: Users, times_s: Vector) -> tuple[Numbers, Numbers]:
    """Each user's first and last anchor over these times."""
    steps, faded = position(np.outer(users.speed_mps, [times_s.min(), times_s.max()]))
    return steps[:, 0].astype(np.int64), (steps[:, 1] + (faded[:, 1] > 0)).astype(np.int64)


class DropPaths(Paths):
    """Its `delays_s` only count the taps: each user's own come with its gains."""

    def __init__(self, backend: Backend, drop: Drop, num_tx: int, num_rx: int) -> None:
        self.drop, self._ends = drop, ends_for(drop.tx_array, drop.rx_array, num_tx, num_rx, drop.direction)
        self.num_tx, self.num_rx, self.num_taps = num_tx, num_rx, int(drop._tables.num_taps.max())
        self.tap_stride, self.padded_delays_s = ANCHOR_TAPS, backend.xp.zeros(ANCHOR_TAPS)
        self._bytes_per_anchor = self._ends.bytes_per_set(len(RAY_OFFSETS), ANCHOR_TAPS)

    def _row_bytes(self, num_times: int, span_s: float) -> int:
        travelled_m = span_s * self.drop.doppler_hz * self.drop.wavelength_m
        anchors = 2 * min(num_times, 1 + math.ceil(travelled_m / ANCHOR_M))
        return 8 * num_times * self.num_tx * self.num_rx * 2 * ANCHOR_TAPS + anchors * self._bytes_per_anchor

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
        base, user = (orientation_turns(array, 0).repeat(count, axis=0) for array in (self._ends.base, self._ends.user))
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
            limits=_NO_LIMITS.on(backend),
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
            ranges=ranges,
            rays=rays,
            gains=gains,
        )
        if batch.shifts_hz is not None:
            backend.run(self._plain_job(backend, batch, gains, per_row(batch.shifts_hz)))
        return gains, users, along

    def gains(self, backend: Backend, batch: Batch) -> jobs.Gains:
        return self._gains(backend, batch)[0]

    def mean_power(self, backend: Backend, batch: Batch) -> Array:
        """At time 0."""
        key, users = drop_key(self.drop, batch.key), self._users(backend, batch)
        powers = backend.xp.zeros((len(users.world), ANCHOR_TAPS), np.float32)
        self._rays(backend, key, draw_clusters(backend, self.drop, key, users, 0 * users.world), powers)
        return powers.sum(axis=1, dtype=np.float64)

    # Seen as taps with fixed delays, a track has those of all its anchors side by side.

    def width(self, backend: Backend, batch: Batch) -> int:
        first, last = _step_range(self._users(backend, batch), backend.to_host(batch.times_s))
        if (width := self.num_taps * (1 + int((last - first).max(initial=0)))) > MAX_TAPS:
            raise ValueError(
                f"over these times a user of {self.drop} moves {ANCHOR_M * (last - first).max():,.0f} m and meets "
                f"{width:,} taps, and the limit is {MAX_TAPS:,}: ask for shorter spans, or for the frequency_response"
            )
        return width

    def placed_gains(self, backend: Backend, batch: Batch, all_times_s: Vector) -> tuple[jobs.Gains, Array]:
        gains, users, along = self._gains(backend, batch)
        return gains, backend.xp.asarray((along.step - _step_range(users, all_times_s)[0]) * self.num_taps)

    def row_delays_s(self, backend: Backend, batch: Batch) -> Array:
        key, users = drop_key(self.drop, batch.key), self._users(backend, batch)
        first, last = _step_range(users, backend.to_host(batch.times_s))
        rows, later = np.indices((len(first), 1 + int((last - first).max()))).reshape(2, -1)
        clusters = draw_clusters(backend, self.drop, key, take(users, rows), first[rows] + later)
        is_met = backend.xp.asarray(first[rows] + later <= last[rows])
        return (clusters.delays_s[:, : self.num_taps] * is_met[:, None]).reshape(len(first), -1)
