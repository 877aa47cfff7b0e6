"""A file to the cells of the columns that matter: delimited text, gzip, xlsx or Parquet."""

from __future__ import annotations

import csv
import gzip
import io
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import pandas as pd

from .columns import ALIASES, Column, Options, candidates, header_score, squash

MAX_BYTES = 1 << 30  # of a file, and of what it unpacks to
MAX_XLSX_BYTES = 1 << 28  # unpacked; a workbook reads far slower than text
MAX_ROWS = 10_000_000
_HEAD_ROWS = 100  # the header is among these
_MAX_COLUMNS = 2000
# Among all code pages, the few accents of a mostly numeric file match the wrong one.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_NUMBER = re.compile(r"\s*[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?\s*")


@dataclass
class Table:
    roles: dict[str, list[Column]]
    cells: pd.DataFrame  # labelled by column index; always has column 0, where footers announce themselves
    overlong: int = 0  # rows left out because they have more fields than the header


def read_table(path: Path, options: Options) -> Table:
    """The format is told from the content, since exports carry all sorts of extensions."""
    _check_size(path.stat().st_size, MAX_BYTES)
    with path.open("rb") as file:
        magic = file.peek(4)[:4]
        if magic == b"PAR1":
            return _parquet(file, options)
        if magic == b"PK\x03\x04":
            return _workbook(file, options)
        if magic == b"\xd0\xcf\x11\xe0":
            raise ValueError("this is an .xls or password-protected workbook; save it as .xlsx or CSV")
        # A pipe has no size to check beforehand.
        data = _gunzip(file) if magic.startswith(b"\x1f\x8b") else _drain(file)
    data = _utf8(data)
    return _delimited(data, options)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"the log unpacks to more than the limit of {limit >> 20} MiB; split it into files")


def _check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"the log has more than the limit of {MAX_ROWS:,} rows; split it into files")


def _drain(file: io.BufferedIOBase) -> bytes:
    data = io.BytesIO()
    while block := file.read(1 << 22):
        _check_size(data.tell() + len(block), MAX_BYTES)
        data.write(block)
    return data.getvalue()


def _gunzip(file: io.BufferedReader) -> bytes:
    try:
        with gzip.open(file) as unpacked:
            # The size in the trailer wraps at 4 GiB and can lie, so measure, keeping nothing, then read.
            if file.seekable():
                _check_size(unpacked.seek(MAX_BYTES + 1), MAX_BYTES)
                unpacked.seek(0)
            return _drain(unpacked)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"the gzip file is damaged or cut short ({error}); copy it again") from None


def _utf8(data: bytes) -> bytes:
    matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1.0)
    # Not best(), which ranks by how much the text looks like prose and so garbles a UTF-8 minus sign.
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if match is None:
        raise ValueError("this is not text, xlsx or Parquet; export the log as CSV in UTF-8")
    return data if match.encoding == "utf_8" else str(match).encode()


def _layout(rows: Sequence[Sequence[str]], options: Options) -> tuple[tuple[int, int], int, list[str]]:
    """How much `rows` look like the top of a log, the number of rows before the data, and the header."""
    scores = [header_score(row, options) for row in rows]
    numbers = [sum(bool(_NUMBER.fullmatch(cell)) for cell in row) for row in rows]
    evidence = (max(scores, default=0), sum(numbers))
    if evidence[0] >= 2:
        at = scores.index(evidence[0])
        return evidence, at + 1, [cell.strip() for cell in rows[at]]

    # No known names: the data starts at the first row that can hold a position and a value.
    start = next((i for i, count in enumerate(numbers) if count >= 3), min(1, len(rows)))
    above = [i for i in range(start) if sum(bool(cell.strip()) for cell in rows[i]) >= 2 and not numbers[i]]
    if above:
        return (0, evidence[1]), above[-1] + 1, [cell.strip() for cell in rows[above[-1]]]
    header = [f"column {i + 1}" for i in range(max(map(len, rows), default=0))]
    if any(map(_is_cellmapper, rows)):
        known = ALIASES["headerless"]["cellmapper"][: len(header)]
        header[: len(known)] = known
    return (0, evidence[1]), 0, header


def _is_cellmapper(row: Sequence[str]) -> bool:
    named = len(row) > 8 and any(squash(row[8]) in known for known in ALIASES["technologies"].values())
    return named and all(_NUMBER.fullmatch(cell) for cell in row[3:7])


def _wanted(roles: dict[str, list[Column]]) -> list[int]:
    return sorted({0, *(column.index for columns in roles.values() for column in columns)})


