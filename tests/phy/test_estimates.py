import itertools

import numpy as np
import pytest
from scipy import ndimage

from fastchan import phy
from fastchan._backend import on_host
from fastchan.phy.estimation.delay_spectrum import delay_spectrum
from fastchan.phy.estimation.delay_spread import moments_of
from fastchan.phy.estimation.front_end import FrontEnd, Occasions

SRS, JUMPS = phy.SRS(), phy.Impairments(per_occasion=True)


def last(y, srs):
    found = phy.estimate(y, srs, continuous=True)
    return found._make(column[-1] for column in found)


def power_db(values):
    return 10 * np.log10(np.mean(abs(values) ** 2))


@pytest.mark.parametrize("size", [17, 96, 257])
def test_the_floor_is_the_mean_of_the_bins_without_paths(put, size):
    spectra = np.random.default_rng(0).uniform(0.8, 1.2, (3, size))
    spectra[0, [0, 4]], spectra[1, ::2], spectra[2, 1:] = 100, 100, 1e-9
    spectrum, is_path = delay_spectrum(phy.Tones(range(size), 1e5)), np.isin(np.arange(size), [0, 1, 3, 4, 5, size - 1])
    level, mean, variance, _ = map(on_host, moments_of(put(spectra), put(np.full(3, 8)), spectrum))
    assert level == pytest.approx([spectra[0, ~is_path].mean(), np.nan, np.nan], nan_ok=True)
    delays, powers = np.fft.fftfreq(size)[is_path], spectra[0, is_path] - level[0]
    assert mean[0] == pytest.approx(np.average(delays, weights=powers))
    assert variance[0] + spectrum.blur == pytest.approx(np.average((delays - mean[0]) ** 2, weights=powers), rel=1e-5)


@pytest.mark.parametrize("symbols", [1, 2, 4])
def test_a_slots_noise(put, symbols):
    y = phy.sound("EVA5", srs := phy.SRS(num_symbols=symbols), 200, 20, 1, impairments=phy.Impairments(gain_db=0))
    noise = Occasions(*map(on_host, FrontEnd(srs, False)(put(y))))
    np.testing.assert_allclose(noise.power, np.mean(abs(y) ** 2, axis=(1, 2, 3, 4)), rtol=1e-5)
    assert noise.noise.mean() == pytest.approx(0.01, rel=0.06)
    assert noise.between_symbols.mean() == pytest.approx(0.01 if symbols > 1 else np.inf, rel=0.03)


@pytest.mark.parametrize("symbols", [1, 2])
@pytest.mark.parametrize("spacing_hz", [15e3, 30e3, 60e3, 120e3])
@pytest.mark.parametrize("comb", [2, 4, 8])
def test_every_layout_reads_the_snr_or_says_that_it_cannot(comb, spacing_hz, symbols):
    for num_rb, name, snr_db in itertools.product((8, 24, 104), ("EPA30", "EVA30"), (0, 20, 40)):
        srs = phy.SRS(num_rb, comb, symbols, spacing_hz=spacing_hz)
        h, y = (phy.sound(name, srs, 60, snr, 1, continuous=True) for snr in (None, snr_db))
        found = phy.estimate(y, srs, continuous=True).snr_db[-1]
        must_show = symbols > 1 or (num_rb > 8 and comb * spacing_hz <= 120e3)
        assert found == pytest.approx(snr_db + power_db(h), abs=1.5) or (np.isnan(found) and not must_show)


@pytest.mark.parametrize(
    ("name", "srs", "expected_ns"),
    [
        ("TDL-C1000-70", SRS, 1000),
        ("TDL-C300-70", phy.SRS(52, 4, 1, spacing_hz=30e3), 300),
        ("TDLA30-70", phy.SRS(104, 8, 1, spacing_hz=60e3), 30),
        ("ETU70", phy.SRS(52, 8, spacing_hz=30e3), np.nan),  # its 5 µs wrap round
        ("EPA70", phy.SRS(4, 8), np.nan),
        ("TDLA30-70", phy.SRS(4, 4), np.nan),
    ],
)
@pytest.mark.parametrize("snr_db", [5, 40])
def test_the_delay_spread(name, srs, expected_ns, snr_db):
    found = last(phy.sound(name, srs, 1000, snr_db, 1, continuous=True), srs)
    assert found.delay_spread_ns == pytest.approx(expected_ns, rel=0.1, nan_ok=True)


@pytest.mark.parametrize("doppler_hz", [5, 70, 300])
def test_a_receiver_that_jumps(doppler_hz):
    y = phy.sound(f"EVA{doppler_hz}-high", SRS, 2000, 12, 1, continuous=True, impairments=JUMPS)
    found = last(y, SRS)
    assert found.doppler_hz == pytest.approx(doppler_hz, rel=0.2)
    assert (found.snr_db, found.antenna_correlation) == pytest.approx((12, 0.9), rel=0.1)
    assert found.delay_spread_ns == pytest.approx(357, rel=0.15)


