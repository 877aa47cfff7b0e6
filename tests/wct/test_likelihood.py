import numpy as np
import pytest
from scipy import special

from fastchan import phy, wct
from fastchan._backend import backend_for, on_host
from fastchan.wct import subspace, type_model

SRS, IMPAIRED, JUMPS = phy.SRS(), phy.Impairments(), phy.Impairments(per_occasion=True)


def labelled(types, srs, count, impairments, snr_db=range(31), num_rx=2):
    dataset = phy.Dataset(types, srs, count, snr_db, num_rx, impairments, seed=5)
    return dataset.slots(), dataset.labels()[0]


def dense_scores(y, channel, srs, noise):
    """The log-likelihood over pure noise, from the whole covariance, with the noise's scale integrated out."""
    steering = np.exp(-2e-9j * np.pi * np.outer(srs.frequencies_hz(0)[0, 0, 0], channel.taps.delays_ns))
    in_time = special.j0(2 * np.pi * channel.doppler_hz * (srs.times_s(0) - srs.times_s(0).T))
    signal = np.kron(
        channel.correlation_matrix(1, 2), np.kron(in_time, (steering * channel.taps.powers[0]) @ steering.conj().T)
    )
    matrix, flat = signal / noise + np.eye(len(signal)), y.reshape(len(y), -1)
    energy = (abs(flat) ** 2).sum(axis=1)
    whitened = np.einsum("ni,in->n", flat.conj(), np.linalg.solve(matrix, flat.T)).real + subspace.NOISE_FLOOR * energy
    return -flat.shape[1] * np.log(whitened / energy) - np.linalg.slogdet(matrix)[1]


@pytest.mark.parametrize("name", ["EPA5-high", "EVA300-low", "ETU70-high"])
def test_scores_equal_the_dense_gaussian(put, name):
    channel, srs = phy.Channel.parse(name), phy.SRS(12, 4)
    recognizer, y = wct.Likelihood([channel], srs, impairments=None), phy.sound(channel, srs, 7, 12, 1)
    with backend_for() as backend:
        found = recognizer._every_antenna._subspace.project(backend, y)
    noise = found.stats[:, 1] / found.spare + subspace.NOISE_FLOOR * found.stats[:, :2].sum(axis=1) / found.samples
    snrs_db = np.round(-10 * np.log10(noise))
    expected = [dense_scores(y[[i]], channel, srs, 10 ** (-snr / 10))[0] for i, snr in enumerate(snrs_db)]
    np.testing.assert_allclose(on_host(recognizer.score(put(y)).log_likelihood)[:, 0], expected, atol=0.05)


def test_scores_equal_brute_force_integration_over_the_receiver(put):
    channel, srs, impairment_ranges = phy.Channel.parse("EPA5-high"), phy.SRS(8, 4, 1), phy.Impairments(frequency_hz=0)
    recognizer, slots = (
        wct.Likelihood([channel], srs, impairments=impairment_ranges),
        phy.sound(channel, srs, 2, 10, 1, impairments=impairment_ranges),
    )
    delays = np.exp(2e-9j * np.pi * np.outer(np.linspace(-260, 260, 81)[1::2], srs.frequencies_hz(0)[0, 0, 0]))
    phases = np.exp(2j * np.pi * np.outer(np.arange(120) / 120, [0, 1]))
    turns = (delays[:, None, None] * phases[:, :, None]).reshape(-1, 2, 1, 1, 24)
    for y, found in zip(slots, on_host(recognizer.score(put(slots)).log_likelihood)[:, 0], strict=True):
        snrs = np.arange(-5.0, 35)
        each = [dense_scores(y * turns, channel, srs, 10 ** (-snr / 10)) - type_model._snr_penalty(snr) for snr in snrs]
        assert found == pytest.approx(special.logsumexp(each) - np.log(len(turns) * 30), abs=0.15)


@pytest.mark.parametrize(("impairments", "goal", "ceiling"), [(None, 0.978, 0.982), (IMPAIRED, 0.93, 0.938)])
def test_accuracy_and_calibration_on_the_papers_settings(impairments, goal, ceiling):
    recognizer, (y, labels) = (
        wct.Likelihood(impairments=impairments),
        labelled(wct.DEFAULT_TYPES, SRS, 500, impairments),
    )
    answers, probabilities = recognizer.predict(y), recognizer.predict_proba(y)
    assert goal < np.mean(answers == np.array(recognizer.names)[labels]) < ceiling + 4 * (0.06 / len(y)) ** 0.5
    assert np.mean(answers == "unknown") < 0.001
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    assert abs(np.bincount((10 * confidence).astype(int), confidence - right)).sum() / len(y) < 0.01
    fours = [recognizer.accumulate(y[i : i + 4], continuous=False).names[-1] for i in range(0, len(y), 20)]
    assert np.mean(np.array(fours) == np.array(recognizer.names)[labels[::20]]) > 0.985


