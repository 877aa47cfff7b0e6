"""MCS tables and transport block sizes (TS 38.214 5.1.3), and their code blocks (TS 38.212 5.2.2)."""

import json
import math
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

from fastchan._checks import one_of, whole_number

TABLES = ("qam64", "qam256", "qam64_low_se", "tp_qam64", "tp_qam64_low_se")


@cache
def _data() -> dict[str, Any]:
    return json.loads(Path(__file__).with_name("mcs_tables.json").read_text())


def mcs_rows(table: str) -> list[tuple[int, Fraction]]:
    """Each MCS's bits per symbol and code rate."""
    return [(qm, Fraction(rate) / 1024) for qm, rate in _data()[one_of("mcs_table", table, TABLES)]]


def transport_block_size(
    mcs: int,
    prbs: int,
    symbols: int = 12,
    dmrs_re_per_prb: int = 24,
    overhead_re_per_prb: int = 0,
    layers: int = 1,
    mcs_table: str = "qam64",
) -> int:
    """The size of a transport block (TS 38.214).

    Args:
        mcs: The index in the table.
        prbs: Resource blocks, 1 to 275.
        symbols: Symbols in the slot, 1 to 14.
        dmrs_re_per_prb: Resource elements of a block that DMRS takes, with the groups that carry no data.
        overhead_re_per_prb: Further elements of a block without data.
        layers: Spatial layers, 1 to 4.
        mcs_table: "qam64" or "qam256".

    Returns:
        Bits.

    Raises:
        ValueError: An argument is out of range, or no element is left for data.
    """
    rows = mcs_rows(mcs_table)
    qm, rate = rows[whole_number("mcs", mcs, 0, len(rows) - 1)]
    reserved = whole_number("dmrs_re_per_prb", dmrs_re_per_prb, 0) + whole_number(
        "overhead_re_per_prb", overhead_re_per_prb, 0
    )
    elements = min(156, 12 * whole_number("symbols", symbols, 1, 14) - reserved)
    if elements <= 0:
        raise ValueError(f"DMRS and overhead take {reserved} elements of a PRB, which leaves none for data")
    info = elements * whole_number("prbs", prbs, 1, 275) * rate * qm * whole_number("layers", layers, 1, 4)
    if info <= 3824:
        step = 2 ** max(3, int(info).bit_length() - 7)
        return next(size for size in _data()["small_tbs"] if size >= max(24, info // step * step))
    step = 2 ** (int(info - 24).bit_length() - 6)
    rounded = max(3840, step * math.floor((info - 24) / step + Fraction(1, 2)))  # ties round up
    blocks = math.ceil((rounded + 24) / (3816 if rate <= 0.25 else 8424)) if rate <= 0.25 or rounded > 8424 else 1
    return 8 * blocks * math.ceil((rounded + 24) / (8 * blocks)) - 24


def code_blocks(size: int, rate: float) -> tuple[int, int]:
    """How many code blocks a transport block makes, and the bits of each with its CRCs."""
    bits = size + (24 if size > 3824 else 16)
    largest = 3840 if size <= 292 or (size <= 3824 and rate <= 0.67) or rate <= 0.25 else 8448
    if bits <= largest:
        return 1, bits
    count = math.ceil(bits / (largest - 24))
    return count, bits // count + 24
