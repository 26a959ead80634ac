"""From a `TensorProto` to the entry of its array."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from laymap.arrays import Companions, Entry, Packing, dtype_named
from laymap.arrays.entries import MAX_DIMENSIONS, label
from laymap.errors import FormatError
from laymap.layout import wire
from laymap.layout.wire import FIXED32, FIXED64, VARINT, Buffer, Message, Span, tag
from laymap.storage import Bytes, Source

NAME = tag(8)
_DIMS = 1
_DATA_TYPE, _DATA_LOCATION = tag(2, VARINT), tag(14, VARINT)
_SEGMENT, _STRING_DATA, _RAW_DATA, _EXTERNAL_DATA = tag(3), tag(6), tag(9), tag(13)
_KEY, _VALUE = tag(1), tag(2)
_EXTERNAL = 1
_STRING = 8

_FLOAT_DATA, _DOUBLE_DATA = (4, FIXED32), (10, FIXED64)
_INT32_DATA, _INT64_DATA, _UINT64_DATA = (5, VARINT), (7, VARINT), (11, VARINT)
_UINT8 = np.dtype(np.uint8)


class _Type(NamedTuple):
    name: str
    """In numpy or ml_dtypes."""
    field: tuple[int, int] = _INT32_DATA
    """The number and the wire type of the field that holds it when `raw_data` does not."""
    packing: Packing | None = None


_TYPES = {
    1: _Type("float32", _FLOAT_DATA),
    2: _Type("uint8"),
    3: _Type("int8"),
    4: _Type("uint16"),
    5: _Type("int16"),
    6: _Type("int32"),
    7: _Type("int64", _INT64_DATA),
    9: _Type("bool"),
    10: _Type("float16"),
    11: _Type("float64", _DOUBLE_DATA),
    12: _Type("uint32", _UINT64_DATA),
    13: _Type("uint64", _UINT64_DATA),
    14: _Type("complex64", _FLOAT_DATA),
    15: _Type("complex128", _DOUBLE_DATA),
    16: _Type("bfloat16"),
    17: _Type("float8_e4m3fn"),
    18: _Type("float8_e4m3fnuz"),
    19: _Type("float8_e5m2"),
    20: _Type("float8_e5m2fnuz"),
    21: _Type("uint4", packing=Packing("U4", 2, 1)),
    22: _Type("int4", packing=Packing("I4", 2, 1)),
    23: _Type("float4_e2m1fn", packing=Packing("F4", 2, 1)),
    24: _Type("float8_e8m0fnu"),
    25: _Type("uint2", packing=Packing("U2", 4, 1)),
    26: _Type("int2", packing=Packing("I2", 4, 1)),
    27: _Type("float6_e2m3fn", packing=Packing("F6_E2M3", 4, 3)),
    28: _Type("float6_e3m2fn", packing=Packing("F6_E3M2", 4, 3)),
}


def string_pairs(buffer: Buffer, spans: list[Span]) -> dict[str, str]:
    """A repeated `StringStringEntryProto`."""
    pairs = (wire.message(buffer, [span]) for span in spans)
    return {wire.text(buffer, pair[_KEY]): wire.text(buffer, pair[_VALUE]) for pair in pairs}


def entry_of(name: str, tensor: Message, file: Source, companions: Companions) -> Entry:
    """Where a tensor's values lie, with none of them read."""
    try:
        return _entry_of(name, tensor, file, companions)
    except FormatError as error:
        error.field = label(name)
        raise


