"""Where each cell belongs, and where it serves beyond other cells' own ground."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import spatial

from fastchan._arrays import Mask, Rows, Vector
from fastchan.maps.analysis.diagnosis.estimates import means_by
from fastchan.maps.analysis.diagnosis.ground import Ground
from fastchan.maps.logs.groups import rows_by_group

_BETWEEN = 0.9  # of the circle that has a cell's home and the place on opposite sides
_LEAST_BETWEEN = 2
_LEAST_RATIO = 2.5
_PATCH_SIDES = 5.0


class Homes(NamedTuple):
    xy: Vector  # [cell, 2]: its site, or else where it is strongest; NaN if it never served
    is_listed: Mask  # [cell]
    is_far: Mask  # [row]: whether its server has passed over other cells to get there


def find_homes(ground: Ground) -> Homes:
    rows, count = np.flatnonzero(ground.servers >= 0), len(ground.names)
    nodes, keys = pd.factorize(ground.servers[rows] * len(ground.centers) + ground.squares[rows])
    cells, squares = np.divmod(keys, len(ground.centers))
    power = 10 ** (means_by(nodes, ground.level[rows], ground.weights[rows], len(keys)) / 10)
    patches, xy = ground.patches(squares, cells, _PATCH_SIDES), ground.centers[squares]
    # A cell's own patch is the one that gets most of its power.
    totals = np.bincount(patches, power**0.5 * ground.lengths_m[squares])[patches]
    at_home = totals == pd.Series(totals).groupby(cells).transform("max").to_numpy()
    homes = np.column_stack([means_by(cells, axis, power * at_home, count) for axis in xy.T])
    is_listed = ground.names.isin(list(ground.coverage.sites))
    homes[is_listed] = np.reshape([ground.coverage.sites[name][:2] for name in ground.names[is_listed]], (-1, 2))

    is_far = np.zeros(len(keys), bool)
    away: Rows = np.flatnonzero((~at_home | is_listed[cells]) & ground.is_cellular)
    for own in (away[part] for part in rows_by_group(ground.carriers[cells[away]] + 1)):  # low bands rightly reach far
        others = homes[(ground.carriers == ground.carriers[cells[own[0]]]) & ~np.isnan(homes[:, 0])]
        tree, home = spatial.KDTree(others), homes[cells[own]]
        distance_m = np.hypot(*(xy[own] - home).T)
        between = tree.query_ball_point((xy[own] + home) / 2, _BETWEEN * distance_m / 2, return_length=True)
        is_far[own] = (between >= _LEAST_BETWEEN) & (distance_m > _LEAST_RATIO * tree.query(xy[own], [3])[0][:, 0])
    by_row = np.zeros(len(ground.servers), bool)
    by_row[rows] = is_far[nodes]
    return Homes(homes, is_listed, by_row)
