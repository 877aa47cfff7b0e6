"""Files to one table, with positions as they were written."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from .batches import Drive, batches_of, joined
from .cells import numbers
from .columns import Options
from .files import Label, Layouts, read_tables
from .log import Log
from .quantities import QUANTITIES, find_quantity, is_delivery
from .records import Records, clean, lacks_levels
from .tables import Table
from .transmitters import with_one_spelling


class Parsed(NamedTuple):
    log: Log  # its table still holds rows without a level
    mapped: str  # the quantity that is to take the level's place, or ""
    packets: pd.DataFrame  # as `Records` has them


class _Part(NamedTuple):
    """Some files that were read as one."""

    numbers: list[int]
    labels: list[Label]
    records: Records


def _parted(batch: list[Drive], is_first: list[bool]) -> list[list[Drive]]:
    return [[drive for drive, own in zip(batch, is_first, strict=True) if own == side] for side in (True, False)]


def _by_fit(batch: list[Drive], records: Records) -> list[list[Drive]]:
    """The files that have a valid level in most of their rows, and the others."""
    if len(batch) == 1:
        return [batch, []]
    valid = records.table["drive"][records.table["value_db"].notna()].value_counts().to_dict()
    return _parted(batch, [2 * valid.get(drive.number, 0) >= len(drive.table.cells) for drive in batch])


def parse_logs(files: Sequence[Path], options: Options, crs: str | None, day_first: bool | None) -> Parsed:
    notes: list[tuple[Label, str]] = []

    def cleaned(batch: list[Drive], is_silent: bool = False) -> list[_Part]:
        """Files that fail together, or lose most of their rows where the others do not, are read apart."""
        try:
            records = clean(joined(batch) if len(batch) > 1 else batch[0].table, options, crs, day_first, is_silent)
        except ValueError as error:
            if len(batch) == 1:
                raise ValueError(f"{batch[0].label}: {error}") from None
            groups = [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
        else:
            if not all(groups := _by_fit(batch, records)):
                return [_Part([drive.number for drive in batch], [drive.label for drive in batch], records)]
        return [part for group in groups for part in cleaned(group, is_silent)]

    found, silent = list[_Part](), list[list[Drive]]()
    layouts: Layouts = {}
    for batch in batches_of(own for path in files for own in read_tables(path, options, notes, layouts=layouts)):
        unheard, heard = _parted(batch, [lacks_levels(drive.table) for drive in batch])
        found += cleaned(heard) if heard else []
        silent += [unheard] if unheard else []
    del batch, heard  # and with them the text of a large file
    # A file without any level lies in a hole, unless the logs are of another quantity.
    has_levels = any(not part.records.mapped for part in found)
    for batch in silent:
        found += cleaned(batch, has_levels or not any(_has_other(drive.table) for drive in batch))
    found.sort(key=lambda part: part.numbers)
    by_number = {number: (label, own.records) for own in found for number, label in zip(*own[:2], strict=True)}
    parts = [by_number[number] for number in sorted(by_number)]
    log = _merge(parts, found)
    log.notes[:0] = _once([*notes, *((label, note) for label, part in parts for note in part.notes)])
    for name in options.get("quantity", []):
        held = [*log.measured, *log.quantities.values()]
        if not (name.isdecimal() or is_delivery(name)) and find_quantity(name, held) is None:
            for label, part in parts:
                if why := part.left_out.get(find_quantity(name, QUANTITIES) or ""):
                    raise ValueError(f"{label.name}: {why}")
            raise ValueError(
                f"no column holds the quantity {name!r}; "
                f"the logs have: {', '.join(dict.fromkeys(held)) or 'only a level'}"
            )
    planar = [label for label, part in parts if "x" in part.table]
    if crs is None and 0 < len(planar) < len(parts):
        raise ValueError(f"{planar[0]} has x and y but other files have degrees; give its CRS with --crs")
    packets = [part.records.packets for part in found if len(part.records.packets)]
    return Parsed(log, parts[0][1].mapped, pd.concat(packets or [pd.DataFrame()]))


def _once(notes: Sequence[tuple[Label, str]]) -> list[str]:
    """Each after the name of its first file, whatever counts and examples the others give."""
    alike: dict[str, list[tuple[Label, str]]] = {}
    for label, note in notes:
        alike.setdefault(re.sub(r"\d[\d,.]*", "", note), []).append((label, note))
    return [f"{own[0][0].name}{f' and {len(own) - 1:,} more' * (len(own) > 1)}: {own[0][1]}" for own in alike.values()]


def _has_other(table: Table) -> bool:
    columns = (column for role in ("mapped", "quantity", "measured") for column in table.roles.get(role, []))
    return any(np.isfinite(numbers(table.cells[column.index])).any() for column in columns)


def options_of(single: Mapping[str, str | int | None], cell_id: str | int | Sequence[str | int] | None) -> Options:
    options = {role: [str(name).strip()] for role, name in single.items() if name is not None}
    if options.keys() & {"lat", "lon"} and options.keys() & {"x", "y"}:
        raise ValueError("both degrees and metres are named; give --lat and --lon, or --x and --y")
    if isinstance(cell_id, str):
        cell_id = cell_id.split(",")
    if cell_id is not None:
        names = cell_id if isinstance(cell_id, Sequence) else [cell_id]
        if names:
            options["cell_id"] = [str(name).strip() for name in names]
    return options


def _merge(parts: Sequence[tuple[Label, Records]], batches: Sequence[_Part]) -> Log:
    """`parts` has each file with the records of its batch."""
    units = {part.unit: path for path, part in parts if len(part.table)}
    if len({part.mapped for _, part in parts}) > 1:
        (one, here), (other, there), *_ = {part.mapped or "levels": path for path, part in parts}.items()
        raise ValueError(f"{here} holds {one} but {there} {other}; map them apart, or choose a column with --value")
    if len(units) > 1:
        raise ValueError(
            f"{units['dBm']} is in dBm but {units['dB']} in dB; map them apart, or put (dBm) in the "
            "name of the column if it is calibrated"
        )
    measured: dict[str, tuple[str, Label]] = {}
    for path, part in parts:
        for technology, quantity in part.quantities.items():
            if (first := measured.setdefault(technology, (quantity, path)))[0] != quantity:
                raise ValueError(
                    f"{first[1]} holds {first[0]} but {path} {quantity}, which cannot be mixed; map them apart"
                )
    names: dict[str, dict[str, None]] = {}
    for _, part in parts:
        for role, name in part.columns.items():
            names.setdefault(role, {})[name] = None
    notes = []
    if len(names["value"]) > 1:
        notes.append(f"the files' powers come from different columns: {', '.join(names['value'])}")
    tables = [
        own.table if len(parts) == 1 or "drive" in own.table else own.table.assign(drive=numbers[0])
        for numbers, _, own in batches
    ]
    table = pd.concat(tables, ignore_index=True)
    if len(tables) > 1 and not table["drive"].is_monotonic_increasing:
        table = table.sort_values("drive", kind="stable", ignore_index=True)
    return Log(
        with_one_spelling(table),
        unit=next(iter(units), "dB"),
        dropped=dict(sum((own.records.dropped for own in batches), Counter())),
        columns={role: ", ".join(names[role]) for role in names},
        notes=notes,
        files=list(dict.fromkeys(label.file for label, _ in parts)),
        quantities={technology: quantity for technology, (quantity, _) in measured.items()},
        measured=list(dict.fromkeys(name for _, part in parts for name in part.measured)),
    )
