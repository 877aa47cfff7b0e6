"""Maps of other quantities, and filters."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastchan import maps
from fastchan.maps.model.scale import Scale
from made_up_logs import drives, road_level

FAULTS = Path(__file__).parents[2] / "data/faults"
ROAD = np.column_stack([np.arange(20, 1480, 10.0), np.zeros(146)])


def build(table, **options):
    return maps.ChannelDatabase.build(maps.Log(table, unit="dBm"), **options)


def with_rates(count, seed):
    table, rng = drives(count, seed, length_m=1500), np.random.default_rng(seed)
    margin = table["value_db"] + 100
    rate = np.maximum(8 * margin + rng.normal(0, 30, len(table)), 0) ** 2
    return table.assign(throughput=rate, latency=90 * np.exp(rng.normal(-margin / 15, 0.4)))


@pytest.mark.parametrize("options", [{}, {"value": "sinr"}])
def test_sinr_is_the_servers(options):
    db = maps.ChannelDatabase.build(maps.read_log(FAULTS / "sinr.csv", **options))
    answer = db.query(lat=[48], lon=[11.004], quantity="sinr")
    assert (answer.value_db[0], answer.cell_id[0]) == (pytest.approx(-3, abs=1.5), "strong")


@pytest.mark.parametrize("options", [{}, {"value": "DL_bitrate"}])
def test_a_bit_rate_is_mapped_in_its_own_unit(options):
    log = maps.read_log(path := FAULTS / "sector_id_and_networkmode.csv", **options)
    coverage = maps.Coverage.of(maps.ChannelDatabase.build(log), quantity="DL_bitrate")
    assert (log.dropped, coverage.unit, coverage.threshold_db) == ({}, "kbit/s", 1000)
    assert coverage.value_db[np.isfinite(coverage.value_db)].mean() == pytest.approx(
        pd.read_csv(path)["DL_bitrate"].mean(), rel=0.2
    )


@pytest.mark.parametrize("name", ["throughput", "latency"])
def test_skewed_quantities_have_honest_means_intervals_and_chances(name, tmp_path):
    build(with_rates(6, 0)).save(tmp_path / "db.nc")
    db, new = maps.ChannelDatabase.load(tmp_path / "db.nc"), with_rates(6, 1)
    answer = pickle.loads(pickle.dumps(db.query(new[["x", "y"]], quantity=name)))
    low, high = answer.interval()
    assert low.min() >= 0
    assert new[name].between(low, high).mean() == pytest.approx(0.9, abs=0.05)
    assert answer.value_db.mean() == pytest.approx(new[name].mean(), rel=0.12)
    coverage = maps.Coverage.of(db, threshold := new[name].median(), quantity=name)
    chance = coverage.probability.ravel()[coverage.grid.locate(new[["x", "y"]].to_numpy())]
    is_good = new[name] > threshold if name == "throughput" else new[name] < threshold
    assert is_good[chance > 0.8].mean() > 0.8 > 0.2 > is_good[chance < 0.2].mean()


@pytest.mark.parametrize("name", ["throughput", "latency", "Speed (km/h)"])
def test_moments_equal_those_of_draws(name):
    scale = Scale.suiting(name, np.array([3.0, 20, 100, 400]))
    draws = scale.inverse(np.random.default_rng(0).normal(-6, 7, 400_000))
    assert np.ravel(scale.moments(np.array([-6.0]), np.array([7.0]))) == pytest.approx(
        [draws.mean(), draws.std()], rel=0.03
    )


def test_other_quantities_are_fitted_only_when_asked_for_and_follow_updates():
    db = build(drives(1, length_m=1500))
    with pytest.raises(ValueError, match="no quantity 'latency'"):
        db.query(ROAD, quantity="latency")
    db.update(maps.Log(drives(1, 1, length_m=1500).assign(latency=40.0), unit="dBm"))
    assert not db._by_quantity
    np.testing.assert_allclose(db.query(ROAD, quantity="ping").interval(0)[0], 40, rtol=1e-4)
    db.update(maps.Log(drives(1, 2, length_m=1500).assign(latency=90.0), unit="dBm"), old_weight=0)
    np.testing.assert_allclose(db.query(ROAD, quantity="ping").interval(0)[0], 90, rtol=1e-4)


@pytest.fixture(scope="module")
def two_days():
    """Band 3 on the first day, and band 20, 15 dB stronger, on the second."""
    table = drives(2, pass_db=0.1, length_m=1500)
    second = table["time"].dt.day == 2
    labels = {
        "technology": "LTE",
        "operator": "26201",
        "operator_name": "Telekom.de",
        "carrier": np.where(second, "6300", "1300"),
    }
    log = maps.Log(table.assign(value_db=table["value_db"] + 15 * second, **labels), unit="dBm")
    return log, maps.ChannelDatabase.build(log, 10)


@pytest.mark.parametrize(
    ("filters", "gain_db"),
    [
        ({"since": "2026-01-02"}, 15),
        ({"until": "2026-01-01"}, 0),
        ({"until": "2026-01-02T00:30+01:00"}, 0),
        ({"band": "B20"}, 15),
        ({"band": 3, "operator": "262-01"}, 0),
        ({"carrier": ["6300"], "operator": "telekom.de"}, 15),
    ],
)
def test_logs_and_databases_filter_alike(two_days, filters, gain_db):
    log, db = two_days
    found = db.filtered(**filters).query(ROAD).value_db
    np.testing.assert_allclose(
        found, maps.ChannelDatabase.build(log.filtered(**filters), 10).query(ROAD).value_db, atol=1e-3
    )
    assert np.mean(found - road_level(ROAD[:, 0])) == pytest.approx(gain_db, abs=0.5)


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"band": "n78"}, "no record has the band 'n78'; there are: 20, 3"),
        ({"since": "02/01/2026"}, "write it as 2026-03-14"),
        ({"since": "2027-01-01"}, "they run from 2026-01-01"),
        ({"ssid": "home"}, "none names one"),
        ({"band": 3, "since": "2026-01-02"}, "all the filters together"),
        ({"within": "POLYGON((0 99, 9 99, 9 90, 0 99))"}, "no record lies within"),
    ],
)
def test_a_filter_that_leaves_nothing_says_why(two_days, filters, message):
    for source in two_days:
        with pytest.raises(ValueError, match=message):
            source.filtered(**filters)


def test_an_operator_is_chosen_by_name_or_number(two_days):
    assert {two_days[1].choose(operator=name)[0].network.operator for name in ("TELEKOM.DE", "262 1", 26201)} == {
        "26201"
    }


def test_an_ssid_takes_its_own_strongest_access_point():
    xy = np.random.default_rng(0).uniform(0, 40, (60, 2))
    scans = [
        pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "value_db": level, "cell_id": f"02:00:00:00:00:0{i}", "ssid": ssid})
        for i, (ssid, level) in enumerate([("Cafe", -40.0), ("Office", -60.0), ("Office", -80.0)])
    ]
    db = build(pd.concat(scans, ignore_index=True).assign(technology="WiFi"))
    assert [own.query(xy[0]).value_db[0] for own in (db, db.filtered(ssid="office"))] == pytest.approx(
        [-40, -60], abs=0.1
    )


def test_a_polygon_clips_the_records_and_the_map(tmp_path):
    ring = [[11.002, 47.9], [11.005, 47.9], [11.005, 48.1], [11.002, 48.1], [11.002, 47.9]]
    (path := tmp_path / "area.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    log = maps.read_log(FAULTS / "sinr.csv")
    maps.ChannelDatabase.build(log).filtered(within=path).save(tmp_path / "db.nc")
    for db in maps.ChannelDatabase.build(log.filtered(within=path)), maps.ChannelDatabase.load(tmp_path / "db.nc"):
        for quantity in None, "sinr":
            assert np.isnan(db.query(lat=[48] * 2, lon=[11.0049, 11.0051], quantity=quantity).value_db).tolist() == [
                False,
                True,
            ]


def test_degrees_are_caught_in_a_query():
    db = maps.ChannelDatabase.build(maps.read_log(FAULTS / "sinr.csv"))
    with pytest.raises(ValueError, match="look like degrees"):
        db.query([[48.0, 11.004]])
    with pytest.raises(ValueError, match="north before east"):
        db.query(db.records[["y", "x"]])
