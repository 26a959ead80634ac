"""Every record once in an epoch, in constant memory."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from laymap.sampling.arguments import integer
from laymap.sampling.base import BaseSampler
from laymap.sampling.iteration import Plan
from laymap.sampling.permutation import permute, permute_by_blocks
from laymap.sampling.split import FixedSplit


class Sampler(BaseSampler):
    """Batches of positions below `count`, shuffled over all ranks and then sharded among them.

    Every record comes once in an epoch and every rank gets the same number of batches: the last
    batches shrink to make that so. The order depends on `seed` and the epoch alone.

    Args:
        count: The number of records.
        batch_size: Records for one rank in one step.
        seed: The same on all ranks.
        rank: This process's number. Inside a `Loader` it defaults to that of `torch.distributed`.
        world_size: The number of processes; pass it with `rank`.
        shuffle: False keeps the dataset's order.
        drop_last: Keep only the steps in which every rank's batch is full.
        block_size: Shuffle so that runs of this many neighbouring records come close together,
            which suits a slow disk.

    Raises:
        ValueError: An argument is out of range, or the records cannot go round the ranks.

    Example:
        >>> list(Sampler(10, 4))
        [[7, 3, 2, 6], [5, 0, 9, 8], [1, 4]]
    """

    _KIND = "Sampler"

    batch_size: int

    def __init__(
        self,
        count: int,
        batch_size: int,
        seed: int = 0,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        block_size: int | None = None,
    ) -> None:
        count = integer("count", count, 0)
        self.batch_size = integer("batch_size", batch_size, 1)
        self._split = FixedSplit(count, drop_last, self.batch_size)
        self._set_shuffle(shuffle, block_size)
        super().__init__(count, count, seed, rank, world_size)

    @property
    def order(self) -> dict[str, Any]:
        shuffle = {"shuffle": self.shuffle, "block_size": self._block_size}
        return {"count": self._count, "seed": self._seed, **shuffle}

    def _make_plan(self, epoch: int) -> Plan:
        if not self.shuffle:
            return Plan(np.asarray, self._split)
        order = functools.partial(permute, count=self._count, key=self._key(epoch))
        if self._block_size:
            order = functools.partial(
                permute_by_blocks, **order.keywords, block_size=self._block_size
            )
        return Plan(order, self._split)

    def _options(self) -> dict[str, Any]:
        return self.order | {"batch_size": self.batch_size, "drop_last": self._split.drop_last}

    def _adopt(self, state: Mapping[str, Any]) -> None:
        super()._adopt(state)
        self._set_shuffle(state["shuffle"], state["block_size"])

    def _set_shuffle(self, shuffle: bool, block_size: int | None) -> None:
        self.shuffle = bool(shuffle)
        self._block_size = None if block_size is None else integer("block_size", block_size, 1)
        if self._block_size and not shuffle:
            raise ValueError("block_size chooses a kind of shuffle, so it needs shuffle=True")
