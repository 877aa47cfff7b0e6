"""SRS as a base station receives it. Each answer is held to that for the same fading, received clean."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy import ndimage

from fastchan import link, phy, wct
from fastchan._backend import on_host
from fastchan.phy import Flag
from fastchan.phy.estimation.front_end import FrontEnd

SRS, N78 = phy.SRS(), phy.SRS(104, 4, 1, spacing_hz=30e3, period_slots=2)
INTEL_5300 = np.r_[-28:-1:2, -1:28:2, 28]


def heard(channel="EVA20", srs=SRS, snr_db=10, slots=400, num_rx=2, **crowding):
    impairments = phy.Impairments(**{"gain_db": 0, "timing_ns": 260 * 15e3 / srs.spacing_hz} | crowding)
    return phy.sound(channel, srs, slots, snr_db, 3, num_rx=num_rx, continuous=True, impairments=impairments)


def noise(shape, level_db):
    return np.random.default_rng(0).normal(0, 10 ** (level_db / 20) / 2**0.5, (*shape, 2)) @ [1, 1j]


def last(y, srs=SRS):
    found = phy.estimate(y, srs, continuous=True)
    return found._make(on_host(column)[-1] for column in found)


def assert_alike(found, clean, snr_db=0.5):
    assert found.snr_db == pytest.approx(clean.snr_db, abs=snr_db)
    assert found.delay_spread_ns == pytest.approx(clean.delay_spread_ns, rel=0.1)
    assert found.doppler_hz == pytest.approx(clean.doppler_hz, rel=0.15)


def power_db(values):
    return 10 * np.log10(np.mean(abs(values) ** 2))


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("channel", "srs"), [("AWGN", SRS), ("EPA20", SRS), ("EVA300", SRS), ("TDLC300-20", N78)])
def test_clean_slots_pass_untouched(channel, srs, continuous):
    y = heard(channel, srs, 20)
    found = FrontEnd(srs, continuous)(y)
    assert np.mean(found.flags != 0) < 0.02
    np.testing.assert_allclose(found.y[found.flags == 0], y[found.flags == 0], atol=1e-3)


@pytest.mark.parametrize("srs", [SRS, phy.SRS(20, 4, 1), phy.SRS(52)])
def test_what_is_left_is_our_channel_and_white_noise(put, srs):
    h, y = heard(srs=srs, snr_db=None, slots=12), heard(srs=srs, snr_db=20, slots=12, other_users=1, spurs=2)
    found = FrontEnd(srs, True)(put(y))
    error = on_host(found.y) - h
    assert (on_host(found.flags) & (Flag.OTHER_USERS | Flag.SPUR) == Flag.OTHER_USERS | Flag.SPUR).all()
    assert power_db(error) == pytest.approx(-20, abs=1)
    thirds = np.array_split(np.fft.ifft(error, norm="ortho"), 3, axis=-1)
    assert [power_db(third) for third in thirds] == pytest.approx([-20] * 3, abs=1.5)


def test_rounding_does_not_change_the_noise_that_fills_in():
    y = heard(snr_db=20, slots=12, other_users=1)
    one, other = (FrontEnd(SRS, True)(own).y for own in (y, y * np.float32(1 + 2**-22)))
    assert power_db(one - other) < -50


@pytest.mark.parametrize(
    ("channel", "srs", "users", "level_db"),
    [
        ("EVA20", SRS, 1, 0),
        ("EVA20", SRS, 3, 10),
        ("TDLB100-20", SRS, 7, 0),
        ("EVA20", N78, 1, -15),
        ("EPA20", N78, 3, 0),
        ("EPA20", N78, 7, 0),
    ],
)
def test_other_users_are_removed(channel, srs, users, level_db):
    found = last(heard(channel, srs, 20, other_users=users, other_users_db=level_db), srs)
    assert found.flags & Flag.OTHER_USERS
    assert_alike(found, last(heard(channel, srs, 20), srs), snr_db=1)


@pytest.mark.parametrize("symbols", [1, 2])
def test_users_that_fill_every_delay_hide_the_noise(symbols):
    found = last(heard(srs=(srs := phy.SRS(num_symbols=symbols)), snr_db=25, other_users=7), srs)
    assert np.isnan([found.snr_db, found.delay_spread_ns]).all()


@pytest.mark.parametrize(("snr_db", "spurs", "spur_db"), [(10, 1, 10), (10, 1, 40), (30, 4, 0)])
def test_spurs_are_left_out(snr_db, spurs, spur_db):
    found = last(heard(snr_db=snr_db, spurs=spurs, spur_db=spur_db))
    assert found.flags == Flag.SPUR
    assert_alike(found, last(heard(snr_db=snr_db)), snr_db=0.2)


@pytest.mark.parametrize("first_rb", [0, 22])
@pytest.mark.parametrize("level_db", [-12, 20])
def test_jammed_resource_blocks_have_their_own_sinr(first_rb, level_db):
    srs, excess_db = phy.SRS(48), np.zeros(48)
    y = heard("TDLB100-20", srs, 20)
    clean, jammed = last(y, srs), y[..., 6 * first_rb : 6 * first_rb + 24]
    jammed += noise(jammed.shape, level_db)
    found, excess_db[first_rb : first_rb + 4] = last(y, srs), 10 * np.log10(1 + 100 * 10 ** (level_db / 10))
    assert found.flags & Flag.INTERFERENCE
    np.testing.assert_allclose(found.rb_sinr_db, clean.rb_sinr_db - excess_db, atol=1.5)
    assert_alike(found, clean._replace(snr_db=clean.snr_db - power_db(10 ** (excess_db / 20))))


@pytest.mark.parametrize("srs", [phy.SRS(48), N78])
def test_a_neighbours_srs_is_interference(srs):
    found, clean = (last(heard("TDLB100-20", srs, 20, 1000, neighbor_db=level), srs) for level in (-10, None))
    assert found.flags & Flag.INTERFERENCE
    assert_alike(found, clean._replace(snr_db=clean.snr_db - 10 * np.log10(11)), snr_db=1)


@pytest.mark.parametrize("users", [0, 1])
@pytest.mark.parametrize("continuous", [False, True])
def test_skipped_occasions_are_missing(users, continuous):
    is_skipped = ~heard(snr_db=None, skipped=0.1).reshape(400, -1).round(4).any(axis=1)
    found = phy.estimate(heard(skipped=0.1, other_users=users), SRS, continuous)
    assert 20 < is_skipped.sum() < 60
    assert np.sum((found.flags & Flag.MISSING != 0) != is_skipped) <= 2


@pytest.mark.parametrize(
    ("flag", "stream"),
    [
        (Flag.DUPLICATE_ANTENNA, lambda y: y[:, 0] * (0.3 + 1j)),
        (Flag.DEAD_ANTENNA, lambda y: 0),
        (Flag.DEAD_ANTENNA, lambda y: 1 + 1j),
        (Flag.DEAD_ANTENNA, lambda y: noise(y[:, 0].shape, -10)),
    ],
)
def test_streams_without_news_are_left_out_and_named(put, flag, stream):
    y = heard("EVA70-low", slots=100, num_rx=3)
    y[:, 2] = stream(y)
    found, clean = last(put(y)), last(y[:, :2])
    assert (found.flags, found.left_out.tolist()) == (flag, [False, False, True])
    assert found.antenna_correlation == pytest.approx(clean.antenna_correlation, abs=0.05)
    assert_alike(found, clean)


@pytest.mark.parametrize("snr_db", [10, 35])
@pytest.mark.parametrize(
    "indices",
    [INTEL_5300, np.r_[-122:-1, 2:123], np.r_[0:26, 100:126], np.sort(np.random.default_rng(1).permutation(114)[:40])],
)
def test_any_set_of_tones(indices, snr_db):
    tones = phy.Tones(indices, 312.5e3, 2e-3)
    h = phy.frequency_response("TDL-A30-20", np.arange(400) * 2e-3, tones.offsets_hz, seed=1, num_rx=2)
    h = h[0].transpose(2, 0, 1, 3)[:, :, :, None]
    found = last(h + noise(h.shape, -snr_db), tones)
    assert found.snr_db == pytest.approx(snr_db + power_db(h), abs=1)
    assert found.doppler_hz == pytest.approx(20, rel=0.2)
    assert not abs(found.delay_spread_ns / 30 - 1) > 0.2


@pytest.mark.parametrize("jumps", [False, True])
@pytest.mark.parametrize("doppler_hz", [5, 15, 30, 40, 100, 300])
def test_a_doppler_beyond_the_period_is_not_given(doppler_hz, jumps):
    found = last(heard(f"EVA{doppler_hz}", srs := phy.SRS(period_slots=20), per_occasion=jumps), srs)
    assert found.doppler_hz == pytest.approx(doppler_hz if doppler_hz < 25 else np.nan, rel=0.15, nan_ok=True)
    assert bool(found.flags & Flag.ALIASED) == (doppler_hz > 25)


@pytest.mark.parametrize("channel", ["TDLD30-70", "TDL-E300-70", phy.Channel("EPA", 70, k_factor_db=6)])
def test_a_direct_path_leaves_the_doppler_alone(channel):
    found = last(heard(channel, snr_db=20, slots=1000))
    assert (found.doppler_hz, found.flags) == (pytest.approx(70, rel=0.2), Flag.BY_ENVELOPE)


def test_a_receiver_that_aligns_its_phases_leaves_the_doppler_alone():
    y = heard("TDLB100-20", snr_db=25, slots=1500, num_rx=1, timing_ns=0)
    for before, now in pairwise(y):
        now *= np.exp(-1j * np.angle(np.vdot(before, now)))
    assert last(y).doppler_hz == pytest.approx(20, rel=0.3)


@pytest.mark.parametrize("crowding", [{"other_users": 3}, {"spurs": 2}, {"other_users": 1, "spurs": 1}])
def test_the_type_is_that_of_our_user(crowding):
    dataset = phy.Dataset(wct.DEFAULT_TYPES, SRS, 60, [10, 20], impairments=phy.Impairments(), seed=2)
    crowded, truth = (
        replace(dataset, impairments=phy.Impairments(**crowding)),
        np.array(dataset.names)[dataset.labels()[0]],
    )
    clean, found = (np.mean(wct.Likelihood().predict(own.slots()) == truth) for own in (dataset, crowded))
    assert found > clean - 0.06


@pytest.mark.parametrize("stream", [lambda y: y[:, 1], lambda y: 0])
def test_the_type_is_that_of_the_antennas_in_use(stream):
    y = phy.sound("EVA5-low", SRS, 100, 20, 1, num_rx=3)
    y[:, 2] = stream(y)
    assert np.mean(wct.Likelihood(num_rx=3).predict(y) == "EVA5-low") > 0.9


@pytest.mark.parametrize(("channel", "answer"), [("EVA300", "unknown"), ("EVA5", "EVA5-low"), ("AWGN", "AWGN")])
@pytest.mark.parametrize("snr_db", [5, 25])
def test_the_symbols_of_independent_slots_show_a_wrong_doppler(channel, answer, snr_db):
    y = phy.sound(channel, SRS, 2000, snr_db, 1, impairments=phy.Impairments())
    assert wct.Likelihood().accumulate(y, continuous=False).names[-1] == answer


def choices(y, setup=None):
    adapter = link.Adapter(setup or link.Link(SRS))
    return np.array([adapter.hear(srs, slot) or adapter.choose(slot + 4) for slot, srs in enumerate(y)])[50:]


@pytest.mark.parametrize(
    "spoiled",
    [
        lambda: heard(other_users=3),
        lambda: heard(spurs=1, spur_db=20),
        lambda: heard(skipped=0.03),
        lambda: ndimage.uniform_filter1d(heard(), 3),
    ],
)
def test_the_mcs_is_that_of_our_user(spoiled):
    found, clean = choices(spoiled()), choices(heard())
    assert abs(found.mean() - clean.mean()) < 0.8


def test_the_mcs_counts_a_copied_antenna_once_and_jammed_tones_as_lost():
    y = heard(num_rx=1)
    alone = choices(y, link.Link(SRS, num_rx=1)).mean()
    assert choices(y.repeat(2, axis=1)).mean() == pytest.approx(alone, abs=0.5)
    y[..., :36] += noise(y[..., :36].shape, 10)
    assert 0.3 * alone < choices(y, link.Link(SRS, num_rx=1)).mean() < 0.8 * alone


def test_the_adapter_refuses_estimates_that_hide_their_noise():
    with pytest.raises(ValueError, match="smoothed"):
        choices(ndimage.uniform_filter1d(heard("EPA20"), 14))


@pytest.mark.parametrize("continuous", [False, True])
def test_crowding_does_not_depend_on_the_batch(device, continuous):
    crowding = phy.Impairments(per_occasion=True, other_users=2, neighbor_db=-3, spurs=3, skipped=0.3)
    options = {"impairments": crowding, "continuous": continuous}
    srs = phy.SRS(hopping="group")
    whole = phy.sound("EVA70", srs, 9, 10, 1, **options)
    np.testing.assert_allclose(
        on_host(phy.sound("EVA70", srs, 4, 10, 1, first_slot=5, device=device, **options)),
        whole[5:],
        rtol=1e-3,
        atol=2e-3,
    )


def test_receive_puts_other_users_at_their_cyclic_shifts():
    crowding = phy.Impairments(0, 0, 0, 0, other_users=1, other_users_db=6)
    grid = phy.receive("AWGN", SRS, 1, None, 1, impairments=crowding)
    means = [abs(phy.descramble(grid, phy.SRS(cyclic_shift=shift)).mean()) for shift in range(8)]
    assert means == pytest.approx([1, 0, 0, 0, 10**0.3, 0, 0, 0], abs=1e-4)


def test_crowding_is_kept_in_files_and_checked(tmp_path):
    dataset = phy.Dataset("EVA5", SRS, 3, [10], impairments=phy.Impairments(spurs=1, neighbor_db=-6), seed=1)
    dataset.save(tmp_path / "set.h5")
    with phy.open_dataset(tmp_path / "set.h5") as (again, _):
        assert again == dataset
    released = "Impairments(gain_db=20.0, phase_deg=180.0, timing_ns=260.0, frequency_hz=200.0)"
    assert repr(phy.Impairments(per_occasion=True)) == released != repr(dataset.impairments)
    for crowding, message in ({"other_users": 8}, "leaves 7 cyclic shifts"), ({"skipped": 3}, "skipped must be"):
        with pytest.raises(ValueError, match=message):
            heard(**crowding)


def descrambled(srs, snr_db, change=lambda grid: grid, channel="EVA20"):
    grid = change(phy.receive(channel, srs, 400, None, 1, continuous=True))
    return phy.descramble(grid + noise(grid.shape, -snr_db), srs)


@pytest.mark.parametrize("snr_db", [10, 35])
@pytest.mark.parametrize("srs", [phy.SRS(32, num_ports=2), phy.SRS(32, num_ports=4), replace(N78, num_ports=2)])
def test_ports_that_share_a_comb_are_separated_afresh(srs, snr_db):
    def with_spur(grid):
        grid[..., 192] += 10
        return grid

    clean = last(phy.sound("EVA20", srs, 400, snr_db - 10 * np.log10(srs.num_ports), 1, continuous=True), srs)
    assert_alike(last(descrambled(srs, snr_db, with_spur), srs), clean, snr_db=1)


@pytest.mark.parametrize("shift", [1, 2, 6, 11])
def test_a_stronger_user_at_any_cyclic_shift(shift):
    other = 3 * phy.receive("EPA200", replace(N78, cyclic_shift=shift), 400, None, 2, continuous=True)
    found = last(descrambled(N78, 10, lambda grid: grid + other, "EPA20"), N78)
    clean = last(descrambled(N78, 10, channel="EPA20"), N78)
    # At the next shift, the other's last path lies among ours.
    assert found.snr_db == pytest.approx(clean.snr_db, abs=0.5)
    assert found.doppler_hz == pytest.approx(20, rel=0.25)
    assert shift in (1, 11) or found.delay_spread_ns == pytest.approx(clean.delay_spread_ns, rel=0.1)


@pytest.mark.parametrize("stranger", [phy.SRS(sequence_id=7), phy.SRS(cyclic_shift=4), phy.SRS(cyclic_shift=7)])
def test_nobody_else_is_taken_for_our_user(stranger):
    y = descrambled(SRS, 20, lambda grid: phy.receive("EPA5", stranger, 400, None, 3, continuous=True))
    assert not last(y).snr_db > -10
    assert choices(y).mean() < 1


@pytest.mark.parametrize("crowding", [{"other_users": 1}, {"spurs": 2}])
def test_a_long_crowded_capture_keeps_its_type(crowding):
    assert wct.Likelihood().accumulate(heard("EVA5-low", snr_db=15, slots=1000, **crowding)).names[-1] == "EVA5-low"


def test_what_begins_in_the_middle_of_a_capture():
    y = heard(snr_db=25)
    jammed, smoothed, late = y.copy(), y.copy(), y.copy()
    jammed[200:] += noise(y[200:].shape, 0)
    smoothed[200:], late[:100] = ndimage.uniform_filter1d(y[200:], 3), noise(y[:100].shape, -25)
    assert last(jammed).snr_db == pytest.approx(power_db(y) + 3, abs=0.5)
    assert last(smoothed).snr_db == pytest.approx(last(y).snr_db, abs=1)
    assert last(late).doppler_hz == pytest.approx(last(y).doppler_hz, rel=0.15)


def test_a_drift_of_timing_is_no_doppler():
    y = heard("EVA5", N78, 20, 1000)
    drifted = y * np.exp(-2e-9j * np.pi * 0.7 * np.arange(1000).reshape(-1, 1, 1, 1, 1) * N78.offsets_hz)
    assert last(drifted, N78).doppler_hz == pytest.approx(5, rel=0.3)


def test_a_neighbour_as_strong_as_our_user_hides_the_doppler():
    assert np.isnan(last(heard(snr_db=20, neighbor_db=0)).doppler_hz)
