"""`fastchan map --terrain`."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio

from fastchan import maps
from made_up_logs import two_sites


def test_terrain_is_added_to_a_database_and_no_tile_is_overwritten(command):
    two_sites(12).table.to_csv("log.csv", index=False)
    Path("sites.csv").write_text("id,x,y\neast,600,150\n")
    Path("tiles").mkdir()
    place = rasterio.Affine(100, 0, -500, 0, -100, 1000)
    with rasterio.open("tiles/a.tif", "w", "GTiff", 20, 20, 1, dtype="int16", transform=place) as raster:
        raster.write(np.full((20, 20), 250, np.int16), 1)
    command("map", "log.csv", "--sites", "sites.csv", "-o", "db.nc", "--no-validate")
    report = json.loads(command("map", "db.nc", "--terrain", "tiles", "-o", "db.nc", "--no-validate", "--json"))
    assert (report["sites"]["terrain"], report["sites"]["buildings"]) == (True, False)
    assert maps.ChannelDatabase.load("db.nc").recipe.surface.ground_m([300, 100]) == pytest.approx([250])
    with pytest.raises(ValueError, match="is an input"):
        command("map", "db.nc", "--terrain", "tiles", "-o", "tiles/a.tif")
