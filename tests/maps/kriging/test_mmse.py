import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import map_references as ref
from fastchan import maps

MODELS = [
    maps.Shadowing(8, 20, 3),
    maps.Shadowing(8, 500, 0.3),
    maps.Shadowing(6, 0.1, 0),
    maps.Shadowing(8, 200, 0),
    maps.Shadowing(0, 5, 2),
    maps.Shadowing(5, 3, 1, second_std_db=7, second_distance_m=90),
]
STRETCHED = maps.Shadowing(8, 10, 1, stretch=4, angle_deg=30)


@given(
    kind=st.sampled_from(["uniform", "route"]),
    n=st.sampled_from([1, 2, 3, 4, 5, 17, 32, 150]),
    model=st.sampled_from([*MODELS, STRETCHED]),
)
def test_all_neighbors_equal_the_dense_formula(device, kind, n, model):
    rng = np.random.default_rng(n)
    points = rng.permutation(ref.positions(kind, n + 20, rng))
    xy, targets = points[:n], points[n - 1 :]
    values = ref.shadowed(xy, model, rng)
    mean, std = maps.MMSE(200, model, device=device).fit(xy, values).predict(targets, return_std=True)
    residual, expected_std = ref.dense_mmse(xy, values - values.mean(), targets, model)
    np.testing.assert_allclose(mean, residual + values.mean(), atol=1e-3)
    np.testing.assert_allclose(std, expected_std, atol=1e-3)


def test_repeated_positions_equal_the_dense_formula(device):
    rng = np.random.default_rng(0)
    xy, values, targets = (
        ref.positions("lattice", 300, rng),
        rng.normal(-90, 8, 300),
        rng.uniform(0, 12, (30, 2)),
    )
    mean, std = maps.MMSE(144, MODELS[0], device=device).fit(xy, values).predict(targets, return_std=True)
    expected = ref.dense_mmse(xy, values - values.mean(), targets, MODELS[0])
    np.testing.assert_allclose([mean - values.mean(), std], expected, atol=1e-3)


@given(k=st.integers(1, 45), model=st.sampled_from(MODELS))
def test_nearest_neighbors_equal_the_formula_on_them(device, k, model):
    rng = np.random.default_rng(k)
    xy, targets = ref.positions("uniform", 200, rng), ref.positions("uniform", 19, rng)
    values = ref.shadowed(xy, model, rng)
    mean, std = maps.MMSE(k, model, device=device).fit(xy, values).predict(targets, return_std=True)
    for i, rows in enumerate(ref.nearest(xy, targets, k)):
        expected = ref.dense_mmse(xy[rows], values[rows] - values.mean(), targets[[i]], model)
        np.testing.assert_allclose([mean[i] - values.mean(), std[i]], np.ravel(expected), atol=1e-3)


@given(
    shape=st.sampled_from([(1, 1), (1, 19), (7, 9), (12, 11)]),
    share=st.sampled_from([0.05, 0.5, 0.9]),
    window=st.sampled_from([0, 1, 2, 4, 6, 99]),
    model=st.sampled_from(MODELS),
)
def test_the_window_equals_the_formula_on_it(device, shape, share, window, model):
    rng = np.random.default_rng(window)
    grid, prior = ref.holed_grid(shape, share, rng), rng.normal(-85, 3, shape)
    mean, std = maps.mmse_fill(grid, model, 0.5, window, prior, device=device)
    known = ~np.isnan(grid)
    xy, residuals = ref.cell_positions(known), (grid - prior)[known]
    np.testing.assert_array_equal(mean[known], grid[known])
    assert not std[known].any()
    for target, got, spread in zip(ref.cell_positions(~known), (mean - prior)[~known], std[~known], strict=True):
        near = np.abs(xy - target).max(axis=1) <= window
        expected = ref.dense_mmse(xy[near] / 2, residuals[near], target[None] / 2, model)
        np.testing.assert_allclose([got, spread], np.ravel(expected), atol=1e-3)


def test_the_default_prior_is_the_mean(device):
    grid = np.array([[-100, -80, np.nan, np.nan, np.nan]])
    assert maps.mmse_fill(grid, MODELS[0], 1, 1, device=device)[0][0, -1] == pytest.approx(-90)


