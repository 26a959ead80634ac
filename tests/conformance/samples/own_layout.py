"""A user's own layout gets the same guarantees as the built-in formats."""

import struct
from functools import partial

import numpy as np

import laymap
from laymap.layout import ByteOrder, array, byte_order, cstrings, i32, layout, u8, when
from tests.conformance.sample import Sample


@layout
class Embeddings:
    order: ByteOrder = byte_order(magic=0x454D4244)
    count: int = i32()
    width: int = i32()
    has_norms: int = i32(max=1)
    words: tuple[str, ...] = cstrings(count)
    vectors: np.ndarray = array(np.float32, count, width, align=8)
    norms: np.ndarray | None = when(has_norms == 1, array(np.float64, count))


@layout
class Utterance:
    speaker: int = u8(max=100)
    count: int = u8()
    samples: np.ndarray = array(np.int16, count)


def build_frames(folder, order):
    (folder / "utterances.bin").write_bytes(struct.pack("<BB2hBBBBh", 7, 2, 1, -1, 8, 0, 9, 1, 5))
    return folder / "utterances.bin"


def build(folder, order):
    head = struct.pack(f"{order}4i", 0x454D4244, 2, 3, 1) + b"to\0be\0\0\0"
    path = folder / "embeddings.bin"
    path.write_bytes(head + struct.pack(f"{order}6f2d", *range(8)))
    return path


SAMPLES = [
    Sample(
        "own layout",
        build,
        values=lambda own: {"words": own.words, "vectors": own.vectors, "norms": own.norms},
        views=lambda own: [own.vectors, own.norms],
        open=partial(laymap.open, layout=Embeddings),
        detected=False,
    ),
    Sample(
        "own frames",
        build_frames,
        values=lambda frames: {"frames": list(frames)},
        views=lambda frames: [frame.samples for frame in frames if frame.count],
        open=partial(laymap.open_records, layout=Utterance),
        orders="<",
        is_valid_cut=lambda whole, cut: cut["frames"] == whole["frames"][: len(cut["frames"])],
        view_type=np.ndarray,
        detected=False,
    ),
]
