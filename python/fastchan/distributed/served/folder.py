"""Building a folder of tiles beside its place, so that a failure or a kill leaves the old one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastchan._files import check_writable, locked
from fastchan.maps.database.tile_folder import INDEX, TileFolder
from fastchan.maps.output.qgis_style import is_users

_OF_A_MAP = ("", ".vrt", ".qml", ".vrt.aux.xml", ".vrt.ovr")


def _check_replaceable(path: Path) -> None:
    """What `index.json` does not list is the user's own, but for the styles and statistics that a GIS adds."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    try:
        names = {entry["name"] + suffix for entry in TileFolder(path).report["maps"] for suffix in _OF_A_MAP}
    except ValueError as error:
        raise ValueError(f"cannot replace {path}, so remove it or choose another name: {error}") from None
    if others := sorted(own for own in os.listdir(path) if own not in {*names, INDEX} and not own.startswith(".")):
        raise ValueError(f"cannot replace {path}: {others[0]} in it would be lost; move that, or choose another name")


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder, whose `output` takes the place of `path` if the block succeeds."""
    path = path.resolve()
    if not path.is_dir():
        check_writable(path)
    partial = path.with_name(f".{path.name}.partial")
    with locked(path.with_name(f"{path.name}.build")):
        if (earlier := partial / "earlier").exists() and not path.exists():  # killed between the two renames
            earlier.rename(path)
        _check_replaceable(path)
        shutil.rmtree(partial, ignore_errors=True)
        # Under a new name, since tasks of a killed build may still be running.
        (work := partial / secrets.token_hex(6)).mkdir(parents=True)
        try:
            yield work
            _check_replaceable(path)
            if path.exists():
                for style in filter(is_users, path.glob("*.qml")):
                    shutil.copy(style, work / "output")
                path.rename(earlier)
            (work / "output").rename(path)
        finally:
            if earlier.exists() and not path.exists():
                earlier.rename(path)
            work.rename(partial / "ended")  # where running tasks cannot add to it
            shutil.rmtree(partial, ignore_errors=True)
