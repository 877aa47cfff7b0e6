"""`diagnose`: the three tables, and what the log cannot show."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fastchan._checks import number
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.analysis.diagnosis.causes import area_table
from fastchan.maps.analysis.diagnosis.estimates import PASS_DB, PASS_SHARE
from fastchan.maps.analysis.diagnosis.ground import LEAD, Ground
from fastchan.maps.analysis.diagnosis.handovers import RETURN_S, Events, find_events, handover_table
from fastchan.maps.analysis.diagnosis.overshoot import Homes, find_homes
from fastchan.maps.database.choosing import Floor
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.logs.technologies import SHORT_RANGE
from fastchan.maps.spatial.projection import unproject
from fastchan.maps.survey.keys import MapKey
from fastchan.maps.survey.scans import Role


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """What is wrong with one network, where and why. Make one with `diagnose`.

    Each table has `x` and `y`, and on the Earth `lat` and `lon`. Columns with `low` and `high` are the ends of 90%
    intervals, and `confidence` is the chance that a fault holds for passes in general, and not only for those driven.

    Attributes:
        areas: The bad areas, worst first: `cause`, `confidence`, `cell_ids`, `evidence`, their size, the mean level
            (`served_db`) and `quality_db`, and a shapely polygon in the database's metres (`geometry`).
        handovers: For each `from_cell_id`, `to_cell_id` and place, worst first: the `handovers`, `ping_pongs` and
            `late` ones, and the mean `step_db` in level. `cause`, `confidence` and `evidence` are set for a fault.
        cells: For each `cell_id` that served: its length, means, `bad_share` and handovers, and the `causes` that name
            it. Its place is where it is strongest.
        lacks: What the log cannot show and why, in sentences.
        thresholds: By name, those of the level and of the quantity in `quality_db`, such as {"RSRP": -110, "SINR": 0}.
        key: The network and floor.
        crs: The CRS of x and y; None for local metres.
    """

    areas: pd.DataFrame
    handovers: pd.DataFrame
    cells: pd.DataFrame
    lacks: list[str]
    thresholds: dict[str, float]
    key: MapKey
    crs: str | None


def _cell_table(ground: Ground, homes: Homes, areas: pd.DataFrame, handovers: pd.DataFrame) -> pd.DataFrame:
    count, served = len(ground.names), ground.servers >= 0
    per_metre = ground.lengths_m / np.bincount(ground.squares, ground.weights)
    columns = {"cell_id": ground.names, "x": homes.strongest[:, 0], "y": homes.strongest[:, 1]}
    columns["samples"] = np.bincount(ground.servers[served], minlength=count)
    length_m = np.bincount(ground.servers[served], (ground.weights * per_metre[ground.squares])[served], count)
    columns["length_m"] = np.where((ground.coverage.rows["pass"] >= 0).any(), length_m, np.nan)
    columns |= ground.estimate(ground.servers, ground.level, count, PASS_DB).columns("served", "db")
    columns |= ground.estimate(ground.servers, ground.quality, count, PASS_DB).columns("quality", "db")
    columns |= ground.estimate(ground.servers, ground.is_bad, count, PASS_SHARE / 2).columns("bad", "share")
    old, new = (ground.names.get_indexer(handovers[name]) for name in ("from_cell_id", "to_cell_id"))
    columns["handovers_in"] = np.bincount(new, handovers["handovers"], count).astype(int)
    for name, counted in {"handovers_out": "handovers", "ping_pongs": "ping_pongs", "late": "late"}.items():
        columns[name] = np.bincount(old, handovers[counted], count).astype(int)
    causes: dict[str, dict[str, None]] = {name: {} for name in ground.names}
    faults = handovers[handovers["cause"] != ""]
    named = [*areas["cell_ids"], *zip(faults["from_cell_id"], faults["to_cell_id"], strict=True)]
    for cause, cell_ids in zip([*areas["cause"], *faults["cause"]], named, strict=True):
        for name in cell_ids:
            causes[name][cause] = None
    table = pd.DataFrame(columns).assign(causes=pd.Series([list(own) for own in causes.values()], dtype=object))
    order = np.argsort(-np.nan_to_num(length_m * columns["bad_share"]), kind="stable")
    return table.iloc[order[columns["samples"][order] > 0]].reset_index(drop=True)


def _lacks(ground: Ground, events: Events, is_scan: bool) -> list[str]:
    has_ids, measure = len(ground.names) > 0, ground.measure
    is_cells = has_ids and ground.is_cellular
    name = measure.name if measure else ""
    reasons = {
        "The log names no cells, so it cannot show handovers, overshoot or the lack of a dominant server.": not has_ids,
        "The log has no SINR or RSRQ, and no neighbours on a known carrier, so it cannot show interference or the lack "
        "of a dominant server.": measure is None,
        f"The log has no SINR, so interference is judged by {name}, which also falls with the server's own load.": name
        in ("RSRQ", "Ec/No"),
        "The log has no SINR or RSRQ, so it shows interference only from the neighbours that it heard.": measure
        is LEAD,
        "The log has no neighbours on a known carrier, so it cannot say which cell interferes.": is_cells
        and measure is not None
        and ground.heard.empty,
        "The log has no carriers, so it cannot tell a change of band from a change of site.": is_cells
        and (ground.carriers < 0).all(),
        "Without a list of sites, overshoot shows only where a cell was also driven near its mast.": is_cells
        and not ground.coverage.sites,
        "The log does not say which transmitter of each scan served, so it cannot show handovers.": has_ids and is_scan,
        "The log has no times that order its rows, so it cannot show handovers.": has_ids
        and not is_scan
        and np.isnan(events.step_s),
        f"The log has a row only every {events.step_s:.0f} s, so it misses some handovers, and cannot show ping-pongs "
        "or late ones.": events.step_s > RETURN_S,
    }
    caveats = [f"{own[0].upper()}{own[1:]}." for own in (ground.coverage.guess, ground.coverage.blind_spot) if own]
    return caveats + [sentence for sentence, holds in reasons.items() if holds]


def _placed(table: pd.DataFrame, crs: str | None) -> pd.DataFrame:
    if crs is not None:
        for name, degrees in zip(("lon", "lat"), unproject(table[["x", "y"]].to_numpy(), crs)[::-1], strict=True):
            table.insert(list(table).index("y") + 1, name, degrees)
    return table


def _diagnose_map(database: ChannelDatabase, coverage: Coverage, sinr_threshold_db: float | None = None) -> Diagnosis:
    """`coverage` is the database's served level."""
    records = database._survey.records_of(coverage.key)
    if len(neighbors := records[records["role"] == Role.NEIGHBOR]):
        neighbors = (own := database.maps[coverage.key].current(records))[own["role"] == Role.NEIGHBOR]
    # The strongest of a scan stands in for a server, but was never handed over to.
    is_scan = bool(4 * (neighbors["may_serve"] > 0).sum() > len(coverage.rows))
    is_scan |= coverage.key.network.technology in set(SHORT_RANGE) - {"WiFi"}
    ground = Ground(coverage, neighbors, sinr_threshold_db)
    homes, events = find_homes(ground), find_events(ground, not is_scan)
    handovers, awaits_handover = handover_table(ground, events)
    areas = area_table(ground, homes, events, awaits_handover)
    cells = _cell_table(ground, homes, areas, handovers)
    thresholds = {coverage.name or "level": coverage.threshold_db}
    if ground.measure:
        thresholds[ground.measure.name] = ground.quality_threshold
    areas, handovers, cells = (_placed(own, coverage.crs) for own in (areas, handovers, cells))
    lacks = _lacks(ground, events, is_scan)
    return Diagnosis(areas, handovers, cells, lacks, thresholds, coverage.key, coverage.crs)


