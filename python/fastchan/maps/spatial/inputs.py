"""Checks of positions, values and grids of values."""

import math
import re
import warnings
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastchan import _jobs as jobs
from fastchan._arrays import Vector
from fastchan._backend import Array, Backend

MAX_POSITION_M = 1e9
MAX_VALUE_DB = 1e6
MAX_POINTS = 2**28  # the index shares a 64-bit key with the distance
MAX_GRID_CELLS = 2**28

# A local frame has its origin near the survey; UTM's is at least 166 km from any place in the zone.
_LOCAL_FRAME_M = 100e3
_EAST_WORDS = {"x", "east", "easting", "lon", "lng", "long", "longitude"}
_NORTH_WORDS = {"y", "north", "northing", "lat", "latitude"}


class Box(NamedTuple):
    x_min: float
    y_min: float
    x_max: float
    y_max: float

    @property
    def diagonal(self) -> float:
        return math.hypot(self.x_max - self.x_min, self.y_max - self.y_min)


def corners(xy: Vector) -> tuple[Vector, Vector]:
    """The least and the greatest (x, y). A column at a time is 20 times as fast as `xy.min(axis=0)`."""
    return np.array([axis.min() for axis in xy.T]), np.array([axis.max() for axis in xy.T])


def longer_side(xy: Vector) -> float:
    low, high = corners(xy)
    return float((high - low).max())


def _refuse_north_first(columns: Any) -> None:
    names = [name for name in columns if isinstance(name, str)]
    if len(names) != 2:
        return
    first, second = (set(re.findall("[a-z]+", name.lower())) for name in names)
    if first & _NORTH_WORDS and second & _EAST_WORDS:
        raise ValueError(
            f"the columns {names} put north before east, but positions are x east, then y north, in metres: "
            f"select {names[::-1]} and project any degrees, or pass an array if the names mislead"
        )


def positions(backend: Backend, xy: Any) -> Array:
    """`xy` as [n, 2] float64. Whether it is finite is left to the kernel that reads it first."""
    if type(xy) is not np.ndarray:
        _refuse_north_first(getattr(xy, "columns", ()))
        if hasattr(xy, "toarray"):
            raise ValueError("xy is sparse, and positions must be dense: pass xy.toarray()")
    xy = backend.array(xy, name="xy")
    if xy.shape == (0,):
        return xy.reshape(0, 2)
    if xy.ndim != 2 or xy.shape[1] != 2:
        hint = ". Reshape your data: one position is [[x, y]]" if xy.ndim == 1 else ""
        raise ValueError(f"xy must have shape [n, 2], x east and y north in metres, not {list(xy.shape)}{hint}")
    if len(xy) > MAX_POINTS:
        raise ValueError(f"xy has {len(xy):,} rows and the limit is {MAX_POINTS:,}: work in parts")
    return xy


def records(backend: Backend, xy: Any, value_db: Any) -> tuple[Array, Array]:
    xy, values = positions(backend, xy), backend.array(value_db, name="value_db")
    if values.shape != (len(xy),):
        raise ValueError(f"value_db must have shape [{len(xy)}], one for each row of xy, not {list(values.shape)}")
    if len(xy) == 0:
        raise ValueError("xy and value_db are empty: at least one record is needed")
    return xy, values


def weighted(backend: Backend, xy: Array, values: Array, sample_weight: Any) -> tuple[Array, Array, Array | None]:
    """The records and a copy of their weights, without the rows of weight 0."""
    if sample_weight is None:
        return xy, values, None
    weights = backend.array(sample_weight, name="sample_weight")
    if weights.shape != (len(xy),) or not ((weights == 0) | ((weights >= 1e-9) & (weights <= 1e9))).all():
        raise ValueError(f"sample_weight must hold {len(xy)} numbers from 1e-9 to 1e9, or 0 to leave a row out")
    kept = backend.xp.flatnonzero(weights)
    if len(kept) == 0:
        raise ValueError("sample_weight is zero in every row: at least one record is needed")
    return (xy, values, weights.copy()) if len(kept) == len(xy) else (xy[kept], values[kept], weights[kept])


