"""The logs within a file, an archive or a folder. Formats are told by content, since exports carry any extension."""

from __future__ import annotations

import gzip
import io
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import pandas as pd

from ..cells import text
from ..columns import Options
from ..meshtastic import with_rssi_in_its_row
from ..tables import Table
from . import limits
from .delimited import Layouts, read_delimited, to_utf8
from .folders import HIDDEN, names_in, partition_of, with_partition
from .foreign import refuse_binary, refuse_foreign, refuse_package
from .json_records import read_json
from .kml_gpx import read_gpx, read_kml
from .layers import SHAPEFILE_PARTS, open_geopackage, open_shapefile
from .limits import Budget, check_size, drain
from .lines import geojson_lines, gpx_lines, kml_lines
from .parquet import read_parquet
from .sheets import POSITION_ROLES, NotALogError, Sheet, find_roles, wanted_columns
from .wide import blank_unheard, is_wide, long_table
from .workbooks import read_workbook

_HEAD_BYTES = 4096
_MOST_NAMED = 8
# These may quote a log's header and rows.
_DOCUMENT = re.compile(r"(?i)(read_?me|licen[cs]e|copying|changelog)(\.\w+)?$|.*\.(md|rst|py|ipynb|r|m|sh)$")
_DIGIT = "[0-9\uff10-\uff19]"
_ADVICE = re.compile(r"(?s);.*")
_JSON = re.compile(r'[\s\x1e]*(\{\s*["}]|\[\s*[\[{\]])')
_XML = re.compile(r"(?i)\s*<(\?xml|!--|!doctype|html|svg|(\w+:)?kml|gpx)")
_ROOT = re.compile(r"(?s)<!--.*?(?:-->|$)|<(?:[\w.-]+:)?([A-Za-z_][\w.-]*)")


@dataclass(frozen=True)
class Label:
    """Where a log is: a path, and the members, sheets or layers within it."""

    path: Path
    within: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return ": ".join((self.path.name or str(self.path), *self.within))

    @property
    def file(self) -> Path:
        return self.path / self.within[0] if self.path.is_dir() else self.path

    def __str__(self) -> str:
        return ": ".join((str(self.path), *self.within))


Logs = Iterator[tuple[Label, Table]]
Opener = Callable[[], IO[bytes]]


class _LabelledError(ValueError):
    """The message already says in which member the fault is."""


def read_tables(
    path: Path, options: Options, notes: list[tuple[Label, str]], lines: bool = False, layouts: Layouts | None = None
) -> Logs:
    """Each log at `path`. What is passed over or assumed is added to `notes`, and errors start with the label.

    With `lines`, GPX, KML and GeoJSON give the corners of their lines in place of their points.
    """
    reader = _Reader(Label(path), options, notes, Budget(), lines, {} if layouts is None else layouts)
    try:
        if path.is_dir():
            yield from reader.members({name: partial(_open, path / name) for name in names_in(path)}, "folder")
        else:
            siblings = [path.with_suffix(case(part)) for part in SHAPEFILE_PARTS for case in (str.lower, str.upper)]
            files = {file.name: partial(_open, file) for file in [path, *filter(os.path.isfile, siblings)]}
            yield from reader.file(path.name, files)
    except ValueError as error:
        kind = NotALogError if isinstance(error, NotALogError) else ValueError
        raise kind(str(error) if isinstance(error, _LabelledError) else f"{path}: {error}") from None


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


