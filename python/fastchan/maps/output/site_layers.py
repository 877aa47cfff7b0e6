"""Located sites as GIS layers: antennas, the circles that hold them, their beams, and where a list has them."""

from typing import Any

import numpy as np
import pandas as pd

from fastchan._arrays import Vector
from fastchan.maps.spatial.projection import north_deg, project

_WEDGE_RADII = 2.0  # so that a wedge shows outside its circle


def _xy(sites: pd.DataFrame, crs: str | None, prefix: str = "") -> Vector:
    if crs is None:
        return sites[[prefix + "x", prefix + "y"]].to_numpy(float)
    return project(sites[prefix + "lat"], sites[prefix + "lon"], crs)


def _wedge(xy: Vector, bearing_deg: float, margin_deg: float, length_m: float) -> Any:
    import shapely

    angles = np.radians(bearing_deg + np.linspace(-margin_deg, margin_deg, 13))
    return shapely.Polygon([xy, *(xy + length_m * np.column_stack([np.sin(angles), np.cos(angles)]))])


def site_layers(sites: pd.DataFrame, crs: str | None) -> dict[str, pd.DataFrame]:
    """For `write_layers`, from the table of `locate_sites`. Each has a column `geometry`, in `crs`."""
    import shapely

    xy, fields = _xy(sites, crs), sites.drop(columns=["lat", "lon", "x", "y"], errors="ignore")
    points = fields.assign(geometry=shapely.points(xy))
    circles = points.drop_duplicates("mast")[["mast", "radius_m", "geometry"]]
    circles["geometry"] = shapely.buffer(circles["geometry"].to_numpy(), circles["radius_m"].to_numpy(), quad_segs=16)
    beams = sites[["cell_id", "mast", "azimuth_deg", "azimuth_margin_deg"]][aimed := sites["azimuth_deg"].notna()]
    length_m = _WEDGE_RADII * sites["radius_m"].quantile(0.1)
    beams["geometry"] = [
        _wedge(place, azimuth + north_deg(place, crs), margin, length_m)
        for place, azimuth, margin in zip(xy[aimed], beams["azimuth_deg"], beams["azimuth_margin_deg"], strict=True)
    ]
    layers = {"site_radii": circles, "site_azimuths": beams, "sites": points}
    if "contradiction" in sites:
        listed = sites[is_listed := sites["listed_distance_m"].notna()]
        lines = shapely.linestrings(np.stack([_xy(listed, crs, "listed_"), xy[is_listed]], axis=1))
        columns = ["cell_id", "listed_distance_m", "listed_azimuth_deg", "contradiction", "finding"]
        layers["site_offsets"] = listed[columns].assign(geometry=lines)
    return layers
