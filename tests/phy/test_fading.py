"""Fading against theory. Tolerances are five standard errors, or the Kolmogorov bound at p = 1e-4."""

import numpy as np
import pytest
from scipy import special, stats

from fastchan import _jobs as jobs
from fastchan import phy
from fastchan._backend import backend_for, on_host

N = 4000
FIVE_SIGMA = 5 / N**0.5


def gains(*args, **options):
    return on_host(phy.tap_gains(*args, seed=1, **options))


def test_philox_known_answers(device):
    # From Random123's kat_vectors.
    cases = [
        (0, [0] * 4, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        (2**64 - 1, [0xFFFFFFFF] * 4, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            0x299F31D0_A4093822,
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ]
    with backend_for(device=device) as backend:
        for key, counter, expected in cases:
            out = backend.xp.empty((19, 4), np.uint32)
            backend.run(jobs.PhiloxWords(key=key, counters=backend.array([counter] * 19, np.uint32), count=19, out=out))
            assert out.tolist() == [expected] * 19


def test_taps_are_independent_with_the_profiles_powers(device):
    channel = phy.Channel.parse("TDL-C100-5")
    taps = gains(channel, [0.3], num_realizations=N, device=device).reshape(N, -1) / np.sqrt(channel.taps.powers[0])
    np.testing.assert_allclose(taps.T @ taps.conj() / N, np.eye(24), atol=FIVE_SIGMA)
    assert stats.kstest(abs(taps[:, 0]) ** 2, "expon").pvalue > 1e-4


def test_the_direct_path_is_rician_and_turns_at_its_doppler(device):
    first = gains("TDL-D100-100", [0, 1e-3], num_realizations=N, device=device)[:, 0, 0, :, 0]
    rayleigh, direct = phy.Channel.parse("TDL-D100").taps.powers
    assert 10 * np.log10(direct / rayleigh[0]) == pytest.approx(13.3)
    scale = np.sqrt(rayleigh[0] / 2)
    assert stats.kstest(abs(first[:, 0]), stats.rice(direct**0.5 / scale, scale=scale).cdf).pvalue > 1e-4
    expected = direct * np.exp(2j * np.pi * 0.07) + rayleigh[0] * special.j0(2 * np.pi * 0.1)
    assert np.mean(first[:, 1] * first[:, 0].conj()) == pytest.approx(expected, abs=FIVE_SIGMA * 0.3)
    assert abs(first[:, 0].mean()) < FIVE_SIGMA


def test_autocorrelation_is_bessel(device):
    lags = np.linspace(0, 0.05, 21)
    h = gains(phy.Channel(phy.Taps([0], [0]), 70), 1e5 + lags, num_realizations=N, device=device).reshape(N, -1)
    np.testing.assert_allclose((h * h[:, :1].conj()).mean(axis=0), special.j0(2 * np.pi * 70 * lags), atol=FIVE_SIGMA)


def test_one_trajectory_has_the_right_power_and_rms_doppler(device):
    step, count = 1e-4, 60_000
    h = gains(phy.Channel(phy.Taps([0], [0]), 100), step * np.arange(count), device=device).ravel()
    power = np.mean(abs(h) ** 2)
    fades = 100 * step * count
    assert power == pytest.approx(1, abs=5 / fades**0.5)
    rms_doppler = np.sqrt(np.mean(abs(np.diff(h)) ** 2) / power) / (2 * np.pi * step)
    assert rms_doppler == pytest.approx(100 / 2**0.5, rel=2 / fades**0.5)


def test_the_response_is_the_sum_over_taps(device):
    channel, times = phy.Channel.parse("TDL-E300-70-medium"), np.linspace(0, 1, 37)
    frequencies = np.random.default_rng(0).uniform(-5e7, 5e7, 1100)
    options = {"num_realizations": 2, "num_rx": 3, "num_tx": 2}
    steering = np.exp(-2j * np.pi * np.outer(channel.taps.delays_ns, frequencies) * 1e-9)
    response = on_host(phy.frequency_response(channel, times, frequencies, seed=1, device=device, **options))
    np.testing.assert_allclose(response, gains(channel, times, **options) @ steering, atol=1e-5)


def test_long_responses_join_up(device):
    times = np.arange(5000) * 1e-3
    whole = on_host(phy.frequency_response("EPA5", times, [0, 1e6], seed=1, num_realizations=3, device=device))
    part = phy.frequency_response("EPA5", times[4000:], [0, 1e6], seed=1, first_realization=2, device=device)
    np.testing.assert_array_equal(whole[2:, :, :, 4000:], on_host(part))


def noise(times, frequencies, **options):
    options = {"seed": 1, "num_rx": 3, "num_tx": 2} | options
    return on_host(phy.frequency_response("AWGN", times, frequencies, snr_db=0, **options)) - 1


def test_other_times_and_frequencies_have_other_noise(device):
    times, tones = np.arange(20) * 1e-3, np.arange(-50, 50) * 15e3
    grids = [(times, tones), (times + 1, tones), (times, tones + 1), (-1 - times, tones), ([7] * 20, [28e9] * 100)]
    series = np.concatenate([noise(*grid, num_realizations=2, device=device).reshape(12, 20, 100) for grid in grids])
    series = np.concatenate([series[:, :-1, :-1], series[:, 1:, :-1], series[:, :-1, 1:]]).reshape(180, -1)
    np.testing.assert_allclose(series @ series.conj().T / 1881, np.eye(180), atol=5 / 1881**0.5)


@pytest.mark.parametrize("spreads_ns", [None, [30, 300]])
def test_noise_joins_up_over_times_and_frequencies(device, spreads_ns):
    times, tones = np.arange(4100) * 1e-3, np.arange(-20, 20) * 15e3
    options = {"seed": 1, "snr_db": 0, "num_rx": 2, "delay_spread_ns": spreads_ns}
    whole = phy.frequency_response("TDL-A100-5", times, tones, **options)
    part = phy.frequency_response("TDL-A100-5", times[:-9:-1], tones[3::2], device=device, **options)
    np.testing.assert_allclose(on_host(part), whole[..., :-9:-1, 3::2], atol=1e-4)


@pytest.mark.parametrize("spacing_hz", [15e3, 30e3, 120e3])
def test_delay_spread_does_not_depend_on_the_sample_rate(spacing_hz):
    h = phy.frequency_response("EVA5", [0], [0, spacing_hz], seed=1, num_realizations=10 * N).reshape(-1, 2)
    h = h.astype(complex)
    correlation = abs(np.vdot(*h.T)) / np.prod(np.linalg.norm(h, axis=0))
    measured_ns = np.sqrt(1 - correlation**2) / (2 * np.pi * spacing_hz) * 1e9
    # The small-angle formula itself is 7% low at 120 kHz.
    assert measured_ns == pytest.approx(356.7, rel=5 / (10 * N) ** 0.5 + 0.07 * (spacing_hz / 120e3) ** 2)
