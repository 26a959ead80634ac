"""Finding records without an index."""

import contextlib
from collections.abc import Iterator

import numpy as np

from laymap.errors import FormatError
from laymap.formats.recordio.frames import (
    ALIGNMENT,
    FIRST,
    FRAME_BYTES,
    LAST,
    MAGIC,
    MIDDLE,
    WHOLE,
    Offsets,
    part_framing,
)
from laymap.formats.recordio.reader import RecordFile
from laymap.storage.prefetch import prefetch_window

_BLOCK_BYTES = 1 << 20
_FIRST_BLOCK_BYTES = 1 << 14
"""Blocks start small and grow with the chain, so that frequent breaks waste little."""
_HOP_ABOVE_BYTES = 1 << 13
"""For larger records, hopping from frame to frame beats comparing every word."""
_MIN_RECORDS_IN_BLOCK = 16
_HOPS = 1024


def scan(
    reader: RecordFile, start: int = 0, stop: int | None = None
) -> Iterator[tuple[Offsets, int]]:
    """Follow the records from `start` that begin before `stop`, in runs of (offsets, end).

    Damage is raised after all sound records before it have been given.
    """
    stop = reader.size if stop is None else min(stop, reader.size)
    size, fetched = _FIRST_BLOCK_BYTES, start + _FIRST_BLOCK_BYTES
    while start < stop:
        if start >= fetched:
            fetched = prefetch_window(reader.file, start, stop)
        bounds = _chain_in_block(reader, start, size)
        taken = min(int(bounds.searchsorted(stop)), len(bounds) - 1)
        enough = max(size // _HOP_ABOVE_BYTES, _MIN_RECORDS_IN_BLOCK)
        size = min(max(4 * (int(bounds[taken]) - start), _FIRST_BLOCK_BYTES), _BLOCK_BYTES)
        if taken:
            start = int(bounds[taken])
            yield bounds[:taken], start
        if taken < enough:
            hopped: list[int] = []
            try:
                while start < min(stop, fetched) and len(hopped) < _HOPS:
                    _, end = reader.parts(start)
                    hopped.append(start)
                    start = end
            except FormatError:
                if not hopped:  # Otherwise the next round meets the damage first.
                    raise
            if hopped:
                yield np.array(hopped, np.int64), start


def scan_offsets(reader: RecordFile) -> Iterator[Offsets]:
    """All of a file's record offsets, in runs; damage is reported with its record's number."""
    count = 0
    try:
        for offsets, _ in scan(reader):
            count += len(offsets)
            yield offsets
    except FormatError as error:
        error.field = f"record {count}"
        raise


def _frames_in(reader: RecordFile, start: int, size: int) -> tuple[Offsets, Offsets, Offsets]:
    """The offset, the flag and the end of whatever starts with the magic in a block."""
    block = reader.file.slice(start, size)
    count = max(len(block) - FRAME_BYTES + ALIGNMENT, 0) // ALIGNMENT
    words = block[: count * ALIGNMENT].view(part_framing(reader.order).head["magic"])
    offsets = np.flatnonzero(words == MAGIC) * ALIGNMENT
    flags, ends = part_framing(reader.order).columns(block, "cflag", "end")(offsets)
    return offsets + start, flags, ends + start


def _chain_in_block(reader: RecordFile, start: int, size: int) -> Offsets:
    """The bounds of the records from `start` on that one block proves sound.

    Words that equal the magic are only candidates, since some writers never escape it: the chain
    holds as far as each part ends where the next begins, with flags that fit.
    """
    parts, flags, ends = _frames_in(reader, start, size)
    continues = (flags == FIRST) | (flags == MIDDLE)
    valid = (parts == np.append(start, ends[:-1])) & (flags <= LAST) & (ends <= reader.limit)
    valid &= (flags >= MIDDLE) == np.append(False, continues[:-1])
    count = len(parts) if valid.all() else int(valid.argmin())
    return np.append(start, ends[:count][~continues[:count]])


def candidates(reader: RecordFile, start: int, stop: int) -> Iterator[int]:
    """The offsets in a range that look like a record's start."""
    step = _FIRST_BLOCK_BYTES - FRAME_BYTES + ALIGNMENT
    for base in range(start + -start % ALIGNMENT, min(stop, reader.limit), step):
        found, flags, _ = _frames_in(reader, base, _FIRST_BLOCK_BYTES)
        yield from found[((flags == WHOLE) | (flags == FIRST)) & (found < stop)].tolist()


def starts_around(reader: RecordFile, offset: int) -> tuple[int, int]:
    """The last record start before `offset`, or 0, and the first from it on, or the file's size.

    The lengths are followed from well before `offset`, so that a chain begun at an unescaped magic
    has broken off or joined the true one by then.
    """
    offset = min(offset, reader.size)
    distance = _BLOCK_BYTES
    while distance < offset:
        for candidate in candidates(reader, offset - distance, offset - distance // 2):
            with contextlib.suppress(FormatError):
                return _follow(reader, candidate, offset)
        distance *= 2
    return _follow(reader, 0, offset)


def _follow(reader: RecordFile, start: int, offset: int) -> tuple[int, int]:
    last = following = start
    for offsets, end in scan(reader, start, offset):
        last, following = int(offsets[-1]), end
    if following < reader.size:
        reader.parts(following)
    return last, following
