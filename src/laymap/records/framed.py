"""Files of back-to-back frames of one layout: finding them, and `laymap.open_records`."""

import array
import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.layout import Framing, NotCompilable, resolve_at
from laymap.layout.declaration import declaration_of
from laymap.records.container import Container, Entries, Shard
from laymap.records.opening import open_set
from laymap.records.paths import Paths
from laymap.records.recordset import RecordSet
from laymap.storage import Bytes, Source
from laymap.storage.cache import CacheOption
from laymap.storage.prefetch import window

T = TypeVar("T")

_UNCOMPILED_RUN = 1 << 12


def frame_runs(
    frame: type, file: Source, start: int = 0, /, **given: Any
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """Follow the frames of a layout from `start` to the end of a file, with no object for each.

    Args:
        frame: A layout class.
        file: It holds frames back to back.
        start: The offset of the first frame.
        **given: The values of the layout's `given()` fields.

    Yields:
        The offsets and the sizes of some frames, run after run.

    Raises:
        FormatError: A frame breaks the layout. All frames before it have been given.
    """
    framing = None
    with contextlib.suppress(NotCompilable):
        framing = Framing(frame, given=given)
    while start < file.size:
        offsets, end = array.array("q"), 0
        if framing is not None:
            block = window(file, start)
            end = framing.hop(
                block.data, 0, file.size - start, len(block), offsets.append, len(block)
            )
        try:
            for _ in range(0 if offsets else 1 if framing else _UNCOMPILED_RUN):
                if start + end < file.size:
                    at, end = end, _end_of(frame, file, start + end, given) - start
                    offsets.append(at)
        except FormatError:
            if not offsets:  # Otherwise the next run meets the damage first.
                raise
        found = np.frombuffer(offsets, np.int64)
        yield found + start, np.diff(found, append=end)
        start += end


def _end_of(frame: type, file: Source, offset: int, given: Mapping[str, Any]) -> int:
    try:
        _, end = resolve_at(frame, file, offset, None, **given)
    except FormatError as error:
        error.field = f"record, {error.field}" if error.field else "record"
        raise
    if end <= offset:
        raise FormatError("a record takes no bytes", path=file.path, offset=offset)
    return end


class Frames(Container[T]):
    """Back-to-back frames, whose items are values of their layout."""

    name = "frames"

    def __init__(self, frame: type[T], given: Mapping[str, Any], mapped: bool) -> None:
        declaration_of(frame).check_given(given)
        self._frame, self._given, self._mapped = frame, given, mapped

    @property
    def index_options(self) -> object:
        return self._frame, self._given

    def entries(self, shard: Shard) -> Iterable[Entries]:
        return (Entries(*run) for run in frame_runs(self._frame, shard.file, **self._given))

    def decode(self, payload: Bytes, *columns: int) -> T:
        source = Source.of_array(payload, "", swaps=not self._mapped)
        value, end = resolve_at(self._frame, source, 0, None, **self._given)
        if end != len(payload):
            raise FormatError(expected=f"the {len(payload):,} bytes that were indexed", found=end)
        return value


def open_records(
    paths: Paths,
    *,
    layout: type[T],
    mmap: bool = True,
    writable: bool = False,
    cache: CacheOption = None,
    **given: Any,
) -> RecordSet[T]:
    """Open files of back-to-back frames of your own layout as a lazy, indexed record set.

    Args:
        paths: A file, a list, a glob, a brace range or `name@N`.
        layout: A `@layout` class for one frame. Its offsets count from the frame's start.
        mmap: False reads each record instead of mapping the files.
        writable: True gives private copy-on-write pages; the files never change.
        cache: A folder for the index, or False to keep none.
        **given: The values of the layout's `given()` fields.

    Returns:
        A set whose items are values of `layout`, with their arrays as views.

    Raises:
        FormatError: A frame breaks the layout; the error names its file, number and field.

    Example:
        >>> import laymap
        >>> from laymap.layout import Layout, layout, text, u8
        >>> @layout
        ... class Word(Layout):
        ...     size: int = u8()
        ...     letters: str = text(size)
        >>> with open("words.bin", "wb") as file:
        ...     _ = file.write(b"\\2to\\3see")
        >>> laymap.open_records("words.bin", layout=Word)[1].letters
        'see'
    """
    return open_set(paths, Frames(layout, given, mmap), mmap=mmap, writable=writable, cache=cache)
