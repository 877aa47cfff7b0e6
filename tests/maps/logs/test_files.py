import gzip
import io
import json
import sqlite3
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely

from fastchan.maps.logs.files import limits
from fastchan.maps.spatial.projection import project
from fastchan.maps.survey.screening import read_log

FAULTS = Path(__file__).parents[2] / "data" / "faults"
LOG = "lat,lon,rsrp\n48.0001,11.0001,-80\n48.0002,11.0002,-90\n"
OTHER = LOG.replace("-80", "-81").replace("-90", "-91")
LAT, LON = [48.0001, 48.0002], [11.0001, 11.0002]
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
OVERLAY = '<kml xmlns="http://www.opengis.net/kml/2.2"><GroundOverlay/></kml>'


@pytest.fixture
def read(tmp_path):
    def read(content, name="log", **options):
        path = tmp_path / name
        content = json.dumps(content) if isinstance(content, list | dict) else content
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(path, **options)

    return read


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def column(log, name="value_db"):
    return log.table[name].tolist()


def assert_is_the_log(log):
    np.testing.assert_allclose(log.table[["lat", "lon", "value_db"]].T, [LAT, LON, [-80, -90]], atol=1e-8, rtol=0)


@pytest.mark.parametrize(
    ("name", "rows", "first"),
    [
        ("one_log.zip", 30, [48, 11, -115, "a"]),
        ("tower_collector.zip", 2, [48.21, 16.37, -69, "UMTS/00101/40-459953"]),
        ("two_sheets.xlsx", 60, [48, 11, -115, "a"]),
        ("points.geojson", 8, [48, 11, -89, "all"]),
        ("points.kml", 8, [48, 11, -89, "all"]),
        ("uplinks.json", 1, [48, 11, -101, "gw-a"]),
    ],
)
def test_containers(name, rows, first):
    log = read_log(FAULTS / name)
    assert (len(log.table), log.unit, log.dropped, log.notes) == (rows, "dBm", {}, [])
    assert log.table[["lat", "lon", "value_db", "cell_id"]].iloc[0].tolist() == first


def test_each_sheet_is_a_drive(tmp_path):
    assert read_log(FAULTS / "two_sheets.xlsx").table.groupby("drive")["value_db"].first().tolist() == [-115, -84]
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"lat": ["north"], "lon": "east", "rsrp": "level"}).to_excel(book, sheet_name="key", index=False)
        pd.read_csv(io.StringIO(LOG)).to_excel(book, sheet_name="run", index=False)
        pd.DataFrame().to_excel(book, sheet_name="Sheet3")
    assert_is_the_log(log := read_log(path))
    assert log.notes == ["book.xlsx: passed over key (found no numbers in 'lat', 'lon')"]


@pytest.mark.parametrize("packed", [False, True])
def test_logs_among_other_files(tmp_path, read, packed):
    members = {
        "a.csv": LOG,
        "day 2/b.csv.gz": gzip.compress(OTHER.encode()),
        "README.txt": "Like this:\n" + LOG,
        "sites.csv": "name,lat,lon\nmast,48,11\n",
        "map.png": PNG,
        "map.kmz": zipped({"doc.kml": OVERLAY, "map.png": PNG}),
        "db.nc": (FAULTS.parent / "database_format_1.nc").read_bytes(),
        "__MACOSX/._a.csv": b"\0\5\26\7",
        ".old/a.csv": LOG.replace("-80", "-70"),
    }
    for name, content in members.items():
        (path := tmp_path / "logs" / name).parent.mkdir(exist_ok=True, parents=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    log = read(zipped(members)) if packed else read_log(tmp_path / "logs")
    assert (column(log), column(log, "drive")) == ([-80, -90, -81, -91], [0, 0, 1, 1])
    (note,) = log.notes
    assert [name for name in members if name in note] == ["README.txt", "sites.csv", "map.png", "map.kmz", "db.nc"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (gzip.compress(LOG.encode(), mtime=0)[:-9], {}, "the gzip file is damaged"),
        ("lat,lon,rsrp,RSRP\n48,11,-80,-90\n", {}, "the value column is ambiguous"),
        ("lat,lon,rsrp,rsrp\n48,11,-80,-90\n", {"value": "rsrp"}, "--value 'rsrp' is ambiguous"),
        ('[{"lat": 48, "lon": 11, "rsrp": -8', {}, "the JSON is damaged"),
        ("<kml><Placemark>", {}, "the XML is damaged"),
    ],
)
def test_a_faulty_log_is_not_passed_over(read, content, options, message):
    with pytest.raises(ValueError, match=rf"^\S*logs.zip: in.zip: b: {message}"):
        read(zipped({"a.csv": LOG, "in.zip": zipped({"b": content})}), "logs.zip", **options)


