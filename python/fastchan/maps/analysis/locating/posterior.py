"""Where one mast may stand and its sectors point, given where its cells were heard and where they were not."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import linalg, spatial, special

from fastchan._arrays import Rows, Vector, group_means
from fastchan.maps.analysis.locating.masts import Mast
from fastchan.maps.analysis.locating.sampling import draw_posterior
from fastchan.maps.sites.reuse import USUAL_EXPONENT

Singles = NDArray[np.float32]

# The parameters. Each has a standard normal prior, and each cell's azimuth follows them.
EAST, NORTH, EXPONENT, HEIGHT, BEAM, BACK, DIP, FADE, SECTORED, MISSED, AZIMUTHS = range(11)

_BLOCKS, _MOST_MEANS = 75, 280  # for one cell, and for all of a mast's
# Shadowing, as standard deviations: the mast's own near and wide parts, a cell's, a cell's power, and one sample's.
_NEAR_DB, _WIDE_DB, _CELL_DB, _POWER_DB, _NOISE_DB = 5.5, 4.0, 4.0, 3.5, 4.0
_NEAR, _WIDE = 0.2, 0.6  # their correlation distances, in units of the mast's scale
_FREEDOM = 20  # of the prior on the size of all shadowing
_BEAMWIDTH_DEG, _BACK_LOBE_DB, _DIP_DB = 78.0, 26.0, 9.0  # as the streets see them
# Streets channel a signal, and antennas have side lobes, so the posterior is too narrow by about these factors.
_RADIUS_FACTOR, _MARGIN_FACTOR = 1.6, 1.25


class Estimate(NamedTuple):
    """The radius and margins hold the truth with a chance of 90%."""

    xy: Vector
    radius_m: float
    azimuths_deg: Vector  # [cell], clockwise from the y axis; NaN unless it is known to within a quarter turn
    margins_deg: Vector


def turn_deg(angles_deg: NDArray[Any]) -> NDArray[Any]:
    """The same angles, from -180 to 180."""
    return angles_deg - 360 * np.rint(angles_deg * (1 / 360))


def rounded(length_m: float) -> float:
    """To two digits, which is all that is known of it."""
    return float(f"{length_m:.2g}")


def _blocks(xy: Vector, core_m: float, most: float) -> Rows:
    """A number for each position's block. Beyond the core they grow with the distance, as those of a dartboard do."""
    ring, turn = np.arcsinh(np.hypot(*xy.T) / core_m), np.arctan2(*xy.T) / (2 * np.pi) + 0.5
    count = 16.0
    while True:
        rings = np.floor(count * ring)
        around = np.ceil(2 * np.pi * count * np.tanh((rings + 0.5) / count))
        numbers, keys = pd.factorize((256 * rings + np.floor(turn * around) % around).astype(np.int64), sort=True)
        if len(keys) <= most:
            return numbers
        count *= min(0.85, math.sqrt(most / len(keys)))


def _means(samples: Vector, cells: Rows, blocks: Rows) -> tuple[Vector, Rows, Vector]:
    """Of each cell in each block: the mean [n, 3], the cell, and the number of samples."""
    keys, groups = np.unique(cells * (span := blocks.max(initial=0) + 1) + blocks, return_inverse=True)
    means, counts = group_means(groups, samples.T)
    return means, keys // span, counts


