from pathlib import Path
from typing import Annotated

from typer import Option

from fastchan.cli import options as o


def run(
    output: Annotated[Path, Option("--output", "-o", help="The HDF5 file to write.")],
    seed: Annotated[int, Option(help="The same seed gives the same data.")] = 0,
    types: o.Types = None,
    snr: o.Snrs = "0:30",
    slots: Annotated[int, Option(help="Slots for each type and SNR.")] = 500,
    split: Annotated[str, Option(help="Sets with different names, such as train and test, share nothing.")] = "train",
    impaired: o.Impaired = None,
    continuous: Annotated[bool, Option("--continuous", help="One trajectory for each type and SNR.")] = False,
    jumps: o.Jumps = False,
    num_rb: o.NumRb = None,
    comb: o.Comb = None,
    num_symbols: o.NumSymbols = None,
    num_rx: Annotated[int, Option(help="Receive antennas.")] = 2,
    spacing_khz: o.SpacingKhz = None,
    settings: o.SrsSettings = None,
    device: o.Device = "cpu",
    scheduler: o.Scheduler = None,
) -> None:
    """Write a labelled data set of descrambled SRS to HDF5."""
    from fastchan import phy

    o.check_output(output, (".h5", ".hdf5"))
    srs = phy.SRS(**o.srs_options(settings, spacing_khz, num_rb=num_rb, comb=comb, num_symbols=num_symbols))
    if jumps and impaired is False:
        raise ValueError("an ideal receiver has no jumps: leave out --ideal or --jumps")
    impairments = phy.Impairments(per_occasion=jumps) if impaired or jumps else None
    dataset = phy.Dataset(
        o.type_names(types, num_rx),
        srs,
        slots,
        o.numbers("--snr", snr),
        num_rx,
        impairments,
        continuous,
        split,
        seed=seed,
    )
    if scheduler is None:
        dataset.save(output, device)
    else:
        from fastchan import distributed

        with distributed.connect(scheduler) as client:
            dataset.save(output, batches=distributed.batches(client, dataset, device))
    o.say(f"Wrote {output}: y {list(dataset.shape)} of {', '.join(dataset.names)}; seed {seed}, split {split}")
