"""Telling apart surveys that lie far from each other."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def find_regions(xy: NDArray[np.float64], side_m: float) -> NDArray[np.intp]:
    """A number for each position's region, 0 for the widest. At least `side_m` lies between two regions."""
    column, row = (((axis - axis.min()) / side_m).astype(np.int64) for axis in xy.T)
    if max(column.max(), row.max()) <= 1:
        return np.zeros(len(xy), np.intp)
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    which, keys = pd.factorize(row << 32 | column, sort=True)
    beside = keys[:, None] + [1, (1 << 32) - 1, 1 << 32, (1 << 32) + 1]
    found = np.searchsorted(keys, beside).clip(max=len(keys) - 1)
    rows, sides = np.nonzero(keys[found] == beside)
    links = sparse.coo_array((np.ones(len(rows)), (rows, found[rows, sides])), (len(keys), len(keys)))
    region = connected_components(links, directed=False)[1]
    # Between regions of as many squares, the one with more positions comes first.
    by_size = np.lexsort((-np.bincount(region, np.bincount(which)), -np.bincount(region)))
    return np.argsort(by_size)[region][which]
