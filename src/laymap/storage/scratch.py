"""Nameless temporary files, for results that may be too large for memory."""

import errno
import gzip
import io
import tempfile
import zlib
from collections.abc import Callable
from typing import BinaryIO, cast

import numpy as np

from laymap.errors import FormatError, LimitError, TruncatedError
from laymap.storage.file import Stamp
from laymap.storage.source import Source

GZIP_MAGIC = b"\x1f\x8b"
MAX_GZIP_RATIO = 200
"""Beyond its first `GZIP_ALLOWANCE` bytes, a gzip file may expand this many times."""
GZIP_ALLOWANCE = 1 << 28

_BLOCK_BYTES = 1 << 20


def spool(
    name: str, build: Callable[[BinaryIO], object], *, mmap: bool = True, writable: bool = False
) -> Source:
    """Let `build` write a temporary file and open it; it goes with its last view."""
    with tempfile.TemporaryFile() as file:
        try:
            build(cast(BinaryIO, file))
            size = file.seek(0, io.SEEK_END)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            written = Stamp.of(file.fileno()).size
            file.raw.close()  # Closing the buffer would try the failed write again.
            raise LimitError(
                f"{name}: needs more than {written:,} bytes of working space, and "
                f"{tempfile.gettempdir()} is full; point LAYMAP_CACHE or TMPDIR at a larger disk"
            ) from error
        if not mmap or not size:
            file.seek(0)
            return Source.from_bytes(file.read(), name, writable=writable)
        data = np.memmap(file, np.uint8, "c" if writable else "r")
        return Source(name, data, Stamp(size, 0, 0, 0, regular=False))


def decompressed(source: Source) -> Source:
    """Unpack a gzip file into a temporary one; any other source is returned as it is."""
    if source.read(0, 2) != GZIP_MAGIC:
        return source
    limit = GZIP_ALLOWANCE + MAX_GZIP_RATIO * source.size

    def unpack(out: BinaryIO) -> None:
        with gzip.GzipFile(fileobj=_Stream(source)) as stream:
            while block := stream.read(_BLOCK_BYTES):
                out.write(block)
                if out.tell() > limit:
                    raise LimitError(
                        f"{source.path}: expands to more than {limit:,} bytes; "
                        "if that is intended, unpack it first"
                    )

    try:
        return spool(source.path, unpack, mmap=source.mapped)
    except EOFError as error:
        raise TruncatedError("the gzip stream is cut short", path=source.path) from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise FormatError(f"the gzip stream is damaged: {error}", path=source.path) from error


class _Stream(io.RawIOBase):
    """Reads a source from start to end; `BytesIO` would copy all of it first."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._offset = 0

    def read(self, size: int = -1) -> bytes:
        data = self._source.read(self._offset, self._source.size if size < 0 else size)
        self._offset += len(data)
        return data
