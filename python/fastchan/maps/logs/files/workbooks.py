"""The sheets of an xlsx workbook."""

from __future__ import annotations

import itertools
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import pandas as pd

from ..columns import Options
from .headers import HEAD_ROWS, MAX_COLUMNS, find_header
from .sheets import NotALogError, Sheet, texts

_EXCEL_ROWS = 1 << 20


def read_workbook(file: IO[bytes], options: Options) -> list[Sheet]:
    import openpyxl

    sheets = []
    with _reading():
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        epoch_days = (book.epoch - openpyxl.utils.datetime.WINDOWS_EPOCH).days
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some writers declare a wrong size
            head = sheet.iter_rows(max_row=HEAD_ROWS, values_only=True)
            if any(rows := [texts(row[:MAX_COLUMNS]) for row in head]):
                _, start, header = find_header(rows, options)
                sheets.append(Sheet(header, partial(_load, sheet, start), sheet.title, epoch_days=epoch_days))
    if not sheets:
        raise NotALogError("the workbook has no sheet of cells; export the log again")
    return sheets


def _load(sheet: Any, start: int, wanted: list[int]) -> tuple[pd.DataFrame, int]:
    with _reading():
        # Not read_excel, which pads every row to the farthest cell that was ever touched.
        rows = sheet.iter_rows(min_row=start + 1, max_col=wanted[-1] + 1, values_only=True)
        records = [texts(row[i] for i in wanted) for row in itertools.islice(rows, _EXCEL_ROWS) if any(row)]
    return pd.DataFrame(records, columns=wanted, dtype="string[pyarrow]"), 0


@contextmanager
def _reading() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
            yield
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"this is not a whole xlsx workbook ({error}); export it again") from None
