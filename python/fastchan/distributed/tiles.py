"""Maps of more records than one machine holds, by transmitter and by tile.

Three passes read the records: one for the extents, one for the model and the halos, and one that
sends each record to the tiles that need it.
"""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone

from fastchan._backend import backend_for
from fastchan._checks import whole_number
from fastchan.distributed.halo import Tiling
from fastchan.distributed.shuffle import shuffle
from fastchan.maps import KNN, MMSE, Auto, Grid, Trend
from fastchan.maps.kriging.samples import Samples
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.kdtree import Targets

FIT_RECORDS = 500_000  # a model is fitted on at most about this many
_TILE_RECORDS = 200_000


class TiledMap(NamedTuple):
    """One transmitter's map from `build_maps`, as lazy Dask arrays.

    Attributes:
        grid: The cells.
        value_db: The level [y, x], in the records' unit.
        std_db: The standard deviation [y, x] of a new measurement, in dB; None for KNN.
        model: The estimator, with the parameters that all tiles use.
    """

    grid: Grid
    value_db: da.Array
    std_db: da.Array | None
    model: KNN | MMSE


class _Job(NamedTuple):
    tiling: Tiling
    model: Any
    trend: Trend
    boxes: NDArray[np.float64]


def _groups(part: pd.DataFrame) -> Iterator[tuple[str, NDArray[Any], NDArray[Any], NDArray[Any]]]:
    """Each transmitter's name, rows, positions and values."""
    xy, values = part[["x", "y"]].to_numpy(float), part["value_db"].to_numpy(float)
    if "cell_id" in part and part["cell_id"].isna().any():
        raise ValueError("cell_id is missing in some rows: drop them")
    groups = part.groupby("cell_id", observed=True).indices if "cell_id" in part else {"all": np.arange(len(part))}
    return ((str(name), rows, xy[rows], values[rows]) for name, rows in groups.items() if len(rows))


def _extents(part: pd.DataFrame, transmitter: Any) -> dict[str, list[float]]:
    found = {}
    with backend_for() as backend:
        for name, _, xy, values in _groups(part):
            inputs.check_values(backend, xy, values)
            box, (nearest, farthest) = inputs.bounds(backend, xy), Trend._distance_range(xy, transmitter)
            found[name] = [len(xy), box.x_min, box.y_min, nearest, box.x_max, box.y_max, farthest]
    return found


class _Evidence(NamedTuple):
    """What the second pass keeps of one transmitter."""

    subsample: NDArray[np.float64]
    moments: NDArray[np.float64]
    sample: NDArray[np.float64]  # rows of (x, y, value)


def _evidence(part: pd.DataFrame, index: int, plans: dict[str, Any], k: int) -> dict[str, _Evidence]:
    found = {}
    for name, _, xy, values in _groups(part):
        tiling, shape, share = plans[name]
        kept = np.random.default_rng(index).random(len(xy)) < share
        found[name] = _Evidence(
            tiling.halo_subsample(xy, k, share=0.005), shape._moments(np, xy, values), np.c_[xy[kept], values[kept]]
        )
    return found


def _merge(parts: list[dict[str, _Evidence]], plans: dict[str, Any], k: int) -> dict[str, _Evidence]:
    merged = {}
    for name in {name for part in parts for name in part}:
        subsample, moments, samples = zip(*(part[name] for part in parts if name in part), strict=True)
        merged[name] = _Evidence(
            plans[name][0].halo_subsample(np.vstack(subsample), k), np.sum(moments, axis=0), np.vstack(samples)
        )
    return merged


def _prepare(evidence: _Evidence, plan: Any, model: Any, k: int) -> _Job:
    """Fit or choose the model once, and size the halos for it."""
    tiling, shape, _ = plan
    xy, values, trend = evidence.sample[:, :2], evidence.sample[:, 2], shape._scaled(evidence.moments)
    if isinstance(model, Auto):
        model = clone(model).fit(xy, values).best_mmse_
        trend = clone(model).fit(xy, values).trend_
    elif isinstance(model, MMSE):
        shadowing = model.shadowing or clone(model).fit(xy, values).shadowing_
        model = clone(model).set_params(shadowing=shadowing)
        if trend.transmitter is not None:
            trend = trend._shrunk(xy, int(evidence.moments[0]), shadowing)
    stretch = 1.0 if isinstance(model, KNN) else model.shadowing.stretch
    return _Job(tiling, model, trend, tiling.halos(evidence.subsample, k, stretch))


def _address(part: pd.DataFrame, index: int, jobs: dict[str, tuple[int, _Job]]) -> NDArray[np.float64]:
    """Rows of (x, y, value, place in the input, tile): one for each tile whose halo holds the record."""
    pieces = [np.empty((0, 5))]
    for name, own_rows, xy, values in _groups(part):
        first_tile, job = jobs[name]
        rows, tiles = job.tiling.destinations(xy, job.boxes)
        pieces.append(np.column_stack([xy[rows], values[rows], index << 32 | own_rows[rows], first_tile + tiles]))
    return pieces[1] if len(pieces) == 2 else np.concatenate(pieces)


