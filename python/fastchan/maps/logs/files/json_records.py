"""JSON and JSON Lines: plain records, LoRaWAN uplinks, or GeoJSON features."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from .geojson import read_geojson
from .rows import Row, flatten, sheet_of
from .sheets import NotALogError, Sheet
from .uplinks import find_uplink, read_uplinks

_NEXT = re.compile(r"[^\s,\x1e]")  # RFC 8142 starts each record with 0x1e


def read_json(text: str) -> Sheet:
    try:
        records = [record for document in documents(text) for record in _records(document)]
        if not records:
            raise NotALogError("the JSON holds no objects; give a list with an object for each measurement")
        if any(record.get("type") in ("Feature", "FeatureCollection") for record in records):
            return read_geojson(records)
        if uplinks := list(filter(None, map(find_uplink, records))):
            return read_uplinks(uplinks)
        return sheet_of(row for record in records for row in flatten(record))
    except (json.JSONDecodeError, RecursionError, OverflowError, TypeError) as error:
        raise ValueError(f"the JSON is damaged or cut short ({error}); export it again") from None


def documents(text: str) -> Iterator[Any]:
    # Numbers stay as they are spelled, like the cells of any other text.
    decoder, end = json.JSONDecoder(parse_float=str, parse_int=str), 0
    while start := _NEXT.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        yield document


def _records(document: Any) -> Iterator[Row]:
    if isinstance(document, list):
        yield from (record for record in document if isinstance(record, dict))
    elif isinstance(document, dict):
        parts = list(document.values())
        lists = (part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict))
        if uplinks := next((part for part in lists if find_uplink(part[0])), None):
            yield from _records(uplinks)
        elif parts and all(map(_is_column, parts)) and len(set(map(len, parts))) == 1:
            columns = [part.values() if isinstance(part, dict) else part for part in parts]
            yield from (dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True))
        else:
            yield document


def _is_column(part: Any) -> bool:
    """A list of values, or values by row number, as pandas writes them."""
    if isinstance(part, dict):
        return all(map(str.isdecimal, part))
    return isinstance(part, list) and not any(isinstance(cell, dict | list) for cell in part)
