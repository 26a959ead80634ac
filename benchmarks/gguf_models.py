"""Opening GGUF models, against gguf-py."""

import numpy as np

from benchmarks.harness import OURS, in_fresh_process, interleave
from laymap.formats import gguf

MODELS = {"small": (32_000, 0, 8), "large": (152_000, 151_000, 28)}
"""Tokens, merges and layers. The vocabularies have the sizes of Llama 2's and Qwen 2's."""
WIDTH = 512
ROUNDS = 3
EMBEDDING = "token_embd.weight"

PRIVATE_MEMORY = """
import json, sys
import gguf as gguf_py
from benchmarks import gguf_models
from benchmarks.harness import status_bytes

before = status_bytes()
held = gguf_models.OPENERS[sys.argv[1]](sys.argv[2])
print(json.dumps(status_bytes() - before))
"""


def open_ours(path):
    model = gguf.open(path)
    return model, dict(model)


def open_peer(path):
    import gguf as gguf_py

    reader = gguf_py.GGUFReader(path)
    return reader, {tensor.name: tensor.data for tensor in reader.tensors}


OPENERS = {OURS: open_ours, "gguf-py": open_peer}


def run(scratch):
    for size, counts in MODELS.items():
        path = scratch / "model-{}-{}-{}.gguf".format(*counts)
        if not path.exists():
            write_model(path, *counts)
        yield opening(f"open GGUF and take every view, {size}: {counts[0]:,} tokens", path)


def write_model(path, n_token, n_merge, n_layer):
    import gguf as gguf_py

    q8_0, chance = gguf_py.GGMLQuantizationType.Q8_0, np.random.default_rng(0)
    square = gguf_py.quantize(chance.standard_normal((WIDTH, WIDTH), np.float32), q8_0)
    writer = gguf_py.GGUFWriter(path, "demo")
    writer.add_token_list([f"t{number}" for number in range(n_token)])
    writer.add_token_types([1] * n_token)
    writer.add_token_merges([f"t {number}" for number in range(n_merge)])
    writer.add_tensor(EMBEDDING, np.resize(square, (n_token, square.shape[1])), raw_dtype=q8_0)
    for layer in range(n_layer):
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", square, raw_dtype=q8_0)
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", chance.random(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def opening(work, path):
    def digest(opened):
        return {name: view.reshape(-1)[::997].tobytes() for name, view in opened[1].items()}

    sides = {name: lambda opener=opener: opener(path) for name, opener in OPENERS.items()}
    timings = interleave(work, sides, rounds=ROUNDS, digest=digest)
    ours, theirs = (in_fresh_process(PRIVATE_MEMORY, name, path) / 1e6 for name in OPENERS)
    return timings.row(
        floor=100, goal=300, note=f"private memory: {ours:.1f} MB against {theirs:.0f}"
    )
