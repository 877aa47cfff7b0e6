"""Random streams. Every draw is a function of (seed, stream, slot), whatever the batch, thread or worker."""

from functools import lru_cache
from hashlib import blake2b

from fastchan._checks import whole_number


@lru_cache(maxsize=64, typed=True)
def philox_key(seed: int, stream: int | str) -> int:
    label = repr(str(stream)) if isinstance(stream, str) else whole_number("stream", stream, 0)
    digest = blake2b(f"{whole_number('seed', seed, 0)}/{label}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")
