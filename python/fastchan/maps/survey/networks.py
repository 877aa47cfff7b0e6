"""Which of an operator's records show that one of its technologies had no service."""

import numpy as np
import pandas as pd

from fastchan._arrays import Mask
from fastchan.maps.logs.technologies import SHORT_RANGE
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.survey.records import RETIRED
from fastchan.maps.survey.scans import Role

# LTE is no fallback from NR, which phones add to it only when traffic calls for it.
_OLDER, _NEWER = ["GSM", "UMTS", "CDMA"], ["LTE", "NR"]
_SERVED_NEARBY_M = 75.0


def outage_rows(records: pd.DataFrame, technology: str, served: Mask) -> Mask:
    """The records without service on `technology`, whose serving rows are `served`."""
    passes, serving = records["pass"].to_numpy(), (records["role"] == Role.SERVING).to_numpy()
    # A pass that only ever had other technologies may have been unable to use this one.
    could_use, had_service = np.isin(passes, passes[served]), np.isin(passes, passes[serving])
    if "could_use" in records:  # they are cut out of longer passes
        could_use, had_service = records["could_use"].to_numpy(), records["had_service"].to_numpy()
    general = (records["technology"] == "").to_numpy(bool) & (could_use | ~had_service)
    # Wi-Fi and the like share a log with a phone's cells, whose silence says nothing of them.
    general &= technology not in SHORT_RANGE or bool(records["technology"].isin(["", technology]).all())
    outage = (records["role"] == Role.NO_SERVICE).to_numpy() & (general | records["technology"].isin([technology]))
    older = records["technology"].isin(_OLDER).to_numpy() & serving & could_use & (passes >= 0)
    if technology in _NEWER and older.any():
        # Phones linger on an old technology and are steered to it, so any LTE or NR nearby outweighs a fallback.
        xy, weights = records[["x", "y"]].to_numpy(), records["weight"].to_numpy()
        newer = records["technology"].isin(_NEWER).to_numpy() & serving & (weights >= RETIRED * weights[older].max())
        if newer.any():
            older[older] = NearestSampleDistance(xy[newer])(xy[older]) > _SERVED_NEARBY_M
        outage |= older
    return np.asarray(outage)


def has_fallbacks(records: pd.DataFrame, technology: str) -> bool:
    """Whether some of a map's records without service are where the phone used 2G or 3G instead."""
    return bool(set(records["technology"][records["value_db"] == -np.inf].unique()) - {"", technology})
