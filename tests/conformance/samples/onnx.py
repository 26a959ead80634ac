import struct

from tests.conformance.sample import Sample
from tests.protobuf import field


def tensor(name, data_type, shape, *data):
    dims = field(1, *shape) if shape else b""
    return dims + field(2, data_type) + field(8, name) + b"".join(data)


def external(**place):
    pairs = (field(13, field(1, key), field(2, str(value))) for key, value in place.items())
    return b"".join(pairs) + field(14, 1)


def node(op_type, output, attribute, *value):
    return field(1, field(2, output), field(4, op_type), field(5, field(1, attribute), *value))


def model(*graph):
    return field(1, 8) + field(2, "hand") + field(7, *graph) + field(8, field(2, 17))


def build(folder, order):
    branch = field(5, tensor("bias", 1, [2], field(4, struct.pack("<2f", 7, 8))))
    content = model(
        node("Constant", "axes", "value", field(5, tensor("", 7, [2], field(7, -1, 300)))),
        node("If", "out", "then_branch", field(6, branch)),
        field(5, tensor("weight", 1, [2, 3], field(9, struct.pack("<6f", *range(1, 7))))),
        field(5, tensor("codes", 22, [2, 3], field(9, b"\x21\xf3\x87"))),
    )
    (folder / "model.onnx").write_bytes(content)
    return folder / "model.onnx"


def build_external(folder, order):
    (folder / "model.onnx.data").write_bytes(struct.pack("<2f2h", 1, 2, 3, 4))
    content = model(
        field(5, tensor("a", 1, [2], external(location="model.onnx.data", length=8))),
        field(5, tensor("b", 5, [2], external(location="model.onnx.data", offset=8))),
    )
    (folder / "model.onnx").write_bytes(content)
    return folder / "model.onnx"


def views(arrays):
    return [arrays[name] for name, entry in arrays.entries.items() if entry.decode is None]


SAMPLES = [
    Sample(name, build, values=dict, views=views, orders="<")
    for name, build in [("onnx", build), ("onnx with external data", build_external)]
]
