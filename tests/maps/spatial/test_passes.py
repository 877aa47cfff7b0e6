import numpy as np
import pytest
from scipy.spatial.distance import cdist

from fastchan.maps.spatial.passes import PassCount


@pytest.mark.parametrize("count", [1, 17, 400])
def test_passes_are_counted_by_their_nearest_points(device, count):
    rng = np.random.default_rng(count)
    xy, targets = 5e6 + rng.uniform(0, 500, (count, 2)), 5e6 + rng.uniform(-50, 550, (101, 2))
    passes = (xy[:, 0] % 1000 // 120).astype(int) - 1
    number, alone = PassCount(xy, passes, 20, device)(targets)

    apart = cdist(targets, xy)
    apart[apart.argsort(axis=1).argsort(axis=1) >= 48] = np.inf
    to_each = np.array([apart[:, passes == own].min(axis=1) for own in np.unique(passes)])
    np.testing.assert_allclose(number, np.exp(-((to_each / 20) ** 2)).sum(axis=0), atol=1e-5)
    is_only = (to_each <= to_each.min(axis=0) + 20).sum(axis=0) == 1
    np.testing.assert_array_equal(alone, is_only & (passes[apart.argmin(axis=1)] >= 0))