def test_a_still_channel_whose_transmit_power_and_receiver_jump():
    srs, rng = phy.SRS(104, 4, 1, spacing_hz=30e3, period_slots=80), np.random.default_rng(0)
    h = phy.sound("TDL-A20-0", srs, 80, None, 1, num_rx=1, continuous=True, impairments=JUMPS)
    y = h + 5e-3 * rng.normal(size=(*h.shape, 2)) @ [1, 1j]
    y[-1] = 0
    found = last(y, srs)
    assert found.snr_db == pytest.approx(power_db(h) + 43, abs=1)
    assert (5 < found.delay_spread_ns < 35, found.doppler_hz < 0.2) == (True, True)


def test_a_flat_channel_with_phase_jumps_does_not_show_its_doppler():
    assert np.isnan(last(phy.sound("AWGN", SRS, 300, 20, 1, continuous=True, impairments=JUMPS), SRS).doppler_hz)


@pytest.mark.parametrize("symbols", [1, 2])
@pytest.mark.parametrize(
    "smoothed",
    [
        lambda y: ndimage.uniform_filter1d(y, 3),
        lambda y: np.fft.fft(np.fft.ifft(y) * (abs(np.fft.fftfreq(288)) < 0.12)),
    ],
)
def test_estimates_that_were_already_smoothed(smoothed, symbols):
    srs = phy.SRS(48, 2, symbols)
    h, y = (phy.sound("EVA20", srs, 600, snr, 1, continuous=True) for snr in (None, 15))
    found = last(smoothed(y), srs)
    assert (found.snr_db, found.flags) == (pytest.approx(15 + power_db(h), abs=0.5), phy.Flag.SMOOTHED)
    assert (found.delay_spread_ns, found.doppler_hz) == pytest.approx((357, 20), rel=0.15)


def test_bad_input():
    y = phy.sound("EPA5", SRS, 5, 10, 1)
    assert phy.estimate(y[:0], SRS, True).snr_db.shape == (0,)
    assert np.isnan(phy.estimate(0 * y, SRS, True)[:5]).all()
    y[3, 0, 0, 0, 0] = np.inf
    for call, message in [
        (lambda: phy.estimate(y, SRS), "slot 3"),
        (lambda: phy.estimate(y[..., :48], SRS), r"needs \[slots, rx, 1, 2, 96\]"),
        (lambda: phy.estimate(y, 16), "phy.SRS or phy.Tones"),
        (lambda: phy.Tones([1, 2, 4, 3], 1e5), "must rise"),
        (lambda: phy.Tones(range(8), 312.5), "spacing_hz"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("impairments", [None, JUMPS])
@pytest.mark.parametrize("pattern", [[0, 1, 1, 1], [1, 0], [1, 1, 1, 0, 0], np.random.default_rng(0).random(900) < 0.5])
def test_missing_slots_leave_the_doppler_alone(pattern, impairments):
    y = phy.sound("EVA30-low", SRS, 900, 20, 7, continuous=True, impairments=impairments)
    whole = last(y, SRS)
    y[np.resize(pattern, len(y)) == 0] = 0
    assert last(y, SRS)[:2] == pytest.approx(whole[:2], rel=0.1)
    assert last(y, SRS).doppler_hz == pytest.approx(whole.doppler_hz, rel=0.15)


@pytest.mark.parametrize(
    "delays_ns", [520.0 * (np.arange(600) >= 300), np.arange(600.0), np.arange(600) / 4, 90.0 * (np.arange(600) >= 300)]
)
def test_a_step_or_drift_of_timing_is_not_delay_spread(delays_ns):
    y = phy.sound("EPA30-low", SRS, 600, 20, 7, continuous=True)
    moved = y * np.exp(-2e-9j * np.pi * delays_ns.reshape(-1, 1, 1, 1, 1) * SRS.offsets_hz)
    assert last(moved, SRS).delay_spread_ns == pytest.approx(last(y, SRS).delay_spread_ns, rel=0.15)


def test_one_clean_slot_does_not_outweigh_the_rest():
    y = phy.sound("EVA30-low", SRS, 600, 20, 7, continuous=True)
    whole, y[100] = last(y, SRS), 1
    assert last(y, SRS)[:2] == pytest.approx(whole[:2], rel=0.05)


def test_symbols_that_are_copies_of_their_mean_keep_their_noise(put):
    y = phy.sound("EVA5", SRS, 200, 20, 1).mean(axis=3, keepdims=True).repeat(2, axis=3)
    assert float(FrontEnd(SRS, False)(put(y)).symbol_noise.mean()) == pytest.approx(0.01, rel=0.06)


def test_a_weak_signal_reads_its_snr():
    assert last(phy.sound("AWGN", SRS, 1000, -15, 1, continuous=True), SRS).snr_db == pytest.approx(-15, abs=1.5)
