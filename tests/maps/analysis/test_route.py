"""`maps.route`, its line readers, its files and its command."""

import json
import zipfile

import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely

from fastchan import cli, maps
from fastchan.maps.analysis import chances
from fastchan.maps.analysis.line import corners_of, steps_of
from fastchan.maps.spatial.projection import unproject
from made_up_towns import Town

CRS, ORIGIN = "EPSG:32633", np.array([600_000, 5_340_000])
TOWN = Town(7, blocks=(8, 6))
WAY = TOWN.route(np.random.default_rng(0), 12)
GAP = [[np.nan, np.nan]]


def build(table, folder, **options):
    table.to_csv(folder / "log.csv", index=False)
    return maps.ChannelDatabase.build(maps.read_log(folder / "log.csv", **options))


def road(number, silent=(), level=-80.0):
    """A pass along 3 km of the x axis, without service between the pairs in `silent`."""
    x = np.arange(0, 3000, 10.0)
    time = pd.Timestamp(2026, 5, 4) + pd.to_timedelta(86400 * number + np.arange(len(x)), "s")
    rsrp = level + 3 * np.sin(x / 90) + np.random.default_rng(number).normal(0, 1, len(x))
    table = pd.DataFrame(
        {"x_m": x + ORIGIN[0], "y_m": ORIGIN[1], "time": time, "rsrp": rsrp.round(), "cell_id": "=1+1"}
    )
    for start, end in silent:
        table.loc[(x >= start) & (x < end), ["rsrp", "cell_id"]] = np.nan, "no service"
    return table


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return build(TOWN.drives(30, xy=WAY, pass_db=3.0), tmp_path_factory.mktemp("town"))


@pytest.fixture(scope="module")
def tunnel(tmp_path_factory):
    """All six passes lose service from 500 to 800 m, and two of them from 1,500 to 2,300 m."""
    passes = [road(number, [(500, 800), *[(1500, 2300)] * (number < 2)]) for number in range(6)]
    return build(pd.concat(passes), tmp_path_factory.mktemp("tunnel"), crs=CRS)


def longest_run(failed):
    return max(map(len, "".join(np.where(failed, "x", " ")).split()), default=0)


def test_the_table_is_what_a_query_gives(town):
    table = maps.route(town, WAY).table
    answer, rates = (town.query(table[["x", "y"]], quantity=name) for name in (None, "throughput"))
    np.testing.assert_allclose(table[["value", "low_90", "high_90"]].T, [answer.value_db, *answer.interval()])
    np.testing.assert_allclose(table.filter(like="throughput").T, [rates.value_db, *rates.interval()])
    assert list(table["cell_id"]) == list(answer.cell_id)
    assert table["distance_m"].iloc[-1] == pytest.approx(np.hypot(*np.diff(WAY, axis=0).T).sum(), abs=5)


def test_chances_and_lengths_hold_on_new_drives_where_independent_draws_do_not(town):
    threshold = np.quantile(town.records["value_db"], 0.1).round() - 1.5
    found = maps.route(town, WAY, threshold, step_m=12.4)
    table, step_m = found.table, found.steps.length_m[0]
    drives = [TOWN.drive(number, xy=found.steps.xy, pass_db=3.0) for number in range(100, 250)]
    failed = np.array([own["rsrp"] <= threshold for own in drives])
    assert abs(failed.mean(axis=0) - table["outage_chance"]).mean() < 0.04
    right = np.mean([own["cell_id"] == table["cell_id"] for own in drives], axis=0)
    assert abs(right - table["cell_chance"]).mean() < 0.7 * abs(right - right.mean()).mean()

    def held(draws, lengths):
        low, high = np.quantile(draws, [0.05, 0.95])
        return np.mean((lengths >= low - 1e-3) & (lengths <= high + 1e-3))

    totals, longest = failed.sum(axis=1) * step_m, np.array(list(map(longest_run, failed))) * step_m
    apart = np.random.default_rng(0).random((1000, len(table))) < table["outage_chance"].to_numpy()
    assert 0.8 < held(found.total_m, totals) < 0.99
    assert held(found.longest_m, longest) > 0.8
    assert held(apart.sum(axis=1) * step_m, totals) < 0.5
    assert found.chance_of_outage(60) == pytest.approx(np.mean(longest > 60), abs=0.15)
    assert found.total_m.mean() == pytest.approx(table["outage_chance"].sum() * step_m, rel=0.05)


