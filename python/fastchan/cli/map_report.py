"""The map commands' report, for people."""

from collections import Counter
from typing import Any

from fastchan.cli.options import say


def _some(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def describe_log(log: Any, quiet: bool) -> dict[str, Any]:
    dropped = {reason: int(count) for reason, count in log.dropped.items() if count}
    if not quiet:
        say(
            f"Read {len(log.table):,} records; "
            + ", ".join(f"{role} from {name}" for role, name in log.columns.items())
        )
        if dropped:
            say(f"Dropped {sum(dropped.values()):,}: " + ", ".join(f"{n:,} {reason}" for reason, n in dropped.items()))
        for note in log.notes:
            say(f"Note: {note}")
    return {"kept": len(log.table), "dropped": dropped, "columns": log.columns, "notes": log.notes}


def say_report(report: dict[str, Any]) -> None:
    models, (rows, columns) = report["transmitters"], report["grid_shape"]
    say(f"Grid: {columns} x {rows} cells of {report['resolution_m']:g} m, in {report['crs'] or 'local metres'}")
    if list(models) != ["all"]:
        say(
            f"Network: {report['network']}; {len(models)} transmitter{'s' * (len(models) > 1)}: "
            f"{_some(list(models), 4)}"
        )
    if others := [name for name in report["networks"] if name != report["network"]]:
        say(f"Other networks, for --technology and --operator: {'; '.join(others)}")
    if report["skipped"]:
        say(f"Skipped, with too few samples: {_some(report['skipped'])}")
    shares: Counter[str] = Counter()
    for model in models.values():
        shares.update(model["choice"])
    say("Model: " + ", ".join(f"{share / len(models):.0%} {name}" for name, share in shares.most_common()))
    if len(models) == 1:
        fit = next(iter(models.values()))["shadowing"]
        say(f"Shadowing: {fit['std_db']:.1f} dB over {fit['distance_m']:.3g} m; noise {fit['noise_std_db']:.1f} dB")
    if held_out := report["held_out"]:
        among = f" (the {len(held_out['transmitters'])} largest transmitters)" * (
            1 < len(held_out["transmitters"]) < len(models)
        )
        say(f"Held-out error{among}:")
        for split, label in ("blocks", "spatial blocks"), ("random", "random samples"):
            score = held_out[split]
            found = score and f"RMSE {score['rmse_db']:.2f} dB; the 90% intervals hold {score['coverage_90']:.0%}"
            say(f"  {label}: {found or 'too few samples'}")
    area = report["mapped_km2"]
    say(
        f"Mapped {f'{area:.2f} km²' if area >= 0.1 else f'{1e6 * area:,.0f} m²'}, "
        f"{report['mapped_share']:.0%} of the grid; "
        f"{report['covered_share']:.0%} of that is above {report['threshold_db']:g} {report['unit']}"
    )
    if report["measure_next"]:
        say("More measurements would help most at:")
    for place in report["measure_next"]:
        where = f"{place['lat']:.5f}, {place['lon']:.5f}" if "lat" in place else f"x {place['x']:g}, y {place['y']:g}"
        say(f"  {where} ({place['gap_m']:.3g} m from a sample)")
    for output in report["outputs"]:
        say(f"Wrote {output}")
