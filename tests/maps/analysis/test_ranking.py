"""Ranking operators, technologies, bands and phones on common ground."""

import json

import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio

from fastchan import maps
from fastchan.maps.analysis.ranking import _differences, _Score
from fastchan.maps.analysis.uncertainty import Variance
from fastchan.maps.logs.bands import band_name

X = np.arange(0.0, 3000, 10)


def road(rsrp, day, x=X, **columns):
    time = pd.Timestamp(2026, 5, 1 + day, 9) + pd.to_timedelta(np.arange(len(x)), "s")
    levels = rsrp + 4 * np.sin(x / 70) + np.random.default_rng(day).normal(0, 1, len(x))
    return pd.DataFrame({"x_m": x, "y_m": 0.0, "time": time, "rsrp": levels.round(1), **columns})


@pytest.fixture
def built(tmp_path):
    def build(*tables):
        pd.concat(tables).to_csv(tmp_path / "log.csv", index=False)
        return maps.ChannelDatabase.build(maps.read_log(tmp_path / "log.csv"), 20)

    return build


def test_only_common_ground_counts_and_each_place_once(built):
    """A's own mean is higher: it drove on under a mast, and parked where it leads."""
    x = np.r_[0:500:10, [500] * 600, 510:6000:10].astype(float)
    a = road(np.where(x > 3050, -60, np.where(x == 500, -70, -100)), 0, x, operator="A")
    ranking = maps.rank(built(a, road(-90, 1, operator="B"), road(-70, 2, X[:40], operator="C")))
    assert a["rsrp"].mean() > -80
    assert ranking.table["name"].tolist() == ["B", "A"]
    assert ranking.table["mean"].tolist() == pytest.approx([-90, -100], abs=0.6)
    assert ranking.sentence.startswith("B is clearly best: it leads A in RSRP by")
    assert ranking.notes == ["left out, as they share least ground with the others: C"]


def test_a_lead_is_judged_by_how_much_outings_differ(built):
    def is_clear(offsets_a, offsets_b):
        drives = [road(-90 + own, day, operator="A") for day, own in enumerate(offsets_a)]
        drives += [road(-90 + own, 10 + day, operator="B") for day, own in enumerate(offsets_b)]
        return maps.rank(built(*drives)).differences["clear"][0]

    assert not is_clear([3], [0])
    assert is_clear([3] * 4, [0] * 4)
    assert not is_clear([-1, 1, 5, 7], [-4, -2, 2, 4])


def test_a_lead_that_other_ground_could_reverse_is_not_clear(built):
    leads = np.where(X < 1800, 20, -15)
    drives = [road(-90 + leads * (day % 2), day, operator="AB"[day % 2]) for day in range(8)]
    pair = maps.rank(built(*drives)).differences.iloc[0]
    assert pair["lead"] > 5
    assert not pair["clear"]


def test_one_block_cannot_show_that_a_lead_holds_elsewhere():
    levels, sure = np.array([0.0, 5, 10]), Variance(1e-6, 10)
    scores = {"A": _Score(levels + 3, sure, {}), "B": _Score(levels, sure, {})}
    assert not _differences(scores, np.zeros(3, int))["clear"][0]


def test_more_pairs_need_larger_leads(built):
    database = built(*(road(-90 - 3 * day, day, operator=name) for day, name in enumerate("ABCD")))
    pair, every = (maps.rank(database, only=only).differences.iloc[0] for only in (["a", "B"], None))
    assert every["lead"] == pytest.approx(pair["lead"])
    assert every["high"] - every["low"] > 1.3 * (pair["high"] - pair["low"])


