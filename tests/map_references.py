"""Slow, obvious float64 references for the map kernels, and made-up surveys."""

import numpy as np
from scipy.spatial.distance import cdist


def nearest(xy, targets, k):
    return np.argsort(cdist(targets, xy, "sqeuclidean"), axis=1, kind="stable")[:, :k]


def knn(xy, values, targets, k, weights):
    out = []
    for target, rows in zip(targets, nearest(xy, targets, k), strict=True):
        distance = np.hypot(*(xy[rows] - target).T)
        if weights == "uniform":
            out.append(values[rows].mean())
        elif (distance == 0).any():
            out.append(values[rows][distance == 0].mean())
        else:
            out.append(np.average(values[rows], weights=1 / distance))
    return np.array(out)


def covariance(a, b, model):
    angle = np.radians(model.angle_deg)
    warp = np.array([[np.cos(angle) / model.stretch, -np.sin(angle)], [np.sin(angle) / model.stretch, np.cos(angle)]])
    distance = cdist(a @ warp, b @ warp)
    first = model.std_db**2 * np.exp(-distance / model.distance_m)
    return first + model.second_std_db**2 * np.exp(-distance / model.second_distance_m)


def dense_mmse(xy, residuals, targets, model):
    cross = covariance(xy, targets, model)
    weights = np.linalg.solve(covariance(xy, xy, model) + model.noise_std_db**2 * np.eye(len(xy)), cross)
    return residuals @ weights, np.sqrt(np.maximum(model.total_std_db**2 - (weights * cross).sum(axis=0), 0))


def shadowed(xy, model, rng, level=-90.0):
    """A draw from the model at `xy`."""
    total = covariance(xy, xy, model) + (model.noise_std_db**2 + 1e-9) * np.eye(len(xy))
    return level + np.linalg.cholesky(total) @ rng.normal(size=len(xy))


def positions(kind, n, rng):
    if kind == "lattice":  # ties and repeats
        return rng.integers(0, 12, (n, 2)).astype(float)
    if kind == "route":  # at UTM's magnitudes, where float32 has half-metre steps
        return np.array([500_000, 5_400_000]) + np.cumsum(rng.normal(0.1, 0.2, (n, 2)), axis=0)
    if kind == "clusters":
        return rng.normal(0, 1e4, (4, 2))[rng.integers(0, 4, n)] + rng.normal(size=(n, 2)) * 10 ** rng.uniform(
            -2, 2, (n, 1)
        )
    return rng.uniform(-100, 100, (n, 2))


KINDS = ["uniform", "lattice", "route", "clusters"]


def holed_grid(shape, share_known, rng):
    grid = rng.normal(-90, 10, shape)
    grid[rng.random(shape) > share_known] = np.nan
    grid.flat[rng.integers(grid.size)] = 0.0  # 0 dB is a value
    return grid


def cell_positions(mask):
    return np.argwhere(mask)[:, ::-1].astype(float)


def rmse(a, b):
    return float(np.sqrt(np.mean((a - b) ** 2)))


def fringes(shape=(60, 80)):
    """Three interfering waves, sampled on half of a 0.5 m lattice: samples, their values, targets and theirs."""
    xy = cell_positions(np.ones(shape, bool)) / 2
    field = np.exp(1j * xy @ np.array([[0, 3.1, -1.2], [0, 0.9, 2.6]])) @ [1, 0.5, 0.3]
    values, sampled = 20 * np.log10(abs(field)) - 80, np.random.default_rng(0).random(len(xy)) < 0.5
    return xy[sampled], values[sampled], xy[~sampled], values[~sampled]
