"""The latest rows of a pass that is under way, in a time that does not grow with its length."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Rows, Vector
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.projection import project

from .cells import floor_name, id_name
from .columns import candidates
from .log import Log
from .measured import name_of
from .quantities import known_unit, quantity_of, split_unit
from .technologies import defaults_of

_PROBES, _TEXT_PROBES = 1024, 16  # rows that show whether a table is in order of time
_FILLER_DB = 300
_YEAR_FIRST = re.compile(r"\d{4}\D")  # such text sorts as its times do


class Wanted(NamedTuple):
    """What a map holds."""

    crs: str | None
    unit: str
    quantity: str
    technology: str
    is_beside_level: bool  # so that a column which does not name its quantity cannot be it


class Latest(NamedTuple):
    """A row for each moment, with the newest last."""

    xy: Vector
    values: Vector
    stayed: Vector  # 1 if the row before had the same server, and else 0; NaN for the first
    spellings: Iterator[str]  # of the newest row's id: alone, and then within its node, area or carrier
    phone: str


class _Layout(NamedTuple):
    columns: dict[str, Any]  # by role
    factor: float  # to the map's unit
    range: tuple[float, float]


@lru_cache(maxsize=64)
def _layout(header: tuple[Any, ...], wanted: Wanted, holds: str | None) -> _Layout:
    """`holds` is what a `Log` says that its values are."""
    names, name = [str(own) for own in header], wanted.quantity
    try:
        roles = candidates(names, {"value": [], "keep": [split_unit(name)[0]]})
    except ValueError:
        raise ValueError(f"recent needs lat and lon, or x and y; its columns are: {', '.join(names)}") from None
    ids = roles.get("cell_id", [])
    roles["cell_id"] = ids if "node" in roles else [own for own in ids if own.is_a("whole_id")] or ids
    roles["value"] = [own for own in roles.get("measured", []) if name_of(own) == name]
    if not roles["value"] and (holds == name or not wanted.is_beside_level):
        levels = candidates([*names, "sinr"], {}).get("value", [])
        levels = [own for own in levels if own.name == "value_db"] or levels[:1]
        roles["value"] = [
            own for own in levels if not name or (holds or quantity_of(own.name, wanted.technology)) in ("", name)
        ]
    if not roles["value"]:
        raise ValueError(f"recent has no column of {name or 'levels'}; its columns are: {', '.join(names)}")
    unused = {"x", "y"} if wanted.crs and {"lat", "lon"} <= roles.keys() else {"lat", "lon"}
    columns = {role: header[own[0].index] for role, own in roles.items() if own and role not in unused}
    if not ({"x", "y"} <= columns.keys() or {"lat", "lon"} <= columns.keys()):
        raise ValueError("this database is in local metres and has no CRS: give recent x and y")
    unit, factor = known_unit(split_unit(roles["value"][0].name)[1])
    usual = defaults_of(wanted.technology, name, wanted.unit)
    is_plain = wanted.unit in ("dB", "dBm") and not (name and usual.unit == wanted.unit)
    return _Layout(
        columns, factor if unit == wanted.unit else 1, (-_FILLER_DB, _FILLER_DB) if is_plain else usual.range
    )


def _last_by_time(times: Any, count: int) -> tuple[slice | Rows, NDArray[Any] | None]:
    """The last `count` rows, and keys that order them; as they are listed if the times cannot be compared."""
    tail = slice(-count, None)
    if hasattr(times, "asi8"):
        times = times.asi8
    elif times.dtype.kind not in "fiu" and not _YEAR_FIRST.match(str(times[-1])):
        return tail, None

    def keys(rows: slice) -> NDArray[Any]:
        own = times[rows]
        return np.asarray(own, str) if own.dtype.kind == "O" else np.nan_to_num(np.asarray(own))

    latest = keys(tail)
    if times.dtype.kind == "O":  # one by one, since Arrow joins all its chunks to take several
        earlier: Any = [str(times[row]) for row in range(0, len(times) - count, len(times) // _TEXT_PROBES + 1)]
    else:
        earlier = keys(slice(0, -count, len(times) // _PROBES + 1))
    probes = np.concatenate([earlier, latest]) if len(earlier) else latest
    if (probes[1:] >= probes[:-1]).all():
        return tail, latest
    rows = np.argsort(everything := keys(slice(None)), kind="stable")[tail]
    return rows, everything[rows]


def _numbers(cells: Any) -> Vector:
    return np.asarray(cells if cells.dtype.kind in "bfiu" else pd.to_numeric(np.asarray(cells), errors="coerce"), float)


@lru_cache(maxsize=1024)
def _label(cell: Any, role: str = "") -> str:
    return "" if pd.isna(cell) else floor_name(cell) if role == "floor" else id_name(str(cell).strip())


def latest_rows(recent: Log | pd.DataFrame, count: int, wanted: Wanted, is_own: Callable[..., bool]) -> Latest | None:
    """Of the last `count` rows, those that served and whose technology, operator and floor pass `is_own`; or None."""
    table, holds = recent, None
    if isinstance(recent, Log):
        table, holds = recent.table, recent.quantities.get(wanted.technology, "")
        if recent.crs != wanted.crs and "lat" not in table:
            raise ValueError(
                f"recent is in {recent.crs or 'local metres'}, and the database in {wanted.crs or 'local metres'}"
            )
    if not isinstance(table, pd.DataFrame):
        raise ValueError(f"recent must be a log from maps.read_log or a DataFrame, not {type(recent).__name__}")
    if not len(table):
        return None
    columns, factor, (low, high) = _layout(tuple(table.columns.tolist()), wanted, holds)
    rows, times = (
        _last_by_time(table[columns["time"]].array, count) if "time" in columns else (slice(-count, None), None)
    )

    def cells(role: str) -> Any:
        return table[columns[role]].array[rows]

    values = factor * _numbers(cells("value"))
    if "lat" in columns and wanted.crs:
        xy = project(_numbers(cells("lat")), _numbers(cells("lon")), wanted.crs)
    else:
        xy = np.column_stack([_numbers(cells("x")), _numbers(cells("y"))])
    kept = (values >= low) & (values <= high) & (abs(xy) < inputs.MAX_POSITION_M).all(axis=1)
    if "serving" in columns and (flags := cells("serving")).dtype.kind in "biu":
        kept &= _numbers(flags) != 0
    for role in columns.keys() & {"technology", "operator", "floor"}:
        labels = np.asarray(cells(role), object).tolist()
        if others := {own for own in set(labels) if not is_own(**{role: _label(own, role)})}:
            kept &= [own not in others for own in labels]
    if times is not None and len(table) > count and times[0] != times[-1]:
        kept &= times != times[0]  # a moment that is cut short
    if not len(own := np.flatnonzero(kept)):
        return None

    # Of the signals at one moment the strongest serves, and its readings then are averaged.
    ids = np.asarray(cells("cell_id"), object) if "cell_id" in columns else np.zeros(len(kept), object)
    ids[ids != ids] = ""
    times = np.arange(len(kept)) if times is None else times
    own = own[np.lexsort((xy[own, 0], values[own], times[own]))]
    is_last = np.append(times[own[1:]] != times[own[:-1]], True)
    moment, strongest = is_last.cumsum() - is_last, own[is_last]
    serves = ids[own] == ids[strongest][moment]
    means = np.bincount(moment, serves * values[own]) / np.bincount(moment, serves)

    def newest(role: str) -> str:
        return _label(cells(role)[strongest[-1]]) if role in columns else ""

    def spellings() -> Iterator[str]:
        if "cell_id" in columns and (name := _label(ids[strongest[-1]])):
            yield name
            for scopes in ["carrier"], ["area"], ["area", "node"], ["node"]:
                if all(parts := [newest(role) for role in scopes]):
                    yield "-".join([*parts, name])

    stayed = np.append(np.nan, ids[strongest[1:]] == ids[strongest[:-1]])
    return Latest(xy[strongest], means, stayed, spellings(), newest("device"))
