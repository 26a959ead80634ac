"""Mapping a file, and finding the mapping behind a view."""

import errno
import functools
import mmap
import os
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from laymap.errors import LimitError, TruncatedError
from laymap.storage.file import File

Bytes: TypeAlias = NDArray[np.uint8]

HUGE_PAGE_BYTES = 1 << 21

_COMPARED_BYTES = 1 << 22


def map_file(file: File, *, writable: bool = False) -> "np.memmap[Any, Any] | None":
    """Map a file read-only or copy-on-write; None for a pipe, an empty file or such a mount."""
    size = file.stamp.size
    if not file.stamp.regular or not size:
        return None
    try:
        if sys.platform == "win32":
            access = mmap.ACCESS_COPY if writable else mmap.ACCESS_READ
            mapping = mmap.mmap(file.descriptor, size, access=access)
        else:
            mapping = mmap.mmap(file.descriptor, size, *mapping_mode(writable))
    except ValueError as error:
        raise TruncatedError("it shrank while it was being opened", path=file.path) from error
    except OSError as error:
        refuse_failed_mapping(file.path, size, error.errno or 0, writable)
        return None
    return as_memmap(mapping, 0, size, file.path, writable)


def as_memmap(
    mapping: mmap.mmap, start: int, size: int, path: str, writable: bool
) -> "np.memmap[Any, Any]":
    """The root array of a file. `np.memmap(...)` does just this, but takes no flags."""
    root: np.memmap[Any, Any] = np.ndarray.__new__(np.memmap, size, np.uint8, mapping, start)
    vars(root).update(_mmap=mapping, filename=path, offset=0, mode="c" if writable else "r")
    return root


def mapping_mode(writable: bool) -> tuple[int, int]:
    """The flags and the protection of a read-only or a copy-on-write mapping."""
    if not writable:
        return mmap.MAP_SHARED, mmap.PROT_READ
    return mmap.MAP_PRIVATE | _no_reserve(), mmap.PROT_READ | mmap.PROT_WRITE


def _no_reserve() -> int:
    """Without this flag, Linux refuses a copy-on-write mapping that is larger than memory."""
    if sys.platform != "linux":
        return 0
    return getattr(mmap, "MAP_NORESERVE", 0x40 if os.uname().machine.startswith("ppc") else 0x4000)


def refuse_failed_mapping(path: str, size: int, code: int, writable: bool) -> None:
    """Raise for a failed `mmap`, unless the cause is a mount that cannot map."""
    if code in (errno.ENOMEM, errno.EMFILE, errno.ENFILE):
        remedy = "open it without writable=True" if writable else "drop views of other files"
        raise LimitError(
            f"{path}: cannot map {size:,} bytes: {os.strerror(code)}; "
            f"{remedy}, or raise the process's limit"
        )
    if code != errno.ENODEV:
        raise OSError(code, os.strerror(code), path)


@functools.cache
def libc() -> Any:
    """The C library. Python's `mmap` can neither choose an address nor wait without the GIL."""
    import ctypes

    library = ctypes.CDLL(None, use_errno=True)
    pointer, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    library.madvise.argtypes = (pointer, size, number)
    library.mmap.argtypes = (pointer, size, number, number, number, ctypes.c_long)
    library.mmap.restype = pointer
    return library


def root_of(array: NDArray[Any]) -> NDArray[Any] | None:
    """The array that spans the whole mapping behind a view, if there is a mapping."""
    root, owner = array, array.base
    while isinstance(owner, np.ndarray | memoryview):
        root = owner if isinstance(owner, np.ndarray) else root
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return root if isinstance(root.base, mmap.mmap) else None


def address_of(array: NDArray[Any]) -> int:
    """Where an array's first element lies in memory."""
    address: int = array.__array_interface__["data"][0]
    return address


def same_bytes(first: Bytes, second: Bytes) -> bool:
    """Compare two runs of bytes in bounded memory."""
    blocks = (slice(at, at + _COMPARED_BYTES) for at in range(0, len(first), _COMPARED_BYTES))
    return len(first) == len(second) and all(np.array_equal(first[at], second[at]) for at in blocks)
