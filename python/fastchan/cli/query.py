import csv
import io
import json
import math
import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fastchan._files import replacing
from fastchan._text import spreadsheet_text
from fastchan.cli import options as o
from fastchan.cli.outputs import VECTORS

Table = dict[str, Any]  # columns
Row = tuple[Any, ...]
Found = tuple[Table, str | None, Any]  # with its CRS, and which map answered if there is a choice
Coordinates = Annotated[list[float] | None, Option(help="Repeat it for several places.")]


def run(
    database: Annotated[Path, Argument(help="From `fastchan map -o db.nc`, or a folder of tiles.")],
    positions: Annotated[Path | None, Argument(help="A file of places, of any kind that a log can be.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write .csv, .json, .gpkg or .geojson.")] = None,
    lat: Coordinates = None,
    lon: Coordinates = None,
    x: Coordinates = None,
    y: Coordinates = None,
    cells: o.Cells = None,
    technology: o.Technology = None,
    operator: o.Operator = None,
    floor: o.Floor = None,
    quantity: o.Quantity = None,
    phone: Annotated[str | None, Option(help="The level as this phone reads it.")] = None,
    since: o.Since = None,
    until: o.Until = None,
    band: o.Bands = None,
    carrier: o.Carriers = None,
    ssid: o.Ssids = None,
    within: o.Within = None,
    as_json: o.Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print the result as CSV.")] = False,
) -> None:
    """Look up the served level and the likeliest server. With no place, list the database's transmitters."""
    given = o.given(lat=lat, lon=lon, x=x, y=y)
    if (
        list(given) not in ([], ["lat", "lon"], ["x", "y"])
        or len(set(map(len, given.values()))) > 1
        or (given and positions)
    ):
        raise ValueError("give a file of places, or --lat and --lon, or --x and --y, once each for every place")
    if output is not None:
        o.check_output(output, (".csv", ".json", *(VECTORS if given or positions else ())))
        o.check_distinct([output], [database, positions])

    filters = o.given(since=since, until=until, band=band, carrier=carrier, ssid=ssid, within=within)
    choice: dict[str, Any] = {"cell_ids": cells or None, "technology": technology, "operator": operator, "floor": floor}
    found = None
    if database.suffix.lower() == ".vrt":
        raise ValueError(f"{database} is for a GIS; give its folder, {database.absolute().parent}")
    if database.is_dir():
        if filters or cells:
            raise ValueError(
                f"--{next(iter(filters), 'cell')} needs a database's records, and tiles hold only the served maps"
            )
        del choice["cell_ids"]
    if given and not any([*filters, *choice.values(), quantity, phone]):
        found = _from_default_map(database, given)
    table, crs, key = found or _from_database(database, given, positions, filters, choice, quantity, phone)
    if output is not None:
        _write(table, output, crs)
        o.say(f"Wrote {len(table['cell_id']):,} rows to {output}")
    elif as_json or as_csv:
        print(_json(table) if as_json else _csv(table), end="")
    else:
        if key is not None:
            o.say(f"Network: {key.network}" + f"; floor {key.floor}" * bool(key.floor))
        o.say_table(list(table), [[_spelled(cell, row) for cell in row] for row in _rows(table)])


def _answers(query: Callable[..., Any], places: Any, unit: str | None) -> Table:
    """At `places`, which have lat and lon, or x and y. With a `unit`, the intervals too."""
    import numpy as np

    where = (
        {"lat": places["lat"], "lon": places["lon"]}
        if "lat" in places
        else {"xy": np.column_stack([places["x"], places["y"]])}
    )
    answer = query(**where)
    if "lat" in where and np.isnan(answer.value_db).all() and (np.abs(where["lon"]) <= 90).all():
        swapped = query(lat=where["lon"], lon=where["lat"])
        if not np.isnan(swapped.value_db).all():
            warnings.warn("no place is on the map: latitude and longitude look swapped", stacklevel=1)
    numbers = {"value_db": answer.value_db, "std_db": answer.std_db}
    if unit is not None:
        numbers = dict(zip(("value", "std", "low_90", "high_90"), (*answer[:2], *answer.interval()), strict=True))
    table = {name: values.astype(float).round(2) for name, values in numbers.items()} | {"cell_id": answer.cell_id}
    return table if unit is None else table | {"unit": [unit] * len(answer.cell_id)}


def _from_default_map(database: Path, places: Table) -> Found | None:
    """The usual question needs neither the records nor pandas, which are most of the time of loading."""
    from fastchan.maps.database.stored import read_served_maps
    from fastchan.maps.database.tile_folder import TileFolder

    maps: dict[Any, Any] = TileFolder(database).maps if database.is_dir() else read_served_maps(database)
    if not maps:
        return None
    key, served = next(iter(maps.items()))
    recipe = served.recipe if database.is_dir() else served.tiles.recipe
    answers = _answers(served.query, places, recipe.unit if recipe.scale.name else None)
    return places | answers, recipe.crs, key if len(maps) > 1 else None


