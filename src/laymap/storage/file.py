"""An open descriptor with positioned reads, and what identifies one version of a file."""

import io
import os
import stat
import threading
import zlib
from typing import NamedTuple, Protocol, TypeAlias

from laymap.errors import TruncatedError

StrPath: TypeAlias = str | os.PathLike[str]

_SAMPLES = 4
_SAMPLE_BYTES = 1024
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
        status = os.stat(path_or_descriptor)
        regular = stat.S_ISREG(status.st_mode)
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, regular)


class Readable(Protocol):
    """One version of one file, however its bytes are reached."""

    @property
    def path(self) -> str: ...

    @property
    def stamp(self) -> Stamp: ...

    def read(self, offset: int, size: int) -> bytes: ...


class Version(NamedTuple):
    """All that identifies a version, for a file that is no longer held open."""

    path: str
    stamp: Stamp
    checksum: int


Versioned: TypeAlias = Readable | Version


def sample_checksum(file: Versioned) -> int:
    """Checksum the start, the end and evenly spaced places between, whatever the file's size."""
    if isinstance(file, Version):
        return file.checksum
    last = file.stamp.size - _SAMPLE_BYTES
    if last < _SAMPLES * _SAMPLE_BYTES:
        return zlib.crc32(file.read(0, file.stamp.size))
    offsets = (last * step // (_SAMPLES - 1) for step in range(_SAMPLES))
    return zlib.crc32(b"".join(file.read(offset, _SAMPLE_BYTES) for offset in offsets))


def fingerprint(file: Versioned) -> tuple[int, int, int]:
    """Identify a version across processes and machines: size, modification time and content."""
    return file.stamp.size, file.stamp.modified_ns, sample_checksum(file)


class File:
    """A file open for reading, with no cursor to share. It closes with its last reference."""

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
            more = read_some(self.descriptor, size - len(data), offset + len(data))
            if not more:
                raise TruncatedError(
                    path=self.path,
                    offset=offset,
                    expected=f"{size:,} bytes",
                    found=f"{len(data):,}",
                    hint="was the file cut short while it was open?",
                )
            data += more
        return data


def _seek_and_read(descriptor: int, size: int, offset: int) -> bytes:
    with _seek_lock:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)