def refuse_row(backend: Backend, row: int, xy: Array, values: Array | None = None) -> NoReturn:
    position = backend.to_host(xy[row])
    if values is not None and np.all(np.abs(position) <= MAX_POSITION_M):
        name, found, limit = "value_db", float(values[row]), MAX_VALUE_DB
    else:
        name, found, limit = "xy", position.tolist(), MAX_POSITION_M
    raise ValueError(
        f"{name} is {found} in row {row}; it must be finite and within ±{limit:g}, not NaN or inf: drop that row"
    )


def bounds(backend: Backend, xy: Array) -> Box:
    """The box around `xy`, which is checked on the way."""
    out = backend.xp.empty(5)
    backend.run(jobs.Bounds(xy=xy, count=len(xy), limit=MAX_POSITION_M, out=out))
    *box, bad_row = out.tolist()
    if bad_row >= 0:
        refuse_row(backend, int(bad_row), xy)
    return Box(*box)


def check_values(backend: Backend, xy: Array, values: Array) -> None:
    if not (values.min() >= -MAX_VALUE_DB and values.max() <= MAX_VALUE_DB):
        refuse_row(backend, int(backend.xp.argmin(abs(values) <= MAX_VALUE_DB)), xy, values)


def _could_be_degrees(box: Box, beyond: float) -> bool:
    """Whether `box` fits latitude and longitude in either order, and reaches more than `beyond` from 0."""
    nearer, farther = sorted([max(abs(box.x_min), abs(box.x_max)), max(abs(box.y_min), abs(box.y_max))])
    return nearer <= 90 and beyond < farther <= 180


def refuse_degrees(fitted: Box, asked: Box, advice: str | None = None) -> None:
    """Refuse positions that look like degrees, asked of samples in a projected system such as UTM.

    Samples in a local frame may well be asked about near its origin, so there nothing is refused.
    """
    if asked.x_max > 180 or asked.y_max > 180:
        return
    from_origin = math.hypot(max(fitted.x_min, -fitted.x_max, 0), max(fitted.y_min, -fitted.y_max, 0))
    if from_origin > _LOCAL_FRAME_M and from_origin > fitted.diagonal and _could_be_degrees(asked, beyond=0):
        raise ValueError(
            f"positions near ({asked.x_min:.6g}, {asked.y_min:.6g}) look like degrees, but the samples are in metres, "
            f"{from_origin / 1000:,.0f} km away near ({fitted.x_min:.0f}, {fitted.y_min:.0f}): "
            + (advice or "project latitude and longitude to the samples' coordinate system, x east and y north")
        )


def warn_if_degrees(box: Box) -> None:
    span = max(box.x_max - box.x_min, box.y_max - box.y_min)
    if _could_be_degrees(box, beyond=5) and 0 < span < 1:
        warnings.warn(
            f"xy spans only {span:.3g} around ({box.x_min:.4g}, {box.y_min:.4g}), which looks like degrees; "
            "positions are in metres: project them, or use maps.read_log",
            stacklevel=3,
        )


def value_grid(backend: Backend, values: Any) -> Array:
    values = backend.array(values, name="the grid")
    if values.ndim != 2 or values.size == 0:
        raise ValueError(f"the grid must have shape [y, x] and not be empty, not {list(values.shape)}")
    if values.size > MAX_GRID_CELLS:
        raise ValueError(f"the grid has {values.size:,} cells and the limit is {MAX_GRID_CELLS:,}: work in tiles")
    return values


def refuse_grid(backend: Backend, values: Array) -> NoReturn:
    """Say why a grid cannot be filled: a value out of range, or none at all."""
    bad = abs(values) > MAX_VALUE_DB
    if not bad.any():
        raise ValueError("the grid is all NaN: at least one cell must hold a sample")
    row, column = divmod(int(backend.xp.argmax(bad)), values.shape[1])
    raise ValueError(
        f"the grid holds {float(values[row, column])} in row {row}, column {column}; "
        f"values must be finite and within ±{MAX_VALUE_DB:g}: mark an empty cell with NaN"
    )


def like_input(backend: Backend, result: Array, given: Any) -> Array:
    """`result` for the caller, in float32 if that is what they gave."""
    single = str(getattr(given, "dtype", "")).endswith("float32")
    return backend.give(result.astype(np.float32) if single else result)
