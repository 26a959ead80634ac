"""GGUF models, single or split, as mappings of name to view. See docs/gguf.md."""

import functools
import itertools
import operator
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.arrays import (
    ArrayContainer,
    ArrayMap,
    Companions,
    Contents,
    Entry,
    Region,
    open_arrays,
)
from laymap.arrays.entries import MAX_DIMENSIONS, label
from laymap.errors import FormatError
from laymap.formats.ggml_types import scale_problems, tensor_entry
from laymap.layout import (
    REMAINING,
    ByteOrder,
    Layout,
    array,
    byte_order_where,
    converted,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    layout,
    magic,
    nested,
    prefixed,
    repeat,
    require,
    resolve_at,
    switch,
    table,
    text,
    u8,
    u16,
    u32,
    u64,
)
from laymap.layout.order import NATIVE
from laymap.storage import Source, StrPath
from laymap.storage.threads import map_overlapped

__all__ = ["open"]

_NUMBERS: dict[int, Any] = {
    0: u8,
    1: i8,
    2: u16,
    3: i16,
    4: u32,
    5: i32,
    6: f32,
    10: u64,
    11: i64,
    12: f64,
}
_BOOL, _STRING, _ARRAY = 7, 8, 9
_DEFAULT_ALIGNMENT = 32


def _string() -> str:
    return prefixed(u64(), text(REMAINING))


def _array() -> Any:
    """An array's items alone."""

    def refuse_writing(items: object) -> "ArrayValue":
        raise ValueError("the items do not tell their stored type")

    return converted(nested(lambda: ArrayValue), operator.attrgetter("items"), refuse_writing)


def _items(item_type: int, count: int) -> Any:
    """Numbers are one view. Strings are a table, as a vocabulary has 100,000 or more."""
    cases: dict[int, Any] = {
        **{tag: array(kind.dtypes[NATIVE], count) for tag, kind in _NUMBERS.items()},
        _BOOL: array(np.bool_, count),
        _STRING: table(_string(), count),
        _ARRAY: table(_array(), count),
    }
    return switch(item_type, cases)


@layout
class ArrayValue(Layout):
    item_type: int = u32()
    count: int = u64()
    items: Sequence[Any] | NDArray[Any] = _items(item_type, count)


@layout
class KeyValue(Layout):
    key: str = _string()
    value_type: int = u32()
    value: Any = switch(
        value_type,
        {
            **{tag: kind() for tag, kind in _NUMBERS.items()},
            _BOOL: converted(u8(), bool, int),
            _STRING: _string(),
            _ARRAY: _array(),
        },
    )


@layout
class TensorInfo(Layout):
    name: str = _string()
    n_dims: int = u32(max=MAX_DIMENSIONS)
    dims: tuple[int, ...] = repeat(u64(), n_dims)
    type: int = u32()
    offset: int = u64()


@layout
class Header(Layout):
    signature: bytes = magic(b"GGUF")
    order: ByteOrder = byte_order_where(lambda version, _: 0 < version < 1 << 16, "a version")
    version: int = u32()
    known_version: None = require(
        (version == 2) | (version == 3),
        "GGUF version 2 or 3",
        hint="laymap reads no other version; convert the model again",
    )
    tensor_count: int = u64()
    metadata_count: int = u64()
    metadata: tuple[KeyValue, ...] = repeat(nested(KeyValue), metadata_count)
    tensors: tuple[TensorInfo, ...] = repeat(nested(TensorInfo), tensor_count)


