"""The chance of delivery, against made-up networks on other seeds than it was tuned on."""

import json

import numpy as np
import pandas as pd
import pytest

from fastchan import cli, maps
from fastchan.maps.logs.quantities import DELIVERY
from fastchan.maps.model.scale import Scale
from made_up_packets import Network

PLACES = np.random.default_rng(0).uniform(0, 4000, (1000, 2))


def built(folder, network, without=(), **options):
    network.log(network.route()).drop(columns=list(without)).to_csv(folder / "log.csv", index=False)
    return maps.ChannelDatabase.build(maps.read_log(folder / "log.csv"), 80, **options)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    networks = [Network(seed, level_db=-128) for seed in range(200, 204)]
    return [(network, built(tmp_path_factory.mktemp("log"), network)) for network in networks]


def assert_calibrated(chances, truths, within):
    table = pd.DataFrame({"chance": np.concatenate(chances) / 100, "truth": np.concatenate(truths)}).dropna()
    bins = table.groupby(np.digitize(table["chance"], [0.2, 0.5, 0.8])).mean()
    assert len(bins) == 4
    assert abs(bins["chance"] - bins["truth"]).max() < within
    assert ((table["chance"] - table["truth"]) ** 2).mean() < 0.5 * table["truth"].var()


def test_the_chance_is_calibrated(cases):
    answers = [db.query(PLACES, quantity="delivery") for _, db in cases]
    truths = [network.delivery(PLACES) for network, _ in cases]
    assert_calibrated([own.value_db for own in answers], truths, 0.12)  # four networks leave 0.04 to chance
    (low, high), truth = np.hstack([own.interval() for own in answers]), 100 * np.concatenate(truths)
    assert 0.8 < np.mean(((truth > low - 1) & (truth < high + 1))[np.isfinite(low)]) < 0.96


def test_one_gateways_chance_counts_what_only_others_heard(cases):
    chances = [db.query(PLACES, "gw0", quantity="delivery").value_db for _, db in cases]
    assert_calibrated(chances, [network.chances(PLACES)[0] for network, _ in cases], 0.12)


def test_with_sites_any_gateway_suffices_and_the_map_reaches_further(tmp_path):
    (network := Network(204, level_db=-126)).site_table().to_csv(tmp_path / "sites.csv", index=False)
    db, beyond = built(tmp_path, network, sites=tmp_path / "sites.csv"), 1.4 * PLACES - 800
    chances = db.query(beyond, quantity="delivery").value_db
    is_far = np.isnan(db.query(beyond).value_db) & np.isfinite(chances)
    singles = np.array([db.query(beyond[is_far], name, quantity="delivery").value_db for name in network.sites])
    assert is_far.sum() > 50
    assert np.mean(chances[is_far] - singles.max(axis=0)) > 2
    likeliest = db.query(beyond[is_far], quantity="delivery").cell_id
    assert np.mean(likeliest == np.array(list(network.sites))[singles.argmax(axis=0)]) > 0.7


def test_a_list_of_one_gateway_does_not_speak_for_the_ground_of_the_others(tmp_path):
    (network := Network(204, level_db=-126)).site_table()[:1].to_csv(tmp_path / "sites.csv", index=False)
    db, beyond = built(tmp_path, network, sites=tmp_path / "sites.csv"), 1.4 * PLACES - 800
    far = beyond[np.isnan(db.query(beyond).value_db)]
    chances = db.query(far, quantity="delivery").value_db
    assert np.isfinite(chances).sum() > 10
    assert np.nanmean(100 * network.delivery(far) - chances) < 15


def test_strong_ground_loses_the_ordinary_share_and_no_more(tmp_path):
    db = built(tmp_path, Network(205, gateways=1, level_db=-70, loss=0.15))
    np.testing.assert_allclose(np.nanquantile(db.query(PLACES, quantity="delivery").value_db, [0.01, 1]), 85, atol=3)
    assert maps.summarize(db, maps.Coverage.of(db, quantity="delivery"))["samples_covered_share"] == pytest.approx(
        0.85, abs=0.03
    )


def test_without_counters_the_packets_that_arrived_are_no_evidence(tmp_path):
    db = built(tmp_path, Network(206, gateways=1, level_db=-128), without=["fcnt"]).of_quantity("delivery")
    assert np.nanquantile(db.query(db.records[["x", "y"]]).value_db, 0.05) < 70
    assert "only packets that arrived" in db.decisions[0]


def test_the_probit_scale_has_the_moments_of_its_draws():
    scale, draws = Scale(DELIVERY, 6.0), np.random.default_rng(0).normal(4, 9, 100_000)
    shares = scale.inverse(draws)
    np.testing.assert_allclose(
        np.ravel(scale.moments(np.array([4.0]), np.array([9.0]))), [shares.mean(), shares.std()], 0.01
    )
    np.testing.assert_allclose(scale.inverse(scale.forward(np.array([1.0, 90.0]))), [1, 90])


def test_the_commands_draw_query_and_compare_it(cases, tmp_path, capsys):
    (db := cases[0][1]).save(path := tmp_path / "db.nc")
    outputs = [tmp_path / f"map.{suffix}" for suffix in ("tif", "html")]
    cli.app(
        ["map", str(path), "--quantity", "delivery", "--json", *(f"-o{own}" for own in outputs)], standalone_mode=False
    )
    report = json.loads(capsys.readouterr().out)
    assert (report["unit"], report["threshold_db"], report["held_out"]) == ("%", 90, None)
    assert all(own.stat().st_size for own in outputs)
    np.testing.assert_allclose(
        *(own.query(PLACES, quantity="delivery").value_db for own in (db, maps.ChannelDatabase.load(path))), atol=1e-3
    )


def test_what_cannot_be_done_says_why(cases):
    db = cases[0][1]
    with pytest.raises(ValueError, match="use the level"):
        maps.route(db, [[0, 200], [900, 200]], quantity="delivery")
    with pytest.raises(ValueError, match="use the level"):
        db.of_quantity("delivery").regridded(100)
    phone = maps.Log(pd.DataFrame({"x": range(0, 500, 10), "y": 0.0, "value_db": -90.0}), unit="dBm")
    with pytest.raises(ValueError, match="frame counter, or one of LoRa, as a column"):
        maps.ChannelDatabase.build(phone).of_quantity("delivery")
