"""Fitting the served level of one network on one floor."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Vector, group_means
from fastchan.maps.database.driven import PassModel, fit_pass_model, pass_samples, ranked_passes, server_numbers
from fastchan.maps.database.holes import ServiceVote
from fastchan.maps.database.joint import JointModel
from fastchan.maps.database.layer import Layer, fit_all
from fastchan.maps.database.layer_atlas import LayerAtlas
from fastchan.maps.database.layer_fitter import LayerFitter, Mapper
from fastchan.maps.database.own_layer import uses_passes
from fastchan.maps.database.phones import Phones
from fastchan.maps.database.recipe import Recipe
from fastchan.maps.database.records import Role, current, is_driven
from fastchan.maps.database.served import ServedMap
from fastchan.maps.database.tiles import Tiles
from fastchan.maps.kriging.pass_mmse import PassMMSE
from fastchan.maps.logs.tracks import group_numbers
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.spatial.regions import find_regions
from fastchan.maps.spatial.resolution import spacing
from fastchan.maps.spatial.squares import block_folds, default_block_m, square_numbers

FOLDS = 5
LEAST_REPEATED_SHARE = 0.2  # of the rows, with another pass beside them
_ENOUGH_SITED_PLACES = 3000  # held out; they settle the sites' share to a few hundredths
_TRIAL_PLACES = 500  # fewer cannot show whether the layers help
_TRIAL_SHARE = 0.15  # of the places, held out to weigh the layers
_TRIAL_TRANSMITTERS = 24  # more would take long to fit twice
_MOST_SERVING_SHARE = 2 / 3  # of the rows of a log that scans


@dataclass(frozen=True, eq=False)
class ServedLevel:
    """The fitted models. Called with cells' centres and their gaps to `ground`, it gives their planes."""

    model: PassModel
    predictor: PassMMSE
    servers: list[str]
    ground: Vector  # the positions that the map reaches out from
    vote: ServiceVote | None
    layers: LayerAtlas | None = None
    layers_share: float = 0.0
    layers_give_spread: bool = False  # on a drive they know nothing of passes, and give only a level
    joint: JointModel | None = None
    sites_share: float = 0.0

    @classmethod
    def of(
        cls, records: pd.DataFrame, recipe: Recipe, model: PassModel, predictor: PassMMSE, servers: list[str]
    ) -> "ServedLevel":
        voters = records[records["role"] != Role.NEIGHBOR]
        vote = ServiceVote(voters, recipe, model.side_m) if (voters["role"] == Role.NO_SERVICE).any() else None
        return cls(model, predictor, servers, voters[["x", "y"]].to_numpy(), vote)

    def __call__(self, xy: Vector, gaps: Vector) -> tuple[Any, ...]:
        found = self.predictor.predict(xy)
        value, std, server = found.mean, self.model.std_db(found.variance, gaps), found.server
        if self.layers is not None:
            own_value, own_std, _ = self.layers.look_up(xy, self.layers.all_awake)
            if self.layers_give_spread:
                std += self.layers_share * np.nan_to_num(own_std - std)
            else:
                own_value = np.clip(own_value, *self.predictor.levels[1:])
            value += self.layers_share * np.nan_to_num(own_value - value)
        if self.joint is not None and self.sites_share and (named := server >= 0).any():
            of_server = self.joint.predict(xy[named], np.array(self.servers)[server[named]])[0]
            value[named] += self.sites_share * (of_server - value[named])
        if self.vote is None:
            return value, std, server, np.ones(len(xy))
        hole = (service := self.vote(xy)) < 0.5
        return np.where(hole, -np.inf, value), np.where(hole, np.nan, std), np.where(hole, -1, server), service


class FittedLevel(NamedTuple):
    level: ServedLevel
    description: dict[str, Any]
    layer_fitter: LayerFitter
    layers: dict[str, Layer]  # those that it needed


