"""Random streams. Every draw is a function of (seed, stream, slot), whatever the batch, thread or worker."""

import json
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan._checks import whole_number


@lru_cache(maxsize=64, typed=True)
def philox_key(seed: int, stream: int | str) -> int:
    label = repr(str(stream)) if isinstance(stream, str) else whole_number("stream", stream, 0)
    digest = blake2b(f"{whole_number('seed', seed, 0)}/{label}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def fingerprint(description: Any) -> str:
    """A part of a stream's name, for plain data. Unset fields do not count, so that a new option changes no draws."""

    def canonical(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: canonical(field) for name, field in value.items() if field is not None}
        if isinstance(value, list | tuple):
            return [canonical(item) for item in value]
        # Not to the last bit, in which machines differ.
        return value if value is None or isinstance(value, str) else f"{value + 0.0:.9g}"

    return blake2b(json.dumps(canonical(description), sort_keys=True).encode(), digest_size=8).hexdigest()


def noise_names(axis: NDArray[np.float64]) -> NDArray[np.int64]:
    """What fixes the noise at each time or frequency: its bits, and for a repeated one how often it came before."""
    bits = (axis + 0.0).view(np.int64)
    order = bits.argsort(kind="stable")
    ordered = bits[order]
    bits[order] ^= (np.arange(len(bits)) - ordered.searchsorted(ordered)) * 0x61C88646_80B583EB
    return bits
