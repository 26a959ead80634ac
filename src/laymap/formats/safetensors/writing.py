"""Writing a file from arrays that need never be in memory."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from laymap.arrays import ArrayMap, Entry
from laymap.arrays.entries import CODES
from laymap.arrays.metadata import nested_arrays, plain
from laymap.errors import FormatError, error_context
from laymap.formats.safetensors.header import (
    METADATA,
    PACKINGS,
    Header,
    Preamble,
    Tensor,
    checked_metadata,
    format_header,
    view_dtype,
)
from laymap.layout import Streamed, Writer, array_blocks, write
from laymap.storage import StrPath, atomic_write
from laymap.storage.prefetch import prefetch_if_cold
from laymap.storage.progress import report

_MAX_METADATA_VALUES = 4_000_000
"""As text, so many numbers still fit a header."""


def save(
    path: StrPath, arrays: Mapping[str, Any], metadata: Mapping[str, str] | None = None
) -> None:
    """Write arrays as a safetensors file, atomically and in bounded memory.

    Wider types come first, which aligns every tensor; otherwise the mapping's order is kept.

    Args:
        path: The file to write.
        arrays: Arrays of any byte order and strides, `LazyArray`s or `Streamed`s, by name; or any
            opened array map, whose quantised arrays are written as float32.
        metadata: Strings by name. By default an array map's own is kept, with other plain values
            as JSON.

    Raises:
        FormatError: A name, a type or a metadata value cannot be stored.
    """
    packed: dict[str, Entry] = {}
    if isinstance(arrays, ArrayMap):
        prefetch_if_cold(arrays)
        metadata = _as_strings(arrays.metadata) if metadata is None else metadata
        packed = {name: entry for name, entry in arrays.entries.items() if _stays_packed(entry)}
        values = {name: _streamed(arrays, entry) for name, entry in arrays.entries.items()}
    else:
        values = {name: _array_like(value) for name, value in arrays.items()}
    with error_context(path=os.fspath(path)):
        header = _plan(values, metadata or {}, packed)
        preamble = Preamble(json=format_header(header))
    with atomic_write(path) as file:
        write(file, preamble, os.fspath(path))
        writer = Writer(file, os.fspath(path))
        for tensor in header.tensors:
            writer.label = f"tensors[{tensor.name}]"
            writer.put_array(values[tensor.name], view_dtype(tensor.code))
            report("Converting", tensor.end, header.tensors[-1].end)


def reserve(
    file: BinaryIO, arrays: Mapping[str, Any], metadata: Mapping[str, str]
) -> dict[str, int]:
    """Start a file for arrays of these shapes and dtypes, and say at which byte each begins.

    It is for data that does not arrive in file order: the caller fills in every tensor.

    Args:
        file: Open for writing bytes, and seekable.
        arrays: By name, anything with a `shape` and a `dtype`.
        metadata: The header's strings.
    """
    header = _plan(arrays, metadata, {})
    write(file, Preamble(json=format_header(header)))
    return {tensor.name: file.tell() + tensor.begin for tensor in header.tensors}


def _stays_packed(entry: Entry) -> bool:
    """Whether safetensors packs this type in the same way; it needs whole bytes."""
    own = PACKINGS.get(entry.code)
    if own is None or entry.packing is None:
        return False
    return entry.packing._replace(by_row=False) == own and not math.prod(entry.shape) % own.elements


def _streamed(arrays: ArrayMap, entry: Entry) -> Streamed:
    """An array that is decoded only when its turn comes."""
    is_decoded = not _stays_packed(entry) and bool(entry.packing or entry.dequantize)
    if is_decoded and entry.dequantize is None:
        arrays.dequantized(entry.name)  # Raises: its bytes alone would pass for its values.

    def blocks() -> Iterator[Any]:
        yield from array_blocks(
            arrays.dequantized(entry.name) if is_decoded else arrays.read(entry.name)
        )

    if is_decoded:
        return Streamed(entry.shape, np.dtype(np.float32), blocks())
    return Streamed(entry.view_shape, entry.dtype, blocks())


def _as_strings(metadata: Mapping[str, Any]) -> dict[str, str]:
    count = sum(array.size for _, array in nested_arrays(metadata))
    if count > _MAX_METADATA_VALUES:
        raise FormatError(
            f"the arrays in its metadata have {count:,} values, too many for a header",
            hint="pass them to safetensors.save among the arrays",
        )
    return {
        str(key): value if isinstance(value, str) else json.dumps(plain(value), default=str)
        for key, value in metadata.items()
    }


def _array_like(value: Any) -> Any:
    return value if isinstance(getattr(value, "dtype", None), np.dtype) else np.asarray(value)


def _plan(
    arrays: Mapping[str, Any], metadata: Mapping[str, str], packed: Mapping[str, Entry]
) -> Header:
    tensors = []
    end = 0
    for name, array in sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize):
        if not isinstance(name, str) or name == METADATA:
            raise FormatError(f"{name!r} cannot be the name of a tensor")
        if array.dtype.name not in CODES:
            raise FormatError(f"{name!r} is {array.dtype}, which safetensors cannot store")
        code, shape = CODES[array.dtype.name], tuple(map(int, array.shape))
        begin, end = end, end + math.prod(shape) * array.dtype.itemsize
        if name in packed:
            code, shape = packed[name].code, packed[name].shape
        tensors.append(Tensor(begin, end, name, code, shape))
    return Header(checked_metadata(metadata), tensors)
