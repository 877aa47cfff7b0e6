"""Where each transmitter with a site was not heard, and what its level was then below."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.kriging.censoring import Misses
from fastchan.maps.kriging.joint_mmse import OwnGaps
from fastchan.maps.kriging.pass_mmse import PassSamples
from fastchan.maps.spatial.sites import Site
from fastchan.maps.spatial.squares import lottery, square_keys
from fastchan.maps.survey.misses import Links

SOFTNESS_DB = 3.0  # of a receiver's threshold, which moves with the interference
_HYSTERESIS_DB = 3.0  # by which a cell may lead without taking over
_ELSEWHERE = 0.2  # the chance that a phone passes over a stronger cell, as when it is steered to another band
_MOST_SPOTS = 300  # around a cell
_GAP_SHARES = 0.25, 0.5  # misses that are closer together than this share of their gap repeat each other


class Unheard(NamedTuple):
    xy: Vector
    cells: Rows
    misses: Misses


def _thinned(xy: Vector, cells: Rows, gaps: Vector, finest_m: float, share: float) -> Mask:
    """One in each square, whose side grows with the gap to the transmitter's samples."""
    octaves = np.floor(np.log2(np.maximum(share * gaps / finest_m, 1)))
    squares = square_keys(xy / 2 ** octaves[:, None], finest_m)
    draws = pd.Series(lottery(square_keys(xy, finest_m / 1024)))
    return (draws.groupby([cells, octaves, squares]).rank("first") == 1).to_numpy()


def missed_packets(
    links: Links, names: Sequence[str], sites: Sequence[Site | None], gaps_to: OwnGaps, side_m: float, scatter_db: float
) -> Unheard:
    """The packets that a gateway did not hear, in each square of `side_m`."""
    table = links.table[links.table["sent"] > links.table["heard"]]
    table = table.assign(cell=pd.Index(names).get_indexer(table["cell_id"]), count=table["sent"] - table["heard"])
    table = table[np.array([*map(bool, sites), False])[table["cell"]]]
    table = table.groupby(["cell", square_keys(table[["x", "y"]].to_numpy(), side_m)]).agg(
        {"x": "mean", "y": "mean", "count": "sum", "cell": "first"}
    )
    xy, cells = table[["x", "y"]].to_numpy(), table["cell"].to_numpy()
    kept = _thinned(xy, cells, gaps_to(xy, cells), side_m, _GAP_SHARES[0])
    xy, cells, counts = xy[kept], cells[kept], table["count"].to_numpy(float)[kept]
    ceilings = np.array([links.sensitivity_db.get(name, np.nan) for name in names])[cells]
    # A sample is the mean of its packets, about which they scatter.
    softness = np.sqrt(SOFTNESS_DB**2 + scatter_db**2 * (1 - 1 / counts))
    return Unheard(xy, cells, Misses(ceilings, softness, counts, np.full(len(xy), links.loss)))


def passed_over(
    samples: PassSamples, carriers: Rows, sites: Sequence[Site | None], gaps_to: OwnGaps, side_m: float, block_m: float
) -> Unheard:
    """The places where a phone logged other cells of a cell's carrier, and not that one. It was no stronger than they.

    `carriers` number each transmitter's.
    """
    table = pd.DataFrame({"level": samples.values, "carrier": carriers[samples.servers]})
    weakest = table.groupby(["carrier", square_keys(samples.xy, side_m)])["level"].idxmin().to_numpy()
    carrier = table["carrier"].to_numpy()[weakest]
    spread = _thinned(samples.xy[weakest], carrier, np.zeros(len(weakest)), block_m / 2, 0)
    spots, carrier, parts = weakest[spread], carrier[spread], [np.empty((2, 0), np.intp)]
    for cell, site in enumerate(sites):
        if site is not None:
            own = spots[carrier == carriers[cell]]
            own = own[np.argsort(np.hypot(*(samples.xy[own] - site[:2]).T), kind="stable")[:_MOST_SPOTS]]
            parts.append(np.array([own, np.full(len(own), cell)]))
    rows, cells = np.hstack(parts)
    gaps = gaps_to(xy := samples.xy[rows], cells)
    kept = gaps > 2 * side_m
    kept[kept] = _thinned(xy[kept], cells[kept], gaps[kept], block_m / 2, _GAP_SHARES[1])
    ones = np.ones(kept.sum())
    ceilings = samples.values[rows[kept]] + _HYSTERESIS_DB
    return Unheard(xy[kept], cells[kept], Misses(ceilings, SOFTNESS_DB * ones, ones, _ELSEWHERE * ones))
