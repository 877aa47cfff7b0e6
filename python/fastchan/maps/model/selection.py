"""Learning from held-out samples: dealing folds, weighing one model against another, and calibrating a spread."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastchan._arrays import Rows, Vector
from fastchan.maps.kriging.pass_mmse import PRIOR_STRETCHES
from fastchan.maps.kriging.shadowing import Z90
from fastchan.maps.spatial.squares import lottery, square_keys

FOLDS = 5


def pass_folds(passes: Rows) -> Rows:
    """Whole passes, dealt in turn."""
    return pd.factorize(passes, sort=True)[0] % FOLDS


def block_folds(xy: Vector, block_m: float) -> Rows:
    """Whole squares, dealt at random."""
    squares, keys = pd.factorize(square_keys(xy, block_m))
    return np.argsort(np.argsort(lottery(keys)))[squares] % FOLDS


def stack(errors: Vector, changes: Vector) -> float:
    """The share from 0 to 1 of another model's `changes` that leaves the least of a first model's held-out `errors`.

    It is lowered by its own standard error, so that a model which gains nothing costs no time.
    """
    if not (energy := float(changes @ changes)):
        return 0.0
    share = float(changes @ errors) / energy
    doubt = float(np.linalg.norm(changes * (errors - share * changes))) / energy
    return round(float(np.clip(share - doubt, 0, 1)), 2)


class Trial(NamedTuple):
    """Of held-out rows: the error over the claimed standard deviation, and the gap to a sample that was given."""

    z: Vector
    gaps: Vector
    stretches: int  # of ground, whose errors are about independent

    @classmethod
    def of(cls, parts: Iterable[Vector], stretch_m: float) -> "Trial":
        """From tables [4, row] of z, gap, x and y."""
        z, gaps, *xy = np.hstack([np.empty((4, 0)), *parts])
        return cls(z, gaps, len(pd.unique(square_keys(np.array(xy).T, stretch_m))))

    @property
    def trust(self) -> float:
        return self.stretches / (self.stretches + PRIOR_STRETCHES)

    @property
    def scale(self) -> float:
        """The factor that makes the 90% intervals hold 90%, drawn towards 1."""
        return 1 + self.trust * (float(np.quantile(abs(self.z), 0.9)) / Z90 - 1) if self.stretches else 1.0


class Calibration(NamedTuple):
    """Factors on a standard deviation, beside the samples and from `far_m` on. It never falls between them."""

    near: float = 1.0
    far: float = 1.0
    near_m: float = 0.0
    far_m: float = 1.0

    @classmethod
    def of(cls, near: Trial, far: Trial, near_m: float) -> "Calibration":
        """The covariance has seen the held-out samples, so only those beside others may narrow the spread."""
        far_m = max(float(np.median(far.gaps)) if far.stretches else 0, 2 * near_m)
        return cls(near.scale, max(near.scale, far.scale, 1), near_m, far_m)

    def __call__(self, gaps: Vector) -> Vector:
        return np.interp(gaps, [self.near_m, self.far_m], [self.near, self.far])
