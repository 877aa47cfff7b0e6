"""A regular grid of tones that is not an SRS, such as Wi-Fi's channel state information."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastchan._checks import number, whole_number
from fastchan.phy.srs.layout import MAX_CARRIER_RB, SRS

MAX_TONES = 8192


@dataclass(frozen=True)
class Tones:
    """Any regular grid of channel estimates, such as Wi-Fi's, with one port and one symbol.

    It stands in for a `phy.SRS` in `phy.estimate` and `wct.Likelihood`, and in the `link.Link` of an adapter. That link
    is an NR uplink of the same width, with slots of about 1 ms.

    Attributes:
        indices: The tones' numbers [tone], which rise and may have gaps.
        spacing_hz: From one number to the next.
        period_s: The time between estimates.

    Examples:
        >>> phy.Tones([*range(-28, 0), *range(1, 29)], 312.5e3, period_s=2e-3).num_subcarriers  # 20 MHz Wi-Fi
        56
    """

    indices: Any
    spacing_hz: float
    period_s: float = 1e-3

    num_ports = num_symbols = symbols_together = 1
    hops, offset_slots = False, 0
    symbols = np.array([13])  # the place of an estimate in its slot

    def __post_init__(self) -> None:
        if np.ndim(self.indices) != 1 or not 4 <= len(self.indices) <= MAX_TONES:
            raise ValueError(f"indices must list 4 to {MAX_TONES} tones, not {self.indices!r}")
        indices = tuple(whole_number("each of indices", index, -(2**15), 2**15) for index in self.indices)
        if (np.diff(indices) <= 0).any():
            raise ValueError("indices must rise: put the tones in the order of their frequencies")
        object.__setattr__(self, "indices", indices)
        object.__setattr__(self, "spacing_hz", number("spacing_hz", self.spacing_hz, 1e3, 1e8))
        object.__setattr__(self, "period_s", number("period_s", self.period_s, 1e-6, 1e3))

    @property
    def num_subcarriers(self) -> int:
        return len(self.indices)

    @property
    def num_rb(self) -> int:
        """How many resource blocks of 180 kHz the tones span, up to a whole carrier."""
        return min(max(round(self.offsets_hz[-1] / 180e3), 1), MAX_CARRIER_RB)

    @property
    def period_slots(self) -> int:
        return max(round(self.period_s / 1e-3), 1)

    @property
    def slot_duration_s(self) -> float:
        return self.period_s / self.period_slots

    @property
    def offsets_hz(self) -> NDArray[np.float64]:
        """Each tone's distance from the first."""
        return (np.array(self.indices) - self.indices[0]) * self.spacing_hz


Layout: TypeAlias = SRS | Tones


def checked_layout(layout: Any) -> Layout:
    if not isinstance(layout, SRS | Tones):
        raise ValueError(f"srs must be a phy.SRS or phy.Tones, not {layout!r}")
    return layout
