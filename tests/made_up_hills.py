"""The hills of the example, and plans of them that several tests read."""

import runpy
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from fastchan import maps

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/hills.py"))
Hills, CRS, write_files = EXAMPLE["Hills"], EXAMPLE["CRS"], EXAMPLE["write_files"]
SETTINGS = {"radius_m": 15_000, "resolution": 200}
_FOLDER = TemporaryDirectory()


@cache
def surveyed():
    """Hills, their terrain's file, the database of a drive without a list of sites, and the plan from it."""
    hills, folder = Hills(1), Path(_FOLDER.name)
    hills.drive().to_csv(folder / "drive.csv", index=False)
    terrain = hills.write_terrain(folder / "hills.tif")
    database = maps.ChannelDatabase.build(maps.read_log(folder / "drive.csv", crs=CRS))
    places = hills.listing(hills.hilltops(3), ["<b>one</b>", "$two$", "=3"])
    return hills, terrain, database, maps.plan(hills.sites, terrain, database, candidates=places, **SETTINGS)
