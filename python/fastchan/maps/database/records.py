"""The records that a database keeps: taking them from a log, ageing them, and sizing a grid for them."""

import numpy as np
import pandas as pd

from fastchan._checks import number, positive
from fastchan.maps.logs import Log
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.lattice import find_lattice
from fastchan.maps.spatial.projection import project, unproject
from fastchan.maps.spatial.resolution import round_length, round_resolution, spacing

NUMBERS = ["x", "y", "value_db", "weight"]
LABELS = ["cell_id", "technology", "operator", "carrier"]
_TOTAL_CELLS = 2_500_000  # over the layers' sampled extents, at a chosen resolution
_LONGEST_SIDE = 4000
_FINEST_GPS_M = 2.0


def records_of(log: Log, crs: str | None, unit: str) -> pd.DataFrame:
    """The log's rows in `crs`, with every column that a database keeps."""
    if not isinstance(log, Log):
        raise ValueError(f"expected a log from maps.read_log, not {type(log).__name__}")
    if log.unit != unit:
        raise ValueError(f"the log is in {log.unit} and the database in {unit}: they cannot be mixed")
    if (log.crs is None) != (crs is None):
        raise ValueError(
            f"the log is in {log.crs or 'local metres'} and the database in {crs or 'local metres'}: "
            "give the crs of the x and y columns"
        )
    table = log.table
    records = pd.DataFrame({name: table[name].to_numpy(float) for name in NUMBERS[:3]}).assign(weight=1.0)
    if crs is not None and log.crs is not None and log.crs != crs:
        records[["x", "y"]] = project(*unproject(records[["x", "y"]].to_numpy(), log.crs), crs)
    if records.empty or not (records.abs() <= inputs.MAX_POSITION_M).to_numpy().all():
        raise ValueError("the log's table must hold at least one row, with finite x, y and value_db in each")
    records["time"] = table["time"].to_numpy("datetime64[ms]") if "time" in table else np.datetime64("NaT", "ms")
    for name in LABELS:
        records[name] = table[name].astype(str).array if name in table else "all" * (name == "cell_id")
    return records


def aged(old: pd.DataFrame, new: pd.DataFrame, half_life_days: float | None, old_weight: float) -> pd.DataFrame:
    old = old.assign(weight=old["weight"] * number("old_weight", old_weight, 0, 1))
    records = pd.concat([old, new], ignore_index=True)
    if half_life_days is not None:
        if undated := int(records["time"].isna().sum()):
            raise ValueError(f"half_life_days needs times, and {undated:,} records have none: use old_weight")
        # A few wrong dates in the future, as after a GPS week rollover, must not age everything else.
        usual = max(part["time"].quantile(0.95, interpolation="lower") for part in (old, new))
        newest = records["time"][records["time"] <= usual + pd.Timedelta(days=7)].max()
        days = ((newest - records["time"]) / pd.Timedelta(days=1)).clip(lower=0)
        records["weight"] = np.minimum(records["weight"], 0.5 ** (days / positive("half_life_days", half_life_days)))
    return records


def count_missing(records: pd.DataFrame, among: pd.DataFrame) -> int:
    """How many of `records` are not `among` the others."""
    columns = ["x", "y", "value_db", "time", "cell_id"]
    own, others = (pd.util.hash_pandas_object(table[columns], index=False) for table in (records, among))
    return int((~own.isin(others)).sum())


def choose_cells(records: pd.DataFrame, resolution: float | None, by_gps: bool) -> tuple[float, tuple[float, float]]:
    """The resolution and the origin. Samples on a lattice keep it; otherwise cells suit a typical transmitter."""
    xy = records[["x", "y"]].to_numpy()
    lattice = find_lattice(xy, spacing(xy))
    if lattice is not None and resolution in (None, lattice.step):
        return lattice
    if resolution is None:
        groups = records.groupby("cell_id")[["x", "y"]]
        largest = groups.size().nlargest(9).index
        typical = float(
            np.median([round_resolution(own := groups.get_group(name).to_numpy(), spacing(own)) for name in largest])
        )
        area = float((groups.max() - groups.min()).prod(axis=1).sum())
        resolution = round_length(
            max(typical, by_gps * _FINEST_GPS_M, (area / _TOTAL_CELLS) ** 0.5, np.ptp(xy, axis=0).max() / _LONGEST_SIDE)
        )
    return positive("resolution", resolution), (0.0, 0.0)