class Likelihood:
    """Of a mast's parameters. Positions count from its centroid. With `listed`, it is taken to stand there."""

    def __init__(self, mast: Mast, listed: Vector | None = None) -> None:
        self.antenna, self.count, self.origin = mast.antenna, len(mast.members), mast.centroid
        self.listed = None if listed is None else listed - self.origin
        self.scale_m = math.hypot(mast.spread_m, mast.range_m, 22 * self.antenna.height_m)
        # A phone may stay on another band for miles, while a gateway or a Wi-Fi scan misses little.
        self.missed_std = 0.3 if mast.members[0].ground.is_short_range else 2.0
        core_m, shift = 0.2 * math.hypot(mast.spread_m, 2 * self.antenna.height_m), np.r_[self.origin, 0]
        most = max(min(_BLOCKS * math.sqrt(self.count), _MOST_MEANS / self.count), 4)

        heard = mast.heard - shift
        levels, cells, counts = _means(heard, mast.cells, _blocks(heard[:, :2], core_m, most))
        self.heard, self.middles = len(levels), group_means(cells, levels[:, :2].T)[0]

        floors, members, is_heard = mast.surroundings(3 * self.scale_m)
        floors = floors - shift
        blocks = _blocks(floors[:, :2], 2 * core_m, most)
        keys = members * (blocks.max(initial=0) + 1) + blocks
        shares = 1 / np.bincount(keys)[keys]
        bounds, bound_cells, _ = _means(floors[~is_heard], members[~is_heard], blocks[~is_heard])
        weights = np.bincount(keys[~is_heard], shares[~is_heard]).astype(float)

        self.cells, means = np.r_[cells, bound_cells], np.vstack([levels, bounds])
        means[:, 2] -= np.array([own.ground.antenna.level_db for own in mast.members])[self.cells]
        self.x, self.y, self.levels = means.T.astype(np.float32)[:, :, None]
        noise = _NOISE_DB**2 * np.r_[0.5 + 1 / counts, np.full(len(bounds), 1.25)]
        self._condition(self._covariance(means[:, :2]) + np.diag(noise), weights[weights > 0], shares[is_heard].sum())

    def _covariance(self, xy: Vector) -> Vector:
        apart, is_same = spatial.distance.cdist(xy, xy) / self.scale_m, self.cells[:, None] == self.cells
        shared = _WIDE_DB**2 * np.exp(-apart / _WIDE) + self.antenna.level_std_db**2
        return (_NEAR_DB**2 + is_same * _CELL_DB**2) * np.exp(-apart / _NEAR) + is_same * _POWER_DB**2 + shared

    def _condition(self, covariance: Vector, unheard_shares: Vector, heard_share: float) -> None:
        """Prepare to whiten the heard means, and to krige from them the places where a cell was not heard."""
        heard, rest = slice(self.heard), slice(self.heard, None)
        whitening = linalg.lapack.dtrtri(np.linalg.cholesky(covariance[heard, heard]), lower=True)[0]
        kriging = covariance[rest, heard] @ whitening.T
        left = covariance[rest, rest] - kriging @ kriging.T
        std = np.sqrt(np.diag(left))
        # Those places are multiplied as if they were independent, so each counts by how few others are like it.
        correlation = np.abs(left / std / std[:, None])
        alike = (correlation * correlation * correlation) @ unheard_shares + 1 - unheard_shares
        self.heard_weight = float(heard_share * (np.mean(1 / alike) if len(alike) else 1))
        self.whitening, self.kriging, self.std_db, self.weights = (
            own.astype(np.float32) for own in (whitening, kriging, std[:, None], unheard_shares / alike)
        )

    def antennas(self, points: Vector) -> tuple[Vector, Vector, Vector]:
        """Positions [n, 2], azimuths [n, cell], and whether the mast has sectors [n]."""
        offsets = points[:, :EXPONENT]
        if self.listed is None:  # half within the scale, and with a long tail
            lengths = 1.5 * np.hypot(*offsets.T)[:, None] + 1e-12
            xy = offsets * (self.scale_m / 1.9) * np.sinh(lengths) / lengths
        else:
            xy = self.listed + offsets * self.antenna.height_m / 2
        # Counted from the way to the cell's samples, an azimuth hardly depends on the position.
        bearings = np.degrees(np.arctan2(self.middles[:, 0] - xy[:, :1], self.middles[:, 1] - xy[:, 1:]))
        is_sectored = points[:, SECTORED] > special.ndtri((1 - self.antenna.sectored) ** self.count)
        return xy, bearings + 80 * points[:, AZIMUTHS:], is_sectored

    def _gains_db(self, own: Singles, xy: Singles, azimuths: Singles, is_sectored: Singles) -> Singles:
        """[mean, n], against the level on the axis at four usual heights."""
        east, north, usual_m = self.x - xy[0], self.y - xy[1], self.antenna.height_m
        ground, height = east * east + north * north, usual_m**2 * np.exp(own[HEIGHT])  # both squared
        off_axis = turn_deg(np.arctan2(east, north) * (180 / math.pi) - azimuths[self.cells])
        back = _BACK_LOBE_DB * np.exp(0.35 * own[BACK])
        sharpness = is_sectored * (12 / _BEAMWIDTH_DEG**2) * np.exp(0.45 * own[BEAM])
        loss = np.tanh(off_axis * off_axis * (sharpness / back)) * back
        # Under the beam the level dips, and the sectors may differ less.
        under = 6 * height / (6 * height + ground)
        loss += under * ((_DIP_DB + 8 * own[DIP]).clip(0) - loss * special.ndtr(own[FADE] - 1))
        exponent = USUAL_EXPONENT * np.exp(0.25 * own[EXPONENT])
        return exponent * (-5 / math.log(10)) * np.log((ground + height) * (4 * usual_m) ** -2) - loss

    def __call__(self, points: Vector) -> Vector:
        own, xy, *pointing = (part.T.astype(np.float32, order="C") for part in (points, *self.antennas(points)))
        excess = self.levels - self._gains_db(own, xy, *pointing)
        white = self.whitening @ excess[: self.heard]
        variance = (_FREEDOM + (white * white).sum(axis=0)) / (_FREEDOM + self.heard)
        # (1 + tanh(0.85 z)) / 2 is within 0.01 of the normal distribution, and far quicker.
        below = np.tanh((excess[self.heard :] - self.kriging @ white) / self.std_db * (0.85 / np.sqrt(variance)))
        missed = special.expit(self.missed_std * own[MISSED] - 2.2).clip(1e-4, 1 - 1e-4)
        logged = self.weights @ np.log((1 + missed) / 2 + (1 - missed) / 2 * below)
        logged += self.heard_weight * np.log1p(-missed)
        # Masts are as likely far from a route as near it, so the prior is flatter than the first draws.
        flatter = 0.35 * np.log1p((xy * xy).sum(axis=0) / self.scale_m**2)
        return (logged + flatter - (_FREEDOM + self.heard) / 2 * np.log(variance)).astype(float)


def estimate(mast: Mast, listed: Vector | None = None) -> Estimate:
    """With `listed`, the mast is taken to stand there, and only its azimuths are in doubt."""
    likelihood = Likelihood(mast, listed)
    xy, azimuths, is_sectored = likelihood.antennas(draw_posterior(likelihood, AZIMUTHS + likelihood.count))
    middle = np.median(xy, axis=0)
    radius_m = math.hypot(_RADIUS_FACTOR * np.quantile(np.hypot(*(xy - middle).T), 0.9), mast.antenna.height_m)
    means = np.angle(is_sectored @ np.exp(1j * np.radians(azimuths)), deg=True)
    errors = np.where(is_sectored[:, None], np.abs(turn_deg(azimuths - means)), 180)
    margins = _MARGIN_FACTOR * np.quantile(errors, 0.9, axis=0)
    return Estimate(middle + mast.centroid, radius_m, *np.where(margins < 90, [means, margins], np.nan))
