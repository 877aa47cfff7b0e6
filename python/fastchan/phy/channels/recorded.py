"""A channel made elsewhere: path gains over time, from another simulator, a ray tracer or a sounder."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._backend import on_host
from fastchan._checks import positive
from fastchan.phy.channels.profiles import MAX_DELAY_NS, MAX_TAPS

MAX_GAINS = 2**27
_SPLINE_DEGREE = 5


class Recorded:
    """A channel that was made elsewhere: by another simulator, a ray tracer or a sounder.

    It serves in `sound`, `frequency_response`, `tap_gains`, `propagate`, `link.simulate` and `link.compare`, which use
    its first antennas. The gains keep their scale, and an SNR is relative to their mean power.

    Args:
        gains: Complex [time, rx, tx, path], from time 0. They follow a spline between samples, so take at least four a
            Doppler cycle.
        delays_s: The paths' delays [path], in seconds.
        step_s: The time between samples, in seconds.
        name: For tables and messages.

    Raises:
        ValueError: The shapes do not fit, a value is not finite, or there are over 1,024 paths or 2²⁷ gains.
    """

    def __init__(self, gains: ArrayLike, delays_s: ArrayLike, step_s: float, name: str = "recorded") -> None:
        from scipy.interpolate import make_interp_spline

        samples, delays = on_host(gains), on_host(delays_s)
        if samples.ndim != 4 or samples.dtype.kind not in "iufc" or len(samples) < 2 or not samples.size:
            raise ValueError(
                f"gains must be numbers of shape [time, rx, tx, path] at two times or more, not {list(samples.shape)}"
            )
        if samples.shape[3] > MAX_TAPS or samples.size > MAX_GAINS:
            raise ValueError(
                f"gains has shape {list(samples.shape)} (time, rx, tx, path), past the limit of "
                f"{MAX_TAPS} paths and {MAX_GAINS:,} values"
            )
        if delays.shape != samples.shape[3:] or delays.dtype.kind not in "iuf":
            raise ValueError(f"delays_s must hold {samples.shape[3]} numbers, one a path, not {list(delays.shape)}")
        delays = np.where(samples.any(axis=(0, 1, 2)), delays, 0)  # Sionna pads with empty paths at any delay
        if not (abs(delays) <= MAX_DELAY_NS * 1e-9).all():
            raise ValueError(
                f"delays_s must be within ±{MAX_DELAY_NS * 1e-9:g}, not {abs(delays).max():g}: give seconds"
            )
        self.delays_s, self.step_s, self.name = delays.astype(float), positive("step_s", step_s), str(name)
        self.num_rx, self.num_tx = samples.shape[1:3]
        self.duration_s = (len(samples) - 1) * self.step_s
        samples = samples.astype(complex)
        self.mean_power = float(np.mean(abs(samples) ** 2)) * len(delays)
        if not 1e-24 < self.mean_power < 1e24:
            raise ValueError(f"gains must be finite, with a mean power from 1e-24 to 1e24, not {self.mean_power:g}")
        speed = np.sqrt(np.mean(abs(np.diff(samples, axis=0)) ** 2) * len(delays) / self.mean_power) / self.step_s
        self.doppler_hz = float(speed / (np.sqrt(2) * np.pi))  # of the classical spectrum that moves as fast
        times = np.arange(len(samples)) * self.step_s
        self._spline = make_interp_spline(times, samples, min(_SPLINE_DEGREE, len(samples) - 1))

    def __repr__(self) -> str:
        return f"<Recorded {self.name}: {self.duration_s:g} s, {self.num_rx} x {self.num_tx} antennas>"

    def __str__(self) -> str:
        return self.name

    def check_one_realization(self, end: int) -> None:
        if end > 1:
            raise ValueError(f"{self} is one realisation: leave num_realizations and first_realization out")

    def check_covers(self, first_s: float, last_s: float, num_rx: int, num_tx: int) -> None:
        if num_rx > self.num_rx or num_tx > self.num_tx:
            raise ValueError(
                f"{self} has {self.num_rx} receive and {self.num_tx} transmit antennas, "
                f"but {num_rx} and {num_tx} are asked for: lower num_rx or the number of ports"
            )
        if first_s < 0 or last_s > self.duration_s * (1 + 1e-9):
            raise ValueError(
                f"{self} starts at 0 s and ends at {self.duration_s:g} s, but {first_s if first_s < 0 else last_s:g} s "
                "is asked for: ask for fewer slots, or record for longer"
            )

    def _at(self, times_s: NDArray[np.float64], num_rx: int, num_tx: int) -> NDArray[np.complex128]:
        """The gains [..., rx, tx, path] at `times_s` [...]. Past the ends the spline goes on."""
        return self._spline(times_s)[..., :num_rx, :num_tx, :]
