import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fastchan.cli import options as o
from fastchan.cli import outputs as out
from fastchan.cli.map_report import describe_log, place_text

Survey = Annotated[Path, Argument(help="A log, a folder of logs, or a database (.nc).")]


def run(
    before: Survey,
    after: Survey,
    outputs: Annotated[
        list[Path] | None, Option("--output", "-o", help=".html, .png, .pdf, .svg or .tif; repeatable.")
    ] = None,
    threshold: o.Threshold = None,
    cells: o.Cells = None,
    technology: o.Technology = None,
    operator: o.Operator = None,
    floor: o.Floor = None,
    quantity: o.Quantity = None,
    scans: o.Scans = None,
    outages: o.Outages = None,
    title: o.Title = None,
    background: o.Background = None,
    background_scale: o.BackgroundScale = None,
    background_origin: o.BackgroundOrigin = None,
    tiles: o.Tiles = None,
    tiles_credit: o.TilesCredit = "",
    as_json: o.Json = False,
) -> None:
    """Show what changed between two surveys, and which changes exceed their uncertainty."""
    outputs = outputs or []
    for output in outputs:
        o.check_output(output, (".html", *out.PICTURES, *out.RASTERS))
    o.check_distinct(outputs, [*(path for path in (before, after) if not path.is_dir()), background])
    streets = out.streets_of(tiles, tiles_credit)
    under = out.background_of(background, background_scale, background_origin)

    from fastchan import maps

    def survey(path: Path) -> Any:
        if path.suffix.lower() == ".nc":
            return maps.ChannelDatabase.load(path)
        describe_log(log := maps.read_log(path, quantity=quantity, scans=scans, outages=outages), quiet=as_json)
        o.check_distinct(outputs, log.files)
        return log

    choice: dict[str, Any] = {"technology": technology, "operator": operator, "floor": floor, "quantity": quantity}
    comparison = maps.compare(survey(before), survey(after), threshold, cell_ids=cells or None, **choice)
    title = title or f"From {out.title_of([before])} to {out.title_of([after])}"
    for write in out.writers(comparison, outputs, title, under):
        write()
    for page in out.pages(outputs):
        maps.write_comparison_page(comparison, page, title=title, background=under, **streets)
    summary = comparison.summary() | {"outputs": list(map(str, outputs))}
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        _say(summary)


def _say(summary: dict[str, Any]) -> None:
    from fastchan.maps.logs.quantities import unit_of_differences

    shares, unit = summary["shares"], summary["unit"]
    o.say(
        f"Compared {summary['quantity'] or 'the level'} on {o.area_text(summary['compared_km2'])} known to both"
        + f", in {summary['network']}" * (summary["network"] != "unnamed")
    )
    if summary["mean_change"] is not None:
        o.say(f"Mean change, after less before: {summary['mean_change']:+z,.1f} {unit_of_differences(unit)}")
    o.say(
        f"Clearly better on {shares['better'] + shares['hole closed']:.1%} of that, "
        f"and clearly worse on {shares['worse'] + shares['hole opened']:.1%}"
    )
    if summary["service_lost_share"] or summary["service_gained_share"]:
        o.say(
            f"Service was lost on {summary['service_lost_share']:.1%} and gained on "
            f"{summary['service_gained_share']:.1%}, which the mean leaves out"
        )
    for name in "opened", "closed":
        if holes := summary[f"holes_{name}"]:
            o.say(f"Holes {name} at {summary['threshold_db']:g} {unit}, on {shares[f'hole {name}']:.1%}; the first:")
        for hole in holes[:5]:
            o.say(f"  {place_text(hole)} ({o.area_text(hole['area_m2'] / 1e6)})")
    for note in summary["notes"]:
        o.say(f"Note: {note}")
    for output in summary["outputs"]:
        o.say(f"Wrote {output}")
