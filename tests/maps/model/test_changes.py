"""The map is for the next pass."""

import numpy as np
import pandas as pd
import pytest

from fastchan import maps
from made_up_logs import drives, road_level


def log_of(table):
    return maps.Log(table, unit="dBm")


def bias_db(db, first, last, y=0.0, **choice):
    x = np.arange(first, last, 10.0)
    return np.mean(db.query(np.column_stack([x, y + 0 * x]), **choice).value_db - road_level(x))


def later(count, loss_db=15, last_m=1500, days=None):
    table = drives(count, seed=1).query(f"x < {last_m}")
    if days is not None:  # all on one day, this many after the sixth
        start = pd.Timestamp(2026, 1, 6 + days) + pd.to_timedelta(table.index // 300, "h")
        table = table.assign(time=start + pd.to_timedelta(table.index % 300, "s"))
    return table.assign(value_db=table["value_db"] - loss_db)


@pytest.mark.parametrize(("count", "ageing"), [(2, {}), (3, {}), (1, {"half_life_days": 20})])
def test_a_loss_is_followed_and_ground_that_was_not_driven_again_stays(count, ageing):
    untouched_db = bias_db(db := maps.ChannelDatabase.build(log_of(drives(6))), 2200, 2900)
    db.update(log_of(later(count)), **ageing)
    assert bias_db(db, 100, 1400) == pytest.approx(-15, abs=1.5)
    assert bias_db(db, 550, 950, cell_ids="1") == pytest.approx(-15, abs=2.5)
    assert bias_db(db, 2200, 2900) == pytest.approx(untouched_db, abs=0.5)
    assert -15 < bias_db(db, 1560, 1700) < -4


def test_a_change_moves_a_road_beside_it_and_keeps_its_detail():
    beside = drives(6, seed=2).assign(y=90.0, time=drives(6)["time"] + pd.Timedelta(hours=3))
    beside["value_db"] += 6 * np.sin(beside["x"] / 25)
    db, xy = maps.ChannelDatabase.build(log_of(pd.concat([drives(6), beside]))), beside[["x", "y"]][10:140]
    before = db.query(xy).value_db
    change = db.update(log_of(later(3))).query(xy).value_db - before
    assert (change.mean() < -9, change.std() < 2) == (True, True)


@pytest.mark.parametrize("loss_db", [20, np.inf])
def test_one_bad_outing_there_and_back_is_no_change(loss_db):
    there = later(1, loss_db, 3000)
    back = there.assign(time=there["time"].max() + (there["time"].max() - there["time"]) + pd.Timedelta(seconds=5))
    db = maps.ChannelDatabase.build(log_of(pd.concat([drives(8), there, back])))
    assert -5.5 < bias_db(db, 100, 2900) < 1


def test_one_bad_pass_is_no_change():
    db = maps.ChannelDatabase.build(log_of(pd.concat([drives(6), later(1)])))
    assert bias_db(db, 100, 1400) == pytest.approx(-15 / 7, abs=1.2)


@pytest.mark.parametrize(("days", "bias"), [(1, -15 * 2 / 8), (20, -15)])
def test_two_passes_on_another_server_may_be_chance_unless_time_has_passed(days, bias):
    db = maps.ChannelDatabase.build(log_of(pd.concat([drives(6), later(2, days=days).assign(cell_id="other")])))
    assert bias_db(db, 100, 1400) == pytest.approx(bias, abs=2)


@pytest.mark.parametrize("seed", range(3))
def test_a_steady_network_keeps_all_its_rows(seed):
    db = maps.ChannelDatabase.build(log_of(drives(10, seed, pass_db=5)))
    assert maps.summarize(db, maps.Coverage.of(db), False)["superseded_share"] < 0.01


@pytest.mark.parametrize("opens", [True, False])
def test_a_hole_that_opens_or_closes_outvotes_more_old_passes(opens):
    old, new = drives(6), later(3, 0, 3000)
    own = new if opens else old
    own.loc[own["x"].between(1000, 1800), ["value_db", "cell_id"]] = -np.inf, ""
    assert (maps.ChannelDatabase.build(log_of(pd.concat([old, new]))).query([1400, 0]).value_db[0] == -np.inf) == opens


def test_ageing_a_steady_network_leaves_its_covariance():
    plain, aged = (
        maps.ChannelDatabase.build(log_of(drives(6)[:1500])).update(log_of(drives(6)[1500:]), half_life_days=days)
        for days in (None, 2)
    )
    first, second = (next(iter(own.maps.values())).model.regions[0].shadowing for own in (plain, aged))
    assert second.noise_std_db == pytest.approx(first.noise_std_db, rel=0.02)
