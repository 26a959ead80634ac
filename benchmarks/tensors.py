"""Opening safetensors, and parsing, reopening and converting sparse tensor text."""

import math
import time
from unittest import mock

import numpy as np

from benchmarks.harness import OURS, Row, in_fresh_process, interleave
from laymap.formats import safetensors, tensor
from laymap.layout.plaintext import arrow

MODEL = "openai/whisper-tiny"
ENTRIES = 5_000_000
GROWTH = 10
"""The large input, which is also converted to safetensors, has this many times the entries."""
ROUNDS = 5

SHAPE = (2000, 2000, 2000)
PLAIN = "laymap without pyarrow"

CONVERSION = """
import json, sys, threading, time
from benchmarks.harness import status_bytes
from laymap.formats import tensor
from laymap.layout.plaintext import arrow

if sys.argv[3] == "False":
    arrow.MIN_BYTES = float("inf")
work = threading.Thread(target=lambda: tensor.open(sys.argv[1], cache=False).save(sys.argv[2]))
work.start()
peak = 0
while work.is_alive():
    peak = max(peak, status_bytes())
    time.sleep(0.005)
print(json.dumps([peak, tensor.open(sys.argv[2]).nnz]))
"""


def run(scratch):
    yield from opening_safetensors()
    frostt, export, large = write_texts(scratch)
    yield from parsing(frostt, export)
    yield from growth(frostt, large)
    yield from conversion(large, scratch / "binary.safetensors")


def opening_safetensors():
    import safetensors.numpy as with_numpy
    import safetensors.torch as with_torch
    from huggingface_hub import hf_hub_download

    path = hf_hub_download(MODEL, "model.safetensors")

    def lazily(path, chosen=None):
        with with_torch.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in chosen or file.keys()}

    sides = {
        "every view": lambda: dict(safetensors.open(path)),
        "safetensors.numpy.load_file": lambda: with_numpy.load_file(path),
        "`safe_open`, every tensor": lambda: lazily(path),
        "safetensors.torch.load_file": lambda: with_torch.load_file(path),
    }

    def digest(arrays):
        return {name: np.asarray(a).reshape(-1)[::997].tobytes() for name, a in arrays.items()}

    timings = interleave("open safetensors", sides, rounds=4 * ROUNDS, digest=digest)
    work = {"ours": "every view", "work": "open safetensors and take every view"}
    yield timings.row("safetensors.numpy.load_file", **work, floor=50, goal=150)
    yield timings.row(
        "safetensors.torch.load_file", "`safe_open`, every tensor", **work, floor=1, goal=2.5
    )
    one = "model.decoder.embed_tokens.weight"
    sides = {
        OURS: lambda: {one: safetensors.open(path)[one]},
        "`safe_open`": lambda: lazily(path, [one]),
    }
    yield interleave(
        "open safetensors and take one tensor", sides, rounds=4 * ROUNDS, digest=digest
    ).row()


def write_texts(scratch):
    """Distinct sorted entries with values of full length, as FROSTT and as pyttb's export."""
    paths = [scratch / f"tensor-{ENTRIES}{name}.tns" for name in ("", "-export", f"-x{GROWTH}")]
    frostt, export, large = paths
    if not all(path.exists() for path in paths):
        chance = np.random.default_rng(0)
        places = np.sort(chance.choice(math.prod(SHAPE), ENTRIES, replace=False))
        coords = np.array(np.unravel_index(places, SHAPE))
        shape = tuple(coords.max(axis=1) + 1)
        tensor.save(frostt, coords, chance.normal(size=ENTRIES), shape)
        body = frostt.read_bytes()
        export.write_bytes(b"sptensor\n3\n%d %d %d\n%d\n" % (*shape, ENTRIES) + body)
        with large.open("wb") as out:
            out.writelines([body] * GROWTH)
        time.sleep(0.1)  # The cache does not trust a file that has only just changed.
    return paths


def without_pyarrow(path):
    with mock.patch.object(arrow, "MIN_BYTES", math.inf):
        return tensor.open(path, cache=False)


def parsing(frostt, export):
    import pandas
    import pyarrow.csv
    import pyttb

    names = ["k", "i", "j", "value"]
    reading = pyarrow.csv.ReadOptions(column_names=names)
    spaces = pyarrow.csv.ParseOptions(delimiter=" ")

    def digest(result):
        if isinstance(result, tensor.Tensor):
            indices, values = result.coords + 1, result.values
        elif isinstance(result, pyttb.sptensor):
            indices, values = result.subs.T + 1, result.vals
        else:
            *indices, values = (np.asarray(result[name]) for name in names)
        return [int(axis.sum()) for axis in indices], hash(values.tobytes())

    work = f"tensor text, {ENTRIES:,} entries"
    sides = {
        OURS: lambda: tensor.open(export, cache=False),
        PLAIN: lambda: without_pyarrow(export),
        "pyttb": lambda: pyttb.import_data(str(export)),
    }
    timings = interleave(f"{work}, sptensor, no cache", sides, rounds=ROUNDS, digest=digest)
    yield timings.row("pyttb", floor=1, goal=5)
    yield timings.row("pyttb", ours=PLAIN, work=f"{timings.work}, no pyarrow", floor=1)

    tensor.open(frostt)
    sides = {
        OURS: lambda: tensor.open(frostt, cache=False),
        PLAIN: lambda: without_pyarrow(frostt),
        "again": lambda: tensor.open(frostt),
        "pandas": lambda: pandas.read_csv(frostt, sep=r"\s+", names=names),
        "pyarrow": lambda: pyarrow.csv.read_csv(frostt, reading, spaces),
    }
    timings = interleave(f"{work}, FROSTT, no cache", sides, rounds=ROUNDS, digest=digest)
    yield timings.row("pandas", goal=2)
    yield timings.row("pyarrow", note="its parser alone, which is our limit")
    yield timings.row("pandas", ours=PLAIN, work=f"{timings.work}, no pyarrow")
    yield timings.row(
        "pandas", "pyarrow", ours="again", work=f"{work}, again", floor=100, goal=1000
    )


def growth(usual, large):
    for work, cache, ideal in [("parsing", False, GROWTH), ("opening again", None, 1)]:
        sides = {
            OURS: lambda cache=cache: tensor.open(usual, cache=cache),
            f"{GROWTH} times the entries": lambda cache=cache: tensor.open(large, cache=cache),
        }
        timings = interleave(f"tensor text, growth of {work}", sides, rounds=ROUNDS)
        yield timings.row(note=f"the ratio is of time; {ideal} is ideal")


def conversion(large, binary):
    for with_pyarrow in (True, False):
        peak, nnz = in_fresh_process(CONVERSION, large, binary, with_pyarrow)
        binary.unlink()
        work = f"convert {nnz:,} entries to safetensors{'' if with_pyarrow else ', no pyarrow'}"
        yield Row(work, note=f"{peak / 1e6:.0f} MB of private memory at most")
