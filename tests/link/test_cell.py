"""The link and the adapter of a real cell."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from fastchan import link, phy
from fastchan._backend import backend_for
from fastchan.link.band import band_of
from fastchan.link.delay_window import WINDOW_NS, delay_window
from fastchan.link.information import effective_snr_db
from fastchan.link.policies import predictive
from fastchan.link.receiver import precoders, quality_db, receiver_of
from fastchan.link.trajectory import Trajectory
from fastchan.phy.estimation.delays import delay_basis
from link_references import combined_sinr

SMALL = link.Link(
    phy.SRS(24, 4, 1, spacing_hz=30e3, period_slots=10, offset_slots=3), 4, tdd="DDDSU", sinr_error_db=0.5
)
MIMO = replace(SMALL, srs=replace(SMALL.srs, num_ports=2), max_layers=2, allocation_rb=8, choose_rbs=True)
HOPPING = link.Link(phy.SRS(c_srs=9, b_srs=1, b_hop=0, num_symbols=2, repetition=2))


def trajectory(setup, channel="TDLC300-30", snr_db=5.0, slots=2000, stream="evaluation/0"):
    return Trajectory(setup, phy.Channel.parse(channel), np.broadcast_to(snr_db, slots) * 1.0, 1, stream)


def drive(run, wrap=None, measure=lambda grant, ack, sinr_db: sinr_db, heard=lambda index: True):
    """As a base station would: the MCS and the option of each grant."""
    setup, srs, adapter = run.link, run.link.srs, link.Adapter(run.link)
    mcs, options, sent, number, wrap = [], [], 0, 0, wrap or 2**40
    for grant, slot in enumerate(run.slots.tolist()):
        while (at := srs.offset_slots + number * srs.period_slots) + setup.delay_slots <= slot:
            if heard(number):
                adapter.hear(run.y[number], at % wrap)
            number += 1
        while run.slots[sent] + setup.delay_slots <= slot:
            ack = None if run.missed[sent] else run.failures[sent, options[sent], mcs[sent]] == 0
            sinr_db = measure(sent, ack, run.measured_db[sent, options[sent]])
            adapter.acknowledge(run.slots[sent] % wrap, mcs[sent], ack, sinr_db)
            sent += 1
        parts = [range(first, first + run.num_rb[grant]) for first in run.first_rb[grant]]
        part = adapter.rank(slot % wrap, parts, run.power_db[grant])[0].rbs
        given = adapter.grant(slot % wrap, part, run.power_db[grant])
        mcs.append(given.mcs)
        options.append(parts.index(part) * len(setup._precoders) + [p[:2] for p in setup._precoders].index(given[1:3]))
    return np.where(run.missed, -2, mcs), np.array(options)


def gain(setup, channel, snr_db=5, slots=8000, baseline="olla-sinr"):
    table = link.compare(channel, snr_db, slots, seed=3, link=setup, policies=[baseline, "predictive"])
    assert table["bler"][1] < 0.12
    return table["throughput_bps"][1] / table["throughput_bps"][0] - 1


@pytest.mark.parametrize("tones", [5, 33])
def test_each_precoder_has_the_sinr_of_an_mmse_receiver(device, tones):
    h, choices = np.random.default_rng(0).normal(size=(3, 2, 4, tones, 2)) @ [1, 1j], precoders(2, 2)
    spans = np.array([[[0, tones], [1, 3]]] * 2)
    found = quality_db(
        receiver_of(3, tones, choices, np.inf), h, np.array([0, 2]), np.array([0.5, 4]), spans, 2, device=device
    )
    for grant, snr in enumerate([0.5, 4]):
        for part, (first, count) in enumerate(spans[grant]):
            for place, precoder in enumerate(choices):
                own = np.einsum(
                    "rptk,pl->tkrl", h[:, :, 2 * grant : 2 * grant + 2, first : first + count], precoder.matrix
                )
                errors = np.linalg.inv(np.eye(precoder.layers) + snr * own.mT.conj() @ own).diagonal(axis1=2, axis2=3)
                expected = effective_snr_db((1 / errors.real - 1).reshape(1, -1))[0]
                np.testing.assert_allclose(found[grant, 9 * part + place], expected, atol=0.05)


def test_one_layer_has_the_sinr_of_combining_with_noisy_pilots():
    h, receiver = np.array([1, 0.5j]).reshape(2, 1, 1, 1), receiver_of(2, 1, precoders(1, 1))
    found = quality_db(receiver, h, np.array([0]), np.array([2.0]), np.array([[[0, 1]]]))
    np.testing.assert_allclose(found, 10 * np.log10(combined_sinr(1.25, 0.5)), atol=0.02)


def test_the_codebook_is_the_standards():
    choices = precoders(2, 2)
    assert [own[:2] for own in choices] == [(1, tpmi) for tpmi in range(6)] + [(2, tpmi) for tpmi in range(3)]
    assert [np.sum(abs(own.matrix) ** 2) for own in choices] == pytest.approx([0.5, 0.5] + [1] * 7)
    np.testing.assert_allclose(choices[4].matrix.ravel() * 2**0.5, [1, 1j])
    np.testing.assert_allclose(choices[8].matrix * 2, [[1, 1], [1j, -1j]])


def test_grants_follow_the_link():
    setup = replace(SMALL, allocation_rb=(4, 12), power_spread_db=3, missed_grants=0.2)
    run = link.simulate("predictive", "AWGN", 5, 5000, 1, link=setup)
    assert run.index.tolist() == list(range(4, 5000, 5))
    assert (run["mcs"] == -2).mean() == pytest.approx(0.2, abs=0.04)
    assert (set(run["num_rb"]), (run["first_rb"] + run["num_rb"]).max(), setup.data_symbols) == ({4, 12}, 24, 14)
    sent = run[run["ack"]][50:]
    assert np.corrcoef(sent["mcs"], sent["power_db"])[0, 1] > 0.9
    assert sent["bits"].tolist() == [link.transport_block_size(row.mcs, row.num_rb, 14) for row in sent.itertuples()]


def test_bursts_have_their_duty_length_and_depth():
    rise_db = link.Bursts(10, 0.3, 20)._rise_db(np.arange(200_000) * 1e-3, np.random.default_rng(0))
    assert (rise_db.max(), np.mean(rise_db > 0)) == pytest.approx((10 * np.log10(11), 0.3), rel=0.06)
    assert np.sum(rise_db > 0) / np.sum(np.diff(rise_db) > 0) == pytest.approx(20, rel=0.1)


@pytest.mark.parametrize("tdd", ["DDDSU", "DDSUU"])
def test_harq_takes_the_first_grant_that_every_nack_reaches(tdd):
    setup = replace(SMALL, tdd=tdd, srs=replace(SMALL.srs, offset_slots=tdd.index("S")), max_transmissions=2)
    run = link.simulate(lambda _: lambda _: 20, "EPA70", 5, 1000, 1, link=setup)
    failed = run.index[(run["mcs"] >= 0) & ~run["ack"]]
    assert len(failed) > 10
    assert run.index[run["mcs"] == -1].tolist() == (failed[failed < 990] + 10).tolist()


@pytest.mark.parametrize(
    "setup",
    [
        replace(SMALL, allocation_rb=(4, 12), power_spread_db=3, missed_grants=0.1),
        HOPPING,
        replace(MIMO, choose_rbs=False),
    ],
)
def test_a_base_station_gets_the_simulators_grants(setup):
    run = trajectory(setup, slots=600)
    np.testing.assert_array_equal(drive(run), predictive([run])[0])


def test_links_side_by_side_play_as_they_do_alone(device):
    runs = [trajectory(replace(MIMO, max_transmissions=2), slots=150, stream=stream) for stream in "ab"]
    for run, together in zip(runs, predictive(runs, device), strict=True):
        np.testing.assert_array_equal(together, predictive([run], device)[0])
        assert run.outcomes(*together)[1].sum() == pytest.approx(run.outcomes(*predictive([run])[0])[1].sum(), rel=0.1)


def test_slot_numbers_may_wrap():
    run = trajectory(link.Link(phy.SRS(4, period_slots=40), tdd="S" + "D" * 18 + "U"), "EPA5", slots=22_000)
    np.testing.assert_array_equal(drive(run, wrap=10_240), drive(run))


@pytest.mark.parametrize("silence", [3000, 6000, 10_000])
def test_slot_numbers_may_wrap_in_a_silence(silence):
    y, grants = phy.sound("EVA30", link.Link().srs, 40, 10, 1, continuous=True), []
    for wrap in 10_240, 2**40:
        adapter = link.Adapter()
        for index in range(40):
            adapter.hear(y[index], (slot := 5000 + 2 * index + silence * (index >= 20)) % wrap)
            grants.append(adapter.grant((slot + 4) % wrap))
        with pytest.raises(ValueError, match=f"no newer than that of slot {slot % wrap}:"):
            adapter.hear(y[0], (slot - 2) % wrap)
    assert grants[:40] == grants[40:]


def test_the_preset_takes_another_pattern():
    assert link.Link.n78(tdd="DDDDDDDSUU").srs.offset_slots == 7
    assert link.Link.n78(num_ports=2, num_rx=1, max_layers=1).num_rx == 1


@pytest.mark.parametrize(("srs", "rx"), [(phy.SRS(), 2), (phy.SRS(12, 4, 1, 2), 3), (phy.SRS(4, 2, 4), 1)])
def test_the_delay_window_is_a_projection(device, srs, rx):
    y, (low, high) = phy.sound("ETU70", srs, 5, 0, 1, num_rx=rx), WINDOW_NS
    basis = delay_basis(srs.offsets_hz, [(low + high) / 2], [1.0], (high - low) / 2, 1e-4)
    inside = y @ basis.conj() @ basis.T
    with backend_for(device=device) as backend:
        energy, h = map(backend.to_host, delay_window(srs).keep(backend, y))
    np.testing.assert_allclose(energy, (abs(inside) ** 2).sum(axis=(1, 2, 3, 4)), rtol=1e-5)
    np.testing.assert_allclose(h, inside.mean(axis=3)[..., band_of(srs).judged], atol=1e-5)


def test_ranking_finds_the_best_part_precoder_and_layers():
    run = trajectory(MIMO, "TDLA30-10", 10.0, 4000)
    best = ((run.failures == 0) * run.block_bits(np.arange(27)[None])).max(axis=(1, 2))
    assert run.outcomes(*drive(run))[1][100:].sum() > 0.88 * best[100:].sum()
    assert gain(MIMO, "TDLC300-40") > 0.1


def test_the_expected_bler_is_honest():
    run, adapter, expected, failed = trajectory(link.Link(), "EVA90", 7.0, 6000), link.Adapter(), [], []
    for number, y in enumerate(run.y[:-3]):
        adapter.hear(y, 2 * number)
        given = adapter.grant(slot := 2 * number + 4)
        expected.append(given.expected_bler)
        failed.append(run.failures[slot, 0, given.mcs] > 0)
        adapter.acknowledge(slot, given.mcs, not failed[-1])
    assert np.mean(expected[200:]) == pytest.approx(np.mean(failed[200:]), abs=0.03)


@pytest.mark.parametrize(
    ("changes", "channel", "baseline", "least"),
    [
        ({}, "TDLA30-50", "wiener", 0.02),
        ({"interference": link.Bursts(8, 0.3, 50)}, "TDLA30-10", "olla-sinr", -0.02),
        ({"interference": link.Bursts(8, 0.3, 4)}, "TDLA30-10", "olla-sinr", 0.1),
        ({"interference": link.Bursts(8, 0.3, 50), "sinr_error_db": None}, "TDLA30-10", "olla", 0.08),
        ({"interference": link.Bursts(8, 0.3, 4), "sinr_error_db": None}, "TDLA30-10", "olla", -0.02),
        ({"power_spread_db": 3, "missed_grants": 0.08}, "TDLC300-30", "olla-sinr", 0.03),
        ({"srs": replace(SMALL.srs, period_slots=80)}, "TDLA30-20", "olla-sinr", -0.02),
        ({"num_rx": 64}, "TDLC300-30", "olla", -0.02),
    ],
)
def test_the_gain_in_a_cell(changes, channel, baseline, least):
    setup = replace(SMALL, **changes)
    assert gain(setup, channel, 5 - 12 * (setup.num_rx > 4), 2000 if setup.num_rx > 4 else 16_000, baseline) > least


def test_an_srs_that_hops_is_predicted_hop_by_hop():
    assert gain(HOPPING, "EVA30", 8, 4000, "olla") > 0.08


def test_srs_that_are_regularly_missing_serve_as_a_longer_period():
    run, sparse = (trajectory(link.Link(phy.SRS(period_slots=period)), "EVA20", 10.0, 4000) for period in (2, 10))
    found = run.outcomes(*drive(run, heard=lambda number: number % 5 == 0))[1][1000:].mean()
    assert found > 0.97 * sparse.outcomes(*predictive([sparse])[0])[1][1000:].mean()


FLAWED_MEASURES = {
    "low": lambda grant, ack, sinr_db: sinr_db - 3,
    "high": lambda grant, ack, sinr_db: sinr_db + 3,
    "far too high": lambda grant, ack, sinr_db: sinr_db + 30,
    "wild at first": lambda grant, ack, sinr_db: sinr_db if grant > 10 else -100,
    "stepping": lambda grant, ack, sinr_db: sinr_db + 10 * (grant > 1000),
    "only of what decodes": lambda grant, ack, sinr_db: sinr_db if ack else -np.inf,
}


@pytest.mark.parametrize("measure", FLAWED_MEASURES.values(), ids=FLAWED_MEASURES)
def test_a_flawed_measure_of_the_sinr_does_no_harm(measure):
    run = trajectory(link.Link(sinr_error_db=0.5), "EVA10", 8.0, 3000)
    flawed, true = (
        run.outcomes(*played)[1][1500:].mean() for played in (drive(run, None, measure), *predictive([run]))
    )
    assert flawed > 0.97 * true


def test_a_rough_measure_of_the_sinr_counts_for_less():
    runs = [trajectory(link.Link(sinr_error_db=error_db), "EVA30", 8.0, 4000) for error_db in (3, None)]
    rough, none = (run.outcomes(*predictive([run])[0])[1][1000:].mean() for run in runs)
    assert rough > 0.97 * none


@pytest.mark.parametrize("sinr_error_db", [None, 0.5])
def test_it_recovers_from_a_second_of_lost_data(sinr_error_db):
    run = trajectory(link.Link(sinr_error_db=sinr_error_db), "EVA10", 12.0, 4000)
    usual = run.outcomes(*predictive([run])[0])[1]
    run.failures[2000:3000] = 1
    assert run.outcomes(*predictive([run])[0])[1][3100:3300].mean() > 0.9 * usual[3100:3300].mean()


def test_a_wide_user_takes_little_memory():
    assert len(pickle.dumps(link.Adapter(link.Link(phy.SRS(272, spacing_hz=30e3), 4)))) < 4e6


@pytest.mark.parametrize("baseline", ["olla", "olla-sinr", "wiener", "predictive"])
def test_the_environment_takes_the_cell(baseline):
    setup = replace(SMALL, power_spread_db=2, allocation_rb=(8, 24), missed_grants=0.1, max_transmissions=2)
    env = link.Environment("TDLC300-30", 5, 1000, setup)
    env.reset(seed=3)
    steps = [env.step(action) for action in env.baseline(baseline)]
    expected = link.simulate(baseline, "TDLC300-30", 5, 1000, 3, link=setup)
    assert [step[4]["bits"] for step in steps] == expected["bits"].tolist()
    assert all(step[0] in env.observation_space for step in steps)
    np.testing.assert_allclose([step[0][8:10] for step in steps[:-1]], expected[["power_db", "num_rb"]][1:], rtol=1e-6)


@pytest.mark.parametrize("baseline", ["olla", "predictive"])
def test_baselines_keep_their_target_in_short_episodes(baseline):
    env, acks = link.Environment(["EVA30", "CDL-B300-70"], 10, 200), []
    for seed in range(20):
        env.reset(seed=seed)
        acks += [env.step(action)[0][4] for action in env.baseline(baseline)]
    assert acks.count(-1) / (acks.count(-1) + acks.count(1)) < 0.125


def test_bad_input():
    for call, message in [
        (lambda: link.Link(tdd="DDDSU"), "falls in downlink slots"),
        (lambda: link.Link(tdd="DDX"), "pattern of D, S"),
        (lambda: link.Link(max_layers=2), "two layers need"),
        (lambda: link.Link(allocation_rb=17), "allocation_rb must be"),
        (lambda: link.Link(choose_rbs=True), "one size"),
        (lambda: link.Link(interference=8), "link.Bursts"),
        (lambda: link.Adapter().grant(4, [1, 3]), "consecutive"),
        (lambda: link.Adapter().grant(4, range(10, 17)), "from 0 to 15"),
        (lambda: link.Adapter().rank(4, []), "at least one part"),
        (lambda: link.Adapter().acknowledge(4, 0, True, 200), "sinr_db"),
        (lambda: link.Adapter().acknowledge(4, 0, True, np.ones(2)), "sinr_db"),
        (lambda: link.Adapter().acknowledge(4, 0, np.ones(2)), "True or False"),
        (lambda: link.Adapter().rank(4, range(8)), "a list of allocations"),
        (lambda: link.Adapter().grant(4, range(10**12)), "consecutive"),
        (lambda: link.Link.n78(period_ms=2.6), "period_ms must be one of"),
        (lambda: link.simulate("olla", "EVA5", 5, 100, 1, link=phy.SRS()), "must be a link.Link"),
        (lambda: link.compare("EVA5", seed=1, policies=[]), "at least one policy"),
        (lambda: link.simulate("olla-sinr", "EVA5", 5, 100, 1), "give sinr_error_db"),
        (lambda: link.simulate("known", "EVA5", 5, 100, 1, link=MIMO), "tables are for one port"),
        (lambda: link.compare("EVA5", seed=1, link=SMALL, num_rx=4), "either"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
