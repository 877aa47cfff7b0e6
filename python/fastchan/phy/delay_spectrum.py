"""The power of a slot over delay, and the noise floor under it. Nothing is assumed about where the paths are."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special

from fastchan._backend import Backend, backend_for
from fastchan.phy.synthesis import per_row
from fastchan.phy.tones import Layout

Vector = NDArray[np.float64]

_LEAST_NOISE = 1e-6  # of a slot's power: the taper's leakage and float32 show no less
_KAISER_BETA = 8.0  # a path then covers about five bins
_FALSE_ALARM = 1e-5  # for one bin
LEAST_ROOM, LEAST_BINS = 0.3, 8  # the share and number of the bins that a floor must have to itself
_TROUGHS = 0.05  # the share of the bins of white noise that lie under the level of a trough, ripple aside
_SPURS = 2e-5  # of a slot's power: what stands less far above the floor is the receiver's doing
_RIPPLE = 2.0  # a real receiver's floor is flat only to about this factor


class Floor(NamedTuple):
    level: Vector  # [row]
    paths: NDArray[np.bool_]  # [row, bin]: what stands above it
    is_white: NDArray[np.bool_]  # [row]: it is wide and flat enough to be the noise


class Noise(NamedTuple):
    """Each is [slot], for one sample of y."""

    power: Vector  # signal and noise
    variance: Vector  # with one symbol and no white floor, only a guess
    between_symbols: Vector  # the variance that their differences show; infinite with one symbol


class DelaySpectrum:
    """Tapered periodograms over a layout's tones, averaged over its runs without a gap."""

    def __init__(self, layout: Layout) -> None:
        steps = np.diff(layout.offsets_hz)
        self.step_hz = float(steps.min())
        edges = np.r_[0, np.flatnonzero(steps > 1.001 * self.step_hz) + 1, len(steps) + 1]
        runs = np.diff(edges)
        self.size = int(runs[2 * runs >= runs.max()].min())
        starts = [
            start
            for first, run in zip(edges, runs, strict=False)
            for start in np.linspace(first, first + run - self.size, round(run / self.size) * (run >= self.size))
        ]
        self._segments = None if len(runs) == 1 else np.round(starts).astype(int)[:, None] + np.arange(self.size)
        taper = np.kaiser(self.size + 2, _KAISER_BETA)[1:-1] if self.size < 16 else np.kaiser(self.size, _KAISER_BETA)
        self.taper = (taper / np.linalg.norm(taper)).astype(np.complex64)
        self._count = len(starts)

    def looks(self, y: NDArray[Any]) -> int:
        """How many periodograms a slot's spectrum averages."""
        return self._count * math.prod(y.shape[1:-1])

    def transform(self, y: NDArray[np.complex64], shifts: Vector | None = None) -> NDArray[np.complex64]:
        """[slot, look, bin] from [slot, ..., tone], moved earlier by `shifts` of the whole span of delays."""
        parts = (y if self._segments is None else y[..., self._segments]).reshape(len(y), self.looks(y), self.size)
        taper: Any = self.taper
        if shifts is not None:
            taper = (taper * np.exp(2j * np.pi * shifts[:, None, None] * np.arange(self.size))).astype(np.complex64)
        return fft.ifft(parts * taper, norm="forward", overwrite_x=True)

    def __call__(self, y: NDArray[np.complex64], shifts: Vector | None = None) -> NDArray[np.float32]:
        """[slot, bin]: the mean power of `transform`. White noise of variance 1 reads 1."""
        delays = self.transform(y, shifts)
        return (delays.real**2 + delays.imag**2).mean(axis=1)


delay_spectrum = lru_cache(maxsize=16)(DelaySpectrum)


@lru_cache(maxsize=4096)
def _factors(looks: int) -> Vector:
    """As the kernel takes them, for bins that average so many periodograms."""
    quartile, trough, path = special.gammaincinv(looks, [0.25, _TROUGHS, 1 - _FALSE_ALARM]) / looks
    return np.array([[quartile, path, max(path, _RIPPLE), trough / _RIPPLE, 2 / math.sqrt(looks)]])


def chance_nepers(samples: int) -> float:
    """How far the noise of a slot of so many samples may be misread: four standard errors of its log."""
    return 4 * math.sqrt(2.5 / samples)


def _limits(backend: Backend, factors: Vector, size: int) -> tuple[Any, ...]:
    return (
        *per_row(backend.xp.asarray(factors)),
        _SPURS,
        _LEAST_NOISE,
        max(LEAST_ROOM * size, LEAST_BINS),
        1.2 * _TROUGHS,
    )


def floor_of(spectra: NDArray[Any], looks: list[int], device: str | None = None) -> Floor:
    """The mean of the bins that hold no path, in spectra [row, bin] that average `looks` (one, or one a row) each."""
    with backend_for(device=device) as backend:
        xp, limits = backend.xp, _limits(backend, np.concatenate(list(map(_factors, looks))), spectra.shape[1])
        out = xp.empty(len(spectra)), xp.empty(spectra.shape, bool), xp.empty(len(spectra), bool)
        backend.run("NoiseFloor", backend.array(spectra, np.float32), *spectra.shape, *limits, *out)
        return Floor(*map(backend.to_host, out))


def noise_of(y: NDArray[np.complex64], layout: Layout, device: str | None = None) -> Noise:
    """The floor of each slot's delay spectrum, or what differs between its symbols.

    Weak paths raise the first and movement the second, so if they disagree the lesser is taken. Only the second
    holds for estimates that were smoothed over tones.
    """
    rows = np.ascontiguousarray(y[:, :, :, : layout.symbols_together])
    delays, (count, rx, ports, symbols, tones) = delay_spectrum(layout).transform(rows), rows.shape
    with backend_for(device=device) as backend:
        out, on, (_, looks, size) = backend.xp.empty((3, count)), backend.xp.asarray, delays.shape
        slots, limits = (
            (on(rows.view(np.float32)), count, rx * ports, symbols, tones),
            _limits(backend, _factors(looks), size),
        )
        backend.run("SlotNoise", *slots, on(delays.view(np.float32)), looks, size, *limits, out)
        noise = Noise(*backend.to_host(out))
    if (copied := noise.between_symbols < 1.01 * _LEAST_NOISE * noise.power).any():
        copied &= (rows == rows[:, :, :, :1]).all(axis=(1, 2, 3, 4))
        # A receiver that logs the mean of its symbols for each leaves one look, with a share of their noise.
        noise.variance[copied] = symbols * noise_of(rows[copied, :, :, :1], layout, device).variance
        noise.between_symbols[copied] = np.inf
    return noise
