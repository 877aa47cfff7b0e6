"""A diagnosis as CSV or GIS layers."""

from pathlib import Path

from fastchan._checks import one_of
from fastchan._files import PathLike, replacing
from fastchan._text import spreadsheet_text
from fastchan.maps.analysis.diagnosis.diagnosis import Diagnosis
from fastchan.maps.output.vectors import VECTORS, diagnosis_layers, flattened, write_layers


def write_diagnosis(diagnosis: Diagnosis, path: PathLike, table: str = "areas") -> None:
    """Write one table as CSV, or all three as the GIS layers `causes`, `handovers` and `cells`.

    Args:
        diagnosis: From `diagnose`.
        path: A .csv or a .gpkg, or a .geojson for a database that has a CRS.
        table: That of a CSV: "areas", "handovers" or "cells".

    Raises:
        ValueError: The name has another ending, or GeoJSON is asked of local metres.
        OSError: The file cannot be written.
    """
    rows = getattr(diagnosis, one_of("table", table, ("areas", "handovers", "cells")))
    if (suffix := Path(path).suffix.lower()) in VECTORS:
        write_layers(diagnosis_layers(diagnosis) | {"cells": flattened(diagnosis.cells)}, diagnosis.crs, path)
        return
    if suffix != ".csv":
        raise ValueError(f"cannot write {path}: its name must end in .csv, {' or '.join(VECTORS)}")
    rows = flattened(rows).drop(columns="geometry")
    texts = {name: rows[name].map(spreadsheet_text) for name in rows.select_dtypes(exclude="number")}
    with replacing(path) as temporary:
        rows.assign(**texts).to_csv(temporary, index=False)
