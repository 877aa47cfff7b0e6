"""Text that is split by commas, semicolons, tabs, bars or spaces."""

from __future__ import annotations

import csv
import io
from functools import partial

import charset_normalizer
import pandas as pd
import pyarrow as pa

from fastchan._backend import num_threads

from ..columns import Options
from .headers import HEAD_ROWS, MAX_COLUMNS, find_header
from .limits import check_rows
from .sheets import NotALogError, Sheet

# Among all code pages, the few accents of a mostly numeric file match the wrong one.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_SURE_ROLES = 3  # a position and a level

Layouts = dict[bytes, tuple[str, list[str]]]  # by a header's line: the separator and the names


def to_utf8(data: bytes) -> bytes:
    if data.isascii() and b"\0" not in data:  # which UTF-16 has
        return data
    matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1.0)
    # Not best(), which ranks by how much the text looks like prose and so garbles a UTF-8 minus sign.
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if match is None:
        raise NotALogError("this is not text in a known encoding; export the log as CSV in UTF-8")
    return data if match.encoding == "utf_8" else str(match).encode()


def read_delimited(data: bytes, options: Options, known: Layouts) -> Sheet:
    """A header that is `known` from another file is not looked for again, and a new one is added."""
    bom = 3 if data.startswith(b"\xef\xbb\xbf") else 0
    lines = data[bom : 1 << 20].splitlines(keepends=True)[:HEAD_ROWS]
    check_rows(max(data.count(b"\n"), data.count(b"\r")) - HEAD_ROWS)
    if start := next((place for place, line in enumerate(lines, 1) if line in known), 0):
        sep, header = known[lines[start - 1]]
    else:
        sep, roles, start, header = _find_layout(lines, options)
        if roles >= _SURE_ROLES:
            known[lines[start - 1]] = sep, header
    start = bom + sum(map(len, lines[:start]))
    # Arrow takes a quote after a space for text, and an unclosed one for a cell that runs to the end.
    body, is_quoted = memoryview(data)[start:], data.find(b'"', start) >= 0
    if sep == " " or (is_quoted and (data.count(b'"', start) % 2 or data.find(b' "', start) >= 0)):
        return Sheet(header, partial(_load, body, sep, len(header)))
    return Sheet(header, partial(_load_plain, body, sep, len(header), is_quoted))


def _find_layout(lines: list[bytes], options: Options) -> tuple[str, int, int, list[str]]:
    """The separator, how many roles the header names, the number of lines before the data, and the header."""
    texts = [line[:50_000].decode(errors="replace").replace("\0", "") for line in lines]
    if not any(text.strip() for text in texts):
        raise NotALogError("the file is empty; give a log with a position and a power on each row")
    layouts = {}
    for sep in "\t;,| ":
        # A line at a time, so that a stray quote in a title cannot swallow the header.
        rows = [next(csv.reader([text], delimiter=sep, skipinitialspace=True), []) for text in texts]
        layouts[sep] = find_header([row[:MAX_COLUMNS] for row in rows], options)
    # Spaces also split names and titles, so they count only where nothing else yields numbers.
    sep = max("\t;,|", key=lambda sep: layouts[sep][0])
    if layouts[sep][0][0] < 2 and not layouts[sep][0][1] and layouts[" "][0][1]:
        sep = " "
    (roles, _), start, header = layouts[sep]
    return sep, roles, start, header


def _load_plain(body: memoryview, sep: str, width: int, is_quoted: bool, wanted: list[int]) -> tuple[pd.DataFrame, int]:
    """Arrow splits text eight times as fast as pandas, but only if every row is as wide as the header."""
    from pyarrow import csv as arrow_csv

    names = [str(column) for column in sorted(wanted)]
    in_blocks = num_threads() > 1 and len(body) > arrow_csv.ReadOptions().block_size  # a thread takes a block
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(body),
            arrow_csv.ReadOptions(column_names=list(map(str, range(width))), use_threads=in_blocks),
            arrow_csv.ParseOptions(delimiter=sep, newlines_in_values=is_quoted),
            arrow_csv.ConvertOptions(include_columns=names, column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return _load(body, sep, width, wanted)
    return pd.DataFrame({int(name): pd.arrays.ArrowStringArray(table[name]) for name in names}, copy=False), 0


def _load(body: memoryview, sep: str, spare: int, wanted: list[int]) -> tuple[pd.DataFrame, int]:
    # A header of our own with one spare column: a trailing separator then shifts nothing, and a row
    # whose fields did shift shows itself by filling the spare.
    numbered = sep.join(map(str, range(spare + 1))).encode() + b"\n"
    try:
        with pd.read_csv(
            io.BytesIO(b"".join((numbered, body))),
            sep=sep,
            usecols=[*wanted, spare],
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
    return cells[~overlong] if overlong.any() else cells, int(overlong.sum())
