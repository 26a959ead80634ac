"""Prefetch for random reads: telling cold data from warm on any file system, and hinting it.

A hint costs more than a warm read and a hundredth of a cold one, and hints hide whether they were
needed. So the evidence comes from *probes*: reads with no hint, which miss if the thread blocks.
One miss turns hints on for a while, and only a long run of hits turns them off.
"""

import collections
import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from laymap.errors import LaymapError
from laymap.storage import pagecache, threads
from laymap.storage.joined import Addresses, JoinedFiles
from laymap.storage.threads import count_waits

Hints: TypeAlias = Iterator[bool | None]
"""Running it gives some hints. Its last value says whether the reader has to wait."""

_READS_PER_POLL = 64
"""While data is warm, this many reads pass between two looks at the count of waits."""

_HITS_TO_BE_WARM = 512
_MAX_PROBES_WHILE_WARM = 16
_MAX_HINTS_BETWEEN_PROBES = 1 << 14
_MIN_HINTS_FOR_THREAD = 64
_BATCHES_TO_CATCH_UP = 3
"""So many in a row must come in time to show that the reader has time to spare."""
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
        self._lag = _BATCHES_TO_CATCH_UP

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
        if self._is_idle or not (count := len(starts)):
            return None
        if count == 1:
            return self.start_one(starts.item(), stops.item(), ahead=ahead)
        self._last_stop = stops.item(-1)
        self._files.open_at(starts)
        if self._hints_left <= 0 and not self._probe(starts.data, stops.data):
            return None
        self._hints_left -= count
        middle = (starts.item(count // 2) + stops.item(count // 2)) // 2
        if _are_sequential(starts, stops):
            # On a local disk, hints would only disturb the kernel's own read-ahead.
            if not self._is_slow(starts.item(0), stops.item(-1)):
                return None
            starts, stops = starts[:1], stops[-1:]
        hints = self._files.hints(starts, stops)
        if ahead:
            threads.start(self._fetch, hints, starts, stops)
        elif count >= _MIN_HINTS_FOR_THREAD:
            # Starting a read takes the kernel about as long as a fast disk needs to serve it, so a
            # second thread nearly doubles the rate. If it gets no turn, the caller gives them all.
            threads.start(finish, hints)
        return self._when_due(hints, middle, ahead)

    def start_one(self, start: int, stop: int, *, ahead: bool) -> Hints | None:
        """Like `start`, for one range. numpy would take longer over it than a fast disk does."""
        gap, self._last_stop = start - self._last_stop, stop
        if self._is_idle or (self._hints_left <= 0 and not self._probe([start], [stop])):
            return None
        self._hints_left -= 1
        if 0 <= gap <= _SEQUENTIAL_GAP_BYTES:
            return None
        self._files.hint(start, stop)
        return self._when_due(iter(()), start, ahead)

    def _fetch(self, hints: Hints, starts: Addresses, stops: Addresses) -> None:
        """In the background, hint some ranges and take the page faults that the reader would."""
        finish(hints)
        if not self._lag:  # A reader with no time to spare would only lose the GIL to this.
            self._files.populate(starts, stops)

    def _when_due(self, hints: Hints, address: int, ahead: bool) -> Hints:
        """Give the hints that are left. The reader waits unless look-ahead has done all in time."""
        is_behind = bool(collections.deque(hints, maxlen=1)) or not ahead
        if not is_behind:
            waits = count_waits()
            self._files.touch(address)
            is_behind = count_waits() != waits
        self._lag = _BATCHES_TO_CATCH_UP if is_behind else max(self._lag - 1, 0)
        yield is_behind

    def _probe(self, starts: Sequence[int], stops: Sequence[int]) -> bool:
        """Touch some of the ranges up to the first miss, and say whether there was one."""
        waits, count = count_waits(), len(starts)
        wanted = self._hits_needed or min(max(waits - self._waits, 1), _MAX_PROBES_WHILE_WARM)
        places = range(0, count, max(count // wanted, 1))[:wanted]
        for place in places:
            self._files.touch((starts[place] + stops[place]) >> 1)
            if count_waits() != waits:
                self._window = min(max(8 * self._window, 4 * count), _MAX_HINTS_BETWEEN_PROBES)
                self._hints_left = max(self._window, count + 1)
                self._hits_needed = _HITS_TO_BE_WARM
                return True
        self._hits_needed = max(self._hits_needed - len(places), 0)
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


def finish(hints: Hints | None) -> bool:
    """Give the hints that no thread has taken yet, and say whether the reader has to wait."""
    try:
        return hints is not None and any(collections.deque(hints, maxlen=1))
    except (OSError, LaymapError):  # A file at fault is for the read to report.
        return False
