"""The parts of the language that containers need, checked against bytes that others wrote."""

import enum
import io
import struct
import wave

import numpy as np
import pytest
from hypothesis import given as for_all
from hypothesis import strategies as st

import laymap
from laymap.layout import (
    HERE,
    REMAINING,
    REST,
    Framing,
    Layout,
    array,
    bits,
    built,
    computed,
    converted,
    enum_of,
    given,
    i8,
    layout,
    load,
    magic,
    nested,
    padding,
    prefixed,
    raw,
    repeat,
    require,
    resolve,
    resolve_at,
    sized,
    structure,
    switch,
    table,
    text,
    u8,
    u16,
    u32,
    when,
    write,
)
from laymap.storage import Source


def read(cls, data, **given):
    return resolve(cls, Source.from_bytes(data, "file"), **given)


def written(value):
    write(file := io.BytesIO(), value)
    return file.getvalue()


class Encoding(enum.IntEnum):
    PCM = 1
    FLOAT = 3


@layout
class Settings(Layout):
    encoding: Encoding = enum_of(Encoding, u16())
    channels: int = u16()
    rate: int = u32()
    byte_rate: int = u32()
    block: int = u16()
    depth: int = u16()
    consistent: None = require(block * 8 == channels * depth, "a block of one sample per channel")
    seconds_per_byte: float = computed(1 // byte_rate)


@layout
class Chunk(Layout):
    tag: bytes = raw(4)
    body: object = prefixed(
        u32(),
        switch(tag, {b"fmt ": nested(Settings), b"data": array(np.int16, REST)}, raw(REMAINING)),
    )
    pad: None = padding(2)


@layout
class Wave(Layout):
    riff: bytes = magic(b"RIFF")
    size: int = u32()
    kind: bytes = magic(b"WAVE")
    chunks: tuple[Chunk, ...] = sized(size - 4, repeat(nested(Chunk)))


@pytest.fixture
def wav():
    with wave.open(file := io.BytesIO(), "wb") as out:
        out.setparams((2, 2, 8000, 0, "NONE", ""))
        out.writeframes(struct.pack("<4h", 1, -1, 2, -2))
    return file.getvalue()


def test_a_wav_file_of_the_standard_library(wav):
    settings, samples = (chunk.body for chunk in read(Wave, wav).chunks)
    assert settings.encoding is Encoding.PCM and (settings.channels, settings.rate) == (2, 8000)
    assert samples.tolist() == [1, -1, 2, -2] and written(read(Wave, wav)) == wav
    noted = Wave(size=len(wav) + 4, chunks=(Chunk(b"note", b"odd"), *read(Wave, wav).chunks))
    with wave.open(io.BytesIO(written(noted))) as again:
        assert again.readframes(9) == samples.tobytes()


@pytest.mark.parametrize(
    ("at", "patch", "message"),
    [
        (
            20,
            b"\2",
            r"chunks\[0\].body.encoding at byte 20: expected one of 1 \(PCM\), 3.*found 2",
        ),
        (
            32,
            b"\5",
            r"consistent at byte 22: expected a block.*found block=5, channels=2, depth=16",
        ),
        (16, b"\6", r"body.rate at byte 24: expected 4 bytes, found 2 within its stated size"),
        (28, bytes(4), r"seconds_per_byte at byte 36: cannot be worked out \(byte_rate=0\)"),
    ],
)
def test_each_fault_names_its_field_and_offset(wav, at, patch, message):
    with pytest.raises(laymap.FormatError, match=message):
        read(Wave, wav[:at] + patch + wav[at + len(patch) :])


def test_a_layout_resolves_at_an_offset_by_positioned_reads(wav, tmp_path):
    @layout
    class Inner(Layout):
        first: int = u8()
        here: int = computed(HERE)
        aligned: int = u8(align=4)
        back: int = u8(at=1)

    (tmp_path / "file").write_bytes(b"key" + wav + bytes(range(9)))
    source = Source.positioned(tmp_path / "file")
    value, end = resolve_at(Wave, source, 3)
    assert source.memory is None and value.chunks[1].body.tolist() == [1, -1, 2, -2]
    inner, after = resolve_at(Inner, source, end)
    assert (inner.here, inner.aligned, inner.back, after - end) == (1, 4, 1, 5)
    pytest.raises(laymap.FormatError, resolve_at, Wave, source, 3, end - 1)
    pytest.raises(laymap.TruncatedError, resolve_at, Inner, source, 1000)


@layout
class Node(Layout):
    tag: int = u8()
    value: object = switch(tag, {0: u8(), 1: nested(lambda: Node)})


def test_unknown_tags_and_deep_nesting_are_our_errors(monkeypatch):
    @layout
    class Planned:
        tag: int = u8()
        value: object = built(lambda tag: {0: u8()}[tag], tag)

    @layout
    class Many:
        items: tuple = repeat(u8())

    assert read(Node, b"\1\1\0\7").value.value.value == 7
    assert written(Node(value=Node(0, 7))) == b"\1\0\7"
    with pytest.raises(
        laymap.FormatError, match=r"value\.value at byte 1: expected one of the tags 0, 1, found 9"
    ):
        read(Node, b"\1\x09")
    pytest.raises(laymap.FormatError, read, Planned, b"\5\0").match("value at byte 1")
    pytest.raises(laymap.LimitError, read, Node, b"\1" * 5000).match("at byte 64.*nested")
    monkeypatch.setattr(structure, "MAX_REPEATS", 9)
    pytest.raises(laymap.LimitError, read, Many, bytes(10))


@layout
class Packet(Layout):
    sync: int = u8(equals=0x47)
    word: int = u16()
    length: int = bits(word, 0, 4)
    kind: int = bits(word, 4, 12)
    extra: int = i8()
    option: int | None = when(kind & 1, u16())
    data: np.ndarray = array(np.uint16, length + extra)
    pad: None = padding(4)


def test_bit_fields_fill_in_their_word():
    @layout
    class Short(Layout):
        word: int = u8()
        length: int = bits(word, 0, 2)
        kind: int = bits(word, 2, 6)
        mode: int = converted(text(2), lambda digits: int(digits, 8), "{:02o}".format)
        data: bytes = raw(length)

    assert written(Short(kind=5, mode=9, data=b"ab")) == bytes([5 << 2 | 2]) + b"11ab"
    assert read(Short, b"\x0977x").mode == 63
    pytest.raises(laymap.FormatError, written, Short(kind=0, mode=0, data=b"abcd")).match("length")
    pytest.raises(laymap.FormatError, read, Short, b"\x0099").match("mode at byte 1")


@for_all(st.lists(st.sampled_from([0, 1, 2, 0x10, 0x47, 0x47, 0xFF]), max_size=30).map(bytes))
def test_compiled_paths_agree_with_reading(tail):
    data = b"\x47" + tail
    try:
        value, end = resolve_at(Packet, Source.from_bytes(data, "file"), 0)
    except laymap.FormatError:
        value, end = None, 0
    assert Framing(Packet).hop(data, 0, len(data), 1, [].append) == end
    if value is not None:
        assert Framing(Packet).values("kind", "data.stop")(data, 0)[0] == value.kind


def test_columns_agree_with_single_values():
    @layout(byte_order=">")
    class Frame(Layout):
        size: int = u16(max=9)
        data: bytes = raw(size)
        check: int = u32()

    data = np.frombuffer(b"\0\1a\0\0\0\7\0\0\0\0\1\0\0\x10", np.uint8)
    names, framing = ("valid", "data.start", "check", "end"), Framing(Frame)
    found = framing.columns(data, *names)(np.array([0, 7, 13]))
    assert [tuple(row) for row in zip(*found, strict=True)][:2] == [(1, 2, 7, 7), (1, 9, 256, 13)]
    assert not found[0][2] and framing.values(*names)(data.data, 7) == (True, 9, 256, 13)


@layout
class Vocabulary(Layout):
    count: int = u32()
    words: object = table(prefixed(u8(), text(REMAINING)), count)
    nodes: object = table(nested(Node))


@pytest.mark.parametrize("count", [0, 3, 5000])
def test_a_table_is_lazy_and_one_row_of_the_byte_map(count):
    words = [f"wörd{n}" * (n % 3) for n in range(count)]
    stored = b"".join(bytes([len(word.encode())]) + word.encode() for word in words)
    data = struct.pack("<I", count) + stored + b"\0\7\1\0\x08"
    value = read(Vocabulary, data)
    assert list(value.words) == words and value.words[-2:] == words[-2:]
    assert len(value.nodes) == 2 and value.nodes[-1].value.value == 8
    assert len(laymap.byte_map(value)) == 3
    assert written(value) == written(Vocabulary(words=words, nodes=list(value.nodes))) == data
    if count:
        with pytest.raises(laymap.TruncatedError, match=rf"words\[{count - 1}\] at byte"):
            read(Vocabulary, data[: 3 + len(stored)])


@pytest.mark.parametrize(
    ("condition", "right"),
    [
        ("(flags & 4) & (v >= 2)", lambda flags, v: bool(flags & 4) and v >= 2),
        ("(v >= 2) & flags", lambda flags, v: v >= 2 and bool(flags)),
        ("(flags & 4) | (v >= 2)", lambda flags, v: bool(flags & 4) or v >= 2),
        ("~(v >= 2) & (flags & 4)", lambda flags, v: v < 2 and bool(flags & 4)),
        ("~flags", lambda flags, v: not flags),
        ("~flags & (v >= 2)", lambda flags, v: not flags and v >= 2),
        ("flags & (v ^ -1)", lambda flags, v: bool(flags & ~v)),
        ("(v << 1) & flags", lambda flags, v: bool(v << 1 & flags)),
        ("flags & ~v", None),
        ("(flags + 7) & ~(v - 1)", None),
        ("~flags + 1", None),
    ],
)
def test_logic_and_bits_are_right_or_fail_at_import(condition, right):
    source = "@layout\nclass Own: flags: int = given(); v: int = given(); "
    source += f"x: int = when({condition}, raw(0))"
    names = {"layout": layout, "given": given, "when": when, "raw": raw}
    if right is None:
        pytest.raises(TypeError, exec, source, names).match("ambiguous")
        return
    exec(source, names)
    for flags, v in np.ndindex(8, 4):
        assert (read(names["Own"], b"", flags=flags, v=v).x is not None) == right(flags, v)


def test_fields_may_have_the_names_of_the_bases_members(tmp_path, command):
    @layout
    class Own:
        mapped: int = u8()
        summary: int = u8()

    (tmp_path / "file").write_bytes(b"\5\6")
    with laymap.open(tmp_path / "file", layout=Own) as own:
        assert isinstance(own, Layout) and (own.mapped, own.summary) == (5, 6)
    assert laymap.check(tmp_path / "file", layout=Own) == []


def test_an_errors_repr_says_what_is_wrong():
    assert repr(laymap.FormatError(path="a", expected=1)) == "FormatError('a: expected 1')"


@pytest.mark.parametrize("count", [3, 200])
def test_padding_in_a_table_counts_from_the_outer_layout(tmp_path, count):
    @layout
    class Item(Layout):
        size: int = u8()
        body: bytes = raw(size)
        pad: None = padding(4)

    @layout
    class Items(Layout):
        count: int = u8()
        items: list = table(nested(Item), count)

    content = bytes([count])
    for number in range(count):
        content += bytes([1, number])
        content += bytes(-len(content) % 4)
    (tmp_path / "items").write_bytes(content)
    items = load(tmp_path / "items", Items).items
    assert [item.body[0] for item in items] == list(range(count))
