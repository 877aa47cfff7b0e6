"""A coverage map or a comparison as a cloud-optimised GeoTIFF, with its style."""

from pathlib import Path

import numpy as np

from fastchan._files import PathLike, replacing
from fastchan.maps.analysis.sheet import Sheet
from fastchan.maps.database.layer import MAX_ARRAY_CELLS
from fastchan.maps.output.qgis_style import NO_SERVICE_LEVEL, write_style

_BLOCK, _SCREEN = 512, 1024
_MOST_COUNTED = 4_000_000  # cells, for the statistics
_MOST_SPARSE_CELLS = 2**40


def write_geotiff(coverage: Sheet, path: PathLike) -> None:
    """Write a cloud-optimised GeoTIFF, and beside it a .qml that makes QGIS show its classes.

    The four float32 bands are the value (-1e30 without service), its standard deviation, the server's place in the tag
    `cell_ids`, and the probability of passing the threshold. They are NaN where nothing is known. A map too wide for
    one array is written sparse, at full detail. A plan has a fifth band, which is 1 on measured ground.

    Args:
        coverage: A map, a comparison, a ranking or a plan.
        path: The .tif file.

    Raises:
        ValueError: The map spans over 2⁴⁰ cells.
        OSError: The file cannot be written.
    """
    from rasterio import Affine, MemoryFile

    tiles, (low, high) = coverage.tiles, coverage.tiles.box
    (width, height), resolution = (high - low + 1).tolist(), tiles.recipe.resolution
    if width * height > _MOST_SPARSE_CELLS:
        raise ValueError(
            f"a GeoTIFF of {width:,} x {height:,} cells is past the limit of {_MOST_SPARSE_CELLS:,}: "
            "map distant regions apart, or write a KMZ"
        )
    west, north = tiles.recipe.centers([low[0] - 0.5, high[1] + 0.5]).tolist()
    names = [band.name for band in coverage._bands(tiles.flat[:0])]
    profile = {"height": height, "width": width, "count": len(names), "dtype": "float32", "nodata": np.nan}
    place = {"crs": coverage.crs, "transform": Affine(resolution, 0, west, 0, -resolution, north)}
    if width * height <= MAX_ARRAY_CELLS:
        # Overviews pick cells rather than average them, since server numbers do not average.
        layout = {"driver": "COG", "level": 1, "predictor": "yes", "overview_resampling": "nearest"}
        side, blocks = max(width, height), np.zeros((1, 2), int)
        if side <= _SCREEN:  # its overview and the padding of wide blocks would take two thirds of the time
            layout |= {"overviews": "none", "blocksize": 256}
    else:
        layout = {"driver": "GTiff", "tiled": True, "sparse_ok": True, "zlevel": 1, "predictor": 3}
        layout |= {"blockxsize": _BLOCK, "blockysize": _BLOCK}
        (left, bottom), (right, top) = (box.T for box in tiles.boxes)
        corners = [np.column_stack([x - low[0], high[1] - y]) for x in (left, right) for y in (bottom, top)]
        side, blocks = _BLOCK, np.unique(np.concatenate(corners) // _BLOCK, axis=0) * _BLOCK
    with MemoryFile() as memory:
        with memory.open(**profile, **place, **layout, compress="deflate") as raster:
            for column, row in blocks.tolist():
                columns, rows = (column, min(column + side, width)), (row, min(row + side, height))
                first, last = [low[0] + columns[0], high[1] - rows[1] + 1], [low[0] + columns[1] - 1, high[1] - rows[0]]
                bands = coverage._bands(tiles.dense(np.array(first), np.array(last))[::-1])
                raster.write(
                    np.stack([band.values for band in bands]).clip(NO_SERVICE_LEVEL, -NO_SERVICE_LEVEL),
                    window=(rows, columns),
                )
            raster.descriptions, raster.units, _ = zip(*bands, strict=True)
            if len(blocks) > 1:
                bands = coverage._bands(
                    tiles.flat[np.isfinite(tiles.flat[:, 0])][:: len(tiles.flat) // _MOST_COUNTED + 1]
                )
            if len(levels := bands[0].values[np.isfinite(bands[0].values)]):
                # A GIS would otherwise stretch its colours from the holes.
                figures = {
                    "MINIMUM": levels.min(),
                    "MAXIMUM": levels.max(),
                    "MEAN": levels.mean(),
                    "STDDEV": levels.std(),
                }
                raster.update_tags(1, **{f"STATISTICS_{name}": float(figure) for name, figure in figures.items()})
            raster.update_tags(**coverage.tags)
        with replacing(path) as temporary:
            temporary.write_bytes(memory.getbuffer())
    opacity_band = names.index("opacity") + 1 if "opacity" in names else -1
    write_style(Path(path), coverage.classes, bool((tiles.flat[:, 0] == -np.inf).any()), opacity_band)
