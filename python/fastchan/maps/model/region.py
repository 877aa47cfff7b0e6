"""One network's records in one region: fitting their model, and the fields that it gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fastchan._arrays import Rows, Vector, group_means
from fastchan._blas import one_blas_thread
from fastchan._threads import side_by_side
from fastchan.maps.kriging.pass_mmse import PassMMSE, PassSamples
from fastchan.maps.logs.groups import rows_by_group
from fastchan.maps.model.changes import Changes, find_changes
from fastchan.maps.model.joint import JointModel
from fastchan.maps.model.layers import Field, Transmitter
from fastchan.maps.model.model import RegionModel
from fastchan.maps.model.passes import fit_passes
from fastchan.maps.model.phones import Phones
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.model.samples import pass_samples, sample_side, server_numbers
from fastchan.maps.model.selection import FOLDS, block_folds, pass_folds, stack
from fastchan.maps.model.service import ServiceVote
from fastchan.maps.sites.listing import match_sites
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.spatial.sites import Site
from fastchan.maps.spatial.squares import default_block_m, near, square_numbers
from fastchan.maps.survey.records import RETIRED, heard_rows, is_driven, voting_rows
from fastchan.maps.survey.scans import Role

_ENOUGH_PLACES = 1500  # held out; they settle a model's share to a few hundredths
_MOST_ESTIMATORS = 24  # more would take long to fit twice
_HEARD_SHARE, _HEARD_STEPS = 0.75, 4  # of the transmitters, in a square this wide, if they are heard all around
_OUTLYING_REACH = (250.0, 40)  # metres and cells; a few far-flung places cannot show how far their levels hold
_LAYER_COLUMNS = ["x", "y", "value_db", "weight", "pass", "time", "role", "cell_id"]

# Of places and their likeliest servers' ids: the level and its spread, or NaN.
Candidate = Callable[[Vector, Any], Sequence[Vector]]


class Region:
    """`records` are on the maps' scale, and as one phone would have read them. `fit` or `with_model` completes it."""

    model: RegionModel

    def __init__(self, records: pd.DataFrame, recipe: Recipe, device: str | None) -> None:
        self.given, self.recipe, self._device = records, recipe, device
        self._transmitters: dict[str, Transmitter] = {}
        self._sampled: tuple[pd.DataFrame, PassSamples, Rows, list[str]] | None = None

    @cached_property
    def changes(self) -> Changes:
        return find_changes(self.given, self.recipe)

    @cached_property
    def records(self) -> pd.DataFrame:
        """Those that newer ones have not superseded, with their weights against the newest nearby."""
        records, kept = self.given.assign(weight=self.changes.weights), self.changes.weights >= RETIRED
        return records if kept.all() else records[kept]

    def _shifted(self, shift_m: float) -> pd.DataFrame:
        """The `records` as they would read now, if a change fades over `shift_m`; as logged for 0."""
        if not (shift_m and self.changes.any):
            return self.records
        shifts = self.changes.shifts_db(shift_m)[self.changes.weights >= RETIRED]
        return self.records.assign(value_db=self.records["value_db"] + shifts)

    def _sample(self, side_m: float, shift_m: float) -> tuple[pd.DataFrame, PassSamples, Rows, list[str]]:
        """The serving rows, their samples, each row's sample, and the servers that those number."""
        rows = self._shifted(shift_m)
        if not (serving := rows["role"] == Role.SERVING).all():
            # Where no pass had service there is no level, and the vote makes every cell a hole.
            rows = rows[serving] if serving.any() else rows.assign(value_db=0.0, cell_id="")
        numbers, servers = server_numbers(rows)
        return rows, *pass_samples(rows, numbers, self.recipe, side_m), servers

    def fit(self, most_reach_m: float) -> Region:
        side_m, shift_m = sample_side(self.records[["x", "y"]].to_numpy(), self.recipe), 0.0
        # How far a change reaches is known only from a first fit.
        for _ in range(1 + self.changes.any):
            self._sampled = rows, samples, sample_of, _servers = self._sample(side_m, shift_m)
            self.model = fit_passes(rows, samples, sample_of, side_m, self.recipe, self._device)
            shift_m = shift_m or self.model.reach_m
        x, y = self.given[["x", "y"]].iloc[0].tolist()
        self.model = replace(self.model, change_m=shift_m, fitted_rows=len(self.given), anchor=(x, y))
        layers_share, reach_m = self._layers_share(), self.model.reach_m
        if layers_share and self._lone:
            reach_m = self.transmitter(self._lone).estimator.description["reach_m"]
        self.model = replace(self.model, layers_share=layers_share, reach_m=min(reach_m, most_reach_m))
        self.model = replace(self.model, sites_share=self._sites_share())
        return self

    def with_model(self, model: RegionModel) -> Region:
        self.model = model
        return self

    def _part(self, kept: Any) -> Region:
        """Some of the records, under the same model."""
        return Region(self.records[kept], self.recipe, self._device).with_model(self.model)

    def around(self, xy: Vector, margin_m: float) -> Region:
        """As much as the cells near `xy` depend on."""
        is_near = near(self.given[["x", "y"]].to_numpy(), xy, margin_m)
        return Region(self.given[is_near], self.recipe, self._device).with_model(self.model)

    def _passes(self) -> tuple[PassMMSE, list[str]]:
        model = self.model
        # The fit's samples are used once, since a million rows' take much memory.
        (_, samples, _, servers), self._sampled = self._sampled or self._sample(model.side_m, model.change_m), None
        return PassMMSE(samples, model.shadowing, model.step_m, self._device, model.mean_db), servers

    @cached_property
    def heard(self) -> pd.DataFrame:
        """The current records that give a named transmitter's level."""
        return heard_rows(self.records)

    @cached_property
    def _rows_by_id(self) -> dict[str, Rows]:
        return self.given.groupby("cell_id").indices

    @cached_property
    def sites(self) -> dict[str, Site]:
        if not (listed := self.recipe.sites) or self.recipe.scale.name:
            return {}
        return {name: listed[place][1] for name, place in match_sites(listed, self.heard).items()}

    @cached_property
    def joint(self) -> JointModel:
        return JointModel(self._shifted(self.model.change_m), self.recipe, self.sites, self.model.unseen_db)

    def transmitter(self, name: str) -> Transmitter:
        if (found := self._transmitters.get(name)) is None:
            rows = self._rows_by_id[name]
            own = self.given[_LAYER_COLUMNS].iloc[rows].assign(weight=self.changes.weights[rows])
            own = own[own["role"] <= Role.NEIGHBOR].assign(role=Role.SERVING)
            found = Transmitter(name, own, self.model, self.recipe.of_layers, self._device, self._lone == name)
            self._transmitters[name] = found
        return found

    @cached_property
    def _lone(self) -> str | None:
        """The transmitter of every row that has a level, if there is one."""
        names = self.records.loc[self.records["role"] <= Role.NEIGHBOR, "cell_id"].unique()
        return names[0] if len(names) == 1 and names[0] else None

    def _estimators(self) -> Candidate:
        names = self.records.loc[self.records["role"] == Role.SERVING, "cell_id"].unique()
        own = {name: own for name in names if name and (own := self.transmitter(name)).uses_estimator}
        fitted = dict(zip(own, side_by_side(lambda one: one.estimator, own.values()), strict=True))

        def predict(xy: Vector, ids: Any) -> Sequence[Vector]:
            found = np.full((2, len(xy)), np.nan)
            for name, estimator in fitted.items():
                if (rows := ids == name).any():
                    found[:, rows] = estimator.predict(xy[rows])
            return list(found)

        return predict

    def _share(self, folds: Rows, candidate_of: Callable[[Region], Candidate]) -> float:
        """Of a candidate's level for the likeliest server, against the pass model's, on held-out folds."""
        serving, parts = (self.records["role"] == Role.SERVING).to_numpy(), [np.empty((2, 0))]
        for fold in range(FOLDS):
            tested = self.records.loc[serving & (folds == fold), ["x", "y", "value_db"]].to_numpy()
            if not 0 < len(tested) < serving.sum() or sum(part.shape[1] for part in parts) >= _ENOUGH_PLACES:
                continue
            given, means = (
                self._part(folds != fold),
                group_means(square_numbers(tested[:, :2], self.model.side_m), tested.T)[0],
            )
            means = means[
                NearestSampleDistance(given.records[["x", "y"]].to_numpy())(means[:, :2]) <= self.model.reach_m
            ]
            passes, servers = given._passes()
            found = passes.predict(means[:, :2])
            other = candidate_of(given)(means[:, :2], np.array([*servers, ""])[found.server])[0]
            parts.append(np.array([means[:, 2] - found.mean, np.nan_to_num(other - found.mean)]))
        return stack(*np.hstack(parts))

    def _layers_share(self) -> float:
        """An estimator can add path loss, fringes and direction: off any route, where it is heard all around."""
        if self._lone is not None:
            return float(self.transmitter(self._lone).uses_estimator)
        if (
            is_driven(self.records)
            or not (self.records["role"] == Role.NEIGHBOR).any()
            or len(self._rows_by_id) > _MOST_ESTIMATORS
        ):
            return 0.0
        squares = square_numbers(self.heard[["x", "y"]].to_numpy(), _HEARD_STEPS * self.model.step_m)
        if self.heard["cell_id"].groupby(squares).nunique().mean() < _HEARD_SHARE * self.heard["cell_id"].nunique():
            return 0.0
        places = block_folds(self.records[["x", "y"]].to_numpy(), self.recipe.resolution)
        return self._share(np.where(places == 0, 0, -1), Region._estimators)

    def _sites_share(self) -> float:
        if not self.sites:
            return 0.0
        return self._share(
            held_out_folds(self.records, self.model), lambda given: self.joint.refitted(given.records).predict_heard
        )

    def served(self, servers: list[str]) -> Field:
        """Its planes are the level, its spread, the likeliest server's place in `servers`, and the share of service."""
        model, voters, (passes, own_servers) = self.model, voting_rows(self.records), self._passes()
        names, numbers = np.array([*own_servers, ""]), np.r_[pd.Index(servers).get_indexer(own_servers), -1]
        vote = ServiceVote(voters, self.recipe, model.side_m) if (voters["role"] == Role.NO_SERVICE).any() else None
        estimators = self._estimators() if model.layers_share else None
        details = {"joint": self.joint.description} if self.sites else {}
        if model.layers_share and self._lone:
            details |= self.transmitter(self._lone).estimator.description

        def planes(xy: Vector, gaps: Vector) -> Sequence[Vector]:
            found = passes.predict(xy)
            value, std = found.mean, model.std_db(found.variance, gaps)
            if estimators is not None:
                for own, other in zip((value, std), estimators(xy, names[found.server]), strict=True):
                    own += model.layers_share * np.nan_to_num(other - own)
            if model.sites_share:
                value += model.sites_share * np.nan_to_num(self.joint.predict_heard(xy, names[found.server])[0] - value)
            if vote is None:
                return value, std, numbers[found.server], np.ones(len(xy))
            hole = (service := vote(xy)) < 0.5
            server = np.where(hole, -1, numbers[found.server])
            return np.where(hole, -np.inf, value), np.where(hole, np.nan, std), server, service

        return Field(voters[["x", "y"]].to_numpy(), model.reach_m, planes, details)


