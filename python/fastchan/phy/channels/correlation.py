"""Antenna correlation of uniform linear arrays (TS 38.104 G.2.3, TS 38.101-4 B.2.3)."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastchan.phy.channels.antennas import MAX_ANTENNAS

Matrix: TypeAlias = tuple[tuple[complex, ...], ...]

# Between the two ends of the (transmitting, receiving) array.
PRESETS = {
    "uplink": {"low": (0.0, 0.0), "medium": (0.3, 0.9), "high": (0.9, 0.9)},
    "downlink": {"low": (0.0, 0.0), "medium": (0.3, 0.9), "medium-a": (0.3, 0.3874), "high": (0.9, 0.9)},
}


def linear_array(end_to_end: float, size: int) -> NDArray[np.complex128]:
    lag = np.subtract.outer(np.arange(size), np.arange(size)) / max(size - 1, 1)
    return (end_to_end ** (lag**2)).astype(complex)


def checked_matrix(name: str, given: Any) -> Matrix:
    try:
        matrix = np.array(given, complex)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a square matrix of numbers, not {given!r}") from error
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not 1 <= len(matrix) <= MAX_ANTENNAS:
        raise ValueError(
            f"{name} must be a square matrix of order 1 to {MAX_ANTENNAS}, not of shape {list(matrix.shape)}"
        )
    if not np.isfinite(matrix).all():
        fault = "it is not finite"
    elif not np.allclose(matrix, matrix.conj().T, atol=1e-6):
        fault = "it is not Hermitian"
    elif not np.allclose(matrix.diagonal(), 1, atol=1e-6):
        fault = "its diagonal is not 1"
    elif (least := np.linalg.eigvalsh(matrix)[0]) < -1e-3:  # the standards' printed matrices reach -5e-5
        fault = f"it has the negative eigenvalue {least:.3g}"
    else:
        return tuple(map(tuple, matrix.tolist()))
    raise ValueError(f"{name} is not a correlation matrix: {fault}")


def square_root(matrix: NDArray[Any]) -> NDArray[Any]:
    """The Hermitian root. Unlike a Cholesky factor it exists for the nearly singular high presets,
    and unlike bare eigenvectors it is the same on every machine."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(values.clip(0))[..., None, :]) @ vectors.conj().swapaxes(-1, -2)


def root_factors(matrix: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The Hermitian root as [antenna, rank] times [rank, antenna], or whole if that is cheaper.

    A preset's rank is about 10 however many antennas there are, so the cost for each antenna does not grow.
    """
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-14 * values[-1]  # the rest is rounding
    if 2 * kept.sum() >= len(matrix):
        return square_root(matrix), None
    return vectors[:, kept] * np.sqrt(values[kept]), vectors[:, kept].conj().T
