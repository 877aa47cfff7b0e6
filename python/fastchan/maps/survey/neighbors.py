"""Naming the cells that a phone logs by carrier and PCI alone, as it does its neighbours."""

from __future__ import annotations

import numpy as np
import pandas as pd

from fastchan.maps.logs.groups import group_numbers
from fastchan.maps.logs.transmitters import prefix, qualify
from fastchan.maps.spatial.nearest import NearestSampleDistance

_REUSE_M = 5_000.0  # a cell with the same PCI that served only further away than this may be another


def name_by_pci(table: pd.DataFrame) -> pd.Series:
    """`cell_id`, where it is blank, from the nearest row with the same network, carrier and PCI.

    A neighbour that is never seen in full is named by its carrier and PCI.
    """
    ids = table["cell_id"].copy()
    has_pci, blank = (table["pci"].fillna("") != "").to_numpy(bool), (ids.fillna("") == "").to_numpy(bool)
    if not (has_pci & blank).any():
        return ids
    xy, names, donors = table[["x", "y"]].to_numpy(), ids.to_numpy(object), np.full(len(table), -1)
    rows = np.flatnonzero(has_pci)
    keys = pd.Series(group_numbers(table, ["technology", "operator", "carrier", "pci"])[rows])
    for own in (rows[part] for part in keys.groupby(keys).indices.values()):
        wanted, known = own[blank[own]], own[~blank[own]]
        if len(wanted) and len(known):
            gaps = NearestSampleDistance(xy[known])
            donors[wanted] = np.where(gaps(xy[wanted]) <= _REUSE_M, known[gaps.nearest(xy[wanted])], -1)
    ids[donors >= 0] = names[donors[donors >= 0]]
    # A server without its id keeps none, unless its technology has only PCIs, as NR beside LTE often has.
    is_own = ~table["technology"].isin(table.loc[~blank, "technology"].unique()).to_numpy(bool)
    is_own |= ~table["serving"].fillna(True).to_numpy(bool) if "serving" in table else False
    unmatched = table[has_pci & blank & (donors < 0) & is_own]
    ids[unmatched.index] = qualify(prefix(unmatched["carrier"], unmatched["pci"], "-"), unmatched)
    return ids
