"""Prefetching whole files and views: `laymap.prefetch`, and what scans and checks use."""

import contextlib
import functools
import itertools
import math
import mmap
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from laymap.errors import ChangedError
from laymap.storage import joined, pagecache, threads
from laymap.storage.mapping import Bytes, address_of, root_of
from laymap.storage.memory import available_memory
from laymap.storage.pagecache import Range
from laymap.storage.progress import report
from laymap.storage.source import Source, describe

Ranges: TypeAlias = list[tuple[Source, list[Range]]]
"""Some files, each with ascending ranges of it."""

MEMORY_SHARE = 0.7
"""Of the available memory; fetching more would evict what was fetched first."""
WINDOW_BYTES = 1 << 23

_MERGED_GAP_BYTES = 1 << 13
_MIN_UNASKED_BYTES = 1 << 20
_FILES_AT_ONCE = 8
_PROBED_ROWS = 8
_MAX_HINTED_RUNS = 1 << 20


class Stored(Protocol):
    """An opened object."""

    def _stored_ranges(self) -> Ranges: ...


def prefetch(
    data: object, *, wait: bool = True, progress: Callable[[int, int], object] | None = None
) -> None:
    """Bring an opened object, or some views, into the page cache as fast as the disk allows.

    Use it before touching most of a cold model, or before an epoch over a set that fits in memory.
    Of data that is larger than the available memory, only the part that fits is fetched. Arrays
    that are no views of a file are passed over. It needs Linux to be faster than plain reading.

    Args:
        data: What an opener returned, a view, or a list or mapping of those.
        wait: False returns at once, and fetches in the background.
        progress: Called with the bytes done and the bytes in all.

    Raises:
        TypeError: `data` is none of those.

    Example:
        >>> import laymap, pocketsphinx
        >>> laymap.prefetch(laymap.open(pocketsphinx.get_model_path("en-us/en-us")))
    """
    ranges = ranges_of(data)
    if wait:
        load(ranges, progress=progress)
    else:
        threads.start(load_quietly, ranges, progress)


def prefetch_if_cold(data: object) -> None:
    """Like `prefetch`, for a caller that is about to read it all: nearly free on warm data."""
    ranges = ranges_of(data)
    if size_of(ranges) >= _MIN_UNASKED_BYTES:
        load(ranges, if_cold=True, progress=functools.partial(report, "Prefetching"))


