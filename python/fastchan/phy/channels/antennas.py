"""Panel arrays and their elements (TR 38.901 7.1 and 7.3)."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan._checks import number, one_of, whole_number

MAX_ANTENNAS = 256  # a side; the kernels' counters have room for no more
SLANTS_DEG = {"V": (0,), "H": (90,), "VH": (0, 90), "cross": (-45, 45)}
_MAX_SPACING = 100  # wavelengths


def numbers(name: str, values: Any, parts: str, low: float, high: float) -> tuple[float, ...]:
    """A checked tuple with a number for each of the comma-separated `parts`."""
    if not isinstance(values, tuple | list | np.ndarray) or np.shape(values) != (parts.count(",") + 1,):
        raise ValueError(f"{name} must be ({parts}), not {values!r}")
    return tuple(number(f"each of {name}", value, low, high) for value in values)


@dataclass(frozen=True)
class PanelArray:
    """An antenna array for a CDL or a drop: panels of elements in the y-z plane, facing along x.

    Antennas are numbered down each column, then by column, then by polarisation, and then by panel, also down first.

    Attributes:
        rows: Positions down a panel.
        columns: Positions across it.
        polarization: "V" or "H"; or for two elements at each position, "VH" or "cross" (-45° and +45°).
        pattern: "isotropic", or "38.901" (65° wide, 8 dBi).
        spacing: (vertical, horizontal) between positions, in wavelengths.
        panels: The (rows, columns) of panels.
        panel_spacing: (vertical, horizontal) between their centres, in wavelengths; by default they adjoin.
        orientation_deg: (bearing, downtilt, slant). By default a CDL's base station faces +x, and its user -x, where
            the direct path comes from.

    Raises:
        ValueError: An option is unknown, or there are over 256 antennas.
    """

    rows: int = 1
    columns: int = 1
    polarization: str = "V"
    pattern: str = "isotropic"
    _: KW_ONLY
    spacing: tuple[float, ...] = (0.5, 0.5)
    panels: tuple[int, ...] = (1, 1)
    panel_spacing: tuple[float, ...] | None = None
    orientation_deg: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        one_of("polarization", self.polarization, SLANTS_DEG)
        one_of("pattern", self.pattern, ("isotropic", "38.901"))
        numbers("panels", self.panels, "rows, columns", 1, MAX_ANTENNAS)
        checked: dict[str, Any] = {
            "rows": whole_number("rows", self.rows, 1, MAX_ANTENNAS),
            "columns": whole_number("columns", self.columns, 1, MAX_ANTENNAS),
            "panels": tuple(whole_number("each of panels", count, 1) for count in self.panels),
            "spacing": numbers("spacing", self.spacing, "vertical, horizontal", 0, _MAX_SPACING),
        }
        for name, parts, low, high in (
            ("panel_spacing", "vertical, horizontal", 0, _MAX_SPACING),
            ("orientation_deg", "bearing, downtilt, slant", -360, 360),
        ):
            if getattr(self, name) is not None:
                checked[name] = numbers(name, getattr(self, name), parts, low, high)
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if self.num_antennas > MAX_ANTENNAS:
            raise ValueError(f"this array has {self.num_antennas:,} antennas, and the limit is {MAX_ANTENNAS}")

    @property
    def num_slants(self) -> int:
        return len(SLANTS_DEG[self.polarization])

    @property
    def num_antennas(self) -> int:
        return self.rows * self.columns * self.num_slants * math.prod(self.panels)

    @cached_property
    def _build(self) -> tuple[Any, ...]:
        """All but its orientation."""
        return self.rows, self.columns, self.polarization, self.pattern, self.spacing, self.panels, self.panel_spacing

    def _positions(self) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """Their y and z [position, 2] in wavelengths from the array's centre, and their antennas [position, slant]."""
        panel_column, panel_row, column, row = np.indices((*self.panels[::-1], self.columns, self.rows)).reshape(4, -1)
        down, across = self.spacing
        panel_down, panel_across = self.panel_spacing or (self.rows * down, self.columns * across)
        places = np.column_stack([column * across + panel_column * panel_across, -row * down - panel_row * panel_down])
        antennas = np.arange(self.num_antennas).reshape(-1, self.num_slants, self.rows * self.columns)
        return places - places.mean(axis=0), antennas.swapaxes(1, 2).reshape(len(places), -1)
