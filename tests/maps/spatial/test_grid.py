import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastchan
from fastchan import maps
from map_references import KINDS, positions


def reference(xy, values, grid):
    sums, counts = np.zeros(grid.shape), np.zeros(grid.shape, int)
    column, row = np.floor((xy - [grid.x_min, grid.y_min]) / grid.resolution + 0.5).astype(int).T
    inside = (row >= 0) & (row < grid.shape[0]) & (column >= 0) & (column < grid.shape[1])
    np.add.at(sums, (row[inside], column[inside]), values[inside])
    np.add.at(counts, (row[inside], column[inside]), 1)
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan), counts


@given(kind=st.sampled_from(KINDS[:3]), n=st.integers(1, 3000), resolution=st.sampled_from([0.7, 2, 50]))
def test_matches_the_reference(device, kind, n, resolution):
    rng = np.random.default_rng(n)
    xy, values = positions(kind, n, rng), rng.normal(-90, 10, n)
    binned = maps.quantize(xy, values, resolution, device=device)
    mean, count = reference(xy, values, binned.grid)
    np.testing.assert_array_equal(binned.count, count)
    np.testing.assert_allclose(binned.mean, mean, atol=1e-9)
    assert count.sum() == n
    np.testing.assert_array_equal(np.bincount(binned.grid.locate(xy), minlength=count.size), count.ravel())


@pytest.mark.parametrize("resolution", [0.3, 20])
def test_threads_do_not_change_a_large_job(resolution):
    rng = np.random.default_rng(0)
    xy, values = rng.uniform(0, 200, (400_000, 2)), rng.normal(-90, 10, 400_000)
    try:
        results = []
        for threads in 1, 5:
            fastchan.set_num_threads(threads)
            results.append(maps.quantize(xy, values, resolution))
    finally:
        fastchan.set_num_threads(None)
    np.testing.assert_array_equal(results[0].mean, results[1].mean)
    np.testing.assert_allclose(results[0].mean, reference(xy, values, results[0].grid)[0], atol=1e-9)


def test_a_given_grid_leaves_out_what_is_outside(device):
    binned = maps.quantize(
        [[0, 0], [1.49, 0], [1.5, 0], [-0.51, 0]],
        [0, 2, 3, 4],
        grid=maps.Grid(0, 0, 1, (1, 2)),
        device=device,
    )
    assert binned.mean.tolist() == [[0, 2]]


def test_the_north_east_corner_is_the_last_cell():
    binned = maps.quantize([[0, 0], [30, 10]], [-100, -40], 10)
    assert binned.mean.shape == (2, 4)
    assert binned.mean[-1, -1] == -40
    assert binned.grid.extent == (-5, 35, -5, 15)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1e300])
@pytest.mark.parametrize("column", [0, 1, 2])
@pytest.mark.parametrize("options", [{"resolution": 1}, {"grid": maps.Grid(0, 0, 1, (3, 3))}])
def test_a_bad_row_is_named(device, bad, column, options):
    table = np.ones((50, 3))
    table[[17, 40], column] = bad
    with pytest.raises(ValueError, match=("value_db" if column == 2 else "xy") + " is .* in row 17"):
        maps.quantize(table[:, :2], table[:, 2], device=device, **options)


@pytest.mark.parametrize(
    ("xy", "values", "resolution", "message"),
    [
        ([[0, 0, 0]], [1], 1, r"shape \[n, 2\]"),
        ([[0, 0]], [1, 2], 1, r"value_db must have shape \[1\]"),
        ([], [], 1, "empty"),
        ([[0, 0]], [1], 0, "resolution must be"),
        ([[0, 0]], [1], None, "either resolution or grid"),
        ([[0, 0]], [1j], 1, "complex"),
        ([["a", 0]], [1], 1, "xy must be a regular array"),
        ([[0, 0], [1e6, 1e6]], [1, 2], 0.01, "past the limit"),
        ([[0, 0], [1e6, 1e6]], [1, 2], 1e-320, "past the limit"),
    ],
)
def test_bad_input(xy, values, resolution, message):
    with pytest.raises(ValueError, match=message):
        maps.quantize(xy, values, resolution)


def test_degrees_are_noticed():
    with pytest.warns(UserWarning, match="looks like degrees"):
        maps.quantize([[16.37, 48.21], [16.38, 48.22]], [-80, -90], 1)
