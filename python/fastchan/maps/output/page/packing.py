"""Arrays as text that the page can unpack, and the page's way from the screen to a map's metres."""

import base64
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan._arrays import Vector
from fastchan.maps.spatial.projection import project, unproject

_DEGREE = 5  # of the polynomial: right to centimetres over a UTM zone
_MOST_CORNERS = 400
_EARTH_M = 6_378_137.0  # Web Mercator's radius


def packed(values: Any) -> str:
    """Words of 32 bits as the differences from one to the next, byte by byte, deflated.

    Smooth maps take about a byte each.
    """
    words = np.ascontiguousarray(values).ravel().view("<u4")
    differences = np.diff(words, prepend=np.uint32(0)).view(np.uint8).reshape(-1, 4)
    return base64.b64encode(zlib.compress(differences.T.tobytes(), 4)).decode()


def in_steps(values: Any, step: float) -> NDArray[np.float32]:
    """Rounded to a power of two, which leaves the low bits empty."""
    return np.where(np.isnan(values), np.nan, np.round(values / step) * step).astype(np.float32)


def to_digits(values: Any) -> NDArray[np.float32]:
    """Rounded to three digits or so, for values that span decades."""
    fractions, exponents = np.frexp(values)
    return in_steps(fractions, 2**-10) * np.exp2(exponents, dtype=np.float32)


class Frame:
    """The page's coordinates: Web Mercator's metres on the Earth, so that street tiles fit, and else the map's own."""

    def __init__(self, crs: str | None, xy: Vector) -> None:
        """`xy` span the ground that is drawn."""
        self.crs, self._middle_lon = crs, 0.0
        low, high = xy.min(axis=0) - 1, xy.max(axis=0) + 1
        if crs is not None:
            self._middle_lon = float(unproject((low + high) / 2, crs)[1][0])
        lattice = np.stack(np.meshgrid(*np.linspace(low, high, 25).T), axis=-1).reshape(-1, 2)
        places = self.places(lattice)
        self.middle, self.size = (places.min(axis=0) + places.max(axis=0)) / 2, float(np.ptp(places, axis=0).max())
        degree = 1 if crs is None else _DEGREE
        x, y = ((places - self.middle) / self.size).T
        terms = np.polynomial.polynomial.polyvander2d(x, y, [degree, degree])
        self._coefficients = np.linalg.lstsq(terms, lattice, rcond=1e-12)[0].T.reshape(2, degree + 1, degree + 1)

    def places(self, xy: Any, crs: str | None = None) -> Vector:
        """From positions in `crs`, which by default is the map's."""
        xy = np.asarray(xy, float).reshape(-1, 2)
        if self.crs is None:
            return xy
        lat, lon = unproject(xy, crs or self.crs)
        # Continuous across the 180th meridian.
        east = _EARTH_M * np.radians((lon - self._middle_lon + 180) % 360 - 180 + self._middle_lon)
        return np.column_stack([east, project(lat, 0 * lon, "EPSG:3857")[:, 1]])

    def outline(self, shape: Any, resolution: float) -> list[list[float]]:
        """A polygon's outer ring, with a few hundred corners at most."""
        ring = shape.exterior.simplify(max(resolution / 2, shape.exterior.length / (10 * _MOST_CORNERS)))
        corners: list[list[float]] = self.places(ring.coords).round(2).tolist()
        return corners

    def as_data(self) -> dict[str, Any]:
        return {"middle": self.middle.tolist(), "size": self.size, "polynomials": self._coefficients.tolist()}
