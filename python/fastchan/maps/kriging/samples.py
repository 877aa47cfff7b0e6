"""Scattered residuals, indexed for neighbourhood MMSE."""

from fastchan import _jobs as jobs
from fastchan._backend import Array, Backend
from fastchan.maps.kriging.shadowing import Shadowing
from fastchan.maps.spatial.kdtree import KDTree, Targets


class Samples:
    """Residuals at distinct positions, each with the number of records that it averages.

    Records at one position are merged, which leaves the estimate as it is, and keeps a receiver that
    stood still from filling every neighbourhood around it.
    """

    def __init__(self, backend: Backend, xy: Array, residuals: Array, weights: Array | None = None) -> None:
        xp = backend.xp
        self.tree = KDTree(backend, xy)
        self.repeat_std_db, self.num_repeats = 0.0, 0
        first_rows = self.tree.repeats(backend)
        if first_rows is None:
            self.xy, self.residuals, self.weights = xy.copy(), residuals, weights
            return
        weights = xp.ones(len(xy)) if weights is None else weights
        totals = xp.bincount(first_rows, weights, len(xy))
        means = xp.bincount(first_rows, weights * residuals, len(xy)) / xp.maximum(totals, 1e-300)
        kept = xp.flatnonzero(totals)
        self.num_repeats = len(xy) - len(kept)
        self.repeat_std_db = (float((weights * (residuals - means[first_rows]) ** 2).sum()) / self.num_repeats) ** 0.5
        self.xy, self.residuals, self.weights = xy[kept], means[kept], totals[kept]
        self.tree = KDTree(backend, self.xy)

    def __len__(self) -> int:
        return len(self.xy)

    def estimate(self, backend: Backend, targets: Targets, shadowing: Shadowing, neighbors: int) -> tuple[Array, Array]:
        """The residual's mean and standard deviation. Positions must already be warped by `shadowing`."""
        mean, std = backend.xp.empty(targets.shape), backend.xp.empty(targets.shape)
        backend.run(
            jobs.MmseSearch(
                tree=self.tree.struct,
                targets=targets.struct,
                k=min(neighbors, len(self)),
                samples=jobs.Samples(xy=self.xy, values=self.residuals, weights=self.weights),
                covariance=shadowing._struct,
                out=jobs.Estimates(mean=mean, std=std),
            )
        )
        return mean, std
