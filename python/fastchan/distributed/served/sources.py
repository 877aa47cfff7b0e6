"""Cutting the input into pieces that one task can read: runs of small files, and slices of large Parquet files."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastchan._files import parsing
from fastchan.maps.logs.files.folders import names_in
from fastchan.maps.logs.files.layers import SHAPEFILE_PARTS

_MOST_FILES = 500  # in a piece
_ROW_BYTES, _PACKED_ROW_BYTES = 50, 10  # a guess on the low side, where only the size of a file is known
_PACKED = (".gz", ".zip", ".xlsx", ".kmz")
_MOST_PARQUET_ROW_BYTES = 200  # wider rows count for several
_BATCH_ROWS = 65_536


class Member(NamedTuple):
    name: str  # within the folder that was given, or that holds the file
    rows: range | None = None  # of a Parquet file that is read in slices


class Piece(NamedTuple):
    folder: Path
    members: list[Member]
    source: int  # the same for the slices of one file, and rising otherwise
    is_named: bool  # by the user, so that it must be a log

    def __str__(self) -> str:
        more = len(self.members) - 1
        return f"{self.folder / self.members[0].name}" + f" or one of the {more:,} files after it" * bool(more)


def _measure(path: Path) -> tuple[int | None, float]:
    """The rows of a Parquet file, or None; and how many usual rows the file weighs."""
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    if not is_parquet:
        return None, path.stat().st_size / (_PACKED_ROW_BYTES if path.suffix.lower() in _PACKED else _ROW_BYTES)
    with parsing(path, "a Parquet file"):
        meta = pq.read_metadata(path)
    size = sum(meta.row_group(group).total_byte_size for group in range(meta.num_row_groups))
    return meta.num_rows, max(meta.num_rows, size / _MOST_PARQUET_ROW_BYTES)


def _runs(folder: Path, names: list[str], most_rows: int) -> Iterator[list[list[Member]]]:
    """Each is one run of files, or the slices of one file."""
    run: list[Member] = []
    load = 0.0
    for name in names:
        if name.lower().endswith(SHAPEFILE_PARTS):  # they go with their .shp
            continue
        rows, weight = _measure(folder / name)
        if run and (load + weight > most_rows or len(run) == _MOST_FILES):
            yield [run]
            run, load = [], 0.0
        if rows and weight > most_rows:
            edges = np.linspace(0, rows, min(rows, math.ceil(weight / most_rows)) + 1).astype(int).tolist()
            yield [[Member(name, range(*edges[part : part + 2]))] for part in range(len(edges) - 1)]
        else:
            run.append(Member(name))
            load += weight
    if run:
        yield [run]


def pieces_of(paths: Iterable[Path], most_rows: int) -> list[Piece]:
    pieces: list[Piece] = []
    for path in (path.absolute() for path in paths):
        folder, names = (path, names_in(path)) if path.is_dir() else (path.parent, [path.name])
        for parts in _runs(folder, names, most_rows):
            pieces += [Piece(folder, members, len(pieces), folder != path) for members in parts]
    return pieces


def _copy_slice(source: Path, target: Path, rows: range) -> None:
    with pq.ParquetFile(source) as file:
        sizes = np.array([file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)])
        groups = np.flatnonzero((sizes.cumsum() > rows.start) & (sizes.cumsum() - sizes < rows.stop))
        first, plain = int(sizes[: groups[0]].sum()), {"use_dictionary": False, "write_statistics": False}
        with pq.ParquetWriter(target, file.schema_arrow, compression="none", **plain) as copy:
            for batch in file.iter_batches(_BATCH_ROWS, groups.tolist()):
                if len(own := batch[max(rows.start - first, 0) : rows.stop - first]):
                    copy.write_batch(own)
                if (first := first + len(batch)) >= rows.stop:
                    break


def lay_out(piece: Piece, folder: Path) -> None:
    """Fill an empty folder so that it reads as the piece."""
    for name, rows in piece.members:
        source, target = piece.folder / name, folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if not source.is_file():
            raise FileNotFoundError(f"{source} is not there for a worker: all must see the logs under the same path")
        if rows is not None:
            try:
                _copy_slice(source, target, rows)
            except (pa.ArrowException, OSError) as error:
                if getattr(error, "errno", None):
                    raise
                raise ValueError(f"{source}: the Parquet file is damaged or cut short ({error})") from None
            continue
        target.symlink_to(source)
        for part in SHAPEFILE_PARTS if name.lower().endswith(".shp") else ():
            for suffix in part.lower(), part.upper():
                target.with_suffix(suffix).symlink_to(source.with_suffix(suffix))