def test_outages_last_as_long_as_the_errors_of_the_databases_own_passes(tmp_path):
    """The spread is alike: in one a pass keeps its error, and in the other each row has its own."""
    rng, line = np.random.default_rng(0), ORIGIN + np.array([[0, 0], [2990, 0]])
    lasting = [road(number, level=-80 + offset) for number, offset in enumerate(rng.permutation(np.arange(-7, 8, 2)))]
    brief = [road(number, level=rng.normal(-80, 4.5, 300)) for number in range(8)]
    long, short = (maps.route(build(pd.concat(own), tmp_path), line, -80).longest_m for own in (lasting, brief))
    assert np.quantile(long, 0.8) > 4 * np.quantile(short, 0.8)
    assert np.mean(long > 2900) > 0.15  # a quarter of the passes were below it all the way


def test_the_chances_agree_with_the_maps_intervals(tmp_path):
    """Two passes of one outing are more alike than the map expects another day to be."""
    back = road(1)[::-1].assign(time=road(0)["time"].to_numpy() + np.timedelta64(300, "s"))
    db, line = build(pd.concat([road(0), back]), tmp_path), ORIGIN + np.array([[1000, 0], [1010, 0]])
    ends = maps.route(db, line).table[["low_90", "high_90"]].iloc[0]
    low, high = (maps.route(db, line, end).table["outage_chance"][0] for end in ends)
    assert high - low == pytest.approx(0.9, abs=0.01)


def test_the_lengths_are_those_of_the_draws(tunnel, monkeypatch):
    """An outage ends at a gap in the line and at unknown ground."""
    drawn = []

    def outages(_, margins, *__):
        drawn.append(np.random.default_rng(0).random((1000, len(margins))) < 0.98)
        yield drawn[0]

    monkeypatch.setattr(chances.NewPasses, "outages", outages)
    found = maps.route(tunnel, ORIGIN + np.array([[0, 0], [600, 0], *GAP, [700, 0], [700, 900], [900, 900], [900, 0]]))
    known = (found.table["state"] != "unknown").to_numpy()
    failed = np.zeros((1000, len(known)), bool)
    failed[:, known] = drawn[0]
    np.testing.assert_allclose(found.total_m, 10 * failed.sum(axis=1))
    np.testing.assert_allclose(found.longest_m, [10 * longest_run(np.insert(own, 60, False)) for own in failed])


def test_a_loss_of_service_is_drawn_whole(tunnel):
    found = maps.route(tunnel, ORIGIN + np.array([[0, 0], [2990, 0]]))
    always, sometimes = found.outages.to_dict("records")
    assert [always[name] for name in ("from_m", "to_m", "length_m", "no_service_m")] == pytest.approx(
        [500, 800, 300, 300], abs=15
    )
    assert always["chance"] > 0.97
    assert [sometimes[name] for name in ("from_m", "to_m", "no_service_m")] == pytest.approx([1500, 2300, 0], abs=15)
    assert 0.3 < sometimes["chance"] < 0.65
    assert sometimes["length_m"] > 350
    rows = found.table.set_index("distance_m").loc[[105, 655, 1905]]
    assert list(rows["state"]) == ["served", "no service", "served"]
    assert list(rows["outage_chance"]) == pytest.approx([0, 0.98, 1 / 3], abs=0.01)
    assert "throughput_kbps" not in rows
    assert rows["cell_chance"].min() > 0.99  # no replayed pass ever had another server


def test_a_hole_is_the_surer_the_more_passes_saw_it(tmp_path):
    found = maps.route(build(road(0, [(500, 800)]), tmp_path), ORIGIN + np.array([[550, 0], [750, 0]]))
    assert 0.85 < found.chance_of_outage() < 0.97


def test_unknown_ground_is_neither_covered_nor_dead(tunnel):
    found = maps.route(tunnel, ORIGIN + np.array([[2500, 0], [5000, 0]]), -60)
    summary, unknown = found.summary(), found.table[found.table["state"] == "unknown"]
    assert unknown[["value", "low_90", "cell_id", "cell_chance", "outage_chance"]].isna().all(axis=None)
    assert summary["unknown"] == [{"from_m": found.known_m, "to_m": 2500}]
    assert 500 < summary["total_outage_m"]["high_90"] == found.known_m < 800
    assert "on the known" in found.outlook

    lat, lon = unproject(ORIGIN + np.array([[0, 0], [900, 0]]), CRS)
    with pytest.warns(UserWarning, match="look swapped"):
        found = maps.route(tunnel, lat=lon, lon=lat)
    assert np.isnan(found.chance_of_outage())
    assert found.summary()["total_outage_m"] is None
    assert found.outages.empty


