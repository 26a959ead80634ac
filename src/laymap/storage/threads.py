"""Threads that wait for the disk, so that requests to a slow one overlap."""

import contextlib
import contextvars
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

T = TypeVar("T")
R = TypeVar("R")

_MAX_THREADS = 64
_SLOW_SECONDS = 0.001
"""Threads pay for themselves once the calls so far have waited this long."""

process = object()
"""Differs in each process. Comparing it spares a writer the system call of `os.getpid`."""

if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: globals().update(process=object()))


def start(work: Callable[..., object], *arguments: object) -> threading.Thread | None:
    """Run `work` in the background. With no thread to be had, reading is only slower."""
    run = contextvars.copy_context().run
    thread = threading.Thread(target=run, args=(work, *arguments), name="laymap", daemon=True)
    with contextlib.suppress(RuntimeError):
        thread.start()
        return thread
    return None


def map_in_threads(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Like `map`, with the caller as one of the threads. The earliest item's error is raised."""
    results: list[R | None] = [None] * len(items)
    errors: dict[int, BaseException] = {}
    numbered = enumerate(items)

    def work() -> None:
        for number, item in numbered:
            try:
                results[number] = function(item)
            except BaseException as error:
                errors[number] = error
            if errors:
                return

    helpers = [start(work) for _ in range(min(threads, len(items)) - 1)]
    work()
    for helper in filter(None, helpers):
        helper.join()
    if errors:
        raise errors[min(errors)]
    return cast(list[R], results)


def map_overlapped(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Like `map`, and in many threads from the moment that the calls turn out to wait for a disk.

    Calls that find everything cached stay in one thread, as the GIL would only slow them.
    """
    results: list[R] = []
    started, computed, waits = time.perf_counter(), time.thread_time(), count_waits()
    step = 1
    while len(results) < len(items):
        results += map(function, items[len(results) : len(results) + step])
        waited = time.perf_counter() - started - (time.thread_time() - computed)
        if waited > _SLOW_SECONDS and count_waits() - waits >= len(results) / 8:
            return results + map_in_threads(function, items[len(results) :], _MAX_THREADS)
        step = min(2 * step, 16)
    return results


if sys.platform == "linux":
    import resource

    def count_waits() -> int:
        """How often this thread has blocked. Unlike counts of I/O, it grows on any file system."""
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw

else:

    def count_waits() -> int:
        """Only Linux tells how often one thread has blocked."""
        return 0
