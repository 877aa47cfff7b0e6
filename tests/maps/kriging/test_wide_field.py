import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import ndtr, ndtri

from fastchan._backend import backend_for
from fastchan.maps.kriging import wide_field
from fastchan.maps.kriging.censoring import Misses, with_misses
from fastchan.maps.kriging.evidence import Evidence
from fastchan.maps.kriging.pass_mmse import PassSamples
from fastchan.maps.kriging.wide_field import SiteTopology, WideField, WideShadowing
from fastchan.maps.spatial.sites import DISTANCE, Site

# Two carriers of one sector, another sector of that mast, and another mast.
SITES = [Site(0, 0, "a", 30, 0), Site(0, 0, "a", 30, 0), Site(0, 0, "a", 30, 120), Site(900, 0, "b", 20, 270)]
KIN = SiteTopology(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 2]), np.array([site[:2] for site in SITES], float))


def places(rng, count):
    xy, cells = rng.uniform(-500, 1200, (count, 2)), rng.integers(len(SITES), size=count)
    features = np.vstack([SITES[cell].features(point[None], None) for point, cell in zip(xy, cells, strict=True)])
    return xy, cells, features


def dense_covariance(model, xy, cells, features):
    offsets = xy - KIN.origins[cells]
    around = np.column_stack([offsets / np.hypot(*offsets.T)[:, None], features[:, DISTANCE] / wide_field._RANGE_DB])
    mast, sector, cell = (np.equal.outer(own, own) for own in (KIN.masts[cells], KIN.sectors[cells], cells))
    variance = model.mast_std_db**2 * mast + model.sector_std_db**2 * sector + model.cell_std_db**2 * cell
    return variance * np.exp(-cdist(around, around) / model.length) + model.offset_std_db**2 * cell


def evidence_of(xy, cells, values, features):
    ones = np.ones(len(xy))
    return Evidence.heard(PassSamples(xy, values, np.zeros(len(xy), int), cells, ones, ones, ones), features)


def test_the_field_equals_one_dense_gaussian_process(monkeypatch):
    monkeypatch.setattr(wide_field, "_STEP", 1e-5)
    rng, model, count = np.random.default_rng(0), WideShadowing(length=0.7), 300
    xy, cells, features = places(rng, count + 100)
    values = rng.normal(-90, 8, count) + 3 * features[:count, DISTANCE]
    field = WideField(evidence_of(xy[:count], cells[:count], values, features[:count]), KIN, model, refit=False)
    mean, variance = field.at(xy[count:], cells[count:], features[count:])

    terms, noise = np.column_stack([np.zeros(len(xy)), features]), model.noise_std_db**2 * np.eye(count)
    prior = terms @ wide_field.PRIOR_MEAN + np.median(values)
    own = dense_covariance(model, xy, cells, features)
    whole = own + terms * wide_field.PRIOR_STD**2 @ terms.T
    change = whole[count:, :count] @ np.linalg.solve(whole[:count, :count] + noise, values - prior[:count])
    left = own[count:, count:] - own[count:, :count] @ np.linalg.solve(own[:count, :count] + noise, own[:count, count:])
    np.testing.assert_allclose(mean, prior[count:] + change, atol=2e-3)
    np.testing.assert_allclose(variance, left.diagonal(), atol=2e-3)
    np.testing.assert_array_equal(field.at(xy[count:], cells[count:], features[count:], with_variance=False)[0], mean)


def test_the_fit_finds_the_length_and_the_noise():
    rng, truth = np.random.default_rng(1), WideShadowing(6, 8, 2, 3, noise_std_db=2, length=0.3)
    xy, cells, features = places(rng, 450)
    covariance = dense_covariance(truth, xy, cells, features) + truth.noise_std_db**2 * np.eye(len(xy))
    values = -90 + 3 * features[:, DISTANCE] + np.linalg.cholesky(covariance) @ rng.normal(size=len(xy))
    found = WideField(evidence_of(xy, cells, values, features), KIN, WideShadowing(), refit=True).model
    assert 0.2 < found.length < 0.45  # from 1
    assert 1.3 < found.noise_std_db < 3  # from 5


