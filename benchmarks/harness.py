"""Interleaved timing: each round runs every side once, in a shuffled order."""

import ctypes
import gc
import json
import mmap
import os
import random
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

OURS = "laymap"


@dataclass(frozen=True)
class Row:
    """One published figure: how many times faster laymap is, or a plain measurement."""

    work: str
    against: str = ""
    ratio: float | None = None
    spread: tuple[float, float] | None = None
    """The quartiles of the ratio over the rounds."""
    seconds: float | None = None
    """Our median time for one unit of the work."""
    floor: float | None = None
    goal: float | None = None
    note: str = ""


@dataclass(frozen=True)
class Elapsed:
    """What a side returns when it times itself, as one in another process does."""

    seconds: float
    result: object = None


@dataclass(frozen=True)
class Timings:
    """Seconds per unit, for each side and round; the first round only warms up."""

    work: str
    seconds: dict[str, list[float]]

    def median(self, side):
        return statistics.median(self.seconds[side][1:])

    def row(self, *peers, ours=OURS, work=None, floor=None, goal=None, note=""):
        """Compare with the fastest of `peers`, by default of all other sides."""
        best = min(peers or [side for side in self.seconds if side != ours], key=self.median)
        pairs = zip(self.seconds[best], self.seconds[ours], strict=True)
        _, *ratios = [theirs / mine for theirs, mine in pairs]
        low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive")
        return Row(
            work or self.work,
            best,
            middle,
            (low, high),
            self.median(ours),
            floor,
            goal,
            note,
        )


def interleave(
    work: str,
    sides: dict[str, Callable[[], object]],
    *,
    rounds: int = 9,
    units: int = 1,
    digest: Callable[[object], object] | None = None,
    before_round: Callable[[], object] | None = None,
    before_side: Callable[[str], object] | None = None,
) -> Timings:
    """Time all sides; one of them is named `OURS`.

    `digest` reduces a result, untimed, to what all sides must agree on. `units` is the number of
    records or look-ups in one call. The two hooks run untimed, to draw fresh input or to evict.
    """
    seconds = {name: [] for name in sides}
    order = random.Random(0)
    for _ in range(rounds + 1):
        if before_round:
            before_round()
        digests = {}
        for name in order.sample(list(sides), len(sides)):
            if before_side:
                before_side(name)
            gc.disable()
            start = time.perf_counter()
            result = sides[name]()
            elapsed = time.perf_counter() - start
            gc.enable()
            if isinstance(result, Elapsed):
                elapsed, result = result.seconds, result.result
            seconds[name].append(elapsed / units)
            digests[name] = digest(result) if digest else None
            del result
        if any(found != digests[name] for found in digests.values()):
            raise AssertionError(f"{work}: the sides disagree: {digests}")
    return Timings(work, seconds)


def in_fresh_process(code, *arguments, python=sys.executable):
    """Run code that prints one JSON value last, and return that value."""
    command = [python, "-c", code, *map(str, arguments)]
    done = subprocess.run(
        command, check=True, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1]
    )
    return json.loads(done.stdout.splitlines()[-1])


def status_bytes(field="RssAnon", process="self"):
    """A memory figure of a Linux process: RssAnon is private memory, VmPTE page tables."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))


def evict(path):
    """Drop a file from the page cache, and confirm that no page of it is left."""
    with open(path, "rb") as file:
        for _ in range(60):  # Pages that are still being read cannot go yet.
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            data = np.memmap(file, mode="r")
            resident = np.zeros(-(-len(data) // mmap.PAGESIZE), np.uint8)
            failed = ctypes.CDLL(None).mincore(
                data.ctypes, ctypes.c_size_t(len(data)), resident.ctypes
            )
            if not failed and not (resident & 1).any():
                return
            time.sleep(0.05)
    raise AssertionError(f"{path} stays in the page cache")


def settle(*paths):
    """End what the last side left running, and evict."""
    gc.collect()  # A preloader stops when its set is gone.
    for thread in threading.enumerate():
        if thread.name == "laymap":
            thread.join()
    gc.collect()
    for path in paths:
        evict(path)
