"""Samples, coverage classes, holes, server areas and the causes of bad ones as GeoPackage or GeoJSON."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fastchan._files import PathLike, Terminated, replacing
from fastchan.maps.analysis.areas import outlines, windows_of
from fastchan.maps.analysis.classes import NO_SERVICE_COLOR
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.analysis.diagnosis.diagnosis import Diagnosis
from fastchan.maps.analysis.planning.sheet import PlannedSheet
from fastchan.maps.analysis.ranking import BEST, CLEAR, Ranking
from fastchan.maps.analysis.sheet import Sheet
from fastchan.maps.database.tiles import Planes
from fastchan.maps.logs.times import dated
from fastchan.maps.spatial.projection import unproject

VECTORS = (".gpkg", ".geojson")
_BATCH_ROWS = 2000
_LOCAL_METRES = 'LOCAL_CS["Local metres",UNIT["metre",1]]'


def _patches(coverage: Sheet, numbers_of: Callable[[Planes], Any]) -> dict[int, Any]:
    import shapely

    found = defaultdict(list)
    for window in windows_of(coverage):
        for shape, number in outlines(window, numbers_of(window.planes)):
            found[number].append(shape)
    return {number: shapely.MultiPolygon(found[number]) for number in sorted(found)}


def _layers(coverage: Coverage) -> dict[str, pd.DataFrame]:
    """Each has a column `geometry`.

    No field has a name that `read_log` takes for a level, or the file would pass for a log.
    """
    import shapely

    rows, classes = coverage.rows, coverage.classes
    served = (rows["value_db"] > -np.inf).to_numpy()
    colors, labels = [*classes.colors, NO_SERVICE_COLOR], [*classes.labels, "no service"]
    samples = {
        "geometry": shapely.points(rows[["x", "y"]].to_numpy()),
        "logged": rows["value_db"].where(served).to_numpy(),
        "has_service": served,
        "cell_id": rows["cell_id"].to_numpy(object),
        "time": dated(rows["time"]).dt.tz_localize("UTC").array,
    }
    by_class = _patches(coverage, lambda planes: classes.of(coverage._values_of(planes)[0]))
    by_server = _patches(coverage, lambda planes: np.nan_to_num(planes[..., 2], nan=-1))
    tables = {
        "coverage": [(shape, labels[own], coverage.unit, colors[own], shape.area) for own, shape in by_class.items()],
        "servers": [(shape, coverage.cell_ids[own], shape.area) for own, shape in by_server.items()],
        "holes": [
            (hole.shape, rank, hole.area_m2, hole.no_service_m2, hole.samples)
            for rank, hole in enumerate(coverage.holes, 1)
        ],
    }
    fields = {
        "coverage": "class unit fill area_m2",
        "servers": "cell_id area_m2",
        "holes": "rank area_m2 no_service_m2 samples",
    }
    frames = {name: pd.DataFrame(table, columns=["geometry", *fields[name].split()]) for name, table in tables.items()}
    return frames | {"samples": pd.DataFrame(samples)}


def _ranking_layers(ranking: Ranking) -> dict[str, pd.DataFrame]:
    named, rows = ranking.classes, []
    patches = _patches(ranking, lambda own: 2 * named.of(own[..., BEST]) + (own[..., CLEAR] == 1))
    for number, shape in patches.items():
        row, is_clear = divmod(number, 2)
        colors = [*(named.colors if is_clear else named.pale_colors), NO_SERVICE_COLOR]
        rows.append((shape, [*named.labels, "no service"][row], bool(is_clear), colors[row], shape.area))
    return {"best": pd.DataFrame(rows, columns=["geometry", "best", "lead_is_clear", "fill", "area_m2"])}


def flattened(table: pd.DataFrame) -> pd.DataFrame:
    """One of a diagnosis, for a file: with a `rank` from 1, its lists as text, and a `geometry`."""
    import shapely

    lists = {name: table[name].map("; ".join).astype(str) for name in ("cell_ids", "causes") if name in table}
    shapes = table["geometry"] if "geometry" in table else shapely.points(table[["x", "y"]].to_numpy(float))
    table = table.assign(**lists, geometry=shapes).round(dict.fromkeys(table, 3) | {"lat": 7, "lon": 7})
    table.insert(0, "rank", np.arange(1, len(table) + 1))
    return table


def diagnosis_layers(diagnosis: Diagnosis) -> dict[str, pd.DataFrame]:
    return {"causes": flattened(diagnosis.areas), "handovers": flattened(diagnosis.handovers)}


def _with_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Arrow gives a column of nothing but None no type, and GDAL refuses that."""
    return frame.astype({name: "string" for name in frame if frame[name].isna().all() and frame[name].dtype == object})


