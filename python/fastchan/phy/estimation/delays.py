"""The response of delays over subcarriers, and bases that span them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def steering(frequencies_hz: NDArray[Any], delays_ns: Any) -> NDArray[np.complex128]:
    return np.exp(-2e-9j * np.pi * np.outer(frequencies_hz, delays_ns))


def delay_basis(
    frequencies_hz: NDArray[Any], delays_ns: Any, powers: Any, margin_ns: float, least: float
) -> NDArray[Any]:
    """Orthonormal columns [tone, dimension], strongest first, for taps that may each move by `margin_ns`.

    Dimensions are kept down to `least` of a tone's power.
    """
    count = 1 if margin_ns == 0 else 8 + int(6e-9 * margin_ns * np.ptp(frequencies_hz))
    shifts = margin_ns * np.cos(np.pi * (np.arange(count) + 0.5) / count)
    factor = steering(frequencies_hz, np.add.outer(delays_ns, shifts)) * np.sqrt(np.repeat(powers, count) / count)
    vectors, sizes, _ = np.linalg.svd(factor, full_matrices=False)
    return vectors[:, sizes**2 > least]
