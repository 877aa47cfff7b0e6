import numpy as np
import pandas as pd
import pytest

import fastchan
from fastchan import link, phy, wct
from fastchan.link import comparison
from fastchan.link.policies import POLICIES, Scheduler
from fastchan.link.trajectory import Trajectory
from fastchan.phy.estimation.front_end import FrontEnd
from link_references import combined_sinr

TYPES = wct.DEFAULT_TYPES
CANDIDATES = [phy.Channel.parse(name) for name in ("AWGN", "EVA5-low")]


def test_a_sweep_is_the_same_in_threads_and_processes_and_your_own_policy_stays_here(monkeypatch):
    def sweep(threads, policies=None):
        fastchan.set_num_threads(threads)
        try:
            return link.compare(CANDIDATES, [5, 15], 400, seed=3, policies=policies)
        finally:
            fastchan.set_num_threads(None)

    def mine(setup):
        made.append(setup)
        return lambda feedback: 0

    made, spread, alone = [], [], sweep(1)
    in_processes = comparison.in_processes
    monkeypatch.setattr(comparison, "_LEAST_SPREAD_SLOTS", 0)
    monkeypatch.setattr(comparison, "in_processes", lambda *given: spread.append(1) or in_processes(*given))
    for threads in 2, 3:
        pd.testing.assert_frame_equal(sweep(threads), alone, check_exact=True)
    sweep(3, {"mine": mine, "predictive": "predictive"})
    assert (len(spread), len(made)) == (1, 16)


def test_the_policies_meet_their_goals():
    table = link.compare(TYPES, [3, 15], 12_000, seed=7, policies=POLICIES[:4])
    assert list(table.columns[:6]) == ["policy", "channel", "snr_db", "median_mcs", "bler", "throughput_bps"]
    assert (table["throughput_bps"] <= table["clairvoyant_bps"]).all()
    for _, rows in table.groupby("snr_db"):
        speed, bler = (rows.groupby("policy")[column].mean() for column in ("throughput_bps", "bler"))
        assert speed["recognized"] > 0.98 * speed["known"] > speed["random"]
        assert bler[["known", "recognized"]].max() <= 0.1
        assert bler["olla"] < 0.13


def test_acks_back_recognized_off_on_a_channel_that_is_not_listed():
    table = link.compare("EPA70-high", 12, 8000, seed=7, candidates=CANDIDATES, policies=["recognized", "random"])
    recognized, random = table["bler"]
    assert recognized < 0.11 < 0.2 < random


@pytest.mark.parametrize("report", ["long-term", "wideband", "per-subcarrier"])
def test_a_table_holds_its_target_without_wasting_it(report):
    table = link.compare("EVA70-high", [4, 8, 12, 16], 8000, seed=7, report=report, policies=["known"])
    assert 0.05 < table["bler"].mean() < 0.1


@pytest.mark.parametrize("policy", POLICIES)
def test_no_policy_sees_the_future(policy):
    setup, choices = link.Link(), []
    for sabotage in False, True:
        run = Trajectory(setup, CANDIDATES[1], np.full(600, 10.0), 1, "test")
        if sabotage:  # the SRS and the ACK of slot 300 arrive in slot 304
            run.y[150:] *= 0.05
            run.failures[300:] = 1
        choices.append(Scheduler(setup, CANDIDATES, "wideband", None, (), 100).play(policy, [run])[0].mcs)
    np.testing.assert_array_equal(choices[0][:304], choices[1][:304])
    assert (choices[0][304:] != choices[1][304:]).any()


def test_a_users_policy_sees_what_has_arrived_and_shares_the_luck():
    seen = []

    def fixed(setup):
        return lambda feedback: seen.append((feedback.slot, len(feedback.srs), feedback.acks.tolist())) or 20

    run = link.simulate(fixed, "EVA70", 12, 50, seed=1)
    assert [row[:2] for row in seen[3:9]] == [(3, 0), (4, 1), (5, 1), (6, 2), (7, 2), (8, 3)]
    assert seen[-1][2] == run["ack"][:46].tolist()
    table = link.compare("AWGN", 30, 100, seed=1, policies={"mine": lambda _: lambda _: 28, "known": "known"})
    assert table["throughput_bps"].tolist() == [10_760_000] * 2


@pytest.mark.parametrize(("policy", "slots"), [("olla", 200), ("predictive", 100), ("recognized", 2000)])
def test_recovery_after_a_step_down(policy, slots):
    snr_db = np.repeat([22.0, 7.0], [2000, slots + 1500])
    stepped, steady = (link.simulate(policy, "EVA70", snr, len(snr_db), 1)[2000 + slots :] for snr in (snr_db, 7.0))
    assert abs(stepped["mcs"].mean() - steady["mcs"].mean()) < 1
    assert 1 - stepped["ack"].mean() < 0.15


def test_too_low_an_snr_sends_the_lowest_mcs():
    table = link.compare(CANDIDATES, -25, 400, seed=1)
    assert (table[["median_mcs", "throughput_bps"]] == 0).all(axis=None)
    assert (table["bler"] == 1).all()


def test_an_unknown_type_takes_the_most_cautious_table():
    run = link.simulate("recognized", "ETU70", 20, 1500, 1, candidates=CANDIDATES)[200:]
    cautious = link.simulate("random", "ETU70", 20, 1500, 1, candidates=CANDIDATES[1:])[200:]
    pd.testing.assert_frame_equal(run, cautious)


