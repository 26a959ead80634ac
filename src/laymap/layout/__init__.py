"""The language in which formats are declared. See docs/layouts.md."""

from laymap.layout.arrays import REST, array
from laymap.layout.blocks import array_blocks, block_slices
from laymap.layout.bytemap import Extent
from laymap.layout.classes import Layout, layout, load, replaced, resolve, resolve_at, save, write
from laymap.layout.declaration import dtype_of, given, given_order, struct_of
from laymap.layout.derived import bits, computed, converted, enum_of, require
from laymap.layout.expressions import HERE, REMAINING, call, start_of
from laymap.layout.field import Field, declare
from laymap.layout.framing import Framing, NotCompilable
from laymap.layout.lazy import LazyArray, checked_ids
from laymap.layout.opened import Opened, byte_map, parts_of
from laymap.layout.order import ByteOrder, native
from laymap.layout.plaintext.lines import line, line_number, text_lines, text_start
from laymap.layout.plaintext.rows import Rows, format_rows, rows
from laymap.layout.reading import Reader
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
from laymap.layout.sizes import padding, prefixed, sized
from laymap.layout.strings import cstrings, decode, encode, magic, raw, terminated, text
from laymap.layout.structure import built, nested, repeat, switch, when
from laymap.layout.tables import Table, table
from laymap.layout.writing import Streamed, Writer

__all__ = [
    "HERE",
    "REMAINING",
    "REST",
    "ByteOrder",
    "Extent",
    "Field",
    "Framing",
    "Layout",
    "LazyArray",
    "NotCompilable",
    "Opened",
    "Reader",
    "Rows",
    "Streamed",
    "Table",
    "Writer",
    "array",
    "array_blocks",
    "bits",
    "block_slices",
    "built",
    "byte_map",
    "byte_order",
    "byte_order_where",
    "call",
    "checked_ids",
    "computed",
    "converted",
    "cstrings",
    "declare",
    "decode",
    "dtype_of",
    "encode",
    "enum_of",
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
    "padding",
    "parts_of",
    "prefixed",
    "raw",
    "repeat",
    "replaced",
    "require",
    "resolve",
    "resolve_at",
    "rows",
    "save",
    "sized",
    "start_of",
    "struct_of",
    "switch",
    "table",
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