def test_a_member_with_a_wrong_checksum(read):
    with pytest.raises(ValueError, match=r"a.csv: .*damaged"):
        read(zipped({"a.csv": LOG}, zipfile.ZIP_STORED).replace(b"-80", b"-70"))


def test_no_log_at_all_gives_each_reason(read):
    with pytest.raises(ValueError, match=r"holds no log; it has b.csv \(.*--lat.*, a.png \(this is a picture"):
        read(zipped({"a.png": PNG, "b.csv": "a,b\n1,2\n"}))


@pytest.mark.parametrize(("limit", "size"), [("MAX_BYTES", 3000), ("MAX_ROWS", 150), ("MAX_MEMBERS", 1)])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_limits_hold_for_the_whole_archive(read, monkeypatch, limit, size, pack):
    monkeypatch.setattr(limits, limit, size)
    member = pack(b"lat,lon,rsrp\n" + b"48.0001,11.0001,-80\n" * 100)
    read(zipped({"a": member}))
    with pytest.raises(ValueError, match="limit"):
        read(zipped({"a": member, "b": member}))


def test_nesting_is_limited(read):
    content = LOG
    for _ in range(limits.MAX_DEPTH):
        content = zipped({"in": content})
    assert_is_the_log(read(content))
    with pytest.raises(ValueError, match="nested"):
        read(zipped({"in": content}))


