"""Getting ranges of a file into the page cache, in the way that is quickest for its disk.

A local disk is quickest when huge pages are faulted in, which also keeps page tables small. A
network disk is quickest with many requests in flight, which hints give.
"""

import collections
import contextlib
import itertools
import mmap
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from laymap.storage.file import File
from laymap.storage.mapping import HUGE_PAGE_BYTES, Bytes, address_of, libc, map_file
from laymap.storage.threads import count_waits, map_in_threads

Range: TypeAlias = tuple[int, int]
"""A start and a stop, in bytes."""

HINT_BYTES = 1 << 17
"""One hint fetches at most the disk's read-ahead size, and this is the smallest usual one."""

_CHUNK_BYTES = 1 << 22
THREADS = 8
_PROBES = 16
SLOW_SECONDS = 0.0004
"""A disk that takes longer for one page gains more from hints than from huge pages."""
_MADV_HUGEPAGE, _MADV_POPULATE_READ = 14, 22


def hint(file: File, start: int, stop: int) -> None:
    """Have the kernel start fetching a range, without waiting for it.

    FUSE drops most hints on a descriptor that has read ahead, so hint on one that never reads.
    """
    if hasattr(os, "posix_fadvise"):
        for at in range(start, stop, HINT_BYTES):
            size = min(stop - at, HINT_BYTES)
            os.posix_fadvise(file.descriptor, at, size, os.POSIX_FADV_WILLNEED)


def without_read_ahead(file: File) -> File:
    """Make a descriptor fetch only what is read through it, which also keeps it fit for hints."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.descriptor, 0, 0, os.POSIX_FADV_RANDOM)
    return file


def evict(path: str) -> None:
    """Drop a file from the page cache, but for the pages that some process has mapped."""
    with contextlib.suppress(OSError):
        file = File(path)
        with contextlib.suppress(OSError):  # Pages that are not yet on the disk would stay.
            os.fsync(file.descriptor)
        os.posix_fadvise(file.descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def latency(file: File, ranges: Sequence[Range]) -> float:
    """The seconds that the disk takes for one page of some ranges; 0 if all probes were cached."""
    start, stop = ranges[0][0], ranges[-1][1]
    if len(ranges) < _PROBES:
        ranges = list(_chunks(ranges, max((stop - start) // _PROBES, mmap.PAGESIZE)))
    waited: list[float] = []
    for start, stop in ranges[:: -(-len(ranges) // _PROBES)]:
        waits, started = count_waits(), time.perf_counter()
        file.read((start + stop) // 2, 1)
        if count_waits() > waits:
            waited.append(time.perf_counter() - started)
            if waited[-1] < SLOW_SECONDS or len(waited) == 2:  # One slow read may be chance.
                break
    return min(waited, default=0.0)


def load(
    file: File,
    ranges: Sequence[Range],
    *,
    if_cold: bool = False,
    mapped: bool = True,
    memory: Bytes | None = None,
    threads: int = THREADS,
    progress: Callable[[int], object] | None = None,
) -> None:
    """Return once some ascending ranges are in the page cache.

    Args:
        file: A descriptor `without_read_ahead`.
        ranges: They lie within the file, and none is empty.
        if_cold: Do nothing if a few probes find their pages cached.
        mapped: Whether the file may be mapped for this.
        memory: The mapping that will be read, whose page tables are filled on a slow disk.
        threads: How many wait for the disk at once.
        progress: Gets the size of each piece that is done. It may raise, to stop the rest.
    """
    seconds = latency(file, ranges)
    if if_cold and not seconds:
        return
    # Asking for huge pages changes every later fault of a mapping, so that takes one of our own.
    root = memory if seconds > SLOW_SECONDS else None
    if root is None and mapped and sys.platform == "linux":
        root = map_file(file)

    def load_group(group: list[Range]) -> None:
        is_long = group[0][1] - group[0][0] >= HUGE_PAGE_BYTES
        use_hints = seconds > SLOW_SECONDS or not is_long or root is None
        for start, stop in group if use_hints else ():
            hint(file, start, stop)
        for start, stop in group:
            if root is None or not populate(root, start, stop, huge=not use_hints):
                file.read(start, stop - start)
            if progress:
                progress(stop - start)

    map_in_threads(load_group, _grouped(ranges), threads if seconds else 1)


def read_whole(file: File) -> Bytes:
    """Copy a file into memory, with many requests in flight if it is cold."""
    size = file.stamp.size
    data = np.empty(size, np.uint8)
    if size > HUGE_PAGE_BYTES:
        hinted = without_read_ahead(File(file.path, resolved=True))
        if hinted.stamp == file.stamp and (seconds := latency(hinted, [(0, size)])):
            # A fast disk is quickest with the kernel's own read-ahead, which needs long runs.
            is_slow = seconds > SLOW_SECONDS
            chunks = _chunks([(0, size)], _CHUNK_BYTES if is_slow else 4 * _CHUNK_BYTES)

            def read_chunk(chunk: Range) -> None:
                if is_slow:
                    hint(hinted, *chunk)
                (hinted if is_slow else file).read_into(chunk[0], data[slice(*chunk)].data)

            map_in_threads(read_chunk, list(chunks), THREADS)
            return data
    file.read_into(0, data.data)
    return data


def _chunks(ranges: Iterable[Range], size: int) -> Iterable[Range]:
    """Cut ranges at the multiples of `size`."""
    for start, stop in ranges:
        for at in range(start - start % size, stop, size):
            yield max(at, start), min(at + size, stop)


def _grouped(ranges: Iterable[Range]) -> list[list[Range]]:
    """Cut long ranges and gather short ones, so that each group keeps the disk busy."""
    groups: list[list[Range]] = []
    room = 0
    for start, stop in _chunks(ranges, _CHUNK_BYTES):
        size = max(stop - start, HINT_BYTES // 4)
        if size > room:
            groups.append([])
            room = _CHUNK_BYTES
        groups[-1].append((start, stop))
        room -= size
    return groups


def populate(root: Bytes, start: int, stop: int, *, huge: bool = False) -> bool:
    """Fault a range in, without the GIL and with no risk of SIGBUS. Needs Linux 5.14."""
    if sys.platform != "linux":
        return False
    start -= start % mmap.PAGESIZE
    address, advise = address_of(root) + start, libc().madvise
    if huge:
        advise(address, stop - start, _MADV_HUGEPAGE)
    return not advise(address, stop - start, _MADV_POPULATE_READ)


def populate_each(root: Bytes, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> None:
    """Like `populate`, for many short ranges."""
    if sys.platform == "linux":
        starts = starts - starts % mmap.PAGESIZE
        addresses, sizes = (starts + address_of(root)).tolist(), (stops - starts).tolist()
        advice = itertools.repeat(_MADV_POPULATE_READ)
        collections.deque(map(libc().madvise, addresses, sizes, advice), maxlen=0)
