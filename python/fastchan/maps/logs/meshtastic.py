"""Meshtastic's range test, in which either end may be the one that moves, and packets may have been relayed."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from .cells import labels, numbers, text
from .tables import Table

_HEADER = re.compile(rb'(?i)(hop limit[" ]*([,;\t])[" ]*payload"?)(?: *\2[" ]*rx rssi"?)?[ ,;\t]*(?=[\r\n])')
# A spreadsheet may have added quotes, empty cells and empty rows.
_STRAY_RSSI = re.compile(
    rb'(?:[,;\t] ?(?:"")?){0,3}[\r\n][\s,;]{0,200}"?(-\d+|0)"?[,;\t] ?(?="?[\d?]{1,2}:|[ ",;\t]{0,60}(?:[\r\n]|\Z))'
)


def with_rssi_in_its_row(data: bytes) -> bytes:
    """The firmware writes each packet's RSSI after the end of its line, also to a file that an older one began."""
    if not ((header := _HEADER.search(data, 0, 4096)) and _STRAY_RSSI.search(data)):
        return data
    return _HEADER.sub(rb"\1\2rx rssi", _STRAY_RSSI.sub(header[2] + rb"\1\n", data), 1)


def as_survey(table: Table, notes: list[str]) -> tuple[Table, int]:
    """With the moving end's position and the fixed end's id, and how many relayed packets are left out."""
    if not {"sender", "sender_lat", "sender_lon", "lat", "lon"} <= table.roles.keys():
        return table, 0
    roles, cells = dict(table.roles), table.cells
    senders, relayed = labels(cells[roles["sender"][0].index]), np.zeros(len(cells), bool)
    for column in roles.get("hop_limit", []):
        # A relay counts the limit down, and the levels are then those of the last hop. Where the start is not logged,
        # it is the sender's highest for that kind of packet: range tests start at 0.
        hops = pd.Series(numbers(cells[column.index]), cells.index)
        kinds = [text(cells[own.index]).str.startswith("seq") for own in roles.get("payload", [])]
        starts = [numbers(cells[own.index]) for own in roles.get("hop_start", [])]
        relayed = (hops < (starts[0] if starts else hops.groupby([senders, *kinds]).transform("max"))).to_numpy(bool)
    if relayed.all():
        raise ValueError("every packet came by way of another node, so none measured the link to its sender")

    def places(lat: str, lon: str) -> int:
        """Of the sender with most, to about 100 m."""
        xy = pd.DataFrame({role: numbers(cells[roles[role][0].index]) for role in (lat, lon)}, cells.index).round(3)
        return (
            int(xy.assign(sender=senders).dropna().drop_duplicates()["sender"].value_counts().max() or 0)
            if xy.notna().all(axis=1).any()
            else 0
        )

    if places("sender_lat", "sender_lon") > 2 * max(places("lat", "lon"), 1):
        roles["lat"], roles["lon"] = roles["sender_lat"], roles["sender_lon"]
        notes.append("the receiver stood still, so the map is of where the senders were heard from")
    else:
        roles.setdefault("cell_id", roles["sender"])
    return replace(table, roles=roles, cells=cells[~relayed]), int(relayed.sum())
