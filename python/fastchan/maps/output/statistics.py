"""What a map covers, how well it predicts, and where to measure next."""

from typing import Any

import numpy as np
from scipy import ndimage

from fastchan._progress import tracked
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.database.layer import CellMeans
from fastchan.maps.database.records import NUMBERS
from fastchan.maps.estimators.validation import BlockFolds, validate
from fastchan.maps.output.coverage import Coverage
from fastchan.maps.spatial.projection import unproject

_MIN_CELLS = 10
_VALIDATED_TRANSMITTERS = 5
_VALIDATION_BUDGET = 20_000  # samples refitted for each kind of split
_ADVICE_SIDE = 400  # cells


def held_out_errors(database: ChannelDatabase, cell_ids: list[str], device: str | None = None) -> dict[str, Any]:
    """The model refitted from scratch without some cells and scored on them, for the largest transmitters."""
    records = database.records[database.records["cell_id"].isin(cell_ids)]
    sizes = {name: np.count_nonzero(database.layers[name].count) for name in cell_ids}
    names = [name for name in sorted(sizes, key=sizes.__getitem__, reverse=True) if sizes[name] >= _MIN_CELLS]
    names = names[:_VALIDATED_TRANSMITTERS]
    # Each fold of a refined model trains a network, so those get one.
    folds = (
        1
        if database.recipe.refine
        else int(np.clip(_VALIDATION_BUDGET // (1 + sum(sizes[n] + 1000 for n in names)), 1, 5))
    )
    scores: dict[str, list[Any]] = {"random": [], "blocks": []}
    for name in tracked(names, "Validating"):
        means = CellMeans.of(records.loc[records["cell_id"] == name, NUMBERS].to_numpy(), database.recipe)
        for split, found in scores.items():
            if split == "random" or BlockFolds().fold_of(means.xy).max() == 4:
                model = database.recipe.estimator(name, device)
                found.append(validate(model, means.xy, means.values, split, folds, sample_weight=means.weights))
    result: dict[str, Any] = {"transmitters": names}
    for split, found in scores.items():
        rmse, inside, counts = np.array(found).reshape(-1, 3).T
        result[split] = (
            None
            if not found
            else {
                "rmse_db": round(float(np.sqrt(np.average(rmse**2, weights=counts))), 3),
                "coverage_90": round(float(np.average(inside, weights=counts)), 3),
                "samples": int(counts.sum()),
            }
        )
    return result


def _between(mask: Any, axis: int) -> Any:
    """The cells with a set cell on both sides along an axis."""
    return np.maximum.accumulate(mask, axis) & np.flip(np.maximum.accumulate(np.flip(mask, axis), axis), axis)


def places_to_measure(coverage: Coverage, count: int = 5) -> list[dict[str, Any]]:
    """The least known places among the routes, kept apart from each other."""
    step, grid = max(coverage.grid.shape) // _ADVICE_SIDE + 1, coverage.grid
    sampled, std = ndimage.maximum_filter(coverage.sampled, step)[::step, ::step], coverage.std_db[::step, ::step]
    gap = ndimage.distance_transform_edt(~sampled)
    among = _between(sampled, 0) | _between(sampled, 1)
    score = np.where(among, np.nan_to_num(std, nan=float(np.nanmax(coverage.std_db))) * gap, 0)
    rows, columns = np.indices(score.shape)
    places: list[dict[str, Any]] = []
    while len(places) < count and score.max() > 0:
        row, column = np.unravel_index(score.argmax(), score.shape)
        x, y, spread = float(grid.x[column * step]), float(grid.y[row * step]), float(std[row, column])
        place = {
            "x": round(x, 3),
            "y": round(y, 3),
            "gap_m": round(float(gap[row, column]) * step * grid.resolution, 2),
        }
        if coverage.crs is not None:
            lat, lon = unproject([x, y], coverage.crs)
            place |= {"lat": round(float(lat[0]), 6), "lon": round(float(lon[0]), 6)}
        places.append(place | {"std_db": None if np.isnan(spread) else round(spread, 2)})
        score[np.hypot(rows - row, columns - column) <= max(2 * gap[row, column], max(score.shape) / 10)] = 0
    return places


def summarize(
    database: ChannelDatabase, coverage: Coverage, validation: bool = True, device: str | None = None
) -> dict[str, Any]:
    """Plain data for JSON."""
    known, names = coverage.best >= 0, coverage.cell_ids
    return {
        "crs": database.crs,
        "unit": database.unit,
        "resolution_m": coverage.grid.resolution,
        "grid_shape": list(coverage.grid.shape),
        "records": len(database.records),
        "network": str(database.network_of(names[0])),
        "networks": {str(network): size for network, size in database.networks.items()},
        "transmitters": {name: database.layers[name].model for name in names},
        "skipped": database.skipped,
        "mapped_km2": float(known.sum()) * coverage.grid.resolution**2 / 1e6,
        "mapped_share": round(float(known.mean()), 4),
        "threshold_db": coverage.threshold_db,
        "covered_share": round(float(coverage.probability[known].sum() / max(known.sum(), 1)), 4),
        "held_out": held_out_errors(database, names, device) if validation else None,
        "measure_next": places_to_measure(coverage),
    }