def held_out_folds(records: pd.DataFrame, model: RegionModel) -> Rows:
    """For each record: by whole passes where several cover the same ground, and otherwise by blocks."""
    if model.is_repeated:
        return pass_folds(records["pass"].to_numpy())
    xy, regions = records[["x", "y"]].to_numpy(), records["region"].to_numpy()
    # Most of a wider block would lie beyond the map's reach.
    return block_folds(xy, min(default_block_m(xy[regions == regions.min()]), 2 * model.reach_m))


def regions_of(records: pd.DataFrame, recipe: Recipe, phones: Phones, device: str | None) -> list[Region]:
    """Of one network's records, the widest first. They have no models yet."""
    if recipe.scale.name:
        records = records.assign(value_db=recipe.scale.forward(records["value_db"].to_numpy()))
    records, parts = phones.levelled(records), rows_by_group(records["region"].to_numpy())
    regions = [records] if len(parts) == 1 else [records.iloc[rows] for rows in parts]
    return [Region(own, recipe, device) for own in regions if not voting_rows(own[["role"]]).empty]


@one_blas_thread()  # or the rounding, and with it the model, would depend on the cores
def fit_network(records: pd.DataFrame, recipe: Recipe, device: str | None) -> tuple[Phones, list[Region]]:
    phones = Phones() if recipe.scale.name else Phones.fit(records, recipe.phone)
    widest, *others = regions_of(records, recipe, phones, device)
    most_reach_m = max(_OUTLYING_REACH[0], _OUTLYING_REACH[1] * recipe.resolution)
    return phones, [widest.fit(np.inf), *(own.fit(most_reach_m) for own in others)]
