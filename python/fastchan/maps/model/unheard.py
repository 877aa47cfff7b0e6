"""Where each transmitter with a site was not heard, and what its level was then below."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from fastchan._arrays import Mask, Rows, Vector, group_means
from fastchan.maps.kriging.censoring import Misses, mean_of_all
from fastchan.maps.kriging.evidence import Evidence
from fastchan.maps.kriging.joint_mmse import OwnGaps
from fastchan.maps.kriging.pass_mmse import PassSamples
from fastchan.maps.kriging.truncation import SOFTNESS_DB
from fastchan.maps.model.antennas import Antennas
from fastchan.maps.spatial.squares import lottery, square_keys
from fastchan.maps.survey.misses import Links

_HYSTERESIS_DB = 3.0  # by which a cell may lead without taking over
_ELSEWHERE = 0.1  # the usual chance that a phone passes over a stronger cell, as when it is steered to another band
_UNNOTICED_OUTAGE = 0.05  # the chance that a gateway was off at a place, where the log cannot show it
_MOST_SPOTS = 300  # around a cell
_GAP_SHARES = 0.25, 0.5  # misses that are closer together than this share of their gap repeat each other


class Unheard(NamedTuple):
    xy: Vector
    cells: Rows
    misses: Misses
    hits: Vector | None = None  # for each transmitter, the like places at which it was heard, if its losses are unknown


def _thinned(xy: Vector, cells: Rows, gaps: Vector, finest_m: float, share: float) -> Mask:
    """One in each square, whose side grows with the gap to the transmitter's samples."""
    octaves = np.floor(np.log2(np.maximum(share * gaps / finest_m, 1)))
    squares = square_keys(xy / 2 ** octaves[:, None], finest_m)
    draws = pd.Series(lottery(square_keys(xy, finest_m / 1024)))
    return (draws.groupby([cells, octaves, squares]).rank("first") == 1).to_numpy()


def missed_packets(
    links: Links, antennas: Antennas, heard: Evidence, counts: Vector, side_m: float, scatter_db: float
) -> tuple[Evidence, Unheard]:
    """The samples, of `counts` packets each, as means over the missed packets too; and the squares with only those."""
    samples, table = heard.samples, links.table[links.table["sent"] > links.table["heard"]]
    xy = table[["x", "y"]].to_numpy()
    cells, missed = antennas.numbers(xy, table["cell_id"]), (table["sent"] - table["heard"]).to_numpy(float)
    sensitivities = np.array([links.sensitivity_db.get(name, -np.inf) for name in antennas.names])
    fading_db = math.hypot(SOFTNESS_DB, scatter_db)

    def misses_of(cells: Rows, counts: Vector, softness_db: Any) -> Misses:
        ones = np.ones(len(cells))
        return Misses(sensitivities[cells], softness_db * ones, counts, links.loss * ones)

    # A miss goes with the sample that is in its square, and with each alike if several passes have one.
    keys = np.r_[samples.servers, cells], square_keys(np.vstack([samples.xy, xy]), side_m)
    own, square = np.split(pd.Series(keys[0]).groupby(list(keys)).ngroup().to_numpy(), [len(counts)])
    logged = np.bincount(own, counts, square.max(initial=0) + 1)
    beside = np.bincount(square, missed, len(logged))[own] * counts / logged[own]
    values = mean_of_all(misses_of(samples.servers, beside, fading_db), samples.values, scatter_db / np.sqrt(counts))
    # The more packets were sent, the lower the level at which the best of them is still heard.
    floors_db = sensitivities[samples.servers] - fading_db * scipy.special.ndtri(0.5 ** (1 / (counts + beside)))
    heard = heard._replace(samples=samples._replace(values=values), floors_db=floors_db)

    alone = (logged[square] == 0) & np.array([*map(bool, antennas.sites), False])[cells]
    means, missed = group_means(pd.factorize(square[alone])[0], [*xy[alone].T, cells[alone]], missed[alone])
    xy, cells = means[:, :2], means[:, 2].round().astype(np.intp)
    kept = _thinned(xy, cells, OwnGaps(samples, antennas.origins)(xy, cells), side_m, _GAP_SHARES[0])
    # A sample is the mean of its packets, about which they scatter.
    softness_db = np.sqrt(fading_db**2 - scatter_db**2 / missed[kept])
    misses = misses_of(cells[kept], missed[kept], softness_db)._replace(outage=_UNNOTICED_OUTAGE)
    return heard, Unheard(xy[kept], cells[kept], misses)


def passed_over(samples: PassSamples, antennas: Antennas, side_m: float, block_m: float) -> Unheard:
    """The places where a phone logged other cells of a cell's carrier, and not that one: it was no stronger by much."""
    carriers = antennas.carriers
    table = pd.DataFrame({"level": samples.values, "carrier": carriers[samples.servers]})
    weakest = table.groupby(["carrier", square_keys(samples.xy, side_m)])["level"].idxmin().to_numpy()
    carrier = table["carrier"].to_numpy()[weakest]
    spread = _thinned(samples.xy[weakest], carrier, np.zeros(len(weakest)), block_m / 2, 0)
    spots, carrier, parts = weakest[spread], carrier[spread], [np.empty((2, 0), np.intp)]
    for cell, site in enumerate(antennas.sites):
        if site is not None:
            own = spots[carrier == carriers[cell]]
            own = own[np.argsort(np.hypot(*(samples.xy[own] - site[:2]).T), kind="stable")[:_MOST_SPOTS]]
            parts.append(np.array([own, np.full(len(own), cell)]))
    rows, cells = np.hstack(parts)
    gaps = OwnGaps(samples, antennas.origins)(xy := samples.xy[rows], cells)
    kept = gaps > 2 * side_m
    kept[kept] = _thinned(xy[kept], cells[kept], gaps[kept], block_m / 2, _GAP_SHARES[1])
    ones = np.ones(kept.sum())
    ceilings = samples.values[rows[kept]] + _HYSTERESIS_DB
    hits = np.bincount(samples.servers[spots], minlength=len(carriers)).astype(float)
    return Unheard(xy[kept], cells[kept], Misses(ceilings, SOFTNESS_DB * ones, ones, _ELSEWHERE * ones), hits)
