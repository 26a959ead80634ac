"""Reading any record of one `.rec` file, split or damaged ones too."""

import functools
from collections.abc import Callable
from typing import TypeAlias

from laymap.errors import FormatError, TruncatedError, refuse_placeholder
from laymap.formats.recordio.frames import (
    ALIGNMENT,
    FIRST,
    FRAME_BYTES,
    LAST,
    MAGIC,
    MIDDLE,
    WHOLE,
    part_framing,
    whole_framing,
)
from laymap.layout import ByteOrder
from laymap.storage import Bytes, Source
from laymap.storage.lazy import cached_property

_Values: TypeAlias = tuple[int, int, int, int, int]

_SEARCHED_BYTES = 1 << 20


class RecordFile:
    """The `FrameReader` of one file."""

    def __init__(
        self, file: Source, order: ByteOrder | None = None, *, padded: bool = True
    ) -> None:
        self.file = file
        self.path = file.path
        self.size = file.size
        self.limit = file.size - file.size % ALIGNMENT if padded else file.size
        """Where data must end. Unless `padded` is false, its padding must be in the file too."""
        self.order = order or _order_of(file)
        self.framing = whole_framing(self.order)

    def unmapped(self) -> "RecordFile":
        """The same file by positioned reads, for looking at a few records of a cold one."""
        return RecordFile(self.file.unmapped(), self.order, padded=self.limit % ALIGNMENT == 0)

    @cached_property
    def frame(self) -> Callable[[int], _Values]:
        """From an offset to the frame's magic, flag, data start, data stop and end, unchecked."""
        names = ("magic", "cflag", "data.start", "data.stop", "end")
        file, values = self.file, part_framing(self.order).values(*names)
        if file.memory is not None:
            return functools.partial(values, file.buffer)

        def read(offset: int) -> _Values:
            magic, flag, start, stop, end = values(file.read(offset, FRAME_BYTES), 0)
            return magic, flag, offset + start, offset + stop, offset + end

        return read

    def parts(self, offset: int) -> tuple[list[tuple[int, int]], int]:
        """Follow one record's frames; gives each part's start and stop, and the record's end."""
        parts: list[tuple[int, int]] = []
        at, allowed, frame = offset, (WHOLE, FIRST), self.frame
        while True:
            if at + FRAME_BYTES > self.size:
                raise self._cut_short(offset, at + FRAME_BYTES)
            magic, flag, start, stop, end = frame(at)
            if magic != MAGIC or flag not in allowed:
                raise self._bad_frame(offset, at, magic, flag, allowed)
            if stop > self.limit:
                raise self._cut_short(offset, end)
            parts.append((start, stop))
            if flag in (WHOLE, LAST):
                return parts, end
            at, allowed = end, (MIDDLE, LAST)

    def read(self, offset: int) -> tuple[Bytes, int]:
        """One record's payload, which is a copy if it was split, and the offset after it."""
        parts, end = self.parts(offset)
        start, stop = parts[-1]
        if len(parts) == 1:
            return self.file.slice(start, stop - start), end
        stored = self.file.read(offset, stop - offset)
        pieces = [stored[start - offset : stop - offset] for start, stop in parts]
        return self.file.array_of(stored[:ALIGNMENT].join(pieces)), end

    def payload(self, offset: int) -> Bytes:
        """One record's payload."""
        return self.read(offset)[0]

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


def _order_of(file: Source) -> ByteOrder:
    """The byte order of the first magic, looking further only if the file's start is damaged."""
    little, big = MAGIC.to_bytes(4, "little"), MAGIC.to_bytes(4, "big")
    head = (file.unmapped() if file.size > _SEARCHED_BYTES else file).read(0, 4)
    if head not in (little, big):
        head = file.read(0, _SEARCHED_BYTES)
        refuse_placeholder(file.path, head)
    return ByteOrder.BIG if big in head and little not in head else ByteOrder.LITTLE
