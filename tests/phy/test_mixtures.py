"""Samples with channels or angles of their own get what each would get alone."""

from dataclasses import replace

import numpy as np
import pytest

from fastchan import phy
from fastchan._backend import Backend, on_host

TIMES, TONES = np.arange(3) * 1e-3, np.arange(7) * 1e5
SRS = phy.SRS(c_srs=3, b_srs=1, b_hop=0, num_ports=2, comb=4)
CDL = phy.Channel("CDL-D", 70, delay_spread_ns=100, rx_array=phy.PanelArray(1, 2, "cross", "38.901"))


def varied(count):
    rng, channels = np.random.default_rng(0), ["AWGN", "UMi", "TDL-D30-5-high", "EVA5-high"]
    for _ in range(count):
        options = {"doppler_hz": rng.uniform(0, 300), "delay_spread_ns": rng.uniform(30, 1000)}
        turned = replace(CDL.rx_array, orientation_deg=rng.uniform(-90, 90, 3))
        angles = {"mean_angles_deg": {"zod": rng.uniform(0, 9)}, "angle_spreads_deg": {"aoa": rng.uniform(5, 20)}}
        taps = phy.Taps(*rng.uniform(0, 20, (2, rng.integers(1, 40))))
        channels += [
            phy.Channel(str(rng.choice(["TDL-A", "TDL-C"])), **options),
            phy.Channel("TDL-E", k_factor_db=rng.uniform(0, 9), **options),
            phy.Channel(taps, options["doppler_hz"], "high"),
            replace(CDL, rx_array=turned, k_factor_db=rng.uniform(0, 9), **options),
            replace(CDL, travel_deg=rng.uniform(0, 180, 2), **angles),
        ]
    return channels


def test_a_long_list_gives_what_each_channel_does(device):
    channels, options = varied(4), {"seed": 1, "num_rx": 4, "num_tx": 2, "device": device}
    h = on_host(phy.frequency_response(channels, TIMES, TONES, **options))
    gains, delays_s = map(on_host, phy.tap_gains(channels, TIMES, return_delays=True, **options))
    y = on_host(phy.sound(channels, SRS, len(channels), 10, 1, num_rx=4, device=device))
    for row, channel in enumerate(channels):
        own = on_host(phy.frequency_response(channel, TIMES, TONES, first_realization=row, **options))[0]
        np.testing.assert_allclose(h[row], own, atol=1e-5)
        np.testing.assert_allclose(gains[row] @ np.exp(-2j * np.pi * np.outer(delays_s[row], TONES)), own, atol=1e-5)
        own = phy.sound(channel, SRS, 1, 10, 1, num_rx=4, first_slot=row, device=device)
        np.testing.assert_allclose(y[row], on_host(own)[0], atol=1e-4)


def test_launches_do_not_grow_with_the_list(monkeypatch):
    launches, run = [], Backend.run
    monkeypatch.setattr(Backend, "run", lambda backend, job: (launches.append(job), run(backend, job)))
    phy.frequency_response(varied(40), TIMES, TONES, seed=1)
    assert len(launches) < 60


@pytest.mark.parametrize("profile", ["CDL-A", "CDL-D"])
def test_mean_angles_for_each_sample(device, profile):
    channel = replace(CDL, profile=profile, mean_angles_deg={"aoa": 5, "aod": 9}, angle_spreads_deg={"aod": 10})
    means = {"aod": [-50, 0, 170], "zod": [2, 90, 179], "zoa": 80}
    h = on_host(phy.frequency_response(channel, TIMES, TONES, seed=1, mean_angles_deg=means, device=device))
    y = on_host(phy.sound(channel, SRS, 3, None, 1, mean_angles_deg=means, device=device))
    for row in range(3):
        own = replace(channel, mean_angles_deg={"aoa": 5} | {k: np.resize(v, 3)[row] for k, v in means.items()})
        np.testing.assert_allclose(
            h[row], phy.frequency_response(own, TIMES, TONES, seed=1, first_realization=row)[0], atol=1e-4
        )
        np.testing.assert_allclose(y[row], phy.sound(own, SRS, 1, None, 1, first_slot=row)[0], atol=1e-4)


@pytest.mark.parametrize("count", [1, 2, 3, 16, 31, 33, 97, 2051])
def test_an_even_grid_gives_what_its_tones_give_in_any_order(device, count):
    tones, order = 3e6 + np.arange(count) * 15e3, np.append(np.random.default_rng(0).permutation(count), count)
    options = {"seed": 1, "num_rx": 3, "snr_db": 10, "device": device}
    for channel, own in ("EVA70", {}), ("CDL-D", {"delay_spread_ns": 300}):
        even = on_host(phy.frequency_response(channel, TIMES, tones, **options, **own))
        uneven = on_host(phy.frequency_response(channel, TIMES, np.append(tones, -1)[order], **options, **own))
        np.testing.assert_allclose(even[..., order[:-1]], uneven[..., :-1], atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: replace(CDL, mean_angles_deg={"aoa": np.arange(3)}), "give arrays to frequency_response"),
        (lambda: phy.tap_gains("EVA5", [0], seed=1, mean_angles_deg={"aoa": 1}), "for CDL"),
        (lambda: phy.tap_gains(CDL, [0], seed=1, mean_angles_deg={"zoa": [1, 200]}), "from 0 to 180"),
        (lambda: phy.tap_gains(CDL, [0], seed=1, mean_angles_deg={"aoa": [1, 2], "aod": [1, 2, 3]}), "one number or 2"),
        (lambda: phy.sound(CDL, SRS, 2, 0, 1, mean_angles_deg={"aoa": [1, 2]}, continuous=True), "not one a slot"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
