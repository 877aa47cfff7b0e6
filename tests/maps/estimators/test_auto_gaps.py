"""What `Auto` does for surveys along routes, whose maps lie mostly in the gaps between them."""

import numpy as np
import pytest

import map_references as ref
from fastchan import maps
from fastchan.maps.estimators.auto import blending


def streets(seed):
    """Dense parallel tracks through smooth shadowing with fast fading on it, then places between them."""
    rng = np.random.default_rng(seed)
    x, y = np.meshgrid(np.arange(0, 300, 0.1), np.arange(0, 400, 50))
    xy = np.column_stack([x.ravel(), y.ravel()]) + rng.normal(0, 0.02, (x.size, 2))
    between = rng.uniform([0, 10], [300, 40], (600, 2)) + np.outer(rng.integers(7, size=600), [0, 50])
    waves, phases = rng.normal(0, 1 / 40, (2, 30)), rng.uniform(0, 7, 30)
    given, truth = (2 * np.sin(places @ waves + phases).sum(axis=1) for places in (xy, between))
    return xy, given + 2 * np.sin(xy.sum(axis=1)) + rng.normal(0, 1, len(xy)), between, truth


def test_pooled_samples_chosen_on_blocks_see_the_tracks_on_both_sides():
    """The ratio is 0.64. Without the pooled candidates it is 0.90, and without held-out blocks 0.98."""
    errors = [
        [ref.rmse(model.fit(xy, given).predict(between), truth) for model in (maps.Auto(), maps.MMSE(64))]
        for xy, given, between, truth in map(streets, range(3))
    ]
    auto, nearest = np.mean(errors, axis=0)
    assert auto < 0.77 * nearest


def test_weights_and_intervals_follow_the_gap():
    rng = np.random.default_rng(0)
    gaps = np.geomspace(1, 100, 4000)
    errors = rng.normal(size=(2, 4000)) * np.where(gaps < 10, [[1], [4]], [[4], [1]])
    weights = blending.fit_weights(errors, gaps)
    assert weights.column(1, np.array([2.0, 80.0])) == pytest.approx([0, 1], abs=0.13)
    scale = blending.fit_scale(errors[0], np.ones(4000), gaps)
    assert scale.column(0, np.array([2.0, 80.0])) == pytest.approx([1, 4], rel=0.1)
