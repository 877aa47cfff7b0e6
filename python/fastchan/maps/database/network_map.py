"""One network's maps on one floor: fitting them, and how much of them an update can keep."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastchan._arrays import Vector
from fastchan._progress import Bar
from fastchan.maps.database.layer import Layer
from fastchan.maps.database.layer_set import BestOf, FittedLayer, LayerSet, LayerSource, fit_all
from fastchan.maps.database.rendering import Ground, render, render_layer
from fastchan.maps.database.tile_map import SERVER, TileMap
from fastchan.maps.database.tiles import SIDE, Tiles
from fastchan.maps.logs.groups import run_starts
from fastchan.maps.model.layers import MIN_CELLS
from fastchan.maps.model.model import NetworkModel
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.model.region import Region, fit_network, regions_of
from fastchan.maps.model.samples import servers_of
from fastchan.maps.survey.scans import Role

Mapper = Callable[..., Iterable[FittedLayer]]

_MOST_UNFITTED = 0.04  # of a region's rows, which moves its model by less than a fit's own error


class Work(NamedTuple):
    """What maps are fitted with, and where."""

    recipe: Recipe
    device: str | None = None
    mapper: Mapper = map


@dataclass(frozen=True, eq=False)
class NetworkMap:
    served: TileMap
    model: NetworkModel
    sources: dict[str, LayerSource]
    weights: pd.Series | None = None  # of the records in it, against the newest nearby; None if it was loaded

    @cached_property
    def layers(self) -> dict[str, Layer]:
        return {name: Layer(source, self.served) for name, source in self.sources.items()}

    @cached_property
    def _all_layers(self) -> LayerSet:
        return LayerSet(self.sources, self.served.tiles.recipe.of_layers)

    def _set_of(self, names: list[str]) -> LayerSet:
        return LayerSet({name: self.sources[name] for name in names}, self.served.tiles.recipe.of_layers)

    def best_of(self, names: list[str]) -> BestOf:
        """A lone layer leaves the others unfitted."""
        return BestOf(self._all_layers if len(names) > 1 else self._set_of(names), names)

    def tiles_of(self, names: list[str]) -> Tiles:
        """The best of these layers, which the plane of servers numbers."""
        return self.served.rendered(BestOf(layers := self._set_of(names), names), layers.recipe, layers.keys)

    def current(self, records: pd.DataFrame) -> pd.DataFrame:
        """Those of its `records` that newer ones have not superseded, with their weights."""
        if (weights := self.weights) is None:
            weights = _weights(regions_of(records, self.served.tiles.recipe, self.model.phones, None))
        records = records.assign(weight=weights)
        return records if len(weights) == len(records) else records.dropna(subset="weight")


def _weights(regions: list[Region]) -> pd.Series:
    return pd.concat([own.records["weight"] for own in regions])


def servers_in(regions: list[Region]) -> list[str]:
    parts = (own.records[["cell_id", "role"]] for own in regions)
    return sorted({name for own in parts for name in servers_of(own[own["role"] == Role.SERVING])})


def _cells_by_id(region: Region) -> pd.Series:
    """The cells that hold each transmitter's records; none if they all lie outside the clipping area."""
    recipe, (ids, names) = region.recipe.of_layers, pd.factorize(region.heard["cell_id"])
    cells = recipe.cells_of(region.heard[["x", "y"]].to_numpy())
    column, row = (axis - axis.min(initial=axis.max(initial=0)) for axis in cells.T)
    keys = np.sort((row * (column.max(initial=0) + 1) + column) * len(names) + ids)
    counts = np.bincount(keys[run_starts(keys)] % max(len(names), 1), minlength=len(names))
    counts[names.isin(list(region.sites))] += MIN_CELLS
    if recipe.area is not None:
        counts *= np.bincount(ids, recipe.inside(recipe.centers(cells)), len(names)) > 0
    return pd.Series(counts, names)


def _fit_layer(name: str, regions: list[Region]) -> FittedLayer:
    joints = [own.joint if name in own.sites else None for own in regions]
    return render_layer(regions[0].recipe.of_layers, [own.transmitter(name) for own in regions], joints)


def _known_model(name: str, region: Region) -> dict[str, Any] | None:
    is_own = name in region.sites or region.transmitter(name).uses_estimator
    return None if is_own else json.loads(json.dumps(region.model.description))


