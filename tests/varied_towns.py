"""Made-up towns whose antennas and propagation differ from town to town, and from what locating assumes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import ndimage

from made_up_towns import PIXEL_M, Town


@dataclass
class VariedTown(Town):
    """Each has its own exponent, power, shadowing and beams. Antennas are tilted, and sectors are unevenly spaced."""

    is_sectored: bool = True

    def __post_init__(self):
        rng = np.random.default_rng([self.seed, 2])
        self.shadowing_db, self.spacing_m = rng.uniform(4, 9), rng.uniform(550, 1000)
        super().__post_init__()
        self.exponent, self.power_db = rng.uniform(2.6, 4.2), rng.uniform(-80, -60)
        self.beamwidth_deg, self.back_lobe_db = rng.uniform(55, 95), rng.uniform(14, 28)
        heights, self.own_db = {mast: rng.uniform(15, 45) for mast in self.shadows}, {}
        for name, site in list(self.sites.items()):
            azimuth = (site.azimuth_deg + rng.uniform(-20, 20)) % 360 if self.is_sectored else None
            self.sites[name] = site._replace(
                height_m=heights[site.mast], azimuth_deg=azimuth, tilt_deg=rng.uniform(3, 9)
            )
            smooth = ndimage.gaussian_filter(rng.normal(size=self.shadows[site.mast].shape), 3)
            self.own_db[name] = rng.normal(0, 2) + 2.5 * smooth / smooth.std()
            if not self.is_sectored and not name.endswith("-1"):
                del self.sites[name]

    def levels(self, xy):
        out = np.empty((len(self.sites), len(xy)))
        for own, (name, site) in zip(out, self.sites.items(), strict=True):
            east, north = (xy - site[:2]).T
            ground = np.hypot(east, north)
            loss = 12 * ((np.degrees(np.arctan2(site.height_m, ground)) - site.tilt_deg) / 14) ** 2
            loss = loss.clip(max=14)
            if self.is_sectored:
                off_axis = (np.degrees(np.arctan2(east, north)) - site.azimuth_deg + 180) % 360 - 180
                loss = np.minimum(loss + 12 * (off_axis / self.beamwidth_deg) ** 2, self.back_lobe_db)
            shadows = self.shadows[site.mast] + self.own_db[name]
            own[:] = ndimage.map_coordinates(shadows, xy.T / PIXEL_M + 10, order=1, mode="nearest")
            own += self.power_db - 10 * self.exponent * np.log10(np.hypot(ground, site.height_m) / 100) - loss
        return out

    def scan(self, number, strongest=6, **options):
        """A drive by a scanner, which logs the `strongest` cells at each fix."""
        drive, rng = self.drive(number, **options), np.random.default_rng([self.seed, 3, number])
        levels = self.levels(drive[["x_m", "y_m"]].to_numpy())
        levels += rng.normal(0, 2, levels.shape)
        cells, rows = np.nonzero((levels >= np.sort(levels, axis=0)[-strongest:][0]) & (levels > -125))
        table = drive.loc[rows, ["x_m", "y_m", "time"]].reset_index(drop=True)
        return table.assign(cell_id=np.array(list(self.sites))[cells], rsrp=levels[cells, rows].round().clip(max=-45))

    def two_bands(self, count):
        """Drives that change band every few minutes. The second band is weaker, and its sectors are 4 to 6."""
        table = self.drives(count)
        is_high = np.random.default_rng([self.seed, 5]).random(len(table) // 200 + 1).repeat(200)[: len(table)] < 0.4
        is_high &= table["rsrp"].notna()
        table.loc[is_high, "cell_id"] = [f"{own[:-1]}{int(own[-1]) + 3}" for own in table.loc[is_high, "cell_id"]]
        return table.assign(rsrp=table["rsrp"] - 8 * is_high)

    def road(self, number):
        """Positions along one straight street, from end to end."""
        x = np.arange(0, self.size_m[0], 12.0)
        return np.column_stack([x, 0 * x + np.random.default_rng([self.seed, 4, number]).uniform(0, self.size_m[1])])


def listing_of(town):
    rows = [(name, site.x, site.y, site.mast, site.azimuth_deg) for name, site in town.sites.items()]
    return pd.DataFrame(rows, columns=["cell_id", "x", "y", "mast", "azimuth"])
