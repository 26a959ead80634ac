"""How the draws of an epoch are cut into steps, and each step into one batch for each rank.

Every rank gets the same number of batches and none is empty. Starting again after any step gives
the same remaining steps, which is what makes a resume exact.
"""

import abc
from collections.abc import Iterator
from typing import NamedTuple

import attrs
import numpy as np

from laymap.sampling.permutation import Positions

_RUN_DRAWS = 1 << 14
"""Enough to spread numpy's cost per call, and few enough to stay in the processor's cache."""


class Ranks(NamedTuple):
    """Which of how many processes this one is."""

    rank: int
    world_size: int


class Run(NamedTuple):
    """Consecutive steps in which this rank's batches have one size."""

    firsts: range
    """The first draw of each batch. The others follow it."""
    size: int
    ends: range
    """How many draws all ranks together have made after each step."""


@attrs.frozen(eq=False)
class Split(abc.ABC):
    """The steps of an epoch of `count` draws."""

    count: int
    drop_last: bool

    @abc.abstractmethod
    def batches(self, start: int) -> int:
        """How many batches the draws from `start` make, before any is cut to even out the ranks."""

    @abc.abstractmethod
    def runs(self, start: int, ranks: Ranks) -> Iterator[Run]:
        """This rank's batches of the draws from `start`."""

    @abc.abstractmethod
    def is_even(self, world_size: int) -> bool:
        """Whether the ranks' batches have one size in every step."""

    @abc.abstractmethod
    def remedy(self, start: int, world_size: int) -> str:
        """What to change when there are too few draws to go round."""

    def steps(self, start: int, world_size: int) -> int:
        """How many steps the draws from `start` make."""
        full, rest = divmod(self.batches(start), world_size)
        return full + (rest > 0 and not self.drop_last)


@attrs.frozen(eq=False)
class FixedSplit(Split):
    """Batches of one size, but for the last step or two."""

    batch_size: int

    def batches(self, start: int) -> int:
        full, rest = divmod(self.count - start, self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def is_even(self, world_size: int) -> bool:
        return self.drop_last or self.count % world_size == 0

    def remedy(self, start: int, world_size: int) -> str:
        left = self.count - start
        change = "fewer ranks" if left < world_size else "a batch_size of 2 or more"
        dropped = left % (world_size * self.batch_size)
        return f"{change}, or drop_last=True to leave out {dropped:,} of them"

    def runs(self, start: int, ranks: Ranks) -> Iterator[Run]:
        width = self.batch_size * ranks.world_size
        full, rest = divmod(self.count - start, width)
        if self.drop_last or not rest:
            last_widths = []
        elif rest >= ranks.world_size:
            last_widths = [rest]
        else:  # Too few to go round, so two steps shrink.
            full -= 1
            last_widths = [(width + rest + 1) // 2, (width + rest) // 2]
        steps_per_run = max(1, _RUN_DRAWS // self.batch_size)
        for step in range(0, full, steps_per_run):
            yield _equal_steps(start + step * width, width, min(steps_per_run, full - step), ranks)
        start += full * width
        for last_width in last_widths:
            yield _equal_steps(start, last_width, 1, ranks)
            start += last_width


@attrs.frozen(eq=False)
class VariableSplit(Split):
    """Batches of given sizes, dealt to the ranks in turn. The last are cut up to go round."""

    ends: Positions
    """The draw after each batch."""

    def batches(self, start: int) -> int:
        return len(self.ends) - int(self.ends.searchsorted(start, "right"))

    def is_even(self, world_size: int) -> bool:
        return world_size == 1

    def remedy(self, start: int, world_size: int) -> str:
        return "fewer ranks, larger batches, or drop_last=True"

    def runs(self, start: int, ranks: Ranks) -> Iterator[Run]:
        rank, world_size = ranks
        bounds = np.concatenate([[start], self.ends[self.ends > start]])
        if not self.drop_last:
            bounds = _cut_last_batches(bounds, -(len(bounds) - 1) % world_size)
        for step in range(0, len(bounds) - world_size, world_size):
            first, stop, end = bounds[[step + rank, step + rank + 1, step + world_size]].tolist()
            yield Run(range(first, first + 1), stop - first, range(end, end + 1))


def _equal_steps(start: int, width: int, steps: int, ranks: Ranks) -> Run:
    size, spare = divmod(width, ranks.world_size)
    first = start + ranks.rank * size + min(ranks.rank, spare)
    firsts = range(first, first + width * steps, width)
    ends = range(start + width, start + width * steps + 1, width)
    return Run(firsts, size + (ranks.rank < spare), ends)


def _cut_last_batches(bounds: Positions, cuts: int) -> Positions:
    """Make `cuts` more batches, by cutting evenly as few of the last ones as possible."""
    added: list[int] = []
    batch = len(bounds) - 1
    while len(added) < cuts:
        batch -= 1
        first, stop = bounds[batch : batch + 2].tolist()
        pieces = min(cuts - len(added) + 1, stop - first)
        size, spare = divmod(stop - first, pieces)
        added += [first + piece * size + min(piece, spare) for piece in range(1, pieces)]
    return np.insert(bounds, bounds.searchsorted(sorted(added)), sorted(added))
