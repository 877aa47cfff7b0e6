"""What is learnt from held-out samples: each test fails if its mechanism is switched off."""

import numpy as np
import pandas as pd
import pytest

from fastchan import maps
from fastchan.maps.kriging.shadowing import Z90
from fastchan.maps.model.selection import Calibration, Trial, block_folds, stack
from made_up_logs import drives, road_level, two_sites
from map_references import fringes


def build(table, **options):
    return maps.ChannelDatabase.build(maps.Log(table, unit="dBm"), **options)


def inside(db, table, *cell_ids):
    return table["value_db"].between(*db.query(table[["x", "y"]], *cell_ids).interval()).mean()


@pytest.mark.parametrize("share", [-1, 0, 0.3, 0.7, 1, 2])
def test_stacking_finds_the_best_share(share):
    changes, noise = np.random.default_rng(0).normal(size=(2, 5000))
    assert stack(share * changes + noise, changes) == pytest.approx(np.clip(share, 0, 1), abs=0.04)


def test_a_calibration_is_trusted_with_its_evidence_and_never_falls_with_the_gap():
    z, gaps = np.random.default_rng(0).normal(size=9000), np.full(9000, 50.0)
    assert Trial(2 * z, gaps, 9000).scale == pytest.approx(2, rel=0.03)
    assert 1 < Trial(2 * z, gaps, 2).scale < 1.2
    assert Calibration.of(Trial(2 * z, gaps, 9000), Trial(z / 2, gaps, 9000), 9)([0, 900]) == pytest.approx(2, rel=0.03)
    assert Calibration.of(Trial(z, gaps, 9000), Trial(3 * z, gaps, 9000), 9)([0, 900]) == pytest.approx(
        [1, 3], rel=0.03
    )


def test_a_block_keeps_its_fold_in_any_order():
    xy = np.random.default_rng(0).uniform(0, 900, (500, 2))
    np.testing.assert_array_equal(block_folds(xy[::-1], 100)[::-1], block_folds(xy, 100))


def with_rare_fades(table, seed):
    """A Gaussian of the same variance would have intervals that hold nearly all rows."""
    rng = np.random.default_rng(seed)
    return table.assign(value_db=table["value_db"] - 25 * (rng.random(len(table)) < 0.03))


def test_the_pass_models_intervals_hold_90_percent_of_errors_that_are_not_gaussian():
    given, new = (with_rare_fades(drives(8, seed, 1, 9000), seed) for seed in (0, 1))
    assert inside(build(given), new) == pytest.approx(0.9, abs=0.025)


def test_the_site_models_intervals_do_too(tmp_path):
    given, new = (with_rare_fades(drives(8, seed, 1).assign(cell_id="A"), seed) for seed in (0, 1))
    pd.DataFrame({"id": ["A"], "x": 1500.5, "y": 400.5}).to_csv(tmp_path / "sites.csv", index=False)
    assert inside(build(given, sites=tmp_path / "sites.csv"), new, "A") == pytest.approx(0.9, abs=0.03)


def test_one_drive_allows_for_the_passes_that_it_has_not_seen():
    db = build(drives(1, pass_db=0.1))
    assert (
        Z90 * db.query([1500, 0]).std_db[0] > 6,
        build(drives(6, pass_db=0.1)).query([1500, 0]).std_db[0] < 2.3,
    ) == (True, True)


def test_held_out_blocks_are_not_trained_on():
    """The level is all but white, so the map reproduces its own rows and cannot predict others."""
    xy = np.mgrid[:30, :30].reshape(2, -1).T * 10.0
    table = pd.DataFrame(xy, columns=["x", "y"]).assign(
        value_db=-90 + 9 * np.sin(xy[:, 0] / 14) * np.sin(xy[:, 1] / 17)
    )
    table["value_db"] += 9 * np.sin((xy**2).sum(axis=1) / 3000)
    db = build(table, model="mmse")
    held_out = maps.summarize(db, maps.Coverage.of(db))["held_out"]
    assert held_out["split"] == "blocks"
    assert held_out["rmse_db"] > 3 > np.std(db.query(xy).value_db - table["value_db"])


