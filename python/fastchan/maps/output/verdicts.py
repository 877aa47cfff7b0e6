"""What a check found, as a table or as a GIS layer of its zones."""

import json
from pathlib import Path

from fastchan._files import PathLike, replacing
from fastchan._text import spreadsheet_text
from fastchan.maps.analysis.acceptance import CANNOT_TELL, FAIL, PASS, Acceptance

_COLORS = {PASS: "#2166ac", FAIL: "#b2182b", CANNOT_TELL: "#c9c9c9"}


def write_verdicts(acceptance: Acceptance, path: PathLike) -> None:
    """Write a check's table; or as the GIS layer `zones`, with a feature for each zone and target.

    Args:
        acceptance: From `check`.
        path: A .csv, a .json, a .gpkg, or a .geojson for a survey that has a CRS.

    Raises:
        ValueError: The name ends otherwise, or GeoJSON is asked of a survey in local metres.
        OSError: The file cannot be written.
    """
    table, suffix = acceptance.table.round(6), Path(path).suffix.lower()
    if suffix in (".gpkg", ".geojson"):
        from fastchan.maps.output.vectors import write_layers

        zones = table.assign(fill=table["verdict"].map(_COLORS), geometry=acceptance.shapes)
        write_layers({"zones": zones}, acceptance.crs, path)
        return
    if suffix == ".csv":
        text = table.assign(**{name: table[name].map(spreadsheet_text) for name in ("zone", "target")}).to_csv(
            index=False
        )
    elif suffix == ".json":
        text = json.dumps(acceptance.summary(), indent=2) + "\n"
    else:
        raise ValueError(f"cannot write {path}: its name must end in .csv, .json, .gpkg or .geojson")
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