def _from_database(
    database: Path,
    given: Table,
    positions: Path | None,
    filters: dict[str, Any],
    choice: dict[str, Any],
    quantity: str | None,
    phone: str | None,
) -> Found:
    import pandas as pd

    from fastchan import maps
    from fastchan.maps.logs.positions import read_positions

    db: Any = maps.TileFolder(database) if database.is_dir() else maps.ChannelDatabase.load(database)
    db = db.filtered(**filters) if filters else db
    db = db.of_quantity(quantity) if quantity else db
    if not (given or positions) and database.is_dir():
        keys = [db.choose(**choice)[0]] if any(choice.values()) else db.maps
        rows = [(name, *key.network, key.floor) for key in keys for name in db.maps[key].servers]
        return dict(pd.DataFrame(rows, columns=["cell_id", "technology", "operator", "floor"])), db.crs, None
    if not (given or positions):
        names, sizes = (
            db.select(**choice) if any(choice.values()) else list(db.layers),
            db.records["cell_id"].value_counts(),
        )
        rows = [(name, *db.network_of(name), int(sizes[name])) for name in names]
        return dict(pd.DataFrame(rows, columns=["cell_id", "technology", "operator", "records"])), db.crs, None
    places = read_positions(positions, db.crs) if positions else pd.DataFrame(given)
    if "floor" in places and choice["floor"] is None and any(key.floor for key in db.maps):
        parts = [(own, {"floor": name or None}) for name, own in places.groupby(places["floor"].fillna(""))]
    else:
        parts = [(places.drop(columns="floor", errors="ignore"), {})]
    unit, answered = db.unit if quantity or db.recipe.scale.name else None, []
    for own, more in parts:
        known = own.dropna(subset=own.columns[-2:]) if positions else own  # the others stay, unanswered
        answers = _answers(partial(db.query, **choice | more, phone=phone), known, unit)
        answered.append(own.join(pd.DataFrame(answers, known.index)).assign(**{} if unit is None else {"unit": unit}))
    table = pd.concat(answered).sort_index()
    if positions and (blank := int(table["value_db" if unit is None else "value"].isna().sum())):
        lacking = int(places.iloc[:, -1].isna().sum())
        warnings.warn(
            f"{blank:,} of {len(table):,} rows get no answer: "
            f"{lacking:,} have no readable position, and {blank - lacking:,} lie off the map",
            stacklevel=1,
        )
    key = db.choose(**choice)[0] if len(db.maps) > 1 and "floor" not in table else None
    return {name: column.to_numpy(na_value=math.nan) for name, column in table.items()}, db.crs, key


def _rows(table: Table) -> list[Row]:
    """With None for NaN."""
    columns = (column if isinstance(column, list) else column.tolist() for column in table.values())
    return list(zip(*([None if cell != cell else cell for cell in column] for column in columns), strict=True))


def _json(table: Table) -> str:
    text = json.dumps([dict(zip(table, row, strict=True)) for row in _rows(table)], indent=2)
    # JSON has no word for infinity, but a number this large is read as one.
    return re.sub(r'(?m)^( +"value(?:_db)?": )-Infinity', r"\1-1e999", text) + "\n"


def _csv(table: Table) -> str:
    safe = ([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row] for row in _rows(table))
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([list(table), *safe])
    return text.getvalue()


def _write(table: Table, path: Path, crs: str | None) -> None:
    if (suffix := path.suffix.lower()) in (".csv", ".json"):
        with replacing(path) as temporary:
            temporary.write_text(_csv(table) if suffix == ".csv" else _json(table), encoding="utf-8")
        return
    import numpy as np
    import pandas as pd
    import shapely

    from fastchan.maps.output.vectors import write_layers
    from fastchan.maps.spatial.projection import project

    frame = pd.DataFrame(table)
    xy = frame[["lat", "lon"] if "lat" in table else ["x", "y"]].to_numpy(float, copy=True)
    is_placed = ~np.isnan(xy).any(axis=1)
    if "lat" in table and crs:
        xy[is_placed] = project(xy[is_placed, 0], xy[is_placed, 1], crs)
    points, holes = np.where(is_placed, shapely.points(xy), None), frame == -math.inf
    write_layers({"answers": frame.mask(holes).assign(no_service=holes.any(axis=1), geometry=points)}, crs, path)


def _spelled(cell: object, row: Row) -> object:
    if -math.inf in row:
        return "no service" if cell == -math.inf else "-" if cell is None else cell
    return "unknown" if cell is None else cell