class GgufContainer(ArrayContainer):
    suffixes = (".gguf",)

    def describe(self, file: Source, companions: Companions) -> Contents:
        first = _describe_file(file)
        count = first.metadata.get("split.count")
        if not isinstance(count, int) or count < 2 or not _states(first, "split.no", 0):
            return first
        files = [file, *companions.open_all(_later_parts(companions.path, count))]
        parts = [first, *map_overlapped(_describe_file, files[1:])]
        entries = [entry for part in parts for entry in part.entries]
        for number, part in enumerate(parts):
            wanted = {"no": number, "count": count, "tensors.count": len(entries)}
            for key, value in wanted.items():
                if not _states(part, f"split.{key}", value):
                    raise FormatError(
                        path=files[number].path,
                        field=f"split.{key}",
                        expected=value,
                        found=repr(part.metadata.get(f"split.{key}")),
                        hint="are the parts of one model?",
                    )
        regions = [region for part in parts for region in part.regions]
        return Contents(
            entries,
            first.metadata,
            regions,
            lambda: itertools.chain.from_iterable(part.problems() for part in parts),
        )


def _states(part: Contents, key: str, number: int) -> bool:
    return isinstance(stated := part.metadata.get(key), int) and stated == number


def _later_parts(path: str, count: int) -> list[str]:
    ending = f"-00001-of-{count:05}"
    match = re.fullmatch(rf"(?is)(.*){ending}(\.gguf)", os.path.basename(path))
    if match is None or count >= 1 << 16:
        problem = f"it is the first of {count:,} parts, but its name does not lead to the others"
        raise FormatError(problem, hint=f"the name must end with {ending}.gguf")
    return [f"{match[1]}-{number:05}-of-{count:05}{match[2]}" for number in range(2, count + 1)]


def _describe_file(file: Source) -> Contents:
    header, end = resolve_at(Header, file, 0)
    metadata: dict[str, Any] = {}
    for pair in header.metadata:
        if pair.key in metadata:
            raise FormatError(f"the metadata key {pair.key[:200]!r} comes twice", path=file.path)
        metadata[pair.key] = pair.value
    alignment = metadata.get("general.alignment", _DEFAULT_ALIGNMENT)
    if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
        found = repr(alignment)
        raise FormatError(
            path=file.path, field="general.alignment", expected="a power of two", found=found
        )
    start = end + -end % alignment
    entries = [
        tensor_entry(info.name, file, start + info.offset, info.type, info.dims, header.order)
        for info in header.tensors
    ]
    problems = functools.partial(_problems, entries, start, alignment, header.order)
    return Contents(entries, metadata, [Region("header", file, 0, end)], problems)


def _problems(
    entries: Sequence[Entry], start: int, alignment: int, order: ByteOrder
) -> Iterator[FormatError]:
    for entry in entries:
        if entry.offset != start:
            yield FormatError(
                "ggml refuses tensors that are not back to back",
                path=entry.file.path,
                field=label(entry.name),
                expected=f"its data at byte {start:,}",
                found=f"{entry.offset:,}",
            )
        start = entry.offset + entry.size + -entry.size % alignment
    yield from scale_problems(entries, order)


def open(path: StrPath, *, mmap: bool = True, writable: bool = False) -> ArrayMap:
    """Open a GGUF model as a read-only mapping of name to view, touching no tensor.

    A quantised tensor is a view of its stored blocks, and `dequantized(name)` decodes its rows.

    Args:
        path: A `.gguf` file, the first part of a split model, or the folder of either.
        mmap: False reads the files into memory instead of mapping them.
        writable: True gives private copy-on-write pages; the files never change.

    Returns:
        The tensors. In its `metadata`, arrays of numbers are views, and arrays of strings are
        sequences that decode an item when it is asked for.

    Raises:
        FormatError: The file is damaged or of version 1, or a part is missing.

    Example:
        >>> import numpy as np
        >>> from gguf import GGUFWriter
        >>> from laymap.formats import gguf
        >>> out = GGUFWriter("model.gguf", "llama")
        >>> out.add_tensor("token_embd.weight", np.ones((4, 2), np.float16))
        >>> _ = out.write_header_to_file(), out.write_kv_data_to_file()
        >>> _ = out.write_tensors_to_file(), out.close()
        >>> gguf.open("model.gguf").dequantized("token_embd.weight")[[1, 3]].tolist()
        [[1.0, 1.0], [1.0, 1.0]]
    """
    return open_arrays(path, GgufContainer(), mmap=mmap, writable=writable)
