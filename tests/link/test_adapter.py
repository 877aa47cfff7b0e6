import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from fastchan import link, phy
from fastchan.link.trajectory import Trajectory

JUMPS = phy.Impairments(per_occasion=True)
LINK = link.Link()


def trajectory(name, snr_db=12.0, slots=3000, setup=LINK):
    return Trajectory(setup, phy.Channel.parse(name), np.broadcast_to(snr_db, slots) * 1.0, 1, "evaluation/0")


def drive(run, heard=lambda index: True, ack_delay=4, scale=1):
    """As a user would: the MCS of each slot."""
    adapter, chosen = link.Adapter(run.link), []
    for slot in range(len(run.snr_db)):
        if slot >= 4 and slot % 2 == 0 and heard(slot // 2 - 2):
            adapter.hear(scale * run.y[slot // 2 - 2], slot - 4)
        if (sent := slot - ack_delay) >= 0:
            adapter.acknowledge(sent, chosen[sent], run.failures[sent, 0, chosen[sent]] == 0)
        chosen.append(adapter.choose(slot))
    return np.array(chosen)


def against_olla(channel, snr_db, slots=4000, skipped=1000, **options):
    runs = [
        link.simulate(p, channel, snr_db, slots, 3, link=link.Link(**options))[skipped:] for p in ("predictive", "olla")
    ]
    return runs[0]["bits"].mean() / runs[1]["bits"].mean() - 1, 1 - runs[0]["ack"].mean()


@pytest.mark.parametrize(
    ("channel", "options", "least"),
    [
        ("ETU50", {}, 0.15),
        ("TDLC300-90", {}, 0.14),
        ("EVA110", {}, 0.06),
        ("TDLC300-90", {"impairments": phy.Impairments(frequency_hz=2000)}, 0.14),
        ("EVA40", {"impairments": JUMPS}, 0.08),
        ("EVA50", {"srs": phy.SRS(16, 4, 1, spacing_hz=30e3, period_slots=4)}, 0.09),
        ("EVA70", {"bler_target": 0.01}, 0.3),
        ("EVA20", {"srs": phy.SRS(period_slots=20)}, 0.04),
        # Here prediction cannot pay. One standard error of these gains is about 1%.
        ("AWGN", {}, -0.02),
        ("AWGN", {"impairments": JUMPS}, -0.02),
        ("EVA500", {}, -0.03),
        ("EVA70", {"delay_ms": 40}, -0.03),
    ],
)
def test_the_gain_over_a_tuned_outer_loop(channel, options, least):
    gain, bler = against_olla(channel, 11, **options)
    target = options.get("bler_target", 0.1)
    assert gain > least
    assert bler < target + (target / 3000) ** 0.5


@pytest.mark.parametrize("channel", ["AWGN", "EVA300"])
def test_a_step_in_snr_costs_no_more_than_it_costs_an_outer_loop(channel):
    assert against_olla(channel, np.repeat([22, 7], [1500, 2000]), 3500, 1500)[0] > -0.03


def test_a_prediction_that_aliasing_spoils_is_dropped():
    times, rng = np.arange(8010) * 5e-4, np.random.default_rng(0)
    dopplers_hz = np.array([[-420], [-140], [90], [380]]) + rng.uniform(-20, 20, (4, 2))
    gains = np.exp(2j * np.pi * times[:, None, None] * dopplers_hz.T)[:, :, None]
    gain, bler = against_olla(phy.Recorded(gains, [0, 1e-8, 2e-8, 3e-8], 5e-4), 10)
    assert (gain > -0.05, bler < 0.11) == (True, True)


def test_it_follows_the_timing_as_it_drifts():
    run = trajectory("EVA10", slots=4000)
    usual = run.outcomes(drive(run), run.usual_options)[1][3000:].mean()
    run.y *= np.exp(
        -2j * np.pi * np.linspace(0, 6e-6, 2000).clip(0, 3e-6)[:, None, None, None, None] * LINK.srs.offsets_hz
    )
    assert run.outcomes(drive(run), run.usual_options)[1][3000:].mean() > 0.97 * usual


def test_a_user_gets_the_simulators_choices_at_any_scale():
    run, expected = trajectory("EVA70", slots=1000), link.simulate("predictive", "EVA70", 12, 1000, 1)["mcs"]
    np.testing.assert_array_equal(drive(run), expected)
    for scale in 2.0**-30, 2.0**30:
        assert np.mean(drive(run, scale=scale) == expected) > 0.95


def test_missing_srs_and_late_acks():
    run, lost = trajectory("EVA40", slots=4000), np.random.default_rng(0).random(2000) < 0.1
    lost[200:300] = True
    failed, bits = run.outcomes(drive(run, lambda index: not lost[index], ack_delay=40), run.usual_options)
    assert failed[200:].mean() < 0.1
    assert bits[1000:].mean() > 1.08 * link.simulate("olla", "EVA40", 12, 4000, 1)["bits"][1000:].mean()


@pytest.mark.parametrize(("channel", "loss_db"), [("AWGN", 5), ("AWGN", -3), ("EVA30", 5)])
def test_acks_teach_it_how_much_worse_or_better_data_fares(channel, loss_db):
    run, matched = trajectory(channel, 8 + loss_db, 4000), trajectory(channel, 8, 4000)
    run.failures = matched.failures
    found, ideal = (run.outcomes(drive(own), run.usual_options)[1][3000:].mean() for own in (run, matched))
    assert found > 0.95 * ideal


def test_memory_stops_growing():
    adapter, y, sizes = link.Adapter(), phy.sound("EVA70", LINK.srs, 4500, 12, 1, continuous=True), []
    for index, srs in enumerate(y):
        adapter.hear(srs, 2 * index)
        adapter.choose(2 * index + 4)  # never acknowledged
        if index in (1999, 4499):
            sizes.append(len(pickle.dumps(adapter)))
    assert sizes[1] < 1.02 * sizes[0]


@pytest.mark.parametrize(
    "setup", [link.Link(phy.SRS(4, 8, 1), 1, 0), link.Link(phy.SRS(8, 4, 4, period_slots=80, offset_slots=7), 8, 900)]
)
@pytest.mark.parametrize("snr_db", [-30, 100])
def test_extreme_links(setup, snr_db):
    with np.errstate(all="raise", under="ignore"):
        mcs = link.simulate("predictive", "EPA0", snr_db, 1000 + 10 * setup.srs.period_slots, 1, link=setup)["mcs"]
    assert mcs[-50:].median() == (0 if snr_db < 0 else 28)


def test_bad_input_changes_nothing():
    adapter, y = link.Adapter(), phy.sound("AWGN", LINK.srs, 20, 10, 1)
    adapter.hear(np.zeros_like(y[0]), 0)
    assert adapter.choose(4) == 0
    for index in range(20):
        adapter.hear(y[index], 2 * index)
    before = pickle.dumps(adapter)
    for call, message in [
        (lambda: adapter.hear(y, 40), r"one SRS of this link is \[2, 1, 2, 96\]"),
        (lambda: adapter.hear(y[0] * np.nan, 40), "NaN"),
        (lambda: adapter.hear(y[0], 41), "carries no SRS"),
        (lambda: adapter.hear(y[0], 38), "in order"),
        (lambda: adapter.acknowledge(4, 29, True), "mcs must be"),
        (lambda: adapter.acknowledge(4, 0, "nack"), "True or False"),
        (lambda: adapter.choose(-1), "slot must be"),
        (lambda: link.Adapter(LINK.srs), "link.Link"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert pickle.dumps(adapter) == before


def test_adapters_in_threads_agree_and_leave_blas_as_it_was():
    run, before = trajectory("EVA40", slots=600), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(drive, [run] * 4))
    assert threadpool_info() == before
    for chosen in results:
        np.testing.assert_array_equal(chosen, results[0])


def test_a_repeated_ack_counts_once():
    run, chosen = trajectory("AWGN", slots=200), []
    for repeats in 1, 5:
        adapter = link.Adapter()
        for index, y in enumerate(run.y):
            adapter.hear(y, 2 * index)
        mcs = adapter.choose(204)
        for _ in range(repeats):
            adapter.acknowledge(204, mcs, False)
        chosen.append(adapter.choose(205))
    assert chosen[0] == chosen[1] < mcs
