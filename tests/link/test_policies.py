import numpy as np
import pandas as pd
import pytest

from fastchan import link, phy, wct
from fastchan._backend import backend_for
from fastchan.link.policies import POLICIES, Scheduler
from fastchan.link.trajectory import Heard, Trajectory

TYPES = wct.DEFAULT_TYPES
CANDIDATES = [phy.Channel.parse(name) for name in ("AWGN", "EVA5-low")]


def test_the_outer_loop_kernel_equals_a_plain_loop(device):
    rng, thresholds, groups = np.random.default_rng(0), np.linspace(-5, 20, 9), np.arange(9) // 3
    scores = rng.uniform(-9, 25, (500, 4))
    decodes = scores[:, groups] + rng.normal(-2, 2, (500, 1)) > thresholds
    with backend_for(device=device) as backend:
        out, on = backend.xp.empty((2, 500), np.int64), lambda a: backend.array(a, a.dtype)
        backend.run(
            "OuterLoop",
            on(scores),
            on(decodes),
            500,
            on(thresholds),
            on(groups),
            9,
            on(np.array([0.1, 0.9])),
            2,
            4,
            0.1,
            0.5,
            out,
        )
    for step, found in zip((0.1, 0.9), out.tolist(), strict=True):
        offset, chosen = 0, []
        for slot in range(500):
            if slot >= 4:
                sent = chosen[slot - 4]
                offset = min(0.5, offset + (step / 9 * (sent < 8) if decodes[slot - 4, sent] else -step * (sent > 0)))
            chosen.append(max(np.flatnonzero(scores[slot, groups] + offset >= thresholds), default=0))
        assert found == chosen


def test_the_policies_meet_their_goals():
    table = link.compare(TYPES, [3, 15], 12_000, seed=7)
    assert list(table.columns[:6]) == ["policy", "channel", "snr_db", "median_mcs", "bler", "throughput_bps"]
    assert (table["throughput_bps"] <= table["clairvoyant_bps"]).all()
    for _, rows in table.groupby("snr_db"):
        speed, bler = (rows.groupby("policy")[column].mean() for column in ("throughput_bps", "bler"))
        assert speed["recognized"] > 0.98 * speed["known"] > speed["random"]
        assert speed["predictive"] > speed["olla"]
        assert bler[["known", "recognized", "predictive"]].max() <= 0.1
        assert bler["olla"] < 0.13


def test_prediction_pays_on_a_fast_channel():
    candidates = ["EPA5", "EVA5", "EVA70", "ETU300"]
    table = link.compare("EVA70", [9, 17], 8000, seed=7, candidates=candidates, policies=["olla", "predictive"])
    olla, predictive = (table[table["policy"] == name] for name in ("olla", "predictive"))
    assert np.mean(predictive["throughput_bps"].to_numpy() / olla["throughput_bps"]) > 1.12
    assert predictive["bler"].max() <= 0.1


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
            run.heard.y[150:] *= 0.05
            run.heard, run.decodes[300:] = Heard(setup, run.heard.y, 600), False
        choices.append(getattr(Scheduler(setup, CANDIDATES, "wideband", None, (), 100), policy)(run))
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


@pytest.mark.parametrize(("policy", "slots"), [("olla", 1500), ("predictive", 100), ("recognized", 2000)])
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


@pytest.mark.parametrize("channel", ["ETU300", "ETU5"])
def test_prediction_keeps_up_with_olla_on_an_unknown_type(channel):
    table = link.compare(channel, 8, 8000, seed=2, candidates=["AWGN", "EPA5"], policies=["olla", "predictive"])
    olla, predictive = table["throughput_bps"]
    assert predictive > 0.97 * olla
    assert table["bler"][1] < 0.11


def test_tables_export(tmp_path):
    link.calibrate("AWGN").to_csv(tmp_path / "table.csv")
    table = pd.read_csv(tmp_path / "table.csv")
    sinr_db = 10 * np.log10(link.Link().sinr(10 ** (table["min_snr_db"] / 10), 1))
    np.testing.assert_allclose(sinr_db, link.Link().schemes.needed_db(0.1), atol=0.4)
    assert (table["min_mi_bits"] > table["qm"] * table["code_rate"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"num_rx": 4, "tables": [link.calibrate("AWGN")]}, "another link"),
        (lambda: {"recognizer": wct.Likelihood()}, "candidates as its types"),
        (lambda: {"policies": ["best"]}, "policy must be one of"),
        (lambda: {"policies": {"mine": lambda _: lambda _: 29}}, "from 0 to 28"),
        (lambda: {"srs": phy.SRS(num_ports=2)}, "one port"),
        (lambda: {"report": "cqi"}, "report must be"),
        (lambda: {"delay_ms": -1}, "delay_ms"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        link.compare("AWGN", 10, 100, seed=1, **options())
