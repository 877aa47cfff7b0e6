import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fastchan._checks import one_of
from fastchan.cli import options as o
from fastchan.cli import outputs as out
from fastchan.cli import plan
from fastchan.cli.map_report import place_text, read_survey, say_ending

Survey = Annotated[Path, Argument(help="A log, a folder of logs, or a database (.nc); or a list of sites.")]


def run(
    before: Survey,
    after: Annotated[Path | None, Argument(help="The later survey or list; or none, with --by.")] = None,
    by: Annotated[str | None, Option(help="Rank each operator, technology, band or phone on common ground.")] = None,
    only: Annotated[list[str] | None, Option(help="With --by: a name to rank; repeat it for the others.")] = None,
    outputs: Annotated[
        list[Path] | None,
        Option(
            "--output",
            "-o",
            help=".html, .png, .pdf, .svg or .tif, and with --by or plans .gpkg or .geojson; repeatable.",
        ),
    ] = None,
    threshold: o.Threshold = None,
    cells: o.Cells = None,
    technology: o.Technology = None,
    operator: o.Operator = None,
    floor: o.Floor = None,
    quantity: o.Quantity = None,
    scans: o.Scans = None,
    outages: o.Outages = None,
    plans: Annotated[
        bool, Option("--plans", help="The files are lists of sites, as with any of the next options.")
    ] = False,
    terrain: plan.Terrain = None,
    buildings: plan.Buildings = None,
    surveys: plan.Surveys = None,
    logged_sites: plan.LoggedSites = None,
    radius_km: plan.RadiusKm = None,
    resolution: plan.Resolution = None,
    within: o.Within = None,
    crs: plan.Crs = None,
    title: o.Title = None,
    background: o.Background = None,
    background_scale: o.BackgroundScale = None,
    background_origin: o.BackgroundOrigin = None,
    tiles: o.Tiles = None,
    tiles_credit: o.TilesCredit = "",
    as_json: o.Json = False,
) -> None:
    """Show what changed between two surveys or plans, or rank a survey's operators; and which differences are clear."""
    outputs, paths = outputs or [], [before] if after is None else [before, after]
    basis = plan.Basis(terrain, buildings, surveys, logged_sites, radius_km, resolution, within, crs)
    if plans or any(own is not None for own in basis):
        from fastchan.maps.sites.listing import is_survey

        if not plans and is_survey(before):
            raise ValueError(
                f"{before} looks like a survey, and options such as --resolution, --terrain and --crs are for lists of "
                "sites: give them to `fastchan map` and compare its databases; or add --plans, if this is a list"
            )
        if after is None or any(own is not None for own in (by, only, cells, floor, quantity, scans, outages)):
            raise ValueError(
                "plans are compared from two lists of sites, and take no --by, --only, --cell, --floor, --quantity, "
                "--scans or --outages"
            )
        plan.check_files(outputs, [*paths, background], basis)
        streets, under = (
            out.streets_of(tiles, tiles_credit),
            out.background_of(background, background_scale, background_origin),
        )

        from fastchan import maps

        first = basis.plan(before, outputs, as_json, threshold_db=threshold, technology=technology, operator=operator)
        change = maps.compare(first, first.with_sites(after))
        plan.report(change, outputs, title or f"From {before.name} to {after.name}", under, streets, as_json)
        return
    if by is None and (after is None or only):
        raise ValueError("give two surveys to see what changed, or one and --by operator, technology, band or phone")
    if by is not None:
        one_of("--by", by, ("operator", "technology", "band", "phone"))
        if cells:
            raise ValueError("--by ranks the served level, and takes no --cell")
    for output in outputs:
        o.check_output(output, (".html", *out.PICTURES, *out.RASTERS, *(out.VECTORS if by else ())))
    o.check_distinct(outputs, [*(path for path in paths if not path.is_dir()), background])
    streets = out.streets_of(tiles, tiles_credit)
    under = out.background_of(background, background_scale, background_origin)

    from fastchan import maps

    def survey(*files: Path) -> Any:
        return read_survey(list(files), outputs, as_json, quantity=quantity, scans=scans, outages=outages)

    choice: dict[str, Any] = {"technology": technology, "operator": operator, "floor": floor, "quantity": quantity}
    found: Any
    if by is not None:
        found = maps.rank(survey(*paths), by, threshold, only=only or None, **choice)
        title = title or f"{out.title_of(paths)}, by {by}"
    else:
        found = maps.compare(survey(before), survey(paths[1]), threshold, cell_ids=cells or None, **choice)
        title = title or f"From {out.title_of([before])} to {out.title_of(paths[1:])}"
    for write in out.writers(found, outputs, title, under):
        write()
    for page in out.pages(outputs):
        write_page = maps.write_ranking_page if by else maps.write_comparison_page
        write_page(found, page, title=title, background=under, **streets)
    summary = found.summary() | {"outputs": list(map(str, outputs))}
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        (_say_ranking if by else _say_change)(summary)
        say_ending(summary)


def _say_ranking(summary: dict[str, Any]) -> None:
    from fastchan.maps.analysis.ranking import amount

    o.say(summary["sentence"])
    o.say(
        f"On {summary['common_places']:,} squares of {summary['place_m']:.3g} m that all measured"
        + f", in {summary['network']}" * bool(summary["network"])
        + f"; the map of the best covers {o.area_text(summary['mapped_km2'])}"
    )
    o.say()
    shares = {"Covered": "covered", "No service": "no_service", "Best on": "best", "Clearly on": "clearly_best"}
    o.say_table(
        ["Rank", summary["by"].capitalize(), f"Mean {summary['unit']}".strip(), *shares, "Samples", "Outings"],
        (
            [
                row["rank"],
                row["name"],
                amount(row["mean"]),
                *(f"{row[f'{own}_share']:.1%}" for own in shares.values()),
                f"{row['samples']:,}",
                row["outings"],
            ]
            for row in summary["ranking"]
        ),
    )
    o.say()
    o.say_table(
        ["Better", "Worse", "Lead", "95% interval", "Clear"],
        (
            [
                row["better"],
                row["worse"],
                amount(row["lead"]),
                f"{amount(row['low'])} to {amount(row['high'])}",
                "yes" if row["clear"] else "no",
            ]
            for row in summary["differences"]
        ),
    )


def _say_change(summary: dict[str, Any]) -> None:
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
