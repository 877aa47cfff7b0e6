"""The user's own picture under a map: a georeferenced raster, or a floor plan with its scale."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan._checks import number, positive
from fastchan._files import PathLike, parsing

_MOST_PIXELS = 2400  # along the longer side


@dataclass(frozen=True)
class Background:
    """Your own picture, to lie under a map.

    Attributes:
        path: A GeoTIFF in any CRS, or a floor plan as PNG or JPEG.
        metres_per_pixel: The scale of a floor plan.
        origin: The (x, y) of a floor plan's lower left corner, in metres.

    Raises:
        ValueError: The file cannot be read, or has neither a position nor a scale.
    """

    path: PathLike
    metres_per_pixel: float | None = None
    origin: tuple[float, float] = (0.0, 0.0)

    def __post_init__(self) -> None:
        if self.metres_per_pixel is not None:
            positive("the background's scale", self.metres_per_pixel)
        if len([number("the background's origin", part) for part in self.origin]) != 2:
            raise ValueError(f"the background's origin must be x and y, not {self.origin!r}")
        with self._opened() as raster:
            is_placed = self.metres_per_pixel is not None or not raster.transform.is_identity
        if not is_placed:
            raise ValueError(f"{self.path} has no position of its own: give its scale in metres a pixel")

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import rasterio
        from PIL import Image, ImageOps

        quiet = warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning)
        with parsing(self.path, "a GeoTIFF, PNG or JPEG"), quiet, rasterio.Env():
            if self.metres_per_pixel is None:
                # `rasterio.open` takes one driver or all, and some of those follow links.
                with rasterio.DatasetReader(Path(self.path).resolve(), driver=["GTiff", "PNG", "JPEG"]) as raster:
                    yield raster
                return
            # Scans have one bit a pixel, and photographs are stored unturned.
            with Image.open(self.path, formats=["PNG", "JPEG", "TIFF"]) as image:
                bands = np.moveaxis(np.asarray(ImageOps.exif_transpose(image).convert("RGBA")), -1, 0)
            with rasterio.MemoryFile() as memory:
                with memory.open(
                    "GTiff", *bands.shape[:0:-1], 4, dtype="uint8", photometric="RGB", alpha="YES"
                ) as raster:
                    raster.write(bands)
                with memory.open() as raster:
                    yield raster

    def _pixels(self, extent: tuple[float, ...], crs: str | None, target: str | None) -> NDArray[np.uint8]:
        """RGBA [y, x, 4], north first, over (west, east, south, north) in `target`. `crs` is the map's."""
        from rasterio import Affine
        from rasterio.enums import ColorInterp, Resampling
        from rasterio.vrt import WarpedVRT

        west, east, south, north = extent
        step = max(east - west, north - south) / _MOST_PIXELS
        width, height = max(round((east - west) / step), 1), max(round((north - south) / step), 1)
        transform = Affine((east - west) / width, 0, west, 0, (south - north) / height, north)
        with self._opened() as raster:
            # In local metres nothing is projected, so any one CRS will do for both sides.
            source = {"src_crs": (raster.crs or crs) if crs and self.metres_per_pixel is None else crs or "EPSG:3857"}
            if (scale := self.metres_per_pixel) is not None:
                source["src_transform"] = Affine(
                    scale, 0, self.origin[0], 0, -scale, self.origin[1] + scale * raster.height
                )
            is_palette = raster.colorinterp[0] == ColorInterp.palette
            grid = {"crs": target or "EPSG:3857", "transform": transform, "width": width, "height": height}
            resampling = Resampling.nearest if is_palette else Resampling.bilinear
            has_alpha = ColorInterp.alpha in raster.colorinterp
            with WarpedVRT(raster, resampling=resampling, add_alpha=not has_alpha, **source, **grid) as warped:
                colors, shown = (
                    warped.read([1, 2, 3] if raster.count >= 3 else [1, 1, 1]),
                    warped.read(warped.count) > 0,
                )
            if is_palette:
                table = raster.colormap(1)
                colors = np.array([table.get(i, (0, 0, 0))[:3] for i in range(max(table) + 1)], np.uint8).T[
                    :, colors[0]
                ]
        if shown.any() and colors.dtype != np.uint8:
            low, high = np.nanpercentile(colors[:, shown], [1, 99])
            colors = np.nan_to_num(255 * ((colors - low) / (high - low + 1e-12)).clip(0, 1))
        return np.dstack([*colors, 255 * shown]).astype(np.uint8)
