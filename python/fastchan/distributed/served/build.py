"""`build_tiles`: the stages in turn. This process holds only counts, and the keys of a few rows in every 10,000."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from dask.distributed import KilledWorker

from fastchan._checks import number, positive
from fastchan._files import PathLike
from fastchan._progress import Bar
from fastchan.distributed.served.batches import edges_of
from fastchan.distributed.served.blocks import Reach
from fastchan.distributed.served.census import Census
from fastchan.distributed.served.deciding import Agreed, Batch, decide_batch
from fastchan.distributed.served.folder import replacing_folder
from fastchan.distributed.served.job import Job
from fastchan.distributed.served.mapping import Block, Fit, Fitted, Subject, fit_sample, render_block
from fastchan.distributed.served.mosaic import Frame, Written, write_mosaic
from fastchan.distributed.served.reading import crs_of, joined_log, read_piece
from fastchan.distributed.served.sources import pieces_of
from fastchan.maps.database.tile_folder import FORMAT, FORMAT_VERSION, INDEX, TileFolder
from fastchan.maps.database.tiles import SIDE
from fastchan.maps.logs.filters import Filters
from fastchan.maps.logs.log import Log
from fastchan.maps.logs.quantities import find_quantity, is_delivery, quantity_in
from fastchan.maps.logs.read import options_of
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.spatial.projection import parse_crs
from fastchan.maps.survey.scans import Role

Mapper = Callable[..., Iterable[Any]]

_COLUMNS = ("value", "lat", "lon", "x", "y", "time", "unit")
_READING = ("crs", "day_first", "scans", "outages")
_HALO_REACHES = 2  # a cell lies within one of a sample, and draws on the samples within another
_LEAST_TASK_ROWS = 1000


def _run(mapper: Mapper, label: str, work: Callable[..., Any], *columns: Sequence[Any]) -> Iterator[Any]:
    done = 0
    with Bar(label) as bar:
        try:
            for done, result in enumerate(mapper(work, *columns), 1):
                yield result
                bar(done / len(columns[0]))
        except KilledWorker:
            what = f"{label} {columns[-1][done]}" if label == "Reading" else label
            raise RuntimeError(
                f"{what} killed several workers in turn, most likely for lack of memory: "
                "give each 2 GB a thread, and split a large file that is not Parquet"
            ) from None


def _quantities(log: Log, asked: Sequence[str], mapped: str) -> list[str]:
    """Their names, less those that the levels' own maps stand for."""
    held, found = list(dict.fromkeys([*log.quantities.values(), *log.measured])), []
    for text in asked:
        if (name := find_quantity(log.columns["quantity"] if text.isdecimal() else text, held)) is None:
            raise ValueError(
                f"no column holds the quantity {text!r}; the logs have: {', '.join(held) or 'only a level'}"
            )
        if name != mapped and (name in log.measured or set(log.quantities.values()) != {name}):
            found.append(name)
    return list(dict.fromkeys(found))


def _decide(job: Job, paths: list[Path], asked: Sequence[str], mapper: Mapper) -> tuple[Census, Agreed]:
    pieces = pieces_of(paths, job.task_rows)
    reads = list(_run(mapper, "Reading", partial(read_piece, job), range(len(pieces)), pieces))
    log, rows = joined_log(job, pieces, reads), sum(read.rows for read in reads)
    edges, is_whole = edges_of(log.table["key"].to_numpy(), rows, job.task_rows), rows <= job.task_rows
    log = replace(log, crs=None if is_whole else crs_of(log, job.crs), table=pd.DataFrame())
    mapped, operators = max(read.mapped for read in reads), sorted({own for read in reads for own in read.operators})
    agreed = Agreed(replace(log, notes=[]), mapped, operators, _quantities(log, asked, mapped), is_whole)
    least, greatest, filled = np.array([(*read.keys, read.rows > 0) for read in reads]).T
    batches = [
        Batch(number, (first, end), np.flatnonzero(filled & (least < end) & (greatest >= first)).tolist())
        for number, (first, end) in enumerate(zip(edges, edges[1:], strict=False))  # noqa: RUF007
    ]
    del reads
    census = Census(log)
    for batch, decided in enumerate(_run(mapper, "Surveying", partial(decide_batch, job, agreed), batches)):
        census.add(batch, decided)
    shutil.rmtree(job.parsed(0).parent, ignore_errors=True)
    if census.unmatched:
        raise ValueError(next(iter(census.unmatched.values())))
    if not census.count(Role.SERVING):
        reasons = ", ".join(f"{reason}: {count}" for reason, count in log.dropped.items())
        raise ValueError(f"no row with a level is left ({reasons or 'none had service'})")
    return census, agreed


