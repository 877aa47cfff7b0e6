"""The records that a database keeps: taking them from a log, with their roles and passes, and ageing them."""

import re
from enum import IntEnum

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan.maps.logs.cells import floor_name, relabel
from fastchan.maps.logs.quantities import QUANTITIES
from fastchan.maps.logs.read import Log
from fastchan.maps.logs.scans import serving_rows
from fastchan.maps.logs.tracks import find_passes, find_tracks, group_numbers, run_starts
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.lattice import find_lattice
from fastchan.maps.spatial.projection import project, unproject
from fastchan.maps.spatial.resolution import spacing
from fastchan.maps.spatial.squares import square_numbers

NUMBERS = ["x", "y", "value_db", "weight", "height_m", "altitude_m", "role", "pass", "may_serve"]
LABELS = [
    "cell_id",
    "technology",
    "operator",
    "carrier",
    "floor",
    "quantity",
    "band",
    "ssid",
    "operator_name",
    "device",
]
MEASURED = "measured "  # before a quantity's name, it heads that quantity's column
_IMEI = r"(\d{8})\d{6,8}"
_LEAST_LATTICE_SIDE = 5  # fewer rows than this are the lanes of a road
_LATTICE_ROWS = 50_000  # these show the lattice of a survey up to 10,000 places wide
SUPERSEDED = 0.01  # of the weight of a record nearby


class Role(IntEnum):
    SERVING = 0
    NEIGHBOR = 1  # heard, but not the server of its scan
    NO_SERVICE = 2
    BAD_FIX = 3  # kept, but in no map


def records_of(log: Log, crs: str | None, unit: str) -> pd.DataFrame:
    """The log's rows in `crs`, with every column that a database keeps."""
    if not isinstance(log, Log):
        raise ValueError(f"expected a log from maps.read_log, not {type(log).__name__}")
    if log.unit != unit:
        raise ValueError(
            f"the log is in {log.unit} and the database in {unit}: they cannot be mixed; --value chooses the column"
        )
    if (log.crs is None) != (crs is None):
        raise ValueError(
            f"the log is in {log.crs or 'local metres'} and the database in {crs or 'local metres'}: "
            "give the crs of the x and y columns"
        )
    table = log.rows
    records = pd.DataFrame({name: table[name].to_numpy(float) for name in NUMBERS[:3]}).assign(weight=1.0)
    if crs is not None and log.crs is not None and log.crs != crs:
        records[["x", "y"]] = project(*unproject(records[["x", "y"]].to_numpy(), log.crs), crs)
    sizes = records["x"].abs(), records["y"].abs(), records["value_db"].replace(-np.inf, 0).abs()
    if records.empty or not all((size <= inputs.MAX_POSITION_M).all() for size in sizes):
        raise ValueError("the log's table must hold at least one row, with finite x, y and value_db in each")
    for name in "height_m", "altitude_m":
        records[name] = table[name].to_numpy(float) if name in table else np.nan
    records["time"] = table["time"].to_numpy("datetime64[ms]") if "time" in table else np.datetime64("NaT", "ms")
    for name in LABELS:
        given = relabel(table[name], floor_name if name == "floor" else str) if name in table else None
        records[name] = "all" * (name == "cell_id") if given is None else given.astype(str).array
    if log.quantities:
        measured = relabel(records["technology"], lambda technology: log.quantities.get(technology, ""))
        records["quantity"] = measured.mask(records["value_db"] == -np.inf, "").astype(str)
    columns = {name: table[name].to_numpy() for name in ("serving", "drive") if name in table}
    for name in dict.fromkeys([*log.measured, *table.columns.intersection(list(QUANTITIES))]):
        columns[MEASURED + name] = table[name].to_numpy(np.float32)
    records = with_roles(records.assign(**columns), by_gps=crs is not None)
    # An IMEI names a person's phone, and its first eight digits only the model, which is what reads alike.
    return records.assign(
        device=relabel(records["device"], lambda name: re.sub(f"^{_IMEI}$", r"TAC \1", name)).astype(str)
    )


def measured_in(records: pd.DataFrame) -> list[str]:
    return [name.removeprefix(MEASURED) for name in records if name.startswith(MEASURED)]