def test_another_quantity_decides_the_outages(town):
    found = maps.route(town, WAY, 20_000, quantity="throughput")
    expected = maps.Coverage.of(town, 20_000, quantity="throughput")
    assert (found.unit, "throughput_kbps" in found.table) == ("kbit/s", False)
    missing = 1 - expected.probability_of(expected.tiles.at(found.steps.xy))
    np.testing.assert_allclose(found.table["outage_chance"], missing, atol=0.1)
    assert missing.max() > 0.3


def test_steps_follow_the_line_and_skip_its_gaps():
    corners = np.array(
        [*GAP, [0, 0], [0, 0], [10, 0], *GAP, [10, 0], [10, 10], *GAP, [50, 50], *GAP, [90, 0], [90, 15]]
    )
    steps = steps_of(corners, 10)
    assert steps.segment.tolist() == [1, 1, 2, 2]
    np.testing.assert_allclose(steps.length_m, [10, 10, 7.5, 7.5])
    np.testing.assert_allclose(steps.xy, [[5, 0], [10, 5], [90, 3.75], [90, 11.25]])
    np.testing.assert_allclose(steps.ends[1:3], [[[10, 0], [10, 10]], [[90, 0], [90, 7.5]]])


PARTS = [[[16.35, 48.2], [16.351, 48.2]], [[16.352, 48.201], [16.353, 48.201]]]


def gpx(outer, inner):
    lines = ("".join(f'<{inner} lat="{lat}" lon="{lon}"/>' for lon, lat in part) for part in PARTS)
    return "".join(f"<{outer}>{line}</{outer}>" for line in lines)


KML = """<kml xmlns="http://www.opengis.net/kml/2.2" xmlns:gx="http://www.google.com/kml/ext/2.2"><Document>
<Placemark><Point><coordinates>1,2</coordinates></Point></Placemark>
<Placemark><LineString><coordinates> 16.35, 48.2,0
16.351,48.2,0</coordinates></LineString></Placemark>
<Placemark><gx:Track><gx:coord>16.352 48.201 0</gx:coord><gx:coord/><gx:coord>16.353 48.201 0</gx:coord></gx:Track>
</Placemark></Document></kml>"""
FEATURES = [{"type": "Feature", "geometry": {"type": "LineString", "coordinates": part}} for part in PARTS]
TURNS = '<rte><rtept lat="1" lon="1"/><rtept lat="2" lon="1"/></rte>'
FILES = {
    "track.gpx": f"<gpx>{TURNS}<trk>{gpx('trkseg', 'trkpt')}</trk></gpx>",
    "route.gpx": f'<gpx xmlns="http://www.topografix.com/GPX/1/1"><wpt lat="1" lon="1"/>{gpx("rte", "rtept")}</gpx>',
    "way.kml": KML,
    "way.kmz": KML,
    "bare.geojson": json.dumps({"type": "MultiLineString", "coordinates": PARTS}),
    "features.json": json.dumps({"type": "FeatureCollection", "features": [*FEATURES, {"geometry": None}]}),
    "corners.csv": "name,lon,lat\na,16.35,48.2\nb,16.351,48.2\ngap,,\nc,16.352,48.201\nd,16.353,48.201\n",
}


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file_gives_the_same_line(name, tmp_path):
    (tmp_path / name).write_text(FILES[name])
    if name.endswith("kmz"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("doc.kml", KML)
    lon, lat = np.transpose([*PARTS[0], *GAP, *PARTS[1]])
    found, expected = (steps_of(corners_of(*own, CRS), 10) for own in ((tmp_path / name, None, None), (None, lat, lon)))
    np.testing.assert_allclose(found.ends, expected.ends, rtol=0, atol=1e-6)
    assert (found.segment[-1], round(found.length_m.sum())) == (2, 149)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<gpx><wpt lat="1" lon="1"/></gpx>', "no track or route"),
        ('<gpx><rte><rtept lat="1" lon="1"/><rtept lat="2"/></rte></gpx>', "corner that is no position"),
        ("<kml><Placemark><LineString>", "damaged or cut short"),
        ('{"type": "Point", "coordinates": [1, 2]}', "no LineString"),
        ('{"type": "LineString", "coordinates": [1, 2]}', "corner that is no position"),
        ('{"type": "LineString", "coordinates": [[1, 2], [1, NaN]]}', "corner that is no position"),
        ('{"type": "LineString", "coordinates": [[1, 2], [1, 2], [1, 95]]}', "off the Earth"),
        ('{"type": "LineString"}', "not well-formed"),
        ('{"type": "LineString", "coordinates": [[16, 48], [16, 48]]}', "no length"),
        ('{"type": "LineString", "coordinates": [[16, 48], [16, 10]]}', "limit of 200,000 steps"),
    ],
)
def test_bad_files(tunnel, tmp_path, text, message):
    (tmp_path / "line").write_text(text)
    with pytest.raises(ValueError, match=message):
        maps.route(tunnel, tmp_path / "line")


