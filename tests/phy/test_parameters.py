"""A channel, Doppler, delay spread and SNR for each sample, and arrays of many antennas."""

from dataclasses import replace

import numpy as np
import pytest

from fastchan import phy
from fastchan._backend import on_host
from fastchan.phy.channels.correlation import linear_array, square_root

DOPPLERS_HZ, SPREADS_NS, SNRS_DB = [0, 70, 3000], [1000, 30, 300], [0, 30, 10]
HOPPING = phy.SRS(c_srs=3, b_srs=1, b_hop=0, num_ports=2, num_symbols=4, comb=4)
TIMES_S = [0, 1e-3, 50]


def each(name):
    channel = phy.Channel.parse(name)
    return [replace(channel, doppler_hz=d, delay_spread_ns=s) for d, s in zip(DOPPLERS_HZ, SPREADS_NS, strict=True)]


@pytest.mark.parametrize(
    ("name", "srs", "num_rx"),
    [
        ("TDL-D100-5-high", HOPPING, 3),
        ("TDL-A100-5-medium", HOPPING, 5),
        ("TDL-C100", phy.SRS(12, 2, 1), 2),
        ("CDL-E100", HOPPING, 2),
    ],
)
def test_a_slot_is_that_of_a_channel_with_its_parameters(device, put, name, srs, num_rx):
    options = {"num_rx": num_rx, "impairments": phy.Impairments(gain_db=0), "first_slot": 9}
    own = {"doppler_hz": put(np.array(DOPPLERS_HZ)), "delay_spread_ns": SPREADS_NS}
    found = on_host(phy.sound(name, srs, 3, SNRS_DB, 1, **own, **options))
    np.testing.assert_allclose(found, phy.sound(each(name), srs, 3, SNRS_DB, 1, **options), atol=1e-4)
    own = {"doppler_hz": DOPPLERS_HZ[1], "delay_spread_ns": SPREADS_NS[1], "first_slot": 10, "device": device}
    np.testing.assert_array_equal(on_host(phy.sound(name, srs, 1, SNRS_DB[1], 1, **options | own)), found[1:2])


@pytest.mark.parametrize("num_tones", [1, 15, 17, 33, 50])
def test_the_response_is_the_sum_over_each_realisations_own_taps(device, num_tones):
    tones, options = np.linspace(-5e7, 4e7, num_tones), {"seed": 1, "num_rx": 3, "num_tx": 2, "device": device}
    options |= {"doppler_hz": DOPPLERS_HZ, "delay_spread_ns": SPREADS_NS, "which": [1, 0, 1]}
    times = np.arange(17 if num_tones == 1 else 2) * 1e-3
    gains, delays = map(on_host, phy.tap_gains(["CDL-D", "TDL-E"], times, return_delays=True, **options))
    expected = np.einsum("nrstp,npf->nrstf", gains, np.exp(-2j * np.pi * delays[..., None] * tones))
    found = on_host(phy.frequency_response(["CDL-D", "TDL-E"], times, tones, **options))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_listed_channels_and_arrays_give_the_same_realisations(device):
    options = {"seed": 1, "return_delays": True, "device": device}
    found = phy.tap_gains("TDL-D", TIMES_S, doppler_hz=DOPPLERS_HZ, delay_spread_ns=SPREADS_NS, **options)
    for part, expected in zip(found, phy.tap_gains(each("TDL-D100"), TIMES_S, **options), strict=True):
        np.testing.assert_allclose(on_host(part), on_host(expected), rtol=1e-5)
    mixed = on_host(phy.tap_gains(["ETU70", "EPA5"], TIMES_S, seed=1, device=device))
    alone = on_host(phy.tap_gains("EPA5", TIMES_S, seed=1, first_realization=1, device=device))
    np.testing.assert_array_equal(mixed[1:], np.pad(alone, [(0, 0)] * 4 + [(0, 2)]))


