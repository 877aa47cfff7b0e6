"""Maps and data sets on a Dask cluster."""

try:
    import dask.distributed  # noqa: F401
except ImportError as error:
    raise ImportError(f"clusters need Dask ({error}): install fastchan's `distributed` extra") from error

from fastchan.distributed.cluster import connect, mapper
from fastchan.distributed.served.build import build_tiles
from fastchan.distributed.synthesis import batches, synthesize
from fastchan.distributed.tiles import TiledMap, build_maps

__all__ = ["TiledMap", "batches", "build_maps", "build_tiles", "connect", "mapper", "synthesize"]