def test_bad_arguments(town, tunnel):
    for database, arguments, message in [
        (tunnel, {}, "either a line"),
        (tunnel, {"line": [1, 2, 3]}, "shape"),
        (tunnel, {"line": [[16.35, 48.2], [16.36, 48.2]]}, "look like degrees"),
        (tunnel, {"line": pd.DataFrame({"east": [1]})}, "needs columns"),
        (town, {"lat": [48, 48.1], "lon": [16, 16]}, "local metres"),
        (town, {"line": WAY, "step_m": 0}, "step_m"),
    ]:
        with pytest.raises(ValueError, match=message):
            maps.route(database, **arguments)


def test_the_chart_has_a_panel_for_what_was_measured(town):
    labels = [own.get_ylabel().split()[0] for own in maps.draw_route(maps.route(town, WAY), "$a").axes]
    assert labels == ["RSRP", "Throughput", "Chance", "Likeliest"]


def test_the_command_and_its_files(tunnel, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tunnel.save("db.nc")
    lat, lon = unproject(ORIGIN + np.array([[0, 0], [4000, 0]]), CRS)
    (tmp_path / "way.json").write_text(json.dumps({"type": "LineString", "coordinates": np.c_[lon, lat].tolist()}))
    outputs = [word for suffix in ("png", "csv", "gpkg", "geojson") for word in ("-o", f"out.{suffix}")]
    cli.app(["route", "db.nc", "way.json", *outputs], standalone_mode=False)
    text = capsys.readouterr().out
    assert all(
        words in text for words in ("Line: 4 km", "Unknown, and in no figure", "no service", "Stretches at risk")
    )
    cli.app(["route", "db.nc", "way.json", "--json", "--step-m", "20.01"], standalone_mode=False)
    found = json.loads(capsys.readouterr().out)
    assert (len(found["steps"]), len(found["outages"]), found["steps"][-1]["value"]) == (200, 2, None)

    table = pd.read_csv("out.csv")
    assert set(table["cell_id"].dropna()) == {"'=1+1"}
    assert pyogrio.read_info("out.gpkg", layer="steps")["features"] == len(table)
    assert pyogrio.read_info("out.gpkg", layer="outages")["total_bounds"][::2] == pytest.approx(
        ORIGIN[0] + np.array([500, 2300]), abs=15
    )
    assert len(json.loads((tmp_path / "out.geojson").read_text())["features"]) == len(table) + 2
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="is an input"):
        cli.app(["route", "db.nc", "way.json", "-o", "way.json"], standalone_mode=False)


@pytest.mark.parametrize("suffix", ["gpkg", "shp"])
def test_a_gis_layer_of_lines_is_followed_in_its_own_crs(tmp_path, suffix):
    corners, path = ORIGIN + np.array([[0, 0], [400, 0], [900, 0], [900, 300]]), tmp_path / f"way.{suffix}"
    lines = shapely.multilinestrings(
        shapely.linestrings(np.column_stack(unproject(corners, CRS)[::-1]).reshape(2, 2, 2))
    )
    pyogrio.raw.write(path, shapely.to_wkb([lines]), [], [], geometry_type="MultiLineString", crs="EPSG:4326")
    np.testing.assert_allclose(corners_of(path, None, None, CRS), [*corners[:2], *GAP, *corners[2:], *GAP], atol=0.01)


def test_steps_that_can_miss_an_outage_are_warned_of(tunnel):
    with pytest.warns(UserWarning, match="shorter outages can be missed"):
        maps.route(tunnel, ORIGIN + np.array([[0, 0], [2900, 0]]), step_m=500)


def test_a_log_without_ids_has_no_server(tmp_path):
    database = build(road(0).drop(columns="cell_id"), tmp_path)
    table = maps.route(database, ORIGIN + np.array([[0, 0], [500, 0]])).table
    assert table[["cell_id", "cell_chance"]].isna().all(axis=None)
