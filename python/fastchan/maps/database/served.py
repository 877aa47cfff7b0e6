"""The served level of one network on one floor, and the layers of its transmitters."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._progress import Bar
from fastchan.maps.database.atlas import Atlas, LayerAtlas, best_of
from fastchan.maps.database.driven import PassModel, fit_pass_model, ranked_passes, servers_of
from fastchan.maps.database.holes import ServiceVote
from fastchan.maps.database.layer import Layer, fit_layer, uses_passes
from fastchan.maps.database.recipe import Recipe
from fastchan.maps.database.records import Role, current, is_driven
from fastchan.maps.database.tiles import Tiles, check_size
from fastchan.maps.logs.tracks import group_numbers
from fastchan.maps.spatial.regions import find_regions
from fastchan.maps.spatial.resolution import spacing

Vector = NDArray[np.float64]
Mapper = Callable[..., Iterable[Layer | None]]

FOLDS = 5
LEAST_REPEATED_SHARE = 0.2  # of the rows, with another pass beside them
_TRIAL_PLACES = 500  # fewer cannot show whether the layers help
_TRIAL_TRANSMITTERS = 24  # more would take long to fit twice


@dataclass(frozen=True, eq=False)
class ServedMap:
    """The planes of `tiles` are the level, its standard deviation, the likeliest server's place in `servers` (or -1),
    and the share of passes that had service."""

    tiles: Tiles
    servers: list[str]
    model: dict[str, Any]
    layers: dict[str, Layer]

    @cached_property
    def atlas(self) -> Atlas:
        return Atlas(self.tiles, self.servers)

    @cached_property
    def has_holes(self) -> bool:
        return bool((self.tiles.flat[:, 0] == -np.inf).any())

    def best_of(self, names: list[str]) -> Tiles:
        """The best of these layers, with the planes of the served level."""
        tiles = best_of({name: self.layers[name] for name in names}, self.tiles.recipe)
        for centers, planes in tiles.batches() if self.has_holes else ():
            planes[(self.atlas.look_up(centers)[0] == -np.inf) & np.isfinite(planes[:, 0])] = -np.inf, np.nan, -1, 0
        return tiles

    @cached_property
    def layer_atlas(self) -> LayerAtlas:
        return LayerAtlas(self.layers, self.tiles.recipe)


class Fitter(NamedTuple):
    recipe: Recipe
    device: str | None = None
    mapper: Mapper = map

    def layers(self, records: pd.DataFrame, network: PassModel | None) -> dict[str, Layer]:
        heard = records[(records["cell_id"] != "") & (records["role"] != Role.NO_SERVICE)]
        rows, layers, cells = heard.groupby("cell_id").indices, {}, 0
        heard = heard[["x", "y", "value_db", "weight", "pass", "time"]]
        fit = partial(fit_layer, recipe=self.recipe, network=network, device=self.device)
        fits = self.mapper(fit, list(rows), (heard.iloc[own] for own in rows.values()))
        with Bar("Mapping transmitters") as bar:
            for done, (name, layer) in enumerate(zip(rows, fits, strict=True), 1):
                if layer is not None:
                    layers[name], cells = layer, cells + len(layer.tiles.flat)
                    check_size(cells, self.recipe)
                bar(done / len(rows))
        return layers

    def served(self, records: pd.DataFrame, kept: Mapping[str, Layer], every_layer: bool = True) -> ServedMap:
        """From one network's records, of which some are serving. The layers in `kept` are not fitted again."""
        recipe, records = self.recipe, current(records, self.recipe.resolution)
        serving = records[records["role"] == Role.SERVING]
        servers = servers_of(serving)
        if serving.empty:  # newer passes found no service anywhere
            serving = records.assign(value_db=0.0, cell_id="")
        model, samples = fit_pass_model(serving, recipe, self.device)
        share, layers = self._layers_share(records, servers, model), dict(kept)
        # On a drive the estimator's layer is only a part of the served level, and the pass model's is the one kept.
        apart = bool(share) and uses_passes(servers[0], records, recipe)
        if every_layer or (share and not apart):
            layers |= self.layers(records[~records["cell_id"].isin(list(kept))], model)
        parts = self.layers(records, None) if apart else {name: layers[name] for name in servers if name in layers}
        atlas = LayerAtlas(parts, recipe) if share and parts else None
        predictor, logged = model.predictor(samples, self.device), (samples.values.min(), samples.values.max())
        voters = records[records["role"] != Role.NEIGHBOR]
        vote = ServiceVote(voters, recipe, model.side_m) if (voters["role"] == Role.NO_SERVICE).any() else None

        def evaluate(xy: Vector, gaps: Vector) -> tuple[Vector, ...]:
            found = predictor.predict(xy)
            value, std, server = found.mean, model.std_db(found.variance, gaps), found.server
            if atlas is not None:
                own_value, own_std, _ = atlas.look_up(xy, atlas.awake(parts))
                value += share * np.nan_to_num((np.clip(own_value, *logged) if apart else own_value) - value)
                std += 0 if apart else share * np.nan_to_num(own_std - std)
            service = np.ones(len(xy)) if vote is None else vote(xy)
            hole = service < 0.5
            return np.where(hole, -np.inf, value), np.where(hole, np.nan, std), np.where(hole, -1, server), service

        is_one_layer = share == 1 and len(parts) == 1 and not apart
        description = parts[servers[0]].model if is_one_layer and len(servers) == 1 else model.description
        tiles = Tiles.around(recipe, voters[["x", "y"]].to_numpy(), description["reach_m"], evaluate)
        description = description | {"layers_share": share if atlas else 0.0, "repeated_share": model.repeated_share}
        return ServedMap(tiles, servers, description, dict(sorted(layers.items())))

    def _layers_share(self, records: pd.DataFrame, servers: list[str], model: PassModel) -> float:
        """The weight in the served level of the best of the estimator's layers, by held-out passes or places.

        The pass model holds each server's field already. An estimator can add path loss, fringes and direction, but
        only for a lone transmitter, or where scans heard every transmitter everywhere.
        """
        serving, driven = (records["role"] == Role.SERVING).to_numpy(), is_driven(records)
        lone = len(servers) == 1 and (serving == (records["cell_id"] == servers[0])).all()
        if lone and not uses_passes(servers[0], records, self.recipe):
            return 1.0
        scanned = not driven and 1 < len(servers) <= _TRIAL_TRANSMITTERS and serving.mean() < 2 / 3
        places = group_numbers(records, ["x", "y"])
        if not (lone or scanned) or places.max() < _TRIAL_PLACES:
            return 0.0
        if driven:
            held = held_out_folds(records, model.repeated_share) == 0
        else:
            held = (np.random.default_rng(0).random(places.max() + 1) < 0.15)[places]
        given, tested = records[~held], records[held & serving]
        if tested.empty or not (layers := self.layers(given[given["cell_id"].isin(servers)], None)):
            return 0.0
        model, samples = fit_pass_model(given[serving[~held]], self.recipe, self.device)
        atlas, xy = LayerAtlas(layers, self.recipe), tested[["x", "y"]].to_numpy()
        field = model.predictor(samples, self.device).predict(xy).mean
        change = np.nan_to_num(atlas.look_up(xy, atlas.awake(layers))[0] - field)
        return round(float(np.clip(change @ (tested["value_db"] - field) / (change @ change + 1e-12), 0, 1)), 2)


def held_out_folds(records: pd.DataFrame, repeated_share: float) -> NDArray[np.int64]:
    """A fold for each record: by whole passes where several cover the same ground, and otherwise by blocks."""
    if repeated_share >= LEAST_REPEATED_SHARE:
        return pd.factorize(ranked_passes(records), sort=True)[0] % FOLDS
    from fastchan.maps.estimators.validation import BlockFolds

    xy = records[["x", "y"]].to_numpy()
    widest = xy[find_regions(xy, spacing(xy)) == 0]
    return BlockFolds(FOLDS, float(np.ptp(widest, axis=0).max()) / 9.999 or 1.0).fold_of(xy)
