import shutil
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option

from fastchan._files import replacing
from fastchan.cli import options as o
from fastchan.cli import outputs as out

SCENE = Path(__file__).with_name("munich.npz")
CREDIT = "Ray-traced Munich, © OpenStreetMap contributors (ODbL)"
CONTENTS = {
    ".png": "the map of Munich",
    ".html": "the report for a drive through a made-up town",
    ".csv": "the log of a drive through a made-up town",
}


def run(
    outputs: Annotated[
        list[Path] | None,
        Option("--output", "-o", help=".html, .png, or .csv for the town's log; the first two by default."),
    ] = None,
    device: o.Device = "cpu",
) -> None:
    """Write the report for a drive through a made-up town, and map a ray-traced scene from half of its cells."""
    outputs = outputs or [Path("fastchan-demo.png"), Path("fastchan-demo.html")]
    for output in outputs:
        o.check_output(output, tuple(CONTENTS))
    if pictures := [output for output in outputs if output.suffix.lower() == ".png"]:
        _munich(pictures, device)
    for output in outputs:
        if output not in pictures:
            _town(output, device)
    for output in outputs:
        o.say(f"Wrote {output}, {CONTENTS[output.suffix.lower()]}")
    o.say("For your own data: fastchan map LOG -o report.html")


def _town(output: Path, device: str) -> None:
    from fastchan import maps
    from fastchan.cli import demo_town

    with tempfile.TemporaryDirectory() as name:
        demo_town.write_town(folder := Path(name))
        if output.suffix.lower() == ".csv":
            with replacing(output) as temporary:
                shutil.copyfile(folder / "drive.csv", temporary)
            return
        log = maps.read_log(folder / "drive.csv")
        database = maps.ChannelDatabase.build(log, 10, device=device)
        plan = maps.Background(folder / "plan.png", demo_town.PLAN_M, demo_town.PLAN_ORIGIN)
        coverage = maps.Coverage.of(database, -105)
        maps.write_page(database, output, coverage, title="A drive through a made-up town", background=plan, log=log)


def _munich(pictures: list[Path], device: str) -> None:
    import numpy as np
    import pandas as pd

    from fastchan import maps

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
    for write in out.writers(maps.Coverage.of(database), pictures, CREDIT):
        write()