def _delimited(data: bytes, options: Options) -> Table:
    bom = 3 if data.startswith(b"\xef\xbb\xbf") else 0
    lines = data[bom : 1 << 20].splitlines(keepends=True)[:_HEAD_ROWS]
    texts = [line[:50_000].decode(errors="replace").replace("\0", "") for line in lines]
    if not any(text.strip() for text in texts):
        raise ValueError("the file is empty; give a log with a position and a power on each row")
    _check_rows(max(data.count(b"\n"), data.count(b"\r")) - _HEAD_ROWS)

    layouts = {}
    for sep in "\t;,| ":
        # A line at a time, so that a stray quote in a title cannot swallow the header.
        rows = [next(csv.reader([text], delimiter=sep, skipinitialspace=True), []) for text in texts]
        layouts[sep] = _layout([row[:_MAX_COLUMNS] for row in rows], options)
    # Spaces also split names and titles, so they count only where nothing else yields numbers.
    sep = max("\t;,|", key=lambda sep: layouts[sep][0])
    if layouts[sep][0][0] < 2 and not layouts[sep][0][1] and layouts[" "][0][1]:
        sep = " "
    _, start, header = layouts[sep]
    roles = candidates(header, options)

    # A header of our own with one spare column: a trailing separator then shifts nothing, and a row
    # whose fields did shift shows itself by filling the spare.
    spare = len(header)
    numbered = sep.join(map(str, range(spare + 1))).encode() + b"\n"
    body = memoryview(data)[bom + sum(map(len, lines[:start])) :]
    try:
        with pd.read_csv(
            io.BytesIO(b"".join((numbered, body))),
            sep=sep,
            usecols=[*_wanted(roles), spare],
            index_col=False,
            dtype="string[pyarrow]",
            na_filter=False,
            skipinitialspace=True,
            chunksize=100_000,
        ) as chunks:
            cells = pd.concat(chunks, ignore_index=True).rename(columns=int)
    except pd.errors.ParserError as error:
        raise ValueError(f"the rows cannot be split ({error}); look for an unclosed quote") from None
    overlong = cells.pop(spare).fillna("").str.strip().ne("").to_numpy(bool)
    if 2 * overlong.sum() > len(cells):
        raise ValueError(
            f"most rows have more fields than the header's {spare}; name every column, "
            f"and quote fields that hold {sep!r}"
        )
    return Table(roles, cells[~overlong] if overlong.any() else cells, int(overlong.sum()))


def _texts(row: Iterable[object]) -> list[str]:
    return ["" if cell is None else str(cell) for cell in row]


def _workbook(file: io.BufferedReader, options: Options) -> Table:
    import openpyxl

    try:
        with zipfile.ZipFile(file) as archive:
            # zipfile never yields more than the declared sizes.
            _check_size(sum(member.file_size for member in archive.infolist()), MAX_XLSX_BYTES)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = []
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some writers declare a wrong size
                head = sheet.iter_rows(max_row=_HEAD_ROWS, values_only=True)
                sheets.append((sheet, *_layout([_texts(row[:_MAX_COLUMNS]) for row in head], options)))
            logs = [entry for entry in sheets if entry[1][0] >= 3 and entry[1][1]]
            if len(logs) > 1:
                names = ", ".join(repr(entry[0].title) for entry in logs)
                raise ValueError(f"the sheets {names} each hold a log; save each as a file of its own")
            if not sheets:
                raise ValueError("the workbook has no sheet of cells; export the log again")
            sheet, _, start, header = max(logs or sheets, key=lambda entry: entry[1])
            roles = candidates(header, options)
            wanted = _wanted(roles)
            # Not read_excel, which pads every row to the farthest cell that was ever touched.
            rows = sheet.iter_rows(min_row=start + 1, max_col=wanted[-1] + 1, values_only=True)
            records = [_texts(row[i] for i in wanted) for row in itertools.islice(rows, 1 << 20) if any(row)]
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"this is not a whole xlsx workbook ({error}); unpack or export it again") from None
    return Table(roles, pd.DataFrame(records, columns=wanted, dtype="string[pyarrow]"))


def _parquet(file: io.BufferedReader, options: Options) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        parquet = pq.ParquetFile(file)
        meta, header = parquet.metadata, parquet.schema_arrow.names
        _check_rows(meta.num_rows)
        _check_size(sum(meta.row_group(i).total_byte_size for i in range(meta.num_row_groups)), MAX_BYTES)
        roles = candidates(header, options)
        wanted = _wanted(roles)
        batches, size = [], 0
        for batch in parquet.iter_batches(8192, columns=[header[i] for i in wanted]):
            size += batch.nbytes  # dictionaries and runs unpack to more than the file declares
            _check_size(size, MAX_BYTES)
            batches.append(batch)
        table = pa.Table.from_batches(batches) if batches else parquet.schema_arrow.empty_table()
        cells = {}
        for i in wanted:
            column = table[header[:i].count(header[i]) + table.column_names.index(header[i])]
            if pa.types.is_floating(column.type) or pa.types.is_timestamp(column.type):
                cells[i] = column.to_pandas()
            elif pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
                cells[i] = pd.Series("", index=range(len(column)), dtype="string[pyarrow]")
            else:  # integers too: as floats, those with gaps would lose the digits of a long id
                cells[i] = pd.Series(pd.arrays.ArrowStringArray(column.cast(pa.large_string())))
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"the Parquet file is damaged or cut short ({error}); copy it again") from None
    return Table(roles, pd.DataFrame(cells))
