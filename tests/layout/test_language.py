import pickle
import struct

import attrs
import numpy as np
import pytest

import laymap
from laymap.layout import (
    REMAINING,
    REST,
    LazyArray,
    Streamed,
    array,
    built,
    cstrings,
    dtype_of,
    f32,
    given,
    given_order,
    i32,
    layout,
    magic,
    nested,
    raw,
    repeat,
    start_of,
    struct_of,
    terminated,
    text,
    u8,
    u16,
    u64,
    when,
)


@layout
class Table:
    rows: int = i32()
    columns: int = i32(max=100, default=2)
    size: int = i32(equals=rows * columns)
    cells: np.ndarray = array(np.int16, rows, columns)


@layout
class Point:
    id: int = u64()
    weight: float = f32()


@layout
class Chunk:
    width: int = given()
    count: int = u8()
    values: np.ndarray = array(np.uint16, count, width)


@layout
class Archive:
    order: str = given_order()
    tag: bytes = magic(b"AR")
    table_at: int = u16()
    title: bytes = terminated(b"\n", limit=20)
    width: int = u8()
    chunks: tuple = repeat(nested(Chunk, {"width": width}), until=lambda chunk: not chunk.count)
    points: np.ndarray = array(Point, 1, align=4, origin=start_of(title) + 1)
    table: Table = nested(Table, at=table_at)
    named: dict = built(lambda n: {f"n{k}": array(">u2", k) for k in range(n)}, table.rows + 1)
    note: str | None = when(REMAINING > 0, text(2))


@pytest.fixture
def opened(tmp_path):
    def open_bytes(data, cls, **options):
        (tmp_path / "file").write_bytes(data)
        return laymap.open(tmp_path / "file", layout=cls, **options)

    return open_bytes


@pytest.mark.parametrize("order", "<>")
def test_the_whole_vocabulary_reads_and_writes_the_same_bytes(opened, tmp_path, order):
    data = b"AR" + struct.pack(f"{order}H", 32) + b"hey\n\2\1" + struct.pack(f"{order}2H", 7, 8)
    data += bytes(3) + struct.pack(f"{order}Qf3x3i2h", 5, 0.5, 1, 2, 2, -1, -2) + b"\0\x09ok"
    archive = opened(data, Archive, order=order)
    assert archive.chunks[0].values.tolist() == [[7, 8]] and archive.points.tolist() == [(5, 0.5)]
    assert archive.table.cells.tolist() == [[-1, -2]] and archive.named["n1"].tolist() == [9]
    assert (archive.title, archive.note) == (b"hey", "ok")
    assert {"chunks[0].values", "table.cells", "named[n1]", "(padding)"} <= {
        row.field for row in laymap.byte_map(archive)
    }
    laymap.save(tmp_path / "file", archive)
    assert (tmp_path / "file").read_bytes() == data
    assert opened(data[:-2], Archive, order=order).note is None


def test_counts_and_fixed_values_are_derived():
    table = pickle.loads(pickle.dumps(Table(cells=np.zeros((3, 4), np.int16))))
    assert (table.rows, table.columns, table.size) == (3, 4, 12)
    pytest.raises(attrs.exceptions.FrozenInstanceError, setattr, table, "rows", 1)
    with pytest.raises(TypeError, match="needs a value for 'cells'"):
        Table(rows=1)


def test_an_error_names_file_field_offset_expected_and_found(opened):
    with pytest.raises(laymap.TruncatedError) as caught:
        opened(struct.pack("<3i", 10_000, 4, 40_000) + bytes(512), Table)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.field, error.offset) == ("cells", 12)
    assert str(error) == (
        f"{error.path}: cells at byte 12: expected 80,000 bytes (rows=10,000, columns=4), "
        "found 512 before the end of the file; is the file cut short?"
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((-5, 0, 0), "cells at byte 12.*count of 0 or more, found -5"),
        ((1, 101, 101), "columns at byte 4: expected at most 100"),
        ((70_000, 100, 1), "size at byte 8: expected 7,000,000"),
        ((0, 0, 0, 0), "bytes follow the last field"),
    ],
)
def test_bad_headers(opened, words, message):
    with pytest.raises(laymap.FormatError, match=message):
        opened(struct.pack(f"<{len(words)}i", *words), Table)


