"""Nameless temporary files, for results that may be too large for memory."""

import errno
import io
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, cast

import numpy as np

from laymap.errors import FormatError, LimitError, TruncatedError
from laymap.storage.file import Stamp
from laymap.storage.source import Source

MAX_EXPANSION = 200
"""Beyond its first `GZIP_ALLOWANCE` bytes, any compressed file may expand this many times."""
GZIP_ALLOWANCE = 1 << 28

_MAGICS = {"gzip": rb"\x1f\x8b", "bzip2": rb"BZh[1-9](1AY&|\x17rE8)", "xz": rb"\xfd7zXZ\0"}
_UNPACKERS = {"gzip": "gunzip", "bzip2": "bunzip2", "xz": "unxz"}
_BLOCK_BYTES = 1 << 20
_INPUT_BYTES = 1 << 16


def spool(
    name: str, build: Callable[[BinaryIO], object], *, mmap: bool = True, writable: bool = False
) -> Source:
    """Let `build` write a temporary file and open it; it goes with its last view."""
    import tempfile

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


def compression_of(head: bytes) -> str | None:
    """Name the compression that a file's first 8 bytes show: "gzip", "bzip2", "xz" or None."""
    return next((name for name, magic in _MAGICS.items() if re.match(magic, head)), None)


def refuse_compressed(source: Source, kind: str | None = None) -> None:
    """Raise for a file that is compressed as a whole, saying how to unpack it.

    `kind` names what it holds, if that is known.
    """
    if compression := compression_of(source.read(0, 8)):
        raise FormatError(
            f"it is {f'{kind} ' if kind else ''}compressed as a whole with {compression}, "
            "which allows no random access",
            path=source.path,
            hint=f"unpack it with `{_UNPACKERS[compression]} < FILE > UNPACKED`",
        )


def decompressed(source: Source) -> Source:
    """Unpack a compressed file into a temporary one; any other source is returned as it is."""
    compression = compression_of(source.read(0, 8))
    if compression is None:
        return source
    limit = GZIP_ALLOWANCE + MAX_EXPANSION * source.size

    def unpack(out: BinaryIO) -> None:
        for block in unpacked_blocks(source):
            out.write(block)
            if out.tell() > limit:
                raise LimitError(
                    f"{source.path}: expands to more than {limit:,} bytes; "
                    "if that is intended, unpack it first"
                )

    return spool(source.path, unpack, mmap=source.mapped)


def unpacked_blocks(source: Source, size: int = _BLOCK_BYTES) -> Iterator[bytes]:
    """What a compressed file holds, in blocks of at most `size` bytes."""
    compression = compression_of(source.read(0, 8))
    damage: tuple[type[Exception], ...] = (OSError, zlib.error)
    try:
        if compression == "gzip":
            import gzip

            with gzip.GzipFile(fileobj=_Stream(source)) as stream:
                yield from iter(lambda: stream.read(size), b"")
        elif compression == "bzip2":
            import bz2  # Late, since Python can be built without bz2 or lzma.

            yield from _concatenated_streams(source, bz2.BZ2Decompressor, size)
        else:
            import lzma

            damage = (lzma.LZMAError,)
            yield from _concatenated_streams(source, lzma.LZMADecompressor, size)
    except EOFError as error:
        raise TruncatedError(f"the {compression} stream is cut short", path=source.path) from error
    except damage as error:
        if getattr(error, "errno", None):  # The disk failed, not the data.
            raise
        problem = f"the {compression} stream is damaged: {error}"
        raise FormatError(problem, path=source.path) from error


def _concatenated_streams(
    source: Source, decompressor: Callable[[], Any], size: int
) -> Iterator[bytes]:
    """`BZ2File` and `LZMAFile` take a damaged later stream for trailing junk, and drop the rest."""
    file, data = _Stream(source), b""
    while data or (data := file.read(_INPUT_BYTES)):
        if not (data := data.lstrip(b"\0")):  # Padding between streams.
            continue
        stream = decompressor()
        yield stream.decompress(data, size)
        while not stream.eof:
            data = file.read(_INPUT_BYTES) if stream.needs_input else b""
            if stream.needs_input and not data:
                raise EOFError
            yield stream.decompress(data, size)
        data = stream.unused_data


class _Stream(io.RawIOBase):
    """Reads a source from start to end; `BytesIO` would copy all of it first."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._offset = 0

    def read(self, size: int = -1) -> bytes:
        data = self._source.read(self._offset, self._source.size if size < 0 else size)
        self._offset += len(data)
        return data
