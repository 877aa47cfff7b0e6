"""A drop's rays against theory, its tracks, and the same channel through every function."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import j0

from fastchan import link, phy
from fastchan._backend import on_host
from fastchan.phy.channels.clusters import RAY_OFFSETS
from fastchan.phy.synthesis import paths

PANEL = phy.PanelArray(1, 2, "cross", "38.901")
FAST = phy.Drop("UMi", 28e9, bs_array=PANEL, speed_mps=(5, 30))
TONES = (np.arange(21) - 4) * 120e3
UPRIGHT = {"orientation_deg": (0, 0, 0)}
STILL = phy.PanelArray(**UPRIGHT)


def response(gains, delays_s, tones):
    return np.einsum("nrstp,npf->nrstf", gains, np.exp(-2j * np.pi * delays_s[..., None] * tones))


@pytest.mark.parametrize("times", [[0], 1000 + np.linspace(-0.1, 0.2, 37), [0.3, 0, 0.3, 0.1]])
def test_taps_and_responses_are_one_channel_on_every_back_end(device, times):
    options = {"seed": 1, "num_realizations": 5, "first_realization": 2**40}
    gains, delays_s = map(on_host, phy.tap_gains(FAST, times, return_delays=True, device=device, **options))
    h = on_host(phy.frequency_response(FAST, times, TONES, device=device, **options))
    np.testing.assert_allclose(h, response(gains, delays_s, TONES), atol=2e-5)
    assert np.linalg.norm(h - phy.frequency_response(FAST, times, TONES, **options)) < 5e-4 * np.linalg.norm(h)


def test_a_user_at_a_time_depends_on_nothing_else_that_is_asked(device, monkeypatch):
    times, drop = np.linspace(0, 3, 700), replace(FAST, sites=7)
    ask = lambda *times, **options: on_host(phy.frequency_response(*times, TONES, seed=1, device=device, **options))  # noqa: E731
    whole = ask(drop, times, num_realizations=4)
    np.testing.assert_array_equal(ask(drop, times[::-7], first_realization=3), whole[3:, :, :, ::-7])
    np.testing.assert_array_equal(ask([FAST, drop], times[:9], which=[0, 1, 0, 1])[1::2], whole[1::2, :, :, :9])
    monkeypatch.setitem(paths.WORKING_BYTES, "cpu", 1)
    np.testing.assert_array_equal(ask(drop, times, num_realizations=4), whole)


def test_sounding_follows_user_0_or_takes_a_user_a_slot(device):
    srs, slots = phy.SRS(c_srs=3, b_srs=1, b_hop=0, num_ports=2, comb=4, period_slots=80), 5 + np.arange(4)
    for continuous in True, False:
        y = on_host(phy.sound(FAST, srs, 4, None, 1, first_slot=5, continuous=continuous, device=device))
        for row, slot in enumerate(slots):
            times, user = srs.times_s(slot * continuous)[0], 0 if continuous else slot
            options = {"seed": 1, "num_tx": 2, "first_realization": user, "return_delays": True, "device": device}
            gains, delays_s = map(on_host, phy.tap_gains(FAST, times, **options))
            steering = np.exp(-2j * np.pi * srs.frequencies_hz(slot)[0, ..., None] * delays_s[0])
            np.testing.assert_allclose(y[row], np.einsum("rstp,stkp->rstk", gains[0], steering), atol=1e-4)


def test_a_waveform_meets_each_users_response_and_joins_up(device):
    drop, rate_hz, first = phy.Drop("UMa", 0.7e9, speed_mps=100), 2e6, 29_000  # it passes from one anchor to the next
    times, tone_hz = (first + np.arange(6000)) / rate_hz, 3e5
    sent = np.tile(np.exp(2j * np.pi * tone_hz * times), (3, 1, 1))
    options = {"seed": 1, "first_sample": first, "device": device}
    received = on_host(phy.propagate(drop, sent, rate_hz, **options))
    h = phy.frequency_response(drop, times, [tone_hz], seed=1, num_realizations=3, num_rx=2)[:, :, 0, :, 0]
    np.testing.assert_allclose(received[..., 100:-20], (h * sent)[..., 100:-20], atol=5e-3)
    pieces = phy.propagate_pieces(drop, np.split(sent, [700, 4100], axis=-1), rate_hz, **options)
    np.testing.assert_array_equal(np.concatenate([on_host(piece) for piece in pieces], axis=-1), received)


def test_gradients_pass_back_through_a_drop():
    import torch

    sent, back = (torch.randn(2, n, 300, dtype=torch.complex64, generator=torch.manual_seed(n)) for n in (1, 4))
    received = phy.propagate(FAST, sent.requires_grad_(), 3e7, seed=1, bandwidth_hz=2.9e7)
    received.backward(back)
    products = torch.vdot(back.ravel(), received.detach().ravel()), torch.vdot(sent.grad.ravel(), sent.detach().ravel())
    assert complex(products[0]) == pytest.approx(complex(products[1]), rel=1e-4)


def test_rays_lie_about_their_clusters_as_table_7_5_3_says():
    """Each tap's correlation along the user's array and over time, against the mean over its rays."""
    count, options = 3000, {"seed": 1, "num_realizations": 3000}
    user = phy.PanelArray(2, 1, spacing=(1.5, 0.5), **UPRIGHT)
    drop = phy.Drop("UMa", 30e9, ue_array=user, indoor=0, los=False, velocities_mps=(0, 1))
    gains, taps = phy.tap_gains(drop, [0, drop.wavelength_m], **options)[:, 0], phy.clusters(drop, **options)
    is_whole = (taps["aoa_deg"][..., None] == taps["aoa_deg"][:, None]).sum(axis=-1) == 1
    assert (is_whole.sum(axis=1) == 18).all()
    zeniths, azimuths = (
        np.radians(taps[name][..., None] + width * RAY_OFFSETS[:20])
        for name, width in (("zoa_deg", 7), ("aoa_deg", 15))
    )
    along_array = np.exp(-3j * np.pi * np.cos(zeniths)).mean(axis=-1)
    sines = abs(np.sin(zeniths[:500, :, :, None])) * np.sin(azimuths[:500, :, None])
    over_time = np.exp(2j * np.pi * sines).mean(axis=(2, 3))
    for later, expected in (
        (gains[:, 0, 0], np.ones(is_whole.shape)),
        (gains[:, 1, 0], along_array),
        (gains[:, 0, 1], over_time),
    ):
        rows = np.s_[: len(expected)]
        used = is_whole[rows] & (taps["power"][rows] > 0)
        found = (later * gains[:, 0, 0].conj())[rows][used] / taps["power"][rows][used]
        norm = np.linalg.norm(expected[used])
        assert np.vdot(expected[used], found) / norm**2 == pytest.approx(1, abs=5 / norm)
    powers = (abs(gains[:, 0, 0]) ** 2 * ~is_whole).sum(axis=1) / (taps["power"] * ~is_whole).sum(axis=1)
    assert powers.mean() == pytest.approx(1, abs=5 / count**0.5)


def test_the_direct_path_is_one_spherical_wave_along_a_track(device):
    base = phy.PanelArray(1, 2, **UPRIGHT)
    drop = phy.Drop(
        "UMi", 6e9, bs_array=base, positions_m=[(20, -15)], velocities_mps=(0, 10), los=True, path_loss=True
    )
    times = np.arange(0, 3, 1e-3)
    h = on_host(phy.frequency_response(drop, times, np.arange(64) * 5e6, seed=1, device=device))[0, :, 0].mean(axis=-1)
    told = {name: values[0] for name, values in phy.users(drop, times, seed=1).items()}
    across = np.sin(np.radians(told["zod_deg"])) * np.sin(np.radians(told["aod_deg"]))
    amplitude = (10 ** (-told["loss_db"] / 10) / (1 + 10 ** (-told["k_factor_db"] / 10))) ** 0.5
    wave = amplitude * np.exp(2j * np.pi * (np.outer([-0.25, 0.25], across) - told["distance_m"] / drop.wavelength_m))
    ratios = (h / wave).reshape(2, 10, -1).mean(axis=-1)
    np.testing.assert_allclose(ratios, 1, atol=0.15)


def test_a_track_is_smooth_keeps_its_power_and_forgets_where_it_began():
    drop, step_m = phy.Drop("UMi", 1e9, indoor=0, los=False, speed_mps=1), 0.01
    h = phy.frequency_response(drop, np.arange(0, 6, step_m), [0], seed=1, num_realizations=600).reshape(600, -1)
    np.testing.assert_allclose((abs(h) ** 2).mean(axis=0), 1, atol=5 / 600**0.5)
    # No ray turns faster than the greatest Doppler shift, so no step may stand out, at an anchor or between.
    assert (abs(np.diff(h)) ** 2).mean(axis=0).max() < 0.7 * (2 * np.pi * step_m / drop.wavelength_m) ** 2
    far = phy.frequency_response(drop, [1e6], [0], seed=1, num_realizations=600).ravel()
    assert np.mean(abs(far) ** 2) == pytest.approx(1, abs=5 / 600**0.5)
    assert abs(np.mean(far * h[:, 0].conj())) < 5 / 600**0.5


def test_mean_power_follows_a_user_between_anchors_even_where_it_loses_sight():
    drop, options = phy.Drop("UMi", indoor=0, speed_mps=1, path_loss=True), {"seed": 1, "num_realizations": 4000}
    h = phy.frequency_response(drop, [0.9], np.arange(100) * 1e7, **options)
    ratios = np.mean(abs(h) ** 2, axis=(1, 2, 3, 4)) / phy.mean_power(drop, time_s=0.9, **options)
    sees_change = np.diff(phy.users(drop, [0, 2], **options)["los"])[:, 0]
    for some in ratios[sees_change], ratios[~sees_change]:
        assert some.mean() == pytest.approx(1, abs=1.2 / len(some) ** 0.5)  # each is off by about a quarter


def test_near_users_of_one_world_have_like_clusters_and_far_ones_do_not():
    places = [(100, 0), (100, 0), (100.2, 0), (100, 150)]
    drop = phy.Drop("UMi", positions_m=places, los=False, ue_array=STILL)
    taps = phy.clusters(drop, seed=1, num_realizations=4 * 300)
    strongest = np.take_along_axis(taps["aoa_deg"], taps["power"].argmax(axis=1)[:, None], axis=1).reshape(300, 4)
    weights = taps["power"] / taps["power"].sum(axis=1, keepdims=True)
    mean_delays = np.log((weights * taps["delay_ns"]).sum(axis=1)).reshape(300, 4)
    likeness = np.corrcoef(mean_delays.T)[0]
    assert likeness[2] > 0.9
    assert abs(likeness[3]) < 5 / 300**0.5
    assert np.median(abs(strongest[:, 2] - strongest[:, 0])) < 10
    h = phy.frequency_response(drop, [0], TONES, seed=1)
    np.testing.assert_array_equal(h[0], h[1])


@pytest.mark.parametrize("heading", [1, 1j, (1 + 1j) / 2**0.5])
def test_given_places_fade_apart_within_a_wavelength(device, heading):
    wavelengths = np.array([0, 0.1, 0.38, 0.6, 1.1, 5.1])
    places = 900 + 700j + heading * wavelengths * 0.01
    drop = phy.Drop("UMi", 29.98e9, positions_m=places.view(float).reshape(-1, 2), los=False, ue_array=STILL)
    h = on_host(phy.frequency_response(drop, [0], [0], seed=1, num_realizations=6000, device=device)).reshape(1000, 6)
    np.testing.assert_allclose(h[:, 0].conj() @ h / 1000, j0(2 * np.pi * wavelengths), atol=4 / 1000**0.5)


def test_labels_give_the_power_and_the_geometry_anywhere_on_a_track():
    drop, options = (
        phy.Drop("UMi", sites=7, indoor=0, speed_mps=1, path_loss=True),
        {"seed": 1, "num_realizations": 500},
    )
    for time_s in 0.3, 0.9, 7.2:
        told = {name: values[:, 0] for name, values in phy.users(drop, [time_s], **options).items()}
        power = phy.mean_power(replace(drop, ue_array=STILL), time_s=time_s, **options)
        np.testing.assert_allclose(-10 * np.log10(power), told["loss_db"], atol=0.05)
        offsets = told["x_m"] - told["site_x_m"] + 1j * (told["y_m"] - told["site_y_m"])
        np.testing.assert_allclose(np.angle(offsets, deg=True), told["aod_deg"], atol=1e-6)
        assert len(set(np.round(told["site_x_m"] + 1j * told["site_y_m"], 6))) in range(8, 38)  # images


def test_the_bearing_is_where_the_users_array_faces():
    drop, options = phy.Drop("RMa", ue_array=phy.PanelArray(1, 2), indoor=0, los=True), {"num_realizations": 300}
    told, first = phy.users(drop, seed=1, **options), phy.tap_gains(drop, [0], seed=1, **options)[:, 0, :, 0, 0]
    turn = np.exp(1j * np.pi * np.sin(np.radians(told["aoa_deg"] - told["bearing_deg"])))
    assert np.median(abs(np.angle(first[:, 1] / first[:, 0] / turn))) < 0.2


def test_the_cells_of_a_set_see_the_same_users():
    cells = [phy.Drop("UMa", sites=7).to_cell(cell) for cell in (0, 4)]
    one, other = (phy.Batches(cell, [0], TONES, seed=1).batch(0)[2]["x_m"] for cell in cells)
    np.testing.assert_array_equal(one, other)
    np.testing.assert_array_equal(*phy.Dataset(cells, num_slots=5, snr_db=[0], seed=1).users()["x_m"].reshape(2, 5))


@pytest.mark.parametrize(
    "options", [{"positions_m": [(691e3, 5334e3)]}, {"positions_m": [(48.2, 11.5)], "sites": [(48.1, 11.6)]}]
)
def test_places_in_other_units_bring_a_warning(options):
    with pytest.warns(UserWarning, match="in metres") as caught:
        phy.Drop("UMa", **options)
    assert caught[0].filename == __file__


def test_the_downlink_is_the_uplink_turned_round_and_losses_only_scale():
    up = phy.Drop("RMa", 0.7e9, bs_array=PANEL, ue_array=phy.PanelArray(1, 1, "VH"))
    ask = lambda drop: phy.frequency_response(drop, [0], TONES, seed=1, num_realizations=9)  # noqa: E731
    np.testing.assert_array_equal(ask(replace(up, direction="downlink")), ask(up).swapaxes(1, 2))
    gain = 10 ** (phy.users(up, seed=1, num_realizations=9)["loss_db"] / 20)
    np.testing.assert_allclose(ask(replace(up, path_loss=True)) * gain.reshape(-1, 1, 1, 1, 1), ask(up), atol=1e-5)


def test_a_users_cell_is_the_one_that_faces_it_on_the_site_of_least_loss():
    drop, options = phy.Drop("UMa", sites=7, bs_array=PANEL), {"seed": 1, "num_realizations": 200}
    own, each = phy.users(drop, **options), [phy.users(drop.to_cell(cell), **options) for cell in range(21)]
    np.testing.assert_array_equal(own["loss_db"], np.min([told["loss_db"] for told in each], axis=0))
    assert (abs((own["aod_deg"] - 30 - 120 * (own["cell"] % 3) + 180) % 360 - 180) <= 60).all()
    assert max(told["distance_m"].max() for told in each) < 7**0.5 * 500 / 3**0.5 + 1  # the layout wraps around
    h = phy.frequency_response(drop.to_cell(own["cell"][0]), [0], TONES, seed=1)
    np.testing.assert_array_equal(h, phy.frequency_response(drop, [0], TONES, seed=1))


@pytest.mark.parametrize("name", ["UMa-3.5GHz", "UMi-28GHz-30kmh-DL", "InH-mixed-60GHz", "RMa-0.7GHz-0kmh"])
def test_names_and_dicts_give_the_drop_back(name):
    drop = phy.Drop.parse(name.lower())
    assert (drop.name, phy.Drop.from_dict(drop.to_dict())) == (name, drop)
    custom = replace(drop, positions_m=[(50, 3), (9, 9)], bs_array=PANEL)
    assert "custom" in custom.name
    assert phy.Drop.from_dict(custom.to_dict()).name == custom.name != replace(custom, los=True).name
    assert phy.Drop.from_dict(custom.to_dict()) == custom != drop


def test_batches_come_with_labels_and_their_true_snr():
    drop = replace(FAST, path_loss=True)
    batches = phy.Batches([drop, "EPA5"], 7 + np.arange(4) * 1e-4, TONES, seed=1, snr_db=10, batch_size=400)
    noisy, clean, told = batches.batch(1)
    labels = phy.users(drop, [7], seed=1, stream=batches.stream, num_realizations=400, first_realization=400)
    np.testing.assert_array_equal(told["loss_db"][::2], labels["loss_db"][::2, 0])
    assert told["loss_db"][1::2].isnan().all()
    signal, noise = (abs(part[::2].numpy().astype(complex)).reshape(200, -1) ** 2 for part in (clean, noisy - clean))
    assert np.mean(signal.mean(axis=1) / noise.mean(axis=1)) == pytest.approx(10, rel=0.2)


@pytest.mark.parametrize("direction", ["uplink", "downlink"])
def test_sionnas_interface_gives_every_cell_and_puts_an_examples_users_in_one_world(direction):
    import torch

    drop = phy.Drop("UMa", bs_array=PANEL, bearings_deg=(0, 120, 240), speed_mps=30, direction=direction)
    model = phy.SionnaModel(drop, seed=1, num_users=5)
    gains, delays = torch.compile(model, fullgraph=True, backend="aot_eager")(2, 7, 100.0)
    assert gains.shape == ((2, 3, 4, 5, 1, 48, 7) if direction == "uplink" else (2, 5, 1, 3, 4, 48, 7))
    options = {"seed": 1, "stream": model.stream, "num_realizations": 10}
    assert phy.users(model.channel, **options)["world"].tolist() == [0] * 5 + [1] * 5
    own, own_delays = phy.tap_gains(model.channel.to_cell(2), np.arange(7) / 100, return_delays=True, **options)
    one = (1, 2, slice(None), 3) if direction == "uplink" else (1, 3, slice(None), 2)
    np.testing.assert_array_equal(gains[one].transpose(-1, -2), own[8])
    np.testing.assert_allclose(delays[one[:2] + one[3:]], own_delays[8], rtol=1e-6)


@pytest.mark.parametrize("continuous", [False, True])
def test_a_saved_set_holds_its_users(tmp_path, continuous):
    drop = phy.Drop("UMi", path_loss=True, speed_mps=30)
    dataset = phy.Dataset(["EPA5", drop], phy.SRS(period_slots=640), 60, [200], seed=1, continuous=continuous)
    dataset.save(path := tmp_path / "set.h5")
    with phy.open_dataset(path) as (opened, file):
        assert opened == dataset
        loss_db, y, place = file["users/loss_db"][:], file["y"][60:], file["users/loss_db"].id.get_offset()
    assert np.isnan(loss_db[:60]).all()
    power_db = 10 * np.log10(np.mean(abs(y.astype(complex)) ** 2, axis=(1, 2, 3, 4)))
    assert np.std(power_db + loss_db[60:]) < 4 < np.std(loss_db[60:]) / 2
    np.testing.assert_array_equal(dataset.users(70, 80)["loss_db"], loss_db[70:80])
    with path.open("r+b") as raw:
        raw.seek(place + 8 * 70)
        raw.write(bytes(8))
    with pytest.raises(ValueError, match="checksum"), phy.open_dataset(path):
        pass


def test_a_link_runs_on_a_drop():
    table = link.compare("UMa-3.5GHz-10kmh", [15], 2000, seed=1).set_index("policy")
    assert table.index.tolist() == ["olla", "predictive"]
    assert table["bler"].between(0.001, 0.15).all()
    assert table["throughput_bps"].is_monotonic_increasing


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: phy.Drop("Suburb"), "scenario must be one of"),
        (lambda: phy.Drop("UMa", 3.5), "carrier_hz must be from 0.5e9"),
        (lambda: phy.Drop("UMa", positions_m=[(1, np.nan)]), "finite"),
        (lambda: phy.Drop("UMa", positions_m=[(1, 1, 80)]), "height in positions_m"),
        (lambda: phy.Drop("UMa", positions_m=[(50, 1)] * 3, velocities_mps=[(1, 0)] * 2), "one for each"),
        (lambda: phy.Drop("InH", indoor=0.5), "no wall"),
        (lambda: phy.Drop("UMa", sites=7).to_cell(21), "cell must be"),
        (lambda: phy.SionnaModel(phy.Drop("UMa", users_per_world=10), seed=1, num_users=4), "must divide"),
        (lambda: phy.Batches([phy.Drop("UMa", positions_m=[(50, 0)] * 4), "EPA5"], [0], [0], seed=1), "only some"),
        (lambda: phy.users("EVA5", seed=1), "unknown drop"),
        (lambda: phy.tap_gains("UMa-fast", [0], seed=1), "unknown drop"),
        (lambda: phy.tap_gains("UMa", [0, 500], seed=1), "ask for shorter spans"),
        (lambda: phy.tap_gains("UMa", [0], seed=1, doppler_hz=5), "speed_mps"),
        (lambda: phy.tap_gains(FAST, [0], seed=1, num_rx=3), "4 antennas"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
