"""Writing a map or a comparison to whichever files were named."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from fastchan._text import printable
from fastchan.cli import options as o

PICTURES, RASTERS, VECTORS = (".png", ".pdf", ".svg"), (".tif", ".tiff"), (".gpkg", ".geojson")


def background_of(path: Path | None, scale: float | None, origin: str | None) -> Any:
    if path is None:
        if scale is not None or origin:
            raise ValueError("--background-scale and --background-origin need --background")
        return None
    from fastchan import maps

    if origin and scale is None:
        raise ValueError("--background-origin goes with --background-scale")
    corner: Any = tuple(o.numbers("--background-origin", origin)) if origin else (0.0, 0.0)
    return maps.Background(path, scale, corner)


def streets_of(tiles: str | None, credit: str) -> dict[str, Any]:
    """The pages' arguments, checked before any work is done."""
    if tiles is not None or credit:
        from fastchan.maps.output.page import streets

        streets.streets_of(tiles, credit)
    return {"tiles": tiles, "tiles_credit": credit}


def title_of(files: list[Path]) -> str:
    return files[0].resolve().name + f" and {len(files) - 1} more" * (len(files) > 1)


def writers(
    sheet: Any, outputs: list[Path], title: str, background: Any = None, diagnosis: Any = None
) -> list[Callable[[], None]]:
    """For all but pages and databases."""
    from fastchan import maps

    found: list[Callable[[], None]] = []
    for output in outputs:
        if (suffix := output.suffix.lower()) in PICTURES:
            found.append(partial(maps.write_picture, sheet, output, printable(title), background))
        elif suffix in RASTERS:
            found.append(partial(maps.write_geotiff, sheet, output))
        elif suffix == ".kmz":
            found.append(partial(maps.write_kmz, sheet, output, title))
        elif suffix in VECTORS:
            found.append(partial(maps.write_vectors, sheet, output, diagnosis))
    return found


def pages(outputs: list[Path]) -> list[Path]:
    return [output for output in outputs if output.suffix.lower() == ".html"]
