"""The language in which formats are declared. See docs/layouts.md."""

from laymap.layout.arrays import REST, array
from laymap.layout.bytemap import Extent
from laymap.layout.classes import layout, load, replaced, resolve, save, write
from laymap.layout.declaration import dtype_of, given, given_order, struct_of
from laymap.layout.expressions import HERE, REMAINING, call, start_of
from laymap.layout.field import Field, declare
from laymap.layout.lazy import LazyArray, checked_ids
from laymap.layout.lines import line, line_number, text_lines, text_start
from laymap.layout.opened import Opened, byte_map, parts_of
from laymap.layout.order import ByteOrder, native
from laymap.layout.reading import Reader
from laymap.layout.rows import Rows, format_rows, rows
from laymap.layout.scalars import (
    byte_order,
    byte_order_where,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    u8,
    u16,
    u32,
    u64,
)
from laymap.layout.strings import cstrings, decode, encode, magic, raw, terminated, text
from laymap.layout.structure import built, nested, repeat, when
from laymap.layout.writing import Streamed, Writer

__all__ = [
    "HERE",
    "REMAINING",
    "REST",
    "ByteOrder",
    "Extent",
    "Field",
    "LazyArray",
    "Opened",
    "Reader",
    "Rows",
    "Streamed",
    "Writer",
    "array",
    "built",
    "byte_map",
    "byte_order",
    "byte_order_where",
    "call",
    "checked_ids",
    "cstrings",
    "declare",
    "decode",
    "dtype_of",
    "encode",
    "f32",
    "f64",
    "format_rows",
    "given",
    "given_order",
    "i8",
    "i16",
    "i32",
    "i64",
    "layout",
    "line",
    "line_number",
    "load",
    "magic",
    "native",
    "nested",
    "parts_of",
    "raw",
    "repeat",
    "replaced",
    "resolve",
    "rows",
    "save",
    "start_of",
    "struct_of",
    "terminated",
    "text",
    "text_lines",
    "text_start",
    "u8",
    "u16",
    "u32",
    "u64",
    "when",
    "write",
]
