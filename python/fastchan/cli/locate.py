import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fastchan._files import replacing
from fastchan._text import spreadsheet_text
from fastchan.cli import options as o
from fastchan.cli import outputs as out
from fastchan.cli.map import Column
from fastchan.cli.map_report import _some, describe_log, place_text, read_database

_MOST_LINES = 40


def run(
    files: Annotated[list[Path], Argument(help="Logs or folders, or one database (.nc).")],
    outputs: Annotated[
        list[Path] | None,
        Option("--output", "-o", help=".csv (a list for --sites), .gpkg, .geojson, .png, .pdf or .svg; repeatable."),
    ] = None,
    sites: Annotated[Path | None, Option(help="A list of antennas to check; by default the database's own.")] = None,
    cells: Annotated[list[str] | None, Option("--cell", help="Only this transmitter; repeatable.")] = None,
    technology: Annotated[str | None, Option(help="Only the network of this technology, such as LTE.")] = None,
    operator: Annotated[str | None, Option(help="Only this operator's network, by name or by MCC and MNC.")] = None,
    since: o.Since = None,
    until: o.Until = None,
    value: Column = None,
    cell_id: Column = None,
    scans: o.Scans = None,
    crs: Annotated[str | None, Option(help="The CRS of x and y, or the one to project into.")] = None,
    title: o.Title = None,
    as_json: o.Json = False,
) -> None:
    """Locate masts and their sectors' azimuths from a log, and check a list of sites against it."""
    outputs = outputs or []
    for output in outputs:
        o.check_output(output, (".csv", *out.VECTORS, *out.PICTURES))
    o.check_distinct(outputs, [*(path for path in files if not path.is_dir()), sites])

    from fastchan import maps

    reading = {"value": value, "cell_id": cell_id, "scans": scans, "crs": crs}
    database, log = read_database(files, outputs, as_json, reading, o.given(since=since, until=until))
    table = maps.locate_sites(database, sites, cell_ids=cells or None, technology=technology, operator=operator)
    for output in outputs:
        _write(table, database, output, title or out.title_of(files))
    if as_json:
        rows = table.astype(object).where(table.notna(), None).to_dict("records")
        read = None if log is None else describe_log(log, quiet=True)
        print(json.dumps({"sites": rows, "log": read, "outputs": list(map(str, outputs))}, indent=2))
        return
    _say_sites(table)
    if "finding" in table:
        _say_findings(table)
    for output in outputs:
        o.say(f"Wrote {output}")


def _write(table: Any, database: Any, path: Path, title: str) -> None:
    if (suffix := path.suffix.lower()) == ".csv":
        # A second position would make the file ambiguous as a list of sites.
        table = table.drop(columns=table.filter(regex="^listed_(lat|lon|x|y)$").columns)
        with replacing(path) as temporary:
            table.map(lambda own: spreadsheet_text(own) if isinstance(own, str) else own).to_csv(temporary, index=False)
    elif suffix in out.VECTORS:
        from fastchan.maps.output.site_layers import site_layers
        from fastchan.maps.output.vectors import write_layers

        write_layers(site_layers(table, database.crs), database.crs, path)
    else:
        from fastchan.maps.output.picture import save_figure
        from fastchan.maps.output.site_picture import draw_sites

        save_figure(draw_sites(database, table, title), path)


def _say_sites(table: Any) -> None:
    count, lines, last = table["mast"].nunique(), [], None
    o.say(
        f"Located {len(table):,} transmitter{'s' * (len(table) > 1)} on {count:,} mast{'s' * (count > 1)}"
        + ", the surest first" * (count > 1)
    )
    for row in table.sort_values("radius_m", kind="stable")[:_MOST_LINES].to_dict("records"):
        mast = [row["mast"], place_text(row), f"{row['radius_m']:,.7g}"] if row["mast"] != last else [""] * 3
        azimuth = f"{row['azimuth_deg']:.0f}° ± {row['azimuth_margin_deg']:.0f}°" if row["azimuth_deg"] >= 0 else "-"
        lines.append([*mast, row["cell_id"], azimuth, row["places"]])
        last = row["mast"]
    o.say_table(["Mast", "Position", "Radius, m", "Cell", "Azimuth", "Places"], lines)
    if len(table) > len(lines):
        o.say(f"and {len(table) - len(lines):,} more, which --json and -o give")
    o.say(
        "Radii and margins hold the truth 9 times in 10. No azimuth means omnidirectional, or that the log cannot tell"
    )
    if len(reused := table.loc[table["places_elsewhere"] > 0, "cell_id"]):
        o.say(
            f"Note: left out distant rows that seem to be from another transmitter with the id of {_some(list(reused))}"
        )


def _say_findings(table: Any) -> None:
    listed, wrong = table[table["listed_distance_m"].notna()], table[table["finding"] != ""]
    o.say(f"The log contradicts {len(wrong) or 'none'} of the {len(listed):,} entries of the list that it heard")
    for finding in wrong["finding"].unique():
        o.say(f"  {finding}")
    if len(unlisted := table.loc[table["listed_distance_m"].isna(), "cell_id"]):
        o.say(f"Heard, but not in the list: {_some(list(unlisted))}")
