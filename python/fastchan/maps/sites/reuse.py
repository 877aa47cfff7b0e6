"""Telling apart distant transmitters that have one id, by how far a usual antenna carries."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from fastchan._arrays import Rows, Vector, group_means
from fastchan.maps.logs.names import TECHNOLOGY_TABLE
from fastchan.maps.spatial.squares import square_numbers

USUAL_EXPONENT = 3.4
_LEVEL_STD_DB, _UNKNOWN_STD_DB = 15.0, 30.0  # of a mast's power, and of one in uncalibrated dB
GAP = 2.5  # samples beyond a gap of so many times a transmitter's reach are another's


class Antenna(NamedTuple):
    """What is usual in a technology."""

    height_m: float
    sectored: float  # the share of antennas
    level_db: float  # on the axis, four heights away
    level_std_db: float = _LEVEL_STD_DB

    def range_m(self, level_db: float) -> float:
        """At which that level is usual; a power that is not known says little."""
        loss_db = (self.level_db - level_db) * (_LEVEL_STD_DB / self.level_std_db) ** 2
        return 4 * self.height_m * 10 ** (loss_db / 10 / USUAL_EXPONENT)


def usual_antenna(technology: str, quantity: str, unit: str, samples: Vector, side_m: float) -> Antenna:
    """For a network with these `samples` [n, 3] of x, y and level, which are means over squares of `side_m`."""
    fields = TECHNOLOGY_TABLE.get(technology or "LTE" * (quantity == "RSRP"), {})
    usual = Antenna(**fields["antenna"]) if fields else Antenna(min(25, max(spread_m(samples), side_m) / 10), 0.3, 0.0)
    if fields and unit == "dBm" and (quantity != "RSSI" or fields["level"] == "RSSI"):
        return usual
    return usual._replace(level_db=float(np.quantile(samples[:, 2], 0.9)), level_std_db=_UNKNOWN_STD_DB)


def spread_m(samples: Vector) -> float:
    return math.hypot(*samples[:, :2].std(axis=0))


def transmitters_of(samples: Vector, antenna: Antenna, gap: float = GAP) -> Rows:
    """A number for each sample's transmitter, by cutting at the widest gaps."""
    numbers = np.zeros(len(samples), np.intp)
    squares = square_numbers(samples[:, :2], spread_m(samples) / 8 + antenna.height_m)
    if squares.max() == 0:
        return numbers
    links = scipy.cluster.hierarchy.linkage(group_means(squares, samples[:, :2].T)[0], "single")
    gap_m = links[-1, 2]
    beyond = (scipy.cluster.hierarchy.fcluster(links, gap_m * (1 - 1e-9), "distance") > 1)[squares]
    parts = samples[~beyond], samples[beyond]
    reach_m = max(spread_m(max(parts, key=len)), *(antenna.range_m(own[:, 2].max()) for own in parts))
    if gap_m > gap * reach_m:
        numbers[~beyond] = transmitters_of(parts[0], antenna, gap)
        numbers[beyond] = numbers.max() + 1 + transmitters_of(parts[1], antenna, gap)
    return numbers
