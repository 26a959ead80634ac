"""The JSON header: each tensor's type, shape and place, and the rules that bind them."""

import functools
import json
import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from laymap.errors import FormatError

MAX_HEADER_BYTES = 100_000_000
"""The format's own limit, which an index of shards keeps too."""
MAX_DIMENSIONS = 32
"""As many as every supported numpy allows."""
METADATA = "__metadata__"

TYPES = {
    "BOOL": (8, "bool"),
    "U8": (8, "uint8"),
    "I8": (8, "int8"),
    "U16": (16, "uint16"),
    "I16": (16, "int16"),
    "F16": (16, "float16"),
    "BF16": (16, "bfloat16"),
    "U32": (32, "uint32"),
    "I32": (32, "int32"),
    "F32": (32, "float32"),
    "U64": (64, "uint64"),
    "I64": (64, "int64"),
    "F64": (64, "float64"),
    "C64": (64, "complex64"),
    "F8_E4M3": (8, "float8_e4m3fn"),
    "F8_E5M2": (8, "float8_e5m2"),
    "F8_E4M3FNUZ": (8, "float8_e4m3fnuz"),
    "F8_E5M2FNUZ": (8, "float8_e5m2fnuz"),
    "F8_E8M0": (8, "float8_e8m0fnu"),
    "F4": (4, "uint8"),
    "F6_E2M3": (6, "uint8"),
    "F6_E3M2": (6, "uint8"),
}
"""Bits per element, and the name of the type that a view has."""

_KEYS = operator.itemgetter("dtype", "shape", "data_offsets")


class Entry(NamedTuple):
    """One tensor as the header states it; offsets count from the end of the header."""

    begin: int
    end: int
    name: str
    code: str
    """The stored type, such as "F32"."""
    shape: tuple[int, ...]

    @property
    def view_shape(self) -> tuple[int, ...]:
        """The shape of its view: bit-packed types are given as their bytes."""
        return self.shape if TYPES[self.code][0] >= 8 else (self.end - self.begin,)


class Header(NamedTuple):
    metadata: Mapping[str, str]
    entries: list[Entry]
    """In file order."""


@functools.cache
def view_dtype(code: str) -> np.dtype[Any]:
    """The numpy type for a stored one."""
    name = TYPES[code][1]
    if code.startswith(("BF", "F8")):
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    return np.dtype(f"<{np.dtype(name).str[1:]}")


def parse_object(data: bytes, what: str) -> dict[str, Any]:
    """Parse a JSON object. Inner objects stay tuples of pairs, so that repeated keys show."""
    try:
        return members(json.loads(data.decode(), object_pairs_hook=tuple), what)
    except FormatError:
        raise
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None


def members(pairs: object, what: str) -> dict[str, Any]:
    """Turn an inner object of `parse_object` into a dict."""
    if type(pairs) is not tuple:
        raise FormatError(f"{what} is not a JSON object")
    found = dict(pairs)
    if len(found) < len(pairs):
        repeated = next(key for key, _ in pairs if found.pop(key, found) is found)
        raise FormatError(f"{what} has the key {repeated!r} twice")
    return found


def parse_header(data: bytes) -> Header:
    """Parse a header, and check that its tensors tile the body."""
    described = parse_object(data, "the header")
    pairs = described.pop(METADATA, None)
    metadata = checked_metadata({} if pairs is None else members(pairs, METADATA))
    entries = sorted(map(_entry, described, described.values()))
    reached = 0
    for begin, end, name, _, _ in entries:
        if begin != reached:
            raise FormatError(
                "overlaps another tensor" if begin < reached else "leaves a gap",
                field=_label(name),
                expected=f"data_offsets from {reached:,}",
                found=f"{begin:,}",
            )
        reached = end
    return Header(metadata, entries)


def checked_metadata(metadata: Mapping[str, str]) -> Mapping[str, str]:
    """Refuse metadata that is not all strings."""
    for key, value in metadata.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise FormatError(field=METADATA, expected="strings", found=f"{key!r}: {value!r}")
    return metadata


def _entry(name: str, pairs: object) -> Entry:
    try:
        code, shape, (begin, end) = _KEYS(members(pairs, "its description"))
        bits = TYPES[code][0]
    except (KeyError, TypeError, ValueError):
        raise _malformed(name, pairs) from None
    if type(shape) is not list or len(shape) > MAX_DIMENSIONS:
        expected = f"a shape of at most {MAX_DIMENSIONS} dimensions"
        raise FormatError(field=_label(name), expected=expected, found=shape)
    for number in (*shape, begin, end):
        if type(number) is not int or not 0 <= number < 1 << 63:
            expected = "64-bit integers from 0 up in shape and data_offsets"
            raise FormatError(field=_label(name), expected=expected, found=repr(number))
    if math.prod(shape) * bits != 8 * (end - begin):
        expected = f"{math.prod(shape):,} x {bits} bits for {code} {shape}"
        raise FormatError(field=_label(name), expected=expected, found=f"{end - begin:,} bytes")
    if begin == end and math.prod(filter(None, shape)) * bits >= 8 << 63:
        raise FormatError(f"no array can have the shape {shape}", field=_label(name))
    return Entry(begin, end, name, code, tuple(shape))


def _malformed(name: str, pairs: object) -> FormatError:
    try:
        described = members(pairs, "its description")
    except FormatError as error:
        return FormatError(error.problem, field=_label(name))
    code = described.get("dtype")
    if isinstance(code, str) and code not in TYPES:
        return FormatError(f"the dtype {code!r} is none of {', '.join(TYPES)}", field=_label(name))
    expected = "a dtype, a shape and two data_offsets"
    return FormatError(field=_label(name), expected=expected, found=described)


def _label(name: str) -> str:
    return f"tensor {name[:200]!r}"


def format_header(header: Header) -> bytes:
    """Print a header, metadata first, padded so that the body starts on a cache line."""
    described: dict[str, object] = {METADATA: dict(header.metadata)} if header.metadata else {}
    for begin, end, name, code, shape in header.entries:
        described[name] = {"dtype": code, "shape": shape, "data_offsets": (begin, end)}
    try:
        data = json.dumps(described, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeError as error:
        raise FormatError(f"names and metadata must be valid Unicode: {error}") from None
    return data + b" " * (-(8 + len(data)) % 64)
