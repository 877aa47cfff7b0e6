import json
from contextlib import ExitStack
from operator import call
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fastchan._files import locked
from fastchan.cli import map_tiles
from fastchan.cli import options as o
from fastchan.cli import outputs as out
from fastchan.cli.map_report import describe_log, say_report

if TYPE_CHECKING:
    from fastchan.maps import ChannelDatabase, Log

SUFFIXES = (*out.PICTURES, ".html", *out.RASTERS, *out.VECTORS, ".kmz", ".nc")
Column = Annotated[str | None, Option(help="This column, by name or number, where it is not recognised.")]


def run(
    files: Annotated[list[Path], Argument(help="Logs or folders, and at most one database (.nc) to update or draw.")],
    outputs: Annotated[
        list[Path] | None,
        Option(
            "--output",
            "-o",
            help=".html, .png, .pdf, .svg, .tif, .gpkg, .geojson, .kmz or .nc; repeatable. "
            "Or .tiles, a folder of tiles from more rows than memory holds.",
        ),
    ] = None,
    resolution: Annotated[float | None, Option(help="Cell size in metres; chosen if not given.")] = None,
    threshold: o.Threshold = None,
    cells: o.Cells = None,
    technology: o.Technology = None,
    operator: o.Operator = None,
    floor: o.Floor = None,
    quantity: o.Quantity = None,
    since: o.Since = None,
    until: o.Until = None,
    band: o.Bands = None,
    carrier: o.Carriers = None,
    ssid: o.Ssids = None,
    within: o.Within = None,
    sites: Annotated[
        Path | None, Option(help="A list of antennas: id and position; mast, height, azimuth, tilt.")
    ] = None,
    terrain: Annotated[
        Path | None, Option(help="Ground heights: GeoTIFF, .hgt or a folder of tiles; needs sites.")
    ] = None,
    buildings: Annotated[Path | None, Option(help="A raster of heights, or footprints; needs sites.")] = None,
    title: o.Title = None,
    background: o.Background = None,
    background_scale: o.BackgroundScale = None,
    background_origin: o.BackgroundOrigin = None,
    tiles: o.Tiles = None,
    tiles_credit: o.TilesCredit = "",
    model: Annotated[str | None, Option(help="auto (the default) or mmse.")] = None,
    refine: Annotated[bool, Option("--refine", help="Add the CNN; needs torch.")] = False,
    transmitter: Annotated[str | None, Option(help="Its position, LAT,LON or X,Y as in the log.")] = None,
    half_life_days: Annotated[float | None, Option(help="On update, halve a record's weight at this age.")] = None,
    old_weight: Annotated[float, Option(help="On update, multiply the old records' weight by this.")] = 1.0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a database that has other records.")] = False,
    validate: Annotated[bool, Option(help="Report held-out errors.")] = True,
    as_json: o.Json = False,
    value: Column = None,
    lat: Column = None,
    lon: Column = None,
    x: Column = None,
    y: Column = None,
    cell_id: Column = None,
    time: Column = None,
    unit: Annotated[
        str | None, Option(help="Of --quantity or --value if the header lacks it, and --threshold.")
    ] = None,
    day_first: Annotated[bool | None, Option("--day-first/--month-first", help="How to read 03/04/2026.")] = None,
    scans: o.Scans = None,
    outages: o.Outages = None,
    crs: Annotated[str | None, Option(help="The CRS of x and y, or the one to project into.")] = None,
    device: o.Device = "cpu",
    scheduler: o.Scheduler = None,
) -> None:
    """Map drive-test logs: a report, a picture, GIS layers or a channel database."""
    if any(path.suffix.lower() == map_tiles.SUFFIX for path in outputs or ()):
        map_tiles.run(dict(locals()), run)
        return
    outputs = outputs or []
    for output in outputs:
        o.check_output(output, SUFFIXES)
    stored = [path for path in files if path.suffix.lower() == ".nc"]
    logs = [path for path in files if path not in stored]
    others = [sites, terrain, buildings, background, Path(within) if within and "(" not in within else None]
    # A folder may also hold an earlier map, so its files are checked once it is known which are logs.
    o.check_distinct(outputs, [*(path for path in logs if not path.is_dir()), *others])
    streets = out.streets_of(tiles, tiles_credit)
    under = out.background_of(background, background_scale, background_origin)
    if len(stored) > 1:
        raise ValueError("give at most one database")
    if stored and (model or refine or transmitter):
        raise ValueError("a database keeps the model and transmitter position of its first build")
    if not (stored and logs and resolution is None and not (sites or terrain or buildings)) and (
        half_life_days is not None or old_weight != 1
    ):
        raise ValueError(
            "--half-life-days and --old-weight are for an update: "
            "give a database and a log, and no --resolution or --sites"
        )

    if not logs and (scans, outages) != (None, None):
        raise ValueError("--scans and --outages say how to read a log: give the logs too")

    from fastchan import maps
    from fastchan._threads import both, side_by_side
    from fastchan.maps.analysis.diagnosis.diagnosis import diagnoses_for
    from fastchan.maps.logs.quantities import known_unit, quantity_in

    reading: dict[str, Any] = {"value": value, "lat": lat, "lon": lon, "x": x, "y": y, "cell_id": cell_id, "time": time}
    filters, side = (
        o.given(since=since, until=until, band=band, carrier=carrier, ssid=ssid, within=within),
        o.given(sites=sites, terrain=terrain, buildings=buildings),
    )
    # A database may hold the quantity where the new log does not.
    named = quantity if not stored or unit or (quantity and not quantity_in(quantity)) else None
    with ExitStack() as stack:
        databases = sorted({path.resolve() for path in outputs if path.suffix.lower() == ".nc"})
        for path in databases:  # from before the old one is read, so that two updates at once both land
            stack.enter_context(locked(path))
        old = maps.ChannelDatabase.load(stored[0]) if stored else None
        reading |= {"quantity": named, "keep": old.measured if old else (), "scans": scans, "outages": outages}
        log = maps.read_log(logs, crs=crs, unit=unit, day_first=day_first, **reading) if logs else None
        o.check_distinct(outputs, log.files if log else [])
        if log is not None and filters and not stored:
            log = log.filtered(**filters)
        if log is not None and quantity and quantity.isdecimal():
            quantity = log.columns["quantity"]
        read = describe_log(log, quiet=as_json) if log else None
        work: dict[str, Any] = {"device": device}
        if scheduler is not None:
            from fastchan import distributed

            work["mapper"] = distributed.mapper(stack.enter_context(distributed.connect(scheduler)))
        if old is not None:
            database = old
            if side or resolution not in (None, database.resolution):
                database = database.regridded(
                    database.resolution if resolution is None else resolution, log, **side, **work
                )
            elif log is not None:
                database.update(log, half_life_days=half_life_days, old_weight=old_weight, **work)
            held = database.already_held
            if filters:
                database = database.filtered(device=device, **filters)
        elif log is not None:
            positions = _position(log, transmitter, cells) if transmitter else None
            database = maps.ChannelDatabase.build(
                log, resolution, model=model or "auto", refine=refine, positions=positions, **side, **work
            )
        for path in () if overwrite else databases:
            if filters or not (stored and path == stored[0].resolve()):  # an update has all that it read
                _refuse_to_lose(path, database)
        # The database goes first, so that a picture that fails does not cost the fit.
        for path in databases:
            database.save(path, overwrite=True)
    if read is not None and stored:
        read["already_held"] = held
        if not (as_json or filters):
            aged = half_life_days is not None or old_weight != 1
            o.say(f"Updated: {len(database.records):,} records in all" + ", with the older ones aged" * aged)
    if quantity:
        database.of_quantity(quantity, device=device)
    if threshold is not None and unit:
        threshold *= known_unit(unit)[1]
    coverage = maps.Coverage.of(database, threshold, cells or None, technology, operator, floor, quantity)
    names = coverage.cell_ids
    title = title or out.title_of(files) + (f": {names[0]}" if len(names) == 1 and names != ["all"] else "")
    if filters:
        title += f" ({'; '.join(_filter_text(name, given) for name, given in filters.items())})"
    has_layers = any(path.suffix.lower() in out.VECTORS for path in outputs)
    diagnosis = diagnoses_for(database, [coverage] * has_layers).get(coverage.key)
    # The writers are loaded here, since two threads that import at once can see half a module.
    writers, summarize = out.writers(coverage, outputs, title, under, diagnosis), maps.summarize
    report, _ = both(
        lambda: summarize(database, coverage, validate, device, models=as_json),
        lambda: list(side_by_side(call, writers)),
    )
    report.update(log=read, outputs=list(map(str, outputs)))
    for page in out.pages(outputs):
        maps.write_page(
            database, page, coverage, title=title, background=under, log=log, held_out=report["held_out"], **streets
        )
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        say_report(report, validate)


