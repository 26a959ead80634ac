"""When random reads are worth announcing to the kernel, and when to fetch everything instead."""

import contextlib
import sys
import threading
import weakref
from collections.abc import Callable, Sequence

from laymap.storage.file import File
from laymap.storage.memory import available_memory

_QUIET_BATCHES = 8
"""Hints stop after this many batches in a row without disk activity."""
_REQUEST_COST_BYTES = 1 << 14
"""One random read takes about as long as this many more sequential bytes."""
_MIN_RECORDS_FOR_PRELOAD = 2048
_PRELOAD_AFTER_SHARE = 0.25
_MEMORY_SHARE = 0.7
_PRELOAD_BLOCK_BYTES = 1 << 20

Span = tuple[str, int, int]
"""A path, a start and a stop."""


class ReadAhead:
    """The hinting policy of one reader. Races between threads cost a hint at most."""

    def __init__(self) -> None:
        self._activity = _disk_activity()
        self._credit = 2
        self._records = 0
        self._cost = 0
        self._preload_decided = False

    def is_cold(self) -> bool:
        """Whether to hint the next batch: the first one, and any while the disk is in use.

        A hint costs more than a warm read, and a hundredth of a cold one.
        """
        activity = _disk_activity()
        if activity != self._activity:
            self._activity, self._credit = activity, _QUIET_BATCHES
        elif self._credit:
            self._credit -= 1
        return self._credit > 0

    def charge(self, records: int, size: int, total: int, spans: Callable[[], list[Span]]) -> None:
        """Count a hinted batch against the cost of reading all `total` bytes in order.

        Hints lose over a whole epoch of data that fits in memory. So once they have cost a good
        part of one sequential pass, that pass starts in the background.
        """
        if self._preload_decided or self._credit < _QUIET_BATCHES:
            return
        self._records += records
        self._cost += size + records * _REQUEST_COST_BYTES
        if self._records >= _MIN_RECORDS_FOR_PRELOAD and self._cost >= total * _PRELOAD_AFTER_SHARE:
            self._preload_decided = True
            if total <= available_memory() * _MEMORY_SHARE:
                arguments = (spans(), weakref.ref(self))
                threading.Thread(
                    target=_preload, args=arguments, name="laymap", daemon=True
                ).start()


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
