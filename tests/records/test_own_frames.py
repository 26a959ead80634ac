import json
import struct
import tracemalloc

import numpy as np
import pytest

import laymap
from laymap.layout import (
    REST,
    Layout,
    array,
    given,
    layout,
    prefixed,
    terminated,
    u8,
    u16,
    u32,
    when,
)
from laymap.storage import cache, prefetch
from tests.support import let_settle


@layout
class Clip(Layout):
    label: int = u16(max=999)
    samples: np.ndarray = prefixed(u32(), array(np.int16, REST))
    gain: int | None = when(label % 2 == 1, u8())


@layout
class Line(Layout):
    width: int = given()
    name: bytes = terminated(b"\n")
    values: np.ndarray = array(np.uint8, width)


def clip(number):
    samples = [number % 100] * (number % 5)
    head = struct.pack(f"<HI{len(samples)}h", number % 1000, 2 * len(samples), *samples)
    return head + b"\7" * (number % 2)


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("window", [5, 100, 1 << 20])
def test_frames_are_found_across_windows(tmp_path, monkeypatch, mmap, window):
    monkeypatch.setattr(prefetch, "WINDOW_BYTES", window)
    (tmp_path / "clips").write_bytes(b"".join(map(clip, range(200))))
    clips = laymap.open_records(tmp_path / "clips", layout=Clip, mmap=mmap)
    assert [(own.label, own.samples.tolist(), own.gain) for own in clips] == [
        (n, [n % 100] * (n % 5), 7 if n % 2 else None) for n in range(200)
    ]


def test_frames_that_cannot_be_compiled_and_given_values(tmp_path):
    (tmp_path / "lines").write_bytes(b"to\n\1\2be\n\3\4")
    lines = laymap.open_records(tmp_path / "lines", layout=Line, width=2)
    assert [(line.name, line.values.tolist()) for line in lines] == [
        (b"to", [1, 2]),
        (b"be", [3, 4]),
    ]


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        (b"\xff\xff", "record 3, label at byte 25: expected at most 999"),
        (clip(4)[:-1], "record 3, samples"),
    ],
)
def test_damage_names_file_record_field_and_offset(tmp_path, tail, message):
    (tmp_path / "clips").write_bytes(b"".join(map(clip, range(3))) + tail)
    with pytest.raises(laymap.FormatError, match=f"clips: {message}"):
        laymap.open_records(tmp_path / "clips", layout=Clip)


def test_a_changed_declaration_gets_an_index_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MIN_WORK_BYTES", 0)
    (tmp_path / "frames").write_bytes(b"\2" * 15)
    let_settle()

    def count(scale):
        @layout
        class Frame:
            size: int = u8()
            data: np.ndarray = array(np.uint8, size * scale)

        return len(laymap.open_records(tmp_path / "frames", layout=Frame))

    assert [count(1), count(2), count(1)] == [5, 3, 5] and len(cache.entries()) == 2


def test_indexing_keeps_no_object_for_a_frame(tmp_path):
    (tmp_path / "clips").write_bytes(b"".join(map(clip, range(1000))) * 100)
    laymap.open_records(tmp_path / "clips", layout=Clip, cache=False)
    tracemalloc.start()
    assert len(laymap.open_records(tmp_path / "clips", layout=Clip, cache=False)) == 100_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 * 64


def test_the_command_line_takes_a_layout(tmp_path, command):
    (tmp_path / "clips").write_bytes(b"".join(map(clip, range(3))))
    named = ("--layout", "tests.records.test_own_frames:Clip")
    assert (
        json.loads(command("info", tmp_path / "clips", *named, "--records", "--json")[1])["records"]
        == 3
    )
    code, out, _ = command("check", tmp_path / "clips", *named)
    assert code == 1 and "bytes follow the last field" in out
    assert command("info", tmp_path / "clips", "--layout", "os:path")[0] == 2
