from pathlib import Path
from typing import Annotated

from typer import Option

from fastchan.cli import options as o
from fastchan.cli.map import write_pictures

SCENE = Path(__file__).with_name("munich.npz")
CREDIT = "Ray-traced Munich, © OpenStreetMap contributors (ODbL)"


def run(
    output: Annotated[Path, Option("--output", "-o", help="The picture to write.")] = Path("fastchan-demo.png"),
    device: o.Device = "cpu",
) -> None:
    """Map a bundled ray-traced scene from half of its cells, and score the result on the rest."""
    import numpy as np
    import pandas as pd

    from fastchan import maps

    o.check_output(output, (".png",))
    with np.load(SCENE) as scene:
        truth, sampled = scene["gain_db"], scene["half"]
        grid = maps.Grid(float(scene["x"][0]), float(scene["y"][0]), 0.5, truth.shape)
    scored = np.isfinite(truth) & ~sampled
    xy, values, targets = grid.centers(sampled), truth[sampled], grid.centers(scored)
    o.say(f"{CREDIT}: {len(xy):,} samples, scored on {len(targets):,} other cells")

    table = pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "value_db": values})
    database = maps.ChannelDatabase.build(maps.Log(table), device=device)
    mmse = maps.MMSE(device=device).fit(xy, values).predict(targets)
    auto = database.query(targets).value_db
    estimates = {
        "KNN, k=3": maps.KNN(device=device).fit(xy, values).predict(targets),
        "MMSE": mmse,
        "Auto": np.where(np.isnan(auto), mmse, auto),
    }
    errors = {name: np.sqrt(np.mean((estimate - truth[scored]) ** 2)) for name, estimate in estimates.items()}
    o.say_table(["Model", "RMSE, dB"], [(name, f"{error:.2f}") for name, error in errors.items()])
    write_pictures(maps.Coverage.of(database), [output], CREDIT)
    o.say(f"Wrote {output}. For your own data: fastchan map LOG -o map.png")
