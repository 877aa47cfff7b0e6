"""Running SPLAT! (Debian's `splat`) on a GeoTIFF of heights, for the benchmarks to compare with."""

import math
import shutil
import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import rasterio
from numpy.typing import ArrayLike, NDArray
from rasterio.warp import Resampling, reproject, transform_bounds
from scipy import ndimage, spatial

PER_DEGREE = 1200  # the 3" of SRTM, which is what `splat` reads
# Average ground, usual refraction, the frequency, a temperate continent, vertical polarisation, and the medians.
# Without a power after them, SPLAT! writes path loss.
_PARAMETERS = "15\n0.005\n301\n{frequency_mhz}\n5\n1\n0.5\n0.5\n"


def is_installed() -> bool:
    return all(map(shutil.which, ("splat", "srtm2sdf")))


def write_terrain(terrain_path: Path | str, scratch_dir: Path | str, margin_deg: float = 0.3) -> Path:
    """A folder of SPLAT!'s terrain files, made once. The edge's heights go on outwards, where it would see a sea."""
    if (folder := Path(scratch_dir).resolve() / f"{Path(terrain_path).stem}.sdf").exists():
        return folder
    (partial := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
    with rasterio.open(terrain_path) as source:
        bounds = np.add(transform_bounds(source.crs, 4326, *source.bounds), margin_deg * np.array([-1, -1, 1, 1]))
        west, south, east, north = (np.floor(bounds).astype(int) + np.array([0, 0, 1, 1])).tolist()
        heights = np.full(((north - south) * PER_DEGREE + 1, (east - west) * PER_DEGREE + 1), np.nan, np.float32)
        step = 1 / PER_DEGREE
        transform = rasterio.Affine(step, 0, west - step / 2, 0, -step, north + step / 2)
        target = {"dst_transform": transform, "dst_crs": "EPSG:4326", "dst_nodata": np.nan}
        reproject(rasterio.band(source, 1), heights, resampling=Resampling.bilinear, **target)
    heights = heights[tuple(ndimage.distance_transform_edt(np.isnan(heights), None, False, True))]
    for lat, lon in product(range(south, north), range(west, east)):
        row, column = (north - lat - 1) * PER_DEGREE, (lon - west) * PER_DEGREE
        tile = partial / f"{'NS'[lat < 0]}{abs(lat):02}{'EW'[lon < 0]}{abs(lon):03}.hgt"
        heights[row : row + PER_DEGREE + 1, column : column + PER_DEGREE + 1].round().astype(">i2").tofile(tile)
        subprocess.run(["srtm2sdf", "-d", "/dev/null", tile.name], cwd=partial, check=True, capture_output=True)
        tile.unlink()
    return partial.rename(folder)


def command(
    terrain: Path,
    site_lat: float,
    site_lon: float,
    height_m: float,
    frequency_mhz: float,
    radius_km: float,
    scratch_dir: Path | str,
    receiver_height_m: float = 1.5,
    itwom: bool = False,
) -> list[str]:
    """Write a site's files into `scratch_dir`, and give the command that maps its path loss when run there."""
    Path(scratch_dir, "site.qth").write_text(f"site\n{site_lat:.7f}\n{-site_lon % 360:.7f}\n{height_m:g} meters\n")
    Path(scratch_dir, "site.lrp").write_text(_PARAMETERS.format(frequency_mhz=frequency_mhz))
    given = f"-t site.qth -metric -L {receiver_height_m:g} -R {radius_km:g} -N -o site.ppm".split()
    return ["splat", *given, "-d", f"{terrain}/", *([] if itwom else ["-olditm"])]


def path_loss_db(
    terrain_path: Path | str,
    site_lat: float,
    site_lon: float,
    height_m: float,
    frequency_mhz: float,
    lats: ArrayLike,
    lons: ArrayLike,
    scratch_dir: Path | str,
    *,
    receiver_height_m: float = 1.5,
    clutter_m: float = 0.0,
    itwom: bool = False,
) -> NDArray[np.float64]:
    """The median path loss to each receiver, from the nearest pixel of SPLAT!'s map.

    The model is Longley-Rice, or with `itwom` SPLAT!'s own default. Neither is always the better, with or without
    clutter, so a fair benchmark tries them and reports the best. Runs at once need their own `scratch_dir`.
    """
    plane = pyproj.Proj(proj="aeqd", lat_0=site_lat, lon_0=site_lon)
    receivers = np.column_stack(plane(np.asarray(lons, float), np.asarray(lats, float)))
    radius_km = math.ceil(np.hypot(*receivers.T).max() / 1000 + 0.5)
    terrain = write_terrain(terrain_path, scratch_dir)
    site = site_lat, site_lon, height_m, frequency_mhz
    run = command(terrain, *site, radius_km, scratch_dir, receiver_height_m, itwom)
    subprocess.run(
        [*run, "-gc", f"{clutter_m:g}", "-ano", "site.txt"], cwd=scratch_dir, check=True, capture_output=True
    )
    # Latitude, longitude westwards, azimuth, elevation and loss; a star marks an obstructed path.
    pixels = pd.read_csv(Path(scratch_dir, "site.txt"), skiprows=2, header=None, comment="*").to_numpy(float)
    return pixels[spatial.KDTree(np.column_stack(plane(-pixels[:, 1], pixels[:, 0]))).query(receivers)[1], 4]
