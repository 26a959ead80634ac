"""WebDataset shards against wids, and zip files against zipfile."""

import collections
import io
import tarfile
import time
import zipfile
import zlib

import numpy as np

from benchmarks.harness import OURS, in_fresh_process, interleave
from laymap.formats import archive, webdataset

SETS = ((4_000, 40_000), (110_000, 2_000))
"""The bytes of a payload, and how many there are."""
SHARDS = 10
GROWTH = 10
BATCH, BATCHES = 256, 8
ROUNDS = 7

REOPENING = """
import json, sys
from benchmarks.harness import status_bytes
from laymap.formats import archive, webdataset

opener = archive.open if sys.argv[1].endswith(".zip") else webdataset.open
before = status_bytes()
records = opener(sys.argv[1:])
records[len(records) // 2]
print(json.dumps(status_bytes() - before))
"""


def run(scratch):
    for size, count in SETS:
        shards, stored = write_shards(scratch, size, count), write_zip(scratch, size, count)
        kind = f"{size // 1000} KB"
        yield random_reads(f"WebDataset, random samples of {kind}", shards, count, SAMPLES, 5, 10)
        yield indexing(f"WebDataset, first index, samples of {kind}", shards, count)
        yield random_reads(f"zip, stored, random members of {kind}", stored, count, MEMBERS, 3, 8)
        yield opening_zip(f"zip, first index, members of {kind}", stored, count)
    size, count = SETS[0]
    deflated = write_zip(scratch, size, count // GROWTH, zipfile.ZIP_DEFLATED)
    work = f"zip, deflated, random members of {size // 1000} KB"
    yield random_reads(work, deflated, count // GROWTH, MEMBERS)
    yield growth("WebDataset", webdataset.open, write_shards, scratch)
    yield growth("zip", archive.open, write_zip, scratch)


def slow_disk_cases(scratch):
    size, count = SETS[1]
    return [
        (
            "WebDataset samples of 110 KB",
            "wids",
            write_shards(scratch, size, count),
            *map(consuming, SAMPLES.values()),
            count,
        ),
        (
            "zip members of 110 KB",
            "zipfile",
            write_zip(scratch, size, count),
            *map(consuming, MEMBERS.values()),
            count,
        ),
    ]


def payloads(size, count):
    """Of sizes within a quarter of `size`. Sixteen letters make them shrink to about half."""
    chance = np.random.default_rng(0)
    pool = chance.integers(97, 113, 4 * size, np.uint8).tobytes()
    starts, sizes = chance.integers(0, size, count), chance.integers(3 * size, 5 * size, count) // 4
    return (pool[start : start + own] for start, own in zip(starts, sizes, strict=True))


def write_shards(scratch, size, count):
    """With no pax headers, which is the form that wids indexes fastest."""
    paths = [scratch / f"samples-{size}-{count}-{shard}.tar" for shard in range(SHARDS)]
    if not paths[-1].exists():
        bodies = payloads(size, count)
        for shard, path in enumerate(paths):
            with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as out:
                for number in range(count // SHARDS):
                    for field, data in (("cls", b"%d" % number), ("jpg", next(bodies))):
                        member = tarfile.TarInfo(f"{shard:02}{number:07}.{field}")
                        member.size = len(data)
                        out.addfile(member, io.BytesIO(data))
        time.sleep(0.1)  # The cache does not trust a file that has only just changed.
    return paths


def write_zip(scratch, size, count, method=zipfile.ZIP_STORED):
    if not (path := scratch / f"members-{size}-{count}-{method}.zip").exists():
        with zipfile.ZipFile(path, "w", method) as out:
            for number, data in enumerate(payloads(size, count)):
                out.writestr(f"train/{number % 100}/{number}.jpg", data)
        time.sleep(0.1)
    return [path]


def checksum(bodies):
    return sum(map(zlib.crc32, bodies))


def consuming(opener):
    """An opener whose reader goes through every byte, which is when a view meets the disk."""

    def open_reader(paths):
        read = opener(paths)
        return lambda positions: checksum(read(positions))

    return open_reader


def our_samples(paths):
    samples = webdataset.open(paths)
    return lambda positions: [
        own[field] for own in samples.batch(positions) for field in ("cls", "jpg")
    ]


def wids_shards(paths):
    from wids.wids import IndexedTarSamples

    return [IndexedTarSamples(path=str(path)) for path in paths]


def wids_samples(paths):
    """Its shard reader, without the look-up, cache and decoding of `ShardListDataset`."""
    shards = wids_shards(paths)
    each = len(shards[0])
    return lambda positions: [
        own[field].getvalue()
        for own in (shards[position // each][position % each] for position in positions)
        for field in (".cls", ".jpg")
    ]


def our_members(paths):
    members = archive.open(paths)
    return members.batch


def zipfile_members(paths):
    file = zipfile.ZipFile(*paths)
    members = file.infolist()
    return lambda positions: [file.read(members[position]) for position in positions]


SAMPLES = {OURS: our_samples, "wids": wids_samples}
MEMBERS = {OURS: our_members, "zipfile": zipfile_members}


def random_reads(work, paths, count, openers, floor=None, goal=None):
    chance, batches = np.random.default_rng(0), []

    def draw():
        batches[:] = chance.integers(count, size=(BATCHES, BATCH)).tolist()

    readers = {name: opener(paths) for name, opener in openers.items()}
    for read in readers.values():
        for start in range(0, count, BATCH):
            checksum(read(list(range(start, min(start + BATCH, count)))))

    def side(read):
        """Like a training loop, it drops each batch for the next."""
        return lambda: collections.deque(map(read, batches), maxlen=1).pop()

    sides = {name: side(read) for name, read in readers.items()}
    options = {"units": BATCHES * BATCH, "digest": checksum, "before_round": draw}
    return interleave(work, sides, rounds=2 * ROUNDS, **options).row(floor=floor, goal=goal)


def memory_note(paths):
    return (
        f"reopened, it takes {in_fresh_process(REOPENING, *paths) / 1e6:.1f} MB of private memory"
    )


def indexing(work, paths, count):
    sides = {
        OURS: lambda: len(webdataset.open(paths, cache=False)),
        "wids": lambda: sum(map(len, wids_shards(paths))),
    }
    timings = interleave(work, sides, rounds=ROUNDS, units=count, digest=int)
    return timings.row(floor=1.5, goal=3, note=memory_note(paths))


def opening_zip(work, paths, count):
    sides = {
        OURS: lambda: len(archive.open(paths, cache=False)),
        "zipfile": lambda: len(zipfile.ZipFile(*paths).infolist()),
    }
    timings = interleave(work, sides, rounds=ROUNDS, units=count, digest=int)
    return timings.row(note=memory_note(paths))


def growth(name, opener, write, scratch):
    size, count = SETS[0]
    small, large = write(scratch, size, count // GROWTH), write(scratch, size, count)
    sides = {
        OURS: lambda: opener(small, cache=False),
        f"{GROWTH} times the members": lambda: opener(large, cache=False),
    }
    timings = interleave(f"{name}, growth of indexing", sides, rounds=ROUNDS)
    return timings.row(note=f"the ratio is of time; {GROWTH} is linear")
