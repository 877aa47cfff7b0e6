import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from fastchan.cli import options as o
from fastchan.cli import outputs as out
from fastchan.cli.map_report import read_database, say_ending

if TYPE_CHECKING:
    from fastchan.maps import Acceptance

_STATUS = {"pass": 0, "fail": 3, "cannot tell": 4}


def run(
    files: Annotated[list[Path], Argument(help="Logs or folders, or one database (.nc).")],
    targets: Annotated[
        list[str] | None,
        Option("--target", help='Such as "rsrp >= -100 and sinr > 0 in 95%"; repeatable. By default the usual level.'),
    ] = None,
    by: Annotated[str | None, Option(help="distance (on a route, the default), samples or area.")] = None,
    zones: Annotated[Path | None, Option(help="Judge each polygon of this GIS file.")] = None,
    confidence: Annotated[float, Option(help="Of the intervals.")] = 0.9,
    outputs: Annotated[
        list[Path] | None, Option("--output", "-o", help=".csv, .json, .gpkg, .geojson or .html; repeatable.")
    ] = None,
    technology: o.Technology = None,
    operator: o.Operator = None,
    floor: o.Floor = None,
    quantity: Annotated[str | None, Option(help="Also read this column of the log, for a target to name.")] = None,
    since: o.Since = None,
    until: o.Until = None,
    band: o.Bands = None,
    carrier: o.Carriers = None,
    ssid: o.Ssids = None,
    within: o.Within = None,
    scans: o.Scans = None,
    outages: o.Outages = None,
    crs: Annotated[str | None, Option(help="The CRS of a log's x and y.")] = None,
    as_json: o.Json = False,
) -> None:
    """Judge a survey against targets. The exit status is 0 if it passes, 3 if it fails and 4 if it cannot tell."""
    outputs = outputs or []
    for output in outputs:
        o.check_output(output, (".csv", ".json", *out.VECTORS, ".html"))
    others = [zones, Path(within) if within and "(" not in within else None]
    o.check_distinct(outputs, [*(path for path in files if not path.is_dir()), *others])

    from fastchan import maps

    reading = {"quantity": quantity, "scans": scans, "outages": outages, "crs": crs}
    filters = o.given(since=since, until=until, band=band, carrier=carrier, ssid=ssid, within=within)
    database, log = read_database(files, outputs, as_json, reading, filters)
    network = o.given(technology=technology, operator=operator, floor=floor)
    result = maps.check(database, targets or None, by=by, zones=zones, confidence=confidence, **network)
    for output in outputs:
        if output in out.pages(outputs):
            coverage = maps.Coverage.of(database, result.threshold_db, **network)
            maps.write_page(database, output, coverage, title=out.title_of(files), log=log, acceptance=result)
        else:
            maps.write_verdicts(result, output)
    summary = result.summary() | {"outputs": list(map(str, outputs))}
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        _say(result)
        say_ending(summary)
    raise Exit(_STATUS[result.verdict])


def _say(result: "Acceptance") -> None:
    from fastchan.maps.analysis.acceptance import CANNOT_TELL, advice, percent

    if result.network:
        o.say(f"Network: {result.network}")
    for (target, required, by), rows in result.table.groupby(["target", "required", "by"], sort=False):
        o.say()
        o.say(f"{target} in {100 * required:g}% of the {by}")
        o.say_table(
            ["Zone", "Verdict", "Share", f"{100 * result.confidence:g}% interval", "Samples", "km", "Outings", ""],
            (
                [row["zone"], row["verdict"]]
                + (
                    [percent(row["share"]), f"{percent(row['low'])} to {percent(row['high'])}"]
                    if row["share"] >= 0
                    else ["-", "-"]
                )
                + [f"{row['samples']:,}", f"{row['distance_km']:,.1f}" if row["distance_km"] else "-", row["outings"]]
                + [advice(row) if row["verdict"] == CANNOT_TELL else ""]
                for row in rows.to_dict("records")
            ),
        )
    o.say()
    o.say(result.sentence)
