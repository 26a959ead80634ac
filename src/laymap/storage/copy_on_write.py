"""Copy-on-write mappings of read-only views, for libraries that assume all memory is writable."""

import bisect
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from laymap.storage.file import File
from laymap.storage.mapping import Bytes, address_of, map_file, root_of, same_bytes

Root: TypeAlias = "np.memmap[Any, Any]"

_MAPPINGS = "/proc/self/maps"
"""Where Linux says which file a mapping shows. Elsewhere the bytes are compared."""


def writable_views(arrays: Iterable[NDArray[Any]]) -> list[NDArray[Any]]:
    """Give each array's values in memory that can be written to, without changing any file.

    A writable array is returned as it is. A read-only view of a mapped file becomes the same view
    of a private mapping, one for each file, in which a page is copied only when it is written.
    The rest is copied: data in memory, and views of a file that was since replaced or deleted.
    """
    held = [(array, _read_only_root(array)) for array in arrays]
    roots = {id(root): root for _, root in held if root is not None}
    copies = _remapped(roots)
    views = []
    for array, root in held:
        if root is not None and id(root) in copies and array.size:
            offset = root.offset + address_of(array) - address_of(root)
            array = np.ndarray(array.shape, array.dtype, copies[id(root)], offset, array.strides)
        views.append(array if array.flags.writeable else np.array(array))
    return views


def _read_only_root(array: NDArray[Any]) -> "Root | None":
    root = None if array.flags.writeable else root_of(array)
    return root if isinstance(root, np.memmap) and root.mode == "r" else None


def _remapped(roots: dict[int, Root]) -> dict[int, Bytes]:
    """Map the roots' files again, and keep those whose name still leads to the same version."""
    copies = {}
    for key, root in roots.items():
        if root.filename is not None and os.path.isfile(root.filename):
            private = map_file(File(root.filename), writable=True)
            if private is not None and len(private) >= root.offset + root.nbytes:
                copies[key] = private
    if not copies or not os.path.exists(_MAPPINGS):
        return {key: private for key, private in copies.items() if _same_bytes(roots[key], private)}
    file_at = _mapped_files()
    return {
        key: private
        for key, private in copies.items()
        if file_at(address_of(roots[key])) == file_at(address_of(private))
        or _same_bytes(roots[key], private)  # Some mounts give one file new inode numbers.
    }


def _mapped_files() -> Callable[[int], list[bytes]]:
    """Look up the device and inode behind an address; a mapping hides its descriptor."""
    with open(_MAPPINGS, "rb") as table:
        lines = table.readlines()
    starts = [int(line[: line.index(b"-")], 16) for line in lines]
    return lambda address: lines[bisect.bisect(starts, address) - 1].split()[3:5]


def _same_bytes(root: Root, private: Bytes) -> bool:
    return same_bytes(root.ravel("K").view(np.uint8), private[root.offset :][: root.nbytes])