class Fitter(NamedTuple):
    recipe: Recipe
    device: str | None = None
    mapper: Mapper = map

    def prepared(self, records: pd.DataFrame, phones: Phones | None = None) -> tuple[pd.DataFrame, Phones]:
        """One network's records that still count, on the maps' scale, and as one phone would have read them."""
        records, scale = current(records, self.recipe.resolution), self.recipe.scale
        if scale.name:
            return records.assign(value_db=scale.forward(records["value_db"].to_numpy())), Phones()
        return (phones := phones or Phones.fit(records, self.recipe.phone)).levelled(records), phones

    def level(self, records: pd.DataFrame, kept: Mapping[str, Layer]) -> FittedLevel:
        """From one network's records, of which some are serving. The layers in `kept` are not fitted again."""
        recipe, (records, phones) = self.recipe, self.prepared(records)
        serving = records[records["role"] == Role.SERVING]
        if serving.empty:  # newer passes found no service anywhere
            serving = records.assign(value_db=0.0, cell_id="")
        model, predictor, servers = fit_pass_model(serving, recipe, self.device)
        level = ServedLevel.of(records, recipe, model, predictor, servers)
        fitter, description = LayerFitter(records, recipe, model, self.device), model.description
        layers = {name: layer for name, layer in kept.items() if name not in fitter.pooled}
        if share := self._layers_share(records, servers, model):
            # On a drive the estimator's layer is only a part of the served level, and the pass model's is the one kept.
            if by_pass := uses_passes(servers[0], records, recipe):
                parts = self._estimated_layers(records, servers)
            else:
                layers |= fitter.layers([name for name in fitter.names(servers) if name not in layers], self.mapper)
                parts = {name: layers[name] for name in servers if name in layers}
            if parts:
                atlas = LayerAtlas(parts, recipe)
                level = replace(level, layers=atlas, layers_share=share, layers_give_spread=not by_pass)
                if share == 1 and len(servers) == 1 and not by_pass:
                    description = parts[servers[0]].model
        description = description | {"layers_share": level.layers_share, "repeated_share": model.repeated_share}
        description |= {"phones": asdict(phones), "levels_db": list(predictor.levels), "fitted_rows": len(records)}
        if fitter.sites:
            only_layers = level.layers_share == 1 and level.layers_give_spread
            if servers and not only_layers:
                sites_share = self._sites_share(records, fitter.joint, model)
                level = replace(level, joint=fitter.joint, sites_share=sites_share)
            sites_share = 1.0 if only_layers and len(servers) == 1 else level.sites_share
            description |= {"sites_share": sites_share, "joint": fitter.joint.description}
        return FittedLevel(level, description, fitter, layers)

    def served(self, records: pd.DataFrame, kept: Mapping[str, Layer]) -> ServedMap:
        """`level` in every cell within its reach, with a layer for each transmitter."""
        level, description, fitter, layers = self.level(records, kept)
        tiles = Tiles.around(self.recipe, level.ground, description["reach_m"], level)
        layers |= fitter.layers([name for name in fitter.names() if name not in layers], self.mapper)
        # A missing torch or a bad position is an error of the build, and not of some later query.
        fit_all([own for name, own in layers.items() if self.recipe.refine or name in self.recipe.positions])
        return ServedMap(tiles, level.servers, description, dict(sorted(layers.items())))

    def _estimated_layers(self, records: pd.DataFrame, names: list[str]) -> dict[str, Layer]:
        fitter = LayerFitter(records, self.recipe, None, self.device)
        return fitter.layers(fitter.names(names), self.mapper)

    def _sites_share(self, records: pd.DataFrame, joint: JointModel, model: PassModel) -> float:
        """The weight in the served level of the joint model's level for the likeliest server, by held-out folds."""
        serving, folds = (records["role"] == Role.SERVING).to_numpy(), held_out_folds(records, model.repeated_share)
        products, places = np.zeros(2), 0
        for fold in range(FOLDS):
            given, tested = records[serving & (folds != fold)], records[serving & (folds == fold)]
            numbers, names = server_numbers(given)
            if tested.empty or not names or (fold >= 2 and places >= _ENOUGH_SITED_PLACES):
                continue
            samples = pass_samples(given, numbers, self.recipe, model.side_m)[0]
            rows = tested[["x", "y", "value_db"]].to_numpy()
            means = group_means(square_numbers(rows[:, :2], model.side_m), rows.T)[0]
            found = model.predictor(samples, self.device).predict(xy := means[:, :2])
            if (named := (found.server >= 0) & (NearestSampleDistance(samples.xy)(xy) <= model.reach_m)).any():
                own = joint.refitted(records[folds != fold]).predict(xy[named], np.array(names)[found.server[named]])[0]
                change, places = own - found.mean[named], places + int(named.sum())
                products += change @ (means[:, 2] - found.mean)[named], change @ change
        return round(float(np.clip(products[0] / (products[1] + 1e-12), 0, 1)), 2)

    def _layers_share(self, records: pd.DataFrame, servers: list[str], model: PassModel) -> float:
        """The weight in the served level of the best of the estimator's layers, by held-out passes or places.

        The pass model holds each server's field already. An estimator can add path loss, fringes and direction, but
        only for a lone transmitter, or where scans heard every transmitter everywhere.
        """
        serving, driven = (records["role"] == Role.SERVING).to_numpy(), is_driven(records)
        lone = len(servers) == 1 and (serving == (records["cell_id"] == servers[0])).all()
        if lone and not uses_passes(servers[0], records, self.recipe):
            return 1.0
        scanned = not driven and 1 < len(servers) <= _TRIAL_TRANSMITTERS and serving.mean() < _MOST_SERVING_SHARE
        if not (lone or scanned) or (places := group_numbers(records, ["x", "y"])).max() < _TRIAL_PLACES:
            return 0.0
        if driven:
            held = held_out_folds(records, model.repeated_share) == 0
        else:
            held = (np.random.default_rng(0).random(places.max() + 1) < _TRIAL_SHARE)[places]
        given, tested = records[~held], records[held & serving]
        if tested.empty or not (layers := self._estimated_layers(given, servers)):
            return 0.0
        atlas, xy = LayerAtlas(layers, self.recipe), tested[["x", "y"]].to_numpy()
        field = fit_pass_model(given[serving[~held]], self.recipe, self.device)[1].predict(xy).mean
        change = np.nan_to_num(atlas.look_up(xy, atlas.all_awake)[0] - field)
        return round(float(np.clip(change @ (tested["value_db"] - field) / (change @ change + 1e-12), 0, 1)), 2)


def held_out_folds(records: pd.DataFrame, repeated_share: float) -> NDArray[np.int64]:
    """A fold for each record: by whole passes where several cover the same ground, and otherwise by blocks."""
    if repeated_share >= LEAST_REPEATED_SHARE:
        return pd.factorize(ranked_passes(records), sort=True)[0] % FOLDS
    xy = records[["x", "y"]].to_numpy()
    return block_folds(xy, FOLDS, default_block_m(xy[find_regions(xy, spacing(xy)) == 0]))
