"""A route as a chart, a table or GIS layers."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fastchan._files import PathLike, replacing
from fastchan._text import spreadsheet_text
from fastchan.maps.analysis.route import Route
from fastchan.maps.output.vectors import VECTORS, write_layers

_DECIMALS = {"lat": 7, "lon": 7, "chance": 3, "cell_chance": 3, "outage_chance": 4}


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    return table.round(dict.fromkeys(table, 2) | _DECIMALS)


def route_json(route: Route) -> str:
    """The summary, with the outages and the steps."""

    def records(table: pd.DataFrame) -> Any:
        return _rounded(table).astype(object).where(table.notna(), None).to_dict("records")

    return json.dumps(route.summary() | {"outages": records(route.outages), "steps": records(route.table)}, indent=2)


def _layers(route: Route) -> dict[str, pd.DataFrame]:
    import shapely

    ends, along = route.steps.ends, route.table["distance_m"].to_numpy()
    spans = np.searchsorted(along, route.outages[["from_m", "to_m"]].to_numpy())
    stretches = [shapely.LineString([*ends[first:end, 0], ends[end - 1, 1]]) for first, end in spans]
    return {
        "steps": _rounded(route.table).assign(unit=route.unit, geometry=shapely.linestrings(ends)),
        "outages": _rounded(route.outages).assign(geometry=stretches),
    }


def write_route(route: Route, path: PathLike, title: str = "") -> None:
    """Write a route in the form that the file's name asks for.

    Args:
        route: From `maps.route`.
        path: A .png, .pdf or .svg of the chart; a .csv of the steps; a .json of everything; or a .gpkg or .geojson
            with the layers `steps` and `outages`.
        title: The chart's heading.

    Raises:
        ValueError: The name has another ending, or GeoJSON is asked of a route in local metres.
        OSError: The file cannot be written.
    """
    if (suffix := Path(path).suffix.lower()) in VECTORS:
        write_layers(_layers(route), route.coverage.crs, path)
    elif suffix in (".csv", ".json"):
        table = _rounded(route.table).assign(unit=route.unit)
        for name in "cell_id", "unit":
            table[name] = table[name].map(spreadsheet_text, na_action="ignore")
        text = table.to_csv(index=False, lineterminator="\n") if suffix == ".csv" else route_json(route) + "\n"
        with replacing(path) as temporary:
            temporary.write_text(text, encoding="utf-8")
    else:
        from fastchan.maps.output.picture import PICTURES, save_figure
        from fastchan.maps.output.route_chart import draw_route

        if suffix not in PICTURES:
            raise ValueError(
                f"cannot write {path}: its name must end in {', '.join([*PICTURES, '.csv', '.json', *VECTORS])}"
            )
        save_figure(draw_route(route, title), path)
