"""Draws with replacement, by weight."""

import functools

import numpy as np
from numpy.typing import ArrayLike, NDArray

from laymap.sampling.arguments import checksum, integer, relative_weights
from laymap.sampling.base import BaseSampler
from laymap.sampling.iteration import Plan
from laymap.sampling.permutation import Positions, random_fractions
from laymap.sampling.split import FixedSplit


class WeightedSampler(BaseSampler):
    """Batches of independent draws, in which record `i` has a chance proportional to `weights[i]`.

    Args:
        weights: One for each record. A record of weight 0 never comes.
        batch_size: Records for one rank in one step.
        count: Draws in an epoch, over all ranks; by default as many as there are records.
        seed: As for `Sampler`, like `rank`, `world_size` and `drop_last`.

    Raises:
        ValueError: A weight is negative or not finite, or all are 0.

    Example:
        >>> labels = np.array([0, 0, 0, 1])
        >>> sampler = WeightedSampler(1 / np.bincount(labels)[labels], 32, count=1000)
    """

    _KIND = "WeightedSampler"

    batch_size: int

    def __init__(
        self,
        weights: ArrayLike,
        batch_size: int,
        count: int | None = None,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
    ) -> None:
        weights = relative_weights(weights)
        count = len(weights) if count is None else integer("count", count, 0)
        self.batch_size = integer("batch_size", batch_size, 1)
        self._split = FixedSplit(count, drop_last, self.batch_size)
        self._cumulative = weights.cumsum()
        # Rounded, since weights computed on two machines can differ in the last bit.
        self._checksum = checksum(weights.astype(np.float32), count)
        super().__init__(len(weights), count, seed, rank, world_size)

    def _make_plan(self, epoch: int) -> Plan:
        return Plan(functools.partial(_choose, self._cumulative, self._key(epoch)), self._split)


def _choose(cumulative: NDArray[np.float64], key: str, draws: Positions) -> Positions:
    targets = random_fractions(draws, key) * float(cumulative[-1])
    return cumulative.searchsorted(targets, "right").astype(np.int64, copy=False)
