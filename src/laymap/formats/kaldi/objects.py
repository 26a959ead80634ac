"""From the first bytes of an object to its kind, its shape and the place of its values."""

import contextlib
import enum
import functools
import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from laymap.errors import FormatError, TruncatedError
from laymap.formats.kaldi import layouts
from laymap.layout import ByteOrder, Framing, resolve_at
from laymap.layout.plaintext.lines import text_blocks
from laymap.storage import Source


class Kind(enum.IntEnum):
    """How an object is stored. Indexes keep these numbers."""

    FLOAT_MATRIX = 0
    DOUBLE_MATRIX = 1
    WAVE = 2
    BIG_ENDIAN_WAVE = 3
    FLOAT_VECTOR = 4
    DOUBLE_VECTOR = 5
    INT_VECTOR = 6
    CM = 7
    CM2 = 8
    CM3 = 9
    TEXT_MATRIX = 10
    TEXT_VECTOR = 11
    TEXT_INT_VECTOR = 12


DTYPES = ("<f4", "<f8", "<i2", ">i2", "<f4", "<f8", "<i4", *["f4"] * 5, "i4")
"""Of the items, by kind."""
VECTORS = frozenset(kind for kind in Kind if kind.name.endswith("VECTOR"))


class Located(NamedTuple):
    """An object, or a range of one. A vector has one column."""

    offset: int
    size: int
    kind: int
    rows: int
    cols: int
    width: int
    """The columns that are stored, of which a range may take fewer."""
    first: int = 0
    """The range's first value in row-major order, if the payload cannot be cut to start there."""
    rate: int = 0

    def narrowed(self, rows: range, cols: range) -> "Located":
        """Some rows and columns of a whole object."""
        first = rows.start * self.width + cols.start
        part = self._replace(rows=len(rows), cols=len(cols))
        if self.kind >= Kind.CM:
            return part._replace(first=first)
        step = self.size // (self.rows * self.width)
        size = ((len(rows) - 1) * self.width + len(cols)) * step
        return part._replace(offset=self.offset + first * step, size=size)


_COMPRESSED = layouts.CompressedMatrix
_TOKENS: dict[bytes, tuple[Kind, type, dict[str, int]]] = {
    b"FM ": (Kind.FLOAT_MATRIX, layouts.Matrix, {"itemsize": 4}),
    b"DM ": (Kind.DOUBLE_MATRIX, layouts.Matrix, {"itemsize": 8}),
    b"FV ": (Kind.FLOAT_VECTOR, layouts.Vector, {"token_size": 3, "itemsize": 4}),
    b"DV ": (Kind.DOUBLE_VECTOR, layouts.Vector, {"token_size": 3, "itemsize": 8}),
    b"": (Kind.INT_VECTOR, layouts.Vector, {"token_size": 0, "itemsize": 5}),
    b"CM ": (Kind.CM, _COMPRESSED, {"token_size": 3, "itemsize": 1, "column_header_size": 8}),
    b"CM2": (Kind.CM2, _COMPRESSED, {"token_size": 4, "itemsize": 2, "column_header_size": 0}),
    b"CM3": (Kind.CM3, _COMPRESSED, {"token_size": 4, "itemsize": 1, "column_header_size": 0}),
}
_FOREIGN = {
    b"fLaC": "FLAC audio",
    b"OggS": "Ogg audio",
    b"ID3": "MP3 audio",
    b"NIST_1A": "NIST SPHERE audio",
    b"RF64": "RF64 audio",
    b"AUDIO": "kaldiio's audio object",
    b"NPY": "kaldiio's NumPy object",
    b"PKL": "a Python pickle",
}
_SUPPORTED = "a matrix, a vector, an alignment or a wave"
_HEAD_BYTES = 64
_KEY_SEARCH_BYTES = 1024
_UNKNOWN_RIFF_SIZES = (0, 0xFFFFFFFF)
_UNKNOWN_DATA_SIZES = (0xFFFFFFFF, 0xFFFFFFFE, 0x7FFFF000)


def locate(file: Source, offset: int) -> tuple[Located, int]:
    """The object that starts at an offset, and where it ends."""
    head = file.read(offset, _HEAD_BYTES)
    if head.startswith(layouts.BINARY) and len(head) > 4:
        return _binary(file, offset, head)
    if head.startswith((b"RIFF", b"RIFX")):
        return _wave(file, offset, ByteOrder.BIG if head[3:4] == b"X" else ByteOrder.LITTLE)
    if bracket := re.match(rb"[ \t]*\[", head):
        return _text_array(file, offset + bracket.end() - 1)
    if name := next((name for sign, name in _FOREIGN.items() if head.startswith(sign)), None):
        raise FormatError(f"it is {name}, which laymap does not read", offset=offset)
    if layouts.BINARY.startswith(head[:2]):
        raise _cut_short(offset, "an object", len(head))
    return _text_integers(file, offset)


