"""What a map covers, how well it predicts, and where to measure next."""

from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import ndimage

from fastchan._threads import side_by_side
from fastchan.maps.analysis.areas import describe_area, place_of
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.analysis.shares import shares_passing
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.database.held_out import held_out_errors
from fastchan.maps.database.network_map import Work
from fastchan.maps.logs.quantities import DELIVERY
from fastchan.maps.survey.records import voting_rows
from fastchan.maps.survey.scans import Role

_ADVICE_SIDE = 400  # cells
_MOST_HOLES = 20


def _between(mask: Any, axis: int) -> Any:
    """The cells with a set cell on both sides along an axis."""
    return np.maximum.accumulate(mask, axis) & np.flip(np.maximum.accumulate(np.flip(mask, axis), axis), axis)


def places_to_measure(coverage: Coverage, count: int = 5) -> list[dict[str, Any]]:
    """The least known places among the routes of the widest region, kept apart from each other."""
    grid, planes = coverage._window(*coverage.regions[0], _ADVICE_SIDE)
    sampled, std, has_level = coverage.sampled_on(grid), planes[..., 1], np.isfinite(planes[..., 0])
    if not (sampled.any() and has_level.any()):
        return []
    gap = ndimage.distance_transform_edt(~sampled)
    # Between two samples of one route there is nothing left to learn.
    among = (_between(sampled, 0) | _between(sampled, 1)) & (gap > 1.5) & (planes[..., 0] != -np.inf)
    score = np.where(among, np.nan_to_num(std, nan=float(np.nanmax(std))) * gap, 0)
    rows, columns = np.indices(score.shape)
    places: list[dict[str, Any]] = []
    while len(places) < count and score.max() > 0:
        row, column = np.unravel_index(score.argmax(), score.shape)
        spread = float(coverage._values_of(planes[row, column, None])[1][0])
        place = place_of([grid.x[column], grid.y[row]], coverage.crs)
        place["gap_m"] = round(float(gap[row, column]) * grid.resolution, 2)
        places.append(place | {"std_db": None if np.isnan(spread) else round(spread, 2)})
        score[np.hypot(rows - row, columns - column) <= max(2 * gap[row, column], max(score.shape) / 10)] = 0
    return places


def _sites(database: ChannelDatabase) -> dict[str, Any] | None:
    if not (listed := len(database.recipe.sites)):
        return None
    return {"listed": listed, "unmatched": database.unmatched_sites} | {
        name: name in database.recipe.heights for name in ("terrain", "buildings")
    }


def validated(database: ChannelDatabase, coverage: Coverage, device: str | None = None) -> dict[str, Any] | None:
    """The map's error on held-out samples; None if they are too few."""
    database = database if coverage.quantity is None else database.of_quantity(coverage.quantity)
    if coverage.name == DELIVERY:  # a packet's fate is no measurement of its chance
        return None
    chosen = None if coverage.is_served else coverage.cell_ids
    records = database._survey.records_of(coverage.key)
    return held_out_errors(database.maps[coverage.key], records, Work(database.recipe, device), chosen)


def summarize(
    database: ChannelDatabase,
    coverage: Coverage,
    validation: bool = True,
    device: str | None = None,
    *,
    models: bool = True,
) -> dict[str, Any]:
    """The figures of a map's report, as `fastchan map --json` prints them.

    Args:
        database: The database that the map is from.
        coverage: The map.
        validation: Whether to measure its error on held-out passes or blocks.
        device: "cpu", "cuda" or "cuda:N". By default, where the input is.
        models: Whether to give each layer's model under "transmitters". Off any route, that fits them all.

    Returns:
        Plain data for JSON. Units are in the keys' names, and shares run from 0 to 1.
    """
    everything, database = database, database if coverage.quantity is None else database.of_quantity(coverage.quantity)
    served, records = database.maps[coverage.key], database._survey.records_of(coverage.key)
    planes, (network, floor) = coverage.tiles.flat, coverage.key
    planes, resolution = planes[~np.isnan(planes[:, 0])], coverage.tiles.recipe.resolution
    shapes = [(high - low + 1)[::-1].tolist() for low, high in coverage.regions]
    shares = shares_passing(coverage, np.array([coverage.threshold_db]))
    names = list(served.layers) if coverage.is_served else coverage.cell_ids

    def model_of(name: str) -> dict[str, Any] | None:
        return served.layers[name].model if models or not coverage.is_served else None

    return {
        "crs": database.crs,
        "unit": database.unit,
        "quantity": database.quantities.get(network),
        "quantities": everything.measured,
        "is_level": not coverage.scale.name,
        "better": coverage.scale.quantity.better,
        "phones": asdict(served.model.phones),
        "sites": _sites(everything),
        "resolution_m": resolution,
        "grid_shape": shapes[0],
        "regions": len(shapes),
        "records": len(database.records),
        "network": str(network),
        "networks": {str(other): size for other, size in database.networks.items()},
        "floor": floor or None,
        "floors": [key.floor for key in database.maps if key.network == network and key.floor],
        "rows": {role.name.lower(): int((records["role"] == role).sum()) for role in Role if role != Role.BAD_FIX},
        "decisions": database.decisions,
        "superseded_share": round(
            1 - len(coverage.rows) / max(len(coverage.rows), len(voting_rows(records)) * coverage.is_served), 4
        ),
        "passes": int(records.loc[records["pass"] >= 0, "pass"].nunique()),
        "served": served.model.description if coverage.is_served else None,
        "servers": coverage.cell_ids,
        "transmitters": dict(zip(names, side_by_side(model_of, names), strict=True)),
        "skipped": database.skipped,
        "mapped_km2": len(planes) * resolution**2 / 1e6,
        "mapped_share": round(len(planes) / sum(rows * columns for rows, columns in shapes), 4),
        "no_service_share": round(float(np.mean(planes[:, 0] == -np.inf)), 4),
        "falls_back": coverage.falls_back,
        "threshold_db": coverage.threshold_db,
        "covered_share": round(float(shares["area"][0]), 4),
        "samples_covered_share": round(float(shares["samples"][0]), 4),
        "distance_covered_share": None if shares["distance"] is None else round(float(shares["distance"][0]), 4),
        "distance_km": round(shares["driven_km"], 3),
        "route_covered_share": round(float(np.nanmean(coverage.probability_of(coverage.tiles.at(coverage.route)))), 4),
        "held_out": validated(everything, coverage, device) if validation else None,
        "holes": [describe_area(hole, coverage.crs) for hole in coverage.holes[:_MOST_HOLES]],
        "measure_next": places_to_measure(coverage),
    }
