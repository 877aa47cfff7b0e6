"""Kriging all of a network's transmitters under one covariance, each with the help of the others on its mast.

What the wide field leaves is kriged by the kernel of `pass_mmse`, whose field common to all samples is here the mast's.
Each mast gets a plane of its own, so far from the others that they share nothing.
"""

from typing import NamedTuple

import numpy as np

from fastchan._arrays import Rows, Vector
from fastchan._backend import backend_for
from fastchan.maps.kriging.pass_mmse import PassSamples, PassShadowing, fit_pass_shadowing, krige
from fastchan.maps.kriging.wide_field import SiteTopology, WideField, WideShadowing
from fastchan.maps.spatial.kdtree import KDTree
from fastchan.maps.spatial.resolution import spacing

_OWN_NEIGHBORS, _MAST_NEIGHBORS = 16, 15
_PLANE_M, _PLANES_ACROSS = 1e6, 900
_NEW_PASS = -3  # the label of no sample's pass


class JointShadowing(NamedTuple):
    wide: WideShadowing
    near: PassShadowing | None = None  # None: fit both, starting from `wide`


def on_planes(xy: Vector, origins: Vector, planes: Rows) -> Vector:
    return xy - origins + _PLANE_M * np.column_stack(np.divmod(planes, _PLANES_ACROSS))


class JointMMSE:
    """`samples.servers` number the transmitters, and `features` are their sites' at each sample, or 0 without one."""

    def __init__(
        self, samples: PassSamples, features: Vector, topology: SiteTopology, shadowing: JointShadowing
    ) -> None:
        cells, near = samples.servers, shadowing.near
        self._cells, self._topology = cells, topology
        self.wide = WideField(samples, features, topology, shadowing.wide, refit=near is None)
        by_cell, by_mast = self._placed(samples.xy, cells)
        wide_mean, _ = self.wide.at(samples.xy, cells, features, with_variance=False)
        residuals = samples._replace(xy=by_mast, values=samples.values - wide_mean)
        if near is None:
            length_m = shadowing.wide.length_m
            near = fit_pass_shadowing(residuals, spacing(by_cell, by_area=False) or length_m, None, length_m)
        self.shadowing, self.near = JointShadowing(self.wide.model, near), near
        # The kernel takes a target's labels from a row, so each transmitter gets one more, on a new pass.
        targets = np.zeros((len(topology.masts), 8)) + np.array([0, 0, 0, _NEW_PASS, 0, 1, 1, 0])
        targets[:, 4] = np.arange(len(targets))
        self._table = np.vstack([residuals.table(0.0), targets])
        with backend_for() as backend:
            self._own_tree = KDTree(backend, by_cell)
            self._mast_tree = KDTree(backend, by_mast) if len(np.unique(topology.masts)) < len(targets) else None

    def _placed(self, xy: Vector, cells: Rows) -> tuple[Vector, Vector]:
        origins = self._topology.origins[cells]
        return on_planes(xy, origins, cells), on_planes(xy, origins, self._topology.masts[cells])

    def predict(self, xy: Vector, cells: Rows, features: Vector) -> tuple[Vector, Vector]:
        """The mean and variance of a sample of each of `cells`, on a new pass."""
        by_cell, by_mast = self._placed(xy, cells)
        with backend_for() as backend:
            near = self._own_tree.neighbors(backend, by_cell, _OWN_NEIGHBORS)
            used = self._cells[near] == cells[:, None]
            if self._mast_tree is not None:
                mates = self._mast_tree.neighbors(backend, by_mast, _MAST_NEIGHBORS)
                near, used = np.hstack([near, mates]), np.hstack([used, self._cells[mates] != cells[:, None]])
            near = np.take_along_axis(np.where(used, near, -1), np.argsort(~used, axis=1, kind="stable"), axis=1)
            mean, variance, *_ = krige(backend, by_mast, len(self._cells) + cells, near, self._table, self.near, 0)
        wide_mean, wide_variance = self.wide.at(xy, cells, features)
        # Close to samples, kriging makes up for the wide field's error.
        unshared = self.near.pass_std_db**2 + self.near.noise_std_db**2
        relied = ((variance - unshared) / (self.near.std_db**2 + self.near.server_std_db**2)).clip(0, 1)
        return wide_mean + mean, variance + relied * wide_variance
