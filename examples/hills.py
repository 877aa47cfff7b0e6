"""Made-up hills with a radio network whose true levels are known, for trying `fastchan plan`.

python examples/hills.py [FOLDER]

It writes hills.tif, sites.csv, drive.csv (a survey along the valleys), places.csv (hilltops), road.csv (a route) and
higher.csv (the sites with one mast raised).
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
from scipy import ndimage

from fastchan import maps
from fastchan.maps.spatial.projection import unproject
from fastchan.maps.spatial.surface import Raster, Surface

CRS, CORNER = "EPSG:32633", np.array([490_000.0, 5_290_000.0])
WAVES = 200  # of each random field


class Hills:
    """Each seed draws the ground, the sites, the shadowing, and the constants of its own law of propagation."""

    def __init__(self, seed, side_m=12_000.0, cell_m=80.0, masts=4, sectors=3):
        self.rng = rng = np.random.default_rng(seed)
        self.side_m, count = side_m, round(side_m / cell_m)
        white = rng.normal(size=(count, count))
        heights = sum(
            size_m**1.9 * ndimage.gaussian_filter(white, size_m / cell_m, mode="wrap") for size_m in (250, 900)
        )
        self.grid = maps.Grid(*CORNER + cell_m / 2, cell_m, (count, count))
        self.surface = Surface(Raster((500 + 60 * heights / heights.std()).astype(np.float32), self.grid))
        self.clutter_db, self.exponent, self.diffraction = rng.normal(8, 6), rng.normal(3, 0.3), rng.uniform(0.5, 0.9)
        self.height_gain, self.beam_deg, self.filled_db = rng.uniform(0, 2), rng.uniform(60, 80), rng.uniform(15, 25)
        # A path's shadowing depends on where both of its ends are, and a place's on the receiver alone.
        self._place = rng.normal(size=(2, WAVES)) / rng.choice([150, 600], WAVES)
        self._path = np.vstack([rng.normal(size=(2, WAVES)) / rng.choice([200, 2000], WAVES), self._mast_waves()])
        self._site, self._phases = self._mast_waves(), rng.uniform(0, 2 * np.pi, (3, WAVES))
        xy = self.hilltops(masts, 0.2).repeat(sectors, axis=0)
        names = [f"{'ABCDEFGH'[row // sectors]}{row % sectors + 1 if sectors > 1 else ''}" for row in range(len(xy))]
        turns = rng.uniform(0, 360, masts).repeat(sectors) + np.arange(len(xy)) * 360 / sectors
        aimed = {"azimuth": turns.round() % 360, "tilt": 4} if sectors > 1 else {}
        self.sites = self.listing(xy, names).assign(**aimed)

    def _mast_waves(self):
        """Their field's correlation falls off exponentially, over a length that is drawn too."""
        return self.rng.normal(size=(3, WAVES)) / abs(self.rng.normal(size=WAVES)) / self.rng.uniform(50, 200)

    def hilltops(self, count, margin=0.08):
        """[count, 2]: each the highest of a few random spots, and apart from the others."""
        found = np.full((1, 2), -1e9)
        for _ in range(count):
            spots = CORNER + self.side_m * self.rng.uniform(margin, 1 - margin, (20, 2))
            gaps = np.linalg.norm(spots[:, None] - found, axis=2).min(axis=1)
            spots = spots[gaps >= np.quantile(gaps, 0.7)]
            found = np.vstack([found, spots[self.surface.ground_m(spots).argmax()].round()])
        return found[1:]

    @staticmethod
    def listing(xy, names):
        return pd.DataFrame({"id": names, "x": xy[:, 0], "y": xy[:, 1], "height": 30.0, "freq": 1800, "eirp": 62.0})

    def levels(self, sites, xy):
        """[site, n]: the true RSRP of each row of a list."""
        found = []
        for site in sites.itertuples():
            (east, north), mast = (xy - [site.x, site.y]).T, np.array([site.x, site.y, site.height])
            ground_m = np.hypot(east, north)
            drop_m = self.surface.ground_m(mast[:2]) + site.height - self.surface.ground_m(xy) - 1.5
            loss = 20 * np.log10(site.freq) + 12.45 + 10 * self.exponent * np.log10(np.hypot(ground_m, drop_m) / 100)
            loss += self.clutter_db - 10 * self.height_gain * np.log10(site.height / 30)
            loss += self.diffraction * self.surface.diffraction_db(tuple(mast), xy, site.freq)
            if np.isfinite(getattr(site, "azimuth", np.nan)):
                aside = (np.degrees(np.arctan2(east, north)) - site.azimuth + 180) % 360 - 180
                under = np.degrees(np.arctan2(drop_m, ground_m)) - site.tilt
                pattern = 10 ** (-1.2 * ((aside / self.beam_deg) ** 2 + (under / 12) ** 2))
                loss -= 10 * np.log10(pattern + 10 ** (-self.filled_db / 10))  # scattering fills its nulls
            angles = xy @ self._place, xy @ self._path[:2] + mast @ self._path[2:], mast[None] @ self._site
            fields = (np.cos(own + phase).sum(axis=1) for own, phase in zip(angles, self._phases, strict=True))
            found.append(site.eirp - 31 - loss + np.sqrt(2 / WAVES) * sum(map(np.multiply, (5, 5, 3), fields)))
        return np.array(found)

    def road(self, step_m=60.0):
        """[n, 2]: from one side to the other, drawn towards low ground."""
        along = np.arange(0.04, 0.96, step_m / self.side_m)
        knots, axis = np.linspace(0.04, 0.96, 7), self.rng.integers(2)
        options = self.rng.uniform(0.2, 0.8) + self.rng.uniform(-0.12, 0.12, (7, 6))
        spots = np.roll(np.dstack(np.broadcast_arrays(knots[:, None], options)), axis, axis=2)
        lowest = self.surface.ground_m(CORNER + self.side_m * spots.reshape(-1, 2)).reshape(7, 6).argmin(axis=1)
        across = ndimage.gaussian_filter1d(np.interp(along, knots, options[range(7), lowest]), len(along) / 30)
        return CORNER + self.side_m * np.roll(np.column_stack([along, across]), axis, axis=1)

    def drive(self, roads=4, step_m=60.0):
        """A phone's log of its server, which has no service under -125 dBm."""
        parts = []
        for day in range(roads):
            levels = self.levels(self.sites, xy := self.road(step_m))
            rsrp = (levels.max(axis=0) + self.rng.normal(0, 2, len(xy))).round().clip(max=-44)
            times = pd.Timestamp(2026, 5, 1 + day, 9) + pd.to_timedelta(np.arange(len(xy)) * step_m / 15, "s")
            served = pd.DataFrame({"cell_id": self.sites["id"].to_numpy()[levels.argmax(axis=0)], "rsrp": rsrp})
            status = np.where(rsrp >= -125, "in service", "no service")
            rows = pd.DataFrame({"time": times, "x": xy[:, 0], "y": xy[:, 1], "technology": "LTE", "status": status})
            parts.append(rows.join(served[rsrp >= -125]))
        return pd.concat(parts, ignore_index=True)

    def write_terrain(self, path):
        (west, _, _, north), cell_m = self.grid.extent, self.grid.resolution
        place = {"crs": CRS, "transform": rasterio.Affine(cell_m, 0, west, 0, -cell_m, north)}
        with rasterio.open(path, "w", "GTiff", *self.grid.shape, 1, dtype="float32", **place) as raster:
            raster.write(self.surface.terrain.heights_m[::-1], 1)
        return path


def in_degrees(table):
    lat, lon = unproject(table[["x", "y"]].to_numpy(), CRS)
    return table.rename(columns={"x": "lat", "y": "lon"}).assign(lat=lat.round(7), lon=lon.round(7))


def write_files(folder, seed=1):
    hills = Hills(seed)
    hills.write_terrain(Path(folder, "hills.tif"))
    tables = {
        "sites": hills.sites,
        "higher": hills.sites.assign(height=np.where(hills.sites["id"].str.startswith("C"), 60, 30)),
        "drive": hills.drive(),
        "places": hills.listing(hills.hilltops(8), [f"Hill {number}" for number in range(1, 9)]),
        "road": pd.DataFrame(hills.road(400), columns=["x", "y"]),
    }
    for name, table in tables.items():
        in_degrees(table).to_csv(Path(folder, f"{name}.csv"), index=False)


if __name__ == "__main__":
    write_files(sys.argv[1] if len(sys.argv) > 1 else ".")
