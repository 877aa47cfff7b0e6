from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fastchan.cli import options as o

_MAX_ARRAY_BYTES = 2**33


def run(
    output: Annotated[Path, Option("--output", "-o", help="The .safetensors file to write.")],
    data: Annotated[
        Path | None, Argument(help="A file from `fastchan synth`; without one, fresh slots are made.")
    ] = None,
    network: Annotated[str, Option(help="single or multi (task).")] = "multi",
    compact: Annotated[bool, Option("--compact", help="The small network, which survives impairments.")] = False,
    epochs: Annotated[int, Option(help="The most passes over the slots.")] = 12,
    epoch_slots: Annotated[int | None, Option(help="Fresh slots in an epoch.")] = None,
    hidden: Annotated[str | None, Option(help="The layers' widths, such as 3500,2000,500.")] = None,
    checkpoint: Annotated[Path | None, Option(help="Saved after each epoch, and resumed if it exists.")] = None,
    seed: Annotated[int, Option(help="Of the weights and the fresh slots.")] = 0,
    types: o.Types = None,
    impaired: o.Impaired = None,
    num_rb: o.NumRb = None,
    comb: o.Comb = None,
    num_symbols: o.NumSymbols = None,
    num_rx: o.NumRx = None,
    spacing_khz: o.SpacingKhz = None,
    settings: o.SrsSettings = None,
    device: o.Device = "cpu",
) -> None:
    """Train a network that recognises channel types."""
    o.check_output(output, (".safetensors",))
    o.check_distinct([output, checkpoint], [data])
    from fastchan import phy, wct
    from fastchan._checks import one_of
    from fastchan.phy.synthesis.impairments import is_impaired

    kind = wct.MultiTask if one_of("--network", network, ("single", "multi")) == "multi" else wct.SingleTask
    layout = o.srs_options(settings, spacing_khz, num_rb=num_rb, comb=comb, num_symbols=num_symbols)
    source: tuple[Any, ...]
    if data is None:
        setup: tuple[Any, ...] = o.type_names(types, num_rx), phy.SRS(**layout), 2 if num_rx is None else num_rx
        impairments = phy.Impairments() if (compact if impaired is None else impaired) else None
        source = (wct.Stream(*setup[:2], num_rx=setup[2], impairments=impairments, seed=seed),)
    elif layout or any(option is not None for option in (types, impaired, num_rx, epoch_slots)):
        raise ValueError(f"{data} fixes the types, layout, impairments and epoch size: leave those options out")
    else:
        with phy.open_dataset(data) as (dataset, file):
            if file["y"].nbytes > _MAX_ARRAY_BYTES:
                raise ValueError(f"{data} is past the limit of 8 GiB for training from a file: train on fresh slots")
            if dataset.continuous:
                raise ValueError(
                    f"the slots of {data} share their fading, so validation would flatter: synthesise independent ones"
                )
            impairments = dataset.impairments
            setup, source = (dataset.channels, dataset.srs, dataset.num_rx), (file["y"][:], file["label"][:])
    widths = [int(width) for width in o.numbers("--hidden", hidden)] if hidden else None
    model = kind(*setup, compact=compact, hidden=widths, seed=seed, device=device)
    o.say(f"Training a {kind.__name__} of {model.num_parameters:,} parameters on {', '.join(model.names)}")
    model.fit(*source, epochs=epochs, epoch_slots=epoch_slots, checkpoint=checkpoint)
    model.impaired_ = is_impaired(impairments)
    model.save(output)
    best = min(model.history_, key=lambda scores: scores["loss"])
    o.say(f"Validation accuracy {best['accuracy']:.1%} after {len(model.history_)} epochs. Wrote {output}")
