"""The byte tables of Kaldi's objects, each from where an scp points, and of a WAV header."""

import numpy as np

from laymap.layout import (
    ByteOrder,
    Layout,
    array,
    computed,
    f32,
    given,
    given_order,
    i32,
    layout,
    magic,
    nested,
    raw,
    require,
    terminated,
    u8,
    u16,
    u32,
    when,
)
from laymap.storage import Bytes

BINARY = b"\0B"
INT_MARK = 4
"""Kaldi writes an integer's size in bytes before it."""
MAX_TEXT_BYTES = 1 << 28

_PCM, _EXTENSIBLE = 1, 0xFFFE


@layout(byte_order="<")
class Matrix(Layout):
    itemsize: int = given()
    binary: bytes = magic(BINARY)
    token: bytes = raw(3)
    rows_mark: int = u8(equals=INT_MARK)
    rows: int = i32(min=0)
    cols_mark: int = u8(equals=INT_MARK)
    cols: int = i32(min=0)
    has_cols: None = require((cols > 0) | (rows == 0), "columns in a matrix that has rows")
    data: Bytes = array(np.uint8, rows * cols * itemsize)


@layout(byte_order="<")
class Vector(Layout):
    """Integers have no token, and each has its own mark."""

    token_size: int = given()
    itemsize: int = given()
    binary: bytes = magic(BINARY)
    token: bytes = raw(token_size)
    rows_mark: int = u8(equals=INT_MARK)
    rows: int = i32(min=0)
    cols: int = computed(1)
    data: Bytes = array(np.uint8, rows * itemsize)


@layout(byte_order="<")
class GlobalHeader(Layout):
    min_value: float = f32()
    range: float = f32()
    num_rows: int = i32(min=0)
    num_cols: int = i32(min=0)


@layout(byte_order="<")
class CompressedMatrix(Layout):
    token_size: int = given()
    itemsize: int = given()
    column_header_size: int = given()
    binary: bytes = magic(BINARY)
    token: bytes = raw(token_size)
    header: GlobalHeader = nested(GlobalHeader)
    rows: int = computed(header.num_rows)
    cols: int = computed(header.num_cols)
    has_cols: None = require((cols > 0) | (rows == 0), "columns in a matrix that has rows")
    data: Bytes = array(np.uint8, cols * (column_header_size + rows * itemsize))


@layout
class TextArray(Layout):
    bracket: bytes = magic(b"[")
    numbers: bytes = terminated(b"]", limit=MAX_TEXT_BYTES)


@layout
class RiffHeader(Layout):
    order: ByteOrder = given_order()
    riff: bytes = raw(4)
    size: int = u32()
    wave: bytes = magic(b"WAVE")


@layout
class ChunkHeader(Layout):
    order: ByteOrder = given_order()
    name: bytes = raw(4)
    size: int = u32()


@layout
class FormatChunk(Layout):
    order: ByteOrder = given_order()
    format_tag: int = u16()
    channels: int = u16(min=1)
    sample_rate: int = u32(min=1)
    byte_rate: int = u32()
    block_align: int = u16()
    bits_per_sample: int = u16()
    extension: bytes | None = when(format_tag == _EXTENSIBLE, raw(8))
    sub_format: int | None = when(format_tag == _EXTENSIBLE, u32())
    is_pcm: None = require(
        ((format_tag == _PCM) | (sub_format == _PCM)) & (bits_per_sample == 16),
        "16-bit PCM, as Kaldi does",
        hint="convert it with `sox IN -b 16 -e signed OUT.wav`",
    )
    is_packed: None = require(block_align == 2 * channels, "2 bytes for each channel")
