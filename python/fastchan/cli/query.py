import csv
import json
import math
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fastchan._text import spreadsheet_text
from fastchan.cli import options as o

Coordinates = Annotated[list[float] | None, Option(help="Repeat it for several places.")]


def run(
    database: Annotated[Path, Argument(help="A file from `fastchan map -o db.nc`.")],
    lat: Coordinates = None,
    lon: Coordinates = None,
    x: Coordinates = None,
    y: Coordinates = None,
    cells: o.Cells = None,
    technology: o.Technology = None,
    operator: o.Operator = None,
    floor: o.Floor = None,
    as_json: o.Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print the result as CSV.")] = False,
) -> None:
    """Look up the served level and the likeliest server. With no place, list the database's transmitters."""
    import numpy as np

    from fastchan import maps

    given = {name: values for name, values in {"lat": lat, "lon": lon, "x": x, "y": y}.items() if values}
    if list(given) not in ([], ["lat", "lon"], ["x", "y"]) or len(set(map(len, given.values()))) > 1:
        raise ValueError("give --lat and --lon, or --x and --y, once each for every place")
    db = maps.ChannelDatabase.load(database)
    choice: dict[str, Any] = {"technology": technology, "operator": operator, "floor": floor}
    if given:
        xy = np.column_stack([x, y]) if x and y else None
        answer = db.query(xy, cells or None, lat=lat or None, lon=lon or None, **choice)
        levels = ([None if np.isnan(v) else round(float(v), 2) for v in part] for part in answer[:2])
        header, rows = [*given, *answer._fields], list(zip(*given.values(), *levels, answer.cell_id, strict=True))
    else:
        names = db.select(cells or None, **choice) if cells or any(choice.values()) else list(db.layers)
        header = ["cell_id", "technology", "operator", "records"]
        sizes = db.records["cell_id"].value_counts()
        rows = [(name, *db.network_of(name), int(sizes[name])) for name in names]
    if as_json:
        text = json.dumps([dict(zip(header, row, strict=True)) for row in rows], indent=2)
        # JSON has no word for infinity, but a number this large is read as one.
        print(text.replace('"value_db": -Infinity', '"value_db": -1e999'))
    elif as_csv:
        safe = ([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
        csv.writer(sys.stdout, lineterminator="\n").writerows([header, *safe])
    else:
        if given and len(db.maps) > 1:
            key = db.choose(cells or None, **choice)[0]
            o.say(f"Network: {key.network}" + f"; floor {key.floor}" * bool(key.floor))
        o.say_table(header, [[_spelled(cell, row) for cell in row] for row in rows])


def _spelled(cell: object, row: tuple[Any, ...]) -> object:
    if -math.inf in row:
        return "no service" if cell == -math.inf else "-" if cell is None else cell
    return "unknown" if cell is None else cell
