"""scikit-learn's conventions, and positions in the wrong order or unit."""

import re

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.base import clone
from sklearn.datasets import make_regression
from sklearn.ensemble import BaggingRegressor
from sklearn.exceptions import DataConversionWarning
from sklearn.model_selection import cross_val_score
from sklearn.utils import estimator_checks

import host_cupy
import map_references as ref
from fastchan import _cpu, maps
from fastchan._backend import on_host
from fastchan.maps.estimators.networks import coordinate_mlp, two_step
from fastchan.maps.spatial.inputs import Box, refuse_degrees

XY = np.random.default_rng(0).uniform(0, [12, 8], (300, 2))
VALUES = -80 + 3 * XY[:, 0] - XY[:, 1] + np.random.default_rng(1).normal(0, 0.5, 300)
UTM = XY + np.array([691_000, 5_334_000])
LAT_LON = np.array([[48.137, 11.575]])
SHADOWING = maps.Shadowing(6, 5, 1)


def each(*models):
    return pytest.mark.parametrize("model", models, ids=lambda model: type(model).__name__)


MODELS = (
    maps.KNN(),
    maps.MMSE(),
    maps.SpectralMMSE(0.25, tile=8),
    maps.Auto(),
    maps.TwoStep(0.25, "3-1 (2-1)", steps=1),
    maps.CoordinateMLP(),
)
on_gpus = pytest.mark.parametrize("device", host_cupy.GPU_BACKENDS, indirect=True)

# The checks that cannot hold, each with the error that must be what stops it.
RULED_OUT = {
    # Two fixed features: these use another number, whatever the estimator.
    "check_estimators_nan_inf": r"shape \[n, 2\].*not \[10, 3\]",
    "check_sample_weight_equivalence_on_dense_data": r"shape \[n, 2\].*not \[27, 30\]",
    # A wrong number of features is refused as they ask, but as a wrong shape of positions, not in their words.
    "check_estimators_empty_data_messages": r"shape \[n, 2\].*not \[12, 0\]",
    "check_fit2d_1feature": r"shape \[n, 2\].*not \[10, 1\]",
    "check_n_features_in_after_fitting": r"shape \[n, 2\].*not \[\d+, 1\]",
    # What is not a real number is refused with fastchan's one ValueError, not with their words or a TypeError.
    "check_complex_data": "real numbers: it is complex",
    "check_dtype_object": "real numbers: .*'dict'",
    # scikit-learn 1.6.0 runs this although the tags rule sparse input out.
    "check_sample_weight_equivalence_on_sparse_data": "xy is sparse",
}
# A network holds samples out to stop its training, and these two can leave it too few.
TOO_FEW_SAMPLES = {
    "TwoStep": {"check_fit2d_1sample": "all NaN"},
    "CoordinateMLP": {"check_regressors_no_decision_function": "validation set is too small"},
}


@each(*MODELS)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks(model, monkeypatch):
    """The estimators are the real ones. The checks' data is cut to two columns, where they adapt it to the tags."""

    def two_columns(estimator, X, X_test=None, **_):
        return X[:, :2] if X_test is None else (X[:, :2], X_test[:, :2])

    monkeypatch.setattr(estimator_checks, "_enforce_estimator_tags_X", two_columns)
    monkeypatch.setattr(estimator_checks, "_regression_dataset", lambda: make_regression(200, 2, random_state=0))
    # Most checks fit 10 to 30 samples, which the networks would refuse.
    monkeypatch.setattr(coordinate_mlp, "_MIN_SAMPLES", 1)
    monkeypatch.setattr(two_step, "MIN_SAMPLES", 1)

    results = estimator_checks.check_estimator(model, on_fail=None, on_skip=None)
    expected = RULED_OUT | TOO_FEW_SAMPLES.get(type(model).__name__, {})
    for result in results:
        name, error = result["check_name"], result["exception"]
        if result["status"] != "failed":
            assert name not in RULED_OUT, f"{name} holds: take it off the list"
        elif name not in expected or not re.search(expected[name], f"{error} {error.__cause__}"):
            raise error
    assert sum(result["status"] == "passed" for result in results) >= 40


@each(*MODELS)
def test_nan_and_infinity_are_refused(model):
    fitted = clone(model).fit(XY, VALUES)
    for bad in np.nan, np.inf:
        xy = np.vstack([XY[1:], [bad, 0]])
        with pytest.raises(ValueError, match="in row 299"):
            clone(model).fit(xy, VALUES)
        with pytest.raises(ValueError, match="in row 299"):
            fitted.predict(xy)


