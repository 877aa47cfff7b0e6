"""`fastchan map -o NAME.tiles`: the served maps from more rows than memory holds."""

import inspect
import json
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from fastchan.cli import options as o
from fastchan.cli.map_report import FALLS_BACK, OUTAGES, _say_held_out, say_phones

SUFFIX = ".tiles"
_READING = ("value", "lat", "lon", "x", "y", "cell_id", "time", "crs", "unit", "day_first", "scans", "outages")
_FILTERS = ("since", "until", "band", "carrier", "ssid", "within")
_OTHERS = ("files", "outputs", "resolution", "threshold", "quantity", "validate", "as_json", "device", "scheduler")
_CHOICES = ("technology", "operator", "floor")


def _refuse_others(given: dict[str, Any], command: Callable[..., None]) -> None:
    """By what is honoured, so that an option that `map` gains is refused until tiles take it too."""
    for name, parameter in inspect.signature(command).parameters.items():
        if name not in (*_READING, *_FILTERS, *_OTHERS) and given[name] not in (parameter.default, []):
            option = "--cell" if name == "cells" else f"--{name.replace('_', '-')}"
            advice = "they hold every network and floor, and `query` chooses" if name in _CHOICES else "leave it out"
            raise ValueError(f"{option} does not apply to tiles: {advice}")
    if len(given["outputs"]) > 1:
        raise ValueError("tiles are written alone: the other outputs need all rows in one process")
    if any(path.suffix.lower() in (".nc", SUFFIX) for path in given["files"]):
        raise ValueError("tiles are built from logs, and not from a database or other tiles")


def run(given: dict[str, Any], command: Callable[..., None]) -> None:
    """`given` has the arguments of the `command`."""
    _refuse_others(given, command)

    from fastchan import distributed
    from fastchan.maps.logs.quantities import known_unit

    threshold, (output,) = given["threshold"], given["outputs"]
    with ExitStack() as stack:
        client = None if given["scheduler"] is None else stack.enter_context(distributed.connect(given["scheduler"]))
        tiles = distributed.build_tiles(
            given["files"],
            output,
            given["resolution"],
            quantities=o.names(given["quantity"] or ""),
            threshold_db=threshold and threshold * known_unit(given["unit"] or "")[1],
            filters=o.given(**{name: given[name] for name in _FILTERS}),
            validate=given["validate"],
            device=given["device"],
            mapper=map if client is None else distributed.mapper(client),
            **{name: given[name] for name in _READING},
        )
    if given["as_json"]:
        print(json.dumps(tiles.report | {"outputs": [str(output)]}, indent=2))
    else:
        _say(tiles.report, given["validate"], output)


def _say(report: dict[str, Any], validated: bool, output: Any) -> None:
    from fastchan.maps.logs.quantities import quantity_called, unit_of_differences
    from fastchan.maps.survey.keys import MapKey, Network

    outages, dropped = report["no_service"], report["dropped"]
    o.say(
        f"Read {report['kept']:,} records{f', and {outages:,} rows without service' * bool(outages)}; "
        + ", ".join(f"{role} from {name}" for role, name in report["columns"].items())
    )
    if dropped:
        o.say(f"Dropped {sum(dropped.values()):,}: " + ", ".join(f"{n:,} {reason}" for reason, n in dropped.items()))
    if outages:
        o.say(OUTAGES)
    for label, lines in ("Note", report["notes"]), ("Decided", report["decisions"]):
        for line in lines:
            o.say(f"{label}: {line}")
    o.say(f"Cells of {report['maps'][0]['resolution_m']:g} m, in {report['crs'] or 'local metres'}")
    for own in report["maps"]:
        heading, unit = MapKey(Network(own["technology"], own["operator"]), own["floor"]).heading, f" {own['unit']}"
        side = "above" if quantity_called(own["scale"]["name"]).better == "higher" else "below"
        o.say("")
        o.say(
            f"{own['quantity'] or 'Level'}{f' of {heading}' * bool(heading)}, from {own['rows']:,} serving rows; "
            f"its model is fitted to {own['fitted_rows']:,} rows"
        )
        say_phones(own["model"]["phones"])
        if validated:
            _say_held_out(own["held_out"], 0, len(own["servers"]) > 1, unit_of_differences(unit.rstrip()))
        o.say(
            f"Mapped {o.area_text(own['mapped_km2'])}; "
            f"{own['covered_share']:.0%} of that is expected {side} {own['threshold_db']:g}{unit.rstrip()}"
            + f", and {own['no_service_share']:.1%} has no service"
            * bool(own["no_service_share"])
        )
        if own["falls_back"]:
            o.say(FALLS_BACK)
        if own["thinned_blocks"]:
            o.say(f"In {own['thinned_blocks']:,} of {own['blocks']:,} blocks, the most crowded spots were thinned")
        o.say(f"Wrote {output / own['name']}.vrt, of {len(own['tiles']):,} tile{'s' * (len(own['tiles']) != 1)}")
