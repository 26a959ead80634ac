"""Random reads of data that is in the page cache."""

import collections
import gc
import time
import zlib

import numpy as np
import pyarrow as pa

import laymap
from benchmarks.harness import OURS, Elapsed, evict, in_fresh_process, interleave
from benchmarks.records.stores import BATCH, open_array_record, open_arrow, open_bagz, open_lmdb
from laymap.formats import recordio

PEERS = ("bagz", "lmdb", "pyarrow", "array-record")
IN_MEMORY = "list of bytes"
VIEWS = "slicing alone"


def checksum(payloads):
    return payloads if isinstance(payloads, int) else sum(map(zlib.crc32, payloads))


class Draws:
    """Fresh random batches for each round, in the forms that the sides take best."""

    def __init__(self, count, batches=120, size=BATCH):
        self.chance, self.count, self.shape = np.random.default_rng(1), count, (batches, size)
        self.units = batches * size
        self.draw()

    def draw(self):
        self.arrays = list(self.chance.integers(self.count, size=self.shape))
        self.lists = [positions.tolist() for positions in self.arrays]

    def each(self, read, form="lists"):
        """A side that reads every batch, and keeps only the last, as a training loop does."""
        return lambda: collections.deque(map(read, getattr(self, form)), maxlen=1)[0]

    def time(self, work, sides, digest=checksum, **options):
        return interleave(
            work, sides, units=self.units, digest=digest, before_round=self.draw, **options
        )


def bare_views(data, starts, stops, draws):
    """Time making the arrays alone, with their bounds given and no frame checked."""
    bounds = [(starts[positions].data, stops[positions].data) for positions in draws.arrays]
    started = time.perf_counter()
    for firsts, lasts in bounds:
        views = [data[start:stop] for start, stop in zip(firsts, lasts, strict=True)]
    return Elapsed(time.perf_counter() - started, views)


