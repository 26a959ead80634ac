"""Record sets: warm and cold reads, opening and writing, and the cases off the beaten track."""

import ctypes

from benchmarks.records import cold, files, variants, warm
from benchmarks.records.stores import SIZES, mxnet_process, prepare


def keep_freed_memory():
    """Stop glibc from returning large blocks, which would slow every peer that copies."""
    trim_threshold, mmap_threshold = -1, -3
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)


def run(scratch):
    keep_freed_memory()
    with mxnet_process() as mxnet:
        for size in SIZES:
            folder = prepare(scratch, size)
            yield from warm.run(folder, size, mxnet)
            yield from warm.prefetched(folder, size)
            yield from cold.run(folder, size, mxnet)
            yield from files.writing(folder, size, mxnet)
        yield from files.opening(scratch)
        yield from variants.run(scratch, mxnet)
