"""A checkpoint with a backbone, and a file of half-precision and quantised weights."""

import struct

from laymap.formats import nntrainer
from tests.conformance.sample import Sample

MODEL = "[Model]\nsave_path = net.bin\n[in]\ntype = input\ninput_shape = 1:1:2\n"


def build_checkpoint(folder, order):
    (folder / "part.ini").write_text("[a]\ntype = fully_connected\nunit = 3\n")
    (folder / "net.ini").write_text(
        f"{MODEL}[part]\nbackbone = part.ini\ntrainable = false\n"
        "[b]\ntype = fully_connected\nunit = 1\n"
    )
    data = struct.pack("<13f4s8f2I", *range(13), b"adam", *range(1, 9), 5, 60)
    (folder / "net.bin").write_bytes(data)
    return folder / "net.ini"


def build_quantised(folder, order):
    (folder / "net.ini").write_text(
        f"{MODEL}[a]\ntype = fully_connected\nunit = 3\nweight_dtype = UINT8\n"
        "[b]\nweight_dtype = FP16\ntype = fully_connected\nunit = 1\n"
    )
    first = struct.pack("<H6B3f3I3f", 1, *range(15))
    (folder / "net.bin").write_bytes(first + struct.pack("<3ef", 1, 2, 3, 4))
    return folder / "net.ini"


def values(model):
    return {
        "weights": model.named_arrays(),
        "adam": model.adam and dict(model.adam),
        "counters": (model.epoch, model.iteration),
    }


def views(model):
    stored = [part for name, part in model.named_arrays().items() if not name.endswith(".scheme")]
    return [*stored, *(model.adam or {}).values()]


def is_shorter_tail(whole, cut):
    return cut["weights"] == whole["weights"] and cut["adam"] is None


SAMPLES = [
    Sample(f"NNTrainer {name}", build, values, views, nntrainer.open_model, "<", is_shorter_tail)
    for name, build in (("checkpoint", build_checkpoint), ("quantised", build_quantised))
]
