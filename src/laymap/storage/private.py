"""Copy-on-write twins of read-only views, for libraries that assume all memory is writable."""

import bisect
import mmap
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from laymap.storage.file import File
from laymap.storage.source import Bytes, map_file, same_bytes

Root: TypeAlias = "np.memmap[Any, Any]"

_MAPPINGS = "/proc/self/maps"
"""Where Linux says which file a mapping shows. Elsewhere the bytes are compared."""


def writable_views(arrays: Iterable[NDArray[Any]]) -> list[NDArray[Any]]:
    """Give each array's values in memory that can be written to, without changing any file.

    A writable array is returned as it is. A read-only view of a mapped file becomes the same view
    of a private mapping, one for each file, in which a page is copied only when it is written.
    The rest is copied: data in memory, and views of a file that was since replaced or deleted.
    """
    held = [(array, None if array.flags.writeable else _root_of(array)) for array in arrays]
    roots = {id(root): root for _, root in held if root is not None}
    twins = _twins_of(roots)
    views = []
    for array, root in held:
        if root is not None and id(root) in twins and array.size:
            offset = root.offset + _address(array) - _address(root)
            array = np.ndarray(array.shape, array.dtype, twins[id(root)], offset, array.strides)
        views.append(array if array.flags.writeable else np.array(array))
    return views


def _root_of(array: NDArray[Any]) -> "Root | None":
    """The read-only mapping that an array views, if there is one."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        if isinstance(owner, np.memmap) and isinstance(owner.base, mmap.mmap):
            return owner if owner.mode == "r" else None
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return None


def _twins_of(roots: dict[int, Root]) -> dict[int, Bytes]:
    """Map the roots' files again, and keep those whose name still leads to the same version."""
    twins = {}
    for key, root in roots.items():
        if root.filename is not None and os.path.isfile(root.filename):
            twin = map_file(File(root.filename), writable=True)
            if twin is not None and len(twin) >= root.offset + root.nbytes:
                twins[key] = twin
    if not twins or not os.path.exists(_MAPPINGS):
        return {key: twin for key, twin in twins.items() if _same_bytes(roots[key], twin)}
    file_at = _mapped_files()
    return {
        key: twin
        for key, twin in twins.items()
        if file_at(_address(roots[key])) == file_at(_address(twin))
    }


def _mapped_files() -> Callable[[int], list[bytes]]:
    """Look up the device and inode behind an address; a mapping hides its descriptor."""
    with open(_MAPPINGS, "rb") as table:
        lines = table.readlines()
    starts = [int(line[: line.index(b"-")], 16) for line in lines]
    return lambda address: lines[bisect.bisect(starts, address) - 1].split()[3:5]


def _same_bytes(root: Root, twin: Bytes) -> bool:
    return same_bytes(root.ravel("K").view(np.uint8), twin[root.offset :][: root.nbytes])


def _address(array: NDArray[Any]) -> int:
    return array.ctypes.data
