"""The records that a database keeps: taking them from a log, and ageing them."""

import numpy as np
import pandas as pd

from fastchan._arrays import Rows
from fastchan.maps.logs.cells import floor_name, relabel
from fastchan.maps.logs.groups import seconds_of
from fastchan.maps.logs.log import Log
from fastchan.maps.logs.quantities import QUANTITIES
from fastchan.maps.logs.times import dated
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.projection import project, unproject
from fastchan.maps.survey.devices import device_name
from fastchan.maps.survey.packets import PACKET
from fastchan.maps.survey.scans import Role, scan_flags

# The last three are what the survey decided.
NUMBERS = [
    "x",
    "y",
    "value_db",
    "weight",
    "height_m",
    "altitude_m",
    "may_serve",
    "scan",
    "drive",
    "role",
    "pass",
    "metres",
]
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
RETIRED = 0.01  # a record with less of the weight of one nearby is in no map
_LONGEST_PAUSE_S = 120.0


def records_of(log: Log, crs: str | None, unit: str) -> pd.DataFrame:
    """The log's rows in `crs`, with the columns that a database is given."""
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
    blank = pd.Series("", records.index)  # most logs lack most labels, which then share its memory
    for name in LABELS:
        if name in table:
            records[name] = relabel(table[name], floor_name if name == "floor" else str).astype(str).array
        else:
            records[name] = "all" if name == "cell_id" else blank
    if log.quantities:
        measured = relabel(records["technology"], lambda technology: log.quantities.get(technology, ""))
        records["quantity"] = measured.mask(records["value_db"] == -np.inf, "").astype(str)
    for name in dict.fromkeys([*log.measured, *table.columns.intersection(list(QUANTITIES))]):
        records[MEASURED + name] = table[name].to_numpy(np.float32)
    for name in PACKET if "unheard" in table else ():
        records[name] = table[name].to_numpy(float)
    return records.assign(
        may_serve=np.asarray(table["serving"].fillna(True) if "serving" in table else 1, np.int8),
        scan=scan_flags(log, table),
        drive=np.asarray(pd.factorize(table["drive"], use_na_sentinel=False)[0] if "drive" in table else 0, np.int32),
        device=relabel(records["device"], device_name).astype(str) if "device" in table else blank,
    )


def measured_in(records: pd.DataFrame) -> list[str]:
    return [name.removeprefix(MEASURED) for name in records if name.startswith(MEASURED)]


def heard_rows(records: pd.DataFrame) -> pd.DataFrame:
    """Those that give a named transmitter's level."""
    return records[(records["cell_id"] != "") & (records["role"] <= Role.NEIGHBOR)]


def voting_rows(records: pd.DataFrame) -> pd.DataFrame:
    """Those that say what a receiver got: its server's level, or no service."""
    return records[(records["role"] == Role.SERVING) | (records["role"] == Role.NO_SERVICE)]


def is_driven(records: pd.DataFrame) -> bool:
    return bool((records["pass"] >= 0).mean() > 0.5)


def outings_of(records: pd.DataFrame) -> Rows:
    """A number for each time that someone went out: records, in their order, with no long pause. Else, their pass."""
    seconds = seconds_of(records)
    timed = np.r_[0, np.diff(seconds) > _LONGEST_PAUSE_S].cumsum()
    return np.where(np.isnan(seconds), timed[-1] + 2 + records["pass"].to_numpy(), timed)


def halved_with_age(records: pd.DataFrame, half_life_days: float) -> pd.Series:
    """The weights."""
    if undated := int(dated(records["time"]).isna().sum()):
        raise ValueError(f"half_life_days needs times, and {undated:,} records have no date: use old_weight")
    # A few wrong dates in the future must not age everything else.
    usual = records["time"].groupby(records["drive"]).quantile(0.95, interpolation="lower").max()
    newest = records["time"][records["time"] <= usual + pd.Timedelta(days=7)].max()
    days = ((newest - records["time"]) / pd.Timedelta(days=1)).clip(lower=0)
    return np.minimum(records["weight"], 0.5 ** (days / half_life_days))
