"""Finding records without an index."""

import contextlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.recordio.frames import (
    FIRST,
    LAST,
    LENGTH_BITS,
    MAGIC,
    MAX_LENGTH,
    MIDDLE,
    WHOLE,
    Offsets,
)
from laymap.formats.recordio.shard import Shard

_BLOCK_BYTES = 1 << 20
_FIRST_BLOCK_BYTES = 1 << 14
"""Blocks start small and grow with the chain, so that frequent breaks waste little."""
_HOP_ABOVE_BYTES = 1 << 13
"""For larger records, hopping from frame to frame beats comparing every word."""
_MIN_RECORDS_IN_BLOCK = 16
_HOPS = 1024


def scan(shard: Shard, start: int = 0, stop: int | None = None) -> Iterator[tuple[Offsets, int]]:
    """Follow the records from `start` that begin before `stop`, in runs of (offsets, end).

    Damage is raised after all sound records before it have been given.
    """
    stop = shard.size if stop is None else min(stop, shard.size)
    shard = shard if shard.data is not None else shard.unmapped()
    size = _FIRST_BLOCK_BYTES
    while start < stop:
        bounds = _chain_in_block(shard, start, size)
        taken = min(int(bounds.searchsorted(stop)), len(bounds) - 1)
        enough = max(size // _HOP_ABOVE_BYTES, _MIN_RECORDS_IN_BLOCK)
        size = min(max(4 * (int(bounds[taken]) - start), _FIRST_BLOCK_BYTES), _BLOCK_BYTES)
        if taken:
            start = int(bounds[taken])
            yield bounds[:taken], start
        if taken < enough:
            hopped: list[int] = []
            try:
                while start < stop and len(hopped) < _HOPS:
                    _, end = shard.parts(start)
                    hopped.append(start)
                    start = end
            except FormatError:
                if not hopped:  # Otherwise the next round meets the damage first.
                    raise
            if hopped:
                yield np.array(hopped, np.int64), start


def scan_offsets(shard: Shard) -> Iterator[Offsets]:
    """All of a file's record offsets, in runs; damage is reported with its record's number."""
    count = 0
    try:
        for offsets, _ in scan(shard):
            count += len(offsets)
            yield offsets
    except FormatError as error:
        error.field = f"record {count}"
        raise


def _words(shard: Shard, start: int, size: int) -> NDArray[np.uint32]:
    size = max(min(size, shard.size - start), 0) & ~3
    return shard.file.view(start, size).view(f"{shard.order}u4")


def _chain_in_block(shard: Shard, start: int, size: int) -> Offsets:
    """The bounds of the records from `start` on that one block proves sound.

    Words that equal the magic are only candidates, since some writers never escape it: the chain
    holds as far as each part ends where the next begins, with flags that fit.
    """
    words = _words(shard, start, size)
    parts = np.flatnonzero(words[:-1] == MAGIC)
    lrecords = words[parts + 1].astype(np.int64)
    flags = lrecords >> LENGTH_BITS
    ends = parts + 2 + (((lrecords & MAX_LENGTH) + 3) >> 2)
    continues = (flags == FIRST) | (flags == MIDDLE)
    sound = (parts == np.append(0, ends[:-1])) & (flags <= LAST) & (ends * 4 <= shard.limit - start)
    sound &= (flags >= MIDDLE) == np.append(False, continues[:-1])
    count = len(parts) if sound.all() else int(sound.argmin())
    return np.append(start, start + 4 * ends[:count][~continues[:count]])


def candidates(shard: Shard, start: int, stop: int) -> Iterator[int]:
    """The offsets in a range that look like a record's start."""
    for base in range(start + (-start & 3), min(stop, shard.limit), _FIRST_BLOCK_BYTES - 4):
        words = _words(shard, base, _FIRST_BLOCK_BYTES)
        found = np.flatnonzero(words[:-1] == MAGIC)
        found = base + 4 * found[np.isin(words[found + 1] >> LENGTH_BITS, (WHOLE, FIRST))]
        yield from found[found < stop].tolist()


def starts_around(shard: Shard, offset: int) -> tuple[int, int]:
    """The last record start before `offset`, or 0, and the first from it on, or the file's size.

    The lengths are followed from well before `offset`, so that a chain begun at an unescaped magic
    has broken off or joined the true one by then.
    """
    offset = min(offset, shard.size)
    distance = _BLOCK_BYTES
    while distance < offset:
        for candidate in candidates(shard, offset - distance, offset - distance // 2):
            with contextlib.suppress(FormatError):
                return _follow(shard, candidate, offset)
        distance *= 2
    return _follow(shard, 0, offset)


def _follow(shard: Shard, start: int, offset: int) -> tuple[int, int]:
    last = following = start
    for offsets, end in scan(shard, start, offset):
        last, following = int(offsets[-1]), end
    if following < shard.size:
        shard.parts(following)
    return last, following
