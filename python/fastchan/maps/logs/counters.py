"""Frame counters and sequence numbers, by which a log shows the packets that it lacks."""

import numpy as np
import pandas as pd

from fastchan._arrays import Vector

from .cells import labels, numbers, text
from .tables import Table

COUNTED = ["sender", "counter"]


def counters_of(table: Table, who: pd.DataFrame, used: dict[str, str]) -> dict[str, Vector]:
    """Each row's counter or NaN, and a number for the device that counts; nothing if the log is not of packets."""
    roles, cells = table.roles, table.cells
    if "sender" in roles and "payload" in roles:
        column = roles["payload"][0]
        counters = numbers(text(cells[column.index]).str.extract(r"^seq (\d+)\b", expand=False).fillna(""))
    elif "counter" in roles:
        column = roles["counter"][0]
        counters = numbers(cells[column.index])
    else:
        return {}
    # Other receivers' logs number their own lines, and a gap in those is no loss on the air.
    is_unnamed = column.is_a("frame_counter") or all(own.is_a("rssi") for own in roles.get("value", [column]))
    is_packet = who["technology"].isin(["LoRa", *[""] * is_unnamed]).to_numpy(bool) | ("sender" in roles)
    is_packet &= (counters >= 0) & (counters < 2**32) & (counters == np.floor(counters))
    if not is_packet.any():
        return {}
    used["counter"], senders = column.name, np.zeros(len(cells))
    for own in [own for role in ("sender", "sender_id", "device") for own in roles.get(role, [])][:1]:
        # The same in every file, and too short to give a serial number away.
        codes, names = pd.factorize(labels(cells[own.index]))
        senders = (pd.util.hash_array(names.to_numpy(object)) % 2**24).astype(float)[codes]
    return {"sender": np.where(is_packet, senders, np.nan), "counter": np.where(is_packet, counters, np.nan)}
