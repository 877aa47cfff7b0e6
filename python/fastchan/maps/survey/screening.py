"""`read_log`: files to the rows that can be trusted, in metres."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fastchan._arrays import Mask
from fastchan.maps.logs.log import Log, drop_rows
from fastchan.maps.logs.read import options_of, parse_logs
from fastchan.maps.logs.records import count_faults
from fastchan.maps.logs.transmitters import qualify
from fastchan.maps.spatial import projection
from fastchan.maps.survey.copies import merge_copies
from fastchan.maps.survey.fixes import find_frozen, find_spikes, find_stale
from fastchan.maps.survey.neighbors import name_by_pci
from fastchan.maps.survey.outages import find_outages, with_tunnels
from fastchan.maps.survey.packets import PACKET, LostPackets, count_lost, is_counted
from fastchan.maps.survey.placing import place
from fastchan.maps.survey.scans import Role, find_roles, scan_flags
from fastchan.maps.survey.tracks import find_tracks

_LABELS = ["cell_id", "technology", "operator", "carrier", "floor", "band", "ssid", "operator_name", "device"]
_ORDER = ["x", "y", "value_db", "cell_id", "lat", "lon", "time", *_LABELS[1:]]
_ORDER += ["height_m", "altitude_m", "serving", "scan", "drive", *PACKET]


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
    scans: bool | None = None,
    outages: bool | None = None,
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
        scans: True if the receiver logged every transmitter that it heard, so that the strongest serves; False if
            every row is its server's. By default the columns, the technology or the rows themselves decide.
        outages: True if every row without a level had no service; False if only those that say so had none, and
            gaps in a frame counter are no losses. By default the rows around each one decide.

    Returns:
        The valid records, with a count of the others by reason.

    Raises:
        ValueError: A file is damaged, too large or ambiguous, or no record is valid.
        OSError: A file cannot be opened.
    """
    files = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
    if not files:
        raise ValueError("paths is empty; give at least one log")
    options = options_of({"value": value, "lat": lat, "lon": lon, "x": x, "y": y, "time": time, "unit": unit}, cell_id)
    if asked := [quantity] if isinstance(quantity, str) else list(quantity or []):
        options = {**options, "quantity": asked}
    if keep:
        options = {**options, "keep": list(keep)}
    if crs is not None:
        crs = projection.parse_crs(crs).to_string()

    log, mapped, packets = parse_logs(files, options, crs, day_first)
    log.scans = scans
    return screened(log, mapped, packets, files, crs, outages)


def screened(
    log: Log, mapped: str, packets: pd.DataFrame, files: Sequence[Path], crs: str | None, outages: bool | None
) -> Log:
    """Of what `parse_logs` gives. `log` is changed on the way."""
    _check_records(log, files)
    for name, missing in {"serving": True, "scan": 0, "silence": 0, "fault": -1}.items():
        if name in log.table:
            log.table[name] = log.table[name].fillna(missing).astype(type(missing))
    if log.table.filter(["x", "lat"]).notna().any(axis=None):
        place(log, crs)
        _screen(log, outages)
    else:
        log.dropped, log.table = dict(Counter(log.dropped) + count_faults(log.table["fault"].to_numpy())), log.table[:0]
    _check_records(log, files)
    if is_counted(log.table) and outages is not False:
        _add_lost_packets(log, packets)
    if mapped:
        _map_instead(log, mapped)
    return log._with_rows(_finish(log.table, log.measured))


def _screen(log: Log, outages: bool | None) -> None:
    """Drop the rows that those around them show to be wrong, and mark those without service."""
    if "silence" in log.table:
        log.table = with_tunnels(log.table)
        _drop_faulty(log, log.table["x"].isna().to_numpy())
    log.table, originals = merge_copies(log.table, [*log.measured, *log.table.columns.intersection(PACKET)])
    drop_rows(log, "already in another file", originals >= 0)
    drop_rows(log, "position spike", find_spikes(log.table))
    tracks = find_tracks(log.table, log.crs)
    frozen, stale = find_frozen(log.table, tracks), find_stale(log.table, tracks)
    if "silence" in log.table:
        log.table = find_outages(log.table, tracks, outages)
    drop_rows(log, "frozen position", frozen)
    drop_rows(log, "stale reading", stale[~frozen])
    if "silence" in log.table:
        _drop_faulty(log, (log.table["value_db"] != -np.inf).to_numpy())
    if "pci" in log.table:
        log.table["cell_id"] = name_by_pci(log.table)
    if "serving" in log.table and "cell_id" in log.table:
        drop_rows(log, "no transmitter id", (~log.table["serving"] & log.table["cell_id"].isin([""])).to_numpy(bool))


def _add_lost_packets(log: Log, logged: pd.DataFrame) -> None:
    table = log.table.assign(unheard=count_lost(log.table, logged))
    lost = LostPackets(table)
    log.table = table.reset_index(drop=True)
    if lost.in_hole.any():
        log.table = pd.concat([log.table, lost.rows[lost.in_hole]]).sort_index(ignore_index=True)
    parts = {
        "are placed between the fixes either side, as rows without service": lost.in_hole.sum(),
        "are taken for ordinary losses": (~lost.in_hole).sum(),
        "cannot be placed": lost.unplaced,
    }
    if total := sum(parts.values()):
        said = "; ".join(f"{count:,} {what}" for what, count in parts.items() if count)
        log.notes.append(f"the counters show {total:,} lost packets: {said}")


def _drop_faulty(log: Log, among: Mask) -> None:
    """The silent rows that make no hole, each for the reason that it would have been dropped for."""
    faults = np.where(among, log.table["fault"], -1)
    log.dropped = dict(Counter(log.dropped) + count_faults(faults))
    log.table = log.table[faults < 0].reset_index(drop=True)


def _map_instead(log: Log, quantity: str) -> None:
    """Put another quantity in the level's place, once the levels have shown which row of a scan served."""
    table, levels = log.table, log.table["value_db"]
    if levels[np.isfinite(levels)].nunique() > 1:
        rows = table.assign(value_db=levels.fillna(levels[np.isfinite(levels)].min() - 1), scan=scan_flags(log, table))
        table["serving"] = find_roles(rows, find_tracks(table, log.crs))[0] == Role.SERVING
    log.scans = False
    table["value_db"] = table.pop(quantity).mask(levels == -np.inf, -np.inf)
    log.measured.remove(quantity)


def _check_records(log: Log, files: Sequence[Path]) -> None:
    if log.table.empty:
        reasons = ", ".join(f"{reason}: {count}" for reason, count in log.dropped.items())
        names = " and ".join(repr(log.columns[own]) for own in ("lat", "lon") if own in log.columns)
        advice = f"; if {names} are metres, give them with --x, --y and --crs" * (
            bool(names) and "impossible" in reasons
        )
        raise ValueError(
            f"{', '.join(map(str, files))}: no record is valid ({reasons}); check that these are the "
            f"right columns: {', '.join(map(repr, log.columns.values()))}{advice}"
        )


def _finish(table: pd.DataFrame, measured: list[str]) -> pd.DataFrame:
    if "unheard" not in table:
        table = table.drop(columns=PACKET, errors="ignore")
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
