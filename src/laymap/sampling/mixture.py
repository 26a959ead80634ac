"""Several datasets, mixed in given proportions."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from laymap.sampling.arguments import checksum, integer, relative_weights
from laymap.sampling.base import BaseSampler
from laymap.sampling.iteration import Plan
from laymap.sampling.permutation import Positions, map_by_cycle, permute
from laymap.sampling.split import FixedSplit


class MixtureSampler(BaseSampler):
    """Batches of positions in a concatenation of datasets, each drawn from in its proportion.

    The datasets are interleaved evenly, so every batch is close to the proportions. Each is read
    in a shuffled order that carries on from epoch to epoch, and repeats only when it is used up.
    Memory is constant.

    Args:
        counts: The length of each dataset, in the order of the concatenation.
        weights: Each dataset's proportion of the draws, on any scale.
        batch_size: Records for one rank in one step.
        count: Draws in an epoch, over all ranks; by default `sum(counts)`.
        seed: As for `Sampler`, like `rank`, `world_size` and `drop_last`.

    Raises:
        ValueError: `counts` and `weights` differ in length, or a dataset with a weight above 0 is
            empty or would get no draw.

    Example:
        >>> batch = next(iter(MixtureSampler([1000, 10], [3, 1], batch_size=8)))
        >>> sum(position >= 1000 for position in batch)
        2
    """

    _KIND = "MixtureSampler"

    batch_size: int

    def __init__(
        self,
        counts: Iterable[int],
        weights: ArrayLike,
        batch_size: int,
        count: int | None = None,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
    ) -> None:
        self._sizes = [integer(f"counts[{index}]", size, 0) for index, size in enumerate(counts)]
        records = integer("the sum of counts", sum(self._sizes), 0)
        count = integer("count", records if count is None else count, 0)
        proportions = relative_weights(weights).tolist()
        if len(proportions) != len(self._sizes):
            raise ValueError(f"there are {len(self._sizes)} counts and {len(proportions)} weights")
        self._quotas = _apportion(count, proportions)
        for index in np.flatnonzero(proportions):
            if not self._sizes[index]:
                raise ValueError(f"dataset {index} is empty, so its weight must be 0")
            if not self._quotas[index]:
                raise ValueError(
                    f"dataset {index} would get none of an epoch's {count:,} draws; "
                    "pass a larger count or weight"
                )
        self.batch_size = integer("batch_size", batch_size, 1)
        self._split = FixedSplit(count, drop_last, self.batch_size)
        self._checksum = checksum(self._sizes, self._quotas)
        super().__init__(records, count, seed, rank, world_size)

    def _make_plan(self, epoch: int) -> Plan:
        order = functools.partial(_interleave, self._sizes, self._quotas, self._seed, epoch)
        return Plan(order, self._split)


def _apportion(total: int, weights: Sequence[float]) -> list[int]:
    """Whole shares of `total`, by the method of largest remainders."""
    scale = total / sum(map(Fraction, weights))
    exact = [Fraction(weight) * scale for weight in weights]
    shares = [int(share) for share in exact]
    by_remainder = sorted(range(len(shares)), key=lambda index: shares[index] - exact[index])
    for index in by_remainder[: total - sum(shares)]:
        shares[index] += 1
    return shares


def _interleave(
    sizes: Sequence[int], quotas: Sequence[int], seed: int, epoch: int, draws: Positions
) -> Positions:
    """Each dataset in turn takes evenly spaced draws from those that the earlier ones left."""
    positions, open_slots, total = np.empty_like(draws), np.arange(len(draws)), sum(quotas)
    if total**2 >> 63:
        draws = draws.astype(object)  # The products below would overflow.
    for index, start in enumerate(itertools.accumulate(sizes[:-1], initial=0)):
        if not (quota := quotas[index]):
            continue
        earlier = draws * quota // total
        taken = (draws + 1) * quota // total > earlier
        if taken.any():
            key, offsets = f"{seed}/{index}", earlier[taken].astype(np.int64)
            positions[open_slots[taken]] = start + _read(sizes[index], key, epoch * quota, offsets)
        open_slots, draws, total = open_slots[~taken], (draws - earlier)[~taken], total - quota
    return positions


def _read(size: int, key: str, first: int, offsets: Positions) -> Positions:
    """The items at `first + offsets` of an endless stream of shuffles of `range(size)`."""
    passes, within = divmod(first, size)
    return map_by_cycle(
        offsets + within, size, lambda part, cycle: permute(part, size, f"{key}/{passes + cycle}")
    )
