"""The points of KML and GPX files.

Not read by GDAL: pyogrio cannot hold it to one driver for XML, and it leaves nested GPX extensions as raw text.
"""

from __future__ import annotations

import html
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ..columns import Options
from .rows import Row, beside_geometry, sheet_of
from .sheets import NotALogError, Sheet, find_roles, role_of
from .wide import is_wide

_GPX_POINTS = {"trkpt": "track points", "wpt": "waypoints", "rtept": "route points"}
_LINE_END = re.compile(r"(?i)</?(?:tr|br|p|div|li)\b[^<>]*>")
_CELL_END = re.compile(r"(?i)</t[dh]>")
_TAG = re.compile(r"<[^<>]*>")
# Tower Collector lists the cells in a point's name.
_TOWER_CELL = re.compile(
    r"\((?:MCC (?P<mcc>\d+), )?MNC (?P<mnc>\d+), LAC (?P<lac>\d+), CID (?P<cell_id>\d+), (?:PSC (?P<psc>\d+), )?"
    r"Signal strength (?P<dbm>-?\d*) dBm, Network (?P<net_type>[\w-]*)(?P<neighboring>, neighboring)?\)"
)
_TOWER_ACCURACY = re.compile(r"\(GPS accuracy ([\d.]+) m\)")


def read_kml(text: str, options: Options) -> Sheet:
    folders: dict[Element | None, list[Row]] = defaultdict(list)
    for mark, folder in elements(text, {"Placemark"}):
        folders[folder].extend(_placemark(mark))
    if not any(folders.values()):
        raise NotALogError("the KML holds no points, only overlays, lines or links; give the log that it was made from")
    # The points of a folder of sites or landmarks would pass for places without service.
    logs = [rows for rows in folders.values() if _is_log(rows, options)]
    sheet = sheet_of(row for rows in logs or folders.values() for row in rows)
    if logs and (others := sum(map(len, folders.values())) - sum(map(len, logs))):
        sheet.notes.append(f"points in folders without measurements are left out: {others:,}")
    return sheet


def read_gpx(text: str) -> list[Sheet]:
    kinds: dict[str, list[Row]] = defaultdict(list)
    for point, _ in elements(text, set(_GPX_POINTS)):
        leaves = {leaf.tag: leaf.text.strip() for leaf in point.iter() if not len(leaf) and leaf.text}
        place = {"lat": point.get("lat"), "lon": point.get("lon"), "altitude": leaves.pop("ele", None)}
        leaves.pop("type", None)  # of the waypoint, not of the network
        fields = _described(leaves.pop("cmt", "")) | _described(leaves.pop("desc", "")) | leaves
        kinds[_GPX_POINTS[point.tag]].extend(_rows(place, fields))
    if not kinds:
        raise NotALogError("the GPX file holds no points; export the log again")
    return [sheet_of(rows, kind) for kind, rows in kinds.items()]


def elements(text: str, tags: set[str]) -> Iterator[tuple[Element, Element | None]]:
    """Those with one of the tags, without namespaces, each with its parent. Only one is in memory at a time."""
    parents: list[Element] = []
    try:
        for event, element in ElementTree.iterparse(io.StringIO(text), ("start", "end")):
            if event == "start":
                element.tag = element.tag.rpartition("}")[2]
                parents.append(element)
            elif parents.pop().tag in tags:
                yield element, parents[-1] if parents else None
                element.clear()
    except ElementTree.ParseError as error:
        raise ValueError(f"the XML is damaged or cut short ({error}); export it again") from None


def _placemark(mark: Element) -> Iterator[Row]:
    fields = _described(mark.findtext("description", "")) | {"name": mark.findtext("name", "")}
    fields |= {data.get("name", ""): data.findtext("value") for data in mark.iter("Data")}
    fields |= {data.get("name", ""): data.text for data in mark.iter("SimpleData")}
    # Above the ground, the third coordinate is how high the marker is drawn.
    absolute = mark.findtext(".//altitudeMode") != "relativeToGround"
    if (point := next(mark.iter("Point"), None)) is not None:
        time = mark.findtext("TimeStamp/when") or mark.findtext("TimeSpan/begin")
        yield from _rows(_place(point.findtext("coordinates", "").split(","), absolute, time), fields)
    for track in mark.iter("Track"):
        times = [when.text for when in track.iter("when")]
        arrays = {data.get("name", ""): [value.text for value in data] for data in track.iter("SimpleArrayData")}
        places = [(place.text or "").split() for place in track.iter("coord")]
        if any(len(values) != len(places) for values in [*arrays.values(), times or places]):
            raise ValueError("a KML track has unequal numbers of positions, times and values; export it again")
        for i, place in enumerate(places):
            own = {name: values[i] for name, values in arrays.items()}
            yield from _rows(_place(place, absolute, times[i] if times else None), own)


def _place(coordinates: list[str], absolute: bool, time: str | None) -> Row:
    lon, lat, altitude = [*coordinates, "", "", ""][:3]
    return {"lat": lat, "lon": lon, "altitude": altitude if absolute else None, "time": time}


def _rows(place: Row, fields: Row) -> Iterator[Row]:
    row = {beside_geometry(name): value for name, value in fields.items()}
    if {"altitude", "height"} & set(map(role_of, fields)):
        place.pop("altitude")
    known = {name: value for name, value in place.items() if value or name in ("lat", "lon")}
    row = known | row | known  # first in order, and not overwritten
    cells = [cell.groupdict() for cell in _TOWER_CELL.finditer(row.get("name") or "")]
    if cells and (accuracy := _TOWER_ACCURACY.search(row.pop("name"))):
        row["accuracy"] = accuracy[1]
    yield from [row | cell | {"neighboring": bool(cell["neighboring"])} for cell in cells] or [row]


def _described(description: str) -> Row:
    """The fields of a description: table rows of a name and a value, or lines such as "RSRP: -90"."""
    if _LINE_END.search(description):
        description = _LINE_END.sub("\n", " ".join(description.split()))
    fields = {}
    for line in html.unescape(_TAG.sub("", _CELL_END.sub("\t", description))).splitlines():
        parts = re.split("\t" if "\t" in line.strip() else "[:=]", line.strip(), maxsplit=1)
        if len(parts) == 2:
            fields[parts[0].strip().rstrip(":")] = parts[1].strip()
        elif line.endswith("\t") and line.strip():
            fields[line.strip().rstrip(":")] = ""
    return fields


def _is_log(rows: list[Row], options: Options) -> bool:
    header = list({name: None for row in rows for name in row})
    try:
        return is_wide(header, options) or bool(find_roles(header, options))
    except NotALogError:
        return False
