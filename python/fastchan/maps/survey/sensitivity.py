"""The level at which a gateway decodes half its packets, and the share that it loses at any level."""

from typing import Any

import numpy as np
import pandas as pd

from fastchan._arrays import Rows, Vector
from fastchan.maps.logs.technologies import defaults_of

FADING_DB = 6.0  # by which a packet's level differs from that of the one before
STRONG_DB = 2.5 * FADING_DB  # this far above the sensitivity, fading loses under one packet in a hundred
_EDGE_DB, _EDGE_SHARE = 15.0, 0.05  # decoding fades over some 3 dB, so this share of the weakest 15 dB lies below half
_PRIOR_PACKETS = 20
USUAL_LOSS = 0.03
_POOREST_SNR_DB = -7.5  # what spreading factor 7 needs: SX1276 data sheet, table 13
_POOREST_DBM = -110.0  # and that, under much noise


def loss_of(lost: Any, trials: Any, usual: float = USUAL_LOSS) -> Any:
    """The share of packets that are lost at any level, drawn towards the `usual` one."""
    return (lost + usual * _PRIOR_PACKETS) / (trials + _PRIOR_PACKETS)


def _drawn(rows: pd.DataFrame, groups: Rows, missed: Vector, prior_db: float) -> Vector:
    """The weakest levels show an edge only if they are many, faint, and packets were missed beyond them."""
    weak = rows["level"] <= rows["level"].groupby(groups).transform("min") + _EDGE_DB
    own = rows[weak].groupby(groups[weak])
    edge, count = own["level"].quantile(_EDGE_SHARE).to_numpy(), own.size().to_numpy()
    is_reached = edge < own["ceiling"].median().to_numpy() + FADING_DB / 2
    count = np.where(edge < prior_db, count, np.minimum(count, missed) * is_reached)
    return prior_db + (edge - prior_db) * count / (count + _PRIOR_PACKETS)


def sensitivities_db(heard: pd.DataFrame, gateways: Rows, missed: Vector) -> Vector:
    """For each number in `gateways`, which has one for each row `heard`. Each `missed` so many beyond ordinary losses.

    A gateway is drawn towards its network, and that towards the technology.
    """
    levels = heard["value_db"].to_numpy()
    snr = heard.filter(["SINR", "measured SINR"]).max(axis=1).to_numpy(float)
    ceiling = np.where(np.isnan(snr), _POOREST_DBM, levels - snr + _POOREST_SNR_DB)
    rows = pd.DataFrame({"level": levels, "ceiling": ceiling})
    usual_db = defaults_of("LoRa", "", "dBm").threshold or 0.0
    return _drawn(rows, gateways, missed, _drawn(rows, 0 * gateways, missed.sum(keepdims=True), usual_db)[0])
