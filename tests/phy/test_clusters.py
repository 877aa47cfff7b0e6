"""CDL against the formulas of TR 38.901 in float64, and against theory within five standard errors."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import j0

from fastchan import _jobs as jobs
from fastchan import link, phy, wct
from fastchan._backend import backend_for, on_host
from fastchan.phy.channels.clusters import ray_powers
from fastchan.phy.synthesis.streams import philox_key

N = 3000
FIVE_SIGMA = 5 / N**0.5
BASE = phy.PanelArray(2, 1, "cross", "38.901", panels=(1, 2), panel_spacing=(1, 2.5), orientation_deg=(20, 10, 5))
USER = phy.PanelArray(1, 1, "VH", orientation_deg=(140, -30, 60))
XPR_DB = {"CDL-A": 10, "CDL-C": 7, "CDL-D": 11, "CDL-E": 8}


def cdl(profile, **options):
    return phy.Channel(profile, 70, delay_spread_ns=100, **options)


def direction(azimuth, zenith):
    return np.stack(
        np.broadcast_arrays(np.sin(zenith) * np.cos(azimuth), np.sin(zenith) * np.sin(azimuth), np.cos(zenith)), -1
    )


def elements(array):
    """Each antenna's y and z in wavelengths, and its slant."""
    (places, antennas), order = array._positions(), np.argsort(array._positions()[1], axis=None)
    return places[order // antennas.shape[1]], order % antennas.shape[1]


def responses(array, azimuth, zenith):
    """[..., antenna, field], by equations 7.1-7, 7.1-8, 7.1-11 and 7.1-15."""
    a, b, g = np.radians(array.orientation_deg)
    sin, cos, p, t = np.sin, np.cos, azimuth - a, zenith
    own_zenith = np.arccos(cos(b) * cos(g) * cos(t) + (sin(b) * cos(g) * cos(p) - sin(g) * sin(p)) * sin(t))
    own_azimuth = np.arctan2(
        cos(b) * sin(g) * cos(t) + (sin(b) * sin(g) * cos(p) + cos(g) * sin(p)) * sin(t),
        cos(b) * sin(t) * cos(p) - sin(b) * cos(t),
    )
    psi = np.arctan2(
        sin(g) * cos(p) + sin(b) * cos(g) * sin(p),
        sin(g) * cos(t) * sin(p) + cos(g) * (cos(b) * sin(t) - sin(b) * cos(t) * cos(p)),
    )
    cuts = [np.minimum(12 * (np.degrees(angle) / 65) ** 2, 30) for angle in (own_zenith - np.pi / 2, own_azimuth)]
    gain = 10 ** ((8 - np.minimum(sum(cuts), 30)) / 20) if array.pattern == "38.901" else np.ones_like(psi)
    places, slants = elements(array)
    turned = psi[..., None] + np.radians({"V": [0], "VH": [0, 90], "cross": [-45, 45]}[array.polarization])[slants]
    phases = np.exp(2j * np.pi * direction(own_azimuth, own_zenith)[..., 1:] @ places.T)
    return (gain[..., None] * phases)[..., None] * np.stack([cos(turned), sin(turned)], axis=-1)


def words(realization, clusters):
    """[cluster, ray, shuffle or phase, word]"""
    counters = np.array([[c, row, realization, 5 << 24] for c in range(clusters) for row in range(42)], np.uint32)
    out = np.empty_like(counters)
    with backend_for() as backend:
        backend.run(jobs.PhiloxWords(key=philox_key(1, 0), counters=counters, count=len(out), out=out))
    return out.reshape(clusters, 21, 2, 4)


def reference(channel, base, user, times, realization):
    """[user's antenna, base station's, time, cluster], by equations 7.5-22 and 7.5-29."""
    angles, powers = {name: values.copy() for name, values in channel.ray_angles.items()}, ray_powers(channel.taps)
    drawn = words(realization, len(powers))
    for word, name in enumerate(("zod", "aoa", "zoa")):
        ranks = (drawn[:, :20, 0, word] >> 6).argsort(kind="stable").argsort()
        angles[name][:, :20] = np.take_along_axis(angles[name], ranks, axis=1)
    cross = 10 ** (-XPR_DB[channel.profile] / 20)
    coupling = np.exp(2j * np.pi * drawn[:, :, 1] / 2**32) * [1, cross, cross, 1]
    coupling[:, 20] = coupling[:, 20, :1] * [1, 0, 0, -1]
    doppler = 70 * direction(angles["aoa"], angles["zoa"]) @ direction(*np.radians(channel.travel_deg))
    turning = np.sqrt(powers)[..., None] * np.exp(2j * np.pi * doppler[..., None] * times)
    ends = responses(user, angles["aoa"], angles["zoa"]), responses(base, angles["aod"], angles["zod"])
    return np.einsum(
        "cmui,cmij,cmsj,cmt->ustc", ends[0], coupling.reshape(-1, 21, 2, 2), ends[1], turning, optimize=True
    )


@pytest.mark.parametrize(
    ("profile", "base", "user", "num_times"),
    [
        ("CDL-C", BASE, USER, 2),
        ("CDL-D", phy.PanelArray(3, 1, orientation_deg=(0, 0, 0)), phy.PanelArray(orientation_deg=(0, 9, 0)), 19),
        ("CDL-E", phy.PanelArray(3, 11, orientation_deg=(0, 0, 45)), USER, 1),
    ],
)
def test_the_gains_are_the_standards_sum_over_rays(device, profile, base, user, num_times):
    times, options = 1e4 + np.arange(num_times) * 1e-3, {"seed": 1, "first_realization": 3, "device": device}
    down = cdl(profile, tx_array=base, rx_array=user, direction="downlink", travel_deg=(30, 80))
    found = on_host(phy.tap_gains(down, times, num_realizations=2, **options))
    np.testing.assert_allclose(found[1], reference(down, base, user, times, 4), atol=2e-5)
    up = replace(down, tx_array=user, rx_array=base, direction="uplink")
    np.testing.assert_array_equal(on_host(phy.tap_gains(up, times, **options))[0], found[0].swapaxes(0, 1))


def test_a_trajectory_is_realisation_0_on_every_back_end(device):
    srs, slots = phy.SRS(c_srs=3, b_srs=1, b_hop=0, num_ports=2, comb=4), 10**8 + np.arange(3)
    h = on_host(phy.sound("CDL-D300-70", srs, 3, None, 1, first_slot=10**8, continuous=True, device=device))
    gains = phy.tap_gains("CDL-D300-70", srs.times_s(slots).ravel(), seed=1, num_rx=2, num_tx=2)
    delays_s = np.array(phy.Channel.parse("CDL-D300").taps.delays_ns) * 1e-9
    steering = np.exp(-2j * np.pi * srs.frequencies_hz(slots)[..., None] * delays_s)
    np.testing.assert_allclose(h, np.einsum("rsntp,nstkp->nrstk", gains.reshape(2, 2, 3, 2, -1), steering), atol=1e-4)


@pytest.mark.parametrize("profile", ["CDL-A", "CDL-D"])
def test_spatial_and_polarisation_correlation(profile):
    channel = cdl(profile, tx_array=BASE, rx_array=USER, direction="downlink")
    angles, powers, cross = channel.ray_angles, ray_powers(channel.taps), 10 ** (-XPR_DB[profile] / 10)
    moments, direct = [], []
    for array, end in (USER, "a"), (BASE, "d"):
        azimuths, zeniths = angles[f"ao{end}"], angles[f"zo{end}"]
        each = responses(array, azimuths[:, :20, None], zeniths[:, None, :20])
        moments.append(np.einsum("cmnui,cmnvi->ciuv", each, each.conj()) / 400)
        direct.append(responses(array, azimuths[0, 20], zeniths[0, 20]))
    expected = np.einsum("c,ij,ciuv,cjsz->usvz", 20 * powers[:, 0], [[1, cross], [cross, 1]], *moments).reshape(16, 16)
    line = ((direct[0] * [1, -1]) @ direct[1].T).ravel()
    expected += powers[0, 20] * np.outer(line, line.conj())
    h = phy.frequency_response(channel, [0], [1e6], seed=1, num_realizations=N).reshape(N, -1)
    scale = np.sqrt(np.outer(*[expected.diagonal().real] * 2))
    np.testing.assert_allclose(h.T @ h.conj() / N / scale, expected / scale, atol=FIVE_SIGMA)


@pytest.mark.parametrize("travel_deg", [None, (120, 70)])
def test_the_doppler_spectrum_follows_the_angles_of_arrival(travel_deg):
    channel, lags = cdl("CDL-B", travel_deg=travel_deg), np.linspace(0, 0.03, 12)
    azimuths, zeniths = channel.ray_angles["aoa"][:, :20, None], channel.ray_angles["zoa"][:, None, :20]
    if travel_deg is None:
        each = j0(2 * np.pi * 70 * np.sin(zeniths)[..., None] * lags)
    else:
        cosines = direction(azimuths, zeniths) @ direction(*np.radians(travel_deg))
        each = np.exp(2j * np.pi * 70 * cosines[..., None] * lags)
    h = phy.frequency_response(channel, lags, [0], seed=1, num_realizations=N).reshape(N, -1)
    expected = channel.taps.powers[0] @ each.mean(axis=(1, 2))
    np.testing.assert_allclose((h * h[:, :1].conj()).mean(axis=0), expected, atol=FIVE_SIGMA)


@pytest.mark.parametrize(
    ("profile", "k_factor_db", "expected_db"), [("CDL-D", None, 13.3), ("CDL-E", None, 22), ("CDL-D", 3, 7.3)]
)
def test_the_first_clusters_k_factor(profile, k_factor_db, expected_db):
    power = abs(phy.tap_gains(cdl(profile, k_factor_db=k_factor_db), [0], seed=1, num_realizations=N)[..., 0]) ** 2
    direct = np.sqrt(power.mean() ** 2 - power.var())
    assert 10 * np.log10(direct / (power.mean() - direct)) == pytest.approx(expected_db, abs=4.35 * 2**0.5 * FIVE_SIGMA)


@pytest.mark.parametrize("profile", ["CDL-A", "CDL-C", "CDL-D", "CDL-E"])
def test_clusters_reach_their_spread_about_their_mean_or_the_direct_path(profile):
    spreads, means = {"aod": 15, "aoa": 25, "zod": 1, "zoa": 5}, {"aod": -170, "aoa": 20, "zoa": 100}
    plain, scaled = cdl(profile), cdl(profile, angle_spreads_deg=spreads, mean_angles_deg=means)
    powers = ray_powers(plain.taps).sum(axis=1)
    for name, spread in spreads.items():
        before, after = plain.ray_angles[name], scaled.ray_angles[name]
        assert np.degrees(np.sqrt(-2 * np.log(abs(powers @ np.exp(1j * after[:, -1]))))) == pytest.approx(spread, 1e-5)
        pivot = np.angle(powers @ np.exp(1j * before[:, -1])) if profile < "CDL-D" else before[0, -1]
        offsets, factor = before - before[:, -1:], np.ptp(after[0, :2]) / np.ptp(before[0, :2])
        expected = factor * (np.angle(np.exp(1j * (before[:, -1:] - pivot))) + offsets)
        expected += np.radians(means.get(name, np.degrees(pivot)))
        np.testing.assert_allclose(after, expected.clip(0, np.pi) if "z" in name else expected, atol=1e-9)
    assert cdl(profile, mean_angles_deg={"zod": 1}).ray_angles["zod"].min() == 0


@pytest.mark.parametrize(("name", "spread", "factor"), [("aod", 5, 0.3231), ("zod", 1, 0.4477), ("zoa", 5, 4.3268)])
def test_factors_are_those_of_table_7_7_5_1_1(name, spread, factor):
    plain, scaled = cdl("CDL-D").ray_angles[name], cdl("CDL-D", angle_spreads_deg={name: spread}).ray_angles[name]
    assert np.ptp(scaled) / np.ptp(plain) == pytest.approx(factor, abs=1e-4)


@pytest.mark.parametrize("profile", ["CDL-B", "CDL-D"])
@pytest.mark.parametrize("direction", ["uplink", "downlink"])
def test_the_mean_power_is_that_of_the_realisations(profile, direction):
    arrays = phy.PanelArray(1, 1, "cross", "38.901", orientation_deg=(20, 10, 30)), phy.PanelArray(1, 1, "H", "38.901")
    channel = cdl(profile, direction=direction, tx_array=arrays[0], rx_array=arrays[1])
    powers = (abs(phy.tap_gains(channel, [0], seed=1, num_realizations=4000)) ** 2).sum(axis=-1).mean(axis=(1, 2, 3))
    told = phy.mean_power(channel, seed=1, num_realizations=4000)
    assert told.mean() == pytest.approx(powers.mean(), abs=5 * float(powers.std()) / 4000**0.5)
    over_time = abs(phy.tap_gains(channel, np.arange(20_000) * 0.37, seed=1, num_realizations=2)) ** 2
    np.testing.assert_allclose(over_time.sum(axis=-1).mean(axis=(1, 2, 3)), told[:2], rtol=0.02)


def test_a_large_array_sees_the_spread_of_zeniths():
    channel = cdl("CDL-B", rx_array=phy.PanelArray(64, 1), angle_spreads_deg={"zod": 4}, mean_angles_deg={"zod": 90})
    h = phy.frequency_response(channel, [0], [0], seed=1, num_realizations=500).reshape(500, 64)
    # Half a wavelength turns the phase by pi times a small angle from the horizon.
    neighbours = abs(np.vdot(h[:, 1:], h[:, :-1])) / np.linalg.norm(h[:, 1:]) / np.linalg.norm(h[:, :-1])
    expected = 4 * np.hypot(1, 3 / 5.15)  # in the table the clusters spread by 5.15°, and each one's rays by 3°
    assert np.degrees(np.sqrt(-2 * np.log(neighbours)) / np.pi) == pytest.approx(expected, rel=0.05)


def test_antennas_are_numbered_down_then_across_then_by_slant_and_panel():
    places, slants = elements(phy.PanelArray(2, 2, "VH", spacing=(0.8, 0.5), panels=(2, 2)))
    np.testing.assert_allclose(places[[1, 2, 4, 8, 16]] - places[0], [[0, -0.8], [0.5, 0], [0, 0], [0, -1.6], [1, 0]])
    assert slants[:9].tolist() == [0] * 4 + [1] * 4 + [0]


def test_names_and_json_read_back():
    assert phy.Channel.parse("cdl-b300-70-dl").name == "CDL-B300-70-DL"
    channel = cdl("CDL-A", rx_array=BASE, travel_deg=30, angle_spreads_deg={"aoa": 30})
    assert phy.Channel.from_dict(json.loads(json.dumps(channel.to_dict()))) == channel
    assert "rx_array" not in phy.Channel("EPA").to_dict()  # as in the files of earlier versions


def test_a_link_runs_on_clusters():
    assert link.simulate("predictive", "CDL-B300-30", 15, 100, 1)["bits"].sum() > 0
    table = link.compare("CDL-B300-0", 15, 10, seed=1, srs=phy.SRS(4, period_slots=20))
    assert list(table["policy"]) == ["known", "random", "olla", "predictive"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: phy.Channel("CDL-A"), "needs a delay_spread_ns"),
        (lambda: cdl("CDL-A", correlation="high"), "takes no correlation"),
        (lambda: cdl("CDL-A", k_factor_db=3), "no direct path"),
        (lambda: cdl("TDL-A", rx_array=USER), "rx_array is for CDL"),
        (lambda: cdl("CDL-A", rx_array=4), "phy.PanelArray"),
        (lambda: cdl("CDL-A", travel_deg=(1, 2, 3)), r"\(azimuth, zenith\)"),
        (lambda: cdl("CDL-A", angle_spreads_deg=30), "must be a dict"),
        (lambda: cdl("CDL-A", angle_spreads_deg={"asa": 30}), "'aod', 'aoa'"),
        (lambda: cdl("CDL-E", angle_spreads_deg={"zod": -1}), "from 0 to 180"),
        (lambda: phy.PanelArray(16, 16, "cross"), "512 antennas"),
        (lambda: phy.PanelArray(polarization="X"), "'VH', 'cross'"),
        (lambda: phy.PanelArray(spacing=0.5), r"\(vertical, horizontal\)"),
        (lambda: phy.tap_gains(cdl("CDL-A", rx_array=BASE), [0], seed=1, num_rx=2), "has 8 antennas, but 2"),
        (lambda: wct.Likelihood(["CDL-A100", "EPA5"]), "each cluster has its own correlation"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