@dataclass(frozen=True)
class _Reader:
    label: Label
    options: Options
    notes: list[tuple[Label, str]]
    budget: Budget
    lines: bool
    layouts: Layouts
    depth: int = 0

    def members(self, files: Mapping[str, Opener], kind: str) -> Logs:
        names = sorted(name for name in files if not any(map(HIDDEN.match, name.split("/"))))
        shapefiles = {name[:-4] for name in names if name.lower().endswith(".shp")}

        def read(name: str) -> Logs:
            if _DOCUMENT.match(name.rpartition("/")[2]):
                raise NotALogError("this is a document or a script")
            # A folder only saves naming its files, so each has the limits to itself.
            reader = self.inside(name) if kind != "folder" else replace(self.inside(name), budget=Budget())
            yield from reader.file(name, files)

        own = [name for name in names if not (name[:-4] in shapefiles and name.lower().endswith(SHAPEFILE_PARTS))]
        return self.gather(((name, read(name)) for name in own), kind)

    def inside(self, name: str) -> _Reader:
        return replace(self, label=Label(self.label.path, (*self.label.within, name)))

    def gather(self, parts: Iterable[tuple[str, Logs]], kind: str) -> Logs:
        """The logs of all the parts. Those without any are passed over, unless all are."""
        found, passed = False, []
        for name, logs in parts:
            try:
                yield from logs
                found = True
            except NotALogError as error:
                passed.append((name, str(error)))
            except _LabelledError:
                raise
            except ValueError as error:
                raise _LabelledError(f"{self.inside(name).label}: {error}") from None
        more = [f"and {len(passed) - _MOST_NAMED:,} more"] * (len(passed) > _MOST_NAMED)
        # Tables first: one that lacks a column is likelier to be the log than a picture is.
        passed.sort(key=lambda part: "--" not in part[1])
        if not found:
            reasons = [f"{name} ({reason})" for name, reason in passed[:_MOST_NAMED]]
            raise NotALogError(f"the {kind} holds no log; it has {', '.join(reasons + more) or 'no files'}")
        if passed:
            named = [f"{name} ({_ADVICE.sub('', reason)})" for name, reason in passed[:_MOST_NAMED]]
            self.notes.append((self.label, f"passed over {', '.join(named + more)}"))

    def file(self, name: str, files: Mapping[str, Opener]) -> Logs:
        with files[name]() as file:
            with _unpacking("member of the zip archive"):
                head = file.read(_HEAD_BYTES)
                refuse_foreign(name, head)
                read = _FORMATS.get(next((start for start in _FORMATS if head.startswith(start)), b""))
                if read is None:
                    refuse_binary(head)
                if isinstance(file, io.BufferedReader | io.BytesIO) and file.seekable():
                    check_size(file.seek(0, io.SEEK_END))
                    file.seek(0)
                    content: IO[bytes] = file
                else:
                    content = io.BytesIO(drain(file, head))
            yield from (read or _Reader.text)(self, content, name, files)

    def unpacked(self) -> _Reader:
        if self.depth >= limits.MAX_DEPTH:
            raise ValueError(f"archives are nested beyond the limit of {limits.MAX_DEPTH}; unpack them")
        return replace(self, depth=self.depth + 1)

    def gzipped(self, file: IO[bytes], name: str, files: Mapping[str, Opener]) -> Logs:
        with _unpacking("gzip file"), gzip.open(file) as unpacked:
            # The size in the trailer wraps at 4 GiB and can lie, so measure, keeping nothing, then read.
            self.budget.spend(size=unpacked.seek(limits.MAX_BYTES + 1))
            unpacked.seek(0)
            data = drain(unpacked)
        name = name.removesuffix(".gz")
        return self.unpacked().file(name, {name: partial(io.BytesIO, data)})

    def zipped(self, file: IO[bytes], name: str, files: Mapping[str, Opener]) -> Logs:
        with _unpacking("zip archive or xlsx workbook"):
            archive = zipfile.ZipFile(file)
        with archive:
            members = {info.filename.replace("\\", "/"): info for info in archive.infolist() if not info.is_dir()}
            refuse_package(members)
            size = sum(info.file_size for info in archive.infolist())  # zipfile never yields more than declared
            self.budget.spend(size=size, members=len(members))
            if "[Content_Types].xml" in members and any(member.startswith("xl/") for member in members):
                check_size(size, markup=True)
                yield from self.sheets(read_workbook(file, self.options), "workbook")
                return
            openers = {member: partial(_open_member, archive, info) for member, info in members.items()}
            if name.lower().endswith(".kmz"):  # the rest are its icons
                openers = {member: opener for member, opener in openers.items() if member.lower().endswith(".kml")}
            yield from self.unpacked().members(openers, "archive")

    def parquet(self, file: IO[bytes], name: str, files: Mapping[str, Opener]) -> Logs:
        return self.sheet(read_parquet(file, self.budget))

    def geopackage(self, file: IO[bytes], name: str, files: Mapping[str, Opener]) -> Logs:
        with open_geopackage(file.read()) as layers:
            yield from self.sheets(layers, "GeoPackage")

    def shapefile(self, file: IO[bytes], name: str, files: Mapping[str, Opener]) -> Logs:
        parts, stem = {".shp": file.read()}, name.removesuffix(PurePosixPath(name).suffix)
        for suffix in SHAPEFILE_PARTS:
            if opener := files.get(stem + suffix) or files.get(stem + suffix.upper()):
                with opener() as part, _unpacking("member of the zip archive"):
                    parts[suffix] = drain(part)
        check_size(sum(map(len, parts.values())))
        with open_shapefile(parts) as layers:
            yield from self.sheets(layers, "shapefile")

    def text(self, file: IO[bytes], name: str, files: Mapping[str, Opener]) -> Logs:
        data = to_utf8(file.read())
        head = data[:_HEAD_BYTES].decode("utf-8-sig", errors="replace")
        if _JSON.match(head):
            return self.sheet((geojson_lines if self.lines else read_json)(_markup(data)))
        if not _XML.match(head):
            return self.sheet(read_delimited(with_rssi_in_its_row(data), self.options, self.layouts))
        root = next(filter(None, _ROOT.findall(head)), "")
        if root == "gpx":
            return self.sheets([gpx_lines(_markup(data))] if self.lines else read_gpx(_markup(data)), "GPX file")
        if root in ("kml", "Document", "Folder"):
            return self.sheet(kml_lines(_markup(data)) if self.lines else read_kml(_markup(data), self.options))
        if root.lower() == "html":
            raise NotALogError("this is a web page; download the log itself, or save the page's table as CSV")
        raise NotALogError(f"this is XML (<{root}>), but neither KML nor GPX; export the log as CSV")

    def sheets(self, sheets: Sequence[Sheet], kind: str) -> Logs:
        if len(sheets) == 1:
            return self.sheet(sheets[0])
        return self.gather(((sheet.name, self.inside(sheet.name).sheet(sheet)) for sheet in sheets), kind)

    def sheet(self, sheet: Sheet) -> Logs:
        table = _table(
            with_partition(sheet, partition_of(self.label.path, self.label.within), self.options), self.options
        )
        self.budget.spend(rows=len(table.cells))
        self.notes.extend((self.label, note) for note in sheet.notes)
        yield self.label, table