@each(*MODELS)
@pytest.mark.filterwarnings("error")
def test_column_names_are_held_to_and_arrays_are_quiet(model):
    frame = pd.DataFrame(XY, columns=["a", "b"])
    fitted = clone(model).fit(frame, VALUES)
    assert (fitted.feature_names_in_.tolist(), fitted.n_features_in_) == (["a", "b"], 2)
    np.testing.assert_array_equal(fitted.predict(frame), fitted.predict(XY))
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(frame[["b", "a"]])
    with pytest.raises(ValueError, match="unseen at fit time"):
        fitted.predict(frame.rename(columns={"a": "c"}))

    assert not hasattr(fitted.fit(XY, VALUES), "feature_names_in_")
    np.testing.assert_array_equal(fitted.predict(frame), fitted.predict(XY))


@pytest.mark.parametrize("names", [["y", "x"], ["lat", "lon"], ["Northing (m)", "Easting (m)"], ["pos_y", "pos_x"]])
def test_north_before_east_is_refused(names):
    frame, fitted = pd.DataFrame(XY, columns=names), maps.KNN().fit(XY, VALUES)
    for call in (
        lambda: maps.MMSE().fit(frame, VALUES),
        lambda: fitted.predict(frame),
        lambda: maps.validate(maps.KNN(), frame, VALUES),
        lambda: maps.quantize(frame, VALUES, 1),
    ):
        with pytest.raises(ValueError, match="north before east"):
            call()
    np.testing.assert_array_equal(fitted.predict(frame[names[::-1]]), fitted.predict(XY[:, ::-1]))


@each(*MODELS)
def test_the_keywords_are_scikit_learns_and_no_metadata(model):
    np.testing.assert_array_equal(
        clone(model).fit(X=XY, y=VALUES).predict(X=XY), clone(model).fit(XY, VALUES).predict(XY)
    )
    routing = model.get_metadata_routing()
    assert set(routing.fit.requests) <= {"sample_weight"}
    assert set(routing.predict.requests) <= {"return_std"}


def test_weights_are_routed():
    kept = np.arange(300) % 3 > 0
    spoiled = np.where(kept, VALUES, 0)
    with sklearn.config_context(enable_metadata_routing=True):
        model = maps.MMSE().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        scores = cross_val_score(model, XY, spoiled, cv=maps.BlockFolds(3), params={"sample_weight": kept})
    assert scores.min() > 0.95


@each(maps.MMSE(transmitter=(-5, 0)), maps.Auto())
@pytest.mark.pipeline
@pytest.mark.parametrize("device", [_cpu.level(), *host_cupy.GPU_BACKENDS], indirect=True)
def test_a_row_of_no_weight_is_left_out(model, device, put):
    weights = np.arange(300) % 3
    kept = weights > 0
    xy, values = np.where(kept[:, None], XY, 9e5), np.where(kept, VALUES, 40)
    weighted = clone(model).fit(put(xy), put(values), put(weights))
    without = clone(model).fit(put(XY[kept]), put(VALUES[kept]), put(weights[kept]))
    np.testing.assert_allclose(weighted.predict(XY, True), without.predict(XY, True), atol=1e-3)


def test_with_a_given_shadowing_a_weight_is_a_number_of_repeats():
    counts, model = np.arange(300) % 4, maps.MMSE(shadowing=SHADOWING)
    repeated = clone(model).fit(XY.repeat(counts, axis=0), VALUES.repeat(counts))
    np.testing.assert_allclose(model.fit(XY, VALUES, counts).predict(XY, True), repeated.predict(XY, True), atol=1e-4)


@pytest.mark.parametrize("weights", [[0, 0, 0], [1, -1, 1], [1, np.nan, 1], [1, np.inf, 1], [1, 1]])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        maps.MMSE().fit(XY[:3], VALUES[:3], weights)


@each(*MODELS)
def test_bagging(model, monkeypatch):
    monkeypatch.setattr(two_step, "MIN_SAMPLES", 100)  # a bootstrap leaves out a third of the rows
    bag = BaggingRegressor(model, n_estimators=2, random_state=0).fit(XY[:250], VALUES[:250])
    assert bag.score(XY[250:], VALUES[250:]) > 0.9


@pytest.mark.parametrize("split", ["blocks", "random"])
def test_validation_takes_any_number_of_folds(split):
    scored = [maps.validate(maps.KNN(), XY, VALUES, split, folds).samples for folds in (2, 5, 10, 150)]
    assert scored == [pytest.approx(120, abs=30), 300, 300, 300]


