"""Recognizes files that a killed compiler left unfinished. Kept, such a file would break every later job."""

import os
import struct
import zlib
from typing import BinaryIO

_ELF_HEADER = struct.Struct("<4s36xQ10xHH")  # the magic, and the section table's offset, entry size and length
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_CHUNK_BYTES = 1 << 16


def is_whole_library(path: str) -> bool:
    """A linker puts the table of sections last."""
    with open(path, "rb") as file:
        magic, offset, size, count = _ELF_HEADER.unpack(file.read(_ELF_HEADER.size).ljust(_ELF_HEADER.size, b"\0"))
        if magic != b"\x7fELF" or not count or offset + size * count > os.fstat(file.fileno()).st_size:
            return False
        file.seek(offset + size * (count - 1))
        return any(file.read(size))


def is_whole_precompiled_header(path: str) -> bool:
    """GCC writes this magic only at the end. Clang writes under another name, and renames."""
    with open(path, "rb") as file:
        return file.read(4) in (b"gpch", b"CPCH")


def is_whole_compressed(path: str) -> bool:
    """JAX writes an entry in place, with zstd if it has that, and else with zlib."""
    with open(path, "rb") as file:
        if file.read(4) == _ZSTD_MAGIC:
            return _zstd_frame_end(file) == os.fstat(file.fileno()).st_size
        file.seek(0)
        unpacker = zlib.decompressobj()
        try:
            while chunk := file.read(_CHUNK_BYTES):
                unpacker.decompress(chunk)
        except zlib.error:
            return False
        return unpacker.eof


def _zstd_frame_end(file: BinaryIO) -> int | None:
    """RFC 8878, section 3.1.1."""
    flags = int.from_bytes(file.read(1))
    is_one_segment = flags >> 5 & 1
    file.seek(1 - is_one_segment + (0, 1, 2, 4)[flags & 3] + (is_one_segment, 2, 4, 8)[flags >> 6], os.SEEK_CUR)
    while len(header := file.read(3)) == 3:
        block = int.from_bytes(header, "little")
        end = file.seek(1 if block >> 1 & 3 == 1 else block >> 3, os.SEEK_CUR)
        if block & 1:
            return end + (flags & 4)
    return None