_FORMATS: dict[bytes, Callable[[_Reader, IO[bytes], str, Mapping[str, Opener]], Logs]] = {
    b"\x1f\x8b": _Reader.gzipped,
    b"PK\x03\x04": _Reader.zipped,
    b"PK\x05\x06": _Reader.zipped,  # an empty one
    b"PAR1": _Reader.parquet,
    b"SQLite format 3\0": _Reader.geopackage,
    b"\0\0\x27\x0a": _Reader.shapefile,
}


def _table(sheet: Sheet, options: Options) -> Table:
    if sheet.refusal:
        raise NotALogError(sheet.refusal)
    if is_wide(sheet.header, options):
        table = long_table(sheet, options)
    else:
        try:
            roles = find_roles(sheet.header, options)
        except NotALogError as error:
            raise NotALogError(f"{error} {sheet.advice}".strip()) from None
        table = Table(roles, *sheet.load(wanted_columns(roles)), sheet.header)
        blank_unheard(table)
    if table.cells.empty:
        raise NotALogError("the file has a header but no records; export the log again")
    # A legend lists the names of a log's columns, and prose fits any columns that are given by number.
    roles = {role: table.roles[role] for role in POSITION_ROLES if role in table.roles}
    columns = [column for own in roles.values() for column in own]
    if not any(_has_digits(table.cells[column.index]) for column in columns):
        names = ", ".join(repr(column.name) for column in columns)
        raise NotALogError(f"found no numbers in {names}; name other columns with --{' and --'.join(roles)}")
    return replace(table, epoch_days=sheet.epoch_days)


def _has_digits(cells: pd.Series) -> bool:
    return bool(re.search(_DIGIT, str(cells.array[0])) or text(cells).str.contains(_DIGIT).any())


def _markup(data: bytes) -> str:
    check_size(len(data), markup=True)
    return data.decode("utf-8-sig").lstrip()


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.flag_bits & 1:
        raise ValueError("it needs a password; unpack the archive and give the folder")
    # zipfile unpacks bzip2 and LZMA without regard to the declared size.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is not packed with Deflate; unpack the archive and give the folder")
    with _unpacking("zip archive"):
        return archive.open(member)


@contextmanager
def _unpacking(what: str) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, NotImplementedError) as error:
        raise ValueError(f"the {what} is damaged or cut short ({error}); copy it again") from None
