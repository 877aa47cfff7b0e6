"""Verdicts on a contract's targets."""

import json

import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
from scipy import stats

from fastchan import maps
from fastchan.maps.analysis import uncertainty
from fastchan.maps.analysis.shares import shares_passing
from fastchan.maps.analysis.targets import parse_targets
from fastchan.maps.logs.shapes import area_of, read_zones
from made_up_towns import Town

UNITS = {"RSRP": "dBm", "SINR": "dB", "throughput": "kbit/s", "latency": "ms"}


def road(rsrp, day=0, x=None, **columns):
    """A drive east, a row each 10 m."""
    x = 10.0 * np.arange(len(rsrp)) if x is None else x
    time = pd.Timestamp(2026, 5, 4 + day, 9) + pd.to_timedelta(np.arange(len(x)), "s")
    return pd.DataFrame({"x_m": x, "y_m": 0.0, "time": time, "rsrp": rsrp, **columns})


@pytest.fixture
def built(tmp_path):
    def build(*tables):
        pd.concat(tables).to_csv(tmp_path / "log.csv", index=False)
        return maps.ChannelDatabase.build(maps.read_log(tmp_path / "log.csv"), 20)

    return build


def row_of(database, *arguments, **options):
    return maps.check(database, *arguments, **options).table.iloc[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("rsrp>=-100 in 95%", [("RSRP >= -100 dBm", 0.95, "distance")]),
        ("Level ≥ \N{MINUS SIGN}100dBm", [("RSRP >= -100 dBm", 0.95, "distance")]),
        (
            "snr > 0 AND dl >= 2 Mbps in 99.5 % of the area",
            [("SINR > 0 dB and throughput >= 2000 kbit/s", 0.995, "area")],
        ),
        ("dl_throughput_mbps > 5 in 90%", [("throughput > 5000 kbit/s", 0.9, "distance")]),
        (
            "rsrp > -90 in 50% and ping <= 0.1 s in 90% of samples",
            [("RSRP > -90 dBm", 0.5, "distance"), ("latency <= 100 ms", 0.9, "samples")],
        ),
    ],
)
def test_targets_are_read_as_contracts_write_them(text, expected):
    assert [(own.wording, own.share, own.by) for own in parse_targets(text, UNITS, "distance")] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rsrp = -100", "cannot read"),
        ("rsrp >= -100 in 95", "cannot read"),
        ("rsrp >= -100 or sinr > 0", "cannot read"),
        ("rsrp >= -100 in 101%", "at most 100%"),
        ("cqi > 7", "there are: RSRP, SINR"),
        ("rsrp > 5 Mbps", "measured in dBm"),
        ("rsrp > 1e99", "too large"),
        *((f"{name} > -100", "share of the server") for name in ("mean rsrp", "90% rsrp", "neighbor rsrp", "rsrp p5")),
        ("average throughput > 2 Mbps", "For a median"),
        ("LTE RSRP > -100", "the network is NR"),
        ([], "at least one"),
    ],
)
def test_a_bad_target_names_its_fault(text, message):
    with pytest.raises(ValueError, match=message):
        parse_targets(text, UNITS, "distance", "NR")


def test_a_likely_slip_in_a_target_is_pointed_out(built):
    database = built(road(np.repeat([-100, -90], 100), latency=50 + np.arange(200)))
    with pytest.warns(UserWarning, match="is -100 meant"):
        maps.check(database, "rsrp >= 100")
    with pytest.warns(UserWarning, match="is -105 meant"):
        maps.diagnose(database, 105)
    assert "asks for bad values" in maps.check(database, "rsrp < -110 in 5%").notes[0]
    assert not maps.check(database, "rsrp > -110 and latency < 100 in at least 5%").notes
    assert "no survey can show 100%" in maps.check(database, "rsrp > -110 in 100%").sentence


def test_a_log_of_packets_is_said_to_miss_the_silent_places(built):
    assert (
        "only what was heard"
        in maps.check(built(road(-90 - np.arange(30), technology="LoRa")), "level > -137").notes[0]
    )


