"""MMSE with the covariance learned tile by tile from the local spectrum.

Multipath makes a map locally a sum of a few sinusoids, which no distance-only covariance expresses.
Each round fills overlapping tiles by MMSE, and takes the next covariances from the filled map.
The constants were chosen on ray-traced maps other than those that the benchmark scores.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft, ndimage

from fastchan._backend import backend_for, num_threads
from fastchan._progress import tracked

_ROUNDS = 5
_NOISE = 0.2  # as a share of the tile's variance
_LAG_WINDOW = 0.35  # in tiles; smooths the periodogram
_POWER = 0.3  # the sinusoids are clearest in power^0.3, between amplitude and dB
_DEEPEST_NULL_DB = -11.0
_MEAN_WIDTH = 0.25  # in tiles
_BATCH_BYTES = 2**21


def _hann(size: int) -> NDArray[np.float32]:
    window = np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 2
    return np.outer(window, window).astype(np.float32)


class _Tiles:
    """The overlapping tiles that hold samples. Each learns from a surround of twice its side."""

    def __init__(self, residuals: NDArray[Any], side: int) -> None:
        self.side, self.period, stride = side, 2 * side, side // 3
        self.inner = tuple(slice(side, side + size) for size in residuals.shape)
        self.samples = np.pad(residuals.astype(np.float32), (side, side + stride), constant_values=np.nan)
        self.known = ~np.isnan(self.samples)
        counts = self._cores(self.known)[::stride, ::stride].sum(axis=(2, 3))
        rows, columns = np.nonzero(counts)
        order = np.argsort(counts[rows, columns], kind="stable")  # tiles solved together then have like sizes
        self.rows, self.columns, self.counts = (
            rows[order] * stride,
            columns[order] * stride,
            counts[rows, columns][order],
        )
        lag = np.arange(self.period) - side
        self.lag = np.hypot(lag[:, None], lag).astype(np.float32)

    def _surrounds(self, grid: NDArray[Any]) -> NDArray[Any]:
        return sliding_window_view(grid, (self.period, self.period))

    def _cores(self, grid: NDArray[Any]) -> NDArray[Any]:
        core = slice(self.side // 2, self.side // 2 + self.side)
        return self._surrounds(grid)[..., core, core]

    def _covariances(self, filled: NDArray[Any] | None, part: slice) -> NDArray[np.float32]:
        """[tile, period, period], with no offset at the middle."""
        if filled is None:
            return np.tile(np.exp(-self.lag), (len(self.rows[part]), 1, 1))
        spectrum = fft.rfft2(self._surrounds(filled)[self.rows[part], self.columns[part]] * _hann(self.period))
        covariances = fft.fftshift(fft.irfft2(spectrum.real**2 + spectrum.imag**2), axes=(1, 2))
        covariances *= np.exp(-0.5 * (self.lag / (_LAG_WINDOW * self.side)) ** 2)
        return covariances / (covariances[:, self.side, self.side, None, None] + 1e-20)

    def _solve(self, covariances: NDArray[np.float32], part: slice) -> NDArray[np.float32]:
        side, period = self.side, self.period
        spectrum = fft.rfft2(covariances)
        covariances[:, side, side] += _NOISE
        values = np.ascontiguousarray(self._cores(self.samples)[self.rows[part], self.columns[part]])
        weights = np.empty_like(values)
        with backend_for() as backend:
            backend.run(
                "SolveTiles", values, covariances, len(values), side, period, int(self.counts[part].max()), weights
            )
        return fft.irfft2(spectrum * fft.rfft2(weights, (period, period)))[:, side:, side:]

    def refill(self, filled: NDArray[Any] | None) -> NDArray[np.float32]:
        """One round: the blended tiles, with the samples put back."""
        side, window = self.side, _hann(self.side)
        sums, totals = np.zeros((2, *self.samples.shape), np.float32)
        step = max(64, _BATCH_BYTES // (4 * self.period**2))
        for part in (slice(start, start + step) for start in range(0, len(self.rows), step)):
            tiles = self._solve(self._covariances(filled, part), part) * window
            corners = zip(
                (self.rows[part] + side // 2).tolist(), (self.columns[part] + side // 2).tolist(), strict=True
            )
            for tile, (row, column) in zip(tiles, corners, strict=True):
                sums[row : row + side, column : column + side] += tile
                totals[row : row + side, column : column + side] += window
        return np.where(self.known, self.samples, sums / (totals + 1e-6))


def spectral_fill(measured: NDArray[np.float64], side: int = 16) -> NDArray[np.float64]:
    """`measured` [y, x] filled, except for the cells far from any sample, which stay NaN."""
    known = ~np.isnan(measured)
    coverage = ndimage.gaussian_filter(known.astype(float), _MEAN_WIDTH * side)
    local_db = ndimage.gaussian_filter(np.where(known, measured, 0), _MEAN_WIDTH * side) / (coverage + 1e-300)
    relative = 10 ** (np.clip(measured - local_db, -100, 100) * _POWER / 10)
    level = relative[known].mean()
    tiles, filled = _Tiles(relative - level, side), None
    with fft.set_workers(num_threads()):
        for _ in tracked(range(_ROUNDS), "Learning spectra"):
            filled = tiles.refill(filled)
    assert filled is not None
    estimate = 10 / _POWER * np.log10(np.maximum(filled[tiles.inner] + level, 10 ** (_DEEPEST_NULL_DB * _POWER / 10)))
    near = ndimage.maximum_filter(known, 2 * (side // 4) + 1)
    return np.where(known, measured, np.where(near, local_db + estimate, np.nan))
