"""The map commands' report, for people."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from fastchan.cli.options import area_text, check_distinct, say

OUTAGES = "Decided: rows that say so had no service, as had long runs without a level; see --outages"
FALLS_BACK = "Where the phone fell back to 2G or 3G, this network counts as having no service"


def _some(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def place_text(place: dict[str, Any]) -> str:
    if "lat" in place:
        return f"{place['lat']:.5f}, {place['lon']:.5f}"
    return f"x {round(place['x'], 2):.10g}, y {round(place['y'], 2):.10g}"


def describe_log(log: Any, quiet: bool) -> dict[str, Any]:
    dropped = {reason: int(count) for reason, count in log.dropped.items() if count}
    outages = 0 if log.no_service is None else len(log.no_service)
    if not quiet:
        say(
            f"Read {len(log.table):,} records{f', and {outages:,} rows without service' * bool(outages)}; "
            + ", ".join(f"{role} from {name}" for role, name in log.columns.items())
        )
        if dropped:
            say(f"Dropped {sum(dropped.values()):,}: " + ", ".join(f"{n:,} {reason}" for reason, n in dropped.items()))
        if outages and ("sender" not in log.no_service or log.no_service["sender"].isna().any()):
            say(OUTAGES)
        if log.measured:
            say(f"Also measured, for --quantity: {', '.join(log.measured)}")
        for note in log.notes:
            say(f"Note: {note}")
    return {
        "kept": len(log.table),
        "no_service": outages,
        "dropped": dropped,
        "columns": log.columns,
        "notes": log.notes,
    }


def read_survey(files: list[Path], outputs: list[Path], quiet: bool, filters: Any = None, **reading: Any) -> Any:
    """One database, or a log that is then described."""
    from fastchan import maps

    if any(path.suffix.lower() == ".nc" for path in files):
        if len(files) > 1:
            raise ValueError("give one database, or logs; `fastchan map` adds logs to a database")
        database = maps.ChannelDatabase.load(files[0])
        return database.filtered(**filters) if filters else database
    try:
        log = maps.read_log(files, **reading)
    except ValueError as error:
        if {name.replace("-", "_") for name in re.findall(r" --([a-z-]+)", str(error))} <= set(reading):
            raise
        raise ValueError(f"{error} (`fastchan map LOG -o db.nc` has those options; then give db.nc here)") from None
    check_distinct(outputs, log.files)
    describe_log(log := log.filtered(**filters) if filters else log, quiet)
    return log


def read_database(
    files: list[Path],
    outputs: list[Path],
    quiet: bool,
    reading: dict[str, Any],
    filters: dict[str, Any],
    sites: Path | None = None,
) -> tuple[Any, Any]:
    """One database as it is stored or as logs give it, and their log or None. `reading` is for `read_log`."""
    from fastchan import maps

    survey = read_survey(files, outputs, quiet, filters, **reading)
    if isinstance(survey, maps.Log):
        return maps.ChannelDatabase.build(survey, sites=sites), survey
    if unused := [f"--{name.replace('_', '-')}" for name, value in reading.items() if value is not None]:
        raise ValueError(f"{' and '.join(unused)} can only say how to read a log, and this is a database")
    return survey.regridded(survey.resolution, sites=sites) if sites else survey, None


def say_ending(summary: dict[str, Any]) -> None:
    for note in summary["notes"]:
        say(f"Note: {note}")
    for output in summary["outputs"]:
        say(f"Wrote {output}")


def _say_choice(report: dict[str, Any]) -> None:
    from fastchan.maps.logs.quantities import DELIVERY

    servers, rows = report["servers"], report["rows"]
    if servers != ["all"] or report["network"] != "unnamed":
        named = f"; {len(servers)} transmitter{'s' * (len(servers) > 1)}: {_some(servers, 4)}"
        say(f"Network: {report['network']}" + named * (servers not in ([], ["all"])))
    if others := [name for name in report["networks"] if name != report["network"]]:
        say(f"Other networks, for --technology and --operator: {'; '.join(others)}")
    if report["floor"] or report["floors"]:
        others = [name for name in report["floors"] if name != report["floor"]]
        say(f"Floor: {report['floor'] or 'not given'}" + f"; others, for --floor: {', '.join(others)}" * bool(others))
    if report["served"]:
        weaker = (rows["neighbor"] + rows["weaker"]) * (report["quantity"] != DELIVERY)
        say(
            f"Served {report['quantity'] or 'level'} from {rows['serving']:,} rows"
            + f" on {report['passes']:,} pass{'es' * (report['passes'] > 1)}" * bool(report["passes"])
            + f", and {rows['no_service']:,} without service" * bool(rows["no_service"])
            + f"; neighbours in scans left out: {weaker:,}" * bool(weaker)
        )
    for decision in report["decisions"]:
        say(f"Decided: {decision}")
    if report["decisions"]:
        say("  --scans or --no-scans overrules that")
    if report["superseded_share"]:
        say(f"Newer passes supersede {report['superseded_share']:.0%} of the rows, by their age or by a lasting change")
    if report["falls_back"]:
        say(FALLS_BACK)
    if brief := [name for name in servers if name not in report["transmitters"]]:
        say(f"In the served level, but too briefly seen for a layer of their own: {_some(brief, 3)}")


def say_phones(phones: dict[str, Any] | None) -> None:
    if phones and phones["offsets_db"]:
        others = [
            f"{name or 'unnamed'} {own['']:+z.1f} dB"
            for name, own in phones["offsets_db"].items()
            if name != phones["reference"]
        ]
        say(f"Phones: the map stands for {phones['reference'] or 'the unnamed one'}; against it, {_some(others)}")


def _say_side_information(report: dict[str, Any]) -> None:
    say_phones(report["phones"])
    if sites := report["sites"]:
        strangers = sites["unmatched"]
        say(
            f"Sites: {sites['listed'] - len(strangers):,} of {sites['listed']:,} match a transmitter"
            + f"; not {_some(strangers)}" * bool(strangers)
        )
        if joint := (report["served"] or {}).get("joint"):
            errors = ", ".join(f"{name} {error:.1f}" for name, error in joint["held_out_db"].items())
            say(
                f"  they make {report['served']['sites_share']:.0%} of the served level"
                + f"; layers' held-out RMSE in dB: {errors}" * bool(errors)
            )


def _say_model(models: list[dict[str, Any]]) -> None:
    shares: Counter[str] = Counter()
    for model in models:
        shares.update(model["choice"])
    if list(shares) != ["passes"]:
        say("Model: " + ", ".join(f"{share / len(models):.0%} {name}" for name, share in shares.most_common()))
    if len(models) == 1:
        if (share := models[0].get("layers_share")) and list(shares) == ["passes"]:
            say(f"Model: {1 - share:.0%} kriging by pass and server, {share:.0%} the transmitters' layers")
        fit = models[0]["shadowing"]
        terms = [f"{fit['std_db']:.1f} dB over {fit['distance_m']:.4g} m"] + [
            f"{fit[f'{term}_std_db']:.1f} dB by {term}" for term in ("server", "pass") if fit.get(f"{term}_std_db")
        ]
        say(f"Shadowing: {', '.join(terms)}; noise {fit['noise_std_db']:.1f} dB")


def _say_held_out(score: dict[str, Any] | None, passes: int, many_servers: bool, unit: str) -> None:
    if score is None:
        say("Held-out error: too few samples")
        return
    split = "whole passes" if score["split"] == "passes" else "spatial blocks"
    answered = round(score["rows"] * score["answered_share"])
    others = f"; {score['rows'] - answered:,} more got no level, and are in no figure" * (answered < score["rows"])
    say(f"Held-out error, on {split} ({answered:,} rows{others}):")
    say(
        f"  bias {score['bias_db']:+z.1f}{unit}; RMSE {score['rmse_db']:.2f}{unit}, "
        f"against {score['bins_rmse_db']:.2f}{unit} for 25 m bins"
    )
    right = score["server_right_share"]
    server = f"; the server is right in {right:.0%}" if many_servers and right is not None else ""
    say(f"  the 90% intervals hold {score['coverage_90']:.0%}{server}")
    if passes and score["split"] == "blocks":
        say("  Little ground was driven twice: the intervals allow for another pass, which this cannot test.")


def say_report(report: dict[str, Any], validated: bool) -> None:
    from fastchan.maps.logs.quantities import DELIVERY, unit_of_differences

    (rows, columns), regions = report["grid_shape"], report["regions"]
    say(
        f"Grid: {columns} x {rows} cells of {report['resolution_m']:g} m, in {report['crs'] or 'local metres'}"
        + f", and {regions - 1} more far from it" * (regions > 1)
    )
    _say_choice(report)
    _say_side_information(report)
    if report["is_level"]:
        _say_model([report["served"]] if report["served"] else list(report["transmitters"].values()))
    unit, side = f" {report['unit']}".rstrip(), "above" if report["better"] == "higher" else "below"
    if validated and report["quantity"] != DELIVERY:
        _say_held_out(report["held_out"], report["passes"], len(report["servers"]) > 1, unit_of_differences(unit))
    passing = f"{side} {report['threshold_db']:g}{unit}"
    distance = report["distance_covered_share"]
    say(
        f"Measured {passing}: {report['samples_covered_share']:.0%} of the samples"
        + ("" if distance is None else f", and {distance:.0%} of the {report['distance_km']:,.1f} km travelled")
    )
    say(
        f"Mapped {area_text(report['mapped_km2'])}, "
        f"{report['mapped_share']:.0%} of the grid; "
        f"{report['covered_share']:.0%} of that is expected {passing}"
        + f", and {report['no_service_share']:.1%} has no service"
        * bool(report["no_service_share"])
    )
    say(f"Of the ground that holds samples, {report['route_covered_share']:.0%} is expected {passing}")
    if report["measure_next"]:
        say("More measurements would help most at:")
    for place in report["measure_next"]:
        say(f"  {place_text(place)} ({place['gap_m']:.4g} m from a sample)")
    for output in report["outputs"]:
        say(f"Wrote {output}")