def test_a_value_at_the_limit_meets_only_an_inclusive_target(built):
    database = built(road(np.repeat([-100, -90, -101, -80], 100), sinr=np.tile([0.1, 5, 7, -3], 100)))
    targets = ["rsrp >= -100", "rsrp > -100", "sinr <= 0.1", "sinr < 0.1", "rsrp >= -100 and sinr > 0.1"]
    assert maps.check(database, targets, by="samples").table["share"].tolist() == [0.75, 0.5, 0.5, 0.25, 0.375]


def test_no_service_fails_and_keeps_its_weight_where_a_quantity_is_logged_seldom(built):
    table = road(np.linspace(-70, -90, 500).round(), cell_id="7", ping=np.where(np.arange(500) % 10, np.nan, 30))
    table.loc[200:299, ["cell_id", "rsrp", "ping"]] = "no service", np.nan, np.nan
    result = maps.check(built(table), ["rsrp < 0", "ping < 50", "ping < 50 and rsrp > -100"], by="samples")
    assert result.table["share"].tolist() == pytest.approx([0.8] * 3)
    assert result.notes[0] == "360 of 500 rows lack latency, and the others stand for them"


def test_a_stop_counts_in_samples_and_repeats_in_distance_but_neither_in_area(built):
    x = np.r_[0:2000:10, [2000] * 400, 2010:4000:10].astype(float)
    first = road(np.where(x > 2000, -115, -80) + np.arange(len(x)) % 3, x=x)
    database = built(first, road(-115 + np.arange(200) % 3, 1, x=np.arange(2005.0, 4000, 10)))
    shares = {by: row_of(database, by=by)["share"] for by in ("samples", "distance", "area", None)}
    assert shares == pytest.approx({"samples": 0.6, "distance": 1 / 3, "area": 0.5, None: 1 / 3}, abs=0.015)
    reported = shares_passing(maps.Coverage.of(database), np.array([-110.0]))
    assert [shares["samples"], shares["distance"]] == pytest.approx([reported["samples"][0], reported["distance"][0]])


def test_the_variance_between_groups_is_the_textbook_one():
    values = np.random.default_rng(0).normal(size=(7, 30))
    found = uncertainty.between((values - values.mean()).ravel(), np.full(210, 1 / 210), np.arange(7).repeat(30))
    assert found == pytest.approx((stats.sem(values.mean(axis=1)) ** 2, 6))
    assert found.half_width(0.9) == pytest.approx(stats.t.interval(0.9, 6, 0, stats.sem(values.mean(axis=1)))[1])


def test_the_intervals_hold_the_truth_nine_times_in_ten(built):
    """Each of 60 zones is a road with offsets of its own, on six days. Independent rows would hold it in a third."""
    rng, ground = np.random.default_rng(1), -92 + 8 * np.sin(np.arange(200) / 11)
    days = [(ground + rng.normal(0, 2, (60, 1)) + rng.normal(0, 2, (60, 200))).ravel() for _ in range(6)]
    database = built(*(road(own, day) for day, own in enumerate(days)))
    zones = {i: shapely.box(2000 * i - 5, -5, 2000 * i + 1995, 5) for i in range(60)}
    table = maps.check(database, [f"rsrp >= {limit}" for limit in (-100, -96, -92)], zones=zones).table
    truth = np.tile([stats.norm.sf(limit, ground, 8**0.5).mean() for limit in (-100, -96, -92)], 60)
    assert 0.83 < ((table["low"] < truth) & (truth < table["high"])).mean() < 0.97


def test_ground_that_every_lap_shares_adds_no_doubt_but_an_outings_offset_does(built):
    def width(levels):
        turn = np.linspace(0, 12 * np.pi, 2400, endpoint=False)
        laps = road(np.tile(levels, 6) + np.arange(2400) % 7 / 10, x=640 * np.cos(turn)).assign(y_m=640 * np.sin(turn))
        row = row_of(built(laps), "rsrp >= -100")
        return row["high"] - row["low"]

    assert width(np.repeat([-80, -120], 200)) < 0.05
    assert width(np.linspace(-97, -103, 400)) > 0.5


def test_stretches_that_differ_widen_one_drives_interval_and_outings_that_differ_that_of_several(built):
    def width(*drives):
        row = row_of(built(*(road(own, day) for day, own in enumerate(drives))), "rsrp >= -100")
        return row["high"] - row["low"]

    assert width(np.tile(np.repeat([-80, -120], 100), 5)) > 0.25 > 2 * width(np.tile([-80, -120], 500))
    slope = np.linspace(-80, -120, 400)
    assert width(*(slope + offset for offset in (-6, 6) * 3)) > 3 * width(*[slope] * 6)


