"""The binary form: a tensor as a safetensors file. The cache keeps parsed text in it too."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, error_context
from laymap.formats import safetensors
from laymap.formats.tensor.coo import MAX_ORDER, Coo, checked_shape, slices
from laymap.layout import Streamed, native
from laymap.storage import Source

VERSION = "1"
VERSION_KEY = "laymap.tensor"

_FACTS_KEY = "laymap.text"
_OWN_ARRAYS = ("shape", "coords", "values")


class Block(NamedTuple):
    """Some entries: their indices on each axis, counted from 0, and their values."""

    indices: Sequence[NDArray[np.int64]]
    values: NDArray[Any]


class Entries(NamedTuple):
    """A tensor as a stream of blocks, so that it can be written in bounded memory."""

    shape: tuple[int, ...]
    nnz: int
    dtype: np.dtype[Any]
    blocks: Iterable[Block]
    facts: Mapping[str, Any] = {}
    """How the text was read."""
    stored: Mapping[str, NDArray[np.int64]] = {}
    """The index arrays of a compressed storage."""
    shape_grows: bool = False
    """Whether each axis is as long as its largest index makes it."""

    @classmethod
    def of(cls, coo: Coo) -> "Entries":
        nnz = len(coo.values)
        blocks = (Block(list(coo.coords[:, part]), coo.values[part]) for part in slices(nnz))
        return cls(coo.shape, nnz, coo.values.dtype, blocks)


def write_binary(out: BinaryIO, entries: Entries) -> None:
    """Write entries in one pass, each axis to its own row of `coords`."""
    shape, nnz, index = list(entries.shape), entries.nnz, np.dtype(np.int64)
    # safetensors lacks complex128, so that is stored as pairs.
    pairs = Streamed((nnz, 2), np.dtype(np.float64), ())
    arrays = {
        "coords": Streamed((len(shape), nnz), index, ()),
        "values": pairs if entries.dtype.kind == "c" else Streamed((nnz,), entries.dtype, ()),
        **entries.stored,
        "shape": Streamed((len(shape),), index, ()),
    }
    facts = {_FACTS_KEY: json.dumps(entries.facts)} if entries.facts else {}
    starts = safetensors.reserve(out, arrays, {VERSION_KEY: VERSION, **facts})

    def put(name: str, position: int, array: NDArray[Any]) -> None:
        out.seek(starts[name] + position * array.itemsize)
        out.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).view(np.uint8).data)

    done = 0
    for block in entries.blocks:
        for axis, indices in enumerate(block.indices):
            put("coords", axis * nnz + done, indices)
            if entries.shape_grows:
                shape[axis] = max(shape[axis], int(indices.max(initial=-1)) + 1)
        put("values", done, block.values)
        done += len(block.values)
    for name, array in entries.stored.items():
        put(name, 0, array)
    put("shape", 0, np.array(shape, index))


class BinaryTensor(NamedTuple):
    """An opened binary file. Its indices are not read, so their bounds are not yet checked."""

    file: safetensors.Safetensors
    coo: Coo

    @property
    def facts(self) -> dict[str, Any]:
        return dict(json.loads(self.file.metadata[_FACTS_KEY]))

    @property
    def stored(self) -> dict[str, NDArray[np.int64]]:
        return {name: self.file[name] for name in self.file if name not in _OWN_ARRAYS}


def is_safetensors(head: bytes) -> bool:
    """Whether a file starts with the size of a header, as no text does."""
    return head[4:8] == bytes(4)


def read_binary(source: Source) -> BinaryTensor:
    """Make zero-copy views of a binary file's arrays."""
    tensors = safetensors.open(source)
    with error_context(path=source.path):
        _check_version(tensors.metadata.get(VERSION_KEY))
        described = {name: (entry.code, entry.shape) for name, entry in tensors.entries.items()}
        _check_arrays(described)
        shape = checked_shape(tuple(tensors["shape"].tolist()))
    values = tensors["values"]
    if values.ndim == 2:
        values = values.view("<c16").reshape(-1)
    return BinaryTensor(tensors, Coo(source.path, shape, tensors["coords"], values))


def as_native(coo: Coo) -> Coo:
    """The same entries as aligned, native `ndarray`s, which other libraries need."""
    coords, values = (np.asarray(native(array)) for array in (coo.coords, coo.values))
    return coo._replace(coords=coords, values=values)


def _check_version(version: str | None) -> None:
    if version is None:
        raise FormatError("a safetensors file, but no sparse tensor", hint="use safetensors.open")
    if version != VERSION:
        raise FormatError(
            field=VERSION_KEY,
            expected=f"version {VERSION}",
            found=f"version {version}",
            hint="was it written by a later laymap?",
        )


def _check_arrays(described: Mapping[str, tuple[str, tuple[int, ...]]]) -> None:
    match [described.get(name) for name in _OWN_ARRAYS]:
        case [
            ("I64", (order,)),
            ("I64", (rows, nnz)),
            ("F64" | "I64" | "U64", (count,)) | ("F64", (count, 2)),
        ] if order == rows <= MAX_ORDER and nnz == count:
            return
    raise FormatError(
        expected="shape I64 (order), coords I64 (order, nnz) and values of 64 bits (nnz)",
        found={name: described.get(name) for name in _OWN_ARRAYS},
    )
