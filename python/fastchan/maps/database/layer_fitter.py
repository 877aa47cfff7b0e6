"""Which transmitters of a network get a layer, and the model that fits each when it is first used."""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property, partial

import numpy as np
import pandas as pd

from fastchan._arrays import Rows
from fastchan._progress import Bar
from fastchan.maps.database.driven import PassModel
from fastchan.maps.database.joint import JointModel
from fastchan.maps.database.joint_layer import FEW_CELLS, JointLayers
from fastchan.maps.database.layer import FittedLayer, Layer
from fastchan.maps.database.own_layer import MIN_CELLS, fit_layer, uses_passes
from fastchan.maps.database.recipe import Recipe
from fastchan.maps.database.records import heard_rows, is_driven
from fastchan.maps.logs.sites import match_sites
from fastchan.maps.spatial.sites import Site
from fastchan.maps.spatial.squares import square_numbers

Mapper = Callable[..., Iterable[FittedLayer]]

_LEAST_POOLED = 3  # transmitters; fewer cannot lend one another a covariance
_COLUMNS = ["x", "y", "value_db", "weight", "pass", "time"]


def _count_cells(heard: pd.DataFrame, recipe: Recipe) -> pd.Series:
    """The cells that hold each transmitter's records; none if they all lie outside the clipping area."""
    (ids, names), cells = pd.factorize(heard["cell_id"]), recipe.cells_of(heard[["x", "y"]].to_numpy())
    counts = np.bincount(
        pd.unique(square_numbers(cells, 1) * len(names) + ids) % len(names),
        minlength=len(names),
    )
    if recipe.area is not None:
        counts *= np.bincount(ids, recipe.inside(recipe.centers(cells)), len(names)) > 0
    return pd.Series(counts, names)


class LayerFitter:
    """`records` are one network's, ready for fitting. Without a `network` model, each layer is its estimator's."""

    def __init__(self, records: pd.DataFrame, recipe: Recipe, network: PassModel | None, device: str | None) -> None:
        self._records, self._recipe, self._network, self._device = records, recipe, network, device

    @cached_property
    def _heard(self) -> pd.DataFrame:
        return heard_rows(self._records)

    @cached_property
    def _rows(self) -> dict[str, Rows]:
        return self._heard.groupby("cell_id").indices

    @cached_property
    def _num_cells(self) -> pd.Series:
        return _count_cells(self._heard, self._recipe)

    @cached_property
    def sites(self) -> dict[str, Site]:
        recipe = self._recipe
        if not recipe.sites or recipe.scale.name or self._network is None:
            return {}
        return {name: recipe.sites[place][1] for name, place in match_sites(recipe.sites, self._heard).items()}

    @cached_property
    def pooled(self) -> set[str]:
        """The transmitters whose layers come from the joint model. Those of a drive share a covariance already."""
        few: set[str] = set()
        if self._network is not None and not is_driven(self._records):
            sizes = self._num_cells
            if (sizes >= MIN_CELLS).sum() >= _LEAST_POOLED:
                few = set(sizes.index[sizes.between(MIN_CELLS, FEW_CELLS - 1)])
        return {name for name in few if not self._recipe.asks_for_estimator(name)} | self.sites.keys()

    @cached_property
    def joint(self) -> JointModel:
        return JointModel(self._records, self._recipe, self.sites)

    @cached_property
    def _joint_layers(self) -> JointLayers:
        return JointLayers(self.joint, self._records, self._recipe, self._device)

    def names(self, among: Collection[str] | None = None) -> list[str]:
        """The transmitters that have a site, or samples in enough cells."""
        if among is None:
            sizes = self._num_cells
        else:
            sizes = _count_cells(heard_rows(self._records[self._records["cell_id"].isin(list(among))]), self._recipe)
        return sorted(name for name, size in sizes.items() if size >= (1 if name in self.sites else MIN_CELLS))

    def _own_records(self, name: str) -> pd.DataFrame:
        return self._heard[_COLUMNS].iloc[self._rows[name]]

    def _fit(self, name: str) -> FittedLayer:
        if name in self.pooled:
            return self._joint_layers.fit(name, self._own_records(name))
        return fit_layer(name, self._own_records(name), self._recipe, self._network, self._device)

    def _known_model(self, name: str) -> dict[str, object] | None:
        if self._network is None or name in self.pooled:
            return None
        return self._network.description if uses_passes(name, self._own_records(name), self._recipe) else None

    def layers(self, names: Collection[str], mapper: Mapper = map) -> dict[str, Layer]:
        """They are fitted on first use; or now by another `mapper`, whose cluster may be gone by then."""
        layers = {name: Layer(partial(self._fit, name), partial(self._known_model, name)) for name in names}
        if mapper is not map:
            alone = [name for name in names if name not in self.pooled]
            fit = partial(fit_layer, recipe=self._recipe, network=self._network, device=self._device)
            with Bar("Mapping transmitters") as bar:
                for done, fitted in enumerate(mapper(fit, alone, map(self._own_records, alone))):
                    layers[alone[done]] = Layer(fitted)
                    bar((done + 1) / len(alone))
        return layers
