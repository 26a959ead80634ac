"""Batches of records of similar length, for speech and text."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from laymap.sampling.arguments import checksum, magnitudes
from laymap.sampling.base import BaseSampler
from laymap.sampling.iteration import Plan
from laymap.sampling.permutation import permute
from laymap.sampling.split import VariableSplit

_BUCKET_RATIO = 0.9
"""The shortest record of a bucket over its longest. It bounds the padding."""


class BucketSampler(BaseSampler):
    """Every record once in an epoch, in batches with `len(batch) * longest <= max_total`.

    Records within a tenth of each other's length form a bucket. Each epoch shuffles the records of
    every bucket and then all the batches. The number of batches is the same in every epoch.

    Args:
        lengths: One for each record, in any unit: tokens, frames, seconds or bytes.
        max_total: The most that one rank's batch may hold once padded, in the same unit.
        seed: As for `Sampler`, like `rank` and `world_size`.
        shuffle: False gives the records from the longest to the shortest.
        drop_last: Leave out the last batches that do not go round the ranks. By default they are
            cut into smaller ones.

    Raises:
        ValueError: A record is longer than `max_total`, or the records cannot go round the ranks.

    Example:
        >>> list(BucketSampler([3, 9, 2, 10, 3], max_total=20, shuffle=False))
        [[3, 1], [0, 4, 2]]
    """

    _KIND = "BucketSampler"

    def __init__(
        self,
        lengths: ArrayLike,
        max_total: float,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
    ) -> None:
        lengths = magnitudes("lengths", lengths)
        if not 0 < max_total < np.inf:
            raise ValueError(f"max_total must be finite and above 0, not {max_total}")
        if lengths.max(initial=0) > max_total:
            raise ValueError(
                f"record {lengths.argmax()} has length {lengths.max():,.15g}, more than "
                f"max_total={max_total:,}; raise that, or select the shorter records"
            )
        self.shuffle = bool(shuffle)
        self._drop_last = drop_last
        self._longest_first = np.argsort(-lengths, kind="stable").astype(np.int64, copy=False)
        self._buckets = list(_buckets(lengths[self._longest_first], float(max_total)))
        self._checksum = checksum(lengths, max_total, self.shuffle)
        super().__init__(len(lengths), len(lengths), seed, rank, world_size)

    def _make_plan(self, epoch: int) -> Plan:
        key, count = self._key(epoch), self._count
        order = self._longest_first
        firsts = (np.arange(bucket.start, bucket.stop, bucket.step) for bucket in self._buckets)
        bounds = np.concatenate([*firsts, [count]])
        starts, sizes = bounds[:-1], np.diff(bounds)
        if self.shuffle:
            order = order.copy()
            for bucket in self._buckets:
                members = order[bucket.start : bucket.stop]
                size = len(members)
                members[:] = members[permute(np.arange(size), size, f"{key}/{bucket.start}")]
            batches = permute(np.arange(len(sizes)), len(sizes), key)
            starts, sizes = starts[batches], sizes[batches]
            order = order[np.arange(count) + np.repeat(starts - (sizes.cumsum() - sizes), sizes)]
        return Plan(order.take, VariableSplit(count, self._drop_last, sizes.cumsum()))


def _buckets(descending: NDArray[np.float64], max_total: float) -> Iterator[range]:
    """Cut sorted lengths into buckets of whole batches. A range's step is its batch size."""
    start, count = 0, len(descending)
    negated = -descending
    while start < count:
        longest = float(descending[start])
        batch_size = int(min(max_total // longest, count)) if longest else count
        similar = int(negated.searchsorted(-longest * _BUCKET_RATIO, "right")) - start
        stop = min(start + max(similar // batch_size, 1) * batch_size, count)
        yield range(start, stop, batch_size)
        start = stop
