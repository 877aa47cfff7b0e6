"""Bullington's loss beside the values in the validation set of ITU-R P.1812.

python bench/maps/p1812.py --data FOLDER

FOLDER holds p1812/ with validation_profiles/ and validation_results/, from github.com/eeveetza/Py1812. Each profile is
laid along a raster, in each of the four directions, with the ground's cover on it. The results give the loss Lbulla for
an Earth of three times its radius, the one that the recommendation takes for the share beta0 of the time.
"""

import argparse
import csv
from pathlib import Path

import numpy as np

from fastchan.maps import Grid
from fastchan.maps.spatial.surface import Raster, Surface

TOLERANCE_DB = 0.01
BETA_RADIUS_M = 3 * 6371e3
NO_POINT_M = -1e4  # between the points of a profile with uneven steps, so that only those are obstacles


def read_profile(path: Path) -> np.ndarray:
    """Rows of the distance in metres, the ground's height and the cover's."""
    lines = path.read_text("latin-1").split("{Begin of Profile}")[1].split("{End of Profile}")[0].splitlines()[2:]
    return np.loadtxt(lines, delimiter=",", usecols=(0, 1, 3)) * [1e3, 1, 1]


def read_results(path: Path) -> dict[str, float]:
    rows = csv.reader(path.read_text("latin-1").splitlines()[1:])
    return {row[0].strip(): float(row[3]) for row in rows if len(row) == 5 and row[3]}


def losses_db(profile: np.ndarray, results: dict[str, float]) -> list[float]:
    distances, ground, cover = profile.T
    steps = np.diff(distances)
    is_even = np.ptp(steps) < 0.02 * steps.mean()
    step_m = steps.mean() if is_even else float(np.gcd.reduce(steps.round().astype(int)))
    cells = (distances / step_m).round().astype(int)
    heights = np.full(cells[-1] + 1, NO_POINT_M, np.float32)
    heights[cells] = ground + np.pad(cover[1:-1], 1)
    found = []
    for quarter, axis in enumerate([(1, 0), (0, -1), (-1, 0), (0, 1)]):
        turned, end = np.rot90(np.tile(heights, (3, 1)), quarter), np.multiply(axis, distances[-1])
        corner = np.where(axis, np.minimum(end, 0), -step_m)
        surface = Surface(Raster(turned, Grid(*corner, step_m, turned.shape)), earth_radius_m=BETA_RADIUS_M)
        antenna, frequency_mhz = (0, 0, results["htg (m)"]), 1e3 * results["f (GHz)"]
        found.append(surface.diffraction_db(antenna, [end], frequency_mhz, results["hrg (m)"])[0])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="data")
    if not (folder := parser.parse_args().data / "p1812").exists():
        print(f"Skipped: {folder} is missing")
        return
    errors = []
    for path in sorted(folder.glob("validation_results/*_log.csv")):
        results = read_results(path)
        profile = read_profile(folder / "validation_profiles" / f"{path.name.rsplit('_', 2)[0]}.csv")
        errors.append(np.abs(np.subtract(losses_db(profile, results), expected := results["Lbulla (dB)"])).max())
        case = f"{results['d (km)']:6.1f} km {results['f (GHz)']:7.4f} GHz"
        print(f"{path.stem:55} {case} {expected:7.3f} dB, off by {errors[-1]:.5f}")
    print(f"{len(errors)} cases, off by at most {max(errors):.5f} dB")
    if not np.max(errors) <= TOLERANCE_DB:
        raise SystemExit(f"that is more than {TOLERANCE_DB} dB")


if __name__ == "__main__":
    main()
