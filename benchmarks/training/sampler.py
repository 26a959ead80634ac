"""An epoch of positions, against cutting up numpy's permutation, which holds 8 bytes a record."""

import collections
import itertools

import numpy as np

from benchmarks.harness import OURS, interleave
from benchmarks.training.inputs import scaled
from laymap import Sampler

COUNT = 10_000_000
COUNT_BY_BATCH_SIZE = {1: 1_000_000, 8: COUNT, 256: COUNT, 4096: COUNT}


def permutation_batches(count, batch_size):
    order = np.random.default_rng(0).permutation(count)
    return (order[start : start + batch_size] for start in range(0, count, batch_size))


def drain(batches):
    collections.deque(batches, maxlen=0)


def epoch_rows(count, batch_size):
    def sampler():
        return Sampler(count, batch_size)

    def permutation():
        return permutation_batches(count, batch_size)

    work = f"shuffle {count:,} positions into batches of {batch_size:,}"
    as_arrays = {OURS: lambda: drain(sampler().arrays()), "numpy": lambda: drain(permutation())}
    as_lists = {
        OURS: lambda: drain(sampler()),
        "numpy": lambda: drain(map(np.ndarray.tolist, permutation())),
    }
    for kind, sides in ("arrays", as_arrays), ("lists", as_lists):
        yield interleave(f"{work}, as {kind}", sides, rounds=5, units=count).row()


def growth_row():
    batches = scaled(4000)
    sides = {
        name: lambda count=count: drain(itertools.islice(Sampler(count, 256).arrays(), batches))
        for name, count in {OURS: 10**10, f"the same of {COUNT:,}": COUNT}.items()
    }
    return interleave("first batches of 10^10 positions", sides, units=batches * 256).row()


def run(scratch):
    for batch_size, count in COUNT_BY_BATCH_SIZE.items():
        yield from epoch_rows(scaled(count), batch_size)
    yield growth_row()
