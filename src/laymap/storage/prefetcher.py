"""Prefetch for random reads: telling cold data from warm on any file system, and hinting it.

A hint costs more than a warm read and a hundredth of a cold one, and hints hide whether they were
needed. So the evidence comes from *probes*: reads with no hint, which miss if the thread blocks.
One miss turns hints on for a while, and only a long run of hits turns them off.
"""

import collections
import contextlib
import os
from collections.abc import Iterator
from typing import TypeAlias

from laymap.errors import LaymapError
from laymap.storage import pagecache, threads
from laymap.storage.joined import Addresses, JoinedFiles
from laymap.storage.threads import count_waits

Hints: TypeAlias = Iterator[None]

_READS_PER_POLL = 64
"""While data is warm, this many reads pass between two looks at the count of waits."""

_HITS_TO_BE_WARM = 512
_MAX_PROBES_WHILE_WARM = 16
_MAX_HINTS_BETWEEN_PROBES = 1 << 14
_MIN_HINTS_FOR_THREAD = 64
_SEQUENTIAL_GAP_BYTES = 1 << 14


class Prefetcher:
    """The prefetch policy of one reader. Races between threads cost a hint or a probe at most."""

    def __init__(self, files: JoinedFiles) -> None:
        self._files = files
        is_on_disk = any(file.stamp.regular for file in files.files)
        self._is_idle = not (hasattr(os, "posix_fadvise") and is_on_disk)
        self._hits_needed = _HITS_TO_BE_WARM
        self._hints_left = self._window = 0
        self._unpolled = self._waits = 0
        self._last_stop = -1
        self._latency = 0.0

    @property
    def is_cold(self) -> bool:
        """Whether the last probes missed."""
        return self._hints_left > 0

    def is_warm(self, count: int) -> bool:
        """Whether `count` reads can go ahead with no call of `start`."""
        if self._hits_needed:
            return self._is_idle
        self._unpolled += count
        if self._unpolled < _READS_PER_POLL:
            return True
        if count_waits() != self._waits:
            return False
        self._unpolled = 0  # A thread that never blocked has met no cold page.
        return True

    def start(self, starts: Addresses, stops: Addresses, *, ahead: bool) -> Hints | None:
        """Start fetching some ranges if they are cold. The caller passes the result to `finish`.

        `ahead` says that they are read later, so that the caller must not wait for any hint now.
        """
        if self._is_idle or not len(starts):
            return None
        first, last, previous = int(starts[0]), int(stops[-1]), self._last_stop
        self._last_stop = last
        self._files.open_at(starts)
        if self._hints_left <= 0 and not self._probe(starts, stops):
            return None
        self._hints_left -= len(starts)
        if len(starts) == 1:
            if 0 <= first - previous <= _SEQUENTIAL_GAP_BYTES:
                return None
        elif _are_sequential(starts, stops):
            # On a local disk, hints would only disturb the kernel's own read-ahead.
            if not self._is_slow(first, last):
                return None
            starts, stops = starts[:1], stops[-1:]
        hints = self._files.hints(starts, stops)
        if ahead or len(starts) >= _MIN_HINTS_FOR_THREAD:
            # Starting a read takes the kernel about as long as a fast disk needs to serve it, so a
            # second thread nearly doubles the rate. If it gets no turn, the caller gives them all.
            threads.start(finish, hints)
        return hints

    def _probe(self, starts: Addresses, stops: Addresses) -> bool:
        """Touch ranges up to the first miss, and say whether there was one."""
        waits = count_waits()
        count = self._hits_needed or min(max(waits - self._waits, 1), _MAX_PROBES_WHILE_WARM)
        step = max(len(starts) // count, 1)
        addresses = ((starts[::step][:count] + stops[::step][:count]) >> 1).tolist()
        for address in addresses:
            self._files.touch(address)
            if count_waits() != waits:
                self._window = min(
                    max(8 * self._window, 4 * len(starts)), _MAX_HINTS_BETWEEN_PROBES
                )
                self._hints_left = max(self._window, len(starts) + 1)
                self._hits_needed = _HITS_TO_BE_WARM
                return True
        self._hits_needed = max(self._hits_needed - len(addresses), 0)
        if not self._hits_needed:
            self._waits, self._unpolled, self._window = waits, 0, 0
        return False

    def _is_slow(self, start: int, stop: int) -> bool:
        if not self._latency:
            number, offset = self._files.locate(start)
            source = self._files.files[number]
            with contextlib.suppress(OSError, LaymapError):
                span = (offset, min(offset + stop - start, source.size))
                self._latency = pagecache.latency(source.hint_descriptor(), [span])
        return self._latency > pagecache.SLOW_SECONDS


def _are_sequential(starts: Addresses, stops: Addresses) -> bool:
    if not 0 <= int(starts[1]) - int(stops[0]) <= _SEQUENTIAL_GAP_BYTES:
        return False
    gaps = starts[1:] - stops[:-1]
    return bool(gaps.min() >= 0 and gaps.max() <= _SEQUENTIAL_GAP_BYTES)


def finish(hints: Hints | None) -> None:
    """Give the hints that no thread has taken yet. A file at fault is for the read to report."""
    if hints is not None:
        with contextlib.suppress(OSError):
            collections.deque(hints, maxlen=0)
