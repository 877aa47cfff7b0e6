import numpy as np
import pytest

import map_references as ref
from fastchan import maps, phy, wct

pytestmark = pytest.mark.gpu


def test_a_recognizer_trains_on_slots_made_on_the_gpu():
    stream = wct.Stream(wct.DEFAULT_TYPES, seed=0, impairments=phy.Impairments(), device="cuda")
    y, labels = stream.batch(0, split="test")
    assert y.is_cuda
    network = wct.MultiTask(compact=True, device="cuda").fit(stream, epochs=2, epoch_slots=30_000)
    assert np.mean(network.predict_proba(y).argmax(axis=1) == labels.cpu().numpy()) > 0.8


def test_two_step_trains_on_the_gpu():
    xy, values, targets, truth = ref.fringes()
    refined = maps.TwoStep(steps=300, device="cuda").fit(xy, values).predict(targets)
    assert ref.rmse(refined, truth) < 0.8 * ref.rmse(maps.KNN().fit(xy, values).predict(targets), truth)