def _fill(job: _Job, tile: int, *pieces: NDArray[np.float64]) -> NDArray[np.float64]:
    records = np.concatenate(pieces)
    order = np.argsort(records[:, 3])  # ties between equally distant records go by the input's order
    xy, values = records[order, :2], records[order, 2]
    x, y = np.meshgrid(*job.tiling.centers(tile))
    targets, model = np.column_stack([x.ravel(), y.ravel()]), job.model
    if isinstance(model, KNN):
        return clone(model).fit(xy, values).predict(targets).reshape(1, *x.shape)
    with backend_for(device=model.device) as backend:
        points, targets = (backend.array(model.shadowing._warp(np, p)) for p in (xy, targets))
        samples = Samples(backend, points, backend.array(values - job.trend._at(np, *xy.T)))
        found = samples.estimate(backend, Targets.at(backend, targets), model.shadowing, model.neighbors)
        mean, std = (backend.to_host(part).reshape(x.shape) for part in found)
    return np.stack([mean + job.trend._at(np, x, y), job.trend._widened(np, x, y, std, model.shadowing)])


def _task(function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(function, pure=False)(*arguments)


def _opaque(value: Any) -> Any:
    """One key in the graph, which Dask neither searches nor copies into every task."""
    return dask.delayed(value, traverse=False)


def build_maps(
    records: Any, resolution: float, model: KNN | MMSE | Auto | None = None, tile_cells: int = 512
) -> dict[str, TiledMap]:
    """Map more records than one machine holds, tile by tile, with no seams.

    Each map equals `model.fit(xy, value_db).predict_grid(Grid.around(xy, resolution))` on that transmitter's records.
    Above 500,000 records, the shadowing is fitted on a random sample.

    Args:
        records: A Dask DataFrame or Parquet files, with x and y in metres, value_db, and optionally cell_id.
        resolution: The side of a cell, in metres.
        model: By default `maps.MMSE()`. `maps.Auto` chooses its best single MMSE model.
        tile_cells: The longest side of a tile, in cells.

    Returns:
        A map for each `cell_id`; "all" without that column.

    Raises:
        ValueError: A column is missing, a value is not finite, or the model is of another kind.
    """
    model = MMSE() if model is None else model
    if not isinstance(model, KNN | MMSE | Auto) or getattr(model, "refine", False):
        raise ValueError(f"model must be maps.KNN, maps.MMSE or maps.Auto without refine, not {model!r}")
    model = clone(model)  # a fitted one would carry its samples to every worker
    clone(model).fit([[0, 0]], [0])  # checks its options here rather than on a worker
    tile_cells = whole_number("tile_cells", tile_cells, 1, 4096)
    frame = dd.read_parquet(records) if isinstance(records, str | os.PathLike | list) else records
    if not isinstance(frame, dd.DataFrame) or not {"x", "y", "value_db"} <= set(frame.columns):
        raise ValueError("records must be a Dask DataFrame or Parquet files with the columns x, y and value_db")
    frame = frame[[name for name in ("x", "y", "value_db", "cell_id") if name in frame.columns]]
    parts, transmitter = frame.to_delayed(), getattr(model, "transmitter", None)
    k = 64 if isinstance(model, Auto) else model.k if isinstance(model, KNN) else model.neighbors
    needs_fit = (
        isinstance(model, Auto) or transmitter is not None or (isinstance(model, MMSE) and model.shadowing is None)
    )

    extents = defaultdict(list)
    for found in dask.compute(*(_task(_extents, part, transmitter) for part in parts)):
        for name, row in found.items():
            extents[name].append(row)
    if not extents:
        raise ValueError("records is empty: at least one record is needed")
    plans = {}
    for name, rows in sorted(extents.items()):
        table = np.array(rows)
        count, (*low, nearest), (*high, farthest) = (
            table[:, 0].sum(),
            table[:, 1:4].min(axis=0),
            table[:, 4:].max(axis=0),
        )
        grid = Grid.covering(inputs.Box(*low, *high), resolution)
        side = min(tile_cells, math.ceil(math.sqrt(grid.size * _TILE_RECORDS / count)))
        plans[name] = Tiling(grid, side), Trend.shape(transmitter, nearest, farthest), needs_fit * FIT_RECORDS / count

    shared = _opaque(plans)
    level = [_task(_evidence, part, index, shared, k) for index, part in enumerate(parts)]
    while len(level) > 1:
        level = [_task(_merge, level[start : start + 4], shared, k) for start in range(0, len(level), 4)]
    prepared = dask.compute(*(_task(_prepare, level[0][name], shared[name], _opaque(model), k) for name in plans))
    starts = np.cumsum([0] + [len(job.tiling) for job in prepared]).tolist()
    jobs = {name: (start, job) for name, start, job in zip(plans, starts, prepared, strict=False)}

    shared = _opaque(jobs)
    by_tile = shuffle(_address, [(part, index, shared) for index, part in enumerate(parts)], starts[-1])
    return {name: _assemble(job, by_tile[start : start + len(job.tiling)]) for name, (start, job) in jobs.items()}


def _assemble(job: _Job, by_tile: list[list[Any]]) -> TiledMap:
    bands, shared, tiles = 1 if isinstance(job.model, KNN) else 2, _opaque(job), []
    for tile, pieces in enumerate(by_tile):
        x, y = job.tiling.centers(tile)
        tiles.append(da.from_delayed(_task(_fill, shared, tile, *pieces), (bands, len(y), len(x)), float))
    across = job.tiling.shape[1]
    whole = da.block([tiles[start : start + across] for start in range(0, len(tiles), across)])
    return TiledMap(job.tiling.grid, whole[0], whole[1] if bands == 2 else None, job.model)
