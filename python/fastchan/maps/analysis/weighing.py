"""How much each of a survey's rows counts in a zone: by its distance, as one sample, or by the area nearest to it."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastchan._arrays import Rows, Vector, group_means
from fastchan.maps.analysis.coverage import Coverage
from fastchan.maps.analysis.uncertainty import Clusters, even_weights, numbered, place_side_m
from fastchan.maps.database.tiles import SIDE
from fastchan.maps.spatial.nearest import NearestSampleDistance

_MOST_POINTS = 200_000  # that stand for an area
_LEAST_ACROSS = 30


class Weighed(NamedTuple):
    rows: Rows
    weights: Vector
    unlikeness: Vector | None = None  # of each row's ground to the area that it stands for, from 0 to 1
    unmapped: float = 0.0  # the share of the zone that no row stands for


class Weigher:
    def __init__(self, coverage: Coverage, clusters: Clusters) -> None:
        self._coverage, self._clusters = coverage, clusters
        self._xy = coverage.rows[["x", "y"]].to_numpy()
        self._weights, self._metres = coverage.rows[["weight", "metres"]].to_numpy(float).T

    def weigh(self, by: str, zone: Any) -> Weighed:
        """`zone` is a polygon, or None for the whole survey."""
        if by == "area":
            return self._by_area(zone)
        rows = np.arange(len(self._xy)) if zone is None else self._inside(zone)
        return Weighed(rows, self._weights[rows] * (self._metres[rows] if by == "distance" else 1))

    @cached_property
    def _eastwards(self) -> tuple[Rows, Vector]:
        order = np.argsort(self._xy[:, 0], kind="stable")
        return order, self._xy[order, 0]

    def _inside(self, zone: Any) -> Rows:
        import shapely

        (order, x), (west, _, east, _) = self._eastwards, zone.bounds
        rows = order[np.searchsorted(x, west) : np.searchsorted(x, east, "right")]
        return np.sort(rows[shapely.intersects_xy(zone, *self._xy[rows].T)])

    @cached_property
    def _places(self) -> tuple[Rows, Vector, Vector, NearestSampleDistance]:
        """Each row's place and its part in it; and the places' positions, with their index."""
        places, parts = numbered(self._clusters.place), even_weights(self._weights, self._clusters)
        centers = np.ascontiguousarray(group_means(places, self._xy.T, parts)[0])
        return places, parts, centers, NearestSampleDistance(centers)

    def _points(self, zone: Any) -> tuple[Vector, float]:
        """Evenly spread over the mapped part of the zone; and the share that is unmapped."""
        import shapely

        tiles = self._coverage.tiles
        if zone is None:
            step = min(SIDE, 2 ** round(np.log2(max(1, len(tiles.flat) / _MOST_POINTS)) / 2))
            tile, row, column = np.nonzero(~np.isnan(tiles.planes[:, ::step, ::step, 0]))
            return tiles.recipe.centers(tiles.corners[tile] + step * np.column_stack([column, row])), 0.0
        if not zone.area:
            return np.empty((0, 2)), 1.0
        low, high = np.reshape(zone.bounds, (2, 2))
        step_m = min(place_side_m(self._coverage) / 2, zone.area**0.5 / _LEAST_ACROSS)
        counts = np.ceil((high - low) / max(step_m, (np.prod(high - low) / _MOST_POINTS) ** 0.5))
        axes = (a + (b - a) * np.arange(0.5, count) / count for a, b, count in zip(low, high, counts, strict=True))
        xy = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        xy = xy[shapely.intersects_xy(zone, *xy.T)]
        mapped = ~np.isnan(tiles.at(xy)[:, 0])
        return xy[mapped], 1 - float(mapped.mean()) if len(xy) else 1.0

    def _by_area(self, zone: Any) -> Weighed:
        (xy, unmapped), (places, parts, centers, index) = self._points(zone), self._places
        if not len(xy):
            return Weighed(np.empty(0, np.intp), np.empty(0), None, 1.0)
        nearest = index.nearest(xy)
        gaps = np.hypot(*(centers[nearest] - xy).T) / self._coverage.model.regions[0].reach_m
        areas, unlike = (np.bincount(nearest, own, len(centers)) for own in (None, -np.expm1(-gaps)))
        rows = np.flatnonzero((areas > 0)[places])
        own = places[rows]
        return Weighed(rows, areas[own] * parts[rows], unlike[own] / areas[own], unmapped)
