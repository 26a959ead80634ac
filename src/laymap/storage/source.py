"""The one readable file: mapped, held in memory, or read piece by piece."""

import copy
import os
import sys
import weakref
import zlib
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from laymap.errors import ChangedError
from laymap.storage import pagecache
from laymap.storage.file import File, Stamp, StrPath
from laymap.storage.mapping import Bytes, map_file, same_bytes

_SAMPLES = 4
_SAMPLE_BYTES = 1024
_MAX_HELD = 1 << 15

_held: "weakref.WeakSet[File]" = weakref.WeakSet()
"""The descriptors that sources keep only to save opening their files again."""


class Source:
    """One version of one file, however its bytes are reached.

    A source is mapped, or in memory, or *positioned*: it then holds no data, and reads what is
    asked. `read`, `slice` and `view` work on all three. There is no `close`, since closing a
    mapping under a live view crashes the process; the mapping goes with its last view.

    A source is path-like, and `Source.open` passes one through, so a pipe can be detected and then
    opened.
    """

    __slots__ = (
        *("__weakref__", "_buffer", "_checksum", "_hinting", "_reading", "_root", "_swapped"),
        *("_swaps", "mapped", "memory", "path", "size", "stamp", "writable"),
    )

    def __init__(
        self, path: str, data: Bytes | None, stamp: Stamp, *, writable: bool = False
    ) -> None:
        self.path = path
        self.stamp = stamp
        self.size = stamp.size
        self.mapped = False
        self.writable = writable
        self._swaps = True
        self.memory: Bytes | None = None
        """The whole file as a plain array, which slices faster than a memmap; or None."""
        self._root: Bytes | None = None
        self._buffer: memoryview | None = None
        self._reading: File | None = None
        self._hinting: File | None = None
        self._checksum: int | None = None
        self._swapped: list[tuple[NDArray[Any], NDArray[Any]]] | None = None
        if data is not None:
            self.hold(data, mapped=isinstance(data, np.memmap))

    def hold(self, data: Bytes, *, mapped: bool) -> None:
        """Serve every read from an array of the whole file from now on."""
        self._root, self._buffer, self.memory = data, data.data, np.asarray(data)
        self.mapped, self.writable = mapped, data.flags.writeable

    @classmethod
    def open(cls, path: StrPath, *, mmap: bool = True, writable: bool = False) -> "Source":
        """Map a file, or read it whole if `mmap` is false or it cannot be mapped."""
        if isinstance(path, Source):
            return path if path.memory is not None else path.whole(mmap=mmap, writable=writable)
        return cls._whole(File(path), mmap, writable)

    @classmethod
    def positioned(
        cls, path: StrPath, *, resolved: bool = False, writable: bool = False
    ) -> "Source":
        """Open a file without mapping or reading it. A pipe is read whole, as it cannot seek."""
        if isinstance(path, Source):
            return path
        file = File(path, resolved=resolved)
        if not file.stamp.regular:
            return cls._whole(file, False, writable)
        source = cls(file.path, None, file.stamp, writable=writable)
        source._reading = file
        return source

    @classmethod
    def from_bytes(cls, data: bytes, name: str, *, writable: bool = False) -> "Source":
        """Wrap bytes that are no file's; `name` appears in errors."""
        return cls.of_array(np.frombuffer(bytearray(data) if writable else data, np.uint8), name)

    @classmethod
    def of_array(cls, data: Bytes, name: str, *, swaps: bool = True) -> "Source":
        """Like `from_bytes`, for a uint8 array such as a record, which is not copied.

        Unless it `swaps`, its views keep their stored byte order, as those of a mapping do.
        """
        source = cls(name, data, Stamp(len(data), 0, 0, 0, regular=False))
        source._swaps = swaps
        return source

    @classmethod
    def _whole(cls, file: File, mmap: bool, writable: bool) -> "Source":
        data: Bytes | None = map_file(file, writable=writable) if mmap else None
        if data is None:
            if file.stamp.regular and file.stamp.size:
                data = pagecache.read_whole(file)
            else:  # Files under /proc have content but no size.
                data = np.frombuffer(bytearray(file.stream.readall()), np.uint8)
            data.flags.writeable = writable
        return cls(file.path, data, file.stamp._replace(size=len(data)))

    def whole(self, *, mmap: bool = True, writable: bool = False) -> "Source":
        """This version with all its bytes at hand: mapped, or else in memory."""
        if self.memory is not None:
            return self
        return self._whole(self._reading or self.open_again(), mmap, writable)

    def unmapped(self) -> Self:
        """This version by positioned reads that fetch only what is asked, for a few cold places."""
        try:
            file = self.hint_descriptor() if self.stamp.regular else None
        except (OSError, ChangedError):  # What was opened still serves.
            file = None
        if file is None:
            return self
        other = copy.copy(self)
        other._reading, other.mapped = file, False
        other.memory = other._root = other._buffer = None
        return other

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"<Source {self.path!r}: {self.size:,} bytes>"

    @property
    def data(self) -> Bytes:
        """The root array of a source that is not positioned; all its views derive from it."""
        assert self._root is not None
        return self._root

    @property
    def buffer(self) -> memoryview:
        """`data` as a memoryview."""
        assert self._buffer is not None
        return self._buffer

    def read(self, offset: int, size: int) -> bytes:
        """Copy out up to `size` bytes."""
        if self._buffer is not None:
            return self._buffer[offset : offset + size].tobytes()
        if size > self.size - offset:
            size = self.size - offset
        return (self._reading or self.descriptor()).read(offset, size) if size > 0 else b""

    def slice(self, offset: int, size: int) -> Bytes:
        """Up to `size` bytes as a plain array: a view, or a copy if the source is positioned."""
        if self.memory is not None:
            return self.memory[offset : offset + size]
        return self.array_of(self.read(offset, size))

    def array_of(self, data: bytes) -> Bytes:
        """Bytes that came from this file as an array, which is writable if its views are."""
        return np.frombuffer(bytearray(data) if self.writable else data, np.uint8)

    def view(
        self,
        offset: int,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
    ) -> NDArray[Any]:
        """View an extent that the caller has checked. Read data comes in native byte order."""
        if self.mapped:
            # Several times faster than slicing, viewing and reshaping the memmap.
            view: NDArray[Any] = np.ndarray.__new__(
                np.memmap, shape, dtype, self._root, offset, strides
            )
            view.__dict__.update(getattr(self._root, "__dict__", ()))
            return view
        data = self._root
        if data is None:
            data, offset = self.slice(offset, span_of(dtype.itemsize, shape, strides)), 0
        view = np.ndarray(shape, dtype, data, offset, strides)
        if dtype.isnative or not self._swaps:
            return view
        if strides is not None and view.size and not any(step % dtype.itemsize for step in strides):
            # Swapping the span keeps the strides, which may repeat it any number of times.
            count = span_of(dtype.itemsize, shape, strides) // dtype.itemsize
            if count < view.size:
                flat = Source.of_array(data, self.path).view(offset, dtype, (count,))
                return np.ndarray(shape, flat.dtype, flat, 0, strides)
        swapped = view.astype(dtype.newbyteorder("="))
        swapped.flags.writeable = self.writable
        if self.writable and self._root is not None:
            self._swapped = self._swapped or []
            self._swapped.append((view, swapped))
        return swapped

    def descriptor(self) -> File:
        """A descriptor to read this version through; it is kept if the process can spare one."""
        file = self._reading or self.open_again()
        if self._reading is None and _may_hold(file):
            self._reading = file
        return file

    def hint_descriptor(self) -> File:
        """Like `descriptor`, for one that never reads ahead."""
        file = self._hinting or pagecache.without_read_ahead(self.open_again())
        if self._hinting is None and _may_hold(file):
            self._hinting = file
        return file

    @property
    def held_hint_descriptor(self) -> File | None:
        """`hint_descriptor`, if that needs no opening."""
        return self._hinting

    def open_again(self) -> File:
        """A new descriptor of this version, or a `ChangedError`."""
        file = File(self.path, resolved=True)
        old, new = self.stamp, file.stamp
        if old[:2] == new[:2] and (old.inode == new.inode or self._has_content_of(file)):
            return file
        raise ChangedError(f"{self.path}: changed since it was opened; open it again")

    def _has_content_of(self, file: File) -> bool:
        """Some mounts give a file a new inode number whenever the kernel forgets it."""
        if self._checksum is None and self._root is None and self._reading is None:
            return self.stamp.changed_ns == file.stamp.changed_ns
        known = _sample_checksum(self, self.size) if self._checksum is None else self._checksum
        return known == _sample_checksum(file, self.size)

    @property
    def checksum(self) -> int:
        """A checksum of the start, the end and evenly spaced places between."""
        if self._checksum is None:
            reader = self
            if self.mapped and self.size > _SAMPLES * pagecache.HINT_BYTES:
                reader = self.unmapped()  # Or each cold sample would bring in its neighbourhood.
            elif self.mapped:  # A fault would hold the GIL, and stall the other shards' threads.
                pagecache.populate(self.data, 0, self.size)
            self._checksum = _sample_checksum(reader, self.size)
        return self._checksum

    @checksum.setter
    def checksum(self, known: int) -> None:
        self._checksum = known

    @property
    def fingerprint(self) -> tuple[int, int, int]:
        """Identifies this version across processes and machines: size, time and content."""
        return self.size, self.stamp.modified_ns, self.checksum

    def equals_file(self) -> bool:
        """Whether opening the path again would give these bytes, short of a change on disk."""
        if not self.stamp.regular:
            return False
        if not self.writable or self._root is None:
            return True
        pairs = self._swapped or ()
        if any(view.tobytes() != swapped.astype(view.dtype).tobytes() for view, swapped in pairs):
            return False
        return same_bytes(self._root, Source.open(self.path).data)