def tarred():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"))
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a", b"%PDF-1.7\n", "a PDF"),
        ("a", b"II*\0", "a TIFF"),
        ("a", b"\xd0\xcf\x11\xe0", "an .xls"),
        ("a", b"7z\xbc\xaf\x27\x1c", "a 7z"),
        ("a", b"Rar!\x1a\x07", "a RAR"),
        ("a", tarred(), "a tar"),
        ("a", b"\x89HDF\r\n", "a fastchan database"),
        ("a.trp", zipped({"trp/content.xml": ""}), "a TEMS"),
        ("a", zipped({"word/document.xml": ""}), "a Word"),
        ("a", np.random.default_rng(0).bytes(5000), "a binary file"),
        ("a", "<!DOCTYPE html><html>", "a web page"),
        ("a.kml", '<?xml version="1.0"?><OGRVRTDataSource/>', "neither KML nor GPX"),
        ("a", "<kml><NetworkLink><Link><href>b.kml</href></Link></NetworkLink></kml>", "no points"),
        ("a", '<!DOCTYPE kml [<!ENTITY e SYSTEM "b.kml">]><kml>&e;</kml>', "undefined entity"),
        ("a", zipped({"a.csv": LOG})[:-30], "cut short"),
        ("a", "[" * 100_000, "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_what_cannot_be_read_is_named(read, name, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, name)


RECORDS = [{"lat": lat, "lon": lon, "rsrp": rsrp} for lat, lon, rsrp in zip(LAT, LON, [-80, -90], strict=True)]


@pytest.mark.parametrize(
    "content",
    [
        RECORDS,
        "\r\n".join(map(json.dumps, RECORDS)).encode("utf-16"),
        {"app": "survey", "samples": RECORDS},
        pd.DataFrame(RECORDS).to_json(),
        pd.DataFrame(RECORDS).to_dict("list"),
        [
            {"gps": {"lat": r["lat"], "lon": r["lon"]}, "gateway": {"lat": 1, "lon": 1}, "cells": [{"rsrp": r["rsrp"]}]}
            for r in RECORDS
        ],
    ],
)
def test_json_records(read, content):
    assert_is_the_log(read(content))


def uplink(second, payload):
    mast = {"latitude": 47.9, "longitude": 10.9, "altitude": 700}
    gateways = [
        {"gateway_ids": {"gateway_id": "roof"}, "rssi": -101, "timestamp": 2463457000, "location": mast},
        {
            "gateway_ids": {"gateway_id": "packetbroker"},
            "packet_broker": {"forwarder_gateway_id": "hill"},
            "channel_rssi": -117,
            "snr": -3.5,
        },
    ]
    return {
        "end_device_ids": {"device_id": "tracker"},
        "received_at": f"2026-03-14T10:00:0{second}.000000000Z",
        "uplink_message": {
            "decoded_payload": payload,
            "rx_metadata": gateways,
            "settings": {"frequency": "868100000", "timestamp": 2463457000},
        },
    }


@pytest.mark.parametrize("wrap", [lambda message: message, lambda message: {"result": message}])
def test_things_stack_uplinks(read, wrap):
    lost = uplink(2, {"battery": 3})
    lost["uplink_message"]["locations"] = {"frm-payload": {"latitude": 48, "longitude": 11}}
    messages = [{"join_accept": {}}, uplink(1, {"latitudeDeg": 48, "longitudeDeg": 11, "rssi": -50}), lost]
    log = read("\n\n".join(json.dumps(wrap(message)) for message in messages))
    assert log.table[["lat", "value_db", "cell_id"]].to_numpy().tolist() == [[48, -101, "roof"], [48, -120.5, "hill"]]
    assert column(log, "time") == [pd.Timestamp("2026-03-14 10:00:01")] * 2
    assert (column(log, "technology"), log.dropped) == (["LoRa"] * 2, {"no position": 2})
    assert "altitude_m" not in log.table


def test_a_gateway_does_not_place_the_device(read):
    v2 = {"dev_id": "d", "metadata": {"gateways": [{"gtw_id": "g", "rssi": -99, "latitude": 48, "longitude": 11}]}}
    for message in uplink(1, {}), v2:
        with pytest.raises(ValueError, match="no position of the device"):
            read([message])
    v2["metadata"] |= {"latitude": 48.5, "longitude": 11.5}
    log = read([v2])
    assert column(log, "lat") == [48.5]
    assert "registered" in log.notes[0]


def test_geojson_in_a_projected_crs(read):
    features = [
        {"type": "Feature", "geometry": {"type": "Point", "coordinates": xy}, "properties": {"rsrp": rsrp, "lat": 1}}
        for xy, rsrp in zip(project(LAT, LON, "EPSG:25832").tolist(), [-80, -90], strict=True)
    ]
    features.append({"type": "Feature", "geometry": {"type": "LineString", "coordinates": []}, "properties": None})
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::25832"}}
    collection = {"type": "FeatureCollection", "crs": crs, "features": features}
    assert_is_the_log(log := read(collection))
    assert log.notes == ["log: features that are no points are left out: 1"]
    with pytest.raises(ValueError, match="by a link"):
        read(collection | {"crs": {"type": "link", "properties": {"href": "a.prj"}}})


@pytest.mark.parametrize(
    "fields",
    [
        '<ExtendedData><SchemaData><SimpleData name="rsrp">{}</SimpleData></SchemaData></ExtendedData>',
        '<ExtendedData><Data name="RSRP"><value>{} dBm</value></Data></ExtendedData>',
        "<description><![CDATA[<table><tr>\n<th>RSRP</th>\n<td><b>{}</b></td>\n</tr></table>]]></description>",
        "<description>Speed: 3&lt;br/&gt;RSRP: {} dBm</description>",
        "<name>(MCC 1, MNC 1, LAC 4, CID 9, Signal strength {} dBm, Network LTE), (GPS accuracy 4 m)</name>",
    ],
)
def test_kml(read, fields):
    marks = [
        f"<Placemark>{fields.format(r['rsrp'])}<TimeStamp><when>2026-03-14T12:00:00+02:00</when></TimeStamp>"
        f"<Point><coordinates>\n{r['lon']},{r['lat']},0\n</coordinates></Point></Placemark>"
        for r in RECORDS
    ]
    sites = "<Folder><Placemark><Point><coordinates>11,48</coordinates></Point></Placemark></Folder>"
    kml = f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{sites}{"".join(marks)}</Document></kml>'
    assert_is_the_log(log := read(zipped({"doc.kml": kml, "icon.png": PNG}), "log.kmz"))
    assert (log.dropped, log.table["time"][0]) == ({}, pd.Timestamp("2026-03-14 10:00"))


def test_kml_track(read):
    places = "".join(f"<gx:coord>{r['lon']} {r['lat']} 0</gx:coord>" for r in RECORDS)
    levels = '<gx:SimpleArrayData name="rsrp"><gx:value>-80</gx:value><gx:value>-90</gx:value></gx:SimpleArrayData>'
    track = f"<gx:Track>{places}<ExtendedData><SchemaData>{levels}</SchemaData></ExtendedData></gx:Track>"
    assert_is_the_log(read(f'<kml xmlns:gx="http://www.google.com/kml/ext/2.2"><Placemark>{track}</Placemark></kml>'))


def test_gpx(read):
    points = "".join(
        f'<trkpt lat="{r["lat"]}" lon="{r["lon"]}"><ele>520</ele><time>2026-03-14T10:00:00Z</time><extensions>'
        f"<n:radio><n:rsrp>{r['rsrp']}</n:rsrp><n:cell_id>007</n:cell_id></n:radio></extensions></trkpt>"
        for r in RECORDS
    )
    log = read(f'<gpx xmlns:n="urn:n"><wpt lat="48" lon="11"/><trk><trkseg>{points}</trkseg></trk></gpx>')
    assert_is_the_log(log)
    assert (column(log, "cell_id"), column(log, "altitude_m")) == (["007"] * 2, [520] * 2)
    assert "passed over waypoints" in log.notes[0]


def write_layer(path, shapes, crs, levels=(-80, -90), **options):
    fields = [np.array(levels), np.array([68719476001] * len(levels))]
    kind = shapes[0].geom_type
    pyogrio.raw.write(path, shapely.to_wkb(shapes), fields, ["rsrp", "cell_id"], geometry_type=kind, crs=crs, **options)


def test_geopackage_layers(tmp_path):
    path, points = tmp_path / "survey.gpkg", shapely.points(project(LAT, LON, "EPSG:3857"))
    write_layer(path, points, "EPSG:3857", layer="monday")
    write_layer(path, shapely.buffer(points, 1), "EPSG:3857", layer="areas")
    write_layer(path, shapely.multipoints(shapely.points(LON, LAT)[:, None]), "EPSG:4326", (-81, -91), layer="tuesday")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE VIEW again AS SELECT * FROM monday")
        database.execute("INSERT INTO gpkg_contents (table_name, data_type) VALUES ('again', 'features')")
    log = read_log(path)
    assert (column(log), column(log, "drive")) == ([-80, -90, -81, -91], [0, 0, 1, 1])
    np.testing.assert_allclose(log.table[["lat", "lon"]].T, [LAT * 2, LON * 2], atol=1e-8, rtol=0)
    assert set(column(log, "cell_id")) == {"68719476001"}
    assert "passed over areas" in log.notes[0]
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match="GeoPackage is damaged"):
        read_log(path)


