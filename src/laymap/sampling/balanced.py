"""P x K batches, for metric learning."""

import numpy as np
from numpy.typing import ArrayLike

from laymap.sampling.arguments import checksum, integer, vector
from laymap.sampling.base import BaseSampler
from laymap.sampling.iteration import Plan
from laymap.sampling.permutation import Positions, permute, random_words
from laymap.sampling.progress import Cursor
from laymap.sampling.split import FixedSplit, Ranks


class BalancedSampler(BaseSampler):
    """Batches of `classes` different labels, with `per_class` records of each side by side.

    Labels take turns, so all come about equally often however many records they have. Within an
    epoch, a record comes again only after all the others of its label.

    Args:
        labels: One for each record: numbers or strings.
        classes: Labels in a batch.
        per_class: Records of each label in a batch. A label with fewer repeats its records.
        count: Draws in an epoch, over all ranks; by default as many as there are records, or one
            batch if that is more. Only whole steps are given.
        seed: As for `Sampler`, like `rank` and `world_size`.

    Raises:
        ValueError: There are fewer labels than `classes`, or too few draws for one step.

    Example:
        >>> labels = np.arange(100) % 10
        >>> batch = next(iter(BalancedSampler(labels, classes=4, per_class=2)))
        >>> len(set(labels[batch])), len(batch)
        (4, 8)
    """

    _KIND = "BalancedSampler"

    batch_size: int

    def __init__(
        self,
        labels: ArrayLike,
        classes: int,
        per_class: int,
        count: int | None = None,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        _, self._labels, self._sizes = np.unique(
            vector("labels", labels), return_inverse=True, return_counts=True
        )
        self._classes = integer("classes", classes, 1)
        self._per_class = integer("per_class", per_class, 1)
        if self._classes > len(self._sizes):
            raise ValueError(f"classes is {classes:,}, but there are {len(self._sizes):,} labels")
        self.batch_size = self._classes * self._per_class
        records = len(self._labels)
        count = max(records, self.batch_size) if count is None else integer("count", count, 0)
        count -= count % self.batch_size
        self._checksum = checksum(self._labels, self._classes, self._per_class, count)
        super().__init__(records, count, seed, rank, world_size)

    def _make_plan(self, epoch: int) -> Plan:
        key = self._key(epoch)
        labels, turns = self._label_turns(f"{key}/labels")
        shuffled = permute(np.arange(self.record_count), self.record_count, key)
        by_label = shuffled[self._labels[shuffled].argsort(kind="stable")]
        starts = self._sizes.cumsum() - self._sizes
        within = turns[:, None] * self._per_class + np.arange(self._per_class)
        order = by_label[starts[labels, None] + within % self._sizes[labels, None]].ravel()
        return Plan(order.take, FixedSplit(self._count, True, self.batch_size))

    def _label_turns(self, key: str) -> tuple[Positions, Positions]:
        """The label of each group of `per_class` draws, and how often it has come before.

        Each round shuffles the labels and keeps as many as fill whole batches, so that no batch
        spans two rounds and holds a label twice.
        """
        labels, groups = len(self._sizes), self._count // self._per_class
        kept = labels - labels % self._classes
        rounds = -(-groups // kept)
        words = random_words(key, rounds * labels).reshape(rounds, labels)
        chosen = words.argsort(kind="stable")[:, :kept]
        came = np.zeros((rounds, labels), np.int64)
        np.put_along_axis(came, chosen, 1, axis=1)
        turns = np.take_along_axis(came.cumsum(axis=0) - 1, chosen, axis=1)
        return chosen.ravel()[:groups], turns.ravel()[:groups]

    def _require_shareable(self, cursor: Cursor, ranks: Ranks) -> None:
        if self._count < (step := self.batch_size * ranks.world_size):
            raise ValueError(
                f"an epoch of {self._count:,} draws is less than one step of {step:,}; "
                "pass a larger count"
            )
