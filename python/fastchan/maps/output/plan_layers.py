"""A plan, or the change between two, as GIS layers. Each polygon is wholly measured or wholly predicted."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastchan.maps.analysis.comparison import VERDICTS
from fastchan.maps.analysis.planning.antennas import positions_of
from fastchan.maps.analysis.planning.change import VERDICT, PlanChange
from fastchan.maps.analysis.planning.plan import LEVEL, SERVER, Plan
from fastchan.maps.analysis.planning.sheet import GROUNDS, MEASURED, PlannedSheet
from fastchan.maps.database.tiles import Planes
from fastchan.maps.output.vectors import _patches

_OPACITIES = (0.45, 0.85)  # of each of the GROUNDS; GeoJSON's viewers read the field


def _polygons(sheet: PlannedSheet, numbers_of: Callable[[Planes], Any], **fields: Sequence[str]) -> pd.DataFrame:
    """`fields` have a value for each number."""
    patches = _patches(sheet, lambda planes: np.nan_to_num(2 * numbers_of(planes) + planes[..., MEASURED], nan=-1))
    rows = [
        (shape, *(own[key // 2] for own in fields.values()), GROUNDS[key % 2], _OPACITIES[key % 2], shape.area)
        for key, shape in patches.items()
    ]
    return pd.DataFrame(rows, columns=["geometry", *fields, "ground", "fill-opacity", "area_m2"])


def _points(table: pd.DataFrame, xy: Any) -> pd.DataFrame:
    import shapely

    return table.drop(columns=["lat", "lon", "x", "y"], errors="ignore").assign(geometry=shapely.points(xy))


def plan_layers(sheet: PlannedSheet) -> dict[str, pd.DataFrame]:
    if isinstance(sheet, PlanChange):
        steps = pd.DataFrame([(own.name, own.text) for own in sheet.steps], columns=["cell_id", "change"])
        xy = [antenna.site[:2] for own in sheet.steps if (antenna := own.new or own.old)]
        verdicts = _polygons(sheet, lambda own: own[..., VERDICT], verdict=list(VERDICTS), fill=list(VERDICTS.values()))
        return {"change": verdicts, "sites": _points(steps, xy)}
    assert isinstance(sheet, Plan)
    classes, limit = sheet.classes, sheet.threshold_db
    fields = {"class": classes.labels, "unit": [sheet.unit] * len(classes.labels), "fill": classes.colors}
    layers = {
        "coverage": _polygons(sheet, lambda own: classes.of(own[..., LEVEL]), **fields),
        "servers": _polygons(
            sheet, lambda own: np.where(own[..., LEVEL] > limit, own[..., SERVER], -1), cell_id=sheet.cell_ids
        ),
        "sites": _points(sheet.sites, positions_of(sheet.entries)),
    }
    return (
        layers if sheet.candidates is None else layers | {"candidates": _points(sheet.candidates, sheet.candidates_xy)}
    )
