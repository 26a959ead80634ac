"""A whole file as one array of bytes, mapped or read."""

import errno
import os
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from laymap.errors import LaymapError, LimitError, TruncatedError
from laymap.storage.file import File, Stamp, StrPath

Bytes: TypeAlias = NDArray[np.uint8]

PINNING_ATTEMPTS = 100
"""How often to start again when files are replaced while they are being opened."""

_COMPARED_BYTES = 1 << 22


class Source:
    """The root array of one version of a file; every view of the file derives from it.

    There is no `close`: closing a mapping under a live view crashes the process, so the mapping
    goes with its last view. A source is path-like, and `Source.open` passes one through, which
    lets a pipe be sniffed and then opened.
    """

    __slots__ = ("_swapped", "buffer", "data", "mapped", "path", "size", "stamp", "writable")

    def __init__(self, path: str, data: Bytes, stamp: Stamp) -> None:
        self.path = path
        self.data = data
        self.stamp = stamp
        self.size = len(data)
        self.buffer = data.data
        self.mapped = isinstance(data, np.memmap)
        self.writable: bool = data.flags.writeable
        self._swapped: list[tuple[NDArray[Any], NDArray[Any]]] = []

    @classmethod
    def open(cls, path: StrPath, *, mmap: bool = True, writable: bool = False) -> "Source":
        """Map a file, or read it whole if `mmap` is false or it cannot be mapped."""
        if isinstance(path, Source):
            return path
        return cls.of(File(path), mmap=mmap, writable=writable)

    @classmethod
    def of(cls, file: File, *, mmap: bool = True, writable: bool = False) -> "Source":
        """Like `open`, for a file that is open already."""
        data = map_file(file, writable=writable) if mmap else None
        if data is None:
            data = _read_whole(file)
            data.flags.writeable = writable
        return cls(file.path, data, file.stamp._replace(size=len(data)))

    @classmethod
    def from_bytes(cls, data: bytes, name: str, *, writable: bool = False) -> "Source":
        """Wrap bytes that are no file's; `name` appears in errors."""
        array = np.frombuffer(bytearray(data) if writable else data, np.uint8)
        return cls(name, array, Stamp(len(data), 0, 0, 0, regular=False))

    def __fspath__(self) -> str:
        return self.path

    def read(self, offset: int, size: int) -> bytes:
        """Copy out up to `size` bytes."""
        return self.buffer[offset : offset + size].tobytes()

    def view(self, offset: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        """View an extent that the caller has checked. Read data comes in native byte order."""
        if self.mapped:
            # Three times faster than slicing, viewing and reshaping the memmap.
            view: NDArray[Any] = np.ndarray.__new__(np.memmap, shape, dtype, self.data, offset)
            view.__array_finalize__(self.data)
            return view
        view = np.ndarray(shape, dtype, self.data, offset)
        if dtype.isnative:
            return view
        swapped = view.astype(dtype.newbyteorder("="))
        swapped.flags.writeable = self.writable
        if self.writable:
            self._swapped.append((view, swapped))
        return swapped

    def equals_file(self) -> bool:
        """Whether opening the path again would give these bytes, short of a change on disk."""
        if not self.stamp.regular:
            return False
        if not self.writable:
            return True
        if any(view.tobytes() != copy.astype(view.dtype).tobytes() for view, copy in self._swapped):
            return False
        return same_bytes(self.data, Source.open(self.path).data)


def same_bytes(first: Bytes, second: Bytes) -> bool:
    """Compare two runs of bytes in bounded memory."""
    blocks = (slice(at, at + _COMPARED_BYTES) for at in range(0, len(first), _COMPARED_BYTES))
    return len(first) == len(second) and all(np.array_equal(first[at], second[at]) for at in blocks)


def map_file(file: File, *, writable: bool = False) -> Bytes | None:
    """Map a file read-only or copy-on-write; None for a pipe, an empty file or such a mount."""
    if not file.stamp.regular or not file.stamp.size:
        return None
    try:
        return np.memmap(file.stream, np.uint8, "c" if writable else "r", shape=file.stamp.size)
    except ValueError as error:
        raise TruncatedError("it shrank while it was being opened", path=file.path) from error
    except OSError as error:
        if error.errno == errno.ENODEV:
            return None
        if error.errno in (errno.ENOMEM, errno.EMFILE, errno.ENFILE):
            remedy = "open it without writable=True" if writable else "drop views of other files"
            raise LimitError(
                f"{file.path}: cannot map {file.stamp.size:,} bytes: {error.strerror}; "
                f"{remedy}, or raise the process's limit"
            ) from error
        raise


def _read_whole(file: File) -> Bytes:
    if not file.stamp.regular or not file.stamp.size:
        return np.frombuffer(bytearray(file.stream.readall()), np.uint8)
    file.stream.seek(0)
    return np.fromfile(file.stream, np.uint8)


def open_together(
    folder: StrPath, names: Iterable[str], *, mmap: bool = True, writable: bool = False
) -> tuple[str, dict[str, Source]]:
    """Open those of `names` that a folder holds, all from one version of it.

    Returns the resolved folder too. If it is swapped meanwhile, the opening starts again.
    """
    wanted = list(names)
    for _ in range(PINNING_ATTEMPTS):
        resolved = os.path.realpath(folder)
        before = _version_of(resolved)
        sources = {}
        for name in wanted:
            try:
                path = os.path.join(resolved, name)
                sources[name] = Source.open(path, mmap=mmap, writable=writable)
            except (FileNotFoundError, IsADirectoryError):
                continue
        if before is not None and before == _version_of(folder):
            return resolved, sources
        os.stat(folder)  # Raises if the folder is missing rather than changing.
    raise LaymapError(f"{os.fspath(folder)}: the folder keeps changing while it is being opened")


def _version_of(folder: StrPath) -> Stamp | None:
    try:
        return Stamp.of(folder)
    except FileNotFoundError:
        return None