def _entry_of(name: str, tensor: Message, file: Source, companions: Companions) -> Entry:
    buffer = file.buffer
    shape = _shape(buffer, tensor)
    if _SEGMENT in tensor:
        raise FormatError("it is stored in segments, which laymap does not read")
    code = wire.integer(buffer, tensor[_DATA_TYPE])
    if code == _STRING:
        spans = tensor[_STRING_DATA]
        _require_count(len(spans), math.prod(shape), "strings", shape)
        decode = functools.partial(_strings, buffer, spans, shape)
        return _decoded(Entry(name, file, 0, np.dtype(object), shape), spans, decode)
    if code not in _TYPES:
        raise FormatError(f"its data type {code} is not one that laymap knows")
    type_name, field, packing = _TYPES[code]
    if packing:
        dtype, size = _UINT8, -(-math.prod(shape) * packing.size // packing.elements)
        unpack = functools.partial(_unpack_rows, type_name, _bits(packing), shape or (1,))
    else:
        dtype, unpack = dtype_named(type_name), None
        size = math.prod(shape) * dtype.itemsize

    if _DATA_LOCATION in tensor and wire.integer(buffer, tensor[_DATA_LOCATION]) == _EXTERNAL:
        place = string_pairs(buffer, tensor[_EXTERNAL_DATA])
        file, offset = companions.open(place.get("location")), _decimal(place, "offset")
        stored = _decimal(place, "length") or size
    elif _RAW_DATA in tensor:
        offset, stop = tensor[_RAW_DATA][-1]
        stored = stop - offset
    else:
        spans = wire.runs(tensor, *field)
        offset, stored = spans[0][0] if spans else 0, sum(stop - start for start, stop in spans)
        if spans and (field[1] == VARINT or len(spans) > 1):
            entry = Entry(name, file, 0, dtype, shape, None, packing, None, None, unpack)
            return _decoded(entry, spans, functools.partial(_typed, entry, spans, field[1]))
    _require_count(stored, size, "bytes", shape)
    return Entry(name, file, offset, dtype, shape, None, packing, None, None, unpack)


def _shape(buffer: Buffer, tensor: Message) -> tuple[int, ...]:
    if not (spans := wire.runs(tensor, _DIMS, VARINT)):
        return ()
    dims = wire.varint_list(wire.joined(buffer, spans))
    if len(dims) > MAX_DIMENSIONS or min(dims, default=0) < 0:
        expected = f"at most {MAX_DIMENSIONS} dimensions, and no negative size"
        raise FormatError(offset=spans[0][0], expected=expected, found=f"the shape {dims}")
    return tuple(dims)


def _decimal(place: dict[str, str], key: str) -> int:
    text = place.get(key, "0")
    if not (text.isascii() and text.isdecimal() and len(text) < 20):
        raise FormatError(expected=f"a decimal {key} of its external data", found=repr(text))
    return int(text)


def _require_count(found: int, expected: int, unit: str, shape: tuple[int, ...]) -> None:
    if found != expected:
        raise FormatError(expected=f"{expected:,} {unit} for the shape {shape}", found=f"{found:,}")


def _decoded(entry: Entry, spans: list[Span], decode: functools.partial[NDArray[Any]]) -> Entry:
    start, stop = (spans[0][0], spans[-1][1]) if spans else (0, 0)
    return entry._replace(offset=start, stored_size=stop - start, decode=decode)


def _strings(buffer: Buffer, spans: list[Span], shape: tuple[int, ...]) -> NDArray[np.object_]:
    return np.array([wire.text(buffer, [span]) for span in spans], object).reshape(shape)


def _typed(entry: Entry, spans: list[Span], wire_type: int) -> NDArray[Any]:
    """The array of a typed field, as `raw_data` would hold it. A varint is a bit pattern."""
    packed, packing = wire.joined(entry.file.buffer, spans), entry.packing
    if wire_type != VARINT:
        data = np.frombuffer(packed, np.uint8)
    else:
        data = wire.varints(packed).astype(f"<u{entry.dtype.itemsize}").view(np.uint8)
    if packing and packing.size > 1:  # Six-bit floats come one in each varint.
        _require_count(len(data), math.prod(entry.shape), "values", entry.shape)
        bits = np.unpackbits(data[:, None], 1, _bits(packing), "little")
        data = np.packbits(bits, bitorder="little")
    shape = entry.view_shape
    _require_count(len(data), math.prod(shape) * entry.dtype.itemsize, "bytes", entry.shape)
    return data.view(entry.dtype).reshape(shape)


def _bits(packing: Packing) -> int:
    return 8 * packing.size // packing.elements


def _unpack_rows(
    type_name: str, bits: int, shape: tuple[int, ...], stored: Bytes, ids: NDArray[np.intp]
) -> NDArray[np.float32]:
    """Some rows of a type below a byte. The tensor is one stream of bits, lowest first."""
    width = math.prod(shape[1:])
    places = (ids[:, None] * width + np.arange(width)) * bits
    data, first = np.asarray(stored), places >> 3
    words = data.take(first) | data.take(first + 1, mode="clip").astype(np.uint16) << 8
    values = np.arange(1 << bits, dtype=np.uint8).view(dtype_named(type_name)).astype(np.float32)
    return values.take(words >> (places & 7) & (1 << bits) - 1).reshape(len(ids), *shape[1:])