def test_the_fit_finds_the_model(device):
    rng = np.random.default_rng(3)
    xy = rng.uniform(0, 600, (2400, 2))
    values = ref.shadowed(xy, MODELS[0], rng)
    model = maps.MMSE(device=device).fit(xy[:2000], values[:2000])
    fitted = model.shadowing_
    assert (fitted.std_db, fitted.distance_m, fitted.noise_std_db) == pytest.approx((8, 20, 3), rel=0.25)
    mean, std = model.predict(xy[2000:], return_std=True)
    assert np.mean(np.abs(mean - values[2000:]) < 1.645 * std) == pytest.approx(0.9, abs=3 * 0.3 / 400**0.5)
    np.testing.assert_allclose(mean, maps.MMSE().fit(xy[:2000], values[:2000]).predict(xy[2000:]), atol=1e-3)


def test_a_wide_survey_sets_the_path_loss(device):
    rng = np.random.default_rng(0)
    xy = rng.uniform(-500, 500, (400, 2))
    distance = np.hypot(*(xy - [30, 700]).T)
    values = -20 - 45 * np.log10(distance) + rng.normal(0, 2, 400)
    model = maps.MMSE(transmitter=(30, 700), device=device).fit(xy, values)
    slope, level = np.polyfit(-10 * np.log10(distance), values, 1)
    assert model.trend_.exponent == pytest.approx(slope, abs=0.1)
    assert model.predict([[30, 100_700]])[0] == pytest.approx(level - 50 * slope, abs=2)
    assert model.predict([[30, 700]])[0] < values.max() + 10


@pytest.mark.parametrize("estimator", [maps.MMSE, maps.Auto])
def test_a_small_patch_keeps_a_physical_exponent_and_doubts_far_places(estimator):
    held = []
    for rng in map(np.random.default_rng, range(12)):
        xy = np.vstack([rng.uniform([300, 0], [360, 60], (150, 2)), rng.uniform([1000, -200], [1400, 200], (150, 2))])
        values = ref.shadowed(xy, maps.Shadowing(7, 50, 2), rng, 0) - rng.uniform(22, 40) * np.log10(np.hypot(*xy.T))
        model = estimator(transmitter=(0, 0)).fit(xy[:150], values[:150])
        assert 1.5 < model.trend_.exponent < 4.5
        mean, std = model.predict(xy[150:], return_std=True)
        held.append(np.mean(abs(mean - values[150:]) < 1.645 * std))
    assert 0.82 < np.mean(held) < 0.98


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("estimator", [maps.MMSE, maps.Auto])
def test_repeated_readings_give_honest_intervals(estimator, seed):
    rng = np.random.default_rng(seed)
    places = rng.uniform(0, 500, (360, 2))
    readings = ref.shadowed(places, maps.Shadowing(8, 50, 0), rng) + rng.normal(0, 3, (60, 360))
    model = estimator().fit(np.tile(places[:60], (30, 1)), readings[:30, :60].ravel())
    mean, std = model.predict(places, return_std=True)
    inside = abs(mean - readings[30:]) < 1.645 * std
    assert model.shadowing_.noise_std_db == pytest.approx(3, abs=0.2)
    assert inside[:, :60].mean() == pytest.approx(0.9, abs=0.04)
    assert inside[:, 60:].mean() == pytest.approx(0.9, abs=0.09)  # the spread is known from 60 places only


@pytest.mark.parametrize("shadowing", [None, STRETCHED])
def test_predict_grid_is_predict_at_the_centers(device, shadowing):
    rng = np.random.default_rng(0)
    model = maps.MMSE(8, shadowing, (0, 0), device).fit(rng.uniform(0, 9, (60, 2)), rng.normal(size=60))
    grid = maps.Grid(-1.1, 0.3, 0.7, (9, 14))
    got = np.reshape(model.predict_grid(grid, return_std=True), (2, -1))
    np.testing.assert_allclose(got, model.predict(grid.centers(), return_std=True), atol=1e-5)


@pytest.mark.parametrize("gap", [0, 1e-9])
@pytest.mark.parametrize("shadowing", [None, maps.Shadowing(8, 20, 0)])
def test_conflicting_records_without_noise_give_a_sane_map(device, gap, shadowing):
    model = maps.MMSE(shadowing=shadowing, device=device).fit(
        [[0, 0], [gap, 0], [10, 0], [0, 10]], [-70, -75, -80, -85]
    )
    mean, std = model.predict_grid(maps.Grid(0, 0, 1, (11, 11)), return_std=True)
    assert ((mean > -86) & (mean < -69)).all()
    assert np.isfinite(std).all()


