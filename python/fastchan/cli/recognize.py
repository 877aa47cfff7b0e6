import json
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fastchan.cli import options as o
from fastchan.cli.findings import antenna_names, flag_names, say_findings

_ROWS_SHOWN = 12


def run(
    file: Annotated[Path, Argument(help="A file from `fastchan synth`, or your own .npy or .mat array.")],
    outputs: Annotated[list[Path] | None, Option("--output", "-o", help="A .csv of all slots, or a .png.")] = None,
    model: Annotated[Path | None, Option(help="A network from `fastchan train`; by default, the likelihood.")] = None,
    types: o.Types = None,
    impaired: o.Impaired = None,
    continuous: Annotated[bool, Option("--continuous", help="The slots follow one another on one link.")] = False,
    grid: Annotated[bool, Option("--grid", help="The array holds resource grids, to be descrambled.")] = False,
    axes: o.Axes = None,
    variable: o.Variable = None,
    tones: o.Tones = None,
    period_ms: o.PeriodMs = None,
    period_slots: Annotated[int | None, Option(help="Slots from one SRS to the next; 1 if not given.")] = None,
    first_slot: Annotated[int, Option(help="The first grid's SRS number, for hopping.")] = 0,
    num_rb: o.NumRb = None,
    comb: o.Comb = None,
    num_symbols: o.NumSymbols = None,
    num_rx: o.NumRx = None,
    spacing_khz: o.SpacingKhz = None,
    settings: o.SrsSettings = None,
    as_json: o.Json = False,
) -> None:
    """Name the channel type of each slot, with its probability and estimates."""
    for output in outputs or []:
        o.check_output(output, (".csv", ".png"))
    o.check_distinct(outputs or [], [file, model])
    from fastchan import phy, wct
    from fastchan.wct.captures import in_standard_order, read_array, read_batches

    if model and types:
        raise ValueError("a model has its own types: leave --types out")
    network = wct.load(model) if model else None
    sizes = {"num_rb": num_rb, "comb": comb, "num_symbols": num_symbols}
    layout = o.srs_options(settings, spacing_khz, period_slots=period_slots, **sizes)
    with ExitStack() as stack:
        dataset: Any = None
        channels: Any
        sounding: Any
        impairments: phy.Impairments | None
        if file.suffix.lower() in (".npy", ".mat"):
            if network and tones:
                raise ValueError("--tones takes no --model: a network is for SRS")
            sounding = o.tones_of(tones, period_ms, layout, continuous)
            sounding = sounding or (replace(network.srs, **layout) if network else phy.SRS(**layout))
            array = read_array(file, variable)
            y = in_standard_order(array, sounding, network.num_rx if network else num_rx, o.names(axes or ""), grid)
            batches = read_batches(y, sounding, grid, first_slot)
            channels, impairments = o.type_names(types, y.shape[1]), phy.Impairments()
        else:
            dataset, stored = stack.enter_context(phy.open_dataset(file))
            if layout or num_rx or grid or axes or tones or period_ms:
                raise ValueError(f"{file} records its own layout: leave the layout options out")
            y, sounding, impairments = stored["y"], dataset.srs, dataset.impairments
            batches = read_batches(y, sounding)
            known = set(dataset.channels) <= set(wct.DEFAULT_TYPES) and dataset.num_rx > 1
            channels = o.names(types) if types else wct.DEFAULT_TYPES if known else dataset.channels
        if impaired is not None:
            impairments = (impairments or phy.Impairments()) if impaired else None
        if network and (dataset or impaired):
            network._check_receiver(impairments)
        if network and (network.srs.comb, network.srs.spacing_hz) != (sounding.comb, sounding.spacing_hz):
            raise ValueError(
                f"{model} is for comb {network.srs.comb} at {network.srs.spacing_hz / 1e3:g} kHz, unlike {file}"
            )
        if len(y) == 0 or (continuous and dataset and len(dataset) > dataset.num_slots):
            raise ValueError(
                f"{file} holds {'several links, so --continuous does not apply' if len(y) else 'no slots'}"
            )
        likelihood = wct.Likelihood(network.types if network else channels, sounding, y.shape[1], impairments)
        table, whole = _recognize(batches, len(y), likelihood, network, continuous)
    if dataset is not None:
        labels, snr_db = dataset.labels()
        table = table.assign(true_type=[dataset.names[label] for label in labels], true_snr_db=snr_db)
    _write(table, outputs or [], likelihood.names)
    if not as_json:
        period = f", with a slot every {1e3 * sounding.period_s:g} ms" * continuous
        o.say(f"Choosing among {', '.join(likelihood.names)}{period}")
    _report(table, whole, continuous, as_json, outputs or [])


