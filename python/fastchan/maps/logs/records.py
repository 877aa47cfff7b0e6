"""The cells of one file to valid records, with a count of the others by reason."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.spatial.projection import parse_crs

from .cells import floor_name, labels, numbers, relabel, text, ungroup
from .columns import Column, Options, ambiguity
from .counters import COUNTED, counters_of
from .headings import alias
from .measured import measure, name_of
from .meshtastic import as_survey
from .names import squash
from .quantities import QUANTITIES, quantity_called, quantity_of, split_unit
from .signals import one_signal_a_row
from .states import BLANK, LOWEST_DBM, marked_rows, silence_of
from .tables import Table
from .technologies import CELLULAR, SHORT_RANGE, SIGNAL_POWER, defaults_of
from .times import UnreadableTimeError, dated, parse_times
from .transmitters import identify
from .unused import unused_notes

FAULTS = ("no position", "impossible position", "poor position accuracy", "no value", "filler value")
_PHONE_RANGE_DBM = (LOWEST_DBM, -31)
_FILLER_DB = 300  # no power is this far from 0 dB, but -999 and 2147483647 are
_WIGLE_UNKNOWN_DBM = -113
_RXLEV_0_DBM, _RXLEV_STEPS = -110, 63  # TS 45.008, clause 8.1.4
_POOR_ACCURACY_M = (50.0, 150.0)  # the limit is twice the log's usual accuracy, kept between these
_METRES_PER_HDOP = 5.0
_LEAST_DEVICE_ROWS = 20
_MOST_HEIGHT_M = 20_000
_LEVEL = re.compile(r"-\d{2,3}(\.\d*)?")
_REMARK = r"(?i)^(?:#|(?:(?:grand |sub)?totals?|sum|summe|mean|average):?$)"


@dataclass
class Records:
    table: pd.DataFrame  # lat, lon or x, y as in the file, value_db, and what else is known
    unit: str
    dropped: Counter[str]
    columns: dict[str, str]
    notes: list[str]
    quantities: dict[str, str]  # by technology
    measured: list[str]  # the table's columns of other quantities
    mapped: str  # the one of those that is to replace the level, if any
    left_out: dict[str, str]  # the quantities that could not be read, and why
    packets: pd.DataFrame  # the sender, counter and time of every packet that was heard, valid or not


def clean(table: Table, options: Options, crs: str | None, day_first: bool | None, is_silent: bool = False) -> Records:
    """`is_silent` takes a column of levels without any number for a stretch without service."""
    table = replace(table, cells=_without_remarks(table))
    if table.cells.empty:
        raise ValueError("the file has a header but no records; export the log again")
    used: dict[str, str] = {}
    notes: list[str] = []
    table, relayed = as_survey(table, notes)
    table = one_signal_a_row(table, options)
    position, no_fix, impossible = find_positions(table, crs, used)
    times = _time(table, used, notes, day_first)
    who = identify(table, "cell_id" in options, times, used, notes)
    table = _with_percent_apart(table, who)
    levels = _value(table, who, used, is_silent)
    measured, left_out = measure(table, who["technology"], levels.columns if levels else [], notes)
    for column in table.roles.get("quantity", [])[:1]:
        used["quantity"] = name_of(column)
    mapped = _mapped(table, measured, levels is not None, used)
    # Without levels a constant stands in, so that no row looks like a loss of service.
    value, filler, unit, quantities, _ = levels or _Levels(np.zeros(len(who)), np.zeros(len(who), bool), "", {}, [])
    if mapped:
        unit, quantities = quantity_called(mapped).unit, dict.fromkeys(who["technology"].unique(), mapped)
    elif (
        "value" not in options
        and quantities.get("LoRa") == "RSSI"
        and "SINR" in measured
        and "sender" not in table.roles
    ):
        # A gateway's RSSI includes the noise: SX1276 data sheet, clause 5.5.5. A node's driver may allow for it.
        is_lora = (who["technology"] == "LoRa").to_numpy(bool)
        measured["RSSI"], quantities = (
            np.where(is_lora & ~filler, value, measured.get("RSSI", np.nan)),
            quantities | {"LoRa": SIGNAL_POWER},
        )
        value = value + is_lora * np.fmin(measured["SINR"], 0)
    rows = who.assign(**position, value_db=value, **measured)
    if times is not None:
        rows["time"] = times

    # A row with no number and no time is a footer, a row of units or a repeated header.
    alive = rows.drop(columns=[*who.columns, *["value_db"] * (levels is None)]).notna().any(axis=1).to_numpy()
    rows = rows.assign(**counters_of(table, who, used))
    # A sender's own log has rows without a reading, for the packets that got no answer.
    packets = rows.dropna(subset="counter") if "counter" in rows else rows[:0]
    packets = packets.dropna(subset=rows.columns.intersection(["value_db", "SINR"]), how="all").filter(
        [*COUNTED, "time"]
    )
    poor = _poor_fixes(table, ~no_fix)
    for column in table.roles.get("device", [])[:1]:
        # Only a few receivers, since some logs give this name to whatever they heard.
        files = (devices := labels(table.cells[column.index])).groupby(table.drives)
        if (few := files.transform("nunique") <= np.maximum(1, files.transform("size") / _LEAST_DEVICE_ROWS)).any():
            rows["device"], used["device"] = devices.where(few), column.name
    silence = silence_of(table, value, filler) * np.asarray(rows.get("serving", True))
    silence[(silence == BLANK) & (no_fix | impossible)] = 0
    faults = [no_fix, impossible, poor, np.isnan(measured[mapped] if mapped else value), filler & (not mapped)]
    fault = np.select(faults, range(len(FAULTS)), -1)
    dropped = Counter({"too many fields": table.overlong, "relayed": relayed})
    dropped.update(count_faults(fault[alive & (silence == 0)]))
    rows = rows.assign(**_elevation(table, used), value_db=rows["value_db"].mask(filler | (silence > 0)))
    if "drive" in table.roles:
        rows["drive"] = table.drives
    if silence.any():  # these stay, until the rows around them have shown whether the service was lost
        rows = rows.assign(silence=silence, fault=fault)
        rows.loc[no_fix | impossible | poor, list(position)] = np.nan
    rows = rows[alive & ((fault < 0) | (silence > 0))]
    notes += unused_notes(table, used, list(measured), notes)
    return Records(rows, unit, +dropped, used, notes, quantities, list(measured), mapped, left_out, packets)


def lacks_levels(table: Table) -> bool:
    """Whether it has columns for them, and all are blank."""
    columns = [table.cells[column.index] for column in table.roles.get("value", [])]
    if any(_LEVEL.fullmatch(str(own.array[0])) for own in columns):
        return False
    return bool(columns) and not any((labels(own) != "").any() for own in columns)


def count_faults(faults: Rows) -> Counter[str]:
    """By name, of places in `FAULTS`; -1 is none."""
    return +Counter(dict(zip(FAULTS, np.bincount(faults[faults >= 0], minlength=len(FAULTS)).tolist(), strict=True)))


def _with_percent_apart(table: Table, who: pd.DataFrame) -> Table:
    """Wi-Fi tools head a percentage as others head a level in dBm."""
    is_wifi = (who["technology"] == "WiFi").any() or "ssid" in table.roles
    is_wifi |= "mcc" not in table.roles and any(own.is_a("global_id") for own in table.roles.get("cell_id", []))
    for column in table.roles.get("value", []):
        spelled, unit = table.cells[column.index], split_unit(column.name)[1]
        if not (unit == "%" or (column.is_a("signal") and not unit)):
            continue
        values = numbers(spelled)
        if (
            unit
            or text(spelled[:100]).str.endswith("%").any()
            or (is_wifi and np.isfinite(values).any() and np.nanmin(values) >= 0)
        ):
            roles = table.roles | {"value": [own for own in table.roles["value"] if own != column]}
            percent = replace(column, name=QUANTITIES["quality"].names[0])
            return replace(table, roles=roles | {"measured": [*roles.get("measured", []), percent]})
    return table


def _mapped(table: Table, measured: Mapping[str, Vector], has_level: bool, used: dict[str, str]) -> str:
    """The quantity that --value names, or else the first that a log without levels has; "" for the level."""
    if not (columns := table.roles.get("mapped", [])) and has_level:
        return ""
    columns = columns or [*table.roles.get("quantity", []), *table.roles.get("measured", [])]
    ranks = {name: rank for rank, name in enumerate(QUANTITIES)}
    if not (filled := [own for own in columns if name_of(own) in measured]):
        if table.roles.get("value"):
            raise _no_numbers(table, ["value"])
        raise ValueError(
            f"found no level, and nothing that can be mapped in {', '.join(repr(own.name) for own in columns)}; "
            "name a column with --value, and its unit with --unit"
        )
    column = min(filled, key=lambda own: ranks.get(name_of(own), -1))
    used["value"] = column.name
    return name_of(column)


def _metres(table: Table, column: Column) -> Vector:
    """With the positions to show which mark is the decimal one."""
    positions = [table.cells[other.index][:100] for role in ("lat", "x") for other in table.roles.get(role, [])]
    return numbers(ungroup(table.cells[column.index], column.name, positions))


def _poor_fixes(table: Table, has_fix: Mask) -> Mask:
    for column in table.roles.get("accuracy", []):
        accuracy_m = _metres(table, column) * (_METRES_PER_HDOP if alias(column.name) == "hdop" else 1)
        if (stated := has_fix & (accuracy_m > 0) & (accuracy_m < 2**31 - 1)).any():
            usual_m = pd.Series(accuracy_m).where(stated).groupby(table.drives).transform("median").to_numpy()
            return stated & (accuracy_m > np.clip(2 * usual_m, *_POOR_ACCURACY_M))
    return np.zeros(len(has_fix), bool)


def _elevation(table: Table, used: dict[str, str]) -> dict[str, pd.Series | Vector]:
    found: dict[str, pd.Series | Vector] = {}
    for column in table.roles.get("floor", [])[:1]:
        found["floor"], used["floor"] = relabel(table.cells[column.index], floor_name), column.name
    # Beside an altitude, "height" is that less a terrain model's, and no surer.
    for role, column in [(own, column) for own in ("altitude", "height") for column in table.roles.get(own, [])]:
        metres = _metres(table, column)
        # Phones write an altitude of 0 when they have none.
        metres[(abs(metres) > _MOST_HEIGHT_M) | ((metres == 0) & (role == "altitude"))] = np.nan
        if np.isfinite(metres).any():
            return found | {f"{role}_m": metres}
    return found


def _without_remarks(table: Table) -> pd.DataFrame:
    """Comments and totals can hold numbers in the right columns, so they go by their first cell."""
    first = table.cells[0]
    if not pd.api.types.is_string_dtype(first):
        return table.cells
    remark = text(first).str.contains(_REMARK).to_numpy(bool)
    if any(column.index == 0 for column in table.roles.get("cell_id", [])):
        remark = remark & ~text(first).str.fullmatch(r"#\S+").to_numpy(bool)  # an id such as #7
    return table.cells[~remark] if remark.any() and not remark.all() else table.cells


def _best(
    role: str, columns: Sequence[Column], values: Mapping[Column, Vector], rows: Mask | slice = slice(None)
) -> Column | None:
    """The best-ranked column that has a number in `rows`."""
    filled = [column for column in columns if (np.abs(values[column][rows]) < 2**31 - 1).any()]
    tied = [column for column in filled if column.rank == filled[0].rank]
    if any(not np.array_equal(values[c][rows], values[tied[0]][rows], equal_nan=True) for c in tied[1:]):
        raise ValueError(ambiguity(role, tied))
    return tied[0] if tied else None


def _no_numbers(table: Table, roles: Sequence[str]) -> ValueError:
    names = ", ".join(repr(column.name) for role in roles for column in table.roles[role])
    return ValueError(f"found no numbers in {names}; name other columns with --{' and --'.join(roles)}")


def find_positions(table: Table, crs: str | None, used: dict[str, str]) -> tuple[dict[str, Vector], Mask, Mask]:
    """The two coordinates, the rows with no fix, and those off the Earth."""
    pairs = [pair for pair in (("lat", "lon"), ("x", "y")) if set(pair) <= table.roles.keys()]
    for pair in pairs:
        cells = {column: table.cells[column.index] for role in pair for column in table.roles[role]}
        if pair == ("x", "y"):
            others = [*cells.values(), *(table.cells[own.index] for own in table.roles.get("value", [])[:1])]
            cells = {column: ungroup(cells[column], column.name, others) for column in cells}
        values = {column: numbers(cells[column]) for column in cells}
        first, second = (_best(role, table.roles[role], values) for role in pair)
        if first and second:
            break
    else:
        raise _no_numbers(table, pairs[0])
    if first.index == second.index:
        raise ValueError(f"--{pair[0]} and --{pair[1]} are both {first.name!r}; give two columns")
    used.update({pair[0]: first.name, pair[1]: second.name})
    a, b = values[first], values[second]
    missing = np.isnan(a) | np.isnan(b)
    no_fix = missing | ((a == 0) & (b == 0))
    if pair == ("x", "y"):
        if crs is None or parse_crs(crs).is_projected:
            _refuse_degrees(a[~no_fix], b[~no_fix], first.name, second.name)
        # The origin of local metres is a place like any other.
        return {"x": a, "y": b}, no_fix if crs else missing, np.maximum(np.abs(a), np.abs(b)) > 1e9

    impossible = ~no_fix & ((np.abs(a) > 90) | (b < -180) | (b > 360))
    # A file of one packet cannot show what its columns are.
    if 2 * impossible.sum() > (~no_fix).sum() and (np.ptp(a[~no_fix]) or np.ptp(b[~no_fix])):
        row = impossible.argmax()
        raise ValueError(
            f"columns {first.name!r} and {second.name!r} hold {a[row]:.10g}, {b[row]:.10g}, which is no "
            "latitude and longitude; give metres with --x, --y and --crs, or swapped columns with --lat "
            "and --lon"
        )
    return {"lat": a, "lon": np.where(b > 180, b - 360, b)}, no_fix, impossible


def _refuse_degrees(x: Vector, y: Vector, x_name: str, y_name: str) -> None:
    if not len(x) or re.search(r"[\W_]m\W*$", x_name):  # x_m or "x (m)" settles it
        return
    low, centre, high = np.percentile([x, y], [10, 50, 90], axis=1, method="nearest")
    span = (high - low).max()
    if np.abs(centre).min() <= 90 and max(2, 10 * span) < np.abs(centre).max() <= 180 and 0 < span < 1:
        raise ValueError(
            f"columns {x_name!r} and {y_name!r} look like degrees ({centre[0]:g}, {centre[1]:g}); give them "
            "with --lon and --lat, or name them x_m and y_m if they are metres"
        )


class _Levels(NamedTuple):
    values: Vector
    filler: Mask
    unit: str
    quantities: dict[str, str]  # by technology
    columns: list[Column]  # the one that gives every row's level, if one does


def _levels_in(table: Table, column: Column) -> Vector:
    values = numbers(table.cells[column.index])
    if column.is_a("rxlev") and np.isfinite(values).any() and np.nanmedian(values) >= 0:
        return np.where((values >= 0) & (values <= _RXLEV_STEPS), values + _RXLEV_0_DBM, np.nan)
    return values


def _value(table: Table, who: pd.DataFrame, used: dict[str, str], is_silent: bool) -> _Levels | None:
    """The received power, if the log has any.

    Each technology takes the best column that it fills: one log can hold rsrp for LTE and dbm for GSM.
    """
    columns = table.roles.get("value", [])
    values = {column: _levels_in(table, column) for column in columns}
    codes, technologies = pd.factorize(who["technology"])
    # RSSI stands in for nothing better: rows without their level would come out 30 dB too strong.
    better = [c for c in columns if not c.is_a("rssi") and _best("value", [c], values)]
    preferred = bool(better) and better[0].rank < min((c.rank for c in columns if c.is_a("rssi")), default=0)
    chosen: dict[Column, list[int]] = {}
    known = [code for code, name in enumerate(technologies) if name in CELLULAR]
    rest = [code for code in range(len(technologies)) if code not in known]
    for group in [*([code] for code in known), rest]:
        # GSM has no reference signal, so RSSI is its level.
        usable = better if preferred and list(technologies[group]) != ["GSM"] else columns
        if column := _best("value", usable, values, np.isin(codes, group)):
            chosen.setdefault(column, []).extend(group)
    if not chosen:
        if not (columns and (is_silent or marked_rows(table).any())):
            return None
        chosen = {columns[0]: list(range(len(technologies)))}

    value, filler, units = np.full(len(who), np.nan), np.zeros(len(who), bool), set()
    for column, group in chosen.items():
        rows = np.isin(codes, group)
        value[rows] = values[column][rows]
        cellular = "mcc" in table.roles or bool(set(group) & set(known))
        short_range = bool(technologies[group].isin(SHORT_RANGE).any())
        short_range |= not cellular and any(column.is_a("global_id") for column in table.roles.get("cell_id", []))
        filler[rows], unit = _judge(column, value[rows], cellular, short_range)
        units.add(unit)
    is_wigle = squash(used.get("lat", "")) == "currentlatitude"
    quantities = {
        technologies[code]: quantity
        for column, group in chosen.items()
        for code in group
        if (quantity := quantity_of(column.name, technologies[code], is_wigle and code in known))
    }
    if is_wigle:
        filler |= np.isin(codes, known) & (value == _WIGLE_UNKNOWN_DBM)
    for code, technology in enumerate(technologies if "dBm" in units else ()):
        if technology in (*CELLULAR, *SHORT_RANGE):
            low, high = defaults_of(technology, quantities.get(technology, ""), "dBm").range
            filler |= (codes == code) & ((value < low) | (value > high))
    used["value"] = ", ".join(column.name for column in chosen)
    return _Levels(value, filler, "dBm" if "dBm" in units else "dB", quantities, list(chosen) * (len(chosen) == 1))


def _judge(column: Column, value: Vector, cellular: bool, short_range: bool) -> tuple[Mask, str]:
    """The fillers and the unit. Research logs hold any dB, so only a phone's range is enforced."""
    filler = np.abs(value) >= _FILLER_DB
    sane = value[np.abs(value) < _FILLER_DB]
    typical = np.median(sane) if sane.size else np.nan
    low, high = _PHONE_RANGE_DBM
    outside = (value < low) | (value > high)
    asu = column.is_a("maybe_asu") and cellular
    if asu and typical >= 0:
        raise ValueError(
            f"column {column.name!r} holds values such as {typical:g}, which look like ASU, not dBm; "
            "export dBm, or name such a column with --value"
        )
    nowhere = not sane.size or (sane.max() < low and np.ptp(sane) == 0)  # a whole log without service
    phone_level = column.is_a("level") and not short_range and (cellular or nowhere or low <= typical <= high)
    if quantity_of(column.name, "") == "RSRP" or phone_level or asu:
        if not nowhere and not ((sane >= low) & (sane <= high)).any():
            raise ValueError(
                f"column {column.name!r} holds values such as {typical:g}, but a phone reports {low} to "
                f"{high} dBm; choose another with --value, or name it value_db if it is uncalibrated"
            )
        return outside, "dBm"
    if (column.is_a("rssi") or (column.is_a("signal") and (cellular or short_range))) and not typical >= high:
        return (value >= 0) | (value <= -200), "dBm"
    return filler, "dBm" if "dbm" in squash(column.name) else "dB"


def _time(table: Table, used: dict[str, str], notes: list[str], day_first: bool | None) -> pd.Series | None:
    dates = [table.cells[column.index] for column in table.roles.get("date", [])]
    problem = None
    for column in table.roles.get("time") or table.roles.get("date", []):
        try:
            times = parse_times(
                table.cells[column.index],
                dates[0] if dates and "time" in table.roles else None,
                day_first,
                table.epoch_days,
            )
        except UnreadableTimeError as error:
            problem = problem or f"column {column.name!r} is left out: {error}"
        else:
            used["time"] = column.name
            if dated(times).isna().all():
                notes.append(f"column {column.name!r} has no dates, so it orders the rows, but cannot age them")
            return times
    if problem:
        notes.append(problem)
    return None
