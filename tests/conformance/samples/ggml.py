"""GGUF, whole and split, and whisper.cpp's two models."""

import struct

from laymap.layout import Table
from tests.conformance.sample import Sample
from tests.formats.ggml import files


def saved(folder, name, content):
    (folder / name).write_bytes(content)
    return folder / name


def floats(name, order):
    return name, (3, 2), files.F32, struct.pack(f"{order}6f", *range(6))


def build_gguf(folder, order):
    tokens = files.string("é", order) + files.string("", order)
    pairs = [
        files.pair("flag", files.BOOL, "B", 1, order=order),
        files.pair("tokens", files.ARRAY, "IQ", files.STRING, 2, order=order, tail=tokens),
        files.pair("nested", files.ARRAY, "IQIQ2i", 9, 1, files.I32, 2, -1, 7, order=order),
    ]
    # A scale of 0x3C3C reads the same in both byte orders, so the stored blocks are equal too.
    blocks = ("blocks", (32, 1), files.Q8_0, files.q8_0(1.05859375, order))
    return saved(folder, "model.gguf", files.gguf(pairs, [blocks, floats("weight", order)], order))


def build_split(folder, order):
    return files.split(folder, [floats(name, order) for name in "ab"], order)[0]


def listed(value):
    return [listed(item) for item in value] if isinstance(value, Table) else value


def values(model):
    return {
        "tensors": dict(model),
        "metadata": {key: listed(value) for key, value in model.metadata.items()},
    }


def views(model):
    return list(model.values())


def has_no_tensors(whole, cut):
    return cut == {**whole, "tensors": {}}


SAMPLES = [
    Sample("gguf", build_gguf, values, views),
    Sample("split gguf", build_split, values, views),
    *(
        Sample(
            f"ggml {content.__name__}",
            lambda folder, _, content=content: saved(folder, "model.bin", content()),
            values,
            views,
            orders="<",
            is_valid_cut=has_no_tensors,
        )
        for content in (files.whisper, files.silero)
    ),
]
