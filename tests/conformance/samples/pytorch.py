"""Checkpoints whose pickles are spelt opcode by opcode."""

import json
import pickle
import struct
import zipfile

import numpy as np

from laymap.formats import pytorch
from tests.conformance.sample import Sample


def plain(value):
    return pickle.dumps(value, 2)[2:-1]


def call(function, *arguments):
    module, _, name = function.rpartition(".")
    return f"c{module}\n{name}\n(".encode() + b"".join(arguments) + b"tR"


def dict_of(**items):
    return b"}(" + b"".join(plain(key) + value for key, value in items.items()) + b"u"


def storage(key="0", length=6, kind="Float", *part):
    named = f"ctorch\n{kind}Storage\n".encode()
    rest = map(plain, (key, "cpu", length, *part))
    return b"(" + plain("storage") + named + b"".join(rest) + b"tQ"


def tensor(shape=(2, 3), strides=(3, 1), offset=0, of=None):
    layout = map(plain, (offset, shape, strides, False, None))
    return call("torch._utils._rebuild_tensor_v2", of or storage(), *layout)


def write_zip(path, saved, order="<", method=zipfile.ZIP_STORED):
    """Its one storage holds the floats 1 to 6."""
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("m/data.pkl", b"\x80\x02" + saved + b".")
        archive.writestr("m/byteorder", "little" if order == "<" else "big")
        archive.writestr("m/data/0", np.arange(1, 7, dtype=f"{order}f4").tobytes())
    return path


def write_legacy(path, saved, count=6):
    head = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))
    body = struct.pack("<q6f", count, *range(1, 7))
    path.write_bytes(head + saved + b"." + pickle.dumps(["0"], 2) + body)
    return path


def build_sharded(folder, order):
    for name in "ab":
        write_zip(folder / f"{name}.bin", dict_of(**{name: tensor()}), order)
    path = folder / "pytorch_model.bin.index.json"
    path.write_text(json.dumps({"weight_map": {name: f"{name}.bin" for name in "ab"}}))
    return path


def values(arrays):
    return {**arrays, **arrays.metadata}


def views(arrays):
    return list(arrays.values())


SAVED = dict_of(weight=tensor(), column=tensor((2,), (3,), 1), epoch=plain(3))
SAMPLES = [
    Sample(name, build, values, views, pytorch.open, orders)
    for name, build, orders in [
        ("pytorch", lambda folder, order: write_zip(folder / "m.pt", SAVED, order), "<>"),
        ("legacy pytorch", lambda folder, order: write_legacy(folder / "m.pt", SAVED), "<"),
        ("sharded pytorch", build_sharded, "<>"),
    ]
]
