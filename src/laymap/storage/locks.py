"""Locks between processes, which die with their holder. Where there are none, work goes ahead."""

import contextlib
import os
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def lock_folder(path: str) -> Iterator[None]:
    """Lock a folder, leaving no trace in it."""
    with _locked(path, os.O_RDONLY):
        yield


@contextlib.contextmanager
def lock_file(path: str) -> Iterator[None]:
    """Lock a file that exists only for the purpose."""
    with _locked(path, os.O_RDWR | os.O_CREAT):
        try:
            yield
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)


@contextlib.contextmanager
def _locked(path: str, flags: int) -> Iterator[None]:
    with contextlib.ExitStack() as cleanup:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                descriptor = os.open(path, flags, 0o666)
                cleanup.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
