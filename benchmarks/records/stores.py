"""The same payloads in every peer's own format, each opened with its best settings."""

import contextlib
import json
import os
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

import bagz
import lmdb
import numpy as np
import pyarrow as pa
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from benchmarks.harness import Elapsed
from laymap.bench.samples import write_records
from laymap.formats import recordio

BATCH = 256


class Size(NamedTuple):
    name: str
    count: int
    shortest: int
    longest: int
    column: int
    """Its place in a triple of targets."""


SIZES = (
    Size("100 B", 2_000_000, 50, 150, 0),
    Size("4 KB", 300_000, 2_000, 6_000, 1),
    Size("110 KB", 15_000, 55_000, 165_000, 2),
)

_key = struct.Struct("=Q").pack


def prepare(scratch, size):
    folder = scratch / f"records-{size.count}-{size.longest}"
    if not (folder / "done").exists():
        folder.mkdir(exist_ok=True)
        write_records(folder / "a.rec", size.count, size.shortest, size.longest)
        records = recordio.open(folder / "a.rec")
        with bagz.Writer(
            str(folder / "a.bagz"), bagz.Writer.Options(compression=bagz.CompressionNone())
        ) as out:
            for record in records:
                out.write(record.tobytes())
        write_array_record(folder, records)
        with lmdb.open(
            str(folder / "a.lmdb"),
            map_size=1 << 36,
            subdir=False,
            max_dbs=1,
            sync=False,
            lock=False,
        ) as store:
            table = store.open_db(b"records", integerkey=True)
            with store.begin(table, write=True) as transaction:
                pairs = ((_key(n), record.tobytes()) for n, record in enumerate(records))
                transaction.cursor().putmulti(pairs, append=True)
        data, offsets = records.gather(np.arange(len(records)))
        column = pa.Array.from_buffers(
            pa.large_binary(), len(records), [None, pa.py_buffer(offsets), pa.py_buffer(data)]
        )
        batch = pa.record_batch([column], ["payload"])
        with pa.ipc.new_file(str(folder / "a.arrow"), batch.schema) as out:
            out.write_batch(batch)
        (folder / "done").touch()
        os.sync()
    return folder


def write_array_record(folder, records):
    out = ArrayRecordWriter(str(folder / "a.array_record"), "group_size:1,uncompressed")
    for record in records:
        out.write(record.tobytes())
    out.close()


def open_bagz(folder):
    options = bagz.Reader.Options(
        compression=bagz.CompressionNone(),
        limits_storage=bagz.LimitsStorage.IN_MEMORY,
        max_parallelism=1,
    )
    return bagz.Reader(str(folder / "a.bagz"), options)


def open_array_record(folder, options="readahead_buffer_size:0,max_parallelism:0"):
    return ArrayRecordReader(str(folder / "a.array_record"), options, file_reader_buffer_size=4096)


def open_arrow(folder):
    return pa.ipc.open_file(pa.memory_map(str(folder / "a.arrow"))).get_batch(0).column(0)


@contextlib.contextmanager
def open_lmdb(folder):
    """Gives a function from positions to views."""
    with lmdb.open(
        str(folder / "a.lmdb"), subdir=False, max_dbs=1, readonly=True, lock=False, readahead=False
    ) as store:
        table = store.open_db(b"records", integerkey=True, create=False)
        with store.begin(table, buffers=True) as transaction:
            yield lambda positions: map(transaction.get, map(_key, positions))


def mxnet_python():
    return os.environ["LAYMAP_MXNET_PYTHON"]


@contextlib.contextmanager
def mxnet_process():
    """Gives a function that has real MXNet, in its own environment, time one job."""
    command = [mxnet_python(), str(Path(__file__).with_name("mxnet_side.py"))]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def ask(job, *arguments):
            print(json.dumps([job, *arguments], default=str), file=process.stdin, flush=True)
            return Elapsed(*json.loads(process.stdout.readline()))

        yield ask
