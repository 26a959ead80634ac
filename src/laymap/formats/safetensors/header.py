"""The JSON header: each tensor's type, shape and place, and the rules that bind them."""

import functools
import json
import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from laymap.arrays import Packing, dtype_named
from laymap.arrays.entries import CODES, MAX_DIMENSIONS, label
from laymap.arrays.json_objects import members, parse_object
from laymap.errors import FormatError
from laymap.layout import Layout, layout, raw, u64

MAX_HEADER_BYTES = 100_000_000
METADATA = "__metadata__"

PACKINGS = {
    packing.code: packing
    for packing in (Packing("F4", 2, 1), Packing("F6_E2M3", 4, 3), Packing("F6_E3M2", 4, 3))
}
_VIEW_TYPES = {code: name for name, code in CODES.items()} | dict.fromkeys(PACKINGS, "uint8")
_KEYS = operator.itemgetter("dtype", "shape", "data_offsets")


@layout
class Preamble(Layout):
    """What comes before the tensors."""

    size: int = u64(max=MAX_HEADER_BYTES)
    json: bytes = raw(size)


class Tensor(NamedTuple):
    """One tensor as the header states it; offsets count from the end of the header."""

    begin: int
    end: int
    name: str
    code: str
    shape: tuple[int, ...]


class Header(NamedTuple):
    metadata: Mapping[str, str]
    tensors: list[Tensor]
    """In file order."""


@functools.cache
def view_dtype(code: str) -> np.dtype[Any]:
    """The numpy type for a stored one."""
    return dtype_named(_VIEW_TYPES[code])


@functools.cache
def _bits(code: str) -> int:
    packing = PACKINGS.get(code)
    return 8 * packing.size // packing.elements if packing else 8 * view_dtype(code).itemsize


def parse_header(data: bytes) -> Header:
    """Parse a header, and check that its tensors tile the body."""
    described = parse_object(data.rstrip(b"\0"), "the header")  # Some writers pad with NULs.
    pairs = described.pop(METADATA, None)
    metadata = checked_metadata({} if pairs is None else members(pairs, METADATA))
    tensors = sorted(map(_tensor, described, described.values()))
    reached = 0
    for begin, end, name, _, _ in tensors:
        if begin != reached:
            raise FormatError(
                "overlaps another tensor" if begin < reached else "leaves a gap",
                field=label(name),
                expected=f"data_offsets from {reached:,}",
                found=f"{begin:,}",
            )
        reached = end
    return Header(metadata, tensors)


def checked_metadata(metadata: Mapping[str, str]) -> Mapping[str, str]:
    """Refuse metadata that is not all strings."""
    for key, value in metadata.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise FormatError(field=METADATA, expected="strings", found=f"{key!r}: {value!r}")
    return metadata


def _tensor(name: str, pairs: object) -> Tensor:
    try:
        code, shape, (begin, end) = _KEYS(members(pairs, "its description"))
        bits = _bits(code)
    except (KeyError, TypeError, ValueError):
        raise _malformed(name, pairs) from None
    if type(shape) is not list or len(shape) > MAX_DIMENSIONS:
        expected = f"a shape of at most {MAX_DIMENSIONS} dimensions"
        raise FormatError(field=label(name), expected=expected, found=shape)
    for number in (*shape, begin, end):
        if type(number) is not int or not 0 <= number < 1 << 63:
            expected = "64-bit integers from 0 up in shape and data_offsets"
            raise FormatError(field=label(name), expected=expected, found=repr(number))
    if math.prod(shape) * bits != 8 * (end - begin):
        expected = f"{math.prod(shape):,} x {bits} bits for {code} {shape}"
        raise FormatError(field=label(name), expected=expected, found=f"{end - begin:,} bytes")
    if begin == end and math.prod(filter(None, shape)) * bits >= 8 << 63:
        raise FormatError(f"no array can have the shape {shape}", field=label(name))
    return Tensor(begin, end, name, code, tuple(shape))


def _malformed(name: str, pairs: object) -> FormatError:
    try:
        described = members(pairs, "its description")
    except FormatError as error:
        return FormatError(error.problem, field=label(name))
    code = described.get("dtype")
    if isinstance(code, str) and code not in _VIEW_TYPES:
        return FormatError(
            f"the dtype {code!r} is none of {', '.join(_VIEW_TYPES)}", field=label(name)
        )
    expected = "a dtype, a shape and two data_offsets"
    return FormatError(field=label(name), expected=expected, found=described)


def format_header(header: Header) -> bytes:
    """Print a header, metadata first, padded so that the body starts on a cache line."""
    described: dict[str, object] = {METADATA: dict(header.metadata)} if header.metadata else {}
    for begin, end, name, code, shape in header.tensors:
        described[name] = {"dtype": code, "shape": shape, "data_offsets": (begin, end)}
    try:
        data = json.dumps(described, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeError as error:
        raise FormatError(f"names and metadata must be valid Unicode: {error}") from None
    return data + b" " * (-(8 + len(data)) % 64)