def _filter_text(name: str, given: str | list[str]) -> str:
    return "clipped" if name == "within" else f"{name} {given if isinstance(given, str) else ', '.join(given)}"


def _position(log: "Log", text: str, cells: list[str] | None) -> dict[str, Any]:
    from fastchan.maps.logs.transmitters import ids_ending_in
    from fastchan.maps.spatial.projection import project

    place, names = o.numbers("--transmitter", text), log.table["cell_id"].unique().tolist()
    if cells:
        names = sorted({name for cell in cells for name in ids_ending_in(cell, names)})
    if len(place) not in (2, 3) or len(names) != 1:
        raise ValueError("--transmitter takes LAT,LON or X,Y[,HEIGHT] of one transmitter: choose it with --cell")
    if log.crs is not None and "lat" in log.columns:
        place[:2] = project(place[0], place[1], log.crs)[0]
    return {names[0]: place}


def _refuse_to_lose(path: Path, database: "ChannelDatabase") -> None:
    try:
        losses = database.lacks(path)
    except ValueError as error:
        raise ValueError(f"{error}; add --overwrite to replace it") from error
    if losses:
        raise ValueError(
            f"{path} holds {' and '.join(losses)} that would be lost: "
            f"name it among the inputs to update it, or add --overwrite"
        )
