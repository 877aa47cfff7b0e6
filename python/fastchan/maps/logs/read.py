"""`read_log`: files to one table in metres."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan.maps.spatial import projection
from fastchan.maps.spatial.squares import square_numbers

from .columns import Options
from .files import Label, read_tables
from .filters import Filters, kept_rows
from .fixes import find_bad_fixes
from .merge import completed, repeated_rows
from .neighbors import name_by_pci
from .quantities import QUANTITIES, find_quantity
from .records import Records, clean
from .scans import serving_rows
from .shapes import within_both
from .strays import find_strays, on_plane
from .transmitters import qualify

_LABELS = ["cell_id", "technology", "operator", "carrier", "floor", "band", "ssid", "operator_name", "device"]
_ORDER = [
    "x",
    "y",
    "value_db",
    "cell_id",
    "lat",
    "lon",
    "time",
    *_LABELS[1:],
    "height_m",
    "altitude_m",
    "serving",
    "drive",
]
_MOST_NAMED_STRAYS = 5
_MAX_SCALE_ERROR = 0.02


@dataclass
class Log:
    """The valid records of one or more logs.

    Attributes:
        table: A row per record: x, y (metres), value_db and cell_id; where known lat, lon, time
            (naive UTC, NaT where missing), technology, operator, operator_name, carrier, band, ssid, floor
            and device ("" where missing), height_m or altitude_m, serving (False for a neighbour cell's
            row), drive (the log's number, from 0, if there are several), and the columns of `measured`.
        crs: The CRS of x and y, such as "EPSG:32633"; None for local metres.
        unit: Of value_db: "dBm" or "dB", or that of the quantity if it is no level.
        dropped: The number of records left out, by reason.
        columns: The file's column that was used for each role.
        notes: What the reader should be told, such as why the times were left out.
        no_service: The rows that had a good fix but no service, with the columns of `table`; None if none.
        quantities: What the levels measure, such as "RSRP", by technology ("" if the log names none).
        measured: The other quantities, such as "SINR". Each is a column of `table`, NaN where missing.
        area: The polygon that the log was clipped to, as WKT in x and y; None if it was not.
    """

    table: pd.DataFrame = field(repr=False)
    crs: str | None = None
    unit: str = "dB"
    dropped: dict[str, int] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    no_service: pd.DataFrame | None = field(default=None, repr=False)
    quantities: dict[str, str] = field(default_factory=dict)
    measured: list[str] = field(default_factory=list)
    area: str | None = field(default=None, repr=False)

    @property
    def rows(self) -> pd.DataFrame:
        """`table` and `no_service` together, in the log's order."""
        return (
            self.table
            if self.no_service is None
            else pd.concat([self.table, self.no_service]).sort_index(kind="stable")
        )

    def filtered(self, **filters: Unpack[Filters]) -> Log:
        """A log of the rows that pass all `filters`: since, until, band, carrier, ssid, operator, floor and within.

        Raises:
            ValueError: No row passes. The message lists what there is.
        """
        kept, area = kept_rows(rows := self.rows, self.crs, filters)
        dropped = Counter(self.dropped) + Counter({"filtered out": int((~kept).sum())})
        return replace(self, dropped=dict(dropped), area=within_both(self.area, area))._with_rows(rows[kept])

    def _with_rows(self, rows: pd.DataFrame) -> Log:
        outage = rows["value_db"] == -np.inf
        return (
            replace(self, table=rows[~outage], no_service=rows[outage])
            if outage.any()
            else replace(self, table=rows, no_service=None)
        )


def read_log(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    value: str | int | None = None,
    lat: str | int | None = None,
    lon: str | int | None = None,
    x: str | int | None = None,
    y: str | int | None = None,
    cell_id: str | int | Sequence[str | int] | None = None,
    time: str | int | None = None,
    crs: str | None = None,
    quantity: str | Sequence[str] | None = None,
    keep: Sequence[str] = (),
    unit: str | None = None,
    day_first: bool | None = None,
) -> Log:
    """Read drive-test logs: text, xlsx, Parquet, JSON or GIS points, also in archives and folders.

    A column is given by its name or its number from 1. Known names need no argument.

    Args:
        paths: One file or folder, or several.
        value: The column to map: a level in dB or dBm, or another quantity.
        lat: The column of latitudes, in WGS 84 degrees.
        lon: The column of longitudes.
        x: The column of eastings: local metres, or coordinates in `crs`.
        y: The column of northings.
        cell_id: The column or columns that identify a transmitter, as a sequence or "Node,CellID".
        time: The column of dates and times, or of Unix times.
        crs: The CRS of the x and y columns, or the one in metres to project latitude and longitude into. By default
            those go to their UTM zone, and x and y are local metres.
        quantity: Further columns to keep as quantities. Known ones, such as SINR, need no argument.
        keep: The same, but only where a file has them: pass a database's `measured` to update it.
        unit: The unit of `quantity`, or else of `value`, where the header does not give it.
        day_first: Whether 03/04/2026 is in April. By default the column must show it.

    Returns:
        The valid records, with a count of the others by reason.

    Raises:
        ValueError: A file is damaged, too large or ambiguous, or no record is valid.
        OSError: A file cannot be opened.
    """
    files = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
    if not files:
        raise ValueError("paths is empty; give at least one log")
    options = _options({"value": value, "lat": lat, "lon": lon, "x": x, "y": y, "time": time, "unit": unit}, cell_id)
    if asked := [quantity] if isinstance(quantity, str) else list(quantity or []):
        options = {**options, "quantity": asked}
    if keep:
        options = {**options, "keep": list(keep)}
    if crs is not None:
        crs = projection.parse_crs(crs).to_string()

    parts: list[tuple[Label, Records]] = []
    notes: list[str] = []
    for label, cells in (found for path in files for found in read_tables(path, options, notes)):
        try:
            parts.append((label, clean(cells, options, crs, day_first)))
        except ValueError as error:
            raise ValueError(f"{label}: {error}") from None
    log = _merge(parts)
    log.notes[:0] = notes
    for name in asked:
        if not name.isdecimal() and find_quantity(name, held := [*log.measured, *log.quantities.values()]) is None:
            for label, part in parts:
                if why := part.left_out.get(find_quantity(name, QUANTITIES) or ""):
                    raise ValueError(f"{label.name}: {why}")
            raise ValueError(
                f"no column holds the quantity {name!r}; "
                f"the logs have: {', '.join(dict.fromkeys(held)) or 'only a level'}"
            )
    _check_records(log, files)
    _locate(log, crs, parts)
    if "drive" in log.table:
        if (repeated := repeated_rows(log.table, drives := log.table["drive"].to_numpy())).any():
            log.table = completed(log.table, drives, log.measured)
        _drop(log, "already in another file", repeated)
    frozen, spike = find_bad_fixes(log.table)
    _drop(log, "frozen position", frozen)
    _drop(log, "position spike", spike[~frozen])
    if "pci" in log.table:
        log.table["cell_id"] = name_by_pci(log.table)
    if "serving" in log.table:
        log.table["serving"] = log.table["serving"].fillna(True).astype(bool)
        if "cell_id" in log.table:
            _drop(log, "no transmitter id", (~log.table["serving"] & log.table["cell_id"].isin([""])).to_numpy(bool))
    _check_records(log, files)
    if mapped := parts[0][1].mapped:
        _map_instead(log, mapped)
    return log._with_rows(_finish(log.table, log.measured))


def _map_instead(log: Log, quantity: str) -> None:
    """Put another quantity in the level's place, once the levels have shown which row of a scan served."""
    table, levels = log.table, log.table["value_db"]
    if levels[np.isfinite(levels)].nunique() > 1:
        table["serving"] = serving_rows(table.assign(value_db=levels.fillna(levels[np.isfinite(levels)].min() - 1)))
    table["value_db"] = table.pop(quantity).mask(levels == -np.inf, -np.inf)
    log.measured.remove(quantity)


def _options(single: Mapping[str, str | int | None], cell_id: str | int | Sequence[str | int] | None) -> Options:
    options = {role: [str(name).strip()] for role, name in single.items() if name is not None}
    if options.keys() & {"lat", "lon"} and options.keys() & {"x", "y"}:
        raise ValueError("both degrees and metres are named; give --lat and --lon, or --x and --y")
    if isinstance(cell_id, str):
        cell_id = cell_id.split(",")
    if cell_id is not None:
        names = cell_id if isinstance(cell_id, Sequence) else [cell_id]
        if names:
            options["cell_id"] = [str(name).strip() for name in names]
    return options


def _merge(parts: Sequence[tuple[Label, Records]]) -> Log:
    units = {part.unit: path for path, part in parts if len(part.table)}
    if len({part.mapped for _, part in parts}) > 1:
        (one, here), (other, there), *_ = {part.mapped or "levels": path for path, part in parts}.items()
        raise ValueError(f"{here} holds {one} but {there} {other}; map them apart, or choose a column with --value")
    if len(units) > 1:
        raise ValueError(
            f"{units['dBm']} is in dBm but {units['dB']} in dB; map them apart, or put (dBm) in the "
            "name of the column if it is calibrated"
        )
    measured: dict[str, tuple[str, Label]] = {}
    for path, part in parts:
        for technology, quantity in part.quantities.items():
            if (first := measured.setdefault(technology, (quantity, path)))[0] != quantity:
                raise ValueError(
                    f"{first[1]} holds {first[0]} but {path} {quantity}, which cannot be mixed; map them apart"
                )
    names: dict[str, dict[str, None]] = {}
    for _, part in parts:
        for role, name in part.columns.items():
            names.setdefault(role, {})[name] = None
    notes = [f"{path.name}: {note}" for path, part in parts for note in part.notes]
    if len(names["value"]) > 1:
        notes.append(f"the files' powers come from different columns: {', '.join(names['value'])}")
    tables = [part.table for _, part in parts]
    return Log(
        pd.concat(tables if len(tables) == 1 else [t.assign(drive=i) for i, t in enumerate(tables)], ignore_index=True),
        unit=next(iter(units), "dB"),
        dropped=dict(sum((part.dropped for _, part in parts), Counter())),
        columns={role: ", ".join(names[role]) for role in names},
        notes=notes,
        quantities={technology: quantity for technology, (quantity, _) in measured.items()},
        measured=list(dict.fromkeys(name for _, part in parts for name in part.measured)),
    )


def _check_records(log: Log, files: Sequence[Path]) -> None:
    if log.table.empty:
        reasons = ", ".join(f"{reason}: {count}" for reason, count in log.dropped.items())
        raise ValueError(
            f"{', '.join(map(str, files))}: no record is valid ({reasons}); check that these are the "
            f"right columns: {', '.join(map(repr, log.columns.values()))}"
        )


def _drop(log: Log, reason: str, rows: NDArray[np.bool_]) -> None:
    if rows.any():
        log.dropped[reason] = log.dropped.get(reason, 0) + int(rows.sum())
        log.table = log.table[~rows].reset_index(drop=True)


def _drop_strays(log: Log, points: NDArray[np.float64], columns: list[str]) -> None:
    stray = find_strays(points)
    if stray.any():
        places = log.table.loc[stray, columns].groupby(square_numbers(points[stray], 1000.0)).agg(["first", "size"])
        named = [f"{a:.8g}, {b:.8g} ({count:,})" for a, count, b, _ in places.itertuples(index=False)]
        more = f"; and {len(named) - _MOST_NAMED_STRAYS:,} more places" * (len(named) > _MOST_NAMED_STRAYS)
        log.notes.append(f"rows far from all others are dropped, at {'; '.join(named[:_MOST_NAMED_STRAYS])}{more}")
    _drop(log, "stray position", stray)


def _locate(log: Log, crs: str | None, parts: Sequence[tuple[Label, Records]]) -> None:
    """Drop the strays, settle the CRS, and give every record x and y in it."""
    planar = [path for path, part in parts if "x" in part.table]
    if planar and crs is None:
        if len(planar) < len(parts):
            raise ValueError(f"{planar[0]} has x and y but other files have degrees; give its CRS with --crs")
        _drop_strays(log, log.table[["x", "y"]].to_numpy(), ["x", "y"])
        return

    if planar and crs is not None:
        _add_degrees(log, crs)
    elif crs is not None and projection.parse_crs(crs).is_projected and not projection.is_metric(crs):
        raise ValueError(f"crs {crs} does not count in metres; give one that does, or none for UTM")
    # Before the zone is chosen, since a stray would pull the centre.
    _drop_strays(log, on_plane(*log.table[["lat", "lon"]].to_numpy().T), ["lat", "lon"])
    lat, lon = log.table[["lat", "lon"]].to_numpy().T

    def distortion(crs: str) -> float:
        extremes = (lat.argmin(), lat.argmax(), lon.argmin(), lon.argmax())
        return max(projection.scale_error(lat[i], lon[i], crs) for i in extremes)

    # Web Mercator counts in metres, but not in those on the ground.
    keep = crs and projection.is_metric(crs) and not (planar and distortion(crs) > _MAX_SCALE_ERROR)
    log.crs = crs if crs and keep else projection.choose_crs(lat, lon)
    if planar and not keep:
        log.notes.append(f"positions are converted from {crs} to {log.crs}, to have true metres")
    if distortion(log.crs) > _MAX_SCALE_ERROR:
        log.notes.append(
            f"{log.crs} distorts distances in this log by over {_MAX_SCALE_ERROR:.0%}; "
            "give a better --crs, or map distant regions apart"
        )
    xy = projection.project(lat, lon, log.crs)
    if planar and keep:
        original = log.table[["x", "y"]].to_numpy()
        xy = np.where(np.isnan(original), xy, original)
    log.table[["x", "y"]] = xy
    _drop(log, "outside the CRS", ~np.isfinite(xy[:, 0] + xy[:, 1]))


def _add_degrees(log: Log, crs: str) -> None:
    table = log.table.reindex(columns=log.table.columns.union(["lat", "lon"]))
    rows = table["x"].notna().to_numpy()
    lat, lon = projection.unproject(table.loc[rows, ["x", "y"]], crs)
    table.loc[rows, "lat"], table.loc[rows, "lon"] = lat, lon
    outside = ~((table["lat"].abs() <= 90) & (table["lon"].abs() <= 360)).to_numpy()
    if 2 * outside.sum() > rows.sum():
        raise ValueError(
            f"columns {log.columns['x']!r} and {log.columns['y']!r} do not hold positions in {crs}; "
            "give the right --crs, with east as --x"
        )
    log.table = table
    _drop(log, "impossible position", outside)


def _finish(table: pd.DataFrame, measured: list[str]) -> pd.DataFrame:
    if "cell_id" not in table:
        table["cell_id"] = pd.Series(pd.NA, index=table.index, dtype="string[pyarrow]")
    outage = table["value_db"] == -np.inf
    unnamed = table["cell_id"].isna() & ~outage
    if unnamed.any():
        table["cell_id"] = table["cell_id"].fillna("all")
        networks = table.loc[unnamed, ["technology", "operator"]]
        if (networks.nunique() > 1).any():
            table["cell_id"] = table["cell_id"].mask(unnamed, qualify(table["cell_id"], table))
    table["cell_id"] = table["cell_id"].mask(outage, "")
    for name in table.columns.intersection(_LABELS):
        table[name] = table[name].fillna("")
    known = [name for name in _LABELS if name == "cell_id" or (name in table and (table[name] != "").any())]
    order = [name for name in _ORDER if name in known or (name in table and name not in _LABELS)]
    return table[order + measured].astype(dict.fromkeys(known, str))