def test_shapefile(tmp_path, read):
    write_layer(tmp_path / "run.shp", shapely.points(project(LAT, LON, "EPSG:32632")), "EPSG:32632")
    parts = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    for log in read_log(tmp_path / "run.shp"), read_log(tmp_path), read(zipped(parts)):
        assert_is_the_log(log)
        assert log.notes == []
    with pytest.raises(ValueError, match=r"lacks its \.shx and \.dbf"):
        read(zipped({"run.shp": parts["run.shp"]}))
    with pytest.raises(ValueError, match="damaged"):
        read(zipped(parts | {"run.dbf": parts["run.dbf"][:-20]}))
    del parts["run.prj"]
    assert_is_the_log(read(zipped(parts), crs="EPSG:32632"))


def test_a_column_for_each_access_point():
    log = read_log(FAULTS / "wide_ap_columns.csv")
    levels = log.table.groupby("cell_id")["value_db"].agg(["size", "max"])
    assert levels.T.to_dict("list") == {"WAP001": [15, -58], "WAP002": [25, -57]}
    assert (log.unit, log.dropped, log.no_service) == ("dBm", {}, None)
    assert log.table[["x", "y", "value_db"]][:2].to_numpy().tolist() == [[0, 0, -61], [0, 0, -89]]
    assert max(column(read_log(FAULTS / "wide_ap_columns.csv", value="WAP001"))) == -58


@pytest.mark.parametrize("unheard", ["100", "", "0", "-110", "#N/A"])
def test_columns_named_by_address(read, unheard):
    rows = "AA:BB:CC:00:00:01,aa-bb-cc-00-00-02,aabbcc000003,x,y\n-60,?,?,0,0\n?,-70,?,1,0\n?,?,-80,2,0\n"
    log = read(rows.replace("?", unheard))
    assert (column(log), column(log, "cell_id")) == ([-60, -70, -80], [f"aa:bb:cc:00:00:0{i}" for i in (1, 2, 3)])


def test_ujiindoorloc_keeps_metres_under_latitude(read):
    rows = (
        "WAP001,WAP002,LONGITUDE,LATITUDE,FLOOR,BUILDINGID,SPACEID,RELATIVEPOSITION,USERID,PHONEID,TIMESTAMP\n"
        "100,-70,-7500.5,4864900.5,2,1,106,2,2,23,1371713700\n100,100,-7501.5,4864901.5,2,1,106,2,2,23,1371713701\n"
    )
    log = read(rows)
    assert log.table[["x", "y", "value_db", "floor"]].to_numpy().tolist() == [[-7500.5, 4864900.5, -70, "2"]]
    assert log.dropped == {"no value": 1}
    assert column(read(rows, crs="EPSG:3857"), "lat") == pytest.approx([39.993], abs=1e-3)