@pytest.mark.parametrize("impairments", [None, IMPAIRED, phy.Impairments(gain_db=0, phase_deg=0)])
@pytest.mark.parametrize(
    ("srs", "num_rx"),
    [
        (phy.SRS(52, 4, 1, spacing_hz=30e3), 1),
        (phy.SRS(16, 2, 4), 4),
        (phy.SRS(24, 4, 2), 8),
        (phy.SRS(num_ports=2), 2),
        (phy.SRS(num_ports=4, cyclic_shift=5), 2),
        (phy.SRS(c_srs=17, b_srs=1, b_hop=0, num_symbols=4, repetition=2), 2),
    ],
)
def test_other_layouts_and_types(srs, num_rx, impairments):
    types = ["AWGN", "TDLA30-10-high", "TDL-D300-70", "ETU70"] + ["ETU70-high"] * (num_rx > 1)
    recognizer = wct.Likelihood(types, srs, num_rx, impairments)
    y, labels = labelled(types, srs, 40, impairments, [12, 20, 28], num_rx)
    answers = recognizer.predict(y)
    assert np.mean(answers == np.array(recognizer.names)[labels]) > 0.93
    assert np.mean(answers == "unknown") < 0.01


@pytest.mark.parametrize("ports", [2, 4])
def test_ports_that_were_separated_from_a_grid(ports):
    srs = phy.SRS(num_ports=ports)
    y = phy.descramble(phy.receive("EVA5-low", srs, 100, 20, 1), srs)
    assert np.mean(wct.Likelihood(srs=srs).predict(y) == "EVA5-low") > 0.9


def test_the_smallest_layout_and_any_scale():
    srs = phy.SRS(4, 8, 1)
    y, labels = labelled(["AWGN", "ETU5"], srs, 200, IMPAIRED, [25])
    recognizer = wct.Likelihood(["AWGN", "ETU5"], srs)
    assert np.mean(recognizer.predict_proba(y).argmax(axis=1) == labels) > 0.95
    for scale in 1e-9, 1e9:
        np.testing.assert_allclose(recognizer.predict_proba(y * scale), recognizer.predict_proba(y), atol=0.02)


@pytest.mark.parametrize("impairments", [None, IMPAIRED])
def test_what_fits_no_type_is_unknown(impairments):
    recognizer, rng = wct.Likelihood(impairments=impairments), np.random.default_rng(0)
    wanted, other = phy.sound("EVA5", SRS, 500, 15, 1), phy.sound("EPA5", SRS, 500, None, 2)
    for y in (
        phy.sound("AWGN", SRS, 500, 0, 3) - 1,
        np.zeros((1, 2, 1, 2, 96)),
        phy.sound("ETU70", SRS, 500, 15, 4, impairments=impairments),
        wanted + other * phy.SRS(sequence_id=7).pilots(0) * SRS.pilots(0).conj(),
        wanted + other * 1j ** rng.integers(4, size=(500, 1, 1, 2, 96)),
    ):
        assert np.mean(recognizer.predict(y) == "unknown") > 0.9
        assert recognizer.accumulate(y).names[-1] == "unknown"
    assert recognizer.predict(phy.sound("AWGN", SRS, 1, None, 1)[0]).tolist() == ["AWGN"]


def verdicts(name, snr_db, change=lambda y: y, impairments=IMPAIRED):
    recognizer = wct.Likelihood()
    runs = [
        change(phy.sound(name, SRS, 400, snr_db, seed, continuous=True, impairments=impairments)) for seed in range(5)
    ]
    return {recognizer.accumulate(y).names[-1] for y in runs}, np.concatenate([recognizer.predict(y) for y in runs])


@pytest.mark.parametrize("impairments", [IMPAIRED, JUMPS])
@pytest.mark.parametrize(("name", "answer"), [("EVA300", "unknown"), ("EPA40", "unknown"), ("EVA5-high", "EVA5-high")])
def test_a_type_with_the_wrong_doppler_is_not_named(name, answer, impairments):
    assert verdicts(name, 10, impairments=impairments)[0] == {answer}