def test_the_map_shows_where_each_is_best_though_neither_is_overall(built, tmp_path):
    slope = np.clip((X - 1500) / 60, -14, 18)
    drives = [road(-90 + slope * (day % 2), day, operator="WE"[day % 2]) for day in range(8)]
    ranking = maps.rank(built(*drives))
    assert ranking.sentence.startswith("None is clearly best: E leads W")
    best, lead, clear, _ = ranking.tiles.at(np.array([[300.0, 0], [1500, 0], [2700, 0]])).T
    assert (best[::2].tolist(), clear.tolist()) == ([1, 0], [1, 0, 1])
    assert lead == pytest.approx([14, 0, 18], abs=1.5)
    shuffled = maps.rank(built(pd.concat(drives).sample(frac=1, random_state=0)))
    assert shuffled.summary() == json.loads(json.dumps(ranking.summary()))

    maps.write_geotiff(ranking, tmp_path / "best.tif")
    with rasterio.open(tmp_path / "best.tif") as raster:
        assert json.loads(raster.tags()["names"])[int(next(raster.sample([(300, 0)]))[0])] == "W"
    assert 'label="W"' in (tmp_path / "best.qml").read_text()
    maps.write_vectors(ranking, tmp_path / "best.gpkg")
    west = pyogrio.read_arrow(tmp_path / "best.gpkg", bbox=(299, -1, 301, 1))[1].to_pydict()
    assert (west["best"], west["lead_is_clear"]) == (["W"], [True])
    assert maps.draw(ranking).axes[0].get_title() == ranking.sentence


def test_no_service_counts_against_and_less_latency_is_better(built):
    patchy = [road(-85, day, operator="A", cell_id="1", ping=20.0 + X % 7) for day in (0, 1)]
    for own in patchy:
        own.loc[100:199, ["cell_id", "rsrp", "ping"]] = "no service", np.nan, np.nan
    database = built(*patchy, road(-90, 2, operator="B", cell_id="2", ping=300.0 + X % 70))
    ranking = maps.rank(database)
    assert ranking.table["name"].tolist() == ["B", "A"]
    assert ranking.table["no_service_share"].tolist() == pytest.approx([0, 1 / 3], abs=0.01)
    assert ranking.tiles.at(np.array([[1500.0, 0]]))[0, :3].tolist() == [0, np.inf, 1]
    latency = maps.rank(database, quantity="ping")
    assert latency.table["name"].tolist() == ["A", "B"]
    assert latency.tiles.at(np.array([[300.0, 0], [1500, 0]]))[:, 0].tolist() == [0, 1]


def test_technologies_are_ranked_by_their_margins(built):
    database = built(road(-88, 0, technology="GSM"), road(-92, 1, technology="LTE"))
    ranking = maps.rank(database, "technology")
    assert ranking.table["name"].tolist() == ["LTE", "GSM"]
    assert ranking.differences["lead"][0] == pytest.approx(6, abs=0.3)
    assert ranking.table["best_share"][0] > 0.95
    assert maps.rank(database, "technology", -100, only=["2g", "4g"]).table["name"][0] == "GSM"


def test_a_scanners_weaker_band_and_each_phone_get_maps_of_their_own(built):
    scans = [road(level, 0, technology="LTE", earfcn=own, pci=own // 100) for level, own in [(-80, 6300), (-95, 1300)]]
    bands = maps.rank(built(*scans), "band")
    assert (bands.table["name"].tolist(), bands.differences["lead"][0]) == (["B20", "B3"], pytest.approx(15))
    phones = maps.rank(built(road(-90, 0, device="Pixel"), road(-82, 1, device="Galaxy")), "phone")
    assert phones.table["name"].tolist() == ["Galaxy", "Pixel"]
    assert np.nanmedian(phones.tiles.flat[:, 1]) == pytest.approx(8, abs=0.5)


def test_a_band_has_one_name():
    spellings = [("LTE", "20", ""), ("", "B20", ""), ("LTE", "L800", "6300"), ("NR", "78", ""), ("GSM", "", "12345")]
    assert [band_name(*own) for own in spellings] == ["B20", "B20", "B20", "n78", "carrier 12345"]


def test_what_cannot_be_ranked_is_refused(built):
    database = built(road(-90, 0, operator="A"), road(-90, 1, X + 9000, operator="B"))
    for options, message in [
        ({}, "not measured on the same ground"),
        ({"by": "band"}, "needs two bands"),
        ({"by": "colour"}, "by must be"),
        ({"only": ["A", "Z"]}, "there are: A, B"),
        ({"operator": "A"}, "takes every operator"),
    ]:
        with pytest.raises(ValueError, match=message):
            maps.rank(database, **options)
