"""Splitting a database into the maps of its operators, technologies, bands or phones."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from fastchan._arrays import Mask
from fastchan.maps.database.choosing import Floor
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.database.network_map import Work
from fastchan.maps.logs.bands import band_name
from fastchan.maps.logs.groups import group_numbers
from fastchan.maps.survey.keys import MapKey
from fastchan.maps.survey.scans import Role
from fastchan.maps.survey.survey import Survey

KINDS = {"operator": "operators", "technology": "technologies", "band": "bands", "phone": "phones"}

Contender = Callable[[], tuple[ChannelDatabase, MapKey]]  # fits its map, if that is not the database's own


def _operator_name(database: ChannelDatabase, operator: str) -> str:
    names = database.records.loc[database.records["operator"] == operator, "operator_name"]
    names = names[(names != "") & (names != operator)]
    return f"{names.mode().iloc[0]} ({operator})" if len(names) else operator


def _as_fitted(database: ChannelDatabase, key: MapKey) -> tuple[ChannelDatabase, MapKey]:
    return database, key


def _refitted(
    database: ChannelDatabase, key: MapKey, records: pd.DataFrame, kept: Mask
) -> tuple[ChannelDatabase, MapKey]:
    """Roles are decided again, since of a scan's rows on one band, the strongest is that band's server."""
    own = records[kept].drop(columns="region").assign(technology=key.network.technology)
    survey = replace(Survey.of(own, database.crs).renumbered(), has_bands=False)
    return database._fitted(survey, Work(database.recipe)), key


def _labelled(database: ChannelDatabase, key: MapKey, by: str) -> Iterator[tuple[str, Contender]]:
    records = database._survey.records_of(key)
    if by == "phone":
        labels, shared = records["device"].to_numpy(object), np.zeros(len(records), bool)
    else:  # where there was no service at all, there was none on any band
        columns, shared = ["technology", "band", "carrier"], (records["role"] == Role.NO_SERVICE).to_numpy()
        names = [band_name(*own) for own in records[columns].drop_duplicates().to_numpy()]
        labels = np.array(names, object)[group_numbers(records, columns)]
    may_serve = (records["role"] != Role.NO_SERVICE) & (records["may_serve"] > 0)
    for name in sorted(set(labels[may_serve]) - {""}):
        yield name, partial(_refitted, database, key, records, (labels == name) | shared)


def contenders_of(
    database: ChannelDatabase, by: str, technology: str | None, operator: str | None, floor: Floor
) -> tuple[dict[str, Contender], MapKey]:
    """Those that differ only in `by` from the chosen map, by name; and what they have in common.

    Of the technologies or operators that are not chosen, that with most contenders is taken.
    """
    if {"operator": operator, "technology": technology}.get(by) is not None:
        raise ValueError(f"ranking by {by} takes every {by}: to rank some of them, name those with `only`")
    first, options = database.choose(None, technology, operator, floor)[0], dict[MapKey, dict[str, Contender]]()
    for key in database.maps:
        if technology and key.network.technology != first.network.technology:
            continue
        if (operator and key.network.operator != first.network.operator) or key.floor != first.floor:
            continue
        if by in ("band", "phone"):
            options[key] = dict(_labelled(database, key, by))
        elif label := getattr(key.network, by):
            name = _operator_name(database, label) if by == "operator" else label
            common = key._replace(network=key.network._replace(**{by: ""}))
            options.setdefault(common, {})[name] = partial(_as_fitted, database, key)
    common = max(options, key=lambda key: len(options[key]), default=first)
    return options.get(common, {}), common
