"""Choosing rows, in the same way for a log and for a database."""

from __future__ import annotations

import datetime
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from fastchan._arrays import Mask

from .bands import bands_of, is_in_band
from .cells import floor_name, id_name
from .groups import group_numbers
from .shapes import area_of
from .transmitters import is_operator

Choices = str | float | Iterable[str | float] | None

_MOST_LISTED = 12


class Filters(TypedDict, total=False):
    """A row must pass all that are given. Most take one value, or several of which any will do."""

    since: str | datetime.date | None  # in UTC unless it has an offset
    until: str | datetime.date | None  # a date includes its whole day
    band: Choices  # "B20", "n78", "2.4"
    carrier: Choices  # an EARFCN, ARFCN or channel, as logged
    ssid: Choices
    operator: Choices  # a name, or MCC and MNC
    floor: Choices
    within: Any  # a GIS file of polygons; or WKT or a shapely polygon, in longitude and latitude


def _moment(name: str, given: Any) -> pd.Timestamp:
    try:
        moment = pd.Timestamp(datetime.datetime.fromisoformat(given.strip()) if isinstance(given, str) else given)
    except (TypeError, ValueError):
        raise ValueError(f"{name} is {given!r}: write it as 2026-03-14 or 2026-03-14T10:00") from None
    return moment if moment.tz is None else moment.tz_convert(None)


def _in_time(table: pd.DataFrame, since: Any, until: Any) -> Mask:
    if "time" not in table or table["time"].isna().all():
        raise ValueError("the records have no times, so they cannot be chosen by time")
    times, kept = table["time"], table["time"].notna()
    if since is not None:
        kept &= times >= _moment("since", since)
    if until is not None:
        end, is_date = _moment("until", until), not re.search(r"\d[T ]\d", str(until))
        kept &= times < end + pd.Timedelta(days=1) if is_date else times <= end
    if not kept.any():
        raise ValueError(f"no record is in that time range; they run from {times.min()} to {times.max()}")
    return kept.to_numpy(bool)


def _warn_of(lacking: Mask, name: str) -> None:
    if lacking.any():
        warnings.warn(f"{lacking.sum():,} records give no {name}, so the filter leaves them out", stacklevel=4)


def _matching(
    table: pd.DataFrame,
    name: str,
    wanted: Any,
    columns: list[str],
    test: Callable[..., bool],
    shown: Callable[..., Any],
) -> Mask:
    """The rows whose `columns` pass the test for any wanted value. It is run once for each distinct combination."""
    labels = pd.DataFrame({own: table[own].fillna("") if own in table else "" for own in columns}, table.index)
    groups, distinct = group_numbers(labels, columns), labels.drop_duplicates().to_numpy()
    passed = np.zeros(len(distinct), bool)
    for one in [wanted] if isinstance(wanted, str | int | float) else wanted:
        if not (own := np.array([test(str(one), *row) for row in distinct])).any():
            held = sorted({label for row in distinct for label in shown(*row) if label})
            listed = ", ".join(held[:_MOST_LISTED]) + ", ..." * (len(held) > _MOST_LISTED)
            raise ValueError(
                f"no record has the {name} {one!r}; " + (f"there are: {listed}" if held else "none names one")
            )
        passed |= own
    is_blank = np.array([not any(shown(*row)) for row in distinct])[groups]
    _warn_of(is_blank & (table["value_db"] > -np.inf).to_numpy(), name)
    return passed[groups]


def kept_rows(table: pd.DataFrame, crs: str | None, filters: Filters) -> tuple[Mask, Any]:
    """The rows that pass, and the polygon of `within` in `crs`, or None."""
    if strangers := filters.keys() - Filters.__annotations__.keys():
        raise TypeError(f"{min(strangers)} is no filter; there are: {', '.join(Filters.__annotations__)}")
    kept, area, outage = np.ones(len(table), bool), None, (table["value_db"] == -np.inf).to_numpy()
    if filters.get("since") is not None or filters.get("until") is not None:
        kept &= _in_time(table, filters.get("since"), filters.get("until"))
        _warn_of(table["time"].isna().to_numpy(), "time")
    tests: dict[str, tuple[list[str], Callable[..., bool], Callable[..., Any]]] = {
        "band": (["technology", "band", "carrier"], is_in_band, lambda t, b, c: [b] if b else bands_of(t, c)),
        "carrier": (["carrier"], lambda one, own: id_name(one) == own != "", lambda own: [own]),
        "ssid": (["ssid"], lambda one, own: one.strip().casefold() == own.casefold(), lambda own: [own]),
        "operator": (["operator", "operator_name"], is_operator, lambda *own: own),
        "floor": (["floor"], lambda one, own: own.casefold() in _floor_names(one), lambda own: [own]),
    }
    for name, (columns, test, shown) in tests.items():
        if (wanted := filters.get(name)) is not None:
            # Where there was no service at all, there was none on this band either.
            kept &= _matching(table, name, wanted, columns, test, shown) | (
                outage & (name not in ("operator", "floor"))
            )
    if filters.get("within") is not None:
        import shapely

        area = area_of(filters["within"], crs)
        if not (inside := shapely.intersects_xy(area, table["x"].to_numpy(), table["y"].to_numpy())).any():
            raise ValueError("no record lies within the polygon; in WKT, longitude comes before latitude")
        kept &= inside
    if not (kept & ~outage).any():
        raise ValueError("no record with service passes all the filters together")
    return kept, area


def _floor_names(text: str) -> tuple[str, str]:
    return (name := floor_name(text).casefold()), f"{name} m"
