"""Time columns to naive UTC. A date that could be read in two ways is not read."""

from __future__ import annotations

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from .cells import numbers, text

_CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?: ?[AaPp][Mm])?"
_SERIAL_DAYS, _SERIAL_1970 = (32_874, 73_051), 25_569  # Excel counts days from the end of 1899
_ORDERS = {None: "", True: " with the day first", False: " with the month first"}
_SHORT_YEAR = r"^([0-9]{1,2}[-./](?:[0-9]{1,2}|[A-Za-z]{3})[-./])([0-9]{2}(?: |$))"
_AMBIGUOUS = "is ambiguous: day or month may come first; give --day-first or --month-first"
_MEND = "write times as 2026-03-14 10:00:00"


class UnreadableTimeError(ValueError):
    """The log can be used, but without its times."""


def parse_times(
    cells: pd.Series, dates: pd.Series | None = None, day_first: bool | None = None, epoch_days: int = 0
) -> pd.Series:
    """NaT where a cell is missing. `dates` completes cells that hold only the time of day.

    `day_first` says how to read dates such as 03/04/2026; by default the column itself must show it. Times of day
    without any date fall on the first day of 1970: they order the rows, and `dated` leaves them out.
    """
    if pd.api.types.is_datetime64_any_dtype(cells):
        return _naive(pd.to_datetime(cells, utc=True))
    spelled = text(cells)
    if dates is not None and (serials := pd.Series(numbers(dates), cells.index)).between(*_SERIAL_DAYS).mean() > 0.5:
        if (shares := pd.Series(numbers(cells), cells.index)).between(0, 1).mean() > 0.5:
            return _epoch(serials + shares, epoch_days)
        dates = _epoch(serials, epoch_days).dt.strftime("%Y-%m-%d")
    if dates is not None:
        days = text(dates).str.replace(r"[ T]00:00:00[.0]*$", "", regex=True)
        spelled = spelled.mask(spelled.str.fullmatch(_CLOCK), days + " " + spelled)
    spelled = spelled.where(spelled.str.contains("[0-9]"))
    known = spelled.dropna()
    if known.empty:
        raise UnreadableTimeError(f"it holds no dates; {_MEND}")
    sample = known.iloc[:: max(1, len(known) // 20)]
    if np.isfinite(numbers(sample)).mean() > 0.5:
        return _epoch(pd.Series(numbers(spelled), index=cells.index), epoch_days)
    if sample.str.fullmatch(_CLOCK).mean() > 0.5:
        clocks = spelled.where(spelled.str.fullmatch(_CLOCK)).str.replace(",", ".", regex=False)
        clocks = clocks.str.replace(r"^([0-9]:)", r"0\1", regex=True)
        return _parse("1970-01-01 " + clocks, "mixed" if sample.str.contains("[Mm]").any() else "ISO8601")

    if sample.str.match("[0-9]{4}[-./][0-9]").mean() > 0.5:
        if not sample.str.match("[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:").all():
            spelled = spelled.str.replace(r"^([0-9]{4})[./]([0-9]+)[./]", r"\1-\2-", regex=True)
            # G-NetTrack writes 2026.03.14_10.00.00.
            spelled = spelled.str.replace(r"[_ ]([0-9]+)\.([0-9]+)\.", r" \1:\2:", regex=True)
        times = _parse(spelled.str.replace(r" ?(?:UTC|GMT)$", "", regex=True), "ISO8601")
        if 2 * times.count() > len(known):
            return times
    if sample.str.match(_SHORT_YEAR).mean() > 0.5:
        if day_first is None and not sample.str.match("[0-9]+.[A-Za-z]").any():
            raise UnreadableTimeError(f"{sample.iloc[0]!r} {_AMBIGUOUS}")
        spelled, sample = (  # as objects, since Arrow's replacement has no \g
            own.astype(object).str.replace(_SHORT_YEAR, r"\g<1>20\2", regex=True).astype(own.dtype)
            for own in (spelled, sample)
        )
    return _by_format(spelled, sample, day_first)


def dated(times: pd.Series) -> pd.Series:
    """NaT where only the time of day is known."""
    return times.mask((times >= "1970-01-01") & (times < "1970-01-02"))


def _by_format(spelled: pd.Series, sample: pd.Series, day_first: bool | None) -> pd.Series:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that a date contradicts `dayfirst`
        guesses = {guess_datetime_format(cell, dayfirst=first) for cell in sample for first in (False, True)}
    formats = sorted(form for form in guesses if form and "%d" in form and not form.startswith("%Y-%d"))
    if day_first is not None:
        formats = [
            form
            for form in formats
            if "%m" not in form or form[:2] == "%Y" or (form.index("%d") < form.index("%m")) == day_first
        ]
    codes, distinct = pd.factorize(spelled, use_na_sentinel=False)
    readings = sorted((_parse(pd.Series(distinct), form) for form in formats), key=lambda t: -t.count())
    if not readings or 2 * readings[0].count() < distinct.notna().sum():
        raise UnreadableTimeError(f"{sample.iloc[0]!r} is not a known form of date{_ORDERS[day_first]}; {_MEND}")
    best = readings[0]
    for other in readings[1:]:
        differ = (other.notna() & (other != best)).to_numpy()
        if other.count() == best.count() and differ.any():
            example = distinct[differ.argmax()]
            raise UnreadableTimeError(f"{example!r} {_AMBIGUOUS}")
    return best.take(codes).set_axis(spelled.index)


def _counts_seconds(values: pd.Series) -> bool:
    """Seconds since midnight lie among Excel's days, but a log's rows are not hours apart."""
    return bool(values.diff().abs().quantile(0.99) >= 0.05) and values.diff().abs().gt(0.05).mean() > 0.05


def _epoch(values: pd.Series, epoch_days: int) -> pd.Series:
    # From 1990 to 2100 the ranges of Excel's days and of the four units do not overlap.
    if 2 * (is_serial := values.between(*_SERIAL_DAYS)).sum() > values.count() and not _counts_seconds(values):
        values = ((values.where(is_serial) + epoch_days - _SERIAL_1970) * 86400).round(3)
    for per_second in (1, 1e3, 1e6, 1e9):
        plausible = values.between(6.3e8 * per_second, 4.1e9 * per_second)
        if 2 * plausible.sum() > values.count():
            microseconds = (values.where(plausible) * (1e6 / per_second)).round()
            # NumPy converts them, since pandas 2 can overflow at a NaN.
            times = microseconds.to_numpy(float, na_value=np.nan).astype("datetime64[us]")
            return _naive(pd.to_datetime(pd.Series(times, values.index), utc=True))
    raise UnreadableTimeError(f"{values.dropna().iloc[0]:.15g} is neither a date nor a Unix time; {_MEND}")


def _parse(spelled: pd.Series, form: str) -> pd.Series:
    return _naive(pd.to_datetime(spelled, format=form, utc=True, errors="coerce"))


def _naive(times: pd.Series) -> pd.Series:
    times = times.dt.tz_localize(None)
    # Placeholders such as the year 1 do not fit nanoseconds.
    return times.where(times.dt.year.between(1900, 2200)).astype("datetime64[ns]")
