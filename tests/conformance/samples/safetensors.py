import json
import struct

from tests.conformance.sample import Sample


def file_bytes(header, body):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def build_single(folder, order):
    header = {
        "__metadata__": {"format": "pt"},
        "bias": entry("I16", [2], 24, 28),
        "weight": entry("F32", [2, 3], 0, 24),
    }
    path = folder / "model.safetensors"
    path.write_bytes(file_bytes(header, struct.pack("<6f2h", *range(1, 9))))
    return path


def build_sharded(folder, order):
    for name in "ab":
        content = file_bytes({name: entry("U8", [2], 0, 2)}, name.encode() * 2)
        (folder / f"{name}.safetensors").write_bytes(content)
    path = folder / "model.safetensors.index.json"
    path.write_text(json.dumps({"weight_map": {name: f"{name}.safetensors" for name in "ab"}}))
    return path


SAMPLES = [
    Sample(name, build, values=dict, views=lambda arrays: list(arrays.values()), orders="<")
    for name, build in [("safetensors", build_single), ("sharded safetensors", build_sharded)]
]
