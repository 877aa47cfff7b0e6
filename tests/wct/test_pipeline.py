import numpy as np
import pytest
from scipy import special

from fastchan import phy, wct
from fastchan._backend import on_host
from fastchan.phy.estimation import doppler
from fastchan.wct.pipeline import recognize

SRS = phy.SRS()


@pytest.mark.parametrize("jumps", [False, True])
@pytest.mark.parametrize("cuts", [[1, 2, 9, 150], [40, 80, 120]])
def test_batches_of_any_size_give_the_answers_of_the_whole(jumps, cuts):
    y = phy.sound("EVA70-low", SRS, 200, 15, 3, continuous=True, impairments=phy.Impairments(per_occasion=jumps))
    y[[0, 39, 40, 41, 100]] = 0
    likelihood = wct.Likelihood(["EVA5-low", "EVA70-low", "EPA70-low"])
    tracks, estimates, _ = zip(*recognize(np.split(y, cuts), likelihood, None, continuous=True), strict=True)
    names, probabilities = map(np.concatenate, zip(*tracks, strict=True))
    whole = likelihood.accumulate(y)
    assert names.tolist() == whole.names.tolist()
    assert names[-1] == "EVA70-low"
    np.testing.assert_allclose(probabilities, whole.probabilities, atol=1e-3)
    for parts, expected in zip(zip(*estimates, strict=True), likelihood.estimate(y, continuous=True), strict=True):
        np.testing.assert_allclose(np.concatenate(parts), expected, rtol=1e-3, atol=1e-3)


def test_a_bad_slot_is_named_by_its_place_in_the_capture():
    y = phy.sound("EVA5", SRS, 30, 15, 3)
    y[23, 0, 0, 0, 0] = np.nan
    with pytest.raises(ValueError, match="slot 23"):
        list(recognize(np.split(y, 3), wct.Likelihood(), None, continuous=False))


def test_doppler_scores_follow_their_formula(put):
    rng, dopplers = np.random.default_rng(0), doppler.doppler_grid_hz(SRS, 20)
    magnitude, error = 1 - 10 ** rng.uniform(-6, 0, (2, 30, 10))
    error = 1 - error + 1e-5
    magnitude[rng.random(magnitude.shape) < 0.3], magnitude[0] = np.nan, np.nan
    found = doppler.doppler_scores(put(magnitude), put(error), SRS, dopplers)
    sharpness = 1 / (1 + error[..., None])
    expected = sharpness * abs(special.j0(2e-3 * np.pi * np.outer(doppler._LAGS, dopplers)))
    terms = -np.log(1 - expected**2) - 2 * (1 - expected * sharpness * magnitude[..., None]) / (1 - expected**2)
    means = np.nansum(terms, axis=1) / np.isfinite(magnitude).sum(axis=1, keepdims=True).clip(1)
    np.testing.assert_allclose(on_host(found), means, rtol=1e-5, atol=1e-5)
