import numpy as np
import pytest

from fastchan import phy
from fastchan._backend import on_host

CHANNEL = phy.Channel.parse("ETU100-medium")
GAINS = phy.tap_gains(CHANNEL, np.arange(200) * 1e-3, seed=1, num_rx=2, num_tx=4)[0].transpose(2, 0, 1, 3)
DELAYS_S = np.array(CHANNEL.taps.delays_ns) * 1e-9
RECORDED = phy.Recorded(GAINS, DELAYS_S, 1e-3)


def test_a_recording_sounds_like_the_channel_that_made_it(device):
    srs = phy.SRS(c_srs=12, b_srs=2, b_hop=0, num_ports=4, cyclic_shift=7, comb=4, period_slots=5)
    options = {"first_slot": 3, "impairments": phy.Impairments(gain_db=0, per_occasion=True), "device": device}
    expected = phy.sound(CHANNEL, srs, 30, None, 1, continuous=True, **options)
    np.testing.assert_allclose(on_host(phy.sound(RECORDED, srs, 30, None, 1, **options)), on_host(expected), atol=1e-3)


def test_the_response_is_the_sum_of_the_paths(device):
    frequencies = np.linspace(-5e6, 5e6, 17)
    found = phy.frequency_response(RECORDED, np.arange(200) * 1e-3, frequencies, seed=0, num_tx=3, device=device)
    expected = GAINS[:, :1, :3] @ np.exp(-2j * np.pi * np.outer(DELAYS_S, frequencies))
    np.testing.assert_allclose(on_host(found)[0], expected.transpose(1, 2, 0, 3), atol=1e-5)


def test_the_snr_is_relative_to_the_mean_power_and_empty_paths_may_have_any_delay():
    weak = phy.Recorded(np.tile([1e-6, 0], (101, 2, 1, 1)), [3e-6, -1], 1e-3)
    noise = np.subtract(*(phy.sound(weak, phy.SRS(), 100, snr_db, 1) for snr_db in (10, None)))
    assert np.mean(abs(noise) ** 2) / 1e-13 == pytest.approx(1, abs=5 / noise.size**0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: phy.sound(RECORDED, phy.SRS(), 200, 10, 1), "ends at 0.199 s, but 0.1999"),
        (lambda: phy.frequency_response(RECORDED, [-0.1], [0], seed=1), "starts at 0 s"),
        (lambda: phy.sound(RECORDED, phy.SRS(), 5, 10, 1, num_rx=4), "has 2 receive"),
        (lambda: phy.tap_gains(RECORDED, [0], seed=1, num_realizations=2), "one realisation"),
        (lambda: phy.Recorded(GAINS[0], DELAYS_S, 1e-3), r"\[time, rx, tx, path\]"),
        (lambda: phy.Recorded(GAINS, DELAYS_S[1:], 1e-3), "one a path"),
        (lambda: phy.Recorded(GAINS, DELAYS_S * 1e9, 1e-3), "give seconds"),
        (lambda: phy.Recorded(GAINS * np.nan, DELAYS_S, 1e-3), "finite"),
        (lambda: phy.Recorded(GAINS, DELAYS_S, 0), "step_s"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
