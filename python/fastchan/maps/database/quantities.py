"""Keeping each network's records to one quantity, and the records of any other that its rows measured."""

import numpy as np
import pandas as pd

from fastchan.maps.logs.groups import count_labels
from fastchan.maps.logs.quantities import quantity_called
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.survey.keys import Network
from fastchan.maps.survey.records import MEASURED
from fastchan.maps.survey.scans import Role
from fastchan.maps.survey.survey import Survey

_NEAR_M = 50.0
_LEAST_PAIRS = 10
_LEAST_RSSI_LEAD_DB = 10.0  # RSSI sums a band's subcarriers, so it is at least this far above RSRP
_SIGN_AGAINST_OTHER = {"RSSI": 1, "RSRP": -1}


def quantities_of(records: pd.DataFrame) -> dict[Network, str]:
    """What each network's records measure, where their logs said."""
    found: dict[Network, str] = {}
    for technology, operator, quantity in count_labels(records, ["technology", "operator", "quantity"]):
        if quantity and found.setdefault(network := Network(technology, operator), quantity) != quantity:
            raise ValueError(
                f"the network ({network}) is mapped in {found[network]}, and the log holds {quantity}: "
                "they cannot be mixed, so map it into a database of its own"
            )
    return found


def survey_of_quantity(survey: Survey, name: str) -> Survey:
    """The rows that measured it, with it for their value, and those without service.

    Only a level means anything for a cell that does not serve.
    """
    records = survey.records
    values = records.get(MEASURED + name, pd.Series(np.nan, records.index)).astype(float)
    values = values.mask((records["quantity"] == name) | (records["role"] == Role.NO_SERVICE), records["value_db"])
    kept = values.notna() & (~records["role"].isin([Role.NEIGHBOR, Role.WEAKER]) | quantity_called(name).level)
    columns = [column for column in records if not column.startswith(MEASURED)]
    parts = [records.loc[kept, columns].assign(value_db=values[kept], quantity=name)]
    # Where a phone fell back to 2G or 3G is a hole, though those rows lack the quantity.
    for key in survey.sizes:
        own = survey.records_of(key)
        outages = own.index[(own["role"] == Role.NO_SERVICE) & ~kept[own.index]]
        parts.append(
            records.loc[outages, columns].assign(value_db=-np.inf, technology=key.network.technology, cell_id="")
        )
    records = pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
    failed = records["value_db"] == -np.inf  # as a ping with no answer has
    records = records.assign(role=records["role"].mask(failed, Role.NO_SERVICE).astype(np.int8))
    return Survey(
        records.assign(quantity=records["quantity"].mask(records["role"] == Role.NO_SERVICE, "")), survey.decisions
    )


def check_against_unlabelled(old: pd.DataFrame, new: pd.DataFrame) -> None:
    """Where a database does not say what it holds, refuse levels as far from its own as RSSI is from RSRP."""
    if not new["quantity"].isin(list(_SIGN_AGAINST_OTHER)).any():
        return
    unlabelled = old[(old["quantity"] == "") & np.isfinite(old["value_db"])]
    rows = unlabelled.groupby("cell_id").indices
    for quantity, sign in _SIGN_AGAINST_OTHER.items():
        leads = [np.empty(0)]
        for name, own in new[(new["quantity"] == quantity) & np.isfinite(new["value_db"])].groupby("cell_id"):
            if name in rows:
                before, xy = unlabelled.iloc[rows[name]], own[["x", "y"]].to_numpy()
                gaps = NearestSampleDistance(before[["x", "y"]].to_numpy())
                change = own["value_db"].to_numpy() - before["value_db"].to_numpy()[gaps.nearest(xy)]
                leads.append(change[gaps(xy) <= _NEAR_M])
        if len(lead := np.concatenate(leads)) >= _LEAST_PAIRS and sign * np.median(lead) >= _LEAST_RSSI_LEAD_DB:
            raise ValueError(
                f"the log's {quantity} lies {np.median(lead):+.0f} dB from the database's levels at the same places, "
                "which do not say what they measure and look like another quantity: map the log into a database "
                "of its own, or name its column value_dbm if the two do compare"
            )
