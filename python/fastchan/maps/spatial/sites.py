"""A transmitter's antenna, and the losses that its position and pattern predict."""

from typing import NamedTuple

import numpy as np

from fastchan._arrays import Vector
from fastchan.maps.spatial.surface import RECEIVER_HEIGHT_M, Surface

KNOWN, DISTANCE, HORIZONTAL, VERTICAL, DIFFRACTION = range(NUM_FEATURES := 5)
_USUAL_HEIGHT_M, _USUAL_FREQUENCY_MHZ = 25.0, 2000.0
_LOW_HEIGHT_M = 4.0  # for distances where no height is given, since the site may be an access point
_BEAMWIDTH_DEG, _VERTICAL_BEAMWIDTH_DEG, _BACK_LOBE_DB = 65.0, 10.0, 25.0  # of a usual sector antenna
_SIDESTEP_M = 8.0  # GPS places no edge better than this, so over finer cells the paths to each side count too


class Site(NamedTuple):
    """What is not known is None."""

    x: float
    y: float
    mast: str
    height_m: float | None = None
    azimuth_deg: float | None = None  # clockwise from the y axis
    tilt_deg: float | None = None  # downwards
    frequency_mhz: float | None = None
    eirp_dbm: float | None = None  # on the axis, of the whole carrier; only plans use it

    def features(self, xy: Vector, surface: Surface | None, device: str | None = None) -> Vector:
        """[n, NUM_FEATURES]: 1, then gains in dB. That of the distance is for an exponent of 1, from 100 m."""
        east, north, out = xy[:, 0] - self.x, xy[:, 1] - self.y, np.zeros((NUM_FEATURES, len(xy)))
        squares, height = east**2 + north**2, _LOW_HEIGHT_M if self.height_m is None else self.height_m
        # How far the foot of the mast is above each receiver.
        foot = (0 if surface is None else surface.ground_m(self[:2]) - surface.ground_m(xy)) - RECEIVER_HEIGHT_M
        out[KNOWN] = 1
        out[DISTANCE] = 20 - 5 * np.log10(np.maximum(squares + (foot + height) ** 2, 1))
        if self.azimuth_deg is not None:
            off_axis = (np.degrees(np.arctan2(east, north)) - self.azimuth_deg + 180) % 360 - 180
            out[HORIZONTAL] = -np.minimum(12 * (off_axis / _BEAMWIDTH_DEG) ** 2, _BACK_LOBE_DB)
        height = _USUAL_HEIGHT_M if self.height_m is None else self.height_m
        if self.tilt_deg is not None:
            off_axis = np.degrees(np.arctan2(foot + height, np.sqrt(squares))) - self.tilt_deg
            out[VERTICAL] = -np.minimum(12 * (off_axis / _VERTICAL_BEAMWIDTH_DEG) ** 2, _BACK_LOBE_DB)
        if surface is not None:
            antenna, frequency_mhz, ends = (self.x, self.y, height), self.frequency_mhz or _USUAL_FREQUENCY_MHZ, [xy]
            if any(raster.grid.resolution < _SIDESTEP_M for raster in surface.rasters.values()):
                step = np.column_stack([-north, east]) * (_SIDESTEP_M / np.sqrt(np.maximum(squares, 1)))[:, None]
                ends += [xy - step, xy + step]
            for end in ends:
                out[DIFFRACTION] -= surface.diffraction_db(antenna, end, frequency_mhz, device=device) / len(ends)
        return out.T