def _cut_short(offset: int, expected: str, left: int) -> TruncatedError:
    found = f"{left:,} bytes before the end of the file"
    return TruncatedError(offset=offset, expected=expected, found=found, hint="is it cut short?")


@functools.cache
def _header_reader(token: bytes) -> Callable[[bytes, int], tuple[Any, ...]]:
    _, cls, given = _TOKENS[token]
    start = "header.start" if cls is _COMPRESSED else "data.start"
    return Framing(cls, given=given).values("valid", "rows", "cols", start, "end")


def _binary(file: Source, offset: int, head: bytes) -> tuple[Located, int]:
    token = b"" if head[2] == layouts.INT_MARK else head[2:5]
    if token not in _TOKENS:
        raise FormatError(offset=offset, expected=_SUPPORTED, found=f"the token {token!r}")
    kind, cls, given = _TOKENS[token]
    valid = False
    with contextlib.suppress(struct.error):
        valid, rows, cols, start, size = _header_reader(token)(head, 0)
    if not valid or offset + size > file.size:
        if kind is Kind.INT_VECTOR and head[7:8] not in (b"", b"\4"):
            raise _untyped(offset)
        resolve_at(cls, file, offset, **given)  # Raises, and names the field.
    end = offset + size
    found = Located(offset + start, size - start, kind, rows, cols, cols)
    if kind is Kind.INT_VECTOR and (file.read(end, 1) == b"\4" or (rows and head[start] != 4)):
        raise _untyped(offset)
    if kind is Kind.CM and not cols and file.read(end, 4) == bytes(4):
        end += 4  # Kaldi writes an empty matrix's header with a field that it otherwise omits.
    return found, end


def _untyped(offset: int) -> FormatError:
    found = "another object with no token, such as a posterior or a single number"
    return FormatError(offset=offset, expected=_SUPPORTED, found=found)


def _wave(file: Source, offset: int, order: ByteOrder) -> tuple[Located, int]:
    riff, at = resolve_at(layouts.RiffHeader, file, offset, order=order)
    form = None
    while True:
        chunk, at = resolve_at(layouts.ChunkHeader, file, at, order=order)
        if chunk.name == b"data" or not chunk.name.strip(b"\0"):
            break
        if chunk.name == b"fmt ":
            form, _ = resolve_at(layouts.FormatChunk, file, at, at + chunk.size, order=order)
        at += chunk.size + chunk.size % 2
    if form is None or chunk.name != b"data":
        raise FormatError(offset=offset, expected="a wave's fmt chunk and then its data chunk")
    size = chunk.size
    # A program that wrote to a pipe could not go back to fill in the sizes.
    if riff.size in _UNKNOWN_RIFF_SIZES or size in _UNKNOWN_DATA_SIZES or size == offset == 0:
        size = file.size - at
    if size > file.size - at:
        raise _cut_short(at, f"{size:,} bytes of samples", file.size - at)
    kind = Kind.WAVE if order is ByteOrder.LITTLE else Kind.BIG_ENDIAN_WAVE
    rows, cols = size // form.block_align, form.channels
    return Located(
        at, rows * form.block_align, kind, rows, cols, cols, 0, form.sample_rate
    ), at + size


def text_rows(numbers: bytes) -> list[bytes]:
    """The rows of a text object."""
    return [row for row in numbers.replace(b";", b"\n").splitlines() if row.strip()]


def _text_array(file: Source, offset: int) -> tuple[Located, int]:
    array, end = resolve_at(layouts.TextArray, file, offset)
    numbers = array.numbers
    if b"[" in numbers:
        raise FormatError(offset=offset, expected="a ']' before the next '['")
    rows = text_rows(numbers)
    cols = len(rows[0].split()) if rows else 0
    if len(rows) == 1 and b"\n" not in numbers:
        return Located(offset + 1, len(numbers), Kind.TEXT_VECTOR, cols, 1, 1), end
    return Located(offset + 1, len(numbers), Kind.TEXT_MATRIX, len(rows), cols, cols), end


def _text_integers(file: Source, offset: int) -> tuple[Located, int]:
    """Nothing marks these, so a stale offset could pass for them unless a key comes just before."""
    before = file.read(max(offset - _KEY_SEARCH_BYTES, 0), min(offset, _KEY_SEARCH_BYTES))
    line = file.read(offset, _HEAD_BYTES).partition(b"\n")[0]
    key = rb"\s*[^\0- ]+[ \t]" if line.strip() else rb"\s*[^\0- ]+[ \t]?"
    follows_key = b"\0" not in before and re.fullmatch(key, before.rpartition(b"\n")[2])
    if (follows_key or not offset) and re.fullmatch(rb"[-+\d\s]*", line):
        line = next(text_blocks(file, offset, file.size, 1), (0, b""))[1].partition(b"\n")[0]
        found = Located(offset, len(line), Kind.TEXT_INT_VECTOR, len(line.split()), 1, 1)
        return found, offset + len(line)
    raise FormatError(offset=offset, expected=_SUPPORTED, found=repr(line[:24]))