@pytest.mark.parametrize(
    ("xy", "values"),
    [([[3, 3]] * 5, [-82, -81, -80, -79, -78]), ([[0, 0], [1, 5], [7, 2], [9, 9]], [-80] * 4)],
)
def test_one_position_or_one_value_gives_the_mean(device, xy, values):
    np.testing.assert_allclose(maps.MMSE(device=device).fit(xy, values).predict([[3, 3], [50, 1]]), -80)


def test_a_straight_track():
    xy = np.column_stack([np.arange(200.0), np.zeros(200)])
    values = -90 + 10 * np.sin(xy[:, 0] / 20)
    mean = maps.MMSE().fit(xy[::2], values[::2]).predict_grid(maps.Grid.around(xy, 1))
    np.testing.assert_allclose(mean, values[None], atol=0.6)


def test_far_away_is_the_prior():
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 100, (300, 2))
    values = ref.shadowed(xy, MODELS[0], rng, level=-100)
    model = maps.MMSE().fit(xy, values)
    expected = [[values.mean()], [model.shadowing_.total_std_db]]
    np.testing.assert_allclose(model.predict([[1e6, 0]], return_std=True), expected, atol=1e-3)


@pytest.mark.parametrize("estimator", [maps.KNN, maps.MMSE])
def test_the_scikit_learn_protocol(estimator):
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 100, (400, 2))
    values = ref.shadowed(xy, maps.Shadowing(8, 40, 1), rng)
    assert cross_val_score(estimator(), xy, values).mean() > 0.5
    with pytest.raises(NotFittedError):
        estimator().predict(xy)
    targets = xy + 1
    model = estimator().fit(xy, values)
    before = model.predict(targets)
    xy[:], values[:] = 0, 0
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(targets), before)
    assert model.predict(np.empty((0, 2))).shape == (0,)
    with pytest.raises(ValueError, match=r"xy is .* in row 1"):
        model.predict([[0, 0], [np.nan, 0]])
    with pytest.raises(ValueError, match="value_db is nan in row 1"):
        model.fit([[0, 0], [1, 1]], [0, np.nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: maps.Shadowing(distance_m=0), "distance_m"),
        (lambda: maps.Shadowing(std_db=-1), "std_db"),
        (lambda: maps.MMSE(neighbors=0).fit([[0, 0]], [1]), "neighbors"),
        (lambda: maps.MMSE(transmitter=5).fit([[0, 0]], [1]), "transmitter"),
        (lambda: maps.mmse_fill([[1, np.nan]], MODELS[0], 0), "resolution"),
        (lambda: maps.mmse_fill([[1, np.nan]], MODELS[0], 1, prior_db=[1, 2, 3]), "prior_db"),
        (lambda: maps.mmse_fill([[np.inf, np.nan]], MODELS[0], 1), "row 0, column 0"),
        (
            lambda: maps.mmse_fill(ref.holed_grid((50, 50), 0.9, np.random.default_rng(0)), MODELS[0], 1, 40),
            "limit",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@given(k=st.integers(1, 70), model=st.sampled_from(MODELS), step=st.sampled_from([0.1, 1, 3]), weighted=st.booleans())
def test_close_targets_that_share_neighbors_equal_the_formula_on_their_own(device, k, model, step, weighted):
    rng, grid = np.random.default_rng(k), maps.Grid(40.3, 50.1, step, (5, 6))
    xy, repeats = rng.uniform(0, 100, (200, 2)), rng.integers(1, 2 + weighted * bool(model.noise_std_db), 200)
    values = ref.shadowed(xy, model, rng)
    fitted = maps.MMSE(k, model, device=device).fit(xy, values, repeats)
    found, level = np.reshape(fitted.predict_grid(grid, return_std=True), (2, -1)), np.average(values, weights=repeats)
    for i, rows in enumerate(ref.nearest(xy, grid.centers(), k)):
        rows = np.repeat(rows, repeats[rows])
        expected = ref.dense_mmse(xy[rows], values[rows] - level, grid.centers()[[i]], model)
        np.testing.assert_allclose(found[:, i] - [level, 0], np.ravel(expected), atol=1e-3)