def test_misses_move_the_field_as_gibbs_sampling_does(monkeypatch):
    monkeypatch.setattr(WideField, "_fitted", lambda self, model: model)
    rng, model, count = np.random.default_rng(2), WideShadowing(length=0.7), 120
    xy, cells, features = places(rng, count + 50)
    terms, own = features[:, 1:], dense_covariance(model, xy, cells, features)
    whole = own + terms * wide_field.PRIOR_STD[2:] ** 2 @ terms.T + 50**2
    whole[:count, :count] += (model.noise_std_db**2) * np.eye(count)
    prior = terms @ wide_field.PRIOR_MEAN[2:]
    values = prior[:count] + np.linalg.cholesky(own[:count, :count] + 25 * np.eye(count)) @ rng.normal(size=count)
    missed = values < (ceiling := np.median(values))
    every, ones = evidence_of(xy[:count], cells[:count], values, features[:count]), np.ones(missed.sum())
    misses = Misses(ceiling * ones, 0.5 * ones, ones, 0 * ones)
    told = with_misses(every.take(~missed), every.take(missed), misses, KIN, model, None)

    precision, drawn, total = np.linalg.inv(whole[:count, :count]), np.maximum(values, ceiling) - prior[:count], 0
    for _ in range(600):
        for row in np.flatnonzero(missed):
            mean, std = drawn[row] - precision[row] @ drawn / precision[row, row], precision[row, row] ** -0.5
            drawn[row] = mean + std * ndtri(rng.random() * ndtr((ceiling - prior[row] - mean) / std))
        total += drawn / 600
    exact = prior[count:] + whole[count:, :count] @ precision @ total
    ours, heard = (
        WideField(own, KIN, model, refit=False).at(xy[count:], cells[count:], features[count:])[0]
        for own in (told, every.take(~missed))
    )
    assert np.sqrt(np.mean((ours - exact) ** 2)) < 0.5
    assert np.mean(heard - exact) > 3


def test_a_transmitters_offset_is_its_samples_mean_residual():
    xy, cells, features = places(np.random.default_rng(3), 400)
    values = -90 + 3 * features[:, DISTANCE] + 6 * (cells == 1)
    field = WideField(evidence_of(xy, cells, values, features), KIN, WideShadowing(0.1, 0.1, 0.1, 9, 1), refit=False)
    assert field.offset_db(1)[0] - field.offset_db(0)[0] == pytest.approx(6, abs=0.1)


@pytest.mark.parametrize("width", [1, 15, 16, 17, 70])
def test_correlations_equal_their_definition(device, width):
    rng = np.random.default_rng(width)
    rows, columns = 1e6 + rng.normal(size=(9, 3)), 1e6 + rng.normal(size=(width, 3))
    with backend_for(device=device) as backend:
        found = backend.to_host(wide_field.correlations(rows, columns, backend))
    np.testing.assert_allclose(found, np.exp(-cdist(rows, columns)), atol=1e-6)


@pytest.mark.parametrize("has_sites", [True, False])
def test_the_fit_follows_the_slopes_of_the_evidence(monkeypatch, has_sites):
    xy, cells, features = places(rng := np.random.default_rng(4), 200)
    values, given = rng.normal(-90, 8, len(xy)) + 3 * features[:, DISTANCE], []
    monkeypatch.setattr(wide_field, "fisher_scoring", lambda *own: given.extend(own) or own[2])
    WideField(evidence_of(xy, cells, values, features * has_sites), KIN, WideShadowing(), refit=True)
    evaluate, slopes, logs = *given[:2], rng.normal(0, 0.3, 7)
    gradient, information = slopes(logs, evaluate(logs)[1])
    expected = [(evaluate(logs + step)[0] - evaluate(logs - step)[0]) / 0.02 for step in 0.01 * np.eye(7)]
    np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=0.01)
    assert np.linalg.eigvalsh(information).min() > -1e-9