def test_validation_neither_fits_nor_scores_rows_of_no_weight():
    kept, model = np.arange(300) % 3 > 0, maps.MMSE(shadowing=SHADOWING)
    found = maps.validate(model, XY, np.where(kept, VALUES, 40), sample_weight=kept)
    assert found == pytest.approx(maps.validate(model, XY[kept], VALUES[kept]))


def test_default_blocks_shrink_until_every_fold_has_one():
    line = XY * [1, 0]
    tests = [test for _, test in maps.BlockFolds(25).split(line)]
    assert all(map(len, tests))
    assert sorted(np.concatenate(tests)) == list(range(300))
    for splitter, xy in (maps.BlockFolds(25, block_m=1), line), (maps.BlockFolds(), np.ones((9, 2))):
        with pytest.raises(ValueError, match="use fewer folds"):
            list(splitter.split(xy))


@each(*MODELS, maps.MMSE(shadowing=maps.Shadowing(stretch=9, angle_deg=30)))
def test_degrees_are_refused_by_a_model_in_metres(model):
    fitted = clone(model).fit(UTM, VALUES)
    for degrees in LAT_LON, LAT_LON[:, ::-1], [[-33.9, 151.2], [-33.8, 151.3]]:
        with pytest.raises(ValueError, match=r"look like degrees.*project"):
            fitted.predict(degrees)
    with pytest.raises(ValueError, match="look like degrees"):
        fitted.predict_grid(maps.Grid(11.5, 48.1, 0.01, (3, 4)))
    assert fitted.predict(np.empty((0, 2))).shape == (0,)
    # Only the whole query is judged, not the part of it that an inner model answers.
    assert np.isfinite(fitted.predict(np.vstack([UTM[:3], LAT_LON]))).all()


@pytest.mark.parametrize(
    ("fitted", "asked"),
    [
        (Box(0, 0, 10, 10), Box(48, 11, 48, 11)),
        (Box(-41e3, 30e3, -40e3, 31e3), Box(48, 11, 48, 11)),  # a local frame, asked near its origin
        (Box(150e3, 0, 500e3, 9e3), Box(48, 11, 48, 11)),  # the same, on a survey longer than the way there
        (Box(691e3, 5334e3, 692e3, 5335e3), Box(0, 0, 0, 0)),
        (Box(691e3, 5334e3, 692e3, 5335e3), Box(120, 120, 120, 120)),
        (Box(691e3, 5334e3, 692e3, 5335e3), Box(-9e5, 0, 5, 5)),
    ],
)
def test_far_queries_in_metres_are_answered(fitted, asked):
    model = maps.KNN().fit(np.reshape(fitted, (2, 2)), [-70, -70])
    assert model.predict(np.reshape(asked, (2, 2))) == pytest.approx([-70, -70])


@pytest.mark.parametrize("corner", [(170e3, 1e3), (-8.2e6, 4.9e6), (-13e3, -3.9e6)])
def test_degrees_are_refused_at_the_equator_and_at_negative_coordinates(corner):
    with pytest.raises(ValueError, match="look like degrees"):
        refuse_degrees(Box(*corner, *np.add(corner, 5e3)), Box(-74, 0.1, -73.9, 0.2))


@on_gpus
@pytest.mark.pipeline
@each(*MODELS[:4])
def test_device_arrays_are_checked_where_they_are(model, device, put):
    with pytest.warns(DataConversionWarning):
        fitted = clone(model).fit(X=put(UTM), y=put(VALUES[:, None]))
    found = fitted.predict(X=put(UTM))
    assert type(found) is type(put(UTM))
    assert ref.rmse(on_host(found), VALUES) < 1
    with pytest.raises(ValueError, match="look like degrees"):
        fitted.predict(put(LAT_LON))


@on_gpus
@pytest.mark.pipeline
def test_validation_takes_device_arrays(device, put):
    model, weights = maps.MMSE(shadowing=SHADOWING), np.arange(300) % 3
    expected = maps.validate(model, XY, VALUES, sample_weight=weights)
    assert maps.validate(model, put(XY), put(VALUES), sample_weight=put(weights)) == expected
    np.testing.assert_array_equal(maps.BlockFolds().fold_of(put(XY)), maps.BlockFolds().fold_of(XY))


@pytest.mark.filterwarnings("error")
def test_tensors_are_taken_as_arrays():
    xy, values = torch.tensor(XY, requires_grad=True), torch.tensor(VALUES)
    np.testing.assert_array_equal(maps.KNN().fit(X=xy, y=values).predict(xy), VALUES)