def _fits(job: Job, census: Census, agreed: Agreed, threshold: float | None, validate: bool) -> Iterator[Fit]:
    paths = [job.decided(batch) for batch in census.boxes]
    for asked in ["", *agreed.quantities]:
        if not (sizes := census.sizes(asked)):
            raise ValueError(f"no serving row measured {asked}")
        for key in sizes:
            subject = Subject(key, asked, agreed.is_whole, census.has_one_operator)
            ground = census.ground(subject)
            reach = Reach(ground.squares)
            if not agreed.is_whole:
                reach = Reach(ground.patches(job.task_rows), labels=subject.labels)
            name = asked or census.log.quantities.get(key.network.technology, "")
            yield Fit(subject, paths, reach, name, threshold if asked or not agreed.quantities else None, validate)


def _folder_name(fit: Fit, taken: Iterable[str]) -> str:
    (network, floor), taken = fit.subject.key, {"index", *(name.casefold() for name in taken)}
    words = re.findall(r"[^\W_]+", " ".join([*network, floor and f"floor {floor}", fit.name or "level"]))
    name, count = "-".join(words)[:60] or "map", 1
    while (found := name + f"-{count}" * (count > 1)).casefold() in taken:
        count += 1
    return found


def _render(job: Job, census: Census, fit: Fit, fitted: Fitted, name: str, mapper: Mapper) -> dict[str, Any]:
    """Returns the map's entry in the index."""
    subject, recipe, ground = fit.subject, fitted.recipe, census.ground(fit.subject)
    reach_m, boxes = max(own.reach_m for own in fitted.model.regions), np.array(list(census.boxes.values()))
    margin_m = reach_m + recipe.resolution
    corners = np.array([boxes[:, :2].min(axis=0) - margin_m, boxes[:, 2:].max(axis=0) + margin_m])
    box, blocks = (recipe.cells_of(corners) // SIDE).ravel() + np.array([0, 0, 1, 1]), []
    most = np.inf if subject.is_whole else job.task_rows
    for own, reach in ground.blocks(recipe, box, reach_m, _HALO_REACHES * margin_m, most):
        reach = fit.reach if subject.is_whole else reach._replace(labels=subject.labels)
        if paths := [job.decided(batch) for batch, held in census.boxes.items() if reach.overlaps(held)]:
            blocks.append(Block(subject, paths, reach, own))
    (folder := job.output / name).mkdir()
    frame, servers, thinned, written = Frame.around(box), census.servers(subject.key), 0, list[Written]()
    for files, is_thinned in _run(
        mapper, f"Mapping {name}", partial(render_block, job, fitted, servers, frame, folder), blocks
    ):
        written += files
        thinned += is_thinned
    write_mosaic(folder, recipe, fitted.look, fitted.model, servers, frame, written)
    mapped, silent, covered = np.sum([(0, 0, 0), *(own.cells for own in written)], axis=0).tolist()
    return {
        "name": name,
        **subject.key.network._asdict(),
        "floor": subject.key.floor,
        "asked": subject.asked,
        "quantity": fit.name,
        "unit": recipe.unit,
        "resolution_m": recipe.resolution,
        "origin": recipe.origin,
        "scale": asdict(recipe.scale),
        "threshold_db": fitted.look.threshold,
        "rows": census.sizes(subject.asked)[subject.key],
        "fitted_rows": fitted.rows,
        "held_out": fitted.held_out,
        "mapped_km2": mapped * recipe.resolution**2 / 1e6,
        "no_service_share": round(silent / (mapped or 1), 4),
        "falls_back": fitted.falls_back,
        "covered_share": round(covered / (mapped or 1), 4),
        "blocks": len(blocks),
        "thinned_blocks": thinned,
        "model": fitted.model.description,
        "servers": servers,
        "tiles": [own.box for own in written],
    }


def _once(notes: Iterable[str]) -> list[str]:
    """The first of those that differ only in their file and their numbers."""
    alike: dict[str, list[str]] = {}
    for note in notes:
        alike.setdefault(re.sub(r"^.*?: |\d[\d,.]*", "", note), []).append(note)
    return [own[0] + f" (and {len(own) - 1:,} more like it)" * (len(own) > 1) for own in alike.values()]


def build_tiles(
    paths: PathLike | Iterable[PathLike],
    output: PathLike,
    resolution: float | None = None,
    *,
    quantities: Sequence[str] = (),
    threshold_db: float | None = None,
    filters: Filters | None = None,
    validate: bool = True,
    task_rows: int = 1_000_000,
    device: str | None = None,
    mapper: Mapper = map,
    **reading: Any,
) -> TileFolder:
    """Map the served level of every network, with its holes and spread, without holding all rows in any process.

    The result is the same, bit for bit, whichever `mapper` runs the tasks. An error leaves an older `output` whole.

    Args:
        paths: Logs, or folders of them, such as partitioned Parquet. Workers must see them under the same path.
        output: The folder to write, such as "coverage.tiles". Workers must see its parent, where the rows wait.
        resolution: The side of a cell, in metres; chosen from the samples if None.
        quantities: Others to map beside the level, such as "sinr".
        threshold_db: The value that counts as covered, in the unit of the one quantity, or else of the level.
        filters: Any of since, until, band, carrier, ssid and within, as `maps.Log.filtered` takes them.
        validate: Whether to measure each map's error on held-out rows of its sample.
        task_rows: The most rows that a task takes, and that a model is fitted to. A million need about 1 GB.
        device: "cpu", "cuda" or "cuda:N", on the workers.
        mapper: Runs the tasks: `distributed.mapper(client)`, or by default this process.
        **reading: As for `maps.read_log`: value, lat, lon, x, y, cell_id, time, crs, unit, day_first, scans, outages.

    Returns:
        The tiles, opened.

    Raises:
        ValueError: A file is damaged or does not go with the others, or `output` holds something else.
        OSError: A file cannot be opened or written, here or by a worker.
    """
    files = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
    asked = [quantities] if isinstance(quantities, str) else list(quantities)
    chosen = {name: given for name, given in (filters or {}).items() if given is not None}
    known = {*_COLUMNS, *_READING, "cell_id"}, Filters.__annotations__.keys() - {"operator", "floor"}
    if strangers := (reading.keys() - known[0]) | (chosen.keys() - known[1]):
        raise TypeError(f"build_tiles does not take {min(strangers)}")
    if any(map(is_delivery, asked)):
        raise ValueError("the delivery follows from transmitters' layers, which tiles lack: map it into a database")
    if len(asked) > 1 and (threshold_db is not None or reading.get("unit")):
        raise ValueError("a threshold or a unit is that of one quantity, and several are asked for")
    if any(own.resolve().is_relative_to(Path(output).resolve()) for own in files):
        raise ValueError(f"cannot write {output}: it holds an input; give each its own name")
    resolution = None if resolution is None else positive("resolution", resolution)
    threshold_db = None if threshold_db is None else number("threshold_db", threshold_db)
    task_rows = int(number("task_rows", task_rows, _LEAST_TASK_ROWS, 2**27))
    options = options_of({name: reading.get(name) for name in _COLUMNS}, reading.get("cell_id"))
    # A known quantity is read wherever a file has it, and need not be in every piece.
    if named := [name for name in asked if reading.get("unit") or not quantity_in(name)]:
        options = {**options, "quantity": named}
    crs, day_first, scans, outages = map(reading.get, _READING)
    crs = None if crs is None else parse_crs(crs).to_string()
    if isinstance(within := chosen.get("within"), str | os.PathLike) and os.path.exists(within):
        chosen["within"] = os.path.abspath(within)

    with replacing_folder(Path(output)) as work:
        job = Job(work, task_rows, options, crs, day_first, scans, outages, chosen, device)
        for folder in job.parsed(0).parent, job.decided(0).parent, job.output:
            folder.mkdir()
        census, agreed = _decide(job, files, asked, mapper)
        log, fits = census.log, list(_fits(job, census, agreed, threshold_db, validate))
        phone = max(sorted(census.phones), key=census.phones.__getitem__)
        recipe, has_degrees = Recipe(0, area=log.area, crs=log.crs, unit=log.unit, phone=phone), "lat" in log.columns
        (first,) = _run(mapper, "Fitting", partial(fit_sample, job, recipe, resolution, has_degrees), fits[:1])
        others = _run(mapper, "Fitting", partial(fit_sample, job, first.recipe, resolution, has_degrees), fits[1:])
        entries: list[dict[str, Any]] = []
        for fit, fitted in zip(fits, [first, *others], strict=True):
            if fitted is not None:
                name = _folder_name(fit, (entry["name"] for entry in entries))
                entries.append(_render(job, census, fit, fitted, name, mapper))
        index = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "crs": log.crs,
            "kept": census.count(*Role) - census.count(Role.NO_SERVICE),
            "no_service": census.count(Role.NO_SERVICE),
            "dropped": dict(sorted(log.dropped.items())),
            "columns": log.columns,
            "notes": _once(log.notes),
            "decisions": [f"{count:,} {reason}" for reason, count in census.decisions.most_common()],
            "operator_names": sorted(census.operator_names),
            "maps": entries,
        }
        (job.output / INDEX).write_text(json.dumps(index))
    return TileFolder(output)
