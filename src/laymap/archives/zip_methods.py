"""From a zip member's stored bytes to its content: decompression and the CRC."""

from collections.abc import Callable

import numpy as np
from zlib_ng import zlib_ng

from laymap.errors import FormatError, LimitError
from laymap.storage import Bytes
from laymap.storage.scratch import GZIP_ALLOWANCE, MAX_EXPANSION

STORED = 0
METHOD_NAMES = {0: "stored", 8: "Deflate", 9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "Zstandard"}


def _inflate(stored: memoryview, size: int) -> bytes:
    return zlib_ng.decompressobj(-zlib_ng.MAX_WBITS).decompress(stored, size + 1)


def _bunzip2(stored: memoryview, size: int) -> bytes:
    import bz2  # Late, since Python can be built without bz2 or lzma.

    return bz2.BZ2Decompressor().decompress(stored, size + 1)


def _unlzma(stored: memoryview, size: int) -> bytes:
    """Four bytes of version and length, five of properties, and a stream that may have no end."""
    import lzma

    pb, rest = divmod(int.from_bytes(stored[4:5]), 45)
    lp, lc = divmod(rest, 9)
    dictionary = max(min(int.from_bytes(stored[5:9], "little"), size), 4096)
    filters = [{"id": lzma.FILTER_LZMA1, "pb": pb, "lp": lp, "lc": lc, "dict_size": dictionary}]
    try:
        return lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=filters).decompress(stored[9:], size)
    except lzma.LZMAError as error:
        raise OSError(error) from None


_DECOMPRESSORS: dict[int, Callable[[memoryview, int], bytes]] = {
    8: _inflate,
    12: _bunzip2,
    14: _unlzma,
}
READABLE_METHODS = (STORED, *_DECOMPRESSORS)


def decode(stored: Bytes, method: int, size: int, crc: int | None = None) -> Bytes:
    """A member's content: `stored` itself, or a new array if the member is compressed.

    Args:
        stored: The member's bytes in the file. The result is writable if they are.
        method: One of `READABLE_METHODS`.
        size: The content's size, as the directory gives it. No more than that is decompressed.
        crc: The content's CRC-32, or None to leave it unverified.

    Raises:
        FormatError: The member is damaged. The caller adds its place.
        LimitError: `size` is over 256 MiB plus 200 times the stored size.
    """
    content = stored if method == STORED else _decompress(stored, method, size)
    if len(content) != size:
        found = f"{len(content):,}" if len(content) < size else "more"
        raise FormatError(expected=f"{size:,} bytes of content", found=found)
    if crc is not None and (actual := zlib_ng.crc32(content)) != crc:
        raise FormatError(
            "its content is damaged", expected=f"the CRC-32 {crc:08x}", found=f"{actual:08x}"
        )
    return content


def _decompress(stored: Bytes, method: int, size: int) -> Bytes:
    if size > (limit := GZIP_ALLOWANCE + MAX_EXPANSION * len(stored)):
        raise LimitError(
            f"a zip member of {len(stored):,} bytes would expand to {size:,}, past the limit of "
            f"{limit:,}; if that is intended, unpack the archive or store it without compression"
        )
    try:
        content = _DECOMPRESSORS[method](stored.data, size)
    except (OSError, zlib_ng.error) as error:  # type: ignore[misc]
        raise FormatError(f"its {METHOD_NAMES[method]} stream is damaged: {error}") from None
    return np.frombuffer(bytearray(content) if stored.flags.writeable else content, np.uint8)
