import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from fastchan.cli import options as o
from fastchan.cli.findings import antenna_names, flag_names, say_findings

_ROWS_SHOWN, _SRS_CHECKED = 12, 1024
_SIMULATION_ONLY = (
    "types",
    "candidates",
    "snr",
    "slots",
    "seed",
    "policies",
    "report",
    "model",
    "tables",
    "jumps",
    "n78",
)


def run(
    context: Context,
    file: Annotated[
        Path | None, Argument(help="Consecutive SRS of one link, in a .npy or .mat array; without it, a simulation.")
    ] = None,
    outputs: Annotated[list[Path] | None, Option("--output", "-o", help="A .png or .csv; repeatable.")] = None,
    types: o.Types = None,
    candidates: Annotated[str | None, Option(help="The types that policies may assume; by default --types.")] = None,
    snr: o.Snrs = "0:30:5",
    slots: Annotated[int, Option(help="Slots scored for each type and SNR.")] = 20_000,
    seed: Annotated[int, Option(help="The same seed gives the same fading and noise.")] = 0,
    policies: Annotated[
        str | None, Option(help="Of known, recognized, random, olla, olla-sinr, wiener and predictive, with commas.")
    ] = None,
    n78: Annotated[
        bool, Option("--n78", help="The n78 cell: 104 RB at 30 kHz, DDDSU, 4 antennas, and an SRS every 10 slots.")
    ] = False,
    report: Annotated[str, Option(help="long-term, wideband or per-subcarrier.")] = "long-term",
    model: Annotated[Path | None, Option(help="A network from `fastchan train`, to recognise with.")] = None,
    tables: Annotated[Path | None, Option(help="Write the MI-to-MCS tables to this .csv.")] = None,
    delay_ms: Annotated[float, Option(help="Of SRS reports and ACKs.")] = 4,
    bler_target: Annotated[float, Option(help="The share of first transmissions that may fail.")] = 0.1,
    mcs_table: Annotated[str, Option(help="qam64, qam256 or qam64_low_se.")] = "qam64",
    transmissions: Annotated[int, Option(help="The most that a block gets; above 1 is HARQ.")] = 1,
    jumps: o.Jumps = False,
    num_rb: o.NumRb = None,
    comb: o.Comb = None,
    num_symbols: o.NumSymbols = None,
    num_rx: o.NumRx = None,
    spacing_khz: o.SpacingKhz = None,
    period_slots: Annotated[
        int | None,
        Option(help="Slots from one SRS to the next: 1 for a capture, as in `recognize`, and 2 to simulate."),
    ] = None,
    tones: o.Tones = None,
    period_ms: o.PeriodMs = None,
    axes: o.Axes = None,
    variable: o.Variable = None,
    as_json: o.Json = False,
) -> None:
    """Give the MCS for a capture, or compare ways of choosing it: median MCS, BLER and throughput against SNR."""
    for name in _SIMULATION_ONLY if file else ("axes", "variable", "tones", "period_ms"):
        if getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE":
            raise ValueError(f"--{name.replace('_', '-')} is for a {'simulation' if file else 'capture'}: leave it out")
    for output in outputs or []:
        o.check_output(output, (".csv",) if file else (".png", ".csv"))
    if tables:
        o.check_output(tables, (".csv",))
    o.check_distinct([*(outputs or []), tables], [file, model])
    import pandas as pd

    from fastchan import link, phy, wct
    from fastchan._files import replacing
    from fastchan.link.baselines import BASELINES
    from fastchan.link.plots import averaged
    from fastchan.link.policies import usual_policies
    from fastchan.phy.channels.kinds import is_drop
    from fastchan.wct.captures import in_standard_order, read_array

    period_slots = (10 if n78 else 2) if period_slots is None and not file else period_slots
    sizes = {"num_rb": num_rb, "comb": comb, "num_symbols": num_symbols}
    layout = o.srs_options(None, spacing_khz, period_slots=period_slots, **sizes)
    srs = o.tones_of(tones, period_ms, layout, True) or phy.SRS(**layout)
    if file:
        y = in_standard_order(read_array(file, variable), srs, num_rx, o.names(axes or ""), False)
        setup = link.Link(srs, y.shape[1], delay_ms, mcs_table, bler_target, max_transmissions=transmissions)
        _adapt(y, setup, outputs or [], as_json)
        return
    setup = link.Link(srs)
    if n78:
        setup = link.Link.n78()
        setup = replace(setup, srs=replace(setup.srs, **layout))
    setup = replace(
        setup,
        num_rx=setup.num_rx if num_rx is None else num_rx,
        delay_ms=delay_ms,
        mcs_table=mcs_table,
        bler_target=bler_target,
        max_transmissions=transmissions,
        impairments=phy.Impairments(per_occasion=True) if jumps else None,
    )
    simulated = o.type_names(types, setup.num_rx)
    assumed = o.names(candidates) if candidates else [name for name in simulated if not is_drop(name)]
    usual = usual_policies(not any(map(is_drop, simulated)), bool(assumed))
    if tables and not assumed:
        raise ValueError("a drop has no one table of MCS: leave --tables out, or give --candidates")
    table = link.compare(
        simulated,
        o.numbers("--snr", snr),
        slots,
        seed=seed,
        link=setup,
        candidates=assumed or None,
        report=report,
        policies=o.names(policies) if policies else [*BASELINES, "predictive"] if n78 else usual,
        recognizer=model and wct.load(model),
    )
    for output in outputs or []:
        if output.suffix.lower() == ".png":
            link.plot_comparison(table, output, bler_target)
        else:
            with replacing(output) as temporary:
                table.to_csv(temporary, index=False)
    if tables:
        with replacing(tables) as temporary:
            pd.concat([link.calibrate(name, setup, report).to_frame() for name in assumed]).to_csv(
                temporary, index=False
            )
    if as_json:
        print(table.to_json(orient="records", indent=2))
        return
    o.say(f"Mean over {', '.join(table['channel'].unique())}, with 95% intervals; -o FILE.csv has each channel")
    if any(map(is_drop, simulated)):
        o.say("A drop is played along one user's track; another --seed gives another user")
    o.say_table(
        ["SNR, dB", "Policy", "Median MCS", "BLER, %", "Mbit/s", "Clairvoyant"],
        [
            (
                f"{row.snr_db:g}",
                row.policy,
                f"{row.median_mcs:.1f}",
                f"{100 * row.bler:.1f} ± {100 * row.bler_ci:.1f}",
                f"{row.throughput_bps / 1e6:.2f} ± {row.throughput_ci_bps / 1e6:.2f}",
                f"{row.clairvoyant_bps / 1e6:.2f}",
            )
            for row in averaged(table).sort_values("snr_db", kind="stable").itertuples()
        ],
    )
    for output in filter(None, [*(outputs or []), tables]):
        o.say(f"Wrote {output}")


