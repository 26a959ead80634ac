"""The torch loader: on warm data, in memory use, and on data that never stays in memory."""

import itertools
import os
import time
import zlib
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import OURS, Elapsed, Row, interleave, status_bytes
from benchmarks.training.inputs import record_set, scaled
from laymap.formats import recordio
from laymap.integrations.torch import Loader, Packed, collate

BATCH_SIZE = 256
WARM_COUNT_BY_SIZE = {100: 500_000, 4096: 100_000}
MEMORY_COUNT = 10_000_000
COLD_COUNT = 1_000_000
COLD_BATCHES = 160
COLD_MEMORY_BYTES = 250_000_000
COLD_WORKERS = 8


def features(record):
    """About the least that a transform can do, so that reading is not hidden behind it."""
    return record[:64].view(np.int32)


class InMemory(list):
    def __getitems__(self, positions):
        return [self[position] for position in positions]


def joined(payloads):
    offsets = np.zeros(len(payloads) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, payloads), np.int64, len(payloads)), out=offsets[1:])
    return Packed(torch.frombuffer(bytearray().join(payloads), dtype=torch.uint8), offsets)


def warm_row(records, size, workers, transform):
    def epoch(dataset, **options):
        loader = Loader(dataset, BATCH_SIZE, transform=transform, num_workers=workers, **options)
        return sum(int(batch[-1].sum()) for batch in loader)

    # Raw records are packed by one copy on our side, so the list gets its quickest way too.
    in_memory = InMemory(map(np.array if transform else bytes, records))
    shortcut = {} if transform else {"collate_fn": joined}
    timings = interleave(
        f"loader epoch, {size:,} B, {workers} workers, {'transformed' if transform else 'raw'}",
        {OURS: lambda: epoch(records), "a list in memory": lambda: epoch(in_memory, **shortcut)},
        rounds=5,
        units=len(records),
        digest=int,
    )
    return timings.row(floor=0.9, goal=1)


def worker_memory(samples):
    """RssAnon would miss the inherited pages that a forked worker comes to copy."""
    collate(samples)
    private = Path("/proc/self/smaps_rollup").read_text().split("Private_Dirty:")[1].split()[0]
    return os.getpid(), int(private) * 1024, status_bytes("VmPTE")


def memory_row(records):
    loader = Loader(records, 4096, collate_fn=worker_memory, num_workers=2)
    readings = list(loader)
    megabytes = np.array([figures for pid, *figures in readings if pid == readings[0][0]]) / 1e6
    (private, tables), (most_private, most_tables) = megabytes[0], megabytes.max(axis=0)
    return Row(
        f"memory of one worker over an epoch of {len(records):,} records",
        note=f"private: {private:.1f} MB at the first batch, at most "
        f"{most_private:.1f} MB; page tables: {tables:.1f} MB, at most {most_tables:.1f} MB",
    )


class PlainMapping:
    """The simplest reader there is; it checks nothing."""

    def __init__(self, path):
        self.data = np.memmap(path, np.uint8, "r")
        self.starts = np.loadtxt(path.with_suffix(".idx"), np.int64, usecols=1) + 8

    def __len__(self):
        return len(self.starts)

    def __getitem__(self, position):
        start = self.starts[position]
        return self.data[start : start + self.data[start - 4 : start].view("<u4")[0]]


def evict(path):
    """Pages that a live process has mapped stay, so each run has workers of its own."""
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def checksum_and_disk_bytes(samples):
    checksum = zlib.crc32(np.concatenate(samples))
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return checksum, os.getpid(), int(counters["read_bytes"])


def cold_row(path):
    batches, disk_bytes = min(COLD_BATCHES, scaled(COLD_COUNT) // BATCH_SIZE), {}
    datasets = {OURS: recordio.open(path), "plain numpy.memmap": PlainMapping(path)}

    def read(name):
        options = {"collate_fn": checksum_and_disk_bytes, "num_workers": COLD_WORKERS}
        running = iter(Loader(datasets[name], BATCH_SIZE, **options))
        total, read_at_eviction, read_by_worker, start = 0, 0, {}, time.perf_counter()
        for checksum, worker, read_so_far in itertools.islice(running, batches):
            total += checksum
            read_by_worker[worker] = read_so_far
            if sum(read_by_worker.values()) > read_at_eviction + COLD_MEMORY_BYTES:
                read_at_eviction = sum(read_by_worker.values())
                evict(path)
        disk_bytes[name] = sum(read_by_worker.values()) / (batches * BATCH_SIZE)
        return Elapsed(time.perf_counter() - start, total)

    timings = interleave(
        f"{COLD_WORKERS} workers on 4 GB of records, evicted whenever 250 MB were read",
        {name: lambda name=name: read(name) for name in datasets},
        rounds=3,
        units=batches * BATCH_SIZE,
        digest=int,
        before_side=lambda _: evict(path),
    )
    if not min(disk_bytes.values()):
        raise AssertionError(f"nothing was read from a disk; is {path.parent} in memory?")
    figures = ", ".join(f"{name} {size / 1000:.1f} KB" for name, size in disk_bytes.items())
    return timings.row(note=f"read from disk for each record: {figures}")


def run(scratch):
    for size, count in WARM_COUNT_BY_SIZE.items():
        with recordio.open(record_set(scratch, scaled(count), size)) as records:
            for workers, transform in itertools.product((0, 2), (None, features)):
                yield warm_row(records, size, workers, transform)
    yield memory_row(recordio.open(record_set(scratch, scaled(MEMORY_COUNT), 100)))
    yield cold_row(record_set(scratch, scaled(COLD_COUNT), 4096))
