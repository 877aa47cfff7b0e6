"""Made-up towns that are clean by their truth, and faults to plant in them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from scipy import signal

from made_up_towns import STREET_M, Town

FAULTS = ("weak signal", "interference", "no dominant server", "overshoot", "ping-pong", "late handover")
LOAD, LEVEL_DBM, SINR_DB = 0.3, -110.0, 0.0


def sinr_of(levels, own, noise_dbm):
    return own - 10 * np.log10(LOAD * (np.sum(10 ** (levels / 10), axis=0) - 10 ** (own / 10)) + 10 ** (noise_dbm / 10))


class Planted(NamedTuple):
    center: np.ndarray
    radius_m: float
    cells: list[str]  # that a finding must name, where the fault has any


@dataclass
class FaultyTown(Town):
    margins_db: dict = field(default_factory=dict)  # by (from, to): the lead at which a cell takes over, if not 3 dB

    def noise_at(self, xy):
        return self.noise_dbm(xy) if callable(self.noise_dbm) else self.noise_dbm

    def truth(self, xy):
        """The best cell's mean level and SINR."""
        levels = self.levels(xy)
        return levels.max(axis=0), sinr_of(levels, levels.max(axis=0), self.noise_at(xy))

    def is_clean(self):
        """Whether the true level and SINR pass, on average, along every 100 m of every street."""
        for axis in 0, 1:
            along = np.arange(0, self.size_m[axis] + 1, 10.0)
            for across in np.arange(self.blocks[1 - axis] + 1) * STREET_M:
                xy = np.column_stack([along, 0 * along + across])[:, :: 1 - 2 * axis]
                level, sinr = (np.convolve(own, np.ones(10) / 10, "valid") for own in self.truth(xy))
                if level.min() <= LEVEL_DBM or sinr.min() <= SINR_DB:
                    return False
        return True

    def log(self, routes, first=0, neighbors=0):
        """As `drives`, with each pair's own margin, and with a row for each of the strongest `neighbors`."""
        names, tables = np.array(list(self.sites)), []
        margins = np.array([[self.margins_db.get((one, other), 3.0) for other in names] for one in names])
        for number, xy in enumerate(routes, first):
            rng, rows = np.random.default_rng([self.seed, 2, number]), np.arange(len(xy))
            drift = rng.normal() + signal.lfilter([0.2], [1, -0.98], rng.normal(size=len(xy) + 300))[300:]
            levels = self.levels(xy) + 2**0.5 * drift
            levels += signal.lfilter([1.3], [1, -0.5], rng.normal(size=levels.shape))
            servers = [levels[:, 0].argmax()]
            for own in levels.T[1:]:
                best, server = own.argmax(), servers[-1]
                servers.append(
                    best if own[best] > own[server] + margins[server, best] or own[server] < -125 else server
                )
            rsrp = levels[servers, rows]
            table = pd.DataFrame(xy + rng.normal(0, 1.5, xy.shape), columns=["x", "y"]).assign(
                time=pd.Timestamp(2026, 5, 4, 9) + pd.to_timedelta(86400 * number + rows, "s"),
                cell_id=np.where(rsrp < -125, "no service", names[servers]),
                rsrp=np.where(rsrp < -125, np.nan, rsrp.round().clip(max=-45)),
                sinr=np.where(rsrp < -125, np.nan, sinr_of(levels, rsrp, self.noise_at(xy)).clip(-20, 30).round(1)),
            )
            tables.append(table.assign(serving=1, earfcn=1300) if neighbors else table)
            levels[servers, rows] = -np.inf
            for other in np.argsort(-levels, axis=0)[:neighbors]:
                heard = levels[other, rows].round().clip(max=-45)
                own = table.assign(cell_id=names[other], rsrp=heard, sinr=np.nan, serving=0, earfcn=1300)
                tables.append(own[(heard >= -125) & (rsrp >= -125)])
        return pd.concat(tables, ignore_index=True)

    def plant(self, fault, rng, driven):
        """In a disc around one of the `driven` positions; None if the town has no room for it."""
        center, radius_m = driven[rng.integers(len(driven))], rng.uniform(150, 250)
        before, names = Town(self.seed, self.blocks, self.spacing_m, self.shadowing_db), list(self.sites)
        levels = before.levels(driven[np.hypot(*(driven - center).T) < radius_m])
        best, strongest = np.median(levels.max(axis=0)), np.argsort(-np.median(levels, axis=1))

        def disc(xy):
            """1 inside, and fading to 0 over 80 m."""
            return np.clip((radius_m + 80 - np.hypot(*(xy - center).T)) / 80, 0, 1)

        def equalize(cells):
            """Within 1 dB of the level that the best cell had."""
            for cell, less_db in zip(cells, rng.uniform(0, 1, len(cells)), strict=True):
                self.gain_db[names[cell]] = lambda xy, cell=cell, less_db=less_db: (
                    disc(xy) * ((own := before.levels(xy)).max(axis=0) - less_db - own[cell])
                )
            return Planted(center, radius_m, [names[cell] for cell in cells])

        if fault == "weak signal":
            loss_db = best - LEVEL_DBM + rng.uniform(4, 20)
            self.gain_db = dict.fromkeys(names, lambda xy: -loss_db * disc(xy))
        elif fault == "interference":
            rise_db = best + 120 + rng.uniform(3, 10)
            self.noise_dbm = lambda xy: -120 + rise_db * disc(xy)
        elif fault == "no dominant server":
            return equalize(strongest[: rng.integers(4, 7)])
        elif fault == "ping-pong":
            one, other = (planted := equalize(strongest[:2])).cells
            self.margins_db = dict.fromkeys([(one, other), (other, one)], rng.uniform(0, 1))
            return planted
        elif fault == "overshoot":  # past the first ring of masts, within its beam
            away = center - np.array([site[:2] for site in self.sites.values()])
            off_axis = (np.degrees(np.arctan2(*away.T)) - [own.azimuth_deg for own in self.sites.values()] + 180) % 360
            spacings = np.hypot(*away.T) / self.spacing_m
            if not len(far := np.flatnonzero((spacings > 1.75) & (spacings < 3) & (abs(off_axis - 180) < 45))):
                return None
            cell = rng.choice(far)
            gain_db = np.median(levels.max(axis=0) - levels[cell]) + rng.uniform(4, 8)
            self.gain_db[names[cell]] = lambda xy: gain_db * disc(xy)
            return Planted(center, radius_m, [names[cell]])
        else:  # wherever the two meet: a pair that the drives go between, and stay with for 100 m on each side
            servers = np.lib.stride_tricks.sliding_window_view(before.levels(driven).argmax(axis=0), 16)
            steady = (np.ptp(servers[:, :8], axis=1) == 0) & (np.ptp(servers[:, 8:], axis=1) == 0)
            if not len(crossings := servers[steady & (servers[:, 7] != servers[:, 8]), 7:9]):
                return None
            pair = tuple(names[cell] for cell in rng.choice(crossings))
            self.margins_db = {pair: rng.uniform(10, 15)}
            return Planted(center, np.inf, list(pair))
        return Planted(center, radius_m, [])


