"""Map kernels beside pykdtree, GPBoost, torch and NumPy. Tree building is included on both sides."""

from functools import partial

import numpy as np

import surveys
from case import OURS, Case, Contenders
from fastchan import maps

SHADOWING = maps.Shadowing(8, 20, 3)


def scatter(kind: str, n: int, seed: int) -> np.ndarray:
    """Positions within about a square kilometre."""
    rng = np.random.default_rng(seed)
    if kind == "routes":
        heading = np.cumsum(rng.normal(0, 30 / n**0.5, n))
        walk = np.cumsum(np.column_stack([np.cos(heading), np.sin(heading)]), axis=0)
        return (walk - walk.min(axis=0)) / np.ptp(walk, axis=0) * 1000 + rng.normal(0, 0.5, (n, 2))
    if kind == "clusters":
        return rng.uniform(0, 1000, (30, 2))[rng.integers(0, 30, n)] + rng.standard_t(3, (n, 2)) * 5
    return rng.uniform(0, 1000, (n, 2))


def levels(n: int) -> np.ndarray:
    return np.random.default_rng(9).normal(-90, 8, n)


def pykdtree_knn(xy: np.ndarray, values: np.ndarray, targets: np.ndarray, k: int) -> np.ndarray:
    from pykdtree.kdtree import KDTree

    distance, rows = KDTree(xy).query(targets, k)
    if k == 1:
        return values[rows]
    weights = 1 / np.maximum(distance, 1e-12)
    return np.einsum("ij,ij->i", weights, values[rows]) / weights.sum(axis=1)


def fill(shape: tuple[int, int], share: float, k: int, kind: str = "uniform") -> Contenders:
    grid = np.full(shape, np.nan)
    count = round(share * grid.size)
    if kind == "uniform":
        grid.flat[np.random.default_rng(0).permutation(grid.size)[:count]] = levels(count)
    else:
        grid[tuple((scatter(kind, count, 0).clip(0, 999.9) / 1000 * shape).astype(int).T)] = levels(count)

    def peer() -> np.ndarray:
        empty, out = np.isnan(grid), grid.copy()
        xy, targets = (np.argwhere(mask).astype(np.float32, order="C") for mask in (~empty, empty))
        out[empty] = pykdtree_knn(xy, grid[~empty], targets, k)
        return out

    return {OURS: lambda: maps.knn_fill(grid, k), "pykdtree": peer}


def knn(kind: str, n: int, m: int, k: int) -> Contenders:
    xy, values, targets = scatter(kind, n, 0), levels(n), scatter("uniform", m, 1)
    return {
        OURS: lambda: maps.KNN(k).fit(xy, values).predict(targets),
        "pykdtree": lambda: pykdtree_knn(xy, values, targets, k),
    }


def torch_mmse(xy, values, targets, rows, batch: int):
    """Mean and standard deviation by batched Cholesky, from tensors and each target's neighbour rows."""
    import torch

    variance, noise, out = SHADOWING.std_db**2, SHADOWING.noise_std_db**2, []
    for near, target in zip(rows.split(batch), targets.split(batch), strict=True):
        offsets = (xy[near] - target[:, None]).float()
        matrix = torch.cdist(offsets, offsets).mul_(-1 / SHADOWING.distance_m).exp_().mul_(variance)
        matrix.diagonal(dim1=1, dim2=2).add_(noise)
        cross = variance * torch.exp(offsets.norm(dim=2) / -SHADOWING.distance_m)
        sides = torch.stack([cross, values[near].float()], dim=2)
        solved = torch.linalg.solve_triangular(torch.linalg.cholesky_ex(matrix).L, sides, upper=False)
        out.append((solved.prod(dim=2).sum(dim=1), (variance + noise - solved[..., 0].square().sum(dim=1)).sqrt()))
    return out


