from pathlib import Path
from typing import Annotated

from typer import Option

from fastchan.cli import options as o


def run(
    outputs: Annotated[list[Path] | None, Option("--output", "-o", help="A .png or .csv; repeatable.")] = None,
    types: o.Types = None,
    candidates: Annotated[str | None, Option(help="The types that policies may assume; by default --types.")] = None,
    snr: o.Snrs = "0:30:5",
    slots: Annotated[int, Option(help="Slots scored for each type and SNR.")] = 20_000,
    seed: int = 0,
    policies: Annotated[str, Option(help="Separated by commas.")] = "known,recognized,random,olla,predictive",
    report: Annotated[str, Option(help="long-term, wideband or per-subcarrier.")] = "long-term",
    model: Annotated[Path | None, Option(help="A network from `fastchan train`, to recognise with.")] = None,
    tables: Annotated[Path | None, Option(help="Write the MI-to-MCS tables to this .csv.")] = None,
    delay_ms: Annotated[float, Option(help="Of SRS reports and ACKs.")] = 4,
    bler_target: float = 0.1,
    mcs_table: Annotated[str, Option(help="qam64, qam256 or qam64_low_se.")] = "qam64",
    num_rb: o.NumRb = None,
    num_rx: Annotated[int, Option(help="Receive antennas.")] = 2,
    spacing_khz: o.SpacingKhz = None,
    period_slots: Annotated[int, Option(help="Slots from one SRS to the next.")] = 2,
    as_json: o.Json = False,
) -> None:
    """Compare ways of choosing the MCS: median MCS, BLER and throughput against SNR."""
    for output in outputs or []:
        o.check_output(output, (".png", ".csv"))
    if tables:
        o.check_output(tables, (".csv",))
    import pandas as pd

    from fastchan import link, phy, wct
    from fastchan._files import replacing
    from fastchan.link.plots import averaged

    srs = phy.SRS(**o.srs_options(None, spacing_khz, num_rb=num_rb, period_slots=period_slots))
    assumed = o.type_names(candidates or types, num_rx)
    table = link.compare(
        o.type_names(types, num_rx),
        o.numbers("--snr", snr),
        slots,
        seed=seed,
        candidates=assumed,
        srs=srs,
        delay_ms=delay_ms,
        report=report,
        num_rx=num_rx,
        mcs_table=mcs_table,
        bler_target=bler_target,
        policies=o.names(policies),
        recognizer=model and wct.load(model),
    )
    for output in outputs or []:
        if output.suffix.lower() == ".png":
            link.plot_comparison(table, output, bler_target)
        else:
            with replacing(output) as temporary:
                table.to_csv(temporary, index=False)
    if tables:
        setup = link.Link(srs, num_rx, delay_ms, mcs_table, bler_target)
        with replacing(tables) as temporary:
            pd.concat([link.calibrate(name, setup, report).to_frame() for name in assumed]).to_csv(
                temporary, index=False
            )
    if as_json:
        print(table.to_json(orient="records", indent=2))
        return
    o.say(f"Mean over {', '.join(table['channel'].unique())}, with 95% intervals; -o FILE.csv has each channel")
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
