"""Neighbourhood MMSE on a grid, with a square window."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastchan import _jobs as jobs
from fastchan._backend import Array, backend_for
from fastchan._checks import whole_number
from fastchan.maps.kriging.knn import MAX_NEIGHBORS
from fastchan.maps.kriging.shadowing import Shadowing
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.grid import Grid


def _fullest_window(xp: Any, known: Array, window: int) -> int:
    """The most samples in the window of any empty cell."""
    counts = known
    for _ in range(2):
        running = xp.pad(counts.cumsum(axis=0, dtype=np.int32), ((1, 0), (0, 0)))
        rows = xp.arange(len(counts))
        counts = (running[xp.minimum(rows + window + 1, len(rows))] - running[xp.maximum(rows - window, 0)]).T
    return int(xp.where(known, 0, counts).max())


def mmse_fill(
    values: ArrayLike,
    shadowing: Shadowing,
    resolution: float,
    window: int = 4,
    prior_db: ArrayLike | None = None,
    *,
    device: str | None = None,
) -> tuple[Array, Array]:
    """Estimate the empty cells of a grid from the samples in a window around each, by MMSE.

    Args:
        values: Levels [y, x] in dB or dBm, NaN where empty.
        shadowing: The covariance of the levels.
        resolution: The side of a cell, in metres.
        window: How many cells the window reaches each way.
        prior_db: The level to expect with no samples: a number, a grid [y, x] such as path loss, or None for the
            samples' mean.
        device: "cpu", "cuda" or "cuda:N". By default, where the input is.

    Returns:
        The mean [y, x], and the standard deviation [y, x] of a new measurement in dB, noise included. An empty window
        gives the prior and its full spread. Known cells keep their values, with a standard deviation of 0.

    Raises:
        ValueError: The grid is all NaN or holds an infinite value, or a window holds over 1,024 samples.
    """
    if not isinstance(shadowing, Shadowing) or shadowing.stretch != 1:
        raise ValueError(f"shadowing must be a maps.Shadowing with no stretch, not {shadowing!r}")
    window = whole_number("window", window, 0)
    with backend_for(values, prior_db, device=device) as backend:
        xp = backend.xp
        measured = inputs.value_grid(backend, values)
        grid = Grid(0, 0, resolution, measured.shape)
        window = min(window, max(grid.shape))
        known = ~xp.isnan(measured)
        cells = xp.flatnonzero(~known)
        if (abs(measured) > inputs.MAX_VALUE_DB).any() or (prior_db is None and len(cells) == grid.size):
            inputs.refuse_grid(backend, measured)
        if prior_db is None:
            prior = xp.where(known, measured, 0).sum() / (grid.size - len(cells))
        else:
            prior = backend.array(prior_db, name="prior_db")
            if prior.shape not in ((), grid.shape) or not (abs(prior) <= inputs.MAX_VALUE_DB).all():
                raise ValueError(f"prior_db must be a finite number or a finite grid of shape {list(grid.shape)}")

        k = (2 * window + 1) ** 2 if window <= 5 else _fullest_window(xp, known, window)
        if k > MAX_NEIGHBORS:
            raise ValueError(f"window={window} holds {k:,} samples and the limit is {MAX_NEIGHBORS}: narrow it")
        mean, std = xp.zeros(grid.shape), xp.zeros(grid.shape)
        backend.run(
            jobs.MmseWindow(
                values=measured - prior,
                grid=grid._struct,
                cells=cells,
                count=len(cells),
                window=window,
                k=max(k, 1),
                covariance=shadowing._struct,
                out=jobs.Estimates(mean=mean, std=std),
            )
        )
        mean += prior
        mean = xp.where(known, measured, mean)
        return inputs.like_input(backend, mean, values), inputs.like_input(backend, std, values)