def _adapt(y: Any, setup: Any, outputs: list[Path], as_json: bool) -> None:
    """For each SRS, the MCS of the first slot that can use it."""
    import numpy as np
    import pandas as pd

    from fastchan import link, phy
    from fastchan._files import replacing
    from fastchan._progress import tracked

    if not len(y):
        raise ValueError("the capture holds no slots")
    adapter, rows = link.Adapter(setup), []
    flags, left_out = np.zeros(len(y), int), np.zeros(y.shape[:2], bool)
    for index in tracked(range(len(y)), "Adapting"):
        adapter.hear(y[index], slot := index * setup.srs.period_slots)
        rows.append((index, slot + setup.delay_slots, adapter.choose(slot + setup.delay_slots)))
        flags[index], left_out[index, adapter.left_out] = adapter.flags, True
    heard = 1 + np.flatnonzero(flags & phy.Flag.MISSING == 0).max(initial=0)
    if math.isnan(phy.estimate(y[max(heard - _SRS_CHECKED, 0) : heard], setup.srs, continuous=True).snr_db[-1]):
        raise ValueError(
            "the capture does not show its SNR, which the MCS depends on: it needs a signal with its noise, "
            "on enough tones or on two symbols"
        )
    table = pd.DataFrame(rows, columns=["srs", "slot", "mcs"])
    table["tbs_bits"] = setup.schemes.bits[table["mcs"]]
    table["flags"], table["left_out"] = flag_names(flags), antenna_names(left_out)
    for output in outputs:
        with replacing(output) as temporary:
            table.to_csv(temporary, index=False)
    if as_json:
        print(table.to_json(orient="records", indent=2))
        return
    shown = table.iloc[:: -math.ceil(len(table) / _ROWS_SHOWN)].iloc[::-1, :4]
    o.say(f"With an SRS every {1e3 * setup.srs.period_s:g} ms, for data on {setup.num_rb} resource blocks")
    o.say_table(list(shown.columns), shown.itertuples(index=False))
    say_findings(table)
    o.say(f"MCS {table['mcs'].iloc[-1]} after the last of {len(table):,} SRS; median {table['mcs'].median():g}")
    o.say("A capture has no ACKs, so data is taken to arrive with the power of the SRS, at an ideal decoder")
    for output in outputs:
        o.say(f"Wrote {output}")
