"""The classes and colours of each kind of map, which every output shares. All can be told apart by the colour-blind."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from fastchan.maps.logs.quantities import unit_of_differences

NO_SERVICE_COLOR = "#e6007e"  # in none of the scales
UNKNOWN_COLOR = "#ececec"
OUTLINE_COLOR = "#ff7a00"
# Paul Tol's muted and light sets, without their greys, which would pass for unknown ground.
SERVER_COLORS = [
    *("#332288", "#88ccee", "#44aa99", "#117733", "#999933", "#ddcc77"),
    *("#cc6677", "#882255", "#aa4499", "#ee8866", "#77aadd", "#ffaabb"),
]
# Okabe and Ito's set without its black, and then one of Tol's.
GROUP_COLORS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#332288"]


def number_text(value: float) -> str:
    return f"{value:,.6g}" if abs(value) < 1e6 else f"{value:,.0f}"


class Classes(NamedTuple):
    """Class i holds the values above `breaks[i - 1]`, up to and including `breaks[i]`."""

    breaks: list[float]
    colors: list[str]
    unit: str

    @classmethod
    def between(
        cls, breaks: Sequence[float], colormap: str, unit: str, ends: tuple[float, float] = (0, 1)
    ) -> "Classes":
        shades = colormaps[colormap](np.linspace(*ends, len(breaks) + 1))
        return cls([float(own) for own in breaks], [to_hex(shade) for shade in shades], unit)

    @property
    def labels(self) -> list[str]:
        texts = list(map(number_text, self.breaks))
        return [f"{texts[0]} or less", *(f"{low} to {high}" for low, high in pairwise(texts)), f"over {texts[-1]}"]

    def of(self, values: Any) -> NDArray[np.int16]:
        """The class of each value; -1 where it is unknown, and one past the last where there is no service."""
        found = np.where(values == -np.inf, len(self.colors), np.searchsorted(self.breaks, values))
        return np.where(np.isnan(values), -1, found).astype(np.int16)

    def pixels(self, values: Any) -> NDArray[np.uint8]:
        """RGBA, clear where the value is unknown."""
        return rgba([*self.colors, NO_SERVICE_COLOR, "none"]).take(self.of(values), axis=0)


class Named(Classes):
    """Class i holds the whole number i, and `names` say what each stands for."""

    names: list[str]

    @classmethod
    def listing(cls, names: list[str]) -> "Named":
        named = cls([number + 0.5 for number in range(len(names) - 1)], GROUP_COLORS[: len(names)], "")
        named.names = names
        return named

    @property
    def labels(self) -> list[str]:
        return self.names

    @property
    def pale_colors(self) -> list[str]:
        return [to_hex(1 - 0.35 * (1 - shade)) for shade in to_rgba_array(self.colors)[:, :3]]


def rgba(colors: Sequence[str]) -> NDArray[np.uint8]:
    return (255 * to_rgba_array(colors)).round().astype(np.uint8)


def server_colors(ranks: Any) -> tuple[list[str], list[int]]:
    """Each server's colour, from its rank by area; and the largest servers, as many as there are colours."""
    return [SERVER_COLORS[rank % len(SERVER_COLORS)] for rank in ranks], np.argsort(ranks)[
        : len(SERVER_COLORS)
    ].tolist()


def _round_breaks(values: Any) -> list[float]:
    known = values[np.isfinite(values)]
    low, high = np.percentile(known, [2, 98]) if len(known) else (0, 0)
    ticks = MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high) if high > low else [low]
    return [float(f"{tick:.6g}") for tick in (ticks[1:-1] if len(ticks) > 2 else ticks)]


def value_classes(usual: Sequence[float], unit: str, values: Any, better: str) -> Classes:
    """Uncalibrated dB and named columns have no `usual` breaks, and follow their `values`."""
    breaks = usual or _round_breaks(values)
    return Classes.between(breaks, "viridis" if better == "higher" else "viridis_r", unit)


def spread_classes(unit: str, spreads: Any) -> Classes:
    is_db = unit in ("dB", "dBm")
    return Classes.between(
        [2, 3, 4, 6, 8, 10] if is_db else _round_breaks(spreads), "YlOrBr", "dB" if is_db else unit, (0.1, 0.95)
    )


def change_classes(unit: str, changes: Any, better: str) -> Classes:
    """Blue is better, and red worse."""
    sizes = np.array([1, 3, 6, 10.0]) if unit in ("dB", "dBm") else _round_size(changes) * np.array([0.1, 0.2, 0.5, 1])
    breaks = [float(f"{size:.6g}") for size in (*-sizes[::-1], *sizes)]
    return Classes.between(
        breaks, "RdYlBu" if better == "higher" else "RdYlBu_r", unit_of_differences(unit), (0.03, 0.97)
    )


def lead_classes(unit: str, leads: Any) -> Classes:
    breaks = [size for size in change_classes(unit, leads, "higher").breaks if size > 0]
    return Classes.between(breaks, "Purples", unit_of_differences(unit), (0.25, 1))


def _round_size(changes: Any) -> float:
    known = abs(changes[np.isfinite(changes)])
    return float(f"{np.percentile(known, 95):.1g}") or 1.0 if len(known) else 1.0


PROBABILITY_CLASSES = Classes.between([10, 50, 75, 90, 95], "cividis", "%")
