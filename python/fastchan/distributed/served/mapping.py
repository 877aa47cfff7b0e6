"""The last two stages: fitting a map's model to a sample of its rows, and rendering each block under it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastchan._checks import number
from fastchan.distributed.served.blocks import Reach, gather
from fastchan.distributed.served.deciding import HEIGHTS, network_mark
from fastchan.distributed.served.job import Job
from fastchan.distributed.served.mosaic import Frame, Look, Written, write_tiles
from fastchan.maps.analysis.classes import value_classes
from fastchan.maps.analysis.coverage import _defaults
from fastchan.maps.database.cell_size import choose_cells
from fastchan.maps.database.database import _scale_of
from fastchan.maps.database.held_out import held_out_errors
from fastchan.maps.database.network_map import NetworkMap, Work
from fastchan.maps.database.quantities import survey_of_quantity
from fastchan.maps.database.rendering import Ground, render
from fastchan.maps.database.tile_map import TileMap
from fastchan.maps.database.tiles import SIDE, Cells, Tiles, corners_of
from fastchan.maps.logs.quantities import quantity_called
from fastchan.maps.model.model import NetworkModel
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.model.region import fit_network, regions_of
from fastchan.maps.survey.floors import floors_of
from fastchan.maps.survey.keys import MapKey
from fastchan.maps.survey.networks import has_fallbacks
from fastchan.maps.survey.records import voting_rows
from fastchan.maps.survey.survey import Survey

_LABELS = ["cell_id", "technology", "operator", "floor", "quantity", "device"]


@dataclass(frozen=True)
class Subject:
    """One map, and how its records follow from the rows around them."""

    key: MapKey
    asked: str  # the quantity; "" for the level
    is_whole: bool  # every task takes all rows of all maps, as a database has them
    has_one_operator: bool

    @property
    def labels(self) -> list[tuple[str, str]]:
        """A log that never had service cannot say whose, so with one operator every row is its own."""
        return [("floor", self.key.floor), *[("operator", self.key.network.operator)] * (not self.has_one_operator)]

    def survey_of(self, rows: pd.DataFrame) -> Survey:
        rows = rows.astype(dict.fromkeys(_LABELS, str)).assign(weight=1.0, **dict.fromkeys(HEIGHTS, np.nan))
        if not self.is_whole:
            (technology, operator), (passes, marks) = self.key.network, pd.factorize(rows["served_by"])
            could_use, had_service = (
                np.array([mark in own for own in marks], bool)[passes]
                for mark in (network_mark(technology, operator, self.key.floor), f"\t{operator}\t{self.key.floor}\n")
            )
            rows = rows.assign(operator=operator, could_use=could_use, had_service=had_service)
        return Survey(rows.drop(columns="served_by"), has_bands=False)

    def measuring(self, survey: Survey) -> Survey:
        return replace(survey_of_quantity(survey, self.asked), has_bands=False) if self.asked else survey

    def records_of(self, survey: Survey) -> pd.DataFrame:
        """Patches and blocks are no regions, however far apart their rows lie."""
        return survey.records_of(self.key) if self.is_whole else survey.records_of(self.key).assign(region=0)


class Fitted(NamedTuple):
    recipe: Recipe
    model: NetworkModel
    look: Look
    rows: int  # of the sample
    held_out: dict[str, Any] | None
    falls_back: bool


class Fit(NamedTuple):
    """One task."""

    subject: Subject
    paths: Sequence[Path]
    reach: Reach
    name: str  # of the quantity that it maps
    threshold: float | None
    validate: bool


def _refuse_heights(rows: pd.DataFrame) -> None:
    rows = rows.reindex(columns=rows.columns.union(HEIGHTS)).astype({"floor": str}).assign(region=0)
    if len(found := set(floors_of(rows).unique()) - set(rows["floor"].unique())):
        raise ValueError(
            f"the rows lie at several heights ({', '.join(sorted(found))}), which are told apart only when one task "
            "holds them all; give each row its floor in a column"
        )


def fit_sample(job: Job, recipe: Recipe, resolution: float | None, has_degrees: bool, task: Fit) -> Fitted | None:
    """The first map settles the `recipe`, whose resolution is 0 until then. None if the sample gives no map."""
    subject, (rows, _) = task.subject, gather(task.paths, task.reach, job.task_rows)
    if not subject.is_whole:
        _refuse_heights(rows)
    survey = subject.survey_of(rows)
    del rows
    if not recipe.resolution:
        cells, origin = choose_cells(
            survey.mapped if subject.is_whole else survey.mapped.assign(region=0), resolution, by_gps=has_degrees
        )
        recipe = replace(recipe, resolution=cells, origin=origin, **survey.defaults(recipe.phone))
    survey = subject.measuring(survey)
    if voting_rows(records := subject.records_of(survey)).empty:
        return None
    unit = quantity_called(subject.asked).unit if subject.asked else recipe.unit
    recipe = replace(recipe, scale=_scale_of(survey.records), unit=unit)
    del survey
    phones, regions = fit_network(records, recipe, job.device)
    # An estimator spans all of a transmitter's ground, so it would differ from block to block.
    models = tuple(own.model if subject.is_whole else replace(own.model, layers_share=0.0) for own in regions)
    model, weights = NetworkModel(phones, models, {}), pd.concat([own.records["weight"] for own in regions])
    del regions
    fitted = NetworkMap(TileMap(Tiles.blank(recipe, np.empty(0, np.int64)), []), model, {}, weights)
    held_out = held_out_errors(fitted, records, Work(recipe, job.device), None) if task.validate else None

    voters = voting_rows(fitted.current(records))
    usual, values = _defaults(subject.key, task.name, unit, voters), voters["value_db"].to_numpy()
    if (threshold := usual.threshold if task.threshold is None else task.threshold) is None:
        median = pd.Series(values[values > -np.inf]).median()
        threshold = float(f"{median:.2g}") if recipe.scale.name else round(np.nan_to_num(median))
    classes = value_classes(usual.classes, unit, values, recipe.scale.quantity.better)
    look = Look(subject.key, task.name, number("threshold", threshold), classes)
    return Fitted(recipe, model, look, len(records), held_out, has_fallbacks(voters, subject.key.network.technology))


class Block(NamedTuple):
    """One task."""

    subject: Subject
    paths: Sequence[Path]
    reach: Reach
    box: Cells  # of tiles: the first column and row, and their ends


def render_block(
    job: Job, fitted: Fitted, servers: list[str], frame: Frame, folder: Path, block: Block
) -> tuple[list[Written], bool]:
    """Its files, and whether its rows were thinned."""
    (rows, total), subject, recipe = gather(block.paths, block.reach, job.task_rows), block.subject, fitted.recipe
    is_thinned, parts = len(rows) < total, []
    if rows.empty or (records := subject.records_of(subject.measuring(subject.survey_of(rows)))).empty:
        return [], is_thinned
    del rows
    regions = regions_of(records, recipe, fitted.model.phones, job.device)
    del records
    for region, model in zip(regions, fitted.model.regions, strict=subject.is_whole):
        field = region.with_model(model).served(servers)
        keys = Ground(recipe, field.ground, field.reach_m).tile_keys()
        tiles = corners_of(keys) // SIDE
        parts.append(render(recipe, field, keys[((tiles >= block.box[:2]) & (tiles < block.box[2:])).all(axis=1)]))
    return write_tiles(Tiles.stacked(parts), fitted.look, fitted.model, frame, folder) if parts else [], is_thinned