def prefetch_rows(array: NDArray[Any], ids: NDArray[np.integer[Any]], axis: int = 0) -> None:
    """Hint what `array.take(ids, axis)` is about to read, if a few probes find it cold."""
    if len(ids) < 2 or not array.size or min(array.strides) < 0 or (root := root_of(array)) is None:
        return
    memory, step = np.asarray(root).reshape(-1).view(np.uint8), array.strides[axis]
    first = address_of(array) - address_of(root)
    outer = [other for other in range(array.ndim) if array.strides[other] > step]
    inner = [other for other in range(array.ndim) if other != axis and other not in outer]
    span = array.itemsize + sum((array.shape[other] - 1) * array.strides[other] for other in inner)
    last = sum((array.shape[other] - 1) * array.strides[other] for other in outer)
    waits = threads.count_waits()
    for number, id in enumerate(ids[:: -(-len(ids) // _PROBED_ROWS)].tolist()):
        memory.item(first + id * step + (last if number % 2 else 0) + span // 2)
        if threads.count_waits() != waits:
            break
    else:
        return
    starts = first + np.unique(ids).astype(np.int64) * step
    if len(starts) * math.prod(array.shape[other] for other in outer) > _MAX_HINTED_RUNS:
        starts, span = starts[:1], int(starts[-1] - starts[0]) + last + span
    else:
        for other in outer:
            starts = np.add.outer(np.arange(array.shape[other]) * array.strides[other], starts)
    starts = starts.reshape(-1)
    with contextlib.suppress(OSError, ChangedError):
        for source, own in _first_bytes(_in_files(root, starts, starts + span), _room()):
            file = source.hint_descriptor()
            for start, stop in own:
                pagecache.hint(file, start, stop)


def window(source: Source, offset: int) -> Bytes:
    """The next `WINDOW_BYTES` of a pass through a file, fetched in one go and without the GIL.

    Args:
        source: The file.
        offset: Where the window starts.
    """
    prefetch_window(source, offset, source.size)
    return source.slice(offset, WINDOW_BYTES)


def prefetch_window(source: Source, start: int, stop: int) -> int:
    """Fetch up to `WINDOW_BYTES` of a range if they are cold, and say where they end."""
    stop = min(start + WINDOW_BYTES, stop)
    if source.size > WINDOW_BYTES:
        report("Scanning", stop, source.size)
    if stop - start > pagecache.HINT_BYTES and (source.mapped or source.memory is None):
        load([(source, [(start, stop)])], if_cold=True, room=WINDOW_BYTES)
    return stop


def load(
    ranges: Ranges,
    *,
    if_cold: bool = False,
    room: int | None = None,
    threads_per_file: int = pagecache.THREADS,
    progress: Callable[[int, int], object] | None = None,
) -> None:
    """Return once the first `room` bytes of some ranges, by default those that fit, are cached."""
    ranges = list(_first_bytes(ranges, _room() if room is None else room))
    total, done = size_of(ranges), [0]

    def advance(size: int) -> None:
        done[0] += size
        if progress:
            progress(done[0], total)

    def load_file(item: tuple[Source, list[Range]]) -> None:
        source, own = item
        try:
            file = source.held_hint_descriptor or pagecache.without_read_ahead(source.open_again())
        except (FileNotFoundError, ChangedError):  # The views still work, at their own pace.
            return
        pagecache.load(
            file,
            own,
            if_cold=if_cold,
            mapped=source.mapped,
            memory=source.memory if source.mapped else None,
            threads=threads_per_file,
            progress=advance,
        )

    threads.map_in_threads(load_file, ranges, _FILES_AT_ONCE)


def load_quietly(ranges: Ranges, progress: Callable[[int, int], object] | None = None) -> None:
    """Like `load`, for a background thread: a file at fault is for the reader to report."""
    with contextlib.suppress(OSError, ValueError):
        load(ranges, progress=progress)


def _room() -> int:
    """How much may be fetched; all of it, where the size of memory is unknown."""
    return int(available_memory() * MEMORY_SHARE) or 1 << 63


def size_of(ranges: Ranges) -> int:
    """The bytes in some ranges."""
    return sum(stop - start for _, own in ranges for start, stop in own)


def _first_bytes(ranges: Ranges, room: int) -> Iterator[tuple[Source, list[Range]]]:
    for source, own in ranges:
        kept = []
        for start, stop in own:
            if (size := min(stop - start, room)) > 0:
                kept.append((start, start + size))
                room -= size
        if kept and source.stamp.regular:
            yield source, kept


def merged(starts: NDArray[np.int64], stops: NDArray[np.int64]) -> list[Range]:
    """Put ranges in order, and join those that overlap or nearly touch."""
    if not len(starts):
        return []
    order = starts.argsort(kind="stable")
    starts, stops = starts[order], np.maximum.accumulate(stops[order])
    breaks = np.flatnonzero(starts[1:] > stops[:-1] + _MERGED_GAP_BYTES)
    firsts, lasts = starts[np.append(0, breaks + 1)], stops[np.append(breaks, -1)]
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))


def by_file(
    placement: joined.Placement, starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> Iterator[tuple[int, list[Range]]]:
    """Ranges of an address space, as each file's number with its own merged ranges."""
    order = starts.argsort(kind="stable")
    starts, stops = starts[order], stops[order]
    cuts = [*starts.searchsorted(placement.bases).tolist(), len(starts)]
    for number, (first, last) in enumerate(itertools.pairwise(cuts)):
        if first < last:
            base = placement.bases[number]
            ends = np.minimum(stops[first:last], placement.ends[number])
            yield number, merged(starts[first:last] - base, ends - base)


def ranges_of(data: object) -> Ranges:
    """Where an opened object or some views lie."""
    ranges: Ranges = []
    views: dict[int, tuple[NDArray[Any], list[Range]]] = {}
    for item in _flattened(data):
        if isinstance(item, Source):
            ranges += [(item, [(0, item.size)])] if item.mapped or item.memory is None else []
        elif not isinstance(item, np.ndarray):
            ranges += item._stored_ranges()
        elif item.size and (root := root_of(item)) is not None:
            views.setdefault(id(root), (root, []))[1].append(_bounds(item, root))
    for root, bounds in views.values():
        ranges += _in_files(root, *np.array(bounds, np.int64).T)
    return ranges


def _flattened(data: object) -> Iterator["NDArray[Any] | Source | Stored"]:
    if isinstance(data, np.ndarray | Source) or hasattr(data, "_stored_ranges"):
        yield data
    elif isinstance(data, Iterable) and not isinstance(data, str | bytes):
        for item in data.values() if isinstance(data, Mapping) else data:
            if not isinstance(item, int | float | np.generic):  # Such as an image's label.
                yield from _flattened(item)
    else:
        raise TypeError(f"expected an opened object or views, found {type(data).__name__}")


def _bounds(view: NDArray[Any], root: NDArray[Any]) -> Range:
    start = address_of(view) - address_of(root)
    reaches = [(length - 1) * step for length, step in zip(view.shape, view.strides, strict=True)]
    below = sum(reach for reach in reaches if reach < 0)
    return start + below, start + sum(reaches) - below + view.itemsize


def _in_files(root: NDArray[Any], starts: NDArray[np.int64], stops: NDArray[np.int64]) -> Ranges:
    found: Sequence[tuple[str, list[Range]]] = []
    if isinstance(root, np.memmap) and root.filename is not None:
        found = [(os.fspath(root.filename), merged(starts + root.offset, stops + root.offset))]
    elif space := joined.spaces.get(cast(mmap.mmap, root.base)):
        found = [(space.paths[n], own) for n, own in by_file(space.placement, starts, stops)]
    ranges: Ranges = []
    for path, own in found:
        with contextlib.suppress(FileNotFoundError):
            source = describe(path, resolved=True)
            source.mapped = True
            if isinstance(root, np.memmap) and not root.offset and root.nbytes == source.size:
                source.hold(root.ravel("K").view(np.uint8), mapped=True)
            if own[-1][1] <= source.size:
                ranges.append((source, own))
    return ranges
