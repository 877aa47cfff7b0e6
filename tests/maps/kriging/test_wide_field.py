import numpy as np
from scipy.spatial.distance import cdist

from fastchan.maps.kriging import wide_field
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


def samples_of(xy, cells, values):
    ones = np.ones(len(xy))
    return PassSamples(xy, values, np.zeros(len(xy), int), cells, ones, ones, ones)


def test_the_field_equals_one_dense_gaussian_process(monkeypatch):
    monkeypatch.setattr(wide_field, "_STEP", 1e-5)
    rng, model, count = np.random.default_rng(0), WideShadowing(length=0.7), 300
    xy, cells, features = places(rng, count + 100)
    values = rng.normal(-90, 8, count) + 3 * features[:count, DISTANCE]
    field = WideField(samples_of(xy[:count], cells[:count], values), features[:count], KIN, model, refit=False)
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
    found = WideField(samples_of(xy, cells, values), features, KIN, WideShadowing(), refit=True).model
    assert 0.2 < found.length < 0.45  # from 1
    assert 1.3 < found.noise_std_db < 3  # from 5
