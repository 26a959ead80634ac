"""Record sets of random bytes, kept in the scratch folder between runs."""

import numpy as np

from laymap.formats import recordio

SCALE = 1.0
"""Multiplies the number of records in every measurement of training."""


def scaled(count):
    return max(1, round(count * SCALE))


def record_set(scratch, count, mean_bytes):
    """Lengths vary by a quarter either way, so that no fixed-size shortcut applies."""
    path = scratch / f"training-{count}x{mean_bytes}.rec"
    if not path.exists():
        chance = np.random.default_rng(0)
        pool = chance.bytes((1 << 20) + 2 * mean_bytes)
        starts = chance.integers(1 << 20, size=count)
        stops = starts + chance.integers(mean_bytes * 3 // 4, mean_bytes * 5 // 4, count)
        with recordio.Writer(path) as out:
            for start, stop in zip(starts, stops, strict=True):
                out.write(pool[start:stop])
    return path
