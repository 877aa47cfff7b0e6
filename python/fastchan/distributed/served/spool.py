"""Rows on their way between two stages: Arrow files in the order of a key, of which a task maps only its ranges."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from fastchan._files import replacing
from fastchan.maps.spatial.kdtree import sorted_rows

_KEY, _ORDER = "spool key", "spool order"


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def write(path: Path, rows: pd.DataFrame, keys: NDArray[np.int64]) -> None:
    """The keys are not negative."""
    order, columns = sorted_rows(keys), {}
    for name, own in rows.items():
        column = pa.chunked_array(pa.table({"": pa.array(own)})[0]).combine_chunks()
        columns[name] = (column.dictionary_encode() if _is_text(column.type) else column).take(order)
    batch = pa.record_batch(columns | {_KEY: keys[order], _ORDER: order.astype(np.int32)})
    with replacing(path) as temporary, pa.ipc.new_file(str(temporary), batch.schema) as file:
        file.write_batch(batch)


def read(path: Path, firsts: ArrayLike, ends: ArrayLike) -> pa.Table:
    """The rows whose keys lie in any of the ranges, which do not overlap, in the order in which they were given."""
    with pa.memory_map(str(path)) as file:
        batch = pa.ipc.open_file(file).get_batch(0)
        starts, stops = (np.searchsorted(batch[_KEY].to_numpy(), np.atleast_1d(own)) for own in (firsts, ends))
        sizes = stops - starts
        rows = np.arange(sizes.sum()) + (stops - sizes.cumsum()).repeat(sizes)
        found = batch.take(rows[sorted_rows(batch[_ORDER].to_numpy()[rows])])
        # Decoded, since a dictionary would keep the file mapped.
        return pa.table(
            {
                name: column.dictionary_decode().cast(pa.large_string())
                if pa.types.is_dictionary(column.type)
                else column
                for name, column in zip(found.schema.names, found.columns, strict=True)
                if name not in (_KEY, _ORDER)
            }
        )


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """A column that some lack is null there."""
    return pa.concat_tables(tables, promote_options="permissive")


def frame_of(table: pa.Table) -> pd.DataFrame:
    text: dict[Any, Any] = {pa.large_string(): pd.StringDtype("pyarrow")}
    return table.combine_chunks().to_pandas(types_mapper=text.get)


def release() -> None:
    """Arrow keeps the memory that it has freed, which NumPy cannot use and Dask counts against the worker."""
    pa.default_memory_pool().release_unused()
