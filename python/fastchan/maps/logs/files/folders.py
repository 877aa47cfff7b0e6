"""The files within a folder, and the columns that folders such as operator=26201 stand for."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from ..columns import Options
from .sheets import Sheet, role_of

TILES = ".tiles"
# With what Spark and Dask keep beside their Parquet files.
HIDDEN = re.compile(r"(?i)\.[^.]|~\$|(__MACOSX|Thumbs\.db|desktop\.ini|_SUCCESS|(_common)?_metadata|_temporary)$")
_NULL = "__HIVE_DEFAULT_PARTITION__"
# Not positions and levels: power=20 is a setting of an experiment.
_ROLES = ("date", "technology", "operator", "mcc", "mnc", "band", "carrier", "floor", "device", "cell_id", "ssid")


def names_in(folder: Path) -> list[str]:
    def fail(error: OSError) -> None:
        raise error

    if folder.suffix.lower() == TILES:
        raise ValueError("tiles hold no records, so only `fastchan query` and a GIS open them; give the logs")
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=fail):
        if {"_delta_log", ".hoodie"} & set(folders):
            raise ValueError(f"{parent} is a versioned table, whose files hold deleted rows too; export it as Parquet")
        folders[:] = [name for name in folders if not (HIDDEN.match(name) or name.lower().endswith(TILES))]
        found += [Path(parent, name) for name in names if not HIDDEN.match(name)]
    return sorted(path.relative_to(folder).as_posix() for path in found if path.is_file())


def partition_of(path: Path, members: Sequence[str]) -> dict[str, str]:
    """From the folders within `path`, and from those that directly enclose it. The innermost counts."""
    given = Path(os.path.abspath(path))
    around = takewhile(lambda name: "=" in name, reversed((given if path.is_dir() else given.parent).parts))
    folders = [*reversed(list(around)), *(name for member in members for name in member.split("/")[:-1])]
    pairs = (name.partition("=") for name in folders if "=" in name)
    return {unquote(column): unquote(value) * (value != _NULL) for column, _, value in pairs}


def with_partition(sheet: Sheet, partition: dict[str, str], options: Options) -> Sheet:
    """The new columns go last, so that options can still count the file's own, which win over them."""
    names = [name for name in partition if role_of(name) in _ROLES or name in options.get("cell_id", ())]
    held = {role_of(name) or name for name in sheet.header} if names else set()
    if not (names := [name for name in names if (role_of(name) or name) not in held]):
        return sheet
    width = len(sheet.header)

    def load(wanted: list[int]) -> tuple[pd.DataFrame, int]:
        cells, overlong = sheet.load([index for index in wanted if index < width])
        for index in (index for index in wanted if index >= width):
            value = pa.scalar(partition[names[index - width]], pa.large_string())
            cells[index] = pd.arrays.ArrowStringArray(pa.repeat(value, len(cells)))
        return cells, overlong

    return replace(sheet, header=[*sheet.header, *names], load=load)
