import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree

import map_references as ref
from fastchan import maps
from fastchan._backend import backend_for
from fastchan.maps.spatial.kdtree import KDTree

WEIGHTS = st.sampled_from(["distance", "uniform"])
SIZES = st.sampled_from([1, 2, 7, 15, 16, 17, 33, 500])


def neighbors(xy, targets, k, device):
    with backend_for(device=device) as backend:
        return backend.to_host(KDTree(backend, backend.array(xy)).neighbors(backend, backend.array(targets), k))


@given(kind=st.sampled_from(ref.KINDS[:3]), n=SIZES, m=SIZES, k=st.integers(1, 40))
def test_neighbors_are_exact_with_ties_in_index_order(device, kind, n, m, k):
    points = ref.positions(kind, n + m, np.random.default_rng([n, m, k]))
    np.testing.assert_array_equal(neighbors(points[:n], points[n:], k, device), ref.nearest(points[:n], points[n:], k))


@pytest.mark.parametrize("kind", ["uniform", "route", "clusters"])
def test_a_large_tree_agrees_with_scipy(device, kind):
    rng = np.random.default_rng(1)
    xy = np.vstack([ref.positions(kind, 210_000, rng), [[9e8, -9e8]]])
    targets = xy[::101] + rng.normal(size=(2080, 2))
    found = np.linalg.norm(xy[neighbors(xy, targets, 5, device)] - targets[:, None], axis=2)
    np.testing.assert_allclose(found, cKDTree(xy).query(targets, 5)[0], rtol=1e-7)


def test_many_records_at_one_position(device):
    assert (neighbors(np.ones((100_000, 2)), np.zeros((3000, 2)), 3, device) == [0, 1, 2]).all()


@given(kind=st.sampled_from(ref.KINDS), n=SIZES, k=st.integers(1, 20), weights=WEIGHTS)
def test_scattered_matches_the_reference(device, kind, n, k, weights):
    rng = np.random.default_rng([n, k])
    points, values = ref.positions(kind, n + 40, rng), rng.normal(-90, 10, n)
    xy, targets = points[:n], points[n - 1 :]
    got = maps.KNN(k, weights, device).fit(xy, values).predict(targets)
    np.testing.assert_allclose(got, ref.knn(xy, values, targets, k, weights), atol=1e-5)


@given(
    shape=st.tuples(st.sampled_from([1, 4, 9, 40]), st.sampled_from([1, 5, 31, 32, 33, 70])),
    share=st.sampled_from([0, 0.01, 0.1, 0.5, 1]),
    k=st.integers(1, 20),
    weights=WEIGHTS,
)
def test_fill_matches_the_reference(device, shape, share, k, weights):
    check_fill(ref.holed_grid(shape, share, np.random.default_rng(k)), k, weights, device)


def test_fill_of_a_wide_grid_with_a_large_hole(device):
    grid = ref.holed_grid((5, 1100), 0.4, np.random.default_rng(0))
    grid[:, 500:700] = np.nan
    check_fill(grid, 3, "distance", device)


def check_fill(grid, k, weights, device):
    known, filled = ~np.isnan(grid), maps.knn_fill(grid, k, weights, device=device)
    expected = ref.knn(ref.cell_positions(known), grid[known], ref.cell_positions(~known), k, weights)
    np.testing.assert_allclose(filled[~known], expected, atol=1e-4)
    np.testing.assert_array_equal(filled[known], grid[known])


def test_predict_grid_is_predict_at_the_centers(device):
    rng = np.random.default_rng(0)
    model = maps.KNN(device=device).fit(rng.uniform(0, 9, (60, 2)), rng.normal(size=60))
    grid = maps.Grid(-1.1, 0.3, 0.7, (9, 14))
    np.testing.assert_array_equal(model.predict_grid(grid).ravel(), model.predict(grid.centers()))


@pytest.mark.parametrize("share", [0.001, 0.9])
def test_an_infinite_cell_is_named(device, share):
    grid = ref.holed_grid((60, 60), share, np.random.default_rng(0))
    grid[2, 3] = -np.inf
    with pytest.raises(ValueError, match="-inf in row 2, column 3"):
        maps.knn_fill(grid, device=device)


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        (np.full((5, 5), np.nan), {}, "all NaN"),
        (np.ones(5), {}, r"shape \[y, x\]"),
        (np.ones((0, 5)), {}, "not be empty"),
        (np.ones((2, 2)), {"k": 0}, "k must be"),
        (np.ones((2, 2)), {"k": 2.5}, "k must be"),
        (np.ones((2, 2)), {"weights": "idw"}, "'distance', 'uniform'"),
    ],
)
def test_bad_input(grid, options, message):
    with pytest.raises(ValueError, match=message):
        maps.knn_fill(grid, **options)


def test_any_array_like_works():
    grid = ref.holed_grid((20, 30), 0.5, np.random.default_rng(0))
    expected = maps.knn_fill(grid)
    frozen = grid.copy()
    frozen.flags.writeable = False
    masked = np.ma.masked_array(np.nan_to_num(grid), np.isnan(grid))
    for same in grid.tolist(), np.asfortranarray(grid), np.repeat(grid, 2, axis=1)[:, ::2], frozen, masked:
        np.testing.assert_array_equal(maps.knn_fill(same), expected)
    assert maps.knn_fill(grid.astype(np.float32)).dtype == np.float32
    assert maps.KNN(1).fit(np.array([[0, 0], [9, 9]]), np.array([-1, -2])).predict([[8, 8]]).tolist() == [-2]
