"""A network's transmitters as the joint model numbers them, with their sites and masts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastchan._arrays import Rows, Vector
from fastchan.maps.kriging.pass_mmse import PassSamples
from fastchan.maps.kriging.wide_field import SiteTopology
from fastchan.maps.logs.technologies import SHORT_RANGE
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.model.samples import pass_samples, servers_of
from fastchan.maps.sites.reuse import transmitters_of, usual_antenna
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.spatial.sites import NUM_FEATURES, Site

_BEYOND_FREE_SPACE_DB = 6.0  # what a reflection can add


class Antennas:
    """Numbered as their ids sort. After them come the distant ones that reuse a listed id, which have no site."""

    def __init__(self, heard: pd.DataFrame, recipe: Recipe, sites: Mapping[str, Site], side_m: float) -> None:
        self._recipe, self._ids = recipe, pd.Index(servers_of(heard))
        self.names: list[str] = self._ids.tolist()
        self.sites = [sites.get(name) for name in self.names]
        self._reused: dict[int, tuple[NearestSampleDistance, Rows]] = {}
        samples, _ = pass_samples(heard, self._ids.get_indexer(heard["cell_id"]), recipe, side_m)
        if (technology := heard["technology"].iloc[0]) not in SHORT_RANGE:  # whose ids are unique
            self._find_reuse(samples, technology, heard["quantity"].iloc[0], side_m)
        numbers = self.numbers(samples.xy, self._ids[samples.servers])
        middles = pd.DataFrame(samples.xy).groupby(numbers).median().to_numpy()
        self.origins = np.array([site[:2] if site else own for site, own in zip(self.sites, middles, strict=True)])
        logged = heard.groupby("cell_id")["carrier"].max()
        carriers = [logged[name] or str(name in sites and sites[name].frequency_mhz) for name in self.names]
        self.carriers: Rows = pd.factorize(pd.Series(carriers))[0]

    def _find_reuse(self, samples: PassSamples, technology: str, quantity: str, side_m: float) -> None:
        table = np.column_stack([samples.xy, samples.values])
        antenna = usual_antenna(technology, quantity, self._recipe.unit, table, side_m)
        origins = np.array([site[:2] if site else (np.nan, np.nan) for site in self.sites])
        distances_m = np.hypot(*(samples.xy - origins[samples.servers]).T) + antenna.height_m
        # Across a valley a site is heard again, but never better than free space allows.
        radiated_db = pd.Series(samples.values + 20 * np.log10(distances_m))
        usual_db = radiated_db.groupby(samples.servers).quantile(0.9).median()
        for cell, rows in pd.Series(samples.servers).groupby(samples.servers).indices.items():
            if self.sites[cell] is None or not (found := transmitters_of(table[rows], antenna)).any():
                continue
            best_db = radiated_db.iloc[rows].groupby(found).quantile(0.9)
            most_db = max(best_db[found[distances_m[rows].argmin()]], usual_db) + _BEYOND_FREE_SPACE_DB
            others = best_db.index[best_db > most_db]
            if len(others):
                places = others.get_indexer(found)
                numbers = np.where(places < 0, cell, len(self.names) + places)
                self._reused[cell] = NearestSampleDistance(samples.xy[rows]), numbers
                self.names += [self.names[cell]] * len(others)
                self.sites += [None] * len(others)

    def numbers(self, xy: Vector, cell_ids: Any) -> Rows:
        """For one id, or one at each of `xy`; -1 for an unknown one. A reused id is that of its nearest sample."""
        numbers = np.broadcast_to(self._ids.get_indexer(np.ravel(cell_ids)), len(xy)).copy()
        for cell, (samples, own) in self._reused.items():
            if (rows := numbers == cell).any():
                numbers[rows] = own[samples.nearest(xy[rows])]
        return numbers

    def features(self, xy: Vector, cells: Rows) -> Vector:
        features = np.zeros((len(xy), NUM_FEATURES))
        for cell, rows in pd.Series(cells).groupby(cells).indices.items():
            if (site := self.sites[cell]) is not None:
                features[rows] = site.features(xy[rows], self._recipe.surface)
        return features

    def topology(self, by_mast: bool) -> SiteTopology:
        masts = sectors = np.arange(len(self.names))
        if by_mast:
            keys = [(site.mast, site.azimuth_deg) if site else (cell, None) for cell, site in enumerate(self.sites)]
            masts, sectors = (pd.factorize(pd.Series(own))[0] for own in ([key[0] for key in keys], keys))
        # A mast's antennas may be listed a few metres apart, but they share one plane.
        return SiteTopology(masts, sectors, pd.DataFrame(self.origins).groupby(masts).transform("mean").to_numpy())
