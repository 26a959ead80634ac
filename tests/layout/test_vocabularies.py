"""Long tables of length-prefixed items, whose starts are guessed and then verified."""

import random

import pytest

import laymap
from laymap.layout import REMAINING, Layout, i32, layout, load, prefixed, raw, table, u32, u64

TRAPS = [b"", b"\0", b"\0\0x", b"\1" + bytes(7) + b"x", b"\1\0\0\0x", b"x" * 256, b"y" * 70_000]


def declared(prefix):
    @layout
    class Vocabulary(Layout):
        count: int = u32()
        tokens: list = table(prefixed(prefix(), raw(REMAINING)), count)
        rest: bytes = raw(REMAINING)

    return Vocabulary


def stored(tokens, width):
    return b"".join(len(token).to_bytes(width, "little") + token for token in tokens)


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("share", [0, 0.002, 0.05, 1])
@pytest.mark.parametrize(("prefix", "width"), [(u64, 8), (i32, 4)])
def test_every_token_is_found_and_none_past_the_count(tmp_path, prefix, width, share, mmap):
    chance, path = random.Random(0), tmp_path / "file"
    tokens = [
        chance.choices(TRAPS, [100] * 6 + [1])[0] if chance.random() < share else b"t%d" % number
        for number in range(20_000)
    ]
    rest = stored([b"not", b"counted"] * 9, width)
    content = len(tokens).to_bytes(4, "little") + stored(tokens, width)
    path.write_bytes(content + rest)
    opened = load(path, declared(prefix), mmap=mmap)
    assert (list(opened.tokens), opened.rest) == (tokens, rest)
    for size in (len(content) - 1, len(content) // 2):
        (tmp_path / "cut").write_bytes(content[:size])
        with pytest.raises(laymap.TruncatedError):
            load(tmp_path / "cut", declared(prefix), mmap=mmap)


def test_a_bound_on_the_length_holds_for_guessed_items(tmp_path):
    tokens = [b"ab"] * 500 + [b"abc"] + [b"ab"] * 500
    (tmp_path / "file").write_bytes((1001).to_bytes(4, "little") + stored(tokens, 8))
    with pytest.raises(laymap.FormatError, match=r"tokens\[500\]"):
        load(tmp_path / "file", declared(lambda: u64(max=2)))
