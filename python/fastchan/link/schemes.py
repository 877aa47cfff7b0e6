"""The transport block of each MCS on one allocation, and the SINR that decodes it."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan._arrays import Vector
from fastchan.link.mcs import code_blocks, mcs_rows, transport_block_size
from fastchan.link.waterfall import waterfall

DMRS_RE_PER_PRB = 24  # two symbols, with no data beside the pilots


class Schemes(NamedTuple):
    """A row for each MCS."""

    qm: NDArray[np.int64]
    rate: Vector
    bits: NDArray[np.int64]  # of the transport block
    blocks: NDArray[np.int64]
    middle_db: Vector  # of one code block's waterfall
    width_db: Vector

    @property
    def order(self) -> NDArray[np.int64]:
        """The column of an effective SNR [slot, order] that each MCS reads."""
        return self.qm // 2 - 1

    def needed_db(self, bler: Any) -> Vector:
        """[..., mcs]: the effective SNR at which the transport block fails with probability `bler`."""
        counts, which = np.unique(self.blocks, return_inverse=True)
        deviates = special.ndtri((1 - np.asarray(bler)[..., None]) ** (1 / counts))
        return self.middle_db + self.width_db * deviates.take(which, axis=-1)

    def bler(self, effective_db: Vector) -> Vector:
        """[slot, mcs] from the effective SNR [slot, order]."""
        return 1 - special.ndtr((effective_db[:, self.order] - self.middle_db) / self.width_db) ** self.blocks


@lru_cache(maxsize=1024)
def schemes_of(mcs_table: str, symbols: int, rbs: int, layers: int) -> Schemes:
    rows, elements = [], layers * rbs * (12 * symbols - DMRS_RE_PER_PRB)
    for mcs, (qm, rate) in enumerate(mcs_rows(mcs_table)):
        bits = transport_block_size(mcs, rbs, symbols, DMRS_RE_PER_PRB, layers=layers, mcs_table=mcs_table)
        blocks, block_bits = code_blocks(bits, float(rate))
        rows.append((qm, float(rate), bits, blocks, *waterfall(qm, block_bits, elements * qm // blocks)))
    return Schemes(*map(np.array, zip(*rows, strict=True)))


@lru_cache(maxsize=1024)
def kernel_schemes(mcs_table: str, symbols: int, rbs: int, max_layers: int) -> NDArray[np.float32]:
    """[2 layers, mcs, 4]: the bits, the middle and width of the whole block's waterfall, and the constellation."""
    tables = []
    for schemes in (schemes_of(mcs_table, symbols, rbs, layers) for layers in (1, max_layers)):
        middle_db, high_db = schemes.needed_db([0.5, special.ndtr(-1)])
        tables.append(np.column_stack([schemes.bits, middle_db, high_db - middle_db, schemes.order]))
    return np.array(tables, np.float32)