def layer_sources(regions: list[Region], work: Work, kept: Mapping[str, LayerSource]) -> dict[str, LayerSource]:
    """They are fitted on first use; or now by another mapper, whose cluster may be gone by then."""
    cells = [_cells_by_id(own) for own in regions]
    where: dict[str, list[Region]] = {}
    for region, counts in zip(regions, cells, strict=True):
        for name in counts.index[counts > 0]:
            where.setdefault(name, []).append(region)
    totals = pd.concat(cells).groupby(level=0).sum()
    sources = {
        name: kept.get(name)
        or LayerSource(partial(_fit_layer, name, where[name]), partial(_known_model, name, where[name][0]))
        for name in sorted(totals.index[totals >= MIN_CELLS])
    }
    if work.mapper is not map:
        names = [name for name in sources.keys() - kept.keys() if not any(name in own.sites for own in where[name])]
        parts = ([own.transmitter(name) for own in where[name]] for name in names)
        with Bar("Mapping transmitters") as bar:
            for done, fitted in enumerate(work.mapper(partial(render_layer, work.recipe.of_layers), parts)):
                sources[names[done]] = LayerSource(fitted)
                bar((done + 1) / len(names))
    return sources


def fit_map(records: pd.DataFrame, work: Work, kept: Mapping[str, LayerSource] | None = None) -> NetworkMap:
    """The layers in `kept` are not fitted again."""
    recipe, (phones, regions) = work.recipe, fit_network(records, work.recipe, work.device)
    servers = servers_in(regions)
    fields = [own.served(servers) for own in regions]
    served = TileMap(Tiles.stacked([render(recipe, field) for field in fields]), servers)
    sources = layer_sources(regions, work, kept or {})
    # A missing torch or a bad position is an error of the build, and not of some later query.
    fit_all([own for name, own in sources.items() if recipe.refine or name in recipe.positions])
    model = NetworkModel(phones, tuple(own.model for own in regions), fields[0].description)
    return NetworkMap(served, model, sources, _weights(regions))


def _under_model(model: NetworkModel, records: pd.DataFrame, changed: pd.Index, work: Work) -> list[Region] | None:
    """The records' regions under the model, if it still stands for them and each place depends only on those near."""
    regions = regions_of(records, work.recipe, model.phones, work.device)
    is_local = not work.recipe.sites and not any(own.layers_share for own in model.regions)
    known_phones = set(records["device"].unique()) <= {model.phones.reference, *model.phones.offsets_db}
    if not (is_local and known_phones and len(regions) == len(model.regions)):
        return None
    for region, own in zip(regions, model.regions, strict=True):
        holds_anchor = ((region.given["x"] == own.anchor[0]) & (region.given["y"] == own.anchor[1])).any()
        unfitted = max(len(region.given) - own.fitted_rows, changed.isin(region.given.index).sum())
        if not holds_anchor or unfitted > _MOST_UNFITTED * own.fitted_rows:
            return None
    return [region.with_model(own) for region, own in zip(regions, model.regions, strict=True)]


def update_map(before: NetworkMap, records: pd.DataFrame, changed: pd.DataFrame, work: Work) -> NetworkMap:
    """For records of which only those in `changed` are new or decided otherwise."""
    if (regions := _under_model(before.model, records, changed.index, work)) is None:
        return fit_map(records, work)
    recipe, old = work.recipe, before.served
    servers, parts, touched = sorted({*old.servers, *servers_in(regions)}), [], set(changed["cell_id"].unique())
    for region in regions:
        if len(xy := changed.loc[changed.index.isin(region.given.index), ["x", "y"]].to_numpy()):
            # A cell draws on samples beyond its reach where they are sparse, and a change moves old records too.
            margin_m = 1.5 * region.model.reach_m + 2 * region.model.change_m * region.changes.any
            # Whole tiles are rendered, each from the samples within twice the reach of its cells.
            nearby = region.around(xy, margin_m + 1.5 * SIDE * recipe.resolution + 2 * region.model.reach_m)
            parts.append(render(recipe, nearby.served(servers), Ground(recipe, xy, margin_m).tile_keys()))
            touched |= set(region.given["cell_id"].unique()) if region.changes.any else set()
    numbers: Vector = np.r_[pd.Index(servers).get_indexer(old.servers), -1].astype(float)
    tiles = replace(old.tiles, planes=old.tiles.planes.copy())
    named = tiles.flat[:, SERVER] >= 0
    tiles.flat[named, SERVER] = numbers[tiles.flat[named, SERVER].astype(np.intp)]
    # A layer that still awaits its fit would keep the old records alive, and comes out the same from the new ones.
    kept = {name: own for name, own in before.sources.items() if name not in touched and not own.awaits_fit}
    served = TileMap(Tiles.stacked([*parts, tiles]), servers)
    return NetworkMap(served, before.model, layer_sources(regions, work, kept), _weights(regions))
