"""An open descriptor, and what identifies one version of a file."""

import io
import os
import stat
import threading
from typing import NamedTuple, TypeAlias

from laymap.errors import TruncatedError

StrPath: TypeAlias = str | os.PathLike[str]

_seek_lock = threading.Lock()


class Stamp(NamedTuple):
    """What the file system says of a file; any write or replacement changes it."""

    size: int
    modified_ns: int
    changed_ns: int
    inode: int
    regular: bool

    @classmethod
    def of(cls, path_or_descriptor: StrPath | int) -> "Stamp":
        return cls.from_status(os.stat(path_or_descriptor))

    @classmethod
    def from_status(cls, status: os.stat_result) -> "Stamp":
        regular = stat.S_ISREG(status.st_mode)
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, regular)


class File:
    """A descriptor with no cursor to share. It closes with its last reference."""

    __slots__ = ("__weakref__", "descriptor", "path", "stamp", "stream")

    def __init__(self, path: StrPath, *, resolved: bool = False) -> None:
        given = os.fspath(path)
        self.path = given if resolved else os.path.realpath(given)
        # A pipe's resolved name cannot be opened, and a missing file is best named as given.
        by_resolved_name = self.path == given or os.path.isfile(self.path)
        self.stream = io.FileIO(self.path if by_resolved_name else given)
        self.descriptor = self.stream.fileno()
        self.stamp = Stamp.of(self.descriptor)

    def __del__(self) -> None:
        if hasattr(self, "stream"):
            self.stream.close()

    def read(self, offset: int, size: int) -> bytes:
        """Read exactly `size` bytes at `offset`."""
        read_some = getattr(os, "pread", _seek_and_read)
        data: bytes = read_some(self.descriptor, size, offset)
        while len(data) < size:
            data += read_some(self.descriptor, size - len(data), offset + len(data)) or self._cut(
                offset, size, len(data)
            )
        return data

    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fill a buffer from `offset` on."""
        if not hasattr(os, "preadv"):
            buffer[:] = self.read(offset, len(buffer))
            return
        done = 0
        while done < len(buffer):
            count = os.preadv(self.descriptor, [buffer[done:]], offset + done)
            if not count:
                self._cut(offset, len(buffer), done)
            done += count

    def _cut(self, offset: int, size: int, found: int) -> bytes:
        raise TruncatedError(
            path=self.path,
            offset=offset,
            expected=f"{size:,} bytes",
            found=f"{found:,}",
            hint="was the file cut short while it was open?",
        )


def _seek_and_read(descriptor: int, size: int, offset: int) -> bytes:
    with _seek_lock:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)
