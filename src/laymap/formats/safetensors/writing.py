"""Writing a file from arrays that need never be in memory."""

import math
import os
from collections.abc import Mapping
from typing import Any, BinaryIO, cast

import numpy as np

from laymap.errors import FormatError
from laymap.formats.safetensors.header import (
    METADATA,
    TYPES,
    Entry,
    Header,
    checked_metadata,
    format_header,
)
from laymap.formats.safetensors.stored import Preamble, SafetensorsFile, Tensors
from laymap.layout import save as save_layout
from laymap.layout import write
from laymap.storage import StrPath

_CODES = {name: code for code, (bits, name) in TYPES.items() if bits >= 8}


def save(
    path: StrPath, arrays: Mapping[str, Any], metadata: Mapping[str, str] | None = None
) -> None:
    """Write arrays, `LazyArray`s or `Streamed`s of any byte order, block by block.

    Wider types come first, which aligns every tensor; otherwise the mapping's order is kept. An
    opened file keeps its metadata, unless `metadata` is given.
    """
    metadata = getattr(arrays, "metadata", None) if metadata is None else metadata
    values = {name: _array_like(value) for name, value in arrays.items()}
    # An opened file knows which of its byte views stand for bit-packed types.
    stated = getattr(arrays, "entries", {})
    try:
        header = Preamble(json=format_header(_plan(values, metadata or {}, stated)))
    except FormatError as error:
        error.path = os.fspath(path)
        raise
    save_layout(path, SafetensorsFile(header, cast(Tensors, values)))


def reserve(
    file: BinaryIO, arrays: Mapping[str, Any], metadata: Mapping[str, str]
) -> dict[str, int]:
    """Start a file for arrays of these shapes and dtypes, and say at which byte each begins.

    It is for data that does not arrive in file order: the caller fills in every tensor.
    """
    header = _plan(arrays, metadata, {})
    write(file, Preamble(json=format_header(header)))
    return {entry.name: file.tell() + entry.begin for entry in header.entries}


def _array_like(value: Any) -> Any:
    return value if isinstance(getattr(value, "dtype", None), np.dtype) else np.asarray(value)


def _plan(
    arrays: Mapping[str, Any], metadata: Mapping[str, str], stated: Mapping[str, Entry]
) -> Header:
    entries = []
    end = 0
    for name, array in sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize):
        if not isinstance(name, str) or name == METADATA:
            raise FormatError(f"{name!r} cannot be the name of a tensor")
        if array.dtype.name not in _CODES:
            raise FormatError(f"{name!r} is {array.dtype}, which safetensors cannot store")
        code, shape = _CODES[array.dtype.name], tuple(map(int, array.shape))
        begin, end = end, end + math.prod(shape) * array.dtype.itemsize
        if name in stated:
            code, shape = stated[name].code, stated[name].shape
        entries.append(Entry(begin, end, name, code, shape))
    return Header(checked_metadata(metadata), entries)