def test_each_realisation_has_its_snr_and_no_noise_repeats():
    noise = phy.frequency_response("AWGN", np.arange(4100), [0, 1], seed=1, snr_db=SNRS_DB, num_rx=2) - 1
    noise /= 10 ** (np.reshape(SNRS_DB, (3, 1, 1, 1, 1)) / -20)
    np.testing.assert_allclose(np.mean(abs(noise) ** 2, axis=(1, 2, 3, 4)), 1, atol=5 / noise[0].size ** 0.5)
    assert len(np.unique(noise[0])) == noise[0].size


def test_every_antenna_has_noise_and_fading_of_its_own(device):
    noise = on_host(
        phy.frequency_response("AWGN", range(5), [0], seed=1, snr_db=0, num_rx=18, num_tx=17, device=device)
    )
    fading = on_host(
        phy.sound(phy.Channel(phy.Taps([0], [0])), phy.SRS(4, 8, 1, 2), 1, None, 1, num_rx=256, device=device)
    )
    for values in noise, fading[..., 0]:
        assert len(np.unique(values)) == values.size


def test_the_last_of_256_by_256_links_are_distinct():
    flat = phy.Channel(phy.Taps([0], [0]))
    for h in (
        phy.tap_gains(flat, [0], seed=1, num_rx=256, num_tx=256),
        phy.frequency_response("AWGN", [0], [0], seed=1, snr_db=0, num_rx=256, num_tx=256),
    ):
        assert len(np.unique(h)) == 256**2


@pytest.mark.parametrize(("num_tx", "num_rx"), [(1, 9), (3, 5), (37, 2), (1, 256)])
def test_kronecker_factors_mix_the_uncorrelated_taps(device, num_tx, num_rx):
    taps, options = phy.Taps([0, 9], [0, -3]), {"seed": 1, "num_rx": num_rx, "num_tx": num_tx}
    steered = linear_array(0.9, num_rx) * np.exp(1j * np.subtract.outer(*[np.arange(num_rx)] * 2))
    channel = phy.Channel(taps, 70, "medium", rx_correlation=steered)
    white = phy.tap_gains(phy.Channel(taps, 70), TIMES_S[:2], **options)
    roots = square_root(steered), square_root(linear_array(0.3, num_tx))
    expected = np.einsum("ur,sx,nrxtp->nustp", *roots, white, optimize=True)
    np.testing.assert_allclose(
        on_host(phy.tap_gains(channel, TIMES_S[:2], device=device, **options)), expected, atol=1e-5
    )


def test_sounding_correlates_a_large_array():
    count = 2000
    h = phy.sound("EPA5-medium", phy.SRS(4, 8, 1, 2), count, None, 1, num_rx=32)[..., 0, 0].reshape(count, -1)
    expected = np.kron(linear_array(0.9, 32), linear_array(0.3, 2))
    np.testing.assert_allclose(h.T @ h.conj() / count, expected, atol=5 / count**0.5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"doppler_hz": [1, 2], "snr_db": [1, 2, 3]}, "one a realisation"),
        ({"doppler_hz": [1, np.nan]}, "doppler_hz must be from 0"),
        ({"doppler_hz": [[1, 2]]}, "not of shape"),
        ({"delay_spread_ns": [1e-7, 2e-7]}, "delay_spread_ns must be from 0.1"),
        ({"channel": "EPA5", "delay_spread_ns": 100}, "fixed delays"),
        ({"channel": "AWGN", "doppler_hz": 5}, "no Doppler"),
        ({"channel": ["EPA5", "EVA5"], "num_realizations": 3}, "2 channels for 3 realisations"),
        ({"num_tx": 257}, "num_tx"),
        ({"num_realizations": 10**6, "num_rx": 256, "num_tx": 256}, "limit is 8 GiB"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        phy.frequency_response(**{"channel": "TDL-C100", "times_s": [0], "frequencies_hz": [0], "seed": 1} | changes)


def test_a_trajectory_has_one_doppler():
    with pytest.raises(ValueError, match="one doppler_hz"):
        phy.sound("EPA5", phy.SRS(), 2, 0, 1, continuous=True, doppler_hz=[1, 2])
