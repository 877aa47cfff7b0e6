"""Cells to numbers and labels, however they are spelled."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

MAC_ADDRESS = r"(?:[0-9A-Fa-f]{2}:){5}[0-9A-Fa-f]{2}"
_PLAIN = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
# 2147483647 and 9223372036854775807 are Android's "unavailable".
_MISSING = {"", "-", "--", "?", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "-1"}
_MISSING |= {"2147483647", "9223372036854775807"}
_FEET = " ?(?:ft[.]?|feet|foot|'|\u2032)$"
_FLAGS = dict.fromkeys(["true", "yes", "y", "1", "1.0"], 1.0) | dict.fromkeys(["false", "no", "n", "0", "0.0"], 0.0)


def text(cells: pd.Series) -> pd.Series:
    return cells.astype("string[pyarrow]").fillna("").str.strip()


def blanks(index: pd.Index) -> pd.Series:
    """Most logs lack most labels, and filling a Series with "" takes time. Here every string just ends at 0."""
    buffers = [None, pa.py_buffer(np.zeros(len(index) + 1, np.int64)), pa.py_buffer(b"")]
    return pd.Series(pd.arrays.ArrowStringArray(pa.Array.from_buffers(pa.large_string(), len(index), buffers)), index)


def numbers(cells: pd.Series) -> NDArray[np.float64]:
    """NaN where a cell is no finite number. A comma is a decimal mark: see `ungroup` for large numbers."""
    if pd.api.types.is_float_dtype(cells):
        values = np.array(cells, dtype=np.float64)
    else:
        try:  # most columns hold nothing else, and this is ten times as fast as matching each cell
            values = _floats(cells.astype("string[pyarrow]"))
        except ValueError:
            spelled = text(cells).str.replace(",", ".", regex=False)
            if (odd := np.isnan(values := _plain(spelled))).any():
                codes, distinct = pd.factorize(spelled[odd])
                values[odd] = _decorated(pd.Series(distinct))[codes]
    values[np.isinf(values)] = np.nan
    return values


def metres(cells: pd.Series, unit: str = "") -> NDArray[np.float64]:
    """Lengths, which are in feet if they or their heading's `unit` say so."""
    spelled = text(cells).str.lower()
    in_feet = spelled.str.contains(_FEET).to_numpy(bool) | bool(re.search(_FEET, unit.lower()))
    return numbers(spelled.str.replace(_FEET, "", regex=True)) * np.where(in_feet, 0.3048, 1)


def _floats(spelled: pd.Series) -> NDArray[np.float64]:
    return np.array(pa.array(spelled).cast(pa.float64()).to_numpy(zero_copy_only=False))


def _plain(spelled: pd.Series) -> NDArray[np.float64]:
    return _floats(spelled.where(spelled.str.fullmatch(_PLAIN)))


def _decorated(spelled: pd.Series) -> NDArray[np.float64]:
    """Numbers with units, typographic or trailing signs, hemispheres, or minutes and seconds."""
    spelled = text(spelled.str.replace("º", "°").str.normalize("NFKC")).str.lower()
    for pattern, replacement in (
        ("[\u2212\u2013]", "-"),
        (r"\s|^'|(dbm|db|deg|m|%)$", ""),
        (r"^\(([0-9.]+)\)$", r"-\1"),
        (r"^([0-9.]+)-$", r"-\1"),
        (r"^[sw]([0-9].*)$", r"-\1"),
        (r"^([0-9].*)[sw]$", r"-\1"),
        (r"^[ne]|°?[ne]?$", ""),
        ("°$", ""),
    ):
        spelled = spelled.str.replace(pattern, replacement, regex=True)
    values = _plain(spelled)
    sexagesimal = spelled.str.contains("°", regex=False).to_numpy(bool)
    if sexagesimal.any():
        parts = spelled[sexagesimal].str.extract("^(-?)([0-9]+)°([0-9.]+)['\u2032](?:([0-9.]+)[\"'\u2032]*)?$")
        degrees, minutes, seconds = (_plain(text(parts[i])) for i in (1, 2, 3))
        sign = np.where(text(parts[0]) == "-", -1, 1)
        values[sexagesimal] = sign * (degrees + minutes / 60 + np.nan_to_num(seconds) / 3600)
    return values


def ungroup(cells: pd.Series, name: str, others: list[pd.Series]) -> pd.Series:
    """A column of metres without thousands separators. `others` may show the file's decimal mark."""
    if pd.api.types.is_float_dtype(cells):
        return cells
    spelled = text(cells).str.replace("[ \u00a0\u202f']", "", regex=True)
    columns = [spelled, *(text(other) for other in others if not pd.api.types.is_float_dtype(other))]
    if not any(column.str.contains(r"[0-9],[0-9]|\.[0-9]{3}\.").any() for column in columns):
        return spelled
    for column in columns:
        marks = [mark for mark in ".," if column.str.contains(_decimal_evidence(mark)).any()]
        if len(marks) == 2:
            return spelled
        if marks:
            group = "," if marks == ["."] else "."
            grouped = spelled.str.match(rf"[-+]?[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+(?:[^0-9]|$)")
            return spelled.mask(grouped, spelled.str.replace(group, "", regex=False))
    doubtful = spelled[spelled.str.contains("[0-9],[0-9]")]
    if len(doubtful):
        raise ValueError(
            f"{doubtful.iloc[0]!r} in column {name!r} is ambiguous: the comma may mark decimals or "
            "thousands; save the file with decimal points and no thousands separators"
        )
    return spelled


def _decimal_evidence(mark: str) -> str:
    """A pattern for the numbers that make sense only if `mark` is the decimal mark."""
    other = "," if mark == "." else "."
    return (
        rf"^[-+]?[0-9]+[{mark}](?:[0-9]{{1,2}}|[0-9]{{4,}})$|^[-+]?(?:0|[0-9]{{4,}})[{mark}][0-9]"
        rf"|[0-9][{other}][0-9]{{3}}[.,][0-9]"
    )


def labels(cells: pd.Series) -> pd.Series:
    """Identifiers as text, "" where missing."""
    return relabel(cells, id_name)


def floor_name(cell: object) -> str:
    """2, 2.0 and "2" are one floor. -1 is a basement here, rather than a missing value."""
    name = str(cell).strip().replace("\u2212", "-")
    return "-1" if re.fullmatch(r"-1([.,]0)?", name) else id_name(name)


def flags(cells: pd.Series) -> NDArray[np.float64]:
    """1 for yes, 0 for no, and NaN for anything else."""
    return np.asarray(text(cells).str.casefold().map(_FLAGS), dtype=np.float64)


def relabel(cells: pd.Series, rename: Callable[[str], str]) -> pd.Series:
    """`rename` applied once to each distinct cell."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    names = pd.array([rename(name) for name in text(pd.Series(distinct))], dtype="string[pyarrow]")
    if distinct.dtype == names.dtype and cells.dtype == names.dtype and pd.array(distinct).equals(names):
        return cells
    return pd.Series(names.take(codes), index=cells.index)


def id_name(cell: str) -> str:
    # A column of whole numbers with gaps passes through a spreadsheet or a DataFrame as 11.0.
    cell = re.sub(r"^(-?\d+)[.,]0$", r"\1", unicodedata.normalize("NFKC", cell))
    if re.fullmatch(MAC_ADDRESS, cell):
        return cell.lower()
    if re.fullmatch(r"[1-9]\d{0,2}((,\d{3})+|([ ']\d{3})+|(\.\d{3}){1,2})", cell):  # with thousands separators
        cell = re.sub(r"\D", "", cell)
    return "" if cell.casefold() in _MISSING else cell
