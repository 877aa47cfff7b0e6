"""Causes and handovers: on roads where the answer can be counted, and in towns with planted faults."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fastchan import maps
from fastchan.maps.analysis.diagnosis.estimates import Estimate
from faulty_towns import FAULTS, drawn_town, findings_of, is_named

X = np.arange(0, 4000, 10.0)


def within(start, stop):
    return (start <= X) & (stop > X)


def road(passes=3, **columns):
    """A row a second along a straight road. A column is a value, an array, or a function of the pass."""
    columns, start = {"value_db": -85.0, "SINR": 15.0, "cell_id": "a"} | columns, pd.Timestamp(2026, 5, 4, 9)
    tables = [
        pd.DataFrame(
            {"x": X, "y": 1.0, "time": start + pd.to_timedelta(86400 * number + np.arange(len(X)), "s")}
        ).assign(**{name: own(number) if callable(own) else own for name, own in columns.items() if own is not None})
        for number in range(passes)
    ]
    return pd.concat(tables, ignore_index=True)


def database(table, **options):
    lost = table["value_db"] == -np.inf
    log = maps.Log(table[~lost], unit="dBm", no_service=table[lost] if lost.any() else None)
    return maps.ChannelDatabase.build(log, 20, **options)


def diagnosed(table, *thresholds):
    return maps.diagnose(database(table), *thresholds)


def turns(cells, rows, start, stop):
    return lambda number: np.where(
        within(start, stop), np.array(cells)[(np.arange(len(X)) // rows + number) % len(cells)], cells[0]
    )


WEAK, POOR = np.where(within(1000, 1500), -118.0, -85), np.where(within(2500, 3000), -4.0, 15)


@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_a_clean_town_has_no_finding_and_each_planted_fault_is_named(fault, tmp_path):
    """In one town; bench/maps/causes.py gives the rates."""
    town, routes = drawn_town(4)
    planted = fault and town.plant(fault, np.random.default_rng(0), np.concatenate(routes))
    town.log(routes).to_csv(tmp_path / "log.csv", index=False)
    findings = findings_of(maps.diagnose(maps.ChannelDatabase.build(maps.read_log(tmp_path / "log.csv"), 40)))
    assert is_named(fault, planted, findings) if fault else town.is_clean() and findings.empty


def test_areas_have_their_size_means_cells_and_order():
    found = diagnosed(road(value_db=WEAK, SINR=POOR, cell_id=np.where(X < 2000, "a", "b")))
    areas = found.areas
    assert (areas["cause"].tolist(), areas["cell_ids"].tolist()) == (["weak signal", "interference"], [["a"], ["b"]])
    np.testing.assert_allclose(areas[["x", "length_m"]], [[1250, 500], [2750, 500]], atol=90)
    assert (areas["served_db"][0], areas["quality_db"][1]) == pytest.approx((-118, -4), abs=1.5)
    assert "RSRP" not in areas["evidence"][0]
    assert "from a along" in areas["evidence"][0]
    assert found.cells["causes"].map(tuple).isin([("weak signal",), ("interference",)]).all()
    np.testing.assert_allclose(found.cells[["length_m", "bad_share"]], [[2000, 0.25]] * 2, rtol=0.05)
    assert diagnosed(road(value_db=WEAK, SINR=POOR), -120, -6).areas.empty


def test_the_rows_order_and_a_stop_change_nothing():
    table = road(value_db=WEAK, SINR=POOR, cell_id=turns(["a", "b"], 1, 300, 500))
    one, other = diagnosed(table), diagnosed(table.sample(frac=1, random_state=0))
    for name in "areas", "handovers", "cells":
        pd.testing.assert_frame_equal(getattr(one, name), getattr(other, name))
    stop = table.iloc[[350] * 2000].assign(value_db=-125.0)
    stop["time"] += pd.to_timedelta(np.arange(1, 2001), "s")
    table.loc[351:399, "time"] += pd.Timedelta(2000, "s")
    assert diagnosed(pd.concat([table, stop])).areas["cause"].tolist() == one.areas["cause"].tolist()


def test_more_passes_are_surer_and_one_odd_pass_is_outvoted():
    few, many = (diagnosed(road(count, SINR=POOR)).areas.iloc[0] for count in (1, 6))
    assert few["confidence"] < 0.9 < 0.99 < many["confidence"]
    assert few["quality_low_db"] < many["quality_low_db"] < -4 < many["quality_high_db"] < few["quality_high_db"]
    assert diagnosed(
        road(value_db=lambda number: np.where(within(1000, 1500) & (number == 0), -np.inf, -100))
    ).areas.empty


def test_intervals_hold_nine_means_in_ten_however_many_rows_a_pass_has():
    rng, groups = np.random.default_rng(0), 4000
    group, number = np.divmod(np.arange(4 * groups).repeat(20), 4)
    # Spreads are drawn from the prior, under which the interval is exact.
    stds = 3 * np.sqrt(3 / rng.chisquare(3, groups))
    values = (stds.repeat(4) * rng.normal(size=4 * groups)).repeat(20)
    found = Estimate.of(group, number, values, np.ones(len(group)), groups, np.full(groups, 3.0))
    assert np.mean(abs(found.mean) < found.reach) == pytest.approx(0.9, abs=3 * stats.binom.std(groups, 0.9) / groups)
    # With too narrow a prior, the other groups make up for it.
    found = Estimate.of(group, number, values, np.ones(len(group)), groups, 0.1)
    assert np.mean(abs(found.mean) < found.reach) > 0.88


@pytest.mark.parametrize(
    ("columns", "cause", "words"),
    [
        ({"value_db": np.where(within(1000, 1400), -np.inf, -85)}, "no service", "cannot show why"),
        ({"value_db": np.where(within(1100, 1400), -np.inf, WEAK)}, "weak signal", "no service for"),
        ({"value_db": -107.0, "SINR": POOR}, "weak signal", "is only -107"),
        ({"SINR": POOR, "cell_id": turns(list("abcd"), 3, 2500, 3000)}, "no dominant server", "take turns"),
        ({"SINR": POOR - 8 * (POOR < 0), "cell_id": turns(list("abcd"), 3, 2500, 3000)}, "interference", "although"),
        ({"SINR": 0.0, "RSRQ": np.where(POOR < 0, -19.0, -9)}, "interference", "RSRQ is"),
        (
            {"SINR": POOR, "cell_id": np.where(X < 3000, "a", "b"), "value_db": np.where(POOR < 0, -100.0, -85)},
            "late handover",
            "keeps a too long before it changes to b",
        ),
    ],
)
def test_each_cause_needs_its_own_evidence(columns, cause, words):
    (area,) = diagnosed(road(**columns)).areas.itertuples()
    assert area.cause == cause
    assert words in area.evidence


def test_what_the_log_cannot_show_is_said_and_not_guessed():
    table = road(SINR=None, cell_id=turns(list("abcd"), 1, 2500, 3000))
    found = diagnosed(table.drop(columns="time"))
    assert (len(found.areas), len(found.handovers)) == (0, 0)
    assert all(words in " ".join(found.lacks) for words in ("no SINR", "no times"))
    assert "names no cells" in diagnosed(road(cell_id=None)).lacks[0]
    assert diagnosed(table.assign(technology="LoRa")).handovers.empty
    slow = diagnosed(table.assign(time=table["time"][0] + 10 * (table["time"] - table["time"][0])))
    assert (slow.handovers["ping_pongs"].sum(), "every 10 s" in slow.lacks[-1]) == (0, True)
    with pytest.raises(ValueError, match="threshold for SINR"):
        diagnosed(table, None, 3)
    with pytest.raises(ValueError, match="expected a database"):
        maps.diagnose(table)


@pytest.mark.parametrize(("carrier", "causes"), [("100", ["no dominant server"]), ("200", [])])
def test_neighbours_on_the_servers_carrier_stand_in_for_sinr(carrier, causes):
    served = road(SINR=None, serving=True, carrier="100")
    levels = np.where(POOR < 0, -85.5, -105)
    others = [road(SINR=None, serving=False, carrier=carrier, cell_id=name, value_db=levels) for name in "bcde"]
    areas = diagnosed(pd.concat([served, *others], ignore_index=True)).areas
    assert (areas["cause"].tolist(), areas["cell_ids"].tolist()) == (causes, [list("abcde")] * len(causes))


def test_handovers_are_counted_as_a_loop_counts_them():
    rng = np.random.default_rng(1)
    table = road(cell_id=lambda _: rng.choice(list("abc"), len(X)).repeat(rng.integers(1, 9, len(X)))[: len(X)])
    table = table[~table["x"].between(2000, 2300)]  # nothing is handed over across a gap
    counts = {}
    for _, leg in table.groupby([table["time"].dt.day, table["x"] > 2100]):
        ids = leg["cell_id"].tolist()
        changes = [row for row in range(1, len(ids)) if ids[row] != ids[row - 1]]
        for row, later in zip(changes, [*changes[1:], None], strict=True):
            is_back = later is not None and later - row <= 5 and ids[later] == ids[row - 1]
            counts[ids[row - 1], ids[row]] = np.add(counts.get((ids[row - 1], ids[row]), 0), (1, is_back)).tolist()
    found = diagnosed(table).handovers.groupby(["from_cell_id", "to_cell_id"])[["handovers", "ping_pongs"]].sum()
    assert dict(zip(found.index, found.to_numpy().tolist(), strict=True)) == counts


def test_only_quick_returns_are_a_fault_and_two_phones_make_none():
    def faults(rows):
        return diagnosed(road(cell_id=turns(["a", "b"], rows, 1000, 1200))).handovers.query("cause != ''")

    assert (faults(1)["cause"].tolist(), len(faults(4))) == (["ping-pong"], 0)
    assert faults(1)["x"].item() == pytest.approx(1100, abs=20)
    phones = [road(cell_id=name, device=name) for name in "ab"]
    assert diagnosed(pd.concat(phones, ignore_index=True)).handovers.empty


@pytest.mark.parametrize(("island_db", "is_listed", "count"), [(-80, False, 1), (-80, True, 1), (-105, False, 0)])
def test_overshoot_is_far_and_too_strong_for_its_distance(tmp_path, island_db, is_listed, count):
    masts = np.array([400, 1200, 2000, 2800, 3600])
    nearest = abs(X[:, None] - masts).argmin(axis=1)
    ids = np.array([f"{mast + 1}-{1 + (x > masts[mast])}" for mast, x in zip(nearest, X, strict=True)])
    levels, island = -70 - 35 * np.log10(np.hypot(X - masts[nearest], 100) / 100), within(3050, 3350)
    table = road(cell_id=np.where(island, "2-2", ids), value_db=np.where(island, island_db + 0.0, levels - 10))
    table.loc[table["x"].between(3050, 3340), "value_db"] -= 10
    rows = [(f"{mast}-{sector}", x, 100) for mast, x in enumerate(masts, 1) for sector in (1, 2)]
    pd.DataFrame(rows, columns=["cell_id", "x", "y"]).to_csv(tmp_path / "sites.csv", index=False)
    areas = maps.diagnose(database(table, sites=tmp_path / "sites.csv" if is_listed else None), -125).areas
    assert (areas["cause"].tolist(), areas["cell_ids"].tolist()) == (["overshoot"] * count, [["2-2"]] * count)
    assert all(f"2.0 km from {'its site' if is_listed else 'the main'}" in own for own in areas["evidence"])


@pytest.mark.parametrize(
    ("edge_db", "gap_m", "cause", "words"),
    [
        (-108, 130, "weak signal", "beside it the level is -108"),
        (-85, 130, "no service", "-85 dBm beside it"),
        (-108, 400, "no service", "no level was measured beside it"),
    ],
)
def test_a_hole_is_explained_by_the_level_across_a_short_gap(edge_db, gap_m, cause, words):
    """A phone spends the gap on another technology."""
    table = road(value_db=np.where(within(1500, 2500), -np.inf, edge_db))
    (area,) = diagnosed(table[~abs(table["x"] - 2000).between(500, 500 + gap_m)]).areas.itertuples()
    assert (area.cause, np.isnan(area.served_db)) == (cause, True)
    assert words in re.sub(r" ± \d+", "", area.evidence)


@pytest.mark.parametrize(("passes", "causes"), [(1, ["late handover"]), (10, [])])
def test_one_late_handover_is_no_fault_where_many_passes_had_none(passes, causes):
    table = road(
        passes,
        cell_id=lambda number: np.where((number == passes // 2) & (X >= 3000), "b", "a"),
        value_db=lambda number: np.where((number == passes // 2) & within(2950, 3000), -112.0, -85),
    )
    found = diagnosed(table).handovers
    assert (found["late"].sum(), found.query("cause != ''")["cause"].tolist()) == (1, causes)


@pytest.mark.parametrize(("ssid", "count"), [("office", 1), (np.where(X < 2000, "office", "shop"), 0)])
def test_wifi_is_handed_over_only_within_one_ssid(ssid, count):
    table = road(1, technology="WiFi", ssid=ssid, cell_id=np.where(X < 2000, "a", "b"))
    assert len(diagnosed(table).handovers) == count


def test_an_area_among_spots_has_the_ground_between_them():
    x, y = np.random.default_rng(0).uniform(0, 40, (2, 600))
    log = maps.Log(pd.DataFrame({"x": x, "y": y, "value_db": np.where(x < 20, -120.0, -90)}), unit="dBm")
    assert maps.diagnose(maps.ChannelDatabase.build(log)).areas["area_m2"].sum() == pytest.approx(800, rel=0.2)


def test_a_threshold_that_is_only_the_median_is_called_so():
    uncalibrated = maps.ChannelDatabase.build(maps.Log(road(1, value_db=WEAK + 130), unit="dB"), 20)
    assert "median stands in" in maps.diagnose(uncalibrated).lacks[0]
    assert "median" not in " ".join(maps.diagnose(uncalibrated, 20).lacks)