def test_arithmetic_on_a_files_numbers_neither_wraps_nor_escapes(opened):
    @layout
    class Square:
        sides: np.ndarray = array(np.int32, 2)
        cells: np.ndarray = array(np.uint8, sides[0] * sides[0] // sides[1])

    with pytest.raises(laymap.TruncatedError, match="4,294,967,296"):
        opened(struct.pack("<2i", 65536, 1), Square)
    with pytest.raises(laymap.FormatError, match="cannot be worked out"):
        opened(struct.pack("<2i", 1, 0), Square)


def test_wild_counts_of_empty_things_are_refused(opened):
    @layout
    class Nothing:
        count: int = u64()
        empty: np.ndarray = array(np.float64, count, 0)
        items: tuple = repeat(raw(0), count)

    for count in (2**64 - 1, 2**40):
        pytest.raises(laymap.FormatError, opened, struct.pack("<Q", count), Nothing)


def test_the_rest_of_a_file_is_whole_rows(opened):
    @layout(byte_order="big")
    class Frames:
        frames: np.ndarray = array(np.uint16, REST, 2)

    assert opened(b"\0\1\0\2", Frames).frames.tolist() == [[1, 2]]
    assert opened(b"", Frames).frames.shape == (0, 2)
    pytest.raises(laymap.TruncatedError, opened, bytes(6), Frames)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"cells": [[40_000]]}, "fit int16, found 40000"),
        ({"cells": [[0.5]]}, "fit int16, found 0.5"),
        ({"cells": [[1j]]}, "int16"),
        ({"cells": [[1]], "rows": 2}, "expected 2 along axis 0"),
        ({"cells": [1]}, "2 dimensions"),
        ({"cells": np.zeros((1, 101))}, "at most 100"),
        ({"cells": Streamed((2, 2), np.dtype("i2"), [np.zeros(3)])}, "do not add up"),
    ],
)
def test_saving_changes_no_value_and_a_refusal_publishes_nothing(tmp_path, values, message):
    with pytest.raises(laymap.FormatError, match=message):
        laymap.save(tmp_path / "file", Table(**values))
    assert not list(tmp_path.iterdir())


def test_large_strided_arrays_are_written_in_order(tmp_path):
    cells = np.arange(3_000_000).astype(np.int16).reshape(50, -1).T
    laymap.save(tmp_path / "file", Table(cells=cells))
    np.testing.assert_array_equal(laymap.open(tmp_path / "file", layout=Table).cells, cells)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("n: int = 3", "Bad.n needs a field"),
        ("n: int", "Bad.n needs a field"),
        ("n = i32()", "Bad.n needs a type annotation"),
        ("n: int = i32(); m: int = n", "Bad.m is the same field as n"),
        ("a: object = array('u1', i32())", "Bad.a may use only earlier fields"),
        ("a: object = array('u1', 'n')", "a count is an earlier field"),
        ("a: object = array('u1', -1)", "a count is an earlier field"),
        ("a: object = array(object, 1)", "cannot be the element"),
        ("a: object = array(Table, 1)", "no fixed size"),
        ("a: object = array('u1', 1, aling=4)", "unknown option 'aling'"),
        ("n: int = i32(); a: object = cstrings(n if n else 1)", r"use when\(\)"),
        ("a: object = nested(Chunk)", "needs a value for 'width'"),
        ("a: object = when(True, 5)", "expected a field"),
    ],
)
def test_a_wrong_declaration_fails_at_import(body, message):
    with pytest.raises(TypeError, match=message):
        exec(f"@layout\nclass Bad: {body}", {**globals(), "cstrings": cstrings})


def test_a_fixed_layout_is_a_dtype_and_a_struct():
    assert dtype_of(Point, ">") == np.dtype([("id", ">u8"), ("weight", ">f4")])
    assert struct_of(Point).format == "<Qf"


def test_native_copies_only_if_it_must():
    aligned = np.arange(4, dtype=np.int32)
    assert laymap.native(aligned) is aligned
    unaligned = np.frombuffer(b"\0" + aligned.tobytes(), np.int32, offset=1)
    for odd in (unaligned, aligned.astype(aligned.dtype.newbyteorder())):
        fixed = laymap.native(odd)
        assert fixed.dtype.isnative and fixed.flags.aligned and fixed.tolist() == [0, 1, 2, 3]


class Doubled(LazyArray):
    stored = np.arange(24).reshape(4, 3, 2)
    shape, dtype = stored.shape, stored.dtype

    def _decode(self, ids):
        return 2 * self.stored[ids]


@pytest.mark.parametrize(
    "index",
    [
        1,
        [[3, 0]],
        [],
        np.s_[::-2],
        np.s_[1, 2],
        np.s_[[0, 1], [1, 2]],
        np.s_[1:, 0, :1],
        np.s_[..., 0],
        np.arange(4) > 1,
    ],
)
def test_a_lazy_array_indexes_like_numpy(index):
    selected = Doubled()[index]
    np.testing.assert_array_equal(selected, (2 * Doubled.stored)[index], strict=True)
    assert not selected.flags.writeable


@pytest.mark.parametrize("index", [-1, [0, -1], 4, 1.0, np.uint64(2**64 - 1), 2**70])
def test_a_lazy_array_refuses_ids_out_of_range(index):
    pytest.raises(IndexError, Doubled().__getitem__, index)


def test_stored_offsets_may_fill_gaps_but_not_overwrite(tmp_path):
    @layout
    class Scattered:
        offset: int = u16()
        late: np.ndarray = array(np.uint8, 2, at=offset)
        early: np.ndarray = array(np.uint8, 2, at=2)

    laymap.save(tmp_path / "file", Scattered(5, [1, 2], [3, 4]))
    assert (tmp_path / "file").read_bytes() == bytes([5, 0, 3, 4, 0, 1, 2])
    for offset in (0, 3):
        with pytest.raises(laymap.FormatError, match="overlaps"):
            laymap.save(tmp_path / "file", Scattered(offset, [1, 2], [3, 4]))


def test_arithmetic_on_a_lazy_array_decodes_it():
    np.testing.assert_array_equal(Doubled() / 2 + Doubled(), 3 * Doubled.stored)
