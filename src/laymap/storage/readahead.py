"""When random reads are worth announcing to the kernel, and when to fetch everything instead."""

import collections
import contextlib
import math
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence

from laymap.errors import LaymapError
from laymap.storage.file import File
from laymap.storage.memory import available_memory

_RECORDS_PER_POLL = 32
_QUIET_POLLS = 8
"""Hints stop after this many looks in a row that find no disk activity."""
_MIN_HINTS_FOR_THREAD = 64
_PRELOAD_AFTER_RECORDS = (512, 5000)
"""An eighth of the records, within these bounds, is more than a look at a few."""
_PRELOAD_AFTER_SECONDS_PER_BYTE = 0.125e-9
"""An eighth of a pass at 1 GB/s. Time, unlike a count, takes in the disk and the other workers."""
_MEMORY_SHARE = 0.7
_PRELOAD_BLOCK_BYTES = 1 << 20

Span = tuple[str, int, int]
"""A path, a start and a stop."""


class ReadAhead:
    """The hinting policy of one reader. Races between threads cost a hint at most."""

    def __init__(self) -> None:
        self._activity = _disk_activity()
        self._credit = 2
        self._unpolled = 0
        self._records = 0
        self._cold_since = 0.0
        self._preload_at = 0.0

    def is_cold(self, records: int) -> bool:
        """Whether to hint a batch: the first one, and any while the disk is in use.

        A hint costs more than a warm read, and a hundredth of a cold one.
        """
        self._unpolled += records
        if self._unpolled >= _RECORDS_PER_POLL:
            self._unpolled, activity = 0, _disk_activity()
            self._credit = _QUIET_POLLS if activity != self._activity else max(self._credit - 1, 0)
            self._activity = activity
        return self._credit > 0

    def give(self, hints: Iterator[None], count: int) -> None:
        """Give some hints, or start a thread on them, which the caller helps by `finish`.

        Starting a read takes the kernel as long as the disk needs to serve it, so a second thread
        nearly doubles the rate. If that thread gets no turn, the caller gives them all.
        """
        if self._credit == _QUIET_POLLS and count >= _MIN_HINTS_FOR_THREAD:
            _start(finish, hints)
        else:
            finish(hints)

    def charge(self, records: int, count: int, spans: Callable[[], list[Span]]) -> None:
        """Note a hinted batch from a set of `count` records, which lie in `spans`.

        Hints lose over a whole epoch of data that fits in memory. So once they have taken a good
        part of the time of one sequential pass, that pass starts in the background.
        """
        if self._credit < _QUIET_POLLS or self._preload_at == math.inf:
            return
        now = time.monotonic()
        if not self._records:
            self._cold_since = now
        self._records += records
        fewest, most = _PRELOAD_AFTER_RECORDS
        if self._records < min(max(count // 8, fewest), most) or now < self._preload_at:
            return
        size = sum(stop - start for _, start, stop in spans())
        self._preload_at = self._cold_since + size * _PRELOAD_AFTER_SECONDS_PER_BYTE
        if now >= self._preload_at:
            self._preload_at = math.inf
            if size <= available_memory() * _MEMORY_SHARE:
                _start(_preload, spans(), weakref.ref(self))


def _start(work: Callable[..., None], *arguments: object) -> None:
    with contextlib.suppress(RuntimeError):  # With no thread to be had, reading is only slower.
        threading.Thread(target=work, args=arguments, name="laymap", daemon=True).start()


def finish(hints: Iterator[None]) -> None:
    """Give the hints that no thread has taken yet. A file at fault is for the read to report."""
    with contextlib.suppress(OSError, LaymapError):
        collections.deque(hints, maxlen=0)


def _preload(spans: Sequence[Span], reader: "weakref.ref[ReadAhead]") -> None:
    block = bytearray(_PRELOAD_BLOCK_BYTES)
    for path, start, stop in spans:
        with contextlib.suppress(OSError):
            file = File(path, resolved=True)
            file.stream.seek(start)
            for _ in range(start, stop, len(block)):
                if reader() is None:
                    return
                file.stream.readinto(block)


if sys.platform == "win32":

    def _disk_activity() -> int:
        return 0

else:
    import resource

    def _disk_activity() -> int:
        """Grows when this process waits for the disk, and when a hint of its own starts a read."""
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return usage.ru_majflt + usage.ru_inblock
