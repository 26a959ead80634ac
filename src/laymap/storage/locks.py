"""Locks between processes, which die with their holder. Where there are none, work goes ahead."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator

_WHOLE_NAME_BYTES = 64


def hidden_stem(path: str) -> str:
    """The start of the names of a file's lock and temporary files, which no other file shares.

    A long name gives way to its digest, so that a suffix still fits in a file name.
    """
    folder, name = os.path.split(path)
    if len(stored := os.fsencode(name)) > _WHOLE_NAME_BYTES:
        name = name[:12] + hashlib.sha256(stored).hexdigest()
    return os.path.join(folder, f".{name}")


@contextlib.contextmanager
def locked(path: str) -> Iterator[bool]:
    """Be the only one to work on `path`, by a file beside it; gives whether there is a lock."""
    lock = f"{hidden_stem(path)}.lock"
    descriptor = _acquire(lock)
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.unlink(lock)
            _release(descriptor)


if sys.platform == "win32":

    def _acquire(lock: str) -> int | None:
        return None

    _release = os.close

else:
    import fcntl

    def _acquire(lock: str) -> int | None:
        while True:
            with contextlib.ExitStack() as unless_held:
                try:
                    descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
                    unless_held.callback(_release, descriptor)
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                except OSError:
                    return None
                if os.fstat(descriptor).st_nlink:  # Otherwise its last holder removed it.
                    unless_held.pop_all()
                    return descriptor

    def _release(descriptor: int) -> None:
        with contextlib.suppress(OSError):  # Closing alone would leave it to a forked child.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
