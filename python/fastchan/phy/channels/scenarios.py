"""The tables of TR 38.901's scenarios, at one carrier."""

import math
import tomllib
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Table = NDArray[np.float64]

NAMES = ("UMa", "UMi", "RMa", "InH", "InH-mixed")
VERSIONS = (19, 16)
LOS, NLOS, O2I = range(3)  # a link's states
SF, K, DS, ASD, ASA, ZSD, ZSA = range(7)  # the large-scale parameters, in the order of the standard's Cholesky factor
SPLIT_TAPS = 4  # the two strongest clusters have three taps each
_LEAST_CLUSTER_SPREAD_NS = 0.25


class Scenario(NamedTuple):
    """`scenarios.toml` explains the numbers. Each table has a row for each state."""

    carrier_ghz: tuple[float, float]
    site_spacing_m: float
    site_height_m: float
    least_distance_m: float
    ranges_m: tuple[float, float]
    user_heights_m: tuple[float, float, float]
    indoor_share: float
    indoor_depth_m: float
    los_correlation_m: float
    means: Table  # [state, parameter]: SF and K in dB, and the others' log10
    deviations: Table
    correlation_m: Table
    roots: Table  # [state, parameter, parameter], of the cross-correlation
    num_taps: NDArray[np.int32]
    xpr_db: Table
    constants: Table  # as the kernel DrawClusters takes them
    cluster_spreads_deg: Table  # [state, angle], without that of the zenith at the base station
    cluster_correlation_m: Table


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("scenarios.toml").read_text(encoding="utf-8"))


def _state(row: dict[str, Any], lg_carrier: float) -> dict[str, Any]:
    given = ([0, 0, row["shadowing_db"], 0], row.get("k_db", [0] * 4))
    lines = np.array([*given, *(row[f"lg_{name}"] for name in ("ds", "asd", "asa", "zsd", "zsa"))])
    correlation = np.eye(len(lines))
    correlation[np.tril_indices(len(lines), -1)] = np.concatenate(row["correlations"])
    spread_ns = max(np.dot(row["cluster_spread_ns"], [1, lg_carrier]), _LEAST_CLUSTER_SPREAD_NS)
    return {
        "means": lines[:, :2] @ [1, lg_carrier],
        "deviations": lines[:, 2:] @ [1, lg_carrier],
        "correlation_m": np.array(row["correlation_m"], float),
        "roots": np.linalg.cholesky(correlation),  # which reads only the lower triangle
        "num_taps": np.int32(row["clusters"] + SPLIT_TAPS),
        "xpr_db": np.array(row["xpr_db"], float),
        "constants": [row["delay_scaling"], row["cluster_shadowing_db"], spread_ns * 1e-9, *row["angle_scalings"]],
        "cluster_spreads_deg": np.insert(np.array(row["cluster_spreads_deg"], float), 2, 0),
        "cluster_correlation_m": float(row["cluster_correlation_m"]),
    }


@lru_cache(maxsize=64)
def scenario_at(name: str, carrier_hz: float, version: int) -> Scenario:
    table = _tables()[name.partition("-")[0]]
    lg_carrier = math.log10(table["added_ghz"] + max(carrier_hz / 1e9, table["least_ghz"]))
    rows = [table[state] | table[state].get(str(version), {}) for state in ("los", "nlos", "o2i") if state in table]
    states = [_state(row, lg_carrier) for row in rows]
    fields: dict[str, Any] = {field: np.array([state[field] for state in states]) for field in states[0]}
    return Scenario(**fields, **{field: table[field] for field in Scenario._fields if field not in fields})
