"""The check that an HDF5 file needs before the library may see it."""

import mmap
import struct
from pathlib import Path

from fastchan._files import PathLike

# The HDF5 file format, section III.E: a signature, version 1 and three zeros, then the collection's size.
_HEAP_START = b"GCOL\x01\0\0\0"
_HEAP_HEADER_BYTES = 16
_OBJECT = struct.Struct("<H6xQ")  # index and size


def check_heaps(content: bytes | mmap.mmap) -> None:
    """HDF5 keeps text in global heaps with no checksum, and loops for ever, deaf to signals, on a zeroed entry."""
    start = 0
    while (start := content.find(_HEAP_START, start)) >= 0:
        end, at = start + int.from_bytes(content[start + 8 : start + 16], "little"), start + _HEAP_HEADER_BYTES
        while at + _OBJECT.size <= end <= len(content):
            index, size = _OBJECT.unpack_from(content, at)
            if index == 0:  # the free space, which runs to the end
                at = at + size if at + size == end else end + 1
            else:
                at += _OBJECT.size + size + -size % 8
        if not at <= end <= len(content):
            raise ValueError(f"its heap of texts at byte {start:,} is broken")
        start = end


def check_file_heaps(path: PathLike) -> None:
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        check_heaps(content)