def mmse(kind: str, n: int, m: int, k: int) -> Contenders:
    import gpboost
    import torch
    from pykdtree.kdtree import KDTree

    xy, values, targets = scatter(kind, n, 0), levels(n), scatter("uniform", m, 1)

    def with_torch() -> object:
        rows = KDTree(xy).query(targets, k)[1].astype(np.int64)
        return torch_mmse(*map(torch.from_numpy, (xy, values - values.mean(), targets, rows)), batch=1000)

    def with_gpboost() -> object:
        model = gpboost.GPModel(gp_coords=xy, cov_function="exponential", gp_approx="vecchia", num_neighbors=k // 2)
        model.set_prediction_data(num_neighbors_pred=k)
        return model.predict(
            y=values - values.mean(),
            gp_coords_pred=targets,
            cov_pars=np.array([9.0, 64, 20]),
            predict_var=True,
        )

    return {
        OURS: lambda: maps.MMSE(k, SHADOWING).fit(xy, values).predict(targets, return_std=True),
        "torch": with_torch,
        "GPBoost": with_gpboost,
    }


def fitted(name: str) -> Contenders:
    xy, values, targets, _ = surveys.load(name, "random")
    return {
        OURS: lambda: maps.MMSE().fit(xy, values).predict(targets, return_std=True),
        "GPBoost": lambda: surveys.gpboost_fit_predict(xy, values, targets),
    }


def quantize(n: int, resolution: float) -> Contenders:
    xy, values = scatter("uniform", n, 0), levels(n)

    def peer() -> np.ndarray:
        column, row = (((axis - axis.min()) / resolution + 0.5).astype(np.int64) for axis in xy.T)
        cells = row * (column.max() + 1) + column
        with np.errstate(invalid="ignore"):
            return np.bincount(cells, values) / np.bincount(cells)

    return {OURS: lambda: maps.quantize(xy, values, resolution), "NumPy": peer}


MILLION = 10**6
CASES = [
    Case("knn_fill 301 x 169, half known, k=3", partial(fill, (169, 301), 0.5, 3), {"pykdtree": 15}),
    Case("knn_fill 2000 x 2000, 5% known, k=8", partial(fill, (2000, 2000), 0.05, 8), {"pykdtree": 5}),
    Case("knn_fill 1500 x 900, 0.02% known, k=1", partial(fill, (900, 1500), 0.0002, 1)),
    Case("knn_fill 1000 x 1000, routes, k=5", partial(fill, (1000, 1000), 0.05, 5, "routes")),
    Case("knn_fill 500 x 500, 20% known, k=64", partial(fill, (500, 500), 0.2, 64)),
    Case("knn_fill 30 x 20, 30% known, k=3", partial(fill, (20, 30), 0.3, 3)),
    Case("KNN, 1M points and queries, k=3", partial(knn, "uniform", MILLION, MILLION, 3), {"pykdtree": 3}),
    Case("KNN, 300k in clusters, 300k queries, k=16", partial(knn, "clusters", 300_000, 300_000, 16)),
    Case("KNN, 100k on routes, 100k queries, k=64", partial(knn, "routes", 100_000, 100_000, 64)),
    Case("KNN, 1M points, 10k queries, k=8", partial(knn, "uniform", MILLION, 10_000, 8)),
    Case("KNN, 2,000 points and queries, k=3", partial(knn, "uniform", 2000, 2000, 3)),
    Case(
        "MMSE, 25k samples and targets, k=40",
        partial(mmse, "uniform", 25_000, 25_000, 40),
        {"torch": 10, "GPBoost": 40},
    ),
    Case("MMSE, 5k on routes, 50k targets, k=16", partial(mmse, "routes", 5000, 50_000, 16)),
    *[Case(f"MMSE fit and predict, {name}", partial(fitted, name), {"GPBoost": 10}) for name in surveys.NAMES],
    Case("quantize 10M records, 501 x 501", partial(quantize, 10 * MILLION, 2), {"NumPy": 3}),
    Case("quantize 10M records, 4001 x 4001", partial(quantize, 10 * MILLION, 0.25), {"NumPy": 3}),
    Case("quantize 10k records, 101 x 101", partial(quantize, 10_000, 10)),
]
