"""Opening a large set, and writing one."""

import os
import shutil
import statistics
import sys
import time
import zlib
from pathlib import Path
from unittest import mock

from benchmarks.harness import OURS, Elapsed, Row, in_fresh_process, interleave
from benchmarks.records.stores import mxnet_python
from laymap.bench.samples import write_records
from laymap.formats import recordio
from laymap.integrations.mxnet import MXIndexedRecordIO

OPENED_RECORDS = 10_000_000
WRITTEN_BYTES = 200_000_000

OPEN = """
import json, sys, time
from benchmarks.harness import status_bytes
path, how = sys.argv[1:]
if how == "MXNet":
    from mxnet.recordio import MXIndexedRecordIO
    read = lambda: MXIndexedRecordIO(path[:-4] + ".idx", path, "r")
    first = lambda opened: opened.read_idx(5)
else:
    sys.modules.update({"pyarrow": None} if how == "no pyarrow" else {})
    from laymap.formats import recordio
    read = lambda: recordio.open(path, index=how != "no index")
    first = lambda opened: opened[5]
memory, started = status_bytes(), time.perf_counter()
opened = read()
payload = first(opened)
print(json.dumps([time.perf_counter() - started, bytes(payload).hex(), status_bytes() - memory]))
"""


def opening(scratch):
    memory, again = {}, {}

    def side(path, how, cached=False):
        def run():
            own_cache = scratch / f"cache-{cached}"
            if not cached:
                shutil.rmtree(own_cache, ignore_errors=True)
            with mock.patch.dict(os.environ, LAYMAP_CACHE=str(own_cache)):
                python = mxnet_python() if how == "MXNet" else sys.executable
                seconds, payload, grown = in_fresh_process(OPEN, path, how, python=python)
            memory.setdefault((path, how, cached), []).append(grown)
            return Elapsed(seconds, payload)

        return run

    for count in (OPENED_RECORDS // 10, OPENED_RECORDS):
        path = scratch / f"opened-{count}.rec"
        if not path.exists():
            write_records(path, count, 20, 46)
            time.sleep(0.1)
        sides = {OURS: side(path, OURS), "again": side(path, OURS, cached=True)}
        if count == OPENED_RECORDS:
            sides |= {how: side(path, how) for how in ("MXNet", "no pyarrow", "no index")}
        timed = again[count] = interleave(f"open {count:,} records", sides, rounds=3, digest=str)
    yield timed.row("MXNet", work=f"{timed.work}, first time", floor=4, goal=12)
    yield timed.row(
        "MXNet", ours="no pyarrow", work=f"{timed.work}, first time, no pyarrow", floor=4, goal=12
    )
    yield timed.row("MXNet", ours="no index", work=f"{timed.work}, first time, no `.idx`")
    ours, theirs = (
        statistics.median(memory[path, *key]) / 1e6 for key in ((OURS, True), ("MXNet", False))
    )
    note = f"{ours:.1f} MB private against {theirs:,.0f} MB"
    yield timed.row(
        "MXNet", ours="again", work=f"{timed.work}, again", floor=500, goal=2000, note=note
    )
    first, later = (
        timed.median(name) / again[count // 10].median(name) for name in (OURS, "again")
    )
    yield Row(
        "open ten times the records", note=f"{first:.1f} times as long at first, {later:.1f} again"
    )


def writing(folder, size, mxnet):
    count = min(WRITTEN_BYTES // size.longest, 300_000)
    payloads = [record.tobytes() for record in recordio.open(folder / "a.rec")[:count]]
    target = folder.parent / "written.rec"

    def ours():
        with recordio.Writer(target) as out:
            for payload in payloads:
                out.write(payload)
        return target

    def through_layer():
        with MXIndexedRecordIO(target.with_suffix(".idx"), target, "w") as out:
            for key, payload in enumerate(payloads):
                out.write_idx(key, payload)
        return target

    def digest_and_remove(path):
        files = [Path(path), Path(path).with_suffix(".idx")]
        checksums = [zlib.crc32(file.read_bytes()) for file in files]
        for file in files:
            file.unlink()
        return checksums

    sides = {
        OURS: ours,
        "layer": through_layer,
        "MXNet": lambda: mxnet("write", folder / "a.rec", count, target),
    }
    with mock.patch("os.fsync"):
        timed = interleave(
            f"write records, {size.name}", sides, units=count, rounds=7, digest=digest_and_remove
        )
    yield timed.row("MXNet", floor=1.5, goal=4)
    yield timed.row("MXNet", ours="layer", work=f"`write_idx` of the MXNet layer, {size.name}")
