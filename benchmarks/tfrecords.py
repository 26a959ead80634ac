"""TFRecord against the `tfrecord` package, which reads in order and verifies no checksum."""

import os
import time
import zlib

import numpy as np

from benchmarks.harness import OURS, in_fresh_process, interleave
from laymap.formats import tfrecord

SETS = {"100 B": (100, 50_000), "5 KB": (5_000, 20_000), "110 KB": (110_000, 2_000)}
"""For images with a label: the mean size, and the number of records."""
OTHER_RECORDS = 4_000
BATCH = 256
ROUNDS = 5
PEER = "the tfrecord package"

MEMORY = """
import json, sys
from benchmarks.harness import status_bytes
from laymap.formats import tfrecord
tfrecord.open(sys.argv[2])[0]
before = status_bytes()
records = tfrecord.open(sys.argv[1])
records[0]
print(json.dumps(status_bytes() - before))
"""


def run(scratch):
    chance = np.random.default_rng(0)
    tiny = write(scratch / "tiny.tfrecord", images(chance, 100, 1))
    for label, (size, count) in SETS.items():
        path = write(scratch / f"{size}.tfrecord", images(chance, size, count))
        yield indexing(label, path, tiny)
        yield raw(label, path)
        yield decoded(f"an image of {label} and a label", path)
    for label, make in {"40 small features": row, "4,096 floats": floats, "512 ids": ids}.items():
        examples = (make(chance) for _ in range(OTHER_RECORDS))
        yield decoded(label, write(scratch / f"{make.__name__}.tfrecord", examples))


def images(chance, size, count):
    for length in chance.integers(size * 3 // 4, size * 5 // 4, count).tolist():
        yield {"image": (chance.bytes(length), "byte"), "label": (length % 1000, "int")}


def row(chance):
    return {
        **{f"real{n}": (chance.random(), "float") for n in range(13)},
        **{f"count{n}": (int(chance.integers(10 ** (1 + n % 5))), "int") for n in range(14)},
        **{f"word{n}": (chance.bytes(8), "byte") for n in range(13)},
    }


def floats(chance):
    return {"audio": (chance.random(4096).tolist(), "float")}


def ids(chance):
    return {"tokens": (chance.integers(0, 50_000, 512).tolist(), "int")}


def write(path, examples):
    from tfrecord import TFRecordWriter

    writer = TFRecordWriter(str(path))
    for example in examples:
        writer.write(example)
    writer.close()
    return str(path)


def shuffled(records):
    order = np.random.default_rng(1).permutation(len(records))
    return np.split(order, range(BATCH, len(order), BATCH))


def indexing(label, path, tiny):
    from tfrecord.tools.tfrecord2idx import create_index

    def digest(records):
        if records is None:
            return np.loadtxt(f"{path}.idx", np.int64, ndmin=2)[:, 1].tolist()
        return (records.sizes + 16).tolist()

    sides = {
        OURS: lambda: tfrecord.open(path, cache=False),
        "tfrecord2idx": lambda: create_index(path, f"{path}.idx"),
    }
    time.sleep(0.1)  # The cache trusts no file that is being written.
    count = len(tfrecord.open(path))
    note = f"reopened, {in_fresh_process(MEMORY, path, tiny) / 1e6:.1f} MB of private memory"
    work = f"first index of TFRecord, records of {label}"
    timings = interleave(work, sides, rounds=ROUNDS, units=count, digest=digest)
    return timings.row(floor=4, goal=10, note=note)


def raw(label, path):
    from tfrecord.reader import tfrecord_iterator

    records = tfrecord.open(path)
    batches = shuffled(records)
    sides = {
        OURS: lambda: sum(sum(map(len, batch)) for batch in records.batches(batches)),
        PEER: lambda: sum(map(len, tfrecord_iterator(path))),
    }
    if list(map(zlib.crc32, records)) != list(map(zlib.crc32, tfrecord_iterator(path))):
        raise AssertionError(f"{path}: the readers disagree")
    work = f"TFRecord, shuffled and verified, records of {label}"
    timings = interleave(work, sides, rounds=ROUNDS, units=len(records), digest=int)
    return timings.row(floor=2, goal=4, note="the peer reads in order and verifies nothing")


def decoded(label, path):
    from tfrecord.reader import tfrecord_loader

    def digest(example):
        return {k: zlib.crc32(v[0] if isinstance(v, list) else v) for k, v in example.items()}

    examples = tfrecord.open_examples(path)
    batches = shuffled(examples)
    sides = {
        OURS: lambda: sum(sum(map(len, batch)) for batch in examples.batches(batches)),
        PEER: lambda: sum(map(len, tfrecord_loader(path, None))),
    }
    if list(map(digest, examples)) != list(map(digest, tfrecord_loader(path, None))):
        raise AssertionError(f"{path}: the readers disagree")
    work = f"TFRecord, shuffled, verified and decoded: {label}"
    timings = interleave(work, sides, rounds=ROUNDS, units=len(examples), digest=int)
    return timings.row(floor=3, goal=6, note="the peer reads in order and verifies nothing")


def slow_disk_cases(scratch):
    """The package rereads its index for each record, so the peer is `pread` by that index."""
    from tfrecord.tools.tfrecord2idx import create_index

    size, count = SETS["5 KB"]
    path = write(scratch / "cold.tfrecord", images(np.random.default_rng(0), size, count))
    create_index(path, f"{path}.idx")

    def open_ours(paths):
        records = tfrecord.open(paths[0])
        return lambda positions: sum(map(zlib.crc32, records.batch(positions)))

    def open_peer(paths):
        index = np.loadtxt(paths[1], np.int64, ndmin=2).tolist()
        file = open(paths[0], "rb", buffering=0)  # noqa: SIM115

        def read(position):
            offset, size = index[position]
            return os.pread(file.fileno(), size - 16, offset + 12)

        return lambda positions: sum(map(zlib.crc32, map(read, positions)))

    files = [path, f"{path}.idx"]
    return [("TFRecords of 5 KB", "`pread` by its index", files, open_ours, open_peer, count)]
