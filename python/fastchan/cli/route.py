from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fastchan.cli import options as o
from fastchan.cli import outputs as out
from fastchan.cli.map_report import place_text, read_database, say_ending

_MOST_ROWS, _MOST_LISTED = 25, 10


def run(
    database: Annotated[Path, Argument(help="A database (.nc), a log, or a folder of logs.")],
    line: Annotated[Path, Argument(help="The way: a GPX or GIS file of lines, or a table of its corners.")],
    outputs: Annotated[
        list[Path] | None,
        Option("--output", "-o", help=".png, .pdf, .svg, .csv, .json, .gpkg or .geojson; repeatable."),
    ] = None,
    threshold: o.Threshold = None,
    technology: o.Technology = None,
    operator: o.Operator = None,
    floor: o.Floor = None,
    quantity: o.Quantity = None,
    step_m: Annotated[float | None, Option(help="The distance between the rows of the table (mostly 10).")] = None,
    title: o.Title = None,
    as_json: o.Json = False,
) -> None:
    """Forecast the level, throughput and server along a line, and the chance and length of outages."""
    outputs = outputs or []
    for output in outputs:
        o.check_output(output, (*out.PICTURES, ".csv", ".json", *out.VECTORS))
    o.check_distinct(outputs, [line, None if database.is_dir() else database])

    from fastchan import maps
    from fastchan.maps.output.route_files import route_json

    if line.suffix.lower() == ".nc":
        raise ValueError(f"the database comes first, and then the line: fastchan route {line} {database}")
    reading = {} if database.suffix.lower() == ".nc" else {"quantity": quantity}
    known = read_database([database], outputs, as_json, reading, {})[0]
    choice: dict[str, Any] = {"technology": technology, "operator": operator, "floor": floor, "quantity": quantity}
    route = maps.route(known, line, threshold, step_m=step_m, **choice)
    for output in outputs:
        maps.write_route(route, output, title or line.name)
    if as_json:
        print(route_json(route))
        return
    _say(route)
    say_ending({"notes": filter(None, [route.coverage.guess, route.coverage.blind_spot]), "outputs": outputs})


def _say(route: Any) -> None:
    from fastchan.maps.analysis.route import chance_text, length_text

    summary = route.summary()
    segments = f" in {summary['segments']:,} segments" * (summary["segments"] > 1)
    o.say(
        f"Line: {length_text(summary['length_m'])}{segments}" + f", on {summary['network']}" * bool(summary["network"])
    )
    if unknown := summary["unknown"]:
        spans = [f"{own['from_m']:,.0f} to {own['to_m']:,.0f} m" for own in unknown[:_MOST_LISTED]]
        spans += [f"and {len(unknown) - len(spans):,} more"] * (len(unknown) > len(spans))
        o.say(f"Unknown, and in no figure: {length_text(summary['unknown_m'])} ({'; '.join(spans)})")
    for line in route.outlook.split("\n"):
        o.say(line)
    if not route.known_m:
        return
    if chances := [own for own in summary["outage_chances"][1:] if own["chance"]]:
        texts = (f"{length_text(own['longer_than_m'])}: {chance_text(own['chance'])}" for own in chances)
        o.say(f"Chance of an outage longer than {', '.join(texts)}")
    if len(stretches := route.outages):
        worst = stretches.loc[(stretches["chance"] * stretches["length_m"]).nlargest(_MOST_LISTED).index].sort_index()
        o.say()
        o.say(
            "Stretches at risk"
            + f", the worst {len(worst)} of {len(stretches):,}" * (len(worst) < len(stretches))
            + ":"
        )
        rows = [
            [
                *(f"{own[name]:,.0f}" for name in ("from_m", "to_m")),
                chance_text(own["chance"]),
                _ranged([own["length_m"], own["low_90_m"], own["high_90_m"]]),
                f"{own['no_service_m']:,.0f}",
                place_text(own),
            ]
            for own in worst.to_dict("records")
        ]
        o.say_table(["from m", "to m", "chance", "then lost, m (90%)", "no service, m", "weakest at"], rows)
    _say_steps(route, summary["length_m"])


def _ranged(figures: list[float], decimals: int = 0) -> str:
    middle, low, high = (f"{own:z,.{decimals}f}" for own in figures)
    return "-" if middle == "nan" else f"{middle} ({low} to {high})"


def _say_steps(route: Any, length_m: float) -> None:
    from fastchan.maps.analysis.route import chance_text, length_text
    from fastchan.maps.spatial.resolution import round_length

    table, part_m = route.table, round_length(max(length_m / _MOST_ROWS * 1.5, route.steps.length_m.max()))
    table = table[table["state"] != "unknown"]
    order = table.sort_values(["outage_chance", "value"], ascending=[False, route.coverage.better == "higher"])
    weakest = order.groupby(order["distance_m"] // part_m).head(1).sort_index()
    rates = list(table.filter(like="throughput"))
    o.say()
    o.say(f"The weakest known place of each {length_text(part_m)}:")
    header = ["at m", f"{route.coverage.name or 'level'}, {route.unit} (90%)", *["Mbit/s (90%)"] * bool(rates)]
    rows = [
        [
            f"{own['distance_m']:,.0f}",
            _ranged([own["value"], own["low_90"], own["high_90"]]) if own["state"] == "served" else own["state"],
            *([_ranged([own[name] / 1000 for name in rates], 1)] if rates else []),
            f"{own['cell_id']} ({chance_text(own['cell_chance'])})" if own["cell_id"] else "-",
            chance_text(own["outage_chance"]),
        ]
        for own in weakest.to_dict("records")
    ]
    o.say_table([*header, "server", "outage"], rows)
