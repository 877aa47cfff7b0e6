"""How much ground, or how much of a route, each of some new antennas should bring into coverage."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fastchan._arrays import Vector
from fastchan.maps.analysis.planning.levels import Level
from fastchan.maps.analysis.planning.propagation import Antenna, Places, Propagation
from fastchan.maps.kriging.shadowing import Z90

_NODES, _WEIGHTS = (own.astype(np.float32) for own in np.polynomial.hermite_e.hermegauss(7))
_COVERED = 3.5  # standard deviations above the threshold, where nothing is left to gain
COLUMNS = ("gain", "gain_low", "gain_high", "gain_measured", "gain_predicted")


def _passing(level: Level, threshold_db: float) -> Any:
    """[node, n]: the chance, given the common variable."""
    mean, common, own = (part.astype(np.float32) for part in level)
    return special.ndtr((mean - np.float32(threshold_db) + _NODES[:, None] * common) / own)


def gains(
    propagation: Propagation,
    antennas: Sequence[Antenna],
    candidates: Sequence[Antenna],
    batches: Iterable[tuple[Places, Vector]],
    threshold_db: float,
) -> pd.DataFrame:
    """The `COLUMNS`, in the unit of the places' sizes: the chance that the network fails and the candidate does not.

    The low and the high are for a candidate whose offset is at either end of its 90% interval.
    """
    totals, path_loss = np.zeros((len(candidates), len(COLUMNS))), propagation.path_loss
    # A quarter of the variance of a mast's own shadowing is taken not to average out over the ground that it gains.
    wide_db = np.sqrt(path_loss.site_std_db**2 + (path_loss.shadowing_std_db**2 - path_loss.shared_std_db**2) / 4)
    for places, sizes in batches:
        network, server = propagation.network(antennas, places)
        measured = propagation.is_measured(antennas, places, server)
        failing = (1 - _passing(network, threshold_db)) * (_WEIGHTS / _WEIGHTS.sum())[:, None]
        is_open = network.mean < threshold_db + _COVERED * network.std
        for total, candidate in zip(totals, candidates, strict=True):
            rows = places.near(candidate.site, propagation.radius_m)
            if not len(rows := rows[is_open[rows]]):
                continue
            level, lacking = propagation.level(candidate, places, rows), failing[:, rows] * sizes[rows]
            # The regression's error is the same everywhere too.
            fitted = level.common**2 - path_loss.shared_std_db**2
            shift, rest = Z90 * np.sqrt(wide_db**2 + fitted.clip(0)), np.sqrt(level.own**2 - wide_db**2)
            ends = (Level(level.mean + side * shift, 0 * shift + path_loss.shared_std_db, rest) for side in (-1, 1))
            gain, low, high = ((lacking * _passing(own, threshold_db)).sum(axis=0) for own in (level, *ends))
            total += [own.sum() for own in (gain, low, high, gain[measured[rows]], gain[~measured[rows]])]
    return pd.DataFrame(totals, columns=list(COLUMNS))
