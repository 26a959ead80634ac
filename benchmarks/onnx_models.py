"""Opening ONNX models and taking every array, against `onnx.load`."""

import numpy as np

from benchmarks.harness import OURS, in_fresh_process, interleave
from laymap.formats import onnx

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
LAYERS = 200
WIDTHS = {"3 MB": 64, "420 MB": 724}
ROUNDS = 5

MEMORY = """
import json, sys
import onnx.numpy_helper
from benchmarks.harness import status_bytes
from benchmarks.onnx_models import SIDES
before = status_bytes()
arrays = SIDES[sys.argv[1]](sys.argv[2])
print(json.dumps(status_bytes() - before))
"""


def load_with_onnx(path):
    from onnx import load, numpy_helper

    graph = load(path).graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    return {name: numpy_helper.to_array(tensor) for name, tensor in tensors.items()}


SIDES = {OURS: lambda path: dict(onnx.open(path)), "onnx.load": load_with_onnx}


def run(scratch):
    from huggingface_hub import hf_hub_download

    yield opening("a piper voice of 64 MB", hf_hub_download(*VOICE))
    for label, width in WIDTHS.items():
        yield opening(f"{LAYERS} layers, {label}", write(scratch / f"{width}.onnx", width))


def write(path, width):
    from onnx import helper, numpy_helper, save

    chance = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array(chance.random((width, width), np.float32), f"w{n}")
        for n in range(LAYERS)
    ]
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(LAYERS)]
    save(helper.make_model(helper.make_graph(nodes, "layers", [], [], weights)), path)
    return str(path)


def opening(label, path):
    def digest(arrays):
        return {name: (a.shape, a.reshape(-1)[::997].tobytes()) for name, a in arrays.items()}

    sides = {name: lambda side=side: side(path) for name, side in SIDES.items()}
    ours, theirs = (in_fresh_process(MEMORY, name, path) / 1e6 for name in SIDES)
    work = f"open ONNX and take every view: {label}"
    note = f"private memory {ours:.1f} MB against {theirs:.0f} MB"
    return interleave(work, sides, rounds=ROUNDS, digest=digest).row(floor=2, goal=10, note=note)