def with_roles(rows: pd.DataFrame, by_gps: bool) -> pd.DataFrame:
    """Records from rows in their logs' order. Each gets a `role`, and a `pass`, which is -1 if it follows no route."""
    role = np.where(serving_rows(rows), Role.SERVING, Role.NEIGHBOR).astype(np.int8)
    role[rows["value_db"] == -np.inf] = Role.NO_SERVICE
    passes = np.full(len(rows), -1, np.int32)
    if not _is_grid_survey(rows[role != Role.NEIGHBOR]):
        count = 0
        for track in find_tracks(rows):
            passes[track.rows] = count + find_passes(track, by_gps)
            count = passes[track.rows[-1]] + 1
    rows = rows.assign(**{"role": role, "pass": passes, "may_serve": np.asarray(rows.get("serving", 1), np.int8)})
    return rows[[*NUMBERS, "time", *LABELS, *(MEASURED + name for name in measured_in(rows))]]


def _is_grid_survey(rows: pd.DataFrame) -> bool:
    """Whether an area was sampled on a lattice, once. Listed row by row, that would look like a route."""
    rows = rows[:_LATTICE_ROWS]
    places = group_numbers(rows, ["x", "y", "floor", "height_m", "altitude_m", "technology", "operator"])
    if rows.empty or len(run_starts(places)) > 1.3 * (places.max() + 1):
        return False
    xy = rows[["x", "y"]].to_numpy()
    if (lattice := find_lattice(xy, spacing(xy))) is None:
        return False
    return all(len(np.unique(axis)) >= _LEAST_LATTICE_SIDE for axis in ((xy - lattice.origin) / lattice.step).round().T)


def heard_rows(records: pd.DataFrame) -> pd.DataFrame:
    """Those that name a transmitter and its level."""
    return records[(records["cell_id"] != "") & (records["role"] != Role.NO_SERVICE)]


def is_driven(records: pd.DataFrame) -> bool:
    return bool((records["pass"] >= 0).mean() > 0.5)


def with_joint_scans(records: pd.DataFrame, first_new: int) -> pd.DataFrame:
    """With the roles settled again where old and new records were taken at once, as by two gateways."""
    times, serving = records["time"], records["role"] == Role.SERVING
    at_once = serving & times.between(times[first_new:].min(), times[first_new:].max())
    if at_once[:first_new].any() and times[at_once].nunique() > 1:
        records.loc[records.index[at_once][~serving_rows(records[at_once])], "role"] = Role.NEIGHBOR
    return records


def halved_with_age(records: pd.DataFrame, first_new: int, half_life_days: float) -> pd.DataFrame:
    if undated := int(records["time"].isna().sum()):
        raise ValueError(f"half_life_days needs times, and {undated:,} records have none: use old_weight")
    # A few wrong dates in the future, as after a GPS week rollover, must not age everything else.
    usual = max(
        part["time"].quantile(0.95, interpolation="lower") for part in (records[:first_new], records[first_new:])
    )
    newest = records["time"][records["time"] <= usual + pd.Timedelta(days=7)].max()
    days = ((newest - records["time"]) / pd.Timedelta(days=1)).clip(lower=0)
    return records.assign(weight=np.minimum(records["weight"], 0.5 ** (days / half_life_days)))


def current(records: pd.DataFrame, resolution: float) -> pd.DataFrame:
    """The records that newer ones nearby have not superseded, weighted against the newest of those.

    So a cell that no longer serves where it did is retired, while old ground that nobody drove again stays mapped.
    """
    weights: NDArray[np.float64] = records["weight"].to_numpy().clip(1e-300)
    if np.ptp(weights) == 0:
        return records.assign(weight=1.0)
    xy = records[["x", "y"]].to_numpy()
    side = 3 * max(resolution, spacing(xy), spacing(xy[weights >= weights.max() / 2]))
    # Four shifted grids, so that records within half a square of each other always share one.
    shifts = side / 2 * np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
    newest = [pd.Series(weights).groupby(square_numbers(xy + shift, side)).transform("max") for shift in shifts]
    relative = weights / np.max(newest, axis=0)
    return records.assign(weight=relative)[relative >= SUPERSEDED]