def span_of(itemsize: int, shape: tuple[int, ...], strides: tuple[int, ...] | None) -> int:
    """The bytes from an array's first element to the end of its last; no stride is negative."""
    if strides is None or 0 in shape:
        for length in shape:
            itemsize *= length
        return itemsize
    return itemsize + sum((length - 1) * step for length, step in zip(shape, strides, strict=True))


def _sample_checksum(file: Source | File, size: int) -> int:
    last = size - _SAMPLE_BYTES
    if last < _SAMPLES * _SAMPLE_BYTES:
        return zlib.crc32(file.read(0, size))
    offsets = (last * step // (_SAMPLES - 1) for step in range(_SAMPLES))
    return zlib.crc32(b"".join(file.read(offset, _SAMPLE_BYTES) for offset in offsets))


def _may_hold(file: File) -> bool:
    """Count a descriptor as held, unless sources hold half of the process's limit already."""
    limit = 512
    if sys.platform != "win32":
        import resource

        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if len(_held) >= (min(limit // 2, _MAX_HELD) if limit > 0 else _MAX_HELD):
        return False
    _held.add(file)
    return True


def describe(path: StrPath, *, resolved: bool = False, writable: bool = False) -> Source:
    """A positioned source of a file as it is now, which is opened only when it is read.

    `resolved` says that the folders in `path` are absolute and no links.
    """
    if isinstance(path, Source):
        return path
    name = os.fspath(path)
    if resolved and (stamp := Stamp.from_status(os.lstat(name))).regular:
        return Source(name, None, stamp, writable=writable)
    if not (stamp := Stamp.of(name)).regular:
        return Source.positioned(name, writable=writable)
    return Source(os.path.realpath(name), None, stamp, writable=writable)
