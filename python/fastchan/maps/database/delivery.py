"""The chance that a packet arrives, from the maps of levels, the sensitivities, and the packets nearby."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import scipy  # its parts load on first use

from fastchan._arrays import Mask, Rows
from fastchan.maps.database.layer_set import FittedLayer, LayerSource, fit_all
from fastchan.maps.database.network_map import NetworkMap
from fastchan.maps.database.tile_map import LEVEL, SERVER, SERVICE, SPREAD, TileMap, is_hole
from fastchan.maps.database.tiles import SIDE, Tiles
from fastchan.maps.logs.quantities import DELIVERY
from fastchan.maps.model.phones import Phones
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.model.scale import Scale
from fastchan.maps.model.service import Delivery, untruncated
from fastchan.maps.sites.listing import match_sites
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.spatial.squares import lottery
from fastchan.maps.survey.keys import MapKey
from fastchan.maps.survey.misses import is_of_packets, links_of, with_ordinary_losses
from fastchan.maps.survey.packets import PACKET, packet_numbers
from fastchan.maps.survey.records import MEASURED, heard_rows, voting_rows
from fastchan.maps.survey.scans import Role
from fastchan.maps.survey.sensitivity import FADING_DB, USUAL_LOSS, sensitivities_db
from fastchan.maps.survey.survey import Survey

_BATCH_TILES = 32
_LAYERS_SHARE = 0.5  # alone, they overrate several weak gateways, which often share a shadow
_MOST_LINK_ROWS = 500_000  # that stand for what was measured of single gateways


def refuse_delivery(recipe: Recipe, what: str) -> None:
    if recipe.scale.name == DELIVERY:
        raise ValueError(f"the {DELIVERY} follows from the maps of levels, so it cannot be {what}: use the level")


def _rows_in(tiles: Tiles, part: Tiles) -> Rows:
    """For each of a part's cells, its row in `tiles.flat`."""
    return (np.searchsorted(tiles.keys, part.keys)[:, None] * SIDE**2 + np.arange(SIDE**2)).ravel()


def _fill_from_rims(tiles: Tiles) -> Mask:
    """Give each cell of a hole the level and spread of the nearest that has service. Returns those cells."""
    holes, served = tiles.flat[:, LEVEL] == -np.inf, np.isfinite(tiles.flat[:, LEVEL])
    tiles.flat[holes, :2] = 0
    if holes.any() and served.any():
        centers = tiles.batch(0, len(tiles.keys))[0]
        tiles.flat[holes, :2] = tiles.flat[served, :2][NearestSampleDistance(centers[served]).nearest(centers[holes])]
    return holes


