"""Made-up towns whose truth is known, and drives through them."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import ndimage, signal

from fastchan.maps.spatial.sites import DISTANCE, HORIZONTAL, Site

STREET_M, STEP_M, PIXEL_M = 160.0, 12.0, 20.0


@dataclass
class Town:
    """Streets on a grid, under masts of three sectors. Edit `sites`, `gain_db` or `noise_dbm` to plant a fault."""

    seed: int
    blocks: tuple[int, int] = (14, 10)
    spacing_m: float = 750.0  # between masts
    shadowing_db: float = 6.0
    noise_dbm: object = -120.0  # a number, or a function of positions [n, 2]
    gain_db: dict = field(default_factory=dict)  # by cell, likewise

    def __post_init__(self):
        rng, self.size_m = np.random.default_rng([self.seed, 0]), np.array(self.blocks) * STREET_M
        counts = np.round(self.size_m / self.spacing_m).clip(1).astype(int)
        self.sites, self.shadows = {}, {}
        for number, place in enumerate(np.ndindex(*counts), 1):
            x, y = (np.add(place, 0.5) + rng.uniform(-0.2, 0.2, 2)) * self.size_m / counts
            first = rng.uniform(0, 120)
            self.sites |= {f"{number}-{i + 1}": Site(x, y, str(number), 25.0, first + 120 * i) for i in range(3)}
            white = rng.normal(size=(self.size_m / PIXEL_M + 20).astype(int))
            smooth = ndimage.gaussian_filter(white, 1) + 4 * ndimage.gaussian_filter(white[::-1], 4)
            self.shadows[str(number)] = self.shadowing_db * smooth / smooth.std()

    def levels(self, xy):
        """[cell, n]: the mean RSRP."""
        out = np.empty((len(self.sites), len(xy)))
        for own, (name, site) in zip(out, self.sites.items(), strict=True):
            features, gain_db = site.features(xy, None), self.gain_db.get(name, 0)
            shadow = ndimage.map_coordinates(self.shadows[site.mast], xy.T / PIXEL_M + 10, order=1, mode="nearest")
            own[:] = -72 + 3.6 * features[:, DISTANCE] + 0.8 * features[:, HORIZONTAL] + shadow
            own += gain_db(xy) if callable(gain_db) else gain_db
        return out

    def route(self, rng, turns):
        """A position each step, always on along the street that has been driven least."""
        corner, driven, places = tuple(rng.integers(np.add(self.blocks, 1)).tolist()), Counter(), []
        for _ in range(turns):
            ways = [(corner[0] + dx, corner[1] + dy) for dx, dy in ((1, 0), (-1, 0), (0, 1), (0, -1))]
            ways = [way for way in ways if 0 <= way[0] <= self.blocks[0] and 0 <= way[1] <= self.blocks[1]]
            way = min(ways, key=lambda own: driven[frozenset((corner, own))] + rng.random())
            driven[frozenset((corner, way))] += 1
            places.append(np.linspace(corner, way, round(STREET_M / STEP_M), endpoint=False) * STREET_M)
            corner = way
        return np.concatenate(places)

    def drive(self, number, turns=150, xy=None, hysteresis_db=3.0, wait_s=1, pass_db=2.0, sensitivity_dbm=-125.0):
        """A row a second, on day `number`. A cell takes over once it has led by `hysteresis_db` for `wait_s` rows."""
        rng = np.random.default_rng([self.seed, 1, number])
        xy = self.route(rng, turns) if xy is None else xy
        white = rng.normal(size=len(xy) + 300)
        drift = rng.normal() + signal.lfilter([0.2], [1, -0.98], white)[300:]
        levels = self.levels(xy) + pass_db * 0.5**0.5 * drift
        levels += signal.lfilter([1.3], [1, -0.5], rng.normal(size=levels.shape))
        server, led, servers = levels[:, 0].argmax(), 0, []
        for own in levels.T:
            led = led + 1 if own.max() > own[server] + hysteresis_db else 0
            if led >= wait_s or own[server] < sensitivity_dbm:
                server, led = own.argmax(), 0
            servers.append(server)
        rsrp, noise_dbm = levels[servers, np.arange(len(xy))], self.noise_dbm
        others = 0.3 * (np.sum(10 ** (levels / 10), axis=0) - 10 ** (rsrp / 10))
        sinr = rsrp - 10 * np.log10(others + 10 ** ((noise_dbm(xy) if callable(noise_dbm) else noise_dbm) / 10))
        table = pd.DataFrame(xy + rng.normal(0, 1.5, xy.shape), columns=["x_m", "y_m"])
        table["time"] = pd.Timestamp(2026, 5, 4, 9) + pd.to_timedelta(86400 * number + np.arange(len(xy)), "s")
        table["cell_id"] = np.where(rsrp < sensitivity_dbm, "no service", np.array(list(self.sites))[servers])
        table["rsrp"], table["sinr"] = rsrp.round().clip(max=-45), sinr.clip(-20, 30).round(1)
        rate = 12 * np.log2(1 + 10 ** (table["sinr"] / 10)) * rng.lognormal(0, 0.3, len(xy))
        table["dl_throughput_mbps"] = rate.round(2)
        table.loc[rsrp < sensitivity_dbm, ["rsrp", "sinr", "dl_throughput_mbps"]] = np.nan
        return table

    def drives(self, count, first=0, **options):
        return pd.concat([self.drive(first + number, **options) for number in range(count)], ignore_index=True)
