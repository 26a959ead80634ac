"""Opening `.npz` files and PyTorch checkpoints, and reading an array's rows from a cold file."""

import functools
import mmap
import zlib

import numpy as np

from benchmarks.harness import OURS, evict, in_fresh_process, interleave
from laymap.formats import npy, pytorch

MODEL = "openai/whisper-tiny"
SMALL_SHAPE, SMALL_COUNT = (64, 64), 20
ROWS, ROW_FLOATS = 250_000, 1024
BATCHES, BATCH_SIZE = 4, 256
ROUNDS = 7

PRIVATE_MEMORY = """
import json, sys
from benchmarks import checkpoints
from benchmarks.harness import status_bytes

side = checkpoints.OPENERS[sys.argv[1]][sys.argv[2]]
side(sys.argv[3])  # A small file, so that imports are not counted.
before = status_bytes()
arrays = side(sys.argv[4])
print(json.dumps(status_bytes() - before))
"""


def torch_load(path, **options):
    import torch

    return torch.load(path, mmap=True, **options)


OPENERS = {
    "npz": {
        OURS: lambda path: dict(npy.open(path)),
        "numpy.load": lambda path: dict(np.load(path)),
    },
    "pt": {
        OURS: lambda path: dict(pytorch.open(path)),
        "torch.load(mmap=True)": torch_load,
        "torch.load(mmap=True, weights_only=False)": functools.partial(
            torch_load, weights_only=False
        ),
    },
}


def run(scratch):
    write_models(scratch)
    yield from opening(scratch, "npz", ".npz", floor=30, goal=100)
    yield from opening(scratch, "pt", "a PyTorch checkpoint", floor=1, goal=2)
    yield cold_rows(scratch / "rows.npy")


def write_models(scratch):
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    random = np.random.default_rng(0)
    small = {f"layer{n}.weight": random.random(SMALL_SHAPE, "f4") for n in range(SMALL_COUNT)}
    large = load_file(hf_hub_download(MODEL, "model.safetensors"))
    for size, arrays in (("small", small), ("large", large)):
        np.savez(scratch / f"{size}.npz", **arrays)
        torch.save({name: torch.tensor(a) for name, a in arrays.items()}, scratch / f"{size}.pt")


def digest(arrays):
    return {name: np.asarray(a).reshape(-1)[::997].tobytes() for name, a in arrays.items()}


def opening(scratch, suffix, title, **targets):
    small, large = scratch / f"small.{suffix}", scratch / f"large.{suffix}"
    for path, what in ((small, f"{SMALL_COUNT} small arrays"), (large, "whisper-tiny")):
        sides = {name: functools.partial(side, path) for name, side in OPENERS[suffix].items()}
        work = f"open {title} and take every array: {what}"
        timings = interleave(work, sides, rounds=3 * ROUNDS, digest=digest)
        if path is small:
            yield timings.row()
            continue
        ours, theirs = (
            in_fresh_process(PRIVATE_MEMORY, suffix, side, small, large) / 1e6
            for side in (OURS, timings.row().against)
        )
        yield timings.row(note=f"private memory {ours:.1f} MB against {theirs:.1f} MB", **targets)


def cold_rows(path):
    random = np.random.default_rng(0)
    np.save(path, random.random((ROWS, ROW_FLOATS), "f4"))
    batches = []

    def draw():
        batches[:] = random.integers(ROWS, size=(BATCHES, BATCH_SIZE))

    def ours():
        return list(npy.open(path).rows().batches(batches))

    def plain(advice=None):
        array = np.load(path, mmap_mode="r")
        if advice is not None:
            array.base.madvise(advice)
        return [array[batch] for batch in batches]

    advised = "numpy.memmap with MADV_RANDOM"
    timings = interleave(
        f"cold random batches of {BATCH_SIZE} rows of {4 * ROW_FLOATS // 1024} KB",
        {OURS: ours, "numpy.memmap": plain, advised: lambda: plain(mmap.MADV_RANDOM)},
        rounds=ROUNDS,
        units=BATCHES * BATCH_SIZE,
        digest=lambda result: zlib.crc32(np.stack(result)),
        before_round=draw,
        before_side=lambda _: evict(path),
    )
    note = f"{timings.row(advised).ratio:.1f} times {advised}"
    return timings.row("numpy.memmap", floor=10, goal=20, note=note)
