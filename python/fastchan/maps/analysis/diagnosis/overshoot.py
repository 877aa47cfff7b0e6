"""Where each cell belongs, and where it serves beyond other masts, at a level that its distance does not explain."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, spatial

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.analysis.diagnosis.estimates import means_by
from fastchan.maps.analysis.diagnosis.ground import Ground
from fastchan.maps.logs.groups import rows_by_group
from fastchan.maps.logs.transmitters import node_of

_WITH_NODES, _MOST_SECTORS = ("", "LTE", "NR"), 18  # more ids with one beginning share something else
_PATCH_SIDES = 5.0  # a cell's ground goes on over the next street
_BETWEEN = 0.9  # of the circle that has a cell's home and the place on opposite sides
_EXPONENT, _EXCESS_DB = 3.5, 18.0  # shadowing alone leaves islands that are far away, but weak


class Homes(NamedTuple):
    xy: Vector  # [cell, 2]: its site, or else the middle of its mast's main ground; NaN if it never served
    strongest: Vector  # [cell, 2]: the middle of the power that it served with
    is_far: Mask  # [row]: whether its server overshoots there


def _masts_of(ground: Ground) -> Rows:
    """[cell]: a number that the sectors of one mast share, as far as their ids tell."""
    nodes = pd.factorize(ground.names.map(lambda name: node_of(name) or name))[0]
    is_mast = (np.bincount(nodes)[nodes] <= _MOST_SECTORS) & (ground.coverage.key.network.technology in _WITH_NODES)
    return pd.factorize(np.where(is_mast, nodes, -1 - np.arange(len(nodes))))[0]


def find_homes(ground: Ground) -> Homes:
    rows, count = np.flatnonzero(ground.servers >= 0), len(ground.names)
    # A spot is a square and a cell that served in it.
    spots, keys = pd.factorize(ground.servers[rows] * len(ground.centers) + ground.squares[rows])
    cells, squares = np.divmod(keys, len(ground.centers))
    level_db, xy = means_by(spots, ground.level[rows], ground.weights[rows], len(keys)), ground.centers[squares]
    masts = _masts_of(ground)
    patches, power = ground.patches(squares, masts[cells], _PATCH_SIDES), 10 ** (level_db / 10)
    # A mast stands in the patch where most of its sectors serve, and of such patches in that with most power.
    sectors = pd.Series(cells).groupby(patches).transform("nunique").to_numpy()
    totals = np.bincount(patches, power * ground.lengths_m[squares])[patches]
    order, home_patches = np.lexsort((totals, sectors)), np.zeros(count, np.intp)
    home_patches[masts[cells[order]]] = patches[order]
    at_home = patches == home_patches[masts[cells]]
    homes = np.column_stack([means_by(masts[cells], axis, power * at_home, count)[masts] for axis in xy.T])
    is_listed = ground.names.isin(list(ground.coverage.sites))
    homes[is_listed] = np.reshape([ground.coverage.sites[name][:2] for name in ground.names[is_listed]], (-1, 2))

    distance_m = np.hypot(*(xy - homes[cells]).T)
    sent_db = level_db + 10 * _EXPONENT * np.log10(distance_m.clip(ground.side_m))
    is_far = (~at_home | is_listed[cells]) & ground.is_cellular
    for own in rows_by_group(ground.carriers[cells] + 1):  # a low band rightly reaches further
        others = spatial.KDTree(homes[np.unique(cells[own])])
        between = others.query_ball_point(
            (xy + homes[cells])[own] / 2, _BETWEEN * distance_m[own] / 2, return_length=True
        )
        is_far[own] &= (between > 0) & (sent_db[own] > np.median(sent_db[own]) + _EXCESS_DB)
    # Several far cells that take turns are another fault.
    if is_far.any():
        served = ground.near @ sparse.csr_array(
            (np.bincount(spots, ground.weights[rows]), (squares, cells)), ground.contenders.shape
        )
        is_far &= served[squares, cells] > served.sum(axis=1)[squares] / 2
    by_row = np.zeros(len(ground.servers), bool)
    by_row[rows] = is_far[spots]
    return Homes(homes, np.column_stack([means_by(cells, axis, power, count) for axis in xy.T]), by_row)
