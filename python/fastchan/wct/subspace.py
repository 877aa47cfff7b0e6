"""The delays that a list of types can reach, and tests of whether what lies beyond them is only noise."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan import _jobs as jobs
from fastchan._backend import Backend, Resident, backend_for, vecdot
from fastchan.phy.estimation.front_end import refuse_slot

# SNRs are capped here, in effect, since float32 resolves no more of a slot's energy.
NOISE_FLOOR = 1e-4
FALSE_ALARM = 2e-6  # for each test of fit; their null distributions are fitted, so this leaves a margin
_NUM_STATS = 13
_NULL_SLOTS = 3000
_DEAD_SHARE = 2e-3  # of the energy; fading leaves a link less than this too often for one slot to tell


def split_table(table: NDArray[Any]) -> NDArray[np.float32]:
    """A complex [row, column] as the kernels multiply by it: [row, 2, column padded to 16]."""
    return np.pad(np.stack([table.real, table.imag], axis=1), ((0, 0), (0, 0), (0, -table.shape[1] % 16))).astype(
        np.float32, order="C"
    )


class DelayProjection(NamedTuple):
    inside: NDArray[np.complex64]  # [slot, link, symbol, dimension]
    energy: NDArray[np.float64]  # [slot], as are the rest
    outside: NDArray[np.float64]
    noise: NDArray[np.float64]  # the variance of one sample, at least the floor
    is_white: NDArray[np.bool_]
    is_balanced: NDArray[np.bool_]  # no link is so weak that its antenna might be dead
    # [slot, 2], over what noise puts into the steps between symbols: what they hold beyond that, and the signal's
    # energy. Both are in standard errors of the first.
    motion: NDArray[np.float64]


class Subspace:
    """Slots [slot, link, symbol, tone] split by a `basis` [tone, dimension], which leaves some tones spare."""

    def __init__(self, basis: NDArray[Any], links: int, symbols: int, most_step_rad: float) -> None:
        self.basis, (tones, dimensions) = basis, basis.shape
        self.samples, self.spare = links * symbols * tones, links * symbols * (tones - dimensions)
        self._basis = Resident(
            jobs.DelayBasis(
                tones=tones, dimensions=dimensions, by_tone=split_table(basis.conj()), by_dimension=split_table(basis.T)
            )
        )
        self._least_step_cosine = float(np.cos(min(most_step_rad, np.pi)))
        self._shape = links, symbols, dimensions
        self._motion_error = (1 / max(links * (symbols - 1) * dimensions, 1) + 1 / self.spare) ** 0.5

        # The tests' null distributions depend on the basis, so they are measured on white noise.
        count = int(np.clip(2**22 // self.samples, 200, _NULL_SLOTS))
        noise = np.random.default_rng(0).standard_normal((count, 2 * self.samples), np.float32)
        with backend_for() as backend:
            null = self._run(backend, noise.view(np.complex64))[1]
            values, vectors = np.linalg.eigh(np.cov(null[:, 5:].T))
            self._lag_mean = Resident(null[:, 5:].mean(axis=0))
            self._lag_whitening = Resident(vectors / np.sqrt(np.maximum(values, 1e-3 * values[-1])))
            self._limits = [_upper_limit(statistic) for statistic in self._statistics(backend, null)]

    def _run(self, backend: Backend, y: NDArray[np.complex64]) -> tuple[NDArray[np.complex64], NDArray[np.float64]]:
        inside = backend.xp.empty((len(y), *self._shape), np.complex64)
        stats = backend.xp.empty((len(y), _NUM_STATS), np.float32)
        backend.run(
            jobs.ProjectOntoDelayBasis(
                y=y.view(np.float32),
                count=len(y),
                links=self._shape[0],
                symbols=self._shape[1],
                basis=self._basis.on(backend),
                least_step_cosine=self._least_step_cosine,
                inside=inside.view(np.float32),
                stats=stats,
            )
        )
        return inside, stats.astype(float)

    def _statistics(self, backend: Backend, stats: NDArray[np.float64]) -> tuple[NDArray[np.float64], ...]:
        # einsum keeps BLAS's threads, which would spin against ours, asleep.
        lags = np.einsum("ni,ij->nj", stats[:, 5:] - self._lag_mean.on(backend), self._lag_whitening.on(backend))
        return stats[:, 4], vecdot(lags, lags)

    def project(
        self, backend: Backend, y: NDArray[np.complex64], rows_per_slot: int = 1, first_row: int = 0
    ) -> DelayProjection:
        inside, stats = self._run(backend, y)
        outside = stats[:, 1]
        energy = stats[:, 0] + outside + 1e-60
        if not (usable := energy < 1e36).all():
            raise refuse_slot((first_row + int(usable.argmin())) // rows_per_slot)
        clumping, lags = self._statistics(backend, stats)
        floor = NOISE_FLOOR * energy
        is_white = (clumping < self._limits[0]) & (lags < self._limits[1]) | (outside < 0.2 * floor)
        noise, (links, symbols, dimensions) = outside / self.spare + floor / self.samples, self._shape
        # The phase that is fitted takes half a dimension.
        steps, motion = links * (symbols - 1) * dimensions - 0.5, backend.xp.zeros((len(y), 2))
        if steps > 0:
            motion[:, 0] = stats[:, 3] / (noise * steps) - 1
            motion[:, 1] = (stats[:, 0] / noise - links * symbols * dimensions) * (symbols - 1) / (symbols * steps)
        motion /= self._motion_error
        return DelayProjection(inside, energy, outside, noise, is_white, stats[:, 2] > _DEAD_SHARE * energy, motion)


def _upper_limit(null: NDArray[np.float64]) -> float:
    """The level that noise passes with probability FALSE_ALARM, by a shifted gamma with three matched moments."""
    mean, spread = null.mean(), null.std() + 1e-30
    skew = max(np.mean(((null - mean) / spread) ** 3), 2 * spread / (mean + 1e-30), 0.05)
    shape = 4 / skew**2
    return float(mean + spread * (special.gammainccinv(shape, FALSE_ALARM) - shape) / np.sqrt(shape))
