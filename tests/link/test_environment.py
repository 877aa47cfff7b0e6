import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from fastchan import link

HARQ = link.Link(max_transmissions=4)


def play(env, actions):
    steps = [env.step(action) for action in actions]
    return np.array([step[0] for step in steps]), np.array([step[4]["bits"] for step in steps]), steps


@pytest.mark.filterwarnings("error")
def test_gymnasiums_checker_passes():
    name = "fastchan.link.environment:fastchan/LinkAdaptation-v0"
    check_env(gymnasium.make(name, channels=["EPA5", "CDL-B300-70"], num_slots=20).unwrapped)


@pytest.mark.parametrize("policy", ["olla", "predictive"])
def test_a_baseline_plays_as_in_the_simulator(policy):
    env = link.Environment("EVA70", 8, 400)
    env.reset(seed=3)
    observations, bits, steps = play(env, env.baseline(policy))
    expected = link.simulate(policy, "EVA70", 8, 400, 3, link=HARQ)
    np.testing.assert_array_equal(bits, expected["bits"])
    np.testing.assert_allclose([step[1] for step in steps], bits / HARQ.schemes.bits.max())
    assert [step[3] for step in steps] == [False] * 399 + [True]
    assert all(observation in env.observation_space for observation in observations)
    # Row i is what slot i + 1 knows.
    assert (expected["mcs"] == -1).any()
    np.testing.assert_array_equal(observations[:-1, 6], expected["mcs"][1:] == -1)
    np.testing.assert_array_equal(observations[3:, 5], expected["mcs"][:-3])
    np.testing.assert_array_equal(observations[3:, 4], np.where(expected["mcs"] < 0, 0, 2 * expected["ack"] - 1)[:-3])


def test_observations_are_what_a_simulated_policy_is_told():
    told = []

    def listener(_):
        return lambda feedback: told.append((feedback.report_db, len(feedback.srs))) or 0

    link.simulate(listener, "EVA70", 30, 12, 3, link=HARQ, report="per-subcarrier")
    env = link.Environment("EVA70", 30, 12)
    observation, ages = env.reset(seed=3)[0], []
    for report_db, count in told:
        assert (observation[2], len(env.srs)) == (pytest.approx(np.nan_to_num(report_db, nan=-40)), count)
        ages.append(observation[3])
        observation = env.step(0)[0]
    assert ages == [0] * 4 + [0, 1] * 4


def test_episodes_differ_and_a_seed_brings_them_back():
    env = link.Environment(["EPA5", "ETU300"], (0, 20), 10)

    def episodes(seed):
        return [(env.reset(seed=s)[1], play(env, [5] * 10)[0].tolist()) for s in (seed, None, None)]

    first = episodes(1)
    assert first[0] != first[1] != first[2]
    assert episodes(2) != first == episodes(1)


def test_bad_input():
    with pytest.raises(ValueError, match="num_slots"):
        link.Environment(num_slots=10**9)
    env = link.Environment(num_slots=2)
    with pytest.raises(RuntimeError, match="call reset"):
        env.step(0)
    env.reset()
    with pytest.raises(ValueError, match="from 0 to 28"):
        env.step(29)
    with pytest.raises(ValueError, match="'olla', 'olla-sinr', 'wiener', 'predictive'"):
        env.baseline("known")
    play(env, [0, 0])
    with pytest.raises(RuntimeError, match="call reset"):
        env.step(0)
