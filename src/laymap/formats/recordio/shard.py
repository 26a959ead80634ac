"""Reading records at known offsets of one `.rec` file, checking every frame."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, TruncatedError, refuse_placeholder
from laymap.formats.recordio.frames import (
    FIRST,
    FRAME_BYTES,
    LAST,
    LENGTH_BITS,
    MAGIC,
    MAX_LENGTH,
    MIDDLE,
    WHOLE,
    Frame,
    Offsets,
)
from laymap.layout import ByteOrder, struct_of
from laymap.storage import Bytes
from laymap.storage.random_access import RandomAccessFile

VECTOR_MIN = 16
"""Below this many records a loop beats numpy's fixed costs."""

_PAD_UP_TO_BYTES = 400
"""Short records are copied as rows of one length and then trimmed, with no object for each."""
_JOIN_BELOW_BYTES = 1 << 14
"""For larger records numpy's allocator, which reuses its pages, beats `bytearray.join`."""
_SEARCHED_BYTES = 1 << 20
_UNPACK = {order: struct_of(Frame, order).unpack_from for order in ByteOrder}


class Shard:
    """One file of a record set."""

    def __init__(
        self, file: RandomAccessFile, order: ByteOrder | None = None, *, padded: bool = True
    ) -> None:
        self.file = file
        self.path = file.path
        self.size = file.size
        self.limit = file.size & ~3 if padded else file.size
        """Where data must end. Unless `padded` is false, its padding must be in the file too."""
        self.order = order = order or _order_of(file)
        self.unpack = _UNPACK[order]
        self.data = file.data
        self.buffer: Any = None if file.data is None else file.data.data
        self.words = None if file.data is None else file.data[: file.size & ~3].view(f"{order}u4")

    def unmapped(self) -> "Shard":
        """The same shard by positioned reads, for looking at a few records of a cold file."""
        return Shard(self.file.unmapped(), self.order, padded=self.limit % 4 == 0)

    def windows(self, size: int) -> NDArray[np.void]:
        """The `size` bytes at every offset as one element, so that one index gathers many runs."""
        count = max(self.size - size + 1, 0)
        return np.ndarray(count, f"V{size}", self.data, strides=(1,))

    def parts(self, offset: int) -> tuple[list[tuple[int, int]], int]:
        """Follow one record's frames; gives each part's start and length, and the record's end."""
        parts: list[tuple[int, int]] = []
        at, allowed = offset, (WHOLE, FIRST)
        while True:
            start = at + FRAME_BYTES
            if start > self.size:
                raise self._cut_short(offset, start)
            if self.buffer is None:
                magic, lrecord = self.unpack(self.file.read(at, FRAME_BYTES))
            else:
                magic, lrecord = self.unpack(self.buffer, at)
            flag, length = lrecord >> LENGTH_BITS, lrecord & MAX_LENGTH
            if magic != MAGIC or flag not in allowed:
                raise self._bad_frame(offset, at, magic, flag, allowed)
            at = start + length + (-length & 3)
            if start + length > self.limit:
                raise self._cut_short(offset, at)
            parts.append((start, length))
            if flag in (WHOLE, LAST):
                return parts, at
            allowed = (MIDDLE, LAST)

    def read(self, offset: int) -> tuple[Bytes, int]:
        """One record's payload, which is a copy if it was split, and the offset after it."""
        parts, end = self.parts(offset)
        if len(parts) == 1:
            return self.file.view(*parts[0]), end
        stored = self.file.view(offset, sum(parts[-1]) - offset).data
        pieces = [stored[start - offset : start - offset + length] for start, length in parts]
        return self.file.array_of(stored[:4].tobytes().join(pieces)), end

    def payload(self, offset: int) -> Bytes:
        """One record's payload; the usual kind, whole and sound, takes no more than this."""
        start = offset + FRAME_BYTES
        if self.data is not None:
            magic, length = self.unpack(self.buffer, offset)
            if magic == MAGIC and length <= MAX_LENGTH and (stop := start + length) <= self.limit:
                return self.data[start:stop]
        else:
            file = self.file.handle()
            magic, length = self.unpack(file.read(offset, FRAME_BYTES))
            if magic == MAGIC and length <= MAX_LENGTH and start + length <= self.limit:
                return self.file.array_of(file.read(start, length))
        return self.read(offset)[0]

    def bounds(self, offsets: Offsets) -> tuple[Offsets, Offsets, list[int]]:
        """Check many frames of a mapped file at once; gives each payload's start and stop.

        The last result lists the records that need `read`, being split or damaged.
        """
        assert self.words is not None
        # `take` of plain words keeps many cache misses in flight; indexing by frame does not.
        places = offsets >> 2
        unusual = self.words.take(places) != MAGIC
        lrecords = self.words[1:].take(places)
        starts = offsets + FRAME_BYTES
        stops = starts + lrecords
        unusual |= stops > self.limit
        if self.limit > MAX_LENGTH:  # In a smaller file, any flag puts the stop past the limit.
            unusual |= lrecords > MAX_LENGTH
        return starts, stops, unusual.nonzero()[0].tolist()

    def slices(self, starts: Offsets, stops: Offsets) -> list[Bytes]:
        """View ranges of a mapped file."""
        data = self.data
        assert data is not None
        return [data[start:stop] for start, stop in zip(starts.data, stops.data, strict=True)]

    def joined(self, starts: Offsets, stops: Offsets) -> Bytes:
        """Copy ranges of a mapped file end to end, in the way that is quickest for their sizes."""
        lengths = stops - starts
        longest, total = int(lengths.max()), int(lengths.sum())
        is_even = total == longest * len(lengths)
        if (
            longest
            and (is_even or longest <= _PAD_UP_TO_BYTES)
            and starts.max() + longest <= self.size
        ):
            padded = self.windows(longest)[starts].view(np.uint8)
            if is_even:
                return padded
            return padded[_prefix_masks(longest).take(lengths, axis=0).reshape(-1)]
        if total < _JOIN_BELOW_BYTES * len(lengths):
            runs = zip(starts.data, stops.data, strict=True)
            return np.frombuffer(bytearray().join([self.buffer[a:b] for a, b in runs]), np.uint8)
        return np.concatenate(self.slices(starts, stops))

    def read_many(self, offsets: Offsets) -> list[Bytes]:
        """The payloads of the records at `offsets`."""
        if self.data is None or len(offsets) < VECTOR_MIN:
            return list(map(self.payload, offsets.tolist()))
        starts, stops, unusual = self.bounds(offsets)
        payloads = self.slices(starts, stops)
        for place in unusual:
            payloads[place], _ = self.read(int(offsets[place]))
        return payloads

    def heads(self, offsets: Offsets, size: int) -> tuple[Bytes, Offsets]:
        """The first `size` bytes of each payload as a row, and the payloads' lengths.

        Past a shorter payload's end, a row holds anything.
        """
        heads = np.zeros((len(offsets), size), np.uint8)
        lengths = np.zeros(len(offsets), np.int64)
        singly = np.ones(len(offsets), bool)
        if self.data is not None and len(offsets) >= VECTOR_MIN:
            starts, stops, unusual = self.bounds(offsets)
            lengths, singly = stops - starts, starts + size > self.size
            singly[unusual] = True
            heads.view(f"V{size}")[~singly, 0] = self.windows(size)[starts[~singly]]
        shard = self if self.data is not None else self.unmapped()
        for place in np.flatnonzero(singly).tolist():
            (start, length), *others = shard.parts(int(offsets[place]))[0]
            head = (
                shard.read(int(offsets[place]))[0]
                if others
                else shard.file.view(start, min(length, size))
            )
            lengths[place] = len(head) if others else length
            heads[place, : len(head)] = head[:size]
        return heads, lengths

    def _cut_short(self, offset: int, end: int) -> TruncatedError:
        return TruncatedError(
            path=self.path,
            field="record",
            offset=offset,
            expected=f"{end - offset:,} bytes",
            found=f"{max(self.size - offset, 0):,} before the end of the file",
            hint="the file is cut short or a length is damaged; `laymap repair` saves the rest",
        )

    def _bad_frame(
        self, offset: int, at: int, magic: int, flag: int, allowed: tuple[int, int]
    ) -> FormatError:
        if at:
            hint = "the file is damaged, or the index is another file's; `laymap check` tells which"
        else:
            hint = "is this a RecordIO file?"
        is_frame = magic == MAGIC
        return FormatError(
            f"its part at byte {at} is damaged" if at != offset else "",
            path=self.path,
            field="record",
            offset=offset,
            expected=f"the flag {allowed[0]} or {allowed[1]}"
            if is_frame
            else f"the magic 0x{MAGIC:08X}",
            found=flag if is_frame else f"0x{magic:08X}",
            hint=hint,
        )


@functools.lru_cache(maxsize=16)
def _prefix_masks(width: int) -> NDArray[np.bool_]:
    """Row `n` selects the first `n` of `width` bytes."""
    return np.tri(width + 1, width, -1, np.bool_)


def _order_of(file: RandomAccessFile) -> ByteOrder:
    """The byte order of the first magic, looking further only if the file's start is damaged."""
    little, big = MAGIC.to_bytes(4, "little"), MAGIC.to_bytes(4, "big")
    head = file.read(0, min(4, file.size))
    if head not in (little, big):
        head = file.read(0, min(_SEARCHED_BYTES, file.size))
        refuse_placeholder(file.path, head)
    return ByteOrder.BIG if big in head and little not in head else ByteOrder.LITTLE
