"""What a plan and a change between two share: ground that is measured or predicted."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from fastchan.maps.analysis.sheet import Band, Sheet
from fastchan.maps.database.tiles import Planes

if TYPE_CHECKING:
    from fastchan.maps.analysis.classes import Classes

MEASURED = 3
GROUNDS = ("predicted", "measured")  # by that plane
_PREDICTED_OPACITY = 140  # of 255


@dataclass(frozen=True, eq=False)
class PlannedSheet(Sheet):
    """One whose last plane is 1 on measured ground, and 0 on predicted."""

    @cached_property
    def has_measured(self) -> bool:
        return bool((self.tiles.flat[:, MEASURED] == 1).any())

    @property
    def spread_classes(self) -> Classes:
        """They run higher than a survey's."""
        from fastchan.maps.analysis.classes import Classes

        return Classes.between([2, 4, 6, 8, 10, 12, 15], "YlOrBr", "dB", (0.1, 0.95))

    def _ground_bands(self, planes: Planes) -> list[Band]:
        """The second is for the style that QGIS reads, which then draws predicted ground paler."""
        measured = planes[..., MEASURED]
        opacity = _PREDICTED_OPACITY + (255 - _PREDICTED_OPACITY) * measured
        return [Band("measured", "", measured), *[Band("opacity", "", opacity)] * self.has_measured]
