"""Layers with a site, where their transmitter was not heard."""

import numpy as np
import pandas as pd
import pytest

from fastchan import maps
from fastchan.maps.model.joint import JointModel
from made_up_packets import Network
from made_up_towns import Town
from map_references import rmse

TOWN = Town(4, blocks=(9, 5))
PLACES = np.random.default_rng(0).uniform(0, 1, (400, 2)) * TOWN.size_m
LEVELS = dict(zip(TOWN.sites, TOWN.levels(PLACES), strict=True))
SITES = pd.DataFrame([(name, *site[:5]) for name, site in TOWN.sites.items()])
SITES.columns = ["id", "x_m", "y_m", "mast", "height_m", "azimuth"]


def built(folder, table, sites, resolution=20):
    table.to_csv(folder / "log.csv", index=False)
    sites.to_csv(folder / "sites.csv", index=False)
    return maps.ChannelDatabase.build(maps.read_log(folder / "log.csv"), resolution, sites=folder / "sites.csv")


def errors(db):
    return np.concatenate([db.query(PLACES, name).value_db - level for name, level in LEVELS.items()])


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return errors(built(tmp_path_factory.mktemp("plain"), TOWN.drives(2, turns=50), SITES))


def test_a_cell_is_no_stronger_than_the_one_that_served(tmp_path, plain, monkeypatch):
    monkeypatch.setattr(JointModel, "_with_misses", lambda self, heard, *_: heard)
    alone = errors(built(tmp_path, TOWN.drives(2, turns=50), SITES))
    assert abs(np.nanmean(plain)) < 0.7 * np.nanmean(alone)
    assert np.nanmean(plain**2) < 0.7 * np.nanmean(alone**2)


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_band_that_the_phone_seldom_uses_is_not_taken_for_weak(tmp_path, is_listed):
    other = TOWN.drive(5, turns=25)
    other = other.assign(cell_id="L" + other["cell_id"], rsrp=other["rsrp"] + 12)
    sites = pd.concat([SITES.assign(frequency_mhz=2600), SITES.assign(id="L" + SITES["id"], frequency_mhz=800)])
    db = built(tmp_path, pd.concat([TOWN.drives(2, turns=50), other]), sites.iloc[:, : 6 + is_listed])
    best = np.max(list(LEVELS.values()), axis=0)
    low = [
        (db.query(PLACES, "L" + name).value_db - 12 - level)[level == best]
        for name, level in LEVELS.items()
        if "L" + name in set(other["cell_id"])
    ]
    assert abs(np.nanmean(np.concatenate(low))) < 3


def test_a_reused_id_does_not_spoil_its_mast(tmp_path, plain):
    table, far = TOWN.drives(2, turns=50), TOWN.drive(7, turns=60)
    far = far[far["cell_id"] == "2-1"].assign(cell_id="1-1", x_m=lambda own: own["x_m"] + 1500)
    reused = built(tmp_path, pd.concat([table, far]), SITES)
    there = far[["x_m", "y_m"]].to_numpy()
    assert np.nanmean(errors(reused) ** 2) < 1.3 * np.nanmean(plain**2)
    assert rmse(reused.query(there, "1-1").value_db, far["rsrp"]) < 4
    assert np.nanmax(reused.query(there, "1-2").value_db) < far["rsrp"].median() - 20


def test_a_gateways_layer_counts_the_packets_that_it_missed(tmp_path):
    network, rng = Network(3, gateways=5, level_db=-128), np.random.default_rng(0)
    spots, others = rng.uniform(0, network.side_m, (2, 250, 2))
    db = built(
        tmp_path, network.log(np.repeat(spots, 5, axis=0)).drop(columns=["time", "fcnt"]), network.site_table(), 50
    )
    later, found, inside = network.log(others, outing=1), [], []
    for (name, rows), level in zip(later.groupby("gateway_id"), network.levels(others), strict=True):
        found.append(db.query(others, name).value_db - level)
        sensitivity_db = db.layers[db.select(name)[0]].model["sensitivity_db"]
        heard = db.query(rows[["x_m", "y_m"]].to_numpy(), name).if_heard(sensitivity_db)
        inside.append(rows["rssi"].between(*heard.interval()))
    assert abs(np.nanmean(found)) < 2.5
    assert pd.concat(inside).mean() == pytest.approx(0.9, abs=0.05)


def test_what_is_heard_has_the_moments_of_a_simulation():
    rng = np.random.default_rng(0)
    levels = rng.normal([-150, -135, -100], 8, (400_000, 3))
    levels[levels < rng.normal(-137, 3, levels.shape)] = np.nan
    value = np.float32([-150, -135, -100, -np.inf, np.nan, -400])
    heard = maps.Answer(value, np.float32([8, 8, 8, np.nan, np.nan, 8]), np.full(6, None)).if_heard(-137)
    np.testing.assert_allclose(heard.value_db[:5], [*np.nanmean(levels, axis=0), -np.inf, np.nan], atol=0.1)
    np.testing.assert_allclose(heard.std_db[:3], np.nanstd(levels, axis=0), atol=0.1)
    assert 0 < heard.std_db[5] < 3


def test_a_new_site_is_weak_where_the_logged_ones_all_were(tmp_path):
    network, spots = Network(5, gateways=6, level_db=-105), np.random.default_rng(0).uniform(0, 4000, (300, 2))
    table = network.log(spots).drop(columns=["time", "fcnt"])
    table["rssi"] -= 15 * (np.hypot(table["x_m"] - 1000, table["y_m"] - 2000) < 600)
    db = built(tmp_path, table, network.site_table(), 100)
    plan = maps.plan(pd.DataFrame({"id": ["new"], "x_m": 2000, "y_m": 2000}), survey=db, radius_m=1500)
    in_wood, in_open = plan.query([[1000, 2000], [3000, 2000]])["value_db"]
    assert 8 < in_open - in_wood < 22


def test_a_site_that_is_heard_again_beyond_a_gap_stays_one_transmitter(tmp_path):
    x = np.r_[np.arange(50.0, 300, 5), np.arange(1700.0, 1900, 5)]
    table = pd.DataFrame({"x_m": x, "y_m": 40 * np.sin(x), "cell_id": "A", "rsrp": -30 - 20 * np.log10(x)})
    db = built(tmp_path, table, pd.DataFrame({"id": ["A"], "x_m": 0, "y_m": 0}))
    assert JointModel(db.records, db.recipe, {"A": db.recipe.sites[0][1]}, 0).names == ["A"]


def test_a_plan_counts_as_covered_what_the_surveys_gateways_can_hear(tmp_path):
    network = Network(6, sensitivity_db=-122, level_db=-120)
    db = built(tmp_path, network.log(network.route(lines=6, step_m=60)), network.site_table(), 100)
    assert maps.plan(network.site_table(), survey=db, radius_m=1000).threshold_db == pytest.approx(-122, abs=3)
