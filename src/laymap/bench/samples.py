"""Generated inputs, for a run without a path."""

import numpy as np

from laymap.formats import recordio
from laymap.storage import StrPath

_POOL_BYTES = 1 << 24


def write_records(path: StrPath, count: int, shortest: int, longest: int) -> None:
    """Write a set of seeded random payloads, with lengths spread evenly over a range."""
    chance = np.random.default_rng(0)
    pool = chance.bytes(_POOL_BYTES + longest)
    lengths = chance.integers(shortest, longest, count, endpoint=True)
    starts = chance.integers(_POOL_BYTES, size=count)
    with recordio.Writer(path) as out:
        for start, length in zip(starts.data, lengths.data, strict=True):
            out.write(pool[start : start + length])