def drawn_town(seed):
    """A town of any size, spacing and shadowing, and the routes of one to eight drives."""
    rng = np.random.default_rng([seed, 3])
    blocks = int(rng.integers(10, 21)), int(rng.integers(8, 15))
    town = FaultyTown(seed, blocks, rng.uniform(500, 1000), rng.uniform(4, 8))
    return town, [town.route(rng, blocks[0] * blocks[1]) for _ in range(rng.choice([1, 2, 3, 5, 8]))]


def findings_of(diagnosis):
    """Areas and handovers alike, with `cause`, `cell_ids` and `shape`."""
    found = diagnosis.handovers[diagnosis.handovers["cause"] != ""]
    pairs = found[["from_cell_id", "to_cell_id"]].to_numpy().tolist()
    found = found.assign(cell_ids=pairs, geometry=shapely.points(found[["x", "y"]].to_numpy(float)))
    return pd.concat([own[["cause", "cell_ids", "geometry", "evidence"]] for own in (diagnosis.areas, found)])


def is_named(fault, planted, findings):
    """Whether a finding lies in the disc, with the right cause and cells. Of equal cells, three are enough."""
    near = findings[shapely.distance(findings["geometry"], shapely.Point(planted.center)) <= planted.radius_m]
    named = near.loc[near["cause"] == fault, "cell_ids"]
    return any(len(set(planted.cells) & set(own)) >= min(3, len(planted.cells)) for own in named)