@pytest.mark.parametrize("step_ns", [520, -520])
@pytest.mark.parametrize("name", ["AWGN", "EPA5-low", "EVA5-low"])
def test_a_step_of_timing_advance_keeps_the_type(name, step_ns):
    final, each = verdicts(name, 10, lambda y: y * np.exp(-2e-9j * np.pi * step_ns * SRS.offsets_hz))
    assert final == {name}
    assert np.mean(np.char.startswith(each, name[:3])) > 0.9


def test_unequal_chains_do_not_make_awgn_fade():
    final, each = verdicts("AWGN", 20, lambda y: y * np.reshape([1, 10**-0.1], (2, 1, 1, 1)))
    assert final == {"AWGN"}
    assert np.mean(each == "AWGN") > 0.98


def test_one_antenna_and_tones_with_a_gap():
    tones, recognizer = phy.Tones([*range(-28, 0), *range(1, 29)], 312.5e3), wct.Likelihood(num_rx=1)
    assert recognizer.names == ["AWGN", "EPA5-low", "EVA5-low"]
    h = phy.frequency_response("EPA5", [0], tones.offsets_hz, seed=1, num_realizations=200)
    y = h + 0.05 * np.random.default_rng(0).normal(size=(*h.shape, 2)) @ [1, 1j]
    assert np.mean(wct.Likelihood(srs=tones, num_rx=1).predict(y) == "EPA5-low") > 0.95


@pytest.mark.parametrize("impairments", [IMPAIRED, JUMPS])
def test_consecutive_slots_show_the_doppler(impairments):
    recognizer = wct.Likelihood(["EVA5", "EVA70", "EVA300"])
    for channel in recognizer.types:
        runs = [phy.sound(channel, SRS, 100, 10, seed, continuous=True, impairments=impairments) for seed in range(20)]
        assert [recognizer.accumulate(y).names[-1] for y in runs] == [channel.name] * 20
        assert np.median([recognizer.estimate(y, True).doppler_hz[-1] for y in runs]) == pytest.approx(
            channel.doppler_hz, rel=0.3 if impairments.per_occasion else 0.15
        )
    assert wct.aliasing_limit_hz(phy.SRS(period_slots=2)) == 250


def test_correlated_slots_are_not_counted_as_independent():
    recognizer = wct.Likelihood()
    runs = [
        (i, phy.sound(wct.DEFAULT_TYPES[i], SRS, 20, 10, seed, continuous=True, impairments=IMPAIRED))
        for i in (1, 2)
        for seed in range(150)
    ]
    for continuous, low, high in (True, -0.05, 0.05), (False, 0.08, 1):
        final = np.array([recognizer.accumulate(y, continuous).probabilities[-1] for _, y in runs])
        overconfidence = final.max(axis=1).mean() - np.mean(final.argmax(axis=1) == [i for i, _ in runs])
        assert low < overconfidence < high


def test_estimates_find_a_channel_that_is_not_listed():
    channel = phy.Channel("TDL-A", 120, delay_spread_ns=150, rx_correlation=[[1, 0.6], [0.6, 1]])
    found = wct.Likelihood().estimate(phy.sound(channel, SRS, 3000, 12, 1, continuous=True, impairments=IMPAIRED), True)
    assert (found.snr_db[-1], found.antenna_correlation[-1]) == (
        pytest.approx(12, abs=0.4),
        pytest.approx(0.6, abs=0.05),
    )
    assert (found.delay_spread_ns[-1], found.doppler_hz[-1]) == pytest.approx((150, 120), rel=0.08)
    timing = wct.Likelihood().estimate(phy.sound("EVA5", SRS, 300, 25, 1, impairments=IMPAIRED)).timing_ns
    assert np.median(abs(timing - IMPAIRED.draw(300, seed=1).timing_ns)) < 10


def test_bad_input():
    y = phy.sound("EPA5", SRS, 5, 10, 1)
    assert wct.Likelihood().predict(y[:0]).shape == (0,)
    y[3, 1, 0, 1, 7] = np.nan
    for call, message in [
        (lambda: wct.Likelihood().predict(y), "slot 3"),
        (lambda: wct.Likelihood().predict(y[..., :48]), r"needs \[slots, 2, 1, 2, 96\]"),
        (lambda: wct.Likelihood(["EPA5-medium", "EPA5-high"]), "cannot be told apart"),
        (lambda: wct.Likelihood(["EPA5-low", "EPA5-high"], num_rx=1), "cannot be told apart"),
        (lambda: wct.Likelihood([]), "1 to 256"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
