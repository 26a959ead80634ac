"""One sequential pass in the background, once waits for random reads look like a whole epoch.

Hints lose over an epoch of data that fits in memory. The processes of a machine share one pass and
one memory budget through *claims*: locked files, named by the data and its size, that die with
their holders.
"""

import contextlib
import hashlib
import os
import sys
import time
import weakref
from collections.abc import Callable
from typing import BinaryIO

from laymap.errors import LaymapError
from laymap.storage import prefetch, threads
from laymap.storage.locks import locked
from laymap.storage.memory import available_memory
from laymap.storage.prefetch import Ranges

_AFTER_RECORDS = (512, 5000)
"""An eighth of the records, within these bounds, is more than a look at a few."""
_AFTER_SECONDS_PER_BYTE = 0.125e-9
"""An eighth of a pass at 1 GB/s. Time, unlike a count, takes in the disk and the other workers."""
_MIN_COVERAGE = 0.5
_THREADS = 2
"""More would end the pass little sooner, and leave the reader's own requests at the back."""


class Preloader:
    """Decides whether and when one set of `count` records, of about `size` bytes, is preloaded."""

    def __init__(self, count: int, size: int) -> None:
        fewest, most = _AFTER_RECORDS
        self._records_left = min(max(count // 8, fewest), most)
        self._seconds = size * _AFTER_SECONDS_PER_BYTE
        self._due: float | None = None
        self._has_started = False

    def record_wait(self, count: int, ranges: Callable[[], Ranges]) -> None:
        """Note that the reader waited for `count` records; `ranges` gives where the set lies."""
        now = time.monotonic()
        self._due = self._due or now + self._seconds
        self._records_left -= count
        if self._records_left <= 0 and now >= self._due and not self._has_started:
            self._has_started = True
            threads.start(_preload, ranges(), weakref.ref(self))


class _Abandoned(Exception):
    """The set was closed during its pass."""


def _preload(ranges: Ranges, owner: "weakref.ref[Preloader]") -> None:
    hulls: Ranges = [(source, [(own[0][0], own[-1][1])]) for source, own in ranges if own]
    size = prefetch.size_of(hulls)
    if prefetch.size_of(ranges) < size * _MIN_COVERAGE:
        return

    def stop_if_closed(*_: int) -> None:
        if owner() is None:
            raise _Abandoned

    name = ascii([(source.path, source.stamp[:2], own) for source, own in hulls])
    with contextlib.suppress(OSError, LaymapError, _Abandoned):
        if claim := _claim(hashlib.sha256(name.encode()).hexdigest()[:24], size):
            # The pages stay in use, and so in the budget, for as long as the set is open.
            weakref.finalize(owner() or set(), claim.close)
            prefetch.load(hulls, room=size, threads_per_file=_THREADS, progress=stop_if_closed)


def _claim(key: str, size: int) -> BinaryIO | None:
    """Claim `size` bytes of the budget, unless there is no room or the data is claimed already."""
    if sys.platform == "win32":
        return None
    import fcntl
    import tempfile

    folder = os.path.join(tempfile.gettempdir(), f"laymap-preload-{os.getuid()}")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    if os.lstat(folder).st_uid != os.getuid():
        return None
    own, claimed = f"{key}.{size}", size
    with locked(os.path.join(folder, "claims")):
        for name in os.listdir(folder):
            if name.rpartition(".")[2].isdecimal():
                with open(os.path.join(folder, name), "rb") as other:
                    try:
                        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        os.unlink(other.name)
                    except BlockingIOError:
                        if name == own:
                            return None
                        claimed += int(name.rpartition(".")[2])
        if claimed > available_memory() * prefetch.MEMORY_SHARE:
            return None
        claim = open(os.path.join(folder, own), "xb")  # noqa: SIM115
        fcntl.flock(claim, fcntl.LOCK_EX)
        return claim