def planned(records, batch_sides, size, batch_size, floor):
    """`batches` against each peer's best call for one batch, over the same stream of batches."""
    draws = Draws(len(records), (30_720, 30_720, 7_680)[size.column] // batch_size, batch_size)
    sides = {name: draws.each(*batch_sides[name]) for name in PEERS[:3]}
    sides[OURS] = lambda: collections.deque(records.batches(draws.arrays), maxlen=1)[0]
    timed = draws.time(f"warm `batches` of {batch_size}, {size.name}", sides, rounds=15)
    return timed.row(floor=floor, goal=2.5 if batch_size < BATCH else (1, 4, 4)[size.column])


def padded(records, column, draws):
    def through_arrow(positions):
        _, offsets, data = column.take(positions).buffers()
        lengths = np.diff(np.frombuffer(offsets, np.int64, len(positions) + 1))
        rows = np.zeros((len(positions), lengths.max()), np.uint8)
        rows[np.arange(rows.shape[1]) < lengths[:, None]] = np.frombuffer(
            data, np.uint8, lengths.sum()
        )
        return rows

    sides = {
        OURS: draws.each(lambda at: records.padded(at)[0], "arrays"),
        "pyarrow take, then padding": draws.each(through_arrow, "arrays"),
    }
    timed = draws.time(f"warm `padded` of {BATCH}, 100 B", sides, zlib.crc32, rounds=15)
    return timed.row(floor=1.4, goal=2)


PAGE_TABLES = """
import json, sys, zlib, laymap
from benchmarks.harness import status_bytes
records = laymap.open(sys.argv[1])
before = status_bytes("VmPTE")
sum(map(zlib.crc32, records))
print(json.dumps((status_bytes("VmPTE") - before) / records.stored_bytes * 1e3))
"""


def prefetched(folder, size):
    """In-memory speed without the memory: every byte of a batch is used, after our own prefetch."""
    gc.collect()
    evict(folder / "a.rec")
    records = recordio.open(folder / "a.rec")
    laymap.prefetch(records)
    loaded = [record.tobytes() for record in records]
    draws = Draws(len(records), batches=(120, 120, 30)[size.column])
    sides = {
        OURS: lambda: sum(map(checksum, records.batches(draws.arrays))),
        IN_MEMORY: lambda: sum(checksum([loaded[n] for n in at]) for at in draws.lists),
    }
    timed = draws.time(f"warm `batches`, every byte consumed, {size.name}", sides, rounds=15)
    tables = in_fresh_process(PAGE_TABLES, folder / "a.rec")
    yield timed.row(floor=0.9, goal=1, note=f"page tables of a worker: {tables:.2f} MB per GB")


def run(folder, size, mxnet):
    for file in folder.glob("a.*"):  # In order, which fills the cache as a copy or download does.
        evict(file)
        with file.open("rb", buffering=0) as stream:
            while stream.read(1 << 20):
                pass
    records, column = recordio.open(folder / "a.rec"), open_arrow(folder)
    bag, array_record = open_bagz(folder), open_array_record(folder)
    loaded = [record.tobytes() for record in records]
    target = size.column
    draws = Draws(len(records), batches=(120, 120, 30)[target])
    with open_lmdb(folder) as lookup:
        # Fill every side's page tables.
        for start in range(0, len(records), 1024):
            part = np.arange(start, min(start + 1024, len(records)))
            checksum(lookup(part.tolist())), column.take(part), bag.read_indices(part)
        batch_sides = {
            OURS: (records.batch, "arrays"),
            "bagz": (bag.read_indices, "arrays"),
            "lmdb": (lambda at: list(lookup(at)), "lists"),
            "pyarrow": (lambda at: column.take(at).to_pylist(), "arrays"),
            "array-record": (array_record.read, "lists"),
            IN_MEMORY: (lambda at: [loaded[n] for n in at], "lists"),
        }
        sides = {name: draws.each(*side) for name, side in batch_sides.items()}
        sides["MXNet"] = lambda: mxnet("read", folder / "a.rec", draws.lists, False)
        data, starts = np.asarray(np.memmap(folder / "a.rec", mode="r")), records.offsets + 8
        stops = starts + list(map(len, loaded))
        sides[VIEWS] = lambda: bare_views(data, starts, stops, draws)
        timed = draws.time(f"warm batch of {BATCH}, {size.name}", sides, rounds=15)
        yield timed.row(*PEERS, goal=(1, 4, 4)[target])
        note = "the limit for arrays: no index or frame is read"
        yield timed.row(*PEERS, ours=VIEWS, work=f"{VIEWS}, {size.name}", note=note)
        if target == 1:
            yield timed.row("MXNet", floor=20, goal=40)

        # Timed apart: in one round with the above, each would warm the caches for the other.
        from_lists = {name: draws.each(batch_sides[name][0]) for name in (OURS, *PEERS)}
        yield draws.time(f"{timed.work}, positions in a list", from_lists).row()

        singles = {
            OURS: lambda at: [records[n] for n in at],
            "bagz": lambda at: [bag[n] for n in at],
            "lmdb": lambda at: list(lookup(at)),
            "pyarrow": lambda at: [column[n].as_py() for n in at],
            "array-record": lambda at: [array_record.read([n])[0] for n in at],
        }
        single_sides = {name: draws.each(read) for name, read in singles.items()}
        timed = draws.time(
            f"warm single record, {size.name}", single_sides | {"MXNet": sides["MXNet"]}, rounds=15
        )
        yield timed.row(*PEERS, floor=(0.7, 1, 1.1)[target], goal=2)
        if target == 1:
            yield timed.row("MXNet", floor=8, goal=15)

        for batch_size, floor in ((8, 1.7), (32, 1.4), (BATCH, (0.7, 2.5, 2.5)[target])):
            if not target or batch_size == BATCH:
                yield planned(records, batch_sides, size, batch_size, floor)

    if not target:
        yield padded(records, column, draws)
    gathers = {
        OURS: draws.each(lambda at: records.gather(at)[0], "arrays"),
        "pyarrow take": draws.each(lambda at: column.take(at).buffers()[2], "arrays"),
    }
    yield draws.time(
        f"`gather` of {BATCH}, {size.name}", gathers, lambda data: zlib.crc32(pa.py_buffer(data))
    ).row()
    part = len(records) // 10
    scans = {
        OURS: lambda: checksum(records[:part]),
        "bagz": lambda: checksum(bag[:part].read()),
        "pyarrow": lambda: checksum(column[:part].to_pylist()),
    }
    yield interleave(
        f"scan in order, consumed, {size.name}", scans, units=part, digest=checksum
    ).row()
    for batch_size in (1, 8, 4096) if target < 2 else (8,):
        draws = Draws(len(records), 4096 // batch_size * 2, batch_size)
        form = "arrays" if batch_size > BATCH else "lists"
        sides = {name: draws.each(batch_sides[name][0], form) for name in (OURS, "bagz", "pyarrow")}
        yield draws.time(f"warm batch of {batch_size:,}, {size.name}", sides).row()
