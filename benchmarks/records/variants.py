"""Less usual sets and interfaces, each beside its natural limit."""

import os
import struct
import time

import numpy as np

from benchmarks.harness import OURS, Row, in_fresh_process, interleave
from benchmarks.records.warm import IN_MEMORY, Draws, checksum
from laymap.formats import recordio
from laymap.formats.recordio.frames import MAGIC
from laymap.integrations import mxnet as layer

COUNT = 200_000
PLAIN_FILE = "one plain file"


def written(path, payloads, keys=None):
    with recordio.Writer(path) as out:
        for number, payload in enumerate(payloads):
            out.write(payload, keys and keys[number])
    return path


def big_endian(source, target):
    words = np.fromfile(source, "<u4")
    frames = recordio.open(source).offsets // 4
    for at in (frames, frames + 1):
        words[at] = words[at].byteswap()
    words.tofile(target)
    return target


OWN_FRAMES = """
import json, sys, time
import numpy as np, laymap
from benchmarks.harness import status_bytes
from laymap.layout import Layout, array, layout, u16, u32
@layout
class Frame(Layout):
    label: int = u16()
    count: int = u32()
    samples: np.ndarray = array(np.int16, count)
open_records, memory, started = laymap.open_records, status_bytes("VmHWM"), time.perf_counter()
frames = open_records(sys.argv[1], layout=Frame)
frames[-1]
print(json.dumps([time.perf_counter() - started, status_bytes("VmHWM") - memory]))
"""


def own_frames(folder, count=2_000_000):
    frames = (struct.pack("<HI", n, 4 + n % 9) + bytes(2 * (4 + n % 9)) for n in range(1000))
    (folder / "frames").write_bytes(b"".join(frames) * (count // 1000))
    time.sleep(0.1)
    (first, peak), (again, _) = (in_fresh_process(OWN_FRAMES, folder / "frames") for _ in range(2))
    size = (folder / "frames").stat().st_size
    note = f"{peak / 1e6:.0f} MB at most, with the file's {size / 1e6:.0f} MB of pages"
    note += f"; {again * 1e3:.1f} ms again"
    return Row(f"`open_records` of {count:,} frames of your own", seconds=first, note=note)


def run(scratch, mxnet):
    folder, chance = scratch / "variants", np.random.default_rng(2)
    (folder / "shards").mkdir(parents=True, exist_ok=True)
    sizes = chance.integers(600, 1400, COUNT).tolist()
    payloads = [
        recordio.pack_image(chance.bytes(size), n % 1000, n) for n, size in enumerate(sizes)
    ]
    path = written(folder / "plain.rec", payloads)
    names = [f"class-{n % 1000}/image-{n}.jpg" for n in range(COUNT)]
    written(folder / "named.rec", payloads, names)
    written(folder / "split.rec", [MAGIC.to_bytes(4, "little") + payload for payload in payloads])
    written(folder / "fixed.rec", [payload[:128] for payload in payloads])
    for shard, start in enumerate(range(0, COUNT, COUNT // 1000)):
        written(folder / f"shards/{shard:04}.rec", payloads[start : start + COUNT // 1000])
    time.sleep(0.1)

    records, draws = recordio.open(path), Draws(COUNT)
    in_memory = draws.each(lambda at: [payloads[n] for n in at])

    def against(work, ours, name, theirs, floor=None, goal=None, **options):
        return draws.time(work, {OURS: ours, name: theirs}, **options).row(floor=floor, goal=goal)

    def batch(opened):
        return draws.each(opened.batch, "arrays")

    yield against("warm batch, 1 KB", batch(records), IN_MEMORY, in_memory)
    yield against(
        "warm batch, 1,000 shards",
        batch(recordio.open(folder / "shards")),
        PLAIN_FILE,
        batch(records),
        floor=0.7,
        goal=0.95,
    )
    yield against(
        "warm batch, big-endian",
        batch(recordio.open(big_endian(path, folder / "big.rec"))),
        PLAIN_FILE,
        batch(records),
    )
    split = recordio.open(folder / "split.rec")
    copies = draws.each(lambda at: [b"".join((b"\x0a\x23\xd7\xce", payloads[n])) for n in at])
    yield against("warm batch, every record split", batch(split), "a copy in memory", copies)

    starts, lengths = (records.offsets + 8).tolist(), list(map(len, payloads))
    with path.open("rb") as file:
        descriptor = file.fileno()
        unchecked = draws.each(lambda at: [os.pread(descriptor, lengths[n], starts[n]) for n in at])
        yield against(
            "warm batch, `mmap=False`",
            batch(recordio.open(path, mmap=False)),
            "bare `pread`",
            unchecked,
        )

    fixed, matrix = (
        recordio.open(folder / "fixed.rec"),
        np.array([np.frombuffer(p[:128], np.uint8) for p in payloads]),
    )
    gather = draws.each(lambda at: [fixed.gather(at)[0]], "arrays")
    yield against(
        "`gather`, fixed size of 128 B",
        gather,
        "an array in memory",
        draws.each(lambda at: [matrix[at]], "arrays"),
    )

    for kind, opened, keys in (
        ("integer", records, range(COUNT)),
        ("string", recordio.open(folder / "named.rec"), names),
    ):
        table = dict(zip(keys, payloads, strict=True))
        sides = [
            draws.each(lambda at, get=get, keys=keys: [get(keys[n]) for n in at])
            for get in (opened.by_key, table.__getitem__)
        ]
        yield against(f"`by_key`, {kind} keys", sides[0], "a dict in memory", sides[1])
        together = draws.each(lambda at, own=opened, keys=keys: own.by_key([keys[n] for n in at]))
        yield against(f"`by_key` of 256 {kind} keys", together, "a dict in memory", sides[1])

    reader = layer.MXIndexedRecordIO(folder / "plain.idx", path, "r")
    through_layer = draws.each(lambda at: list(map(reader.read_idx, at)))
    yield against(
        "`read_idx` of the MXNet layer",
        through_layer,
        "MXNet",
        lambda: mxnet("read", path, draws.lists, False),
    )

    images = recordio.open_images(path)
    sliced = draws.each(lambda at: [(payloads[n][24:], 0) for n in at])

    def bodies(pairs):
        return checksum(body for body, _ in pairs)

    yield against("warm batch of images", batch(images), IN_MEMORY, sliced, digest=bodies)
    yield against(
        "warm single image",
        draws.each(lambda at: [images[n] for n in at]),
        IN_MEMORY,
        sliced,
        digest=bodies,
    )
    labels = {
        OURS: lambda: recordio.open_images(path, cache=False).labels,
        "a loop in memory": lambda: np.float32(
            [layer.unpack(payload)[0].label for payload in payloads]
        ),
    }
    yield interleave(
        "open images and read `labels`, no cache", labels, rounds=3, digest=np.ndarray.tobytes
    ).row()
    opening = {
        OURS: lambda: recordio.open(folder / "shards"),
        "a `stat` of each file": lambda: [*map(os.stat, (folder / "shards").iterdir())],
    }
    yield interleave("open 1,000 shards again", opening, rounds=9).row(floor=0.25, goal=0.5)
    yield own_frames(folder)