def test_known_holds_its_target_where_the_tones_are_far_apart():
    srs = phy.SRS(16, 4, spacing_hz=30e3, period_slots=16)
    table = link.compare("EVA70", [18, 30], 8000, seed=7, srs=srs, policies=["known"])
    assert table["bler"].max() < 0.12
    assert table["median_mcs"].tolist()[1] == 28


@pytest.mark.parametrize("policy", [*POLICIES, lambda _: lambda _: 20])
def test_harq_takes_the_slot_of_each_nack(policy):
    run = link.simulate(
        policy, "EVA5-low", np.tile([14.0] * 9 + [-9.0], 60), 600, 1, link=link.Link(max_transmissions=2)
    )
    failed = np.flatnonzero((run["mcs"] >= 0) & ~run["ack"])
    assert np.flatnonzero(run["mcs"] < 0).tolist() == (failed[failed < 596] + 4).tolist()
    assert (run["bits"][failed] > 0).mean() > 0.5
    assert not run["bits"][run["mcs"] < 0].any()


@pytest.mark.parametrize(("short_db", "slots"), [(-1.5, 1), (1.5, 2), (3.9, 3), (8, np.inf)])
def test_soft_combining_adds_the_copies_powers(short_db, slots):
    setup, snrs_db = link.Link(phy.SRS(104, period_slots=2)), np.linspace(-10, 20, 3001)
    sinrs_db = 10 * np.log10(combined_sinr(2 * 10 ** (snrs_db / 10), 1))
    snr_db = np.interp(setup.schemes.middle_db[20] - short_db, sinrs_db, snrs_db)
    fixed = {"fixed": lambda _: lambda _: 20}
    table = link.compare("AWGN", snr_db, 288, seed=1, srs=setup.srs, max_transmissions=3, policies=fixed)
    assert table["throughput_bps"][0] == pytest.approx(setup.schemes.bits[20] * 1000 / slots)
    assert table["bler"][0] == (slots > 1)


def test_a_recording_is_a_channel():
    gains = phy.tap_gains("EVA40", np.arange(2100) * 1e-3, seed=3, num_rx=2, stream="evaluation/0")[0]
    gains, delays_s = gains.transpose(2, 0, 1, 3), np.array(phy.Channel("EVA").taps.delays_ns) * 1e-9
    recorded, power_db = phy.Recorded(1e-5 * gains, delays_s, 1e-3), 10 * np.log10(np.mean(abs(gains) ** 2) * 9)
    played, modelled = (
        link.simulate(lambda _: lambda _: 20, channel, snr_db, 2000, 3)["ack"]
        for channel, snr_db in ((recorded, 10 + power_db), ("EVA40", 10))
    )
    assert 0.3 < played.mean() < 0.9
    assert (played == modelled).mean() > 0.98
    table = link.compare(recorded, 10, 1000, seed=1)
    assert table["policy"].tolist() == ["olla", "predictive"]
    assert table["throughput_bps"][1] > 1.1 * table["throughput_bps"][0]
    for call, message in [
        (lambda: link.compare(recorded, 10, 2000, seed=1), "ends at 2.099 s, which leaves 1,093 slots"),
        (lambda: link.simulate("predictive", recorded, 10, 3000, 1), "ends at 2.099 s"),
        (lambda: link.simulate("known", recorded, 10, 100, 1), "needs the channel's type"),
        (lambda: link.simulate("recognized", recorded, 10, 100, 1), "give candidates"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_tables_export(tmp_path):
    link.calibrate("AWGN").to_csv(tmp_path / "table.csv")
    table = pd.read_csv(tmp_path / "table.csv")
    sinr_db = 10 * np.log10(combined_sinr(10 ** (table["min_snr_db"] / 10), 1))
    np.testing.assert_allclose(sinr_db, link.Link().schemes.needed_db(0.1), atol=0.4)
    assert (table["min_mi_bits"] > table["qm"] * table["code_rate"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"num_rx": 4, "tables": [link.calibrate("AWGN")]}, "another link"),
        (lambda: {"recognizer": wct.Likelihood()}, "candidates as its types"),
        (lambda: {"policies": ["best"]}, "policy must be one of"),
        (lambda: {"policies": {"mine": lambda _: lambda _: 29}}, "from 0 to 28"),
        (lambda: {"srs": phy.SRS(num_ports=4)}, "one port"),
        (lambda: {"report": "cqi"}, "report must be"),
        (lambda: {"delay_ms": -1}, "delay_ms"),
        (lambda: {"max_transmissions": 0}, "max_transmissions"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        link.compare("AWGN", 10, 100, seed=1, **options())


def test_each_srs_is_cleaned_once_unless_the_recognizer_allows_for_more_timing_error(monkeypatch):
    cleaned, clean = [], FrontEnd.__call__
    monkeypatch.setattr(FrontEnd, "__call__", lambda self, y: cleaned.append(len(y)) or clean(self, y))
    for timing_ns, times in (100, 1), (900, 2):
        setup = link.Link(impairments=phy.Impairments(timing_ns=timing_ns))
        run, recognizer = (
            Trajectory(setup, CANDIDATES[1], np.full(200, 10.0), 1, "a"),
            wct.Likelihood(CANDIDATES, setup.srs, 2, setup.impairments),
        )
        alone = recognizer.accumulate(run.y)
        cleaned.clear()
        np.testing.assert_array_equal(recognizer._accumulate(run.y, True, run.occasions)[1], alone[1])
        assert sum(cleaned) == times * len(run.y)