def test_a_phone_has_an_offset_for_each_transmitter():
    table = drives(8, pass_db=1).assign(device=lambda t: np.where(t.index // 300 % 2, "b", "a"))
    table["value_db"] -= np.where(table["device"] == "b", np.where(table["cell_id"].astype(int) % 2, 10, 2), 0)
    db, x = build(table), np.arange(250.0, 3000, 500)
    a, b = (db.query(np.column_stack([x, 0 * x]), phone=phone).value_db for phone in "ab")
    assert a - b == pytest.approx([2, 10] * 3, abs=1.5)
    assert a == pytest.approx(road_level(x), abs=2.5)


def test_the_estimators_intervals_do_too():
    given, new = (with_rare_fades(two_sites(1500, seed).table[:1500], seed) for seed in (0, 1))
    mean, std = maps.Auto().fit(given[["x", "y"]], given["value_db"]).predict(new[["x", "y"]], return_std=True)
    assert np.mean(abs(mean - new["value_db"]) < Z90 * std) == pytest.approx(0.9, abs=0.05)


def test_the_spread_widens_across_gaps_that_the_covariance_underrates():
    """Smooth stretches with cliffs between them, which only whole missing blocks reveal."""
    table = drives(4, 0, 0.3, 30_000).assign(cell_id="A")
    table["value_db"] += 12 * np.sign(np.sin(table["x"] / 160)) - road_level(table["x"])
    calibration = next(iter(build(table).maps.values())).model.regions[0].calibration
    assert calibration.far > 1.1 * calibration.near


def test_estimators_that_do_worse_get_no_share():
    """Each transmitter has too few spots to tell its own covariance, and the network has enough."""
    rng, parts = np.random.default_rng(0), []
    xy = rng.uniform(0, 600, (300, 2))
    for number in range(6):
        values = -80 + 8 * np.sin(xy[:, 0] / 60) - 9 * ((xy[:, 1] // 20 + number) % 6 > 0) + rng.normal(0, 1, 300)
        parts.append(pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "value_db": values, "cell_id": str(number)}))
    db = maps.ChannelDatabase.build(maps.Log(pd.concat(parts), scans=True))
    assert maps.summarize(db, maps.Coverage.of(db), False)["served"]["layers_share"] < 0.3


def test_sites_that_do_worse_get_no_share(tmp_path):
    """The server at a place changes from pass to pass, which only the pass model knows."""
    table = drives(6, pass_db=1).assign(cell_id=lambda t: np.where((t.index // 300 + t["x"] // 500) % 2, "A", "B"))
    table["value_db"] -= 14 * (table["cell_id"] == "B")
    pd.DataFrame({"id": ["A", "B"], "x": 1500.5, "y": 400.5}).to_csv(tmp_path / "sites.csv", index=False)
    db = build(table, sites=tmp_path / "sites.csv")
    assert db.query([1250, 0]).value_db[0] == pytest.approx(road_level(1250) - 7, abs=3)


def test_a_site_does_not_wipe_out_fringes(tmp_path):
    xy, values, targets, truth = fringes()
    table = pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "value_db": values, "cell_id": "A"})
    pd.DataFrame({"id": ["A"], "x": -20.5, "y": 40.5}).to_csv(tmp_path / "sites.csv", index=False)
    found = build(table, sites=tmp_path / "sites.csv").query(targets, "A").value_db
    assert np.median(abs(found - truth)) < 0.7 * np.median(abs(maps.MMSE().fit(xy, values).predict(targets) - truth))


def test_a_mast_is_shared_only_as_far_as_its_cells_bear_that_out(tmp_path):
    """Two cells are listed as one antenna, but the second is the first's opposite where both are known."""
    rng = np.random.default_rng(0)
    xy, signs = rng.uniform(0, 1000, (400, 2)), np.resize([1, 1, 1, -1], 400)
    values = -90 + 10 * signs * np.sin(xy[:, 0] / 130) * np.sin(xy[:, 1] / 110) + rng.normal(0, 1, 400)
    table = pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "value_db": values, "cell_id": np.where(signs > 0, "A", "B")})
    pd.DataFrame({"id": ["A", "B"], "x": 500.5, "y": 500.5, "azimuth": 0}).to_csv(tmp_path / "sites.csv", index=False)
    model = build(table, sites=tmp_path / "sites.csv").layers["B"].model
    assert model["held_out_db"]["blend"] <= min(model["held_out_db"].values())
    assert model["choice"].get("masts", 0) < 0.7


def test_one_drive_is_smoothed_for_the_error_of_its_own_that_it_cannot_show():
    table = drives(1, pass_db=0).assign(value_db=lambda t: road_level(t["x"]))
    table.loc[150, "value_db"] += 4
    x, y = table.loc[150, ["x", "y"]]
    assert build(table).query([x, y]).value_db[0] - road_level(x) < 2.2


@pytest.mark.parametrize("days", [1, 2])
def test_laps_of_one_outing_cannot_show_how_much_days_differ(days):
    def outing(day):
        lap = drives(1, day, pass_db=2.8, length_m=6000)
        laps = [lap.assign(time=lap["time"] + pd.Timedelta(seconds=620 * turn), y=lap["y"] + turn) for turn in range(3)]
        noise = np.random.default_rng(day).normal(0, 0.7, 3 * len(lap))
        return pd.concat(laps, ignore_index=True).assign(value_db=lambda table: table["value_db"] + noise)

    db = build(pd.concat(map(outing, range(days))))
    assert 0.83 < inside(db, pd.concat(map(outing, range(5, 15)))) < 0.97
