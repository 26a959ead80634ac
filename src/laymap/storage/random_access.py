"""Large files read piece by piece, thousands at a time, within the limit on descriptors."""

import copy
import os
import sys
import weakref
from collections.abc import Iterable

import numpy as np

from laymap.errors import LaymapError
from laymap.storage.file import File, StrPath
from laymap.storage.source import Bytes, Source, map_file

_MAX_HELD = 1 << 15
"""Stays well under the kernel's limit on mappings, whatever the limit on descriptors."""

_held: "weakref.WeakSet[object]" = weakref.WeakSet()
"""Whatever pins a descriptor: open files, and mappings, which a view can keep alive."""


class RandomAccessFile:
    """One version of a file: mapped, or held open, or opened for each use, as descriptors allow."""

    def __init__(self, path: StrPath, *, mmap: bool, writable: bool, hold: bool = True) -> None:
        opened = path if isinstance(path, Source) else File(path)
        if isinstance(opened, File) and not opened.stamp.regular:
            opened = Source.of(opened, writable=writable)
        self.path = opened.path
        self.stamp = opened.stamp
        self.size = opened.stamp.size
        self.writable = writable
        self._mmap = mmap
        self.source = opened if isinstance(opened, Source) else None
        self._file = opened if isinstance(opened, File) and hold else None
        if self._file is not None:
            _held.add(self._file)
            if mmap and (root := map_file(self._file, writable=writable)) is not None:
                _held.add(root.base)
                self.source = Source(self.path, root, self.stamp)
        self.data: Bytes | None = None if self.source is None else np.asarray(self.source.data)
        """The whole file as a plain array, which slices several times faster than a memmap."""

    def handle(self) -> File:
        """An open descriptor of this version."""
        if self._file is not None:
            return self._file
        file = File(self.path, resolved=True)
        if file.stamp[:2] != self.stamp[:2] or file.stamp.inode != self.stamp.inode:
            raise LaymapError(f"{self.path}: changed since it was opened; open it again")
        return file

    def unmapped(self) -> "RandomAccessFile":
        """The same file by positioned reads on one descriptor, which fetch only what is asked."""
        if not self.stamp.regular:
            return self
        twin = copy.copy(self)
        twin._file, twin.source, twin.data = self.handle(), None, None
        return twin

    def whole(self) -> Source:
        """All of the file as a source, for one pass."""
        return self.source or Source.of(self.handle(), mmap=self._mmap)

    def read(self, offset: int, size: int) -> bytes:
        """Copy out a range that lies within the file, touching no mapping."""
        if self.source is not None and not self.stamp.regular:
            return self.source.read(offset, size)
        return self.handle().read(offset, size)

    def view(self, offset: int, size: int) -> Bytes:
        """A range that lies within the file: a view if it is mapped, and otherwise a copy."""
        if self.data is not None:
            return self.data[offset : offset + size]
        return self.array_of(self.handle().read(offset, size))

    def array_of(self, data: bytes) -> Bytes:
        """Bytes from this file as an array, which is writable if its views are."""
        return np.frombuffer(bytearray(data) if self.writable else data, np.uint8)

    def hint(self, offset: int, size: int) -> None:
        """Have the kernel start fetching a range, without waiting for it."""
        if hasattr(os, "posix_fadvise") and self.stamp.regular:
            file = self.handle()
            os.posix_fadvise(file.descriptor, offset, size, os.POSIX_FADV_WILLNEED)


def open_many(paths: Iterable[StrPath], *, mmap: bool, writable: bool) -> list[RandomAccessFile]:
    """Open files, holding as many as fit in half the process's descriptors."""
    share = min(_descriptor_limit() // 2, _MAX_HELD)
    # A set's first file may go a little beyond, so that a large set leaves room for small ones.
    return [
        RandomAccessFile(
            path,
            mmap=mmap,
            writable=writable,
            hold=len(_held) < (share if number else share * 5 // 4),
        )
        for number, path in enumerate(paths)
    ]


def _descriptor_limit() -> int:
    if sys.platform == "win32":
        return 512
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit
