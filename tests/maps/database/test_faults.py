"""Small logs whose maps once depended on how they were saved, each with its right result."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from fastchan import maps
from made_up_logs import drives

FAULTS = Path(__file__).parents[2] / "data/faults/model"


def read(*names, **options):
    return maps.read_log([FAULTS / name for name in names], **options)


def build(*names):
    return maps.ChannelDatabase.build(read(*names))


def report(db, threshold_db=None):
    return maps.summarize(db, maps.Coverage.of(db, threshold_db), False)


@pytest.mark.parametrize("ageing", [{"half_life_days": 30}, {}])
def test_a_loss_is_followed_on_both_tracks_and_beside_them(ageing):
    db = build("ageing_january.csv").update(read("ageing_july.csv"), **ageing)
    found = db.query(lat=[10, 10.00007, 9.9997], lon=[-29.99857] * 3).value_db
    assert found == pytest.approx(
        [build("ageing_july.csv").query(lat=10.00007, lon=-29.99857).value_db[0]] * 3, abs=0.6
    )
    assert report(db, -105)["samples_covered_share"] < 0.05 > report(db, -105)["distance_covered_share"]


@pytest.mark.parametrize("ageing", [{"half_life_days": 30}, {}])
def test_a_drive_dated_twenty_years_back_is_named(ageing):
    with pytest.warns(UserWarning, match="2006-11-12 and the database's on 2026-01-06"):
        build("ageing_january.csv").update(read("ageing_july_gps_rollover.csv"), **ageing)


def test_a_log_that_is_held_still_ages_the_records():
    with pytest.warns(UserWarning, match="already holds all"):
        db = build("ageing_january.csv").update(read("ageing_january.csv"), old_weight=0)
    assert set(db.records["weight"]) == {0}
    with pytest.warns(UserWarning, match="already holds all"):
        db = build("ageing_january.csv", "ageing_july.csv").update(read("ageing_january.csv"), old_weight=0)
    assert db.query(lat=10, lon=-29.99857).value_db[0] == pytest.approx(-97, abs=2.5)


def test_six_rows_that_overlap_do_not_flatten_a_loop():
    db = build("one_loop_goes_flat.csv")
    errors = db.query(db.records[["x", "y"]]).value_db - db.records["value_db"]
    assert errors.std() < 0.5 * db.records["value_db"].std()


def test_distant_spots_leave_a_roads_intervals_alone():
    new = drives(12, seed=1)
    alone, both = (db.query(new[["x", "y"]]) for db in (build("drive.csv"), build("drive.csv", "spots100.csv")))
    np.testing.assert_allclose(both[:2], alone[:2], atol=0.01)
    assert new["value_db"].between(*both.interval()).mean() == pytest.approx(0.9, abs=0.05)


def test_the_spread_does_not_fall_on_leaving_the_data():
    db = build("error_bar_shrinks.csv")
    coverage, sampled = maps.Coverage.of(db), maps.Coverage.of(db).sampled
    gaps = ndimage.distance_transform_edt(~sampled)
    least = [ndimage.minimum_filter(np.where(sampled, coverage.std_db, np.inf), 2 * gap + 1) for gap in range(9)]
    for gap in range(1, 9):  # no lower than the lowest of the sampled cells that are about nearest
        ring = (np.ceil(gaps) == gap) & np.isfinite(coverage.std_db)
        assert (coverage.std_db[ring] >= least[gap][ring]).all()
    assert db.query(lat=9.99928, lon=-29.99909).std_db[0] >= db.query(lat=10, lon=-29.99909).std_db[0]


def test_a_scanner_with_a_fix_for_each_row():
    assert report(build("scanner_lte.csv"), -95)["covered_share"] == pytest.approx(0.89, abs=0.03)


@pytest.mark.parametrize("columns", [[], ["SSB Index"]])
def test_the_best_beam_serves_and_makes_its_cells_layer(columns, tmp_path):
    pd.read_csv(FAULTS / "scanner_ssb_beams.csv").drop(columns=columns).to_csv(tmp_path / "log.csv", index=False)
    db = maps.ChannelDatabase.build(maps.read_log(tmp_path / "log.csv"))
    for cell_ids in None, "11":
        value, _, cell_id = db.query(lat=10.000256, lon=-29.998175, cell_ids=cell_ids)
        assert (value[0], cell_id[0]) == (pytest.approx(-75, abs=2), "NR/11")


@pytest.mark.filterwarnings("ignore:the database already holds")  # two gateways can read a packet alike
def test_the_best_gateway_serves_whether_its_file_comes_with_the_others_or_later():
    later = build("file_per_gateway/gateway_c.csv")
    for name in "ab":
        later.update(read(f"file_per_gateway/gateway_{name}.csv"))
    for db in build("file_per_gateway"), later:
        assert db.query(lat=10, lon=-30).value_db[0] == pytest.approx(-91, abs=2)


def test_a_slow_logger_finds_the_holes_of_a_fast_one():
    fast, slow = (report(build(f"fringe_{rate}s.csv"), -115) for rate in (1, 20))
    blank = pd.read_csv(FAULTS / "fringe_1s.csv")["rsrp"].isna().mean()
    assert blank - 0.06 < fast["no_service_share"] < blank  # a silence of a few seconds is no hole
    assert fast["covered_share"] == pytest.approx(0.26, abs=0.02)
    for name in "no_service_share", "covered_share":
        assert slow[name] == pytest.approx(fast[name], abs=0.03)


def test_one_dead_walk_of_ten_makes_no_hole():
    found = report(build("one_dead_walk.csv.gz"))
    assert (found["rows"]["no_service"] > 500, found["no_service_share"]) == (True, 0)


def test_rows_with_a_changing_sinr_had_service():
    log = read("rsrp_blank_sinr_good.csv")
    assert (log.no_service, list(log.dropped)) == (None, ["no value"])
    assert len(read("rsrp_blank_sinr_good.csv", outages=True).no_service) == log.dropped["no value"]


def test_a_file_that_lies_wholly_in_a_hole():
    later = build("rotated/part0.csv", "rotated/part2.csv").update(read("rotated/part1.csv"))
    for db in build("rotated"), later:
        assert report(db)["no_service_share"] == pytest.approx(1 / 3, abs=0.03)
    assert read("rotated", outages=False).no_service is None


def test_a_reading_that_froze_is_dropped():
    log = read("stale_reading.csv")
    assert (log.dropped, (log.table["value_db"] == -72).sum()) == ({"stale reading": 200}, 1)


def test_distance_is_that_on_the_ground():
    found = report(build("walk_then_train.csv"))
    assert (found["distance_km"], found["distance_covered_share"]) == pytest.approx((17.4, 0.36), rel=0.03)
    assert report(build("rows_sorted_by_position.csv"))["distance_covered_share"] is None
    assert report(build("plain.csv").update(read("delhi.csv")))["distance_km"] == pytest.approx(
        report(build("plain.csv"))["distance_km"] + report(build("delhi.csv"))["distance_km"], rel=0.01
    )


def test_every_share_of_the_measured_ground_means_the_same():
    found = report(build("acceptance_figure.csv"), -100)
    shares = [found[f"{name}covered_share"] for name in ("", "samples_", "route_")]
    assert shares == pytest.approx([0.9] * 3, abs=0.035)


def test_two_datums_are_one_map_and_a_phone_offset():
    found = report(build("two_datums.csv"))
    assert (found["floors"], abs(found["phones"]["offsets_db"]["A"][""])) == ([], pytest.approx(5, abs=1))


def test_distant_spot_tests_are_kept():
    db = build("spot_tests.csv")
    assert len(db.records) == 900
    assert np.isfinite(db.query(db.records[["x", "y"]]).value_db).all()


def test_a_log_is_known_again_through_another_datum():
    db = build("plain.csv")
    with pytest.warns(UserWarning, match="already holds all 600"):
        db.update(read("plain.csv", crs="EPSG:31466"))
    assert len(db.records) == 600
