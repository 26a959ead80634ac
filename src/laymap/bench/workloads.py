"""The same three jobs for each kind of data: load it, read one item, read all of it."""

import copy
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import laymap
from laymap.errors import LaymapError
from laymap.layout import array_blocks
from laymap.records import ByteSet, RecordSet
from laymap.storage.prefetch import prefetch_if_cold


class Workload(NamedTuple):
    """Loaded data. Both functions return a checksum of the bytes that they read."""

    items: int
    read: Callable[[Sequence[int]], int]
    read_all: Callable[[], int]


def load(
    open_path: Callable[..., Any], path: str, options: Mapping[str, Any], *, in_memory: bool
) -> Workload:
    """Open a path mapped, or load it into private memory."""
    opened = open_path(path, **{**options, "mmap": not in_memory})
    if isinstance(opened, RecordSet):
        return _records(opened, in_memory)
    if hasattr(opened, "codebook"):
        return _acoustic_model(opened)
    return _arrays([array for array in _arrays_in(opened) if array.size], path)


def _checksum(buffers: Any) -> int:
    return sum(map(zlib.crc32, buffers))


def _records(records: RecordSet[Any], in_memory: bool) -> Workload:
    """An item is a record. In memory, bytes are `bytes` objects and other items are deep copies."""
    are_bytes = isinstance(records, ByteSet)
    checksum = _checksum if are_bytes else _deep_checksum
    if not in_memory:
        return Workload(
            len(records), lambda at: checksum(records.batch(at)), lambda: checksum(records)
        )
    loaded = list(map(np.ndarray.tobytes if are_bytes else copy.deepcopy, records))
    return Workload(
        len(loaded), lambda at: checksum([loaded[i] for i in at]), lambda: checksum(loaded)
    )


def _deep_checksum(items: Any) -> int:
    """Of the arrays in some items, and of the number of items."""
    return sum(1 + _checksum(map(_bytes_of, _arrays_in(item))) for item in items)


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(laymap.native(array)).reshape(-1).view(np.uint8)


def _full_pass(arrays: Sequence[NDArray[Any]]) -> int:
    prefetch_if_cold(arrays)
    return sum(_checksum(map(_bytes_of, array_blocks(array))) for array in arrays)


def _acoustic_model(model: Any) -> Workload:
    """An item is a senone: its weights, and its codebook's means and variances."""
    gaussians = [np.asarray(stream) for stream in (*model.means, *model.variances)]

    def read(senones: Sequence[int]) -> int:
        codebooks = model.codebook(senones)
        parts = [model.weights[senones], *(stream[codebooks] for stream in gaussians)]
        return _checksum(map(_bytes_of, parts))

    return Workload(model.mdef.n_sen, read, lambda: _full_pass(gaussians))


def _arrays(arrays: list[NDArray[Any]], path: str) -> Workload:
    """An item is a run of 256 elements of any array."""
    if not arrays:
        raise LaymapError(f"{path}: it holds no arrays to measure")
    flat = [array.reshape(-1) if array.flags.c_contiguous else array for array in arrays]
    ends = np.cumsum([-(-len(array) // 256) for array in flat])

    def read(items: Sequence[int]) -> int:
        owners = ends.searchsorted(items, "right")
        starts = (items - np.append(0, ends)[owners]) * 256
        runs = zip(owners.tolist(), starts.tolist(), strict=True)
        return _checksum(_bytes_of(flat[owner][start : start + 256]) for owner, start in runs)

    return Workload(int(ends[-1]), read, lambda: _full_pass(flat))


def _arrays_in(value: Any) -> Iterator[NDArray[Any]]:
    """The arrays that an opened object holds, found through its public attributes."""
    if isinstance(value, np.ndarray):
        yield from () if value.dtype.hasobject else [np.asarray(value)]
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _arrays_in(item)
    else:
        for name, item in getattr(value, "__dict__", {}).items():
            if not name.startswith("_") and not isinstance(value, type):
                yield from _arrays_in(item)
