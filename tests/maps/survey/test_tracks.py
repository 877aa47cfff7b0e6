"""The kernels that follow receivers, against routes whose answer is known."""

import numpy as np
import pytest

from fastchan import _jobs as jobs
from fastchan._backend import backend_for


@pytest.mark.parametrize("receivers", [1, 2, 7])
def test_fixes_go_to_their_own_receivers_track(device, receivers):
    rng = np.random.default_rng(receivers)
    owners, seconds = np.tile(np.arange(receivers), 200), np.arange(200 * receivers) / receivers
    xy = np.column_stack([12 * seconds, 900 * owners]) + rng.normal(0, 3, (len(owners), 2))
    groups = (seconds >= 150).astype(np.int64)
    with backend_for(device=device) as backend:
        given = {
            name: backend.xp.asarray(own) for name, own in {"xy": xy, "seconds": seconds, "groups": groups}.items()
        }
        backend.run(jobs.LinkFixes(**given, count=len(xy), tracks=(tracks := backend.xp.empty(len(xy), np.int64))))
        np.testing.assert_array_equal(backend.to_host(tracks), owners + 150 * receivers * groups)


def measured(device, xy, tracks):
    with backend_for(device=device) as backend:
        xp, count = backend.xp, len(xy)
        given = {"xy": xp.asarray(xy), "chord_m": xp.asarray(np.full(count, 25.0)), "tracks": xp.asarray(tracks)}
        out = xp.empty((2, count))
        backend.run(jobs.Odometer(**given, count=count, metres=out[0], turns=out[1]))
        return backend.to_host(out)


@pytest.mark.parametrize("step_m", [0.1, 1, 30])
def test_jitter_parking_and_the_way_between_tracks_add_no_distance(device, step_m):
    angle = np.r_[np.arange(0, 3000, step_m), np.full(5000, 3000)] / 500
    xy = 500 * np.column_stack([np.cos(angle), np.sin(angle)]) + np.random.default_rng(0).normal(
        0, 0.3, (len(angle), 2)
    )
    metres, turns = measured(device, np.vstack([xy, xy + 9000]), np.arange(2).repeat(len(xy)))
    assert metres.sum() == pytest.approx(6000, rel=0.02)
    assert set(turns) == {0, 1}


def test_three_in_four_chords_of_random_places_turn_back(device):
    turns = measured(device, np.random.default_rng(0).normal(0, 1000, (4000, 2)), np.zeros(4000, np.int64))[1]
    assert np.mean(turns < 0) == pytest.approx(0.75, abs=0.03)
