"""Map kernels beside pykdtree, GPBoost, torch and NumPy. Tree building is included on both sides."""

from functools import partial

import numpy as np

import surveys
from case import OURS, Case, Contenders, agreeing
from fastchan import maps

LEAF_SIZES = 16, 32
FITTED_SAMPLES = 1500  # as many as `MMSE` predicts at full density in its fit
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


def z_order(xy: np.ndarray) -> np.ndarray:
    """The order in which a KD-tree builds and searches fastest."""
    column, row = ((xy - xy.min(axis=0)) * (1023 / np.ptp(xy))).astype(np.int64).T
    return np.argsort(sum((column >> bit & 1) << 2 * bit | (row >> bit & 1) << 2 * bit + 1 for bit in range(10)))


def pykdtree_knn(xy: np.ndarray, values: np.ndarray, targets: np.ndarray, k: int, leaf: int = 16) -> np.ndarray:
    from pykdtree.kdtree import KDTree

    distance, rows = KDTree(xy, leaf).query(targets, k)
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

    # Smooth levels, since each side takes its own choice of equally distant cells.
    grid += 100 * (np.indices(shape).sum(axis=0) / sum(shape)) - np.nan_to_num(grid)

    def peer(leaf: int) -> np.ndarray:
        empty, out = np.isnan(grid), grid.copy()
        xy, targets = (np.argwhere(mask).astype(np.float32, order="C") for mask in (~empty, empty))
        out[empty] = pykdtree_knn(xy, grid[~empty], targets, k, leaf)
        return out

    ways = {f"pykdtree/{leaf}": partial(peer, leaf) for leaf in LEAF_SIZES}
    return agreeing({OURS: lambda: maps.knn_fill(grid, k)} | ways, 1 / max(shape) / share**0.5)


def knn(kind: str, n: int, m: int, k: int) -> Contenders:
    """Both sides get points that are sorted already, and the peer also gets them in float32."""
    xy, targets = (own[z_order(own)] for own in (scatter(kind, n, 0), scatter("uniform", m, 1)))
    values = levels(n)
    ways = {
        f"pykdtree/{kind} {leaf}": partial(pykdtree_knn, xy.astype(kind), values, targets.astype(kind), k, leaf)
        for kind in ("float32", "float64")
        for leaf in LEAF_SIZES
    }
    return agreeing({OURS: lambda: maps.KNN(k).fit(xy, values).predict(targets)} | ways, 0.02)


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
    return torch.stack([torch.cat(part) for part in zip(*out, strict=True)])


def mmse(kind: str, n: int, m: int, k: int) -> Contenders:
    import gpboost
    import torch
    from pykdtree.kdtree import KDTree

    xy, targets = (own[z_order(own)] for own in (scatter(kind, n, 0), scatter("uniform", m, 1)))
    values = levels(n) - levels(n).mean()

    def with_torch(batch: int) -> object:
        rows = KDTree(xy).query(targets, k)[1].astype(np.int64)
        return torch_mmse(*map(torch.from_numpy, (xy, values, targets, rows)), batch=batch)

    def with_gpboost() -> object:
        # Its neighbours among the samples play no part in a prediction, so it is spared finding more than one.
        model = gpboost.GPModel(gp_coords=xy, cov_function="exponential", gp_approx="vecchia", num_neighbors=1)
        model.set_prediction_data(num_neighbors_pred=k)
        found = model.predict(y=values, gp_coords_pred=targets, cov_pars=np.array([9.0, 64, 20]), predict_var=True)
        return found["mu"], np.sqrt(found["var"])

    ours = {OURS: lambda: maps.MMSE(k, SHADOWING).fit(xy, values).predict(targets, return_std=True)}
    ways = {f"torch/{batch}": partial(with_torch, batch) for batch in (250, 1000, 4000)}
    return agreeing(ours | ways | {"GPBoost": with_gpboost}, 0.01, np.asarray)


def fitted(name: str) -> Contenders:
    """`MMSE` fits its covariance on a sample of neighbourhoods, so GPBoost is timed on as few samples too."""
    xy, values, targets, _ = surveys.load(name, "random")
    peer = partial(surveys.gpboost_fit_predict, xy, values, targets)
    ours = {OURS: lambda: maps.MMSE().fit(xy, values).predict(targets, return_std=True)[0]}
    return agreeing(ours | {"GPBoost": peer, "GPBoost fitted on 1,500": partial(peer, FITTED_SAMPLES)}, 0.1)


def quantize(n: int, resolution: float) -> Contenders:
    xy, values = scatter("uniform", n, 0), levels(n)

    def peer() -> np.ndarray:
        column, row = (((axis - axis.min()) / resolution + 0.5).astype(np.int64) for axis in xy.T)
        cells, size = row * (width := column.max() + 1) + column, (row.max() + 1) * width
        with np.errstate(invalid="ignore"):
            return np.bincount(cells, values, size) / np.bincount(cells, minlength=size)

    return agreeing({OURS: lambda: maps.quantize(xy, values, resolution).mean, "NumPy": peer}, 1e-9)


MILLION = 10**6
CASES = [
    Case("knn_fill 301 x 169, half known, k=3", partial(fill, (169, 301), 0.5, 3)),
    Case("knn_fill 2000 x 2000, 5% known, k=8", partial(fill, (2000, 2000), 0.05, 8)),
    Case("knn_fill 1500 x 900, 0.02% known, k=1", partial(fill, (900, 1500), 0.0002, 1)),
    Case("knn_fill 1000 x 1000, routes, k=5", partial(fill, (1000, 1000), 0.05, 5, "routes")),
    Case("knn_fill 500 x 500, 20% known, k=64", partial(fill, (500, 500), 0.2, 64)),
    Case("knn_fill 30 x 20, 30% known, k=3", partial(fill, (20, 30), 0.3, 3)),
    Case("KNN, 1M points and queries, k=3", partial(knn, "uniform", MILLION, MILLION, 3)),
    Case("KNN, 300k in clusters, 300k queries, k=16", partial(knn, "clusters", 300_000, 300_000, 16)),
    Case("KNN, 100k on routes, 100k queries, k=64", partial(knn, "routes", 100_000, 100_000, 64)),
    Case("KNN, 1M points, 10k queries, k=8", partial(knn, "uniform", MILLION, 10_000, 8)),
    Case("KNN, 2,000 points and queries, k=3", partial(knn, "uniform", 2000, 2000, 3)),
    Case("MMSE, 25k samples and targets, k=40", partial(mmse, "uniform", 25_000, 25_000, 40)),
    Case("MMSE, 5k on routes, 50k targets, k=16", partial(mmse, "routes", 5000, 50_000, 16)),
    *[Case(f"MMSE fit and predict, {name}", partial(fitted, name)) for name in surveys.NAMES],
    Case("quantize 10M records, 501 x 501", partial(quantize, 10 * MILLION, 2)),
    Case("quantize 10M records, 4001 x 4001", partial(quantize, 10 * MILLION, 0.25)),
    Case("quantize 10k records, 101 x 101", partial(quantize, 10_000, 10)),
]