def diagnoses_for(database: ChannelDatabase, coverages: list[Coverage]) -> dict[MapKey, Diagnosis]:
    """Of these maps' networks, at the thresholds of those that show the level or the SINR. Layers have none."""
    found, served = {}, [own for own in coverages if own.is_served and own.key in database.maps]
    for key in () if database.recipe.scale.name else dict.fromkeys(own.key for own in served):
        alike = [own for own in served if own.key == key]
        level = next((own for own in alike if own.model is database.maps[key].model), None)
        sinr_db = next((own.threshold_db for own in alike if own.name == "SINR"), None)
        found[key] = _diagnose_map(database, level or Coverage._of_map(database, key, None), sinr_db)
    return found


def diagnose(
    database: ChannelDatabase,
    threshold_db: float | None = None,
    sinr_threshold_db: float | None = None,
    *,
    technology: str | None = None,
    operator: str | None = None,
    floor: Floor = None,
) -> Diagnosis:
    """Find one network's bad areas and their causes, and its handovers that bounce or come late.

    A phone's log of its serving cell is enough. Neighbours' rows and a list of sites are used where there are any.

    Args:
        database: From `ChannelDatabase.build` or `load`.
        threshold_db: The level that counts as covered; by default the technology's usual one.
        sinr_threshold_db: The SINR that counts as good; by default 0 dB, or LoRa's own.
        technology: Another network than the default, such as "LTE".
        operator: Another operator, by name or by MCC and MNC.
        floor: Another floor, or a height in metres.

    Returns:
        The tables `areas`, `handovers` and `cells`, and in `lacks` what the log cannot show.

    Raises:
        ValueError: The database holds no levels, or no SINR for its threshold; or a choice matches nothing.

    Examples:
        >>> x = np.arange(0, 3000, 10)
        >>> table = pd.DataFrame({"x": x, "y": 0.0, "value_db": np.where(abs(x - 1500) < 200, -118.0, -90.0)})
        >>> maps.diagnose(maps.ChannelDatabase.build(maps.Log(table, unit="dBm"))).areas["cause"].tolist()
        ['weak signal']
    """
    if not isinstance(database, ChannelDatabase):
        raise ValueError(f"expected a database from maps.ChannelDatabase.build, not {type(database).__name__}")
    if name := database.recipe.scale.name:
        raise ValueError(f"causes are found from signal levels, and this database maps {name}: use a log with levels")
    limit_db = None if sinr_threshold_db is None else number("sinr_threshold_db", sinr_threshold_db)
    found = _diagnose_map(database, Coverage.of(database, threshold_db, None, technology, operator, floor), limit_db)
    if limit_db is not None and "SINR" not in found.thresholds:
        raise ValueError(
            f"a threshold for SINR is given, and most rows of this network ({found.key.network}) have none"
        )
    return found
