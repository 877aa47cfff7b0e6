import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fastchan.cli import options as o
from fastchan.cli import outputs as out
from fastchan.cli.map_report import describe_log, place_text, read_database

if TYPE_CHECKING:
    from fastchan.maps import Diagnosis

_TABLES = ("areas", "handovers", "cells")


def run(
    files: Annotated[list[Path], Argument(help="Logs or folders, or one database (.nc).")],
    outputs: Annotated[
        list[Path] | None,
        Option("--output", "-o", help=".csv of the areas; .gpkg or .geojson of all tables; .html; repeatable."),
    ] = None,
    handovers_csv: Annotated[Path | None, Option(help="Write the table of handovers to this file.")] = None,
    cells_csv: Annotated[Path | None, Option(help="Write the table of cells to this file.")] = None,
    threshold: Annotated[
        float | None, Option(help="The level that counts as covered (by default, the technology's usual one).")
    ] = None,
    sinr_threshold: Annotated[float | None, Option(help="The SINR that counts as good, in dB (0).")] = None,
    technology: o.Technology = None,
    operator: o.Operator = None,
    floor: o.Floor = None,
    since: o.Since = None,
    until: o.Until = None,
    band: o.Bands = None,
    carrier: o.Carriers = None,
    ssid: o.Ssids = None,
    within: o.Within = None,
    sites: Annotated[Path | None, Option(help="A list of antennas, to judge overshoot from their positions.")] = None,
    scans: o.Scans = None,
    outages: o.Outages = None,
    crs: Annotated[str | None, Option(help="The CRS of x and y, or the one to project into.")] = None,
    most: Annotated[int, Option(min=1, help="How many areas, and how many pairs of cells, to print.")] = 10,
    as_json: o.Json = False,
) -> None:
    """Say where coverage is bad and why, and which handovers bounce or come late."""
    tables = {path: name for path, name in ((handovers_csv, "handovers"), (cells_csv, "cells")) if path}
    written = [*(outputs or []), *filter(None, (handovers_csv, cells_csv))]
    for path in written:
        o.check_output(path, (".csv",) if path in tables else (".csv", *out.VECTORS, ".html"))
    others = [sites, Path(within) if within and "(" not in within else None]
    o.check_distinct(written, [*(path for path in files if not path.is_dir()), *others])

    from fastchan import maps

    filters = o.given(since=since, until=until, band=band, carrier=carrier, ssid=ssid, within=within)
    reading = {"scans": scans, "outages": outages, "crs": crs}
    database, log = read_database(files, written, as_json, reading, filters, sites)
    choice: dict[str, Any] = {"technology": technology, "operator": operator, "floor": floor}
    diagnosis = maps.diagnose(database, threshold, sinr_threshold, **choice)
    for path in written:
        if path.suffix.lower() == ".html":
            coverage = maps.Coverage.of(database, threshold, **choice)
            maps.write_page(database, path, coverage, title=out.title_of(files), log=log, diagnosis=diagnosis)
        else:
            maps.write_diagnosis(diagnosis, path, tables.get(path, "areas"))
    network, own_floor = diagnosis.key
    report = {
        "network": str(network),
        "networks": list(map(str, database.networks)),
        "floor": own_floor or None,
        "floors": [key.floor for key in database.maps if key.network == network and key.floor],
        "crs": diagnosis.crs,
        "thresholds": diagnosis.thresholds,
        **{name: _records(diagnosis, name) for name in _TABLES},
        "lacks": diagnosis.lacks,
        "log": None if log is None else describe_log(log, quiet=True),
        "outputs": list(map(str, written)),
    }
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _say(report, most)


def _records(diagnosis: "Diagnosis", name: str) -> Any:
    table = getattr(diagnosis, name).drop(columns="geometry", errors="ignore")
    return json.loads(table.to_json(orient="records", double_precision=6))


def _say_finding(label: str, finding: dict[str, Any]) -> None:
    sure = "over 99%" if finding["confidence"] > 0.99 else f"{finding['confidence']:.0%}"
    o.say(f"{label:>3} {finding['cause'].capitalize()} at {place_text(finding)} ({sure} sure)")
    o.say(f"    {finding['evidence']}")


def _say(report: dict[str, Any], most: int) -> None:
    areas, pairs = report["areas"], report["handovers"]
    if report["network"] != "unnamed":
        o.say(f"Network: {report['network']}")
    if others := [name for name in report["networks"] if name != report["network"]]:
        o.say(f"Other networks, for --technology and --operator: {'; '.join(others)}")
    if others := [name for name in report["floors"] if name != report["floor"]]:
        o.say(f"Floor: {report['floor'] or 'not given'}; others, for --floor: {', '.join(others)}")
    o.say("Good means " + " and ".join(f"{name} above {value:g}" for name, value in report["thresholds"].items()))
    o.say()
    worst = f"; the worst {most}" if len(areas) > most else ", worst first"
    o.say(f"Bad areas: {len(areas):,}{worst}. Each ± is a 90% interval." if areas else "Bad areas: none")
    for rank, area in enumerate(areas[:most], 1):
        _say_finding(f"{rank}.", area)
    if pairs:
        counts = ("passes", "handovers", "ping_pongs", "late")
        total, ping_pongs, late = (sum(own[name] for own in pairs) for name in counts[1:])
        faults = [own for own in pairs if own["cause"]]
        o.say()
        o.say(f"Handovers: {total:,}; ping-pongs: {ping_pongs:,}; late: {late:,}. Likely faults: {len(faults):,}")
        for fault in faults[:most]:
            _say_finding("-", fault)
        o.say_table(
            ["From", "To", "Place", "Passes", "Handovers", "Ping-pongs", "Late"],
            ([own["from_cell_id"], own["to_cell_id"], place_text(own), *map(own.get, counts)] for own in pairs[:most]),
        )
    o.say()
    for sentence in report["lacks"]:
        o.say(f"Note: {sentence}")
    for output in report["outputs"]:
        o.say(f"Wrote {output}")
