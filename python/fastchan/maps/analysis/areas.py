"""Connected areas of a map, such as its holes, with their outlines."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan.maps.analysis.sheet import Sheet, Window
from fastchan.maps.database.tiles import Planes
from fastchan.maps.spatial.projection import unproject

_MOST_SIDE = 3000  # cells; wider regions are thinned
_LEAST_CELLS = 4  # fewer are the raggedness of an edge


class Area(NamedTuple):
    shape: Any  # a shapely polygon, in the map's metres
    area_m2: float
    samples: int  # of the positions given, those inside
    place: tuple[float, float]  # where it is worst
    no_service_m2: float


def windows_of(sheet: Sheet) -> Iterator[Window]:
    return (sheet._window(*box, _MOST_SIDE) for box in sheet.regions)


def outlines(window: Window, numbers: NDArray[Any]) -> Iterator[tuple[Any, int]]:
    """A polygon for each patch of cells [y, x] with one number. Negative numbers are left out."""
    import shapely
    from rasterio import Affine
    from rasterio.features import shapes

    (west, _, south, _), side = window.grid.extent, window.grid.resolution
    for outline, number in shapes(
        numbers.astype(np.int32), numbers >= 0, transform=Affine(side, 0, west, 0, side, south)
    ):
        yield shapely.geometry.shape(outline), int(number)


def find_areas(sheet: Sheet, margins_of: Callable[[Planes], Any], samples_xy: NDArray[np.float64]) -> list[Area]:
    """The patches whose margin is 0 or less: first those that hold samples, and then by size."""
    from scipy import ndimage

    areas = []
    for window in windows_of(sheet):
        numbers, count = ndimage.label((margins := margins_of(window.planes)) <= 0)
        cells = window.grid.locate(samples_xy)
        samples = np.bincount(numbers.ravel()[cells[cells >= 0]], minlength=count + 1)
        kept = (np.bincount(numbers.ravel()) >= _LEAST_CELLS) | (samples > 1)
        kept[0] = False
        is_dead, grid = window.planes[..., 0] == -np.inf, window.grid
        if is_dead.any():  # the worst place is then the deepest inside
            margins = np.where(is_dead, -1e6 - ndimage.distance_transform_cdt(is_dead), margins)
        dead_m2 = np.bincount(numbers[is_dead], minlength=count + 1) * grid.resolution**2
        inside = np.flatnonzero(kept[numbers])
        worst = pd.Series(margins.ravel()[inside], inside).groupby(numbers.ravel()[inside]).idxmin().to_dict()
        for shape, own in outlines(window, np.where(kept[numbers], numbers, -1)):
            row, column = divmod(worst[own], grid.shape[1])
            place = float(grid.x[column]), float(grid.y[row])
            areas.append(Area(shape, shape.area, int(samples[own]), place, float(dead_m2[own])))
    return sorted(areas, key=lambda area: (area.samples == 0, -area.area_m2))


def place_of(xy: Any, crs: str | None) -> dict[str, float]:
    """Plain data: x and y, and on the Earth lat and lon too."""
    place = {"x": round(float(xy[0]), 3), "y": round(float(xy[1]), 3)}
    if crs is not None:
        lat, lon = unproject(xy, crs)
        place |= {"lat": round(float(lat[0]), 6), "lon": round(float(lon[0]), 6)}
    return place


def describe_area(area: Area, crs: str | None) -> dict[str, Any]:
    return place_of(area.place, crs) | {
        "area_m2": round(area.area_m2, 2),
        "no_service_m2": round(area.no_service_m2, 2),
        "samples": area.samples,
    }