class _Network:
    """One map's packets, and the maps of their delivery."""

    def __init__(self, fitted: NetworkMap, records: pd.DataFrame, recipe: Recipe) -> None:
        self._fitted, self._recipe, records = fitted, recipe, fitted.current(records)
        self._links, (rows, loss) = links_of(records), with_ordinary_losses(records)
        self._heard, voters = (
            heard_rows(records),
            voting_rows(rows.assign(is_added=np.arange(len(rows)) >= len(records))),
        )
        self._packets = voters.groupby(packet_numbers(voters)).head(1)
        self._arrived = voters[voters["value_db"] > -np.inf]
        self._packets = self._packets.assign(sent=1, heard=(self._packets["value_db"] > -np.inf).astype(int))
        self.loss = USUAL_LOSS if loss is None else loss
        self.shows_losses = loss is not None or not self._packets["heard"].all()
        levels, missed = records[records["value_db"] > -np.inf], (1 - self._packets["heard"]).sum()
        self._edges_db = self._links.sensitivity_db if self._links else {}
        self.edge_db = float(
            levels["cell_id"].map(self._edges_db).astype(float).mean()
            if self._links
            else sensitivities_db(levels, np.zeros(len(levels), np.intp), np.array([missed]))[0]
        )
        self._sited = sorted(match_sites(recipe.sites, self._heard).keys() & fitted.sources.keys())

    def _through_any(self, tiles: Tiles, servers: list[str]) -> None:
        """Fill them as for one gateway that would deliver as often as all with a site do; and with the likeliest.

        They say nothing where they lack the gateway that heard the nearest packet best.
        """
        if not self._sited:
            return
        flat, missing, best = tiles.flat, np.zeros(len(tiles.flat)), np.full(len(tiles.flat), -np.inf)
        arrived, is_whole = self._arrived, np.zeros(len(flat), bool)
        nearest = NearestSampleDistance(arrived[["x", "y"]].to_numpy()).nearest
        numbers = pd.Index(self._sited).get_indexer(arrived["cell_id"])
        needed = np.concatenate([numbers[nearest(centers)] for centers, _ in tiles.batches()])
        for number, name in enumerate(self._sited):
            layer = self._fitted.sources[name].fitted.tiles
            known = np.isfinite(layer.flat[:, LEVEL])
            rows, (level, spread) = _rows_in(tiles, layer)[known], layer.flat[known, :2].T
            is_whole[rows] |= needed[rows] == number
            score = (level - self._edge_of(name)) / spread.clip(1e-3)
            missing[rows] += scipy.special.log_ndtr(-score.clip(-8, 8))
            wins = score > best[rows]
            rows = rows[wins]
            best[rows], flat[rows, SPREAD], flat[rows, SERVER] = score[wins], spread[wins], servers.index(name)
        flat[:, LEVEL] = -scipy.special.ndtri_exp(missing) * flat[:, SPREAD]
        flat[~is_whole] = np.nan

    def _margins(self) -> TileMap:
        """Of the served level over the sensitivity. Layers with a site also know of misses, and reach further."""
        served, layers = self._fitted.served, fit_all([self._fitted.sources[name] for name in self._sited])
        tiles = Tiles.blank(self._recipe, np.unique(np.concatenate([own.keys for own in (served.tiles, *layers)])))
        self._through_any(tiles, servers := sorted({*served.servers, *self._sited}))
        known = ~np.isnan(served.tiles.flat[:, LEVEL])
        rows, own = _rows_in(tiles, served.tiles)[known], served.tiles.flat[known]
        names, numbers = [*served.servers, ""], own[:, SERVER].astype(np.intp)
        own[:, LEVEL] = untruncated(own[:, LEVEL] - np.array([*map(self._edge_of, names)])[numbers], own[:, SPREAD])
        own[:, SERVER] = pd.Index(servers).get_indexer(names)[numbers]
        both = np.isin(names, self._sited)[numbers] & ~np.isnan(tiles.flat[rows, LEVEL])
        own[both, :2] += _LAYERS_SHARE * (tiles.flat[rows[both], :2] - own[both, :2])
        tiles.flat[rows] = own
        tiles.flat[~np.isnan(tiles.flat[:, LEVEL]), SERVICE] = 1
        return TileMap(tiles, servers)

    def _edge_of(self, name: str) -> float:
        return self._edges_db.get(name, self.edge_db)

    def _chances(self, tiles: Tiles, packets: pd.DataFrame, loss: float) -> Tiles:
        """In place of the tiles' margins."""
        delivery = Delivery(packets, self._fitted.model.regions[0], loss)
        holes = _fill_from_rims(tiles).reshape(-1, SIDE**2)
        for first in range(0, len(tiles.keys), _BATCH_TILES):
            centers, planes = tiles.batch(first, _BATCH_TILES)
            if (known := ~np.isnan(planes[:, LEVEL])).any():
                margin_db, std_db = planes[known, :2].T.astype(float)
                found = delivery(centers[known], margin_db, std_db, holes[first : first + _BATCH_TILES].ravel()[known])
                planes[known, :2] = self._recipe.scale.factor * np.column_stack(found)
        return tiles

    def _layer(self, name: str) -> FittedLayer:
        levels, model = self._fitted.sources[name].fitted
        tiles = Tiles(self._recipe.of_layers, levels.keys, levels.planes.copy())
        for centers, planes in tiles.batches():
            planes[:, LEVEL] -= self._edge_of(name)
            if name not in self._sited:
                planes[:, LEVEL] = untruncated(planes[:, LEVEL], planes[:, SPREAD])
            planes[is_hole(planes, self._fitted.served.tiles.at(centers)), LEVEL] = -np.inf
        if (links := self._links) is None:
            return FittedLayer(self._chances(tiles, self._packets[:0], self.loss), model)
        return FittedLayer(self._chances(tiles, links.table[links.table["cell_id"] == name], links.loss), model)

    def records(self) -> pd.DataFrame:
        """100% or 0% for each packet, and as its neighbours the share that each gateway heard at each place."""
        packets, links = self._packets, self._heard.assign(sent=1, heard=1)
        # A packet that was lost in the ordinary way takes its part of the way from the others.
        is_added, metres = packets["is_added"], packets["metres"]
        way = metres.mask(is_added, metres[~is_added].median())
        packets = packets.assign(role=Role.SERVING, cell_id="", metres=way * metres[~is_added].sum() / (way.sum() or 1))
        if self._links is not None:
            table = self._links.table
            table = table[lottery(table["x"].to_numpy().view(np.int64)) * len(table) < _MOST_LINK_ROWS]
            places = packets.drop(columns=["cell_id", "sent", "heard"]).drop_duplicates(["x", "y"])
            links = table.merge(places, on=["x", "y"])
        rows = pd.concat([packets, links.assign(role=Role.NEIGHBOR)]).sort_values("time", kind="stable")
        return rows.assign(value_db=100 * rows["heard"] / rows["sent"], quantity=DELIVERY).astype({"role": np.int8})

    def mapped(self, weights: pd.Series) -> NetworkMap:
        fitted, served = self._fitted, self._margins()
        # Where no loss would have shown, the packets that arrived are no evidence.
        self._chances(served.tiles, self._packets[: None if self.shows_losses else 0], self.loss)
        sources = {
            name: LayerSource(partial(self._layer, name), partial(getattr, own, "model"))
            for name, own in fitted.sources.items()
        }
        return NetworkMap(served, replace(fitted.model, phones=Phones()), sources, weights)

    @property
    def decision(self) -> str:
        said = f"half the packets decode at {self.edge_db:.0f} dBm, and {self.loss:.0%} are lost at any level"
        return said + " (a usual share: without a counter, the log shows only packets that arrived)" * (
            not self.shows_losses
        )


def delivery_of(
    recipe: Recipe, survey: Survey, maps: Mapping[MapKey, NetworkMap]
) -> tuple[Recipe, Survey, dict[MapKey, NetworkMap]]:
    """The parts of a database of the chance of delivery, for each of the `maps` that is of packets."""
    keys = [key for key in maps if recipe.unit == "dBm" and is_of_packets(survey.records_of(key))]
    if not keys:
        raise ValueError(
            f"the {DELIVERY} needs the levels of packets in dBm: a log with a frame counter, or one of LoRa, "
            "as a column of the technology or of gateways shows"
        )
    recipe = replace(recipe, scale=Scale(DELIVERY, FADING_DB), unit="%")
    networks = {key: _Network(maps[key], survey.records_of(key), recipe) for key in keys}
    parts = [own.records().assign(technology=key.network.technology) for key, own in networks.items()]
    columns = [name for name in survey.records if not name.startswith(MEASURED) and name not in PACKET]
    records = pd.concat(parts, ignore_index=True)[columns]
    found = Survey(records, (*dict.fromkeys(own.decision for own in networks.values()), *survey.decisions), False)
    return recipe, found, {key: own.mapped(found.records_of(key)["weight"]) for key, own in networks.items()}
