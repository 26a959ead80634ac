import struct

import numpy as np

from laymap.formats import tfrecord
from tests.conformance.sample import Sample
from tests.protobuf import field, frames, varint


def build(folder, order):
    (folder / "words.tfrecord").write_bytes(frames(b"zero", b"", b"two" * 9))
    return folder / "words.tfrecord"


def features(number):
    lists = {
        "image": field(1, field(1, b"pixels" * number)),
        "box": field(2, field(1, struct.pack("<2f", number, 0.5))),
        "label": field(3, field(1, varint(150 * number))),
    }
    return b"".join(field(1, field(1, name), field(2, value)) for name, value in lists.items())


def build_examples(folder, order):
    steps = field(1, field(1, "steps"), field(2, field(1, field(3, field(1, 7, 8)))))
    payloads = field(1, features(1)), field(1, features(2)) + field(2, steps)
    (folder / "examples.tfrecord").write_bytes(frames(*payloads))
    return folder / "examples.tfrecord"


def is_prefix(whole, cut):
    return cut["records"] == whole["records"][: len(cut["records"])]


SHARED = {
    "values": lambda records: {"records": list(records)},
    "orders": "<",
    "is_valid_cut": is_prefix,
    "view_type": np.ndarray,
}
SAMPLES = [
    Sample("tfrecord", build, views=lambda records: [r for r in records if len(r)], **SHARED),
    Sample(
        "tfrecord examples",
        build_examples,
        views=lambda records: [view for item in records for view in (*item["image"], item["box"])],
        open=tfrecord.open_examples,
        detected=False,
        **SHARED,
    ),
]
