import numpy as np
import pytest

from fastchan.maps.kriging.pass_mmse import PassMMSE, PassSamples, PassShadowing, fit_pass_shadowing

MODEL = PassShadowing(7, 300, 4, 150, 3, 60, 1.5)


def covariance(xy, passes, servers, model):
    apart = np.linalg.norm(xy[:, None] - xy, axis=2)
    return (
        model.std_db**2 * np.exp(-apart / model.distance_m),
        model.server_std_db**2 * np.exp(-apart / model.server_distance_m) * (servers[:, None] == servers),
        model.pass_std_db**2 * np.exp(-apart / model.pass_distance_m) * (passes[:, None] == passes),
    )


@pytest.mark.parametrize("count", [1, 2, 7, 19, 60])
def test_the_kernel_equals_the_dense_formula(device, count):
    rng = np.random.default_rng(count)
    xy, targets = rng.uniform(0, 200, (count, 2)) + 5e6, rng.uniform(-20, 220, (33, 2)) + 5e6
    labels = rng.integers(4, size=count), rng.integers(-1, 3, count)
    samples = PassSamples(xy, rng.normal(-90, 8, count), *labels, *rng.uniform(0.3, 1, (3, count)))
    found = PassMMSE(samples, MODEL, 20.0, device).predict(targets)
    level = np.average(samples.values, weights=samples.weights)
    for target, mean, variance, server in zip(targets, *found, strict=True):
        near = samples.take(np.argsort(np.hypot(*(xy - target).T))[:19])
        gaps, same = np.hypot(*(near.xy - target).T), near.servers[:, None] == near.servers
        votes = near.votes * near.weights * np.exp(-(gaps - gaps[0]) / (10 + gaps[0] / 4))
        shares = same @ votes / votes.sum()
        chance = same @ (votes * shares**0.5) / (votes * shares**0.5).sum()
        field, by_server, by_pass = covariance(near.xy, near.passes, near.servers, MODEL)
        own = (by_pass + np.diag(1.5**2 / near.readings)) / np.sqrt(np.outer(near.weights, near.weights))
        root = np.linalg.cholesky(field + by_server + own)
        link = np.linalg.solve(root, 49 * np.exp(-gaps / 300) + 16 * chance * np.exp(-gaps / 150))
        whitened = np.linalg.solve(root, near.values - level)
        expected = np.clip(level + link @ whitened, samples.values.min(), samples.values.max())
        assert mean == pytest.approx(expected, abs=2e-3)
        local = 1 + np.sum(whitened[:16] ** 2 - 1) / 28
        assert variance == pytest.approx((49 + 16 + 9 + 1.5**2 - link @ link) * local, rel=1e-3)
        named = np.where(near.servers >= 0, shares, 0)
        assert server == (near.servers[named.argmax()] if named.max() > 1e-3 else -1)


def test_the_fit_finds_the_error_of_a_pass(device):
    rng, model = np.random.default_rng(0), PassShadowing(7, 300, 0, 150, 3, 60, 1.5)
    xy = np.column_stack([np.tile(np.arange(0, 3000, 10.0), 5), rng.normal(0, 2, 1500)])
    passes, servers = np.arange(1500) // 300, np.zeros(1500, int)
    root = np.linalg.cholesky(sum(covariance(xy, passes, servers, model)) + 1.5**2 * np.eye(1500))
    samples = PassSamples(xy, root @ rng.normal(size=1500), passes, servers, *np.ones((3, 1500)))
    fitted = fit_pass_shadowing(samples, 10.0, device)
    assert (fitted.pass_std_db, fitted.noise_std_db, fitted.server_std_db) == pytest.approx((3, 1.5, 0), rel=0.2)
    assert fitted.std_db**2 / fitted.distance_m == pytest.approx(49 / 300, rel=0.3)  # all that short gaps can show
