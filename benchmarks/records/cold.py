"""Random reads of data that is only on the disk."""

import itertools
import os
import statistics
import struct
import threading
from pathlib import Path

import numpy as np

from benchmarks.harness import OURS, interleave, settle
from benchmarks.records.stores import BATCH, open_array_record
from benchmarks.records.warm import Draws, checksum
from laymap import Sampler
from laymap.formats import recordio
from laymap.integrations.mxnet import MXIndexedRecordIO

PLAIN = "plain numpy.memmap"
AHEAD = "laymap batches"
DISK = "bare hints, all at once"


def bytes_read():
    lines = Path("/proc/self/io").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("read_bytes"))


def open_plain(path, offsets):
    """What a user would write: slices of a mapping, with no hints and no checks."""
    data, unpack = np.asarray(np.memmap(path, mode="r")).data, struct.Struct("<I").unpack_from

    def read(positions):
        return [
            data[at + 8 : at + 8 + unpack(data, at + 4)[0]] for at in offsets[positions].tolist()
        ]

    return read


def open_disk(path, offsets):
    """The disk's limit: all hints at once from two threads, then the same unchecked slices."""
    read, ends = open_plain(path, offsets), np.append(offsets[1:], path.stat().st_size)

    def batches(lists):
        with path.open("rb") as file:
            chosen = np.concatenate(lists)
            hints = map(
                os.posix_fadvise,
                itertools.repeat(file.fileno()),
                offsets[chosen].tolist(),
                (ends[chosen] - offsets[chosen]).tolist(),
                itertools.repeat(os.POSIX_FADV_WILLNEED),
            )
            (helper := threading.Thread(target=list, args=[hints])).start()
            list(hints)
            helper.join()
        return map(read, lists)

    return batches


def singly(path, size, mxnet, make_cold):
    """One record at a time, as a user's own `Dataset` and the MXNet layer read."""
    draws, readers, fetched = Draws(size.count, batches=4), {}, {}

    def before_side(name):
        readers.clear()
        make_cold("MXNet")
        readers[OURS] = recordio.open(path).__getitem__
        readers["layer"] = MXIndexedRecordIO(path.with_suffix(".idx"), path, "r").read_idx

    def side(name):
        def read():
            before = bytes_read()
            total = sum(checksum(map(readers[name], at)) for at in draws.lists)
            fetched[name] = (
                (bytes_read() - before) / draws.units / (size.shortest + size.longest) * 2
            )
            return total

        return read

    sides = {OURS: side(OURS), "layer": side("layer")}
    sides["MXNet"] = lambda: mxnet("read", path, draws.lists, True)
    timed = draws.time("", sides, before_side=before_side)
    for name, call in ((OURS, "`records[i]`"), ("layer", "`read_idx` of the MXNet layer")):
        note = f"reads {fetched[name]:.1f} times the bytes asked"
        yield timed.row(
            "MXNet", ours=name, work=f"cold {call}, {size.name}", floor=1.5, goal=3, note=note
        )


def run(folder, size, mxnet):
    path, target = folder / "a.rec", size.column
    offsets = np.array(recordio.open(path).offsets)
    draws, opened, fetched = Draws(size.count, batches=10), [], {}
    openers = {
        OURS: lambda: recordio.open(path).batch,
        AHEAD: lambda: recordio.open(path).batches,
        DISK: lambda: open_disk(path, offsets),
        PLAIN: lambda: open_plain(path, offsets),
        "array-record": lambda: open_array_record(folder).read,
        "array-record, threads": lambda: open_array_record(folder, "readahead_buffer_size:0").read,
        "MXNet": lambda: None,
    }

    def make_cold(name):
        opened.clear()
        settle(folder / "a.array_record" if "array-record" in name else path)
        opened.append(openers[name]())

    def side(name):
        def read():
            before = bytes_read()
            batches = (
                opened[0](draws.lists) if name in (AHEAD, DISK) else map(opened[0], draws.lists)
            )
            total = sum(map(checksum, batches))
            fetched.setdefault(name, []).append((bytes_read() - before) / draws.units)
            return total

        return read

    def note(*names):
        return "KB read per record: " + " and ".join(
            f"{statistics.median(fetched[name]) / 1000:,.1f}" for name in names
        )

    sides = {name: side(name) for name in openers if name != "MXNet"}
    if target == 1:
        sides["MXNet"] = lambda: mxnet("read", path, draws.lists, True)
    timed = draws.time(
        f"cold `batch` of {BATCH}, {size.name}", sides, before_side=make_cold, rounds=11
    )
    peers = ("array-record", "array-record, threads")
    yield timed.row(*peers, goal=2, note=note(OURS, peers[0]))
    yield timed.row(*peers, ours=AHEAD, work=f"cold `batches`, {size.name}", floor=1.1, goal=2)
    yield timed.row(
        PLAIN, floor=(5, 10, 3)[target], goal=(10, 20, 5)[target], note=note(OURS, PLAIN)
    )
    yield timed.row(DISK, ours=AHEAD, work=f"cold `batches`, {size.name}", note="the disk's limit")
    if target == 1:
        yield timed.row("MXNet", floor=5, goal=10)

    if target == 1:
        yield from singly(path, size, mxnet, make_cold)

    epoch = list(Sampler(size.count, BATCH).arrays())
    sides = {
        name: lambda: sum(checksum(opened[0](batch)) for batch in epoch) for name in (OURS, PLAIN)
    }
    work = f"cold shuffled epoch that fits in memory, {size.name}"
    yield interleave(
        work, sides, rounds=5, units=size.count, digest=int, before_side=make_cold
    ).row(floor=1)