def write_layers(layers: dict[str, pd.DataFrame], crs: str | None, path: PathLike) -> None:
    """A GeoPackage of them all; or a GeoJSON in WGS 84, whose features name theirs in the field `layer`."""
    import pyarrow as pa
    import pyogrio
    import shapely

    def write(frame: pd.DataFrame, target: Any, **options: Any) -> None:
        shapes = frame["geometry"].to_numpy()
        kinds = {own.geom_type for own in shapes[np.unique(shapely.get_type_id(shapes), return_index=True)[1]] if own}
        table = pa.Table.from_pandas(frame.drop(columns="geometry").pipe(_with_text), preserve_index=False)
        table = table.append_column("geometry", pa.array(shapely.to_wkb(shapes), pa.binary()))
        interrupts: list[BaseException] = []

        def batches() -> Iterator[Any]:
            """Python runs between them, so it can notice Ctrl-C, which GDAL would report as a fault of the data."""
            try:
                yield from table.to_batches(_BATCH_ROWS)
            except (KeyboardInterrupt, Terminated) as interrupt:
                interrupts.append(interrupt)

        pyogrio.write_arrow(
            pa.RecordBatchReader.from_batches(table.schema, batches()),
            target,
            geometry_name="geometry",
            geometry_type=kinds.pop() if len(kinds) == 1 else "Unknown",
            **options,
        )
        if interrupts:
            raise interrupts[0]

    layers = {name: frame for name, frame in layers.items() if len(frame)} or layers
    with replacing(path) as temporary:
        if Path(path).suffix.lower() == ".gpkg":
            for name, frame in layers.items():
                # Version 1.2 opens without a warning in the GDAL of older QGIS releases.
                write(
                    frame,
                    temporary,
                    layer=name,
                    driver="GPKG",
                    crs=crs or _LOCAL_METRES,
                    dataset_options={"VERSION": "1.2"},
                )
            return
        if crs is None:
            raise ValueError(
                "GeoJSON needs positions on the Earth, and these are local metres: give their crs, or write .gpkg"
            )
        frame = pd.concat([own.assign(layer=name) for name, own in layers.items()], ignore_index=True)
        frame["geometry"] = shapely.transform(frame["geometry"], lambda xy: np.column_stack(unproject(xy, crs)[::-1]))
        write(
            frame,
            content := io.BytesIO(),
            layer=Path(path).stem,
            driver="GeoJSON",
            crs="EPSG:4326",
            layer_options={"RFC7946": "YES"},
        )
        temporary.write_bytes(content.getbuffer())


def write_vectors(
    coverage: Coverage | Ranking | PlannedSheet, path: PathLike, diagnosis: Diagnosis | None = None
) -> None:
    """Write the GIS layers `coverage`, `servers`, `holes` and `samples`; or for a ranking, `best`.

    A plan has `coverage`, `servers`, `sites` and any `candidates`; and the change between two has `change`.

    Args:
        coverage: The map, a ranking, a plan or its change.
        path: A .gpkg, or a .geojson for a map that has a CRS.
        diagnosis: From `diagnose`, to add the layers `causes` and `handovers`.

    Raises:
        ValueError: GeoJSON is asked of a map in local metres.
        OSError: The file cannot be written.
    """
    if Path(path).suffix.lower() not in VECTORS:
        raise ValueError(f"cannot write {path}: its name must end in {' or '.join(VECTORS)}")
    if isinstance(coverage, PlannedSheet):
        from fastchan.maps.output.plan_layers import plan_layers

        layers = plan_layers(coverage)
    else:
        layers = _ranking_layers(coverage) if isinstance(coverage, Ranking) else _layers(coverage)
    write_layers(layers | (diagnosis_layers(diagnosis) if diagnosis else {}), coverage.crs, path)