def test_each_pass_counts_alike_at_a_place():
    same, runs = np.zeros(4, int), np.array([0, 0, 0, 1])
    weights = uncertainty.even_weights(np.ones(4), uncertainty.Clusters(same, runs, same, same))
    assert weights == pytest.approx([1 / 6, 1 / 6, 1 / 6, 1 / 2])


def test_unseen_ground_may_differ_as_a_whole_however_many_blocks_it_has():
    same, values = np.zeros(1000, int), np.tile([0.0, 1], 500)
    clusters = uncertainty.Clusters(same, same, same, np.arange(1000) // 2)
    found = uncertainty.of_unseen(values, np.full(1000, 1e-3), clusters, np.full(1000, 0.04), np.full(1000, 0.5))
    assert found.value**0.5 == pytest.approx(2.5 * 0.04 * 0.5)


def test_a_faultless_survey_passes_only_once_it_is_long_enough(built):
    def check(rows):
        return maps.check(built(road(-75 + np.arange(rows) % 5)))

    short = check(400)
    assert (short.verdict, short.table["share"][0]) == ("cannot tell", 1)
    assert short.sentence.startswith("Cannot tell: RSRP > -110 dBm holds on 100.0% of the distance (90% interval")
    rows = 400 + int(100 * short.table["more_km"][0])
    assert [check(rows * 4 // 5).verdict, check(rows * 6 // 5).verdict] == ["cannot tell", "pass"]


def test_the_advised_driving_settles_it_unless_the_share_is_at_the_target(built):
    town = Town(3, (5, 4))
    route = town.route(np.random.default_rng(0), 30)
    drives = [town.drive(number, xy=route) for number in range(3)]
    database, limit = built(*drives), drives[0]["rsrp"].quantile(0.15)
    row = row_of(database, f"rsrp >= {limit}")
    target = f"rsrp >= {limit} in {100 * (row['low'] + row['share']) / 2}%"
    times = 1 + int(np.ceil(row_of(database, target)["more_km"] / row["distance_km"]))
    again = [own.assign(time=own["time"] + pd.Timedelta(days=10 * i)) for i in range(times) for own in drives]
    assert (maps.check(database, target).verdict, maps.check(built(*again), target).verdict) == ("cannot tell", "pass")
    assert "stays so close" in maps.check(database, f"rsrp >= {limit} in {100 * row['share']}%").sentence
    shuffled = built(pd.concat(drives).sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(maps.check(shuffled, target).table, maps.check(database, target).table)


def test_area_far_from_the_road_is_less_sure_and_unmapped_area_may_be_anything(built):
    database = built(*(road(-95 + 8 * np.sin(np.arange(600) / 15), day) for day in range(8)))
    reach_m = maps.Coverage.of(database).model.regions[0].reach_m
    zones = {side: shapely.box(0, -side, 6000, side) for side in (8, 0.9 * reach_m, 2 * reach_m)}
    near, far, beyond = maps.check(database, "rsrp > -100 in 60%", by="area", zones=zones).table.to_dict("records")
    assert [near["verdict"], beyond["verdict"]] == ["pass", "cannot tell"]
    assert far["high"] - far["low"] > 2 * (near["high"] - near["low"])
    assert [near["unmapped"], beyond["unmapped"]] == pytest.approx([0, 0.5], abs=0.1)
    assert beyond["low"] < 0.5 * beyond["share"] + 0.05
    assert np.isnan(beyond["more_km"])


def test_spots_are_checked_by_samples(built):
    xy = np.random.default_rng(0).uniform(0, 900, (200, 2))
    spots = pd.DataFrame({"x_m": xy[:, 0], "y_m": xy[:, 1], "rsrp": -80 - xy[:, 0] / 30})
    database = built(spots)
    row = row_of(database, "rsrp > -95 in 50%")
    assert (row["by"], row["share"]) == ("samples", np.mean(xy[:, 0] < 450))
    with pytest.raises(ValueError, match="no route"):
        maps.check(database, by="distance")
    with pytest.raises(ValueError, match="no zone holds"):
        maps.check(database, zones={"far": shapely.box(5e4, 0, 6e4, 1)})
    with pytest.raises(ValueError, match="no usual threshold"):
        maps.check(built(spots.rename(columns={"rsrp": "value_db"})))


def test_a_zone_that_cannot_be_read_is_not_dropped_in_silence(tmp_path):
    shapes = [shapely.geometry.mapping(shapely.box(0, 0, 1, 1)), None]
    features = [{"type": "Feature", "properties": {"cluster_no": 7}, "geometry": own} for own in shapes]
    (path := tmp_path / "zones.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    with pytest.warns(UserWarning, match="1 features have no readable shape"):
        assert [name for name, _ in read_zones(path, None)] == ["7"]


def test_zones_as_google_earth_saves_them_are_all_read_and_told_apart(tmp_path):
    def folder(west, wrap):
        ring = f"<coordinates>{west},0 {west + 1},0 {west + 1},1 {west},1 {west},0</coordinates>"
        polygon = f"<Polygon><outerBoundaryIs><LinearRing>{ring}</LinearRing></outerBoundaryIs></Polygon>"
        return f"<Folder><name>{west}</name><Placemark><name>Untitled</name>{wrap.format(polygon)}</Placemark></Folder>"

    labelled = "<MultiGeometry><Point><coordinates>0,0</coordinates></Point>{}</MultiGeometry>"
    (path := tmp_path / "zones.kml").write_text(
        f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{folder(0, labelled)}{folder(2, "{}")}</Document></kml>'
    )
    assert [(name, own.area) for name, own in read_zones(path, None)] == [("Untitled (1)", 1), ("Untitled (2)", 1)]
    assert area_of(path, None).area == 2


def test_any_field_of_distinct_texts_names_the_zones(tmp_path):
    shapes, fields = shapely.to_wkb(shapely.box([0, 2], 0, [1, 3], 1)), np.array([["x", "x"], ["Nord", "Süd"]], object)
    path = tmp_path / "zones.gpkg"
    pyogrio.raw.write(path, shapes, fields, ["Typ", "Gebiet"], geometry_type="Polygon", crs="EPSG:4326")
    assert [name for name, _ in read_zones(path, None)] == ["Nord", "Süd"]


def test_zones_come_from_every_folder_and_go_to_tables_and_layers(tmp_path):
    lon = 11.5 + 1.35e-4 * np.arange(3000)
    table = road(np.where(lon < 11.8, -80, -115) + np.arange(3000) % 4).drop(columns=["x_m", "y_m"])
    table.assign(lat=48.1, lon=lon).to_csv(tmp_path / "log.csv", index=False)
    folders = "".join(
        f"<Folder><name>{west}</name><Placemark><name>{name}</name><Polygon><outerBoundaryIs><LinearRing><coordinates>"
        f"{west},48 {east},48 {east},48.2 {west},48.2 {west},48"
        "</coordinates></LinearRing></outerBoundaryIs></Polygon></Placemark></Folder>"
        for name, west, east in [("=West", 11.4, 11.79), ("East", 11.81, 12), ("", 12.1, 12.2)]
    )
    (tmp_path / "zones.kml").write_text(
        f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{folders}</Document></kml>'
    )
    result = maps.check(
        maps.ChannelDatabase.build(maps.read_log(tmp_path / "log.csv"), 20), zones=tmp_path / "zones.kml"
    )
    verdicts = {"=West": "pass", "East": "fail", "3": "cannot tell"}
    assert dict(result.table[["zone", "verdict"]].to_numpy()) == verdicts
    assert result.sentence.startswith("Fail on 1 of 3 checks: RSRP > -110 dBm holds on 0.0% of the distance in East")
    for suffix in "csv", "json", "gpkg", "geojson":
        maps.write_verdicts(result, tmp_path / f"out.{suffix}")
    assert pd.read_csv(tmp_path / "out.csv")["zone"][0] == "'=West"
    assert json.loads((tmp_path / "out.json").read_text())["checks"][2]["share"] is None
    for suffix in "gpkg", "geojson":
        layer = pyogrio.read_arrow(tmp_path / f"out.{suffix}")[1].to_pydict()
        assert dict(zip(layer["zone"], layer["verdict"], strict=True)) == verdicts
    assert shapely.from_wkb(layer["wkb_geometry"][1]).bounds == pytest.approx((11.81, 48, 12, 48.2))
