"""The delays that a list of types can reach, and tests of whether what lies beyond them is only noise."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan import _jobs as jobs
from fastchan._backend import Backend, Resident, backend_for

# SNRs are capped here, in effect, since float32 resolves no more of a slot's energy.
NOISE_FLOOR = 1e-4
FALSE_ALARM = 2e-6  # for each test of fit; their null distributions are fitted, so this leaves a margin
_NUM_STATS = 13
_NULL_SLOTS = 3000


def split_table(table: NDArray[Any]) -> NDArray[np.float32]:
    """A complex [row, column] as the kernels multiply by it: [row, 2, column padded to 16]."""
    return np.pad(np.stack([table.real, table.imag], axis=1), ((0, 0), (0, 0), (0, -table.shape[1] % 16))).astype(
        np.float32, order="C"
    )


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

        # The tests' null distributions depend on the basis, so they are measured on white noise.
        count = int(np.clip(2**22 // self.samples, 200, _NULL_SLOTS))
        noise = np.random.default_rng(0).standard_normal((count, 2 * self.samples), np.float32)
        with backend_for() as backend:
            null = self.project(backend, noise.view(np.complex64)).stats.astype(float)
        lags = null[:, 5:] - (mean := null[:, 5:].mean(axis=0))
        values, vectors = np.linalg.eigh(np.cov(lags.T))
        whitening = np.ascontiguousarray(vectors / np.sqrt(np.maximum(values, 1e-3 * values[-1])))
        # einsum keeps BLAS's threads, which would spin against ours, asleep.
        lags = np.einsum("ni,ij->nj", lags, whitening)
        self.limits = Resident(
            jobs.NoiseLimits(
                lag_mean=mean,
                lag_whitening=whitening,
                most_clumping=_upper_limit(null[:, 4]),
                most_lags=_upper_limit(np.vecdot(lags, lags)),
                # What the right type leaves unexplained inside the basis is noise like that outside.
                least_outside=float(special.betaincinv(self.spare, self.samples - self.spare, FALSE_ALARM)),
            )
        )

    def project(self, backend: Backend, y: NDArray[np.complex64]) -> jobs.Projected:
        count, (links, symbols, dimensions) = len(y), self._shape
        inside = backend.xp.empty((count, links, symbols, 2 * dimensions), np.float32)
        stats = backend.xp.empty((count, _NUM_STATS), np.float32)
        backend.run(
            jobs.ProjectOntoDelayBasis(
                y=y.view(np.float32),
                count=count,
                links=links,
                symbols=symbols,
                basis=self._basis.on(backend),
                least_step_cosine=self._least_step_cosine,
                inside=inside,
                stats=stats,
            )
        )
        return jobs.Projected(
            inside=inside,
            stats=stats,
            count=count,
            links=links,
            symbols=symbols,
            dimensions=dimensions,
            samples=self.samples,
            spare=self.spare,
            floor_share=NOISE_FLOOR,
        )


def _upper_limit(null: NDArray[np.float64]) -> float:
    """The level that noise passes with probability FALSE_ALARM, by a shifted gamma with three matched moments."""
    mean, spread = null.mean(), null.std() + 1e-30
    skew = max(np.mean(((null - mean) / spread) ** 3), 2 * spread / (mean + 1e-30), 0.05)
    shape = 4 / skew**2
    return float(mean + spread * (special.gammainccinv(shape, FALSE_ALARM) - shape) / np.sqrt(shape))
