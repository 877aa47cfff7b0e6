"""The pseudo-random and low-PAPR sequences of TS 38.211 5.2."""

import json
import math
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@cache
def srs_tables() -> dict[str, Any]:
    return json.loads(Path(__file__).with_name("srs_tables.json").read_text())


@lru_cache(maxsize=16)
def gold(c_init: int, length: int) -> NDArray[np.int64]:
    """c(0) ... c(length - 1), by 5.2.1."""
    x1, x2 = [1] + [0] * 30, [c_init >> i & 1 for i in range(31)]
    for n in range(1600 + length - 31):
        x1.append(x1[n + 3] ^ x1[n])
        x2.append(x2[n + 3] ^ x2[n + 2] ^ x2[n + 1] ^ x2[n])
    return np.bitwise_xor(x1[1600:], x2[1600:])


def base_sequence(length: int, u: int, v: int) -> NDArray[np.complex128]:
    """The sequence of group u and number v, by 5.2.2."""
    n = np.arange(length)
    if length < 30:
        return np.exp(1j * np.pi / 4 * np.array(srs_tables()[f"phi_{length}"][u]))
    if length == 30:
        return np.exp(-1j * np.pi * (u + 1) * (n + 1) * (n + 2) / 31)
    prime = next(z for z in range(length - 1, 1, -1) if all(z % d for d in range(2, math.isqrt(z) + 1)))
    twice_q_bar = 2 * prime * (u + 1) // 31
    q = (twice_q_bar + 1) // 2 + v * (-1) ** twice_q_bar
    m = n % prime
    return np.exp(-1j * np.pi * (q * m * (m + 1) % (2 * prime)) / prime)