def _recognize(batches: Any, count: int, likelihood: Any, network: Any, continuous: bool) -> tuple[Any, str]:
    """A row for each slot, and the verdict on them all."""
    import numpy as np
    import pandas as pd

    from fastchan._progress import Bar
    from fastchan.wct.pipeline import recognize

    parts, done = [], 0
    with Bar("Recognising") as bar:
        for (names, probabilities), found, so_far in recognize(batches, likelihood, network, continuous):
            probability, whole = np.where(names == "unknown", np.nan, probabilities.max(axis=1)), so_far
            values = found._asdict() | {"flags": flag_names(found.flags), "left_out": antenna_names(found.left_out)}
            values["rb_sinr_db"] = np.fmin.reduce(found.rb_sinr_db, axis=1).astype(float)
            parts.append(pd.DataFrame({"type": names, "probability": probability} | values))
            bar((done := done + len(names)) / count)
    table = pd.concat(parts, ignore_index=True).rename(columns={"rb_sinr_db": "worst_rb_sinr_db"})
    return table.rename_axis("slot").round(3).dropna(axis=1, how="all"), whole


def _write(table: Any, outputs: list[Path], names: list[str]) -> None:
    from fastchan import wct
    from fastchan._files import replacing

    for output in outputs:
        if output.suffix.lower() == ".csv":
            with replacing(output) as temporary:
                table.to_csv(temporary)
        elif "true_type" in table:
            wct.plot_accuracy(output, names, table["true_type"], table["type"], table["true_snr_db"])
        else:
            raise ValueError(
                f"cannot draw {output}: accuracy needs the true types, which only `fastchan synth` files have"
            )


def _report(table: Any, whole: str, continuous: bool, as_json: bool, outputs: list[Path]) -> None:
    accuracy = float((table["type"] == table["true_type"]).mean()) if "true_type" in table else None
    counts = table["type"].value_counts().to_dict()
    if as_json:
        slots = json.loads(table.reset_index().to_json(orient="records"))
        print(json.dumps({"counts": counts, "type": whole, "accuracy": accuracy, "slots": slots}, indent=2))
        return
    step = -(-len(table) // _ROWS_SHOWN)
    shown = (table.iloc[::-step].iloc[::-1] if continuous else table.iloc[::step]).reset_index()
    shown = shown.drop(columns=["worst_rb_sinr_db", "flags", "left_out"], errors="ignore")
    cells = [
        [("-" if v != v else f"{v:.4g}") if isinstance(v, float) else v for v in row]
        for row in shown.itertuples(index=False)
    ]
    o.say_table(list(shown.columns), cells)
    if step > 1:
        o.say(f"({len(shown)} of {len(table):,} slots; -o slots.csv writes them all)")
    say_findings(table)
    if continuous and "aliased" in table["flags"].iloc[-1]:
        o.say("The channel may fade faster than this period can show, so it has no Doppler")
    if not continuous:
        o.say(", ".join(f"{name} {count / len(table):.1%}" for name, count in counts.items()))
    if continuous or accuracy is None or table["true_type"].nunique() == 1:
        o.say(f"From all {len(table):,} slots{'' if continuous else ', if they are of one type'}: {whole}")
    if table["flags"].str.contains("missing").all():
        o.say("No slot holds a signal of our user: check the file, and the layout's cyclic shift and sequence")
    elif (whole == "unknown" and accuracy is None) or max(counts, key=counts.__getitem__) == "unknown":
        o.say("None of those types fits: give others with --types, and check the layout's options")
    if accuracy is not None:
        o.say(f"Accuracy: {accuracy:.2%}")
    for output in outputs:
        o.say(f"Wrote {output}")
